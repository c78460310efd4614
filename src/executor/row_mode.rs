//! A scan that PostgreSQL runs row by row, for what the engine does not do: reading backwards, and checking
//! again a row that another transaction has changed.

use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CustomScanState, ScanDirection, ScanState, TupleTableSlot};

use super::callbacks::node_of;
use super::context::in_context;
use crate::compat;
use crate::planner::nodes::expression_list;
use crate::planner::step::Conditions;

pub struct RowMode {
    state: *mut ScanState,
    native_conditions: *mut pg_sys::ExprState,
    scan: pg_sys::TableScanDesc,
    /// The rows that the engine has already returned, and one more if it reached the end.
    rows_to_skip: u64,
}

/// Makes a slot of the access method's, and compiles the node's expressions again so that they can read it.
/// PostgreSQL has compiled them for a virtual slot.
///
/// # Safety
/// `scan` is an initialized scan of a table.
pub unsafe fn table_slot(scan: &mut ScanState) -> *mut TupleTableSlot {
    // SAFETY: by the caller's promise.
    in_context(unsafe { (*scan.ps.state).es_query_cxt }, || unsafe {
        scan.ps.scanopsfixed = false;
        scan.ps.qual = pg_sys::ExecInitQual((*scan.ps.plan).qual, &raw mut scan.ps);
        pg_sys::ExecAssignProjectionInfo(&raw mut scan.ps, (*scan.ss_currentRelation).rd_att);
        pg_sys::table_slot_create(scan.ss_currentRelation, &raw mut (*scan.ps.state).es_tupleTable)
    })
}

impl RowMode {
    /// From here on the node's scan tuple is in the access method's own slot.
    ///
    /// # Safety
    /// `state` is an initialized columnar scan that outlives this.
    pub unsafe fn new(state: *mut CustomScanState, rows_to_skip: u64) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let scan = &mut (*state).ss;
            let conditions = expression_list(&Conditions::of_plan(&*scan.ps.plan.cast()).native);
            scan.ss_ScanTupleSlot = table_slot(scan);
            let native_conditions = pg_sys::ExecInitQual(conditions, &raw mut scan.ps);
            Self { state: scan, native_conditions, scan: ptr::null_mut(), rows_to_skip }
        }
    }

    /// Takes its node, as the callbacks that it hands to PostgreSQL must borrow `self` again.
    ///
    /// # Safety
    /// `state` is a columnar scan in row mode.
    pub unsafe fn next_row(state: *mut CustomScanState) -> *mut TupleTableSlot {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::ExecScan(&raw mut (*state).ss, Some(fetch), Some(recheck)) }
    }

    /// The next fetch starts from the first row.
    pub fn close(&mut self) {
        self.rows_to_skip = 0;
        if !self.scan.is_null() {
            // SAFETY: `fetch` began the scan.
            unsafe { pg_sys::table_endscan(std::mem::replace(&mut self.scan, ptr::null_mut())) };
        }
    }

    fn fetch(&mut self) -> *mut TupleTableSlot {
        // SAFETY: by `new`'s contract.
        unsafe {
            let (estate, slot) = ((*self.state).ps.state, (*self.state).ss_ScanTupleSlot);
            if self.scan.is_null() {
                self.scan = compat::planner::begin_table_scan(
                    (*self.state).ss_currentRelation,
                    (*estate).es_snapshot,
                );
            }
            let skipped = std::mem::take(&mut self.rows_to_skip);
            let directions =
                (0..skipped).map(|_| ScanDirection::ForwardScanDirection).chain([(*estate).es_direction]);
            for direction in directions {
                while pg_sys::table_scan_getnextslot(self.scan, direction, slot) && !self.passes(slot) {
                    pg_sys::check_for_interrupts!();
                }
            }
            slot
        }
    }

    fn passes(&self, slot: *mut TupleTableSlot) -> bool {
        // SAFETY: by `new`'s contract; the slot holds a row of the table.
        unsafe {
            let context = (*self.state).ps.ps_ExprContext;
            (*context).ecxt_scantuple = slot;
            pg_sys::ExecQualAndReset(self.native_conditions, context)
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn fetch(state: *mut ScanState) -> *mut TupleTableSlot {
    // SAFETY: called by `next_row`, which holds no reference to the node.
    unsafe { node_of(state) }.row_mode.as_mut().map_or(ptr::null_mut(), RowMode::fetch)
}

#[pg_guard]
unsafe extern "C-unwind" fn recheck(state: *mut ScanState, slot: *mut TupleTableSlot) -> bool {
    // SAFETY: called by `next_row`, which holds no reference to the node.
    unsafe { node_of(state) }.row_mode.as_ref().is_some_and(|row_mode| row_mode.passes(slot))
}
