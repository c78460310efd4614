//! The first phase: each thread groups its own rows in a table that fits its cache, and empties the table
//! into a run whenever it is full.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::grouping::{Block, Grouping};
use super::index::Groups;
use super::quota::Quota;
use super::state::{State, StateKind};
use super::strings::Strings;
use super::table::Table;
use crate::error::Result;
use crate::expr::{self, Evaluator, Expr};
use crate::operator::{Consumer, Context, Need, Sink, Summary};
use crate::scheduler::lock;
use crate::vector::{Bitmap, Vector};

const CACHED_GROUP_COUNT: usize = 40_000;
/// A larger table misses the cache on most hits, which pays only if it will soon hold every group.
const FREELY_GROWN_GROUP_COUNT: usize = 4 * CACHED_GROUP_COUNT;
/// A table that is not searched need not fit the cache, and longer runs merge faster.
const APPENDED_GROUP_COUNT: usize = 64_000;
/// How many runs are appended blindly before repetition is measured again.
const APPENDED_RUN_COUNT: usize = 12;
const BLOCK_BYTES: usize = 8 << 20;
/// What a table may take before the query has asked for its share of memory.
pub const INITIAL_TABLE_BYTES: usize = 1 << 20;

/// How an aggregation shares the query's memory: a third for runs, and an eighth each for tables and for
/// open blocks. The rest is for growing buffers, the scan, and what the allocator retains.
pub struct Memory {
    /// The most for one table, and for one block.
    table_bytes: AtomicUsize,
    run_bytes: AtomicUsize,
}

impl Default for Memory {
    fn default() -> Self {
        Self { table_bytes: AtomicUsize::new(INITIAL_TABLE_BYTES), run_bytes: AtomicUsize::new(0) }
    }
}

impl Memory {
    pub fn release(&self, run_bytes: usize) {
        self.run_bytes.fetch_sub(run_bytes, Relaxed);
    }
}

/// Takes one stream of rows into some groupings.
pub struct FeedSink<'a> {
    pub groupings: Vec<&'a Grouping>,
    pub feed: usize,
    /// Every grouping of the aggregation, any of which may be spilled to make room.
    pub all_groupings: &'a [&'a Grouping],
    pub memory: &'a Memory,
    pub quota: Option<&'a Quota>,
}

impl FeedSink<'_> {
    /// Whether a `numeric` input is only summed and counted. A key is never one.
    fn takes_wide(&self, input: &Expr) -> bool {
        let states = self.groupings.iter().flat_map(|grouping| &grouping.states);
        states
            .filter(|state| state.argument.as_ref() == Some(input))
            .all(|state| matches!(state.kind, StateKind::DecimalSum { .. } | StateKind::NullCount))
    }
}

impl Sink for FeedSink<'_> {
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>> {
        let mut expressions = Vec::new();
        let tables = self.groupings.iter().map(|grouping| LocalTable::new(grouping, self, &mut expressions));
        let tables = tables.collect::<Result<_>>()?;
        let evaluators =
            expressions.into_iter().map(|input| Ok((Evaluator::new(input)?, self.takes_wide(input))));
        Ok(Box::new(FeedConsumer { evaluators: evaluators.collect::<Result<_>>()?, tables }))
    }

    fn maintain(&self, context: &mut Context<'_>) {
        let run_bytes = &self.memory.run_bytes;
        if context.state.resources.is_none() && run_bytes.load(Relaxed) == 0 {
            return;
        }
        let resources = context.resources_for(run_bytes.load(Relaxed) * 3);
        let table_count = (resources.helper_count + 1) * self.groupings.len();
        self.memory.table_bytes.store(resources.memory_bytes / 8 / table_count, Relaxed);
        for grouping in self.all_groupings {
            while run_bytes.load(Relaxed) > resources.memory_bytes / 3 {
                let mut blocks = lock(&grouping.blocks);
                let Some(index) = blocks.iter().position(|block| block.bytes.capacity() > 0) else { break };
                let bytes = std::mem::take(&mut blocks[index].bytes);
                drop(blocks);
                let offset = context.host.write_spill(&bytes);
                lock(&grouping.blocks)[index].spill_offset = Some(offset);
                run_bytes.fetch_sub(bytes.capacity(), Relaxed);
                context.state.statistics.bytes_spilled += bytes.len() as u64;
            }
        }
    }

    fn threshold(&self) -> Option<Expr> {
        self.quota?.input_condition()
    }

    fn summary_needs(&self) -> Option<Vec<(usize, Need)>> {
        let [grouping] = self.groupings[..] else { return None };
        let states = grouping.states.iter().filter(|state| state.kind != StateKind::RowCount);
        let needs = states.map(|state| {
            Some((state.argument.as_ref()?.as_column()?, state.kind.need(state.argument_type())?))
        });
        needs
            .collect::<Option<_>>()
            .filter(|_| grouping.key_types.is_empty() && grouping.feed_keys.len() == 1)
    }
}

