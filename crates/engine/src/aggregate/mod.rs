//! GROUP BY, in two phases that share no table between threads: see [`feed`] and [`merge`].
//!
//! An aggregate with DISTINCT is a grouping of its own, by the keys and the argument, whose groups are then
//! fed to the main one; so is `mode`, with a count. Each grouping set is such a family, and all of them share one pass over the input.

mod contenders;
mod feed;
mod grouping;
mod index;
mod keys;
mod layout;
mod merge;
mod output;
mod quota;
mod run;
mod sieve;
mod state;
mod strings;
mod table;

use std::collections::VecDeque;
use std::sync::Mutex;

pub use self::contenders::Contenders;
use self::feed::{FeedSink, Memory};
use self::grouping::Grouping;
use self::merge::{Demand, Merge};
use self::output::Output;
use self::quota::Quota;
use self::run::PARTITION_COUNT;
pub use self::state::float_word;
use crate::batch::{Batch, compact, new_vectors};
use crate::error::Result;
use crate::expr::{self, Expr, Restore};
use crate::join::JoinFilter;
use crate::operator::{Consumer, Context, Operator, Sink};
use crate::plan::{Aggregate, AggregateFunction};
use crate::scheduler::lock;
use crate::vector::{Bitmap, LogicalType, Scalar, Vector};

/// The groupings of one grouping set.
struct Family {
    main: Grouping,
    /// The one at index `i` is feed `i + 1` of `main`.
    distincts: Vec<Grouping>,
}

impl Family {
    fn new(keys: &[Expr], aggregates: &[Aggregate], set: &[usize], set_index: Option<usize>) -> Self {
        let set_keys: Vec<Expr> = set.iter().map(|&key| keys[key].clone()).collect();
        let mut family = Self { main: Grouping::new(set_keys), distincts: Vec::new() };
        for (index, key) in keys.iter().enumerate() {
            let position = set.iter().position(|&member| member == index);
            family.main.outputs.push(position.map_or(Output::Constant(Scalar::Null, key.ty), Output::Key));
        }
        for aggregate in aggregates {
            match aggregate.argument.as_ref().filter(|_| aggregate.is_distinct || is_mode(aggregate)) {
                Some(argument) => family.add_distinct(aggregate, argument),
                None => family.main.add_aggregate(aggregate, 0),
            }
        }
        let set_index =
            set_index.map(|index| Output::Constant(Scalar::Word(index as i64), LogicalType::Int32));
        family.main.outputs.extend(set_index);
        family
    }

    fn add_distinct(&mut self, aggregate: &Aggregate, argument: &Expr) {
        let (key, key_count) = (argument.key(), self.main.key_types.len());
        let keys = [&self.main.feed_keys[0][..], std::slice::from_ref(&key.expr)].concat();
        let index =
            self.distincts.iter().position(|grouping| grouping.feed_keys[0] == keys).unwrap_or_else(|| {
                let columns =
                    self.main.key_types.iter().enumerate().map(|(index, &ty)| Expr::column(index, ty));
                self.main.feed_keys.push(columns.collect());
                self.distincts.push(Grouping {
                    outputs: (0..=key_count).map(Output::Key).collect(),
                    ..Grouping::new(keys)
                });
                self.distincts.len() - 1
            });
        let (distinct, key_column) = (&mut self.distincts[index], Expr::column(key_count, key.expr.ty));
        let argument = match key.restore {
            _ if aggregate.function == AggregateFunction::Count => {
                distinct.outputs.push(Output::KeyNulls(key_count));
                Expr::column(distinct.outputs.len() - 1, LogicalType::Int64)
            }
            Restore::Same => key_column,
            Restore::By(restore) => restore.substitute(&mut |_, _| key_column.clone()),
            Restore::AnyValue => {
                distinct
                    .add_aggregate(&Aggregate::new(AggregateFunction::AnyValue, Some(argument.clone())), 0);
                Expr::column(distinct.outputs.len() - 1, argument.ty)
            }
        };
        let argument = if is_mode(aggregate) {
            distinct.add_aggregate(&Aggregate::new(AggregateFunction::Count, None), 0);
            Expr::pack(vec![argument, Expr::column(distinct.outputs.len() - 1, LogicalType::Int64)])
        } else {
            argument
        };
        self.main.add_aggregate_of(aggregate, Some(&argument), index + 1);
    }

    /// The distinct values bring every group along, so the main grouping may not need the input itself.
    fn input_groupings(&self) -> impl Iterator<Item = &Grouping> {
        let is_fed = self.distincts.is_empty() || self.main.states.iter().any(|state| state.feed == 0);
        self.distincts.iter().chain(is_fed.then_some(&self.main))
    }
}

fn is_mode(aggregate: &Aggregate) -> bool {
    matches!(aggregate.function, AggregateFunction::Mode { .. })
}

pub struct AggregateOperator {
    /// Its place in the statistics.
    id: usize,
    input: Option<Box<dyn Operator>>,
    families: VecDeque<Family>,
    conditions: Vec<Expr>,
    columns: Vec<usize>,
    quota: Option<Quota>,
    /// When pulled: the first family's merge, and what it has produced ahead.
    merge: Option<Merge>,
    batches: VecDeque<Batch>,
}

