//! The rows of a step that is rescanned while nothing that it depends on changes.
//!
//! A correlated subquery rescans all of its plan for each outer row. PostgreSQL's own hash aggregate then
//! returns its groups again without recomputing them, and so must a native step.

use std::ffi::c_void;

use pgcolumnar_engine::Batch;
use pgcolumnar_engine::vector::BATCH_ROWS;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, NodeTag, PlanState};

use super::context::in_context;
use crate::planner::nodes::Expression;
use crate::planner::step::{Conditions, Step};

#[derive(Default)]
pub struct Replay {
    batches: Vec<Batch>,
    position: usize,
    size_bytes: usize,
}

impl Replay {
    pub fn rewind(&mut self) {
        self.position = 0;
    }

    pub fn next_batch(&mut self) -> Option<&Batch> {
        let batch = self.batches.get(self.position)?;
        self.position += 1;
        Some(batch)
    }

    /// Adds the batch that was just returned. `None` once the rows, of about `width` bytes, outgrow
    /// `work_mem`.
    pub fn record(mut self, batch: Batch, width: i32) -> Option<Self> {
        self.size_bytes +=
            batch.columns.len() * BATCH_ROWS * size_of::<i64>() + batch.row_count * width as usize;
        self.batches.push(batch);
        self.position += 1;
        (self.size_bytes <= crate::budget::work_mem_bytes()).then_some(self)
    }
}

/// Whether the engine would give the same rows after the rescan that is under way. Never so for a table scan.
///
/// # Safety
/// `state` is a native step.
pub unsafe fn is_unchanged(state: &PlanState) -> bool {
    // SAFETY: by the caller's promise. The lists that are made here go into memory that each rescan resets.
    in_context(unsafe { (*state.ps_ExprContext).ecxt_per_tuple_memory }, || unsafe {
        let Some(step) = Step::of_plan(state.plan) else { return false };
        let conditions = Conditions::of_plan(&*state.plan.cast()).native;
        let parameters = Expression::list(&[step.expressions(), Expression::list(&conditions)]).parameters();
        let is_changed = |parameter: &Expression| {
            parameter
                .cast::<pg_sys::Param>()
                .is_some_and(|parameter| pg_sys::bms_is_member(parameter.paramid, state.chgParam))
        };
        let is_same = |input: *mut PlanState| input.as_ref().is_none_or(|input| input.chgParam.is_null());
        is_same(state.lefttree) && is_same(state.righttree) && !parameters.iter().any(is_changed)
    })
}

/// Whether an input of a step calls a volatile function, and so has to run again whatever its parameters.
///
/// # Safety
/// `state` is initialized.
pub unsafe fn has_volatile_input(state: &PlanState) -> bool {
    #[pg_guard]
    unsafe extern "C-unwind" fn is_volatile(state: *mut PlanState, context: *mut c_void) -> bool {
        use NodeTag::{T_HashJoin, T_MergeJoin, T_NestLoop};
        // SAFETY: the node is initialized, and its plan's tag tells the type. Other lists of expressions, such as
        // an index's keys or a columnar scan's native conditions, are never volatile.
        unsafe {
            let plan = (*state).plan;
            let is_join = matches!((*plan).type_, T_HashJoin | T_MergeJoin | T_NestLoop);
            [(*plan).targetlist, (*plan).qual]
                .into_iter()
                .chain(is_join.then(|| (*plan.cast::<pg_sys::Join>()).joinqual))
                .any(|list| Expression::new(list).is_volatile())
                || pg_sys::planstate_tree_walker(state, Some(is_volatile), context)
        }
    }
    // SAFETY: by the caller's promise.
    [state.lefttree, state.righttree]
        .into_iter()
        .any(|input| !input.is_null() && unsafe { is_volatile(input, std::ptr::null_mut()) })
}
