//! A row at a time, in any order, reading only the parts of a segment that those rows need.

use crate::chunk::Chunk;
use crate::dictionary::{BlockReader, Entries};
use crate::error::{Error, Result, ensure};
use crate::head::{ColumnHead, Representation};
use crate::stream::peek::peek;
use crate::value::Value;
use crate::{VECTOR_SIZE, numeric, wire};

/// After this many consecutive rows, a scan is assumed and whole vectors are decoded.
const SCAN_STREAK: usize = 4;
/// From this size on, a few short reads cost less than reading and keeping a chunk for one row.
const MIN_PEEKED_SIZE: usize = 12 << 10;
/// A cursor that has fetched this many scattered rows per chunk is busy enough for keeping them to pay.
const PEEKS_PER_CHUNK: usize = 16;
/// Decoded entries are dropped above these sizes. A scan returns to a sorted dictionary's blocks again
/// and again, but passes through the blocks of one in row order.
const MAX_SORTED_ENTRIES_SIZE: usize = 40 << 20;
const MAX_UNSORTED_ENTRIES_SIZE: usize = 1 << 20;

/// Where the bytes of a segment come from.
pub trait SegmentSource {
    /// Fills `into` from `offset` in the segment. A damaged head can ask for bytes past the segment's end.
    fn read(&mut self, offset: usize, into: &mut [u8]) -> Result<()>;
}

impl SegmentSource for &[u8] {
    fn read(&mut self, offset: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(self.get(offset..offset + into.len()).ok_or(Error::Damaged("column length"))?);
        Ok(())
    }
}

#[derive(Debug)]
pub struct ColumnCursor {
    head: ColumnHead,
    /// By group; empty until one is read.
    chunks: Vec<Option<Box<Chunk<'static>>>>,
    chunks_size: usize,
    next_row: usize,
    streak: usize,
    peeks_left: usize,
    /// The words and NULLs of the rows from `vector_start` on, during a scan.
    vector: Vec<i64>,
    vector_nulls: [u64; VECTOR_SIZE / 64],
    vector_start: usize,
    entries: Option<Box<EntryCache>>,
    payload: Vec<u8>,
}

impl ColumnCursor {
    pub fn new(head: ColumnHead) -> Self {
        Self {
            peeks_left: PEEKS_PER_CHUNK * head.group_count(),
            head,
            chunks: Vec::new(),
            chunks_size: 0,
            next_row: 0,
            streak: 0,
            vector: Vec::new(),
            vector_nulls: [0; _],
            vector_start: 0,
            entries: None,
            payload: Vec::new(),
        }
    }

    pub fn head(&self) -> &ColumnHead {
        &self.head
    }

    /// The memory that this holds, its head included.
    pub fn size_bytes(&self) -> usize {
        let entries = self.entries.as_ref().map_or(0, |entries| entries.size_bytes());
        self.head.size_bytes()
            + self.chunks_size
            + 8 * (self.chunks.capacity() + self.vector.capacity())
            + entries
    }

    /// Frees everything but the head.
    pub fn trim(&mut self) {
        (self.chunks, self.chunks_size, self.vector, self.entries) = (Vec::new(), 0, Vec::new(), None);
    }

