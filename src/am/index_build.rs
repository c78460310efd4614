//! Feeding a new index, and adding what a concurrent build has missed.

use std::ffi::c_void;

use pgcolumnar_format::Value;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, IndexInfo, Relation};

use super::scan::Scan;
use crate::compat;
use crate::compat::am::Entry;
use crate::storage::horizon::{Fate, Horizon};
use crate::storage::scan::Batch;
use crate::storage::span::Span;
use crate::storage::table::Table;
use crate::storage::values::ColumnType;
use crate::storage::visibility::Viewer;
use crate::storage::{ROW_LIMIT, ROWS_PER_TID_BLOCK, TableScan, row_tid, tid_block};

const KEY_LIMIT: usize = pg_sys::INDEX_MAX_KEYS as usize;

/// Computes a row's index keys, decoding only the columns that the index uses.
struct Keys {
    table: Table,
    info: *mut IndexInfo,
    used_attributes: Vec<usize>,
    executor: *mut pg_sys::EState,
    context: *mut pg_sys::ExprContext,
    predicate: *mut pg_sys::ExprState,
    values: [pg_sys::Datum; KEY_LIMIT],
    nulls: [bool; KEY_LIMIT],
}

impl Keys {
    /// # Safety
    /// `info` describes an index of the table, and outlives the result.
    unsafe fn new(table: Table, info: *mut IndexInfo) -> Self {
        // SAFETY: by the caller's promise. An index's expressions know their table as relation 1.
        unsafe {
            let mut used = std::ptr::null_mut();
            pg_sys::pull_varattnos((*info).ii_Expressions.cast(), 1, &mut used);
            pg_sys::pull_varattnos((*info).ii_Predicate.cast(), 1, &mut used);
            for &number in (*info)
                .ii_IndexAttrNumbers
                .iter()
                .take((*info).ii_NumIndexAttrs as usize)
                .filter(|&&number| number != 0)
            {
                used = pg_sys::bms_add_member(
                    used,
                    i32::from(number) - pg_sys::FirstLowInvalidHeapAttributeNumber,
                );
            }
            let executor = pg_sys::CreateExecutorState();
            let context = pg_sys::MakePerTupleExprContext(executor);
            (*context).ecxt_scantuple =
                pg_sys::MakeSingleTupleTableSlot(table.descriptor(), &raw const pg_sys::TTSOpsVirtual);
            pg_sys::ExecStoreAllNullTuple((*context).ecxt_scantuple);
            Self {
                table,
                info,
                used_attributes: super::attribute_indexes(used, table),
                executor,
                context,
                predicate: pg_sys::ExecPrepareQual((*info).ii_Predicate, executor),
                values: [pg_sys::Datum::from(0usize); KEY_LIMIT],
                nulls: [true; KEY_LIMIT],
            }
        }
    }

    /// Returns false for a row that a partial index leaves out.
    fn compute(&mut self, span: &Span, position: usize) -> bool {
        // SAFETY: `new` made the slot with an entry for each attribute, and the context that the values go to.
        unsafe {
            let (slot, memory) = ((*self.context).ecxt_scantuple, (*self.context).ecxt_per_tuple_memory);
            pg_sys::MemoryContextReset(memory);
            let callers_memory = std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, memory);
            let attributes = self.table.attributes();
            span.data(position).visit(self.table, self.used_attributes.iter().copied(), |index, value| {
                (*slot).tts_values.add(index).write(ColumnType::of(&attributes[index]).datum(value));
                (*slot).tts_isnull.add(index).write(value == Value::Null);
            });
            pg_sys::CurrentMemoryContext = callers_memory;
            let is_included = self.predicate.is_null() || pg_sys::ExecQual(self.predicate, self.context);
            if is_included {
                pg_sys::FormIndexDatum(
                    self.info,
                    slot,
                    self.executor,
                    self.values.as_mut_ptr(),
                    self.nulls.as_mut_ptr(),
                );
            }
            is_included
        }
    }

    fn finish(self) {
        // SAFETY: `new` made these, and the index's cached expression states lived in the executor.
        unsafe {
            pg_sys::ExecDropSingleTupleTableSlot((*self.context).ecxt_scantuple);
            pg_sys::FreeExecutorState(self.executor);
            ((*self.info).ii_ExpressionsState, (*self.info).ii_PredicateState) = Default::default();
        }
    }
}

fn report_progress(done: u64, total: u64) {
    // SAFETY: these are counters of the running command.
    unsafe {
        pg_sys::pgstat_progress_update_param(
            pg_sys::PROGRESS_SCAN_BLOCKS_TOTAL as _,
            tid_block(total).into(),
        );
        pg_sys::pgstat_progress_update_param(pg_sys::PROGRESS_SCAN_BLOCKS_DONE as _, tid_block(done).into());
    }
}

