//! A stripe's bytes: a header, a table of columns, and each column's segment.
//!
//! They run through the bodies of the pages of a few extents. Only the status ever changes.

use zerocopy::little_endian::{U32, U64};

use crate::storage::page::{BODY_SIZE, stored};
use crate::storage::space::Extent;

pub const EXTENT_LIMIT: usize = 16;

/// Hidden columns come first. Each is empty if the header tells its values.
pub const ROW_NUMBER_COLUMN: usize = 0;
pub const XMIN_COLUMN: usize = 1;
pub const CMIN_COLUMN: usize = 2;
pub const HIDDEN_COLUMN_COUNT: usize = 3;

stored! {
    pub struct Status {
        /// Every row outside the mask is visible to all, whatever its `xmin`.
        pub is_frozen: u8,
        /// The first page of the mask of rows that are dead to all, or zero.
        pub mask_block: U32,
        pub masked_row_count: U32,
    }

    pub struct StoredExtent {
        pub start: U32,
        pub block_count: U32,
    }

    pub struct Header {
        pub status: Status,
        pub id: U64,
        /// The row-number column counts from here.
        pub first_row: U64,
        pub last_row: U64,
        pub row_count: U32,
        pub group_row_count: U32,
        /// With the hidden ones.
        pub column_count: U32,
        /// Of the first row.
        pub xmin: U32,
        pub cmin: U32,
        pub extents: [StoredExtent; EXTENT_LIMIT],
    }

    pub struct ColumnEntry {
        pub offset: U64,
        pub size: U32,
        pub head_size: U32,
        /// What the values took before they were encoded.
        pub raw_size: U64,
    }
}

impl Header {
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        let extent = |stored: &StoredExtent| {
            stored.start.get()..stored.start.get().saturating_add(stored.block_count.get())
        };
        self.extents.iter().map(extent).filter(|extent| !extent.is_empty())
    }

    /// The blocks of the stripe's pages, from its `first` on.
    pub fn blocks(&self, first: usize) -> impl Iterator<Item = u32> {
        self.extents().flatten().skip(first)
    }
}

pub fn mask_page_count(row_count: usize) -> u32 {
    row_count.div_ceil(8 * BODY_SIZE) as u32
}
