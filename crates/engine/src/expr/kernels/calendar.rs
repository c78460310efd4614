//! The Gregorian calendar, for days counted from 2000-01-01.

use crate::vector::Interval;

/// Units of time are in microseconds.
pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = Interval::MICROSECONDS_PER_DAY;
/// 1970-01-01.
pub const UNIX_EPOCH_DAY: i64 = -10_957;

#[inline(always)]
pub fn is_ordinary(timestamp: i64) -> bool {
    (FIRST_DAY * DAY..END_DAY * DAY).contains(&timestamp)
}

/// The days from 0001-01-01 up to the year 20,000. Kernels decline dates outside these.
pub const FIRST_DAY: i64 = -730_119;
pub const END_DAY: i64 = 6_574_365;

/// Years are counted from March, which puts the leap day last. This is 2000-01-01 from 0000-03-01.
const EPOCH: u32 = 730_425;

#[derive(Clone, Copy)]
pub struct Date {
    pub year: u32,
    pub month: u32,
    pub day: u32,
    pub day_of_year: u32,
}

impl Date {
    /// By Neri and Schneider's method, in 32 bits and without branches. Nonsense for days out of range.
    #[inline(always)]
    pub fn of(days: i64) -> Self {
        let quarters = ((days as u32).wrapping_add(EPOCH) & 0xFF_FFFF) * 4 + 3;
        let (century, in_century) = (quarters / 146_097, (quarters % 146_097) | 3);
        let (year_of_century, from_march) = (in_century / 1461, in_century % 1461 / 4);
        let packed = 2141 * from_march + 197_913;
        let next_year = from_march >= 306;
        let is_leap = (if year_of_century == 0 { century } else { year_of_century }) & 3 == 0;
        Self {
            year: 100 * century + year_of_century + u32::from(next_year),
            month: (packed >> 16).wrapping_sub(if next_year { 12 } else { 0 }),
            day: (packed & 0xFFFF) / 2141 + 1,
            day_of_year: if next_year {
                from_march.wrapping_sub(305)
            } else {
                from_march + 60 + u32::from(is_leap)
            },
        }
    }

    /// Months since the start of the year 0.
    #[inline(always)]
    pub fn months(self) -> u32 {
        self.year * 12 + self.month - 1
    }
}

#[inline(always)]
pub fn is_in_range(days: i64) -> bool {
    (FIRST_DAY..END_DAY).contains(&days)
}

/// The first day of a month counted as by [`Date::months`], from March of the year 0.
#[inline(always)]
pub fn month_start(months: u32) -> i64 {
    let from_march = months.wrapping_sub(2) & 0xF_FFFF;
    let (year, month) = (from_march / 12, from_march % 12);
    i64::from(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5) - i64::from(EPOCH)
}

/// 0 for Monday to 6 for Sunday.
#[inline(always)]
pub fn days_since_monday(days: i64) -> i64 {
    (days.wrapping_sub(FIRST_DAY) as u32 % 7).into()
}

/// The Thursday of a day's week, whose year is the week's ISO year.
#[inline(always)]
pub fn thursday(days: i64) -> Date {
    Date::of(days.wrapping_sub(days_since_monday(days)).wrapping_add(3))
}

/// The same day some months later, or the last of that month if it is shorter.
pub fn add_months(days: i64, months: i32) -> Option<i64> {
    let date = Date::of(days);
    let target = date.months().checked_add_signed(months).filter(|target| (12..240_000).contains(target))?;
    is_in_range(days).then(|| (month_start(target) + i64::from(date.day)).min(month_start(target + 1)) - 1)
}
