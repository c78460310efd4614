//! Copies a table into a new file under new row numbers, for VACUUM FULL and CLUSTER.

use hashbrown::HashMap;
use pgcolumnar_format::{Error, memory};

use super::output::Output;
use crate::api::options::Options;
use crate::errors::fail_to_buffer;
use crate::storage::horizon::{Fate, Horizon};
use crate::storage::meta::{MetaPage, is_initialized};
use crate::storage::row::RowData;
use crate::storage::state::{Ending, Lockers, RowState, States};
use crate::storage::table::Table;
use crate::storage::tree::ALL_KEYS;
use crate::storage::values::Datums;
use crate::storage::xid::Origin;

pub enum Values<'a> {
    Stored(RowData<'a>),
    Datums(Datums<'a>),
}

/// Both tables are locked exclusively.
pub struct Rewrite {
    old: Table,
    new: Table,
    output: Output,
    row_count: u64,
    /// The new numbers of the versions that a recently dead row leads to, once they are known.
    successors: HashMap<u64, Option<u64>>,
    /// The new number, old successor and state of each row that is waiting for `successors`.
    updated: Vec<(u64, u64, RowState)>,
}

impl Rewrite {
    pub fn new(old: Table, new: Table, options: &Options, horizon: &mut Horizon) -> Self {
        let mut successors = HashMap::new();
        for (rows, state) in is_initialized(old).then(|| States::of(old).iter(ALL_KEYS)).into_iter().flatten()
        {
            if let Some(updater) = state.updater
                && matches!(updater.ending, Ending::Updated { .. })
                && !matches!(horizon.ending(updater), Fate::Dead | Fate::Live)
            {
                let reserved = successors.try_reserve((rows.end - rows.start) as usize);
                reserved.unwrap_or_else(|_| fail_to_buffer(Error::OutOfMemory));
                successors.extend(rows.filter_map(|row| Some((updater.ending.successor(row)?, None))));
            }
        }
        Self { old, new, output: Output::new(new, options, 0), row_count: 0, successors, updated: Vec::new() }
    }

    /// Appends a row that is not dead.
    pub fn push(
        &mut self,
        horizon: &mut Horizon,
        old_row: u64,
        origin: Origin,
        mut state: RowState,
        values: Values,
    ) {
        let row = self.row_count;
        if row == 0 {
            drop(MetaPage::lock(self.new));
        }
        if self.output.is_full_before(row) {
            self.output.emit(row);
        }
        match values {
            Values::Stored(data) => self.output.push_stored(row, horizon.freeze(origin), self.old, data),
            Values::Datums(datums) => self.output.push_datums(row, horizon.freeze(origin), datums),
        }
        self.row_count += 1;
        if let Some(new_row) = self.successors.get_mut(&old_row) {
            *new_row = Some(row);
        }

        state.updater = state.updater.filter(|&updater| horizon.ending(updater) != Fate::Live);
        state.lockers = if state.lockers.running().is_empty() { Lockers::None } else { state.lockers };
        match state.updater.and_then(|updater| updater.ending.successor(old_row)) {
            Some(successor) => {
                memory::make_room(&mut self.updated, 1).unwrap_or_else(fail_to_buffer);
                self.updated.push((row, successor, state));
            }
            None if state == RowState::default() => {}
            None => States::of(self.new).assign(row..row + 1, Some(state)),
        }
    }

    pub fn finish(mut self) {
        if self.row_count == 0 {
            return;
        }
        self.output.emit(self.row_count);
        for (row, old_successor, mut state) in self.updated {
            let successor = self.successors.get(&old_successor).copied().flatten();
            let ending = successor.map_or(Ending::Deleted, |successor| Ending::updated(row, successor));
            state.updater.iter_mut().for_each(|updater| updater.ending = ending);
            States::of(self.new).assign(row..row + 1, Some(state));
        }
        MetaPage::lock(self.new).update(|meta| {
            meta.next_row = self.row_count.into();
            meta.stored_row_count = self.row_count.into();
        });
    }
}
