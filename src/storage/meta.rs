//! The metapage: the format's identity, the next row number and the open tail page.

use std::ops::Range;

use pgrx::{PgSqlErrorCode, pg_sys};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use super::change::{self, Change, Patch};
use super::page::{Access, Page, PageImage, PageKind, stored};
use super::table::Table;
use super::{ROW_LIMIT, space, tree};
use crate::errors::fail_with_hint;

pub const META_BLOCK: u32 = 0;
/// The metapage and the roots of the three trees, whose block numbers are fixed.
pub const FIXED_BLOCK_COUNT: u32 = 4;
const MAGIC: [u8; 4] = *b"PGCN";
/// Tells this layout from another program's that has the same magic.
const LAYOUT: [u8; 8] = *b"rownumbr";
const FORMAT_VERSION: u32 = 1;

stored! {
    pub struct Meta {
        magic: [u8; 4],
        layout: [u8; 8],
        version: U32,
        /// Random, and new with every file.
        pub storage_id: U64,
        pub next_row: U64,
        /// The page that takes small writes, or zero.
        pub tail_block: U32,
        /// Pages filled by small writes since they were last packed.
        pub loose_page_count: U32,
        /// The row number from which packing after small writes looks for work.
        pub pack_start: U64,
        /// Every row that maintenance has removed lies below this number.
        pub removed_end: U64,
        /// Rows removed since the indexes were last cleaned.
        pub removed_row_count: U64,
        /// For the planner: rows in stripes and closed tail pages. A crash can leave it slightly off.
        pub stored_row_count: U64,
    }
}

impl Meta {
    /// `None` for a table that was never written to.
    pub fn read(table: Table) -> Option<Self> {
        is_initialized(table).then(|| *MetaPage::open(table, Access::Read).page.view())
    }
}

/// A bound above the number of every row so far.
pub fn row_end(table: Table) -> u64 {
    Meta::read(table).map_or(0, |meta| meta.next_row.get())
}

/// The locked metapage. It comes first in the lock order.
pub struct MetaPage {
    pub page: Page,
}

impl MetaPage {
    fn open(table: Table, access: Access) -> Self {
        Self::check(Page::open_any(table, META_BLOCK, access))
    }

    fn check(page: Page) -> Self {
        let meta: &Meta = page.view();
        if !page.has(PageKind::Meta.tag()) || meta.magic != MAGIC || meta.layout != LAYOUT {
            page.damaged("it is not a pgcolumnar metapage");
        }
        if meta.version != FORMAT_VERSION {
            fail_with_hint(
                PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                format!(
                    "block {META_BLOCK} of table \"{}\" has format version {}, but the newest known is {FORMAT_VERSION}",
                    page.table().name(),
                    meta.version
                ),
                "Install a newer version of the extension.",
            );
        }
        Self { page }
    }

    /// Locks the metapage for writing, creating it first if need be.
    pub fn lock(table: Table) -> Self {
        if !is_initialized(table) {
            initialize(table);
        }
        Self::open(table, Access::Write)
    }

    pub fn get(&self) -> Meta {
        *self.page.view()
    }

    pub fn change(&self, edit: impl FnOnce(&mut Meta)) -> Change {
        let mut meta = self.get();
        edit(&mut meta);
        Patch::to(&self.page, &meta)
    }

    pub fn update(&mut self, edit: impl FnOnce(&mut Meta)) {
        self.change(edit).apply_to(&mut self.page);
    }

    pub fn take_row_numbers(&mut self, count: u64) -> Range<u64> {
        let first = self.get().next_row.get();
        if first.saturating_add(count) > ROW_LIMIT {
            fail_with_hint(
                PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                format!("table \"{}\" has run out of row numbers", self.page.table().name()),
                "VACUUM FULL numbers its rows anew.",
            );
        }
        self.update(|meta| meta.next_row += count);
        first..first + count
    }
}

/// Whether the table has its fixed pages. Nothing else of it may be read before this says so.
pub fn is_initialized(table: Table) -> bool {
    if table.remembered_block().is_some() {
        return true;
    }
    if table.block_count() < FIXED_BLOCK_COUNT {
        return false;
    }
    let page = Page::open_any(table, META_BLOCK, Access::Read);
    if is_blank(&page) {
        return false;
    }
    drop(MetaPage::check(page));
    table.remember_block(META_BLOCK);
    true
}

/// A zeroed metapage in a longer file is damage, and must not pass for an empty table.
fn is_blank(page: &Page) -> bool {
    page.hole().end == 0 && page.table().block_count() == FIXED_BLOCK_COUNT
}

fn initialize(table: Table) {
    space::extend(table, |block_count| FIXED_BLOCK_COUNT.saturating_sub(block_count));
    let mut page = Page::open_any(table, META_BLOCK, Access::Write);
    if !is_blank(&page) {
        return;
    }
    let meta = Meta {
        magic: MAGIC,
        layout: LAYOUT,
        version: FORMAT_VERSION.into(),
        storage_id: (random_id() >> 1).into(),
        ..Meta::new_zeroed()
    };
    let [mut directory, mut states, mut free] = [1, 2, 3].map(|block| Page::claim(table, block));
    let logged = change::apply([
        (&mut page, Change::replace(PageImage::new(PageKind::Meta.tag(), meta.as_bytes()))),
        (&mut directory, tree::empty_root(PageKind::Directory)),
        (&mut states, tree::empty_root(PageKind::RowState)),
        (&mut free, tree::empty_root(PageKind::FreeSpace)),
    ]);
    // Before the file grows any further, or a crash could leave a longer one with a zeroed metapage.
    change::flush(logged);
}

pub fn random_id() -> u64 {
    let mut id = 0u64;
    // SAFETY: it fills exactly the bytes of `id`.
    if !unsafe { pg_sys::pg_strong_random((&raw mut id).cast(), size_of::<u64>()) } {
        crate::errors::fail(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, "could not generate a random id");
    }
    id
}
