//! The rows that one command inserts into one table.
//!
//! The first few go to the tail. If there are more, they are buffered by column under reserved numbers.

use std::collections::VecDeque;
use std::ops::Range;

use pgcolumnar_format::{Value, row};
use pgrx::pg_sys;

use crate::api::options::Options;
use crate::storage::directory::{self, Container, Directory};
use crate::storage::maintain;
use crate::storage::meta::{Meta, MetaPage};
use crate::storage::stripe::{ColumnPart, Encoding, StripeBuilder};
use crate::storage::table::Table;
use crate::storage::tail;
use crate::storage::values::Datums;
use crate::storage::xid::Origin;

/// A command that writes this many rows or values is taken to be a large one.
pub const LARGE_ROW_COUNT: usize = 512;
const LARGE_VALUE_COUNT: usize = 4096;
/// A reservation is at most this many times what the command has written, which bounds the numbers wasted.
const RESERVATION_GROWTH: usize = 8;

/// What the caller knows about the rows to come.
#[derive(Clone, Copy)]
pub enum Expect {
    /// At least so many, this one included.
    Rows(usize),
    /// It is filling a new file, whose rows may have to be visible to every snapshot.
    Load { is_frozen: bool },
    /// Others may have to read this row before the command ends.
    NoBuffering,
}

pub struct Writer {
    pub origin: Origin,
    pub subtransaction: pg_sys::SubTransactionId,
    row_count: usize,
    may_buffer: Option<bool>,
    buffer: Option<Buffer>,
    /// Whether the rows are new versions, which leave dead ones behind.
    pub is_update: bool,
    pub should_pack: bool,
}

struct Buffer {
    options: Options,
    filling: StripeBuilder,
    /// The stripes before, which helpers encode while this one fills.
    encodings: VecDeque<Encoding>,
    unused_rows: Range<u64>,
}

impl Writer {
    pub fn new(origin: Origin) -> Self {
        // SAFETY: a transaction is open.
        let subtransaction = unsafe { pg_sys::GetCurrentSubTransactionId() };
        Self {
            origin,
            subtransaction,
            row_count: 0,
            may_buffer: None,
            buffer: None,
            is_update: false,
            should_pack: false,
        }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.as_ref().map_or(0, |buffer| buffer.filling.size_bytes())
    }

    pub fn is_encoding(&self) -> bool {
        self.buffer.as_ref().is_some_and(|buffer| !buffer.encodings.is_empty())
    }

    pub fn has_buffer(&self) -> bool {
        self.buffer.is_some()
    }

    pub fn buffered_row(&self, row: u64) -> Option<(&StripeBuilder, usize)> {
        let buffer = self.buffer.as_ref()?;
        let mut builders = buffer.encodings.iter().map(Encoding::builder).chain([&buffer.filling]);
        let builder = builders.find(|builder| builder.rows().contains(&row))?;
        Some((builder, (row - builder.rows().start) as usize))
    }

    /// Returns the row's number.
    #[inline]
    pub fn insert(&mut self, table: Table, datums: Datums, expect: Expect) -> u64 {
        let is_large = match expect {
            Expect::NoBuffering => false,
            Expect::Load { .. } => true,
            Expect::Rows(count) => {
                let count = self.row_count + count;
                self.buffer.is_some()
                    || count > LARGE_ROW_COUNT
                    || (count > 8 && count * datums.len() > LARGE_VALUE_COUNT)
            }
        };
        self.row_count += 1;
        let stored_origin = self.stored_origin(expect);
        if is_large && *self.may_buffer.get_or_insert_with(|| !has_index_reading_rows(table)) {
            self.insert_buffered(table, stored_origin, datums)
        } else {
            self.insert_directly(table, stored_origin, datums)
        }
    }

    pub fn insert_columns(
        &mut self,
        table: Table,
        parts: &[Option<ColumnPart>],
        row_count: usize,
        expect: Expect,
    ) {
        let stored_origin = self.stored_origin(expect);
        self.row_count += row_count;
        let mut done = 0;
        while done < row_count {
            let buffer = self.buffer_with_room(table);
            let numbers = &mut buffer.unused_rows;
            let count = (row_count - done).min((numbers.end - numbers.start) as usize);
            let count = count.min(buffer.options.stripe_row_limit - buffer.filling.row_count());
            buffer.filling.push_columns(table, numbers.start, stored_origin, parts, done..done + count);
            numbers.start += count as u64;
            done += count;
        }
    }

    #[inline]
    fn stored_origin(&self, expect: Expect) -> Origin {
        if matches!(expect, Expect::Load { is_frozen: true }) { self.origin.frozen() } else { self.origin }
    }

    fn insert_directly(&mut self, table: Table, stored_origin: Origin, datums: Datums) -> u64 {
        let mut values = Vec::with_capacity(256);
        let fits = (0..datums.len()).all(|index| {
            datums.with_value(index, |value| {
                let size = if let Value::Bytes(bytes) = value { bytes.len() } else { 0 };
                size <= tail::VALUES_SIZE_LIMIT && {
                    row::push_value(&mut values, value);
                    values.len() <= tail::VALUES_SIZE_LIMIT
                }
            })
        });
        if fits {
            let (row, meta) = tail::append(table, stored_origin, &values);
            meta.inspect(|meta| self.note_growth(meta));
            return row;
        }
        let row = directory::reserve(table, self.origin, 1).start;
        let mut builder = StripeBuilder::new(table);
        builder.begin_row(table, row, stored_origin);
        builder.push_datums(table, datums);
        builder.settle(table);
        let meta = publish(table, Encoding::new(builder, Options::of(table).encode).start_helpers());
        self.note_growth(&meta);
        row
    }

