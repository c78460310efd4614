//! Numbers byte strings, so that grouping deals in integers only.

use std::hash::{BuildHasher, Hasher};

use crate::cpu::prefetch;
use crate::error::Result;
use crate::scan::is_worth_decoding;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, EvalError};

/// The number of NULL. It has an empty entry that no search finds.
pub const NULL_ID: u32 = 0;
const UNSEEN: u32 = u32::MAX;
const QUEUED: u32 = UNSEEN - 1;

pub struct Strings {
    bytes: Vec<u8>,
    /// Where each string starts in `bytes`, and where the last one ends.
    offsets: Vec<usize>,
    hashes: Vec<u32>,
    /// A hash in the high half and a number in the low; zero when free.
    slots: Vec<u64>,
    /// The dictionary whose codes `code_ids` translates, so that each entry is hashed at most once.
    dictionary_id: u64,
    code_ids: Vec<u32>,
}

fn hash(string: &[u8]) -> u32 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(string);
    let hash = hasher.finish();
    (hash ^ hash >> 32) as u32
}

impl Strings {
    pub fn new() -> Self {
        Self {
            bytes: Vec::new(),
            offsets: vec![0, 0],
            hashes: vec![0],
            slots: Vec::new(),
            dictionary_id: 0,
            code_ids: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(2);
        self.hashes.truncate(1);
        self.slots.fill(0);
        self.dictionary_id = 0;
    }

    #[inline]
    pub fn get(&self, id: usize) -> &[u8] {
        &self.bytes[self.offsets[id]..self.offsets[id + 1]]
    }

    #[inline]
    pub fn hash_of(&self, id: usize) -> u32 {
        self.hashes[id]
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + self.hashes.len() * 40
    }

    pub fn mean_length(&self) -> usize {
        self.bytes.len() / self.hashes.len()
    }

    /// Numbers the first `ids.len()` rows.
    pub fn number_rows<'a>(
        &mut self,
        string: impl Fn(usize) -> &'a [u8],
        nulls: &Bitmap,
        ids: &mut [i64],
    ) -> Result<()> {
        self.number(
            ids.len(),
            |row| if nulls.contains(row) { &[] } else { string(row) },
            |row, id| ids[row] = id.into(),
        )?;
        (*nulls & Bitmap::first(ids.len())).iter().for_each(|row| ids[row] = NULL_ID.into());
        Ok(())
    }

    pub fn number_codes(
        &mut self,
        dictionary: &Dictionary,
        codes: &[u32],
        nulls: &Bitmap,
        ids: &mut [i64],
    ) -> Result<()> {
        let null_code = dictionary.len();
        if self.dictionary_id != dictionary.id() {
            self.dictionary_id = dictionary.id();
            self.code_ids.clear();
            self.code_ids.try_reserve(null_code + 1)?;
            self.code_ids.resize(null_code, UNSEEN);
            self.code_ids.push(NULL_ID);
        }
        let mut patched;
        let mut codes = &codes[..ids.len()];
        if !nulls.is_empty() {
            patched = [0; BATCH_ROWS];
            patched[..ids.len()].copy_from_slice(codes);
            nulls.iter().for_each(|row| patched[row] = null_code as u32);
            codes = &patched[..ids.len()];
        }
        if self.translate(codes, ids) {
            return Ok(());
        }
        let (mut new_codes, mut new_count) = ([0; BATCH_ROWS], 0);
        let mut code_ids = std::mem::take(&mut self.code_ids);
        for &code in codes {
            let id = &mut code_ids[code as usize];
            new_codes[new_count % BATCH_ROWS] = code;
            new_count += usize::from(*id == UNSEEN);
            *id = QUEUED.min(*id);
        }
        let mut gathered = Entries::default();
        let whole = is_worth_decoding(dictionary.len(), dictionary.row_count())
            .then(|| dictionary.entries())
            .transpose()?;
        if whole.is_none() {
            new_codes[..new_count].sort_unstable();
            dictionary.gather(&new_codes[..new_count], &mut gathered)?;
        }
        let entry = |index: usize| {
            whole.map_or_else(|| gathered.get(index), |all| all.get(new_codes[index] as usize))
        };
        (0..new_count).filter_map(|index| entry(index).first()).for_each(prefetch);
        self.number(new_count, entry, |index, id| code_ids[new_codes[index] as usize] = id)?;
        self.code_ids = code_ids;
        self.translate(codes, ids);
        Ok(())
    }

    /// Tells whether every code had a number.
    fn translate(&self, codes: &[u32], ids: &mut [i64]) -> bool {
        let mut all_bits = 0;
        for (id, &code) in ids.iter_mut().zip(codes) {
            let known = self.code_ids[code as usize];
            all_bits |= known;
            *id = known.into();
        }
        all_bits != UNSEEN
    }

    fn number<'a>(
        &mut self,
        count: usize,
        string: impl Fn(usize) -> &'a [u8],
        mut assign: impl FnMut(usize, u32),
    ) -> Result<()> {
        self.make_room(count)?;
        let (mask, mut hashes) = (self.slots.len() - 1, [0; BATCH_ROWS]);
        for (index, slot) in hashes[..count].iter_mut().enumerate() {
            *slot = hash(string(index));
            prefetch(&self.slots[*slot as usize & mask]);
        }
        for (index, &hash) in hashes[..count].iter().enumerate() {
            let (string, mut position) = (string(index), hash as usize & mask);
            let id = loop {
                let slot = self.slots[position];
                if slot == 0 {
                    let id = self.hashes.len() as u32;
                    self.bytes.try_reserve(string.len())?;
                    self.bytes.extend_from_slice(string);
                    self.offsets.push(self.bytes.len());
                    self.hashes.push(hash);
                    self.slots[position] = u64::from(hash) << 32 | u64::from(id);
                    break id;
                }
                if (slot >> 32) as u32 == hash && self.get(slot as u32 as usize) == string {
                    break slot as u32;
                }
                position = (position + 1) & mask;
            };
            assign(index, id);
        }
        Ok(())
    }

    fn make_room(&mut self, count: usize) -> Result<()> {
        self.offsets.try_reserve(count)?;
        self.hashes.try_reserve(count)?;
        let wanted = (self.hashes.len() + count) * 2;
        if self.slots.len() >= wanted {
            return Ok(());
        }
        if wanted > i32::MAX as usize {
            return Err(EvalError::OutOfMemory.into());
        }
        let len = (wanted * 2).next_power_of_two();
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
}
