//! A stripe's dictionary, decoded as far as it is asked for.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use pgcolumnar_format::{self as format, ColumnHead, Entries};

use crate::scheduler::lock;
use crate::vector::DictionarySource;

const ABSENT: u32 = u32::MAX;
const LEAST_BULKY_BYTES: usize = 1 << 20;

pub struct CompressedEntries {
    dictionary: Arc<format::Dictionary>,
    is_sorted: bool,
    is_bulky: bool,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    /// Where each block starts among `entries`.
    starts: Vec<u32>,
    entries: Entries,
    /// The block decoded last. While each has come after the one before, no other is kept.
    last: Option<usize>,
    keeps_all: bool,
}

impl CompressedEntries {
    pub fn new(dictionary: Arc<format::Dictionary>, head: &ColumnHead) -> Self {
        let is_bulky = head.decoded_size() >= LEAST_BULKY_BYTES && head.is_nearly_unique();
        Self { dictionary, is_sorted: head.is_sorted(), is_bulky, blocks: Mutex::default() }
    }
}

type FormatResult<T> = std::result::Result<T, format::Error>;

impl DictionarySource for CompressedEntries {
    fn decode_range(&self, codes: Range<u32>, into: &mut Entries) -> FormatResult<()> {
        self.dictionary.decode_range(codes, into)
    }

    fn decode_codes(&self, codes: &[u32], into: &mut Entries) -> FormatResult<()> {
        let Blocks { starts, entries, last, keeps_all } = &mut *lock(&self.blocks);
        // Decoding one entry costs as much as decoding its block, so the block is kept.
        let (len, block_len) = (self.dictionary.len() as u32, self.dictionary.block_len() as u32);
        starts.resize(len.div_ceil(block_len) as usize, ABSENT);
        for &code in codes {
            let (block, first) = ((code >> block_len.ilog2()) as usize, code & !(block_len - 1));
            if starts[block] == ABSENT {
                *keeps_all |= Some(block) < *last;
                if let Some(passed) = last.replace(block).filter(|_| !*keeps_all) {
                    starts[passed] = ABSENT;
                    entries.clear();
                }
                let end = entries.len() as u32;
                self.dictionary.decode_range(first..len.min(first + block_len), entries)?;
                starts[block] = end;
            }
            into.push(entries.get((starts[block] + code - first) as usize))
                .or(Err(format::Error::OutOfMemory))?;
        }
        Ok(())
    }

    fn decode_once(&self, codes: &[u32], into: &mut Entries) -> FormatResult<()> {
        self.dictionary.decode_codes(codes, into)
    }

    fn is_bulky(&self) -> bool {
        self.is_bulky
    }

    fn lengths(&self, characters: bool, into: &mut [u32]) -> FormatResult<()> {
        if characters {
            self.dictionary.char_counts(0, into)?;
        } else {
            self.dictionary.byte_lengths(0, into);
        }
        Ok(())
    }

    fn find(&self, entry: &[u8]) -> FormatResult<Option<u32>> {
        self.dictionary.find(entry)
    }

    fn is_sorted(&self) -> bool {
        self.is_sorted
    }
}
