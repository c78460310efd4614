//! Passes over unencoded words, for the encoder.

use zerocopy::{FromBytes, IntoBytes};

use super::Interval;
use crate::error::Result;
use crate::kernel::{bitmap, lanes, vectorized};
use crate::memory;

/// The least and the greatest of `words`.
pub fn bounds(words: &[i64]) -> (i64, i64) {
    vectorized!(_ => words.iter().fold((i64::MAX, i64::MIN), |(min, max), &word| (min.min(word), max.max(word))))
}

pub fn map(words: &[i64], function: impl Fn(i64) -> i64) -> Result<Vec<i64>> {
    let mut results = memory::copied(words)?;
    let slots = results.as_mut_slice();
    vectorized!(_ => slots.iter_mut().for_each(|word| *word = function(*word)));
    Ok(results)
}

pub fn run_count(words: &[i64]) -> usize {
    let next = words.get(1..).unwrap_or_default();
    vectorized!(_ => words.iter().zip(next).fold(1, |count, (word, next)| count + usize::from(word != next)))
}

pub fn count_outside(words: &[i64], interval: Interval) -> usize {
    vectorized!(_ => words.iter().fold(0, |count, &word| count + usize::from(is_outside(word, interval))))
}

#[inline(always)]
fn is_outside(word: i64, interval: Interval) -> bool {
    word.wrapping_sub(interval.low) as u64 > interval.high.wrapping_sub(interval.low) as u64
}

/// Marks the rows whose word is not in `interval`.
pub fn outside(words: &[i64], interval: Interval) -> Result<Vec<u64>> {
    vectorized!(_ => mark_pairs(words, words, words.len(), |word, _| is_outside(word, interval)))
}

/// Marks the rows that differ from the next.
pub fn run_ends(words: &[i64]) -> Result<Vec<u64>> {
    differences(words, &words[1..], words.len())
}

/// A bitmap of `len` rows that marks where two sequences differ.
pub fn differences(left: &[i64], right: &[i64], len: usize) -> Result<Vec<u64>> {
    vectorized!(_ => mark_pairs(left, right, len, |left, right| left != right))
}

/// The word of each run.
pub fn run_words(words: &[i64]) -> Result<Vec<i64>> {
    run_words_by(words, &run_ends(words)?)
}

pub fn run_words_by(words: &[i64], ends: &[u64]) -> Result<Vec<i64>> {
    let mut runs = marked(words, ends)?;
    memory::push(&mut runs, words[words.len() - 1])?;
    Ok(runs)
}

#[inline(always)]
fn mark_pairs(left: &[i64], right: &[i64], len: usize, test: impl Fn(i64, i64) -> bool) -> Result<Vec<u64>> {
    let mut marks = memory::filled(0, len.div_ceil(64))?;
    for (marks, (left, right)) in marks.iter_mut().zip(left.chunks(64).zip(right.chunks(64))) {
        let mut word = 0;
        for (row, (&left, &right)) in left.iter().zip(right).enumerate() {
            word |= u64::from(test(left, right)) << row;
        }
        *marks = word;
    }
    Ok(marks)
}

/// The words of the marked rows.
pub fn marked(words: &[i64], marks: &[u64]) -> Result<Vec<i64>> {
    let count = bitmap::count(marks);
    if count * 16 < words.len() {
        let mut kept = memory::with_capacity(count + 1)?;
        bitmap::for_each_set(marks, |row| kept.push(words[row]));
        return Ok(kept);
    }
    let mut kept = memory::with_capacity(marks.len() * 64)?;
    kept.extend_from_slice(words);
    kept.resize(marks.len() * 64, 0);
    lanes::compact(<[u64]>::mut_from_bytes(kept.as_mut_bytes()).expect("same layout"), marks);
    kept.truncate(count);
    Ok(kept)
}

/// Gives each marked row the word of the nearest unmarked row before it (at the start: after it), so that
/// it widens no range and breaks no run.
pub fn fill_gaps<T: Copy>(words: &mut [T], gaps: &[u64]) {
    let Some(first) = (0..words.len()).find(|row| gaps[row / 64] >> (row % 64) & 1 == 0) else { return };
    bitmap::for_each_set(gaps, |row| words[row] = words[if row < first { first } else { row - 1 }]);
}

/// Spreads a word over all 64 bits. It steers the encoder's choices, and no reader depends on it.
#[inline(always)]
pub fn mix(word: i64) -> u64 {
    let product = (word as u64 ^ word as u64 >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ product >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

/// At most `count` indexes below `len`, evenly spread but jittered, since data is often periodic.
pub fn sample_rows(len: usize, count: usize) -> impl ExactSizeIterator<Item = usize> {
    let count = count.min(len);
    let stride = len.checked_div(count).unwrap_or(1);
    (0..count).map(move |index| index * len / count + (((mix(index as i64) >> 32) as usize * stride) >> 32))
}
