//! Turns a row's keys into a *code*: a number below a limit that is equal for equal keys.

use std::hash::{BuildHasher, Hasher};

use crate::cpu::vectorized;
use crate::vector::{BATCH_ROWS, Bitmap, EvalError, Form, Vector};

pub type Codes = [u32; BATCH_ROWS];

/// So many codes fit the first-level cache as bits, however few rows have them.
const FEW_CODES: u64 = 1 << 17;
/// So many still mostly stay in the last-level cache.
const CACHED_CODES: u64 = 1 << 26;
const MOST_CODES: u64 = 1 << 31;

#[derive(Debug)]
pub enum Coding {
    /// The keys are words, each counted from its least value, and together the digits of the code. Only equal
    /// keys have equal codes.
    Dense { ranges: Vec<(i64, u32)>, code_count: u32 },
    /// The leading bits of a hash.
    Hashed { bits: u32 },
}

impl Coding {
    /// `bounds` has those of each key, or `None` for one that is not a word.
    pub fn choose(bounds: &[Option<(i64, i64)>], row_count: usize, most_bytes: usize) -> Self {
        let row_count = row_count as u64;
        // A code costs a bit, and half a bit for its rank.
        let affordable = (most_bytes as u64 * 5).clamp(FEW_CODES, MOST_CODES);
        let limit = (row_count * 1024).min(CACHED_CODES.max(row_count * 32)).clamp(FEW_CODES, affordable);
        let mut code_count = 1u64;
        let range = |bounds: &Option<(i64, i64)>| {
            let (least, greatest) = (*bounds)?;
            let len = greatest.abs_diff(least).checked_add(1)?;
            code_count = code_count.checked_mul(len).filter(|&count| count <= limit)?;
            Some((least, len as u32))
        };
        match bounds.iter().map(range).collect() {
            Some(ranges) => Self::Dense { ranges, code_count: code_count as u32 },
            None => {
                // Spare codes make false matches rare, and cost little while they stay in the cache.
                let code_count = (row_count * 32).min((row_count * 8).max(1 << 22));
                Self::Hashed { bits: code_count.clamp(1 << 14, MOST_CODES).next_power_of_two().ilog2() }
            }
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Dense { .. })
    }

    /// Also the code of a key that is NULL or out of range.
    pub fn code_count(&self) -> u32 {
        match *self {
            Self::Dense { code_count, .. } => code_count,
            Self::Hashed { bits } => 1 << bits,
        }
    }

    pub fn encode(
        &self,
        keys: &[&Vector],
        rows: &Bitmap,
        hasher: &mut KeyHasher,
        codes: &mut [u32],
    ) -> Result<(), EvalError> {
        let (absent, len) = (self.code_count(), codes.len());
        match self {
            Self::Dense { ranges, .. } => vectorized(
                #[inline(always)]
                || {
                    if let ([key], &[(least, _)]) = (keys, &ranges[..]) {
                        for (code, word) in codes.iter_mut().zip(key.words()) {
                            *code = (word.wrapping_sub(least) as u64).min(absent.into()) as u32;
                        }
                        return;
                    }
                    codes.fill(0);
                    for (key, &(least, len)) in keys.iter().zip(ranges) {
                        for (code, word) in codes.iter_mut().zip(key.words()) {
                            let digit = word.wrapping_sub(least) as u64;
                            let is_valid = (digit < len.into()) & (*code != absent);
                            *code = if is_valid { *code * len + digit as u32 } else { absent };
                        }
                    }
                },
            ),
            &Self::Hashed { bits } => {
                let mut hashes = [0; BATCH_ROWS];
                hasher.hash(keys, rows, &mut hashes[..len])?;
                vectorized(
                    #[inline(always)]
                    || {
                        for (code, hash) in codes.iter_mut().zip(&hashes) {
                            *code = (hash.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> (64 - bits)) as u32;
                        }
                    },
                );
            }
        }
        (null_rows(keys) & Bitmap::first(len)).iter().for_each(|row| codes[row] = absent);
        Ok(())
    }
}

/// The rows in which some key is NULL.
pub fn null_rows(keys: &[&Vector]) -> Bitmap {
    keys.iter().fold(Bitmap::EMPTY, |nulls, key| nulls | *key.nulls())
}

#[inline(always)]
pub fn absorb(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ product >> 32
}

pub fn hash_string(string: &[u8]) -> u64 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(string);
    hasher.finish()
}

/// One thread's means to hash keys, and what it knows of the strings among them.
#[derive(Default)]
pub struct KeyHasher {
    pub strings: Vec<StringKey>,
}

#[derive(Default)]
pub struct StringKey {
    dictionary_id: u64,
    /// Of each entry of that dictionary.
    hashes: Vec<u64>,
    /// For each entry, the build side's code of a string that it was found to equal.
    pub partners: Vec<u32>,
    /// The rows last hashed, if they were neither bytes already nor entries of that dictionary.
    pub decoded: Vector,
}

impl StringKey {
    pub fn knows(&self, key: &Vector) -> bool {
        key.dictionary().is_some_and(|dictionary| dictionary.id() == self.dictionary_id)
    }

    fn hash(&mut self, key: &Vector, rows: &Bitmap, hashes: &mut [u64]) -> Result<(), EvalError> {
        if let Some(dictionary) = key.dictionary()
            && dictionary.len() * 2 <= dictionary.row_count()
            && !self.knows(key)
        {
            let entries = dictionary.entries()?;
            self.hashes.clear();
            self.hashes.try_reserve(entries.len())?;
            self.hashes.extend((0..entries.len()).map(|code| hash_string(entries.get(code))));
            self.partners.clear();
            self.partners.try_reserve(entries.len())?;
            self.partners.resize(entries.len(), u32::MAX);
            self.dictionary_id = dictionary.id();
        }
        if self.knows(key) {
            let codes = key.codes();
            rows.iter().for_each(|row| hashes[row] = absorb(hashes[row], self.hashes[codes[row] as usize]));
        } else {
            let strings = key.as_bytes(rows, &mut self.decoded)?;
            rows.iter().for_each(|row| hashes[row] = absorb(hashes[row], hash_string(strings.bytes(row))));
        }
        Ok(())
    }
}

impl KeyHasher {
    /// Adds the keys to `hashes`. Only those of `rows` without a NULL are meaningful.
    pub fn hash(&mut self, keys: &[&Vector], rows: &Bitmap, hashes: &mut [u64]) -> Result<(), EvalError> {
        for (index, key) in keys.iter().enumerate() {
            if key.form() == Form::Words {
                vectorized(
                    #[inline(always)]
                    || {
                        for (hash, &word) in hashes.iter_mut().zip(key.words()) {
                            *hash = absorb(*hash, word as u64);
                        }
                    },
                );
            } else {
                self.strings.resize_with(keys.len(), StringKey::default);
                self.strings[index].hash(key, &(*rows - *key.nulls()), hashes)?;
            }
        }
        Ok(())
    }
}
