//! The keys that a build side has, as a bit for each code.
//!
//! With dense codes the set is exact, and with hashed ones it is a bloom filter.

use std::fmt;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u32x16};
use zerocopy::IntoBytes;

use super::coding::{Coding, KeyReader};
use crate::cpu::vectorized;
use crate::vector::{BATCH_ROWS, Bitmap, EvalError, Scalar, Vector};

const BLOCK_ROWS: usize = 16;

pub struct KeySet {
    pub(super) coding: Coding,
    /// One more than there are codes, and that last bit is clear.
    pub(super) bits: Vec<u64>,
    /// How many bits are set.
    pub(super) len: usize,
    /// Of a single key that is a word.
    pub(super) bounds: Option<(i64, i64)>,
    /// Those of a single key, ascending and distinct, if they are few.
    pub(super) values: Option<Vec<Scalar>>,
}

impl KeySet {
    pub(crate) fn is_exact(&self) -> bool {
        self.coding.is_exact()
    }

    /// Whether every code is taken, and so its own rank.
    pub(super) fn is_full(&self) -> bool {
        self.len == self.coding.code_count() as usize
    }

    pub(crate) fn values(&self) -> Option<&[Scalar]> {
        self.values.as_deref()
    }

    /// The rows whose codes are in the set.
    pub(super) fn test(&self, codes: &[u32]) -> Bitmap {
        let (mut hits, absent) = (Bitmap::EMPTY, self.coding.code_count());
        if !self.is_full()
            && dispatch!(Level::new(), simd => test_clustered(simd, &self.bits, codes, &mut hits))
        {
            return hits;
        }
        let mut flags = [0u8; BATCH_ROWS];
        if !self.is_full() {
            fetch_bytes(&self.bits, codes, &mut flags);
        }
        vectorized(
            #[inline(always)]
            || {
                let pairs = flags.iter_mut().zip(codes);
                if self.is_full() {
                    pairs.for_each(|(flag, &code)| *flag = u8::from(code != absent));
                } else {
                    pairs.for_each(|(flag, &code)| *flag = (u32::from(*flag) >> (code % 8) & 1) as u8);
                }
                Bitmap::of_flags(&flags)
            },
        )
    }

    /// Those of `rows` whose key may be in the set.
    pub(crate) fn filter(&self, key: &Vector, rows: &Bitmap) -> Result<Bitmap, EvalError> {
        let codes = &mut [0; BATCH_ROWS][..rows.end()];
        self.coding.encode(&[key], rows, &mut KeyReader::default(), codes)?;
        Ok(self.test(codes) & *rows)
    }

    /// Whether the set is known to hold all the words of a range, or none.
    pub(crate) fn covers(&self, (low, high): (i64, i64)) -> Option<bool> {
        let (least, greatest) = self.bounds?;
        if high < least || greatest < low {
            return Some(false);
        }
        if !self.is_exact() {
            let values = self.values()?;
            let next = values.partition_point(|value| matches!(*value, Scalar::Word(word) if word < low));
            return matches!(values.get(next), Some(&Scalar::Word(word)) if word > high).then_some(false);
        }
        let is_inside = least <= low && high <= greatest;
        if self.is_full() {
            return is_inside.then_some(true);
        }
        let (first, last) =
            (low.max(least).abs_diff(least) as usize, high.min(greatest).abs_diff(least) as usize);
        let holds_first = self.bits[first / 64] >> (first % 64) & 1 != 0;
        let is_uniform = (first / 64..=last / 64).all(|index| {
            let from = if index == first / 64 { u64::MAX << (first % 64) } else { u64::MAX };
            let to = if index == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            (if holds_first { !self.bits[index] } else { self.bits[index] }) & from & to == 0
        });
        (is_uniform && (is_inside || !holds_first)).then_some(holds_first)
    }
}

/// The byte that has each code's bit. Not vectorized, since gather instructions took nearly twice as long.
#[inline(never)]
fn fetch_bytes(bits: &[u64], codes: &[u32], into: &mut [u8; BATCH_ROWS]) {
    let (bytes, (blocks, rest)) = (bits.as_bytes(), codes.as_chunks::<8>());
    let byte = |code: u32| bytes[code as usize / 8];
    for (into, codes) in into.as_chunks_mut::<8>().0.iter_mut().zip(blocks) {
        into.iter_mut().zip(codes).for_each(|(into, &code)| *into = byte(code));
    }
    into[blocks.len() * 8..].iter_mut().zip(rest).for_each(|(into, &code)| *into = byte(code));
}

/// Tests each block of codes with one load if they lie just after its first, as those of a clustered key do.
/// Gives up, returning false, if too many blocks do not.
#[inline(always)]
fn test_clustered<S: Simd>(simd: S, bits: &[u64], codes: &[u32], hits: &mut Bitmap) -> bool {
    let one_by_one = |codes: &[u32]| {
        codes.iter().rev().fold(0, |found, &code| found << 1 | bits[code as usize / 64] >> (code % 64) & 1)
    };
    let (splat, (blocks, rest)) = (|value| u32x16::splat(simd, value), codes.as_chunks::<BLOCK_ROWS>());
    let mut scattered_count = 0;
    for (block, codes) in blocks.iter().enumerate() {
        let distances = u32x16::from_slice(simd, codes) - splat(codes[0]);
        let found = match bits.get(codes[0] as usize / 64..).and_then(<[u64]>::first_chunk) {
            Some(&[low, high]) if distances.simd_lt(splat(64)).all_true() => {
                let window = ((u128::from(high) << 64 | u128::from(low)) >> (codes[0] % 64)) as u64;
                let halves =
                    distances.simd_lt(splat(32)).select(splat(window as u32), splat((window >> 32) as u32));
                (halves >> (distances & splat(31)) & splat(1)).simd_eq(splat(1)).to_bitmask()
            }
            _ if scattered_count > block / 2 => return false,
            _ => {
                scattered_count += 1;
                one_by_one(codes)
            }
        };
        hits.0[block / 4] |= found << (block % 4 * BLOCK_ROWS);
    }
    if !rest.is_empty() {
        hits.0[blocks.len() / 4] |= one_by_one(rest) << (blocks.len() % 4 * BLOCK_ROWS);
    }
    true
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KeySet").field("len", &self.len).finish_non_exhaustive()
    }
}
