//! Runs a Foreign Scan, a row at a time.

use std::ffi::{c_int, c_void};

use pgcolumnar_files::{Batch, Parts};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, ForeignScanState, TupleTableSlot};

use super::source::open_dataset;
use crate::files::batches::Batches;
use crate::files::column::Attribute;
use crate::planner::nodes::{Expression, integers};

/// In the query's memory, which is freed even if the scan never ends.
struct State {
    scan: Option<Box<Scan>>,
    on_delete: pg_sys::MemoryContextCallback,
}

struct Scan {
    attributes: Vec<Attribute>,
    batches: Batches<Parts>,
    batch: Batch,
    next_row: usize,
}

/// # Safety
/// The scan has begun.
unsafe fn scan_of<'a>(node: *mut ForeignScanState) -> &'a mut Option<Box<Scan>> {
    // SAFETY: by the caller's promise.
    unsafe { &mut (*(*node).fdw_state.cast::<State>()).scan }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn begin(node: *mut ForeignScanState, _flags: c_int) {
    // SAFETY: the executor calls this in the query's memory. Zeroes are a state without a scan.
    unsafe {
        let state = pg_sys::palloc0(size_of::<State>()).cast::<State>();
        (*state).on_delete.func = Some(drop_scan);
        (*state).on_delete.arg = state.cast();
        pg_sys::MemoryContextRegisterResetCallback(pg_sys::CurrentMemoryContext, &raw mut (*state).on_delete);
        (*node).fdw_state = state.cast();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn drop_scan(state: *mut c_void) {
    // SAFETY: `begin` made the state. FATAL does not unwind, so the scan may then be in use.
    unsafe {
        if !pg_sys::proc_exit_inprogress {
            (*state.cast::<State>()).scan = None;
        }
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn rewind(node: *mut ForeignScanState) {
    // SAFETY: the executor calls a node that has begun.
    *unsafe { scan_of(node) } = None;
}

#[pg_guard]
pub unsafe extern "C-unwind" fn next_row(node: *mut ForeignScanState) -> *mut TupleTableSlot {
    // SAFETY: the executor calls a node that has begun, in the memory of one row. The slot has the table's
    // attributes.
    unsafe {
        let slot = pg_sys::ExecClearTuple((*node).ss.ss_ScanTupleSlot);
        let scan = scan_of(node).get_or_insert_with(|| {
            let plan = &*(*node).ss.ps.plan.cast::<pg_sys::ForeignScan>();
            let numbers = integers(plan.fdw_private);
            let is_needed = |number: i16| numbers.contains(&0) || numbers.contains(&(number as usize));
            let (dataset, _) =
                open_dataset(&raw mut (*node).ss, &is_needed, Expression::all(plan.scan.plan.qual));
            let (attributes, batch) =
                (dataset.attributes.clone(), Batch { row_count: 0, columns: Vec::new() });
            Box::new(Scan { attributes, batches: Batches::serial(dataset.into_parts()), batch, next_row: 0 })
        });
        if scan.next_row == scan.batch.row_count {
            let Some(batch) = scan.batches.next() else { return slot };
            (scan.batch, scan.next_row) = (batch, 0);
        }
        (*slot).tts_isnull.write_bytes(1, (*(*slot).tts_tupleDescriptor).natts as usize);
        for (attribute, column) in scan.attributes.iter().zip(&scan.batch.columns) {
            (*(*slot).tts_values.add(attribute.index), *(*slot).tts_isnull.add(attribute.index)) =
                attribute.datum(column, scan.next_row);
        }
        scan.next_row += 1;
        pg_sys::ExecStoreVirtualTuple(slot)
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn explain(node: *mut ForeignScanState, output: *mut pg_sys::ExplainState) {
    // SAFETY: EXPLAIN calls a node that has begun, with its own valid state.
    unsafe { super::explain_path((*node).ss.ss_currentRelation, output) };
}
