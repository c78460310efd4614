//! Sizes, costs and the plan of a Foreign Scan.

use std::ptr::null_mut;

use pgcolumnar_files::Format;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, List, NodeTag, Oid, PlannerInfo, RelOptInfo};

use super::path_of;
use crate::api::settings::SCAN_SETUP_COST;
use crate::files::dataset::Dataset;
use crate::planner::nodes::{Expression, integer_list, items, new_node};

pub fn page_count(size_bytes: u64) -> pg_sys::BlockNumber {
    size_bytes.div_ceil(pg_sys::BLCKSZ.into()).min(i32::MAX as u64) as _
}

/// `fdw_private` is left to the planner of the columnar scan.
#[pg_guard]
#[inline(never)]
pub unsafe extern "C-unwind" fn estimate_size(root: *mut PlannerInfo, rel: *mut RelOptInfo, table: Oid) {
    // SAFETY: the planner passes its own valid structures.
    unsafe {
        // An error waits for the scan, which may never run.
        if let Ok(mut dataset) = Dataset::new(&path_of(table), Format::Parquet, Vec::new()) {
            let pages = page_count(dataset.size_bytes());
            if pages != (*rel).pages || (*rel).tuples <= 0.0 {
                ((*rel).pages, (*rel).tuples) = (pages, dataset.estimate_row_count().round());
            }
        }
        (*rel).tuples = (*rel).tuples.max(1.0);
        pg_sys::set_baserel_size_estimates(root, rel);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn add_path(root: *mut PlannerInfo, rel: *mut RelOptInfo, _table: Oid) {
    // SAFETY: the planner passes its own valid structures, and the tag is that of the type.
    unsafe {
        let path = &mut new_node::<pg_sys::ForeignPath>(NodeTag::T_ForeignPath).path;
        (path.pathtype, path.parent, path.pathtarget, path.rows) =
            (NodeTag::T_ForeignScan, rel, (*rel).reltarget, (*rel).rows);
        path.param_info = pg_sys::get_baserel_parampathinfo(root, rel, (*rel).lateral_relids);
        // Dearer in every way than the columnar scan, which alone skips row groups.
        let row_cost = 2.0 * pg_sys::cpu_tuple_cost
            + (*rel).baserestrictcost.per_tuple
            + (*(*rel).reltarget).cost.per_tuple;
        path.startup_cost = 2.0 * SCAN_SETUP_COST.get() + (*rel).baserestrictcost.startup;
        path.total_cost =
            path.startup_cost + f64::from((*rel).pages) * pg_sys::seq_page_cost + (*rel).tuples * row_cost;
        pg_sys::add_path(rel, path);
    }
}

/// Those that a scan of the relation has to supply.
///
/// # Safety
/// `rel` is a base relation, or a member of one.
pub unsafe fn attribute_numbers(rel: *mut RelOptInfo) -> Vec<i16> {
    let mut numbers = Vec::new();
    // SAFETY: by the caller's promise.
    unsafe {
        let conditions =
            items::<pg_sys::RestrictInfo>((*rel).baserestrictinfo).iter().chain(items((*rel).joininfo));
        for part in conditions
            .map(|&info| Expression::new((*info).clause))
            .chain([Expression::new((*(*rel).reltarget).exprs)])
        {
            part.visit(&mut |part| {
                numbers.extend(
                    part.cast::<pg_sys::Var>()
                        .filter(|var| crate::compat::join::relation_number(var) == i64::from((*rel).relid))
                        .map(|var| var.varattno),
                );
                true
            });
        }
    }
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

#[pg_guard]
pub unsafe extern "C-unwind" fn make_plan(
    _root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    _table: Oid,
    _path: *mut pg_sys::ForeignPath,
    targets: *mut List,
    conditions: *mut List,
    outer: *mut pg_sys::Plan,
) -> *mut pg_sys::ForeignScan {
    // SAFETY: the planner passes its own valid structures.
    unsafe {
        // `targets` may name every column, needed or not.
        let numbers: Vec<usize> =
            attribute_numbers(rel).into_iter().filter_map(|number| number.try_into().ok()).collect();
        let conditions = pg_sys::extract_actual_clauses(conditions, false);
        pg_sys::make_foreignscan(
            targets,
            conditions,
            (*rel).relid,
            null_mut(),
            integer_list(&numbers),
            null_mut(),
            null_mut(),
            outer,
        )
    }
}
