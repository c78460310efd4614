//! Reads stripes and plain rows, doing as little as the conditions and the sink allow.
//!
//! The [`feeder`] turns each piece into a [`morsel`] on the calling thread, and a [`worker`] on any thread
//! finishes it. In between, a morsel may go back to have more columns read for the groups that survived.

mod entries;
mod feeder;
mod join_filter;
mod morsel;
mod packed;
mod predicate;
mod prune;
mod reader;
mod row_group;
mod source;
mod summary;
mod worker;

use pgcolumnar_format::ColumnCursor;

use self::feeder::{Input, ScanFeeder};
use self::join_filter::ScanFilter;
use self::morsel::{Column, Morsel};
use self::predicate::Predicate;
use self::reader::{Batcher, ColumnReader, Selection};
use self::source::StripeSource;
use self::worker::ScanWorker;
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::expr::Expr;
use crate::host::StripeColumn;
use crate::join::JoinFilter;
use crate::operator::{Context, Operator, Sink};
use crate::plan::{Options, Scan};
use crate::scheduler;
use crate::vector::{Collation, LogicalType, Scalar};

/// A pulled scan filters one morsel ahead at first, then twice as many each time, up to this many.
const MOST_MORSELS_AHEAD: usize = 32;

/// Whether to decode a whole dictionary rather than fetch an entry for each use.
pub fn is_worth_decoding(entry_count: usize, use_count: usize) -> bool {
    use_count >= entry_count
}

/// Whether values are in the order of a sorted dictionary's codes.
pub fn sorts_bytewise(ty: LogicalType, collation: &Collation) -> bool {
    collation.is_bytewise() && matches!(ty, LogicalType::Text | LogicalType::Binary)
}

struct Condition {
    expression: Expr,
    columns: Vec<usize>,
    /// `Unknown` from the first condition that can fail: no row may be dropped before it has had its say.
    predicate: Predicate,
}

struct ScanPlan {
    id: usize,
    types: Vec<LogicalType>,
    /// The scan's own, then one for each of the filters.
    conditions: Vec<Condition>,
    filters: Vec<ScanFilter>,
    can_fail: bool,
    outputs: Vec<usize>,
    /// Further outputs, which rows of stripes leave NULL. They get a locator instead, as an extra column.
    deferred: Vec<usize>,
    options: Options,
}

impl ScanPlan {
    /// Whether rows that the sink has no use for need not meet the conditions.
    fn may_skip_rows(&self) -> bool {
        self.options.enable_qual_pushdown && !self.can_fail
    }

    fn own_conditions(&self) -> &[Condition] {
        &self.conditions[..self.conditions.len() - self.filters.len()]
    }

    fn readers<'a>(&self, loaded: &'a [Column], columns: &[usize]) -> Vec<(usize, ColumnReader<'a>)> {
        let keeps_codes = self.options.enable_compressed_execution;
        columns
            .iter()
            .map(|&column| (column, ColumnReader::new(&loaded[column], self.types[column], keeps_codes)))
            .collect()
    }
}

pub struct ScanOperator {
    plan: ScanPlan,
    input: Input,
    morsels_ahead: usize,
    /// When pulled: the morsel whose rows are being returned.
    current: Option<(Morsel, Batcher)>,
    has_returned_rows: bool,
}

impl ScanOperator {
    pub fn new(scan: Scan, outputs: Vec<usize>, deferred: Vec<usize>, options: &Options) -> Self {
        let mut can_fail = false;
        let condition = |expression: Expr| {
            can_fail |= expression.can_fail();
            let predicate = if can_fail { Predicate::Unknown } else { Predicate::of(&expression) };
            Condition { columns: expression.columns(), predicate, expression }
        };
        let conditions = scan.conditions.into_iter().map(condition).collect();
        let (id, types, options) = (scan.id, scan.columns, options.clone());
        let plan =
            ScanPlan { id, types, conditions, filters: Vec::new(), can_fail, outputs, deferred, options };
        Self { plan, input: Input::default(), morsels_ahead: 1, current: None, has_returned_rows: false }
    }

    pub fn locator_column(&self) -> usize {
        self.plan.types.len()
    }

