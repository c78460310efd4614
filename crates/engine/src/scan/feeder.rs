//! The reading side of a scan. It skips what statistics rule out, filters packed values while they are still
//! in its cache, and reads further columns only for the groups that survive.

use std::collections::{BTreeMap, VecDeque};

use pgcolumnar_format::{Bounds, ColumnHead};

use super::ScanPlan;
use super::morsel::{Morsel, Step};
use super::packed::Packed;
use super::predicate::Predicate;
use super::prune::{Evidence, Judge, Judgement, Verdict};
use super::row_group::OpenRowGroup;
use super::source::StripeSource;
use super::summary::summarize;
use crate::error::Result;
use crate::host::{Piece, Stripe, StripeColumn};
use crate::operator::{Context, Need, Sink};
use crate::scheduler::Feeder;
use crate::statistics::ScanStatistics;
use crate::vector::float_rank;

/// How many stripes are compared at a time to find the most promising for a top-N.
const LOOK_AHEAD_STRIPES: usize = 1024;
/// With fewer survivors than that, their strings may be fetched without their dictionaries.
const MOST_ROWS_PER_SURVIVOR: usize = 128;
const STRIPES_PER_TRIAL: usize = 15;

/// What a scan keeps between runs of the scheduler.
#[derive(Default)]
pub struct Input {
    pub is_exhausted: bool,
    piece_count: usize,
    upcoming: VecDeque<Piece>,
    row_group: Option<OpenRowGroup>,
    /// By serial, those that may be read again.
    pub stripes: BTreeMap<usize, Box<dyn Stripe>>,
    /// In a pulled scan, the morsels whose conditions are done.
    pub filtered: BTreeMap<usize, Morsel>,
    /// Of the groups that were given to workers to filter, how many there were and how many survived.
    filtered_group_count: usize,
    surviving_group_count: usize,
    /// For so many stripes, filters on stored values are expected to spare no reading. They are then left to
    /// the workers, as only one thread can read.
    unsparing_stripes_left: usize,
}

pub struct ScanFeeder<'a> {
    plan: &'a ScanPlan,
    input: &'a mut Input,
    /// `None` in a pulled scan.
    sink: Option<&'a dyn Sink>,
    summary_needs: Option<Vec<(usize, Need)>>,
    morsels_left: usize,
    has_helpers: bool,
}

impl<'a> ScanFeeder<'a> {
    pub fn new(
        plan: &'a ScanPlan,
        input: &'a mut Input,
        sink: Option<&'a dyn Sink>,
        morsel_count: usize,
    ) -> Self {
        let summary_needs =
            sink.filter(|_| plan.options.enable_compressed_execution).and_then(Sink::summary_needs);
        Self { plan, input, sink, summary_needs, morsels_left: morsel_count, has_helpers: false }
    }

    fn next_piece(&mut self, context: &mut Context<'_>) -> Result<Option<Piece>> {
        if self.input.upcoming.is_empty() && !self.input.is_exhausted {
            let order = self.sink.filter(|_| self.plan.may_skip_rows()).and_then(Sink::preferred_order);
            let mut ranked = Vec::new();
            while ranked.len() < LOOK_AHEAD_STRIPES {
                let Some(mut piece) = context.host.next_piece(self.plan.id) else {
                    self.input.is_exhausted = true;
                    break;
                };
                let (Piece::Stripe(stripe), Some((column, is_descending))) = (&mut piece, order) else {
                    ranked.push((i128::MIN, piece));
                    break;
                };
                let mut rank = 0;
                if let StripeColumn::Stored { head_size, size } = stripe.column(column) {
                    let statistics = &mut context.state.statistics.scans[self.plan.id];
                    let head =
                        StripeSource { stripe: &mut **stripe, statistics }.head(column, head_size, size)?;
                    rank = best_rank(&head, is_descending);
                }
                ranked.push((rank, piece));
            }
            ranked.sort_by_key(|(rank, _)| *rank);
            self.input.upcoming.extend(ranked.into_iter().map(|(_, piece)| piece));
        }
        Ok(self.input.upcoming.pop_front())
    }

    fn next_slice(&mut self, serial: usize) -> Option<Morsel> {
        let mut rows = self.input.row_group.take()?;
        let morsel = rows.next_morsel(serial, self.plan, self.sink.is_some())?;
        self.input.row_group = Some(rows);
        Some(morsel)
    }

