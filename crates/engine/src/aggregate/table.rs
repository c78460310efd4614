//! One thread's groups and their states.

use super::grouping::Grouping;
use super::keys::Keys;
use super::run::{Run, RunReader, Slice};
use super::state::State;
use crate::error::Result;

pub struct Table<'a> {
    pub keys: Keys<'a>,
    pub states: Vec<State>,
}

impl<'a> Table<'a> {
    pub fn new(grouping: &Grouping) -> Result<Self> {
        let mut table = Self { keys: Keys::new(&grouping.key_types), states: Vec::new() };
        table.clear(grouping, false)?;
        Ok(table)
    }

    /// Keeps the numbers of strings. Without keys, the one group is there even if no row is.
    pub fn clear(&mut self, grouping: &Grouping, is_appending: bool) -> Result<()> {
        self.keys.index.clear(is_appending);
        self.states =
            grouping.states.iter().map(|state| State::new(&state.kind, state.argument_type())).collect();
        if grouping.key_types.is_empty() {
            self.keys.assign(&[], 1)?;
            self.states.iter_mut().try_for_each(|state| state.grow(1))?;
        }
        Ok(())
    }

    pub fn group_count(&self) -> usize {
        self.keys.index.group_count()
    }

    pub fn size_bytes(&self) -> usize {
        self.keys.size_bytes()
            + self.states.iter().map(|state| state.size_bytes(self.group_count())).sum::<usize>()
    }

    pub fn export(&mut self, bytes: &mut Vec<u8>) -> Result<Run> {
        let may_be_sifted = self.states.iter().any(|state| matches!(state, State::RowCount(_)));
        let mut writer = self.keys.export(may_be_sifted, bytes)?;
        for state in &mut self.states {
            writer.start_state();
            state.export(&mut writer)?;
        }
        Ok(writer.finish())
    }

    pub fn merge(&mut self, slices: &'a [Slice<'a>]) -> Result<()> {
        self.keys.reserve(slices.iter().map(Slice::row_count).sum())?;
        let mut reader = RunReader::new(slices);
        while let Some(row_count) = reader.next_batch() {
            reader.prefetch_all();
            let (groups, group_count) = self.keys.import(&mut reader, row_count)?;
            for state in &mut self.states {
                state.grow(group_count)?;
                state.merge(groups, group_count, &mut reader)?;
            }
        }
        Ok(())
    }
}
