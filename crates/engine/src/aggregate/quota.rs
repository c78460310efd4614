//! LIMIT without ORDER BY, for which any groups will do.
//!
//! As soon as some thread has seen enough groups, the input is restricted to their values of one key. Other
//! groups are then incomplete, and are dropped by the same condition. Without aggregates, the input just ends.

use std::sync::OnceLock;

use super::grouping::Grouping;
use super::keys::Keys;
use crate::error::Result;
use crate::expr::{Expr, Operator};
use crate::vector::{BATCH_ROWS, Entries, LogicalType, Scalar, Vector};

pub struct Quota {
    group_count: usize,
    /// Over the input's columns, and over the output's.
    conditions: OnceLock<(Expr, Option<Expr>)>,
}

impl Quota {
    pub fn new(group_count: u64, grouping: &Grouping) -> Option<Self> {
        let mut expressions =
            grouping.feed_keys[0].iter().chain(grouping.states.iter().flat_map(|state| &state.argument));
        let is_possible = if grouping.states.is_empty() {
            group_count <= 10_000
        } else {
            group_count <= BATCH_ROWS as u64
                && grouping.feed_keys[0].iter().any(|key| key.as_column().is_some())
        };
        let quota = Self { group_count: group_count.max(1) as usize, conditions: OnceLock::new() };
        (is_possible && grouping.feed_keys.len() == 1 && !expressions.any(Expr::can_fail)).then_some(quota)
    }

    pub fn input_condition(&self) -> Option<Expr> {
        Some(self.conditions.get()?.0.clone())
    }

    pub fn output_condition(self) -> Option<Expr> {
        self.conditions.into_inner()?.1
    }

    /// Chooses the groups from a thread's table, if it has enough and no other thread has been first.
    pub fn choose(&self, grouping: &Grouping, keys: &Keys<'_>) -> Result<()> {
        let group_count = keys.index.group_count();
        if group_count < self.group_count || keys.index.is_appending() || self.conditions.get().is_some() {
            return Ok(());
        }
        if grouping.states.is_empty() {
            self.conditions.get_or_init(|| (Expr::constant(Scalar::Word(0), LogicalType::Bool), None));
            return Ok(());
        }
        let sample: Vec<u32> = (0..group_count.min(BATCH_ROWS) as u32).collect();
        let (mut vector, mut scratch, mut candidates) = (Vector::default(), Entries::default(), Vec::new());
        for (index, key) in
            grouping.feed_keys[0].iter().enumerate().filter(|(_, key)| key.as_column().is_some())
        {
            keys.output(index, &sample, &mut vector)?;
            let values = (0..sample.len()).map(|row| Ok(vector.value(row, &mut scratch)?.into()));
            let (values, mut chosen): (Vec<Scalar>, Vec<Scalar>) =
                (values.collect::<Result<_>>()?, Vec::new());
            for value in &values[..self.group_count] {
                if !chosen.contains(value) {
                    chosen.push(value.clone());
                }
            }
            let match_count = values.iter().filter(|value| chosen.contains(value)).count();
            candidates.push((
                match_count,
                is_any_of(key.clone(), &chosen),
                is_any_of(Expr::column(index, key.ty), &chosen),
            ));
        }
        if let Some((_, input, output)) = candidates.into_iter().min_by_key(|candidate| candidate.0) {
            self.conditions.get_or_init(|| (input, Some(output)));
        }
        Ok(())
    }
}

fn is_any_of(column: Expr, values: &[Scalar]) -> Expr {
    let others = values.iter().filter(|value| **value != Scalar::Null).cloned().collect();
    let is_in = Expr::boolean(Operator::In(others), vec![column.clone()]);
    if values.contains(&Scalar::Null) {
        return Expr::boolean(Operator::Or, vec![is_in, Expr::boolean(Operator::IsNull, vec![column])]);
    }
    is_in
}
