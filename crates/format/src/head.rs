//! The head of a segment: what the column holds, each group's statistics, and where everything lies.

use std::ops::Range;

use zerocopy::FromBytes;

use crate::dictionary::{self, DictionaryLayout};
use crate::encoding::EncodingSet;
use crate::error::{Error, Result, ensure};
use crate::layout::{self, DictionaryHeader, GroupRecord, Header};
use crate::memory;
use crate::numeric;
use crate::statistics::{Bounds, Statistics, float_of};
use crate::value::ColumnKind;

const PART: &str = "column head";

/// What the words of a segment's chunks stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Representation {
    /// The values themselves: integers, or the bits of floats.
    Words,
    /// Numerics times `10^scale`. If `wide`, the words are only the low halves of 128-bit integers.
    /// If `uniform_scale`, every row's display scale is `scale`; otherwise it is at most that.
    Decimal { scale: u16, wide: bool, uniform_scale: bool },
    /// Codes of the segment's dictionary.
    Dictionary,
}

#[derive(Clone, Debug)]
pub struct ColumnHead {
    header: Header,
    kind: ColumnKind,
    representation: Representation,
    groups: Box<[GroupRecord]>,
    bounds: Box<[u8]>,
    blooms_start: usize,
    dictionary: DictionaryLayout,
}

