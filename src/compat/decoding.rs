//! The custom resource manager, which hands our records to logical decoding as heap's are. It needs 15.

use std::ffi::{CString, c_char};

use pgrx::pg_sys::{self, ReorderBuffer, ReorderBufferChangeType};
#[cfg(pg_since = "18")]
use pgrx::pg_sys::{
    ReorderBufferAllocChange as allocate_change, ReorderBufferAllocTupleBuf as allocate_tuple,
};
#[cfg(not(pg_since = "18"))]
use pgrx::pg_sys::{ReorderBufferGetChange as allocate_change, ReorderBufferGetTupleBuf as allocate_tuple};
use pgrx::{PgSqlErrorCode, pg_guard};
use zerocopy::FromBytes;

use super::storage::FileLocator;
use crate::errors::fail;
use crate::replication::record::{Header, Kind, MANAGER_ID};

const TUPLE_HEADER_SIZE: usize = std::mem::offset_of!(pg_sys::HeapTupleHeaderData, t_bits);

pub fn register() {
    let mut manager = pg_sys::RmgrData {
        rm_name: c"pgcolumnar".as_ptr(),
        rm_redo: Some(redo),
        rm_desc: Some(describe),
        rm_identify: Some(identify),
        rm_decode: Some(decode),
        ..Default::default()
    };
    // SAFETY: PostgreSQL copies the structure.
    unsafe { pg_sys::RegisterCustomRmgr(MANAGER_ID, &raw mut manager) };
}

/// Generic records have changed the pages already.
extern "C-unwind" fn redo(_reader: *mut pg_sys::XLogReaderState) {}

extern "C-unwind" fn identify(info: u8) -> *const c_char {
    match kind_of(info) {
        Some(Kind::Insert) => c"INSERT".as_ptr(),
        Some(Kind::Update) => c"UPDATE".as_ptr(),
        Some(Kind::Delete) => c"DELETE".as_ptr(),
        None => std::ptr::null(),
    }
}

fn kind_of(info: u8) -> Option<Kind> {
    [Kind::Insert, Kind::Update, Kind::Delete].into_iter().find(|&kind| kind as u8 == info & 0xf0)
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
        let change = new_change(reorder, record.file, record.old, record.new);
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

struct Record<'a> {
    kind: Kind,
    xid: pg_sys::TransactionId,
    origin: u16,
    /// Tablespace, database and file number.
    file: [u32; 3],
    old: &'a [u8],
    new: &'a [u8],
}

impl Record<'_> {
    /// # Safety
    /// `reader` stands on a record of ours, and stays there while the result is used.
    unsafe fn read(reader: *mut pg_sys::XLogReaderState) -> Option<Self> {
        // SAFETY: by the caller's promise.
        let (decoded, data) = unsafe {
            let decoded = &*(*reader).record;
            let data =
                std::ptr::slice_from_raw_parts(decoded.main_data.cast::<u8>(), decoded.main_data_len as _);
            (decoded, data.as_ref()?)
        };
        let (header, versions) = Header::read_from_prefix(data).ok()?;
        let (old, new) = versions.split_at_checked(header.old_size as usize)?;
        let kind = kind_of(decoded.header.xl_info)?;
        [old, new].iter().all(|tuple| tuple.is_empty() || tuple.len() >= TUPLE_HEADER_SIZE).then_some(Self {
            kind,
            xid: decoded.header.xl_xid,
            origin: decoded.record_origin,
            file: header.file,
            old,
            new,
        })
    }
}

/// A change of a row, which still lacks its action.
///
/// # Safety
/// `reorder` is valid. `old` and `new` are each a heap tuple, or empty.
unsafe fn new_change(
    reorder: *mut ReorderBuffer,
    file: [u32; 3],
    old: &[u8],
    new: &[u8],
) -> *mut pg_sys::ReorderBufferChange {
    // SAFETY: a new change is zeroed, and each tuple is allocated with room for its header and its data.
    unsafe {
        let change = allocate_change(reorder);
        let row = &mut (*change).data.tp;
        let locator = cfg_select! {
            not(pg_since = "16") => &mut row.relnode,
            _ => &mut row.rlocator,
        };
        *locator = std::mem::transmute::<[u32; 3], FileLocator>(file);
        row.clear_toast_afterwards = true;
        for (target, bytes) in [(&mut row.oldtuple, old), (&mut row.newtuple, new)] {
            if bytes.is_empty() {
                continue;
            }
            *target = allocate_tuple(reorder, bytes.len() - TUPLE_HEADER_SIZE);
            let tuple = cfg_select! {
                not(pg_since = "17") => &mut (**target).tuple,
                _ => &mut **target,
            };
            tuple.t_data.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            (tuple.t_len, tuple.t_tableOid) = (bytes.len() as u32, pg_sys::InvalidOid);
            pgrx::itemptr::item_pointer_set_all(&mut tuple.t_self, pg_sys::InvalidBlockNumber, 0);
        }
        change
    }
}
