//! Sequential, parallel and TID-range scans, a row at a time, in either direction.

use std::ffi::c_int;
use std::ops::Range;

use pgrx::pg_sys::{self, ScanOptions, TableScanDesc, TupleTableSlot};
use pgrx::{PgSqlErrorCode, pg_guard};

use super::{owned, sample, slot};
use crate::compat;
use crate::errors::fail;
use crate::storage::fetch::{Fetched, Fetcher};
use crate::storage::scan::Batch;
use crate::storage::table::Table;
use crate::storage::visibility::Viewer;
use crate::storage::{ROW_LIMIT, SharedCursor, TableScan, first_row_from, write};

#[repr(C)]
pub struct Scan {
    pub base: pg_sys::TableScanDescData,
    pub viewer: Viewer,
    /// Begun on first use, since bitmap and TID scans never need it.
    rows: Option<TableScan>,
    /// Of a TID range scan.
    pub bounds: Range<u64>,
    pub batch: Option<Batch>,
    /// Of the last row returned from the batch.
    position: Option<usize>,
    pub fetcher: Fetcher,
    /// The rows of a bitmap's current block that are still to be fetched, last first.
    pub pending_rows: Vec<u64>,
    pub sample: sample::State,
}

#[repr(C)]
struct SharedScan {
    base: pg_sys::ParallelBlockTableScanDescData,
    cursor: SharedCursor,
}

impl Scan {
    /// # Safety
    /// `scan` came from `begin`, and has not ended.
    #[inline]
    pub unsafe fn of<'a>(scan: TableScanDesc) -> &'a mut Self {
        // SAFETY: by the caller's promise.
        unsafe { &mut *scan.cast() }
    }

    pub fn table(&self) -> Table {
        self.viewer.table()
    }

    pub fn rows(&mut self) -> &mut TableScan {
        let shared = self.base.rs_parallel.cast::<SharedScan>();
        // SAFETY: a parallel scan's descriptor was laid out by `initialize_parallel`, and outlives the scan.
        self.rows.get_or_insert_with(|| unsafe {
            TableScan::unrecorded(
                self.viewer,
                shared.as_ref().map_or(std::ptr::null(), |shared| &shared.cursor),
            )
        })
    }

    fn restart(&mut self) {
        (self.rows, self.batch, self.position) = (None, None, None);
        self.fetcher = Fetcher::default();
        self.pending_rows.clear();
        self.sample = sample::State::default();
        if self.base.rs_flags & ScanOptions::SO_TYPE_SEQSCAN != 0 {
            // SAFETY: the relation is open.
            unsafe { compat::storage::count_scan(self.base.rs_rd) };
        }
    }

    /// Moves to the next position that the batches do not hide. Past either end, the scan starts over.
    #[inline]
    fn step(&mut self, is_forward: bool) -> Option<usize> {
        loop {
            if let Some(Batch { hidden, .. }) = &self.batch {
                let is_shown = |position: &usize| !hidden.contains(*position);
                self.position = if is_forward {
                    (self.position.map_or(0, |last| last + 1)..hidden.row_count()).find(is_shown)
                } else {
                    (0..self.position.unwrap_or(hidden.row_count())).rfind(is_shown)
                };
                if self.position.is_some() {
                    return self.position;
                }
            }
            self.next_batch(is_forward)?;
        }
    }

    #[cold]
    fn next_batch(&mut self, is_forward: bool) -> Option<()> {
        let mut rows = self.bounds.start..self.bounds.end.min(self.rows().end());
        self.rows().claimable = rows.clone();
        self.position = None;
        if let Some(Batch { span, .. }) = self.batch.take() {
            span.forget_decoded();
            if is_forward { rows.start = span.rows.end } else { rows.end = span.rows.start }
        }
        self.batch = if !is_forward {
            self.rows().last_batch(rows)
        } else {
            if self.base.rs_parallel.is_null() {
                self.rows().remaining = rows;
            }
            self.rows().next_batch()
        };
        self.batch.as_ref().map(drop)
    }