    fn open_stripe(&mut self, serial: usize, source: &mut StripeSource<'_>) -> Result<Morsel> {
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
        if self.input.unsparing_stripes_left > 0
            && self.has_helpers
            && morsel.threshold.is_none()
            && !filters.is_empty()
        {
            self.input.unsparing_stripes_left -= 1;
            filters.iter().try_for_each(|(packed, step)| load_packed(&mut morsel, packed, step, source))?;
            morsel.packed_steps = filters;
        } else if !filters.is_empty() && group_count > 0 {
            filters.iter().try_for_each(|(packed, step)| filter_packed(&mut morsel, packed, step, source))?;
            let spares_no_read = morsel.groups.len() == group_count
                && morsel.selected_count() * MOST_ROWS_PER_SURVIVOR >= source.stripe.row_count();
            if spares_no_read && self.sink.is_some() && self.summary_needs.is_none() {
                self.input.unsparing_stripes_left = STRIPES_PER_TRIAL;
            }
        }
        source.statistics.groups_read += (group_count - morsel.groups.len()) as u64;
        if let Some(needs) = self.summary_needs.as_ref().filter(|_| !morsel.groups.is_empty()) {
            summarize(&mut morsel, needs, &plan.types, source)?;
        }
        source.statistics.groups_read += morsel.groups.len() as u64;
        Ok(morsel)
    }

    /// The filters that remove the most go first. A word is tested faster than any condition on decoded values.
    fn add_join_steps(&self, morsel: &mut Morsel, verdicts: Vec<Vec<Verdict>>) {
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
        let threshold = self.sink.filter(|_| self.plan.may_skip_rows()).and_then(Sink::threshold);
        let Some(threshold) = threshold.filter(|new| morsel.threshold.as_ref() != Some(new)) else {
            return Ok(None);
        };
        let predicate = Predicate::of(morsel.threshold.insert(threshold));
        let mut judgement = Judge { morsel, source, options: &self.plan.options }.judge(&predicate)?;
        judgement.packed.take_if(|_| !self.plan.options.enable_compressed_execution);
        Ok(Some(judgement))
    }

    /// Reads what the next step needs or, if steps seldom rule out whole groups, all that is left.
    fn load_next(&mut self, morsel: &mut Morsel, source: &mut StripeSource<'_>) -> Result<()> {
        let Input { filtered_group_count, surviving_group_count, .. } = *self.input;
        let Some(step) = morsel.steps.pop_front() else { return self.load_rest(morsel, source) };
        let columns = &self.plan.conditions[step.condition].columns;
        columns
            .iter()
            .try_for_each(|&column| morsel.load(column, source, &|group| step.applies_to(group)))?;
        morsel.steps.push_front(step);
        if morsel.threshold.is_none() && surviving_group_count * 4 > filtered_group_count * 3 {
            self.load_rest(morsel, source)?;
        }
        Ok(())
    }

    fn load_rest(&self, morsel: &mut Morsel, source: &mut StripeSource<'_>) -> Result<()> {
        let conditions = morsel.steps.iter().map(|step| &self.plan.conditions[step.condition]);
        let mut columns: Vec<usize> =
            conditions.flat_map(|condition| condition.columns.iter().copied()).collect();
        if self.sink.is_some() || !self.plan.options.enable_late_materialization {
            columns.extend(&self.plan.outputs);
        }
        morsel.is_loaded = true;
        if morsel.groups.is_empty() {
            return Ok(());
        }
        columns.into_iter().try_for_each(|column| morsel.load(column, source, &|_| true))
    }

