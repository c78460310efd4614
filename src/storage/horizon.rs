//! Which rows every snapshot agrees on, and so can be frozen or removed.

use super::change::{self, log_standby_conflict};
use super::span::Span;
use super::state::{Ending, RowState, Updater};
use super::table::Table;
use super::xid::{Origin, Outcome, Xid};
use crate::compat;

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Live,
    /// Another transaction, or this one, is still at it.
    Inserting(Xid),
    Deleting(Xid),
    RecentlyDead,
    Dead,
}

pub struct Horizon {
    table: Table,
    /// Every snapshot sees the transactions before this one as finished.
    xid: Xid,
    /// The newest commit that a verdict has relied on, and that standbys have not been told of.
    newest_settled: Option<Xid>,
    /// Whether one of those commits was a deletion's.
    has_settled_deletion: bool,
    last_inserter: LastOutcome,
    last_updater: LastOutcome,
}

/// The transaction that was last asked about. An unfinished one may be remembered past its end.
#[derive(Default)]
struct LastOutcome(Option<(Xid, Outcome)>);

impl LastOutcome {
    fn of(&mut self, xid: Xid) -> Outcome {
        let known = self.0.filter(|(other, _)| *other == xid);
        self.0.insert(known.unwrap_or_else(|| (xid, xid.outcome()))).1
    }
}

impl Horizon {
    pub fn now(table: Table) -> Self {
        // SAFETY: the relation is open.
        Self::at(table, unsafe { compat::storage::oldest_xmin(table.relation()) }.into())
    }

    pub fn at(table: Table, xid: Xid) -> Self {
        Self {
            table,
            xid,
            newest_settled: None,
            has_settled_deletion: false,
            last_inserter: LastOutcome::default(),
            last_updater: LastOutcome::default(),
        }
    }

    pub fn xid(&self) -> Xid {
        self.xid
    }

    fn is_settled(&mut self, committed: Xid) -> bool {
        let is_settled = committed.precedes(self.xid);
        if is_settled {
            self.newest_settled =
                Some(self.newest_settled.map_or(committed, |newest| newest.newer(committed)));
        }
        is_settled
    }

    pub fn fate(&mut self, origin: Origin, state: RowState) -> Fate {
        let inserter =
            if origin.is_frozen() { Outcome::Committed } else { self.last_inserter.of(origin.xid) };
        let ending = state.updater.map_or(Fate::Live, |updater| self.ending(updater));
        match (inserter, ending) {
            (Outcome::Aborted, _) | (_, Fate::Dead) => Fate::Dead,
            (Outcome::Running, _) | (Outcome::Current, Fate::Live) => Fate::Inserting(origin.xid),
            (Outcome::Current | Outcome::Committed, ending) => ending,
        }
    }

    /// The fate of a row that has this updater, leaving its inserter aside.
    pub fn ending(&mut self, updater: Updater) -> Fate {
        if updater.ending == Ending::Withdrawn {
            return Fate::Dead;
        }
        match self.last_updater.of(updater.xid) {
            Outcome::Aborted => Fate::Live,
            Outcome::Current | Outcome::Running => Fate::Deleting(updater.xid),
            Outcome::Committed if self.is_settled(updater.xid) => {
                self.has_settled_deletion = true;
                Fate::Dead
            }
            Outcome::Committed => Fate::RecentlyDead,
        }
    }

    /// The origin to store for a row that is not dead: frozen if it can be.
    pub fn freeze(&mut self, origin: Origin) -> Origin {
        let can_freeze = !origin.is_frozen()
            && self.last_inserter.of(origin.xid) == Outcome::Committed
            && self.is_settled(origin.xid);
        if can_freeze { origin.frozen() } else { origin }
    }

    /// Call this before changing the table on the strength of the verdicts so far.
    pub fn make_final(&mut self) {
        let logged =
            self.newest_settled.take().and_then(|newest| log_standby_conflict(self.table, newest.widen()));
        // An index forgets a removed row without logging it, so no crash may undo an asynchronous commit.
        change::flush(logged.filter(|_| std::mem::take(&mut self.has_settled_deletion)));
    }

    /// Calls `visit` with the position, origin, state and fate of each row that the span has.
    pub fn visit(&mut self, span: &Span, mut visit: impl FnMut(&mut Self, usize, Origin, RowState, Fate)) {
        let absent = span.absent();
        for position in span.positions().filter(|&position| !absent.contains(position)) {
            pgrx::check_for_interrupts!();
            let state = if span.states.is_empty() {
                RowState::default()
            } else {
                span.state(span.row_number(position))
            };
            let origin = span.origin(position);
            let fate = self.fate(origin, state);
            visit(self, position, origin, state, fate);
        }
    }
}

/// A cheaper and more cautious test than `Horizon::fate`, for single rows.
pub fn is_dead_to_all(table: Table, origin: Origin, state: RowState) -> bool {
    state.updater.is_some_and(|updater| has_ended_for_all(table, updater))
        || (!origin.is_frozen() && origin.xid.outcome() == Outcome::Aborted)
}

pub fn has_ended_for_all(table: Table, updater: Updater) -> bool {
    // SAFETY: the relation is open.
    let is_old = || unsafe { compat::storage::is_removable(table.relation(), updater.xid.raw()) };
    updater.ending == Ending::Withdrawn || (is_old() && updater.xid.did_commit())
}
