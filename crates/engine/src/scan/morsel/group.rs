//! The rows of one chunk group that are still in the running.

use std::ops::Range;

use crate::cpu::vectorized;
use crate::vector::{BATCH_ROWS, Bitmap};

pub struct Group {
    pub index: usize,
    pub rows: Range<usize>,
    /// A bitmap for each vector. Left empty while every row is selected and none has to be looked at.
    pub selection: Vec<Bitmap>,
}

impl Group {
    /// A vector's first row within the group, and its length.
    pub fn vector_rows(&self, vector: usize) -> (usize, usize) {
        (vector * BATCH_ROWS, BATCH_ROWS.min(self.rows.len() - vector * BATCH_ROWS))
    }

    pub fn fill_selection(&mut self) {
        if self.selection.is_empty() {
            let vectors = 0..self.rows.len().div_ceil(BATCH_ROWS);
            self.selection = vectors.map(|vector| Bitmap::first(self.vector_rows(vector).1)).collect();
        }
    }

    pub fn selected_count(&self) -> usize {
        if self.selection.is_empty() {
            self.rows.len()
        } else {
            vectorized(
                #[inline(always)]
                || {
                    self.selection
                        .iter()
                        .flat_map(|rows| &rows.0)
                        .fold(0, |count, word| count + word.count_ones() as usize)
                },
            )
        }
    }

    /// Those of the selected rows within the morsel, once the selection is filled.
    pub(super) fn positions(&self) -> impl Iterator<Item = usize> {
        let vectors = self.rows.clone().step_by(BATCH_ROWS).zip(&self.selection);
        vectors.flat_map(|(first, rows)| rows.iter().map(move |row| first + row))
    }

    pub fn is_live(&self) -> bool {
        self.selection.is_empty() || self.selection.iter().any(|rows| !rows.is_empty())
    }

    pub(super) fn hide(&mut self, hidden: &[u64]) {
        let word = |index: usize| u128::from(hidden.get(index).copied().unwrap_or(0));
        let (first, shift) = (self.rows.start / 64, self.rows.start % 64);
        if (first..self.rows.end.div_ceil(64)).any(|index| word(index) != 0) {
            self.fill_selection();
            for (rows, first) in self.selection.iter_mut().zip((first..).step_by(BATCH_ROWS / 64)) {
                *rows -= Bitmap(match hidden.get(first..).and_then(<[u64]>::first_chunk) {
                    Some(words) if shift == 0 => *words,
                    _ => std::array::from_fn(|index| {
                        ((word(first + index + 1) << 64 | word(first + index)) >> shift) as u64
                    }),
                });
            }
        }
    }
}
