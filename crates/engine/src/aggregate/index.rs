//! Numbers the distinct tuples of integers that it is shown, densely and in order of appearance.

use pgcolumnar_format::memory;

use super::layout::Layout;
use crate::cpu::{prefetch, vectorized, word_bounds};
use crate::error::Result;
use crate::vector::BATCH_ROWS;

/// A table with more slots than this outgrows the second-level cache.
const CACHED_SLOT_COUNT: usize = 1 << 17;
const FREE: u32 = u32::MAX;

/// The groups of the rows of one batch.
#[derive(Clone, Copy)]
pub enum Groups<'a> {
    One { group: usize, row_count: usize },
    Each(&'a [u32]),
}

impl Groups<'_> {
    pub fn row_count(&self) -> usize {
        match self {
            Self::One { row_count, .. } => *row_count,
            Self::Each(groups) => groups.len(),
        }
    }

    #[inline(always)]
    pub fn of(&self, row: usize) -> usize {
        match self {
            Self::One { group, .. } => *group,
            Self::Each(groups) => groups[row] as usize,
        }
    }
}

pub struct KeyIndex {
    layout: Layout,
    /// For each word of the packed key, its value in each group.
    keys: Vec<Vec<u64>>,
    /// Groups by packed key if the layout suits an array, else an open-addressed table of them.
    slots: Vec<u32>,
    /// Makes a new group for each run of equal keys, which beats looking for keys that seldom repeat.
    is_appending: bool,
    /// The runs of equal keys seen since the last `clear`.
    pub run_count: usize,
    /// Spares the table from growing step by step.
    pub expected_group_count: usize,
    /// Whether so many rows of the last batch made groups that a branch on it would mispredict.
    has_many_new: bool,
    /// The packed keys of the current batch, word by word.
    batch: Vec<[u64; BATCH_ROWS]>,
    groups: Box<[u32; BATCH_ROWS]>,
    scratch: Box<Scratch>,
}

struct Scratch {
    is_run_start: [u8; BATCH_ROWS],
    run_starts: [u16; BATCH_ROWS],
    run_of_row: [u16; BATCH_ROWS],
    run_groups: [u32; BATCH_ROWS],
    positions: [u32; BATCH_ROWS],
}

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2545_F491_4F6C_DD1D) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

impl KeyIndex {
    /// `is_dense` promises one varying field, whose values are small numbers.
    pub fn new(field_count: usize, is_dense: bool) -> Self {
        let scratch = Scratch {
            is_run_start: [0; BATCH_ROWS],
            run_starts: [0; BATCH_ROWS],
            run_of_row: [0; BATCH_ROWS],
            run_groups: [0; BATCH_ROWS],
            positions: [0; BATCH_ROWS],
        };
        Self {
            layout: Layout::new(field_count, is_dense),
            keys: vec![Vec::new()],
            slots: vec![FREE],
            is_appending: false,
            run_count: 0,
            expected_group_count: 0,
            has_many_new: false,
            batch: vec![[0; BATCH_ROWS]],
            groups: Box::new([0; BATCH_ROWS]),
            scratch: Box::new(scratch),
        }
    }

    pub fn group_count(&self) -> usize {
        self.keys[0].len()
    }

    pub fn is_array(&self) -> bool {
        self.layout.array_len().is_some()
    }

    pub fn is_appending(&self) -> bool {
        self.is_appending && !self.is_array()
    }

    /// Leaves out the slots of an array, which flushing would not shrink.
    pub fn size_bytes(&self) -> usize {
        self.group_count() * (self.keys.len() * 8 + if self.is_appending { 0 } else { 16 })
    }

    pub fn clear(&mut self, is_appending: bool) {
        if self.is_array() {
            self.keys[0].iter().for_each(|&key| self.slots[key as usize] = FREE);
        } else if !self.is_appending {
            self.slots.fill(FREE);
        }
        self.keys.iter_mut().for_each(Vec::clear);
        (self.is_appending, self.run_count) = (is_appending, 0);
    }

    /// One field of every group.
    pub fn field_values(&self, field: usize) -> Result<Vec<i64>> {
        let (field, mut values) = (&self.layout.fields[field], memory::filled(0, self.group_count())?);
        field.unpack(&self.keys[field.word], &mut values);
        Ok(values)
    }

    /// One field of some groups.
    pub fn values_of(&self, field: usize, groups: &[u32]) -> impl Iterator<Item = i64> {
        let field = self.layout.fields[field];
        let words = &self.keys[field.word];
        groups.iter().map(move |&group| field.value_in(words[group as usize]))
    }

