//! Intervals, and the arithmetic of dates and times.

use super::arithmetic::{double, double_word};
use super::calendar::{self, DAY, HOUR, MINUTE, is_in_range, is_ordinary};
use super::loops::{self, map_blocks, map_rows};
use super::{Call, Outcome};
use crate::expr::{Field, TimeZone};
use crate::vector::{Bitmap, Interval, LogicalType as Type, Vector};

fn finite_interval(vector: &Vector, row: usize) -> Option<Interval> {
    Interval::from_bytes(vector.bytes(row)).filter(|interval| !interval.is_extreme())
}

pub fn extract(field: Field, call: &Call<'_>, out: &mut Vector) -> Bitmap {
    let is_numeric = call.ty.is_numeric();
    let out = if is_numeric {
        out.start_decimal(if field == Field::Epoch { 6 } else { 0 })
    } else {
        out.start_words()
    };
    map_rows(call.rows, out, |row| {
        let Interval { microseconds, days, months } = finite_interval(call.args[0], row)?;
        let whole = match field {
            Field::Epoch if months != 0 => return None,
            Field::Epoch if is_numeric => return i64::from(days).checked_mul(DAY)?.checked_add(microseconds),
            Field::Epoch => return Some(double_word(microseconds as f64 / 1e6 + 86_400.0 * f64::from(days))),
            Field::Year => (months / 12).into(),
            Field::Month => (months % 12).into(),
            Field::Day => days.into(),
            Field::Hour => microseconds / HOUR,
            Field::Minute => microseconds % HOUR / MINUTE,
            _ => unreachable!("{field:?} of an interval has no kernel"),
        };
        Some(if is_numeric { whole } else { double_word(whole as f64) })
    })
}

/// `scale` multiplies or divides its first argument by its second.
pub fn scale(call: &Call<'_>, out: &mut Vector, scale: fn(f64, f64) -> f64) -> Outcome {
    call.map_to_bytes(out, |row| {
        let factor = Some(double(call.args[1].words()[row])).filter(|factor| factor.is_finite())?;
        let result = finite_interval(call.args[0], row)?.scaled(|part| scale(part, factor))?;
        (!result.is_extreme()).then(|| result.to_bytes())
    })
}

pub fn add(forwards: bool, zone: Option<&TimeZone>, call: &Call<'_>, out: &mut Vector) -> Outcome {
    let (left, right, rows) = (call.args[0], call.args[1], call.rows);
    let sign: i32 = if forwards { 1 } else { -1 };
    let signed = |row| {
        let Interval { microseconds, days, months } = finite_interval(right, row)?;
        let (days, months) = (days.checked_mul(sign)?, months.checked_mul(sign)?);
        Some(Interval { microseconds: microseconds.checked_mul(sign.into())?, days, months })
    };
    match (call.types[0], call.types[1]) {
        (Type::Date, Type::Date) => Ok(map_blocks(call.words(), rows, out.start_words(), |a, b| {
            (a.wrapping_sub(b), is_in_range(a) & is_in_range(b))
        })),
        (Type::Date, Type::Int32) => Ok(map_blocks(call.words(), rows, out.start_words(), move |a, b| {
            let sum = a.wrapping_add(if forwards { b } else { b.wrapping_neg() });
            (sum, is_in_range(a) & is_in_range(sum))
        })),
        (Type::Date, Type::Time) => Ok(map_blocks(call.words(), rows, out.start_words(), |days, time| {
            (days.wrapping_mul(DAY).wrapping_add(time), is_in_range(days))
        })),
        (Type::Time, Type::Interval) => Ok(map_rows(rows, out.start_words(), |row| {
            Some(left.words()[row].checked_add(signed(row)?.microseconds)?.rem_euclid(DAY))
        })),
        (Type::Time, _) => call.map_to_bytes(out, |row| {
            let microseconds = left.words()[row].checked_sub(right.words()[row])?;
            Some(Interval { microseconds, days: 0, months: 0 }.to_bytes())
        }),
        (Type::Interval, _) => call.map_to_bytes(out, |row| {
            let (left, right) = (finite_interval(left, row)?, signed(row)?);
            let sum = Interval {
                microseconds: left.microseconds.checked_add(right.microseconds)?,
                days: left.days.checked_add(right.days)?,
                months: left.months.checked_add(right.months)?,
            };
            (!sum.is_extreme()).then(|| sum.to_bytes())
        }),
        (ty, Type::Interval) => {
            let zone = zone.filter(|_| ty == Type::TimestampTz);
            let factor = if ty == Type::Date { DAY } else { 1 };
            let constant = rows.iter().next().filter(|_| right.is_constant()).and_then(signed);
            let is_fixed =
                |interval: &Interval| interval.months == 0 && (interval.days == 0 || zone.is_none());
            let distance =
                constant.filter(is_fixed).filter(|interval| interval.days.unsigned_abs() < 100_000);
            Ok(match distance.and_then(|interval| i64::try_from(interval.span()).ok()) {
                Some(distance) => map_blocks([left.words(); 2], rows, out.start_words(), move |word, _| {
                    let (time, valid) = loops::multiply(word, factor);
                    let sum = time.wrapping_add(distance);
                    (sum, valid & is_ordinary(time) & is_ordinary(sum))
                }),
                None => map_rows(rows, out.start_words(), |row| {
                    add_interval(left.words()[row].checked_mul(factor)?, signed(row)?, zone)
                }),
            })
        }
        _ => call.map_to_bytes(out, |row| {
            let (end, start) = (left.words()[row], right.words()[row]);
            let distance = (is_ordinary(end) && is_ordinary(start)).then(|| end - start)?;
            Some(
                Interval { microseconds: distance % DAY, days: (distance / DAY) as i32, months: 0 }
                    .to_bytes(),
            )
        }),
    }
}

/// Months, then days, move the local date and keep the local time; the rest is elapsed time.
fn add_interval(time: i64, interval: Interval, zone: Option<&TimeZone>) -> Option<i64> {
    let ordinary = |time: i64| is_ordinary(time).then_some(time);
    let move_date = |time: i64, change: &dyn Fn(i64) -> Option<i64>| {
        let local = zone.map_or(Some(time), |zone| zone.to_local(time))?;
        let moved =
            change(local.div_euclid(DAY)).filter(|&days| is_in_range(days))? * DAY + local.rem_euclid(DAY);
        zone.map_or(Some(moved), |zone| zone.to_instant(moved))
    };
    let mut time = ordinary(time)?;
    if interval.months != 0 {
        time = move_date(time, &|days| calendar::add_months(days, interval.months))?;
    }
    if interval.days != 0 {
        time = move_date(time, &|days| Some(days + i64::from(interval.days)))?;
    }
    ordinary(time.checked_add(interval.microseconds)?)
}
