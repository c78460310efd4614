//! Partial groups, set aside to be merged later.
//!
//! A *run* is one emptying of one thread's table: its groups sorted by the partition of their keys' hash, and
//! stored by column at the narrowest width. Any range of partitions is then one range of bytes in each
//! column, whether the run is in memory or has been spilled.

use std::borrow::Cow;
use std::ops::Range;

use pgcolumnar_format::memory;

use crate::cpu::{CACHE_LINE_BYTES, prefetch, prefetch_ends, vectorized, word_bounds};
use crate::error::Result;
use crate::vector::BATCH_ROWS;

pub const PARTITION_BITS: u32 = 10;
pub const PARTITION_COUNT: usize = 1 << PARTITION_BITS;

const PREFETCH_DISTANCE: usize = 24;

pub struct Run {
    /// Where each partition's rows start, and where the last one's end.
    offsets: Vec<u32>,
    /// The first holds further bits of each key's hash.
    columns: Vec<Column>,
    /// The first column of each state.
    pub state_columns: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Column {
    start: usize,
    packing: Packing,
    /// For strings, whose words are one more than the rows: offsets into bytes that start here.
    heap_start: Option<usize>,
}

/// Each word is stored as its distance from `base`, in `width` bytes.
#[derive(Clone, Copy)]
struct Packing {
    base: i64,
    width: usize,
}

impl Packing {
    fn of((low, high): (i64, i64)) -> Self {
        let bytes = (64 - high.abs_diff(low).leading_zeros() as usize).div_ceil(8);
        Self { base: low, width: if bytes == 0 { 0 } else { bytes.next_power_of_two() } }
    }

    fn write(self, words: impl Iterator<Item = i64>, into: &mut [u8]) {
        #[inline(always)]
        fn narrow<const WIDTH: usize>(base: i64, words: impl Iterator<Item = i64>, into: &mut [u8]) {
            for (into, word) in into.as_chunks_mut::<WIDTH>().0.iter_mut().zip(words) {
                into.copy_from_slice(&word.wrapping_sub(base).to_le_bytes()[..WIDTH]);
            }
        }
        match self.width {
            0 => {}
            1 => narrow::<1>(self.base, words, into),
            2 => narrow::<2>(self.base, words, into),
            4 => narrow::<4>(self.base, words, into),
            _ => narrow::<8>(self.base, words, into),
        }
    }

    #[inline(always)]
    fn read(self, bytes: &[u8], into: &mut [i64]) {
        macro_rules! widen {
            ($narrow:ty) => {
                for (into, &bytes) in into.iter_mut().zip(bytes.as_chunks().0) {
                    *into = self.base.wrapping_add(<$narrow>::from_le_bytes(bytes) as i64);
                }
            };
        }
        match self.width {
            0 => into.fill(self.base),
            1 => widen!(u8),
            2 => widen!(u16),
            4 => widen!(u32),
            _ => widen!(u64),
        }
    }

    fn word(self, bytes: &[u8], index: usize) -> usize {
        self.get(bytes, index) as usize
    }

    #[inline(always)]
    fn get(self, bytes: &[u8], index: usize) -> i64 {
        let mut word = [0];
        self.read(&bytes[index * self.width..][..self.width], &mut word);
        word[0]
    }
}

/// Appends a run's columns to a buffer, each given in the order of the table's groups.
pub struct RunWriter<'a> {
    bytes: &'a mut Vec<u8>,
    /// The groups, sorted by partition.
    order: Vec<u32>,
    run: Run,
}

impl<'a> RunWriter<'a> {
    /// `hashes` holds the hash of each group's key. The merge can get part of it back if it is kept.
    pub fn new(hashes: &[u64], keeps_hashes: bool, bytes: &'a mut Vec<u8>) -> Result<Self> {
        let partition = |hash: u64| (hash >> (64 - PARTITION_BITS)) as usize;
        let mut next = [0u32; PARTITION_COUNT];
        hashes.iter().for_each(|&hash| next[partition(hash)] += 1);
        let mut offsets = Vec::with_capacity(PARTITION_COUNT + 1);
        let mut total = 0;
        for next in &mut next {
            offsets.push(total);
            total += std::mem::replace(next, total);
        }
        offsets.push(total);
        let mut order = memory::filled(0, hashes.len())?;
        for (group, &hash) in (0..).zip(hashes) {
            let next = &mut next[partition(hash)];
            order[*next as usize] = group;
            *next += 1;
        }
        let mut writer =
            Self { bytes, order, run: Run { offsets, columns: Vec::new(), state_columns: Vec::new() } };
        if keeps_hashes {
            writer.packed(Packing::of((0, u32::MAX.into())), |group| hashes[group] as i64)?;
        } else {
            writer.constant(0);
        }
        Ok(writer)
    }

