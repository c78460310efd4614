//! One bloom filter per chunk group, in which a value sets four bits of a single word.
//!
//! A segment's filters are equally long and interleaved word by word, so that a probe of every group
//! reads one short range.

use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::memory;

/// Lets about 3% of absent values through.
const BITS_PER_VALUE: usize = 8;

#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    #[inline(always)]
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(xxh3_64(bytes))
    }

    #[inline(always)]
    pub fn of_word(word: i64) -> Self {
        Self::of_bytes(&word.to_le_bytes())
    }

    #[inline(always)]
    pub fn word_index(self, word_count: usize) -> usize {
        (((self.0 >> 32) * word_count as u64) >> 32) as usize
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (self.0 >> shift & 63))
    }
}

pub struct Filters {
    group_count: usize,
    /// Word `i` of group `g` is at `i * group_count + g`.
    pub words: Vec<u64>,
    filter: Vec<u64>,
}

impl Filters {
    /// Empty filters, each sized for `distinct_count` values.
    pub fn new(group_count: usize, distinct_count: usize) -> Result<Self> {
        let word_count = (distinct_count * BITS_PER_VALUE).div_ceil(64);
        let (words, filter) = (memory::filled(0, word_count * group_count)?, memory::filled(0, word_count)?);
        Ok(Self { group_count, words, filter })
    }

    pub fn word_count(&self) -> usize {
        self.filter.len()
    }

    pub fn fill(&mut self, group: usize, keys: impl Iterator<Item = Key>) {
        let filter = self.filter.as_mut_slice();
        filter.fill(0);
        for key in keys {
            filter[key.word_index(filter.len())] |= key.bits();
        }
        for (stored, word) in self.words[group..].iter_mut().step_by(self.group_count).zip(filter) {
            *stored = *word;
        }
    }
}
