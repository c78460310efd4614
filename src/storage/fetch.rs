//! Finding one row by its number.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use pgrx::pg_sys;

use super::directory::{Container, Directory};
use super::horizon::{has_ended_for_all, is_dead_to_all};
use super::meta::is_initialized;
use super::row::RowData;
use super::state::{Ending, RowState, States, Updater};
use super::stripe::Stripe;
use super::table::Table;
use super::tail::TailPage;
use super::visibility::Viewer;
use super::xid::{Origin, Outcome, Xid};
use super::{row_tid, write};

pub enum Place {
    Stripe(Rc<Stripe>, usize),
    Tail { block: u32, values: Vec<u8> },
    Buffered(u64),
}

impl Place {
    pub fn data(&self) -> RowData<'_> {
        match self {
            Self::Stripe(stripe, position) => RowData::Stripe(stripe, *position),
            Self::Tail { block, values } => RowData::Tail { block: *block, values },
            Self::Buffered(row) => RowData::Buffered(*row),
        }
    }
}

pub struct Located {
    pub place: Place,
    /// `Origin::FROZEN` in a frozen stripe.
    pub origin: Origin,
    /// The numbers that lead to the row's container.
    run: Range<u64>,
    /// Whether all of their rows are unmasked and of the same origin.
    is_run_alike: bool,
}

impl Located {
    /// What the system columns show.
    pub fn written_origin(&self, table: Table) -> Origin {
        match &self.place {
            Place::Stripe(stripe, position) => stripe.origin(table, *position),
            _ => self.origin,
        }
    }
}

/// Finds a row that has not been removed. To judge it, read its state before this, not after.
pub fn locate(table: Table, row: u64) -> Option<Located> {
    if !is_initialized(table) {
        return None;
    }
    let mut was_committed = false;
    loop {
        let (run, container) = Directory::of(table).get(row);
        match container? {
            Container::Reserved(origin) => match origin.xid.outcome() {
                // It has been written since the look-up.
                Outcome::Committed if !std::mem::replace(&mut was_committed, true) => {}
                Outcome::Committed => table.damaged(1, format_args!("committed row {row} was never written")),
                // A parallel worker shares its leader's transaction, but not its buffers.
                Outcome::Current
                    if !is_parallel_worker() && write::with_buffered_row(table, row, |_, _| ()).is_none() =>
                {
                    return None;
                }
                _ => return Some(Located { place: Place::Buffered(row), origin, run, is_run_alike: false }),
            },
            Container::Tail { block } => {
                let page = TailPage::read(table, block);
                let (origin, values) = page.row(row)?;
                return Some(Located {
                    place: Place::Tail { block, values: values.to_vec() },
                    origin,
                    run,
                    is_run_alike: false,
                });
            }
            Container::Stripe(address) => {
                let stripe = Stripe::open(table, address);
                let position = stripe.position(table, row)?;
                let status = stripe.status(table);
                if stripe.is_masked(table, status, position) {
                    return None;
                }
                let common = if status.is_frozen() { Some(Origin::FROZEN) } else { stripe.common_origin() };
                let origin = common.unwrap_or_else(|| stripe.origin(table, position));
                let is_run_alike = common.is_some() && !status.has_mask();
                return Some(Located { place: Place::Stripe(stripe, position), origin, run, is_run_alike });
            }
        }
    }
}

/// Some of the numbers that lead to a stripe.
struct StripeRows {
    rows: Range<u64>,
    stripe: Rc<Stripe>,
}

impl StripeRows {
    #[inline]
    fn find(&self, table: Table, row: u64) -> Option<Place> {
        let position = self.rows.contains(&row).then(|| self.stripe.position(table, row))??;
        Some(Place::Stripe(self.stripe.clone(), position))
    }
}

thread_local! {
    /// Where `place_of` last found a row. The transaction's xid keeps those pages from being reused.
    static LAST_STRIPE: RefCell<Option<(pg_sys::Oid, StripeRows)>> = const { RefCell::new(None) };
}

/// Finds a row whose visibility is known or of no concern. A bulk update does so for every row.
#[inline]
pub fn place_of(table: Table, row: u64) -> Option<Place> {
    let known = LAST_STRIPE
        .with_borrow(|last| last.as_ref().filter(|(oid, _)| *oid == table.oid())?.1.find(table, row));
    if known.is_some() {
        return known;
    }
    let has_xid = Xid::current_if_any().is_some();
    let found = locate(table, row)?;
    if let (true, Place::Stripe(stripe, _)) = (has_xid, &found.place) {
        LAST_STRIPE.set(Some((table.oid(), StripeRows { rows: found.run, stripe: stripe.clone() })));
    }
    Some(found.place)
}

