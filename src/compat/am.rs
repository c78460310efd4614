//! The access method's callbacks whose shape depends on the PostgreSQL major, and the calls they make.
//!
//! PostgreSQL passes every callback valid arguments, and every other function here takes such.

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Relation, TableScanDesc, TupleTableSlot};

use crate::am::modify::Modification;
use crate::am::scan::Scan;
use crate::am::{file, slot};

pub fn varying_callbacks() -> pg_sys::TableAmRoutine {
    pg_sys::TableAmRoutine {
        tuple_delete: Some(delete),
        tuple_update: Some(update),
        #[cfg(feature = "pg15")]
        relation_set_new_filenode: Some(file::set_new_file),
        #[cfg(not(feature = "pg15"))]
        relation_set_new_filelocator: Some(file::set_new_file),
        scan_analyze_next_block: Some(next_analyzed_block),
        #[cfg(not(feature = "pg18"))]
        scan_bitmap_next_block: Some(next_bitmap_block),
        scan_bitmap_next_tuple: Some(next_bitmap_row),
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
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        is_current_xact_tuple: Some(is_from_current_transaction),
        materialize: Some(slot::materialize),
        copyslot: Some(slot::copy_slot),
        get_heap_tuple: None,
        get_minimal_tuple: None,
        copy_heap_tuple: Some(slot::copy_heap_tuple),
        copy_minimal_tuple: Some(copy_minimal_tuple),
    }
}

#[cfg(any(feature = "pg17", feature = "pg18"))]
#[pg_guard]
unsafe extern "C-unwind" fn is_from_current_transaction(slot: *mut TupleTableSlot) -> bool {
    // SAFETY: see the module.
    let (table, row) = unsafe { slot::stored_row(slot) };
    crate::storage::fetch::locate(table, row)
        .is_some_and(|found| !found.origin.is_frozen() && found.origin.xid.is_current())
}

cfg_select! {
    feature = "pg18" => {
        #[pg_guard]
        unsafe extern "C-unwind" fn copy_minimal_tuple(slot: *mut TupleTableSlot, extra: usize) -> pg_sys::MinimalTuple {
            // SAFETY: see the module.
            unsafe {
                slot::decode_all(slot);
                pg_sys::heap_form_minimal_tuple((*slot).tts_tupleDescriptor, (*slot).tts_values, (*slot).tts_isnull, extra)
            }
        }

        #[pg_guard]
        unsafe extern "C-unwind" fn next_bitmap_row(
            scan: TableScanDesc,
            slot: *mut TupleTableSlot,
            recheck: *mut bool,
            lossy_pages: *mut u64,
            exact_pages: *mut u64,
        ) -> bool {
            // SAFETY: see the module. The executor has begun the iterator.
            unsafe {
                let scan = Scan::of(scan);
                while !scan.next_bitmap_row(slot) {
                    pgrx::check_for_interrupts!();
                    let mut block = pg_sys::TBMIterateResult::default();
                    if !pg_sys::tbm_iterate(&raw mut scan.base.st.rs_tbmiterator, &mut block) {
                        return false;
                    }
                    let mut offsets = [0; crate::storage::ROWS_PER_TID_BLOCK as usize];
                    let count = (!block.lossy).then(|| {
                        pg_sys::tbm_extract_page_tuple(&mut block, offsets.as_mut_ptr(), offsets.len() as u32) as usize
                    });
                    scan.enter_bitmap_block(block.blockno, count.map(|count| &offsets[..count]));
                    *recheck = block.recheck;
                    *if block.lossy { lossy_pages } else { exact_pages } += 1;
                }
                true
            }
        }

        /// From 18 on, prefetching is left to the access method.
        pub unsafe fn stop_bitmap_prefetching(_plan: *mut pg_sys::PlanState) {}
    }
    _ => {
        #[pg_guard]
        unsafe extern "C-unwind" fn copy_minimal_tuple(slot: *mut TupleTableSlot) -> pg_sys::MinimalTuple {
            // SAFETY: see the module.
            unsafe {
                slot::decode_all(slot);
                pg_sys::heap_form_minimal_tuple((*slot).tts_tupleDescriptor, (*slot).tts_values, (*slot).tts_isnull)
            }
        }

        #[pg_guard]
        unsafe extern "C-unwind" fn next_bitmap_block(scan: TableScanDesc, block: *mut pg_sys::TBMIterateResult) -> bool {
            // SAFETY: see the module. A negative count marks a lossy block.
            unsafe {
                let offsets = usize::try_from((*block).ntuples).ok().map(|count| (*block).offsets.as_slice(count));
                Scan::of(scan).enter_bitmap_block((*block).blockno, offsets);
            }
            true
        }

        #[pg_guard]
        unsafe extern "C-unwind" fn next_bitmap_row(
            scan: TableScanDesc,
            _block: *mut pg_sys::TBMIterateResult,
            slot: *mut TupleTableSlot,
        ) -> bool {
            // SAFETY: see the module.
            unsafe { Scan::of(scan).next_bitmap_row(slot) }
        }

        /// The executor would prefetch the blocks of TIDs from the file, and fail past its end.
        pub unsafe fn stop_bitmap_prefetching(plan: *mut pg_sys::PlanState) {
            #[pg_guard]
            unsafe extern "C-unwind" fn visit(plan: *mut pg_sys::PlanState, context: *mut std::ffi::c_void) -> bool {
                // SAFETY: the tag says which node this is.
                unsafe {
                    if (*plan).type_ == pg_sys::NodeTag::T_BitmapHeapScanState {
                        let scan = &mut *plan.cast::<pg_sys::BitmapHeapScanState>();
                        if crate::storage::is_columnar(scan.ss.ss_currentRelation) {
                            scan.prefetch_maximum = 0;
                        }
                    }
                    pg_sys::planstate_tree_walker(plan, Some(visit), context)
                }
            }
            // SAFETY: see the module.
            unsafe { visit(plan, std::ptr::null_mut()) };
        }
    }
}

