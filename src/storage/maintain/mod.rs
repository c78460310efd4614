//! Maintenance: what VACUUM does to a table, and what small writes do to their own tail.
//!
//! All of it but `rewrite` is physical. It takes no xid, keeps every row's number, and blocks nobody.
//! `ShareUpdateExclusiveLock` keeps two backends from doing it at once.

mod census;
pub mod index_cleanup;
mod output;
mod pack;
pub mod reclaim;
pub mod rewrite;
pub mod verify;

pub use pack::{Effort, Report, pack};
use pgrx::pg_sys;

use super::meta::Meta;
use super::table::Table;
use crate::compat;

/// A stripe of fewer rows counts as one more page of the tail.
pub const LOOSE_STRIPE_ROW_COUNT: usize = 4096;
/// Scans transpose the tail row by row, so this bounds what it adds to a query.
const LOOSE_PAGE_LIMIT: u64 = 256;

pub fn is_packing_due(meta: &Meta, is_update: bool) -> bool {
    // Old versions would soon outnumber the rows of a small table that is updated often.
    let limit = if is_update {
        (meta.stored_row_count.get() / 1024).clamp(2, LOOSE_PAGE_LIMIT)
    } else {
        LOOSE_PAGE_LIMIT
    };
    u64::from(meta.loose_page_count.get()) >= limit
}

pub fn pack_recent(table: Table) {
    if !has_settled_columns(table) {
        return;
    }
    // SAFETY: a transaction is open. If packing fails, abort pops the snapshot.
    unsafe {
        // A commit has none, and reading the table's options may need one.
        let is_set = pg_sys::ActiveSnapshotSet();
        pg_sys::PushActiveSnapshot(if is_set {
            pg_sys::GetActiveSnapshot()
        } else {
            pg_sys::GetTransactionSnapshot()
        });
    }
    table.try_with_lock(pg_sys::ShareUpdateExclusiveLock, || pack(table, Effort::Recent, &mut |_| {}));
    // SAFETY: pushed above.
    unsafe { pg_sys::PopActiveSnapshot() };
}

/// Packing outlives a rollback, so it must not store columns that this transaction may have added or dropped.
pub fn has_settled_columns(table: Table) -> bool {
    // SAFETY: the relation and a transaction are open.
    unsafe {
        !compat::storage::holds_exclusive_lock(table.relation())
            || ((*table.relation()).rd_createSubid == pg_sys::GetCurrentSubTransactionId())
    }
}
