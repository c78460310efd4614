//! `numeric` values of any size, for the rare sums that outgrow 128 bits and for variances.

use num_bigint::{BigInt, Sign};
use pgcolumnar_format::numeric;

use super::{Decimal, quotient_scale};
use crate::error::{Error, Result};
use crate::vector::NumericParts;

#[derive(Clone, Debug, PartialEq)]
pub enum BigNumeric {
    /// `digits / 10^scale`, with that display scale.
    Finite {
        digits: BigInt,
        scale: u32,
    },
    Infinite {
        is_negative: bool,
    },
    NaN,
}

use BigNumeric::{Finite, Infinite, NaN};

fn power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

/// Rounds halves away from zero. The divisor is positive.
fn divide_rounding(dividend: BigInt, divisor: &BigInt) -> BigInt {
    let half = if dividend.sign() == Sign::Minus { -divisor } else { divisor.clone() };
    (dividend * 2 + half) / (divisor * 2)
}

impl BigNumeric {
    pub fn new(digits: i128, scale: u16) -> Self {
        Finite { digits: digits.into(), scale: scale.into() }
    }

    pub fn from_payload(payload: &[u8]) -> Self {
        let Some(numeric::Parts { negative, scale, weight, digits, .. }) = numeric::Parts::of(payload) else {
            let class = NumericParts::of(payload).class;
            return if class.abs() == 2 { Infinite { is_negative: class < 0 } } else { NaN };
        };
        let magnitude =
            digits.iter().fold(BigInt::ZERO, |sum, &digit| sum * 10_000 + u16::from_le_bytes(digit));
        let exponent = 4 * (weight + 1 - digits.len() as i32);
        let digits =
            if negative { -magnitude } else { magnitude } * power_of_ten(exponent.max(0).unsigned_abs());
        Finite { digits, scale: exponent.min(0).unsigned_abs() }.with_scale(scale.into())
    }

    /// Appends the payload that PostgreSQL would store.
    pub fn write(&self, into: &mut Vec<u8>) -> Result<()> {
        let &Finite { ref digits, scale } = self else {
            let class =
                if let Infinite { is_negative } = self { if *is_negative { -2 } else { 2 } } else { 3 };
            into.extend(NumericParts::special_payload(class));
            return Ok(());
        };
        let display_scale = u16::try_from(scale).ok().filter(|&scale| scale <= numeric::MAX_SCALE);
        let display_scale = display_scale.ok_or(Error::NumericOverflow)?;
        if let Ok(narrow) = i128::try_from(digits) {
            numeric::write(narrow, display_scale, into);
            return Ok(());
        }
        let (weight, base_digits) = self.base_digits();
        i16::try_from(weight).or(Err(Error::NumericOverflow))?;
        numeric::write_header(digits.sign() == Sign::Minus, display_scale, weight, into);
        into.extend(base_digits.iter().flat_map(|digit| digit.to_le_bytes()));
        Ok(())
    }

    /// The weight and the digits in base 10,000, without zeros at either end.
    fn base_digits(&self) -> (i32, Vec<u16>) {
        let Finite { digits, scale } = self.clone() else { return (0, Vec::new()) };
        let decimals = (digits * power_of_ten(scale.next_multiple_of(4) - scale)).to_radix_be(10).1;
        let join =
            |decimals: &[u8]| decimals.iter().fold(0, |digit, &decimal| digit * 10 + u16::from(decimal));
        let mut base_digits: Vec<u16> = decimals.rchunks(4).rev().map(join).collect();
        let weight = base_digits.len() as i32 - 1 - scale.div_ceil(4) as i32;
        while base_digits.pop_if(|digit| *digit == 0).is_some() {}
        (if base_digits.is_empty() { 0 } else { weight }, base_digits)
    }

    /// For a run. Unlike a payload it has no limits, and is never empty.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Finite { digits, scale } => [&scale.to_le_bytes()[..], &digits.to_signed_bytes_le()].concat(),
            Infinite { is_negative } => vec![u8::from(*is_negative)],
            NaN => vec![2],
        }
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        match (bytes.split_first_chunk(), bytes) {
            (Some((&scale, digits)), _) => {
                Finite { digits: BigInt::from_signed_bytes_le(digits), scale: u32::from_le_bytes(scale) }
            }
            (_, [sign @ (0 | 1)]) => Infinite { is_negative: *sign == 1 },
            _ => NaN,
        }
    }

    pub fn is_finite(&self) -> bool {
        matches!(self, Finite { .. })
    }

    pub fn is_positive(&self) -> bool {
        matches!(self, Finite { digits, .. } if digits.sign() == Sign::Plus)
    }

    /// Rounds or pads.
    pub fn with_scale(self, new_scale: u32) -> Self {
        let Finite { digits, scale } = self else { return self };
        let digits = match new_scale.checked_sub(scale) {
            Some(places) => digits * power_of_ten(places),
            None => divide_rounding(digits, &power_of_ten(scale - new_scale)),
        };
        Finite { digits, scale: new_scale }
    }

    pub fn add(&self, other: &Self) -> Self {
        match (self, other) {
            (Finite { digits: left, scale: left_scale }, Finite { digits: right, scale: right_scale }) => {
                let scale = *left_scale.max(right_scale);
                let digits =
                    left * power_of_ten(scale - left_scale) + right * power_of_ten(scale - right_scale);
                Finite { digits, scale }
            }
            (special, Finite { .. }) | (Finite { .. }, special) => special.clone(),
            (left, right) if left == right => left.clone(),
            _ => NaN,
        }
    }

    /// NaN unless both are finite, which is all that a variance needs to know.
    pub fn multiply(&self, other: &Self) -> Self {
        match (self, other) {
            (Finite { digits: left, scale: left_scale }, Finite { digits: right, scale: right_scale }) => {
                Finite { digits: left * right, scale: left_scale + right_scale }
            }
            _ => NaN,
        }
    }

    /// Divides by a positive count, to the scale that PostgreSQL chooses.
    pub fn divide(&self, count: i128) -> Self {
        let Finite { digits, scale } = self else { return self.clone() };
        let (weight, base_digits) = self.base_digits();
        let leading = (weight, base_digits.first().copied().unwrap_or(0).into());
        let least_scale = u16::try_from(*scale).unwrap_or(u16::MAX);
        let new_scale =
            u32::from(quotient_scale(leading, Decimal::whole(count).leading_digit(), least_scale));
        let (dividend, divisor) = (digits * power_of_ten(new_scale), count * power_of_ten(*scale));
        Finite { digits: divide_rounding(dividend, &divisor), scale: new_scale }
    }

    /// The root of a variance, which keeps its scale.
    pub fn deviation(self) -> Self {
        let Finite { digits, scale } = self else { return self };
        Finite { digits: (digits * power_of_ten(scale + 2)).sqrt(), scale: scale + 1 }.with_scale(scale)
    }
}
