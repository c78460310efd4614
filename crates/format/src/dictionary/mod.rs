//! The distinct values of a segment whose values are bytes. Its chunks hold indexes into them: codes.
//!
//! The parts, in order: byte lengths, character counts, the end of each block, FSST symbols, the blocks.

mod block;
mod distinct;
mod fsst12;
mod fsst12_encoder;
mod fsst8;
mod reader;
mod search;
mod symbols;
mod writer;

use std::ops::Range;

pub use block::Entries;
pub(crate) use distinct::{Distinct, is_nearly_unique};
pub(crate) use reader::BlockReader;
pub(crate) use search::Search;
pub(crate) use writer::write;

use crate::VECTOR_SIZE;
use crate::error::{Result, ensure};
use crate::head::ColumnHead;
use crate::kernel::{Scratch, packing};
use crate::layout::DictionaryHeader;
use crate::value::ColumnKind;

/// A block holds at most a vector of entries.
const MAX_BLOCK_SHIFT: u32 = VECTOR_SIZE.ilog2();

/// Where the parts of a dictionary lie. Their offsets count from `start`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DictionaryLayout {
    /// The offset in the segment.
    pub start: usize,
    pub entry_count: usize,
    pub decoded_size: usize,
    pub block_shift: u32,
    shortest_length: u64,
    length_width: u32,
    char_count_width: u32,
    char_counts: usize,
    pub block_ends: usize,
    symbols: usize,
    blocks: usize,
    size: usize,
}

impl DictionaryLayout {
    pub fn new(header: &DictionaryHeader, start: usize) -> Result<Self> {
        let entry_count = header.entry_count.get() as usize;
        let (length_width, char_count_width) = (header.length_width.into(), header.char_count_width.into());
        let block_shift = u32::from(header.block_shift);
        ensure(length_width <= 32 && char_count_width <= 32 && block_shift <= MAX_BLOCK_SHIFT, "dictionary")?;
        let char_counts = packing::packed_size(entry_count, length_width);
        let block_ends = char_counts + packing::packed_size(entry_count, char_count_width);
        let symbols = block_ends + 4 * entry_count.div_ceil(1usize << block_shift);
        let blocks = symbols + usize::from(header.symbols_size.get());
        Ok(Self {
            start,
            entry_count,
            decoded_size: header.decoded_size.get() as usize,
            block_shift,
            shortest_length: header.shortest_length.get().into(),
            length_width,
            char_count_width,
            char_counts,
            block_ends,
            symbols,
            blocks,
            size: blocks + header.blocks_size.get() as usize,
        })
    }

    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.size
    }

    pub fn block_count(&self) -> usize {
        self.entry_count.div_ceil(1 << self.block_shift)
    }

    fn block_codes(&self, block: usize) -> Range<usize> {
        block << self.block_shift..self.entry_count.min((block + 1) << self.block_shift)
    }

    /// Where the block lies whose end is element `index` of `ends`. If that is the first, it is block 0.
    #[inline]
    fn block_range(&self, ends: &[u8], index: usize) -> Result<Range<usize>> {
        let end_of = |index| self.blocks + packing::get(ends, 32, index) as usize;
        let range = index.checked_sub(1).map_or(self.blocks, end_of)..end_of(index);
        ensure(range.start <= range.end && range.end <= self.size, "dictionary")?;
        Ok(range)
    }
}

#[derive(Debug)]
pub struct Dictionary {
    bytes: Vec<u8>,
    layout: DictionaryLayout,
    search: Search,
    symbols: symbols::Symbols,
    /// Only text has stored character counts.
    is_text: bool,
}

impl Dictionary {
    /// Opens the bytes of [`ColumnHead::dictionary_range`].
    pub fn open(head: &ColumnHead, bytes: Vec<u8>) -> Result<Self> {
        let layout = *head.dictionary_layout();
        ensure(bytes.len() == layout.size, "dictionary")?;
        let symbols = symbols::Symbols::parse(&bytes[layout.symbols..layout.blocks])?;
        Ok(Self {
            bytes,
            layout,
            search: Search::new(head),
            symbols,
            is_text: head.kind() == ColumnKind::Text,
        })
    }

