//! The WAL record of one change: a header, the old version's identity, and the new version.
//!
//! Each version is a whole heap tuple, or empty. Like the rest of the WAL, this is in the machine's byte order.

use std::ffi::CStr;

use pgrx::{PgSqlErrorCode, pg_sys};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::compat::replication as compat;
use crate::storage::table::{Table, fail};

/// The id that PostgreSQL sets aside for extensions that have not reserved one.
pub const MANAGER_ID: u8 = 128;
/// A reader must fit a record into one allocation, which PostgreSQL 15 does not check when writing.
const SIZE_LIMIT: usize = 1000 << 20;

/// The high half of a record's info byte.
#[derive(Clone, Copy)]
pub enum Kind {
    Insert = 0x00,
    Update = 0x10,
    Delete = 0x20,
}

impl Kind {
    pub fn from_info(info: u8) -> Option<Self> {
        [Self::Insert, Self::Update, Self::Delete].into_iter().find(|&kind| kind as u8 == info & 0xf0)
    }

    pub fn name(self) -> &'static CStr {
        match self {
            Self::Insert => c"INSERT",
            Self::Update => c"UPDATE",
            Self::Delete => c"DELETE",
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    file: [u32; 3],
    old_size: u32,
}

pub fn write(table: Table, kind: Kind, old: &[u8], new: &[u8]) {
    if old.len() + new.len() > SIZE_LIMIT {
        fail(
            PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("row of table \"{}\" is too large for logical decoding", table.name()),
        );
    }
    // SAFETY: the relation is open, and the registered bytes outlive `XLogInsert`.
    unsafe {
        let header = Header { file: compat::file_of(table.relation()), old_size: old.len() as u32 };
        pg_sys::XLogBeginInsert();
        for part in [header.as_bytes(), old, new].into_iter().filter(|part| !part.is_empty()) {
            pg_sys::XLogRegisterData(part.as_ptr().cast_mut().cast(), part.len() as _);
        }
        pg_sys::XLogSetRecordFlags(pg_sys::XLOG_INCLUDE_ORIGIN as u8);
        pg_sys::XLogInsert(MANAGER_ID, kind as u8);
    }
}

pub struct Record<'a> {
    pub kind: Kind,
    pub xid: pg_sys::TransactionId,
    pub origin: u16,
    /// Tablespace, database and file number.
    pub file: [u32; 3],
    pub old: &'a [u8],
    pub new: &'a [u8],
}

impl Record<'_> {
    /// # Safety
    /// `reader` stands on a record of ours, and stays there while the result is used.
    pub unsafe fn read(reader: *mut pg_sys::XLogReaderState) -> Option<Self> {
        // SAFETY: by the caller's promise.
        let (decoded, data) = unsafe {
            let decoded = &*(*reader).record;
            let data =
                std::ptr::slice_from_raw_parts(decoded.main_data.cast::<u8>(), decoded.main_data_len as _);
            (decoded, data.as_ref()?)
        };
        let (header, versions) = Header::read_from_prefix(data).ok()?;
        let (old, new) = versions.split_at_checked(header.old_size as usize)?;
        let kind = Kind::from_info(decoded.header.xl_info)?;
        [old, new].iter().all(|tuple| tuple.is_empty() || tuple.len() >= compat::TUPLE_HEADER_SIZE).then_some(
            Self {
                kind,
                xid: decoded.header.xl_xid,
                origin: decoded.record_origin,
                file: header.file,
                old,
                new,
            },
        )
    }
}
