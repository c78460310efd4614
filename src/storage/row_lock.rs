//! Deleting, updating and locking rows, with heap's waits and outcomes.

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, XLTW_Oper};

use super::state::{Ending, LockMode, Lockers, RowState, States, Updater};
use super::table::Table;
use super::tree::Leaf;
use super::visibility::is_serializable;
use super::xid::{Origin, Outcome, Xid};
use super::{row_tid, streak};
use crate::compat;
use crate::errors::fail;

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Block,
    Skip,
    Error,
}

pub enum Refusal {
    /// An earlier command of this transaction has ended the row.
    Invisible,
    /// This command, or a later one, has.
    SelfModified(Updater),
    /// Another transaction has, and has committed.
    Ended(Updater),
    /// A later version was deleted, or had its key changed.
    SuccessorEnded {
        updater: Updater,
        last: Updater,
    },
    WouldBlock,
}

/// One command's claim on one row.
pub struct Claim {
    table: Table,
    row: u64,
    origin: Origin,
    mode: LockMode,
    wait: Wait,
    purpose: XLTW_Oper::Type,
    /// Whether we hold the heavyweight lock that gives waiters their turns.
    is_queued: bool,
}

/// A row that nobody stands in the way of. It stays so while the leaf is locked.
struct Granted {
    leaf: Leaf<RowState>,
    stored_lockers: Lockers,
    running_lockers: Vec<(Xid, LockMode)>,
    /// One that does not conflict with us: it left the key alone, and we only want the key to stay.
    updater: Option<Updater>,
}

impl Granted {
    fn own_mode(&self) -> Option<LockMode> {
        self.running_lockers.iter().filter(|(xid, _)| xid.is_current()).map(|&(_, mode)| mode).max()
    }

    fn lockers(&self) -> Lockers {
        if self.running_lockers.is_empty() { Lockers::None } else { self.stored_lockers }
    }
}

impl Claim {
    pub fn new(table: Table, row: u64, cid: u32, mode: LockMode, wait: Wait) -> Self {
        let origin = Origin { xid: Xid::current(), cid };
        Self { table, row, origin, mode, wait, purpose: XLTW_Oper::XLTW_Lock, is_queued: false }
    }

    pub fn delete(mut self, ending: Ending) -> Result<(), Refusal> {
        self.purpose = XLTW_Oper::XLTW_Delete;
        self.acquire().map(|granted| self.end(granted, ending))
    }

    /// Waits as a writer would, and changes nothing.
    pub fn probe(mut self) -> Result<(), Refusal> {
        self.purpose = XLTW_Oper::XLTW_Update;
        self.acquire().map(drop)
    }

    /// Ends the row in favour of the version that `insert` stores, and returns that one's number.
    pub fn update(mut self, mut insert: impl FnMut() -> u64) -> Result<u64, Refusal> {
        self.purpose = XLTW_Oper::XLTW_Update;
        let mut successor = None;
        loop {
            let granted = self.acquire().inspect_err(|_| {
                if let Some((row, _)) = successor {
                    withdraw(self.table, row, self.origin);
                }
            })?;
            // Whoever holds the key of this version holds that of the next.
            let inherited = match granted.lockers() {
                Lockers::One(xid, _) => Lockers::One(xid, LockMode::KeyShare),
                lockers => lockers,
            };
            if let Some((row, _)) = successor.filter(|&(_, written)| written == inherited) {
                self.end(granted, Ending::updated(self.row, row));
                return Ok(row);
            }
            // Inserting can take long, and no page may stay locked meanwhile. So look again afterwards.
            drop(granted);
            let (row, written) = successor.unwrap_or_else(|| (insert(), Lockers::None));
            if written != inherited {
                States::of(self.table)
                    .assign(row..row + 1, RowState { updater: None, lockers: inherited }.nonempty());
            }
            successor = Some((row, inherited));
        }
    }

    #[inline]
    fn end(&self, granted: Granted, ending: Ending) {
        if is_serializable() {
            let (mut tid, block) = (row_tid(self.row), super::tid_block(self.row));
            // SAFETY: the relation is open.
            unsafe { pg_sys::CheckForSerializableConflictIn(self.table.relation(), &raw mut tid, block) };
        }
        let mode = granted.own_mode().map_or(self.mode, |held| held.max(self.mode));
        let updater = Updater { xid: self.origin.xid, cid: self.origin.cid, mode, ending };
        let state = RowState { updater: Some(updater), lockers: granted.lockers() };
        streak::end_row(granted.leaf, self.row, state, self.origin.xid);
    }

    /// With `follows_updates`, also locks the versions that an update of other columns has made.
    pub fn lock(mut self, follows_updates: bool) -> Result<(), Refusal> {
        // SAFETY: this has to precede any lock that could end up in a multixact.
        unsafe { pg_sys::MultiXactIdSetOldestMember() };
        let mut followed = None;
        loop {
            let granted = self.acquire()?;
            match granted.updater {
                Some(updater)
                    if follows_updates && followed != Some(updater) && granted.own_mode().is_none() =>
                {
                    drop(granted);
                    self.lock_successors(updater)?;
                    followed = Some(updater);
                }
                _ => {
                    self.add_locker(granted);
                    return Ok(());
                }
            }
        }
    }

