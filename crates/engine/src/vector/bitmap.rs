//! A set of rows of one batch: a selection, or the rows that are NULL.

use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

use super::BATCH_ROWS;
use crate::cpu::vectorized;

const WORD_COUNT: usize = BATCH_ROWS / 64;

/// Bit `row % 64` of word `row / 64` stands for `row`. `a - b` is the rows of `a` that are not in `b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bitmap(pub [u64; WORD_COUNT]);

impl Bitmap {
    pub const EMPTY: Self = Self([0; WORD_COUNT]);
    pub const FULL: Self = Self([u64::MAX; WORD_COUNT]);

    /// The rows `0..row_count`.
    #[inline]
    pub fn first(row_count: usize) -> Self {
        if row_count >= BATCH_ROWS {
            return Self::FULL;
        }
        let mut bitmap = Self::EMPTY;
        bitmap.0[..row_count / 64].fill(u64::MAX);
        bitmap.0[row_count / 64] = (1 << (row_count % 64)) - 1;
        bitmap
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.0[row / 64] >> (row % 64) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, row: usize) {
        self.0[row / 64] |= 1 << (row % 64);
    }

    #[inline]
    pub fn remove(&mut self, row: usize) {
        self.0[row / 64] &= !(1 << (row % 64));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The rows whose flag is 1. The others' is 0.
    #[inline(always)]
    pub fn of_flags(flags: &[u8; BATCH_ROWS]) -> Self {
        let mut rows = Self::EMPTY;
        for (word, flags) in rows.0.iter_mut().zip(flags.as_chunks::<64>().0) {
            for (index, flags) in flags.as_chunks::<8>().0.iter().enumerate() {
                *word |=
                    (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (index * 8);
            }
        }
        rows
    }

    /// One past the last row.
    #[inline]
    pub fn end(&self) -> usize {
        let last = self.0.iter().rposition(|&word| word != 0);
        last.map_or(0, |index| (index + 1) * 64 - self.0[index].leading_zeros() as usize)
    }

    /// Writes the rows in ascending order, and returns how many.
    pub fn list(&self, into: &mut [u16]) -> usize {
        let into = into.first_chunk_mut::<BATCH_ROWS>().expect("there is room for every row");
        vectorized(
            #[inline(always)]
            || {
                let mut count = 0;
                for (&word, first) in self.0.iter().zip((0..).step_by(64)) {
                    let (mut rest, mut position) = (word, count);
                    if word == u64::MAX {
                        let rows: [u16; 64] = std::array::from_fn(|bit| first + bit as u16);
                        into[count..count + 64].copy_from_slice(&rows);
                        rest = 0;
                    }
                    while rest != 0 {
                        into[position % BATCH_ROWS] = first + rest.trailing_zeros() as u16;
                        (rest, position) = (rest & (rest - 1), position + 1);
                    }
                    count += word.count_ones() as usize;
                }
                count
            },
        )
    }

    /// The least and the greatest value of these rows, of which there must be one.
    #[inline]
    pub fn bounds_of<T: Copy + Ord>(&self, values: &[T; BATCH_ROWS]) -> (T, T) {
        let (end, widen) = (self.end(), |(low, high): (T, T), value: T| (low.min(value), high.max(value)));
        let last = (values[end - 1], values[end - 1]);
        if *self == Self::first(end) {
            vectorized(
                #[inline(always)]
                || values[..end].iter().copied().fold(last, widen),
            )
        } else {
            self.iter().map(|row| values[row]).fold(last, widen)
        }
    }

    /// The rows in ascending order.
    #[inline]
    pub fn iter(&self) -> Rows<'_> {
        Rows { words: &self.0, index: 0, bits: self.0[0] }
    }

    /// The rows of this set that pass `test`.
    #[inline]
    pub fn filter(&self, mut test: impl FnMut(usize) -> bool) -> Self {
        let mut passed = Self::EMPTY;
        for (index, (&word, passed)) in self.0.iter().zip(&mut passed.0).enumerate() {
            let mut bits = word;
            while bits != 0 {
                let bit = bits.trailing_zeros();
                *passed |= u64::from(test(index * 64 + bit as usize)) << bit;
                bits &= bits - 1;
            }
        }
        passed
    }
}

pub struct Rows<'a> {
    words: &'a [u64; WORD_COUNT],
    index: usize,
    bits: u64,
}

impl Iterator for Rows<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.index += 1;
            self.bits = *self.words.get(self.index)?;
        }
        let row = self.index * 64 + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        // The remainder changes nothing, but spares callers a bounds check.
        Some(row % BATCH_ROWS)
    }
}

macro_rules! set_operator {
    ($operator:ident::$method:ident, $assigning:ident::$assign:ident, $combine:expr) => {
        impl $operator for Bitmap {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                let combine: fn(u64, u64) -> u64 = $combine;
                Self(std::array::from_fn(|index| combine(self.0[index], other.0[index])))
            }
        }

        impl $assigning for Bitmap {
            #[inline]
            fn $assign(&mut self, other: Self) {
                *self = self.$method(other);
            }
        }
    };
}

set_operator!(BitAnd::bitand, BitAndAssign::bitand_assign, |a, b| a & b);
set_operator!(BitOr::bitor, BitOrAssign::bitor_assign, |a, b| a | b);
set_operator!(Sub::sub, SubAssign::sub_assign, |a, b| a & !b);
