//! Native paths for aggregates, GROUP BY, HAVING and DISTINCT.

use pgrx::pg_sys::{self, List, NodeTag, Path, RelOptInfo, SortGroupClause, UpperRelationKind};

use super::aggregate_call::{AggregateCall, is_sorted};
use super::cost;
use super::expr::can_group;
use super::input::Input;
use super::nodes::{Expression, integers, items};
use super::step::{Grouping, Step};
use crate::{budget, compat};

/// A vector holds less than 4 GB, and widths are estimates.
const MOST_LIST_BYTES: usize = 2 << 30;

/// The keys that a GROUP BY or DISTINCT clause names, as the query's output refers to them.
struct Keys {
    expressions: Vec<Expression>,
    references: Vec<usize>,
}

impl Keys {
    /// # Safety
    /// `clauses` is a list of `SortGroupClause` of the query that `root` plans.
    unsafe fn of(root: &pg_sys::PlannerInfo, clauses: *mut List) -> Result<Self, String> {
        let mut keys = Self { expressions: Vec::new(), references: Vec::new() };
        // SAFETY: by the caller's promise.
        unsafe {
            for &clause in items::<SortGroupClause>(clauses) {
                let key = Expression::new(pg_sys::get_sortgroupclause_expr(clause, root.processed_tlist));
                if !can_group(key.type_oid(), (*clause).eqop, key.collation()) {
                    return Err("the type or collation of a key is grouped by PostgreSQL".to_owned());
                }
                keys.expressions.push(key);
                keys.references.push((*clause).tleSortGroupRef as usize);
            }
            if !pg_sys::enable_hashagg && !keys.expressions.is_empty() {
                return Err("enable_hashagg is off".to_owned());
            }
        }
        Ok(keys)
    }

    /// # Safety
    /// `references` is a list of integers.
    unsafe fn indexes(&self, references: *mut List) -> Result<Vec<usize>, String> {
        // SAFETY: by the caller's promise.
        let references = unsafe { integers(references) };
        let index = |reference| self.references.iter().position(|known| known == reference);
        references
            .iter()
            .map(index)
            .collect::<Option<_>>()
            .ok_or_else(|| "a grouping set has an unknown key".to_owned())
    }
}

/// # Safety
/// `output` is the grouped relation above `input`.
pub unsafe fn add_group_path(
    input: Input,
    output: *mut RelOptInfo,
    extra: &pg_sys::GroupPathExtraData,
) -> Result<(), String> {
    // SAFETY: by the caller's promise. By now the grouping sets are expanded into lists of references.
    unsafe {
        let (root, target) = (&*input.root, (*output).reltarget);
        let keys = Keys::of(root, (*root.parse).groupClause)?;
        // In the order in which PostgreSQL would evaluate them, since one may guard another.
        let mut conditions = Expression::all(extra.havingQual.cast()).to_vec();
        conditions.sort_by(|left, right| left.cost().total_cmp(&right.cost()));

        let results = Expression::list(&[Expression::new((*target).exprs), Expression::list(&conditions)]);
        let (aggregates, grouping_calls) = find_aggregates(results, &keys.expressions);
        let sets = items::<List>((*root.parse).groupingSets);
        // PostgreSQL would copy such a key into the output rather than take it from the step, NULL or not.
        if !sets.is_empty() && keys.expressions.iter().any(|key| key.tag() == NodeTag::T_Const) {
            return Err("a key of a grouping set is constant".to_owned());
        }
        let outputs = [&keys.expressions[..], &aggregates[..], &grouping_calls[..]].concat();
        let below =
            |key: &Expression| Expression::new(compat::planner::key_below_grouping(root, key.as_ptr()));
        let grouped: Vec<_> = keys.expressions.iter().map(below).collect();
        // It would also take the first of two equal keys for both, although a set may hold only one.
        if !sets.is_empty() && grouped.iter().enumerate().any(|(index, key)| grouped[..index].contains(key)) {
            return Err("two keys of grouping sets are the same".to_owned());
        }
        let arguments = |call: &Expression| keys.indexes((*call.as_ptr::<pg_sys::GroupingFunc>()).refs);
        let grouping = Grouping {
            keys: grouped,
            aggregates,
            sets: sets.iter().map(|&set| keys.indexes(set)).collect::<Result<_, _>>()?,
            grouping_calls: grouping_calls.iter().map(arguments).collect::<Result<_, _>>()?,
        };
        add_path(&input, output, target, grouping, &outputs, &conditions)
    }
}

