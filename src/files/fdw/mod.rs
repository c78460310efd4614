//! The `pgcolumnar_parquet` foreign-data wrapper.
//!
//! A foreign table is normally read by the columnar scan, with [`FileScan`] as the engine's source. The
//! wrapper's own Foreign Scan serves the rest, such as a table whose rows a query has to lock.

mod analyze;
mod plan;
mod rows;
mod source;

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use pgrx::{Internal, PgSqlErrorCode as Code, pg_extern, pg_sys};

pub use self::source::{FileCounts, FileScan};
use super::{Access, permitted_path};
use crate::errors::{fail, fail_with_hint};
use crate::planner::nodes::{items, new_node};

#[pg_extern]
fn parquet_handler() -> Internal {
    // SAFETY: the tag is that of the type.
    let routine: &mut pg_sys::FdwRoutine = unsafe { new_node(pg_sys::NodeTag::T_FdwRoutine) };
    routine.GetForeignRelSize = Some(plan::estimate_size);
    routine.GetForeignPaths = Some(plan::add_path);
    routine.GetForeignPlan = Some(plan::make_plan);
    routine.BeginForeignScan = Some(rows::begin);
    routine.IterateForeignScan = Some(rows::next_row);
    routine.ReScanForeignScan = Some(rows::rewind);
    routine.EndForeignScan = Some(rows::rewind);
    routine.ExplainForeignScan = Some(rows::explain);
    routine.AnalyzeForeignTable = Some(analyze::prepare);
    Some(pg_sys::Datum::from(&raw mut *routine)).into()
}

/// Whoever names a path needs the right to read files. Whoever may select from the table does not, as with
/// `file_fdw`. So no server or user mapping can supply a path.
#[pg_extern]
fn parquet_validator(options: Internal, catalog: pg_sys::Oid) {
    let is_table = catalog == pg_sys::ForeignTableRelationId;
    // SAFETY: a validator is given an array of options.
    let options =
        unsafe { named(pg_sys::untransformRelOptions(options.unwrap().unwrap_or(pg_sys::Datum::null()))) };
    for &(name, path) in &options {
        if !is_table || name != c"path" {
            fail_with_hint(
                Code::ERRCODE_FDW_INVALID_OPTION_NAME,
                format!("invalid option \"{}\"", name.to_string_lossy()),
                "The only option is \"path\", of a foreign table.",
            );
        }
        permitted_path(Some(path.to_bytes()), Access::Read);
    }
    if is_table && options.is_empty() {
        missing_path();
    }
}

fn missing_path() -> ! {
    fail(
        Code::ERRCODE_FDW_DYNAMIC_PARAMETER_VALUE_NEEDED,
        "a Parquet foreign table needs the option \"path\"",
    )
}

/// # Safety
/// `options` is a list of `DefElem`s with values.
unsafe fn named<'a>(options: *mut pg_sys::List) -> Vec<(&'a CStr, &'a CStr)> {
    // SAFETY: by the caller's promise.
    unsafe {
        let pair = |&option: &*mut pg_sys::DefElem| {
            (CStr::from_ptr((*option).defname), CStr::from_ptr(pg_sys::defGetString(option)))
        };
        items(options).iter().map(pair).collect()
    }
}

/// The option of a Parquet foreign table.
pub fn path_of(table: pg_sys::Oid) -> PathBuf {
    // SAFETY: it raises an error for anything but a foreign table.
    let options = unsafe { named((*pg_sys::GetForeignTable(table)).options) };
    let (_, path) = options.into_iter().find(|&(name, _)| name == c"path").unwrap_or_else(|| missing_path());
    OsStr::from_bytes(path.to_bytes()).into()
}

/// # Safety
/// `rel` is valid.
pub unsafe fn is_parquet(rel: *const pg_sys::RelOptInfo) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { (*rel).fdwroutine.as_ref() }.is_some_and(is_ours)
}

/// For a foreign table.
pub fn is_parquet_table(table: pg_sys::Oid) -> bool {
    // SAFETY: it raises an error for anything else.
    is_ours(unsafe { &*pg_sys::GetFdwRoutineByRelId(table) })
}

fn is_ours(routine: &pg_sys::FdwRoutine) -> bool {
    routine.GetForeignRelSize.is_some_and(|own| own as *const () == plan::estimate_size as *const ())
}

/// Whether the columnar scan can read this Parquet table. It has no row to give back for a re-check, and no
/// system column but `tableoid`.
///
/// # Safety
/// `rel` is a base relation of `root`, or a member of one.
pub unsafe fn is_scannable(root: *mut pg_sys::PlannerInfo, rel: *mut pg_sys::RelOptInfo) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        let is_supplied = |&number: &i16| number >= 0 || i32::from(number) == pg_sys::TableOidAttributeNumber;
        is_parquet(rel)
            && pg_sys::get_plan_rowmark((*root).rowMarks, (*rel).relid).is_null()
            && plan::attribute_numbers(rel).iter().all(is_supplied)
    }
}

/// # Safety
/// `output` is valid, and the relation is a Parquet foreign table.
pub unsafe fn explain_path(relation: pg_sys::Relation, output: *mut pg_sys::ExplainState) {
    // SAFETY: by the caller's promise.
    unsafe {
        let path =
            std::ffi::CString::new(path_of((*relation).rd_id).as_os_str().as_bytes()).unwrap_or_default();
        pg_sys::ExplainPropertyText(c"Parquet Path".as_ptr(), path.as_ptr(), output);
    }
}
