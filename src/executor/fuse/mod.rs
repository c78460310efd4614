//! Turns a tree of PostgreSQL's plan nodes into one plan of the engine.
//!
//! Native steps are fused, and so are the nodes that PostgreSQL puts between them: Append, Result and
//! Subquery Scan; and the Seq Scan of a heap. Any other node runs as usual, and its rows are the source of a scan.

mod grouping;
mod join;
mod tables;
mod tally;
mod top_n;

use pgcolumnar_engine::expr::{Expr, Operator};
use pgcolumnar_engine::vector::LogicalType;
use pgcolumnar_engine::{Plan, Scan};
use pgrx::pg_sys::{self, CustomScanState, NodeTag, PlanState};

pub use self::tally::{RowCount, Tally};
use super::callbacks::Shared;
use super::context::in_context;
use super::fallback::Fallback;
use super::host::Host;
use super::source::{PlanRows, Source};
use crate::compat;
use crate::planner::expr::{Role, logical_type, translate};
use crate::planner::nodes::Expression;
use crate::planner::step::{Conditions, Step, StepKind};

pub struct Fused {
    pub plan: Plan,
    pub host: Host,
    pub tallies: Vec<Tally>,
}

/// A plan that gives these attributes of the scan tuples of `state` that pass its native conditions.
///
/// # Safety
/// `state` is an initialized native step. It, and `shared` unless that is null, outlive the result.
pub unsafe fn fuse(state: *mut CustomScanState, columns: &[i16], shared: *const Shared) -> Fused {
    // SAFETY: by the caller's promise.
    unsafe {
        let node = PlanNode(state.cast());
        let mut fuser = Fuser {
            top: node,
            host: Host::new(Fallback::new(node.0)),
            tallies: Vec::new(),
            grouping_count: 0,
            join_count: 0,
        };
        fuser.host.wants_helpers = shared.is_null();
        let conditions = Conditions::of_plan(&*(*node.0).plan.cast()).native;
        let stream = match Step::of_plan((*node.0).plan) {
            None => fuser.scan(&[node], columns, &conditions, shared.as_ref()),
            Some(step) => {
                let stream = fuser.step(node, &step);
                fuser.filter(stream, &conditions)
            }
        };
        let expressions = columns.iter().map(|&number| stream.column(number)).collect();
        Fused { plan: stream.project(expressions).plan, host: fuser.host, tallies: fuser.tallies }
    }
}

/// An initialized node of the running plan.
#[derive(Clone, Copy)]
struct PlanNode(*mut PlanState);

impl PlanNode {
    fn state<'a>(self) -> &'a PlanState {
        // SAFETY: by the type's invariant.
        unsafe { &*self.0 }
    }

    fn plan<'a>(self) -> &'a pg_sys::Plan {
        // SAFETY: by the type's invariant.
        unsafe { &*self.state().plan }
    }

    fn kind(self) -> Option<StepKind> {
        // SAFETY: by the type's invariant.
        unsafe { StepKind::of_plan(self.state().plan) }
    }

    fn input(self) -> Option<Self> {
        (!self.state().lefttree.is_null()).then_some(Self(self.state().lefttree))
    }

    fn targets(self) -> Vec<Expression> {
        // SAFETY: by the type's invariant.
        unsafe { Expression::of_targets(self.plan().targetlist) }
    }

    fn target_types(self) -> Vec<LogicalType> {
        self.targets().iter().map(|target| logical_type(target.type_oid(), target.typmod())).collect()
    }

    fn conditions(self) -> Vec<Expression> {
        // SAFETY: by the type's invariant, and a native step is a custom scan.
        unsafe {
            match self.kind() {
                Some(_) => Conditions::of_plan(&*self.state().plan.cast()).all(),
                None => Expression::all(self.plan().qual).to_vec(),
            }
        }
    }

    /// Its targets and its conditions.
    fn expressions(self) -> Expression {
        Expression::list(&[Expression::list(&self.targets()), Expression::list(&self.conditions())])
    }

    fn is_fusable(self) -> bool {
        // SAFETY: the tag tells the type.
        let is_async = self.state().type_ == NodeTag::T_AppendState
            && compat::planner::has_async_members(unsafe { &*self.0.cast() });
        !self.plan().parallel_aware && !is_async && self.expressions().fusion_obstacle().is_none()
    }

    /// Does the rescan that `ExecProcNode` would, were it called.
    fn catch_up(self) {
        if !self.state().chgParam.is_null() {
            // SAFETY: by the type's invariant. A plan runs in its query's memory.
            unsafe { in_context((*self.state().state).es_query_cxt, || pg_sys::ExecReScan(self.0)) };
        }
    }
}

/// A plan of the engine, and what is known of its output.
struct Stream {
    plan: Plan,
    types: Vec<LogicalType>,
    /// The attribute number by which the expressions above refer to each column. Ascending.
    numbers: Vec<i16>,
    rows: RowCount,
    /// From the sizes of the tables, since the planner's estimates for conditions can be far too low.
    most_rows: f64,
}

impl Stream {
    fn new(plan: Plan, rows: RowCount, most_rows: f64) -> Self {
        let types = plan.column_types();
        Self { numbers: (1..=types.len() as i16).collect(), plan, types, rows, most_rows }
    }

