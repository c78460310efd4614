//! Reading one row's values, wherever the row is.

use pgcolumnar_format::{Value, row};

use super::stripe::Stripe;
use super::table::Table;
use super::values::missing_value;
use super::write;

#[derive(Clone, Copy)]
pub enum RowData<'a> {
    Stripe(&'a Stripe, usize),
    /// Encoded values, copied from a tail page.
    Tail {
        block: u32,
        values: &'a [u8],
    },
    /// The number of a row that some backend has yet to write. Only that backend can read it: for all
    /// others it is NULL throughout, and their only business with it is to wait for its transaction.
    Buffered(u64),
}

impl RowData<'_> {
    /// Calls `visit` with the value of each attribute. The indexes must ascend.
    #[inline]
    pub fn visit(self, table: Table, indexes: impl Iterator<Item = usize>, visit: impl FnMut(usize, Value)) {
        // SAFETY: an open relation's descriptor is valid.
        unsafe { self.visit_as(table, table.descriptor(), indexes, visit) }
    }

    /// Takes the missing values from `descriptor`: ALTER TABLE reads the old rows after clearing the table's.
    ///
    /// # Safety
    /// `descriptor` is valid.
    #[inline]
    pub unsafe fn visit_as(
        self,
        table: Table,
        descriptor: pgrx::pg_sys::TupleDesc,
        indexes: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, Value),
    ) {
        let mut indexes = indexes.peekable();
        match self {
            Self::Stripe(stripe, position) => {
                let stored =
                    std::iter::from_fn(|| indexes.next_if(|&index| index < stripe.attribute_count()));
                stripe.visit(table, position, stored, &mut visit);
            }
            Self::Tail { block, mut values } => {
                for index in 0.. {
                    if indexes.peek().is_none() {
                        return;
                    }
                    let value =
                        row::take_value(&mut values).unwrap_or_else(|error| table.failed(block, error));
                    let Some(value) = value else { break };
                    if indexes.next_if_eq(&index).is_some() {
                        visit(index, value);
                    }
                }
            }
            Self::Buffered(row) => {
                let is_ours = write::with_buffered_row(table, row, |builder, position| {
                    while let Some((&index, value)) =
                        indexes.peek().and_then(|i| Some((i, builder.value(position, *i)?)))
                    {
                        visit(index, value);
                        indexes.next();
                    }
                });
                if is_ours.is_none() {
                    return indexes.for_each(|index| visit(index, Value::Null));
                }
            }
        }
        for index in indexes {
            // SAFETY: by the caller's promise.
            unsafe { missing_value(descriptor, index, |value| visit(index, value)) };
        }
    }

    /// The block to name if a value turns out to be damaged.
    pub fn block(self) -> u32 {
        match self {
            Self::Stripe(stripe, _) => stripe.address().block,
            Self::Tail { block, .. } => block,
            Self::Buffered(_) => 0,
        }
    }
}
