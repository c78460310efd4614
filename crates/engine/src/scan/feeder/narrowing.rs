//! Rules out as much of a stripe as its statistics and its packed values allow, before anything is decoded.

use super::ScanFeeder;
use crate::error::Result;
use crate::scan::morsel::{Morsel, Step};
use crate::scan::packed::Packed;
use crate::scan::predicate::Predicate;
use crate::scan::prune::{Evidence, Judge, Judgement, Verdict};
use crate::scan::source::StripeSource;
use crate::scan::summary::summarize;
use crate::statistics::ScanStatistics;

/// With fewer survivors than that, their strings may be fetched without their dictionaries.
const MOST_ROWS_PER_SURVIVOR: usize = 128;
/// Filters that have spared no reading are left to the workers for so many stripes, and then tried again.
const STRIPES_PER_TRIAL: usize = 15;

impl ScanFeeder<'_> {
    pub(super) fn open_stripe(&mut self, serial: usize, source: &mut StripeSource<'_>) -> Result<Morsel> {
        let (plan, options) = (self.plan, &self.plan.options);
        let mut morsel = Morsel::of_stripe(serial, source.stripe, plan.types.len());
        source.statistics.rows_in += source.stripe.row_count() as u64;
        let mut filters = Vec::new();
        if let Some(judgement) = self.judge_threshold(&mut morsel, source)? {
            let skipped = skip_groups(&mut morsel, &judgement.verdicts, |_| {});
            source.statistics.groups_skipped_by_threshold += skipped as u64;
            filters.extend(
                judgement.packed.map(|packed| (packed, Step { condition: 0, verdicts: judgement.verdicts })),
            );
        }
        let mut join_verdicts = vec![Vec::new(); plan.filters.len()];
        for (filter, verdicts) in plan.filters.iter().zip(&mut join_verdicts) {
            if plan.may_skip_rows() && !morsel.groups.is_empty() {
                *verdicts = filter.judge(&mut Judge { morsel: &mut morsel, source, options })?;
                source.statistics.groups_skipped_by_join += skip_groups(&mut morsel, verdicts, |_| {}) as u64;
            }
        }
        for (index, condition) in plan.own_conditions().iter().enumerate() {
            if morsel.groups.is_empty() {
                return Ok(morsel);
            }
            let Judgement { mut verdicts, packed } =
                Judge { morsel: &mut morsel, source, options }.judge(&condition.predicate)?;
            if !options.enable_qual_pushdown {
                verdicts.clear();
            }
            skip_groups(&mut morsel, &verdicts, |evidence| *skip_counter(source.statistics, evidence) += 1);
            let step = Step { condition: index, verdicts };
            match packed.filter(|_| options.enable_compressed_execution) {
                _ if !morsel.groups.iter().any(|group| step.applies_to(group)) => {}
                Some(packed) => filters.push((packed, step)),
                None => morsel.steps.push_back(step),
            }
        }
        self.add_join_steps(&mut morsel, join_verdicts);
        // Only now, because finding the hidden rows takes longer than skipping a stripe.
        if let Some(hidden) = (!morsel.groups.is_empty()).then(|| source.stripe.hidden_rows()).flatten() {
            let (group_count, row_count) = (morsel.groups.len(), morsel.selected_count());
            morsel.hide(hidden);
            source.statistics.rows_in -= (row_count - morsel.selected_count()) as u64;
            source.statistics.groups_skipped_as_hidden += (group_count - morsel.groups.len()) as u64;
        }
        if !options.enable_late_materialization {
            self.load_rest(&mut morsel, source)?;
        }
        let group_count = morsel.groups.len();
        self.filter_or_delegate(&mut morsel, filters, source)?;
        source.statistics.groups_read += (group_count - morsel.groups.len()) as u64;
        if let Some(needs) = self.summary_needs.as_ref().filter(|_| !morsel.groups.is_empty()) {
            summarize(&mut morsel, needs, &plan.types, source)?;
        }
        source.statistics.groups_read += morsel.groups.len() as u64;
        Ok(morsel)
    }

    /// Applies filters on stored values, or leaves them to a worker while they spare no reading.
    fn filter_or_delegate(
        &mut self,
        morsel: &mut Morsel,
        filters: Vec<(Packed, Step)>,
        source: &mut StripeSource<'_>,
    ) -> Result<()> {
        let group_count = morsel.groups.len();
        if self.input.unsparing_stripes_left > 0
            && self.has_helpers
            && morsel.threshold.is_none()
            && !filters.is_empty()
        {
            self.input.unsparing_stripes_left -= 1;
            filters.iter().try_for_each(|(packed, step)| load_packed(morsel, packed, step, source))?;
            morsel.packed_steps = filters;
        } else if !filters.is_empty() && group_count > 0 {
            filters.iter().try_for_each(|(packed, step)| filter_packed(morsel, packed, step, source))?;
            let spares_no_read = morsel.groups.len() == group_count
                && morsel.selected_count() * MOST_ROWS_PER_SURVIVOR >= source.stripe.row_count();
            if spares_no_read && self.sink.is_some() && self.summary_needs.is_none() {
                self.input.unsparing_stripes_left = STRIPES_PER_TRIAL;
            }
        }
        Ok(())
    }

    /// The filters that remove the most go first. A word is tested faster than any condition on decoded values.
    pub(super) fn add_join_steps(&self, morsel: &mut Morsel, verdicts: Vec<Vec<Verdict>>) {
        let filters = self.plan.filters.iter().zip(verdicts);
        let mut steps: Vec<_> = filters
            .filter(|(filter, _)| filter.is_worth_testing(morsel.serial))
            .map(|(filter, verdicts)| {
                (filter.passing_share(), Step { condition: filter.condition, verdicts })
            })
            .filter(|(_, step)| morsel.groups.iter().any(|group| step.applies_to(group)))
            .collect();
        steps.sort_by(|left, right| left.0.total_cmp(&right.0));
        let mut early_count = 0;
        for (_, step) in steps {
            let columns = &self.plan.conditions[step.condition].columns;
            if self.plan.may_skip_rows() && columns.iter().all(|&column| self.plan.types[column].is_word()) {
                morsel.steps.insert(early_count, step);
                early_count += 1;
            } else {
                morsel.steps.push_back(step);
            }
        }
    }

    /// `None` unless the sink's threshold has changed since the morsel last met it.
    fn judge_threshold(
        &self,
        morsel: &mut Morsel,
        source: &mut StripeSource<'_>,
    ) -> Result<Option<Judgement>> {
        let Some(threshold) = self.threshold().filter(|new| morsel.threshold.as_ref() != Some(new)) else {
            return Ok(None);
        };
        let predicate = Predicate::of(morsel.threshold.insert(threshold));
        let mut judgement = Judge { morsel, source, options: &self.plan.options }.judge(&predicate)?;
        judgement.packed.take_if(|_| !self.plan.options.enable_compressed_execution);
        Ok(Some(judgement))
    }

    /// For a morsel that is back to have more read, while the sink's threshold may have tightened.
    pub(super) fn apply_new_threshold(
        &self,
        morsel: &mut Morsel,
        source: &mut StripeSource<'_>,
    ) -> Result<()> {
        let Some(Judgement { verdicts, packed }) = self.judge_threshold(morsel, source)? else {
            return Ok(());
        };
        skip_groups(morsel, &verdicts, |_| {});
        packed
            .map_or(Ok(()), |packed| filter_packed(morsel, &packed, &Step { condition: 0, verdicts }, source))
    }
}