    /// Stores a row if the snapshot sees it.
    ///
    /// # Safety
    /// `slot` is a valid slot of the table.
    pub unsafe fn fetch_into(&mut self, row: u64, slot: *mut TupleTableSlot) -> bool {
        let Fetched::Visible(place) = self.fetcher.fetch(self.viewer, row) else { return false };
        // SAFETY: by the caller's promise.
        unsafe { slot::store(slot, self.table(), row, place.data()) };
        true
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn begin(
    relation: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    key_count: c_int,
    _keys: *mut pg_sys::ScanKeyData,
    parallel: pg_sys::ParallelTableScanDesc,
    flags: u32,
) -> TableScanDesc {
    if key_count != 0 {
        fail(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, "cannot scan a columnar table with scan keys");
    }
    let reads_by_tid =
        ScanOptions::SO_TYPE_BITMAPSCAN | ScanOptions::SO_TYPE_TIDSCAN | ScanOptions::SO_TYPE_ANALYZE;
    // SAFETY: PostgreSQL keeps the snapshot until the scan ends, and the reference keeps the relation.
    unsafe {
        pg_sys::RelationIncrementReferenceCount(relation);
        if flags & reads_by_tid == 0 {
            pg_sys::PredicateLockRelation(relation, snapshot);
        }
        // ANALYZE brings no snapshot.
        let viewed = if snapshot.is_null() { &raw mut pg_sys::SnapshotAnyData } else { snapshot };
        let mut scan = Scan {
            base: pg_sys::TableScanDescData {
                rs_rd: relation,
                rs_snapshot: snapshot,
                rs_flags: flags,
                rs_parallel: parallel,
                ..Default::default()
            },
            viewer: Viewer::new(Table::new(relation), viewed),
            rows: None,
            bounds: 0..ROW_LIMIT,
            batch: None,
            position: None,
            fetcher: Fetcher::default(),
            pending_rows: Vec::new(),
            sample: sample::State::default(),
        };
        scan.restart();
        owned::hand_over(scan).cast()
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn end(scan: TableScanDesc) {
    // SAFETY: the scan is ours, and is not used again.
    unsafe {
        pg_sys::RelationDecrementReferenceCount((*scan).rs_rd);
        if (*scan).rs_flags & ScanOptions::SO_TEMP_SNAPSHOT != 0 {
            pg_sys::UnregisterSnapshot((*scan).rs_snapshot);
        }
        owned::destroy(scan.cast::<Scan>());
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn rescan(
    scan: TableScanDesc,
    _keys: *mut pg_sys::ScanKeyData,
    _sets_flags: bool,
    _allow_strategy: bool,
    _allow_sync: bool,
    _allow_page_mode: bool,
) {
    // SAFETY: the scan is ours.
    unsafe { Scan::of(scan) }.restart();
}

#[pg_guard]
pub unsafe extern "C-unwind" fn next_slot(
    scan: TableScanDesc,
    direction: pg_sys::ScanDirection::Type,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the scan is ours, and the slot is one of its table.
    unsafe {
        let scan = Scan::of(scan);
        while let Some(position) = scan.step(direction != pg_sys::ScanDirection::BackwardScanDirection) {
            let Some(Batch { span, .. }) = &scan.batch else { break };
            let row = span.row_number(position);
            if scan.viewer.is_mvcc() {
                slot::store(slot, span.table, row, span.data(position));
            } else if !scan.fetch_into(row, slot) {
                continue;
            }
            compat::storage::count_returned(scan.base.rs_rd, 1);
            return true;
        }
        slot::empty(slot);
        false
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn is_tid_valid(scan: TableScanDesc, tid: pg_sys::ItemPointer) -> bool {
    // SAFETY: the scan is ours, and the TID is given.
    let (scan, tid) = unsafe { (Scan::of(scan), *tid) };
    let end = scan.rows().end().next_multiple_of(crate::storage::ROWS_PER_TID_BLOCK);
    tid.ip_posid != 0 && first_row_from(pg_sys::ItemPointerData { ip_posid: 1, ..tid }) < end
}

#[pg_guard]
pub unsafe extern "C-unwind" fn estimate_parallel(_relation: pg_sys::Relation) -> usize {
    size_of::<SharedScan>()
}

#[pg_guard]
pub unsafe extern "C-unwind" fn initialize_parallel(
    relation: pg_sys::Relation,
    shared: pg_sys::ParallelTableScanDesc,
) -> usize {
    // SAFETY: the relation is ours, and the descriptor has the estimated size.
    unsafe {
        write::flush_table(Table::new(relation));
        pg_sys::table_block_parallelscan_initialize(relation, shared);
        (&raw mut (*shared.cast::<SharedScan>()).cursor).write(SharedCursor::new());
    }
    size_of::<SharedScan>()
}

#[pg_guard]
pub unsafe extern "C-unwind" fn reinitialize_parallel(
    _relation: pg_sys::Relation,
    shared: pg_sys::ParallelTableScanDesc,
) {
    // SAFETY: `initialize_parallel` laid it out.
    unsafe { (*shared.cast::<SharedScan>()).cursor.reset() }
}
