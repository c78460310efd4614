//! Run-length encoding. Runs are stored by their last rows, so a row's run is its rank among them.

use super::analysis;
use super::encoder::Encoder;
use super::positions::{self, Positions, Window};
use super::{Interval, Stream};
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

    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Result<Bitmap> {
        let (window, count) = self.window(bytes, start, len);
        let runs = self.words.select(bytes, window.rank, count, interval)?;
        if bitmap::is_empty(&runs) {
            return Ok(runs);
        }
        Ok(bitmap::repeat_over_runs(&runs, &bitmap::delayed(&window.marks, true, len), len))
    }
}
