//! How values compare, exactly as their types' default B-tree operator classes have it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use super::{Interval, LogicalType, NumericParts, Value};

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