impl ColumnHead {
    /// Parses the first [`EncodedColumn::head_size`](crate::EncodedColumn) bytes of a segment.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (header, mut rest) = Header::read_from_prefix(bytes).map_err(|_| Error::Damaged(PART))?;
        let kind = *ColumnKind::ALL
            .get(usize::from(header.kind))
            .ok_or(Error::UnknownId { what: "column kind", id: header.kind })?;
        let representation = representation_of(&header, kind)?;
        check_flags(header.flags, Header::KNOWN_FLAGS, "column flag")?;
        let mut dictionary = DictionaryHeader::default();
        if representation == Representation::Dictionary {
            (dictionary, rest) =
                DictionaryHeader::read_from_prefix(rest).map_err(|_| Error::Damaged(PART))?;
        }
        let (row_count, group_row_count) = (header.row_count.get(), header.group_row_count.get());
        ensure(group_row_count > 0 && dictionary.entry_count.get() <= row_count, PART)?;
        let group_count = row_count.div_ceil(group_row_count) as usize;
        let (groups, rest) = <[GroupRecord]>::ref_from_prefix_with_elems(rest, group_count)
            .map_err(|_| Error::Damaged(PART))?;
        let bounds_size = groups.last().map_or(0, |group| group.bounds_end.get() as usize);
        let bounds = rest.get(..bounds_size).ok_or(Error::Damaged(PART))?;
        let blooms_start = bytes.len() - rest.len() + bounds_size;
        let blooms_size = (header.bloom_word_count.get() as usize * 8).saturating_mul(group_count);
        ensure(blooms_size <= u32::MAX as usize, PART)?;
        let dictionary = DictionaryLayout::new(&dictionary, blooms_start + blooms_size)?;
        ensure(dictionary.entry_count > 0 || !header.has(Header::EMPTY_ENTRY), PART)?;
        let head = Self {
            header,
            kind,
            representation,
            groups: memory::copied(groups)?.into(),
            bounds: memory::copied(bounds)?.into(),
            blooms_start,
            dictionary,
        };
        head.check_groups()?;
        Ok(head)
    }

    fn check_groups(&self) -> Result<()> {
        let (mut chunk_end, mut bounds_end) = (0, 0);
        for (group, record) in self.groups.iter().enumerate() {
            check_flags(record.flags, GroupRecord::KNOWN_FLAGS, "chunk group flag")?;
            let bounds_size = record.bounds_end.get().checked_sub(bounds_end).ok_or(Error::Damaged(PART))?;
            let (row_count, null_count) = (self.group_rows(group).len(), record.null_count.get() as usize);
            let (low, high) = (record.low.get(), record.high.get());
            let ordered = match self.representation {
                _ if null_count == row_count => true,
                Representation::Words => low <= high || self.kind != ColumnKind::Integer,
                Representation::Decimal { wide: true, .. } => bounds_size == 32,
                Representation::Decimal { .. } => low <= high,
                Representation::Dictionary => 0 <= low && low <= high && high < self.entry_count() as i64,
            };
            let fits = null_count <= row_count && u32::from(record.min_size) <= bounds_size;
            ensure(ordered && fits && record.chunk_end.get() >= chunk_end, PART)?;
            (chunk_end, bounds_end) = (record.chunk_end.get(), record.bounds_end.get());
        }
        Ok(())
    }

    pub fn kind(&self) -> ColumnKind {
        self.kind
    }

    pub fn representation(&self) -> Representation {
        self.representation
    }

    #[inline]
    pub fn row_count(&self) -> usize {
        self.header.row_count.get() as usize
    }

    /// The rows in every group but the last.
    #[inline]
    pub fn group_row_count(&self) -> usize {
        self.header.group_row_count.get() as usize
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    #[inline]
    pub fn group_rows(&self, group: usize) -> Range<usize> {
        let start = group * self.group_row_count();
        start..self.row_count().min(start + self.group_row_count())
    }

    /// The size of the whole segment.
    pub fn size(&self) -> usize {
        self.dictionary.range().end + self.groups.last().map_or(0, |group| group.chunk_end.get() as usize)
    }

    /// The memory that this takes.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + self.blooms_start
    }

    /// Every encoding that some part of the segment uses.
    pub fn encodings(&self) -> EncodingSet {
        EncodingSet(self.header.encodings.get())
    }

    /// The statistics of the whole segment.
    pub fn statistics(&self) -> Statistics<'_> {
        let groups = (0..self.group_count()).map(|group| self.group_statistics(group));
        let empty = Statistics { row_count: 0, null_count: 0, bounds: Bounds::Unknown, sum: None };
        groups.reduce(Statistics::merge).unwrap_or(empty)
    }

    #[inline]
    pub fn group_statistics(&self, group: usize) -> Statistics<'_> {
        let record = &self.groups[group];
        let (row_count, null_count) = (self.group_rows(group).len(), record.null_count.get() as usize);
        let bounds = if null_count == row_count { Bounds::Unknown } else { self.group_bounds(group) };
        Statistics {
            row_count,
            null_count,
            bounds,
            sum: record.has(GroupRecord::HAS_SUM).then(|| record.sum.get()),
        }
    }

    #[inline]
    fn group_bounds(&self, group: usize) -> Bounds<'_> {
        let record = &self.groups[group];
        let (low, high) = (record.low.get(), record.high.get());
        let stored = || {
            let start = group.checked_sub(1).map_or(0, |previous| self.groups[previous].bounds_end.get());
            &self.bounds[start as usize..record.bounds_end.get() as usize]
        };
        match self.representation {
            Representation::Words if self.kind == ColumnKind::Integer => {
                Bounds::Integer { min: low, max: high }
            }
            Representation::Words => {
                let is_single = self.kind == ColumnKind::Float32;
                Bounds::Float { min: float_of(low, is_single), max: float_of(high, is_single) }
            }
            Representation::Decimal { wide: false, .. } => {
                Bounds::Decimal { min: low.into(), max: high.into() }
            }
            Representation::Decimal { .. } => {
                let (halves, _) = stored().as_chunks();
                Bounds::Decimal { min: i128::from_le_bytes(halves[0]), max: i128::from_le_bytes(halves[1]) }
            }
            Representation::Dictionary if record.has(GroupRecord::HAS_MIN) => {
                let (min, max) = stored().split_at(record.min_size.into());
                let max = record.has(GroupRecord::HAS_MAX).then_some(max);
                Bounds::Bytes { min, max, exact: record.has(GroupRecord::EXACT) }
            }
            Representation::Dictionary => Bounds::Unknown,
        }
    }

    /// Where a group's chunk lies in the segment. Chunks follow each other in the order of their groups.
    /// The range is empty if the head says it all: every row is NULL, or all hold the same word.
    #[inline]
    pub fn chunk_range(&self, group: usize) -> Range<usize> {
        let start = group.checked_sub(1).map_or(0, |previous| self.groups[previous].chunk_end.get());
        let first = self.dictionary.range().end;
        first + start as usize..first + self.groups[group].chunk_end.get() as usize
    }

    /// The dictionary codes that a group's rows lie within; empty if they have none.
    pub fn code_range(&self, group: usize) -> Range<u32> {
        let record = &self.groups[group];
        let has_values = (record.null_count.get() as usize) < self.group_rows(group).len();
        if has_values && self.representation == Representation::Dictionary {
            record.low.get() as u32..record.high.get() as u32 + 1
        } else {
            0..0
        }
    }

    /// The number of dictionary entries, which is the number of distinct values.
    pub fn entry_count(&self) -> usize {
        self.dictionary.entry_count
    }

    /// The total length of the dictionary's entries.
    pub fn decoded_size(&self) -> usize {
        self.dictionary.decoded_size
    }

    /// Whether the order of codes is the bytewise order of their entries.
    pub fn is_sorted(&self) -> bool {
        self.header.has(Header::SORTED)
    }

    /// Whether dictionary entries seldom repeat. Those of a large dictionary are then in the order of their rows.
    pub fn is_nearly_unique(&self) -> bool {
        let null_count: usize = self.groups.iter().map(|record| record.null_count.get() as usize).sum();
        dictionary::is_nearly_unique(self.entry_count(), self.row_count() - null_count)
    }

    /// Whether the column is text and has no byte above 127.
    pub fn is_ascii(&self) -> bool {
        self.header.has(Header::ASCII)
    }

    /// Whether some row is the empty string. Its code is then 0.
    pub fn has_empty_entry(&self) -> bool {
        self.header.has(Header::EMPTY_ENTRY)
    }

    /// Where the dictionary lies in the segment.
    pub fn dictionary_range(&self) -> Range<usize> {
        self.dictionary.range()
    }

    pub fn has_bloom(&self) -> bool {
        self.bloom_word_count() > 0
    }

    pub(crate) fn bloom_word_count(&self) -> usize {
        self.header.bloom_word_count.get() as usize
    }

    pub(crate) fn blooms_start(&self) -> usize {
        self.blooms_start
    }

    pub(crate) fn record(&self, group: usize) -> &GroupRecord {
        &self.groups[group]
    }

    pub(crate) fn dictionary_layout(&self) -> &DictionaryLayout {
        &self.dictionary
    }
}

/// A flag of a newer version may change what the other bytes mean.
fn check_flags(flags: u8, known: u8, what: &'static str) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(Error::UnknownId { what, id: 1 << unknown.trailing_zeros() }),
    }
}

fn representation_of(header: &Header, kind: ColumnKind) -> Result<Representation> {
    let scale = header.scale.get();
    let (representation, suits_kind) = match header.representation {
        layout::WORDS => (Representation::Words, kind.is_word()),
        layout::DECIMAL => {
            let (wide, uniform_scale) = (header.has(Header::WIDE), !header.has(Header::MIXED_SCALES));
            let suits_kind = kind == ColumnKind::Numeric && usize::from(scale) < numeric::POWERS_OF_TEN.len();
            (Representation::Decimal { scale, wide, uniform_scale }, suits_kind)
        }
        layout::DICTIONARY => (Representation::Dictionary, !kind.is_word()),
        id => return Err(Error::UnknownId { what: "column representation", id }),
    };
    ensure(suits_kind, PART)?;
    Ok(representation)
}
