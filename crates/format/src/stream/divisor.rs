//! Words that are all a base plus a multiple of one divisor, such as timestamps in whole seconds.

use super::encoder::Encoder;
use super::{Interval, Stream};
use crate::error::{Result, ensure};
use crate::kernel::bitmap::Bitmap;
use crate::kernel::{Lane, lanes, vectorized};
use crate::wire::{self, Reader};

#[derive(Debug)]
pub struct Divisor {
    base: i64,
    divisor: u64,
    quotients: Stream,
}

/// Division without a remainder, as a shift and a multiplication by the odd part's inverse modulo 2^64.
struct ExactDivision {
    shift: u32,
    inverse: u64,
    largest_quotient: u64,
}

impl ExactDivision {
    fn by(divisor: u64) -> Self {
        let shift = divisor.trailing_zeros();
        let odd = divisor >> shift;
        // Each step of Newton's method doubles the number of correct bits, from three.
        let inverse =
            (0..5).fold(odd, |guess, _| guess.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(guess))));
        Self { shift, inverse, largest_quotient: u64::MAX / divisor }
    }

    /// The quotient, or more than `largest_quotient` if there is a remainder.
    #[inline(always)]
    fn divide(&self, dividend: u64) -> u64 {
        dividend.wrapping_mul(self.inverse).rotate_right(self.shift)
    }
}

/// The greatest divisor of every word's distance from `min`; 0 if they are all `min`.
pub fn greatest(words: &[i64], min: i64) -> u64 {
    let mut divisor = 0;
    let mut rest = words;
    while divisor != 1 {
        let next = if divisor == 0 {
            rest.iter().position(|&word| word != min)
        } else {
            first_indivisible(rest, min, &ExactDivision::by(divisor))
        };
        let Some(next) = next else { break };
        let mut distance = rest[next].abs_diff(min);
        while distance != 0 {
            (divisor, distance) = (distance, divisor % distance);
        }
        rest = &rest[next + 1..];
    }
    divisor
}

fn first_indivisible(words: &[i64], min: i64, division: &ExactDivision) -> Option<usize> {
    let indivisible = |word: &i64| division.divide(word.wrapping_sub(min) as u64) > division.largest_quotient;
    vectorized!(_ => {
        for (index, block) in words.chunks(64).enumerate() {
            if block.iter().fold(false, |any, word| any | indivisible(word)) {
                return block.iter().position(indivisible).map(|row| index * 64 + row);
            }
        }
        None
    })
}

pub fn write(encoder: &mut Encoder<'_>, words: &[i64], min: i64, divisor: u64) -> Result<()> {
    let division = ExactDivision::by(divisor);
    let quotients =
        super::analysis::map(words, move |word| division.divide(word.wrapping_sub(min) as u64) as i64)?;
    wire::put_signed(encoder.out, min);
    wire::put_unsigned(encoder.out, divisor);
    encoder.write(&quotients)
}

impl Divisor {
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        let (base, divisor) = (reader.signed()?, reader.unsigned()?);
        ensure(divisor >= 2, "common divisor")?;
        Ok(Self { base, divisor, quotients: Stream::parse(reader, len, depth)? })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        Ok(self.quotients.get(bytes, row)?.wrapping_mul(self.divisor as i64).wrapping_add(self.base))
    }

    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        self.quotients.decode(bytes, start, out)?;
        lanes::multiply_add(out, self.divisor, self.base as u64);
        Ok(())
    }

    pub fn gather<T: Lane>(&self, bytes: &[u8], rows: &[u32], out: &mut [T]) -> Result<()> {
        self.quotients.gather(bytes, rows, out)?;
        lanes::multiply_add(out, self.divisor, self.base as u64);
        Ok(())
    }

    pub fn gather_marked<T: Lane>(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        marks: &Bitmap,
        out: &mut [T],
    ) -> Result<()> {
        self.quotients.gather_marked(bytes, start, len, marks, out)?;
        lanes::multiply_add(out, self.divisor, self.base as u64);
        Ok(())
    }

    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Result<Bitmap> {
        let low = interval.low.max(self.base).abs_diff(self.base).div_ceil(self.divisor);
        let high = interval.high.abs_diff(self.base) / self.divisor;
        if interval.high < self.base || low > high {
            return Ok(crate::kernel::bitmap::EMPTY);
        }
        self.quotients.select(bytes, start, len, Interval { low: low as i64, high: high as i64 })
    }
}
