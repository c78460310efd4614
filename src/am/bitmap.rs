//! Bitmap scans. A bitmap's blocks are those of TIDs, not of the file.

use pgrx::pg_sys::{self, TupleTableSlot};

use super::scan::Scan;
use super::slot;
use crate::compat;
use crate::storage::ROWS_PER_TID_BLOCK;

impl Scan {
    /// `offsets` is `None` where the bitmap has lost them.
    pub fn enter_bitmap_block(&mut self, block: u32, offsets: Option<&[pg_sys::OffsetNumber]>) {
        let first = u64::from(block) * ROWS_PER_TID_BLOCK;
        self.pending_rows.clear();
        match offsets {
            Some(offsets) => {
                self.pending_rows.extend(offsets.iter().rev().map(|&offset| first + u64::from(offset) - 1))
            }
            None => self.pending_rows.extend((first..first + ROWS_PER_TID_BLOCK).rev()),
        }
    }

    /// Stores the current block's next visible row.
    ///
    /// # Safety
    /// `slot` is a valid slot of the table.
    pub unsafe fn next_bitmap_row(&mut self, slot: *mut TupleTableSlot) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            while let Some(row) = self.pending_rows.pop() {
                if self.fetch_into(row, slot) {
                    compat::storage::count_fetched(self.base.rs_rd);
                    return true;
                }
            }
            slot::empty(slot);
        }
        false
    }
}
