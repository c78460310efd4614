//! Rows by TID: for index scans, constraint checks, triggers and index clean-up.

use pgrx::pg_guard;
use pgrx::pg_sys::{self, TupleTableSlot};

use super::scan::Scan;
use super::{owned, slot};
use crate::storage::fetch::{self, Fetched, Fetcher};
use crate::storage::table::Table;
use crate::storage::visibility::Viewer;
use crate::storage::xid::{Outcome, Xid};
use crate::storage::{row_tid, tid_row};

#[repr(C)]
struct IndexFetch {
    base: pg_sys::IndexFetchTableData,
    fetcher: Fetcher,
}

#[pg_guard]
pub unsafe extern "C-unwind" fn begin_index_fetch(
    relation: pg_sys::Relation,
) -> *mut pg_sys::IndexFetchTableData {
    owned::hand_over(IndexFetch {
        base: pg_sys::IndexFetchTableData { rel: relation },
        fetcher: Fetcher::default(),
    })
    .cast()
}

/// There is no pin to give up, and what the fetcher knows holds for as long as the scan's snapshot.
#[pg_guard]
pub unsafe extern "C-unwind" fn reset_index_fetch(_fetch: *mut pg_sys::IndexFetchTableData) {}

#[pg_guard]
pub unsafe extern "C-unwind" fn end_index_fetch(fetch: *mut pg_sys::IndexFetchTableData) {
    // SAFETY: it came from `begin_index_fetch`, and is not used again.
    unsafe { owned::destroy(fetch.cast::<IndexFetch>()) }
}

/// # Safety
/// The relation is ours, and the other arguments are valid.
unsafe fn fetch_into(
    fetcher: &mut Fetcher,
    relation: pg_sys::Relation,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
) -> Fetched {
    // SAFETY: by the caller's promise.
    unsafe {
        let Some(row) = tid_row(*tid) else { return Fetched::Invisible };
        let table = Table::new(relation);
        let fetched = fetcher.fetch(Viewer::new(table, snapshot), row);
        if let Fetched::Visible(place) = &fetched {
            slot::store(slot, table, row, place.data());
        }
        fetched
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn fetch_indexed(
    fetch: *mut pg_sys::IndexFetchTableData,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
    call_again: *mut bool,
    all_dead: *mut bool,
) -> bool {
    // SAFETY: the fetch is ours, and `all_dead` is the only argument that may be null.
    unsafe {
        let fetch = &mut *fetch.cast::<IndexFetch>();
        let fetched = fetch_into(&mut fetch.fetcher, fetch.base.rel, tid, snapshot, slot);
        *call_again = false;
        if let Some(all_dead) = all_dead.as_mut() {
            *all_dead = matches!(fetched, Fetched::Dead);
        }
        matches!(fetched, Fetched::Visible(_))
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn fetch_version(
    relation: pg_sys::Relation,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: PostgreSQL passes valid arguments.
    let fetched = unsafe { fetch_into(&mut Fetcher::default(), relation, tid, snapshot, slot) };
    matches!(fetched, Fetched::Visible(_))
}

#[pg_guard]
pub unsafe extern "C-unwind" fn satisfies_snapshot(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    snapshot: pg_sys::Snapshot,
) -> bool {
    // SAFETY: PostgreSQL passes valid arguments.
    let (viewer, tid) = unsafe { (Viewer::new(Table::new(relation), snapshot), (*slot).tts_tid) };
    tid_row(tid).is_some_and(|row| fetch::is_visible(viewer, row))
}

#[pg_guard]
pub unsafe extern "C-unwind" fn find_latest_version(scan: pg_sys::TableScanDesc, tid: pg_sys::ItemPointer) {
    // SAFETY: the scan is ours, and the TID is the caller's input and output.
    let (viewer, tid) = unsafe { (Scan::of(scan).viewer, &mut *tid) };
    let mut next = tid_row(*tid);
    while let Some(row) = next {
        pgrx::check_for_interrupts!();
        if fetch::is_visible(viewer, row) {
            *tid = row_tid(row);
        }
        let updater = fetch::state(viewer.table(), row).updater;
        next = updater
            .filter(|updater| updater.xid.outcome() != Outcome::Aborted)
            .and_then(|updater| updater.ending.successor(row));
    }
}

/// Rows that turn out to be alive before an index's speculative clean-up is given up.
const FRUITLESS_LOOKUP_LIMIT: usize = 24;

#[pg_guard]
pub unsafe extern "C-unwind" fn delete_index_tuples(
    relation: pg_sys::Relation,
    batch: *mut pg_sys::TM_IndexDeleteOp,
) -> pg_sys::TransactionId {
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
                let ender = tid_row(entry.tid).and_then(|row| fetch::state(table, row).updater);
                newest = ender.map(|updater| updater.xid).into_iter().chain(newest).reduce(Xid::newer);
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
