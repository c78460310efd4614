//! A scan's use of a join's keys: it skips the groups that have none of them, and tests the rows of the others
//! for as long as that removes enough.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pgcolumnar_format::Bounds;

use super::predicate::Predicate;
use super::prune::{Evidence, Judge, MOST_PROBED_VALUES, Verdict};
use crate::error::Result;
use crate::expr::{Expr, Operator};
use crate::foreign::RowGroup;
use crate::join::JoinFilter;
use crate::vector::Scalar;

/// A filter that lets more than this share of rows pass saves less than it costs.
const MOST_PASSING_SHARE: f64 = 0.75;
/// A filter that is switched off is tried again on one morsel in so many, in case the rows have changed.
const MORSELS_PER_TRIAL: usize = 16;

pub struct ScanFilter {
    filter: JoinFilter,
    /// The index of its condition in the scan's plan.
    pub condition: usize,
    /// Of the rows that it has tested lately.
    tested_count: AtomicUsize,
    passed_count: AtomicUsize,
}

impl ScanFilter {
    pub fn new(filter: JoinFilter, condition: usize) -> Self {
        Self { filter, condition, tested_count: AtomicUsize::new(0), passed_count: AtomicUsize::new(0) }
    }

    /// Adds one morsel's outcome, which counts as much as all earlier ones. A lost update does no harm.
    pub fn record(&self, tested_count: usize, passed_count: usize) {
        for (total, count) in [(&self.tested_count, tested_count), (&self.passed_count, passed_count)] {
            total.store(total.load(Relaxed) / 2 + count, Relaxed);
        }
    }

    /// Zero until it has been tried.
    pub fn passing_share(&self) -> f64 {
        self.passed_count.load(Relaxed) as f64 / self.tested_count.load(Relaxed).max(1) as f64
    }

    pub fn is_worth_testing(&self, serial: usize) -> bool {
        self.passing_share() <= MOST_PASSING_SHARE || serial.is_multiple_of(MORSELS_PER_TRIAL)
    }

    pub fn rules_out(&self, rows: &dyn RowGroup) -> bool {
        let JoinFilter { key, set, is_negated, .. } = &self.filter;
        let column = key.as_column().filter(|_| self.filter.allows_skipping() && key.ty.is_ordered_word());
        !is_negated
            && matches!(column.and_then(|column| rows.bounds(column).range),
            Some([Scalar::Word(least), Scalar::Word(most)]) if set.covers((least, most)) == Some(false))
    }

    /// A verdict for each group of a stripe, or none at all.
    pub fn judge(&self, judge: &mut Judge<'_, '_>) -> Result<Vec<Verdict>> {
        let JoinFilter { key, set, is_negated, .. } = &self.filter;
        let Some(column) = key.as_column().filter(|_| self.filter.allows_skipping()) else {
            return Ok(Vec::new());
        };
        let mut verdicts = vec![Verdict::Maybe; judge.morsel.group_count()];
        if let Some(head) = judge.morsel.head(column, judge.source)?.filter(|_| key.ty.is_ordered_word()) {
            for (group, verdict) in verdicts.iter_mut().enumerate() {
                let statistics = head.group_statistics(group);
                let Bounds::Integer { min, max } = statistics.bounds else { continue };
                match set.covers((min, max)) {
                    Some(true) if statistics.null_count > 0 => {}
                    Some(are_members) if are_members == *is_negated => {
                        *verdict = Verdict::Never(Evidence::Bounds)
                    }
                    Some(_) => *verdict = Verdict::Always,
                    None => {}
                }
            }
        }
        // Few keys are looked up in the stripe's bloom filters or its dictionary.
        if let Some(values) = set.values().filter(|values| values.len() <= MOST_PROBED_VALUES / 4)
            && !is_negated
            && verdicts.contains(&Verdict::Maybe)
        {
            let is_listed = Expr::boolean(Operator::In(values.into()), vec![key.clone()]);
            for (verdict, other) in verdicts.iter_mut().zip(judge.judge(&Predicate::of(&is_listed))?.verdicts)
            {
                if *verdict == Verdict::Maybe {
                    *verdict = other;
                }
            }
        }
        Ok(verdicts)
    }
}
