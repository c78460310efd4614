//! Decodes the selected rows of a morsel into dense vectors.

use pgcolumnar_format::numeric::{self, POWERS_OF_TEN};
use pgcolumnar_format::{self as format, Chunk, ColumnBuffer, Element, Representation};

use super::is_worth_decoding;
use super::morsel::{Column, Group, Stored};
use crate::batch::compact_bits;
use crate::error::Result;
use crate::foreign::Positions;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, LogicalType, Vector};

/// The selected rows of one stored vector, and where they go in a batch.
#[derive(Clone, Copy)]
pub struct Span {
    /// An index into the morsel's live groups.
    pub group: usize,
    pub vector: usize,
    pub position: usize,
    count: usize,
}

/// Cuts a morsel into batches, each of as many stored vectors as its rows fit.
#[derive(Default)]
pub struct Batcher {
    pub group: usize,
    vector: usize,
    pub spans: Vec<Span>,
}

impl Batcher {
    /// Returns the next batch's row count.
    pub fn advance(&mut self, groups: &[Group], is_wanted: impl Fn(&Group) -> bool) -> Option<usize> {
        self.spans.clear();
        let mut position = 0;
        while let Some(group) = groups.get(self.group) {
            let Some(rows) = group.selection.get(self.vector).filter(|_| is_wanted(group)) else {
                (self.group, self.vector) = (self.group + 1, 0);
                continue;
            };
            let count = rows.count();
            if position + count > BATCH_ROWS {
                break;
            }
            if count > 0 {
                self.spans.push(Span { group: self.group, vector: self.vector, position, count });
            }
            (position, self.vector) = (position + count, self.vector + 1);
            if position == BATCH_ROWS {
                break;
            }
        }
        (position > 0).then_some(position)
    }
}

/// The rows of one batch.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub groups: &'a [Group],
    pub spans: &'a [Span],
}

impl Selection<'_> {
    fn row_count(&self) -> usize {
        self.spans.last().map_or(0, |span| span.position + span.count)
    }

    fn with_positions<R>(&self, read: impl FnOnce(Positions<'_>) -> R) -> R {
        if let [span] = self.spans
            && let group = &self.groups[span.group]
            && let (start, len) = group.vector_rows(span.vector)
            && span.count == len
        {
            return read(Positions::Run { first: group.rows.start + start, len });
        }
        let (mut all, mut count) = ([0; BATCH_ROWS], 0);
        self.positions().for_each(|position| {
            all[count] = position as u32;
            count += 1;
        });
        read(Positions::Each(&all[..count]))
    }

    /// Each row's position in the morsel.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().flat_map(|span| {
            let group = &self.groups[span.group];
            let first = group.rows.start + span.vector * BATCH_ROWS;
            group.selection[span.vector].iter().map(move |row| first + row)
        })
    }
}

pub struct ColumnReader<'a> {
    column: &'a Column,
    ty: LogicalType,
    /// Whether a dictionary's codes may stand for its strings.
    keeps_codes: bool,
    chunk: Option<(usize, Chunk<'a>)>,
}

impl<'a> ColumnReader<'a> {
    pub fn new(column: &'a Column, ty: LogicalType, keeps_codes: bool) -> Self {
        Self { column, ty, keeps_codes, chunk: None }
    }

    pub fn read(&mut self, selection: Selection<'_>, into: &mut Vector) -> Result<()> {
        match self.column {
            Column::Unopened => unreachable!("the column has been loaded"),
            Column::Stored(stored)
                if let Some((positions, values)) = &stored.fetched
                    && !self.ty.is_word() =>
            {
                into.start_values(self.ty);
                for (row, position) in selection.positions().enumerate() {
                    into.set(row, values.get(positions.partition_point(|&other| other < position)))?;
                }
            }
            Column::Stored(stored) => self.read_stored(stored, selection, into)?,
            Column::Constant(buffer) => into.fill_constant(self.ty, buffer.get(0))?,
            Column::Computed(words) => {
                into.start_words()
                    .iter_mut()
                    .zip(selection.positions())
                    .for_each(|(into, row)| *into = words[row]);
            }
            Column::Foreign(decoder) => {
                selection.with_positions(|positions| decoder.borrow_mut().read(positions, into))?;
            }
            Column::Plain(buffer) => self.read_plain(buffer, selection, into)?,
        }
        if self.ty.is_numeric() {
            into.narrow_numerics(&Bitmap::first(selection.row_count()));
        }
        Ok(())
    }

    fn read_plain(&self, buffer: &ColumnBuffer, selection: Selection<'_>, into: &mut Vector) -> Result<()> {
        into.start_values(self.ty);
        if self.ty.is_word() && buffer.null_count() == 0 {
            let words = buffer.words();
            into.words_mut().iter_mut().zip(selection.positions()).for_each(|(into, row)| *into = words[row]);
            return Ok(());
        }
        Ok(selection
            .positions()
            .enumerate()
            .try_for_each(|(position, row)| into.set(position, buffer.get(row)))?)
    }

