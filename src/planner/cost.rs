//! What native work costs, in PostgreSQL's units.

use pgrx::pg_sys::{self, NodeTag, Path};

use super::nodes::{Expression, items, list_of};
use super::step::StepKind;
use crate::api::settings::SCAN_SETUP_COST;

/// A kernel takes about a nanosecond for a value, where PostgreSQL's interpreter takes twenty or more.
const KERNEL_SHARE: f64 = 0.05;
/// A page is copied, not searched for tuples, and a column's pages are adjacent.
const PAGE_SHARE: f64 = 0.1;

/// Taking the needed columns from a heap's pages, as a share of what a Seq Scan of them costs.
const HEAP_SHARE: f64 = 0.2;
/// The margin within which PostgreSQL takes two costs for equal.
pub const FUZZ: f64 = 1.01;

fn operator_cost() -> f64 {
    // SAFETY: settings are only read and written on the backend thread.
    unsafe { pg_sys::cpu_operator_cost }
}

fn tuple_cost() -> f64 {
    // SAFETY: settings are only read and written on the backend thread.
    unsafe { pg_sys::cpu_tuple_cost }
}

pub fn setup() -> f64 {
    SCAN_SETUP_COST.get()
}

/// Whether a table of so many rows is large enough for the columnar scan.
pub fn repays_setup(row_count: f64) -> bool {
    row_count * tuple_cost() >= setup()
}

/// Reading `column_count` of a table's columns, before any is decoded.
pub fn read(rel: &pg_sys::RelOptInfo, column_count: usize) -> f64 {
    let share = (column_count as f64 / f64::from(rel.max_attr.max(1))).min(1.0);
    // SAFETY: settings are only read and written on the backend thread.
    let page_cost = unsafe { pg_sys::seq_page_cost };
    f64::from(rel.pages) * share * PAGE_SHARE * page_cost + rel.tuples.max(0.0) * kernels(1)
}

/// Simple native operations on one row.
pub fn kernels(count: usize) -> f64 {
    natively(count as f64 * operator_cost())
}

/// What kernels take for work that costs PostgreSQL `cost`.
pub fn natively(cost: f64) -> f64 {
    cost * KERNEL_SHARE
}

/// Decoding one row. However wide, it costs less than a Seq Scan, which decodes the same columns.
pub fn decode(column_count: usize) -> f64 {
    kernels(column_count).min(0.4 * tuple_cost())
}

/// Evaluating expressions for one row of a native plan.
pub fn evaluate(expressions: &[Expression]) -> f64 {
    let cost = |expression: &Expression| match expression.tag() {
        NodeTag::T_Var | NodeTag::T_Const => 0.0,
        _ if expression.obstacle().is_none() => natively(expression.cost()),
        _ => expression.cost(),
    };
    expressions.iter().map(cost).sum()
}

/// Passing one row from the engine to PostgreSQL, or the other way.
pub fn hand_over() -> f64 {
    0.5 * tuple_cost()
}

/// Running one of PostgreSQL's paths and passing its rows to the engine.
pub fn feed(path: &Path) -> f64 {
    path.total_cost + path.rows * hand_over()
}

/// Reading a heap table for the engine, in place of a Seq Scan with this path.
pub fn heap_feed(path: &Path) -> f64 {
    path.total_cost * HEAP_SHARE
}

/// Putting the rows that a top-N kept in order.
pub fn sort(row_count: f64) -> f64 {
    operator_cost() * row_count * row_count.max(2.0).log2()
}

/// Adds a native path in place of the paths that cost about the same or more, whatever their order. Costs
/// come close when few rows are expected, and if that is wrong, the native path is by far the better one.
///
/// # Safety
/// `path` is a path of the upper relation `rel`.
pub unsafe fn add_preferred_path(rel: *mut pg_sys::RelOptInfo, path: *mut Path) {
    // SAFETY: by the caller's promise.
    unsafe {
        let is_better = |&rival: &*mut Path| {
            (*rival).total_cost * FUZZ < (*path).total_cost
                || (*rel).consider_startup && (*rival).startup_cost * FUZZ < (*path).startup_cost
        };
        (*rel).pathlist = list_of(items((*rel).pathlist).iter().copied().filter(is_better));
        pg_sys::add_path(rel, path);
    }
}

/// Keeps native work from counting towards `jit_above_cost`, since none of it can be compiled. It is done
/// last, and only to the winning path, so that it changes no choice.
///
/// # Safety
/// `rel` is the final relation of `root`.
pub unsafe fn discount_for_jit(root: &pg_sys::PlannerInfo, rel: &pg_sys::RelOptInfo) {
    // SAFETY: paths are valid, and each is cast to the type that its tag names.
    unsafe {
        let Some(&best) = items::<Path>(rel.pathlist).first() else { return };
        let threshold = pg_sys::jit_above_cost;
        if !root.parent_root.is_null() || threshold <= 0.0 {
            return;
        }
        // PostgreSQL adds their costs afterwards.
        let init_plans = items::<pg_sys::SubPlan>(root.init_plans);
        let added_cost =
            || init_plans.iter().map(|&plan| (*plan).startup_cost + (*plan).per_call_cost).sum::<f64>();
        if (*best).total_cost + added_cost() <= threshold {
            return;
        }
        for &init_plan in init_plans {
            let plan = items::<pg_sys::Plan>((*root.glob).subplans)[(*init_plan).plan_id as usize - 1];
            if StepKind::of_plan(plan).is_some_and(|kind| kind != StepKind::Scan) {
                ((*init_plan).startup_cost, (*init_plan).per_call_cost) =
                    ((*plan).plan_rows * hand_over(), 0.0);
            }
        }
        // Rounding must not lift the sum over the threshold again.
        let threshold = if init_plans.is_empty() { threshold } else { (threshold - added_cost()).floor() };
        let mut path = best;
        let native_cost = loop {
            path = match (*path).type_ {
                NodeTag::T_LimitPath => (*path.cast::<pg_sys::LimitPath>()).subpath,
                NodeTag::T_SortPath => (*path.cast::<pg_sys::SortPath>()).subpath,
                NodeTag::T_ProjectionPath => (*path.cast::<pg_sys::ProjectionPath>()).subpath,
                NodeTag::T_AggPath => (*path.cast::<pg_sys::AggPath>()).subpath,
                NodeTag::T_WindowAggPath => (*path.cast::<pg_sys::WindowAggPath>()).subpath,
                NodeTag::T_SubqueryScanPath => (*path.cast::<pg_sys::SubqueryScanPath>()).subpath,
                _ if StepKind::of_path(path) == Some(StepKind::Join) => {
                    break (*path).total_cost - (*path).rows * hand_over();
                }
                _ if StepKind::of_path(path).is_some_and(|kind| kind != StepKind::Scan) => {
                    break (*path).startup_cost;
                }
                _ => return,
            };
        };
        if (*best).total_cost - native_cost < threshold {
            (*best).total_cost = (*best).total_cost.min(threshold);
            (*best).startup_cost = (*best).startup_cost.min(threshold);
        }
    }
}
