//! A time zone's offsets from UTC, copied out of PostgreSQL. All quantities are microseconds.

use std::ops::Range;

use crate::vector::Interval;

/// A step of 51 days seldom holds more than one change.
const STEP_SHIFT: u32 = 42;

pub struct TimeZone {
    /// `offsets[i]` holds from `boundaries[i]` up to `boundaries[i + 1]`. Outside these, nothing is known.
    boundaries: Vec<i64>,
    offsets: Vec<i64>,
    /// For each step of time from the second boundary on, the period in which the step starts.
    periods_by_step: Vec<u32>,
}

impl TimeZone {
    /// From the ascending instants at which each offset east of UTC starts, and the end of the last.
    pub fn new(changes: &[(i64, i64)], end: i64) -> Self {
        let (mut boundaries, offsets): (Vec<_>, Vec<_>) = changes.iter().copied().unzip();
        boundaries.push(end);
        let steps = (boundaries[1]..=boundaries[offsets.len() - 1]).step_by(1 << STEP_SHIFT);
        let periods_by_step =
            steps.map(|step| boundaries.partition_point(|&boundary| boundary <= step) as u32 - 1).collect();
        Self { boundaries, offsets, periods_by_step }
    }

    /// The offset at an instant, and the period for which it holds.
    #[inline]
    pub(super) fn period(&self, instant: i64) -> Option<(i64, Range<i64>)> {
        let step = usize::try_from(instant.saturating_sub(self.boundaries[1]) >> STEP_SHIFT).ok();
        let known = step.and_then(|step| self.periods_by_step.get(step).or(self.periods_by_step.last()));
        let mut index = known.map_or(0, |&index| index as usize);
        while instant >= *self.boundaries.get(index + 1)? {
            index += 1;
        }
        let period = self.boundaries[index]..self.boundaries[index + 1];
        period.contains(&instant).then(|| (self.offsets[index], period))
    }

    /// The local time of an instant so far from any change that local times compare with it as instants do.
    pub fn to_unambiguous_local(&self, instant: i64) -> Option<i64> {
        let (offset, period) = self.period(instant)?;
        let clearance = instant.saturating_sub(period.start).min(period.end.saturating_sub(instant));
        (clearance > 2 * Interval::MICROSECONDS_PER_DAY).then(|| instant + offset)
    }

    pub(super) fn to_local(&self, instant: i64) -> Option<i64> {
        instant.checked_add(self.period(instant)?.0)
    }

    /// As in PostgreSQL, a time that was skipped takes the earlier offset, and one that came twice the later.
    pub(super) fn to_instant(&self, local: i64) -> Option<i64> {
        let (before, period) = self.period(local.checked_sub(Interval::MICROSECONDS_PER_DAY)?)?;
        if period.end.saturating_sub(local) > Interval::MICROSECONDS_PER_DAY {
            return Some(local - before);
        }
        let (after, _) = self.period(period.end)?;
        Some(if local - after >= period.end { local - after } else { local - before })
    }
}
