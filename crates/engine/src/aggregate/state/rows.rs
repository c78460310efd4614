//! The loops that apply a batch's values to the states of their groups.

use super::Groups;
use crate::cpu::vectorized;
use crate::error::Result;
use crate::vector::{BATCH_ROWS, Bitmap};

/// Up to this many groups, each gets several partial states within a batch.
pub const FEW_GROUPS: usize = 64;
/// Up to this many, a vectorized pass over all rows for each group is faster still.
const MASKED_GROUPS: usize = 4;

/// The rows of one batch, but for those whose argument is NULL.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub groups: Groups<'a>,
    pub nulls: Option<&'a Bitmap>,
}

impl<'a> Rows<'a> {
    pub fn all(groups: Groups<'a>) -> Self {
        Self { groups, nulls: None }
    }

    pub fn without(groups: Groups<'a>, nulls: &'a Bitmap) -> Self {
        Self { groups, nulls: Some(nulls).filter(|nulls| !nulls.is_empty()) }
    }

    pub fn bitmap(&self) -> Bitmap {
        Bitmap::first(self.groups.row_count()) - *self.nulls.unwrap_or(&Bitmap::EMPTY)
    }

    /// Calls `action` with each row's group and position.
    #[inline(always)]
    pub fn try_for_each(&self, mut action: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
        self.bitmap().iter().try_for_each(|row| action(self.groups.of(row), row))
    }

    /// Replaces each row's group's state by `step` of it and the row's value.
    #[inline(always)]
    pub fn fold<S: Copy, V: Copy>(
        &self,
        states: &mut [S],
        values: &[V; BATCH_ROWS],
        mut step: impl FnMut(S, V) -> S,
    ) {
        match (self.groups, self.nulls) {
            (Groups::One { group, row_count }, None) => {
                let state = states[group];
                states[group] = vectorized(
                    #[inline(always)]
                    || values[..row_count].iter().fold(state, |state, &value| step(state, value)),
                );
            }
            (Groups::Each(groups), None) => {
                for (&group, &value) in groups.iter().zip(values) {
                    let state = &mut states[group as usize];
                    *state = step(*state, value);
                }
            }
            (Groups::One { group, .. }, Some(_)) => {
                states[group] =
                    self.bitmap().iter().fold(states[group], |state, row| step(state, values[row]));
            }
            (groups, Some(_)) => {
                for row in self.bitmap().iter() {
                    let state = &mut states[groups.of(row)];
                    *state = step(*state, values[row]);
                }
            }
        }
    }

    /// As [`Self::fold`], where the order of rows does not matter. Updates of one state must wait for each
    /// other, so neighbouring rows, which often share their group, are kept apart.
    #[inline(always)]
    pub fn fold_unordered(
        &self,
        states: &mut [i64],
        values: &[i64; BATCH_ROWS],
        identity: i64,
        step: impl Fn(i64, i64) -> i64,
    ) {
        let mut patched;
        let (rows, values) = match self.nulls {
            Some(nulls) if nulls.count() < self.groups.row_count() / 2 => {
                patched = *values;
                nulls.iter().for_each(|row| patched[row] = identity);
                (Rows::all(self.groups), &patched)
            }
            _ => (*self, values),
        };
        let (Groups::Each(groups), None, 256..) = (rows.groups, rows.nulls, rows.groups.row_count()) else {
            return rows.fold(states, values, step);
        };
        if states.len() <= MASKED_GROUPS {
            return vectorized(
                #[inline(always)]
                move || {
                    for (own, state) in (0..).zip(states) {
                        let mut partial = identity;
                        for (&group, &value) in groups.iter().zip(values) {
                            let mask = -i64::from(group == own);
                            partial = step(partial, value & mask | identity & !mask);
                        }
                        *state = step(*state, partial);
                    }
                },
            );
        }
        let done = groups.len() / 8 * 8;
        if states.len() <= FEW_GROUPS {
            let mut partials = [[identity; FEW_GROUPS + 1]; 8];
            for (groups, values) in groups.as_chunks::<8>().0.iter().zip(values.as_chunks::<8>().0) {
                for (partials, (&group, &value)) in partials.iter_mut().zip(groups.iter().zip(values)) {
                    let partial = &mut partials[group as usize % FEW_GROUPS];
                    *partial = step(*partial, value);
                }
            }
            for partials in &partials {
                states.iter_mut().zip(partials).for_each(|(state, &partial)| *state = step(*state, partial));
            }
        } else {
            let quarter = done / 4;
            for first in 0..quarter {
                for row in [0, 1, 2, 3].map(|part| part * quarter + first) {
                    let state = &mut states[groups[row] as usize];
                    *state = step(*state, values[row % BATCH_ROWS]);
                }
            }
        }
        for (&group, &value) in groups[done..].iter().zip(&values[done..]) {
            states[group as usize] = step(states[group as usize], value);
        }
    }
}
