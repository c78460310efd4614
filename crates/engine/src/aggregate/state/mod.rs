//! What is kept for each group. An aggregate is computed from one or more such states, which it may share.

mod big;
mod bytes_choice;
mod decimal;
mod float;
mod interval;
mod lists;
mod values;
mod word_choice;

pub use big::BigNumeric;
pub use bytes_choice::BytesChoice;
pub use decimal::DecimalSum;
pub use float::{FloatSum, Moments};
pub use interval::IntervalSum;
pub use lists::Lists;
pub use values::Values;
pub use word_choice::{WordChoice, float_word};

use super::index::Groups;
use super::run::{RunReader, RunWriter};
use crate::cpu::vectorized;
use crate::error::Result;
use crate::operator::{Fact, Need};
use crate::vector::{BATCH_ROWS, Bitmap, Collation, LogicalType, Vector};

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    First,
    Least,
    Greatest,
}

#[derive(Clone, PartialEq)]
pub enum StateKind {
    RowCount,
    /// Counting NULLs rather than values costs nothing where there are none.
    NullCount,
    /// Of `int2` or `int4`, which PostgreSQL does not check for overflow either.
    IntegerSum,
    DecimalSum {
        is_squared: bool,
    },
    FloatSum,
    Moments {
        needs_spread: bool,
    },
    Choice(Rule, Collation),
    IntervalSum,
    Values,
    Lists(Collation),
}

impl StateKind {
    /// What stored statistics must tell of the argument to stand in for its values.
    pub fn need(&self, ty: LogicalType) -> Option<Need> {
        match self {
            Self::NullCount => Some(Need::NullCount),
            Self::IntegerSum | Self::DecimalSum { is_squared: false } => Some(Need::Sum),
            Self::Choice(Rule::Least | Rule::Greatest, _) if ty.is_word() || ty.is_numeric() => {
                Some(Need::Bounds)
            }
            _ => None,
        }
    }
}

pub enum State {
    RowCount(Vec<i64>),
    /// Empty until there is a NULL.
    NullCount(Vec<i64>),
    IntegerSum(Vec<i64>),
    /// Of words that compare as integers. A group without values holds the opposite extreme.
    Least(Vec<i64>),
    Greatest(Vec<i64>),
    DecimalSum(DecimalSum),
    FloatSum(FloatSum),
    Moments(Moments),
    WordChoice(WordChoice),
    BytesChoice(BytesChoice),
    IntervalSum(IntervalSum),
    Values(Values),
    Lists(Lists),
}

/// The rows of one batch, but for those whose argument is NULL.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub groups: Groups<'a>,
    nulls: Option<&'a Bitmap>,
}

impl<'a> Rows<'a> {
    fn all(groups: Groups<'a>) -> Self {
        Self { groups, nulls: None }
    }

    fn without(groups: Groups<'a>, nulls: &'a Bitmap) -> Self {
        Self { groups, nulls: Some(nulls).filter(|nulls| !nulls.is_empty()) }
    }

    fn bitmap(&self) -> Bitmap {
        Bitmap::first(self.groups.row_count()) - *self.nulls.unwrap_or(&Bitmap::EMPTY)
    }

    /// Calls `action` with each row's group and position.
    #[inline(always)]
    fn try_for_each(&self, mut action: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
        self.bitmap().iter().try_for_each(|row| action(self.groups.of(row), row))
    }

    /// Replaces each row's group's state by `step` of it and the row's value.
    #[inline(always)]
    fn fold<S: Copy, V: Copy>(
        &self,
        states: &mut [S],
        values: &[V; BATCH_ROWS],
        mut step: impl FnMut(S, V) -> S,
    ) {
        match (self.groups, self.nulls) {
            (Groups::One { group, row_count }, None) => {
                let state = states[group];
                states[group] = vectorized(
                    #[inline(always)]
                    || values[..row_count].iter().fold(state, |state, &value| step(state, value)),
                );
            }
            (Groups::Each(groups), None) => {
                for (&group, &value) in groups.iter().zip(values) {
                    let state = &mut states[group as usize];
                    *state = step(*state, value);
                }
            }
            (Groups::One { group, .. }, Some(_)) => {
                states[group] =
                    self.bitmap().iter().fold(states[group], |state, row| step(state, values[row]));
            }
            (groups, Some(_)) => {
                for row in self.bitmap().iter() {
                    let state = &mut states[groups.of(row)];
                    *state = step(*state, values[row]);
                }
            }
        }
    }
}

/// Up to this many groups, each gets several partial states within a batch.
const FEW_GROUPS: usize = 64;
/// Up to this many, a vectorized pass over all rows for each group is faster still.
const MASKED_GROUPS: usize = 4;

