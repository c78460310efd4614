//! ANALYZE and TABLESAMPLE, which both choose rows by the block.

use std::ops::Range;

use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, TableScanDesc, TupleTableSlot};

use super::scan::Scan;
use super::slot;
use crate::compat;
use crate::storage::horizon::{Fate, Horizon};
use crate::storage::scan::{Batch, TAIL_PAGES_PER_SPAN};
use crate::storage::span::Span;
use crate::storage::{ROWS_PER_TID_BLOCK, tid_block};

#[derive(Default)]
pub struct State {
    /// TABLESAMPLE's current block of TIDs.
    block: Option<u32>,
    analysis: Option<Analysis>,
}

/// ANALYZE picks blocks of the file and scales up by the file's length. So the stored rows are counted
/// off in order, and block i of n stands for the i-th of n equal slices of them.
struct Analysis {
    block_count: u64,
    row_count: u64,
    horizon: Horizon,
    batch: Option<Batch>,
    /// The count of the batch's first row, and of the first one after it.
    counted: Range<u64>,
    slice: Range<u64>,
}

impl Scan {
    pub fn enter_analyzed_block(&mut self, block: u32) {
        let (table, end) = (self.table(), self.rows().end());
        let analysis = self.sample.analysis.get_or_insert_with(|| Analysis {
            block_count: table.block_count().max(1).into(),
            row_count: Span::iter(table, 0..end, TAIL_PAGES_PER_SPAN)
                .map(|span| span.positions().len() as u64)
                .sum(),
            horizon: Horizon::now(table),
            batch: None,
            counted: 0..0,
            slice: 0..0,
        });
        let bound = |block: u64| {
            (u128::from(block) * u128::from(analysis.row_count) / u128::from(analysis.block_count)) as u64
        };
        analysis.slice = bound(block.into())..bound(u64::from(block) + 1);
    }

    /// # Safety
    /// `slot` is a valid slot of the table.
    pub unsafe fn next_analyzed_row(
        &mut self,
        live_rows: &mut f64,
        dead_rows: &mut f64,
        slot: *mut TupleTableSlot,
    ) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            while let Some(position) = self.next_analyzed_position() {
                let Some(Analysis { horizon, batch: Some(Batch { span, hidden }), .. }) =
                    &mut self.sample.analysis
                else {
                    break;
                };
                if hidden.contains(position) {
                    continue;
                }
                let row = span.row_number(position);
                // As on heap, a running transaction's work counts only if it is our own.
                match horizon.fate(span.origin(position), span.state(row)) {
                    Fate::Inserting(xid) if !xid.is_current() => {}
                    Fate::Deleting(xid) if xid.is_current() => *dead_rows += 1.0,
                    Fate::Dead | Fate::RecentlyDead => *dead_rows += 1.0,
                    Fate::Live | Fate::Inserting(_) | Fate::Deleting(_) => {
                        *live_rows += 1.0;
                        slot::store(slot, span.table, row, span.data(position));
                        return true;
                    }
                }
            }
            slot::empty(slot);
            false
        }
    }

    /// The position of the slice's next row in the analysis's batch.
    fn next_analyzed_position(&mut self) -> Option<usize> {
        let count = self.sample.analysis.as_mut()?.slice.next()?;
        while self.sample.analysis.as_ref()?.counted.end <= count {
            let batch = self.rows().next_batch()?;
            let analysis = self.sample.analysis.as_mut()?;
            analysis.counted =
                analysis.counted.end..analysis.counted.end + batch.span.positions().len() as u64;
            analysis.batch.replace(batch).inspect(|finished| finished.span.forget_decoded());
        }
        let analysis = self.sample.analysis.as_ref()?;
        Some(analysis.batch.as_ref()?.span.positions().start + (count - analysis.counted.start) as usize)
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn next_sampled_block(
    scan: TableScanDesc,
    state: *mut pg_sys::SampleScanState,
) -> bool {
    // SAFETY: the scan is ours, and the state has its sampling method.
    let (scan, method) = unsafe { (Scan::of(scan), &*(*state).tsmroutine) };
    pgrx::check_for_interrupts!();
    let Some(block_count) = scan.rows().end().checked_sub(1).map(|last| tid_block(last) + 1) else {
        return false;
    };
    let block = match method.NextSampleBlock {
        // SAFETY: the method gets its own state.
        Some(next) => unsafe { pg_guard_ffi_boundary(|| next(state, block_count)) },
        None => scan.sample.block.map_or(0, |block| block + 1),
    };
    scan.sample.block = (block < block_count).then_some(block);
    scan.sample.block.is_some()
}

#[pg_guard]
pub unsafe extern "C-unwind" fn next_sampled_row(
    scan: TableScanDesc,
    state: *mut pg_sys::SampleScanState,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the scan is ours, the slot is one of its table, and the method gets its own state.
    unsafe {
        let scan = Scan::of(scan);
        if let (Some(block), Some(next)) = (scan.sample.block, (*(*state).tsmroutine).NextSampleTuple) {
            let first = u64::from(block) * ROWS_PER_TID_BLOCK;
            let last_offset = (scan.rows().end() - first).min(ROWS_PER_TID_BLOCK) as u16;
            while let offset @ 1.. = pg_guard_ffi_boundary(|| next(state, block, last_offset)) {
                if scan.fetch_into(first + u64::from(offset) - 1, slot) {
                    compat::storage::count_returned(scan.base.rs_rd, 1);
                    return true;
                }
            }
        }
        slot::empty(slot);
        false
    }
}
