//! A set of a stripe's rows: those that are dead, or hidden from a snapshot.
//!
//! Invariant: bits at or past `row_count` are zero, so counting works on whole words.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowMask {
    words: Vec<u64>,
    row_count: usize,
}

impl RowMask {
    pub fn new(row_count: usize) -> Self {
        Self { words: vec![0; row_count.div_ceil(64)], row_count }
    }

    /// Reads the stored form, in which row `i` is bit `i % 8` of byte `i / 8`. Missing bytes are zero.
    pub fn from_bytes(bytes: &[u8], row_count: usize) -> Self {
        let mut mask = Self::new(row_count);
        for (word, bytes) in mask.words.iter_mut().zip(bytes.chunks(8)) {
            let mut whole = [0; 8];
            whole[..bytes.len()].copy_from_slice(bytes);
            *word = u64::from_le_bytes(whole);
        }
        if let Some(last) = mask.words.get_mut(row_count / 64) {
            *last &= (1 << (row_count % 64)) - 1;
        }
        mask
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).take(self.row_count.div_ceil(8)).collect()
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn count(&self) -> usize {
        crate::kernel::bitmap::count(&self.words)
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, row: usize) {
        assert!(row < self.row_count);
        self.words[row / 64] |= 1 << (row % 64);
    }

    #[inline]
    pub fn insert_range(&mut self, mut rows: Range<usize>) {
        assert!(rows.end <= self.row_count);
        if rows.len() == 1 {
            return self.insert(rows.start);
        }
        while !rows.is_empty() {
            let count = rows.len().min(64 - rows.start % 64);
            self.words[rows.start / 64] |= u64::MAX >> (64 - count) << (rows.start % 64);
            rows.start += count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_matches_a_loop_and_survives_storage() {
        for row_count in [0, 1, 63, 64, 65, 130] {
            for start in 0..=row_count {
                for end in start..=row_count {
                    let mut mask = RowMask::new(row_count);
                    mask.insert_range(start..end);
                    assert!((0..row_count).all(|row| mask.contains(row) == (start..end).contains(&row)));
                    assert_eq!(mask.count(), end - start);
                    assert_eq!(RowMask::from_bytes(&mask.to_bytes(), row_count), mask);
                }
            }
        }
    }

    #[test]
    fn stored_bits_past_the_last_row_are_ignored() {
        assert_eq!(RowMask::from_bytes(&[0xff; 40], 70).count(), 70);
        assert_eq!(RowMask::from_bytes(&[0b101], 70).words(), [0b101, 0]);
    }
}
