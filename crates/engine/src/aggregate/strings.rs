//! Numbers byte strings, so that grouping deals in integers only.
//!
//! Each pass over a string costs a mispredicted branch on its length, and usually a cache miss. So a string is
//! hashed once, straight after it is decoded; and the merge, which gets that hash, reads only duplicates.

use std::hash::{BuildHasher, Hasher};

use crate::cpu::{prefetch, prefetch_ends};
use crate::error::Result;
use crate::scan::is_worth_decoding;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, EvalError, are_equal};

/// The number of NULL. It has an empty entry that no search finds.
pub const NULL_ID: u32 = 0;
const UNSEEN: u32 = u32::MAX;
const QUEUED: u32 = UNSEEN - 1;

fn hash(string: &[u8]) -> u32 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(string);
    let hash = hasher.finish();
    (hash ^ hash >> 32) as u32
}

/// The numbers of strings that are stored elsewhere.
struct Numbers {
    hashes: Vec<u32>,
    /// A hash in the high half and a number in the low; zero when free.
    slots: Vec<u64>,
}

impl Numbers {
    fn new() -> Self {
        Self { hashes: vec![0], slots: Vec::new() }
    }

    fn make_room(&mut self, count: usize) -> Result<()> {
        self.hashes.try_reserve(count)?;
        let wanted = (self.hashes.len() + count) * 2;
        if self.slots.len() >= wanted {
            return Ok(());
        }
        if wanted > i32::MAX as usize {
            return Err(EvalError::OutOfMemory.into());
        }
        let len = (wanted + wanted / 2).next_power_of_two();
        self.slots.clear();
        self.slots.try_reserve(len)?;
        self.slots.resize(len, 0);
        for (id, &hash) in (0u64..).zip(&self.hashes).skip(1) {
            let mut position = hash as usize & (len - 1);
            while self.slots[position] != 0 {
                position = (position + 1) & (len - 1);
            }
            self.slots[position] = u64::from(hash) << 32 | id;
        }
        Ok(())
    }

    #[inline(always)]
    fn prefetch(&self, hash: u32) {
        prefetch(&self.slots[hash as usize & (self.slots.len() - 1)]);
    }

    /// The number that a search would try first.
    #[inline(always)]
    fn likely(&self, hash: u32) -> Option<usize> {
        let slot = self.slots[hash as usize & (self.slots.len() - 1)];
        ((slot >> 32) as u32 == hash).then_some(slot as u32 as usize)
    }

    /// The number for which `is_same` holds, or `Err` of a new one. There must be room for it.
    #[inline(always)]
    fn find(&mut self, hash: u32, mut is_same: impl FnMut(usize) -> bool) -> std::result::Result<u32, u32> {
        let (mask, mut position) = (self.slots.len() - 1, hash as usize);
        loop {
            let slot = &mut self.slots[position & mask];
            if *slot == 0 {
                let id = self.hashes.len() as u32;
                self.hashes.push(hash);
                *slot = u64::from(hash) << 32 | u64::from(id);
                return Err(id);
            }
            if (*slot >> 32) as u32 == hash && is_same(*slot as u32 as usize) {
                return Ok(*slot as u32);
            }
            position += 1;
        }
    }
}

pub struct Strings<'a> {
    numbers: Numbers,
    /// When feeding: copies of the strings, where each starts, and where the last one ends.
    bytes: Vec<u8>,
    offsets: Vec<usize>,
    /// When merging: the strings where they lie in their runs.
    borrowed: Vec<&'a [u8]>,
    codes: Codes,
}

/// What is known of the current dictionary's entries.
#[derive(Default)]
struct Codes {
    dictionary_id: u64,
    /// The number of each entry, then that of NULL.
    ids: Vec<u32>,
    entries: Entries,
}

