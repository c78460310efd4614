//! Run-length encoding. Runs are stored by their last rows, so a row's run is its rank among them.

use super::analysis;
use super::encoder::Encoder;
use super::positions::{self, Positions, Window};
use super::{Interval, Shape, Stream};
use crate::error::Result;
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Lane, Scratch, lanes};
use crate::wire::Reader;

#[derive(Debug)]
pub struct Runs {
    /// The last row of every run but the final one.
    ends: Positions,
    pub(super) words: Stream,
}

pub fn write(encoder: &mut Encoder<'_>, words: &[i64]) -> Result<()> {
    let ends = analysis::run_ends(words)?;
    positions::write(&ends, words.len(), encoder.out)?;
    encoder.write(&analysis::run_words_by(words, &ends)?)
}

impl Runs {
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        let ends = Positions::parse(reader, len)?;
        Ok(Self { words: Stream::parse(reader, ends.count() + 1, depth)?, ends })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        self.words.get(bytes, self.ends.rank(bytes, row))
    }

    /// The ends within a vector, but for its last row, and the number of runs that the vector touches.
    fn window(&self, bytes: &[u8], start: usize, len: usize) -> (Window, usize) {
        let window = self.ends.window(bytes, start, len.saturating_sub(1));
        let count = bitmap::count(&window.marks) + 1;
        (window, count)
    }

    #[inline(never)]
    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        let (window, count) = self.window(bytes, start, out.len());
        let mut scratch = Scratch::new();
        let runs = scratch.zeroed(count + T::COUNT);
        self.words.decode(bytes, window.rank, &mut runs[..count])?;
        lanes::repeat_runs(out, &window.marks, runs);
        Ok(())
    }

    /// Fills `out` only if the marked rows are exactly the first of each run, and says whether they are.
    pub fn gather_run_starts<T: Lane>(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        marks: &Bitmap,
        out: &mut [T],
    ) -> Result<bool> {
        let window = self.ends.window(bytes, start, len - 1);
        let matches = *marks == bitmap::delayed(&window.marks, true, len);
        if matches {
            self.words.decode(bytes, window.rank, out)?;
        }
        Ok(matches)
    }

    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Result<Bitmap> {
        let (window, count) = self.window(bytes, start, len);
        let runs = self.words.select(bytes, window.rank, count, interval)?;
        if bitmap::is_empty(&runs) {
            return Ok(runs);
        }
        Ok(bitmap::repeat_over_runs(&runs, &bitmap::delayed(&window.marks, true, len), len))
    }

    pub fn shape(&self) -> Shape {
        Shape::Runs { run_count: self.ends.count() + 1 }
    }

    pub fn run_starts(&self, bytes: &[u8], start: usize, len: usize) -> Bitmap {
        bitmap::delayed(&self.ends.marks(bytes, start, len), true, len)
    }
}
