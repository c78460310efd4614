//! Tail pages: recent small writes, row by row.
//!
//! A page's rows have consecutive numbers and never change. They grow from the front of the page, and
//! their two-byte offsets from the back. At most one page is open, the one that the metapage names.

use std::ops::Range;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::change::{self, Change, Patch};
use super::directory::{Container, Directory};
use super::meta::{META_BLOCK, Meta, MetaPage};
use super::page::{
    Access, BODY_OFFSET, BODY_SIZE, HOLE_OFFSET, PAGE_SIZE, Page, PageImage, PageKind, stored,
};
use super::space;
use super::table::Table;
use super::xid::{Origin, Xid};

/// The row numbers that an open page holds. What it has not used on closing goes to the next.
const ROWS_PER_PAGE: u64 = 512;
const SLOT_SIZE: usize = 2;
const ROWS_OFFSET: usize = BODY_OFFSET + size_of::<TailHeader>();
/// A row whose values take more than this becomes a stripe of its own.
pub const VALUES_SIZE_LIMIT: usize = BODY_SIZE - size_of::<TailHeader>() - size_of::<RowHeader>() - SLOT_SIZE;

stored! {
    struct TailHeader {
        first_row: U64,
        is_open: u8,
    }

    struct RowHeader {
        xmin: U32,
        cmin: U32,
    }
}

pub struct TailPage(Page);

impl TailPage {
    pub fn read(table: Table, block: u32) -> Self {
        Self::new(Page::open(table, block, PageKind::Tail.tag(), Access::Read))
    }

    fn new(page: Page) -> Self {
        let hole = page.hole();
        if hole.start < ROWS_OFFSET || hole.start > hole.end || hole.end > PAGE_SIZE {
            page.damaged("its free space is out of bounds");
        }
        Self(page)
    }

    fn header(&self) -> TailHeader {
        *self.0.view()
    }

    pub fn rows(&self) -> Range<u64> {
        let first = self.header().first_row.get();
        first..first.saturating_add(((PAGE_SIZE - self.0.hole().end) / SLOT_SIZE) as u64)
    }

    /// The origin and the encoded values of a row, if the page has it.
    pub fn row(&self, row: u64) -> Option<(Origin, &[u8])> {
        let rows = self.rows();
        if row < rows.start {
            self.0.damaged("it does not hold the rows that the directory expects");
        }
        if row >= rows.end {
            return None;
        }
        let bytes = self.0.bytes();
        let start_of = |row: u64| {
            let slot = PAGE_SIZE - (row - rows.start + 1) as usize * SLOT_SIZE;
            usize::from(u16::from_le_bytes([bytes[slot], bytes[slot + 1]]))
        };
        let end = if row + 1 < rows.end { start_of(row + 1) } else { self.0.hole().start };
        let parts = bytes.get(start_of(row)..end).and_then(|row| RowHeader::ref_from_prefix(row).ok());
        let (header, values) = parts.unwrap_or_else(|| self.0.damaged("a row is out of bounds"));
        Some((Origin { xid: Xid(header.xmin.get()), cid: header.cmin.get() }, values))
    }

    fn try_append(&mut self, origin: Origin, values: &[u8]) -> Option<u64> {
        let (rows, hole) = (self.rows(), self.0.hole());
        let size = size_of::<RowHeader>() + values.len();
        if self.header().is_open == 0
            || rows.end - rows.start >= ROWS_PER_PAGE
            || size + SLOT_SIZE > hole.len()
        {
            return None;
        }
        let header = RowHeader { xmin: origin.xid.0.into(), cmin: origin.cid.into() };
        let slot = hole.end - SLOT_SIZE;
        let mut patch = Patch::of(&self.0);
        patch.put(HOLE_OFFSET, [(hole.start + size) as u16, slot as u16].as_bytes());
        patch.put(hole.start, &[header.as_bytes(), values].concat());
        patch.put(slot, &(hole.start as u16).to_le_bytes());
        patch.finish().apply_to(&mut self.0);
        Some(rows.end)
    }

