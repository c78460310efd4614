//! Dates, times and timestamps. Infinities, and years BC or from 20,000, are declined.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::ops::Range;

use super::arithmetic::{double, double_word};
use super::calendar::{self, DAY, Date, HOUR, MINUTE, SECOND, UNIX_EPOCH_DAY, is_in_range, is_ordinary};
use super::loops::{update_blocks, whole_to_word};
use super::{Call, Outcome, Words, interval};
use crate::expr::{Field, TimeFunction, TimeZone};
use crate::vector::{Bitmap, LogicalType as Type, Vector};

pub fn apply(function: TimeFunction, zone: Option<&TimeZone>, call: &Call<'_>, out: &mut Vector) -> Outcome {
    let from = call.types[0];
    let words = match function {
        TimeFunction::Add => return interval::add(true, zone, call, out),
        TimeFunction::Subtract => return interval::add(false, zone, call, out),
        TimeFunction::Multiply => return interval::scale(call, out, |part, factor| part * factor),
        TimeFunction::Divide => return interval::scale(call, out, |part, divisor| part / divisor),
        TimeFunction::Extract(field) if from == Type::Interval => {
            return Ok(interval::extract(field, call, out));
        }
        TimeFunction::Extract(field) if call.ty.is_numeric() => out.start_decimal(scale(field, from)),
        _ => out.start_words(),
    };
    let [input, last] = call.words();
    *words = *input;
    let mut work = Work { words, rows: *call.rows, input, zone };
    match function {
        TimeFunction::Extract(field) if call.ty.is_numeric() => work.extract(field, from),
        TimeFunction::Extract(field) => work.extract(field, from).as_double(field),
        TimeFunction::Truncate(field) => work.localize(from).truncate(field, from),
        TimeFunction::IsFinite => {
            let (least, greatest) = from.word_range();
            work.map(move |word| (((word != least) & (word != greatest)).into(), true))
        }
        TimeFunction::Compare(comparison) => {
            let [less, equal, greater] = [Less, Equal, Greater].map(|ordering| comparison.holds(ordering));
            let holds = move |a: i64, b: i64| ((a < b) & less | (a == b) & equal | (a > b) & greater).into();
            work.localize(from).globalize(call.types[1]).combine(last, move |a, b| (holds(a, b), true))
        }
        TimeFunction::FromEpoch => work.map(|seconds| {
            let seconds = double(seconds) + (UNIX_EPOCH_DAY * 86_400) as f64;
            ((seconds * 1e6).round_ties_even() as i64, seconds.abs() < 6e10)
        }),
        TimeFunction::Bin { stride, origin } => {
            work.map(move |time| (time.wrapping_sub(origin), is_ordinary(time) & is_ordinary(origin)));
            work.remainder(stride).subtract_from_input()
        }
        _ if call.ty == Type::Date => work.localize(from).floor_divide(DAY),
        _ if call.ty == Type::Time => work.localize(from).remainder(DAY),
        _ => work.localize(from).globalize(call.ty),
    };
    Ok(*call.rows - work.rows)
}

/// The decimals of an extracted field.
fn scale(field: Field, from: Type) -> u8 {
    match field {
        Field::Epoch if from == Type::Date => 0,
        Field::Epoch | Field::Second => 6,
        Field::Millisecond => 3,
        _ => 0,
    }
}

/// Words on their way through the steps of a function, and the rows that no step has declined.
struct Work<'a> {
    words: &'a mut Words,
    rows: Bitmap,
    input: &'a Words,
    zone: Option<&'a TimeZone>,
}

