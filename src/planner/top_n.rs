//! Native paths for ORDER BY with LIMIT, and for LIMIT above a grouping.

use pgrx::pg_sys::{self, Path, PlannerInfo, RelOptInfo, SortGroupClause, UpperRelationKind};

use super::cost;
use super::input::{Feed, Input};
use super::nodes::{Expression, items};
use super::step::{Step, TopN};

/// What a top-N may keep even under a small `work_mem`: it has no spill file to fall back on.
const LEAST_MEMORY_BYTES: f64 = (16 << 20) as f64;
const ROW_OVERHEAD_BYTES: f64 = 32.0;

/// Whether a top-N can hold so many rows of about `width` bytes.
pub fn fits_in_memory(row_count: f64, width: i32) -> bool {
    row_count * (f64::from(width) + ROW_OVERHEAD_BYTES)
        <= (crate::budget::work_mem_bytes() as f64).max(LEAST_MEMORY_BYTES)
}

/// Whether the query returns just the first rows of its sort. Row locks can skip rows, and sets add some.
pub fn has_limit(root: &PlannerInfo) -> bool {
    // SAFETY: the planner's state has its query.
    let query = unsafe { &*root.parse };
    !query.limitCount.is_null()
        && query.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES
        && query.commandType == pg_sys::CmdType::CMD_SELECT
        && query.rowMarks.is_null()
        && query.setOperations.is_null()
        && !query.hasTargetSRFs
}

/// # Safety
/// `output` is the ordered relation above `input`, in a query that [`has_limit`].
pub unsafe fn add_sorted_path(input: Input, output: *mut RelOptInfo) -> Result<(), String> {
    // SAFETY: by the caller's promise.
    unsafe {
        let root = &*input.root;
        if root.sort_pathkeys.is_null() || !pg_sys::enable_sort {
            return Ok(());
        }
        let orders = items::<SortGroupClause>((*root.parse).sortClause).to_vec();
        let key = |&order| Expression::new(pg_sys::get_sortgroupclause_expr(order, root.processed_tlist));
        let keys: Vec<_> = orders.iter().map(key).collect();
        let top = new_step(root, keys, orders);
        if (0..top.keys.len()).any(|index| top.order(index).is_none()) {
            return Err("the type, operator or collation of a key is sorted by PostgreSQL".to_owned());
        }
        if top.is_final {
            let last =
                pg_sys::fetch_upper_rel(input.root, UpperRelationKind::UPPERREL_FINAL, std::ptr::null_mut());
            let path = new_path(&input, output, top)?;
            (path.parent, path.pathkeys) = (last, root.sort_pathkeys);
            pg_sys::add_path(last, path);
        } else {
            let path = new_path(&input, output, top)?;
            cost::add_preferred_path(
                output,
                pg_sys::create_sort_path(input.root, output, path, root.sort_pathkeys, -1.0).cast(),
            );
        }
        Ok(())
    }
}

/// A grouping that knows of the limit need not form the other groups.
///
/// # Safety
/// `output` is the final relation of `root`, above `rel`.
pub unsafe fn add_unsorted_path(root: *mut PlannerInfo, rel: *mut RelOptInfo, output: *mut RelOptInfo) {
    // SAFETY: by the caller's promise.
    unsafe {
        if has_limit(&*root)
            && (*(*root).parse).sortClause.is_null()
            && (*rel).reloptkind == pg_sys::RelOptKind::RELOPT_UPPER_REL
            && let Some(input) = Input::find(root, rel)
            && let top @ TopN { is_final: true, .. } = new_step(&*root, Vec::new(), Vec::new())
            && let Ok(path) = new_path(&input, output, top)
        {
            cost::add_preferred_path(output, path);
        }
    }
}

fn new_step(root: &PlannerInfo, keys: Vec<Expression>, orders: Vec<*mut SortGroupClause>) -> TopN {
    // SAFETY: the planner's state has its query, whose limits are planned expressions.
    let (offset, count) =
        unsafe { (Expression::new((*root.parse).limitOffset), Expression::new((*root.parse).limitCount)) };
    let is_final = constant_bounds(offset, count).is_some();
    TopN { keys, orders, groups: Vec::new(), offset, count, is_final }
}

/// PostgreSQL's Limit deals with the odd cases: no limit, no rows, and the errors for negative numbers.
fn constant_bounds(offset: Expression, count: Expression) -> Option<(f64, f64)> {
    let value = |bound: Expression| Some(bound.as_integer()? as f64);
    let (offset, count) = (offset.non_null().map_or(Some(0.0), value)?, value(count)?);
    (offset >= 0.0 && count > 0.0).then_some((offset, count))
}

/// # Safety
/// `rel` is an upper relation above `input`.
unsafe fn new_path<'a>(input: &Input, rel: *mut RelOptInfo, top: TopN) -> Result<&'a mut Path, String> {
    // SAFETY: by the caller's promise.
    unsafe {
        let target = (*input.root).upper_targets[UpperRelationKind::UPPERREL_FINAL as usize];
        let results = Expression::all((*target).exprs);
        // The result list is computed only for the rows that remain, as it is above an index scan.
        if Expression::list(results).is_volatile() {
            return Err("a function is volatile".to_owned());
        }
        Expression::list(&[Expression::list(&top.keys), top.offset, top.count])
            .fusion_obstacle()
            .map_or(Ok(()), Err)?;
        let Feed { path: below, columns, rows, cost } = input.feed(results)?;

        // PostgreSQL guesses a tenth of the rows for a limit that it does not know.
        let (offset, count) = constant_bounds(top.offset, top.count).unwrap_or((0.0, rows / 10.0));
        if top.is_final && !fits_in_memory(offset + count, (*(*below).pathtarget).width) {
            return Err("the limit is too large for work_mem".to_owned());
        }
        let kept_rows = rows.min(offset + count);
        let row_cost =
            cost::kernels(top.keys.len()) + if input.is_step() { 0.0 } else { cost::evaluate(&top.keys) };
        let sort_cost = if top.keys.is_empty() { 0.0 } else { cost::sort(kept_rows) };
        let is_parallel_safe =
            pg_sys::is_parallel_safe(input.root, Expression::list(&[top.offset, top.count]).as_ptr());

        let path = Step::TopN(top).new_path(rel, target, &[below], &columns, &[]);
        path.parallel_safe &= is_parallel_safe;
        path.rows = pg_sys::clamp_row_est(kept_rows - offset);
        path.startup_cost = cost + rows * row_cost + sort_cost + (*target).cost.startup;
        path.total_cost = path.startup_cost + path.rows * (cost::hand_over() + (*target).cost.per_tuple);
        Ok(path)
    }
}
