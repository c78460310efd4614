//! A stream is a sequence of 64-bit words, stored as a small tree of encodings.
//!
//! Every stage gives random access, and its children are streams again. A parsed stream holds offsets
//! into its chunk's bytes, which each call is handed. Parsing proves that all offsets lie within those
//! bytes; what depends on the stored values (ranks, codes) is checked as it is used. Calls that take a
//! range of rows take at most one vector.

mod alp;
pub mod analysis;
mod delta;
mod dictionary;
pub mod divisor;
pub mod encoder;
pub mod float;
mod packed;
mod patched;
pub mod peek;
pub mod positions;
mod runs;

use crate::VECTOR_SIZE;
use crate::encoding::Encoding;
use crate::error::{Error, Result, ensure};
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Lane, Scratch, lanes, vectorized};
use crate::wire::Reader;

/// Bounds the recursion, and so the stack, that damaged bytes can cause.
const MAX_DEPTH: usize = 8;

#[derive(Debug)]
pub struct Stream {
    len: usize,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Constant(i64),
    Sequence { first: i64, step: i64 },
    Packed(packed::Packed),
    Patched(Box<patched::Patched>),
    Runs(Box<runs::Runs>),
    Dictionary(Box<dictionary::Dictionary>),
    Divisor(Box<divisor::Divisor>),
    Delta(Box<delta::Delta>),
    Alp(Box<alp::Alp>),
    Split(Box<alp::Split>),
}

/// The words from `low` to `high`, both included.
#[derive(Clone, Copy)]
pub struct Interval {
    pub low: i64,
    pub high: i64,
}

impl Stream {
    pub fn constant(word: i64, len: usize) -> Self {
        Self { len, stage: Stage::Constant(word) }
    }

