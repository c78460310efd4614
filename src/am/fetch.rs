//! Rows by TID: for index scans, constraint checks, triggers and index clean-up.

use pgrx::pg_guard;
use pgrx::pg_sys::{self, TupleTableSlot};

use super::scan::Scan;
use super::{owned, slot};
use crate::storage::fetch::{self, Fetched, Fetcher};
use crate::storage::table::Table;
use crate::storage::visibility::Viewer;
use crate::storage::xid::Outcome;
use crate::storage::{row_tid, tid_row};

#[repr(C)]
struct IndexFetch {
    base: pg_sys::IndexFetchTableData,
    fetcher: Fetcher,
}

pub fn begin_index_fetch(base: pg_sys::IndexFetchTableData) -> *mut pg_sys::IndexFetchTableData {
    owned::hand_over(IndexFetch { base, fetcher: Fetcher::default() }).cast()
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
