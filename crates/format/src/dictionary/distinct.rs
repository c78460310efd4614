//! Finds the distinct values of a column, and puts them in the order that they are stored in.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::buffer::ColumnBuffer;
use crate::error::{Error, Result};
use crate::kernel::packing::load_word;
use crate::memory;

/// A scan meets sorted entries in random order, so all of them must be cheap to keep decoded.
const MAX_SORTED_SIZE: usize = 32 << 20;
/// Up to this size, a dictionary is sorted even if its values hardly repeat.
const ALWAYS_SORTED_SIZE: usize = 64 << 10;

pub fn is_nearly_unique(entry_count: usize, value_count: usize) -> bool {
    entry_count * 8 >= value_count * 7
}

pub struct Distinct<'a> {
    /// The empty string, if there is one, comes first.
    pub entries: Vec<&'a [u8]>,
    /// Each row's index in `entries`; any index for a NULL.
    pub codes: Vec<u32>,
    pub is_sorted: bool,
}

impl<'a> Distinct<'a> {
    /// Sorts the values, unless they are nearly unique or huge. Those stay in the order of their rows,
    /// which makes their codes almost free and keeps each chunk group's entries together.
    pub fn of(buffer: &'a ColumnBuffer) -> Result<Self> {
        let mut distinct = Self::by_first_row(buffer)?;
        let size: usize = distinct.entries.iter().map(|entry| entry.len()).sum();
        let repeats = !is_nearly_unique(distinct.entries.len(), buffer.len() - buffer.null_count());
        if size <= ALWAYS_SORTED_SIZE || repeats && size <= MAX_SORTED_SIZE {
            distinct.sort()?;
        } else {
            distinct.is_sorted = distinct.entries.is_sorted();
        }
        Ok(distinct)
    }

    fn by_first_row(buffer: &'a ColumnBuffer) -> Result<Self> {
        let (mut entries, mut codes) = (Vec::<&[u8]>::new(), memory::filled(0, buffer.len())?);
        let empty_count = buffer.offsets().windows(2).filter(|ends| ends[0] == ends[1]).count();
        if empty_count > buffer.null_count() {
            entries.push(&[]);
        }
        // Half of the hash is kept with the code, so that growing the table reads no entry.
        let mut table = HashTable::<(u32, u32)>::new();
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let hasher = foldhash::fast::RandomState::default();
        let (mut previous, mut code) = (&[][..], 0);
        for (row, (slot, ends)) in codes.iter_mut().zip(buffer.offsets().windows(2)).enumerate() {
            if ends[0] == ends[1] {
                continue;
            }
            let value = &buffer.bytes()[ends[0] as usize..ends[1] as usize];
            if !is_equal(value, previous) {
                if table.len() == table.capacity() {
                    // New values tend to get rarer, hence half of what the rows so far predict.
                    let expected =
                        if table.len() < 1000 { 0 } else { table.len() * (buffer.len() - row) / row / 2 };
                    table
                        .try_reserve(expected.max(1), |&(_, hash)| spread(hash))
                        .map_err(|_| Error::OutOfMemory)?;
                }
                let hash = hasher.hash_one(value) as u32;
                let matches =
                    |&(code, stored): &(u32, u32)| stored == hash && is_equal(entries[code as usize], value);
                code = match table.entry(spread(hash), matches, |&(_, hash)| spread(hash)) {
                    Entry::Occupied(found) => found.get().0,
                    Entry::Vacant(vacancy) => {
                        memory::push(&mut entries, value)?;
                        vacancy.insert((entries.len() as u32 - 1, hash)).get().0
                    }
                };
                previous = value;
            }
            *slot = code;
        }
        Ok(Self { entries, codes, is_sorted: false })
    }

    fn sort(&mut self) -> Result<()> {
        let order = sorted_order(&self.entries)?;
        let mut sorted_codes = memory::filled(0, order.len().max(1))?;
        for (sorted_code, &(_, code)) in order.iter().enumerate() {
            sorted_codes[code as usize] = sorted_code as u32;
        }
        self.entries = memory::collect(order.iter().map(|&(_, code)| self.entries[code as usize]))?;
        self.codes.iter_mut().for_each(|code| *code = sorted_codes[*code as usize]);
        self.is_sorted = true;
        Ok(())
    }
}

/// Spares short values the call to `memcmp`.
#[inline(always)]
fn is_equal(left: &[u8], right: &[u8]) -> bool {
    let len = left.len();
    len == right.len()
        && match len {
            0 => true,
            1..4 => [0, len / 2, len - 1].iter().all(|&index| left[index] == right[index]),
            4..8 => {
                left.first_chunk::<4>() == right.first_chunk() && left.last_chunk::<4>() == right.last_chunk()
            }
            8..=16 => {
                left.first_chunk::<8>() == right.first_chunk() && left.last_chunk::<8>() == right.last_chunk()
            }
            _ => left == right,
        }
}

/// The entries' indexes, in second place, in bytewise order. Sorting by eight bytes at a time, and only
/// ties by the next eight, reads a shared prefix once rather than in every comparison.
fn sorted_order(entries: &[&[u8]]) -> Result<Vec<(u64, u32)>> {
    const DEEPEST: usize = 256;
    let mut order = memory::collect((0..entries.len() as u32).map(|index| (0u64, index)))?;
    let mut pending = vec![(0..order.len(), 0)];
    while let Some((range, depth)) = pending.pop() {
        let ties = &mut order[range.clone()];
        if ties.len() <= 2 || depth >= DEEPEST {
            ties.sort_unstable_by_key(|&(_, index)| entries[index as usize]);
            continue;
        }
        for (key, index) in ties.iter_mut() {
            *key = load_word(entries[*index as usize], depth).swap_bytes();
        }
        ties.sort_unstable_by_key(|&(key, _)| key);
        let mut start = range.start;
        for equal in ties.chunk_by(|left, right| left.0 == right.0) {
            if equal.len() > 1 {
                memory::push(&mut pending, (start..start + equal.len(), depth + 8))?;
            }
            start += equal.len();
        }
    }
    Ok(order)
}
