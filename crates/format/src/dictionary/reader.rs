//! Decodes single blocks of a dictionary that is not in memory, with a few short reads each.

use super::symbols::Symbols;
use super::{DictionaryLayout, Entries, block};
use crate::cursor::SegmentSource;
use crate::error::Result;
use crate::kernel::packing;
use crate::wire;

/// Buffers above this size are freed after use.
const KEPT_SIZE: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct BlockReader {
    symbols: Option<Symbols>,
    lengths: Vec<u32>,
    stored: Vec<u8>,
    scratch: Vec<u8>,
}

impl BlockReader {
    /// Appends the entries of one block. Every call must be for the same segment.
    pub fn read(
        &mut self,
        layout: &DictionaryLayout,
        block: usize,
        source: &mut dyn SegmentSource,
        out: &mut Entries,
    ) -> Result<()> {
        let mut fetch = |range: std::ops::Range<usize>, into: &mut Vec<u8>| {
            into.clear();
            if range.is_empty() {
                return Ok(());
            }
            source.read(layout.start + range.start, wire::put_zeros(into, range.len())?)
        };
        let symbols = match &mut self.symbols {
            Some(symbols) => symbols,
            absent => {
                fetch(layout.symbols..layout.blocks, &mut self.stored)?;
                absent.insert(Symbols::parse(&self.stored)?)
            }
        };

        // Every eighth packed value starts on a byte.
        let (codes, width) = (layout.block_codes(block), layout.length_width);
        let lengths =
            packing::packed_size(codes.start / 8 * 8, width)..packing::packed_size(codes.end, width);
        fetch(lengths, &mut self.stored)?;
        self.lengths.resize(codes.len(), 0);
        packing::unpack(&self.stored, width, layout.shortest_length, codes.start % 8, &mut self.lengths);

        let first_end = block.saturating_sub(1);
        fetch(layout.block_ends + 4 * first_end..layout.block_ends + 4 * (block + 1), &mut self.stored)?;
        fetch(layout.block_range(&self.stored, block - first_end)?, &mut self.stored)?;
        let result = block::decode(&self.stored, &self.lengths, symbols, &mut self.scratch, out);
        if self.stored.capacity() + self.scratch.capacity() > 2 * KEPT_SIZE {
            (self.stored, self.scratch) = (Vec::new(), Vec::new());
        }
        result
    }

    pub fn size_bytes(&self) -> usize {
        let symbols = self.symbols.as_ref().map_or(0, Symbols::size_bytes);
        symbols + 4 * self.lengths.capacity() + self.stored.capacity() + self.scratch.capacity()
    }
}