    pub fn row_count(&self) -> usize {
        self.order.len()
    }

    pub fn start_state(&mut self) {
        self.run.state_columns.push(self.run.columns.len());
    }

    pub fn constant(&mut self, word: i64) {
        self.run.columns.push(Column {
            start: 0,
            packing: Packing { base: word, width: 0 },
            heap_start: None,
        });
    }

    pub fn words(&mut self, words: &[i64]) -> Result<()> {
        self.packed(Packing::of(word_bounds(words)), |group| words[group])
    }

    fn packed(&mut self, packing: Packing, word: impl Fn(usize) -> i64) -> Result<()> {
        let start = extend(self.bytes, self.order.len() * packing.width)?;
        packing.write(self.order.iter().map(|&group| word(group as usize)), &mut self.bytes[start..]);
        self.run.columns.push(Column { start, packing, heap_start: None });
        Ok(())
    }

    pub fn words_by<T>(&mut self, states: &[T], word: impl Fn(&T) -> i64) -> Result<()> {
        self.words(&memory::collect(states.iter().map(word))?)
    }

    pub fn strings<'s>(&mut self, string: impl Fn(usize) -> &'s [u8]) -> Result<()> {
        let strings = memory::collect(self.order.iter().map(|&group| string(group as usize)))?;
        let total: usize = strings.iter().map(|string| string.len()).sum();
        let packing = Packing::of((0, total as i64));
        let start = extend(self.bytes, (strings.len() + 1) * packing.width)?;
        let ends = strings.iter().scan(0, |end, string| {
            *end += string.len() as i64;
            Some(*end)
        });
        packing.write(ends, &mut self.bytes[start + packing.width..]);
        self.run.columns.push(Column { start, packing, heap_start: Some(self.bytes.len()) });
        self.bytes.try_reserve(total)?;
        for (index, string) in strings.iter().enumerate() {
            prefetch_ends(strings.get(index + PREFETCH_DISTANCE).unwrap_or(string));
            if !string.is_empty() {
                self.bytes.extend_from_slice(string);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Run {
        self.run
    }
}

/// Returns where the new bytes start.
fn extend(bytes: &mut Vec<u8>, count: usize) -> Result<usize> {
    let start = bytes.len();
    bytes.try_reserve(count)?;
    bytes.resize(start + count, 0);
    Ok(start)
}

/// The rows of some partitions of one run.
pub struct Slice<'a> {
    stored_count: usize,
    /// The rows to read, if not all.
    selected: Option<Vec<u32>>,
    columns: Vec<SliceColumn<'a>>,
}

impl Slice<'_> {
    pub fn row_count(&self) -> usize {
        self.selected.as_ref().map_or(self.stored_count, Vec::len)
    }

    pub fn select(&mut self, rows: Vec<u32>) {
        self.selected = Some(rows);
    }
}

struct SliceColumn<'a> {
    packing: Packing,
    words: Cow<'a, [u8]>,
    heap: Cow<'a, [u8]>,
}

impl Run {
    pub fn row_count(&self) -> usize {
        self.offsets[PARTITION_COUNT] as usize
    }

    /// `fetch` gives bytes of the buffer that the run was written to.
    pub fn slice<'a>(
        &self,
        partitions: &Range<usize>,
        mut fetch: impl FnMut(Range<usize>) -> Result<Cow<'a, [u8]>>,
    ) -> Result<Option<Slice<'a>>> {
        let (first, end) = (self.offsets[partitions.start] as usize, self.offsets[partitions.end] as usize);
        if first == end {
            return Ok(None);
        }
        let mut fetch =
            |range: Range<usize>| if range.is_empty() { Ok(Cow::default()) } else { fetch(range) };
        let mut columns = Vec::with_capacity(self.columns.len());
        for &Column { start, packing, heap_start } in &self.columns {
            let word_end = end + usize::from(heap_start.is_some());
            let words = fetch(start + first * packing.width..start + word_end * packing.width)?;
            let heap = match heap_start {
                Some(start) => {
                    fetch(start + packing.word(&words, 0)..start + packing.word(&words, end - first))?
                }
                None => Cow::default(),
            };
            columns.push(SliceColumn { packing, words, heap });
        }
        Ok(Some(Slice { stored_count: end - first, selected: None, columns }))
    }
}

