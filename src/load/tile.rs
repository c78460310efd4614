//! A few rows of a batch as Datums. They are made a column at a time, which reads each column in order.

use std::ops::Range;

use pgcolumnar_format::{ColumnBuffer, Error, memory};
use pgrx::pg_sys::{self, Datum};

use crate::storage::values::ColumnType;

const ROW_LIMIT: usize = 64;

/// A column of the batch, and the attribute that it fills.
pub type Filling<'a> = (usize, ColumnType, &'a ColumnBuffer);

#[derive(Default)]
pub struct Tile {
    pub rows: Range<usize>,
    width: usize,
    values: Vec<Datum>,
    nulls: Vec<bool>,
    /// What the Datums point at. Its words align any type.
    memory: Vec<u64>,
}

impl Tile {
    /// Takes the first of `rows`. The attributes without a column, out of `width`, are NULL.
    pub fn load<'a>(
        &mut self,
        columns: impl Iterator<Item = Filling<'a>> + Clone,
        rows: Range<usize>,
        width: usize,
    ) -> Result<(), Error> {
        let rows = rows.start..rows.end.min(rows.start + ROW_LIMIT);
        let byte_count = |(_, _, column): Filling| match column.offsets() {
            [] => 0,
            offsets => {
                (offsets[rows.end] - offsets[rows.start]) as usize + rows.len() * (pg_sys::VARHDRSZ + 8)
            }
        };
        self.memory.clear();
        memory::make_room(&mut self.memory, columns.clone().map(byte_count).sum::<usize>().div_ceil(8))?;
        self.values.resize(ROW_LIMIT * width, Datum::null());
        self.nulls.clear();
        self.nulls.resize(rows.len() * width, true);
        let mut free = self.memory.as_mut_ptr();
        for (index, column_type, column) in columns {
            let values = self.values[index..].iter_mut().step_by(width);
            if column.kind().is_word() {
                values.zip(&column.words()[rows.clone()]).for_each(|(datum, &word)| *datum = word.into());
            } else {
                for (datum, ends) in values.zip(column.offsets()[rows.start..=rows.end].windows(2)) {
                    let bytes = &column.bytes()[ends[0] as usize..ends[1] as usize];
                    *datum = free.into();
                    // SAFETY: the memory has room for each value, its header and its padding.
                    free = unsafe { free.add(column_type.write_to(bytes, free.cast()).div_ceil(8)) };
                }
            }
            let nulls = self.nulls[index..].iter_mut().step_by(width);
            match column.first_null_from(rows.start) {
                Some(first) if first < rows.end => {
                    nulls.zip(rows.clone()).for_each(|(null, row)| *null = column.is_null(row))
                }
                _ => nulls.for_each(|null| *null = false),
            }
            assert!(column_type.accepts(column.get(rows.start)));
        }
        (self.rows, self.width) = (rows, width);
        Ok(())
    }

    /// The Datums last until the next `load`.
    #[inline]
    pub fn row(&self, row: usize) -> (&[Datum], &[bool]) {
        let start = (row - self.rows.start) * self.width;
        (&self.values[start..][..self.width], &self.nulls[start..][..self.width])
    }
}
