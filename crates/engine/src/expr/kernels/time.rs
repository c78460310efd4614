//! Dates, times and timestamps. Infinities, and years BC or past 20,000, are declined.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::arithmetic::{double, double_word};
use super::calendar::{self, DAY, Date, HOUR, MINUTE, SECOND, UNIX_EPOCH_DAY, is_in_range, is_ordinary};
use super::loops::{map_blocks, map_rows, whole_to_word};
use super::{Call, Outcome, Words, interval};
use crate::expr::{Field, TimeFunction, TimeZone};
use crate::vector::{BATCH_ROWS, Bitmap, LogicalType as Type, Vector};

pub fn apply(function: TimeFunction, zone: Option<&TimeZone>, call: &Call<'_>, out: &mut Vector) -> Outcome {
    let (from, rows) = (call.types[0], call.rows);
    let work = |words: &Words| Work { words: *words, rows: *rows };
    let finished = match function {
        TimeFunction::Add | TimeFunction::Subtract => {
            return interval::add(function == TimeFunction::Add, zone, call, out);
        }
        TimeFunction::Extract(field) if from == Type::Interval => {
            return Ok(interval::extract(field, call, out));
        }
        TimeFunction::Extract(field) => return Ok(extract(field, zone, call, out)),
        TimeFunction::Multiply => return interval::multiply(call, out),
        TimeFunction::IsFinite => {
            let (least, greatest) = from.word_range();
            work(call.args[0].words()).map(move |word| (((word != least) & (word != greatest)).into(), true))
        }
        TimeFunction::Compare(comparison) => {
            let widened = work(call.args[0].words()).localize(from, zone).globalize(call.types[1], zone);
            let [less, equal, greater] = [Less, Equal, Greater].map(|ordering| comparison.holds(ordering));
            widened.combine(&work(call.args[1].words()), move |a, b| {
                (((a < b) & less | (a == b) & equal | (a > b) & greater).into(), true)
            })
        }
        TimeFunction::FromEpoch => work(call.args[0].words()).map(|seconds| {
            let microseconds =
                ((double(seconds) - (-UNIX_EPOCH_DAY * 86_400) as f64) * 1e6).round_ties_even();
            (microseconds as i64, microseconds.abs() < 6e16)
        }),
        TimeFunction::Bin { stride, origin } => {
            let offsets =
                work(call.args[0].words()).map(move |time| (time.wrapping_sub(origin), is_ordinary(time)));
            offsets.floor_divide(stride).map(move |bins| {
                let start = bins.wrapping_mul(stride).wrapping_add(origin);
                (start, is_ordinary(origin) & is_ordinary(start))
            })
        }
        TimeFunction::Cast => {
            let local = work(call.args[0].words()).localize(from, zone);
            match call.ty {
                Type::Date => local.floor_divide(DAY),
                Type::Time => local.remainder(DAY),
                ty => local.globalize(ty, zone),
            }
        }
        TimeFunction::Truncate(field) => truncate(field, zone, from, work(call.args[0].words())),
    };
    *out.start_words() = finished.words;
    Ok(*rows - finished.rows)
}

/// Words on their way through the steps of a function, and the rows that no step has declined.
#[derive(Clone)]
struct Work {
    words: Words,
    rows: Bitmap,
}

impl Work {
    #[inline(always)]
    fn map(&self, compute: impl Fn(i64) -> (i64, bool) + Copy) -> Self {
        self.combine(self, move |word, _| compute(word))
    }

    #[inline(always)]
    fn combine(&self, other: &Self, compute: impl Fn(i64, i64) -> (i64, bool) + Copy) -> Self {
        let mut next = Self { words: [0; BATCH_ROWS], rows: self.rows & other.rows };
        next.rows -= map_blocks([&self.words, &other.words], &{ next.rows }, &mut next.words, compute);
        next
    }

    fn floor_divide(&self, divisor: i64) -> Self {
        // Doubles are exact for the years 1715 to 2285, and the quotient must be within 51 bits.
        let limit = if divisor < 4 { 1 << 51 } else { 1 << 53 };
        let mut quotients = self.map(move |word| {
            (whole_to_word((word as f64 / divisor as f64).floor()), word.unsigned_abs() < limit)
        });
        (self.rows - quotients.rows)
            .iter()
            .for_each(|row| quotients.words[row] = self.words[row].div_euclid(divisor));
        quotients.rows = self.rows;
        quotients
    }

    fn remainder(&self, divisor: i64) -> Self {
        self.combine(&self.floor_divide(divisor), move |word, quotient| {
            (word.wrapping_sub(quotient.wrapping_mul(divisor)), true)
        })
    }

    /// Values of any date or time type as local timestamps.
    fn localize(&self, ty: Type, zone: Option<&TimeZone>) -> Self {
        match (ty, zone) {
            (Type::Date, _) => self.map(|days| (days.wrapping_mul(DAY), is_in_range(days))),
            (Type::TimestampTz, Some(zone)) => {
                self.shift_to_local(zone).map(|time| (time, is_ordinary(time)))
            }
            _ => self.map(|time| (time, is_ordinary(time))),
        }
    }

    fn shift_to_local(&self, zone: &TimeZone) -> Self {
        // Most batches lie within one period, and the rest go row by row.
        let first = self.rows.iter().next().and_then(|row| zone.period(self.words[row]));
        let (offset, std::ops::Range { start, end }) = first.unwrap_or_default();
        let mut local = self.map(move |time| (time.wrapping_add(offset), (time >= start) & (time < end)));
        let rest = self.rows - local.rows;
        local.rows = self.rows - map_rows(&rest, &mut local.words, |row| zone.to_local(self.words[row]));
        local
    }

