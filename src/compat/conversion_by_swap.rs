//! Changing a table's access method on 13 and 14, whose ALTER TABLE cannot.
//!
//! These are the steps of its rewrite: fill a transient table, and swap the two files. The table keeps its OID,
//! and so everything that refers to it.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::PgSqlErrorCode::{ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_WRONG_OBJECT_TYPE};
use pgrx::pg_sys::{self, Oid, Relation};

use crate::compat::storage::attributes;
use crate::errors::fail;
use crate::storage::write;

pub const PARTITIONED_TABLES_HAVE_A_METHOD: bool = false;

/// # Safety
/// The table is the current user's, no other session's temporary one, and locked exclusively.
pub unsafe fn set_access_method(table: Oid, method: &CStr) {
    let (no_lock, exclusive) = (pg_sys::NoLock as _, pg_sys::AccessExclusiveLock as _);
    // SAFETY: by the caller's promise. Nothing reads either file while its `relam` is not its own.
    unsafe {
        let old = pg_sys::relation_open(table, no_lock);
        check(old);
        let (class, method) = (*(*old).rd_rel, pg_sys::get_table_am_oid(method.as_ptr(), false));
        if class.relam == method {
            return pg_sys::relation_close(old, no_lock);
        }
        // Both access methods begin with an empty file. Any other may need its own.
        if method != pg_sys::HEAP_TABLE_AM_OID
            && method != pg_sys::get_table_am_oid(c"pgcolumnar".as_ptr(), false)
        {
            fail(
                ERRCODE_FEATURE_NOT_SUPPORTED,
                "cannot convert a table to that access method before PostgreSQL 15",
            );
        }
        write::flush_all();
        let transient = pg_sys::make_new_heap(table, class.reltablespace, class.relpersistence, exclusive);
        record_access_method(transient, method);
        let new = pg_sys::relation_open(transient, exclusive);
        pg_sys::TransferPredicateLocksToHeapRelation(old);
        copy_rows(old, new);
        pg_sys::relation_close(new, no_lock);
        pg_sys::relation_close(old, no_lock);
        record_access_method(table, method);
        let (xid, multi) = (pg_sys::RecentXmin, pg_sys::ReadNextMultiXactId());
        pg_sys::finish_heap_swap(
            table,
            transient,
            false,
            false,
            true,
            true,
            xid,
            multi,
            class.relpersistence,
        );
    }
}

/// Refuses what ALTER TABLE would.
unsafe fn check(table: Relation) {
    // SAFETY: the relation is open, and a table's options are the standard ones.
    unsafe {
        let class = &*(*table).rd_rel;
        let name = CStr::from_ptr(class.relname.data.as_ptr()).to_string_lossy();
        if !matches!(class.relkind as u8, pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW) {
            fail(ERRCODE_WRONG_OBJECT_TYPE, format!("\"{name}\" is not a table or materialized view"));
        }
        if pg_sys::IsSystemRelation(table) {
            let message = format!("permission denied: \"{name}\" is a system catalog");
            fail(pgrx::PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE, message);
        }
        let options = (*table).rd_options.cast::<pg_sys::StdRdOptions>().as_ref();
        if options.is_some_and(|options| options.user_catalog_table) {
            let message = format!("cannot rewrite table \"{name}\" used as a catalog table");
            fail(ERRCODE_FEATURE_NOT_SUPPORTED, message);
        }
        pg_sys::CheckTableNotInUse(table, c"ALTER TABLE".as_ptr());
    }
}

unsafe fn record_access_method(table: Oid, method: Oid) {
    let (classes, methods) = (pg_sys::RelationRelationId, pg_sys::AccessMethodRelationId);
    let (normal, lock) = (pg_sys::DependencyType::DEPENDENCY_NORMAL, pg_sys::RowExclusiveLock as _);
    let address = |class, object| pg_sys::ObjectAddress { classId: class, objectId: object, objectSubId: 0 };
    // SAFETY: the table is locked, so its row exists. The row is a copy for us to change.
    unsafe {
        let (catalog, unused) = (pg_sys::table_open(classes, lock), pg_sys::Datum::null());
        let cache = pg_sys::SysCacheIdentifier::RELOID as _;
        let row = pg_sys::SearchSysCacheCopy(cache, table.into(), unused, unused, unused);
        (*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_class>()).relam = method;
        pg_sys::CatalogTupleUpdate(catalog, &raw mut (*row).t_self, row);
        pg_sys::table_close(catalog, lock);
        pg_sys::deleteDependencyRecordsForClass(classes, table, methods, normal as _);
        pg_sys::recordDependencyOn(&address(classes, table), &address(methods, method), normal);
        pg_sys::CommandCounterIncrement();
    }
}

unsafe fn copy_rows(old: Relation, new: Relation) {
    let options = pg_sys::TABLE_INSERT_SKIP_FSM as _;
    // SAFETY: both tables are open and have the same columns. A value lasts until the next row is read.
    unsafe {
        let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
        let scan = crate::compat::planner::begin_table_scan(old, snapshot);
        let [source, target] = [old, new].map(|table| pg_sys::table_slot_create(table, null_mut()));
        let (cid, bulk) = (pg_sys::GetCurrentCommandId(true), pg_sys::GetBulkInsertState());
        let mut row_memory = pgrx::PgMemoryContexts::new("pgcolumnar conversion");
        while pg_sys::table_scan_getnextslot(scan, pg_sys::ScanDirection::ForwardScanDirection, source) {
            pgrx::check_for_interrupts!();
            pg_sys::slot_getallattrs(source);
            pg_sys::ExecClearTuple(target);
            for (index, attribute) in attributes((*old).rd_att).iter().enumerate() {
                *(*target).tts_values.add(index) = *(*source).tts_values.add(index);
                *(*target).tts_isnull.add(index) = attribute.attisdropped || *(*source).tts_isnull.add(index);
            }
            pg_sys::ExecStoreVirtualTuple(target);
            row_memory.switch_to(|_| pg_sys::table_tuple_insert(new, target, cid, options, bulk));
            row_memory.reset();
        }
        pg_sys::FreeBulkInsertState(bulk);
        pg_sys::table_finish_bulk_insert(new, options);
        pg_sys::ExecDropSingleTupleTableSlot(target);
        pg_sys::ExecDropSingleTupleTableSlot(source);
        pg_sys::table_endscan(scan);
        pg_sys::UnregisterSnapshot(snapshot);
    }
}
