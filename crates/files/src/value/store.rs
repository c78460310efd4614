//! An item as a value of a given type, if it is exactly one.

use std::ops::RangeInclusive;

use pgcolumnar_engine::vector::Interval;
use pgcolumnar_format::Value;
use pgcolumnar_format::numeric::{self, POWERS_OF_TEN};

use super::item::{DAY_NANOSECONDS, EPOCH_DAYS, EPOCH_MICROSECONDS, Item};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{FileType, SqlType, WORD_DIGITS};

/// PostgreSQL's ranges, from 4714 BC on.
pub const DATES: RangeInclusive<i64> = -2_451_545..=2_145_031_948;
pub const TIMESTAMPS: RangeInclusive<i64> = -211_813_488_000_000_000..=9_223_371_331_199_999_999;
pub const TIMES: RangeInclusive<i64> = 0..=Interval::MICROSECONDS_PER_DAY;
/// What PostgreSQL can allocate, less a header.
pub const MOST_VALUE_BYTES: usize = (1 << 30) - 8;

impl<'a> Item<'a> {
    /// `None` if the value does not fit.
    pub fn to_stored(self, ty: SqlType, scratch: &'a mut Vec<u8>) -> Option<Value<'a>> {
        use SqlType as T;
        use Value::{Bytes, Word};
        scratch.clear();
        Some(match (self, ty) {
            (Self::Null, _) => Value::Null,
            (Self::Bool(truth), T::Bool) => Word(truth.into()),
            (Self::Decimal { digits, scale }, T::Integer { bits }) => {
                let number = i64::try_from(rescale(digits, scale, 0)?).ok()?;
                Word(integers(bits).contains(&number).then_some(number)?)
            }
            (Self::Decimal { digits, scale }, T::Numeric(limits)) => {
                let (precision, wanted) = limits.unwrap_or((u16::MAX, scale));
                let digits =
                    rescale(digits, scale, wanted).filter(|&digits| has_at_most(precision, digits))?;
                let shown = u16::try_from(wanted.max(0)).ok().filter(|&shown| shown <= numeric::MAX_SCALE)?;
                numeric::write(rescale(digits, wanted, shown as i16)?, shown, scratch);
                Bytes(scratch)
            }
            // A decimal fits a float that is read and shown as that decimal, as 0.1 is.
            (Self::Decimal { digits, scale }, T::Float32 | T::Float64) => {
                let text = format!("{digits}e{}", -i32::from(scale));
                let (float, value) = match ty {
                    T::Float32 => text.parse().map(|float: f32| (Self::Float32(float), float.into())).ok()?,
                    _ => text.parse().map(|float: f64| (Self::Float64(float), float)).ok()?,
                };
                let is_shown_so = matches!(float.as_decimal()?, Self::Decimal { digits: shown, scale: own }
                    if rescale(shown, own, scale) == Some(digits));
                let is_exact = scale == 0 && value as i128 == digits;
                return float.to_stored(ty, scratch).filter(|_| is_exact || (is_shown_so && scale != 0));
            }
            (Self::Float32(float), T::Float32) => Word((float.to_bits() as i32).into()),
            (Self::Float32(float), T::Float64) => Word(f64::from(float).to_bits() as i64),
            (Self::Float64(float), T::Float64) => Word(float.to_bits() as i64),
            (Self::Float64(float), T::Float32) if float.is_nan() || f64::from(float as f32) == float => {
                Word(((float as f32).to_bits() as i32).into())
            }
            (Self::Float32(_) | Self::Float64(_), T::Numeric(_)) => {
                return self.as_decimal()?.to_stored(ty, scratch);
            }
            (Self::Float32(float), T::Integer { .. }) => {
                return Self::Float64(float.into()).to_stored(ty, scratch);
            }
            (Self::Float64(float), T::Integer { .. }) if float.fract() == 0.0 => {
                return Self::Decimal { digits: float as i128, scale: 0 }.to_stored(ty, scratch);
            }
            (Self::Infinity { is_negative }, T::Date) => {
                Word(if is_negative { i32::MIN } else { i32::MAX }.into())
            }
            (Self::Infinity { is_negative }, T::Timestamp { .. }) => {
                Word(if is_negative { i64::MIN } else { i64::MAX })
            }
            (Self::Timestamp { nanoseconds, .. }, T::Date) => {
                let days = exact_quotient(nanoseconds, DAY_NANOSECONDS)?.try_into().ok()?;
                return Self::Date(days).to_stored(ty, scratch);
            }
            (Self::Time(nanoseconds), T::Interval { .. }) => {
                return Self::Interval { months: 0, days: 0, nanoseconds }.to_stored(ty, scratch);
            }
            (Self::Date(days), T::Date) => {
                Word(days.checked_sub(EPOCH_DAYS).filter(|days| DATES.contains(days))?)
            }
            (Self::Date(days), T::Timestamp { is_utc, .. }) => {
                let nanoseconds = i128::from(days) * DAY_NANOSECONDS;
                return Self::Timestamp { nanoseconds, is_utc }.to_stored(ty, scratch);
            }
            (Self::Time(nanoseconds), T::Time { step }) => {
                Word(microseconds(nanoseconds, step).filter(|count| TIMES.contains(count))?)
            }
            (Self::Timestamp { nanoseconds, .. }, T::Timestamp { step, .. }) => {
                let count = microseconds(nanoseconds - i128::from(EPOCH_MICROSECONDS) * 1000, step);
                Word(count.filter(|count| TIMESTAMPS.contains(count))?)
            }
            (Self::Interval { months, days, nanoseconds }, T::Interval { steps }) => {
                let part = |count: i64, step| i32::try_from(count).ok().filter(|_| is_multiple(count, step));
                let microseconds = microseconds(nanoseconds, steps[2])?;
                let interval =
                    Interval { months: part(months, steps[0])?, days: part(days, steps[1])?, microseconds };
                scratch.extend(interval.to_bytes());
                Bytes(scratch)
            }
            (Self::Uuid(bytes), T::Uuid | T::Binary) => {
                scratch.extend(bytes);
                Bytes(scratch)
            }
            (Self::Binary(bytes), T::Uuid) if bytes.len() == 16 => Bytes(bytes),
            (Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes), _)
                if bytes.len() > MOST_VALUE_BYTES =>
            {
                return None;
            }
            (Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes), T::Binary) => Bytes(bytes),
            (Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes), T::Json | T::Other) => {
                Bytes(as_text(bytes)?.as_bytes())
            }
            (
                Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes),
                T::Text { most_characters, is_padded },
            ) => {
                let text = as_text(bytes)?;
                let Some(most) = most_characters else { return Some(Bytes(bytes)) };
                let text = if is_padded { text.trim_end_matches(' ') } else { text };
                let spare = (most as usize).checked_sub(text.chars().count())?;
                scratch
                    .extend(text.bytes().chain(std::iter::repeat_n(b' ', if is_padded { spare } else { 0 })));
                Bytes(scratch)
            }
            (
                Self::Uuid(_) | Self::Time(_) | Self::Timestamp { .. } | Self::Interval { .. },
                T::Text { .. },
            ) => {
                let mut text = Vec::new();
                self.write_text(&mut text);
                let stored = match Item::Text(&text).to_stored(ty, &mut Vec::new())? {
                    Bytes(bytes) => bytes.to_vec(),
                    _ => return None,
                };
                *scratch = stored;
                Bytes(scratch)
            }
            _ => return None,
        })
    }

    /// For the types that are written. `None` if the value does not fit.
    pub fn to_raw(self, ty: FileType, scratch: &'a mut Vec<u8>) -> Option<Value<'a>> {
        use FileType as T;
        use Value::{Bytes, Word};
        scratch.clear();
        match (self, ty) {
            (Self::Null, _) => return Some(Value::Null),
            (Self::Bool(truth), T::Bool) => return Some(Word(truth.into())),
            (Self::Decimal { digits, scale: 0 }, T::Integer { .. }) => {
                return digits.try_into().ok().map(Word);
            }
            (Self::Float32(float), T::Float32) => return Some(Word((float.to_bits() as i32).into())),
            (Self::Float64(float), T::Float64) => return Some(Word(float.to_bits() as i64)),
            (Self::Date(days), T::Date) => return i32::try_from(days).ok().map(|days| Word(days.into())),
            (Self::Time(nanoseconds @ ..DAY_NANOSECONDS), T::Time(unit))
            | (Self::Timestamp { nanoseconds, .. }, T::Timestamp { unit, .. }) => {
                let count = i64::try_from(exact_quotient(nanoseconds, unit.nanoseconds().into())?).ok()?;
                // The greatest word would be read as infinity.
                return (count < i64::MAX).then_some(Word(count));
            }
            (Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes), _) => return Some(Bytes(bytes)),
            (Self::Decimal { digits, scale }, T::Decimal { precision, scale: wanted }) => {
                let digits =
                    rescale(digits, scale, wanted).filter(|&digits| has_at_most(precision, digits))?;
                if precision <= WORD_DIGITS {
                    return Some(Word(digits as i64));
                }
                scratch.extend(digits.to_be_bytes());
            }
            (Self::Interval { months, days, nanoseconds }, T::MillisecondInterval) => {
                for part in [months.into(), days.into(), exact_quotient(nanoseconds, 1_000_000)?] {
                    scratch.extend(u32::try_from(part).ok()?.to_le_bytes());
                }
            }
            (Self::Interval { months, days, nanoseconds }, T::NanosecondInterval) => {
                scratch.extend([months as i32, days as i32].map(i32::to_le_bytes).as_flattened());
                scratch.extend(i64::try_from(nanoseconds).ok()?.to_le_bytes());
            }
            (Self::Uuid(bytes), T::Uuid) => scratch.extend(bytes),
            (_, T::Text) => self.write_text(scratch),
            _ => return None,
        }
        Some(Bytes(scratch))
    }

    /// The shortest decimal that reads as this float.
    fn as_decimal(self) -> Option<Self> {
        Self::parse_decimal(&match self {
            Self::Float32(float) => format!("{float:e}"),
            Self::Float64(float) => format!("{float:e}"),
            _ => return None,
        })
    }

    /// The error for a value of type `from` that is no value of type `to`.
    #[cold]
    pub fn misfit(self, from: &dyn std::fmt::Display, to: &dyn std::fmt::Display) -> Error {
        const MOST_SHOWN_CHARACTERS: usize = 60;
        let kind = match self {
            Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes) if as_text(bytes).is_none() => {
                let flaw = if bytes.contains(&0) { "has a zero byte" } else { "is not valid UTF-8" };
                let message = format_args!("a value of type {from} does not fit type {to}: it {flaw}");
                return Error::new(ErrorKind::InvalidText, message);
            }
            Self::Text(_) | Self::Json(_) | Self::Binary(_) => ErrorKind::TextTooLong,
            Self::Decimal { .. } | Self::LongDecimal { .. } | Self::Float32(_) | Self::Float64(_) => {
                ErrorKind::NumberOutOfRange
            }
            Self::Null | Self::Bool(_) | Self::Uuid(_) => ErrorKind::Misfit,
            Self::Time(nanoseconds)
            | Self::Timestamp { nanoseconds, .. }
            | Self::Interval { nanoseconds, .. }
                if nanoseconds % 1000 != 0 =>
            {
                ErrorKind::TimeTooFine
            }
            _ => ErrorKind::TimeOutOfRange,
        };
        let mut text = Vec::new();
        match self {
            Self::Text(bytes) | Self::Json(bytes) | Self::Binary(bytes) => {
                text.extend(bytes.iter().take(4 * MOST_SHOWN_CHARACTERS + 4));
            }
            _ => self.write_text(&mut text),
        }
        let mut text = String::from_utf8_lossy(&text).into_owned();
        if let Some((end, _)) = text.char_indices().nth(MOST_SHOWN_CHARACTERS) {
            text.replace_range(end.., "...");
        }
        let flaw = if kind == ErrorKind::TimeTooFine { ": it has nanoseconds" } else { "" };
        Error::new(kind, format_args!("value \"{text}\" of type {from} does not fit type {to}{flaw}"))
    }

    pub(super) fn of_file(ty: FileType, value: Value<'a>) -> Result<Self> {
        Self::of_raw(ty, value).ok_or_else(|| Error::damaged(format_args!("value of type {ty}")))
    }
}

