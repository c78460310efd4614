//! Buffers, files, transactions and statistics across PostgreSQL majors.
//!
//! Every function takes valid arguments: open relations, pinned buffers, live descriptors.

use std::mem::MaybeUninit;
use std::ops::Range;

#[cfg(not(pg_since = "19"))]
use pgrx::pg_sys as lock_modes;
#[cfg(pg_since = "19")]
use pgrx::pg_sys::BufferLockMode as lock_modes;
use pgrx::pg_sys::{self, ForkNumber, Relation};

pub type FileLocator = cfg_select! {
    pg_since = "16" => pg_sys::RelFileLocator,
    _ => pg_sys::RelFileNode,
};

#[inline]
pub unsafe fn attributes<'a>(descriptor: pg_sys::TupleDesc) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: a descriptor ends with `natts` attributes, which from 18 on follow as many compact ones.
    unsafe {
        let count = (*descriptor).natts as usize;
        cfg_select! {
            pg_since = "18" => std::slice::from_raw_parts((*descriptor).compact_attrs.as_ptr().add(count).cast(), count),
            _ => (*descriptor).attrs.as_slice(count),
        }
    }
}

/// Call it once a new descriptor has all of its attributes.
pub unsafe fn finish_descriptor(_descriptor: pg_sys::TupleDesc) {
    #[cfg(pg_since = "19")]
    // SAFETY: see the module.
    unsafe {
        pg_sys::TupleDescFinalize(_descriptor);
    }
}

/// The subtransaction that created the relation or first gave it a new file, or zero.
#[inline]
pub unsafe fn file_creator(relation: Relation) -> pg_sys::SubTransactionId {
    // SAFETY: see the module.
    let relation = unsafe { &*relation };
    relation.rd_createSubid.max(cfg_select! {
        not(pg_since = "16") => relation.rd_firstRelfilenodeSubid,
        _ => relation.rd_firstRelfilelocatorSubid,
    })
}

pub unsafe fn create_file(locator: FileLocator, persistence: std::ffi::c_char) -> pg_sys::SMgrRelation {
    // SAFETY: see the module.
    unsafe {
        pg_sys::RelationCreateStorage(
            locator,
            persistence,
            #[cfg(pg_since = "15")]
            true,
        )
    }
}

/// The caller holds the extension lock, and `blocks` starts at the file's end.
pub unsafe fn append_zeroed_blocks(relation: Relation, blocks: Range<u32>) {
    // SAFETY: see the module. A zeroed page is a valid one, which needs no checksum.
    unsafe {
        cfg_select! {
            not(pg_since = "16") => {
                let mut page = [0u64; pg_sys::BLCKSZ as usize / 8];
                for block in blocks {
                    pg_sys::smgrextend(pg_sys::RelationGetSmgr(relation), ForkNumber::MAIN_FORKNUM, block, page.as_mut_ptr().cast(), false);
                }
            }
            _ => {
                if !blocks.is_empty() {
                    pg_sys::smgrzeroextend(pg_sys::RelationGetSmgr(relation), ForkNumber::MAIN_FORKNUM, blocks.start, blocks.len() as i32, false);
                }
            }
        }
    }
}

// With a pinned buffer these raise no error, and pgrx's guard would double their cost.
unsafe extern "C-unwind" {
    #[cfg_attr(pg_since = "19", link_name = "LockBufferInternal")]
    fn LockBuffer(buffer: pg_sys::Buffer, mode: u32);
    #[cfg(pg_since = "19")]
    fn UnlockBuffer(buffer: pg_sys::Buffer);
    fn UnlockReleaseBuffer(buffer: pg_sys::Buffer);
}

#[inline]
pub unsafe fn lock_buffer(buffer: pg_sys::Buffer, is_exclusive: bool) {
    let mode = if is_exclusive { lock_modes::BUFFER_LOCK_EXCLUSIVE } else { lock_modes::BUFFER_LOCK_SHARE };
    // SAFETY: see the module.
    unsafe { LockBuffer(buffer, mode) }
}

