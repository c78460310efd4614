//! Which blocks of the file are free, and when they may be used again.
//!
//! Taking blocks is logged before they are used, and freeing them after their last reference is gone.
//! A crash or an error in between only strands them, until VACUUM finds them.

use std::ops::Range;

use pgrx::{PgSqlErrorCode, pg_sys};

use super::change::{Change, log_standby_conflict};
use super::page::{PageImage, PageKind};
use super::table::Table;
use super::tree::{ALL_KEYS, Payload, Tree, TreeValue};
use super::xid::{FullXid, Xid, next_full_xid};
use crate::compat;
use crate::errors::fail;

pub type Extent = Range<u32>;

#[derive(Clone, Copy, PartialEq)]
pub struct Free {
    /// Snapshots taken up to this transaction may still read the blocks. Zero if none can.
    retired_at: FullXid,
}

impl TreeValue for Free {
    const KIND: PageKind = PageKind::FreeSpace;
    const ROOT_BLOCK: u32 = 3;

    fn encode(self) -> Payload {
        let mut payload = Payload::default();
        payload[..8].copy_from_slice(&self.retired_at.to_le_bytes());
        payload
    }

    fn decode(payload: &Payload) -> Result<Self, u32> {
        Ok(Self { retired_at: u64::from_le_bytes(std::array::from_fn(|index| payload[index])) })
    }
}

impl Free {
    pub const NOW: Self = Self { retired_at: 0 };

    fn is_reusable(self, table: Table) -> bool {
        // SAFETY: the relation is open, and only this thread touches the variable.
        self == Self::NOW
            || unsafe {
                // A temporary table's horizon leaves out our own snapshots, which heap protects with pins.
                compat::storage::is_behind_every_snapshot(table.relation(), self.retired_at)
                    && self.retired_at < Xid::from(pg_sys::TransactionXmin).widen()
            }
    }

    /// A standby's snapshots are not among those that `is_reusable` knows of.
    fn evict_standby_readers(self, table: Table) {
        if self != Self::NOW {
            log_standby_conflict(table, self.retired_at);
        }
    }
}

pub fn keys(extent: &Extent) -> Range<u64> {
    extent.start.into()..extent.end.into()
}

/// Grows the file by as many blocks as `wanted` returns for its present length.
pub fn extend(table: Table, wanted: impl FnOnce(u32) -> u32) -> Extent {
    let mode = pg_sys::ExclusiveLock as i32;
    // SAFETY: the relation is open. Abort releases the lock.
    unsafe { pg_sys::LockRelationForExtension(table.relation(), mode) };
    let start = table.block_count();
    let count = wanted(start);
    let Some(end) = start.checked_add(count).filter(|&end| end != pg_sys::InvalidBlockNumber) else {
        let message = format!("cannot extend table \"{}\" beyond {} blocks", table.name(), u32::MAX - 1);
        fail(PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message);
    };
    // SAFETY: the extension lock is held, and `start` is the file's length.
    unsafe {
        compat::storage::append_zeroed_blocks(table.relation(), start..end);
        pg_sys::UnlockRelationForExtension(table.relation(), mode);
    }
    start..end
}

/// Takes `block_count` blocks, as at most `extent_limit` extents and as early in the file as it can.
pub fn allocate(table: Table, block_count: u32, extent_limit: usize) -> Vec<Extent> {
    let tree = Tree::<Free>::of(table);
    let smallest = block_count.div_ceil(extent_limit as u32);
    let (mut extents, mut missing) = (Vec::new(), block_count);
    for (blocks, free) in tree.iter(ALL_KEYS) {
        let count = (blocks.end - blocks.start).min(missing.into()) as u32;
        if count < smallest.min(missing) || !free.is_reusable(table) {
            continue;
        }
        let taken = blocks.start as u32..blocks.start as u32 + count;
        let mut leaf = tree.lock(blocks.start);
        let (still_free, value) = leaf.get(blocks.start);
        if value == Some(free) && keys(&taken).end <= still_free.end {
            free.evict_standby_readers(table);
            leaf.assign(keys(&taken), None);
            extents.push(taken);
            missing -= count;
            if missing == 0 {
                return extents;
            }
        }
    }
    extents.push(extend(table, |_| missing));
    extents
}

pub fn allocate_contiguous(table: Table, block_count: u32) -> u32 {
    allocate(table, block_count, 1)[0].start
}

/// Growing the file is not logged. So a block that has never been written must get this before it is
/// called free, or a standby's file might end before it, and growing that would hand it out again.
pub fn unused_image() -> Change {
    Change::replace(PageImage::new(PageKind::Unused.tag(), &[]))
}

/// Frees a block whose address nobody can hold.
pub fn release_unused(table: Table, block: u32) {
    Tree::of(table).assign(keys(&(block..block + 1)), Some(Free::NOW));
}

/// Frees blocks that the directory no longer leads to, but that running scans may still read.
pub fn retire(table: Table, extents: &[Extent]) {
    let free = Free { retired_at: next_full_xid() };
    for extent in extents {
        Tree::of(table).assign(keys(extent), Some(free));
    }
}

/// Joins the retired extents that no scan can read any more with their free neighbours.
pub fn coalesce(table: Table) {
    let tree = Tree::<Free>::of(table);
    for (blocks, free) in tree.iter(ALL_KEYS) {
        if free != Free::NOW && free.is_reusable(table) {
            let mut leaf = tree.lock(blocks.start);
            if let (still_free, Some(value)) = leaf.get(blocks.start)
                && value == free
            {
                free.evict_standby_readers(table);
                leaf.assign(still_free, Some(Free::NOW));
            }
        }
    }
    tree.compact(ALL_KEYS);
}