    #[inline]
    fn insert_buffered(&mut self, table: Table, stored_origin: Origin, datums: Datums) -> u64 {
        let buffer = self.buffer_with_room(table);
        let row = buffer.unused_rows.start;
        buffer.filling.begin_row(table, row, stored_origin);
        buffer.filling.push_datums(table, datums);
        buffer.unused_rows.start += 1;
        row
    }

    /// The buffer, with a number and a place for at least one more row.
    #[inline]
    fn buffer_with_room(&mut self, table: Table) -> &mut Buffer {
        let buffer = self.buffer.get_or_insert_with(|| Buffer {
            options: Options::of(table),
            filling: StripeBuilder::new(table),
            encodings: VecDeque::new(),
            unused_rows: 0..0,
        });
        if buffer.filling.is_full(buffer.options.stripe_row_limit) {
            buffer.seal(table);
        }
        if buffer.unused_rows.is_empty() {
            let count = (self.row_count.max(LARGE_ROW_COUNT) * RESERVATION_GROWTH)
                .min(buffer.options.stripe_row_limit - buffer.filling.row_count());
            let reserved = directory::reserve(table, self.origin, count as u64);
            // Another writer has taken the numbers in between, and a stripe's must be consecutive.
            if buffer.filling.row_count() > 0 && reserved.start != buffer.filling.rows().end {
                buffer.seal(table);
            }
            buffer.unused_rows = reserved;
        }
        buffer
    }

    /// Writes the stripes that are being encoded.
    pub fn finish_encoding(&mut self, table: Table) {
        while let Some(meta) = self.buffer.as_mut().and_then(|buffer| buffer.publish_oldest(table)) {
            self.note_growth(&meta);
        }
    }

    /// Writes every buffered row. An error loses none, since the command that owns them may survive it.
    pub fn flush(&mut self, table: Table) {
        let Some(buffer) = &mut self.buffer else { return };
        if buffer.filling.row_count() > 0 {
            // A command that is made to flush small stripes is better off with the tail.
            if buffer.filling.row_count() < LARGE_ROW_COUNT {
                self.row_count = 0;
            }
            buffer.seal(table);
        }
        directory::release(table, buffer.unused_rows.clone());
        buffer.unused_rows = 0..0;
        self.finish_encoding(table);
        self.buffer = None;
    }

    fn note_growth(&mut self, meta: &Meta) {
        self.should_pack |= maintain::is_packing_due(meta, self.is_update);
    }
}

impl Buffer {
    /// Hands the filled rows to the helpers, who then have work while the stripes before are written.
    fn seal(&mut self, table: Table) {
        self.filling.settle(table);
        let empty = self.filling.emptied();
        let filled = std::mem::replace(&mut self.filling, empty);
        self.encodings.push_back_mut(Encoding::new(filled, self.options.encode)).start_helpers();
        while self.encodings.len() > 1 && (self.encodings[0].is_ready() || self.has_backlog()) {
            self.publish_oldest(table);
        }
    }

    /// Stripes of few columns need several at a time to occupy many threads.
    fn has_backlog(&self) -> bool {
        let size_bytes: usize = self.encodings.iter().map(|encoding| encoding.builder().size_bytes()).sum();
        size_bytes > StripeBuilder::SIZE_LIMIT || self.encodings.len() > crate::budget::thread_limit()
    }

    fn publish_oldest(&mut self, table: Table) -> Option<Meta> {
        let meta = publish(table, self.encodings.front_mut()?);
        if let Some(recycled) = self.encodings.pop_front()?.recycle()
            && self.filling.row_count() == 0
        {
            self.filling = recycled;
        }
        Some(meta)
    }
}

/// Whether another backend's constraint check may have to read our rows' values, not only wait for us.
fn has_index_reading_rows(table: Table) -> bool {
    // SAFETY: a `pg_index` row's key vector has `indnatts` entries.
    table.index_oids().into_iter().any(|oid| unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as _, oid.into());
        // DROP INDEX CONCURRENTLY may have finished with it.
        if tuple.is_null() {
            return false;
        }
        let index = &*pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_index>();
        let has_expression = index.indkey.values.as_slice(index.indnatts as usize).contains(&0);
        let reads_rows = index.indisexclusion || (index.indisunique && has_expression);
        pg_sys::ReleaseSysCache(tuple);
        reads_rows
    })
}

/// Puts a stripe in the place of its rows' reservation. That is one directory entry, so this is atomic.
fn publish(table: Table, encoding: &mut Encoding) -> Meta {
    let address = encoding.write(table);
    let builder = encoding.builder();
    let mut meta = MetaPage::lock(table);
    Directory::of(table).assign(builder.rows(), Some(Container::Stripe(address)));
    meta.update(|meta| {
        meta.stored_row_count += builder.row_count() as u64;
        if builder.row_count() < maintain::LOOSE_STRIPE_ROW_COUNT {
            meta.loose_page_count = meta.loose_page_count.get().saturating_add(1).into();
        }
    });
    meta.get()
}
