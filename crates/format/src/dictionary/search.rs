//! Finds a value in a dictionary, however its blocks are fetched.

use super::Entries;
use crate::error::Result;
use crate::head::ColumnHead;

/// Appends the entries of the block with the given index.
type DecodeBlock<'a> = dyn FnMut(usize, &mut Entries) -> Result<()> + 'a;

#[derive(Clone, Copy, Debug)]
pub struct Search {
    block_count: usize,
    block_shift: u32,
    is_sorted: bool,
    has_empty_entry: bool,
}

impl Search {
    pub fn new(head: &ColumnHead) -> Self {
        let layout = head.dictionary_layout();
        Self {
            block_count: layout.block_count(),
            block_shift: layout.block_shift,
            is_sorted: head.is_sorted(),
            has_empty_entry: head.has_empty_entry(),
        }
    }

    pub fn find(&self, value: &[u8], decode: &mut DecodeBlock<'_>) -> Result<Option<u32>> {
        if value.is_empty() {
            return Ok(self.has_empty_entry.then_some(0));
        }
        if self.is_sorted {
            return self.locate(value, decode).map(|(code, is_equal)| is_equal.then_some(code));
        }
        let mut entries = Entries::default();
        for block in 0..self.block_count {
            entries.clear();
            decode(block, &mut entries)?;
            if let Some(index) = (0..entries.len()).find(|&index| entries.get(index) == value) {
                return Ok(Some(self.code(block, index)));
            }
        }
        Ok(None)
    }

    /// In a sorted dictionary, the code of the first entry not less than `value`, and whether it is equal.
    pub fn locate(&self, value: &[u8], decode: &mut DecodeBlock<'_>) -> Result<(u32, bool)> {
        let (mut blocks, mut code, mut entries) = (0..self.block_count, 0, Entries::default());
        while !blocks.is_empty() {
            let block = blocks.start.midpoint(blocks.end);
            entries.clear();
            decode(block, &mut entries)?;
            let index = crate::partition_point(entries.len(), |index| entries.get(index) < value);
            code = self.code(block, index);
            if index == entries.len() {
                blocks.start = block + 1;
            } else if index == 0 && entries.get(0) != value {
                blocks.end = block;
            } else {
                return Ok((code, entries.get(index) == value));
            }
        }
        Ok((code, false))
    }

    fn code(&self, block: usize, index: usize) -> u32 {
        ((block << self.block_shift) + index) as u32
    }
}