#[pg_guard]
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn delete(
    relation: Relation,
    tid: pg_sys::ItemPointer,
    cid: u32,
    _snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    changes_partition: bool,
) -> pg_sys::TM_Result::Type {
    // SAFETY: see the module.
    unsafe {
        Modification::new(relation, tid, cid, crosscheck, wait).delete(changes_partition, &mut *failure)
    }
}

#[cfg(feature = "pg15")]
type IndexesToUpdate = bool;
#[cfg(not(feature = "pg15"))]
type IndexesToUpdate = pg_sys::TU_UpdateIndexes::Type;

#[pg_guard]
#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn update(
    relation: Relation,
    tid: pg_sys::ItemPointer,
    slot: *mut TupleTableSlot,
    cid: u32,
    _snapshot: pg_sys::Snapshot,
    crosscheck: pg_sys::Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    lock_mode: *mut pg_sys::LockTupleMode::Type,
    indexes: *mut IndexesToUpdate,
) -> pg_sys::TM_Result::Type {
    // SAFETY: see the module.
    unsafe {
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
    }
}

#[cfg(any(feature = "pg17", feature = "pg18"))]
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

#[cfg(not(any(feature = "pg17", feature = "pg18")))]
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

/// The next value of a sort of non-null, by-value Datums.
pub unsafe fn next_sorted_datum(sort: *mut pg_sys::Tuplesortstate) -> Option<pg_sys::Datum> {
    let (mut datum, mut is_null) = (pg_sys::Datum::from(0usize), false);
    // SAFETY: see the module.
    let is_found = unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::tuplesort_getdatum(sort, true, &mut datum, &mut is_null, std::ptr::null_mut()),
            _ => pg_sys::tuplesort_getdatum(sort, true, false, &mut datum, &mut is_null, std::ptr::null_mut()),
        }
    };
    is_found.then_some(datum)
}

