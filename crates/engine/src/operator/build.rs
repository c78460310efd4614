//! Makes the operators for a rewritten plan, each computing only the columns that are used above it.

use super::sequence::{Limit, Union};
use super::top_n::{TopN, TopNInput};
use super::transform::{Step, Transform};
use super::{Operator, QueryState};
use crate::aggregate::{AggregateOperator, Contenders};
use crate::expr::Expr;
use crate::join::{JoinOperator, Shape};
use crate::plan::{Aggregation, Plan, Scan, SortKey};
use crate::scan::ScanOperator;
use crate::statistics::{JoinStatistics, ScanStatistics};
use crate::vector::LogicalType;

/// Fetching a value by itself takes a few microseconds, so a longer list is better served by the scan.
const MOST_DEFERRED_ROWS: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Pulled,
    Drained,
}

pub fn build(plan: Plan, state: &mut QueryState) -> Box<dyn Operator> {
    let columns = (0..plan.column_types().len()).collect();
    Builder { state }.operator(plan, columns, Use::Pulled)
}

/// `columns` and those that the expressions read, ascending.
pub fn with_columns_of<'a>(
    mut columns: Vec<usize>,
    expressions: impl IntoIterator<Item = &'a Expr>,
) -> Vec<usize> {
    columns.extend(expressions.into_iter().flat_map(Expr::columns));
    columns.sort_unstable();
    columns.dedup();
    columns
}

struct Builder<'a> {
    state: &'a mut QueryState,
}