    pub fn len(&self) -> usize {
        self.layout.entry_count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Entries are decoded in aligned blocks of this many, a power of two.
    pub fn block_len(&self) -> usize {
        1 << self.layout.block_shift
    }

    /// Fills `out` with the lengths of the entries from code `first` on.
    pub fn byte_lengths(&self, first: u32, out: &mut [u32]) {
        assert!(first as usize + out.len() <= self.len());
        packing::unpack(
            &self.bytes,
            self.layout.length_width,
            self.layout.shortest_length,
            first as usize,
            out,
        );
    }

    /// Fills `out` with the entries' lengths in characters, if they are UTF-8.
    pub fn char_counts(&self, first: u32, out: &mut [u32]) -> Result<()> {
        assert!(first as usize + out.len() <= self.len());
        match self.layout.char_count_width {
            // A column can become text without a rewrite, as `xml` does.
            _ if !self.is_text => self.count_chars(first, out)?,
            0 => self.byte_lengths(first, out),
            width => packing::unpack(&self.bytes[self.layout.char_counts..], width, 0, first as usize, out),
        }
        Ok(())
    }

    fn count_chars(&self, first: u32, out: &mut [u32]) -> Result<()> {
        let mut entries = Entries::default();
        for (first, out) in (first..).step_by(VECTOR_SIZE).zip(out.chunks_mut(VECTOR_SIZE)) {
            entries.clear();
            self.decode_range(first..first + out.len() as u32, &mut entries)?;
            for (index, count) in out.iter_mut().enumerate() {
                *count = writer::char_count(entries.get(index)) as u32;
            }
        }
        Ok(())
    }

    /// The code of `value`. Unless the dictionary is sorted or `value` empty, this decodes it all.
    pub fn find(&self, value: &[u8]) -> Result<Option<u32>> {
        let mut scratch = Vec::new();
        self.search.find(value, &mut |block, out| self.decode_blocks(block..block + 1, &mut scratch, out))
    }

    /// Appends the entries of consecutive codes. Multiples of [`VECTOR_SIZE`] are the best places to cut.
    pub fn decode_range(&self, codes: Range<u32>, out: &mut Entries) -> Result<()> {
        assert!(codes.end as usize <= self.len());
        let shift = self.layout.block_shift;
        let first = (codes.start as usize).div_ceil(1 << shift);
        let end = if codes.end as usize == self.len() {
            self.layout.block_count()
        } else {
            codes.end as usize >> shift
        };
        if first >= end {
            return self.decode_each(&mut { codes }, out);
        }
        self.decode_each(&mut (codes.start..(first << shift) as u32), out)?;
        out.offsets.try_reserve(codes.len())?;
        if codes.len() == self.len() {
            // Only a hint: the size may be damaged.
            let _ = out.bytes.try_reserve(self.layout.decoded_size + 2 * block::MAX_PREFIX);
        }
        self.decode_blocks(first..end, &mut Vec::new(), out)?;
        self.decode_each(&mut (self.layout.block_codes(end - 1).end as u32..codes.end), out)
    }

    /// Appends the entries of `codes`. A block is decoded again whenever they leave it, so ascending is best.
    pub fn decode_codes(&self, codes: &[u32], out: &mut Entries) -> Result<()> {
        self.decode_each(&mut codes.iter().copied(), out)
    }

    fn decode_each(&self, codes: &mut dyn Iterator<Item = u32>, out: &mut Entries) -> Result<()> {
        if codes.size_hint().1 == Some(0) {
            return Ok(());
        }
        let (mut decoded, mut entries, mut scratch) = (0..0, Entries::default(), Vec::new());
        for code in codes.map(|code| code as usize) {
            if !decoded.contains(&code) {
                ensure(code < self.len(), "dictionary code")?;
                let block = code >> self.layout.block_shift;
                entries.clear();
                self.decode_blocks(block..block + 1, &mut scratch, &mut entries)?;
                decoded = self.layout.block_codes(block);
            }
            out.push(entries.get(code - decoded.start))?;
        }
        Ok(())
    }

    fn decode_blocks(&self, blocks: Range<usize>, scratch: &mut Vec<u8>, out: &mut Entries) -> Result<()> {
        let (layout, mut room) = (&self.layout, Scratch::new());
        let end = layout.block_codes(blocks.end - 1).end;
        for first in (blocks.start << layout.block_shift..end).step_by(VECTOR_SIZE) {
            let lengths = room.zeroed(VECTOR_SIZE.min(end - first));
            self.byte_lengths(first as u32, lengths);
            for (index, lengths) in
                (first >> layout.block_shift..).zip(lengths.chunks(1 << layout.block_shift))
            {
                let range = layout.block_range(&self.bytes[layout.block_ends..], index)?;
                block::decode(&self.bytes[range], lengths, &self.symbols, scratch, out)?;
            }
        }
        Ok(())
    }
}
