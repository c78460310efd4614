//! Computes the columns of an aggregation's result from the states of finished groups.

use pgcolumnar_format::numeric;

use super::state::State;
use super::table::Table;
use crate::decimal::{BigNumeric, Decimal};
use crate::error::Result;
use crate::plan::AggregateFunction;
use crate::vector::{Bitmap, LogicalType, Scalar, Value, Vector};

pub enum Output {
    Key(usize),
    /// Meaningless words that are NULL where the key is, which is all that counting it takes.
    KeyNulls(usize),
    Constant(Scalar, LogicalType),
    Aggregate(Finisher),
}

/// An aggregate and the indexes of the states that it is computed from.
pub struct Finisher {
    pub function: AggregateFunction,
    pub result_type: LogicalType,
    /// Without it, every group has some row.
    pub row_count: Option<usize>,
    pub null_count: Option<usize>,
    pub value: Option<usize>,
    pub squares: Option<usize>,
}

impl Output {
    pub fn write(&self, table: &Table<'_>, groups: &[u32], into: &mut Vector) -> Result<()> {
        match self {
            Self::Key(key) => table.keys.output(*key, groups, into),
            Self::KeyNulls(key) => {
                into.start_words();
                *into.nulls_mut() = table.keys.nulls(*key, groups);
                Ok(())
            }
            Self::Constant(value, ty) => Ok(into.fill_constant(*ty, value.as_value())?),
            Self::Aggregate(finisher) => finisher.write(&table.states, groups, into),
        }
    }
}

fn gather(words: &[i64], groups: &[u32], into: &mut [i64]) {
    into.iter_mut().zip(groups).for_each(|(into, &group)| *into = words[group as usize]);
}

impl Finisher {
    /// How many values other than NULL each group has.
    fn value_counts(&self, states: &[State], groups: &[u32], counts: &mut [i64]) {
        match self.row_count.map(|state| &states[state]) {
            Some(State::RowCount(row_counts)) => gather(row_counts, groups, counts),
            _ => counts.fill(1),
        }
        if let Some(State::NullCount(nulls)) = self.null_count.map(|state| &states[state])
            && !nulls.is_empty()
        {
            counts.iter_mut().zip(groups).for_each(|(count, &group)| *count -= nulls[group as usize]);
        }
    }

    fn write(&self, states: &[State], groups: &[u32], into: &mut Vector) -> Result<()> {
        let Some(state) = self.value.map(|state| &states[state]) else {
            self.value_counts(states, groups, into.start_words());
            return Ok(());
        };
        let mut counts = vec![0; groups.len()];
        self.value_counts(states, groups, &mut counts);
        let (least_count, keeps_lone_nan) = match self.function {
            AggregateFunction::Variance { is_sample, keeps_lone_nan }
            | AggregateFunction::StandardDeviation { is_sample, keeps_lone_nan } => {
                (1 + i64::from(is_sample), keeps_lone_nan)
            }
            _ => (1, false),
        };
        let all = Bitmap::first(groups.len());
        let mut rows = all.filter(|row| counts[row] >= least_count);
        if let (true, State::DecimalSum(sum)) = (keeps_lone_nan, state) {
            rows |= all.filter(|row| counts[row] == 1 && sum.big(groups[row] as usize) == BigNumeric::NaN);
        }
        into.start_values(self.result_type);
        match state {
            State::IntegerSum(words)
            | State::Least(words)
            | State::Greatest(words)
            | State::Bits(_, words)
                if self.result_type.is_word() =>
            {
                gather(words, groups, into.words_mut());
            }
            State::FloatSum(state) => into
                .words_mut()
                .iter_mut()
                .zip(groups)
                .for_each(|(word, &group)| *word = state.word(group as usize)),
            State::WordChoice(state) => {
                for row in rows.iter() {
                    into.set(row, state.get(groups[row] as usize).map_or(Value::Null, Value::Word))?;
                }
            }
            State::BytesChoice(state) => {
                rows.iter().try_for_each(|row| into.set(row, state.get(groups[row] as usize)))?
            }
            State::DecimalSum(sum)
                if self.function == AggregateFunction::Sum && sum.write_decimals(groups, &rows, into) => {}
            State::Values(values) => {
                let AggregateFunction::Percentile { fraction, is_continuous, is_descending } = self.function
                else {
                    unreachable!("only a percentile keeps all values")
                };
                for row in rows.iter() {
                    let word =
                        values.percentile(groups[row] as usize, fraction, is_continuous, is_descending);
                    into.set(row, word.map_or(Value::Null, Value::Word))?;
                }
            }
            State::Lists(lists) => {
                for row in rows.iter() {
                    let group = groups[row] as usize;
                    let value = match self.function {
                        AggregateFunction::Percentile { fraction, is_descending, .. } => {
                            lists.percentile(group, fraction, is_descending)?
                        }
                        AggregateFunction::Mode { is_descending } => {
                            lists.mode(group, self.result_type, is_descending)
                        }
                        _ => Value::Bytes(lists.get(group)),
                    };
                    into.set(row, value)?;
                }
            }
            State::Regression(state) if let AggregateFunction::Regression(statistic) = self.function => {
                for row in rows.iter() {
                    let result = state.get(groups[row] as usize, statistic);
                    into.set(row, result.map_or(Value::Null, |result| Value::Word(result.to_bits() as i64)))?;
                }
            }
            State::IntervalSum(state) => {
                for row in rows.iter() {
                    let (group, is_sum) = (groups[row] as usize, self.function == AggregateFunction::Sum);
                    let result = if is_sum { state.sum(group) } else { state.mean(group, counts[row]) };
                    into.set_bytes(row, &result.to_bytes())?;
                }
            }
            State::Moments(state) => {
                for row in rows.iter() {
                    let moment = state.moments[groups[row] as usize];
                    let variance = moment.spread / (moment.count - (least_count - 1) as f64);
                    let result = match self.function {
                        AggregateFunction::Average => moment.mean(),
                        AggregateFunction::Variance { .. } => variance,
                        _ => variance.sqrt(),
                    };
                    into.words_mut()[row] = result.to_bits() as i64;
                }
            }
            _ => {
                for row in rows.iter() {
                    let (group, count) = (groups[row] as usize, counts[row].into());
                    into.write_bytes(row, 32, |payload| {
                        self.write_numeric(states, state, group, count, payload)
                    })??;
                }
            }
        }
        *into.nulls_mut() |= all - rows;
        if self.result_type.is_numeric() {
            into.narrow_numerics(&all);
        }
        Ok(())
    }