    fn read_stored(&mut self, stored: &'a Stored, selection: Selection<'_>, into: &mut Vector) -> Result<()> {
        let mut nulls = Bitmap::EMPTY;
        match (stored.head.representation(), &stored.dictionary) {
            (Representation::Words, _) if self.ty.is_word() => {
                self.gather(stored, selection, into.start_words(), &mut nulls)?
            }
            (Representation::Decimal { scale: scale @ ..=18, wide: false, uniform_scale }, _)
                if self.ty.is_numeric() =>
            {
                self.gather(stored, selection, into.start_decimal(scale as u8), &mut nulls)?;
                if !uniform_scale {
                    self.read_display_scales(stored, selection, into.mix_scales())?;
                }
            }
            (Representation::Decimal { scale, .. }, _) if self.ty.is_numeric() => {
                self.write_payloads(stored, scale, selection, into, &mut nulls)?;
            }
            (_, Some(dictionary)) if !self.ty.is_word() => {
                if self.keeps_codes && !self.ty.is_numeric() && !dictionary.is_empty() {
                    self.gather(stored, selection, into.start_codes(dictionary), &mut nulls)?;
                } else {
                    let mut codes = [0; BATCH_ROWS];
                    self.gather(stored, selection, &mut codes, &mut nulls)?;
                    write_entries(dictionary, &codes, &(Bitmap::first(selection.row_count()) - nulls), into)?;
                }
            }
            _ => return Err(format::Error::Damaged("column kind").into()),
        }
        *into.nulls_mut() = nulls;
        Ok(())
    }

    /// Calls `read` with each span's chunk, first row in it, length and selected rows, and collects the NULLs.
    fn for_each_span(
        &mut self,
        stored: &'a Stored,
        selection: Selection<'_>,
        nulls: &mut Bitmap,
        mut read: impl FnMut(&Span, &Chunk<'_>, (usize, usize), &Bitmap) -> Result<()>,
    ) -> Result<()> {
        for span in selection.spans {
            let group = &selection.groups[span.group];
            let chunk = match &mut self.chunk {
                Some((index, chunk)) if *index == group.index => chunk,
                stale => &mut stale.insert((group.index, stored.open_chunk(group.index)?)).1,
            };
            let ((start, len), rows) = (group.vector_rows(span.vector), &group.selection[span.vector]);
            if chunk.null_count() > 0 {
                let mut bits = Bitmap::EMPTY;
                chunk.nulls(start, len, &mut bits.0);
                if span.count == BATCH_ROWS {
                    *nulls = bits;
                } else {
                    compact_bits(&bits, rows, span.position, nulls);
                }
            }
            read(span, chunk, (start, len), rows)?;
        }
        Ok(())
    }

    fn gather<T: Element>(
        &mut self,
        stored: &'a Stored,
        selection: Selection<'_>,
        into: &mut [T; BATCH_ROWS],
        nulls: &mut Bitmap,
    ) -> Result<()> {
        self.for_each_span(stored, selection, nulls, |span, chunk, (start, len), rows| {
            if span.count == len {
                chunk.decode(start, &mut into[span.position..][..len])?;
            } else {
                chunk.gather_selected(start, len, &rows.0, &mut into[span.position..])?;
            }
            Ok(())
        })
    }

    fn read_display_scales(
        &mut self,
        stored: &'a Stored,
        selection: Selection<'_>,
        into: &mut [u8],
    ) -> Result<()> {
        let mut scales = [0; BATCH_ROWS];
        self.for_each_span(stored, selection, &mut Bitmap::default(), |span, chunk, (start, len), rows| {
            chunk.decode_scales(start, &mut scales[..len])?;
            into[span.position..]
                .iter_mut()
                .zip(rows.iter())
                .for_each(|(into, row)| *into = scales[row] as u8);
            Ok(())
        })
    }

    /// For decimals that are too wide for a word.
    fn write_payloads(
        &mut self,
        stored: &'a Stored,
        scale: u16,
        selection: Selection<'_>,
        into: &mut Vector,
        nulls: &mut Bitmap,
    ) -> Result<()> {
        into.start_bytes();
        let (mut digits, mut scales) = ([0; BATCH_ROWS], [0; BATCH_ROWS]);
        self.for_each_span(stored, selection, nulls, |span, chunk, (start, len), rows| {
            chunk.decode_wide(start, &mut digits[..len])?;
            chunk.decode_scales(start, &mut scales[..len])?;
            for (position, row) in (span.position..).zip(rows.iter()) {
                let padding = POWERS_OF_TEN.get(usize::from(scale.saturating_sub(scales[row])));
                let digits =
                    match (i64::try_from(digits[row]), padding.map(|&padding| i64::try_from(padding))) {
                        (Ok(narrow), Some(Ok(padding))) => (narrow / padding).into(),
                        _ => padding.map_or(0, |padding| digits[row] / padding),
                    };
                into.write_bytes(position, 32, |payload| numeric::write(digits, scales[row], payload))?;
            }
            Ok(())
        })
    }
}

fn write_entries(dictionary: &Dictionary, codes: &[u32], rows: &Bitmap, into: &mut Vector) -> Result<()> {
    into.start_bytes();
    if !rows.is_empty() && is_worth_decoding(dictionary.len(), dictionary.row_count()) {
        dictionary.entries()?;
    }
    let mut scratch = Entries::default();
    Ok(rows.iter().try_for_each(|row| into.set_bytes(row, dictionary.entry(codes[row], &mut scratch)?))?)
}