fn skip_counter(statistics: &mut ScanStatistics, evidence: Evidence) -> &mut u64 {
    match evidence {
        Evidence::Bounds => &mut statistics.groups_skipped_by_bounds,
        Evidence::Dictionary => &mut statistics.groups_skipped_by_dictionary,
        Evidence::Bloom => &mut statistics.groups_skipped_by_bloom,
    }
}

/// Drops the groups in which no row can pass, and returns how many.
fn skip_groups(morsel: &mut Morsel, verdicts: &[Verdict], mut count: impl FnMut(Evidence)) -> usize {
    let group_count = morsel.groups.len();
    morsel.groups.retain(|group| {
        let Some(&Verdict::Never(evidence)) = verdicts.get(group.index) else { return true };
        count(evidence);
        false
    });
    group_count - morsel.groups.len()
}

fn load_packed(
    morsel: &mut Morsel,
    packed: &Packed,
    step: &Step,
    source: &mut StripeSource<'_>,
) -> Result<()> {
    let mut columns = Vec::new();
    packed.columns(&mut columns);
    columns
        .into_iter()
        .try_for_each(|column| morsel.load_chunks(column, source, &|group| step.applies_to(group)))
}

fn filter_packed(
    morsel: &mut Morsel,
    packed: &Packed,
    step: &Step,
    source: &mut StripeSource<'_>,
) -> Result<()> {
    load_packed(morsel, packed, step, source)?;
    morsel.filter_packed(packed, step)
}
