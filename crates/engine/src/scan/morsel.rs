//! One piece of a scan's input as a task: the rows still in the running, and the bytes read for them so far.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use pgcolumnar_format::{self as format, Chunk, ColumnBuffer, ColumnCursor, ColumnHead, Representation};

use super::entries::CompressedEntries;
use super::is_worth_decoding;
use super::packed::Packed;
use super::prune::Verdict;
use super::source::StripeSource;
use super::summary::Correction;
use crate::cpu::vectorized;
use crate::error::Result;
use crate::expr::Expr;
use crate::foreign::Decoder;
use crate::host::{Rows, Stripe, StripeColumn};
use crate::operator::Summary;
use crate::scheduler::Task;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary};

/// Fetching one string by itself takes about as long as reading this much of its dictionary.
const BYTES_PER_FETCH: usize = 12 << 10;

pub struct Morsel {
    /// Counts the scan's pieces.
    pub serial: usize,
    pub is_stripe: bool,
    row_count: usize,
    group_row_count: usize,
    /// Those that still have selected rows.
    pub groups: Vec<Group>,
    pub columns: Vec<Column>,
    /// Filters on stored values that the feeder has left to a worker, whose chunks have been read.
    pub packed_steps: Vec<(Packed, Step)>,
    /// The conditions that remain to be evaluated on decoded values.
    pub steps: VecDeque<Step>,
    /// Whether all that remains has been read, or only what the first step needs.
    pub is_loaded: bool,
    /// The last one applied.
    pub threshold: Option<Expr>,
    /// What stands for the groups that need not be read.
    pub summaries: Vec<Summary>,
    pub correction: Option<Correction>,
    /// Not yet counted in the scan's statistics.
    pub summarized_row_count: usize,
    /// Set once the rows have gone to the sink.
    pub output_row_count: Option<usize>,
}

pub struct Step {
    pub condition: usize,
    /// For each group of the stripe, or empty if nothing is known.
    pub verdicts: Vec<Verdict>,
}

impl Step {
    pub fn applies_to(&self, group: &Group) -> bool {
        self.verdicts.get(group.index) != Some(&Verdict::Always)
    }
}

pub struct Group {
    pub index: usize,
    pub rows: Range<usize>,
    /// A bitmap for each vector. Left empty while every row is selected and none has to be looked at.
    pub selection: Vec<Bitmap>,
}

impl Group {
    /// A vector's first row within the group, and its length.
    pub fn vector_rows(&self, vector: usize) -> (usize, usize) {
        (vector * BATCH_ROWS, BATCH_ROWS.min(self.rows.len() - vector * BATCH_ROWS))
    }

    pub fn fill_selection(&mut self) {
        if self.selection.is_empty() {
            let vectors = 0..self.rows.len().div_ceil(BATCH_ROWS);
            self.selection = vectors.map(|vector| Bitmap::first(self.vector_rows(vector).1)).collect();
        }
    }

    pub fn selected_count(&self) -> usize {
        if self.selection.is_empty() {
            self.rows.len()
        } else {
            vectorized(
                #[inline(always)]
                || {
                    self.selection
                        .iter()
                        .flat_map(|rows| &rows.0)
                        .fold(0, |count, word| count + word.count_ones() as usize)
                },
            )
        }
    }

    /// Those of the selected rows within the morsel, once the selection is filled.
    fn positions(&self) -> impl Iterator<Item = usize> {
        let vectors = self.rows.clone().step_by(BATCH_ROWS).zip(&self.selection);
        vectors.flat_map(|(first, rows)| rows.iter().map(move |row| first + row))
    }

    pub fn is_live(&self) -> bool {
        self.selection.is_empty() || self.selection.iter().any(|rows| !rows.is_empty())
    }

    fn hide(&mut self, hidden: &[u64]) {
        let word = |index: usize| u128::from(hidden.get(index).copied().unwrap_or(0));
        let (first, shift) = (self.rows.start / 64, self.rows.start % 64);
        if (first..self.rows.end.div_ceil(64)).any(|index| word(index) != 0) {
            self.fill_selection();
            for (rows, first) in self.selection.iter_mut().zip((first..).step_by(BATCH_ROWS / 64)) {
                *rows -= Bitmap(match hidden.get(first..).and_then(<[u64]>::first_chunk) {
                    Some(words) if shift == 0 => *words,
                    _ => std::array::from_fn(|index| {
                        ((word(first + index + 1) << 64 | word(first + index)) >> shift) as u64
                    }),
                });
            }
        }
    }
}

#[derive(Default)]
pub enum Column {
    #[default]
    Unopened,
    Stored(Box<Stored>),
    Constant(ColumnBuffer),
    /// Once loaded, has a word for each row, which is meaningful if the row was selected then.
    Computed(Vec<i64>),
    Plain(ColumnBuffer),
    Foreign(RefCell<Box<dyn Decoder>>),
}

