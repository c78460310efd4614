//! The shapes of loop that kernels share.
//!
//! A *block* loop works on all 64 rows of each block that has a selected row, without branches, so that the
//! compiler vectorizes it. Its body therefore sees arbitrary words and must not panic on any.

use super::Words;
use crate::cpu::vectorized;
use crate::vector::{BATCH_ROWS, Bitmap};

/// The rows that pass `test`, by a block loop.
#[inline(always)]
fn mask_blocks(rows: &Bitmap, mut test: impl FnMut(usize) -> bool) -> Bitmap {
    let mut passed = Bitmap::EMPTY;
    for block in 0..BATCH_ROWS / 64 {
        if rows.0[block] != 0 {
            let mut bits = 0;
            for bit in 0..64 {
                bits |= u64::from(test(block * 64 + bit)) << bit;
            }
            passed.0[block] = bits & rows.0[block];
        }
    }
    passed
}

/// The rows whose pair of words passes `test`, by a block loop.
#[inline(never)]
pub fn test_blocks(
    [left, right]: [&Words; 2],
    rows: &Bitmap,
    test: impl Fn(i64, i64) -> bool + Copy,
) -> Bitmap {
    vectorized(
        #[inline(always)]
        move || mask_blocks(rows, move |row| test(left[row], right[row])),
    )
}

/// A block loop whose body gives a result, and whether it is valid. Returns the rows for which it is not.
#[inline(never)]
pub fn map_blocks(
    [left, right]: [&Words; 2],
    rows: &Bitmap,
    out: &mut Words,
    compute: impl Fn(i64, i64) -> (i64, bool) + Copy,
) -> Bitmap {
    vectorized(
        #[inline(always)]
        move || rewrite_blocks(rows, out, move |row, _| compute(left[row], right[row])),
    )
}

/// As [`map_blocks`], with the first argument's words replaced by the results.
#[inline(never)]
pub fn update_blocks(
    words: &mut Words,
    other: &Words,
    rows: &Bitmap,
    compute: impl Fn(i64, i64) -> (i64, bool) + Copy,
) -> Bitmap {
    vectorized(
        #[inline(always)]
        move || rewrite_blocks(rows, words, move |row, word| compute(word, other[row])),
    )
}

#[inline(always)]
fn rewrite_blocks(rows: &Bitmap, words: &mut Words, compute: impl Fn(usize, i64) -> (i64, bool)) -> Bitmap {
    let mut declined = Bitmap::EMPTY;
    for (block, words) in words.as_chunks_mut::<64>().0.iter_mut().enumerate() {
        if rows.0[block] == 0 {
            continue;
        }
        let mut bits = 0;
        for (bit, word) in words.iter_mut().enumerate() {
            let (result, valid) = compute(block * 64 + bit, *word);
            *word = result;
            bits |= u64::from(!valid) << bit;
        }
        declined.0[block] = bits & rows.0[block];
    }
    declined
}

/// A loop over just the selected rows. Returns those for which `compute` gives nothing.
#[inline]
pub fn map_rows(rows: &Bitmap, out: &mut Words, mut compute: impl FnMut(usize) -> Option<i64>) -> Bitmap {
    let mut declined = Bitmap::EMPTY;
    for row in rows.iter() {
        match compute(row) {
            Some(word) => out[row] = word,
            None => declined.insert(row),
        }
    }
    declined
}

/// Visits the selected rows, and also the others of a block where that is faster than skipping them.
#[inline]
pub fn for_rows_or_blocks(rows: &Bitmap, mut visit: impl FnMut(usize)) {
    for (block, &word) in rows.0.iter().enumerate() {
        if word.count_ones() > 32 {
            (0..64).for_each(|bit| visit(block * 64 + bit));
            continue;
        }
        let mut bits = word;
        while bits != 0 {
            visit(block * 64 + bits.trailing_zeros() as usize % 64);
            bits &= bits - 1;
        }
    }
}

/// The rows whose code has `flag` set in `flags`, which must not be empty.
pub fn look_up_flag(codes: &[u32; BATCH_ROWS], flags: &[u8], flag: u8, rows: &Bitmap) -> Bitmap {
    if rows.is_empty() {
        return Bitmap::EMPTY;
    }
    let mut found = [0; BATCH_ROWS];
    let last = flags.len() - 1;
    for_rows_or_blocks(rows, |row| found[row] = flags[last.min(codes[row] as usize)]);
    found.iter_mut().for_each(|flags| *flags = u8::from(*flags & flag != 0));
    Bitmap::of_flags(&found) & *rows
}

pub fn nonzero(words: &Words, rows: &Bitmap) -> Bitmap {
    test_blocks([words; 2], rows, |word, _| word != 0)
}

/// Writes 1 for each row in the set and 0 for the others.
pub fn expand_bits(rows: &Bitmap, out: &mut Words) {
    out.fill(0);
    blend(&[1; BATCH_ROWS], rows, out);
}

/// Copies the values of `rows`.
pub fn blend<T: Copy>(from: &[T; BATCH_ROWS], rows: &Bitmap, out: &mut [T; BATCH_ROWS]) {
    vectorized(
        #[inline(always)]
        move || {
            let blocks = out.as_chunks_mut::<64>().0.iter_mut().zip(from.as_chunks::<64>().0).zip(rows.0);
            for ((out, from), bits) in blocks.filter(|&(_, bits)| bits != 0) {
                for bit in 0..64 {
                    out[bit] = std::hint::select_unpredictable(bits >> bit & 1 != 0, from[bit], out[bit]);
                }
            }
        },
    );
}

/// Below this magnitude, [`whole_to_word`] is exact, and so is a quotient of doubles once rounded to a whole.
pub const EXACT_LIMIT: u64 = 1 << 51;

/// A whole number as an integer. Unlike `as`, this need not saturate, so it vectorizes.
#[inline(always)]
pub fn whole_to_word(whole: f64) -> i64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    ((whole + SHIFT).to_bits() as i64).wrapping_sub(SHIFT.to_bits() as i64)
}

/// The product, and whether it surely did not overflow.
#[inline(always)]
pub fn multiply(left: i64, right: i64) -> (i64, bool) {
    (left.wrapping_mul(right), (left as f64 * right as f64).abs() < 9.2e18)
}

#[inline(always)]
pub fn add(left: i64, right: i64) -> (i64, bool) {
    let sum = left.wrapping_add(right);
    (sum, (left ^ sum) & (right ^ sum) >= 0)
}

#[inline(always)]
pub fn subtract(left: i64, right: i64) -> (i64, bool) {
    let difference = left.wrapping_sub(right);
    (difference, (left ^ right) & (left ^ difference) >= 0)
}
