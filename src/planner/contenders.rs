//! Spares PostgreSQL's sort the rows that `DISTINCT ON`, or a bound on `row_number()` or `rank()`, would drop.
//!
//! PostgreSQL's own node stays on top of the sort, so the step below it need not find all such rows.

use pgrx::pg_sys::{self, List, NodeTag, Path, RelOptInfo, SortGroupClause};

use super::cost;
use super::expr::{can_group, is_builtin};
use super::input::{Feed, Input};
use super::nodes::{Expression, allocated, expression_list, items};
use super::step::{Step, TopN};
use crate::compat::planner::{UniquePath, estimate_group_count, run_conditions};

/// A row that enters its group's list of best ranks moves all that it beats.
const MOST_ROWS_PER_GROUP: i64 = 100;
const ROW_NUMBER: u32 = 3100;
const RANK: u32 = 3101;

/// Which rows the node on top of the sort keeps.
struct Selection<'a> {
    groups: &'a [*mut SortGroupClause],
    /// The order within a group. Not empty.
    orders: Vec<*mut SortGroupClause>,
    count: Expression,
    /// The order that the node needs.
    pathkeys: *mut List,
}

/// # Safety
/// `output` is the distinct relation above `input`, in a query with `DISTINCT ON`.
pub unsafe fn add_distinct_on_path(input: Input, output: *mut RelOptInfo) -> Result<(), String> {
    // SAFETY: by the caller's promise, and the path is cast to the type that its tag names.
    unsafe {
        let query = &*(*input.root).parse;
        let groups = items::<SortGroupClause>(query.distinctClause);
        let is_key = |order: *mut SortGroupClause| {
            groups.iter().any(|&key| (*key).tleSortGroupRef == (*order).tleSortGroupRef)
        };
        let orders: Vec<_> =
            items(query.sortClause).iter().copied().filter(|&order| !is_key(order)).collect();
        if orders.is_empty() {
            return Err("DISTINCT ON has no further sort key".to_owned());
        }
        let Some(model) = find_path(output, NodeTag::T_Unique) else { return Ok(()) };
        let top = allocated(*model.cast::<UniquePath>());
        let selection =
            Selection { groups, orders, count: Expression::bigint(1), pathkeys: (*input.root).sort_pathkeys };
        add_path(&input, output, &mut top.path, &mut top.subpath, &selection)
    }
}

/// # Safety
/// `output` is the window relation above `input`.
pub unsafe fn add_window_path(input: Input, output: *mut RelOptInfo) -> Result<(), String> {
    // SAFETY: by the caller's promise, and the path is cast to the type that its tag names.
    unsafe {
        let Some(model) = find_path(output, NodeTag::T_WindowAgg) else { return Ok(()) };
        let top = allocated(*model.cast::<pg_sys::WindowAggPath>());
        let window = &*top.winclause;
        let count = Expression::all(run_conditions(top)).iter().find_map(|&condition| bound(condition));
        let (groups, orders) = (items(window.partitionClause), items(window.orderClause).to_vec());
        let (Some(count), [_, ..], [_, ..]) = (count, groups, &orders[..]) else { return Ok(()) };
        if !only_ranks((*input.root).processed_tlist, window) {
            return Ok(());
        }
        let selection = Selection { groups, orders, count, pathkeys: (*input.root).window_pathkeys };
        add_path(&input, output, &mut top.path, &mut top.subpath, &selection)
    }
}

/// # Safety
/// `rel` is valid.
unsafe fn find_path(rel: *mut RelOptInfo, plan_tag: NodeTag) -> Option<*mut Path> {
    // SAFETY: by the caller's promise.
    unsafe { items::<Path>((*rel).pathlist).iter().copied().find(|&path| (*path).pathtype == plan_tag) }
}

/// The constant of a run condition, which on a rising function can only be an upper bound.
fn bound(condition: Expression) -> Option<Expression> {
    let comparison = condition.cast::<pg_sys::OpExpr>().filter(|comparison| is_builtin(comparison.opno))?;
    // SAFETY: a field of a valid node.
    let sides = unsafe { Expression::all(comparison.args) };
    sides
        .iter()
        .copied()
        .find(|side| side.as_integer().is_some_and(|count| (1..=MOST_ROWS_PER_GROUP).contains(&count)))
}

