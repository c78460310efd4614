//! The rows of a stripe that is not written yet.

use std::ops::Range;

use pgcolumnar_format::{ColumnBuffer, ColumnKind, Error, Value};

use super::layout::{CMIN_COLUMN, HIDDEN_COLUMN_COUNT, ROW_NUMBER_COLUMN, XMIN_COLUMN};
use super::staging::Staging;
use crate::storage::table::Table;
use crate::storage::values::{ColumnType, Datums};
use crate::storage::xid::Origin;

/// The values of one attribute, from some row of a buffer on.
#[derive(Clone, Copy)]
pub struct ColumnPart<'a> {
    pub values: &'a ColumnBuffer,
    pub first_row: usize,
}

pub struct StripeBuilder {
    /// A hidden column stays empty until a row departs from the first one's pattern.
    pub(super) columns: Vec<ColumnBuffer>,
    pub(super) first_origin: Origin,
    pub(super) is_frozen: bool,
    /// The last rows, which the attributes' columns lack until `settle`.
    staging: Staging,
    rows: Range<u64>,
    row_count: usize,
    size_bytes: usize,
}

impl StripeBuilder {
    /// Ends a stripe of wide rows early. With one more value of 1 GB, a segment still fits its 4 GB.
    pub const SIZE_LIMIT: usize = 192 << 20;

    pub fn new(table: Table) -> Self {
        let types: Vec<_> = table.attributes().iter().map(ColumnType::of).collect();
        let kinds = types.iter().map(|column_type| column_type.kind());
        Self::reusing(
            [ColumnKind::Integer; HIDDEN_COLUMN_COUNT]
                .into_iter()
                .chain(kinds)
                .map(ColumnBuffer::new)
                .collect(),
            Staging::new(types),
        )
    }

    fn reusing(columns: Vec<ColumnBuffer>, staging: Staging) -> Self {
        Self {
            columns,
            first_origin: Origin::FROZEN,
            is_frozen: true,
            staging,
            rows: 0..0,
            row_count: 0,
            size_bytes: 0,
        }
    }

    /// An empty builder with the same columns, even if the table has gained some since.
    pub fn emptied(&self) -> Self {
        Self::reusing(
            self.columns.iter().map(|column| ColumnBuffer::new(column.kind())).collect(),
            self.staging.emptied(),
        )
    }

    /// An empty builder that keeps this one's memory.
    pub fn recycle(mut self) -> Self {
        self.columns.iter_mut().for_each(ColumnBuffer::clear);
        Self::reusing(self.columns, self.staging)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.staging.row_count() == 0
    }

    /// From the first row's number to one past the last one's.
    pub fn rows(&self) -> Range<u64> {
        self.rows.clone()
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn is_full(&self, row_limit: usize) -> bool {
        self.row_count >= row_limit || self.size_bytes >= Self::SIZE_LIMIT
    }

    pub fn value(&self, position: usize, attribute_index: usize) -> Option<Value<'_>> {
        let column = self.columns.get(HIDDEN_COLUMN_COUNT + attribute_index)?;
        Some(match position.checked_sub(column.len()) {
            Some(row) => self.staging.value(row, attribute_index),
            None => column.get(position),
        })
    }

    /// Completes the columns, as encoding needs. An error loses no row.
    #[inline]
    pub fn settle(&mut self, table: Table) {
        if self.staging.row_count() > 0 {
            let columns = &mut self.columns[HIDDEN_COLUMN_COUNT..];
            self.staging.move_to(columns).unwrap_or_else(|error| table.failed(0, error));
        }
    }

    /// Starts a row, for which every attribute must then be pushed. After an error the builder is unusable.
    #[inline]
    pub fn begin_row(&mut self, table: Table, row: u64, origin: Origin) {
        if self.row_count == 0 {
            (self.rows, self.first_origin) = (row..row, origin);
        }
        let offset = row - self.rows.start;
        if offset != self.row_count as u64 {
            self.push_hidden(table, ROW_NUMBER_COLUMN, offset as u32, |position| position as u32);
        }
        let first = self.first_origin;
        if origin != first || !self.columns[XMIN_COLUMN].is_empty() {
            self.push_hidden(table, XMIN_COLUMN, origin.xid.0, |_| first.xid.0);
            self.push_hidden(table, CMIN_COLUMN, origin.cid, |_| first.cid);
        }
        self.is_frozen &= origin.is_frozen();
        self.rows.end = row + 1;
        self.row_count += 1;
    }

    fn push_hidden(&mut self, table: Table, column: usize, word: u32, earlier: impl Fn(usize) -> u32) {
        let column = &mut self.columns[column];
        for word in (column.len()..self.row_count).map(earlier).chain([word]) {
            column.push(Value::Word(word.into())).unwrap_or_else(|error| table.failed(0, error));
        }
    }

    /// Adds a value that was read from storage, and so may be of the wrong sort. The builder must be settled.
    #[inline]
    pub fn push_stored(&mut self, attribute_index: usize, value: Value) -> Result<(), Error> {
        let column = &mut self.columns[HIDDEN_COLUMN_COUNT + attribute_index];
        self.size_bytes += value_size(value);
        push_checked(column, value)
    }

    #[inline]
    pub fn push_datums(&mut self, table: Table, datums: Datums) {
        match self.staging.push(datums).unwrap_or_else(|error| table.failed(0, error)) {
            Some(size_bytes) => self.size_bytes += size_bytes,
            None => self.push_large_datums(table, datums),
        }
        if self.staging.is_full() {
            self.settle(table);
        }
    }

    #[cold]
    fn push_large_datums(&mut self, table: Table, datums: Datums) {
        self.settle(table);
        let mut size_bytes = 0;
        for (index, column) in self.columns[HIDDEN_COLUMN_COUNT..].iter_mut().enumerate() {
            let pushed = datums.with_value(index, |value| {
                size_bytes += value_size(value);
                column.push(value)
            });
            pushed.unwrap_or_else(|error| table.failed(0, error));
        }
        self.size_bytes += size_bytes;
    }

    /// Adds `rows` of the parts, numbered from `first_number` on. All rows must have the one origin.
    pub fn push_columns(
        &mut self,
        table: Table,
        first_number: u64,
        origin: Origin,
        parts: &[Option<ColumnPart>],
        rows: Range<usize>,
    ) {
        self.settle(table);
        self.begin_row(table, first_number, origin);
        assert!(self.columns[..HIDDEN_COLUMN_COUNT].iter().all(ColumnBuffer::is_empty));
        self.rows.end += rows.len() as u64 - 1;
        self.row_count += rows.len() - 1;
        for (column, part) in self.columns[HIDDEN_COLUMN_COUNT..].iter_mut().zip(parts) {
            let size_before = column.size_bytes();
            let pushed = match *part {
                Some(ColumnPart { values, first_row }) => {
                    column.extend_from(values, first_row + rows.start..first_row + rows.end)
                }
                None => rows.clone().try_for_each(|_| column.push(Value::Null)),
            };
            pushed.unwrap_or_else(|error| table.failed(0, error));
            self.size_bytes += column.size_bytes() - size_before;
        }
    }
}

#[inline]
pub fn push_checked(column: &mut ColumnBuffer, value: Value) -> Result<(), Error> {
    if value != Value::Null && matches!(value, Value::Word(_)) != column.kind().is_word() {
        return Err(Error::Damaged("value"));
    }
    column.push(value)
}

#[inline(always)]
fn value_size(value: Value) -> usize {
    match value {
        Value::Bytes(bytes) => size_of::<u32>() + bytes.len(),
        Value::Word(_) | Value::Null => size_of::<i64>(),
    }
}