    fn column(&self, number: i16) -> Expr {
        let index = self.numbers.binary_search(&number).expect("a plan reads only columns of its input");
        Expr::column(index, self.types[index])
    }

    fn project(self, expressions: Vec<Expr>) -> Self {
        let is_same = expressions.iter().map(Expr::as_column).eq((0..self.types.len()).map(Some));
        let plan =
            if is_same { self.plan } else { Plan::Project { input: Box::new(self.plan), expressions } };
        Self::new(plan, self.rows, self.most_rows)
    }
}

/// The same values under a type that differs at most in what it says of a `numeric`'s scale.
fn retyped(value: Expr, ty: LogicalType) -> Expr {
    if value.ty == ty { value } else { Expr { ty, op: Operator::Coalesce, args: vec![value] } }
}

struct Fuser {
    top: PlanNode,
    host: Host,
    tallies: Vec<Tally>,
    grouping_count: usize,
    join_count: usize,
}

impl Fuser {
    fn translate(&self, expression: Expression, input: &Stream) -> Expr {
        self.translate_as(Role::Value, expression, input)
    }

    fn translate_as(&self, role: Role, expression: Expression, input: &Stream) -> Expr {
        // SAFETY: the expression is of the running plan, and has no fusion obstacle.
        unsafe {
            translate(expression.as_ptr(), role, &self.host.fallback, &mut |var| input.column(var.varattno))
        }
    }

    fn translate_all(&self, expressions: &[Expression], input: &Stream) -> Vec<Expr> {
        expressions.iter().map(|&expression| self.translate(expression, input)).collect()
    }

    fn filter(&self, mut stream: Stream, conditions: &[Expression]) -> Stream {
        if !conditions.is_empty() {
            let conditions = self.translate_all(conditions, &stream);
            stream.plan = Plan::Filter { input: Box::new(stream.plan), conditions };
        }
        stream
    }

    fn project(&self, stream: Stream, targets: &[Expression]) -> Stream {
        let expressions = self.translate_all(targets, &stream);
        stream.project(expressions)
    }

    /// The rows that `node` would return.
    fn output_of(&mut self, node: PlanNode) -> Stream {
        // SAFETY: takes no argument.
        unsafe { pg_sys::check_stack_depth() };
        node.catch_up();
        if !node.is_fusable() {
            return self.rows_of(node);
        }
        // SAFETY: each node is cast to the type that its tag names.
        let (step, tag) = unsafe { (Step::of_plan(node.state().plan), node.state().type_) };
        let stream = match (step, tag, node.input()) {
            _ if node.kind() == Some(StepKind::Scan) => return self.tables(&[node]),
            (Some(step), ..) => self.step(node, &step),
            (_, NodeTag::T_SeqScanState, _) => return self.heap(node),
            (_, NodeTag::T_AppendState, _) => self.append(node),
            (_, NodeTag::T_SubqueryScanState, _) => {
                // SAFETY: the tag tells the type.
                self.output_of(PlanNode(unsafe { (*node.0.cast::<pg_sys::SubqueryScanState>()).subplan }))
            }
            (_, NodeTag::T_ResultState, Some(input)) => {
                // SAFETY: the tag tells the type. The condition reads no column.
                let is_open = unsafe {
                    pg_sys::ExecQual(
                        (*node.0.cast::<pg_sys::ResultState>()).resconstantqual,
                        node.state().ps_ExprContext,
                    )
                };
                if is_open {
                    self.output_of(input)
                } else {
                    self.source(Source::Empty, input.target_types(), 0.0)
                }
            }
            _ => return self.rows_of(node),
        };
        let stream = self.project(self.filter(stream, &node.conditions()), &node.targets());
        self.tally(node, None, &stream);
        stream
    }

    /// What the step computes, before its conditions and projection.
    fn step(&mut self, node: PlanNode, step: &Step) -> Stream {
        let below = node.input().expect("a step has an input");
        let input = self.output_of(below);
        match step {
            Step::Aggregate(grouping) => self.grouping(grouping, input, below.plan().plan_width),
            Step::TopN(top) => self.top_n(top, input, below.plan().plan_width),
            Step::Join(join) => self.join(node, join, input),
        }
    }

    fn rows_of(&mut self, node: PlanNode) -> Stream {
        // SAFETY: the node outlives the run.
        let rows = unsafe { PlanRows::new(node.0) };
        self.source(Source::Plan(rows), node.target_types(), node.plan().plan_rows)
    }

    fn source(&mut self, source: Source, columns: Vec<LogicalType>, most_rows: f64) -> Stream {
        let id = self.host.sources.len();
        self.host.sources.push(source);
        Stream::new(Plan::Scan(Scan { id, columns, conditions: Vec::new() }), RowCount::Scan(id), most_rows)
    }

    /// Whether EXPLAIN ANALYZE is watching.
    fn is_instrumented(&self) -> bool {
        !self.top.state().instrument.is_null()
    }

    fn tally(&mut self, node: PlanNode, scan_id: Option<usize>, output: &Stream) {
        if self.is_instrumented() {
            self.tallies.push(Tally { state: node.0, scan_id, rows: output.rows.clone() });
        }
    }
}
