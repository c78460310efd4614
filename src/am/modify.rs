//! Deleting, updating and locking rows, in the terms that the executor expects.

use pgrx::pg_sys::{self, TM_FailureData, TM_Result, TupleTableSlot};
use pgrx::{PgSqlErrorCode, pg_guard};

use super::{slot, unchanged_keys};
use crate::compat;
use crate::errors::fail;
use crate::replication::{self, Change};
use crate::storage::fetch::{self, locate};
use crate::storage::row_lock::{Claim, Refusal, Wait, wait_for};
use crate::storage::state::{Ending, LockMode, Updater};
use crate::storage::table::Table;
use crate::storage::values::Datums;
use crate::storage::visibility::{Viewer, is_serializable};
use crate::storage::write;
use crate::storage::xid::{Origin, Outcome, Xid};
use crate::storage::{row_tid, tid_row, unguarded};

/// One UPDATE or DELETE of one row.
pub struct Modification {
    table: Table,
    row: u64,
    cid: u32,
    wait: Wait,
    /// A foreign key's snapshot, which must see the row too.
    crosscheck: Option<Viewer>,
}

impl Modification {
    /// # Safety
    /// The relation is ours, `tid` is valid, and `crosscheck` is null or valid.
    pub unsafe fn new(
        relation: pg_sys::Relation,
        tid: pg_sys::ItemPointer,
        cid: u32,
        crosscheck: pg_sys::Snapshot,
        wait: bool,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            if unguarded::IsInParallelMode() {
                fail(
                    PgSqlErrorCode::ERRCODE_INVALID_TRANSACTION_STATE,
                    "cannot modify tuples during a parallel operation",
                );
            }
            let table = Table::new(relation);
            Self {
                table,
                row: target_row(*tid),
                cid,
                wait: if wait { Wait::Block } else { Wait::Skip },
                crosscheck: (!crosscheck.is_null()).then(|| Viewer::new(table, crosscheck)),
            }
        }
    }

    fn run(
        &self,
        verb: &str,
        mode: LockMode,
        failure: &mut TM_FailureData,
        modify: impl FnOnce(Claim) -> Result<(), Refusal>,
    ) -> TM_Result::Type {
        let claim = Claim::new(self.table, self.row, self.cid, mode, self.wait);
        let misses_row = |viewer: Viewer| {
            !locate(self.table, self.row).is_some_and(|found| viewer.sees_insertion(found.origin))
        };
        let is_too_new = self.crosscheck.is_some_and(misses_row);
        match if is_too_new { claim.probe() } else { modify(claim) } {
            Ok(()) if is_too_new => {
                (failure.ctid, failure.xmax, failure.cmax) = (row_tid(self.row), Xid(0).raw(), u32::MAX);
                TM_Result::TM_Updated
            }
            Ok(()) => TM_Result::TM_Ok,
            Err(Refusal::Invisible) => fail(
                PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("attempted to {verb} invisible tuple"),
            ),
            Err(Refusal::WouldBlock) => TM_Result::TM_BeingModified,
            Err(refusal) => describe(refusal, self.row, failure),
        }
    }

    pub fn delete(self, changes_partition: bool, failure: &mut TM_FailureData) -> TM_Result::Type {
        let ending = if changes_partition { Ending::MovedToOtherPartition } else { Ending::Deleted };
        let result = self.run("delete", LockMode::Exclusive, failure, |claim| claim.delete(ending));
        if result == TM_Result::TM_Ok {
            replication::publish(self.table, Change::Delete { old_row: self.row });
            // SAFETY: the relation is open.
            unsafe { pg_sys::pgstat_count_heap_delete(self.table.relation()) };
        }
        result
    }

    /// # Safety
    /// `slot` holds the new version.
    pub unsafe fn update(
        self,
        slot: *mut TupleTableSlot,
        failure: &mut TM_FailureData,
        lock_mode: &mut pg_sys::LockTupleMode::Type,
        needs_index_entries: &mut bool,
    ) -> TM_Result::Type {
        let table = self.table;
        // SAFETY: by the caller's promise.
        let datums = unsafe { Datums::of_slot(slot) };
        // These are the columns that a foreign key could refer to.
        let keys = super::key_columns(table, pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_KEY);
        let mode =
            if self.changes_any(keys, datums) { LockMode::Exclusive } else { LockMode::NoKeyExclusive };
        *lock_mode = mode as _;
        let origin = Origin { xid: Xid::current(), cid: self.cid };
        self.run("update", mode, failure, |claim| {
            let row = claim.update(|| write::insert_version(table, origin, datums))?;
            replication::publish(table, Change::Update { old_row: self.row, new: datums });
            // SAFETY: the slot is valid and the relation is open.
            unsafe {
                slot::identify(slot, table, row);
                compat::storage::count_update(table.relation());
                let is_unchanged = |columns| !self.changes_any(columns, datums);
                *needs_index_entries = !(is_serializable()
                    && row > self.row
                    && unchanged_keys::index_new_version(table, slot, row, is_unchanged));
            }
            Ok(())
        })
    }

    fn changes_any(&self, columns: Vec<usize>, new: Datums) -> bool {
        let mut differs = false;
        if let Some(old) = (!columns.is_empty()).then(|| fetch::place_of(self.table, self.row)).flatten() {
            old.data().visit(self.table, columns.into_iter(), |index, old| {
                differs |= new.with_value(index, |new| new != old)
            });
        }
        differs
    }
}

