//! The access method's callbacks whose shape depends on the PostgreSQL major.
//!
//! PostgreSQL passes every callback valid arguments. `#[pg_guard]` cannot take a parameter that only some
//! majors have, so those callbacks call what it expands to.

use pgrx::pg_guard;
use pgrx::pg_sys::panic::pgrx_extern_c_guard as guard;
use pgrx::pg_sys::{self, Relation, TableScanDesc, TupleTableSlot};

use crate::am::modify::Modification;
use crate::am::scan::Scan;
use crate::am::{cluster, fetch, file, slot, vacuum};
use crate::storage::table::Table;

pub type InsertOptions = cfg_select! {
    pg_since = "19" => u32,
    _ => std::ffi::c_int,
};

pub fn varying_callbacks() -> pg_sys::TableAmRoutine {
    pg_sys::TableAmRoutine {
        #[cfg(pg_since = "14")]
        scan_set_tidrange: Some(set_tid_range),
        #[cfg(pg_since = "14")]
        scan_getnextslot_tidrange: Some(crate::am::scan::next_slot),
        index_fetch_begin: Some(begin_index_fetch),
        #[cfg(pg_since = "14")]
        index_delete_tuples: Some(super::index_deletion::choose_entries),
        #[cfg(not(pg_since = "14"))]
        compute_xid_horizon_for_tuples: Some(super::index_deletion::horizon_of_entries),
        tuple_delete: Some(delete),
        tuple_update: Some(update),
        #[cfg(not(pg_since = "16"))]
        relation_set_new_filenode: Some(file::set_new_file),
        #[cfg(pg_since = "16")]
        relation_set_new_filelocator: Some(file::set_new_file),
        relation_copy_for_cluster: Some(copy_for_cluster),
        relation_vacuum: Some(vacuum),
        scan_analyze_next_block: Some(next_analyzed_block),
        scan_analyze_next_tuple: Some(next_analyzed_row),
        #[cfg(not(pg_since = "18"))]
        scan_bitmap_next_block: Some(super::bitmap::next_block),
        scan_bitmap_next_tuple: Some(super::bitmap::next_row),
        ..Default::default()
    }
}

pub const fn slot_operations() -> pg_sys::TupleTableSlotOps {
    pg_sys::TupleTableSlotOps {
        base_slot_size: size_of::<slot::Slot>(),
        init: Some(slot::init),
        release: Some(slot::release),
        clear: Some(slot::clear),
        getsomeattrs: Some(slot::get_some_attributes),
        getsysattr: Some(slot::get_system_attribute),
        #[cfg(pg_since = "17")]
        is_current_xact_tuple: Some(is_from_current_transaction),
        materialize: Some(slot::materialize),
        copyslot: Some(slot::copy_slot),
        get_heap_tuple: None,
        get_minimal_tuple: None,
        copy_heap_tuple: Some(slot::copy_heap_tuple),
        copy_minimal_tuple: Some(copy_minimal_tuple),
    }
}

#[cfg(pg_since = "17")]
#[pg_guard]
unsafe extern "C-unwind" fn is_from_current_transaction(slot: *mut TupleTableSlot) -> bool {
    // SAFETY: see the module.
    let (table, row) = unsafe { slot::stored_row(slot) };
    // Frozen or not: a foreign key has yet to check the rows of COPY FREEZE.
    crate::storage::fetch::locate(table, row)
        .is_some_and(|found| found.written_origin(table).xid.is_current())
}