    /// Parses a stream of `len` words that lies `depth` stages below its chunk.
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        ensure(depth < MAX_DEPTH, "nesting of encodings")?;
        let depth = depth + 1;
        let stage = match Encoding::from_id(reader.byte()?)? {
            Encoding::Constant => Stage::Constant(reader.signed()?),
            Encoding::Sequence => Stage::Sequence { first: reader.signed()?, step: reader.signed()? },
            Encoding::BitPacked => Stage::Packed(packed::Packed::parse(reader, len)?),
            Encoding::Patched | Encoding::Sparse => {
                Stage::Patched(patched::Patched::parse(reader, len, depth)?.into())
            }
            Encoding::RunLength => Stage::Runs(runs::Runs::parse(reader, len, depth)?.into()),
            Encoding::Dictionary => {
                Stage::Dictionary(dictionary::Dictionary::parse(reader, len, depth)?.into())
            }
            Encoding::CommonDivisor => Stage::Divisor(divisor::Divisor::parse(reader, len, depth)?.into()),
            encoding @ (Encoding::Delta | Encoding::DeltaOfDelta | Encoding::Xor) => {
                Stage::Delta(delta::Delta::parse(reader, encoding, len, depth)?.into())
            }
            Encoding::Alp => Stage::Alp(alp::Alp::parse(reader, len, depth)?.into()),
            Encoding::AlpRd => Stage::Split(alp::Split::parse(reader, len, depth)?.into()),
            _ => return Err(Error::Damaged("encoding of a chunk")),
        };
        Ok(Self { len, stage })
    }

    #[inline(always)]
    fn check_rows(&self, start: usize, len: usize) -> Result<()> {
        debug_assert!(len <= VECTOR_SIZE);
        ensure(start + len <= self.len, "row set")
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        self.check_rows(row, 1)?;
        match &self.stage {
            Stage::Constant(word) => Ok(*word),
            Stage::Sequence { first, step } => Ok(first.wrapping_add(step.wrapping_mul(row as i64))),
            Stage::Packed(stage) => Ok(stage.get(bytes, row)),
            Stage::Patched(stage) => stage.get(bytes, row),
            Stage::Runs(stage) => stage.get(bytes, row),
            Stage::Dictionary(stage) => stage.get(bytes, row),
            Stage::Divisor(stage) => stage.get(bytes, row),
            Stage::Delta(stage) => stage.get(bytes, row),
            Stage::Alp(stage) => stage.get(bytes, row),
            Stage::Split(stage) => stage.get(bytes, row),
        }
    }

    /// Fills `out` with the low bits of the words from `start` on.
    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        self.check_rows(start, out.len())?;
        if out.is_empty() {
            return Ok(());
        }
        match &self.stage {
            Stage::Constant(word) => lanes::fill(out, T::truncate(*word as u64)),
            &Stage::Sequence { step, .. } => {
                let mut word = self.get(bytes, start)?;
                vectorized!(_ => {
                    for slot in out {
                        *slot = T::truncate(word as u64);
                        word = word.wrapping_add(step);
                    }
                });
            }
            Stage::Packed(stage) => stage.decode(bytes, start, out),
            Stage::Patched(stage) => stage.decode(bytes, start, out)?,
            Stage::Runs(stage) => stage.decode(bytes, start, out)?,
            Stage::Dictionary(stage) => stage.decode(bytes, start, out)?,
            Stage::Divisor(stage) => stage.decode(bytes, start, out)?,
            Stage::Delta(stage) => stage.decode(bytes, start, out)?,
            Stage::Alp(stage) => stage.decode(bytes, start, out)?,
            Stage::Split(stage) => stage.decode(bytes, start, out)?,
        }
        Ok(())
    }

    /// Whether fetching `count` rows one by one beats decoding the `span` rows that they lie among.
    fn prefers_gather(&self, count: usize, span: usize) -> bool {
        match &self.stage {
            Stage::Constant(_) => true,
            Stage::Packed(_) | Stage::Divisor(_) => count * 8 <= span,
            Stage::Dictionary(_) => count * 2 <= span,
            Stage::Delta(_) => count <= 2,
            _ => count * 64 <= span + 128,
        }
    }

    /// Fills `out` with the words at `rows`, which ascend and lie within a vector's length of the first.
    pub fn gather<T: Lane>(&self, bytes: &[u8], rows: &[u32], out: &mut [T]) -> Result<()> {
        let (Some(&first), Some(&last)) = (rows.first(), rows.last()) else { return Ok(()) };
        let (start, span) = (first as usize, (last - first) as usize + 1);
        self.check_rows(start, span)?;
        if !self.prefers_gather(rows.len(), span) {
            return self.decode_and_pick(bytes, rows, out);
        }
        match &self.stage {
            Stage::Constant(word) => lanes::fill(out, T::truncate(*word as u64)),
            Stage::Packed(stage) => stage.gather(bytes, rows, out),
            Stage::Dictionary(stage) => stage.gather(bytes, rows, out)?,
            Stage::Divisor(stage) => stage.gather(bytes, rows, out)?,
            _ => {
                for (slot, &row) in out.iter_mut().zip(rows) {
                    *slot = T::truncate(self.get(bytes, row as usize)? as u64);
                }
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn decode_and_pick<T: Lane>(&self, bytes: &[u8], rows: &[u32], out: &mut [T]) -> Result<()> {
        let start = rows[0] as usize;
        // Whole SIMD registers decode faster than a ragged end.
        let span = (rows[rows.len() - 1] as usize + 1 - start).next_multiple_of(64).min(self.len - start);
        let mut scratch = Scratch::new();
        let words = scratch.zeroed(span);
        self.decode(bytes, start, words)?;
        for (slot, &row) in out.iter_mut().zip(rows) {
            *slot = words[row as usize - start];
        }
        Ok(())
    }

    /// Puts the words of the marked rows of `start..start + len` at the front of `out`, and counts them.
    pub fn gather_marked<T: Lane>(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        marks: &Bitmap,
        out: &mut [T],
    ) -> Result<usize> {
        self.check_rows(start, len)?;
        let count = bitmap::count(marks);
        let out = &mut out[..count];
        match &self.stage {
            _ if count == len || count == 0 => self.decode(bytes, start, out)?,
            Stage::Constant(_) => self.decode(bytes, start, out)?,
            Stage::Dictionary(stage) => stage.gather_marked(bytes, start, len, marks, out)?,
            Stage::Divisor(stage) => stage.gather_marked(bytes, start, len, marks, out)?,
            Stage::Patched(stage) if stage.gather_patches(bytes, start, len, marks, out)? => {}
            // Listing the rows costs as much again as fetching them.
            _ if self.prefers_gather(2 * count, len) => {
                let mut scratch = Scratch::new();
                let rows = scratch.zeroed(count + 4);
                bitmap::list_sparse(marks, start as u32, rows);
                self.gather(bytes, &rows[..count], out)?;
            }
            _ => {
                let mut scratch = Scratch::new();
                let words = scratch.zeroed(len.next_multiple_of(64));
                self.decode(bytes, start, &mut words[..len])?;
                lanes::compact(words, &marks[..len.div_ceil(64)]);
                out.copy_from_slice(&words[..count]);
            }
        }
        Ok(count)
    }

    /// Marks the rows of `start..start + len` whose word lies in `interval`.
    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Result<Bitmap> {
        self.check_rows(start, len)?;
        if len == 0 || interval.low > interval.high {
            return Ok(bitmap::EMPTY);
        }
        match &self.stage {
            Stage::Constant(word) => Ok(bitmap::filled((interval.low..=interval.high).contains(word), len)),
            Stage::Packed(stage) => Ok(stage.select(bytes, start, len, interval)),
            Stage::Patched(stage) => stage.select(bytes, start, len, interval),
            Stage::Runs(stage) => stage.select(bytes, start, len, interval),
            Stage::Dictionary(stage) => stage.select(bytes, start, len, interval),
            Stage::Divisor(stage) => stage.select(bytes, start, len, interval),
            _ => self.decode_and_select(bytes, start, len, interval),
        }
    }

    /// Whether every word lies in `interval` or none does, if that is plain without looking at them.
    #[inline]
    fn lies_within(&self, interval: Interval) -> Option<bool> {
        match &self.stage {
            Stage::Constant(word) => Some((interval.low..=interval.high).contains(word)),
            Stage::Packed(stage) => stage.offsets_within(interval).err(),
            Stage::Runs(stage) => stage.words.lies_within(interval),
            _ => None,
        }
    }

    #[inline(never)]
    fn decode_and_select(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        interval: Interval,
    ) -> Result<Bitmap> {
        let mut scratch = Scratch::<u64>::new();
        let words = scratch.zeroed(len.next_multiple_of(64));
        self.decode(bytes, start, &mut words[..len])?;
        lanes::multiply_add(words, 1, interval.low.wrapping_neg() as u64);
        Ok(lanes::at_most(words, interval.high.wrapping_sub(interval.low) as u64, len))
    }
}