/// Reads slices in full batches, and each batch's columns in the order in which they were written.
pub struct RunReader<'a> {
    slices: &'a [Slice<'a>],
    next_row: usize,
    parts: Vec<(&'a Slice<'a>, Range<usize>)>,
    next_column: usize,
}

impl<'a> RunReader<'a> {
    pub fn new(slices: &'a [Slice<'a>]) -> Self {
        Self { slices, next_row: 0, parts: Vec::new(), next_column: 0 }
    }

    /// Returns the batch's row count. Reading starts after the hashes.
    pub fn next_batch(&mut self) -> Option<usize> {
        self.parts.clear();
        self.next_column = 1;
        let mut row_count = 0;
        while let Some(slice) = self.slices.first().filter(|_| row_count < BATCH_ROWS) {
            let rows = self.next_row..slice.row_count().min(self.next_row + BATCH_ROWS - row_count);
            (row_count, self.next_row) = (row_count + rows.len(), rows.end);
            if rows.end == slice.row_count() {
                (self.slices, self.next_row) = (&self.slices[1..], 0);
            }
            self.parts.extend((!rows.is_empty()).then_some((slice, rows)));
        }
        (row_count > 0).then_some(row_count)
    }

    /// Starts fetching a column: its pieces are too short for the processor to notice them as streams.
    fn prefetch(&self, column: usize) {
        for (slice, rows) in &self.parts {
            let SliceColumn { packing, words, .. } = &slice.columns[column];
            let fetch = |row: usize| prefetch(words.as_ptr().wrapping_add(row * packing.width));
            match &slice.selected {
                _ if packing.width == 0 => {}
                Some(selected) => selected[rows.clone()].iter().for_each(|&row| fetch(row as usize)),
                None => rows.clone().step_by(CACHE_LINE_BYTES / packing.width).for_each(fetch),
            }
        }
    }

    pub fn prefetch_all(&self) {
        (1..self.parts[0].0.columns.len()).for_each(|column| self.prefetch(column));
    }

    pub fn hashes(&mut self) -> [i64; BATCH_ROWS] {
        self.words_at(0)
    }

    pub fn words_at(&mut self, column: usize) -> [i64; BATCH_ROWS] {
        self.prefetch(column);
        self.next_column = column;
        self.words()
    }

    /// Passes over the next column if it is known to be zero, or empty strings, throughout.
    pub fn skip_zeros(&mut self) -> bool {
        let mut packings = self.parts.iter().map(|(slice, _)| slice.columns[self.next_column].packing);
        let is_zero = packings.all(|packing| packing.width == 0 && packing.base == 0);
        self.next_column += usize::from(is_zero);
        is_zero
    }

    pub fn read_words(&mut self, into: &mut [i64; BATCH_ROWS]) {
        vectorized(
            #[inline(always)]
            || {
                let mut position = 0;
                for (slice, rows) in &self.parts {
                    let SliceColumn { packing, words, .. } = &slice.columns[self.next_column];
                    let into = &mut into[position..][..rows.len()];
                    match slice.selected.as_ref().filter(|_| packing.width > 0) {
                        Some(selected) => {
                            for (into, &row) in into.iter_mut().zip(&selected[rows.clone()]) {
                                *into = packing.get(words, row as usize);
                            }
                        }
                        None => packing.read(&words[rows.start * packing.width..], into),
                    }
                    position += rows.len();
                }
            },
        );
        self.next_column += 1;
    }

    pub fn words(&mut self) -> [i64; BATCH_ROWS] {
        let mut words = [0; BATCH_ROWS];
        self.read_words(&mut words);
        words
    }

    pub fn strings(&mut self) -> Vec<&'a [u8]> {
        let (mut strings, mut offsets) = (Vec::with_capacity(BATCH_ROWS), [0; BATCH_ROWS + 1]);
        for (slice, rows) in &self.parts {
            let SliceColumn { packing, words, heap } = &slice.columns[self.next_column];
            let (origin, offsets) = (packing.word(words, 0), &mut offsets[..=rows.len()]);
            if let Some(selected) = &slice.selected {
                let offset = |row: u32| packing.word(words, row as usize) - origin;
                strings.extend(selected[rows.clone()].iter().map(|&row| &heap[offset(row)..offset(row + 1)]));
                continue;
            }
            packing.read(&words[rows.start * packing.width..], offsets);
            strings.extend(
                offsets.windows(2).map(|ends| &heap[ends[0] as usize - origin..ends[1] as usize - origin]),
            );
        }
        self.next_column += 1;
        strings
    }
}
