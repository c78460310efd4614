//! The value and the order of `numeric` payloads of any size.

use std::cmp::Ordering;

use pgcolumnar_format::numeric::{POWERS_OF_TEN, Parts};

/// What decides a `numeric` payload's value, of any size: everything but the display scale.
pub(crate) struct NumericParts<'a> {
    /// From -2 for -Infinity, through the sign of a finite value, to 2 for Infinity and 3 for NaN.
    pub class: i8,
    /// The power of 10,000 that the first digit stands for.
    pub weight: i16,
    /// Two bytes a digit. PostgreSQL stores neither leading nor trailing zeros.
    pub digits: &'a [u8],
}

impl<'a> NumericParts<'a> {
    /// The payload of the special value with this class.
    pub fn special_payload(class: i8) -> [u8; 2] {
        let header: u16 = match class {
            -2 => 0xF000,
            2 => 0xD000,
            _ => 0xC000,
        };
        header.to_le_bytes()
    }

    pub fn of(payload: &'a [u8]) -> Self {
        let special = |class| Self { class, weight: 0, digits: &[] };
        match Parts::of(payload) {
            Some(Parts { digits: [], .. }) => special(0),
            Some(Parts { negative, weight, digits, .. }) => Self {
                class: if negative { -1 } else { 1 },
                weight: weight as i16,
                digits: digits.as_flattened(),
            },
            None => special(
                [-2, 2].into_iter().find(|&class| payload == Self::special_payload(class)).unwrap_or(3),
            ),
        }
    }

    /// The power of ten that the last stored digit stands for.
    fn last_exponent(&self) -> i32 {
        4 * (i32::from(self.weight) + 1 - (self.digits.len() / 2) as i32)
    }

    /// The fewest decimals that show the value exactly.
    pub fn least_scale(&self) -> i32 {
        let Some(&last) = self.digits.last_chunk() else { return 0 };
        let zeros =
            [10, 100, 1000].iter().filter(|&&power| u16::from_le_bytes(last).is_multiple_of(power)).count();
        (-self.last_exponent() - zeros as i32).max(0)
    }

    /// The value times 10 to the power of `scale`, if that is a whole number that fits a word.
    pub fn word_at(&self, scale: u8) -> Option<i64> {
        if self.class.abs() != 1 {
            return (self.class == 0).then_some(0);
        }
        let digits = Some(self.digits.as_chunks().0).filter(|digits| digits.len() <= 7)?;
        let whole = digits.iter().fold(0, |sum, &digit| sum * 10_000 + i128::from(u16::from_le_bytes(digit)));
        let exponent = self.last_exponent() + i32::from(scale);
        let power = *POWERS_OF_TEN.get(exponent.unsigned_abs() as usize)?;
        let magnitude =
            if exponent < 0 { (whole % power == 0).then(|| whole / power) } else { whole.checked_mul(power) };
        (magnitude? * i128::from(self.class)).try_into().ok()
    }

    /// Cut off after four decimals, and kept within a word.
    pub fn ten_thousandths(&self) -> i64 {
        let digits = self.digits.as_chunks().0.iter().map(|&digit| i64::from(u16::from_le_bytes(digit)));
        let kept = digits.chain(std::iter::repeat(0)).take((i32::from(self.weight) + 2).clamp(0, 6) as usize);
        let size = kept.fold(0i64, |size, digit| size.saturating_mul(10_000).saturating_add(digit));
        i64::from(self.class.signum()) * if self.class.abs() > 1 { i64::MAX } else { size }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let digits = |parts: &Self| parts.digits.as_chunks().0.iter().map(|&digit| u16::from_le_bytes(digit));
        self.class.cmp(&other.class).then_with(|| {
            let magnitude = self.weight.cmp(&other.weight).then_with(|| digits(self).cmp(digits(other)));
            if self.class < 0 { magnitude.reverse() } else { magnitude }
        })
    }
}
