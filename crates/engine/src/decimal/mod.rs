//! Arithmetic on single `numeric` values, with the scales and the rounding that PostgreSQL gives the results.
//!
//! A [`Decimal`] has 128 bits, and answers `None` where those are too few. A [`BigNumeric`] has no limit.

mod big;

use std::io::Write;

pub use big::BigNumeric;
use pgcolumnar_format::numeric::{self, POWERS_OF_TEN};

use crate::vector::{Form, Vector};

/// The scale beyond which PostgreSQL starts to round quotients; products go further.
pub const MAX_SCALE: u16 = 1000;

/// The finite value `digits / 10^scale`, displayed with `scale` decimals.
#[derive(Clone, Copy, Default)]
pub struct Decimal {
    pub digits: i128,
    pub scale: u16,
}

impl Decimal {
    pub fn whole(digits: i128) -> Self {
        Self { digits, scale: 0 }
    }

    #[inline(always)]
    pub fn read(vector: &Vector, row: usize) -> Option<Self> {
        if vector.form() == Form::Bytes {
            return Self::parse(vector.bytes(row));
        }
        let (digits, scale) = vector.decimal(row);
        Some(Self { digits, scale: scale.into() })
    }

    #[inline(always)]
    pub fn parse(payload: &[u8]) -> Option<Self> {
        numeric::parse(payload).map(|(digits, scale)| Self { digits, scale })
    }

    /// The digits at another scale, rounded half away from zero.
    #[inline(always)]
    pub fn digits_at(self, scale: u16) -> Option<i128> {
        match scale.checked_sub(self.scale) {
            Some(0) => Some(self.digits),
            Some(added) => self.digits.checked_mul(power_of_ten(added)?),
            None => divide_rounding(self.digits, power_of_ten(self.scale - scale)?),
        }
    }

    /// Appends what `numeric_out` gives.
    pub fn write_text(self, out: &mut Vec<u8>) -> Option<()> {
        let sign = if self.digits < 0 { "-" } else { "" };
        let width = usize::from(self.scale) + 1;
        write!(out, "{sign}{:0width$}", self.digits.unsigned_abs()).ok()?;
        if self.scale > 0 {
            out.insert(out.len() - usize::from(self.scale), b'.');
        }
        Some(())
    }

    #[inline(always)]
    pub fn divide(self, divisor: Self) -> Option<Self> {
        let scale =
            quotient_scale(self.leading_digit(), divisor.leading_digit(), self.scale.max(divisor.scale));
        (scale < MAX_SCALE).then_some(())?;
        let dividend = self.digits_at(scale.checked_add(divisor.scale)?)?;
        Some(Self { digits: divide_rounding(dividend, divisor.digits)?, scale })
    }

    pub fn square_root(self) -> Option<Self> {
        let scale = ((15 - 2 * self.leading_digit().0).max(0) as u16).max(self.scale);
        // The root of four times the number is twice the root, which tells which way to round.
        let quadruple = self.digits_at(2 * scale)?.checked_mul(4)?;
        Some(Self { digits: (quadruple.checked_isqrt()? + 1) / 2, scale })
    }

    /// The root of a variance, which keeps its scale, if a double's estimate can be corrected within 128 bits.
    pub fn deviation(self) -> Option<Self> {
        let (digits, power) = (self.digits, power_of_ten(self.scale)?);
        let estimate =
            Some((digits as f64 * power as f64).sqrt()).filter(|root| (1.0..1e26).contains(root))?;
        // The square wraps, but its distance from the number does not.
        let excess = |root: i128| digits.wrapping_mul(power).wrapping_sub(root.wrapping_mul(root));
        let root = estimate as i128 + (excess(estimate as i128) as f64 / (2.0 * estimate)).round() as i128;
        (-root < excess(root) && excess(root) <= root).then_some(Self { digits: root, ..self })
    }

    pub fn square(self, scale_follows_size: bool) -> Option<Self> {
        // With more digits, PostgreSQL's estimate of the size or its shortened product could be off.
        if self.digits.unsigned_abs() >= 1_000_000_000_000 || self.scale > 4 {
            return None;
        }
        let exact = Self { digits: self.digits * self.digits, scale: 2 * self.scale };
        let size = exact.digits.checked_ilog10().filter(|_| scale_follows_size).map_or(0, |log| {
            let floor = log as i32 - i32::from(exact.scale);
            floor + i32::from(floor < 0 && exact.digits != POWERS_OF_TEN[log as usize])
        });
        let scale = ((16 - size).max(0) as u16).max(self.scale);
        Some(Self { digits: exact.digits_at(scale)?, scale })
    }

    /// The first base-10,000 digit that is not zero, after its weight.
    #[inline(always)]
    fn leading_digit(self) -> (i32, u128) {
        let magnitude = self.digits.unsigned_abs();
        let log = u64::try_from(magnitude).map_or_else(|_| magnitude.checked_ilog10(), u64::checked_ilog10);
        let Some(log) = log else { return (0, 0) };
        let weight = (log as i32 - i32::from(self.scale)).div_euclid(4);
        let exponent = 4 * weight + i32::from(self.scale);
        let power = POWERS_OF_TEN[exponent.unsigned_abs() as usize] as u128;
        (weight, if exponent < 0 { magnitude * power } else { quotient(magnitude, power) })
    }
}

/// PostgreSQL estimates a quotient's size from the leading digits, and gives it 16 significant ones.
#[inline(always)]
fn quotient_scale(
    (weight, first): (i32, u128),
    (divisor_weight, divisor_first): (i32, u128),
    least: u16,
) -> u16 {
    let quotient_weight = weight - divisor_weight - i32::from(first <= divisor_first);
    (16 - 4 * quotient_weight).max(least.into()).min(MAX_SCALE.into()) as u16
}

pub fn power_of_ten(exponent: u16) -> Option<i128> {
    POWERS_OF_TEN.get(usize::from(exponent)).copied()
}

/// In 64 bits where that is enough, since dividing 128 is a library call.
#[inline(always)]
fn quotient(dividend: u128, divisor: u128) -> u128 {
    if (dividend | divisor) >> 64 == 0 {
        (dividend as u64 / divisor as u64).into()
    } else {
        dividend / divisor
    }
}

#[inline(always)]
fn divide_rounding(dividend: i128, divisor: i128) -> Option<i128> {
    let (dividend_size, divisor_size) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let size =
        i128::try_from((divisor != 0).then(|| quotient(dividend_size + divisor_size / 2, divisor_size))?)
            .ok()?;
    Some(if (dividend < 0) == (divisor < 0) { size } else { -size })
}