#[inline]
pub unsafe fn unlock_buffer(buffer: pg_sys::Buffer, unpins: bool) {
    // SAFETY: see the module.
    unsafe {
        if unpins {
            UnlockReleaseBuffer(buffer)
        } else {
            cfg_select! {
                pg_since = "19" => UnlockBuffer(buffer),
                _ => LockBuffer(buffer, lock_modes::BUFFER_LOCK_UNLOCK),
            }
        }
    }
}

/// Every major stores the high half first, though under different field names.
#[inline]
pub unsafe fn page_lsn(page: *const pg_sys::PageHeaderData) -> pg_sys::XLogRecPtr {
    // SAFETY: see the module. A page is aligned, and starts with its LSN.
    unsafe { page.cast::<u64>().read() }.rotate_left(32)
}

#[inline]
pub unsafe fn set_page_lsn(page: *mut pg_sys::PageHeaderData, position: pg_sys::XLogRecPtr) {
    // SAFETY: as for `page_lsn`. It is one store, since 19 reads it without a lock.
    unsafe { page.cast::<u64>().write_volatile(position.rotate_left(32)) }
}

/// Zeroed first, because its padding goes into the WAL.
pub unsafe fn conflict_record(relation: Relation, newest: u64) -> MaybeUninit<pg_sys::xl_btree_reuse_page> {
    let mut record = MaybeUninit::<pg_sys::xl_btree_reuse_page>::zeroed();
    let (fields, horizon) = (record.as_mut_ptr(), pg_sys::FullTransactionId { value: newest });
    // SAFETY: see the module. All zeroes is a valid record.
    unsafe {
        cfg_select! {
            pg_since = "16" => ((*fields).locator, (*fields).snapshotConflictHorizon) = ((*relation).rd_locator, horizon),
            pg_since = "14" => ((*fields).node, (*fields).latestRemovedFullXid) = ((*relation).rd_node, horizon),
            _ => {
                (*fields).node = (*relation).rd_node;
                // Without its epoch, an id from before the last wraparound would pass for a future one.
                if crate::storage::xid::next_full_xid().saturating_sub(newest) < 1 << 31 {
                    (*fields).latestRemovedXid = (horizon.value as u32).into();
                }
            }
        }
    }
    record
}

pub unsafe fn oldest_xmin(relation: Relation) -> pg_sys::TransactionId {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "14" => pg_sys::GetOldestNonRemovableTransactionId(relation),
            _ => pg_sys::GetOldestXmin(relation, pg_sys::PROCARRAY_FLAGS_VACUUM as _),
        }
    }
}

/// Whether every snapshot sees `xid` as finished. It may say no for a while after that has become true.
pub unsafe fn is_removable(_relation: Relation, xid: pg_sys::TransactionId) -> bool {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "14" => pg_sys::GlobalVisCheckRemovableXid(_relation, xid),
            _ => recent_horizon().is_some_and(|horizon| crate::storage::xid::Xid::from(xid).precedes(horizon)),
        }
    }
}

pub unsafe fn is_behind_every_snapshot(_relation: Relation, xid: u64) -> bool {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "14" => pg_sys::GlobalVisCheckRemovableFullXid(_relation, pg_sys::FullTransactionId { value: xid }),
            _ => recent_horizon().is_some_and(|horizon| xid < horizon.widen()),
        }
    }
}

/// What heap prunes by in 13. Each snapshot advances it.
#[cfg(not(pg_since = "14"))]
unsafe fn recent_horizon() -> Option<crate::storage::xid::Xid> {
    // SAFETY: only this thread touches the variable.
    Some(unsafe { pg_sys::RecentGlobalDataXmin })
        .filter(|&xid| xid != pg_sys::InvalidTransactionId)
        .map(Into::into)
}

pub unsafe fn holds_exclusive_lock(relation: Relation) -> bool {
    // SAFETY: see the module.
    unsafe { pg_sys::CheckRelationLockedByMe(relation, pg_sys::AccessExclusiveLock as _, false) }
}

pub unsafe fn try_lock_tuple(
    relation: Relation,
    tid: pg_sys::ItemPointer,
    mode: pg_sys::LOCKMODE,
    _is_error: bool,
) -> bool {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "18" => pg_sys::ConditionalLockTuple(relation, tid, mode, _is_error && pg_sys::log_lock_failures),
            _ => pg_sys::ConditionalLockTuple(relation, tid, mode),
        }
    }
}