impl Work<'_> {
    #[inline(always)]
    fn map(&mut self, compute: impl Fn(i64) -> (i64, bool) + Copy) -> &mut Self {
        self.combine(self.input, move |word, _| compute(word))
    }

    #[inline(always)]
    fn combine(&mut self, other: &Words, compute: impl Fn(i64, i64) -> (i64, bool) + Copy) -> &mut Self {
        self.rows -= update_blocks(self.words, other, &{ self.rows }, compute);
        self
    }

    /// As `map`, but the words for which `fast` is not valid go through `slow`.
    #[inline(always)]
    fn map_or(
        &mut self,
        fast: impl Fn(i64) -> (i64, bool) + Copy,
        slow: impl Fn(i64) -> Option<i64>,
    ) -> &mut Self {
        let rest = update_blocks(self.words, self.input, &self.rows, move |word, _| {
            let (result, valid) = fast(word);
            (if valid { result } else { word }, valid)
        });
        self.rows -= rest.filter(|row| slow(self.words[row]).map(|word| self.words[row] = word).is_none());
        self
    }

    fn floor_divide(&mut self, divisor: i64) -> &mut Self {
        self.map_or(move |word| floor_quotient(word, divisor), |word| Some(word.div_euclid(divisor)))
    }

    fn remainder(&mut self, divisor: i64) -> &mut Self {
        let fast = move |word: i64| {
            let (quotient, valid) = floor_quotient(word, divisor);
            (word.wrapping_sub(quotient.wrapping_mul(divisor)), valid)
        };
        self.map_or(fast, |word| Some(word.rem_euclid(divisor)))
    }

    fn subtract_from_input(&mut self) -> &mut Self {
        self.combine(self.input, |excess, time| {
            (time.wrapping_sub(excess), is_ordinary(time.wrapping_sub(excess)))
        })
    }

    /// The offset and period of the first row. Most batches lie within one period.
    fn first_period(&self, zone: &TimeZone) -> (i64, Range<i64>) {
        self.rows.iter().next().and_then(|row| zone.period(self.words[row])).unwrap_or_default()
    }

    /// From values of any date or time type to local timestamps.
    fn localize(&mut self, ty: Type) -> &mut Self {
        if ty == Type::Date {
            return self.map(|days| (days.wrapping_mul(DAY), is_in_range(days)));
        }
        if let (Type::TimestampTz, Some(zone)) = (ty, self.zone) {
            let (offset, Range { start, end }) = self.first_period(zone);
            let fast = move |time: i64| (time.wrapping_add(offset), (time >= start) & (time < end));
            self.map_or(fast, |time| zone.to_local(time));
        }
        self.map(|time| (time, is_ordinary(time)))
    }

    /// From local timestamps to values of a timestamp type.
    fn globalize(&mut self, ty: Type) -> &mut Self {
        let (Type::TimestampTz, Some(zone)) = (ty, self.zone) else { return self };
        // A day or more from the ends of a period, a local time has no other reading.
        let (offset, period) = self.first_period(zone);
        let (start, end) = (period.start.saturating_add(DAY), period.end.saturating_sub(DAY));
        let fast = move |time: i64| (time.wrapping_sub(offset), (time > start) & (time < end));
        self.map_or(fast, |time| zone.to_instant(time))
    }

    fn truncate(&mut self, field: Field, ty: Type) -> &mut Self {
        // The units below a day keep the offset from UTC that the input had.
        match field {
            Field::Microsecond => return self.remainder(1).subtract_from_input(),
            Field::Millisecond => return self.remainder(1000).subtract_from_input(),
            Field::Second => return self.remainder(SECOND).subtract_from_input(),
            Field::Minute => return self.remainder(MINUTE).subtract_from_input(),
            Field::Hour => return self.remainder(HOUR).subtract_from_input(),
            _ => self.floor_divide(DAY),
        };
        let midnight = |days: i64| (days.wrapping_mul(DAY), true);
        match field {
            Field::Day => self.map(midnight),
            Field::Week => {
                self.map(move |days| midnight(days.wrapping_sub(calendar::days_since_monday(days))))
            }
            Field::Month => {
                self.map(move |days| midnight(days.wrapping_sub(i64::from(Date::of(days).day) - 1)))
            }
            Field::Quarter => {
                self.map(move |days| midnight(calendar::month_start(Date::of(days).months() / 3 * 3)))
            }
            _ => self.map(move |days| midnight(days.wrapping_sub(i64::from(Date::of(days).day_of_year) - 1))),
        }
        .globalize(ty)
    }

    /// Gives the field's digits at its [`scale`].
    fn extract(&mut self, field: Field, from: Type) -> &mut Self {
        match field {
            Field::Epoch if from == Type::Date => {
                self.map(|days| (days.wrapping_sub(UNIX_EPOCH_DAY).wrapping_mul(86_400), is_in_range(days)))
            }
            Field::Epoch if from == Type::Time => self,
            Field::Epoch => self.map(|time| (time.wrapping_sub(UNIX_EPOCH_DAY * DAY), is_ordinary(time))),
            Field::Microsecond | Field::Millisecond | Field::Second => self.localize(from).remainder(MINUTE),
            Field::Minute => self.localize(from).remainder(HOUR).floor_divide(MINUTE),
            // A time may be 24:00.
            Field::Hour if from == Type::Time => self.floor_divide(HOUR),
            Field::Hour => self.localize(from).remainder(DAY).floor_divide(HOUR),
            _ if from == Type::Date => self.calendar_field(field),
            _ => self.localize(from).floor_divide(DAY).calendar_field(field),
        }
    }

    fn calendar_field(&mut self, field: Field) -> &mut Self {
        macro_rules! each_day {
            ($compute:expr) => {
                self.map(|days| (i64::from($compute(days)), is_in_range(days)))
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

    /// From the digits of a field of a time or timestamp to what `date_part` gives, with its roundings.
    fn as_double(&mut self, field: Field) -> &mut Self {
        let (whole, fraction) = match field {
            Field::Second => (1.0, 1e6),
            Field::Millisecond => (1e3, 1e3),
            _ => {
                let power = if field == Field::Epoch { 1e6 } else { 1.0 };
                return self.map(move |digits| (double_word(digits as f64 / power), true));
            }
        };
        self.map(move |digits| {
            let (seconds, rest) = (digits as u32 / 1_000_000, digits as u32 % 1_000_000);
            (double_word(f64::from(seconds) * whole + f64::from(rest) / fraction), true)
        })
    }
}

/// Doubles are exact for the years 1715 to 2285, so long as the quotient is within 51 bits.
#[inline(always)]
fn floor_quotient(word: i64, divisor: i64) -> (i64, bool) {
    let limit = if divisor < 4 { 1 << 51 } else { 1 << 53 };
    (whole_to_word((word as f64 / divisor as f64).floor()), word.unsigned_abs() < limit)
}