    /// Finds or makes the group of each row. A field that is `None` is zero throughout.
    pub fn assign(&mut self, fields: &[Option<&[i64]>], row_count: usize) -> Result<(Groups<'_>, usize)> {
        let (mut fits, mut is_constant) = (true, true);
        for (field, values) in self.layout.fields.iter_mut().zip(fields) {
            let bounds = match values {
                Some(_) if field.takes_any_value() => (i64::MIN, i64::MAX),
                Some(values) => word_bounds(&values[..row_count]),
                None => (0, 0),
            };
            is_constant &= bounds.0 == bounds.1;
            fits &= field.admit(bounds);
        }
        if !fits {
            self.refit()?;
        }
        let count = if is_constant { 1 } else { row_count };
        self.batch.iter_mut().for_each(|words| words[..count].fill(0));
        for (field, values) in self.layout.fields.iter().zip(fields) {
            field.pack(values.unwrap_or(&[0; BATCH_ROWS]), &mut self.batch[field.word][..count]);
        }
        self.keys.iter_mut().try_for_each(|keys| keys.try_reserve(count))?;
        if self.is_array() {
            self.look_up_in_array(count);
        } else {
            self.look_up_runs(count)?;
        }
        let one = Groups::One { group: self.groups[0] as usize, row_count };
        Ok((if is_constant { one } else { Groups::Each(&self.groups[..row_count]) }, self.group_count()))
    }

    fn refit(&mut self) -> Result<()> {
        let (layout, group_count) = (self.layout.refitted(), self.group_count());
        let mut keys = vec![Vec::new(); layout.word_count()];
        for words in &mut keys {
            words.try_reserve(group_count)?;
            words.resize(group_count, 0);
        }
        let mut values = [0; BATCH_ROWS];
        for start in (0..group_count).step_by(BATCH_ROWS) {
            let groups = start..group_count.min(start + BATCH_ROWS);
            for (old, new) in self.layout.fields.iter().zip(&layout.fields) {
                old.unpack(&self.keys[old.word][groups.clone()], &mut values);
                new.pack(&values, &mut keys[new.word][groups.clone()]);
            }
        }
        self.batch.resize(layout.word_count(), [0; BATCH_ROWS]);
        (self.layout, self.keys) = (layout, keys);
        self.slots.clear();
        if let Some(len) = self.layout.array_len() {
            self.slots.try_reserve(len)?;
            self.slots.resize(len, FREE);
            (0..).zip(&self.keys[0]).for_each(|(group, &key)| self.slots[key as usize] = group);
        }
        Ok(())
    }

    fn look_up_in_array(&mut self, row_count: usize) {
        let (old_count, keys, slots) = (self.group_count(), &mut self.keys[0], &mut self.slots[..]);
        let (groups, batch) = (&mut self.groups[..row_count], &self.batch[0]);
        if self.has_many_new {
            let (misses, mut miss_count) = (&mut self.scratch.run_starts, 0);
            for (row, (group, &key)) in groups.iter_mut().zip(batch).enumerate() {
                *group = slots[key as usize];
                misses[miss_count % BATCH_ROWS] = row as u16;
                miss_count += usize::from(*group == FREE);
            }
            keys.resize(old_count + miss_count, 0);
            let (all_keys, mut next) = (&mut keys[..], old_count);
            for row in misses[..miss_count].iter().map(|&row| usize::from(row)) {
                let slot = &mut slots[batch[row] as usize];
                all_keys[next] = batch[row];
                groups[row] = (next as u32).min(*slot);
                next += usize::from(std::mem::replace(slot, groups[row]) == FREE);
            }
            keys.truncate(next);
        } else {
            for (group, &key) in groups.iter_mut().zip(batch) {
                let slot = &mut slots[key as usize];
                if *slot == FREE {
                    *slot = keys.len() as u32;
                    keys.push(key);
                }
                *group = *slot;
            }
        }
        self.has_many_new = (keys.len() - old_count) * 32 > row_count;
        self.run_count += row_count;
    }

    /// Looks up only the first row of each run of equal keys, if there are enough runs for that to pay.
    fn look_up_runs(&mut self, row_count: usize) -> Result<()> {
        let (scratch, batch) = (&mut *self.scratch, &mut self.batch);
        let flags = &mut scratch.is_run_start[..row_count];
        let run_count = vectorized(
            #[inline(always)]
            || {
                flags.fill(0);
                flags[0] = 1;
                for words in batch.iter() {
                    for ((flag, before), word) in flags[1..].iter_mut().zip(words).zip(&words[1..]) {
                        *flag |= u8::from(before != word);
                    }
                }
                flags.iter().map(|&flag| u16::from(flag)).sum::<u16>() as usize
            },
        );
        if run_count > row_count * 7 / 8 {
            self.look_up(row_count)?;
            self.groups[..row_count].copy_from_slice(&self.scratch.run_groups[..row_count]);
            return Ok(());
        }
        let mut next_run = 0;
        for (row, (&flag, run)) in flags.iter().zip(&mut scratch.run_of_row).enumerate() {
            scratch.run_starts[next_run % BATCH_ROWS] = row as u16;
            next_run += usize::from(flag);
            *run = next_run as u16 - 1;
        }
        for words in batch {
            for (run, &start) in scratch.run_starts[..run_count].iter().enumerate() {
                words[run] = words[start as usize % BATCH_ROWS];
            }
        }
        self.look_up(run_count)?;
        for (group, &run) in self.groups.iter_mut().zip(&self.scratch.run_of_row[..row_count]) {
            *group = self.scratch.run_groups[run as usize % BATCH_ROWS];
        }
        Ok(())
    }

