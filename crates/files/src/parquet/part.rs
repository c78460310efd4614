//! Reads every row of a slice, in batches of bounded size.

use std::ops::Range;
use std::sync::Arc;

use pgcolumnar_engine::Positions;
use pgcolumnar_engine::vector::{BATCH_ROWS, Vector};
use pgcolumnar_format::InputColumn;

use super::chunk::Chunk;
use super::decoder::FlatDecoder;
use super::nested::NestedReader;
use super::row_group::Slice;
use crate::binding::{Batch, Binding, Part, append, batch_rows, repeated};
use crate::error::Result;

pub struct SlicePart {
    slice: Arc<Slice>,
    /// One for each binding, from the first batch on.
    readers: Vec<Reader>,
    batch_rows: usize,
    done_rows: usize,
}

enum Reader {
    Flat(Box<FlatDecoder>),
    Nested(NestedReader),
}

impl SlicePart {
    pub fn new(slice: Arc<Slice>) -> Self {
        Self { slice, readers: Vec::new(), batch_rows: 0, done_rows: 0 }
    }

    fn open(&mut self) -> Result<()> {
        let group = &self.slice.group;
        let mut row_bytes = group.row_bytes();
        for (column, binding) in group.bindings.iter().enumerate() {
            let mut reader = Reader::Flat(Box::new(FlatDecoder::new(&self.slice, column)));
            if let Some(field) = binding.as_field() {
                let mut measure = || {
                    if binding.is_direct() {
                        return group.chunk(column)?.longest_entry();
                    }
                    let nested =
                        NestedReader::open(&group.file, group.index, field.index, &group.claimed_bytes)?;
                    let longest = nested.chunks().map(Chunk::longest_entry).sum();
                    reader = Reader::Nested(nested);
                    longest
                };
                row_bytes += measure().map_err(|error| field.blame(error).reading(&group.file.path))?;
            }
            self.readers.push(reader);
        }
        self.batch_rows = batch_rows(row_bytes);
        Ok(())
    }

    fn read(&mut self, column: usize, rows: Range<usize>, vector: &mut Vector) -> Result<InputColumn> {
        let group = &self.slice.group;
        let field = match &group.bindings[column] {
            Binding::Constant(kind, value) => return repeated(*kind, value, rows.len()),
            Binding::Field(field) => field,
        };
        let blame = |error| field.blame(error).reading(&group.file.path);
        match &mut self.readers[column] {
            Reader::Nested(reader) => {
                reader.read(rows.len()).and_then(|raw| field.convert(&raw)).map_err(blame)
            }
            Reader::Flat(decoder) => {
                let mut stored = field.new_buffer();
                for first in rows.clone().step_by(BATCH_ROWS) {
                    let len = BATCH_ROWS.min(rows.end - first);
                    decoder.decode(Positions::Run { first, len }, vector)?;
                    append(vector, len, &mut stored).map_err(blame)?;
                    if first == rows.start && stored.kind().is_word() {
                        stored.reserve_times(rows.len().div_ceil(BATCH_ROWS) - 1)?;
                    }
                }
                Ok(InputColumn::Stored(stored))
            }
        }
    }
}

impl Part for SlicePart {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.batch_rows == 0 {
            self.open()?;
        }
        let rows = self.done_rows..self.slice.rows.len().min(self.done_rows + self.batch_rows);
        if rows.is_empty() {
            return Ok(None);
        }
        self.done_rows = rows.end;
        // Neighbours go through the columns in opposite directions, so as not to wait for the same pages.
        let (mut order, is_reversed) = (Vec::from_iter(0..self.readers.len()), self.slice.index % 2 == 1);
        if is_reversed {
            order.reverse();
        }
        let mut vector = Vector::default();
        let columns = order.into_iter().map(|column| self.read(column, rows.clone(), &mut vector));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if is_reversed {
            columns.reverse();
        }
        Ok(Some(Batch { row_count: rows.len(), columns }))
    }
}
