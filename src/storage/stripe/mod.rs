//! Stripes: immutable rows, stored by column.

mod builder;
mod cache;
mod encode;
mod layout;
mod staging;
mod status;

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;

pub use builder::{ColumnPart, StripeBuilder, push_checked};
pub use encode::Encoding;
pub use layout::Status;
use layout::{CMIN_COLUMN, ColumnEntry, HIDDEN_COLUMN_COUNT, Header, ROW_NUMBER_COLUMN, XMIN_COLUMN};
use pgcolumnar_format::{ColumnCursor, ColumnHead, Error, SegmentSource, Value, memory};
use zerocopy::{FromZeros, IntoBytes};

use super::directory::StripeAddress;
use super::page::{Access, BODY_SIZE, Page, PageKind};
use super::space::Extent;
use super::table::Table;
use super::xid::{Origin, Xid};

/// The most rows that `stripe_row_limit` can ask for.
pub const ROW_COUNT_LIMIT: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct SegmentSize {
    pub head_size: usize,
    pub size: usize,
    pub raw_size: u64,
}

/// What a backend has read of a stripe. None of it can go out of date.
pub struct Stripe {
    address: StripeAddress,
    header: Header,
    columns: Vec<ColumnEntry>,
    /// Each row's distance from the first row's number, decoded on first use.
    row_offsets: OnceCell<Vec<u32>>,
    cursors: RefCell<Vec<Option<ColumnCursor>>>,
    cached_bytes: Cell<usize>,
    last_use: Cell<u64>,
}

impl Stripe {
    fn load(table: Table, address: StripeAddress) -> Self {
        let header: Header = *first_page(table, address, Access::Read).view();
        let column_counts =
            HIDDEN_COLUMN_COUNT..=HIDDEN_COLUMN_COUNT + pgrx::pg_sys::MaxHeapAttributeNumber as usize;
        if header.id != address.id
            || header.blocks(0).next() != Some(address.block)
            || !(1..=ROW_COUNT_LIMIT).contains(&(header.row_count.get() as usize))
            || header.first_row.get() >= super::ROW_LIMIT
            || header.group_row_count == 0
            || !column_counts.contains(&(header.column_count.get() as usize))
        {
            table.damaged(address.block, "its stripe header is invalid");
        }
        let mut stripe = Self {
            address,
            header,
            columns: Vec::new(),
            row_offsets: OnceCell::new(),
            cursors: RefCell::default(),
            cached_bytes: Cell::new(0),
            last_use: Cell::new(0),
        };
        let mut columns = vec![ColumnEntry::new_zeroed(); header.column_count.get() as usize];
        stripe.read(table, size_of::<Header>() as u64, columns.as_mut_bytes());
        let size = u64::from(stripe.page_count()) * BODY_SIZE as u64;
        let fits = |column: &ColumnEntry| {
            column.head_size <= column.size
                && column.offset.get().saturating_add(column.size.get().into()) <= size
        };
        if !columns.iter().all(fits) {
            table.damaged(address.block, "a column lies outside its stripe");
        }
        stripe.columns = columns;
        stripe
    }

    pub fn address(&self) -> StripeAddress {
        self.address
    }

    pub fn row_count(&self) -> usize {
        self.header.row_count.get() as usize
    }

    pub fn group_row_count(&self) -> usize {
        self.header.group_row_count.get() as usize
    }

    /// How many columns the table had when the stripe was written.
    pub fn attribute_count(&self) -> usize {
        self.columns.len() - HIDDEN_COLUMN_COUNT
    }

    pub fn page_count(&self) -> u32 {
        self.header.extents().fold(0, |count, extent| count.saturating_add(extent.end - extent.start))
    }

    pub fn raw_size(&self) -> u64 {
        self.columns.iter().fold(0, |size, column| size.saturating_add(column.raw_size.get()))
    }

    /// Every block of the stripe, those of its mask included.
    pub fn extents(&self, status: Status) -> Vec<Extent> {
        self.header.extents().chain(self.mask_extent(status)).collect()
    }

