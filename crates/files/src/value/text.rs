//! An item as text that PostgreSQL reads the same under any settings, and as JSON.

use std::fmt::Arguments;
use std::io::Write;

use super::item::{DAY_NANOSECONDS, Item};

const SECOND: i128 = 1_000_000_000;

impl Item<'_> {
    pub fn write_text(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"null"),
            Self::Bool(truth) => put(out, format_args!("{truth}")),
            Self::Decimal { digits, scale } => decimal(itoa::Buffer::new().format(digits), scale, out),
            Self::LongDecimal { digits, scale } => decimal(&digits.to_string(), scale, out),
            Self::Float32(number) if number.is_finite() => float(format!("{number:?}"), out),
            Self::Float64(number) if number.is_finite() => float(format!("{number:?}"), out),
            Self::Float32(number) => Self::Float64(number.into()).write_text(out),
            Self::Float64(number) if number.is_nan() => out.extend(b"NaN"),
            Self::Float64(number) => out.extend(if number < 0.0 { &b"-Infinity"[..] } else { b"Infinity" }),
            Self::Infinity { is_negative } => out.extend(&b"-infinity"[usize::from(!is_negative)..]),
            Self::Date(days) => date(days.into(), out, |_| {}),
            Self::Time(nanoseconds) => time(nanoseconds, out),
            Self::Timestamp { nanoseconds, is_utc } => {
                date(nanoseconds.div_euclid(DAY_NANOSECONDS), out, |out| {
                    out.push(b'T');
                    time(nanoseconds.rem_euclid(DAY_NANOSECONDS), out);
                    out.extend(if is_utc { &b"+00:00"[..] } else { b"" });
                })
            }
            Self::Interval { months, days, nanoseconds } => {
                let (sign, length) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs());
                let (hours, seconds) = (length / SECOND / 3600, length / SECOND % 3600);
                put(out, format_args!("P{months}M{days}DT{sign}{hours}H{sign}{seconds}"));
                fraction(length, out);
                out.push(b'S');
            }
            Self::Text(bytes) | Self::Json(bytes) => out.extend(bytes),
            Self::Uuid(bytes) => {
                for part in [0..4, 4..6, 6..8, 8..10, 10..16] {
                    hexadecimal(&bytes[part], out);
                    out.push(b'-');
                }
                out.pop();
            }
            Self::Binary(bytes) => {
                out.extend(b"\\x");
                hexadecimal(bytes, out);
            }
        }
    }

    /// Whether JSON has it without quotes, as in `to_jsonb`.
    pub(super) fn is_bare_in_json(self) -> bool {
        match self {
            Self::Float32(number) => number.is_finite(),
            Self::Float64(number) => number.is_finite(),
            Self::Null | Self::Bool(_) | Self::Decimal { .. } | Self::LongDecimal { .. } | Self::Json(_) => {
                true
            }
            _ => false,
        }
    }
}

fn put(out: &mut Vec<u8>, text: Arguments<'_>) {
    out.write_fmt(text).expect("a vector takes any bytes");
}

fn float(text: String, out: &mut Vec<u8>) {
    out.extend(text.strip_suffix(".0").unwrap_or(&text).bytes());
}

fn decimal(digits: &str, scale: i16, out: &mut Vec<u8>) {
    if scale <= 0 {
        out.extend(digits.bytes());
        return if scale < 0 {
            put(out, format_args!("e{}", scale.unsigned_abs()))
        };
    }
    let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
    let padded = format!("{digits:0>width$}", width = scale as usize + 1);
    let (whole, decimals) = padded.split_at(padded.len() - scale as usize);
    put(out, format_args!("{sign}{whole}.{decimals}"));
}

/// `middle` writes what stands between the date and its era.
fn date(days: i128, out: &mut Vec<u8>, middle: impl FnOnce(&mut Vec<u8>)) {
    // Counted from 1 March of the year 0, leap days fall at the end of years, and those repeat after 400.
    let (cycle, day) = ((days + 719_468).div_euclid(146_097), (days + 719_468).rem_euclid(146_097) as i32);
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let (day, month) = (day - (153 * month + 2) / 5 + 1, (month + 2) % 12 + 1);
    let year = cycle * 400 + i128::from(year) + i128::from(month <= 2);
    put(out, format_args!("{:04}-{month:02}-{day:02}", if year > 0 { year } else { 1 - year }));
    middle(out);
    out.extend(if year > 0 { &b""[..] } else { b" BC" });
}

fn time(nanoseconds: i128, out: &mut Vec<u8>) {
    let (sign, seconds) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs() / SECOND);
    put(out, format_args!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    fraction(nanoseconds.abs(), out);
}

fn fraction(nanoseconds: i128, out: &mut Vec<u8>) {
    if nanoseconds % SECOND != 0 {
        out.extend(format!(".{:09}", nanoseconds % SECOND).trim_end_matches('0').bytes());
    }
}

fn hexadecimal(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}