fn target_row(tid: pg_sys::ItemPointerData) -> u64 {
    tid_row(tid).unwrap_or_else(|| {
        fail(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, "the row to lock or change has no valid ctid")
    })
}

fn describe(refusal: Refusal, row: u64, failure: &mut TM_FailureData) -> TM_Result::Type {
    let ended = |updater: Updater| {
        if updater.ending == Ending::Deleted { TM_Result::TM_Deleted } else { TM_Result::TM_Updated }
    };
    let (result, updater) = match refusal {
        Refusal::Invisible => return TM_Result::TM_Invisible,
        Refusal::WouldBlock => return TM_Result::TM_WouldBlock,
        Refusal::SelfModified(updater) => (TM_Result::TM_SelfModified, updater),
        Refusal::Ended(updater) => (ended(updater), updater),
        Refusal::SuccessorEnded { updater, last } => (ended(last), updater),
    };
    failure.ctid = row_tid(updater.ending.successor(row).unwrap_or(row));
    if updater.ending == Ending::MovedToOtherPartition {
        pgrx::itemptr::item_pointer_set_all(
            &mut failure.ctid,
            pg_sys::InvalidBlockNumber,
            pg_sys::MovedPartitionsOffsetNumber as u16,
        );
    }
    failure.xmax = updater.xid.raw();
    failure.cmax = if result == TM_Result::TM_SelfModified { updater.cid } else { u32::MAX };
    result
}

#[pg_guard]
#[allow(clippy::too_many_arguments)]
pub unsafe extern "C-unwind" fn lock(
    relation: pg_sys::Relation,
    tid: pg_sys::ItemPointer,
    _snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
    cid: u32,
    mode: pg_sys::LockTupleMode::Type,
    policy: pg_sys::LockWaitPolicy::Type,
    flags: u8,
    failure: *mut TM_FailureData,
) -> TM_Result::Type {
    // SAFETY: PostgreSQL passes valid arguments.
    let (table, mut row, failure) = unsafe { (Table::new(relation), target_row(*tid), &mut *failure) };
    let has_flag = |flag: u32| u32::from(flags) & flag != 0;
    let mode = LockMode::from_raw(mode).expect("one of the four lock modes");
    let wait = match policy {
        pg_sys::LockWaitPolicy::LockWaitSkip => Wait::Skip,
        pg_sys::LockWaitPolicy::LockWaitError => Wait::Error,
        _ => Wait::Block,
    };
    failure.traversed = false;
    loop {
        let Some(found) = locate(table, row) else { return TM_Result::TM_Deleted };
        let is_inserted = found.origin.is_frozen()
            || match found.origin.xid.outcome() {
                Outcome::Current => found.origin.cid < cid,
                outcome => outcome == Outcome::Committed,
            };
        let locked = if is_inserted {
            Claim::new(table, row, cid, mode, wait)
                .lock(has_flag(pg_sys::TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS))
        } else if failure.traversed && found.origin.xid.is_current() {
            (failure.xmax, failure.cmax) = (found.origin.xid.raw(), found.origin.cid);
            return TM_Result::TM_SelfModified;
        } else {
            Err(Refusal::Invisible)
        };
        let result = locked.map_or_else(|refusal| describe(refusal, row, failure), |()| TM_Result::TM_Ok);
        if result != TM_Result::TM_Updated || !has_flag(pg_sys::TUPLE_LOCK_FLAG_FIND_LAST_VERSION) {
            // SAFETY: the slot is one of the table. `tid` may point into it, so it is written last.
            unsafe {
                slot::store(slot, table, row, found.place.data());
                *tid = row_tid(row);
            }
            return result;
        }
        failure.traversed = true;
        match last_version(table, row, wait) {
            Ok(last) => row = last,
            Err(result) => return result,
        }
    }
}

/// Follows a row's updates, waiting for each, to a version that nobody has ended.
fn last_version(table: Table, mut row: u64, wait: Wait) -> Result<u64, TM_Result::Type> {
    while let Some(updater) = fetch::state(table, row).updater {
        pgrx::check_for_interrupts!();
        match (updater.xid.outcome(), updater.ending) {
            (Outcome::Aborted, _) => break,
            (Outcome::Running, _) => {
                wait_for(table, row, updater.xid, wait, pg_sys::XLTW_Oper::XLTW_FetchUpdated)
                    .map_err(|_| TM_Result::TM_WouldBlock)?;
            }
            (_, Ending::MovedToOtherPartition) => fail(
                PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE,
                "tuple to be locked was already moved to another partition due to concurrent update",
            ),
            (_, ending) => row = ending.successor(row).ok_or(TM_Result::TM_Deleted)?,
        }
    }
    Ok(row)
}
