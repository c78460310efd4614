//! Dates and times in ISO 8601's spelling, which no `DateStyle` reads differently.

use pgcolumnar_engine::expr::calendar::{DAY, HOUR, MINUTE, SECOND, month_start};

#[inline(always)]
fn two_digits(tens: u8, units: u8) -> Option<u32> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    (tens.max(units) < 10).then_some(u32::from(tens) * 10 + u32::from(units))
}

/// Days since 2000-01-01.
#[inline(always)]
pub fn date(field: &[u8]) -> Option<i64> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = field else { return None };
    let year = two_digits(y0, y1)? * 100 + two_digits(y2, y3)?;
    let (month, day) = (two_digits(m0, m1)?, two_digits(d0, d1)?);
    if year == 0 || !(1..=12).contains(&month) || day == 0 {
        return None;
    }
    let months = year * 12 + month - 1;
    let days = month_start(months) + i64::from(day) - 1;
    (days < month_start(months + 1)).then_some(days)
}

/// Microseconds since midnight, and what follows them. Digits past `precision` would need rounding.
#[inline(always)]
fn time_of_day(field: &[u8], precision: u8) -> Option<(i64, &[u8])> {
    let &[h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] = field else { return None };
    let (hour, minute, second) = (two_digits(h0, h1)?, two_digits(m0, m1)?, two_digits(s0, s1)?);
    if hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let whole = i64::from(hour * 3600 + minute * 60 + second) * SECOND;
    let Some(rest) = rest.strip_prefix(b".") else { return Some((whole, rest)) };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if !(1..=6).contains(&digits.len()) || digits.iter().skip(precision.into()).any(|&digit| digit != b'0') {
        return None;
    }
    let fraction = digits.iter().fold(0, |fraction, digit| fraction * 10 + i64::from(digit - b'0'));
    Some((whole + fraction * [100_000, 10_000, 1000, 100, 10, 1][digits.len() - 1], rest))
}

#[inline(always)]
pub fn time(field: &[u8], precision: u8) -> Option<i64> {
    time_of_day(field, precision).filter(|(_, rest)| rest.is_empty()).map(|(time, _)| time)
}

/// Microseconds since 2000-01-01 on the wall clock, and that clock's offset from UTC if the field gives it.
#[inline(always)]
pub fn timestamp(field: &[u8], precision: u8, knows_zulu: bool) -> Option<(i64, Option<i64>)> {
    let (day, rest) = field.split_at_checked(10)?;
    let (time, zone) = match rest {
        [] => (0, rest),
        [b' ' | b'T', rest @ ..] => time_of_day(rest, precision)?,
        _ => return None,
    };
    let offset = match zone {
        [] => None,
        b"Z" if knows_zulu => Some(0),
        _ => Some(zone_offset(zone)?),
    };
    Some((date(day)? * DAY + time, offset))
}

#[inline]
fn zone_offset(zone: &[u8]) -> Option<i64> {
    let &[sign @ (b'+' | b'-'), h0, h1, ref rest @ ..] = zone else { return None };
    let minutes = match *rest {
        [] => 0,
        [b':', m0, m1] | [m0, m1] => two_digits(m0, m1).filter(|&minutes| minutes < 60)?,
        _ => return None,
    };
    let hours = two_digits(h0, h1).filter(|&hours| hours < 16)?;
    let offset = i64::from(hours) * HOUR + i64::from(minutes) * MINUTE;
    Some(if sign == b'-' { -offset } else { offset })
}
