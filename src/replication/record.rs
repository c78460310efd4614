//! The WAL record of one change: a header, the old version's identity, and the new version.
//!
//! Each version is a whole heap tuple, or empty. Like the rest of the WAL, this is in the machine's byte order.

use pgrx::{PgSqlErrorCode, pg_sys};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::compat::replication as compat;
use crate::errors::fail;
use crate::storage::table::Table;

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

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// Tablespace, database and file number.
    pub file: [u32; 3],
    pub old_size: u32,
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
