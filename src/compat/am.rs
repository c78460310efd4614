//! The calls of the access method whose shape or meaning depends on the PostgreSQL major.
//!
//! Every function takes valid arguments.

use pgrx::pg_sys::{self, Relation};

/// The next value of a sort of non-null, by-value Datums.
pub unsafe fn next_sorted_datum(sort: *mut pg_sys::Tuplesortstate) -> Option<pg_sys::Datum> {
    let (mut datum, mut is_null) = (pg_sys::Datum::from(0usize), false);
    // SAFETY: see the module.
    let is_found = unsafe {
        cfg_select! {
            not(pg_since = "16") => pg_sys::tuplesort_getdatum(sort, true, &mut datum, &mut is_null, std::ptr::null_mut()),
            _ => pg_sys::tuplesort_getdatum(sort, true, false, &mut datum, &mut is_null, std::ptr::null_mut()),
        }
    };
    is_found.then_some(datum)
}

pub unsafe fn begin_index_scan(
    table: Relation,
    index: Relation,
    snapshot: pg_sys::Snapshot,
) -> pg_sys::IndexScanDesc {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "19" => pg_sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), 0, 0, 0),
            pg_since = "18" => pg_sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), 0, 0),
            _ => pg_sys::index_beginscan(table, index, snapshot, 0, 0),
        }
    }
}

/// Write-locks the leaf where an entry with this key belongs.
pub unsafe fn lock_btree_leaf(
    _table: Relation,
    index: Relation,
    key: pg_sys::BTScanInsert,
) -> pg_sys::Buffer {
    let mut buffer = 0;
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "19" => {
                pg_sys::_bt_search(index, _table, key, &mut buffer, pg_sys::BufferLockMode::BUFFER_LOCK_EXCLUSIVE as _, false);
            }
            pg_since = "17" => pg_sys::_bt_freestack(pg_sys::_bt_search(index, _table, key, &mut buffer, pg_sys::BT_WRITE as _)),
            pg_since = "16" => pg_sys::_bt_freestack(pg_sys::_bt_search(index, _table, key, &mut buffer, pg_sys::BT_WRITE as _, std::ptr::null_mut())),
            _ => pg_sys::_bt_freestack(pg_sys::_bt_search(index, key, &mut buffer, pg_sys::BT_WRITE as _, std::ptr::null_mut())),
        }
    }
    buffer
}

pub fn index_vacuum_info(_table: Relation, index: Relation) -> pg_sys::IndexVacuumInfo {
    pg_sys::IndexVacuumInfo {
        index,
        #[cfg(pg_since = "16")]
        heaprel: _table,
        ..Default::default()
    }
}

pub fn vacuum_delay_point() {
    // SAFETY: it only sleeps and checks for interrupts.
    unsafe {
        cfg_select! {
            pg_since = "18" => pg_sys::vacuum_delay_point(false),
            _ => pg_sys::vacuum_delay_point(),
        }
    }
}

/// Whether a table is so close to wraparound that VACUUM should only freeze it. 13 has no such mode.
pub fn needs_failsafe(_class: &pg_sys::FormData_pg_class) -> bool {
    cfg_select! {
        pg_since = "16" => {
            let (relfrozenxid, relminmxid) = (_class.relfrozenxid, _class.relminmxid);
            let cutoffs = pg_sys::VacuumCutoffs { relfrozenxid, relminmxid, ..Default::default() };
            // SAFETY: it reads only those two fields.
            unsafe { pg_sys::vacuum_xid_failsafe_check(&cutoffs) }
        }
        // SAFETY: it only compares ids.
        pg_since = "14" => unsafe { pg_sys::vacuum_xid_failsafe_check(_class.relfrozenxid, _class.relminmxid) },
        _ => false,
    }
}