#[pg_guard]
#[allow(clippy::too_many_arguments)]
pub unsafe extern "C-unwind" fn build(
    relation: Relation,
    index: Relation,
    info: *mut IndexInfo,
    _allow_sync: bool,
    _any_visible: bool,
    reports_progress: bool,
    first_block: u32,
    block_count: u32,
    callback: pg_sys::IndexBuildCallback,
    callback_state: *mut c_void,
    parallel_scan: pg_sys::TableScanDesc,
) -> f64 {
    // SAFETY: PostgreSQL passes valid arguments, and a parallel build's scan is ours to end.
    unsafe {
        let table = Table::new(relation);
        let mut scan = parallel_scan;
        if scan.is_null() {
            let mut flags = pg_sys::ScanOptions::SO_TYPE_SEQSCAN;
            let mut snapshot = &raw mut pg_sys::SnapshotAnyData;
            if (*info).ii_Concurrent {
                flags |= pg_sys::ScanOptions::SO_TEMP_SNAPSHOT;
                snapshot = pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot());
            }
            scan =
                super::scan::begin(relation, snapshot, 0, std::ptr::null_mut(), std::ptr::null_mut(), flags);
            let rows = Scan::of(scan).rows();
            let start = u64::from(first_block) * ROWS_PER_TID_BLOCK;
            rows.remaining =
                start..(start + u64::from(block_count) * ROWS_PER_TID_BLOCK).min(rows.end()).min(ROW_LIMIT);
        }
        let callback = callback.expect("an index build has a callback");
        let mut keys = Keys::new(table, info);
        let live_count =
            visit_indexable(Scan::of(scan).rows(), reports_progress, |span, position, is_alive| {
                if keys.compute(span, position) {
                    let (values, nulls) = (keys.values.as_mut_ptr(), keys.nulls.as_mut_ptr());
                    let mut tid = row_tid(span.row_number(position));
                    pg_sys::ffi::pg_guard_ffi_boundary(|| {
                        callback(index, &mut tid, values, nulls, is_alive, callback_state)
                    });
                }
            });
        keys.finish();
        super::scan::end(scan);
        live_count as f64
    }
}

/// Visits what an MVCC snapshot sees, or else every row that some snapshot may. Returns the live rows' count.
fn visit_indexable(
    scan: &mut TableScan,
    reports_progress: bool,
    mut visit: impl FnMut(&Span, usize, bool),
) -> u64 {
    let mut horizon = (!scan.viewer().is_mvcc()).then(|| Horizon::now(scan.viewer().table()));
    let mut live_count = 0;
    while let Some(Batch { span, hidden }) = scan.next_batch() {
        let mut visit = |position, is_alive| {
            live_count += u64::from(is_alive);
            visit(&span, position, is_alive);
        };
        match &mut horizon {
            Some(horizon) => horizon.visit(&span, |_, position, _, _, fate| {
                if fate != Fate::Dead {
                    visit(position, matches!(fate, Fate::Live | Fate::Inserting(_)));
                }
            }),
            None => span.positions().filter(|&position| !hidden.contains(position)).for_each(|position| {
                pgrx::check_for_interrupts!();
                visit(position, true);
            }),
        }
        span.forget_decoded();
        if reports_progress {
            report_progress(span.rows.end, scan.end());
        }
    }
    live_count
}

#[pg_guard]
pub unsafe extern "C-unwind" fn validate(
    relation: Relation,
    index: Relation,
    info: *mut IndexInfo,
    snapshot: pg_sys::Snapshot,
    state: *mut pg_sys::ValidateIndexState,
) {
    // SAFETY: PostgreSQL passes valid arguments. The sort returns the index's TIDs as ascending integers.
    unsafe {
        let (table, state) = (Table::new(relation), &mut *state);
        let sort = state.tuplesort;
        let mut indexed = std::iter::from_fn(|| compat::am::next_sorted_datum(sort))
            .map(|tid| tid.value() as u64)
            .peekable();
        let uniqueness = if (*info).ii_Unique {
            pg_sys::IndexUniqueCheck::UNIQUE_CHECK_YES
        } else {
            pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO
        };
        let mut keys = Keys::new(table, info);
        let mut scan = TableScan::unrecorded(Viewer::new(table, snapshot), std::ptr::null());
        let row_count = visit_indexable(&mut scan, true, |span, position, _| {
            let row = span.row_number(position);
            let encoded = u64::from(tid_block(row)) << 16 | u64::from(row_tid(row).ip_posid);
            while indexed.next_if(|&other| other < encoded).is_some() {}
            if indexed.peek() != Some(&encoded) && keys.compute(span, position) {
                let entry =
                    Entry { values: &mut keys.values, nulls: &mut keys.nulls, row, is_unchanged: false };
                entry.insert(relation, index, info, uniqueness);
                state.tups_inserted += 1.0;
            }
        });
        state.htups += row_count as f64;
        keys.finish();
    }
}
