//! Which rows a snapshot sees. The rules are heap's, for every type of snapshot.

use std::cell::{Cell, RefCell};

use pgcolumnar_format::RowMask;
use pgrx::pg_sys::{self, SnapshotType};

use super::horizon::{has_ended_for_all, is_dead_to_all};
use super::span::Span;
use super::state::{Ending, Lockers, RowState, Updater};
use super::table::Table;
use super::xid::{Origin, Outcome, Xid, next_full_xid};

#[derive(Clone, Copy)]
pub struct Viewer {
    table: Table,
    snapshot: pg_sys::Snapshot,
    /// Whether this is a serializable transaction whose reads can still cause a conflict.
    pub tracks_conflicts: bool,
}

impl Viewer {
    /// # Safety
    /// `snapshot` stays valid while the viewer is used.
    pub unsafe fn new(table: Table, snapshot: pg_sys::Snapshot) -> Self {
        // SAFETY: both are valid.
        let tracks_conflicts = is_serializable()
            && unsafe { pg_sys::CheckForSerializableConflictOutNeeded(table.relation(), snapshot) };
        Self { table, snapshot, tracks_conflicts }
    }

    pub fn table(self) -> Table {
        self.table
    }

    pub fn snapshot(self) -> pg_sys::Snapshot {
        self.snapshot
    }

    fn data(&self) -> &pg_sys::SnapshotData {
        // SAFETY: by the promise given to `new`.
        unsafe { &*self.snapshot }
    }

    pub fn is_mvcc(self) -> bool {
        self.data().snapshot_type == SnapshotType::SNAPSHOT_MVCC
    }

    pub fn sees_everything(self) -> bool {
        self.data().snapshot_type == SnapshotType::SNAPSHOT_ANY
    }

    /// Whether an MVCC snapshot sees the work of a command.
    fn sees_command(self, xid: Xid, cid: u32) -> bool {
        if xid.precedes(self.data().xmin.into()) {
            return xid.did_commit();
        }
        if xid.is_current() {
            return cid < self.data().curcid;
        }
        // SAFETY: the snapshot is valid.
        !unsafe { pg_sys::XidInMVCCSnapshot(xid.raw(), self.snapshot) } && xid.did_commit()
    }

    /// For an MVCC snapshot.
    pub fn sees_insertion(self, origin: Origin) -> bool {
        origin.is_frozen() || self.sees_command(origin.xid, origin.cid)
    }

    pub fn sees_ending(self, updater: Updater) -> bool {
        match self.data().snapshot_type {
            SnapshotType::SNAPSHOT_ANY => false,
            _ if updater.ending == Ending::Withdrawn => true,
            SnapshotType::SNAPSHOT_MVCC => self.sees_command(updater.xid, updater.cid),
            SnapshotType::SNAPSHOT_NON_VACUUMABLE => has_ended_for_all(self.table, updater),
            _ => matches!(updater.xid.outcome(), Outcome::Current | Outcome::Committed),
        }
    }

    pub fn sees(self, origin: Origin, state: RowState) -> bool {
        match self.data().snapshot_type {
            SnapshotType::SNAPSHOT_MVCC => {
                self.sees_insertion(origin) && !state.updater.is_some_and(|updater| self.sees_ending(updater))
            }
            SnapshotType::SNAPSHOT_ANY => true,
            SnapshotType::SNAPSHOT_SELF => matches!(present(origin, state), Some((None, _))),
            SnapshotType::SNAPSHOT_DIRTY => self.report_writers(present(origin, state), state),
            SnapshotType::SNAPSHOT_NON_VACUUMABLE => !is_dead_to_all(self.table, origin, state),
            other => panic!("unsupported snapshot type {other}"),
        }
    }

    /// A dirty snapshot tells its owner which transactions to wait for.
    fn report_writers(self, writers: Option<(Option<Xid>, Option<Xid>)>, state: RowState) -> bool {
        let (inserter, deleter) = writers.unwrap_or_default();
        // SAFETY: the snapshot is valid, and these fields are its output.
        let snapshot = unsafe { &mut *self.snapshot };
        snapshot.xmin = inserter.unwrap_or(Xid(0)).raw();
        snapshot.xmax = deleter.unwrap_or(Xid(0)).raw();
        snapshot.speculativeToken = match state.lockers {
            Lockers::Speculative { token, .. } if inserter.is_some() => token,
            _ => 0,
        };
        writers.is_some()
    }