    #[inline]
    pub fn value(&mut self, row: usize, source: &mut dyn SegmentSource) -> Result<Value<'_>> {
        let index = row.wrapping_sub(self.vector_start);
        let word = match self.vector.get(index) {
            Some(&word) => (self.vector_nulls[index / 64] >> (index % 64) & 1 == 0).then_some(word),
            None => self.fetch_word(row, source)?,
        };
        match word {
            None => Ok(Value::Null),
            Some(word) if self.head.kind().is_word() => Ok(Value::Word(word)),
            Some(word) => self.bytes_of(word, row, source).map(Value::Bytes),
        }
    }

    fn fetch_word(&mut self, row: usize, source: &mut dyn SegmentSource) -> Result<Option<i64>> {
        ensure(row < self.head.row_count(), "row count")?;
        // A scan may pass over a few dead or filtered rows.
        self.streak = if row.wrapping_sub(self.next_row) < 16 { self.streak + 1 } else { 0 };
        self.next_row = row + 1;
        let (group, start) = (row / self.head.group_row_count(), row % self.head.group_row_count());
        let is_scan = self.streak >= SCAN_STREAK;
        if self.chunks.get(group).is_none_or(Option::is_none) {
            if is_scan {
                self.chunks.clear();
                self.chunks_size = 0;
            } else if let Some(word) = self.peek(group, start, source)? {
                return Ok(Some(word));
            }
            self.load_chunk(group, source)?;
        }
        let chunk = self.chunks[group].as_ref().expect("the chunk is loaded");
        if !is_scan {
            return if chunk.is_null(start) { Ok(None) } else { chunk.get(start).map(Some) };
        }
        let len = (VECTOR_SIZE - start % VECTOR_SIZE).min(chunk.row_count() - start);
        // Taken, so that an error leaves no half-decoded vector behind.
        let mut vector = std::mem::take(&mut self.vector);
        vector.clear();
        vector.try_reserve_exact(len)?;
        vector.resize(len, 0);
        chunk.decode(start, &mut vector)?;
        chunk.nulls(start, len, &mut self.vector_nulls);
        (self.vector, self.vector_start, self.next_row) = (vector, row, row + len);
        Ok((self.vector_nulls[0] & 1 == 0).then_some(self.vector[0]))
    }

    fn peek(&mut self, group: usize, row: usize, source: &mut dyn SegmentSource) -> Result<Option<i64>> {
        let (range, has_nulls) = (self.head.chunk_range(group), self.head.record(group).null_count.get() > 0);
        if range.len() < MIN_PEEKED_SIZE || has_nulls || self.peeks_left == 0 {
            return Ok(None);
        }
        self.peeks_left -= 1;
        let word = peek(source, range, self.head.group_rows(group).len(), row)?;
        let is_code = self.head.representation() == Representation::Dictionary;
        ensure(
            word.is_none_or(|word| !is_code || (word as usize) < self.head.entry_count()),
            "dictionary code",
        )?;
        Ok(word)
    }

    fn load_chunk(&mut self, group: usize, source: &mut dyn SegmentSource) -> Result<()> {
        let (range, mut bytes) = (self.head.chunk_range(group), Vec::new());
        if !range.is_empty() {
            // A damaged head must not cause a huge allocation.
            if range.len() > 1 << 20 {
                source.read(range.end - 1, &mut [0])?;
            }
            source.read(range.start, wire::put_zeros(&mut bytes, range.len())?)?;
        }
        let chunk = Chunk::open(&self.head, group, bytes)?;
        self.chunks.try_reserve_exact(self.head.group_count() - self.chunks.len())?;
        self.chunks.resize_with(self.head.group_count(), || None);
        self.chunks_size += size_of::<Chunk<'_>>() + chunk.size_bytes();
        self.chunks[group] = Some(chunk.into());
        Ok(())
    }

    fn bytes_of(&mut self, word: i64, row: usize, source: &mut dyn SegmentSource) -> Result<&[u8]> {
        let Representation::Decimal { scale, wide, uniform_scale } = self.head.representation() else {
            if word == 0 && self.head.has_empty_entry() {
                return Ok(&[]);
            }
            return self.entries.get_or_insert_default().get(&self.head, word as usize, source);
        };
        let (mut value, mut display_scale) = (word.into(), scale);
        if wide || !uniform_scale {
            let (group, start) = (row / self.head.group_row_count(), row % self.head.group_row_count());
            if self.chunks.get(group).is_none_or(Option::is_none) {
                self.load_chunk(group, source)?;
            }
            (value, display_scale) =
                self.chunks[group].as_ref().expect("the chunk is loaded").get_decimal(start)?;
            value /= numeric::POWERS_OF_TEN[usize::from(scale - display_scale)];
        }
        self.payload.clear();
        numeric::write(value, display_scale, &mut self.payload);
        Ok(&self.payload)
    }
}

/// The dictionary blocks decoded so far.
#[derive(Debug, Default)]
struct EntryCache {
    reader: BlockReader,
    entries: Entries,
    /// For each block, 1 more than the index of its first entry in `entries`, or 0.
    places: Vec<u32>,
}

impl EntryCache {
    #[inline]
    fn get(&mut self, head: &ColumnHead, code: usize, source: &mut dyn SegmentSource) -> Result<&[u8]> {
        let shift = head.dictionary_layout().block_shift;
        if self.places.get(code >> shift).is_none_or(|&place| place == 0) {
            self.load(head, code >> shift, source)?;
        }
        Ok(self.entries.get(self.places[code >> shift] as usize - 1 + code % (1 << shift)))
    }

    fn load(&mut self, head: &ColumnHead, block: usize, source: &mut dyn SegmentSource) -> Result<()> {
        let layout = head.dictionary_layout();
        ensure(block < layout.block_count(), "dictionary code")?;
        // Taken, so that an error, or an unwinding `source`, leaves the cache empty.
        let mut places = std::mem::take(&mut self.places);
        let limit = if head.is_sorted() { MAX_SORTED_ENTRIES_SIZE } else { MAX_UNSORTED_ENTRIES_SIZE };
        if places.is_empty() || self.entries.bytes.len() > limit {
            places.clear();
            places.try_reserve_exact(layout.block_count())?;
            places.resize(layout.block_count(), 0);
            self.entries.clear();
            self.entries.bytes.shrink_to(2 * limit);
        }
        places[block] = self.entries.len() as u32 + 1;
        self.reader.read(layout, block, source, &mut self.entries)?;
        self.places = places;
        Ok(())
    }

    fn size_bytes(&self) -> usize {
        self.reader.size_bytes() + self.entries.size_bytes() + 4 * self.places.capacity()
    }
}
