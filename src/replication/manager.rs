//! The custom resource manager, which hands our records to logical decoding as heap's are.

use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::pg_sys::{self, ReorderBufferChangeType};
use pgrx::{PgSqlErrorCode, pg_guard};

use super::record::{Kind, MANAGER_ID, Record};
use crate::compat::replication as compat;
use crate::storage::table::fail;

/// Set in the postmaster, from which every backend inherits it.
static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

pub fn is_registered() -> bool {
    IS_REGISTERED.load(Ordering::Relaxed)
}

pub fn register_if_preloaded() {
    let mut manager = pg_sys::RmgrData {
        rm_name: c"pgcolumnar".as_ptr(),
        rm_redo: Some(redo),
        rm_desc: Some(describe),
        rm_identify: Some(identify),
        rm_decode: Some(decode),
        ..Default::default()
    };
    // SAFETY: only this thread touches the flag, and PostgreSQL copies the structure.
    unsafe {
        if pg_sys::process_shared_preload_libraries_in_progress {
            pg_sys::RegisterCustomRmgr(MANAGER_ID, &raw mut manager);
            IS_REGISTERED.store(true, Ordering::Relaxed);
        }
    }
}

/// Generic records have changed the pages already.
extern "C-unwind" fn redo(_reader: *mut pg_sys::XLogReaderState) {}

extern "C-unwind" fn identify(info: u8) -> *const c_char {
    Kind::from_info(info).map_or(std::ptr::null(), |kind| kind.name().as_ptr())
}

#[pg_guard]
unsafe extern "C-unwind" fn describe(output: pg_sys::StringInfo, reader: *mut pg_sys::XLogReaderState) {
    // SAFETY: PostgreSQL passes a record of ours and a valid string.
    unsafe {
        if let Some(Record { file: [tablespace, database, number], .. }) = Record::read(reader) {
            let text = CString::new(format!("rel {tablespace}/{database}/{number}")).expect("no zero byte");
            pg_sys::appendStringInfoString(output, text.as_ptr());
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn decode(
    context: *mut pg_sys::LogicalDecodingContext,
    buffer: *mut pg_sys::XLogRecordBuffer,
) {
    // SAFETY: PostgreSQL passes a record of ours, and a context that is decoding.
    unsafe {
        let (position, reorder) = ((*buffer).origptr, (*context).reorder);
        let Some(record) = Record::read((*buffer).record) else {
            fail(PgSqlErrorCode::ERRCODE_DATA_CORRUPTED, "invalid pgcolumnar record in the WAL")
        };
        pg_sys::ReorderBufferProcessXid(reorder, record.xid, position);
        // Before the other checks, since even a skipped change holds back the slot's catalog horizon.
        let has_snapshot = pg_sys::SnapBuildProcessChange((*context).snapshot_builder, record.xid, position);
        if !has_snapshot || !is_wanted(context, &record) {
            return;
        }
        let change = compat::new_change(reorder, record.file, record.old, record.new);
        (*change).origin_id = record.origin;
        (*change).action = match record.kind {
            Kind::Insert => ReorderBufferChangeType::REORDER_BUFFER_CHANGE_INSERT,
            Kind::Update => ReorderBufferChangeType::REORDER_BUFFER_CHANGE_UPDATE,
            Kind::Delete => ReorderBufferChangeType::REORDER_BUFFER_CHANGE_DELETE,
        };
        pg_sys::ReorderBufferQueueChange(reorder, record.xid, position, change, false);
    }
}

/// # Safety
/// `context` is decoding.
unsafe fn is_wanted(context: *mut pg_sys::LogicalDecodingContext, record: &Record) -> bool {
    let [_, database, _] = record.file;
    // SAFETY: by the caller's promise.
    unsafe {
        !(*context).fast_forward
            && (*(*context).slot).data.database.to_u32() == database
            && ((*context).callbacks.filter_by_origin_cb.is_none()
                || !pg_sys::filter_by_origin_cb_wrapper(context, record.origin))
    }
}
