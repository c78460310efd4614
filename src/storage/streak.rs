//! Speeds up a transaction that deletes or updates many neighbouring rows.
//!
//! Each change goes into the shared leaf at once, where others see it. But the leaf stays pinned, and is
//! logged once, whole, when the streak leaves it, and at the latest before commit. Until then the page is
//! marked as ahead of the WAL, so that whoever else logs a change to it logs all of it. A crash loses only
//! changes that it also aborts, and the page's first, logged change keeps their xid from being reused.

use std::cell::Cell;

use pgrx::pg_sys;

use super::change::log_if_ahead;
use super::page::{Access, Page};
use super::state::{RowState, States};
use super::table::Table;
use super::tree::Leaf;
use super::xid::Xid;

/// Fewer changes than this take less WAL one by one than the page's image does.
const DEFERRAL_THRESHOLD: usize = 32;

#[derive(Clone, Copy)]
struct Streak {
    table: pg_sys::Oid,
    xid: Xid,
    block: u32,
    length: usize,
    /// Pinned by the transaction, once changes are deferred.
    buffer: Option<pg_sys::Buffer>,
}

thread_local! {
    static STREAK: Cell<Option<Streak>> = const { Cell::new(None) };
}

/// Write-locks the leaf that has a row's state.
#[inline]
pub fn lock_leaf(table: Table, row: u64) -> Leaf<RowState> {
    if let Some(Streak { table: oid, block, buffer: Some(buffer), .. }) = STREAK.get() {
        // SAFETY: the streak has pinned this block of the table, and a change of its file ends the streak.
        let page =
            (oid == table.oid()).then(|| unsafe { Page::lock_pinned(table, block, buffer, Access::Write) });
        if let Some(leaf) = page.and_then(|page| Leaf::if_covering(page, row)) {
            return leaf;
        }
        release();
    }
    States::of(table).lock(row)
}

/// Sets the state of a row that `xid` has ended. `leaf` came from `lock_leaf`.
#[inline]
pub fn end_row(mut leaf: Leaf<RowState>, row: u64, state: RowState, xid: Xid) {
    let Some(change) = leaf.change(row..row + 1, Some(state)) else { return };
    let page = leaf.page();
    let (table, block) = (page.table().oid(), page.block());
    let last = STREAK.get();
    let length = match last {
        Some(last) if (last.table, last.xid, last.block) == (table, xid, block) => last.length + 1,
        // A streak that has filled one leaf will probably fill the next.
        Some(last) if (last.table, last.xid) == (table, xid) && last.length >= 2 * DEFERRAL_THRESHOLD => {
            DEFERRAL_THRESHOLD
        }
        _ => 1,
    };
    let mut buffer = last.and_then(|last| last.buffer);
    if length > DEFERRAL_THRESHOLD && buffer.is_some() {
        change.apply_ahead_of_wal(page);
    } else {
        change.apply_to(page);
        if length >= DEFERRAL_THRESHOLD && buffer.is_none() {
            let pinned = page.raw().0;
            // SAFETY: the page holds a pin already.
            as_transaction(|| unsafe { pg_sys::IncrBufferRefCount(pinned) });
            buffer = Some(pinned);
        }
    }
    STREAK.set(Some(Streak { table, xid, block, length, buffer }));
}

/// Logs the pinned leaf and lets go of it. No page may be locked.
pub fn release() {
    if let Some(streak @ Streak { buffer: Some(buffer), .. }) = STREAK.get() {
        // SAFETY: the streak has pinned the buffer, under the owner that releases it here.
        unsafe {
            log_if_ahead(buffer);
            STREAK.set(Some(Streak { buffer: None, ..streak }));
            as_transaction(|| pg_sys::ReleaseBuffer(buffer));
        }
    }
}

/// Call `release` first, unless the transaction aborts: that releases the pin, and voids the deferred changes.
pub fn forget() {
    STREAK.take();
}

/// The pin has to outlive the subtransactions and portals that come and go meanwhile.
fn as_transaction(action: impl FnOnce()) {
    // SAFETY: a transaction is open. If the action fails, abort resets the owner.
    unsafe {
        let owner =
            std::ptr::replace(&raw mut pg_sys::CurrentResourceOwner, pg_sys::TopTransactionResourceOwner);
        action();
        pg_sys::CurrentResourceOwner = owner;
    }
}