    /// Fills in the deferred columns of some rows. Each holds `columns`, the last of which is the locator.
    pub fn fetch_deferred(
        &mut self,
        columns: &[usize],
        rows: &mut [&mut [Scalar]],
        context: &mut Context<'_>,
    ) -> Result<()> {
        let locate = |row: &[Scalar]| match row.last() {
            Some(&Scalar::Word(locator @ 0..)) => Some(((locator >> 32) as usize, locator as u32 as usize)),
            _ => None,
        };
        let serial = |row: &[Scalar]| locate(row).map(|(serial, _)| serial);
        rows.sort_by_key(|row| locate(row));
        for rows in rows.chunk_by_mut(|left, right| serial(left) == serial(right)) {
            let Some(stripe) = serial(rows[0]).and_then(|serial| self.input.stripes.get_mut(&serial)) else {
                continue;
            };
            context.host.check_interrupts();
            let statistics = &mut context.state.statistics.scans[self.plan.id];
            let mut source = StripeSource { stripe: &mut **stripe, statistics };
            for (slot, &column) in
                columns.iter().enumerate().filter(|(_, column)| self.plan.deferred.contains(column))
            {
                let values = rows.iter_mut().filter_map(|row| Some((locate(row)?.1, &mut row[slot])));
                match source.stripe.column(column) {
                    StripeColumn::Constant(buffer) => {
                        values.for_each(|(_, value)| *value = buffer.get(0).into())
                    }
                    StripeColumn::Computed => {
                        values.for_each(|(position, value)| {
                            *value = Scalar::Word(source.stripe.compute(column, position))
                        });
                    }
                    StripeColumn::Stored { head_size, size, .. } => {
                        let head = source.head(column, head_size, size)?;
                        let (mut segment, mut cursor) =
                            (source.segment(column, &head), ColumnCursor::new(head));
                        for (position, value) in values {
                            *value = cursor.value(position, &mut segment)?.into();
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn next_filtered(&mut self, context: &mut Context<'_>) -> Result<Option<Morsel>> {
        while self.input.filtered.is_empty() && !self.input.is_exhausted {
            let plan = &self.plan;
            let mut feeder = ScanFeeder::new(plan, &mut self.input, None, self.morsels_ahead);
            scheduler::run(context, &mut feeder, &|| ScanWorker::new(plan, None))?;
            // Running ahead pays only while rows are scarce.
            let row_count: usize = self.input.filtered.values().map(Morsel::selected_count).sum();
            let most = if row_count < 50_000 { MOST_MORSELS_AHEAD } else { self.morsels_ahead };
            self.morsels_ahead = most.min(self.morsels_ahead * 2);
        }
        Ok(self.input.filtered.pop_first().map(|(_, morsel)| morsel))
    }
}

impl Operator for ScanOperator {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        loop {
            context.host.check_interrupts();
            let Some((morsel, batcher)) = &mut self.current else {
                let Some(mut morsel) = self.next_filtered(context)? else { return Ok(None) };
                morsel.open(&[])?;
                morsel.is_loaded = !morsel.is_stripe;
                self.current = Some((morsel, Batcher::default()));
                continue;
            };
            let Some(row_count) = batcher.advance(&morsel.groups, |_| true) else {
                self.input.stripes.remove(&morsel.serial);
                self.current = None;
                continue;
            };
            let (plan, statistics) = (&self.plan, &mut context.state.statistics.scans[self.plan.id]);
            statistics.rows_out += row_count as u64;
            if let Some(stripe) = self.input.stripes.get_mut(&morsel.serial).filter(|_| !morsel.is_loaded) {
                // The first batch may be the only one asked for, so it reads no more than it needs.
                morsel.is_loaded = std::mem::replace(&mut self.has_returned_rows, true);
                let last = batcher.spans.last().filter(|_| !morsel.is_loaded);
                let last_group = last.map_or(usize::MAX, |span| morsel.groups[span.group].index);
                let source = &mut StripeSource { stripe: &mut **stripe, statistics };
                plan.outputs.iter().try_for_each(|&column| {
                    morsel.load(column, source, &|group| group.index <= last_group)
                })?;
                morsel.open(&plan.outputs)?;
                if morsel.is_loaded {
                    morsel.decode_dictionaries(&plan.outputs)?;
                }
            }
            let mut columns = new_vectors(plan.types.len());
            let selection = Selection { groups: &morsel.groups, spans: &batcher.spans };
            worker::read(&mut plan.readers(&morsel.columns, &plan.outputs), selection, &mut columns)?;
            return Ok(Some(Batch { row_count, columns }));
        }
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        let plan = &self.plan;
        let mut feeder = ScanFeeder::new(plan, &mut self.input, Some(sink), usize::MAX);
        scheduler::run(context, &mut feeder, &|| ScanWorker::new(plan, Some(sink)))
    }

    fn restrict(&mut self, filter: &JoinFilter) {
        let (plan, expression) = (&mut self.plan, filter.condition());
        if !expression.columns().is_empty()
            && plan.conditions.iter().all(|known| known.expression != expression)
        {
            plan.filters.push(ScanFilter::new(filter.clone(), plan.conditions.len()));
            let (columns, predicate) = (expression.columns(), Predicate::Unknown);
            plan.conditions.push(Condition { expression, columns, predicate });
        }
    }
}