impl Rows<'_> {
    /// As [`Self::fold`], where the order of rows does not matter. Updates of one state must wait for each
    /// other, so neighbouring rows, which often share their group, are kept apart.
    #[inline(always)]
    fn fold_unordered(
        &self,
        states: &mut [i64],
        values: &[i64; BATCH_ROWS],
        identity: i64,
        step: impl Fn(i64, i64) -> i64,
    ) {
        let mut patched;
        let (rows, values) = match self.nulls {
            Some(nulls) if nulls.count() < self.groups.row_count() / 2 => {
                patched = *values;
                nulls.iter().for_each(|row| patched[row] = identity);
                (Rows::all(self.groups), &patched)
            }
            _ => (*self, values),
        };
        let (Groups::Each(groups), None, 256..) = (rows.groups, rows.nulls, rows.groups.row_count()) else {
            return rows.fold(states, values, step);
        };
        if states.len() <= MASKED_GROUPS {
            return vectorized(
                #[inline(always)]
                move || {
                    for (own, state) in (0..).zip(states) {
                        let mut partial = identity;
                        for (&group, &value) in groups.iter().zip(values) {
                            let mask = -i64::from(group == own);
                            partial = step(partial, value & mask | identity & !mask);
                        }
                        *state = step(*state, partial);
                    }
                },
            );
        }
        let done = groups.len() / 8 * 8;
        if states.len() <= FEW_GROUPS {
            let mut partials = [[identity; FEW_GROUPS + 1]; 8];
            for (groups, values) in groups.as_chunks::<8>().0.iter().zip(values.as_chunks::<8>().0) {
                for (partials, (&group, &value)) in partials.iter_mut().zip(groups.iter().zip(values)) {
                    let partial = &mut partials[group as usize % FEW_GROUPS];
                    *partial = step(*partial, value);
                }
            }
            for partials in &partials {
                states.iter_mut().zip(partials).for_each(|(state, &partial)| *state = step(*state, partial));
            }
        } else {
            let quarter = done / 4;
            for first in 0..quarter {
                for row in [0, 1, 2, 3].map(|part| part * quarter + first) {
                    let state = &mut states[groups[row] as usize];
                    *state = step(*state, values[row % BATCH_ROWS]);
                }
            }
        }
        for (&group, &value) in groups[done..].iter().zip(&values[done..]) {
            states[group as usize] = step(states[group as usize], value);
        }
    }
}

fn grow<T: Clone>(states: &mut Vec<T>, group_count: usize, initial: T) -> Result<()> {
    states.try_reserve(group_count - states.len())?;
    states.resize(group_count, initial);
    Ok(())
}

impl State {
    pub fn new(kind: &StateKind, ty: LogicalType) -> Self {
        match kind {
            StateKind::RowCount => Self::RowCount(Vec::new()),
            StateKind::NullCount => Self::NullCount(Vec::new()),
            StateKind::IntegerSum => Self::IntegerSum(Vec::new()),
            StateKind::DecimalSum { is_squared } => Self::DecimalSum(DecimalSum::new(*is_squared)),
            StateKind::IntervalSum => Self::IntervalSum(IntervalSum::default()),
            StateKind::Values => Self::Values(Values::new(ty)),
            StateKind::Lists(collation) => Self::Lists(Lists::new(ty, collation.clone())),
            StateKind::FloatSum => Self::FloatSum(FloatSum::new(ty)),
            StateKind::Moments { needs_spread } => Self::Moments(Moments::new(ty, *needs_spread)),
            StateKind::Choice(Rule::Least, _) if ty.is_ordered_word() => Self::Least(Vec::new()),
            StateKind::Choice(Rule::Greatest, _) if ty.is_ordered_word() => Self::Greatest(Vec::new()),
            StateKind::Choice(rule, _) if ty.is_word() => Self::WordChoice(WordChoice::new(*rule, ty)),
            StateKind::Choice(rule, collation) => {
                Self::BytesChoice(BytesChoice::new(*rule, ty, collation.clone()))
            }
        }
    }

    pub fn size_bytes(&self, group_count: usize) -> usize {
        match self {
            Self::NullCount(counts) => counts.len() * 8,
            Self::DecimalSum(_) | Self::Moments(_) | Self::WordChoice(_) | Self::IntervalSum(_) => {
                group_count * 24
            }
            Self::Values(values) => values.size_bytes(),
            Self::Lists(lists) => lists.size_bytes(),
            Self::BytesChoice(choice) => choice.size_bytes(),
            _ => group_count * 8,
        }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        match self {
            Self::NullCount(counts) if counts.is_empty() => Ok(()),
            Self::RowCount(sums) | Self::NullCount(sums) | Self::IntegerSum(sums) => {
                grow(sums, group_count, 0)
            }
            Self::Least(words) => grow(words, group_count, i64::MAX),
            Self::Greatest(words) => grow(words, group_count, i64::MIN),
            Self::DecimalSum(state) => state.grow(group_count),
            Self::FloatSum(state) => state.grow(group_count),
            Self::Moments(state) => state.grow(group_count),
            Self::WordChoice(state) => state.grow(group_count),
            Self::BytesChoice(state) => state.grow(group_count),
            Self::IntervalSum(state) => state.grow(group_count),
            Self::Values(state) => state.grow(group_count),
            Self::Lists(state) => state.grow(group_count),
        }
    }

