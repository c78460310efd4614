//! Creating, emptying, moving and measuring the table's file.

use std::ffi::c_char;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, ForkNumber, Relation};

use crate::compat;
use crate::compat::storage::{FileLocator, create_file};
use crate::storage::meta::FIXED_BLOCK_COUNT;
use crate::storage::table::Table;
use crate::storage::{stored_row_count, write};

/// An empty file is an empty table, so there is nothing to write.
#[pg_guard]
pub unsafe extern "C-unwind" fn set_new_file(
    relation: Relation,
    locator: *const FileLocator,
    persistence: c_char,
    frozen_xid: *mut pg_sys::TransactionId,
    oldest_multi: *mut pg_sys::MultiXactId,
) {
    // SAFETY: PostgreSQL passes valid arguments.
    unsafe {
        // A rollback to a savepoint would bring the old file back.
        write::flush_table(Table::new(relation));
        *frozen_xid = pg_sys::RecentXmin;
        *oldest_multi = pg_sys::GetOldestMultiXactId();
        let file = create_file(*locator, persistence);
        if persistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED {
            create_init_fork(file, locator);
        }
        pg_sys::smgrclose(file);
    }
}

/// # Safety
/// `file` is the new file that `locator` names.
unsafe fn create_init_fork(file: pg_sys::SMgrRelation, locator: *const FileLocator) {
    // SAFETY: by the caller's promise.
    unsafe {
        pg_sys::smgrcreate(file, ForkNumber::INIT_FORKNUM, false);
        pg_sys::log_smgrcreate(locator, ForkNumber::INIT_FORKNUM);
        pg_sys::smgrimmedsync(file, ForkNumber::INIT_FORKNUM);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn truncate_in_place(relation: Relation) {
    // SAFETY: the relation is ours, and locked exclusively.
    unsafe {
        write::flush_table(Table::new(relation));
        pg_sys::RelationTruncate(relation, 0);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn copy_file(relation: Relation, locator: *const FileLocator) {
    // SAFETY: the relation is ours, and locked exclusively.
    unsafe {
        let table = Table::new(relation);
        let persistence = table.class().relpersistence;
        write::flush_table(table);
        pg_sys::FlushRelationBuffers(relation);
        let file = create_file(*locator, persistence);
        pg_sys::RelationCopyStorage(
            pg_sys::RelationGetSmgr(relation),
            file,
            ForkNumber::MAIN_FORKNUM,
            persistence,
        );
        if persistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED {
            create_init_fork(file, locator);
        }
        pg_sys::RelationDropStorage(relation);
        pg_sys::smgrclose(file);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn size(relation: Relation, fork: ForkNumber::Type) -> u64 {
    // SAFETY: the relation is open.
    unsafe { pg_sys::table_block_relation_size(relation, fork) }
}

/// Ours stays empty. But a rewrite gives the new table a TOAST table only if the old one has one, so
/// without it no table with large values could go back to heap.
#[pg_guard]
pub unsafe extern "C-unwind" fn needs_toast_table(relation: Relation) -> bool {
    // SAFETY: heap's callback only reads the open relation's descriptor.
    unsafe {
        let ask_heap = (*pg_sys::GetHeapamTableAmRoutine()).relation_needs_toast_table;
        ask_heap.is_some_and(|needs| pg_sys::ffi::pg_guard_ffi_boundary(|| needs(relation)))
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn toast_access_method(_relation: Relation) -> pg_sys::Oid {
    pg_sys::HEAP_TABLE_AM_OID
}

/// Like heap, never plan for a new table staying smaller than this.
const NEW_TABLE_PAGE_COUNT: u32 = 10;
const HEAP_ROW_OVERHEAD_BYTES: i32 = 28;

#[pg_guard]
pub unsafe extern "C-unwind" fn estimate_size(
    relation: Relation,
    attribute_widths: *mut i32,
    pages: *mut u32,
    rows: *mut f64,
    all_visible_share: *mut f64,
) {
    crate::budget::check_headroom();
    // SAFETY: the relation is ours, and the other arguments are the caller's outputs.
    unsafe {
        let table = Table::new(relation);
        let (class, block_count) = (table.class(), table.block_count());
        *pages = block_count.saturating_sub(FIXED_BLOCK_COUNT);
        *all_visible_share = 0.0;
        // The statistics know which rows are dead, but soon go out of date.
        let is_counted = compat::am::has_counted_rows(&class);
        let is_unchanged = is_counted && class.relpages as u32 == block_count;
        *rows = if is_unchanged { class.reltuples.into() } else { stored_row_count(table) as f64 };
        if !is_counted && *pages < NEW_TABLE_PAGE_COUNT && !class.relhassubclass {
            let row_bytes = pg_sys::get_rel_data_width(relation, attribute_widths) + HEAP_ROW_OVERHEAD_BYTES;
            let rows_per_page = ((pg_sys::BLCKSZ as i32 - 24) / row_bytes).max(1);
            *pages = NEW_TABLE_PAGE_COUNT;
            *rows = (*rows).max(f64::from(rows_per_page) * f64::from(NEW_TABLE_PAGE_COUNT));
        }
    }
}