    /// Returns the morsel if a worker has something to do with it.
    fn advance(&mut self, mut morsel: Morsel, statistics: &mut ScanStatistics) -> Result<Option<Morsel>> {
        statistics.rows_out += std::mem::take(&mut morsel.summarized_row_count) as u64;
        if let Some(row_count) = morsel.output_row_count {
            statistics.rows_out += row_count as u64;
            if self.plan.deferred.is_empty() {
                self.input.stripes.remove(&morsel.serial);
            }
            return Ok(None);
        }
        if morsel.groups.is_empty() {
            self.input.stripes.remove(&morsel.serial);
            return Ok(Some(morsel).filter(|morsel| !morsel.summaries.is_empty()));
        }
        if self.sink.is_none() && morsel.steps.is_empty() {
            self.input.filtered.insert(morsel.serial, morsel);
            return Ok(None);
        }
        if !morsel.is_loaded {
            let mut stripe =
                self.input.stripes.remove(&morsel.serial).expect("a live morsel keeps its stripe");
            self.load_next(&mut morsel, &mut StripeSource { stripe: &mut *stripe, statistics })?;
            self.input.stripes.insert(morsel.serial, stripe);
        }
        Ok(Some(morsel))
    }
}

impl Feeder<Morsel> for ScanFeeder<'_> {
    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<Morsel>> {
        if let Some(sink) = self.sink {
            sink.maintain(context);
        }
        self.has_helpers = context.state.statistics.helper_count > 0;
        while self.morsels_left > 0 {
            context.host.check_interrupts();
            let serial = self.input.piece_count;
            self.input.piece_count += 1;
            if let Some(mut morsel) = self.next_slice(serial) {
                self.add_join_steps(&mut morsel, vec![Vec::new(); self.plan.filters.len()]);
                self.morsels_left -= 1;
                match self.advance(morsel, &mut context.state.statistics.scans[self.plan.id])? {
                    None => continue,
                    morsel => return Ok(morsel),
                }
            }
            let Some(piece) = self.next_piece(context)? else { break };
            let statistics = &mut context.state.statistics.scans[self.plan.id];
            let morsel = match piece {
                Piece::Stripe(mut stripe) => {
                    let morsel =
                        self.open_stripe(serial, &mut StripeSource { stripe: &mut *stripe, statistics })?;
                    self.input.stripes.insert(serial, stripe);
                    morsel
                }
                Piece::RowGroup(rows) => {
                    let threshold = self.sink.filter(|_| self.plan.may_skip_rows()).and_then(Sink::threshold);
                    self.input.row_group = OpenRowGroup::new(rows, self.plan, threshold, statistics);
                    continue;
                }
                Piece::Rows(rows) => {
                    statistics.rows_in += rows.row_count as u64;
                    let mut morsel = Morsel::of_rows(serial, rows);
                    morsel.steps.extend(
                        (0..self.plan.own_conditions().len())
                            .map(|condition| Step { condition, verdicts: Vec::new() }),
                    );
                    self.add_join_steps(&mut morsel, vec![Vec::new(); self.plan.filters.len()]);
                    morsel
                }
            };
            self.morsels_left -= usize::from(!morsel.groups.is_empty());
            if let Some(morsel) = self.advance(morsel, statistics)? {
                return Ok(Some(morsel));
            }
        }
        Ok(None)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        self.sink
    }

    fn resume(&mut self, mut morsel: Morsel, context: &mut Context<'_>) -> Result<Option<Morsel>> {
        if let Some(sink) = self.sink {
            sink.maintain(context);
        }
        let statistics = &mut context.state.statistics.scans[self.plan.id];
        if let Some(mut stripe) = self.input.stripes.remove(&morsel.serial) {
            self.input.filtered_group_count += morsel.group_count();
            self.input.surviving_group_count += morsel.groups.len();
            let source = &mut StripeSource { stripe: &mut *stripe, statistics };
            if !morsel.is_loaded
                && !morsel.groups.is_empty()
                && let Some(Judgement { verdicts, packed }) = self.judge_threshold(&mut morsel, source)?
            {
                skip_groups(&mut morsel, &verdicts, |_| {});
                if let Some(packed) = packed {
                    filter_packed(&mut morsel, &packed, &Step { condition: 0, verdicts }, source)?;
                }
            }
            self.input.stripes.insert(morsel.serial, stripe);
        }
        self.advance(morsel, statistics)
    }
}

/// Orders stripes by the best value that they may hold.
fn best_rank(head: &ColumnHead, is_descending: bool) -> i128 {
    let (min, max) = match head.statistics().bounds {
        Bounds::Integer { min, max } => (min.into(), max.into()),
        Bounds::Float { min, max } => (float_rank(min).into(), float_rank(max).into()),
        Bounds::Decimal { min, max } => (min, max),
        _ => (0, 0),
    };
    if is_descending { !max } else { min }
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
