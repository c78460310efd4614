//! Fuses a top-N.

use pgcolumnar_engine::expr::Expr;
use pgcolumnar_engine::{Plan, SortKey};
use pgrx::pg_sys;

use super::tally::RowCount;
use super::{Fuser, Stream};
use crate::planner::expr::sort_key;
use crate::planner::nodes::Expression;
use crate::planner::step::TopN;
use crate::planner::top_n::fits_in_memory;

impl Fuser {
    pub(super) fn top_n(&self, top: &TopN, input: Stream, width: i32) -> Stream {
        if !top.groups.is_empty() {
            return self.contenders(top, input);
        }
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
        let order: Vec<_> = (0..top.keys.len()).map(|index| self.sort_key(top, index, &input)).collect();
        let below = Box::new(input.plan);
        let plan = if order.is_empty() {
            Plan::Limit { input: below, offset, count: Some(count) }
        } else {
            Plan::TopN { input: below, order, offset, count }
        };
        Stream::new(plan, RowCount::Limit { input: Box::new(input.rows), offset, count }, count as f64)
    }

    fn contenders(&self, top: &TopN, input: Stream) -> Stream {
        // Only the first key is evaluated for the rows that are dropped, so an error in another would be lost.
        if self.translate_all(&top.keys[1..], &input).iter().any(Expr::can_fail) {
            return input;
        }
        let (keys, order) = (self.translate_all(&top.groups, &input), self.sort_key(top, 0, &input));
        let count = top.count.as_integer().expect("the planner found a constant") as usize;
        let plan = Plan::Contenders { input: Box::new(input.plan), keys, order, count };
        Stream::new(plan, input.rows, input.most_rows)
    }

    fn sort_key(&self, top: &TopN, index: usize, input: &Stream) -> SortKey {
        let (key, order) = (top.keys[index], top.order(index).expect("the planner accepted the key"));
        SortKey {
            expression: sort_key(self.translate(key, input), key.type_oid()),
            collation: order.collation,
            is_descending: order.is_descending,
            nulls_first: order.nulls_first,
        }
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