struct FeedConsumer<'a> {
    /// One for each distinct key or argument, and whether its result may have the form `Wide`.
    evaluators: Vec<(Evaluator, bool)>,
    tables: Vec<LocalTable<'a>>,
}

impl Consumer for FeedConsumer<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, host: &dyn expr::Host) -> Result<()> {
        let (batch, rows) =
            (expr::Batch { columns, host, scanned_rows: row_count }, Bitmap::first(row_count));
        let inputs = self.evaluators.iter_mut().map(|(evaluator, takes_wide)| {
            Ok(if *takes_wide {
                evaluator.evaluate_wide(&batch, &rows)?
            } else {
                evaluator.evaluate(&batch, &rows)?
            })
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        self.tables.iter_mut().try_for_each(|table| table.push(&inputs, row_count))
    }

    fn absorb(&mut self, summary: &Summary) -> Result<()> {
        let LocalTable { grouping, table, .. } = &mut self.tables[0];
        let (mut facts, mut scratch) = (summary.facts.iter(), Vector::default());
        for (state, spec) in table.states.iter_mut().zip(&grouping.states) {
            if let State::RowCount(_) = state {
                state.update(Groups::One { group: 0, row_count: summary.row_count }, 1, None)?;
            } else if let Some(fact) = facts.next() {
                state.absorb(fact, spec.argument_type(), &mut scratch)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        for table in &mut self.tables {
            if table.table.group_count() > 0 {
                table.export(0)?;
            }
            table.publish();
        }
        Ok(())
    }
}

struct LocalTable<'a> {
    grouping: &'a Grouping,
    memory: &'a Memory,
    quota: Option<&'a Quota>,
    table: Table<'a>,
    /// Indexes of evaluators.
    key_inputs: Vec<usize>,
    /// The states of this feed, and the evaluators of their arguments.
    state_inputs: Vec<(usize, Option<usize>)>,
    group_limit: usize,
    runs_to_append: usize,
    /// Whether the table has been emptied since its strings were.
    has_stale_strings: bool,
    block: Block,
    largest_run_bytes: Option<usize>,
}

impl<'a> LocalTable<'a> {
    /// Adds what it needs evaluated to `expressions`.
    fn new(grouping: &'a Grouping, sink: &FeedSink<'a>, expressions: &mut Vec<&'a Expr>) -> Result<Self> {
        let mut input = |expression: &'a Expr| {
            let shared = expressions.iter().position(|&other| other == expression);
            shared.unwrap_or_else(|| {
                expressions.push(expression);
                expressions.len() - 1
            })
        };
        let key_inputs = grouping.feed_keys[sink.feed].iter().map(&mut input).collect();
        let states = grouping.states.iter().enumerate().filter(|(_, state)| state.feed == sink.feed);
        Ok(Self {
            grouping,
            memory: sink.memory,
            quota: sink.quota,
            table: Table::new(grouping)?,
            key_inputs,
            state_inputs: states
                .map(|(index, state)| (index, state.argument.as_ref().map(&mut input)))
                .collect(),
            group_limit: CACHED_GROUP_COUNT,
            runs_to_append: 0,
            has_stale_strings: false,
            block: Block::default(),
            largest_run_bytes: None,
        })
    }

    fn push(&mut self, inputs: &[&Vector], row_count: usize) -> Result<()> {
        let keys: Vec<&Vector> = self.key_inputs.iter().map(|&input| inputs[input]).collect();
        self.drop_idle_strings(&keys)?;
        let Table { keys: table_keys, states } = &mut self.table;
        let old_group_count = table_keys.index.group_count();
        let (groups, group_count) = match keys[..] {
            [] => (Groups::One { group: 0, row_count }, 1),
            _ => table_keys.assign(&keys, row_count)?,
        };
        if group_count > old_group_count {
            states.iter_mut().try_for_each(|state| state.grow(group_count))?;
        }
        for &(state, input) in &self.state_inputs {
            states[state].update(groups, group_count, input.map(|input| inputs[input]))?;
        }
        let is_settling = (group_count - old_group_count) * 8 < row_count;
        let may_grow = self.group_limit < FREELY_GROWN_GROUP_COUNT || is_settling;
        if group_count >= self.group_limit && may_grow && revisits_old_groups(groups, group_count) {
            self.group_limit *= 2;
        }
        if let Some(quota) = self.quota {
            quota.choose(self.grouping, &self.table.keys)?;
        }
        if group_count >= self.group_limit || self.table.size_bytes() > self.memory.table_bytes.load(Relaxed)
        {
            self.flush()?;
            self.has_stale_strings = true;
        }
        Ok(())
    }

    /// Strings outlive their groups until their dictionary ends, as they would only be numbered again.
    fn drop_idle_strings(&mut self, keys: &[&Vector]) -> Result<()> {
        let Some(idle_bytes) = self.table.keys.idle_strings(keys).map(|strings| strings.size_bytes()).max()
        else {
            return Ok(());
        };
        if std::mem::take(&mut self.has_stale_strings) || idle_bytes > self.memory.table_bytes.load(Relaxed) {
            if self.table.group_count() > 0 {
                self.flush()?;
            }
            self.table.keys.idle_strings(keys).for_each(Strings::clear);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.export(BLOCK_BYTES.min(self.memory.table_bytes.load(Relaxed)))?;
        let index = &self.table.keys.index;
        if index.is_appending() {
            self.runs_to_append -= 1;
        } else if index.group_count() > index.run_count * 4 / 5 {
            self.runs_to_append = APPENDED_RUN_COUNT;
        }
        let is_appending = self.runs_to_append > 0;
        self.group_limit = if is_appending { APPENDED_GROUP_COUNT } else { CACHED_GROUP_COUNT };
        self.table.clear(self.grouping, is_appending)
    }

    /// Writes the table to the open block, or to a new one of at least `block_bytes`.
    fn export(&mut self, block_bytes: usize) -> Result<()> {
        // Runs are much narrower than tables, so earlier runs are the better guide.
        let size_bytes =
            self.largest_run_bytes.map_or_else(|| self.table.size_bytes(), |bytes| bytes + bytes / 4);
        if self.block.bytes.capacity() - self.block.bytes.len() < size_bytes {
            self.publish();
            self.block.bytes.try_reserve_exact(block_bytes.max(size_bytes))?;
        }
        let start = self.block.bytes.len();
        self.block.runs.push(self.table.export(&mut self.block.bytes)?);
        self.largest_run_bytes = self.largest_run_bytes.max(Some(self.block.bytes.len() - start));
        Ok(())
    }

    fn publish(&mut self) {
        if !self.block.runs.is_empty() {
            self.block.size_bytes = self.block.bytes.len();
            self.memory.run_bytes.fetch_add(self.block.bytes.capacity(), Relaxed);
            lock(&self.grouping.blocks).push(std::mem::take(&mut self.block));
        }
    }
}

/// Whether a larger table would catch many more rows. Hits on the oldest groups, which are the frequent keys,
/// and on the newest, which come from clustering, do not count: a fresh table catches those as well.
fn revisits_old_groups(groups: Groups<'_>, group_count: usize) -> bool {
    let old = group_count / 4..group_count / 2;
    (0..groups.row_count()).filter(|&row| old.contains(&groups.of(row))).count() * 16 > groups.row_count()
}