    /// The argument is `None` only for a count of rows.
    pub fn update(
        &mut self,
        groups: Groups<'_>,
        group_count: usize,
        argument: Option<&Vector>,
    ) -> Result<()> {
        let Some(argument) = argument else {
            match (self, groups) {
                (Self::RowCount(counts), Groups::One { group, row_count }) => {
                    counts[group] += row_count as i64
                }
                (counts @ Self::RowCount(_), _) => counts.combine_words(Rows::all(groups), &[1; BATCH_ROWS]),
                _ => unreachable!("the state needs an argument"),
            }
            return Ok(());
        };
        let rows = Rows::without(groups, argument.nulls());
        match self {
            Self::NullCount(_) if rows.nulls.is_none() => {}
            Self::NullCount(counts) => {
                grow(counts, group_count, 0)?;
                let nulls = *argument.nulls() & Bitmap::first(groups.row_count());
                match groups {
                    Groups::One { group, .. } => counts[group] += nulls.count() as i64,
                    Groups::Each(groups) => nulls.iter().for_each(|row| counts[groups[row] as usize] += 1),
                }
            }
            Self::DecimalSum(state) => state.update(rows, argument)?,
            Self::FloatSum(state) => state.update(rows, argument.words())?,
            Self::Moments(state) => state.update(rows, argument.words())?,
            Self::WordChoice(state) => state.update(rows, argument.words())?,
            Self::BytesChoice(state) => state.update(rows, argument)?,
            Self::IntervalSum(state) => state.update(rows, argument)?,
            Self::Values(state) => state.update(rows, argument.words())?,
            Self::Lists(state) => state.update(rows, argument)?,
            _ => self.combine_words(rows, argument.words()),
        }
        Ok(())
    }

    fn combine_words(&mut self, rows: Rows<'_>, words: &[i64; BATCH_ROWS]) {
        match self {
            Self::RowCount(sums) | Self::NullCount(sums) | Self::IntegerSum(sums) => {
                rows.fold_unordered(sums, words, 0, i64::wrapping_add);
            }
            Self::Least(states) => rows.fold_unordered(states, words, i64::MAX, i64::min),
            Self::Greatest(states) => rows.fold_unordered(states, words, i64::MIN, i64::max),
            _ => unreachable!("the state is not one word"),
        }
    }

    /// Updates the only group from stored statistics.
    pub fn absorb(&mut self, fact: &Fact, ty: LogicalType, scratch: &mut Vector) -> Result<()> {
        match (self, fact) {
            (Self::NullCount(counts), Fact::NullCount(count)) => {
                grow(counts, 1, 0)?;
                counts[0] += *count as i64;
            }
            (Self::IntegerSum(sums), Fact::Sum { digits, .. }) => {
                sums[0] = sums[0].wrapping_add(*digits as i64)
            }
            (Self::DecimalSum(sum), Fact::Sum { digits, scale }) => sum.add(0, *digits, *scale, *scale),
            (state, Fact::Bounds(bounds)) => {
                scratch.start_values(ty);
                (0..).zip(bounds).try_for_each(|(row, bound)| scratch.set(row, bound.as_value()))?;
                state.update(Groups::One { group: 0, row_count: 2 }, 1, Some(scratch))?;
            }
            _ => unreachable!("the fact is not the one that the state needs"),
        }
        Ok(())
    }

    pub fn export(&mut self, writer: &mut RunWriter<'_>) -> Result<()> {
        match self {
            Self::NullCount(counts) if counts.is_empty() => {
                writer.constant(0);
                Ok(())
            }
            Self::RowCount(words)
            | Self::NullCount(words)
            | Self::IntegerSum(words)
            | Self::Least(words)
            | Self::Greatest(words) => writer.words(words),
            Self::DecimalSum(state) => state.export(writer),
            Self::FloatSum(state) => state.export(writer),
            Self::Moments(state) => state.export(writer),
            Self::WordChoice(state) => state.export(writer),
            Self::BytesChoice(state) => state.export(writer),
            Self::IntervalSum(state) => state.export(writer),
            Self::Values(state) => state.export(writer),
            Self::Lists(state) => state.export(writer),
        }
    }

    /// Takes in states that [`Self::export`] wrote.
    pub fn merge(
        &mut self,
        groups: Groups<'_>,
        group_count: usize,
        reader: &mut RunReader<'_>,
    ) -> Result<()> {
        if let Self::NullCount(counts) = self {
            if reader.skip_zeros() {
                return Ok(());
            }
            grow(counts, group_count, 0)?;
        }
        match self {
            Self::DecimalSum(state) => state.merge(groups, reader)?,
            Self::FloatSum(state) => state.update(Rows::all(groups), &reader.words())?,
            Self::Moments(state) => state.merge(groups, reader)?,
            Self::WordChoice(state) => state.merge(groups, reader)?,
            Self::BytesChoice(state) => state.merge(groups, reader)?,
            Self::IntervalSum(state) => state.merge(groups, reader)?,
            Self::Values(state) => state.merge(groups, reader)?,
            Self::Lists(state) => state.merge(groups, reader)?,
            _ => self.combine_words(Rows::all(groups), &reader.words()),
        }
        Ok(())
    }
}
