//! The entry points of the custom scan node, and the lifetime of its state.

use std::ffi::{c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CustomScanState, ParallelContext, TupleTableSlot};

use super::counters::SharedCounters;
use super::kept::Kept;
use super::node::Node;
use super::row_mode::RowMode;
use crate::planner::nodes::new_node;
use crate::storage::SharedCursor;

#[repr(C)]
struct State {
    base: CustomScanState,
    node: *mut Node,
    /// Apart from the node, which is in use while the scan is fused.
    kept: *mut Kept,
    /// An abort skips `EndCustomScan`, but always deletes the query's memory.
    on_delete: pg_sys::MemoryContextCallback,
}

/// What the processes of a parallel-aware scan share.
#[repr(C)]
pub struct Shared {
    pub cursor: SharedCursor,
    pub counters: SharedCounters,
}

struct Methods(pg_sys::CustomExecMethods);

// SAFETY: its only pointer is to a constant string.
unsafe impl Sync for Methods {}

static METHODS: Methods = Methods(pg_sys::CustomExecMethods {
    CustomName: c"Columnar".as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(next_row),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    MarkPosCustomScan: None,
    RestrPosCustomScan: None,
    EstimateDSMCustomScan: Some(estimate_shared),
    InitializeDSMCustomScan: Some(create_shared),
    ReInitializeDSMCustomScan: Some(reset_shared),
    InitializeWorkerCustomScan: Some(attach_shared),
    ShutdownCustomScan: Some(detach_shared),
    ExplainCustomScan: Some(explain),
});

/// # Safety
/// `state` is a native step that has begun, and no other reference to its node is in use.
pub unsafe fn node_of<'a, T>(state: *mut T) -> &'a mut Node {
    // SAFETY: by the caller's promise.
    unsafe { &mut *(*state.cast::<State>()).node }
}

/// # Safety
/// `state` is a native step that has begun, and no other reference to its kept rows is in use.
pub unsafe fn kept_of<'a, T>(state: *mut T) -> &'a mut Kept {
    // SAFETY: by the caller's promise.
    unsafe { &mut *(*state.cast::<State>()).kept }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn create_state(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    // SAFETY: `State` starts with the node that the tag names.
    let state: &mut State = unsafe { new_node(pg_sys::NodeTag::T_CustomScanState) };
    state.base.methods = &METHODS.0;
    (&raw mut *state).cast()
}

#[pg_guard]
unsafe extern "C-unwind" fn begin(base: *mut CustomScanState, estate: *mut pg_sys::EState, flags: c_int) {
    // SAFETY: `create_state` made the state, in the query's memory.
    unsafe {
        let input = (*(*base).ss.ps.plan).lefttree;
        if !input.is_null() {
            // The input is read once and forwards. Its expressions are the engine's, so compiling them is
            // waste.
            let jit_flags = std::mem::take(&mut (*estate).es_jit_flags);
            let needless = pg_sys::EXEC_FLAG_REWIND | pg_sys::EXEC_FLAG_BACKWARD | pg_sys::EXEC_FLAG_MARK;
            (*base).ss.ps.lefttree = pg_sys::ExecInitNode(input, estate, flags & !needless as c_int);
            (*base).ss.ps.righttree =
                pg_sys::ExecInitNode((*(*base).ss.ps.plan).righttree, estate, flags & !needless as c_int);
            (*estate).es_jit_flags = jit_flags;
        }
        let state = base.cast::<State>();
        (*state).node = Box::into_raw(Box::new(Node::new(base)));
        (*state).kept = Box::into_raw(Box::default());
        (*state).on_delete.func = Some(drop_node);
        (*state).on_delete.arg = state.cast();
        pg_sys::MemoryContextRegisterResetCallback((*estate).es_query_cxt, &raw mut (*state).on_delete);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn drop_node(state: *mut c_void) {
    // SAFETY: `begin` boxed both, and this runs once, before the state is freed.
    unsafe {
        // FATAL does not unwind, so the node may be in the middle of a call that helpers are working for.
        if pg_sys::proc_exit_inprogress {
            pgcolumnar_engine::stop_helpers();
        } else {
            let state = &*state.cast::<State>();
            drop((Box::from_raw(state.node), Box::from_raw(state.kept)));
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn next_row(state: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: the executor calls a node that has begun.
    unsafe {
        if node_of(state).is_in_row_mode() { RowMode::next_row(state) } else { node_of(state).next_row() }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn rescan(state: *mut CustomScanState) {
    // SAFETY: the executor calls a node that has begun.
    unsafe {
        if !node_of(state).restart() {
            return;
        }
        // An input with changed parameters is rescanned when it is next read.
        for input in [(*state).ss.ps.lefttree, (*state).ss.ps.righttree] {
            if !input.is_null() && (*input).chgParam.is_null() {
                pg_sys::ExecReScan(input);
            }
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn end(state: *mut CustomScanState) {
    // SAFETY: the executor calls a node that has begun.
    unsafe {
        node_of(state).close();
        *kept_of(state) = Kept::default();
        pg_sys::ExecEndNode((*state).ss.ps.lefttree);
        pg_sys::ExecEndNode((*state).ss.ps.righttree);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn estimate_shared(
    _state: *mut CustomScanState,
    _context: *mut ParallelContext,
) -> usize {
    size_of::<Shared>()
}

#[pg_guard]
unsafe extern "C-unwind" fn create_shared(
    state: *mut CustomScanState,
    _context: *mut ParallelContext,
    shared: *mut c_void,
) {
    // SAFETY: `shared` has the size that `estimate_shared` asked for, and no worker runs yet.
    unsafe {
        shared
            .cast::<Shared>()
            .write(Shared { cursor: SharedCursor::new(), counters: SharedCounters::default() });
        node_of(state).shared = shared.cast();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn reset_shared(
    _state: *mut CustomScanState,
    _context: *mut ParallelContext,
    shared: *mut c_void,
) {
    // SAFETY: `create_shared` filled it in.
    unsafe { (*shared.cast::<Shared>()).cursor.reset() }
}

#[pg_guard]
unsafe extern "C-unwind" fn attach_shared(
    state: *mut CustomScanState,
    _table: *mut pg_sys::shm_toc,
    shared: *mut c_void,
) {
    // SAFETY: the executor calls a node that has begun.
    unsafe { node_of(state) }.shared = shared.cast();
}

#[pg_guard]
unsafe extern "C-unwind" fn detach_shared(state: *mut CustomScanState) {
    // SAFETY: the executor calls a node that has begun.
    unsafe { node_of(state) }.detach();
}

#[pg_guard]
unsafe extern "C-unwind" fn explain(
    state: *mut CustomScanState,
    ancestors: *mut pg_sys::List,
    output: *mut pg_sys::ExplainState,
) {
    // SAFETY: EXPLAIN calls a node that has begun, with its own valid state.
    unsafe {
        // A run that was cut short has not yet told the steps below it what they did.
        node_of(state).finish();
        super::explain::explain(state, &node_of(state).counters, ancestors, output);
    }
}