    /// Tells a serializable transaction of a write that it has read past.
    pub fn missed_write(self, xid: Xid) {
        if !self.tracks_conflicts || !matches!(xid.outcome(), Outcome::Running | Outcome::Committed) {
            return;
        }
        // SAFETY: the subtransaction log covers everything from this transaction's xmin on.
        unsafe {
            let oldest = Xid::from(pg_sys::TransactionXmin);
            if !xid.precedes(oldest) {
                let top = pg_sys::SubTransGetTopmostTransaction(xid.raw());
                if !Xid::from(top).precedes(oldest) {
                    pg_sys::CheckForSerializableConflictOut(self.table.relation(), top, self.snapshot);
                }
            }
        }
    }

    /// The positions of a span that an MVCC snapshot does not see.
    pub fn hidden(self, span: &Span) -> RowMask {
        let mut memo = Memo::new(self);
        let mut hidden = span.absent();
        let mut sees = |origin: Origin| {
            let is_seen = origin.is_frozen() || memo.sees(origin.xid, origin.cid);
            if !is_seen {
                self.missed_write(origin.xid);
            }
            is_seen
        };
        match span.common_origin() {
            Some(origin) if sees(origin) => {}
            Some(_) => hidden.insert_range(span.positions()),
            None => {
                for position in span.positions() {
                    if !hidden.contains(position) && !sees(span.origin(position)) {
                        hidden.insert(position);
                    }
                }
            }
        }
        for (positions, updater) in span.updaters() {
            if updater.ending == Ending::Withdrawn || memo.sees(updater.xid, updater.cid) {
                hidden.insert_range(positions);
            } else if self.tracks_conflicts
                && !positions.into_iter().all(|position| hidden.contains(position))
            {
                self.missed_write(updater.xid);
            }
        }
        hidden
    }
}

#[inline]
pub fn is_serializable() -> bool {
    // SAFETY: only this thread touches the setting.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

/// If the row exists as things stand, the running transactions that are inserting and deleting it.
fn present(origin: Origin, state: RowState) -> Option<(Option<Xid>, Option<Xid>)> {
    if state.updater.is_some_and(|updater| updater.ending == Ending::Withdrawn) {
        return None;
    }
    match if origin.is_frozen() { Outcome::Committed } else { origin.xid.outcome() } {
        Outcome::Aborted => return None,
        Outcome::Running => return Some((Some(origin.xid), None)),
        Outcome::Current | Outcome::Committed => {}
    }
    match state.updater.map(|updater| (updater.xid, updater.xid.outcome())) {
        None | Some((_, Outcome::Aborted)) => Some((None, None)),
        Some((xid, Outcome::Running)) => Some((None, Some(xid))),
        Some((_, Outcome::Current | Outcome::Committed)) => None,
    }
}

/// Does for scans what hint bits do on heap: it spares them the commit log.
struct Memo {
    viewer: Viewer,
    last: Option<(Xid, u32, bool)>,
}

const COMMITTED_WORD_COUNT: usize = 4096;

thread_local! {
    /// Direct-mapped: an xid divided by 64, and which of those 64 are known to have committed.
    static COMMITTED: RefCell<Vec<(u32, u64)>> = const { RefCell::new(Vec::new()) };
    static COMMITTED_ERA: Cell<Option<u64>> = const { Cell::new(None) };
}

impl Memo {
    fn new(viewer: Viewer) -> Self {
        Self { viewer, last: None }
    }

    #[inline(always)]
    fn sees(&mut self, xid: Xid, cid: u32) -> bool {
        match self.last {
            Some((last_xid, last_cid, is_seen)) if (last_xid, last_cid) == (xid, cid) => is_seen,
            _ => self.look_up(xid, cid),
        }
    }

    fn look_up(&mut self, xid: Xid, cid: u32) -> bool {
        let is_seen = match self.last {
            Some(_) if xid.precedes(self.viewer.data().xmin.into()) => did_commit(xid),
            Some(_) => self.viewer.sees_command(xid, cid),
            None => {
                // Forget everything long before an xid can come round again.
                let era = Some(next_full_xid() >> 30);
                if COMMITTED_ERA.replace(era) != era {
                    COMMITTED.take();
                }
                self.viewer.sees_command(xid, cid)
            }
        };
        self.last = Some((xid, cid, is_seen));
        is_seen
    }
}

fn did_commit(xid: Xid) -> bool {
    COMMITTED.with_borrow_mut(|committed| {
        committed.resize(COMMITTED_WORD_COUNT, (0, 0));
        let (key, bits) = &mut committed[(xid.0 / 64) as usize % COMMITTED_WORD_COUNT];
        if *key != xid.0 / 64 {
            (*key, *bits) = (xid.0 / 64, 0);
        }
        let bit = 1 << (xid.0 % 64);
        if *bits & bit == 0 && xid.did_commit() {
            *bits |= bit;
        }
        *bits & bit != 0
    })
}
