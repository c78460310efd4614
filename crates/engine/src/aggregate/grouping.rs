//! The description of one set of groups, and the runs that have been set aside for it.

use std::sync::Mutex;

use super::output::{Finisher, Output};
use super::run::Run;
use super::state::{Rule, StateKind};
use crate::expr::Expr;
use crate::operator::with_columns_of;
use crate::plan::{Aggregate, AggregateFunction};
use crate::vector::LogicalType;

pub struct Grouping {
    pub key_types: Vec<LogicalType>,
    /// Feed 0 is the aggregation's input. Each further one is the distinct values of some argument.
    pub feed_keys: Vec<Vec<Expr>>,
    pub states: Vec<StateSpec>,
    pub outputs: Vec<Output>,
    pub blocks: Mutex<Vec<Block>>,
}

#[derive(PartialEq)]
pub struct StateSpec {
    pub kind: StateKind,
    pub feed: usize,
    pub argument: Option<Expr>,
}

impl StateSpec {
    pub fn argument_type(&self) -> LogicalType {
        self.argument.as_ref().map_or(LogicalType::Int64, |argument| argument.ty)
    }
}

/// Runs that share a buffer, which is large enough for huge pages and is spilled as a whole.
#[derive(Default)]
pub struct Block {
    pub runs: Vec<Run>,
    /// Empty once spilled.
    pub bytes: Vec<u8>,
    pub size_bytes: usize,
    pub spill_offset: Option<u64>,
}

impl Grouping {
    pub fn new(keys: Vec<Expr>) -> Self {
        Self {
            key_types: keys.iter().map(|key| key.ty).collect(),
            feed_keys: vec![keys],
            states: Vec::new(),
            outputs: Vec::new(),
            blocks: Mutex::default(),
        }
    }

    /// The columns of a feed that are used.
    pub fn feed_columns(&self, feed: usize) -> Vec<usize> {
        let arguments =
            self.states.iter().filter(|state| state.feed == feed).flat_map(|state| &state.argument);
        with_columns_of(Vec::new(), self.feed_keys[feed].iter().chain(arguments))
    }

    fn state(&mut self, kind: StateKind, feed: usize, argument: Option<&Expr>) -> Option<usize> {
        let spec = StateSpec { kind, feed, argument: argument.cloned() };
        self.states.iter().position(|state| *state == spec).or_else(|| {
            self.states.push(spec);
            Some(self.states.len() - 1)
        })
    }

    /// Adds an output for an aggregate without DISTINCT or FILTER, whose argument is over the feed's columns.
    pub fn add_aggregate(&mut self, aggregate: &Aggregate, feed: usize) {
        self.add_aggregate_of(aggregate, aggregate.argument.as_ref(), feed);
    }

    /// The same, with `argument` in place of the aggregate's own.
    pub fn add_aggregate_of(&mut self, aggregate: &Aggregate, argument: Option<&Expr>, feed: usize) {
        use AggregateFunction::*;
        let function = aggregate.function;
        let ty = argument.map_or(LogicalType::Int64, |argument| argument.ty);
        let is_variance = matches!(function, Variance { .. } | StandardDeviation { .. });
        let choice = |rule| Some(StateKind::Choice(rule, aggregate.collation.clone()));
        let kind = match function {
            Count => None,
            Min => choice(Rule::Least),
            Max => choice(Rule::Greatest),
            AnyValue => choice(Rule::First),
            Percentile { .. } if ty.is_word() => Some(StateKind::Values),
            Bits(operation) => Some(StateKind::Bits(operation)),
            Regression(_) => Some(StateKind::Regression),
            Percentile { .. } | Mode { .. } | Collect => Some(StateKind::Lists(aggregate.collation.clone())),
            _ if ty == LogicalType::Interval => Some(StateKind::IntervalSum),
            Sum if ty.is_float() => Some(StateKind::FloatSum),
            _ if ty.is_float() => Some(StateKind::Moments { needs_spread: is_variance }),
            _ if matches!(ty, LogicalType::Int16 | LogicalType::Int32) => Some(StateKind::IntegerSum),
            _ => Some(StateKind::DecimalSum { is_squared: false }),
        };
        let mut finisher = Finisher {
            function,
            result_type: aggregate.result_type(),
            row_count: None,
            null_count: None,
            value: kind.and_then(|kind| self.state(kind, feed, argument)),
            squares: None,
        };
        // A choice knows by itself whether it has seen a value, unless it is a plain minimum of words.
        let is_self_contained =
            matches!(function, AnyValue | Regression(_) | Percentile { .. } | Mode { .. } | Collect)
                || matches!(function, Min | Max) && !ty.is_ordered_word();
        if !is_self_contained {
            finisher.row_count = self.state(StateKind::RowCount, feed, None);
            finisher.null_count = argument.and_then(|_| self.state(StateKind::NullCount, feed, argument));
        }
        if is_variance && !ty.is_float() {
            finisher.squares = self.state(StateKind::DecimalSum { is_squared: true }, feed, argument);
        }
        self.outputs.push(Output::Aggregate(finisher));
    }
}
