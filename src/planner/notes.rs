//! What is remembered of a relation while its query is planned.

use pgrx::pg_sys::{self, List, PlannerInfo, RelOptInfo, RestrictInfo};

use super::join::Operand;
use super::nodes::{allocated, items, members};
use crate::executor::in_context;

/// Other extensions also keep things in the field that holds the notes.
const MARK: u32 = u32::from_be_bytes(*b"PGCN");

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Notes {
    mark: u32,
    /// Those of a table's conditions that the engine has kernels for, once they have been looked at.
    pub native_conditions: Option<&'static [*mut RestrictInfo]>,
    /// Why the step above the relation is not native.
    pub refusals: *mut List,
    /// Whether the engine can scan the table or one of its partitions, or something below the subquery.
    pub reads_natively: bool,
    /// The best native way to join the relation's parts so far.
    pub join: Option<&'static Operand>,
    /// The best way to feed the relation to a native join, once its paths are complete.
    pub operand: Option<&'static Operand>,
}

impl Notes {
    /// `None` for a foreign table or join, which has another use for the field that holds them.
    ///
    /// # Safety
    /// `rel` is valid.
    pub unsafe fn find<'a>(rel: *mut RelOptInfo) -> Option<&'a mut Self> {
        // SAFETY: by the caller's promise.
        unsafe { Self::fit(rel).then(|| Self::of(rel)) }
    }

    /// Those of the table that the query names, of which `rel` may be a partition.
    ///
    /// # Safety
    /// `rel` is a base relation of `root`, or a member of one.
    pub unsafe fn of_top_parent<'a>(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<&'a mut Self> {
        // SAFETY: by the caller's promise.
        unsafe {
            let parent = members((*rel).top_parent_relids).next();
            Self::find(parent.map_or(rel, |index| *(*root).simple_rel_array.add(index)))
        }
    }

    /// Our own wrapper leaves the field alone.
    ///
    /// # Safety
    /// `rel` is valid.
    unsafe fn fit(rel: *const RelOptInfo) -> bool {
        // SAFETY: by the caller's promise. Whatever the planner allocates has at least four bytes.
        unsafe {
            ((*rel).fdwroutine.is_null() || crate::files::fdw::is_parquet(rel))
                && (*rel).fdw_private.cast::<u32>().as_ref().is_none_or(|&mark| mark == MARK)
        }
    }

    /// If the field is taken, these are empty notes that nobody sees again.
    ///
    /// # Safety
    /// `rel` is valid.
    pub unsafe fn of<'a>(rel: *mut RelOptInfo) -> &'a mut Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let fits = Self::fit(rel);
            if fits && !(*rel).fdw_private.is_null() {
                return &mut *(*rel).fdw_private.cast();
            }
            // The genetic optimizer works in memory that is freed before the relation is.
            let notes = in_context(pg_sys::GetMemoryChunkContext(rel.cast()), || {
                allocated(Self { mark: MARK, ..Self::default() })
            });
            if fits {
                (*rel).fdw_private = (&raw mut *notes).cast();
            }
            notes
        }
    }
}

/// Whether the engine scans something for this level of a query. If not, its joins are PostgreSQL's.
///
/// # Safety
/// `root` is valid.
pub unsafe fn reads_natively(root: *mut PlannerInfo) -> bool {
    // SAFETY: each member of the set is the index of a relation.
    unsafe {
        members((*root).all_baserels).any(|index| {
            let rel = &**(*root).simple_rel_array.add(index);
            Notes::fit(rel)
                && rel.fdw_private.cast::<Notes>().as_ref().is_some_and(|notes| notes.reads_natively)
        })
    }
}

/// Records that the engine scans `rel`, and so a part of the table that it is a partition of.
///
/// # Safety
/// `rel` is a base relation of `root`, or a member of one.
pub unsafe fn mark_native(root: *mut PlannerInfo, rel: *mut RelOptInfo) {
    // SAFETY: by the caller's promise.
    if let Some(notes) = unsafe { Notes::of_top_parent(root, rel) } {
        notes.reads_natively = true;
    }
}

/// Marks a subquery or a common table expression whose rows come from a native scan.
///
/// # Safety
/// As for [`mark_native`].
pub unsafe fn mark_native_subquery(root: *mut PlannerInfo, rel: *mut RelOptInfo) {
    // SAFETY: by the caller's promise. A subquery has been planned by now, unless it is empty.
    unsafe {
        let is_native = |&subroot: &*mut PlannerInfo| !subroot.is_null() && reads_natively(subroot);
        let is_marked = match (*rel).rtekind {
            pg_sys::RTEKind::RTE_SUBQUERY => is_native(&(*rel).subroot),
            pg_sys::RTEKind::RTE_CTE => items((*(*root).glob).subroots).iter().any(is_native),
            _ => false,
        };
        if is_marked {
            mark_native(root, rel);
        }
    }
}