    fn lock_successors(&self, first: Updater) -> Result<(), Refusal> {
        let mut next = first.ending.successor(self.row);
        while let Some(row) = next {
            let mut claim = Self {
                row,
                wait: Wait::Block,
                purpose: XLTW_Oper::XLTW_LockUpdated,
                is_queued: false,
                ..*self
            };
            let updater = match claim.acquire() {
                Ok(granted) => {
                    let updater = granted.updater;
                    claim.add_locker(granted);
                    updater
                }
                Err(Refusal::Ended(last)) => return Err(Refusal::SuccessorEnded { updater: first, last }),
                Err(_) => None,
            };
            next = updater.and_then(|updater| updater.ending.successor(row));
        }
        Ok(())
    }

    fn add_locker(&self, mut granted: Granted) {
        if granted.own_mode() < Some(self.mode) {
            granted.running_lockers.retain(|&(xid, _)| xid != self.origin.xid);
            granted.running_lockers.push((self.origin.xid, self.mode));
            let state = RowState { updater: granted.updater, lockers: Lockers::of(&granted.running_lockers) };
            granted.leaf.assign(self.row..self.row + 1, Some(state));
        }
    }

    /// Waits until no other transaction holds the row in a conflicting mode.
    fn acquire(&mut self) -> Result<Granted, Refusal> {
        loop {
            pgrx::check_for_interrupts!();
            let leaf = streak::lock_leaf(self.table, self.row);
            let state = leaf.get(self.row).1.unwrap_or_default();
            let mut granted = Granted {
                leaf,
                stored_lockers: state.lockers,
                running_lockers: state.lockers.running(),
                updater: None,
            };
            let conflicts =
                |&&(xid, mode): &&(Xid, LockMode)| mode.conflicts_with(self.mode) && !xid.is_current();
            let mut blocker = granted.running_lockers.iter().find(conflicts).map(|&(xid, _)| xid);

            if let Some(updater) = state.updater {
                match (updater.xid.outcome(), updater.mode.conflicts_with(self.mode)) {
                    _ if updater.ending == Ending::Withdrawn => return Err(Refusal::Invisible),
                    (Outcome::Aborted, _) => {}
                    (Outcome::Current, _) if updater.cid >= self.origin.cid => {
                        return Err(Refusal::SelfModified(updater));
                    }
                    (Outcome::Current, _) => return Err(Refusal::Invisible),
                    // Like heap, wait for the remaining lockers before reporting this.
                    (Outcome::Committed, true) if blocker.is_some() => {}
                    (Outcome::Committed, true) => return Err(Refusal::Ended(updater)),
                    (Outcome::Running, true) => blocker = blocker.or(Some(updater.xid)),
                    (Outcome::Running | Outcome::Committed, false) => granted.updater = Some(updater),
                }
            }
            let Some(blocker) = blocker else { return Ok(granted) };
            // Queueing behind those who wait for us would be a deadlock.
            let must_queue = granted.own_mode().is_none() && self.purpose != XLTW_Oper::XLTW_LockUpdated;
            drop(granted);
            if must_queue && !self.is_queued {
                self.join_queue()?;
            }
            wait_for(self.table, self.row, blocker, self.wait, self.purpose)?;
        }
    }

    fn queue_mode(&self) -> pg_sys::LOCKMODE {
        (match self.mode {
            LockMode::KeyShare => pg_sys::AccessShareLock,
            LockMode::Share => pg_sys::RowShareLock,
            LockMode::NoKeyExclusive => pg_sys::ExclusiveLock,
            LockMode::Exclusive => pg_sys::AccessExclusiveLock,
        }) as _
    }

    fn join_queue(&mut self) -> Result<(), Refusal> {
        let (relation, mut tid) = (self.table.relation(), row_tid(self.row));
        // SAFETY: the relation is open. `Drop` or abort releases the lock.
        unsafe {
            if self.wait == Wait::Block {
                pg_sys::LockTuple(relation, &raw mut tid, self.queue_mode());
            } else if !compat::storage::try_lock_tuple(
                relation,
                &mut tid,
                self.queue_mode(),
                self.wait == Wait::Error,
            ) {
                return Err(give_up(self.table, self.wait));
            }
        }
        self.is_queued = true;
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.is_queued && !std::thread::panicking() {
            let mut tid = row_tid(self.row);
            // SAFETY: `join_queue` took this lock.
            unsafe { pg_sys::UnlockTuple(self.table.relation(), &raw mut tid, self.queue_mode()) };
        }
    }
}

pub fn wait_for(
    table: Table,
    row: u64,
    xid: Xid,
    wait: Wait,
    purpose: XLTW_Oper::Type,
) -> Result<(), Refusal> {
    // SAFETY: the relation is open, and no page is locked.
    unsafe {
        if wait == Wait::Block {
            let mut tid = row_tid(row);
            pg_sys::XactLockTableWait(xid.raw(), table.relation(), &raw mut tid, purpose);
        } else if !compat::storage::has_transaction_ended(xid.raw(), wait == Wait::Error) {
            return Err(give_up(table, wait));
        }
    }
    Ok(())
}

fn give_up(table: Table, wait: Wait) -> Refusal {
    if wait == Wait::Error {
        let message = format!("could not obtain lock on row in relation \"{}\"", table.name());
        fail(PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE, message);
    }
    Refusal::WouldBlock
}

/// Kills a row that `origin` has just inserted, at once and for everyone.
pub fn withdraw(table: Table, row: u64, origin: Origin) {
    let updater =
        Updater { xid: origin.xid, cid: origin.cid, mode: LockMode::Exclusive, ending: Ending::Withdrawn };
    States::of(table).assign(row..row + 1, Some(RowState { updater: Some(updater), lockers: Lockers::None }));
}