    /// Puts the groups of the batch's first `count` keys into `run_groups`.
    fn look_up(&mut self, count: usize) -> Result<()> {
        self.run_count += count;
        let first_group = self.group_count();
        if self.is_appending {
            self.keys.iter_mut().zip(&self.batch).for_each(|(keys, words)| keys.extend(&words[..count]));
            let groups = &mut self.scratch.run_groups[..count];
            groups.iter_mut().enumerate().for_each(|(run, group)| *group = (first_group + run) as u32);
            return Ok(());
        }
        self.make_room(self.expected_group_count.max(first_group + count))?;
        let Scratch { positions, run_groups, .. } = &mut *self.scratch;
        let (positions, slots) = (&mut positions[..count], &mut self.slots[..]);
        hash_positions(self.batch.iter().map(|words| &words[..]), slots, positions);
        match (&mut self.keys[..], &self.batch[..]) {
            ([keys], [words]) => probe(slots, positions, run_groups, std::array::from_mut(keys), &[words]),
            ([low, high], [first, second]) => {
                let mut keys = [std::mem::take(low), std::mem::take(high)];
                probe(slots, positions, run_groups, &mut keys, &[first, second]);
                [*low, *high] = keys;
            }
            (keys, batch) => probe(slots, positions, run_groups, keys, &batch.iter().collect::<Vec<_>>()),
        }
        Ok(())
    }

    /// A sparse table seldom mispredicts a probe; a large one is kept denser, as it waits for memory anyway.
    fn make_room(&mut self, group_count: usize) -> Result<()> {
        let wanted = (group_count * 3).min(CACHED_SLOT_COUNT).max(group_count * 2);
        if self.slots.len() >= wanted {
            return Ok(());
        }
        let len = (wanted + wanted / 2).next_power_of_two();
        self.slots.clear();
        self.slots.try_reserve(len)?;
        self.slots.resize(len, FREE);
        for start in (0..self.group_count()).step_by(BATCH_ROWS) {
            let positions = &mut self.scratch.positions[..BATCH_ROWS.min(self.keys[0].len() - start)];
            hash_positions(self.keys.iter().map(|words| &words[start..]), &self.slots, positions);
            for (group, &position) in (start as u32..).zip(&*positions) {
                let mut position = position as usize;
                while self.slots[position] != FREE {
                    position = (position + 1) & (len - 1);
                }
                self.slots[position] = group;
            }
        }
        Ok(())
    }
}

fn hash_positions<'a>(keys: impl Iterator<Item = &'a [u64]>, slots: &[u32], positions: &mut [u32]) {
    let mask = (slots.len() - 1) as u32;
    positions.fill(0);
    for words in keys {
        vectorized(
            #[inline(always)]
            || {
                for (position, &word) in positions.iter_mut().zip(words) {
                    let spread = (word ^ u64::from(*position)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
                    *position = ((spread ^ spread >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) as u32;
                }
            },
        );
    }
    positions.iter_mut().for_each(|position| *position &= mask);
    if slots.len() > CACHED_SLOT_COUNT {
        positions.iter().for_each(|&position| prefetch(&slots[position as usize]));
    }
}

/// Inlined so that the loops over a key's words unroll.
#[inline(always)]
fn probe(
    slots: &mut [u32],
    positions: &[u32],
    groups: &mut [u32; BATCH_ROWS],
    keys: &mut [Vec<u64>],
    batch: &[&[u64; BATCH_ROWS]],
) {
    let mask = slots.len() - 1;
    for (row, (&position, group)) in positions.iter().zip(groups).enumerate() {
        let mut position = position as usize;
        *group = loop {
            let slot = &mut slots[position];
            if *slot == FREE {
                *slot = keys[0].len() as u32;
                keys.iter_mut().zip(batch).for_each(|(keys, words)| keys.push(words[row]));
                break *slot;
            }
            if keys.iter().zip(batch).all(|(keys, words)| keys[*slot as usize] == words[row]) {
                break *slot;
            }
            position = (position + 1) & mask;
        };
    }
}
