//! The hooks that the access method needs. The library loads when a columnar table is first opened, and
//! each of these first matters at a later moment than that.

use std::ffi::{c_int, c_void};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, SubXactEvent, XactEvent};
use pgrx::{PgList, pg_guard};

use crate::compat;
use crate::storage::{is_columnar, write};

static mut NEXT_EXECUTOR_START: pg_sys::ExecutorStart_hook_type = None;
static mut NEXT_EXECUTOR_FINISH: pg_sys::ExecutorFinish_hook_type = None;

pub fn install() {
    // SAFETY: hooks are only touched on the backend thread, and the library is never unloaded.
    unsafe {
        pg_sys::RegisterXactCallback(Some(at_transaction_event), std::ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(at_subtransaction_event), std::ptr::null_mut());
        NEXT_EXECUTOR_START = std::ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(start_executor));
        NEXT_EXECUTOR_FINISH = std::ptr::replace(&raw mut pg_sys::ExecutorFinish_hook, Some(finish_executor));
    }
    compat::relation_hook::install();
}

#[pg_guard]
unsafe extern "C-unwind" fn at_transaction_event(event: XactEvent::Type, _argument: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE => {
            // Nothing else ends the writers of a subscription, or of a COPY into partitions.
            write::finish_commands(0);
            write::discard(0);
        }
        XactEvent::XACT_EVENT_ABORT => write::discard(0),
        _ => {}
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn at_subtransaction_event(
    event: SubXactEvent::Type,
    id: pg_sys::SubTransactionId,
    _parent: pg_sys::SubTransactionId,
    _argument: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        write::discard(id);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn start_executor(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: the query is valid, and goes on to the next hook as it came.
    unsafe {
        if (*(*query).plannedstmt).parallelModeNeeded {
            write::flush_all();
        }
        match NEXT_EXECUTOR_START {
            Some(next) => pg_guard_ffi_boundary(|| next(query, flags)),
            None => pg_sys::standard_ExecutorStart(query, flags),
        }
        compat::bitmap::stop_prefetching((*query).planstate);
    }
}

/// Writing the buffers now makes the statement pay for its own rows, and report its own full disk.
#[pg_guard]
unsafe extern "C-unwind" fn finish_executor(query: *mut pg_sys::QueryDesc) {
    // SAFETY: the query is valid, and goes on to the next hook as it came.
    unsafe {
        match NEXT_EXECUTOR_FINISH {
            Some(next) => pg_guard_ffi_boundary(|| next(query)),
            None => pg_sys::standard_ExecutorFinish(query),
        }
        if (*query).operation != pg_sys::CmdType::CMD_SELECT || (*(*query).plannedstmt).hasModifyingCTE {
            write::finish_commands((*(*query).estate).es_output_cid);
        }
    }
}

/// BRIN takes a TID's block for a block of the file, so a scan through it would lose rows.
///
/// # Safety
/// The planner has locked the relation `oid`, and has just filled in `info` for it.
pub unsafe fn hide_brin_indexes(oid: pg_sys::Oid, info: *mut pg_sys::RelOptInfo) {
    // SAFETY: by the caller's promise.
    unsafe {
        let indexes = PgList::<pg_sys::IndexOptInfo>::from_pg((*info).indexlist);
        let brin_indexes: Vec<_> =
            indexes.iter_ptr().filter(|&index| (*index).relam == pg_sys::BRIN_AM_OID).collect();
        if !brin_indexes.is_empty() {
            let relation = pg_sys::relation_open(oid, pg_sys::NoLock as _);
            for index in brin_indexes.into_iter().filter(|_| is_columnar(relation)) {
                (*info).indexlist = pg_sys::list_delete_ptr((*info).indexlist, index.cast());
            }
            pg_sys::relation_close(relation, pg_sys::NoLock as _);
        }
    }
}
