//! The native steps of a plan, and how they are kept in PostgreSQL's custom paths and scans.
//!
//! | field of `CustomScan` | in a scan | in a step above |
//! | --- | --- | --- |
//! | `lefttree`, `righttree` | | the input; a join's probe side and build side |
//! | `custom_scan_tlist` | | what the step computes |
//! | `custom_exprs` | native conditions, and nothing | native conditions, and the step's parameters |
//! | `custom_private` | why no native step is above it | the [`Step`], over the input's columns |
//!
//! All of it is plain nodes, so a plan can be copied, cached and sent to parallel workers.

mod kind;

use pgcolumnar_engine::vector::Collation;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, CustomPath, CustomScan, List, NodeTag, Path, SortGroupClause};

pub use self::kind::{Conditions, StepKind, register_methods};
use super::expr::ordering;
use super::join::HashJoin;
use super::nodes::{Expression, expression_list, integer_list, integers, items, list_of};

/// What a step computes from its input.
pub enum Step {
    Aggregate(Grouping),
    TopN(TopN),
    Join(HashJoin),
}

/// Computes the keys, then the aggregates, then the `GROUPING()` calls.
#[derive(Default)]
pub struct Grouping {
    pub keys: Vec<Expression>,
    /// Calls of aggregates, and columns that the keys determine.
    pub aggregates: Vec<Expression>,
    /// Indexes into `keys`. Empty without grouping sets.
    pub sets: Vec<Vec<usize>>,
    /// The arguments of each `GROUPING()` call, as indexes into `keys`.
    pub grouping_calls: Vec<Vec<usize>>,
}

/// Passes on the first rows of its input, in order if it has keys.
pub struct TopN {
    pub keys: Vec<Expression>,
    /// One for each key.
    pub orders: Vec<*mut SortGroupClause>,
    /// If there are any, the count is a constant that holds for each group of these keys.
    pub groups: Vec<Expression>,
    pub offset: Expression,
    pub count: Expression,
    /// False if PostgreSQL's own nodes sort and cut the rows. The step then only drops rows that they would drop.
    pub is_final: bool,
}

pub struct Order {
    pub collation: Collation,
    pub is_descending: bool,
    pub nulls_first: bool,
}

impl TopN {
    /// `None` if the engine cannot sort so.
    pub fn order(&self, key_index: usize) -> Option<Order> {
        // SAFETY: the clauses are those of the query.
        let (key, clause) = (self.keys[key_index], unsafe { &*self.orders[key_index] });
        let order = ordering(key.type_oid(), clause.sortop, key.collation())?;
        Some(Order {
            collation: order.collation,
            is_descending: order.descending,
            nulls_first: clause.nulls_first,
        })
    }
}

impl Step {
    fn kind(&self) -> StepKind {
        match self {
            Self::Aggregate(_) => StepKind::Aggregate,
            Self::TopN(_) => StepKind::TopN,
            Self::Join(_) => StepKind::Join,
        }
    }

    fn to_list(&self) -> *mut List {
        let index_lists = |lists: &[Vec<usize>]| list_of(lists.iter().map(|list| integer_list(list)));
        match self {
            Self::Join(join) => join.to_list(),
            Self::Aggregate(grouping) => list_of([
                expression_list(&grouping.keys),
                expression_list(&grouping.aggregates),
                index_lists(&grouping.sets),
                index_lists(&grouping.grouping_calls),
            ]),
            Self::TopN(top) => list_of([
                expression_list(&top.keys),
                list_of(top.orders.iter().copied()),
                expression_list(&[top.offset, top.count]),
                integer_list(&[top.is_final.into()]),
                expression_list(&top.groups),
            ]),
        }
    }

