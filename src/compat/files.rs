//! What reading and writing files needs of PostgreSQL, across its majors.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::planner::nodes::items;

pub fn has_domain_constraints(type_oid: pg_sys::Oid) -> bool {
    // SAFETY: an unknown type raises an error.
    unsafe {
        cfg_select! {
            pg_since = "19" => pg_sys::DomainHasConstraints(type_oid, null_mut()),
            _ => pg_sys::DomainHasConstraints(type_oid),
        }
    }
}

/// From 18 on, a constraint that is `NOT VALID` sets `attnotnull` too.
///
/// # Safety
/// The descriptor is that of an open relation, and has the attribute.
pub unsafe fn is_validated_not_null(descriptor: pg_sys::TupleDesc, index: usize) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            pg_since = "18" => (*(*descriptor).compact_attrs.as_ptr().add(index)).attnullability as u8 == pg_sys::ATTNULLABLE_VALID,
            _ => super::storage::attributes(descriptor)[index].attnotnull,
        }
    }
}

/// A serial plan.
///
/// # Safety
/// `sql` is one SELECT, and there is an active snapshot.
pub unsafe fn plan_query(sql: &CStr) -> *mut pg_sys::PlannedStmt {
    let analyze = cfg_select! {
        pg_since = "15" => pg_sys::pg_analyze_and_rewrite_fixedparams,
        _ => pg_sys::pg_analyze_and_rewrite,
    };
    // SAFETY: by the caller's promise. A SELECT is rewritten to one query.
    unsafe {
        let statement = items(pg_sys::pg_parse_query(sql.as_ptr()))[0];
        let query = items(analyze(statement, sql.as_ptr(), null_mut(), 0, null_mut()))[0];
        cfg_select! {
            pg_since = "19" => pg_sys::pg_plan_query(query, sql.as_ptr(), 0, null_mut(), null_mut()),
            _ => pg_sys::pg_plan_query(query, sql.as_ptr(), 0, null_mut()),
        }
    }
}

/// Whether the members give their rows when they are simply called, one after another.
pub fn has_plain_members(append: &pg_sys::AppendState) -> bool {
    append.as_prune_state.is_null() && !super::planner::has_async_members(append)
}
