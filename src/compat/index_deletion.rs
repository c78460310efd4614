//! An index's deletion of entries between VACUUMs. From 14 on the table helps to choose them. Each callback
//! returns the newest transaction that ended one of their rows, for standbys to conflict with.

use pgrx::{pg_guard, pg_sys};

use crate::storage::table::Table;
use crate::storage::xid::Xid;
use crate::storage::{fetch, tid_row};

fn ender(table: Table, tid: pg_sys::ItemPointerData) -> Option<Xid> {
    Some(fetch::state(table, tid_row(tid)?).updater?.xid)
}

#[cfg(not(pg_since = "14"))]
#[pg_guard]
pub unsafe extern "C-unwind" fn horizon_of_entries(
    relation: pg_sys::Relation,
    tids: *mut pg_sys::ItemPointerData,
    count: std::ffi::c_int,
) -> pg_sys::TransactionId {
    // SAFETY: the relation is ours, and the index passes that many TIDs.
    let (table, tids) = unsafe { (Table::new(relation), std::slice::from_raw_parts(tids, count as usize)) };
    let ender = |&tid| fetch::removable(table, tid_row(tid)?).unwrap_or_else(|| ender(table, tid));
    tids.iter().filter_map(ender).reduce(Xid::newer).unwrap_or(Xid(0)).raw()
}

#[cfg(pg_since = "14")]
#[pg_guard]
pub unsafe extern "C-unwind" fn choose_entries(
    relation: pg_sys::Relation,
    batch: *mut pg_sys::TM_IndexDeleteOp,
) -> pg_sys::TransactionId {
    /// Rows that turn out to be alive before an index's speculative clean-up is given up.
    const FRUITLESS_LOOKUP_LIMIT: usize = 24;
    // SAFETY: the batch has that many entries, and each entry's `id` indexes the statuses.
    let (table, entries, statuses) = unsafe {
        let count = (*batch).ndeltids as usize;
        (
            Table::new(relation),
            std::slice::from_raw_parts_mut((*batch).deltids, count),
            std::slice::from_raw_parts_mut((*batch).status, count),
        )
    };
    // Old versions are the likeliest to be dead, and among them those that the index finds duplicated.
    entries.sort_unstable_by_key(|entry| {
        let status = &statuses[entry.id as usize];
        (!status.knowndeletable, !status.promising, tid_row(entry.tid))
    });
    let (mut newest, mut fruitless_count) = (None::<Xid>, 0);
    for entry in &*entries {
        let status = &mut statuses[entry.id as usize];
        match tid_row(entry.tid).and_then(|row| fetch::removable(table, row)) {
            Some(ender) => {
                status.knowndeletable = true;
                newest = ender.into_iter().chain(newest).reduce(Xid::newer);
                fruitless_count = 0;
            }
            None if status.knowndeletable => {
                newest = ender(table, entry.tid).into_iter().chain(newest).reduce(Xid::newer);
            }
            None if fruitless_count == FRUITLESS_LOOKUP_LIMIT => break,
            None => fruitless_count += 1,
        }
    }
    // A btree expects an empty batch back if there is nothing to delete.
    if !statuses.iter().any(|status| status.knowndeletable) {
        // SAFETY: the batch is the caller's input and output.
        unsafe { (*batch).ndeltids = 0 };
    }
    newest.unwrap_or(Xid(0)).raw()
}