unsafe extern "C-unwind" fn copy_minimal_tuple(
    slot: *mut TupleTableSlot,
    #[cfg(pg_since = "18")] extra: usize,
) -> pg_sys::MinimalTuple {
    // SAFETY: see the module.
    unsafe {
        guard(|| {
            slot::decode_all(slot);
            pg_sys::heap_form_minimal_tuple(
                (*slot).tts_tupleDescriptor,
                (*slot).tts_values,
                (*slot).tts_isnull,
                #[cfg(pg_since = "18")]
                extra,
            )
        })
    }
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn delete(
    relation: Relation,
    tid: pg_sys::ItemPointer,
    cid: u32,
    #[cfg(pg_since = "19")] options: u32,
    _snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    #[cfg(not(pg_since = "19"))] changes_partition: bool,
) -> pg_sys::TM_Result::Type {
    // SAFETY: see the module.
    unsafe {
        guard(|| {
            #[cfg(pg_since = "19")]
            let changes_partition = options & pg_sys::TABLE_DELETE_CHANGING_PARTITION != 0;
            Modification::new(relation, tid, cid, crosscheck, wait).delete(changes_partition, &mut *failure)
        })
    }
}

type IndexesToUpdate = cfg_select! {
    pg_since = "16" => pg_sys::TU_UpdateIndexes::Type,
    _ => bool,
};

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn update(
    relation: Relation,
    tid: pg_sys::ItemPointer,
    slot: *mut TupleTableSlot,
    cid: u32,
    #[cfg(pg_since = "19")] _options: u32,
    _snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    lock_mode: *mut pg_sys::LockTupleMode::Type,
    indexes: *mut IndexesToUpdate,
) -> pg_sys::TM_Result::Type {
    // SAFETY: see the module.
    unsafe {
        guard(|| {
            let mut needs_entries = false;
            let result = Modification::new(relation, tid, cid, crosscheck, wait).update(
                slot,
                &mut *failure,
                &mut *lock_mode,
                &mut needs_entries,
            );
            // None or all of them, which are 0 and 1 where this is an enum.
            *indexes = IndexesToUpdate::from(needs_entries);
            result
        })
    }
}

#[cfg(pg_since = "17")]
#[pg_guard]
unsafe extern "C-unwind" fn next_analyzed_block(
    scan: TableScanDesc,
    stream: *mut pg_sys::ReadStream,
) -> bool {
    // SAFETY: see the module. This takes a block's number without reading it.
    unsafe {
        let block = pg_sys::read_stream_next_block(stream, &mut std::ptr::null_mut());
        (block != pg_sys::InvalidBlockNumber).then(|| Scan::of(scan).enter_analyzed_block(block)).is_some()
    }
}

#[cfg(not(pg_since = "17"))]
#[pg_guard]
unsafe extern "C-unwind" fn next_analyzed_block(
    scan: TableScanDesc,
    block: u32,
    _strategy: pg_sys::BufferAccessStrategy,
) -> bool {
    // SAFETY: see the module.
    unsafe { Scan::of(scan) }.enter_analyzed_block(block);
    true
}

unsafe extern "C-unwind" fn next_analyzed_row(
    scan: TableScanDesc,
    #[cfg(not(pg_since = "19"))] _oldest_xmin: pg_sys::TransactionId,
    live_rows: *mut f64,
    dead_rows: *mut f64,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: see the module.
    unsafe { guard(|| Scan::of(scan).next_analyzed_row(&mut *live_rows, &mut *dead_rows, slot)) }
}

#[cfg(pg_since = "14")]
#[pg_guard]
unsafe extern "C-unwind" fn set_tid_range(
    scan: TableScanDesc,
    lowest: pg_sys::ItemPointer,
    highest: pg_sys::ItemPointer,
) {
    use crate::storage::{first_row_from, tid_row};
    // SAFETY: see the module.
    let (scan, lowest, highest) = unsafe { (Scan::of(scan), *lowest, *highest) };
    scan.bounds = first_row_from(lowest)..first_row_from(highest) + u64::from(tid_row(highest).is_some());
    scan.batch = None;
}

unsafe extern "C-unwind" fn begin_index_fetch(
    rel: Relation,
    #[cfg(pg_since = "19")] flags: u32,
) -> *mut pg_sys::IndexFetchTableData {
    // SAFETY: see the module.
    unsafe {
        guard(|| {
            fetch::begin_index_fetch(pg_sys::IndexFetchTableData {
                rel,
                #[cfg(pg_since = "19")]
                flags,
            })
        })
    }
}

/// Everything before `oldest_xmin` gets frozen, so the caller's earlier cutoffs hold as they are.
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn copy_for_cluster(
    old: Relation,
    new: Relation,
    index: Relation,
    _use_sort: bool,
    oldest_xmin: pg_sys::TransactionId,
    #[cfg(pg_since = "19")] snapshot: pg_sys::Snapshot,
    _xid_cutoff: *mut pg_sys::TransactionId,
    _multi_cutoff: *mut pg_sys::MultiXactId,
    kept: *mut f64,
    removed: *mut f64,
    recently_dead: *mut f64,
) {
    // SAFETY: see the module.
    unsafe {
        guard(|| {
            // That command follows concurrent changes by decoding heap's WAL.
            #[cfg(pg_since = "19")]
            if !snapshot.is_null() {
                crate::errors::fail_with_hint(
                    pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                    "cannot repack a columnar table concurrently",
                    "pgcolumnar.vacuum() rewrites a table while reads and writes go on.",
                );
            }

            let counts = cluster::copy(old, new, index, oldest_xmin.into());
            (*kept, *removed, *recently_dead) = (counts.kept, counts.removed, counts.recently_dead);
        })
    }
}

unsafe extern "C-unwind" fn vacuum(
    relation: Relation,
    #[cfg(pg_since = "19")] params: *const pg_sys::VacuumParams,
    #[cfg(not(pg_since = "19"))] params: *mut pg_sys::VacuumParams,
    strategy: pg_sys::BufferAccessStrategy,
) {
    // SAFETY: see the module.
    unsafe {
        guard(|| {
            let (table, params) = (Table::new(relation), &*params);
            let (disabled, verbose) = cfg_select! {
                pg_since = "14" => (pg_sys::VacOptValue::VACOPTVALUE_DISABLED, pg_sys::VACOPT_VERBOSE),
                _ => (pg_sys::VacOptTernaryValue::VACOPT_TERNARY_DISABLED, pg_sys::VacuumOption::VACOPT_VERBOSE as i32),
            };
            let request = vacuum::Request {
                is_verbose: params.options & verbose != 0,
                may_truncate: params.truncate != disabled,
                cleans_indexes: params.index_cleanup != disabled,
                logged_duration_ms: cfg_select! {
                    pg_since = "19" => params.log_vacuum_min_duration,
                    _ => params.log_min_duration,
                },
            };
            vacuum::vacuum(table, &request, strategy);
        })
    }
}