    fn read(&self, table: Table, offset: u64, mut into: &mut [u8]) {
        self.visit_bytes(table, offset, into.len(), &mut |part| {
            into.split_off_mut(..part.len()).expect("the parts add up").copy_from_slice(part);
        });
    }

    fn visit_bytes(&self, table: Table, offset: u64, mut size: usize, visit: &mut dyn FnMut(&[u8])) {
        let mut blocks = self.header.blocks((offset / BODY_SIZE as u64) as usize);
        let mut skipped = (offset % BODY_SIZE as u64) as usize;
        while size > 0 {
            pgrx::check_for_interrupts!();
            let block =
                blocks.next().unwrap_or_else(|| table.damaged(self.address.block, "its stripe ends early"));
            let page = Page::open_in_sequence(table, block, PageKind::Stripe.owned_by(self.address.id));
            let part_size = size.min(BODY_SIZE - skipped);
            visit(&page.body()[skipped..][..part_size]);
            (size, skipped) = (size - part_size, 0);
        }
    }

    pub fn verify_pages(&self, table: Table) {
        for page in 0..u64::from(self.page_count()) {
            self.read(table, page * BODY_SIZE as u64, &mut [0]);
        }
    }

    /// `None` for a column that was added later.
    pub fn segment_size(&self, attribute_index: usize) -> Option<SegmentSize> {
        let column = self.columns.get(HIDDEN_COLUMN_COUNT + attribute_index)?;
        Some(SegmentSize {
            head_size: column.head_size.get() as usize,
            size: column.size.get() as usize,
            raw_size: column.raw_size.get(),
        })
    }

    /// Calls `visit` with the consecutive parts of a range of a column's segment.
    pub fn read_segment(
        &self,
        table: Table,
        attribute_index: usize,
        range: Range<usize>,
        visit: &mut dyn FnMut(&[u8]),
    ) {
        let column = &self.columns[HIDDEN_COLUMN_COUNT + attribute_index];
        if range.end > column.size.get() as usize {
            table.failed(self.address.block, Error::Damaged("column segment"));
        }
        self.visit_bytes(table, column.offset.get() + range.start as u64, range.len(), visit);
    }

    pub fn column_head(&self, table: Table, attribute_index: usize) -> ColumnHead {
        let mut segment = Segment { table, stripe: self, column: HIDDEN_COLUMN_COUNT + attribute_index };
        segment.head().unwrap_or_else(|error| table.failed(self.address.block, error))
    }