impl<'a> Strings<'a> {
    pub fn new() -> Self {
        Self {
            numbers: Numbers::new(),
            bytes: Vec::new(),
            offsets: vec![0, 0],
            borrowed: Vec::new(),
            codes: Codes::default(),
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(2);
        self.numbers.hashes.truncate(1);
        self.numbers.slots.fill(0);
        self.codes.dictionary_id = 0;
    }

    #[inline]
    pub fn get(&self, id: usize) -> &[u8] {
        self.borrowed.get(id).copied().unwrap_or_else(|| &self.bytes[self.offsets[id]..self.offsets[id + 1]])
    }

    #[inline]
    pub fn hash_of(&self, id: usize) -> u32 {
        self.numbers.hashes[id]
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + self.offsets.len() * 40
    }

    pub fn mean_length(&self) -> usize {
        self.bytes.len() / self.offsets.len()
    }

    pub fn knows(&self, dictionary: &Dictionary) -> bool {
        self.codes.dictionary_id == dictionary.id()
    }

    /// Makes room for strings from runs.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        self.borrowed.try_reserve(count + 1)?;
        self.borrowed.push(&[]);
        self.numbers.make_room(count)
    }

    /// Numbers strings from runs, replacing their hashes in `ids`.
    pub fn number_borrowed(&mut self, strings: &[&'a [u8]], nulls: &Bitmap, ids: &mut [i64]) -> Result<()> {
        self.numbers.make_room(ids.len())?;
        self.borrowed.try_reserve(ids.len())?;
        // Equal hashes are taken on trust at first, so that the strings can be fetched all at once.
        let (mut doubtful, mut doubtful_count) = ([0u16; BATCH_ROWS], 0);
        for (row, (id, &string)) in ids.iter_mut().zip(strings).enumerate() {
            *id = match self.numbers.find(*id as u32, |_| true) {
                Ok(id) => {
                    let known = self.borrowed[id as usize];
                    if known.len() | string.len() != 0 {
                        [known, string].into_iter().for_each(prefetch_ends);
                        doubtful[doubtful_count] = row as u16;
                        doubtful_count += 1;
                    }
                    id.into()
                }
                Err(id) => {
                    self.borrowed.push(string);
                    id.into()
                }
            };
        }
        for row in doubtful[..doubtful_count].iter().map(|&row| usize::from(row)) {
            let (id, string) = (ids[row] as usize, strings[row]);
            if self.borrowed[id] != string {
                let found = self.numbers.find(self.hash_of(id), |id| self.borrowed[id] == string);
                self.borrowed.extend(found.is_err().then_some(string));
                ids[row] = found.unwrap_or_else(|id| id).into();
            }
        }
        nulls.iter().for_each(|row| ids[row] = NULL_ID.into());
        Ok(())
    }

    /// Numbers the first `ids.len()` rows, which include all of `nulls`.
    pub fn number_rows<'s>(
        &mut self,
        string: impl Fn(usize) -> &'s [u8],
        nulls: &Bitmap,
        ids: &mut [i64],
    ) -> Result<()> {
        self.make_room(ids.len())?;
        let rows = Bitmap::first(ids.len()) - *nulls;
        ids.fill(NULL_ID.into());
        for row in rows.iter() {
            ids[row] = hash(string(row)).into();
            self.numbers.prefetch(ids[row] as u32);
        }
        for row in rows.iter() {
            let (string, bytes, offsets) = (string(row), &self.bytes, &self.offsets);
            let is_same = |id: usize| are_equal(&bytes[offsets[id]..offsets[id + 1]], string);
            let found = self.numbers.find(ids[row] as u32, is_same);
            if found.is_err() {
                self.bytes.try_reserve(string.len())?;
                self.bytes.extend_from_slice(string);
                self.offsets.push(self.bytes.len());
            }
            ids[row] = found.unwrap_or_else(|id| id).into();
        }
        Ok(())
    }