pub struct Stored {
    pub head: ColumnHead,
    chunks: Vec<u8>,
    /// Where each group's chunk starts in `chunks`, once it has been read.
    chunk_starts: Vec<Option<usize>>,
    dictionary_bytes: Option<Vec<u8>>,
    compressed_dictionary: Option<Arc<format::Dictionary>>,
    pub dictionary: Option<Arc<Dictionary>>,
    /// Instead of the chunks and the dictionary: the positions and values of a few rows.
    pub fetched: Option<(Vec<usize>, ColumnBuffer)>,
}

impl Stored {
    fn size_bytes(&self) -> usize {
        let has_dictionary = self.dictionary_bytes.is_some() || self.compressed_dictionary.is_some();
        // A dictionary that has been read may have been decoded too.
        let dictionary_bytes = self.head.dictionary_range().len() + self.head.decoded_size();
        self.chunks.len() + if has_dictionary { dictionary_bytes } else { 0 }
    }

    pub fn open_chunk(&self, group: usize) -> Result<Chunk<'_>> {
        let start = self.chunk_starts[group].expect("the chunk has been read");
        Ok(Chunk::open(&self.head, group, &self.chunks[start..][..self.head.chunk_range(group).len()])?)
    }

    /// Makes `dictionary` ready for a pass over this many rows.
    pub fn open_dictionary(&mut self, row_count: usize) -> Result<()> {
        if let Some(bytes) = self.dictionary_bytes.take() {
            self.compressed_dictionary = Some(Arc::new(format::Dictionary::open(&self.head, bytes)?));
        }
        // An earlier pass may have decoded the entries. If few rows are left, it matters more to say so.
        if let Some(compressed) = &self.compressed_dictionary
            && !(self.dictionary.is_some() && is_worth_decoding(compressed.len(), row_count))
        {
            let source = CompressedEntries::new(compressed.clone(), &self.head);
            self.dictionary = Some(Dictionary::lazy(Box::new(source), compressed.len(), row_count));
        }
        Ok(())
    }
}

impl Morsel {
    pub fn new(
        serial: usize,
        row_count: usize,
        group_row_count: usize,
        columns: Vec<Column>,
        is_stripe: bool,
    ) -> Self {
        let group = |(index, start): (usize, usize)| Group {
            index,
            rows: start..row_count.min(start + group_row_count),
            selection: Vec::new(),
        };
        Self {
            serial,
            is_stripe,
            row_count,
            group_row_count,
            groups: (0..row_count).step_by(group_row_count).enumerate().map(group).collect(),
            columns,
            packed_steps: Vec::new(),
            steps: VecDeque::new(),
            is_loaded: !is_stripe,
            threshold: None,
            summaries: Vec::new(),
            correction: None,
            summarized_row_count: 0,
            output_row_count: None,
        }
    }

    pub fn of_stripe(serial: usize, stripe: &dyn Stripe, column_count: usize) -> Self {
        let columns = std::iter::repeat_with(Column::default).take(column_count).collect();
        Self::new(serial, stripe.row_count(), stripe.group_row_count().max(1), columns, true)
    }

    /// Leaves out the rows whose bits are set.
    pub fn hide(&mut self, hidden: &[u64]) {
        self.groups.iter_mut().for_each(|group| group.hide(hidden));
        self.groups.retain(Group::is_live);
    }

    pub fn of_rows(serial: usize, rows: Rows) -> Self {
        let columns = rows.columns.into_iter().map(Column::Plain).collect();
        Self::new(serial, rows.row_count, rows.row_count.max(1), columns, false)
    }

    pub fn group_count(&self) -> usize {
        self.row_count.div_ceil(self.group_row_count)
    }

    pub fn selected_count(&self) -> usize {
        self.groups.iter().map(Group::selected_count).sum()
    }