    /// Calls `visit` with one row's value of each attribute, all of which the stripe must have.
    #[inline]
    pub fn visit(
        &self,
        table: Table,
        position: usize,
        attribute_indexes: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, Value),
    ) {
        let columns = attribute_indexes.map(|index| HIDDEN_COLUMN_COUNT + index);
        self.visit_columns(table, position, columns, |column, value| {
            visit(column - HIDDEN_COLUMN_COUNT, value)
        });
    }

    #[inline]
    fn visit_columns(
        &self,
        table: Table,
        position: usize,
        columns: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, Value),
    ) {
        let mut cursors = self.cursors.borrow_mut();
        if cursors.is_empty() {
            cursors.resize_with(self.columns.len(), || None);
            self.account(size_of_val(cursors.as_slice()) as isize);
        }
        let mut growth = 0;
        for column in columns {
            let mut segment = Segment { table, stripe: self, column };
            let size_before = cursors[column].as_ref().map_or(0, ColumnCursor::size_bytes);
            let cursor = cursors[column].get_or_insert_with(|| {
                ColumnCursor::new(
                    segment.head().unwrap_or_else(|error| table.failed(self.address.block, error)),
                )
            });
            match cursor.value(position, &mut segment) {
                Ok(value) => visit(column, value),
                Err(error) => table.failed(self.address.block, error),
            }
            growth += cursor.size_bytes() as isize - size_before as isize;
        }
        drop(cursors);
        if growth != 0 {
            self.account(growth);
        }
    }

    fn hidden_word(&self, table: Table, column: usize, position: usize) -> u32 {
        let mut word = None;
        self.visit_columns(table, position, std::iter::once(column), |_, value| {
            word = if let Value::Word(word) = value { u32::try_from(word).ok() } else { None };
        });
        word.unwrap_or_else(|| table.damaged(self.address.block, "a hidden column is invalid"))
    }

    fn is_stored(&self, column: usize) -> bool {
        self.columns[column].size != 0
    }

    /// The origin of all rows, if one command inserted them.
    pub fn common_origin(&self) -> Option<Origin> {
        (!self.is_stored(XMIN_COLUMN))
            .then(|| Origin { xid: Xid(self.header.xmin.get()), cid: self.header.cmin.get() })
    }

    /// As it was written. Once the stripe is frozen, the transaction's outcome may have been forgotten.
    pub fn origin(&self, table: Table, position: usize) -> Origin {
        self.common_origin().unwrap_or_else(|| Origin {
            xid: Xid(self.hidden_word(table, XMIN_COLUMN, position)),
            cid: self.hidden_word(table, CMIN_COLUMN, position),
        })
    }

    /// `None` if the row numbers are consecutive.
    fn row_offsets(&self, table: Table) -> Option<&[u32]> {
        self.is_stored(ROW_NUMBER_COLUMN)
            .then(|| {
                self.row_offsets.get_or_init(|| {
                    let offset = |position| self.hidden_word(table, ROW_NUMBER_COLUMN, position);
                    let offsets = memory::collect((0..self.row_count()).map(offset))
                        .unwrap_or_else(|error| table.failed(self.address.block, error));
                    if !offsets.is_sorted_by(|a, b| a < b) {
                        table.damaged(self.address.block, "its row numbers are out of order");
                    }
                    self.account(size_of_val(offsets.as_slice()) as isize);
                    offsets
                })
            })
            .map(Vec::as_slice)
    }

    #[inline]
    pub fn row_number(&self, table: Table, position: usize) -> u64 {
        self.header.first_row.get()
            + self.row_offsets(table).map_or(position as u64, |offsets| offsets[position].into())
    }

    /// How many of the stripe's rows have numbers below `row`.
    #[inline]
    fn rank(&self, table: Table, row: u64) -> usize {
        let offset = row.saturating_sub(self.header.first_row.get());
        // A scan of the whole stripe never has to decode its row numbers.
        if offset == 0 || row > self.header.last_row.get() {
            return if offset == 0 { 0 } else { self.row_count() };
        }
        match self.row_offsets(table) {
            Some(offsets) => offsets.partition_point(|&other| u64::from(other) < offset),
            None => offset.min(self.row_count() as u64) as usize,
        }
    }

    #[inline]
    pub fn position(&self, table: Table, row: u64) -> Option<usize> {
        Some(self.rank(table, row)).filter(|&at| at < self.row_count() && self.row_number(table, at) == row)
    }

    /// The positions of the rows whose numbers lie in `rows`.
    #[inline]
    pub fn positions(&self, table: Table, rows: &Range<u64>) -> Range<usize> {
        self.rank(table, rows.start)..self.rank(table, rows.end)
    }
}

fn first_page(table: Table, address: StripeAddress, access: Access) -> Page {
    Page::open(table, address.block, PageKind::Stripe.owned_by(address.id), access)
}

struct Segment<'a> {
    table: Table,
    stripe: &'a Stripe,
    column: usize,
}

impl Segment<'_> {
    fn head(&mut self) -> Result<ColumnHead, Error> {
        let size = self.stripe.columns[self.column].head_size.get() as usize;
        let mut bytes = memory::filled(0, size)?;
        self.read(0, &mut bytes)?;
        let head = ColumnHead::parse(&bytes)?;
        if head.row_count() == self.stripe.row_count() { Ok(head) } else { Err(Error::Damaged("row count")) }
    }
}

impl SegmentSource for Segment<'_> {
    fn read(&mut self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let column = &self.stripe.columns[self.column];
        if offset.saturating_add(into.len()) > column.size.get() as usize {
            return Err(Error::Damaged("column segment"));
        }
        self.stripe.read(self.table, column.offset.get() + offset as u64, into);
        Ok(())
    }
}