/// Whether every window function is of this window, and looks at no row after the current one.
///
/// # Safety
/// `targets` is a list of target entries.
unsafe fn only_ranks(targets: *mut List, window: &pg_sys::WindowClause) -> bool {
    let is_rank = |call: &pg_sys::WindowFunc| {
        call.winref == window.winref && matches!(call.winfnoid.to_u32(), ROW_NUMBER | RANK)
    };
    // SAFETY: by the caller's promise.
    let results = Expression::list(&unsafe { Expression::of_targets(targets) });
    !results.contains(|part| part.cast().is_some_and(|call| !is_rank(call)))
}

/// Adds `top` with its sorted input replaced by a sort of the contenders.
///
/// # Safety
/// `top` is a copy of a path of `output`, which is above `input`, and `sorted` is its field for its input.
unsafe fn add_path(
    input: &Input,
    output: *mut RelOptInfo,
    top: &mut Path,
    sorted: &mut *mut Path,
    selection: &Selection<'_>,
) -> Result<(), String> {
    // SAFETY: by the caller's promise.
    unsafe {
        if selection.pathkeys.is_null() || !pg_sys::enable_sort {
            return Ok(());
        }
        let (root, old) = (input.root, &**sorted);
        let key = |clause| Expression::new(pg_sys::get_sortgroupclause_expr(clause, (*root).processed_tlist));
        let step = TopN {
            keys: selection.orders.iter().map(|&clause| key(clause)).collect(),
            orders: selection.orders.clone(),
            groups: selection.groups.iter().map(|&clause| key(clause)).collect(),
            offset: Expression::NONE,
            count: selection.count,
            is_final: false,
        };
        let is_groupable = |(key, &clause): (&Expression, &*mut SortGroupClause)| {
            can_group(key.type_oid(), (*clause).eqop, key.collation())
        };
        // The rank of a text is its first bytes, which too often tie.
        let has_ranks = step.order(0).is_some() && step.keys[0].collation() == pg_sys::InvalidOid;
        if !has_ranks || !step.groups.iter().zip(selection.groups).all(is_groupable) {
            return Err("the type or collation of a key is sorted by PostgreSQL".to_owned());
        }
        let (target, keys) = (old.pathtarget, [&step.groups[..], &step.keys[..1]].concat());
        let results = Expression::all((*target).exprs);
        Expression::list(results).fusion_obstacle().map_or(Ok(()), Err)?;
        let Feed { path: below, columns, rows, cost } = input.feed(results)?;
        let count = selection.count.as_integer().unwrap_or(1) as f64;
        let group_count = |keys: &[Expression]| estimate_group_count(root, expression_list(keys), rows);
        let tied_rows = rows / group_count(&keys);
        let kept_rows = rows.min(count.max(tied_rows) * group_count(&step.groups));

        let path = Step::TopN(step).new_path(output, target, &[below], &columns, &[]);
        let row_cost =
            cost::kernels(2 * keys.len()) + if input.is_step() { 0.0 } else { cost::evaluate(&keys) };
        path.rows = pg_sys::clamp_row_est(kept_rows);
        path.startup_cost = cost + rows * row_cost + (*target).cost.startup;
        path.total_cost = path.startup_cost + path.rows * (cost::hand_over() + (*target).cost.per_tuple);
        let sort = &mut (*pg_sys::create_sort_path(root, output, path, selection.pathkeys, -1.0)).path;
        top.total_cost = sort.total_cost + (top.total_cost - old.total_cost) * sort.rows / old.rows;
        (top.startup_cost, top.pathkeys) = (sort.startup_cost, sort.pathkeys);
        top.parallel_safe &= sort.parallel_safe;
        *sorted = sort;
        cost::add_preferred_path(output, top);
        Ok(())
    }
}
