//! What is kept for each group. An aggregate is computed from one or more such states, which it may share.

mod bytes_choice;
mod decimal;
mod float;
mod interval;
mod lists;
mod regression;
mod rows;
mod values;
mod word_choice;

pub use bytes_choice::BytesChoice;
pub use decimal::DecimalSum;
pub use float::{FloatSum, Moments};
pub use interval::IntervalSum;
pub use lists::Lists;
pub use regression::Regression;
use rows::{FEW_GROUPS, Rows};
pub use values::Values;
pub use word_choice::{WordChoice, float_word};

use super::index::Groups;
use super::run::{RunReader, RunWriter};
use crate::error::Result;
use crate::operator::{Fact, Need};
use crate::plan::BitOperation;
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
    Bits(BitOperation),
    Regression,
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
    Bits(BitOperation, Vec<i64>),
    Regression(Regression),
    DecimalSum(DecimalSum),
    FloatSum(FloatSum),
    Moments(Moments),
    WordChoice(WordChoice),
    BytesChoice(BytesChoice),
    IntervalSum(IntervalSum),
    Values(Values),
    Lists(Lists),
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
            StateKind::Bits(operation) => Self::Bits(*operation, Vec::new()),
            StateKind::Regression => Self::Regression(Regression::default()),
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
            Self::Regression(_) => group_count * Regression::GROUP_BYTES,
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
            Self::Bits(operation, words) => {
                grow(words, group_count, -i64::from(*operation == BitOperation::And))
            }
            Self::Regression(state) => state.grow(group_count),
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
            Self::NullCount(_) if argument.nulls().is_empty() => {}
            Self::NullCount(counts) => {
                grow(counts, group_count, 0)?;
                let nulls = *argument.nulls() & Bitmap::first(groups.row_count());
                match groups {
                    Groups::One { group, .. } => counts[group] += nulls.count() as i64,
                    Groups::Each(groups) => nulls.iter().for_each(|row| counts[groups[row] as usize] += 1),
                }
            }
            Self::Regression(state) => state.update(rows, argument)?,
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
            Self::Bits(BitOperation::And, states) => rows.fold_unordered(states, words, -1, |a, b| a & b),
            Self::Bits(BitOperation::Or, states) => rows.fold_unordered(states, words, 0, |a, b| a | b),
            Self::Bits(BitOperation::Xor, states) => rows.fold_unordered(states, words, 0, |a, b| a ^ b),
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
            | Self::Greatest(words)
            | Self::Bits(_, words) => writer.words(words),
            Self::Regression(state) => state.export(writer),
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
            Self::Regression(state) => state.merge(groups, reader)?,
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
