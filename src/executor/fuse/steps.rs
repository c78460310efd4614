//! Fuses groupings and top-Ns.

use pgcolumnar_engine::expr::{Comparison, Expr, Operator};
use pgcolumnar_engine::vector::{Collation, LogicalType, Scalar};
use pgcolumnar_engine::{Aggregation, Plan, SortKey};
use pgrx::pg_sys;

use super::tally::RowCount;
use super::{Fuser, PlanNode, Stream};
use crate::planner::aggregate_call::AggregateCall;
use crate::planner::expr::sort_key;
use crate::planner::nodes::Expression;
use crate::planner::step::{Grouping, Step, TopN};
use crate::planner::top_n::fits_in_memory;

/// A group's hash table slot, or one aggregate's state.
const STATE_BYTES: f64 = 24.0;
/// Tables grow by doubling, and the planner's widths are averages.
const MEMORY_MARGIN: f64 = 3.0;

impl Fuser {
    /// What the step computes, before its conditions and projection.
    pub(super) fn step(&mut self, node: PlanNode, step: &Step) -> Stream {
        let below = node.input().expect("a step has an input");
        let input = self.output_of(below);
        match step {
            Step::Aggregate(grouping) => self.aggregate(grouping, input, below.plan().plan_width),
            Step::TopN(top) => self.top_n(top, input, below.plan().plan_width),
        }
    }

    fn aggregate(&mut self, grouping: &Grouping, input: Stream, width: i32) -> Stream {
        let call = |&aggregate| AggregateCall::of(aggregate).expect("the planner accepted the aggregate");
        let calls: Vec<_> = grouping.aggregates.iter().map(call).collect();
        let table_count =
            calls.iter().filter(|call| call.keeps_values()).count() + usize::from(!grouping.keys.is_empty());
        let row_bytes = f64::from(width) + STATE_BYTES * (1 + calls.len()) as f64;
        let set_count = grouping.sets.len().max(1) as f64;
        let wanted_bytes = input.most_rows * set_count * table_count as f64 * row_bytes * MEMORY_MARGIN;
        self.host.wanted_memory_bytes = self.host.wanted_memory_bytes.saturating_add(wanted_bytes as usize);

        let aggregation = Aggregation {
            keys: self.translate_all(&grouping.keys, &input),
            aggregates: calls
                .iter()
                .map(|call| call.translate(&mut |part| self.translate(part, &input)))
                .collect(),
            grouping_sets: (!grouping.sets.is_empty()).then(|| grouping.sets.clone()),
            input: Box::new(input.plan),
        };
        let stream = Stream::new(
            Plan::Aggregate(aggregation),
            RowCount::Groups(self.grouping_count),
            input.most_rows * set_count,
        );
        self.grouping_count += 1;

        let column_count = (grouping.keys.len() + calls.len()) as i16;
        let grouping_calls = grouping
            .grouping_calls
            .iter()
            .map(|arguments| grouping_call(arguments, &grouping.sets, || stream.column(column_count + 1)));
        let expressions =
            (1..=column_count).map(|number| stream.column(number)).chain(grouping_calls).collect();
        stream.project(expressions)
    }

    fn top_n(&mut self, top: &TopN, input: Stream, width: i32) -> Stream {
        let (offset, count) = match (self.bound(top.offset), self.bound(top.count)) {
            (offset, Some(count)) if top.is_final => (offset.unwrap_or(0) as u64, count as u64),
            (offset @ (None | Some(0..)), Some(count @ 1..)) => {
                let count = count as u64 + offset.unwrap_or(0) as u64;
                if !fits_in_memory(count as f64, width) {
                    return input;
                }
                (0, count)
            }
            _ => return input,
        };
        let key = |(index, &key): (usize, &Expression)| {
            let order = top.order(index).expect("the planner accepted the key");
            SortKey {
                expression: sort_key(self.translate(key, &input), key.type_oid()),
                collation: order.collation,
                is_descending: order.is_descending,
                nulls_first: order.nulls_first,
            }
        };
        let order: Vec<_> = top.keys.iter().enumerate().map(key).collect();
        let below = Box::new(input.plan);
        let plan = if order.is_empty() {
            Plan::Limit { input: below, offset, count: Some(count) }
        } else {
            Plan::TopN { input: below, order, offset, count }
        };
        Stream::new(plan, RowCount::Limit { input: Box::new(input.rows), offset, count }, count as f64)
    }

    /// The value of a LIMIT or OFFSET, if it has one.
    fn bound(&self, bound: Expression) -> Option<i64> {
        let mut is_null = false;
        // SAFETY: the expression is of the running plan, reads no column and is a `bigint`.
        let datum = unsafe {
            let state = pg_sys::ExecInitExpr(bound.non_null()?.as_ptr(), self.top.0);
            pg_sys::ExecEvalExprSwitchContext(state, self.top.state().ps_ExprContext, &mut is_null)
        };
        (!is_null).then_some(datum.value() as i64)
    }
}

/// `GROUPING()` has a bit for each argument, which is set if the row's grouping set leaves that key out.
fn grouping_call(arguments: &[usize], sets: &[Vec<usize>], set_index: impl Fn() -> Expr) -> Expr {
    let integer = |word| Expr::constant(Scalar::Word(word), LogicalType::Int32);
    if sets.is_empty() {
        return integer(0);
    }
    let mut args = Vec::new();
    for (set, index) in sets.iter().zip(0..) {
        args.push(Expr::compare(Comparison::Equal, Collation::Bytewise, set_index(), integer(index)));
        args.push(integer(arguments.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key)))));
    }
    args.push(integer(0));
    Expr { ty: LogicalType::Int32, op: Operator::Case, args }
}
