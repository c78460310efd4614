//! The two stages of ALP (Afroozeh, Kuffó and Boncz, 2023) that turn integers back into floats' bits.

use super::Stream;
use crate::error::{Result, ensure};
use crate::kernel::{Lane, Scratch, vectorized};
use crate::wire::Reader;

pub const MAX_EXPONENT: u8 = 18;
const POWERS: [f64; 19] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18];
const INVERSE_POWERS: [f64; 19] = [
    1e0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15,
    1e-16, 1e-17, 1e-18,
];
/// 1.5 * 2^52. Adding it leaves an integer below 2^51 in the low bits of a double, which converts
/// between the two on SIMD levels that have no instruction for it.
const MAGIC: f64 = 6_755_399_441_055_744.0;

/// A float is `digits * 10^factor * 10^-exponent`, computed in double precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaling {
    pub is_single: bool,
    pub exponent: u8,
    pub factor: u8,
}

impl Scaling {
    /// The digits nearest to the float with these bits. They are exact if [`Self::word`] gives it back.
    #[inline(always)]
    pub fn digits(self, word: i64) -> i64 {
        let value = crate::statistics::float_of(word, self.is_single);
        let scaled = value * POWERS[self.exponent as usize] * INVERSE_POWERS[self.factor as usize];
        let in_range = if scaled.abs() < MAGIC / 4.0 { scaled } else { 0.0 };
        (in_range + MAGIC).to_bits().wrapping_sub(MAGIC.to_bits()) as i64
    }

    #[inline(always)]
    pub fn word(self, digits: i64) -> i64 {
        let digits = f64::from_bits(MAGIC.to_bits().wrapping_add_signed(digits)) - MAGIC;
        let value = digits * POWERS[self.factor as usize] * INVERSE_POWERS[self.exponent as usize];
        if self.is_single { ((value as f32).to_bits() as i32).into() } else { value.to_bits() as i64 }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend([if self.is_single { 4 } else { 8 }, self.exponent, self.factor]);
    }
}

/// Floats that began as decimals.
#[derive(Debug)]
pub struct Alp {
    scaling: Scaling,
    digits: Stream,
}

impl Alp {
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        let (size, exponent, factor) = (reader.byte()?, reader.byte()?, reader.byte()?);
        ensure(matches!(size, 4 | 8) && factor <= exponent && exponent <= MAX_EXPONENT, "float scaling")?;
        let scaling = Scaling { is_single: size == 4, exponent, factor };
        Ok(Self { scaling, digits: Stream::parse(reader, len, depth)? })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        Ok(self.scaling.word(self.digits.get(bytes, row)?))
    }

    #[inline(never)]
    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        let mut scratch = Scratch::<u64>::new();
        let digits = scratch.zeroed(out.len());
        self.digits.decode(bytes, start, digits)?;
        let scaling = self.scaling;
        vectorized!(_ => {
            for (slot, &digits) in out.iter_mut().zip(&*digits) {
                *slot = T::truncate(scaling.word(digits as i64) as u64);
            }
        });
        Ok(())
    }
}

/// ALP-RD, for floats that use their whole mantissa: the high bits, which repeat, apart from the low ones.
#[derive(Debug)]
pub struct Split {
    low_width: u32,
    high: Stream,
    low: Stream,
}

impl Split {
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        let low_width = reader.byte()?.into();
        ensure(low_width < 64, "bit width")?;
        Ok(Self {
            low_width,
            high: Stream::parse(reader, len, depth)?,
            low: Stream::parse(reader, len, depth)?,
        })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        Ok(self.high.get(bytes, row)? << self.low_width | self.low.get(bytes, row)?)
    }

    #[inline(never)]
    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        let mut scratch = Scratch::<T>::new();
        let high = scratch.zeroed(out.len());
        self.high.decode(bytes, start, high)?;
        self.low.decode(bytes, start, out)?;
        let low_width = self.low_width;
        vectorized!(_ => {
            for (slot, high) in out.iter_mut().zip(&*high) {
                *slot = T::truncate(high.word() << low_width | slot.word());
            }
        });
        Ok(())
    }
}
