//! Spares the merge the groups that have too few rows for a HAVING or a top-N by count.
//!
//! Adding up the partial counts by a few bits of the key's hash gives an upper bound for each group, without
//! looking at any key. Rows whose bound is too low are left out of the merge.

use pgcolumnar_format::memory;

use super::grouping::Grouping;
use super::output::Output;
use super::run::{RunReader, Slice};
use crate::error::Result;
use crate::expr::{Comparison, Expr, Operator};
use crate::plan::AggregateFunction;

/// With this many counters for each row, few rows pass only because they share one.
const COUNTERS_PER_ROW: usize = 8;
const FEWEST_ROWS: usize = 2000;

/// The state that counts a group's rows, and a count that it must reach for the condition to hold.
pub fn least_row_count(condition: &Expr, grouping: &Grouping) -> Option<(usize, i64)> {
    match (&condition.op, &condition.args[..]) {
        // A count is never NULL.
        (Operator::Or, [test, is_null])
            if is_null.op == Operator::IsNull && test.args.first() == is_null.args.first() =>
        {
            least_row_count(test, grouping)
        }
        (Operator::Compare(comparison, _), [count, bound]) => {
            let Output::Aggregate(finisher) = &grouping.outputs[count.as_column()?] else { return None };
            let least = match comparison {
                Comparison::Greater => bound.as_word()?.saturating_add(1),
                Comparison::GreaterOrEqual | Comparison::Equal => bound.as_word()?,
                _ => return None,
            };
            (finisher.function == AggregateFunction::Count && least > 1)
                .then_some((finisher.row_count?, least))
        }
        _ => None,
    }
}

/// Selects the rows of the slices whose groups may reach `least` in the given column, if that is few of them.
pub fn sift(slices: &mut [Slice<'_>], count_column: usize, least: i64) -> Result<()> {
    let row_count: usize = slices.iter().map(Slice::row_count).sum();
    if row_count < FEWEST_ROWS {
        return Ok(());
    }
    let mut counters = memory::filled(0u8, (row_count * COUNTERS_PER_ROW).next_power_of_two())?;
    let (mask, least) = (counters.len() - 1, least.min(u8::MAX.into()) as u8);
    let mut positions = memory::with_capacity(row_count)?;
    let mut reader = RunReader::new(slices);
    while let Some(count) = reader.next_batch() {
        let hashes = reader.hashes();
        positions.extend(hashes[..count].iter().map(|&hash| (hash as usize & mask) as u32));
        for (&hash, &rows) in hashes[..count].iter().zip(&reader.words_at(count_column)) {
            let counter = &mut counters[hash as usize & mask];
            *counter = (i64::from(*counter) + rows).min(u8::MAX.into()) as u8;
        }
    }
    let (mut passed, mut passed_count) = (memory::filled(0, row_count + 1)?, 0);
    for (row, &position) in (0..).zip(&positions) {
        passed[passed_count] = row;
        passed_count += usize::from(counters[position as usize] >= least);
    }
    if passed_count > row_count / 2 {
        return Ok(());
    }
    let (mut passed, mut first) = (&passed[..passed_count], 0);
    for slice in slices {
        let end = first + slice.row_count() as u32;
        let (own, rest) = passed.split_at(passed.partition_point(|&row| row < end));
        slice.select(memory::collect(own.iter().map(|row| row - first))?);
        (passed, first) = (rest, end);
    }
    Ok(())
}
