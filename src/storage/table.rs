//! A handle on an open columnar relation.

use std::ffi::CStr;
use std::fmt::Display;
use std::ptr::NonNull;

use pgrx::{PgList, PgSqlErrorCode, pg_sys};

use crate::compat;
use crate::errors::{fail, fail_to_buffer};

#[derive(Clone, Copy)]
pub struct Table(NonNull<pg_sys::RelationData>);

impl Table {
    /// # Safety
    /// `relation` is a columnar relation that stays open for as long as the handle is used.
    pub unsafe fn new(relation: pg_sys::Relation) -> Self {
        Self(NonNull::new(relation).expect("an open relation"))
    }

    pub fn relation(self) -> pg_sys::Relation {
        self.0.as_ptr()
    }

    pub fn oid(self) -> pg_sys::Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.relation()).rd_id }
    }

    /// A copy, because an invalidation may replace the original at any lock request.
    pub fn class(self) -> pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its `pg_class` row.
        unsafe { *(*self.relation()).rd_rel }
    }

    pub fn name(self) -> String {
        // SAFETY: a name ends with a zero byte.
        unsafe { CStr::from_ptr(self.class().relname.data.as_ptr()).to_string_lossy().into_owned() }
    }

    pub fn descriptor(self) -> pg_sys::TupleDesc {
        // SAFETY: the relation is open.
        unsafe { (*self.relation()).rd_att }
    }

    pub fn attributes<'a>(self) -> &'a [pg_sys::FormData_pg_attribute] {
        // SAFETY: the lock on an open relation keeps its descriptor in place.
        unsafe { compat::storage::attributes(self.descriptor()) }
    }

    /// The indexes of the attributes that have not been dropped.
    pub fn live_attribute_indexes(self) -> Vec<usize> {
        let attributes = self.attributes();
        (0..attributes.len()).filter(|&index| !attributes[index].attisdropped).collect()
    }

    pub fn index_oids(self) -> Vec<pg_sys::Oid> {
        // SAFETY: the relation is open, and the list is a copy for us to free.
        unsafe {
            let list = PgList::<pg_sys::Oid>::from_pg(pg_sys::RelationGetIndexList(self.relation()));
            let oids = list.iter_oid().collect();
            pg_sys::list_free(list.into_pg());
            oids
        }
    }

    pub fn block_count(self) -> u32 {
        // SAFETY: the relation is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.relation(), pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    #[inline]
    pub fn needs_wal(self) -> bool {
        // SAFETY: the relation is open.
        unsafe { needs_wal(self.relation()) }
    }

    /// A block that this backend remembers. PostgreSQL forgets it whenever the file is cut or replaced.
    pub fn remembered_block(self) -> Option<u32> {
        // SAFETY: the relation is open, and its storage handle is either null or valid.
        let file = unsafe { (*self.relation()).rd_smgr.as_ref()? };
        Some(file.smgr_targblock).filter(|&block| block != pg_sys::InvalidBlockNumber)
    }

    pub fn remember_block(self, block: u32) {
        // SAFETY: the relation is open, and `RelationGetSmgr` never returns null.
        unsafe { (*pg_sys::RelationGetSmgr(self.relation())).smgr_targblock = block };
    }

    /// Runs `action` under a lock on the table, unless that would mean waiting.
    pub fn try_with_lock<R>(self, mode: u32, action: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: the relation is open. If `action` fails, abort releases the lock.
        unsafe { pg_sys::ConditionalLockRelation(self.relation(), mode as i32) }.then(|| {
            let result = action();
            // SAFETY: taken above.
            unsafe { pg_sys::UnlockRelation(self.relation(), mode as i32) };
            result
        })
    }

    #[cold]
    pub fn damaged(self, block: u32, cause: impl Display) -> ! {
        fail(
            PgSqlErrorCode::ERRCODE_DATA_CORRUPTED,
            format!("block {block} of table \"{}\" is damaged: {cause}", self.name()),
        )
    }

    /// Reports an error of the format crate, met in the container that starts at `block`.
    #[cold]
    pub fn failed(self, block: u32, error: pgcolumnar_format::Error) -> ! {
        match error {
            pgcolumnar_format::Error::OutOfMemory | pgcolumnar_format::Error::TooLarge => {
                match fail_to_buffer::<std::convert::Infallible>(error) {}
            }
            _ => self.damaged(block, error),
        }
    }
}

/// PostgreSQL's `RelationNeedsWAL`.
///
/// # Safety
/// `relation` is open.
#[inline]
pub unsafe fn needs_wal(relation: pg_sys::Relation) -> bool {
    // SAFETY: by the caller's promise, and only this thread touches the setting.
    unsafe {
        (*(*relation).rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT
            && (pg_sys::wal_level > pg_sys::WalLevel::WAL_LEVEL_MINIMAL as i32
                || compat::storage::file_creator(relation) == 0)
    }
}