pub unsafe fn update_statistics(
    relation: Relation,
    pages: u32,
    rows: f64,
    has_index: bool,
    (xid, multi): (pg_sys::TransactionId, pg_sys::MultiXactId),
) {
    let _unused = std::ptr::null_mut::<bool>();
    // SAFETY: see the module.
    unsafe {
        // Inside a user's transaction, flags such as `relhasindex` may not be cleared in place.
        let in_outer = pg_sys::IsTransactionBlock();
        cfg_select! {
            pg_since = "18" => pg_sys::vac_update_relstats(relation, pages, rows, 0, 0, has_index, xid, multi, _unused, _unused, in_outer),
            pg_since = "15" => pg_sys::vac_update_relstats(relation, pages, rows, 0, has_index, xid, multi, _unused, _unused, in_outer),
            _ => pg_sys::vac_update_relstats(relation, pages, rows, 0, has_index, xid, multi, in_outer),
        }
    }
}

pub unsafe fn report_vacuum(
    relation: Relation,
    live_rows: u64,
    dead_rows: u64,
    _started_at: pg_sys::TimestampTz,
) {
    // SAFETY: see the module.
    unsafe {
        cfg_select! {
            pg_since = "19" => pg_sys::pgstat_report_vacuum(relation, live_rows as _, dead_rows as _, _started_at),
            pg_since = "18" => pg_sys::pgstat_report_vacuum((*relation).rd_id, false, live_rows as _, dead_rows as _, _started_at),
            _ => pg_sys::pgstat_report_vacuum((*relation).rd_id, false, live_rows as _, dead_rows as _),
        }
    }
}

pub unsafe fn is_owner(relation: pg_sys::Oid) -> bool {
    // SAFETY: an unknown relation raises an error.
    unsafe {
        cfg_select! {
            not(pg_since = "16") => pg_sys::pg_class_ownercheck(relation, pg_sys::GetUserId()),
            _ => pg_sys::object_ownercheck(pg_sys::RelationRelationId, relation, pg_sys::GetUserId()),
        }
    }
}

/// From 17 on, maintenance runs with a fixed `search_path`.
pub fn restrict_search_path() {
    #[cfg(pg_since = "17")]
    // SAFETY: it only changes a setting.
    unsafe {
        pg_sys::RestrictSearchPath();
    }
}

/// VACUUM FULL, inside the current transaction. The caller has locked the table exclusively and closed it.
pub unsafe fn rewrite_table(table: pg_sys::Oid) {
    let no_index = pg_sys::InvalidOid;
    // SAFETY: see above. From 18 on, `cluster_rel` closes the relation that it is given.
    unsafe {
        cfg_select! {
            pg_since = "19" => {
                let command = pg_sys::RepackCommand::REPACK_COMMAND_VACUUMFULL;
                pg_sys::cluster_rel(command, pg_sys::table_open(table, pg_sys::NoLock as _), no_index, &mut Default::default(), false)
            }
            pg_since = "18" => pg_sys::cluster_rel(pg_sys::table_open(table, pg_sys::NoLock as _), no_index, &mut Default::default()),
            pg_since = "14" => pg_sys::cluster_rel(table, no_index, &mut Default::default()),
            _ => pg_sys::cluster_rel(table, no_index, 0),
        }
    }
}

/// Whether VACUUM or ANALYZE has set `reltuples`. In 13, a table that they found empty looks like a new one.
pub fn has_counted_rows(class: &pg_sys::FormData_pg_class) -> bool {
    if cfg!(pg_since = "14") { class.reltuples >= 0.0 } else { class.relpages > 0 }
}

pub struct Entry<'a> {
    pub values: &'a mut [pg_sys::Datum],
    pub nulls: &'a mut [bool],
    pub row: u64,
    /// Whether the row's previous version has the same entry. It is a hint that 13 does not take.
    pub is_unchanged: bool,
}

impl Entry<'_> {
    pub unsafe fn insert(
        self,
        table: Relation,
        index: Relation,
        info: *mut pg_sys::IndexInfo,
        check: pg_sys::IndexUniqueCheck::Type,
    ) {
        let Self { values, nulls, row, is_unchanged: _is_unchanged } = self;
        // SAFETY: see the module.
        unsafe {
            pg_sys::index_insert(
                index,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
                &mut crate::storage::row_tid(row),
                table,
                check,
                #[cfg(pg_since = "14")]
                _is_unchanged,
                info,
            );
        }
    }
}
