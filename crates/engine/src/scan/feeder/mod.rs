//! The reading side of a scan. It skips what statistics rule out, filters packed values while they are still
//! in its cache, and reads further columns only for the groups that survive.

mod narrowing;

use std::collections::{BTreeMap, VecDeque};

use pgcolumnar_format::{Bounds, ColumnHead};

use super::ScanPlan;
use super::morsel::{Morsel, Step};
use super::row_group::OpenRowGroup;
use super::source::StripeSource;
use crate::error::Result;
use crate::expr::Expr;
use crate::host::{Piece, Stripe, StripeColumn};
use crate::operator::{Context, Need, Sink};
use crate::scheduler::Feeder;
use crate::statistics::ScanStatistics;
use crate::vector::float_rank;

/// How many stripes are compared at a time to find the most promising for a top-N.
const LOOK_AHEAD_STRIPES: usize = 1024;
/// A pulled scan stops filtering ahead when the morsels that wait for their turn hold this much.
const MOST_WAITING_BYTES: usize = 128 << 20;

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
    waiting_bytes: usize,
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
        Self {
            plan,
            input,
            sink,
            summary_needs,
            morsels_left: morsel_count,
            waiting_bytes: 0,
            has_helpers: false,
        }
    }

    /// The sink's, if the scan may apply it.
    fn threshold(&self) -> Option<Expr> {
        self.sink.filter(|_| self.plan.may_skip_rows()).and_then(Sink::threshold)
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
                if let StripeColumn::Stored { head_size, size, .. } = stripe.column(column) {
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
            morsel.keep_only(&self.plan.outputs);
            self.waiting_bytes += morsel.size_bytes();
            if self.waiting_bytes > MOST_WAITING_BYTES {
                self.morsels_left = 0;
            }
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
                    let threshold = self.threshold();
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
            if !morsel.is_loaded && !morsel.groups.is_empty() {
                self.apply_new_threshold(&mut morsel, source)?;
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
