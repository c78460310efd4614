//! Each word as its difference from the one before: by subtraction, or by XOR for the bits of floats.
//!
//! Delta-of-delta is a delta stage whose differences are a delta stage again.

use super::Stream;
use super::encoder::Encoder;
use super::packed::{self, Packed};
use crate::encoding::Encoding;
use crate::error::Result;
use crate::kernel::{Lane, Scratch, lanes};
use crate::memory;
use crate::wire::Reader;

/// Every row at a multiple of this is stored whole, which bounds the work of fetching one row.
const ANCHOR_INTERVAL: usize = 256;

#[derive(Debug)]
pub struct Delta {
    is_xor: bool,
    anchors: Packed,
    /// One per row; those of anchored rows are ignored.
    differences: Stream,
}

#[inline(always)]
pub fn difference(encoding: Encoding, word: i64, previous: i64) -> i64 {
    if encoding == Encoding::Xor { word ^ previous } else { word.wrapping_sub(previous) }
}

/// Appends `words`, of which there are at least two.
pub fn write(encoder: &mut Encoder<'_>, words: &[i64], encoding: Encoding) -> Result<()> {
    let anchors = memory::collect(words.iter().copied().step_by(ANCHOR_INTERVAL))?;
    let (min, max) = super::analysis::bounds(&anchors);
    packed::write(&anchors, min, max, encoder.out)?;
    let rest = words[1..].iter().zip(words).map(|(&word, &previous)| difference(encoding, word, previous));
    let differences = memory::collect([difference(encoding, words[1], words[0])].into_iter().chain(rest))?;
    if encoding == Encoding::DeltaOfDelta {
        encoder.stage(Encoding::Delta, |encoder| write(encoder, &differences, Encoding::Delta))
    } else {
        encoder.write(&differences)
    }
}

impl Delta {
    pub fn parse(reader: &mut Reader<'_>, encoding: Encoding, len: usize, depth: usize) -> Result<Self> {
        let anchors = Packed::parse(reader, len.div_ceil(ANCHOR_INTERVAL))?;
        Ok(Self {
            is_xor: encoding == Encoding::Xor,
            anchors,
            differences: Stream::parse(reader, len, depth)?,
        })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        let mut word = [0u64];
        self.decode(bytes, row, &mut word)?;
        Ok(word[0] as i64)
    }

    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        let skipped = start % ANCHOR_INTERVAL;
        if skipped == 0 {
            return self.decode_from_anchor(bytes, start, out);
        }
        let (head, rest) = out.split_at_mut(out.len().min(ANCHOR_INTERVAL - skipped));
        let mut scratch = Scratch::new();
        let words = scratch.zeroed(skipped + head.len());
        self.decode_from_anchor(bytes, start - skipped, words)?;
        head.copy_from_slice(&words[skipped..]);
        self.decode_from_anchor(bytes, start + head.len(), rest)
    }

    fn decode_from_anchor<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        self.differences.decode(bytes, start, out)?;
        for (index, block) in out.chunks_mut(ANCHOR_INTERVAL).enumerate() {
            let anchor = self.anchors.get(bytes, start / ANCHOR_INTERVAL + index) as u64;
            block[0] = T::truncate(anchor);
            if self.is_xor {
                let mut word = 0;
                for slot in block {
                    word ^= slot.word();
                    *slot = T::truncate(word);
                }
            } else {
                lanes::running_sums(block);
            }
        }
        Ok(())
    }
}
