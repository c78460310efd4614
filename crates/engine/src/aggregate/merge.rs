//! The second phase: each range of partitions is merged from all runs, in a table that fits the cache, and
//! its groups go on to a sink.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::grouping::{Block, Grouping};
use super::run::{PARTITION_COUNT, Slice};
use super::sieve::{least_row_count, sift};
use super::table::Table;
use crate::batch::new_vectors;
use crate::error::Result;
use crate::expr::{self, Evaluator, Expr};
use crate::operator::{Consumer, Context, Sink};
use crate::scheduler::{self, Feeder, Task, Worker, lock};
use crate::vector::{BATCH_ROWS, Bitmap, Vector};

const TASK_ROW_COUNT: usize = 20_000;
const TASK_BYTES: usize = 1 << 20;
const LEAST_TASK_WEIGHT: usize = 30_000;

/// What is wanted of the merged groups.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub conditions: &'a [Expr],
    pub columns: &'a [usize],
}

pub struct Merge {
    blocks: Vec<Block>,
    /// Those not merged yet.
    partitions: Range<usize>,
    partitions_per_task: usize,
    task_weight: usize,
}

impl Merge {
    /// Takes the runs of a grouping whose feeds are complete.
    pub fn new(grouping: &Grouping, context: &Context<'_>) -> Self {
        let blocks = std::mem::take(&mut *lock(&grouping.blocks));
        let row_count: usize = blocks.iter().flat_map(|block| &block.runs).map(|run| run.row_count()).sum();
        let size_bytes: usize = blocks.iter().map(|block| block.size_bytes).sum();
        let mut task_count = (row_count / TASK_ROW_COUNT).max(size_bytes / TASK_BYTES);
        if let Some(resources) = context.state.resources
            && blocks.iter().any(|block| block.spill_offset.is_some())
        {
            // Each task reads a piece of every spilled column, so fewer and larger tasks are better.
            let task_bytes = resources.memory_bytes / 32 / (resources.helper_count + 1);
            task_count = (task_count / 4).max((size_bytes + row_count * 16) / task_bytes.max(1));
        }
        let weight = row_count * 2 + size_bytes / 8;
        // Small tasks are slower, but an idle thread is worse.
        let thread_count = context.state.resources.map_or(1, |resources| resources.helper_count + 1);
        task_count = task_count.max((weight / LEAST_TASK_WEIGHT).min(thread_count * 2));
        let task_count = if grouping.key_types.is_empty() { 1 } else { task_count.clamp(1, PARTITION_COUNT) };
        let partitions_per_task = PARTITION_COUNT / task_count;
        let task_weight = weight * partitions_per_task / PARTITION_COUNT;
        Self { blocks, partitions: 0..PARTITION_COUNT, partitions_per_task, task_weight }
    }

    pub fn resident_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.bytes.capacity()).sum()
    }

    pub fn is_done(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Runs at most `task_count` further tasks, and returns how many groups they formed.
    pub fn run(
        &mut self,
        grouping: &Grouping,
        demand: Demand<'_>,
        task_count: usize,
        context: &mut Context<'_>,
        sink: &dyn Sink,
    ) -> Result<u64> {
        let end = PARTITION_COUNT.min(self.partitions.start + task_count * self.partitions_per_task);
        let partitions = std::mem::replace(&mut self.partitions.start, end)..end;
        let (blocks, group_count) = (&self.blocks[..], &AtomicU64::new(0));
        let new_worker = || {
            let conditions = demand.conditions.iter().map(Condition::new).collect::<Result<_>>()?;
            let vectors = new_vectors(grouping.outputs.len());
            let emitter = Emitter { grouping, vectors, groups: Vec::new() };
            let (consumer, columns) = (sink.consumer()?, demand.columns);
            Ok(MergeWorker {
                blocks,
                group_count,
                emitter,
                conditions,
                threshold: None,
                columns,
                sink,
                consumer,
            })
        };
        scheduler::run(context, &mut MergeFeeder { merge: self, partitions, sink }, &new_worker)?;
        Ok(group_count.load(Relaxed))
    }
}

struct MergeTask {
    partitions: Range<usize>,
    /// What was read back of the spilled runs.
    slices: Vec<Slice<'static>>,
    weight: usize,
}

impl Task for MergeTask {
    fn weight(&self) -> usize {
        self.weight
    }
}

struct MergeFeeder<'a> {
    merge: &'a Merge,
    partitions: Range<usize>,
    sink: &'a dyn Sink,
}

