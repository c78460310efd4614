//! Hash joins.
//!
//! All threads put the build side in a [`pile`], and make a [`table`] of it. The table's keys go down the
//! probe side as a [`filter`], and its rows then meet the table on their way to the next sink: see [`probe`].
//!
//! A build side that does not fit is divided by hash, and the probe side likewise, until each part does. A part
//! that does not shrink, because it is mostly one key, is cut into slices that each meet all its probe rows.

mod coding;
mod column;
mod filter;
mod key_set;
mod leftovers;
mod pairs;
mod parcel;
mod pile;
mod piler;
mod probe;
mod shape;
mod table;
mod vocabulary;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::column::zeroed;
pub use self::filter::JoinFilter;
pub use self::key_set::KeySet;
use self::leftovers::Leftovers;
use self::parcel::Parcel;
use self::pile::{BLOCK_FOOTPRINT, Block, Pile, PileScan};
use self::piler::Piler;
use self::probe::{Pass, ProbeSink, Prober};
pub use self::shape::Shape;
use self::shape::{SideShape, Source};
use self::table::Table;
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::expr::Expr;
use crate::operator::{Context, Operator, Sink};
use crate::plan::{JoinKind, Side};
use crate::vector::BATCH_ROWS;

const MOST_PARTITIONS: usize = 64;
/// Rows and the bytes of a column's strings are numbered with 32 bits.
const LARGEST_FOOTPRINT: usize = 6 << 30;

/// The memory for a table of this footprint. The joins of a query share half of its memory.
fn allowance(footprint: usize, context: &mut Context<'_>) -> usize {
    if footprint <= BLOCK_FOOTPRINT / 4 {
        return BLOCK_FOOTPRINT;
    }
    // The planner may have expected far fewer rows.
    let memory_bytes = context.resources_for((context.state.join_bytes + footprint) * 2).memory_bytes;
    let free_bytes = (memory_bytes / 2).saturating_sub(context.state.join_bytes);
    free_bytes.max(memory_bytes / 16).clamp(BLOCK_FOOTPRINT / 4, LARGEST_FOOTPRINT)
}

/// Build rows, and all the probe rows that may match them.
struct Part {
    build: Pile,
    probe: ProbeRows,
    /// How often it has been divided, or `None` if that no longer helps.
    depth: Option<u64>,
    earlier_matches: Option<Arc<Vec<AtomicU64>>>,
}

enum ProbeRows {
    Input(Box<dyn Operator>),
    Piled(Pile),
}

/// A table, and the rows to probe it with.
type PassAndRows = (Arc<Pass>, Box<dyn Operator>);

/// A pass of a pulled join.
struct Pulled {
    pass: Arc<Pass>,
    probe: Box<dyn Operator>,
    prober: Prober,
    batch: Option<Batch>,
    leftovers: Option<Leftovers>,
}

pub struct JoinOperator {
    shape: Arc<Shape>,
    /// The probe side and the build side, until the latter has been read.
    inputs: Option<[Box<dyn Operator>; 2]>,
    parts: Vec<Part>,
    drops_null_keys: bool,
    pulled: Option<Pulled>,
}

impl JoinOperator {
    pub fn new(shape: Shape, probe: Box<dyn Operator>, build: Box<dyn Operator>) -> Self {
        let inputs = Some([probe, build]);
        Self { shape: Arc::new(shape), inputs, parts: Vec::new(), drops_null_keys: false, pulled: None }
    }

    fn read_build_side(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some([probe, mut build]) = self.inputs.take() else { return Ok(()) };
        let build = Piler::whole(&self.shape.build).take(&mut *build, context)?.remove(0);
        context.state.statistics.joins[self.shape.id].build_rows = build.row_count() as u64;
        self.drops_null_keys = self.shape.kind == JoinKind::NotIn(Side::Probe) && build.row_count() > 0;
        if !(self.drops_null_keys && build.has_null_key) {
            self.parts.push(Part {
                build,
                probe: ProbeRows::Input(probe),
                depth: Some(0),
                earlier_matches: None,
            });
        }
        Ok(())
    }

