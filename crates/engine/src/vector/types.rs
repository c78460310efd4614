//! The types of values, and single values.

use std::sync::Arc;

use pgcolumnar_format::row;

use super::{EvalError, Value};

/// What a value means. Values keep their stored form: a word, or the bytes of a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogicalType {
    Bool,
    Int16,
    Int32,
    Int64,
    /// The word holds the bits, sign-extended from 32.
    Float32,
    Float64,
    /// Days from 2000-01-01; the extremes of `i32` are the infinities.
    Date,
    /// Microseconds from midnight.
    Time,
    /// Microseconds from 2000-01-01; the extremes of `i64` are the infinities.
    Timestamp,
    TimestampTz,
    /// Any other type passed by value. Its order is unknown; enums and OIDs are equal when their words are.
    OtherWord,
    /// A vector holds it either as scaled words or as payloads, and may change form from batch to batch.
    Numeric {
        /// Set when every finite value has this display scale and at most 18 digits.
        fixed_scale: Option<u8>,
    },
    /// `text` and `varchar`.
    Text,
    /// `char(n)`, whose trailing spaces do not count in comparisons.
    Char {
        /// Set when every value is padded to this many characters, so that equal values are identical.
        length: Option<u16>,
    },
    /// `bytea` and `uuid`, which compare as bytes.
    Binary,
    /// The 16 bytes of an [`Interval`].
    Interval,
    /// Any other type passed by reference. Its equality and order are unknown.
    OtherBytes,
}

impl LogicalType {
    pub const NUMERIC: Self = Self::Numeric { fixed_scale: None };

    /// Whether a [`Value`] of this type is a word.
    pub fn is_word(self) -> bool {
        self.is_ordered_word() || self.is_float() || self == Self::OtherWord
    }

    /// Whether values compare exactly as their words do.
    pub fn is_ordered_word(self) -> bool {
        self.is_integer()
            || matches!(self, Self::Bool | Self::Date | Self::Time | Self::Timestamp | Self::TimestampTz)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Numeric { .. })
    }

    pub fn is_char(self) -> bool {
        matches!(self, Self::Char { .. })
    }

    /// The type without what it promises of a scale or a length.
    pub fn unconstrained(self) -> Self {
        match self {
            Self::Numeric { .. } => Self::NUMERIC,
            Self::Char { .. } => Self::Char { length: None },
            other => other,
        }
    }

    /// Whether equal values are always identical, unlike 0 and -0, or 1.0 and 1.00.
    pub fn has_bitwise_equality(self) -> bool {
        self.is_ordered_word() || matches!(self, Self::OtherWord | Self::Text | Self::Binary)
    }

    /// The least and the greatest word that a value can be.
    pub fn word_range(self) -> (i64, i64) {
        match self {
            Self::Bool => (0, 1),
            Self::Int16 => (i16::MIN.into(), i16::MAX.into()),
            Self::Int32 | Self::Date | Self::Float32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        }
    }

    /// The number that a word of this floating-point type stands for.
    #[inline]
    pub fn float_of(self, word: i64) -> f64 {
        if self == Self::Float32 { f32::from_bits(word as u32).into() } else { f64::from_bits(word as u64) }
    }
}

/// An owned [`Value`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scalar {
    Null,
    Word(i64),
    Bytes(Arc<[u8]>),
}

impl Scalar {
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Word(word) => Value::Word(*word),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }
}

impl From<Value<'_>> for Scalar {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Word(word) => Self::Word(word),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }
}

/// Appends a value in the row encoding.
#[inline]
pub fn push_packed(packed: &mut Vec<u8>, value: Value<'_>) -> Result<(), EvalError> {
    packed.try_reserve(size_of::<u128>() + if let Value::Bytes(bytes) = value { bytes.len() } else { 0 })?;
    row::push_value(packed, value);
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub microseconds: i64,
    pub days: i32,
    pub months: i32,
}

impl Interval {
    pub const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(bytes.try_into().ok()?);
        Some(Self { microseconds: bits as i64, days: (bits >> 64) as i32, months: (bits >> 96) as i32 })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 16] {
        let bits = u128::from(self.microseconds as u64)
            | u128::from(self.days as u32) << 64
            | u128::from(self.months as u32) << 96;
        bits.to_le_bytes()
    }

    /// The length in microseconds by which intervals compare: a month counts as 30 days.
    #[inline]
    pub fn span(self) -> i128 {
        let days = i64::from(self.months) * 30 + i64::from(self.days);
        i128::from(days) * i128::from(Self::MICROSECONDS_PER_DAY) + i128::from(self.microseconds)
    }

    /// Applies a factor to each part. The fractions of months become days, and those of days seconds, each rounded to six decimals.
    #[inline]
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Option<Self> {
        const DAY_SECONDS: f64 = 86_400.0;
        let round = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let (mut carried_days, mut seconds) = (0.0, 0.0);
        if self.months != 0 || self.days != 0 {
            let month_days = round(months.fract() * 30.0);
            seconds = round((days.fract() + month_days - month_days.trunc()) * DAY_SECONDS);
            let whole_days = (seconds / DAY_SECONDS).trunc();
            (carried_days, seconds) = (month_days.trunc() + whole_days, seconds - whole_days * DAY_SECONDS);
        }
        let microseconds = (scale(self.microseconds as f64) + seconds * 1e6).round_ties_even();
        let whole = |number: f64| (number.abs() < 2f64.powi(63)).then_some(number as i64);
        Some(Self {
            microseconds: whole(microseconds)?,
            days: i32::try_from(whole(days)?).ok()?.checked_add(carried_days as i32)?,
            months: whole(months)?.try_into().ok()?,
        })
    }

    /// Whether this may be an infinity, which PostgreSQL 17 and later mark with an extreme month count.
    #[inline]
    pub fn is_extreme(self) -> bool {
        self.months == i32::MIN || self.months == i32::MAX
    }
}