pub unsafe fn begin_index_scan(
    table: Relation,
    index: Relation,
    snapshot: pg_sys::Snapshot,
) -> pg_sys::IndexScanDesc {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), 0, 0),
            _ => pg_sys::index_beginscan(table, index, snapshot, 0, 0),
        }
    }
}

/// Write-locks the leaf where an entry with this key belongs.
pub unsafe fn lock_btree_leaf(
    _table: Relation,
    index: Relation,
    key: pg_sys::BTScanInsert,
) -> pg_sys::Buffer {
    let (mut buffer, access) = (0, pg_sys::BT_WRITE as i32);
    // SAFETY: see the module.
    unsafe {
        pg_sys::_bt_freestack(cfg_select! {
            feature = "pg15" => pg_sys::_bt_search(index, key, &mut buffer, access, std::ptr::null_mut()),
            _ => pg_sys::_bt_search(index, _table, key, &mut buffer, access),
        });
    }
    buffer
}

pub fn index_vacuum_info(_table: Relation, index: Relation) -> pg_sys::IndexVacuumInfo {
    pg_sys::IndexVacuumInfo {
        index,
        #[cfg(not(feature = "pg15"))]
        heaprel: _table,
        ..Default::default()
    }
}

pub fn vacuum_delay_point() {
    // SAFETY: it only sleeps and checks for interrupts.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::vacuum_delay_point(false),
            _ => pg_sys::vacuum_delay_point(),
        }
    }
}

pub unsafe fn update_statistics(
    relation: Relation,
    pages: u32,
    rows: f64,
    has_index: bool,
    (xid, multi): (pg_sys::TransactionId, pg_sys::MultiXactId),
) {
    let ignored = std::ptr::null_mut();
    // SAFETY: see the module.
    unsafe {
        // Inside a user's transaction, flags such as `relhasindex` may not be cleared in place.
        let in_outer = pg_sys::IsTransactionBlock();
        cfg_select! {
            feature = "pg18" => pg_sys::vac_update_relstats(relation, pages, rows, 0, 0, has_index, xid, multi, ignored, ignored, in_outer),
            _ => pg_sys::vac_update_relstats(relation, pages, rows, 0, has_index, xid, multi, ignored, ignored, in_outer),
        }
    }
}

pub unsafe fn report_vacuum(
    relation: Relation,
    live_rows: u64,
    dead_rows: u64,
    _started_at: pg_sys::TimestampTz,
) {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::pgstat_report_vacuum((*relation).rd_id, false, live_rows as _, dead_rows as _, _started_at),
            _ => pg_sys::pgstat_report_vacuum((*relation).rd_id, false, live_rows as _, dead_rows as _),
        }
    }
}

pub unsafe fn is_owner(relation: pg_sys::Oid) -> bool {
    // SAFETY: an unknown relation raises an error.
    unsafe {
        cfg_select! {
            feature = "pg15" => pg_sys::pg_class_ownercheck(relation, pg_sys::GetUserId()),
            _ => pg_sys::object_ownercheck(pg_sys::RelationRelationId, relation, pg_sys::GetUserId()),
        }
    }
}

/// From 17 on, maintenance runs with a fixed `search_path`.
pub fn restrict_search_path() {
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    // SAFETY: it only changes a setting.
    unsafe {
        pg_sys::RestrictSearchPath();
    }
}

/// VACUUM FULL, inside the current transaction. The caller has locked the table exclusively and closed it.
pub unsafe fn rewrite_table(table: pg_sys::Oid) {
    let mut params = pg_sys::ClusterParams::default();
    // SAFETY: see above. From 18 on, `cluster_rel` closes the relation that it is given.
    unsafe {
        cfg_select! {
            feature = "pg18" => pg_sys::cluster_rel(pg_sys::table_open(table, pg_sys::NoLock as _), pg_sys::InvalidOid, &mut params),
            _ => pg_sys::cluster_rel(table, pg_sys::InvalidOid, &mut params),
        }
    }
}
