//! What a span's rows amount to under a horizon.

use pgcolumnar_format::RowMask;

use crate::storage::horizon::{Fate, Horizon};
use crate::storage::span::Span;
use crate::storage::state::RowState;
use crate::storage::xid::{Origin, Xid};

pub struct Census {
    /// The container's positions that need not be kept, those already masked included.
    pub dead: RowMask,
    pub newly_dead_count: usize,
    /// Deleted, but still visible to some snapshot.
    pub recently_dead_count: usize,
    /// Whether every row that is kept can be frozen.
    pub can_freeze: bool,
    /// Among the inserters that stay unfrozen if the container is left in place.
    pub oldest_inserter: Option<Xid>,
}

impl Census {
    pub fn of(span: &Span, horizon: &mut Horizon) -> Self {
        let mut dead = span.absent();
        let absent_count = dead.count();
        let mut recently_dead_count = 0;
        for (positions, updater) in span.updaters() {
            match horizon.ending(updater) {
                Fate::Dead => dead.insert_range(positions),
                Fate::RecentlyDead => recently_dead_count += positions.len(),
                _ => {}
            }
        }

        let (mut can_freeze, mut oldest_inserter) = (true, None::<Xid>);
        let mut is_aborted = |origin: Origin| {
            let is_aborted = horizon.fate(origin, RowState::default()) == Fate::Dead;
            if !is_aborted && !origin.is_frozen() {
                can_freeze &= horizon.freeze(origin).is_frozen();
                oldest_inserter = Some(oldest_inserter.map_or(origin.xid, |oldest| oldest.older(origin.xid)));
            }
            is_aborted
        };
        match span.common_origin() {
            Some(origin) if is_aborted(origin) => dead.insert_range(span.positions()),
            Some(_) => {}
            None => {
                for position in span.positions() {
                    if !dead.contains(position) && is_aborted(span.origin(position)) {
                        dead.insert(position);
                    }
                }
            }
        }
        let oldest_inserter = oldest_inserter.filter(|_| !can_freeze);
        Self {
            newly_dead_count: dead.count() - absent_count,
            dead,
            recently_dead_count,
            can_freeze,
            oldest_inserter,
        }
    }

    pub fn kept_count(&self) -> usize {
        self.dead.row_count() - self.dead.count()
    }
}
