//! Scans a [`RowGroup`]: judges the conditions by its bounds, and makes a morsel of each slice.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::ScanPlan;
use super::morsel::{Column, Morsel, Step};
use super::predicate::{Predicate, Within};
use super::prune::{Evidence, Verdict};
use crate::expr::Expr;
use crate::foreign::{ColumnBounds, RowGroup, RowSlice};
use crate::statistics::ScanStatistics;
use crate::vector::{Collation, Scalar, compare};

const NEVER: Verdict = Verdict::Never(Evidence::Bounds);

/// A row group from which slices are being taken.
pub struct OpenRowGroup {
    rows: Box<dyn RowGroup>,
    /// The conditions that its bounds leave open.
    conditions: Vec<usize>,
}

impl OpenRowGroup {
    /// `None` if no row can pass.
    pub fn new(
        rows: Box<dyn RowGroup>,
        plan: &ScanPlan,
        threshold: Option<Expr>,
        statistics: &mut ScanStatistics,
    ) -> Option<Self> {
        statistics.rows_in += rows.row_count() as u64;
        let mut conditions = Vec::new();
        for (index, condition) in plan.own_conditions().iter().enumerate() {
            match plan.options.enable_qual_pushdown.then(|| judge(&condition.predicate, &*rows)) {
                Some(Verdict::Always) => {}
                Some(Verdict::Never(_)) => {
                    statistics.groups_skipped_by_bounds += 1;
                    return None;
                }
                _ => conditions.push(index),
            }
        }
        if threshold.is_some_and(|threshold| judge(&Predicate::of(&threshold), &*rows) == NEVER) {
            statistics.groups_skipped_by_threshold += 1;
            return None;
        }
        if plan.may_skip_rows() && plan.filters.iter().any(|filter| filter.rules_out(&*rows)) {
            statistics.groups_skipped_by_join += 1;
            return None;
        }
        // Strings are dear to decode, so conditions on words go first, which may spare whole pages of them.
        if plan.may_skip_rows() {
            let is_string = |&column: &usize| !plan.types[column].is_word();
            conditions.sort_by_key(|&index| plan.conditions[index].columns.iter().any(is_string));
        }
        statistics.groups_read += 1;
        statistics.bytes_read += rows.size_bytes();
        Some(Self { rows, conditions })
    }

    pub fn next_morsel(&mut self, serial: usize, plan: &ScanPlan, is_drained: bool) -> Option<Morsel> {
        let mut morsel = match self.rows.next_slice()? {
            RowSlice::Plain(rows) => Morsel::of_rows(serial, rows),
            RowSlice::Encoded(mut rows) => {
                // A pulled scan filters far ahead, and cannot keep all that it has decoded.
                let filters = plan.own_conditions().len()..plan.conditions.len();
                let passes = self
                    .conditions
                    .iter()
                    .copied()
                    .chain(filters)
                    .map(|index| &plan.conditions[index].columns);
                let mut is_read = vec![false; rows.columns.len()];
                for &column in passes.chain([&plan.outputs, &plan.deferred]).flatten().filter(|_| is_drained)
                {
                    if is_read.get_mut(column).is_some_and(|is_read| std::mem::replace(is_read, true)) {
                        rows.columns[column].expect_rereading();
                    }
                }
                let columns = rows.columns.into_iter().map(|decoder| Column::Foreign(RefCell::new(decoder)));
                Morsel::new(serial, rows.row_count, rows.row_count, columns.collect(), false)
            }
        };
        morsel
            .steps
            .extend(self.conditions.iter().map(|&condition| Step { condition, verdicts: Vec::new() }));
        Some(morsel)
    }
}

fn judge(predicate: &Predicate, rows: &dyn RowGroup) -> Verdict {
    let decided = |holds: bool| if holds { Verdict::Always } else { NEVER };
    match predicate {
        Predicate::Unknown => Verdict::Maybe,
        &Predicate::Constant(holds) => decided(holds),
        Predicate::And(parts) => parts.iter().map(|part| judge(part, rows)).min().unwrap_or(Verdict::Always),
        Predicate::Or(parts) => parts.iter().map(|part| judge(part, rows)).max().unwrap_or(NEVER),
        &Predicate::IsNull { column, is_null } => match rows.bounds(column).null_count {
            Some(0) => decided(!is_null),
            Some(count) if count == rows.row_count() => decided(is_null),
            _ => Verdict::Maybe,
        },
        Predicate::Within(within) => {
            let ColumnBounds { null_count, range } = rows.bounds(within.column);
            match range.and_then(|range| covers(within, &range)).map(|all| all != within.is_negated) {
                _ if null_count == Some(rows.row_count()) => NEVER,
                Some(holds) if !holds || null_count == Some(0) => decided(holds),
                _ => Verdict::Maybe,
            }
        }
    }
}

/// Whether the intervals hold all of a range or none of it, if it is either.
fn covers(within: &Within, [least, most]: &[Scalar; 2]) -> Option<bool> {
    // `side` is where the interval lies from that end.
    let admits = |end: &Bound<Scalar>, side: Ordering, value: &Scalar| {
        let order = |end: &Scalar| compare(within.ty, &Collation::Bytewise, value.as_value(), end.as_value());
        match end {
            Unbounded => true,
            Included(end) => order(end) != side.reverse(),
            Excluded(end) => order(end) == side,
        }
    };
    let mut is_disjoint = true;
    for (low, high) in &within.intervals {
        if admits(low, Ordering::Greater, least) && admits(high, Ordering::Less, most) {
            return Some(true);
        }
        is_disjoint &= !admits(low, Ordering::Greater, most) || !admits(high, Ordering::Less, least);
    }
    is_disjoint.then_some(false)
}
