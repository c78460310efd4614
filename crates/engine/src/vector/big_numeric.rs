//! Exact `numeric` arithmetic of any size, for sums that outgrow 128 bits or meet NaN.

use num_bigint::{BigInt, BigUint, Sign};

use super::NumericParts;

const BASE: u32 = 10_000;
const NAN: i8 = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BigNumeric {
    /// The value times 10 to the power of `scale`.
    digits: BigInt,
    scale: u32,
    /// The class of NaN or of an infinity, as in [`NumericParts`].
    special: Option<i8>,
}

impl BigNumeric {
    pub fn from_scaled(digits: i128, scale: u16) -> Self {
        Self { digits: digits.into(), scale: scale.into(), special: None }
    }

    pub fn from_payload(payload: &[u8]) -> Self {
        let parts = NumericParts::of(payload);
        if parts.class.abs() > 1 {
            return Self { special: Some(parts.class), ..Self::default() };
        }
        let header = u16::from_le_bytes([payload[0], payload[1]]);
        let scale = if header & 0x8000 != 0 { header >> 7 & 0x3F } else { header & 0x3FFF };
        let stored = parts.digits.as_chunks().0;
        let digits = stored.iter().fold(BigInt::ZERO, |sum, &digit| sum * BASE + u16::from_le_bytes(digit));
        let exponent = 4 * (i32::from(parts.weight) + 1 - stored.len() as i32) + i32::from(scale);
        let power = power_of_ten(exponent.unsigned_abs());
        let digits = if exponent < 0 { digits / power } else { digits * power };
        Self { digits: digits * parts.class, scale: scale.into(), special: None }
    }

    pub fn add(&mut self, other: &Self) {
        self.special = match (self.special, other.special) {
            (Some(left), Some(right)) if left != right => Some(NAN),
            (left, right) => left.or(right),
        };
        if other.scale > self.scale {
            self.digits *= power_of_ten(other.scale - self.scale);
            self.scale = other.scale;
        }
        self.digits += &other.digits * power_of_ten(self.scale - other.scale);
    }

    pub fn mul(&self, other: &Self) -> Self {
        let special = self.special.or(other.special).map(|_| match (self.class(), other.class()) {
            (NAN | 0, _) | (_, NAN | 0) => NAN,
            (left, right) => 2 * (left * right).signum(),
        });
        Self { digits: &self.digits * &other.digits, scale: self.scale + other.scale, special }
    }

    /// The memory that the digits take.
    pub fn size_bytes(&self) -> usize {
        self.digits.bits().div_ceil(8) as usize
    }

    /// Appends the payload, or returns `false` if the value overflows the `numeric` format.
    pub fn write(&self, out: &mut Vec<u8>) -> bool {
        if let Some(class) = self.special {
            out.extend(NumericParts::special_payload(class));
            return true;
        }
        let fraction_digits = self.scale.div_ceil(4);
        let aligned: BigUint = self.digits.magnitude() * 10u32.pow(fraction_digits * 4 - self.scale);
        let pairs = if self.class() == 0 { Vec::new() } else { aligned.to_radix_le(100) };
        let digits: Vec<u16> =
            pairs.chunks(2).map(|pair| u16::from(pair[0]) + pair.get(1).map_or(0, |&high| 100 * u16::from(high))).collect();
        let weight = if digits.is_empty() { 0 } else { digits.len() as i64 - 1 - i64::from(fraction_digits) };
        let (Ok(weight), scale @ 0..=0x3FFF) = (i16::try_from(weight), self.scale) else { return false };
        let negative = u16::from(self.class() < 0);
        if scale < 64 && (-64..64).contains(&weight) {
            out.extend((0x8000 | negative << 13 | (scale as u16) << 7 | weight as u16 & 0x7F).to_le_bytes());
        } else {
            out.extend((negative << 14 | scale as u16).to_le_bytes());
            out.extend(weight.to_le_bytes());
        }
        let lowest = digits.iter().position(|&digit| digit != 0).unwrap_or(0);
        out.extend(digits[lowest..].iter().rev().flat_map(|digit| digit.to_le_bytes()));
        true
    }

    fn class(&self) -> i8 {
        self.special.unwrap_or(match self.digits.sign() {
            Sign::Minus => -1,
            Sign::NoSign => 0,
            Sign::Plus => 1,
        })
    }
}

fn power_of_ten(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}