    fn next_pass(&mut self, context: &mut Context<'_>) -> Result<Option<PassAndRows>> {
        self.read_build_side(context)?;
        let shape = self.shape.clone();
        while let Some(mut part) = self.parts.pop() {
            let has_no_probe_rows = matches!(&part.probe, ProbeRows::Piled(pile) if pile.blocks.is_empty());
            if part.build.blocks.is_empty() && !shape.kind.keeps_unmatched(Side::Probe)
                || has_no_probe_rows && !shape.kind.keeps_unmatched(Side::Build)
            {
                continue;
            }
            let most_bytes = allowance(part.build.footprint(), context);
            let fits = part.build.footprint() <= most_bytes || part.build.blocks.len() == 1;
            if !fits && part.depth.is_some() {
                self.divide(part, most_bytes, context)?;
                continue;
            }
            let is_final = fits;
            if !fits {
                part = self.cut_slice(part, most_bytes)?;
            }
            let may_filter = matches!(part.probe, ProbeRows::Input(_))
                && shape.kind != JoinKind::NotIn(Side::Build)
                && context.state.options.enable_qual_pushdown;
            let is_negated = shape.kind.keeps_unmatched(Side::Probe);
            let table = self.make_table(part.build.blocks, may_filter && !is_negated, most_bytes, context)?;
            // An anti join has no use for the rows that are sure to match.
            let is_sure =
                shape.probe.keys.len() == 1 && !shape.kind.outputs_pairs() && table.needs_only_bits(&shape);
            let sets = if may_filter && is_negated && is_sure {
                std::slice::from_ref(&table.set)
            } else {
                &table.filter_sets
            };
            let mut probe = self.reader(part.probe);
            for (&key, set) in shape.probe.keys.iter().zip(sets) {
                let key = Expr::column(key, shape.probe.types[key]);
                probe.restrict(&JoinFilter { key, set: set.clone(), is_negated, is_below_failure: false });
            }
            let (earlier_matches, drops_null_keys) = (part.earlier_matches, self.drops_null_keys);
            return Ok(Some((
                Arc::new(Pass { shape, table, earlier_matches, is_final, drops_null_keys }),
                probe,
            )));
        }
        Ok(None)
    }

    fn reader(&self, rows: ProbeRows) -> Box<dyn Operator> {
        match rows {
            ProbeRows::Input(input) => input,
            ProbeRows::Piled(pile) => Box::new(PileScan::new(&self.shape.probe, pile)),
        }
    }

    fn make_table(
        &self,
        blocks: Vec<Block>,
        wants_filters: bool,
        most_bytes: usize,
        context: &mut Context<'_>,
    ) -> Result<Table> {
        let blocks = blocks.into_iter().map(|block| block.load(context)).collect::<Result<Vec<_>>>()?;
        let mut parcels = Vec::new();
        for mut bytes in blocks.iter().map(|bytes| &bytes[..]) {
            while let Some(parcel) = Parcel::split_off(&mut bytes, self.shape.build.columns.len()) {
                pgcolumnar_format::memory::push(&mut parcels, parcel)?;
            }
        }
        let table = Table::new(&self.shape, &parcels, wants_filters, most_bytes, context)?;
        context.state.join_bytes += table.size_bytes();
        let statistics = &mut context.state.statistics.joins[self.shape.id];
        statistics.memory_bytes = statistics.memory_bytes.max(table.size_bytes() as u64);
        statistics.partition_count += u64::from(statistics.partition_count > 0 || !self.parts.is_empty());
        statistics.method = match (table.needs_only_bits(&self.shape), table.set.is_exact()) {
            (true, _) => "bitmap",
            (_, true) => "array",
            _ => "hash",
        };
        Ok(table)
    }

    fn divide(&mut self, part: Part, most_bytes: usize, context: &mut Context<'_>) -> Result<()> {
        let (shape, depth, row_count) = (&self.shape, part.depth.unwrap_or(0), part.build.row_count());
        // Each thread stages a batch and fills a block for each partition.
        let thread_bytes = most_bytes / (context.resources().helper_count + 1);
        let batch_bytes = shape.probe.columns.len().max(shape.build.columns.len()) * BATCH_ROWS * 16;
        let wanted = (part.build.footprint() * 3 / 2).div_ceil(most_bytes);
        let count = wanted.min(thread_bytes / batch_bytes.max(1)).clamp(4, MOST_PARTITIONS);
        let count = if shape.build.keys.is_empty() { 1 } else { count };
        let block_footprint = BLOCK_FOOTPRINT.min(thread_bytes / count);
        let piler = |side| Piler::dividing(side, count, depth, block_footprint, most_bytes / 2);
        let builds = piler(&shape.build).take(&mut PileScan::new(&shape.build, part.build), context)?;
        let probes = piler(&shape.probe).take(&mut *self.reader(part.probe), context)?;
        for (build, probe) in builds.into_iter().zip(probes) {
            shape.facts.has_piled_probe_rows.fetch_or(!probe.blocks.is_empty(), Relaxed);
            shape.facts.probe_has_null_key.fetch_or(probe.has_null_key, Relaxed);
            let depth = (build.row_count() * 4 < row_count * 3).then_some(depth + 1);
            self.parts.push(Part { build, probe: ProbeRows::Piled(probe), depth, earlier_matches: None });
        }
        Ok(())
    }

