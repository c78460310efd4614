//! Fuses a join.

use pgcolumnar_engine::expr::Expr;
use pgcolumnar_engine::{Join, JoinKey, Plan};
use pgrx::pg_sys;

use super::tally::RowCount;
use super::{Fuser, PlanNode, Stream};
use crate::compat::join::relation_number;
use crate::planner::expr::{Role, translate};
use crate::planner::join::HashJoin;
use crate::planner::nodes::Expression;

/// What a row takes in a join's table besides its values.
const ROW_OVERHEAD_BYTES: f64 = 32.0;
/// Joins get half of the budget, a row is held twice while a table is made, and widths are only averages.
const MEMORY_MARGIN: f64 = 5.0;

impl Fuser {
    pub(super) fn join(&mut self, node: PlanNode, join: &HashJoin, probe: Stream) -> Stream {
        let inner = PlanNode(node.state().righttree);
        let build = self.output_of(inner);
        let over = |expression: Expression, build_start: usize| {
            let mut resolve = |var: &pg_sys::Var| {
                let index = var.varattno as usize - 1;
                if relation_number(var) == i64::from(pg_sys::INNER_VAR) {
                    Expr::column(build_start + index, build.types[index])
                } else {
                    Expr::column(index, probe.types[index])
                }
            };
            // SAFETY: the expression is of the running plan, and has no fusion obstacle.
            unsafe { translate(expression.as_ptr(), Role::Value, &self.host.fallback, &mut resolve) }
        };
        let over_both = |expressions: &[Expression]| -> Vec<Expr> {
            expressions.iter().map(|&expression| over(expression, probe.types.len())).collect()
        };
        let keys = join
            .keys
            .iter()
            .map(|&[probe, build]| JoinKey { probe: over(probe, 0), build: over(build, 0) })
            .collect();
        let (conditions, outputs) = (over_both(&join.conditions), over_both(&join.outputs));

        let row_bytes = f64::from(inner.plan().plan_width) + ROW_OVERHEAD_BYTES;
        let wanted_bytes = build.most_rows * row_bytes * MEMORY_MARGIN;
        self.host.join_memory_bytes = self.host.join_memory_bytes.saturating_add(wanted_bytes as usize);
        let most_rows = probe.most_rows.max(build.most_rows).max(node.plan().plan_rows);
        let id = self.join_count;
        self.join_count += 1;
        let (probe, build) = (Box::new(probe.plan), Box::new(build.plan));
        let plan = Plan::Join(Join { id, kind: join.kind, probe, build, keys, conditions });
        let stream = Stream::new(plan, RowCount::Join(id), most_rows).project(outputs);
        if node.0 == self.top.0 {
            self.tally(node, None, &stream);
        }
        stream
    }
}
