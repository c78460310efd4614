//! VACUUM FULL and CLUSTER: the order in which rows go into the new file.

use pgrx::pg_sys::{self, Relation};

use super::sort::Sort;
use crate::api::options::Options;
use crate::compat;
use crate::storage::fetch::{self, locate};
use crate::storage::horizon::{Fate, Horizon};
use crate::storage::maintain::rewrite::{Rewrite, Values};
use crate::storage::table::Table;
use crate::storage::visibility::Viewer;
use crate::storage::xid::Xid;
use crate::storage::{TableScan, tid_row};

#[derive(Default)]
pub struct Counts {
    pub kept: f64,
    pub removed: f64,
    pub recently_dead: f64,
}

impl Counts {
    /// Returns whether the row is kept.
    fn add(&mut self, fate: Fate) -> bool {
        match fate {
            Fate::Dead => self.removed += 1.0,
            Fate::RecentlyDead | Fate::Deleting(_) => {
                (self.kept, self.recently_dead) = (self.kept + 1.0, self.recently_dead + 1.0)
            }
            Fate::Live | Fate::Inserting(_) => self.kept += 1.0,
        }
        fate != Fate::Dead
    }
}

/// # Safety
/// Both relations are ours and locked exclusively, and `index` is null or open.
pub unsafe fn copy(old: Relation, new: Relation, index: Relation, oldest_xmin: Xid) -> Counts {
    // SAFETY: by the caller's promise.
    unsafe {
        let (old, new) = (Table::new(old), Table::new(new));
        let options = Options::of(old);
        let mut scan =
            TableScan::unrecorded(Viewer::new(old, &raw mut pg_sys::SnapshotAnyData), std::ptr::null());
        let mut horizon = Horizon::at(old, oldest_xmin);
        let mut rewrite = Rewrite::new(old, new, &options, &mut horizon);
        let mut counts = Counts::default();
        // Reading rows in an index's order decodes blocks over and over, so a sort always wins.
        if index.is_null() || (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID {
            let sort = if index.is_null() {
                Sort::by_columns(old, &options.sort_by)
            } else {
                Some(Sort::by_index(old, index))
            };
            copy_scanned(&mut scan, sort, &mut horizon, &mut rewrite, &mut counts);
        } else {
            copy_indexed(old, index, &mut horizon, &mut rewrite, &mut counts);
        }
        rewrite.finish();
        counts
    }
}

fn copy_scanned(
    scan: &mut TableScan,
    mut sort: Option<Sort>,
    horizon: &mut Horizon,
    rewrite: &mut Rewrite,
    counts: &mut Counts,
) {
    while let Some(span) = scan.next_span() {
        horizon.visit(&span, |horizon, position, origin, state, fate| {
            let (row, data) = (span.row_number(position), span.data(position));
            match &mut sort {
                _ if !counts.add(fate) => {}
                Some(sort) => sort.push(row, origin, data),
                None => rewrite.push(horizon, row, origin, state, Values::Stored(data)),
            }
        });
        span.forget_decoded();
    }
    if let Some(sort) = sort {
        let table = scan.viewer().table();
        sort.drain(|row, origin, datums| {
            rewrite.push(horizon, row, origin, fetch::state(table, row), Values::Datums(datums))
        });
    }
}

/// # Safety
/// `index` is an open index of the table.
unsafe fn copy_indexed(
    table: Table,
    index: Relation,
    horizon: &mut Horizon,
    rewrite: &mut Rewrite,
    counts: &mut Counts,
) {
    // SAFETY: by the caller's promise. A TID is valid until the next one is asked for.
    unsafe {
        let scan = compat::am::begin_index_scan(table.relation(), index, &raw mut pg_sys::SnapshotAnyData);
        pg_sys::index_rescan(scan, std::ptr::null_mut(), 0, std::ptr::null_mut(), 0);
        while let Some(&tid) =
            pg_sys::index_getnext_tid(scan, pg_sys::ScanDirection::ForwardScanDirection).as_ref()
        {
            pgrx::check_for_interrupts!();
            let Some((row, found)) = tid_row(tid).and_then(|row| Some((row, locate(table, row)?))) else {
                continue;
            };
            let (written, state) = (found.written_origin(table), fetch::state(table, row));
            let origin = if found.origin.is_frozen() { written.frozen() } else { written };
            if counts.add(horizon.fate(origin, state)) {
                rewrite.push(horizon, row, origin, state, Values::Stored(found.place.data()));
            }
        }
        pg_sys::index_endscan(scan);
    }
}
