//! Paths and plans for the scan of one columnar table.

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CustomPath, List, NodeTag, Path, PlannerInfo, RelOptInfo, RestrictInfo};

use super::join::native_equality;
use super::nodes::{Expression, expression_list, items, list_of};
use super::notes::{Notes, mark_native};
use super::step::{Conditions, StepKind};
use super::{cost, range_entry, with_relation};
use crate::api::settings::ENABLE_QUAL_PUSHDOWN;
use crate::files::fdw;
use crate::storage;

/// A columnar table or a Parquet foreign table that the columnar scan can read for this query.
#[derive(Clone, Copy)]
pub struct Table {
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
}

/// The cost of a scan, apart from its set-up.
struct Work {
    /// Done by the engine, on as many threads as there are.
    native: f64,
    /// Done by PostgreSQL for the rows that pass the native conditions.
    residual: f64,
    passing_rows: f64,
}

impl Table {
    /// # Safety
    /// `rel` is a base relation of `root`, or a member of one, and has its own paths.
    pub unsafe fn find(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<Self> {
        // SAFETY: by the caller's promise; the planner holds a lock on each table.
        unsafe {
            let entry = range_entry(root, rel);
            let is_plain_table = entry.rtekind == pg_sys::RTEKind::RTE_RELATION && !entry.inh;
            if !is_plain_table || !entry.tablesample.is_null() || !(*rel).lateral_relids.is_null() {
                return None;
            }
            // `enable_seqscan` is set to get an index, not to get a slower scan of the whole table.
            if !pg_sys::enable_seqscan && !(*rel).indexlist.is_null() {
                return None;
            }
            // A look-up by key, or a tiny table, is settled without any further work.
            let is_cheap =
                |&path: &*mut Path| (*path).param_info.is_null() && (*path).total_cost < cost::setup();
            let is_current_of =
                |&info: &*mut RestrictInfo| (*(*info).clause).type_ == NodeTag::T_CurrentOfExpr;
            if items((*rel).pathlist).iter().any(is_cheap)
                || items((*rel).baserestrictinfo).iter().any(is_current_of)
                || pg_sys::is_dummy_rel(rel)
            {
                return None;
            }
            let is_columnar = with_relation(entry.relid, |table| storage::is_columnar(table))
                || fdw::is_scannable(root, rel);
            if is_columnar && Notes::of(rel).native_conditions.is_none() && ENABLE_QUAL_PUSHDOWN.get() {
                let is_native =
                    |&info: &*mut RestrictInfo| Expression::new((*info).clause).obstacle().is_none();
                let native = list_of(items((*rel).baserestrictinfo).iter().copied().filter(is_native));
                Notes::of(rel).native_conditions = Some(items(native));
            }
            is_columnar.then_some(Self { root, rel })
        }
    }

    fn work(self, outputs: Expression) -> Work {
        // SAFETY: `find` checked the relation.
        unsafe {
            let rel = &*self.rel;
            let (native, residual) = split_conditions(self.rel, rel.baserestrictinfo);
            let passing_rows = if residual.is_empty() {
                rel.rows
            } else {
                let native = list_of(native.iter().copied());
                let inner = pg_sys::JoinType::JOIN_INNER;
                rel.tuples * pg_sys::clauselist_selectivity(self.root, native, 0, inner, std::ptr::null_mut())
            };
            let read = [vec![outputs], clauses(&native), clauses(&residual)].concat();
            let column_count = Expression::list(&read).attribute_numbers().len();
            let row_cost = |infos: &[*mut RestrictInfo]| {
                infos.iter().map(|&info| (*info).eval_cost.per_tuple).sum::<f64>()
            };
            Work {
                native: cost::read(rel, column_count)
                    + rel.tuples.max(0.0) * cost::natively(row_cost(&native))
                    + passing_rows * cost::decode(column_count),
                residual: passing_rows * row_cost(&residual),
                passing_rows,
            }
        }
    }

    fn new_path<'a>(self, target: *mut pg_sys::PathTarget, run_cost: f64) -> &'a mut Path {
        // SAFETY: `find` checked the relation.
        let (path, rel) = unsafe { (StepKind::Scan.new_path(self.rel, target), &*self.rel) };
        if rel.fdwroutine.is_null() {
            path.flags |= pg_sys::CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
        }
        path.path.rows = rel.rows;
        path.path.startup_cost = cost::setup() + rel.baserestrictcost.startup;
        path.path.total_cost = path.path.startup_cost + run_cost;
        &mut path.path
    }

    /// A scan whose rows stay in the engine, for a native step above it.
    ///
    /// # Safety
    /// `target` is computed from this table's columns.
    pub unsafe fn fused_path(self, target: *mut pg_sys::PathTarget) -> *mut Path {
        // SAFETY: by the caller's promise.
        let work = self.work(unsafe { Expression::new((*target).exprs) });
        self.new_path(target, work.native + work.residual)
    }
}

/// # Safety
/// As for [`Table::find`].
pub unsafe fn add_paths(root: *mut PlannerInfo, rel: *mut RelOptInfo) {
    // SAFETY: by the caller's promise.
    unsafe {
        let Some(table) = Table::find(root, rel) else { return };
        mark_native(root, rel);
        let target = (*rel).reltarget;
        let work = table.work(Expression::new((*target).exprs));
        let row_cost =
            work.residual + work.passing_rows * cost::hand_over() + (*rel).rows * (*target).cost.per_tuple;

        // The engine has threads of its own, so workers only pay for what PostgreSQL does with the rows.
        if let Some(&model) =
            items::<Path>((*rel).partial_pathlist).iter().find(|&&path| (*path).parallel_workers > 0)
        {
            let share = (*model).rows / (*rel).rows;
            let path = table.new_path(target, work.native + row_cost * share);
            (path.parallel_aware, path.parallel_workers, path.rows) =
                (true, (*model).parallel_workers, (*model).rows);
            pg_sys::add_partial_path(rel, path);
        }
        let path = table.new_path(target, work.native + row_cost);
        // Under a LIMIT, a Seq Scan would win by its quick start, and be far slower if matches are rarer than
        // estimated. A subquery keeps that choice, since it may start once for each outer row, unless it looks
        // rows up by a parameter: the columnar scan then keeps them.
        let native = clauses(Notes::of(rel).native_conditions.unwrap_or_default());
        let is_lookup = |&condition: &Expression| {
            native_equality(condition).is_some() && !condition.parameters().is_empty()
        };
        let has_quick_filter =
            !native.is_empty() && ((*root).query_level == 1 || native.iter().any(is_lookup));
        let is_kept = |&rival: &*mut Path| {
            (*rival).pathtype != NodeTag::T_SeqScan || (*rival).total_cost < path.total_cost
        };
        if has_quick_filter {
            (*rel).pathlist = list_of(items((*rel).pathlist).iter().copied().filter(is_kept));
        }
        pg_sys::add_path(rel, path);
    }
}

/// Divides conditions into the engine's and PostgreSQL's. One overtakes another only if it is leakproof: it
/// then neither fails nor reveals a row that row security or an earlier condition would have removed.
///
/// # Safety
/// `conditions` are those of the columnar table `rel`, in any order.
unsafe fn split_conditions(
    rel: *mut RelOptInfo,
    conditions: *mut List,
) -> (Vec<*mut RestrictInfo>, Vec<*mut RestrictInfo>) {
    let (mut native, mut residual) = (Vec::new(), Vec::new());
    // SAFETY: by the caller's promise.
    unsafe {
        for &info in items::<RestrictInfo>(conditions).iter().filter(|&&info| !(*info).pseudoconstant) {
            let is_native = Notes::of(rel).native_conditions.unwrap_or_default().contains(&info)
                && (residual.is_empty() || !pg_sys::contain_leaked_vars((*info).clause.cast()));
            if is_native { &mut native } else { &mut residual }.push(info);
        }
    }
    (native, residual)
}

/// # Safety
/// The conditions are valid.
unsafe fn clauses(conditions: &[*mut RestrictInfo]) -> Vec<Expression> {
    // SAFETY: by the caller's promise.
    conditions.iter().map(|&info| unsafe { Expression::new((*info).clause) }).collect()
}

/// Records for EXPLAIN why the step above `rel` is not native.
///
/// # Safety
/// `rel` is valid.
pub unsafe fn note_refusal(rel: *mut RelOptInfo, reason: &str) {
    // SAFETY: by the caller's promise.
    unsafe {
        if (*rel).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL
            && let Some(notes) = Notes::find(rel)
        {
            notes.refusals = expression_list(&[Expression::note(reason)]);
        }
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn plan(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    path: *mut CustomPath,
    targets: *mut List,
    conditions: *mut List,
    _inputs: *mut List,
) -> *mut pg_sys::Plan {
    // SAFETY: the planner passes its own valid structures, with the conditions in their order of evaluation.
    unsafe {
        let (native, residual) = split_conditions(rel, conditions);
        let conditions = Conditions { native: clauses(&native), residual: clauses(&residual) };
        let plan = StepKind::Scan.new_plan(&*path, targets, &conditions);
        plan.scan.scanrelid = (*rel).relid;
        if let Some(notes) = Notes::of_top_parent(root, rel) {
            plan.custom_private = notes.refusals;
        }
        &mut plan.scan.plan
    }
}
