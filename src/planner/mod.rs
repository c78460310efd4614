//! Planner hooks, costs, and the translation of plans and expressions into the engine.
//!
//! Each native step is a custom scan of its own in PostgreSQL's plan, above the step that feeds it. So
//! PostgreSQL itself keeps track of parameters, partition pruning and EXPLAIN, and any of its own plans can
//! be an input. The executor fuses adjacent steps into one plan of the engine.

pub mod aggregate_call;
mod contenders;
mod cost;
pub mod expr;
mod grouping;
mod input;
pub mod join;
pub mod nodes;
mod notes;
mod scan;
mod statistics;
pub mod step;
mod subquery;
pub mod top_n;

use std::ffi::c_void;
use std::sync::OnceLock;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, PlannerInfo, RelOptInfo, UpperRelationKind};

use crate::api::settings::{ENABLE_CUSTOM_SCAN, ENABLE_VECTORIZATION};

static NEXT_BASE_HOOK: OnceLock<pg_sys::set_rel_pathlist_hook_type> = OnceLock::new();
static NEXT_JOIN_HOOK: OnceLock<pg_sys::set_join_pathlist_hook_type> = OnceLock::new();
static NEXT_STATISTICS_HOOK: OnceLock<pg_sys::get_relation_stats_hook_type> = OnceLock::new();
static NEXT_UPPER_HOOK: OnceLock<pg_sys::create_upper_paths_hook_type> = OnceLock::new();

/// No hook keeps state between calls, since the library may load while a query is being planned.
pub fn install_hooks() {
    // SAFETY: called once, on the backend thread, while the library loads.
    unsafe {
        NEXT_BASE_HOOK.get_or_init(|| (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(add_base_paths)));
        NEXT_JOIN_HOOK
            .get_or_init(|| (&raw mut pg_sys::set_join_pathlist_hook).replace(Some(add_join_paths)));
        NEXT_STATISTICS_HOOK
            .get_or_init(|| (&raw mut pg_sys::get_relation_stats_hook).replace(Some(supply_statistics)));
        crate::compat::join::install_planner_hook(subquery::plan);
        NEXT_UPPER_HOOK
            .get_or_init(|| (&raw mut pg_sys::create_upper_paths_hook).replace(Some(add_upper_paths)));
    }
    step::register_methods();
}

#[pg_guard]
unsafe extern "C-unwind" fn supply_statistics(
    root: *mut PlannerInfo,
    entry: *mut pg_sys::RangeTblEntry,
    number: pg_sys::AttrNumber,
    data: *mut pg_sys::VariableStatData,
) -> bool {
    // SAFETY: the planner passes its own valid structures.
    unsafe {
        let next = NEXT_STATISTICS_HOOK.get().copied().flatten();
        next.is_some_and(|next| pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, entry, number, data)))
            || ENABLE_CUSTOM_SCAN.get() && statistics::supply(root, &*entry, number, &mut *data)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn add_base_paths(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    index: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    // SAFETY: the planner passes its own valid structures.
    unsafe {
        if let Some(&Some(next)) = NEXT_BASE_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, rel, index, entry));
        }
        if !ENABLE_CUSTOM_SCAN.get() {
            return;
        }
        scan::add_paths(root, rel);
        notes::mark_native_subquery(root, rel);
        let is_last_of_many = (*rel).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL
            && nodes::members((*root).all_baserels).skip(1).last() == Some(index as usize);
        if is_last_of_many && notes::reads_natively(root) {
            join::estimate::assume_foreign_keys(root);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn add_join_paths(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
    join_type: pg_sys::JoinType::Type,
    extra: *mut pg_sys::JoinPathExtraData,
) {
    // SAFETY: the planner passes its own valid structures.
    unsafe {
        if let Some(&Some(next)) = NEXT_JOIN_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, rel, outer, inner, join_type, extra));
        }
        if ENABLE_CUSTOM_SCAN.get() && ENABLE_VECTORIZATION.get() {
            join::add_paths(join::Pair { root, rel, outer, inner, join_type, extra });
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn add_upper_paths(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: the planner passes its own valid structures, and `extra` has the type that goes with the stage.
    unsafe {
        if let Some(&Some(next)) = NEXT_UPPER_HOOK.get() {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(root, stage, input, output, extra));
        }
        let is_whole_query = (*output).reloptkind == pg_sys::RelOptKind::RELOPT_UPPER_REL;
        if !ENABLE_CUSTOM_SCAN.get() || !ENABLE_VECTORIZATION.get() || !is_whole_query || input.is_null() {
            return;
        }
        let find_input = || input::Input::find(root, input);
        let outcome = match stage {
            UpperRelationKind::UPPERREL_GROUP_AGG => {
                find_input().map(|input| grouping::add_group_path(input, output, &*extra.cast()))
            }
            UpperRelationKind::UPPERREL_WINDOW => {
                find_input().map(|input| contenders::add_window_path(input, output))
            }
            UpperRelationKind::UPPERREL_DISTINCT if (*(*root).parse).hasDistinctOn => {
                find_input().map(|input| contenders::add_distinct_on_path(input, output))
            }
            UpperRelationKind::UPPERREL_DISTINCT => {
                find_input().map(|input| grouping::add_distinct_path(input, output))
            }
            UpperRelationKind::UPPERREL_ORDERED if top_n::has_limit(&*root) => {
                find_input().map(|input| top_n::add_sorted_path(input, output))
            }
            UpperRelationKind::UPPERREL_FINAL => {
                top_n::add_unsorted_path(root, input, output);
                cost::discount_for_jit(&*root, &*output);
                None
            }
            _ => None,
        };
        if let Some(Err(reason)) = outcome {
            scan::note_refusal(input, &reason);
        }
    }
}

/// The range table entry of a base relation or of a member of one.
///
/// # Safety
/// `rel` is one of `root`'s relations, and neither a join nor an upper relation.
unsafe fn range_entry<'a>(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> &'a pg_sys::RangeTblEntry {
    // SAFETY: by the caller's promise.
    unsafe { &**(*root).simple_rte_array.add((*rel).relid as usize) }
}

/// # Safety
/// The relation is locked, as all of a query's are while it is planned.
unsafe fn with_relation<R>(oid: pg_sys::Oid, read: impl FnOnce(pg_sys::Relation) -> R) -> R {
    // SAFETY: by the caller's promise. After an error, the transaction's end closes it.
    unsafe {
        let relation = pg_sys::relation_open(oid, pg_sys::NoLock as _);
        let result = read(relation);
        pg_sys::relation_close(relation, pg_sys::NoLock as _);
        result
    }
}