    /// Local timestamps as values of a timestamp type.
    fn globalize(mut self, ty: Type, zone: Option<&TimeZone>) -> Self {
        let (Type::TimestampTz, Some(zone), Some(first)) = (ty, zone, self.rows.iter().next()) else {
            return self;
        };
        // A day or more from the ends of a period, a local time has no other reading.
        let (offset, period) = zone.period(self.words[first]).unwrap_or_default();
        let (start, end) = (period.start.saturating_add(DAY), period.end.saturating_sub(DAY));
        let mut instants = self.map(move |time| (time.wrapping_sub(offset), (time > start) & (time < end)));
        self.rows -= map_rows(&(self.rows - instants.rows), &mut instants.words, |row| {
            zone.to_instant(self.words[row])
        });
        Self { rows: self.rows, ..instants }
    }
}

fn unit(field: Field) -> i64 {
    match field {
        Field::Microsecond => 1,
        Field::Millisecond => 1000,
        Field::Second => SECOND,
        Field::Minute => MINUTE,
        Field::Hour => HOUR,
        _ => DAY,
    }
}

fn truncate(field: Field, zone: Option<&TimeZone>, ty: Type, input: Work) -> Work {
    let local = input.localize(ty, zone);
    if field < Field::Day {
        // These keep the offset from UTC that the input had.
        return input
            .combine(&local.remainder(unit(field)), |time, excess| (time.wrapping_sub(excess), true));
    }
    let days = local.floor_divide(DAY);
    let midnight = |days: i64| (days.wrapping_mul(DAY), true);
    let start = match field {
        Field::Day => days.map(midnight),
        Field::Week => days.map(move |days| midnight(days.wrapping_sub(calendar::days_since_monday(days)))),
        _ => {
            let is_year = field == Field::Year;
            let is_quarter = field == Field::Quarter;
            days.map(move |days| {
                let months = Date::of(days).months();
                let excess = if is_year { months % 12 } else { months % 3 * u32::from(is_quarter) };
                midnight(calendar::month_start(months - excess))
            })
        }
    };
    start.globalize(ty, zone)
}

fn extract(field: Field, zone: Option<&TimeZone>, call: &Call<'_>, out: &mut Vector) -> Bitmap {
    let (from, input) = (call.types[0], Work { words: *call.args[0].words(), rows: *call.rows });
    let (digits, scale) = match field {
        Field::Epoch if from == Type::Date => {
            (input.map(|days| (days.wrapping_sub(UNIX_EPOCH_DAY).wrapping_mul(86_400), is_in_range(days))), 0)
        }
        Field::Epoch => {
            let origin = if from == Type::Time { 0 } else { UNIX_EPOCH_DAY * DAY };
            (input.map(move |time| (time.wrapping_sub(origin), is_ordinary(time))), 6)
        }
        Field::Microsecond => (input.localize(from, zone).remainder(MINUTE), 0),
        Field::Millisecond => (input.localize(from, zone).remainder(MINUTE), 3),
        Field::Second => (input.localize(from, zone).remainder(MINUTE), 6),
        Field::Minute => (input.localize(from, zone).floor_divide(MINUTE).remainder(60), 0),
        // A time may be 24:00.
        Field::Hour if from == Type::Time => (input.floor_divide(HOUR), 0),
        Field::Hour => (input.localize(from, zone).floor_divide(HOUR).remainder(24), 0),
        _ if from == Type::Date => (calendar_field(field, &input), 0),
        _ => (calendar_field(field, &input.localize(from, zone).floor_divide(DAY)), 0),
    };
    if call.ty.is_numeric() {
        *out.start_decimal(scale) = digits.words;
    } else if matches!(field, Field::Second | Field::Millisecond) {
        // The two roundings are PostgreSQL's.
        let (whole, fraction) = if field == Field::Second { (1.0, 1e6) } else { (1e3, 1e3) };
        map_rows(&digits.rows, out.start_words(), |row| {
            let microseconds = digits.words[row];
            Some(double_word(
                (microseconds / SECOND) as f64 * whole + (microseconds % SECOND) as f64 / fraction,
            ))
        });
    } else {
        let power = if scale == 0 { 1.0 } else { 1e6 };
        map_blocks([&digits.words; 2], &digits.rows, out.start_words(), move |a, _| {
            (double_word(a as f64 / power), true)
        });
    }
    *call.rows - digits.rows
}

fn calendar_field(field: Field, days: &Work) -> Work {
    macro_rules! each_day {
        ($compute:expr) => {
            days.map(|days| (i64::from($compute(days)), is_in_range(days)))
        };
    }
    match field {
        Field::Day => each_day!(|days| Date::of(days).day),
        Field::Month => each_day!(|days| Date::of(days).month),
        Field::Quarter => each_day!(|days| Date::of(days).month.div_ceil(3)),
        Field::Year => each_day!(|days| Date::of(days).year),
        Field::DayOfYear => each_day!(|days| Date::of(days).day_of_year),
        Field::DayOfWeek => each_day!(|days: i64| calendar::days_since_monday(days.wrapping_add(1))),
        Field::IsoDayOfWeek => each_day!(|days| calendar::days_since_monday(days) + 1),
        Field::Week => each_day!(|days| calendar::thursday(days).day_of_year.div_ceil(7)),
        Field::IsoYear => each_day!(|days| calendar::thursday(days).year),
        _ => unreachable!("{field:?} is no field of a date"),
    }
}
