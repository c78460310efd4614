//! How values compare, exactly as their types' default B-tree operator classes have it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use pgcolumnar_format::numeric::POWERS_OF_TEN;

use super::{Interval, LogicalType, Value};

/// A deterministic collation: it calls only identical strings equal.
pub trait Collator: Send + Sync {
    fn compare(&self, left: &[u8], right: &[u8]) -> Ordering;
}

#[derive(Clone, Default)]
pub enum Collation {
    /// Also stands for "none" with types other than text.
    #[default]
    Bytewise,
    Locale(Arc<dyn Collator>),
}

impl Collation {
    pub fn is_bytewise(&self) -> bool {
        matches!(self, Self::Bytewise)
    }

    #[inline]
    pub fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        match self {
            Self::Bytewise => left.cmp(right),
            Self::Locale(_) if left == right => Ordering::Equal,
            Self::Locale(collator) => collator.compare(left, right),
        }
    }
}

impl PartialEq for Collation {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Locale(left), Self::Locale(right)) => Arc::ptr_eq(left, right),
            _ => self.is_bytewise() && other.is_bytewise(),
        }
    }
}

impl fmt::Debug for Collation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_bytewise() { "Bytewise" } else { "Locale" })
    }
}

/// Orders two values of one type. NULL is greater than anything else.
#[inline]
pub fn compare(ty: LogicalType, collation: &Collation, left: Value<'_>, right: Value<'_>) -> Ordering {
    match (left, right) {
        (Value::Word(left), Value::Word(right)) => word_rank(ty, left).cmp(&word_rank(ty, right)),
        (Value::Bytes(left), Value::Bytes(right)) => compare_bytes(ty, collation, left, right),
        _ => (left == Value::Null).cmp(&(right == Value::Null)),
    }
}

#[inline]
pub fn compare_bytes(ty: LogicalType, collation: &Collation, left: &[u8], right: &[u8]) -> Ordering {
    match ty {
        LogicalType::Char { .. } => collation.compare(trim_padding(left), trim_padding(right)),
        LogicalType::Numeric { .. } => NumericParts::of(left).compare(&NumericParts::of(right)),
        LogicalType::Interval => {
            let span = |bytes| Interval::from_bytes(bytes).map(Interval::span);
            span(left).cmp(&span(right))
        }
        _ => collation.compare(left, right),
    }
}

/// An empty string may have no memory behind it, and `memcmp` takes 60 ns to find that out.
#[inline(always)]
pub fn are_equal(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len() && (left.is_empty() || left == right)
}

/// An integer that orders values other than NULL as [`compare`] does, but may tie where that does not.
#[inline]
pub fn abbreviation(ty: LogicalType, collation: &Collation, value: Value<'_>) -> i64 {
    match (value, ty) {
        (Value::Word(word), _) => word_rank(ty, word),
        (Value::Bytes(payload), LogicalType::Numeric { .. }) => NumericParts::of(payload).ten_thousandths(),
        (Value::Bytes(bytes), LogicalType::Interval) => {
            Interval::from_bytes(bytes).map_or(0, Interval::span).clamp(i64::MIN.into(), i64::MAX.into())
                as i64
        }
        (Value::Bytes(bytes), _) if collation.is_bytewise() => {
            let bytes = if matches!(ty, LogicalType::Char { .. }) { trim_padding(bytes) } else { bytes };
            i64::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))) ^ i64::MIN
        }
        _ => 0,
    }
}

/// An integer that is equal and ordered as the word's value is.
#[inline]
pub fn word_rank(ty: LogicalType, word: i64) -> i64 {
    if ty.is_float() { float_rank(ty.float_of(word)) } else { word }
}

/// All NaNs rank the same and above infinity; -0 ranks as 0.
#[inline(always)]
pub fn float_rank(number: f64) -> i64 {
    let bits = number.to_bits() as i64;
    let magnitude = bits & i64::MAX;
    let rank = if bits < 0 { -magnitude } else { magnitude };
    if number.is_nan() { i64::MAX } else { rank }
}

/// A `char(n)` without its trailing spaces.
#[inline]
pub fn trim_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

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
        let Some((header, rest)) = payload.split_first_chunk() else { return special(3) };
        let header = u16::from_le_bytes(*header);
        let (negative, weight, digits) = match (header >> 12, rest.split_first_chunk()) {
            (0xD, _) => return special(2),
            (0xF, _) => return special(-2),
            (0x8..=0xB, _) => (header & 0x2000 != 0, ((header << 9) as i16) >> 9, rest),
            (0..=7, Some((weight, digits))) => (header & 0x4000 != 0, i16::from_le_bytes(*weight), digits),
            _ => return special(3),
        };
        if digits.is_empty() {
            special(0)
        } else {
            Self { class: if negative { -1 } else { 1 }, weight, digits }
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
    fn ten_thousandths(&self) -> i64 {
        let digits = self.digits.as_chunks().0.iter().map(|&digit| i64::from(u16::from_le_bytes(digit)));
        let kept = digits.chain(std::iter::repeat(0)).take((i32::from(self.weight) + 2).clamp(0, 6) as usize);
        let size = kept.fold(0i64, |size, digit| size.saturating_mul(10_000).saturating_add(digit));
        i64::from(self.class.signum()) * if self.class.abs() > 1 { i64::MAX } else { size }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let digits = |parts: &Self| parts.digits.as_chunks().0.iter().map(|&digit| u16::from_le_bytes(digit));
        self.class.cmp(&other.class).then_with(|| {
            let magnitude = self.weight.cmp(&other.weight).then_with(|| digits(self).cmp(digits(other)));
            if self.class < 0 { magnitude.reverse() } else { magnitude }
        })
    }
}