    fn set_open(&self, is_open: bool) -> Change {
        Patch::to(&self.0, &TailHeader { is_open: is_open.into(), ..self.header() })
    }
}

/// Stores one row. Returns its number, and the metapage's contents if that took a new page.
pub fn append(table: Table, origin: Origin, values: &[u8]) -> (u64, Option<Meta>) {
    let append_to = |block| {
        // A remembered block may have been freed and put to another use.
        let page = Page::open_any(table, block, Access::Write);
        let row =
            page.has(PageKind::Tail.tag()).then(|| TailPage::new(page).try_append(origin, values))??;
        table.remember_block(block);
        Some(row)
    };
    if let Some(row) = table.remembered_block().filter(|&block| block != META_BLOCK).and_then(append_to) {
        return (row, None);
    }
    let mut meta = MetaPage::lock(table);
    if let Some(row) = open_block(&meta.get()).and_then(append_to) {
        return (row, None);
    }
    close(&mut meta);
    let mut page = open(&mut meta);
    table.remember_block(page.0.block());
    (page.try_append(origin, values).expect("a row fits an empty page"), Some(meta.get()))
}

pub fn open_block(meta: &Meta) -> Option<u32> {
    Some(meta.tail_block.get()).filter(|&block| block != META_BLOCK)
}

fn open(meta: &mut MetaPage) -> TailPage {
    let table = meta.page.table();
    let block = space::allocate_contiguous(table, 1);
    let rows = meta.take_row_numbers(ROWS_PER_PAGE);
    // Closed until the directory leads to it, in case a backend remembers the block from an earlier use.
    let header = TailHeader { first_row: rows.start.into(), is_open: 0 };
    Change::replace(PageImage::new(PageKind::Tail.tag(), header.as_bytes()))
        .apply_to(&mut Page::claim(table, block));
    Directory::of(table).assign(rows, Some(Container::Tail { block }));

    let mut page = TailPage::new(Page::open(table, block, PageKind::Tail.tag(), Access::Write));
    let named = meta.change(|meta| {
        meta.tail_block = block.into();
        meta.loose_page_count = meta.loose_page_count.get().saturating_add(1).into();
    });
    let opened = page.set_open(true);
    change::apply([(&mut meta.page, named), (&mut page.0, opened)]);
    page
}

/// Closes the open page, if there is one. After a crash between the steps, the next call repeats them.
pub fn close(meta: &mut MetaPage) {
    let Some(block) = open_block(&meta.get()) else { return };
    let table = meta.page.table();
    let mut page = TailPage::new(Page::open(table, block, PageKind::Tail.tag(), Access::Write));
    let rows = page.rows();
    if meta.get().next_row != rows.start.saturating_add(ROWS_PER_PAGE) {
        page.0.damaged("it does not hold the table's last rows");
    }
    page.set_open(false).apply_to(&mut page.0);
    drop(page);
    Directory::of(table).assign(rows.end..rows.start + ROWS_PER_PAGE, None);
    meta.update(|meta| {
        meta.tail_block = META_BLOCK.into();
        meta.next_row = rows.end.into();
        meta.stored_row_count += rows.end - rows.start;
    });
}

/// The first number of the open page, or the next one to be given out.
pub fn closed_end(meta: &Meta) -> u64 {
    meta.next_row.get().saturating_sub(open_block(meta).map_or(0, |_| ROWS_PER_PAGE))
}

/// The numbers of the rows in the open page.
pub fn open_rows(table: Table, meta: &Meta) -> Option<Range<u64>> {
    // Without the metapage's lock, the block may have been put to another use since.
    let page = Page::open_any(table, open_block(meta)?, Access::Read);
    page.has(PageKind::Tail.tag()).then(|| TailPage::new(page).rows())
}