pub unsafe fn has_transaction_ended(xid: pg_sys::TransactionId, _is_error: bool) -> bool {
    // SAFETY: any id may be asked about.
    unsafe {
        cfg_select! {
            pg_since = "18" => pg_sys::ConditionalXactLockTableWait(xid, _is_error && pg_sys::log_lock_failures),
            _ => pg_sys::ConditionalXactLockTableWait(xid),
        }
    }
}

/// Adds to a counter of `pg_stat_user_tables`, which was named differently before 16.
macro_rules! count {
    ($relation:ident, $name:ident, $old_name:ident, $amount:expr) => {
        // SAFETY: see the module. The counters exist once they are associated.
        unsafe {
            #[cfg(pg_since = "15")]
            if (*$relation).pgstat_info.is_null() && (*$relation).pgstat_enabled {
                pg_sys::pgstat_assoc_relation($relation);
            }
            if let Some(status) = (*$relation).pgstat_info.as_mut() {
                cfg_select! {
                    not(pg_since = "16") => status.t_counts.$old_name += $amount,
                    _ => status.counts.$name += $amount,
                }
            }
        }
    };
}

/// Pins a block if it is in the shared buffer `guess`, which spares the search for it. Any number will do.
#[inline]
pub unsafe fn pin_if_in(relation: Relation, block: u32, guess: pg_sys::Buffer) -> bool {
    /// Such a pin does not count as a use, so a buffer that nears eviction is pinned the usual way.
    const LEAST_USAGE_COUNT: u64 = 2;
    // SAFETY: see the module. The number is checked, and what is read without a lock is only a hint.
    let is_pinned = unsafe {
        (*(*relation).rd_rel).relpersistence != pg_sys::RELPERSISTENCE_TEMP as std::ffi::c_char
            && (1..=pg_sys::NBuffers).contains(&guess)
            && {
                let descriptor = &raw const (*pg_sys::BufferDescriptors.add(guess as usize - 1)).bufferdesc;
                let state = cfg_select! {
                    pg_since = "19" => (&raw const (*descriptor).state.value).read_volatile(),
                    _ => u64::from((&raw const (*descriptor).state.value).read_volatile()),
                };
                let is_likely = (&raw const (*descriptor).tag.blockNum).read_volatile() == block
                    && state >> pg_sys::BUF_USAGECOUNT_SHIFT & 0xF >= LEAST_USAGE_COUNT;
                is_likely && pin_recent(relation, block, guess)
            }
    };
    if is_pinned {
        count!(relation, blocks_fetched, t_blocks_fetched, 1);
        count!(relation, blocks_hit, t_blocks_hit, 1);
    }
    is_pinned
}

/// 13 cannot pin a buffer by its number.
#[inline]
unsafe fn pin_recent(_relation: Relation, _block: u32, _buffer: pg_sys::Buffer) -> bool {
    cfg_select! {
        // SAFETY: see the module.
        pg_since = "16" => unsafe { pg_sys::ReadRecentBuffer((*_relation).rd_locator, ForkNumber::MAIN_FORKNUM, _block, _buffer) },
        // SAFETY: see the module.
        pg_since = "14" => unsafe { pg_sys::ReadRecentBuffer((*_relation).rd_node, ForkNumber::MAIN_FORKNUM, _block, _buffer) },
        _ => false,
    }
}

pub unsafe fn count_scan(relation: Relation) {
    count!(relation, numscans, t_numscans, 1);
}

#[inline]
pub unsafe fn count_returned(relation: Relation, row_count: usize) {
    count!(relation, tuples_returned, t_tuples_returned, row_count as i64);
}

#[inline]
pub unsafe fn count_fetched(relation: Relation) {
    count!(relation, tuples_fetched, t_tuples_fetched, 1);
}

pub unsafe fn count_update(relation: Relation) {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            not(pg_since = "16") => pg_sys::pgstat_count_heap_update(relation, false),
            _ => pg_sys::pgstat_count_heap_update(relation, false, true),
        }
    }
}
