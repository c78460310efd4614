//! A stream whose exceptional rows are overwritten from a second one. Over a constant, it is "sparse".

use super::analysis;
use super::encoder::Encoder;
use super::positions::{self, Positions};
use super::{Interval, Stream};
use crate::error::Result;
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Lane, Scratch, lanes};
use crate::memory;
use crate::wire::Reader;

#[derive(Debug)]
pub struct Patched {
    exceptions: Positions,
    patches: Stream,
    regular: Stream,
}

/// Appends the rows marked in `exceptions` and their words. The stream of regular rows must follow.
pub fn write_patches(encoder: &mut Encoder<'_>, words: &[i64], exceptions: &[u64]) -> Result<()> {
    positions::write(exceptions, words.len(), encoder.out)?;
    encoder.write(&analysis::marked(words, exceptions)?)
}

/// Appends `words`, with those outside `regular` as patches.
pub fn write(encoder: &mut Encoder<'_>, words: &[i64], regular: Interval) -> Result<()> {
    let exceptions = analysis::outside(words, regular)?;
    write_patches(encoder, words, &exceptions)?;
    if regular.low == regular.high {
        return encoder.write_constant(regular.low);
    }
    let mut words = memory::copied(words)?;
    analysis::fill_gaps(&mut words, &exceptions);
    encoder.write(&words)
}

impl Patched {
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        let exceptions = Positions::parse(reader, len)?;
        let patches = Stream::parse(reader, exceptions.count(), depth)?;
        Ok(Self { exceptions, patches, regular: Stream::parse(reader, len, depth)? })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        match self.exceptions.find(bytes, row) {
            Some(rank) => self.patches.get(bytes, rank),
            None => self.regular.get(bytes, row),
        }
    }

    #[inline(never)]
    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        self.regular.decode(bytes, start, out)?;
        let window = self.exceptions.window(bytes, start, out.len());
        let count = bitmap::count(&window.marks);
        if count > 0 {
            let mut scratch = Scratch::new();
            let patches = scratch.zeroed(count + T::COUNT);
            self.patches.decode(bytes, window.rank, &mut patches[..count])?;
            lanes::patch(out, &window.marks, patches);
        }
        Ok(())
    }

    /// Fills `out` only if the marked rows are exactly the patched ones, and says whether they are.
    /// They are after a filter such as `x <> 0` on a sparse column.
    pub fn gather_patches<T: Lane>(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        marks: &Bitmap,
        out: &mut [T],
    ) -> Result<bool> {
        let window = self.exceptions.window(bytes, start, len);
        let matches = *marks == window.marks;
        if matches {
            self.patches.decode(bytes, window.rank, out)?;
        }
        Ok(matches)
    }

    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Result<Bitmap> {
        if let (Some(regular), Some(patches)) =
            (self.regular.lies_within(interval), self.patches.lies_within(interval))
        {
            return Ok(match (regular, patches) {
                (false, true) => self.exceptions.marks(bytes, start, len),
                (true, false) => bitmap::inverted(&self.exceptions.marks(bytes, start, len), len),
                _ => bitmap::filled(regular, len),
            });
        }
        let regular = self.regular.select(bytes, start, len, interval)?;
        let window = self.exceptions.window(bytes, start, len);
        let patches = self.patches.select(bytes, window.rank, bitmap::count(&window.marks), interval)?;
        let regular = bitmap::combine(&regular, &window.marks, |regular, exceptions| regular & !exceptions);
        if bitmap::is_empty(&patches) {
            return Ok(regular);
        }
        Ok(bitmap::combine(&regular, &bitmap::deposit(&patches, &window.marks), |regular, patches| {
            regular | patches
        }))
    }
}
