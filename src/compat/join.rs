//! What the planning of joins and subqueries needs, across PostgreSQL majors.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, CustomPath, List};

/// Whether PostgreSQL tests a custom join's conditions that read no column once, above it.
pub const GATES_CUSTOM_JOINS: bool = cfg!(pg_since = "17");

/// Tells PostgreSQL which conditions to look for gates in.
pub fn set_join_conditions(path: &mut CustomPath, conditions: *mut List) {
    cfg_select! {
        pg_since = "17" => { path.custom_restrictinfo = conditions; }
        _ => { let _ = (path, conditions); }
    }
}

/// Whether the relation's rows are partial aggregates, which 19 can compute before a join.
pub fn is_partly_grouped(_rel: &pg_sys::RelOptInfo) -> bool {
    cfg_select! {
        pg_since = "19" => !_rel.agg_info.is_null(),
        _ => false,
    }
}

/// The relation that a column is of. It is unsigned before 15.
pub fn relation_number(var: &pg_sys::Var) -> i64 {
    var.varno.into()
}

/// The relations that an expression reads.
///
/// # Safety
/// `node` is an expression of the query that `root` plans.
pub unsafe fn tables_of(root: *mut pg_sys::PlannerInfo, node: *mut pg_sys::Node) -> *mut pg_sys::Bitmapset {
    // SAFETY: by the caller's promise.
    unsafe {
        cfg_select! {
            pg_since = "14" => pg_sys::pull_varnos(root, node),
            _ => pg_sys::pull_varnos_new(root, node),
        }
    }
}

/// Marks the columns of the relation `table` in an expression as nullable by the outer join `join`.
///
/// # Safety
/// `node` is an expression of a query that has both in its range table.
pub unsafe fn mark_nullable(node: *mut pg_sys::Node, table: i32, join: i32) -> *mut pg_sys::Node {
    cfg_select! {
        not(pg_since = "16") => {
            let _ = (table, join);
            node
        }
        // SAFETY: by the caller's promise.
        _ => unsafe {
            pg_sys::add_nulling_relids(node, pg_sys::bms_make_singleton(table), pg_sys::bms_make_singleton(join))
        },
    }
}

/// Plans a query that is handed to it, with the other arguments that `planner_hook` was called with.
pub type Planner<'a> = &'a dyn Fn(*mut pg_sys::Query) -> *mut pg_sys::PlannedStmt;
pub type PlannerHook = unsafe fn(*mut pg_sys::Query, c_int, Planner) -> *mut pg_sys::PlannedStmt;

macro_rules! planner_hook {
    ($options:ident; $($argument:ident: $type:ty),*) => {
        /// # Safety
        /// Called on the backend thread, while the library loads.
        pub unsafe fn install_planner_hook(hook: PlannerHook) {
            static HOOKS: OnceLock<(PlannerHook, pg_sys::planner_hook_type)> = OnceLock::new();

            unsafe extern "C-unwind" fn plan(query: *mut pg_sys::Query, $($argument: $type),*) -> *mut pg_sys::PlannedStmt {
                // SAFETY: the arguments go on to the next hook as they came, with a query that means the same.
                unsafe {
                    pgrx::pgrx_extern_c_guard(|| {
                        let &(hook, next) = HOOKS.get().expect("the hook is installed");
                        hook(query, $options, &|query| match next {
                            Some(next) => pg_sys::ffi::pg_guard_ffi_boundary(|| next(query, $($argument),*)),
                            None => pg_sys::standard_planner(query, $($argument),*),
                        })
                    })
                }
            }
            // SAFETY: by the caller's promise.
            HOOKS.get_or_init(|| (hook, unsafe { (&raw mut pg_sys::planner_hook).replace(Some(plan)) }));
        }
    };
}

#[cfg(not(pg_since = "19"))]
planner_hook!(options; text: *const c_char, options: c_int, parameters: pg_sys::ParamListInfo);
#[cfg(pg_since = "19")]
planner_hook!(options; text: *const c_char, options: c_int, parameters: pg_sys::ParamListInfo, explain: *mut pg_sys::ExplainState);

/// The keys of GROUP BY, if this is the entry of the range table that holds them from 18 on.
pub fn grouping_keys(entry: &pg_sys::RangeTblEntry) -> Option<*mut List> {
    cfg_select! {
        pg_since = "18" => {
            (entry.rtekind == pg_sys::RTEKind::RTE_GROUP).then_some(entry.groupexprs)
        }
        _ => {
            let _ = entry;
            None
        }
    }
}

/// Lets `to` hold copies of the range table entries of `from`, which from 16 on index its list of permissions.
///
/// # Safety
/// `from` is valid.
pub unsafe fn copy_permissions(from: &pg_sys::Query, to: &mut pg_sys::Query) {
    cfg_select! {
        // SAFETY: by the caller's promise.
        pg_since = "16" => { to.rteperminfos = unsafe { pg_sys::copyObjectImpl(from.rteperminfos.cast()) }.cast(); }
        _ => { let _ = (from, to); }
    }
}