impl Builder<'_> {
    fn operator(&mut self, plan: Plan, columns: Vec<usize>, usage: Use) -> Box<dyn Operator> {
        match plan {
            Plan::Scan(mut scan) => {
                // A pulled scan runs ahead, so it only narrows the rows down for conditions that can fail.
                let first_fallible =
                    scan.conditions.iter().position(Expr::can_fail).filter(|_| usage == Use::Pulled);
                let Some(first) = first_fallible else {
                    return Box::new(self.scan(scan, columns, Vec::new()));
                };
                let (types, conditions) = (scan.columns.clone(), scan.conditions[first..].to_vec());
                scan.conditions.truncate(
                    first + usize::from(!conditions[0].needs_host() && !conditions[0].is_volatile()),
                );
                let input = self.scan(scan, with_columns_of(columns.clone(), &conditions), Vec::new());
                self.filter(Box::new(input), &types, conditions, &columns)
            }
            Plan::Filter { input, conditions } => match *input {
                Plan::Aggregate(aggregation)
                    if usage == Use::Drained || !conditions.iter().any(Expr::can_fail) =>
                {
                    Box::new(self.aggregate(aggregation, conditions, columns))
                }
                input => {
                    let types = input.column_types();
                    let input = self.operator(input, with_columns_of(columns.clone(), &conditions), usage);
                    self.filter(input, &types, conditions, &columns)
                }
            },
            Plan::Project { input, expressions } => {
                let keep = |(index, expression): (usize, Expr)| {
                    (columns.contains(&index) || expression.can_fail()).then_some(expression)
                };
                let outputs: Vec<_> = expressions.into_iter().enumerate().map(keep).collect();
                let used = self.used_by(outputs.iter().flatten());
                Box::new(Transform::new(
                    self.operator(*input, used, usage),
                    Step { conditions: Vec::new(), outputs },
                ))
            }
            Plan::Aggregate(aggregation) => Box::new(self.aggregate(aggregation, Vec::new(), columns)),
            Plan::Join(join) => {
                let shape = Shape::new(&join, &columns, &self.state.options);
                let joins = &mut self.state.statistics.joins;
                joins.resize(joins.len().max(join.id + 1), JoinStatistics::default());
                let probe = self.operator(*join.probe, shape.probe.columns.clone(), usage);
                let build = self.operator(*join.build, shape.build.columns.clone(), Use::Drained);
                Box::new(JoinOperator::new(shape, probe, build))
            }
            Plan::TopN { input, order, offset, count } => self.top_n(*input, order, (offset, count), columns),
            Plan::Contenders { input, keys, order, count } => {
                let used = with_columns_of(columns.clone(), keys.iter().chain([&order.expression]));
                let input = self.operator(*input, used, Use::Pulled);
                Box::new(Contenders::new(input, &keys, order, count, columns))
            }
            Plan::Limit { input, offset, count } => Box::new(Limit {
                input: match (*input, count) {
                    (Plan::Aggregate(aggregation), Some(count))
                        if self.state.options.enable_qual_pushdown =>
                    {
                        let mut input = self.aggregate(aggregation, Vec::new(), columns.clone());
                        input.limit_to(offset.saturating_add(count));
                        Box::new(input)
                    }
                    (input, _) => self.operator(input, columns.clone(), Use::Pulled),
                },
                used_columns: columns,
                rows_to_skip: offset,
                rows_to_return: count.unwrap_or(u64::MAX),
            }),
            Plan::Union(inputs) => {
                let inputs = inputs.into_iter().map(|input| self.operator(input, columns.clone(), usage));
                Box::new(Union { inputs: inputs.collect() })
            }
        }
    }

    /// The columns that some expressions read. Also notes whether they are volatile.
    fn used_by<'a>(&mut self, expressions: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        let expressions =
            expressions.into_iter().inspect(|expression| self.state.is_serial |= expression.is_volatile());
        with_columns_of(Vec::new(), expressions)
    }

    fn scan(&mut self, scan: Scan, columns: Vec<usize>, deferred: Vec<usize>) -> ScanOperator {
        self.used_by(&scan.conditions);
        let scans = &mut self.state.statistics.scans;
        scans.resize(scans.len().max(scan.id + 1), ScanStatistics::default());
        ScanOperator::new(scan, columns, deferred, &self.state.options)
    }

    fn filter(
        &mut self,
        input: Box<dyn Operator>,
        types: &[LogicalType],
        conditions: Vec<Expr>,
        columns: &[usize],
    ) -> Box<dyn Operator> {
        self.used_by(&conditions);
        let outputs = types
            .iter()
            .enumerate()
            .map(|(index, &ty)| columns.contains(&index).then(|| Expr::column(index, ty)));
        Box::new(Transform::new(input, Step { conditions, outputs: outputs.collect() }))
    }

    fn aggregate(
        &mut self,
        aggregation: Aggregation,
        conditions: Vec<Expr>,
        columns: Vec<usize>,
    ) -> AggregateOperator {
        let Aggregation { input, keys, aggregates, grouping_sets } = aggregation;
        self.used_by(&conditions);
        let used =
            self.used_by(keys.iter().chain(aggregates.iter().flat_map(|aggregate| &aggregate.argument)));
        let input = self.operator(*input, used, Use::Drained);
        let id = self.state.statistics.group_counts.len();
        self.state.statistics.group_counts.push(0);
        AggregateOperator::new(id, input, (&keys, &aggregates), grouping_sets.as_deref(), conditions, columns)
    }

    fn top_n(
        &mut self,
        input: Plan,
        order: Vec<SortKey>,
        range: (u64, u64),
        columns: Vec<usize>,
    ) -> Box<dyn Operator> {
        let (types, key_columns) =
            (input.column_types(), self.used_by(order.iter().map(|key| &key.expression)));
        let deferred: Vec<usize> =
            columns.iter().copied().filter(|column| !key_columns.contains(column)).collect();
        let may_defer = self.state.options.enable_late_materialization && range.1 <= MOST_DEFERRED_ROWS;
        let input = match input {
            Plan::Scan(scan) if may_defer && !deferred.is_empty() => {
                TopNInput::Deferring(Box::new(self.scan(scan, key_columns, deferred)))
            }
            input => TopNInput::Any(self.operator(input, [key_columns, deferred].concat(), Use::Drained)),
        };
        Box::new(TopN::new(input, order, types, columns, range))
    }
}