impl Feeder<MergeTask> for MergeFeeder<'_> {
    fn sink(&self) -> Option<&dyn Sink> {
        Some(self.sink)
    }

    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<MergeTask>> {
        self.sink.maintain(context);
        let end = self.partitions.end.min(self.partitions.start + self.merge.partitions_per_task);
        let partitions = std::mem::replace(&mut self.partitions.start, end)..end;
        if partitions.is_empty() {
            return Ok(None);
        }
        let mut slices = Vec::new();
        for block in &self.merge.blocks {
            let Some(offset) = block.spill_offset else { continue };
            for run in &block.runs {
                slices.extend(run.slice(&partitions, |range| {
                    let mut bytes = Vec::new();
                    bytes.try_reserve_exact(range.len())?;
                    bytes.resize(range.len(), 0);
                    context.host.read_spill(offset + range.start as u64, &mut bytes);
                    Ok(Cow::Owned(bytes))
                })?);
            }
        }
        Ok(Some(MergeTask { partitions, slices, weight: self.merge.task_weight }))
    }
}

struct Condition {
    expression: Expr,
    columns: Vec<usize>,
    evaluator: Evaluator,
}

impl Condition {
    fn new(expression: &Expr) -> Result<Self> {
        Ok(Self {
            expression: expression.clone(),
            columns: expression.columns(),
            evaluator: Evaluator::new(expression)?,
        })
    }
}

/// Computes each column only for the groups that are still in the running when it is needed.
struct Emitter<'a> {
    grouping: &'a Grouping,
    vectors: Vec<Vector>,
    groups: Vec<u32>,
}

impl Emitter<'_> {
    fn compute(&mut self, table: &Table<'_>, columns: &[usize]) -> Result<()> {
        for &column in columns {
            self.grouping.outputs[column].write(table, &self.groups, &mut self.vectors[column])?;
        }
        Ok(())
    }

    fn filter(&mut self, table: &Table<'_>, condition: &mut Condition, host: &dyn expr::Host) -> Result<()> {
        if self.groups.is_empty() {
            return Ok(());
        }
        self.compute(table, &condition.columns)?;
        let mut rows = Bitmap::first(self.groups.len());
        condition
            .evaluator
            .filter(&expr::Batch { columns: &self.vectors, host, scanned_rows: BATCH_ROWS }, &mut rows)?;
        rows.iter().enumerate().for_each(|(position, row)| self.groups[position] = self.groups[row]);
        self.groups.truncate(rows.count());
        Ok(())
    }
}

struct MergeWorker<'a> {
    blocks: &'a [Block],
    group_count: &'a AtomicU64,
    emitter: Emitter<'a>,
    conditions: Vec<Condition>,
    threshold: Option<Condition>,
    columns: &'a [usize],
    sink: &'a dyn Sink,
    consumer: Box<dyn Consumer + 'a>,
}

impl MergeWorker<'_> {
    fn update_threshold(&mut self) -> Result<()> {
        if let Some(threshold) = self.sink.threshold()
            && self.threshold.as_ref().is_none_or(|old| old.expression != threshold)
        {
            self.threshold = Some(Condition::new(&threshold)?);
        }
        Ok(())
    }

    fn sift(&self, slices: &mut [Slice<'_>]) -> Result<()> {
        let conditions = self.conditions.iter().chain(&self.threshold).map(|condition| &condition.expression);
        let limits = conditions
            .take_while(|condition| !condition.can_fail())
            .filter_map(|condition| least_row_count(condition, self.emitter.grouping));
        if let (Some((state, least)), Some(block)) =
            (limits.max_by_key(|&(_, least)| least), self.blocks.first())
        {
            sift(slices, block.runs[0].state_columns[state], least)?;
        }
        Ok(())
    }
}

impl Worker<MergeTask> for MergeWorker<'_> {
    fn work(&mut self, task: MergeTask, host: &dyn expr::Host) -> Result<Option<MergeTask>> {
        let mut slices: Vec<Slice<'_>> = task.slices;
        for block in self.blocks.iter().filter(|block| block.spill_offset.is_none()) {
            for run in &block.runs {
                slices.extend(run.slice(&task.partitions, |range| Ok(Cow::Borrowed(&block.bytes[range])))?);
            }
        }
        self.update_threshold()?;
        self.sift(&mut slices)?;
        let mut table = Table::new(self.emitter.grouping)?;
        table.merge(&slices)?;
        let group_count = table.group_count() as u32;
        self.group_count.fetch_add(group_count.into(), Relaxed);
        for first in (0..group_count).step_by(BATCH_ROWS) {
            self.update_threshold()?;
            let emitter = &mut self.emitter;
            emitter.groups.clear();
            emitter.groups.extend(first..group_count.min(first + BATCH_ROWS as u32));
            for condition in self.conditions.iter_mut().chain(&mut self.threshold) {
                emitter.filter(&table, condition, host)?;
            }
            if !emitter.groups.is_empty() {
                emitter.compute(&table, self.columns)?;
                self.consumer.push(&emitter.vectors, emitter.groups.len(), host)?;
            }
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<()> {
        self.consumer.finish()
    }
}
