//! Turns a row's keys into a *code*: a number below a limit that is equal for equal keys.

use super::vocabulary::{Vocabulary, hash_string};
use crate::cpu::vectorized;
use crate::vector::{BATCH_ROWS, Bitmap, EvalError, Form, Vector};

pub type Codes = [u32; BATCH_ROWS];

/// So many codes fit the first-level cache as bits, however few rows have them.
const FEW_CODES: u64 = 1 << 17;
/// So many still mostly stay in the last-level cache.
const CACHED_CODES: u64 = 1 << 26;
const MOST_CODES: u64 = 1 << 31;

/// The values that one key has on the build side.
pub enum Domain {
    /// The least and the greatest.
    Words((i64, i64)),
    Strings(Vocabulary),
}

impl Domain {
    fn bounds(&self) -> (i64, i64) {
        match self {
            Self::Words(bounds) => *bounds,
            Self::Strings(vocabulary) => (0, vocabulary.entries.len().saturating_sub(1) as i64),
        }
    }
}

pub enum Coding {
    /// Each key's place in its domain is a digit of the code. Only equal keys have equal codes.
    Dense { domains: Vec<Domain>, code_count: u32 },
    /// The leading bits of a hash.
    Hashed { bits: u32 },
}

impl Coding {
    /// `domains` is `None` if some key has too many strings to number them.
    pub fn choose(domains: Option<Vec<Domain>>, row_count: usize, most_bytes: usize) -> Self {
        let row_count = row_count as u64;
        // A code costs a bit, and half a bit for its rank.
        let affordable = (most_bytes as u64 * 5).clamp(FEW_CODES, MOST_CODES);
        let limit = (row_count * 1024).min(CACHED_CODES.max(row_count * 32)).clamp(FEW_CODES, affordable);
        let widen = |count: u64, (least, greatest): (i64, i64)| {
            count.checked_mul(greatest.abs_diff(least).checked_add(1)?).filter(|&count| count <= limit)
        };
        if let Some(domains) = domains
            && let Some(code_count) = domains.iter().map(Domain::bounds).try_fold(1, widen)
        {
            return Self::Dense { domains, code_count: code_count as u32 };
        }
        // Spare codes make false matches rare, and cost little while they stay in the cache.
        let code_count = (row_count * 32).min((row_count * 8).max(1 << 22));
        Self::Hashed { bits: code_count.clamp(1 << 14, MOST_CODES).next_power_of_two().ilog2() }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Dense { .. })
    }

    /// Also the code of a key that is NULL or outside its domain.
    pub fn code_count(&self) -> u32 {
        match *self {
            Self::Dense { code_count, .. } => code_count,
            Self::Hashed { bits } => 1 << bits,
        }
    }

    pub fn size_bytes(&self) -> usize {
        let Self::Dense { domains, .. } = self else { return 0 };
        domains
            .iter()
            .map(|domain| if let Domain::Strings(strings) = domain { strings.size_bytes() } else { 0 })
            .sum()
    }

    /// Only the codes of `rows` are meaningful.
    pub fn encode(
        &self,
        keys: &[&Vector],
        rows: &Bitmap,
        reader: &mut KeyReader,
        codes: &mut [u32],
    ) -> Result<(), EvalError> {
        let (absent, len) = (self.code_count(), codes.len());
        match self {
            Self::Dense { domains, .. } if domains.is_empty() => codes.fill(0),
            Self::Dense { domains, .. } => {
                for (index, (key, domain)) in keys.iter().zip(domains).enumerate() {
                    let words = match domain {
                        Domain::Words(_) => key.words(),
                        Domain::Strings(vocabulary) => {
                            let number = |string: &[u8]| vocabulary.find(string).map_or(-1, i64::from);
                            reader.translate(index, key, rows, number)?
                        }
                    };
                    add_digits(words, domain.bounds(), index == 0, absent, codes);
                }
            }
            &Self::Hashed { bits } => {
                let mut hashes = [0; BATCH_ROWS];
                reader.hash(keys, rows, &mut hashes[..len])?;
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
        for key in keys.iter().filter(|key| !key.nulls().is_empty()) {
            (*key.nulls() & Bitmap::first(len)).iter().for_each(|row| codes[row] = absent);
        }
        Ok(())
    }
}

fn add_digits(words: &[i64], (least, greatest): (i64, i64), is_first: bool, absent: u32, codes: &mut [u32]) {
    let radix = greatest.abs_diff(least) + 1;
    vectorized(
        #[inline(always)]
        move || {
            let digits = codes.iter_mut().zip(words.iter().map(|word| word.wrapping_sub(least) as u64));
            if is_first {
                for (code, digit) in digits {
                    *code = if digit < radix { digit as u32 } else { absent };
                }
            } else {
                for (code, digit) in digits {
                    let longer = code.wrapping_mul(radix as u32).wrapping_add(digit as u32);
                    *code = if (digit < radix) & (*code != absent) { longer } else { absent };
                }
            }
        },
    );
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

/// One thread's means to read keys as words, for one purpose.
#[derive(Default)]
pub struct KeyReader {
    strings: Vec<StringKey>,
}

#[derive(Default)]
struct StringKey {
    dictionary_id: u64,
    /// For each entry of that dictionary.
    entry_words: Vec<i64>,
    /// The rows last read, if they were neither bytes already nor entries of that dictionary.
    decoded: Vector,
    words: Vector,
}

impl KeyReader {
    /// The word for each string of `rows`, found once for each entry of a dictionary whose entries repeat.
    fn translate(
        &mut self,
        index: usize,
        key: &Vector,
        rows: &Bitmap,
        word_of: impl Fn(&[u8]) -> i64,
    ) -> Result<&[i64; BATCH_ROWS], EvalError> {
        self.strings.resize_with(self.strings.len().max(index + 1), StringKey::default);
        let StringKey { dictionary_id, entry_words, decoded, words } = &mut self.strings[index];
        let words = words.start_words();
        let Some(dictionary) =
            key.dictionary().filter(|dictionary| dictionary.len() * 2 <= dictionary.row_count())
        else {
            let rows = *rows - *key.nulls();
            let strings = key.as_bytes(&rows, decoded)?;
            rows.iter().for_each(|row| words[row] = word_of(strings.bytes(row)));
            return Ok(words);
        };
        if std::mem::replace(dictionary_id, dictionary.id()) != dictionary.id() {
            let entries = dictionary.entries()?;
            entry_words.clear();
            entry_words.try_reserve(entries.len())?;
            entry_words.extend((0..entries.len()).map(|code| word_of(entries.get(code))));
        }
        for (word, &code) in words.iter_mut().zip(&key.codes()[..rows.end()]) {
            *word = entry_words.get(code as usize).copied().unwrap_or(-1);
        }
        Ok(words)
    }

    /// Adds the keys to `hashes`. Only those of `rows` without a NULL are meaningful.
    pub fn hash(&mut self, keys: &[&Vector], rows: &Bitmap, hashes: &mut [u64]) -> Result<(), EvalError> {
        for (index, key) in keys.iter().enumerate() {
            let words = match key.form() {
                Form::Words => key.words(),
                _ => self.translate(index, key, rows, |string| hash_string(string) as i64)?,
            };
            vectorized(
                #[inline(always)]
                || {
                    for (hash, &word) in hashes.iter_mut().zip(words) {
                        *hash = absorb(*hash, word as u64);
                    }
                },
            );
        }
        Ok(())
    }

    /// The string in a row of a key that has just been hashed.
    #[inline]
    pub fn string<'a>(&'a self, index: usize, key: &'a Vector, row: usize) -> Result<&'a [u8], EvalError> {
        let known = &self.strings[index];
        Ok(match key.dictionary() {
            Some(dictionary) if dictionary.id() == known.dictionary_id => {
                dictionary.entries()?.get(key.codes()[row] as usize)
            }
            Some(_) => known.decoded.bytes(row),
            None => key.bytes(row),
        })
    }
}