pub fn integers(bits: u8) -> RangeInclusive<i64> {
    i64::MIN >> (64 - bits)..=i64::MAX >> (64 - bits)
}

/// `None` unless it is UTF-8 that PostgreSQL can keep.
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(bytes).ok().filter(|_| memchr::memchr(0, bytes).is_none())
}

fn has_at_most(precision: u16, digits: i128) -> bool {
    POWERS_OF_TEN.get(usize::from(precision)).is_none_or(|&limit| digits.unsigned_abs() < limit as u128)
}

fn rescale(digits: i128, from: i16, to: i16) -> Option<i128> {
    if digits == 0 || from == to {
        return Some(digits);
    }
    let power = *POWERS_OF_TEN.get(usize::from(from.abs_diff(to)))?;
    if from < to { digits.checked_mul(power) } else { exact_quotient(digits, power) }
}

fn exact_quotient(dividend: i128, divisor: i128) -> Option<i128> {
    (dividend % divisor == 0).then(|| dividend / divisor)
}

fn is_multiple(count: i64, step: i64) -> bool {
    count.unsigned_abs().is_multiple_of(step.unsigned_abs())
}

fn microseconds(nanoseconds: i128, step: i64) -> Option<i64> {
    i64::try_from(exact_quotient(nanoseconds, 1000)?).ok().filter(|&count| is_multiple(count, step))
}
