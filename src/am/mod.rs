//! The table access method: the callbacks through which PostgreSQL uses a columnar table.

mod bitmap;
pub mod cluster;
pub mod fetch;
pub mod file;
pub mod hooks;
mod index_build;
pub mod insert;
pub mod modify;
pub mod owned;
mod sample;
pub mod scan;
pub mod slot;
pub mod sort;
mod unchanged_keys;
pub mod vacuum;

use std::sync::LazyLock;

use pgrx::{pg_guard, pg_sys};
pub use slot::store_row;

use crate::compat;
use crate::storage::table::Table;

pub fn routine() -> &'static pg_sys::TableAmRoutine {
    static ROUTINE: LazyLock<pg_sys::TableAmRoutine> = LazyLock::new(|| pg_sys::TableAmRoutine {
        type_: pg_sys::NodeTag::T_TableAmRoutine,
        slot_callbacks: Some(slot_callbacks),
        scan_begin: Some(scan::begin),
        scan_end: Some(scan::end),
        scan_rescan: Some(scan::rescan),
        scan_getnextslot: Some(scan::next_slot),
        parallelscan_estimate: Some(scan::estimate_parallel),
        parallelscan_initialize: Some(scan::initialize_parallel),
        parallelscan_reinitialize: Some(scan::reinitialize_parallel),
        index_fetch_reset: Some(fetch::reset_index_fetch),
        index_fetch_end: Some(fetch::end_index_fetch),
        index_fetch_tuple: Some(fetch::fetch_indexed),
        tuple_fetch_row_version: Some(fetch::fetch_version),
        tuple_tid_valid: Some(scan::is_tid_valid),
        tuple_get_latest_tid: Some(fetch::find_latest_version),
        tuple_satisfies_snapshot: Some(fetch::satisfies_snapshot),
        tuple_insert: Some(insert::insert),
        tuple_insert_speculative: Some(insert::insert_speculatively),
        tuple_complete_speculative: Some(insert::complete_speculation),
        multi_insert: Some(insert::insert_many),
        tuple_lock: Some(modify::lock),
        finish_bulk_insert: Some(insert::finish_bulk_insert),
        relation_nontransactional_truncate: Some(file::truncate_in_place),
        relation_copy_data: Some(file::copy_file),
        index_build_range_scan: Some(index_build::build),
        index_validate_scan: Some(index_build::validate),
        relation_size: Some(file::size),
        relation_needs_toast_table: Some(file::needs_toast_table),
        relation_toast_am: Some(file::toast_access_method),
        relation_estimate_size: Some(file::estimate_size),
        scan_sample_next_block: Some(sample::next_sampled_block),
        scan_sample_next_tuple: Some(sample::next_sampled_row),
        ..compat::callbacks::varying_callbacks()
    });
    &ROUTINE
}

#[pg_guard]
unsafe extern "C-unwind" fn slot_callbacks(_relation: pg_sys::Relation) -> *const pg_sys::TupleTableSlotOps {
    &slot::OPERATIONS
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_pgcolumnar_handler() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}

#[unsafe(no_mangle)]
extern "C" fn pgcolumnar_handler(_call: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
    std::ptr::from_ref(routine()).into()
}

/// The ascending indexes of the columns that the table's indexes use in some way.
pub fn key_columns(table: Table, kind: pg_sys::IndexAttrBitmapKind::Type) -> Vec<usize> {
    // SAFETY: the relation is open, and the set is a copy for us to free.
    unsafe {
        if !(*(*table.relation()).rd_rel).relhasindex {
            return Vec::new();
        }
        let set = pg_sys::RelationGetIndexAttrBitmap(table.relation(), kind);
        let columns = attribute_indexes(set, table);
        pg_sys::bms_free(set);
        columns
    }
}

/// The ascending indexes of the user columns in a set of offset attribute numbers. A whole row means all.
///
/// # Safety
/// `set` is null or valid.
unsafe fn attribute_indexes(set: *const pg_sys::Bitmapset, table: Table) -> Vec<usize> {
    // SAFETY: by the caller's promise.
    let next =
        |&member: &i32| Some(unsafe { pg_sys::bms_next_member(set, member) }).filter(|&next| next >= 0);
    let numbers = std::iter::successors(next(&-1), next)
        .map(|member| member + pg_sys::FirstLowInvalidHeapAttributeNumber);
    let mut indexes = Vec::new();
    for number in numbers {
        match number {
            0 => return table.live_attribute_indexes(),
            1.. => indexes.push(number as usize - 1),
            _ => {}
        }
    }
    indexes
}
