//! What has been read of a morsel's columns, and the reading of more.

use std::cell::RefCell;
use std::sync::Arc;

use pgcolumnar_format::{
    self as format, Chunk, ColumnBuffer, ColumnCursor, ColumnHead, ColumnKind, Representation,
};

use super::{Group, Morsel};
use crate::error::Result;
use crate::foreign::Decoder;
use crate::host::StripeColumn;
use crate::scan::entries::CompressedEntries;
use crate::scan::is_worth_decoding;
use crate::scan::source::StripeSource;
use crate::vector::Dictionary;

/// Fetching one string by itself takes about as long as reading this much of its dictionary.
const BYTES_PER_FETCH: usize = 12 << 10;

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
    pub(super) dictionary_bytes: Option<Vec<u8>>,
    compressed_dictionary: Option<Arc<format::Dictionary>>,
    pub dictionary: Option<Arc<Dictionary>>,
    /// Instead of the chunks and the dictionary: the positions and values of a few rows.
    pub fetched: Option<(Vec<usize>, ColumnBuffer)>,
}

impl Stored {
    pub(super) fn size_bytes(&self) -> usize {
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

/// Whether a binary-coercible cast has since given the column a type that the segment's statistics, filters
/// and encodings do not describe. Only its values still hold then. Text and bytes are described alike.
fn is_retyped(written: ColumnKind, present: ColumnKind) -> bool {
    let is_string = |kind| matches!(kind, ColumnKind::Text | ColumnKind::Bytes);
    written != present
        && written.is_word() == present.is_word()
        && !(is_string(written) && is_string(present))
}

impl Morsel {
    /// `None` if the column is not read in its stored form.
    pub fn head(&mut self, column: usize, source: &mut StripeSource<'_>) -> Result<Option<&ColumnHead>> {
        if let Column::Unopened = self.columns[column] {
            self.columns[column] = match source.stripe.column(column) {
                StripeColumn::Constant(buffer) => Column::Constant(buffer),
                StripeColumn::Computed => Column::Computed(Vec::new()),
                StripeColumn::Stored { head_size, size, kind } => {
                    match source.head(column, head_size, size)? {
                        head if is_retyped(head.kind(), kind) => Column::Plain(source.decode(column, head)?),
                        head => Column::Stored(Box::new(Stored {
                            head,
                            chunks: Vec::new(),
                            chunk_starts: Vec::new(),
                            dictionary_bytes: None,
                            compressed_dictionary: None,
                            dictionary: None,
                            fetched: None,
                        })),
                    }
                }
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
}
