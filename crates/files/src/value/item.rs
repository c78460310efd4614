//! One value and its meaning.

use arrow_buffer::i256;
use pgcolumnar_engine::expr::calendar::UNIX_EPOCH_DAY;
use pgcolumnar_engine::vector::Interval;
use pgcolumnar_format::{Value, numeric};

use crate::types::{FileType, SqlType, Unit};

pub const DAY_NANOSECONDS: i128 = 86_400_000_000_000;
/// From 1970, where files count from, to 2000, where PostgreSQL does.
pub const EPOCH_DAYS: i64 = -UNIX_EPOCH_DAY;
pub const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS * Interval::MICROSECONDS_PER_DAY;
const JULIAN_DAY_OF_1970: i128 = 2_440_588;

/// Dates and times count from 1970, in days and in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<'a> {
    Null,
    Bool(bool),
    /// Also an integer.
    Decimal {
        digits: i128,
        scale: i16,
    },
    /// Too long for 128 bits.
    LongDecimal {
        digits: i256,
        scale: i16,
    },
    Float32(f32),
    Float64(f64),
    Date(i64),
    Time(i128),
    Timestamp {
        nanoseconds: i128,
        is_utc: bool,
    },
    Interval {
        months: i64,
        days: i64,
        nanoseconds: i128,
    },
    /// Of a date, a timestamp or an interval.
    Infinity {
        is_negative: bool,
    },
    /// Not yet known to be valid, as is `Json`.
    Text(&'a [u8]),
    Json(&'a [u8]),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
}

impl<'a> Item<'a> {
    /// `None` if the value cannot be of that type.
    pub fn of_raw(ty: FileType, value: Value<'a>) -> Option<Self> {
        use FileType as T;
        use Value::{Bytes, Word};
        let nanoseconds = |count: i64, unit: Unit| i128::from(count) * i128::from(unit.nanoseconds());
        Some(match (ty, value) {
            (T::Null, _) | (_, Value::Null) => Self::Null,
            (T::Bool, Word(word)) => Self::Bool(word != 0),
            (T::Integer { is_signed: false, .. }, Word(word)) => {
                Self::Decimal { digits: (word as u64).into(), scale: 0 }
            }
            (T::Integer { .. }, Word(word)) => Self::Decimal { digits: word.into(), scale: 0 },
            (T::Float16, Bytes(bytes)) => {
                Self::Float32(half::f16::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (T::Float32, Word(word)) => Self::Float32(f32::from_bits(word as u32)),
            (T::Float64, Word(word)) => Self::Float64(f64::from_bits(word as u64)),
            (T::Decimal { scale, .. }, Word(word)) => Self::Decimal { digits: word.into(), scale },
            (T::Decimal { scale, .. }, Bytes(bytes)) => {
                let digits = unscaled(bytes)?;
                digits
                    .to_i128()
                    .map_or(Self::LongDecimal { digits, scale }, |digits| Self::Decimal { digits, scale })
            }
            // DuckDB writes the infinities as the greatest number and its negative.
            (T::Date, Word(days)) if days.unsigned_abs() == i32::MAX as u64 => {
                Self::Infinity { is_negative: days < 0 }
            }
            (T::Timestamp { unit, .. }, Word(count))
                if count.unsigned_abs() == i64::MAX as u64 && unit != Unit::Nanosecond =>
            {
                Self::Infinity { is_negative: count < 0 }
            }
            (T::Date, Word(days)) => Self::Date(days),
            (T::DateMilliseconds, Word(count)) if count % 86_400_000 == 0 => Self::Date(count / 86_400_000),
            (T::DateMilliseconds, Word(count)) => {
                Self::Timestamp { nanoseconds: i128::from(count) * 1_000_000, is_utc: false }
            }
            (T::Time(unit), Word(count)) => Self::Time(nanoseconds(count, unit)),
            (T::Timestamp { unit, is_utc }, Word(count)) => {
                Self::Timestamp { nanoseconds: nanoseconds(count, unit), is_utc }
            }
            (T::Int96, Bytes(bytes)) => {
                let (time, day) = bytes.split_first_chunk()?;
                let days = i128::from(i32::from_le_bytes(day.try_into().ok()?)) - JULIAN_DAY_OF_1970;
                let nanoseconds = days * DAY_NANOSECONDS + i128::from(i64::from_le_bytes(*time));
                Self::Timestamp { nanoseconds, is_utc: false }
            }
            (T::Duration(unit), Word(count)) => {
                Self::Interval { months: 0, days: 0, nanoseconds: nanoseconds(count, unit) }
            }
            (T::MillisecondInterval, Bytes(bytes)) => {
                let (&[months, days, milliseconds], []) = bytes.as_chunks() else { return None };
                let [months, days, milliseconds] = [months, days, milliseconds].map(u32::from_le_bytes);
                let nanoseconds = i128::from(milliseconds) * 1_000_000;
                Self::Interval { months: months.into(), days: days.into(), nanoseconds }
            }
            (T::NanosecondInterval, Bytes(bytes)) => {
                let bits = i128::from_le_bytes(bytes.try_into().ok()?);
                let (months, days) = ((bits as i32).into(), ((bits >> 32) as i32).into());
                Self::Interval { months, days, nanoseconds: bits >> 64 }
            }
            (T::Text, Bytes(bytes)) => Self::Text(bytes),
            (T::Json, Bytes(bytes)) => Self::Json(bytes),
            (T::Uuid, Bytes(bytes)) => Self::Uuid(bytes.try_into().ok()?),
            (T::Binary, Bytes(bytes)) => Self::Binary(bytes),
            _ => return None,
        })
    }

    /// `None` for a `numeric` that is not finite or is too long for 128 bits.
    pub fn of_stored(ty: SqlType, value: Value<'a>) -> Option<Self> {
        use SqlType as T;
        use Value::{Bytes, Word};
        Some(match (ty, value) {
            (_, Value::Null) => Self::Null,
            (T::Bool, Word(word)) => Self::Bool(word != 0),
            (T::Integer { .. }, Word(word)) => Self::Decimal { digits: word.into(), scale: 0 },
            (T::Float32, Word(word)) => Self::Float32(f32::from_bits(word as u32)),
            (T::Float64, Word(word)) => Self::Float64(f64::from_bits(word as u64)),
            (T::Numeric(_), Bytes(payload)) => {
                let (digits, scale) = numeric::parse(payload)?;
                Self::Decimal { digits, scale: scale as i16 }
            }
            (T::Date, Word(days)) if days == i32::MIN.into() || days == i32::MAX.into() => {
                Self::Infinity { is_negative: days < 0 }
            }
            (T::Date, Word(days)) => Self::Date(days.checked_add(EPOCH_DAYS)?),
            (T::Time { .. }, Word(count)) => Self::Time(i128::from(count) * 1000),
            (T::Timestamp { .. }, Word(count @ (i64::MIN | i64::MAX))) => {
                Self::Infinity { is_negative: count < 0 }
            }
            (T::Timestamp { is_utc, .. }, Word(count)) => Self::Timestamp {
                nanoseconds: (i128::from(count) + i128::from(EPOCH_MICROSECONDS)) * 1000,
                is_utc,
            },
            (T::Interval { .. }, Bytes(bytes)) => match Interval::from_bytes(bytes)? {
                Interval { months: i32::MIN, days: i32::MIN, microseconds: i64::MIN } => {
                    Self::Infinity { is_negative: true }
                }
                Interval { months: i32::MAX, days: i32::MAX, microseconds: i64::MAX } => {
                    Self::Infinity { is_negative: false }
                }
                Interval { months, days, microseconds } => Self::Interval {
                    months: months.into(),
                    days: days.into(),
                    nanoseconds: i128::from(microseconds) * 1000,
                },
            },
            (T::Text { .. } | T::Other, Bytes(bytes)) => Self::Text(bytes),
            (T::Json, Bytes(bytes)) => Self::Json(bytes),
            (T::Uuid, Bytes(bytes)) => Self::Uuid(bytes.try_into().ok()?),
            (T::Binary, Bytes(bytes)) => Self::Binary(bytes),
            _ => return None,
        })
    }

    /// The inverse of [`Self::write_text`].
    pub(super) fn parse_interval(text: &str) -> Option<Self> {
        let (months, rest) = text.strip_prefix('P')?.strip_suffix('S')?.split_once('M')?;
        let (days, (hours, seconds)) =
            rest.split_once("DT").and_then(|(days, time)| Some((days, time.split_once('H')?)))?;
        let Self::Decimal { digits, scale: scale @ 0..=9 } = Self::parse_decimal(seconds)? else {
            return None;
        };
        let hours = i128::from(hours.parse::<i64>().ok()?) * (DAY_NANOSECONDS / 24);
        let nanoseconds =
            digits.checked_mul(numeric::POWERS_OF_TEN[9 - scale as usize])?.checked_add(hours)?;
        Some(Self::Interval { months: months.parse().ok()?, days: days.parse().ok()?, nanoseconds })
    }

    /// A number in plain or scientific notation, if its digits fit 128 bits.
    pub(super) fn parse_decimal(text: &str) -> Option<Self> {
        let (number, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scale = i16::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
        let is_plain = fraction.bytes().all(|byte| byte.is_ascii_digit());
        Some(Self::Decimal { digits: [whole, fraction].concat().parse().ok().filter(|_| is_plain)?, scale })
    }
}

/// A big-endian integer in two's complement.
pub fn unscaled(bytes: &[u8]) -> Option<i256> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xFF }; 32];
    wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i256::from_be_bytes(wide))
}