    /// Returns as much of a part as fits, and leaves the rest for the next pass.
    fn cut_slice(&mut self, mut rest: Part, most_bytes: usize) -> Result<Part> {
        let ProbeRows::Piled(probe) = &rest.probe else { unreachable!("the part has been divided") };
        if rest.earlier_matches.is_none() && self.shape.kind.keeps_alone(Side::Probe) {
            rest.earlier_matches = Some(Arc::new(zeroed(probe.row_count().div_ceil(64))?));
        }
        let (mut build, mut footprint) = (Pile::default(), 0);
        while let Some(block) =
            rest.build.blocks.pop_if(|block| footprint == 0 || footprint + block.footprint <= most_bytes)
        {
            footprint += block.footprint;
            build.blocks.push(block);
        }
        let (probe, earlier_matches) = (ProbeRows::Piled(probe.clone()), rest.earlier_matches.clone());
        self.parts.push(rest);
        Ok(Part { build, probe, depth: None, earlier_matches })
    }

    fn report(&self, context: &mut Context<'_>) {
        let (statistics, facts) = (&mut context.state.statistics.joins[self.shape.id], &self.shape.facts);
        (statistics.probe_rows, statistics.rows_out) =
            (facts.probe_rows.load(Relaxed), facts.rows_out.load(Relaxed));
    }
}

impl Pulled {
    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        loop {
            context.host.check_interrupts();
            if let Some(leftovers) = &mut self.leftovers {
                return leftovers.pull(context);
            }
            if let Some(batch) = &self.batch
                && let Some(row_count) = self.prober.next(&batch.columns, context.host)?
            {
                self.pass.shape.facts.rows_out.fetch_add(row_count as u64, Relaxed);
                let fresh = new_vectors(self.prober.outputs.len());
                return Ok(Some(Batch {
                    row_count,
                    columns: std::mem::replace(&mut self.prober.outputs, fresh),
                }));
            }
            self.batch = self.probe.pull(context)?;
            match &self.batch {
                Some(batch) => self.prober.start(&batch.columns, batch.row_count)?,
                None => self.leftovers = Some(Leftovers::new(self.pass.clone())),
            }
        }
    }
}

impl Operator for JoinOperator {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        loop {
            if let Some(pulled) = &mut self.pulled {
                let batch = pulled.next(context)?;
                if batch.is_none() {
                    context.state.join_bytes -= pulled.pass.table.size_bytes();
                    self.pulled = None;
                }
                self.report(context);
                if batch.is_some() {
                    return Ok(batch);
                }
            }
            let Some((pass, probe)) = self.next_pass(context)? else { return Ok(None) };
            let prober = Prober::new(pass.clone(), true)?;
            self.pulled = Some(Pulled { pass, probe, prober, batch: None, leftovers: None });
        }
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        while let Some((pass, mut probe)) = self.next_pass(context)? {
            probe.drain(context, &ProbeSink { pass: &pass, sink })?;
            drop(probe);
            Leftovers::new(pass.clone()).drain(context, sink)?;
            context.state.join_bytes -= pass.table.size_bytes();
            self.report(context);
        }
        Ok(())
    }

    fn restrict(&mut self, filter: &JoinFilter) {
        let (Some([probe, build]), Shape { kind, conditions, .. }) = (&mut self.inputs, &*self.shape) else {
            return;
        };
        for (side, first_column) in [(Side::Probe, 0), (Side::Build, self.shape.probe.types.len())] {
            let (own, other) = (self.shape.side(side), self.shape.side(side.other()));
            let column = |column: usize| {
                let column = column.checked_sub(first_column)?;
                Some(Expr::column(column, *own.types.get(column)?))
            };
            let Some(filter) = filter.below(&column, conditions) else { continue };
            if !kind.outputs(side) || kind.keeps_unmatched(side.other()) {
                continue;
            }
            let (own_input, other_input) =
                if side == Side::Probe { (&mut *probe, &mut *build) } else { (&mut *build, &mut *probe) };
            own_input.restrict(&filter);
            // The partners of useless rows are useless too, but a row that loses them may come out unmatched.
            if matches!(kind, JoinKind::NotIn(_)) || kind.keeps_unmatched(side) && filter.is_below_failure {
                continue;
            }
            let partner = |column: usize| {
                let key = other.keys[own.keys.iter().position(|&key| key == column)?];
                Some(Expr::column(key, other.types[key]))
            };
            if let Some(filter) = filter.below(&partner, []).filter(|filter| filter.key.as_column().is_some())
            {
                other_input.restrict(&filter);
            }
        }
    }
}
