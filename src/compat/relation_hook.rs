//! The planner's hook for a base relation whose indexes it has just listed, which 19 replaced.

use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, PlannerInfo, RelOptInfo};

use crate::am::hooks::hide_brin_indexes;

cfg_select! {
    pg_since = "19" => {
        use pg_sys::{build_simple_rel_hook as HOOK, build_simple_rel_hook_type as Hook};

        #[pg_guard]
        unsafe extern "C-unwind" fn adjust(root: *mut PlannerInfo, info: *mut RelOptInfo, entry: *mut pg_sys::RangeTblEntry) {
            // SAFETY: the planner passes valid arguments. Only a table has indexes.
            unsafe {
                if let Some(next) = NEXT {
                    pg_guard_ffi_boundary(|| next(root, info, entry));
                }
                hide_brin_indexes((*entry).relid, info);
            }
        }
    }
    _ => {
        use pg_sys::{get_relation_info_hook as HOOK, get_relation_info_hook_type as Hook};

        #[pg_guard]
        unsafe extern "C-unwind" fn adjust(root: *mut PlannerInfo, oid: pg_sys::Oid, is_parent: bool, info: *mut RelOptInfo) {
            // SAFETY: the planner passes valid arguments.
            unsafe {
                if let Some(next) = NEXT {
                    pg_guard_ffi_boundary(|| next(root, oid, is_parent, info));
                }
                hide_brin_indexes(oid, info);
            }
        }
    }
}

static mut NEXT: Hook = None;

pub fn install() {
    // SAFETY: hooks are only touched on the backend thread, and the library is never unloaded.
    unsafe { NEXT = std::ptr::replace(&raw mut HOOK, Some(adjust)) };
}
