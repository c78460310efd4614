//! Sums and averages of intervals, whose three parts add up separately.

use pgcolumnar_format::memory;

use super::{Groups, Rows, RunReader, RunWriter, grow};
use crate::error::{Error, Result};
use crate::vector::{Entries, Interval, Value, Vector};

const INFINITY: Interval = Interval { microseconds: i64::MAX, days: i32::MAX, months: i32::MAX };
const NEGATIVE_INFINITY: Interval = Interval { microseconds: i64::MIN, days: i32::MIN, months: i32::MIN };

#[derive(Default)]
pub struct IntervalSum {
    sums: Vec<Interval>,
}

#[inline(always)]
fn is_infinite(interval: Interval) -> bool {
    // One test rules out nearly every interval.
    interval.months.unsigned_abs() >= i32::MAX as u32
        && (interval == INFINITY || interval == NEGATIVE_INFINITY)
}

#[inline(always)]
fn add(left: Interval, right: Interval) -> Option<Interval> {
    match (is_infinite(left), is_infinite(right)) {
        (true, true) => (left == right).then_some(left),
        (true, false) => Some(left),
        (false, true) => Some(right),
        (false, false) => Some(Interval {
            microseconds: left.microseconds.checked_add(right.microseconds)?,
            days: left.days.checked_add(right.days)?,
            months: left.months.checked_add(right.months)?,
        })
        .filter(|&sum| !is_infinite(sum)),
    }
}

impl IntervalSum {
    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.sums, group_count, Interval::default())
    }

    #[inline(always)]
    fn add(&mut self, group: usize, bytes: &[u8]) -> Result<()> {
        let sum = Interval::from_bytes(bytes).and_then(|interval| add(self.sums[group], interval));
        let Some(sum) = sum else { return Err(Error::IntervalOverflow) };
        self.sums[group] = sum;
        Ok(())
    }

    pub fn update(&mut self, rows: Rows<'_>, argument: &Vector) -> Result<()> {
        let mut scratch = Entries::default();
        rows.try_for_each(|group, row| match argument.value(row, &mut scratch)? {
            Value::Bytes(bytes) => self.add(group, bytes),
            _ => Ok(()),
        })
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        let sums = memory::collect(self.sums.iter().map(|sum| sum.to_bytes()))?;
        writer.strings(|group| &sums[group])
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        reader.strings().into_iter().enumerate().try_for_each(|(row, bytes)| self.add(groups.of(row), bytes))
    }

    pub fn sum(&self, group: usize) -> Interval {
        self.sums[group]
    }

    pub fn mean(&self, group: usize, count: i64) -> Interval {
        let sum = self.sums[group];
        // Only a single extreme value can fail to fit, once it has been through a double.
        sum.scaled(|part| part / count as f64).filter(|_| !is_infinite(sum)).unwrap_or(sum)
    }
}
