//! Writes rows that already have their numbers and origins into full stripes.

use pgcolumnar_format::Value;

use crate::api::options::Options;
use crate::storage::directory::{Container, Directory};
use crate::storage::row::RowData;
use crate::storage::stripe::{Encoding, StripeBuilder};
use crate::storage::table::Table;
use crate::storage::values::{ColumnType, Datums};
use crate::storage::xid::Origin;

/// Keeps a stripe's numbers within one directory entry's reach.
const NUMBER_SPAN_LIMIT: u64 = 1 << 31;

pub struct Output {
    table: Table,
    options: Options,
    builder: StripeBuilder,
    /// The directory is up to date below this number.
    assigned_end: u64,
}

impl Output {
    pub fn new(table: Table, options: &Options, first_row: u64) -> Self {
        Self { table, options: options.clone(), builder: StripeBuilder::new(table), assigned_end: first_row }
    }

    /// Whether `emit` has to come before `row` is pushed.
    pub fn is_full_before(&self, row: u64) -> bool {
        self.builder.is_full(self.options.stripe_row_limit)
            || (self.builder.row_count() > 0 && row - self.builder.rows().start >= NUMBER_SPAN_LIMIT)
    }

    /// `source` has the same columns as the output's table, and may be that table.
    pub fn push_stored(&mut self, row: u64, origin: Origin, source: Table, data: RowData) {
        self.builder.settle(self.table);
        self.builder.begin_row(self.table, row, origin);
        let attributes = source.attributes();
        data.visit(source, 0..attributes.len(), |index, value| {
            let value = if ColumnType::of(&attributes[index]).is_dropped() { Value::Null } else { value };
            self.builder.push_stored(index, value).unwrap_or_else(|error| source.failed(data.block(), error));
        });
    }

    pub fn push_datums(&mut self, row: u64, origin: Origin, datums: Datums) {
        self.builder.begin_row(self.table, row, origin);
        self.builder.push_datums(self.table, datums);
    }

    /// Writes the rows pushed so far, and makes them the only ones below `end` since the last call.
    ///
    /// The directory changes from left to right, and is valid after every step.
    pub fn emit(&mut self, end: u64) {
        let directory = Directory::of(self.table);
        if self.builder.row_count() > 0 {
            self.builder.settle(self.table);
            let (rows, empty) = (self.builder.rows(), self.builder.emptied());
            let mut encoding =
                Encoding::new(std::mem::replace(&mut self.builder, empty), self.options.encode);
            let address = encoding.start_helpers().write(self.table);
            directory.assign(self.assigned_end..rows.start, None);
            directory.assign(rows.clone(), Some(Container::Stripe(address)));
            self.assigned_end = rows.end;
            if let Some(recycled) = encoding.recycle() {
                self.builder = recycled;
            }
        }
        directory.assign(self.assigned_end..end, None);
        self.assigned_end = end;
    }
}