impl AggregateOperator {
    /// Keys must have bitwise equality, and aggregates no FILTER. Only `columns` are computed, and only for
    /// groups that meet the conditions.
    pub fn new(
        id: usize,
        input: Box<dyn Operator>,
        (keys, aggregates): (&[Expr], &[Aggregate]),
        grouping_sets: Option<&[Vec<usize>]>,
        conditions: Vec<Expr>,
        columns: Vec<usize>,
    ) -> Self {
        let families = match grouping_sets {
            Some(sets) => {
                (0..).zip(sets).map(|(index, set)| Family::new(keys, aggregates, set, Some(index))).collect()
            }
            None => [Family::new(keys, aggregates, &(0..keys.len()).collect::<Vec<_>>(), None)].into(),
        };
        Self {
            id,
            input: Some(input),
            families,
            conditions,
            columns,
            quota: None,
            merge: None,
            batches: VecDeque::new(),
        }
    }

    /// Promises that no more than this many rows will be pulled.
    pub fn limit_to(&mut self, row_count: u64) {
        if self.families.len() == 1
            && self.conditions.is_empty()
            && !self.families[0].main.key_types.is_empty()
        {
            self.quota = Quota::new(row_count, &self.families[0].main);
        }
    }

    fn consume_input(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(mut input) = self.input.take() else { return Ok(()) };
        let all_groupings =
            self.families.iter().flat_map(|family| family.distincts.iter().chain([&family.main]));
        let (all_groupings, memory) = (&all_groupings.collect::<Vec<_>>(), &Memory::default());
        let groupings = self.families.iter().flat_map(Family::input_groupings).collect();
        input.drain(
            context,
            &FeedSink { groupings, feed: 0, all_groupings, memory, quota: self.quota.as_ref() },
        )?;
        self.conditions.extend(self.quota.take().and_then(Quota::output_condition));
        drop(input);
        for family in &self.families {
            for (feed, distinct) in (1..).zip(&family.distincts) {
                let columns = family.main.feed_columns(feed);
                let demand = Demand { conditions: &[], columns: &columns };
                let sink =
                    FeedSink { groupings: vec![&family.main], feed, all_groupings, memory, quota: None };
                let mut merge = Merge::new(distinct, context);
                merge.run(distinct, demand, PARTITION_COUNT, context, &sink)?;
                memory.release(merge.resident_bytes());
            }
        }
        Ok(())
    }
}

impl Operator for AggregateOperator {
    fn restrict(&mut self, filter: &JoinFilter) {
        let (Some(input), [family]) = (&mut self.input, &*self.families.make_contiguous()) else { return };
        let key = |column: usize| match family.main.outputs[column] {
            Output::Key(key) => Some(family.main.feed_keys[0][key].clone()),
            _ => None,
        };
        let groupings = || family.distincts.iter().chain([&family.main]);
        let keys = groupings().flat_map(|grouping| &grouping.feed_keys[0]);
        let arguments = groupings().flat_map(|grouping| &grouping.states).flat_map(|state| &state.argument);
        if let Some(below) = filter.below(&key, keys.chain(arguments).chain(&self.conditions)) {
            input.restrict(&below);
            // The groups that the filter has left incomplete.
            self.conditions.insert(0, filter.condition());
        }
    }

    /// Merges a few partitions at a time, so that the result is never in memory as a whole.
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        self.consume_input(context)?;
        while let Some(family) = self.families.front().filter(|_| self.batches.is_empty()) {
            let task_count = if self.merge.is_some() { 4 * context.resources().helper_count + 1 } else { 1 };
            let merge = self.merge.get_or_insert_with(|| Merge::new(&family.main, context));
            let sink = Collector { columns: &self.columns, batches: Mutex::default() };
            let demand = Demand { conditions: &self.conditions, columns: &self.columns };
            let group_count = merge.run(&family.main, demand, task_count, context, &sink)?;
            context.state.statistics.group_counts[self.id] += group_count;
            self.batches = std::mem::take(&mut lock(&sink.batches));
            if merge.is_done() {
                self.merge = None;
                self.families.pop_front();
            }
        }
        Ok(self.batches.pop_front())
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        self.consume_input(context)?;
        let demand = Demand { conditions: &self.conditions, columns: &self.columns };
        for family in self.families.drain(..) {
            let mut merge = Merge::new(&family.main, context);
            let group_count = merge.run(&family.main, demand, PARTITION_COUNT, context, sink)?;
            context.state.statistics.group_counts[self.id] += group_count;
        }
        Ok(())
    }
}

struct Collector<'a> {
    columns: &'a [usize],
    batches: Mutex<VecDeque<Batch>>,
}

impl Sink for Collector<'_> {
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>> {
        Ok(Box::new(self))
    }
}

impl Consumer for &Collector<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, _: &dyn expr::Host) -> Result<()> {
        let mut batch = Batch { row_count, columns: new_vectors(columns.len()) };
        for &column in self.columns {
            compact(&columns[column], &Bitmap::first(row_count), &mut batch.columns[column])?;
        }
        lock(&self.batches).push_back(batch);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
