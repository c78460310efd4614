//! Finding one row by its number.

use std::ops::Range;
use std::rc::Rc;

use pgrx::pg_sys;

use super::directory::{Container, Directory};
use super::horizon::{has_ended_for_all, is_dead_to_all};
use super::meta::is_initialized;
use super::row::RowData;
use super::state::{Ending, RowState, States};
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
    /// Numbers around the row, all of which are in its stripe, unmasked, and of its origin.
    alike: Option<Range<u64>>,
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
        let (rows, container) = Directory::of(table).get(row);
        match container? {
            Container::Reserved(origin) => match origin.xid.outcome() {
                // It has been written since the look-up.
                Outcome::Committed if !std::mem::replace(&mut was_committed, true) => {}
                Outcome::Committed => table.damaged(1, format_args!("committed row {row} was never written")),
                Outcome::Current if write::with_buffered_row(table, row, |_, _| ()).is_none() => return None,
                _ => return Some(Located { place: Place::Buffered(row), origin, alike: None }),
            },
            Container::Tail { block } => {
                let page = TailPage::read(table, block);
                let (origin, values) = page.row(row)?;
                return Some(Located {
                    place: Place::Tail { block, values: values.to_vec() },
                    origin,
                    alike: None,
                });
            }
            Container::Stripe(address) => {
                let stripe = Stripe::open(table, address);
                let position = stripe.positions(table, &(row..row + 1)).next()?;
                let status = stripe.status(table);
                if stripe.is_masked(table, status, position) {
                    return None;
                }
                let common = if status.is_frozen() { Some(Origin::FROZEN) } else { stripe.common_origin() };
                let origin = common.unwrap_or_else(|| stripe.origin(table, position));
                let alike = (common.is_some() && !status.has_mask()).then_some(rows);
                return Some(Located { place: Place::Stripe(stripe, position), origin, alike });
            }
        }
    }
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

/// Fetches rows for a snapshot, and is quick about the neighbours of one that it has seen.
#[derive(Default)]
pub struct Fetcher {
    visible: Option<VisibleRows>,
}

struct VisibleRows {
    rows: Range<u64>,
    stripe: Rc<Stripe>,
    snapshot: pg_sys::Snapshot,
}

impl Fetcher {
    pub fn fetch(&mut self, viewer: Viewer, row: u64) -> Fetched {
        let table = viewer.table();
        if let Some(known) = &self.visible
            && known.snapshot == viewer.snapshot()
            && known.rows.contains(&row)
        {
            let position = known.stripe.positions(table, &(row..row + 1)).next();
            return position
                .map_or(Fetched::Dead, |at| Fetched::Visible(Place::Stripe(known.stripe.clone(), at)));
        }
        if viewer.sees_everything() {
            return locate(table, row).map_or(Fetched::Dead, |found| Fetched::Visible(found.place));
        }

        let (same_state, state) = state_around(table, row);
        if let Some(updater) =
            state.updater.filter(|&updater| viewer.is_mvcc() && viewer.sees_ending(updater))
        {
            return if has_ended_for_all(table, updater) { Fetched::Dead } else { Fetched::Invisible };
        }
        let Some(Located { mut place, origin, alike }) = locate(table, row) else { return Fetched::Dead };
        if !viewer.sees(origin, state) {
            if is_dead_to_all(table, origin, state) {
                return Fetched::Dead;
            }
            viewer.missed_write(origin.xid);
            return Fetched::Invisible;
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
                pg_sys::PredicateLockTID(table.relation(), &mut row_tid(row), viewer.snapshot(), inserter);
            }
            // Read again: a writer that came before the predicate lock has not noticed us.
            self::state(table, row).updater.inspect(|updater| viewer.missed_write(updater.xid));
        } else if let (true, Place::Stripe(stripe, _), Some(alike)) = (viewer.is_mvcc(), &place, alike) {
            let rows = alike.start.max(same_state.start)..alike.end.min(same_state.end);
            self.visible = Some(VisibleRows { rows, stripe: stripe.clone(), snapshot: viewer.snapshot() });
        }
        Fetched::Visible(place)
    }
}
