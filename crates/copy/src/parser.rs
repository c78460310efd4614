//! Turns a chunk of whole lines into columns.

use std::ops::Range;

use pgcolumnar_format::{ColumnBuffer, Error, InputColumn, memory};

use crate::column::Conversion;
use crate::dialect::Dialect;
use crate::index::{Block, PADDING};
use crate::value::FieldType;

#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// `None` if only PostgreSQL can parse it.
    pub native_type: Option<FieldType>,
    pub force_null: bool,
    pub force_not_null: bool,
}

pub struct Parser {
    dialect: Dialect,
    fields: Vec<Field>,
    /// For each field, whether the quick loops can neither miss one of its markers nor take one for a value.
    has_plain_markers: Vec<bool>,
}

/// Where the rows of a chunk are in its text.
#[derive(Default)]
pub struct Lines {
    ends: Vec<u32>,
    quoted_breaks: Vec<u32>,
    /// The rows that PostgreSQL must parse, in order. What the columns hold for them means nothing.
    pub odd_rows: Vec<u32>,
}

impl Lines {
    pub fn row_count(&self) -> usize {
        self.ends.len()
    }

    /// Where a row starts. One past the last row gives where parsing stopped.
    #[inline]
    pub fn start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |previous| self.ends[previous] as usize)
    }

    /// With its line ending.
    #[inline]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.start(row)..self.start(row + 1)
    }

    /// How many lines COPY counts before a row, which includes those that end within quotes.
    #[inline]
    pub fn count_before(&self, row: usize) -> u64 {
        let start = self.start(row) as u32;
        (row + self.quoted_breaks.partition_point(|&position| position < start)) as u64
    }
}

impl Parser {
    /// The most that one chunk may hold.
    pub const CHUNK_SIZE_LIMIT: usize = 1 << 30;
    /// A chunk with this much spare capacity is parsed where it is.
    pub const SPARE_CAPACITY: usize = PADDING;

    /// There must be at least one field.
    pub fn new(dialect: Dialect, fields: Vec<Field>) -> Self {
        let is_value = |field_type: FieldType, marker: &[u8]| {
            field_type.push(marker, &mut ColumnBuffer::new(field_type.kind())) != Ok(false)
        };
        let has_plain_markers = fields.iter().map(|field| match field.native_type {
            None | Some(FieldType::Text { .. }) => Self::has_plain_string_markers(&dialect, field),
            Some(field_type) => {
                let mut markers = dialect.default_marker.iter().chain([&dialect.null_marker]);
                !markers.any(|marker| is_value(field_type, marker))
            }
        });
        Self { has_plain_markers: has_plain_markers.collect(), dialect, fields }
    }

    fn has_plain_string_markers(dialect: &Dialect, field: &Field) -> bool {
        dialect.default_marker.is_none() && !field.force_null && !field.force_not_null
    }

    pub fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    /// Parses the lines of `chunk` up to the first that may end the COPY. The chunk is left as it was.
    ///
    /// `spent` is empty, or an earlier result whose memory is used again.
    pub fn parse(
        &self,
        chunk: &mut Vec<u8>,
        spent: Vec<InputColumn>,
    ) -> Result<(Vec<InputColumn>, Lines), Error> {
        let len = chunk.len();
        assert!(len <= Self::CHUNK_SIZE_LIMIT);
        let valid_len = match self.dialect.must_be_utf8 {
            true => simdutf8::compat::from_utf8(chunk).map_or_else(|error| error.valid_up_to(), str::len),
            false => len,
        };
        chunk.try_reserve_exact(PADDING)?;
        chunk.resize(len + PADDING, 0);
        let parsed = self.parse_padded(chunk, valid_len, self.empty_columns(spent));
        chunk.truncate(len);
        parsed
    }

    fn empty_columns(&self, spent: Vec<InputColumn>) -> Vec<InputColumn> {
        let mut spent = spent.into_iter();
        let column = |field: &Field| match (spent.next(), field.native_type) {
            (Some(InputColumn::Stored(mut values)), _) => {
                values.clear();
                InputColumn::Stored(values)
            }
            (_, Some(field_type)) => InputColumn::Stored(ColumnBuffer::new(field_type.kind())),
            (_, None) => empty_text_column(),
        };
        self.fields.iter().map(column).collect()
    }

    fn parse_padded(
        &self,
        text: &[u8],
        len: usize,
        mut columns: Vec<InputColumn>,
    ) -> Result<(Vec<InputColumn>, Lines), Error> {
        let mut pending: Vec<_> = (0..columns.len()).collect();
        let mut odd_rows = Vec::new();
        loop {
            let (mut lines, unsure) = self.convert(text, len, pending, &mut columns, &mut odd_rows)?;
            if unsure.is_empty() {
                odd_rows.sort_unstable();
                odd_rows.dedup();
                lines.odd_rows = odd_rows;
                return Ok((columns, lines));
            }
            unsure.iter().for_each(|&column| columns[column] = empty_text_column());
            pending = unsure;
        }
    }

    /// Fills the `pending` columns, and returns those among them that have to be done again as text.
    fn convert(
        &self,
        text: &[u8],
        len: usize,
        mut pending: Vec<usize>,
        columns: &mut [InputColumn],
        odd_rows: &mut Vec<u32>,
    ) -> Result<(Lines, Vec<usize>), Error> {
        let dialect = &self.dialect;
        let mut block = Block::before_first(dialect, text, len, self.fields.len())?;
        let (mut ends, mut unsure, mut scratch) = (Vec::new(), Vec::new(), Vec::new());
        while block.advance()? {
            memory::make_room(&mut ends, block.row_count)?;
            ends.extend(block.line_ends());
            let unsure_count = unsure.len();
            for &column in &pending {
                let field = &self.fields[column];
                let (out, field_type, has_plain_markers) = match (&mut columns[column], field.native_type) {
                    (InputColumn::Stored(out), Some(native)) => (out, native, self.has_plain_markers[column]),
                    (InputColumn::Stored(out) | InputColumn::Text(out), _) => {
                        (out, FieldType::VERBATIM, Self::has_plain_string_markers(dialect, field))
                    }
                };
                let (block, scratch) = (&block, &mut scratch);
                let mut conversion =
                    Conversion { dialect, block, column, field, field_type, out, odd_rows, scratch };
                if !conversion.run(has_plain_markers)? {
                    unsure.push(column);
                }
            }
            if unsure.len() > unsure_count {
                pending.retain(|column| !unsure.contains(column));
            }
        }
        Ok((Lines { ends, quoted_breaks: block.quoted_breaks, odd_rows: Vec::new() }, unsure))
    }
}

fn empty_text_column() -> InputColumn {
    InputColumn::Text(ColumnBuffer::new(FieldType::VERBATIM.kind()))
}
