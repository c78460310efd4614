//! A table in its relation file. `docs/storage.md` explains the design, and `docs/format.md` the bytes.

mod change;
mod directory;
pub mod fetch;
pub mod horizon;
pub mod maintain;
pub mod meta;
mod page;
mod piece;
pub mod row;
pub mod row_lock;
pub mod scan;
mod space;
pub mod span;
pub mod state;
pub mod streak;
pub mod stripe;
pub mod survey;
pub mod table;
mod tail;
mod tree;
pub mod unguarded;
pub mod values;
pub mod visibility;
pub mod write;
pub mod xid;

pub use directory::StripeAddress;
pub use page::PAGE_SIZE;
use pgrx::pg_sys;
pub use piece::{Piece, StripePiece, TailPiece};
pub use scan::{SharedCursor, TableScan};
use table::Table;

/// A TID is a row number, split so that its offset stays within what bitmaps and GIN accept.
pub const ROWS_PER_TID_BLOCK: u64 = 256;
const _: () = assert!(pg_sys::BLCKSZ >= 8192, "smaller pages allow too few TID offsets");
/// One past the highest row number that has a TID.
pub const ROW_LIMIT: u64 = pg_sys::InvalidBlockNumber as u64 * ROWS_PER_TID_BLOCK;

pub fn tid_block(row: u64) -> u32 {
    (row / ROWS_PER_TID_BLOCK) as u32
}

pub fn row_tid(row: u64) -> pg_sys::ItemPointerData {
    let mut tid = pg_sys::ItemPointerData::default();
    pgrx::itemptr::item_pointer_set_all(&mut tid, tid_block(row), (row % ROWS_PER_TID_BLOCK) as u16 + 1);
    tid
}

/// The number of the first row whose TID is not below `tid`.
pub fn first_row_from(tid: pg_sys::ItemPointerData) -> u64 {
    let (block, offset) = pgrx::itemptr::item_pointer_get_both(tid);
    u64::from(block) * ROWS_PER_TID_BLOCK + u64::from(offset).saturating_sub(1).min(ROWS_PER_TID_BLOCK)
}

/// `None` for a TID that no row can have.
pub fn tid_row(tid: pg_sys::ItemPointerData) -> Option<u64> {
    let row = first_row_from(tid);
    ((1..=ROWS_PER_TID_BLOCK).contains(&tid.ip_posid.into()) && row < ROW_LIMIT).then_some(row)
}

/// # Safety
/// `relation` is open.
pub unsafe fn is_columnar(relation: pg_sys::Relation) -> bool {
    // SAFETY: by the caller's promise.
    std::ptr::eq(unsafe { (*relation).rd_tableam }, crate::am::routine())
}

/// The rows that the table holds, with those that are dead but not removed yet. Reads two pages.
pub fn stored_row_count(table: Table) -> u64 {
    meta::Meta::read(table).map_or(0, |meta| {
        meta.stored_row_count.get() + tail::open_rows(table, &meta).map_or(0, |rows| rows.end - rows.start)
    })
}
