//! Planner and executor interfaces across PostgreSQL majors.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Bitmapset, List, Node, PlannerInfo, RelOptInfo};

/// Before 15, every custom scan was taken to project.
#[cfg(not(pg_since = "15"))]
pub const CUSTOMPATH_SUPPORT_PROJECTION: u32 = 0;
#[cfg(pg_since = "15")]
pub use pg_sys::CUSTOMPATH_SUPPORT_PROJECTION;

/// An unordered, serial append of `paths`.
///
/// # Safety
/// `paths` belong to the members of `rel`.
pub unsafe fn append_path(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    paths: *mut List,
) -> *mut pg_sys::Path {
    let nil = null_mut();
    // SAFETY: by the caller's promise.
    unsafe {
        let path = cfg_select! {
            pg_since = "19" => {{
                let input = pg_sys::AppendPathInput { subpaths: paths, ..Default::default() };
                pg_sys::create_append_path(root, rel, input, nil, null_mut(), 0, false, -1.0)
            }}
            pg_since = "14" => pg_sys::create_append_path(root, rel, paths, nil, nil, null_mut(), 0, false, -1.0),
            _ => {{
                // Without its partitioned tables, the append would not prune at run time.
                let tables = (*rel).partitioned_child_rels;
                let hierarchies = if tables.is_null() { nil } else { pg_sys::lappend(nil, tables.cast()) };
                pg_sys::create_append_path(root, rel, paths, nil, nil, null_mut(), 0, false, hierarchies, -1.0)
            }}
        };
        path.cast()
    }
}

/// A grouping key as the grouping's input computes it. From 18 on, a key is marked as nullable by grouping
/// sets.
///
/// # Safety
/// `key` is an expression of the query that `root` plans.
pub unsafe fn key_below_grouping(root: &PlannerInfo, key: *mut Node) -> *mut Node {
    #[cfg(pg_since = "18")]
    if root.group_rtindex > 0 {
        // SAFETY: by the caller's promise.
        return unsafe {
            pg_sys::remove_nulling_relids(key, pg_sys::bms_make_singleton(root.group_rtindex), null_mut())
        };
    }
    let _ = root;
    key
}

/// Whether some member gives its rows only when the append itself requests them.
pub fn has_async_members(_append: &pg_sys::AppendState) -> bool {
    cfg_select! {
        pg_since = "14" => _append.as_nasyncplans > 0,
        _ => false,
    }
}

/// The members of an append that the current parameters do not rule out.
///
/// # Safety
/// `state` prunes during execution.
pub unsafe fn matching_subplans(state: *mut pg_sys::PartitionPruneState) -> *mut Bitmapset {
    // SAFETY: by the caller's promise.
    unsafe {
        #[cfg(not(pg_since = "15"))]
        return pg_sys::ExecFindMatchingSubPlans(state);
        #[cfg(all(pg_since = "15", not(pg_since = "18")))]
        return pg_sys::ExecFindMatchingSubPlans(state, false);
        #[cfg(pg_since = "18")]
        return pg_sys::ExecFindMatchingSubPlans(state, false, null_mut());
    }
}

/// # Safety
/// As for `table_beginscan`.
pub unsafe fn begin_table_scan(
    relation: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
) -> pg_sys::TableScanDesc {
    // SAFETY: by the caller's promise.
    unsafe {
        #[cfg(not(pg_since = "19"))]
        return pg_sys::table_beginscan(relation, snapshot, 0, null_mut());
        #[cfg(pg_since = "19")]
        return pg_sys::table_beginscan(relation, snapshot, 0, null_mut(), 0);
    }
}

/// Equal for equal calls, and from 14 on for no others that can share a result.
pub fn aggregate_number(call: &pg_sys::Aggref) -> i32 {
    #[cfg(not(pg_since = "14"))]
    return call.aggfnoid.to_u32() as i32;
    #[cfg(pg_since = "14")]
    return call.aggno;
}

/// Makes a call the only one of an Aggregate node whose input is not sorted.
pub fn make_only_aggregate(call: &mut pg_sys::Aggref) {
    #[cfg(pg_since = "14")]
    {
        (call.aggno, call.aggtransno) = (0, 0);
    }
    #[cfg(pg_since = "16")]
    {
        call.aggpresorted = false;
    }
    let _ = call;
}

#[cfg(pg_since = "19")]
pub use pg_sys::UniquePath;
#[cfg(not(pg_since = "19"))]
pub use pg_sys::UpperUniquePath as UniquePath;

/// The conditions on window functions that end a partition once they fail. Before 15 there are none.
///
/// # Safety
/// `path` is valid.
pub unsafe fn run_conditions(path: &pg_sys::WindowAggPath) -> *mut List {
    cfg_select! {
        pg_since = "17" => path.runCondition,
        // SAFETY: by the caller's promise.
        pg_since = "15" => unsafe { (*path.winclause).runCondition },
        _ => {{
            let _ = path;
            null_mut()
        }}
    }
}

/// # Safety
/// `keys` is a list of expressions of the query that `root` plans.
pub unsafe fn estimate_group_count(root: *mut PlannerInfo, keys: *mut List, row_count: f64) -> f64 {
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            pg_since = "14" => pg_sys::estimate_num_groups(root, keys, row_count, null_mut(), null_mut()),
            _ => pg_sys::estimate_num_groups(root, keys, row_count, null_mut()),
        }
    }
}