/// For when a transaction, a subtransaction or a table's file ends.
pub fn forget_last_stripe() {
    LAST_STRIPE.take();
}

fn is_parallel_worker() -> bool {
    // SAFETY: set once, when a worker starts.
    unsafe { pg_sys::ParallelWorkerNumber >= 0 }
}

/// A row's state, and the numbers around it that have the same.
fn state_around(table: Table, row: u64) -> (Range<u64>, RowState) {
    let (rows, state) = if is_initialized(table) { States::of(table).get(row) } else { (0..0, None) };
    (rows, state.unwrap_or_default())
}

pub fn state(table: Table, row: u64) -> RowState {
    state_around(table, row).1
}

/// Unlike a fetch, this does not count as a read.
pub fn is_visible(viewer: Viewer, row: u64) -> bool {
    let state = state(viewer.table(), row);
    locate(viewer.table(), row).is_some_and(|found| viewer.sees(found.origin, state))
}

/// Whether an index may forget the row. If so, also the transaction that a standby must have seen end.
pub fn removable(table: Table, row: u64) -> Option<Option<Xid>> {
    if let Some(updater) = state(table, row).updater.filter(|&updater| has_ended_for_all(table, updater)) {
        return Some((updater.ending != Ending::Withdrawn).then_some(updater.xid));
    }
    locate(table, row)
        .is_none_or(|found| is_dead_to_all(table, found.origin, RowState::default()))
        .then_some(None)
}

pub enum Fetched {
    Visible(Place),
    Invisible,
    /// No snapshot will ever see the row again.
    Dead,
}

impl Fetched {
    fn ended(table: Table, updater: Updater) -> Self {
        // An index marks a dead row's entry without logging it, so the verdict has to survive a crash.
        let is_dead =
            has_ended_for_all(table, updater) && !(table.needs_wal() && updater.xid.is_commit_unflushed());
        if is_dead { Self::Dead } else { Self::Invisible }
    }
}

/// Fetches rows for a snapshot, and is quick about the neighbours of one that it has seen.
#[derive(Default)]
pub struct Fetcher {
    /// Rows that an MVCC snapshot sees all of.
    visible: Option<(pg_sys::Snapshot, StripeRows)>,
}

impl Fetcher {
    pub fn fetch(&mut self, viewer: Viewer, row: u64) -> Fetched {
        let table = viewer.table();
        let known = self.visible.as_ref().filter(|(snapshot, _)| *snapshot == viewer.snapshot());
        if let Some(place) = known.and_then(|(_, rows)| rows.find(table, row)) {
            return Fetched::Visible(place);
        }
        if viewer.sees_everything() {
            return place_of(table, row).map_or(Fetched::Dead, Fetched::Visible);
        }

        let (same_state, state) = state_around(table, row);
        if let Some(updater) = state.updater.filter(|&updater| viewer.sees_ending(updater)) {
            return Fetched::ended(table, updater);
        }
        let Some(Located { mut place, origin, run, is_run_alike }) = locate(table, row) else {
            return Fetched::Dead;
        };
        if !viewer.sees(origin, state) {
            if is_dead_to_all(table, origin, RowState::default()) {
                return Fetched::Dead;
            }
            viewer.missed_write(origin.xid);
            return Fetched::Invisible;
        }
        // Its inserter may have ended it, and committed, since the state was read.
        if !viewer.is_mvcc() && !origin.is_frozen() && self::state(table, row) != state {
            return self.fetch(viewer, row);
        }
        if matches!(place, Place::Buffered(_)) && origin.xid.outcome() == Outcome::Committed {
            // It may have been judged as committed, and then the caller will read its values.
            let Some(written) = locate(table, row) else { return Fetched::Dead };
            place = written.place;
        }

        if viewer.tracks_conflicts {
            // SAFETY: the relation and the snapshot are valid.
            unsafe {
                let inserter = if origin.is_frozen() { Origin::FROZEN } else { origin }.xid.raw();
                let mut tid = row_tid(row);
                pg_sys::PredicateLockTID(table.relation(), &raw mut tid, viewer.snapshot(), inserter);
            }
            // Read again: a writer that came before the predicate lock has not noticed us.
            self::state(table, row).updater.inspect(|updater| viewer.missed_write(updater.xid));
        } else if let (true, Place::Stripe(stripe, _)) = (viewer.is_mvcc() && is_run_alike, &place) {
            let rows = run.start.max(same_state.start)..run.end.min(same_state.end);
            self.visible = Some((viewer.snapshot(), StripeRows { rows, stripe: stripe.clone() }));
        }
        Fetched::Visible(place)
    }
}