    /// # Safety
    /// `to_list` made `list` of a step of this kind.
    unsafe fn from_list(kind: StepKind, list: *mut List) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            if kind == StepKind::Join {
                return Self::Join(HashJoin::from_list(list));
            }
            let fields = items::<List>(list);
            let keys = Expression::all(fields[0]).to_vec();
            let index_lists = |lists| items::<List>(lists).iter().map(|&list| integers(list)).collect();
            if kind == StepKind::Aggregate {
                let aggregates = Expression::all(fields[1]).to_vec();
                let (sets, grouping_calls) = (index_lists(fields[2]), index_lists(fields[3]));
                return Self::Aggregate(Grouping { keys, aggregates, sets, grouping_calls });
            }
            let (orders, bounds) = (items(fields[1]).to_vec(), Expression::all(fields[2]));
            Self::TopN(TopN {
                keys,
                orders,
                groups: Expression::all(fields[4]).to_vec(),
                offset: bounds[0],
                count: bounds[1],
                is_final: integers(fields[3]) == [1],
            })
        }
    }

    /// `None` for a scan and for PostgreSQL's own plans.
    ///
    /// # Safety
    /// `plan` is valid.
    pub unsafe fn of_plan(plan: *const pg_sys::Plan) -> Option<Self> {
        // SAFETY: `plan_step` made the plan.
        unsafe {
            let kind = StepKind::of_plan(plan).filter(|&kind| kind != StepKind::Scan)?;
            Some(Self::from_list(kind, (*plan.cast::<CustomScan>()).custom_private))
        }
    }

    /// A path that computes `outputs` from `inputs`, filters them by `conditions` and projects `target`.
    ///
    /// # Safety
    /// The pointers are valid, and `inputs` have every column that the step reads.
    pub unsafe fn new_path<'a>(
        &self,
        rel: *mut pg_sys::RelOptInfo,
        target: *mut pg_sys::PathTarget,
        inputs: &[*mut Path],
        outputs: &[Expression],
        conditions: &[Expression],
    ) -> &'a mut Path {
        // SAFETY: by the caller's promise.
        unsafe {
            let path = self.kind().new_path(rel, target);
            path.path.parallel_safe &= inputs.iter().all(|&input| (*input).parallel_safe);
            path.custom_paths = list_of(inputs.iter().copied());
            path.custom_private =
                list_of([self.to_list(), expression_list(outputs), expression_list(conditions)]);
            &mut path.path
        }
    }

    pub fn expressions(&self) -> Expression {
        Expression::list(&match self {
            Self::Aggregate(grouping) => [&grouping.keys[..], &grouping.aggregates[..]].concat(),
            Self::TopN(top) => [&top.keys[..], &top.groups, &[top.offset, top.count]].concat(),
            Self::Join(join) => join.expressions(),
        })
    }

    /// Makes the step read the output columns of its inputs.
    fn bind(&mut self, plans: &[Vec<Expression>]) {
        let inputs = &plans[0];
        let bind = |expressions: &mut Vec<Expression>| {
            for expression in expressions {
                *expression = expression.replace(&mut |part| {
                    let index = inputs.iter().position(|&input| input == part)?;
                    (part.tag() != NodeTag::T_Const).then(|| part.as_input(index as i16 + 1))
                });
            }
        };
        match self {
            Self::Aggregate(grouping) => {
                bind(&mut grouping.keys);
                bind(&mut grouping.aggregates);
            }
            Self::TopN(top) => {
                bind(&mut top.keys);
                bind(&mut top.groups);
            }
            Self::Join(join) => join.bind(inputs, &plans[1]),
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn plan_step(
    root: *mut pg_sys::PlannerInfo,
    _rel: *mut pg_sys::RelOptInfo,
    path: *mut CustomPath,
    targets: *mut List,
    _clauses: *mut List,
    inputs: *mut List,
) -> *mut pg_sys::Plan {
    // SAFETY: `Step::new_path` made the path, and the planner made the plans of its inputs.
    unsafe {
        let kind = StepKind::of_path(path.cast()).expect("the path is a native step");
        let (fields, inputs) = (items::<List>((*path).custom_private), items::<pg_sys::Plan>(inputs));
        let mut step = Step::from_list(kind, fields[0]);
        step.bind(
            &inputs.iter().map(|&input| Expression::of_targets((*input).targetlist)).collect::<Vec<_>>(),
        );
        let expressions = step.expressions();

        let conditions = Expression::all(fields[2]);
        // A condition on an outer row is left out of the engine's result, so that rescans can reuse that.
        let is_native = |condition: &&Expression| {
            condition.fusion_obstacle().is_none()
                && ((*root).query_level == 1 || condition.parameters().is_empty())
        };
        let native_count = conditions.iter().take_while(is_native).count();
        let (native, residual) = conditions.split_at(native_count);
        let plan = kind.new_plan(
            &*path,
            targets,
            &Conditions { native: native.to_vec(), residual: residual.to_vec() },
        );
        plan.scan.plan.lefttree = inputs[0];
        plan.scan.plan.righttree = inputs.get(1).copied().unwrap_or_default();
        plan.custom_private = step.to_list();
        let outputs = Expression::all(fields[1]).iter().zip(1..);
        plan.custom_scan_tlist = list_of(outputs.map(|(output, number)| {
            pg_sys::makeTargetEntry(output.as_ptr(), number, std::ptr::null_mut(), false)
        }));

        // PostgreSQL does not look into `custom_private`, so tell it which functions and parameters are
        // there.
        pg_sys::extract_query_dependencies_walker(expressions.as_ptr(), root);

        plan.custom_exprs =
            pg_sys::lappend(plan.custom_exprs, expression_list(&expressions.parameters()).cast());
        &mut plan.scan.plan
    }
}