    /// Frees what has been read of the other columns.
    pub fn keep_only(&mut self, columns: &[usize]) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            if !matches!(column, Column::Unopened) && !columns.contains(&index) {
                *column = Column::Unopened;
            }
        }
    }

    /// Roughly what its stored and plain columns hold.
    pub fn size_bytes(&self) -> usize {
        let size_bytes = |column: &Column| match column {
            Column::Stored(stored) => stored.size_bytes(),
            Column::Plain(buffer) => buffer.size_bytes(),
            _ => 0,
        };
        self.columns.iter().map(size_bytes).sum()
    }

    pub fn stored(&self, column: usize) -> &Stored {
        let Column::Stored(stored) = &self.columns[column] else { unreachable!("the column has a head") };
        stored
    }

    /// `None` if the column is not stored.
    pub fn head(&mut self, column: usize, source: &mut StripeSource<'_>) -> Result<Option<&ColumnHead>> {
        if let Column::Unopened = self.columns[column] {
            self.columns[column] = match source.stripe.column(column) {
                StripeColumn::Constant(buffer) => Column::Constant(buffer),
                StripeColumn::Computed => Column::Computed(Vec::new()),
                StripeColumn::Stored { head_size, size } => Column::Stored(Box::new(Stored {
                    head: source.head(column, head_size, size)?,
                    chunks: Vec::new(),
                    chunk_starts: Vec::new(),
                    dictionary_bytes: None,
                    compressed_dictionary: None,
                    dictionary: None,
                    fetched: None,
                })),
            };
        }
        Ok(if let Column::Stored(stored) = &self.columns[column] { Some(&stored.head) } else { None })
    }

    /// Reads a column's chunks for the live groups that `is_wanted`, neighbours in one go.
    pub fn load_chunks(
        &mut self,
        column: usize,
        source: &mut StripeSource<'_>,
        is_wanted: &dyn Fn(&Group) -> bool,
    ) -> Result<()> {
        self.head(column, source)?;
        match &mut self.columns[column] {
            Column::Stored(stored) => {
                let Stored { head, chunks, chunk_starts, .. } = &mut **stored;
                chunk_starts.resize(head.group_count(), None);
                let wanted = self.groups.iter().filter(|group| is_wanted(group)).map(|group| group.index);
                let missing: Vec<usize> = wanted.filter(|&group| chunk_starts[group].is_none()).collect();
                chunks.try_reserve(missing.iter().map(|&group| head.chunk_range(group).len()).sum())?;
                for neighbours in missing.chunk_by(|left, right| left + 1 == *right) {
                    let start = head.chunk_range(neighbours[0]).start;
                    for &group in neighbours {
                        chunk_starts[group] = Some(chunks.len() + head.chunk_range(group).start - start);
                    }
                    let end = head.chunk_range(neighbours[neighbours.len() - 1]).end;
                    source.segment(column, head).append(start..end, chunks)?;
                }
            }
            Column::Computed(words) if words.is_empty() => {
                words.resize(self.row_count, 0);
                for group in &mut self.groups {
                    group.fill_selection();
                    group
                        .positions()
                        .for_each(|position| words[position] = source.stripe.compute(column, position));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// As [`Self::load_chunks`], and the dictionary too.
    pub fn load(
        &mut self,
        column: usize,
        source: &mut StripeSource<'_>,
        is_wanted: &dyn Fn(&Group) -> bool,
    ) -> Result<()> {
        self.head(column, source)?;
        if let Column::Stored(stored) = &mut self.columns[column]
            && stored.head.representation() == Representation::Dictionary
            && stored.dictionary_bytes.is_none()
            && stored.compressed_dictionary.is_none()
        {
            let (range, mut segment) = (stored.head.dictionary_range(), source.segment(column, &stored.head));
            let row_count: usize = self.groups.iter().map(Group::selected_count).sum();
            if stored.fetched.is_some() {
                return Ok(());
            } else if row_count * BYTES_PER_FETCH < range.len() {
                self.groups.iter_mut().for_each(Group::fill_selection);
                let positions: Vec<usize> = self.groups.iter().flat_map(Group::positions).collect();
                let (mut cursor, mut values) =
                    (ColumnCursor::new(stored.head.clone()), ColumnBuffer::new(stored.head.kind()));
                positions
                    .iter()
                    .try_for_each(|&position| values.push(cursor.value(position, &mut segment)?))?;
                stored.fetched = Some((positions, values));
                return Ok(());
            }
            segment.append(range, stored.dictionary_bytes.insert(Vec::new()))?;
        }
        self.load_chunks(column, source, is_wanted)
    }

    /// Applies a filter whose chunks have been read.
    pub fn filter_packed(&mut self, packed: &Packed, step: &Step) -> Result<()> {
        let mut groups = std::mem::take(&mut self.groups);
        for group in groups.iter_mut().filter(|group| step.applies_to(group)) {
            group.fill_selection();
            let mut selection = std::mem::take(&mut group.selection);
            packed.filter(self, group, &mut selection)?;
            group.selection = selection;
        }
        groups.retain(Group::is_live);
        self.groups = groups;
        Ok(())
    }

    /// Prepares the columns for a pass over the selected rows.
    pub fn open(&mut self, columns: &[usize]) -> Result<()> {
        let row_count = self.selected_count();
        self.groups.iter_mut().for_each(Group::fill_selection);
        for &column in columns {
            if let Column::Stored(stored) = &mut self.columns[column] {
                stored.open_dictionary(row_count)?;
            }
        }
        Ok(())
    }

    /// Decodes the open dictionaries of which the selected rows will use much.
    pub fn decode_dictionaries(&self, columns: &[usize]) -> Result<()> {
        for &column in columns {
            if let Column::Stored(stored) = &self.columns[column]
                && let Some(dictionary) = &stored.dictionary
                && is_worth_decoding(dictionary.len(), dictionary.row_count())
            {
                dictionary.entries()?;
            }
        }
        Ok(())
    }
}

impl Task for Morsel {
    fn weight(&self) -> usize {
        // Even a few rows of a group cost a part of decoding it.
        let row_count: usize =
            self.groups.iter().map(|group| group.selected_count().max(group.rows.len() / 16)).sum();
        let column_weight = |column: &Column| match column {
            Column::Unopened => 0,
            Column::Stored(stored) if stored.dictionary_bytes.is_some() => row_count * 4,
            Column::Foreign(_) => row_count * 2,
            _ => row_count / 2,
        };
        self.columns.iter().map(column_weight).sum()
    }
}
