//! A stripe's latest rows, kept by row until there are enough to move to its columns together.
//!
//! Appending each row to a hundred large buffers would miss the cache at nearly every value.

use pgcolumnar_format::{ColumnBuffer, Error, Value, memory};

use crate::storage::values::{ColumnType, Datums};

const ROW_LIMIT: usize = 64;
/// A larger value is not worth copying twice.
const SIZE_LIMIT: usize = 256 << 10;

pub struct Staging {
    types: Vec<ColumnType>,
    /// The attributes whose Datum is not their value.
    indirect_indexes: Vec<usize>,
    /// A Datum, or where the value starts and ends in `bytes`.
    cells: Vec<u64>,
    nulls: Vec<bool>,
    bytes: Vec<u8>,
    row_count: usize,
}

impl Staging {
    pub fn new(types: Vec<ColumnType>) -> Self {
        let is_indirect = |&index: &usize| types[index].word_of(0).is_none() || types[index].is_dropped();
        let indirect_indexes = (0..types.len()).filter(is_indirect).collect();
        Self {
            types,
            indirect_indexes,
            cells: Vec::new(),
            nulls: Vec::new(),
            bytes: Vec::new(),
            row_count: 0,
        }
    }

    pub fn emptied(&self) -> Self {
        Self::new(self.types.clone())
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn is_full(&self) -> bool {
        self.row_count == ROW_LIMIT || self.bytes.len() > SIZE_LIMIT
    }

    /// Returns what the row will take in the columns. `None`, with nothing added, if it has a large value.
    #[inline]
    pub fn push(&mut self, datums: Datums) -> Result<Option<usize>, Error> {
        let (width, first_cell, first_byte) = (self.types.len(), self.cells.len(), self.bytes.len());
        let (values, nulls) = datums.arrays();
        memory::make_room(&mut self.cells, width)?;
        memory::make_room(&mut self.nulls, width)?;
        self.cells.extend(values[..width].iter().map(|datum| datum.value() as u64));
        self.nulls.extend_from_slice(&nulls[..width]);
        for &index in &self.indirect_indexes {
            let fits = datums.with_value(
                index,
                #[inline(always)]
                |value| match value {
                    Value::Bytes(bytes) if bytes.len() > SIZE_LIMIT => Ok(false),
                    Value::Bytes(bytes) => {
                        let start = self.bytes.len();
                        self.cells[first_cell + index] = (start << 32 | (start + bytes.len())) as u64;
                        if !bytes.is_empty() {
                            memory::make_room(&mut self.bytes, bytes.len())?;
                            self.bytes.extend_from_slice(bytes);
                        }
                        Ok(true)
                    }
                    _ => {
                        self.nulls[first_cell + index] = true;
                        Ok::<_, Error>(true)
                    }
                },
            )?;
            if !fits {
                self.cells.truncate(first_cell);
                self.nulls.truncate(first_cell);
                self.bytes.truncate(first_byte);
                return Ok(None);
            }
        }
        self.row_count += 1;
        Ok(Some(8 * width - 4 * self.indirect_indexes.len() + self.bytes.len() - first_byte))
    }

    pub fn value(&self, row: usize, attribute_index: usize) -> Value<'_> {
        let position = row * self.types.len() + attribute_index;
        match self.types[attribute_index].word_of(self.cells[position]) {
            _ if self.nulls[position] => Value::Null,
            Some(word) => Value::Word(word),
            None => Value::Bytes(&self.bytes[span(self.cells[position])]),
        }
    }

    /// Appends the rows to the attributes' columns. After an error they are all still here, and only here.
    pub fn move_to(&mut self, columns: &mut [ColumnBuffer]) -> Result<(), Error> {
        let len_before = columns.first().map_or(0, ColumnBuffer::len);
        let result =
            columns.iter_mut().enumerate().try_for_each(|(index, column)| self.append(index, column));
        if result.is_err() {
            columns.iter_mut().for_each(|column| column.truncate(len_before));
            return result;
        }
        self.cells.clear();
        self.nulls.clear();
        self.bytes.clear();
        self.row_count = 0;
        Ok(())
    }

    fn append(&self, index: usize, column: &mut ColumnBuffer) -> Result<(), Error> {
        let (width, column_type) = (self.types.len(), self.types[index]);
        let cell = |row: usize| (!self.nulls[row * width + index]).then(|| self.cells[row * width + index]);
        let mut row = 0;
        while row < self.row_count {
            if column.kind().is_word() {
                column.extend_words(self.row_count - row, || {
                    let word = column_type.word_of(cell(row)?)?;
                    row += 1;
                    Some(word)
                })?;
            } else {
                while row < self.row_count
                    && let Some(cell) = cell(row)
                {
                    column.push_span(&self.bytes, span(cell))?;
                    row += 1;
                }
            }
            if row < self.row_count {
                column.push(Value::Null)?;
                row += 1;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn span(cell: u64) -> std::ops::Range<usize> {
    (cell >> 32) as usize..cell as u32 as usize
}
