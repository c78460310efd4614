//! The keys that a build side has, as a bit for each code.
//!
//! With dense codes the set is exact, and with hashed ones it is a bloom filter.

use std::fmt;

use super::coding::{Coding, KeyHasher};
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
        vectorized(
            #[inline(always)]
            || {
                let mut flags = [0u8; BATCH_ROWS];
                if self.is_full() {
                    flags.iter_mut().zip(codes).for_each(|(flag, &code)| *flag = u8::from(code != absent));
                } else {
                    let (bits, (blocks, rest)) = (&self.bits[..], codes.as_chunks::<BLOCK_ROWS>());
                    let (block_flags, rest_flags) = flags.split_at_mut(blocks.len() * BLOCK_ROWS);
                    let mut done = 0;
                    for (codes, flags) in blocks.iter().zip(block_flags.as_chunks_mut().0) {
                        if !test_neighbours(bits, codes, flags) {
                            test_each(&self.bits, codes, flags);
                            // Keys that are not neighbours at first seldom are later.
                            if done == 0 {
                                break;
                            }
                        }
                        done += BLOCK_ROWS;
                    }
                    test_each(&self.bits, &codes[done..block_flags.len()], &mut block_flags[done..]);
                    test_each(&self.bits, rest, rest_flags);
                }
                hits = Bitmap::of_flags(&flags);
            },
        );
        hits
    }

    /// Those of `rows` whose key may be in the set.
    pub(crate) fn filter(&self, key: &Vector, rows: &Bitmap) -> Result<Bitmap, EvalError> {
        let codes = &mut [0; BATCH_ROWS][..rows.end()];
        self.coding.encode(&[key], rows, &mut KeyHasher::default(), codes)?;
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

#[inline(always)]
fn test_each(bits: &[u64], codes: &[u32], flags: &mut [u8]) {
    let last = bits.len().checked_sub(1).expect("there is a bit for absent keys");
    for (flag, &code) in flags.iter_mut().zip(codes) {
        *flag = (bits[(code as usize / 64).min(last)] >> (code % 64)) as u8 & 1;
    }
}

/// Tests codes that lie just after the first, as those of a clustered key do, with one load. False if they do not.
#[inline(always)]
fn test_neighbours(bits: &[u64], codes: &[u32; BLOCK_ROWS], flags: &mut [u8; BLOCK_ROWS]) -> bool {
    let (first, index) = (codes[0], codes[0] as usize / 64);
    let Some(&[low, high]) = bits.get(index..).and_then(<[u64]>::first_chunk) else { return false };
    let window = ((u128::from(high) << 64 | u128::from(low)) >> (first % 64)) as u64;
    let mut all_distances = 0;
    for (flag, code) in flags.iter_mut().zip(codes) {
        let distance = code.wrapping_sub(first);
        all_distances |= distance;
        *flag = (window >> (distance % 64)) as u8 & 1;
    }
    all_distances < 64
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KeySet").field("coding", &self.coding).finish_non_exhaustive()
    }
}