    /// As [`Self::number_rows`], looking at each entry of a dictionary at most once.
    pub fn number_codes(
        &mut self,
        dictionary: &Dictionary,
        codes: &[u32],
        nulls: &Bitmap,
        ids: &mut [i64],
    ) -> Result<()> {
        let null_code = dictionary.len();
        if !self.knows(dictionary) {
            self.codes.dictionary_id = dictionary.id();
            self.codes.ids.clear();
            self.codes.ids.try_reserve(null_code + 1)?;
            self.codes.ids.resize(null_code, UNSEEN);
            self.codes.ids.push(NULL_ID);
        }
        let mut patched;
        let mut codes = &codes[..ids.len()];
        if !nulls.is_empty() {
            patched = [0; BATCH_ROWS];
            patched[..ids.len()].copy_from_slice(codes);
            nulls.iter().for_each(|row| patched[row] = null_code as u32);
            codes = &patched[..ids.len()];
        }
        if !self.translate(codes, ids) {
            if is_worth_decoding(dictionary.len(), dictionary.row_count()) {
                self.number_all(dictionary)?;
            } else {
                self.number_unseen(dictionary, codes)?;
            }
            self.translate(codes, ids);
        }
        Ok(())
    }

    /// Tells whether every code had a number.
    fn translate(&self, codes: &[u32], ids: &mut [i64]) -> bool {
        let mut all_bits = 0;
        for (id, &code) in ids.iter_mut().zip(codes) {
            let known = self.codes.ids[code as usize];
            all_bits |= known;
            *id = known.into();
        }
        all_bits != UNSEEN
    }

    fn number_all(&mut self, dictionary: &Dictionary) -> Result<()> {
        let len = dictionary.len() as u32;
        for first in (0..len).step_by(BATCH_ROWS) {
            self.codes.entries.clear();
            dictionary.append(first..len.min(first + BATCH_ROWS as u32), &mut self.codes.entries)?;
            self.number_entries(|index| first as usize + index)?;
        }
        Ok(())
    }

    fn number_unseen(&mut self, dictionary: &Dictionary, codes: &[u32]) -> Result<()> {
        let (mut unseen, mut count) = ([0; BATCH_ROWS], 0);
        for &code in codes {
            let id = &mut self.codes.ids[code as usize];
            unseen[count % BATCH_ROWS] = code;
            count += usize::from(*id == UNSEEN);
            *id = QUEUED.min(*id);
        }
        self.codes.entries.clear();
        dictionary.gather(&unseen[..count], &mut self.codes.entries)?;
        self.number_entries(|index| unseen[index] as usize)
    }

    /// Numbers the decoded entries, and copies each stretch of new ones in one go.
    fn number_entries(&mut self, code_of: impl Fn(usize) -> usize) -> Result<()> {
        self.make_room(self.codes.entries.len())?;
        let Self { numbers, bytes, offsets, codes: Codes { entries, ids, .. }, .. } = self;
        bytes.try_reserve(entries.bytes.len())?;
        let mut hashes = [0; BATCH_ROWS];
        for (index, slot) in hashes[..entries.len()].iter_mut().enumerate() {
            *slot = hash(entries.get(index));
            numbers.prefetch(*slot);
        }
        for &hash in &hashes[..entries.len()] {
            if let Some(id) = numbers.likely(hash) {
                prefetch_ends(&bytes[offsets[id]..offsets[id + 1]]);
            }
        }
        let mut stretch_start = 0;
        for (index, &hash) in hashes[..entries.len()].iter().enumerate() {
            let (start, end) = (entries.offsets[index] as usize, entries.offsets[index + 1] as usize);
            let found = numbers.find(hash, |id| {
                bytes.extend_from_slice(&entries.bytes[std::mem::replace(&mut stretch_start, start)..start]);
                are_equal(&bytes[offsets[id]..offsets[id + 1]], &entries.bytes[start..end])
            });
            match found {
                Ok(_) => stretch_start = end,
                Err(_) => offsets.push(bytes.len() + end - stretch_start),
            }
            ids[code_of(index)] = found.unwrap_or_else(|id| id);
        }
        bytes.extend_from_slice(&entries.bytes[stretch_start..entries.offsets[entries.len()] as usize]);
        Ok(())
    }

    fn make_room(&mut self, count: usize) -> Result<()> {
        self.offsets.try_reserve(count)?;
        self.numbers.make_room(count)
    }
}