/// # Safety
/// `output` is the distinct relation above `input`.
pub unsafe fn add_distinct_path(input: Input, output: *mut RelOptInfo) -> Result<(), String> {
    // SAFETY: by the caller's promise.
    unsafe {
        let (root, query) = (&*input.root, &*(*input.root).parse);
        if query.hasTargetSRFs {
            return Err("DISTINCT over a set-returning function runs in PostgreSQL".to_owned());
        }
        let keys = Keys::of(root, query.distinctClause)?.expressions;
        let target = root.upper_targets[UpperRelationKind::UPPERREL_DISTINCT as usize];
        // The target also has the keys of a GROUP BY below, even if the query does not return them.
        let aggregates: Vec<_> = Expression::all((*target).exprs)
            .iter()
            .copied()
            .filter(|column| !keys.contains(column))
            .collect();
        let outputs = [&keys[..], &aggregates[..]].concat();
        add_path(&input, output, target, Grouping { keys, aggregates, ..Grouping::default() }, &outputs, &[])
    }
}

/// What `results` need besides the keys: aggregates and dependent columns, and calls of `GROUPING()`.
fn find_aggregates(results: Expression, keys: &[Expression]) -> (Vec<Expression>, Vec<Expression>) {
    let (mut aggregates, mut grouping_calls) = (Vec::new(), Vec::new());
    results.visit(&mut |part| {
        let found = match part.tag() {
            _ if keys.contains(&part) => return false,
            NodeTag::T_Aggref | NodeTag::T_Var | NodeTag::T_PlaceHolderVar => &mut aggregates,
            NodeTag::T_GroupingFunc => &mut grouping_calls,
            _ => return true,
        };
        // Comparing numbers first keeps a long list of aggregates from taking quadratic time.
        let number = |node: &Expression| node.cast().map(compat::planner::aggregate_number);
        if !found.iter().any(|known| number(known) == number(&part) && *known == part) {
            found.push(part);
        }
        false
    });
    (aggregates, grouping_calls)
}

/// # Safety
/// `output` is an upper relation above `input` that has PostgreSQL's own paths.
unsafe fn add_path(
    input: &Input,
    output: *mut RelOptInfo,
    target: *mut pg_sys::PathTarget,
    grouping: Grouping,
    outputs: &[Expression],
    conditions: &[Expression],
) -> Result<(), String> {
    let mut needed = grouping.keys.clone();
    let calls: Vec<_> =
        grouping.aggregates.iter().map(|&call| AggregateCall::of(call)).collect::<Result<_, _>>()?;
    needed.extend(calls.iter().flat_map(AggregateCall::inputs));
    Expression::list(&needed).fusion_obstacle().map_or(Ok(()), Err)?;
    let feed = input.feed(&needed)?;
    // The values of one group cannot spill. All rows may be in one group, whatever the conditions' estimates.
    // SAFETY: a path has its relation and its target.
    let (most_rows, width) =
        unsafe { (feed.rows.max((*(*feed.path).parent).tuples), (*(*feed.path).pathtarget).width) };
    let list_bytes: f64 = calls.iter().map(|call| call.list_bytes(width)).sum();
    if list_bytes > 0.0 && most_rows * list_bytes > budget::memory_limit_bytes().min(MOST_LIST_BYTES) as f64 {
        return Err("the values that an aggregate keeps may not fit pgcolumnar.max_memory".to_owned());
    }
    // Collecting costs less than the sorts within an Aggregate node, which PostgreSQL leaves out of its costs.
    let has_sorts = grouping.aggregates.iter().filter_map(Expression::cast).any(is_sorted);
    let collected_count = calls.iter().filter(|call| call.is_collected() && !has_sorts).count();
    let collected_cost = 2.0 * cost::hand_over() * collected_count as f64;
    let operation_count = (2 * grouping.keys.len() + grouping.aggregates.len()) * grouping.sets.len().max(1);
    let row_cost = cost::kernels(operation_count)
        + collected_cost
        + if input.is_step() { 0.0 } else { cost::evaluate(&needed) };

    // SAFETY: by the caller's promise.
    unsafe {
        let Some(&model) = items::<Path>((*output).pathlist).first() else { return Ok(()) };
        let path = Step::Aggregate(grouping).new_path(output, target, &[feed.path], outputs, conditions);
        path.rows = (*model).rows;
        path.startup_cost = feed.cost + feed.rows * row_cost + (*target).cost.startup;
        path.total_cost = path.startup_cost + path.rows * (cost::hand_over() + (*target).cost.per_tuple);
        cost::add_preferred_path(output, path);
    }
    Ok(())
}