    fn write_numeric(
        &self,
        states: &[State],
        sum: &State,
        group: usize,
        count: i128,
        into: &mut Vec<u8>,
    ) -> Result<()> {
        let squares = || &states[self.squares.expect("a variance sums squares")];
        let narrow_variance = |sum: Decimal, is_sample: bool| {
            let squares = narrow_sum(squares(), group).filter(|squares| squares.scale == 2 * sum.scale)?;
            let digits =
                squares.digits.checked_mul(count)?.checked_sub(sum.digits.checked_mul(sum.digits)?)?;
            let spread = (digits > 0).then_some(Decimal { digits, ..squares })?;
            spread.divide(Decimal::whole(count * (count - i128::from(is_sample))))
        };
        let narrow = narrow_sum(sum, group).and_then(|sum| match self.function {
            AggregateFunction::Average => sum.divide(Decimal::whole(count)),
            AggregateFunction::Variance { is_sample, .. } => narrow_variance(sum, is_sample),
            AggregateFunction::StandardDeviation { is_sample, .. } => {
                narrow_variance(sum, is_sample)?.deviation()
            }
            _ => Some(sum),
        });
        if let Some(Decimal { digits, scale }) = narrow {
            numeric::write(digits, scale, into);
            return Ok(());
        }
        let sum = big_sum(sum, group);
        let variance = |is_sample: bool| {
            let squares = big_sum(squares(), group);
            let negated_sum = sum.multiply(&BigNumeric::new(-1, 0));
            let spread = squares.multiply(&BigNumeric::new(count, 0)).add(&sum.multiply(&negated_sum));
            if spread.is_finite() && !spread.is_positive() {
                return BigNumeric::new(0, 0);
            }
            spread.divide(count * (count - i128::from(is_sample)))
        };
        let result = match self.function {
            AggregateFunction::Average => sum.divide(count),
            AggregateFunction::Variance { is_sample, .. } => variance(is_sample),
            AggregateFunction::StandardDeviation { is_sample, .. } => variance(is_sample).deviation(),
            _ => sum,
        };
        result.write(into)
    }
}

fn narrow_sum(state: &State, group: usize) -> Option<Decimal> {
    match state {
        State::IntegerSum(sums) => Some(Decimal::whole(sums[group].into())),
        State::DecimalSum(sum) => sum.narrow(group),
        _ => None,
    }
}

fn big_sum(state: &State, group: usize) -> BigNumeric {
    match state {
        State::IntegerSum(sums) => BigNumeric::new(sums[group].into(), 0),
        State::DecimalSum(sum) => sum.big(group),
        _ => unreachable!("a numeric result comes from an exact sum"),
    }
}
