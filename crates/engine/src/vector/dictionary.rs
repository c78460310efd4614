//! The distinct values of one column of one stripe, shared by all its vectors.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use pgcolumnar_format::{Error, memory};

use super::{BATCH_ROWS, Entries, EvalError};

/// A dictionary that is still compressed.
pub trait DictionarySource: Send + Sync {
    /// Appends the entries of `codes` to `into`.
    fn decode_range(&self, codes: Range<u32>, into: &mut Entries) -> Result<(), Error>;

    /// Appends the entries of `codes` to `into`, in the order given. Ascending codes are the fastest.
    fn decode_codes(&self, codes: &[u32], into: &mut Entries) -> Result<(), Error>;

    /// As [`Self::decode_codes`], but keeps nothing for later calls.
    fn decode_once(&self, codes: &[u32], into: &mut Entries) -> Result<(), Error>;

    /// Whether the entries are large and in the order of their rows, so that keeping them decoded would take
    /// much memory and save little time.
    fn is_bulky(&self) -> bool;

    /// The length of every entry, in bytes or in UTF-8 characters.
    fn lengths(&self, characters: bool, into: &mut [u32]) -> Result<(), Error>;

    fn find(&self, entry: &[u8]) -> Result<Option<u32>, Error>;

    /// Whether codes ascend as their entries do bytewise.
    fn is_sorted(&self) -> bool;
}

/// Some entries may belong to no visible row. Those of a stripe are distinct, but a join's may repeat.
pub struct Dictionary {
    id: u64,
    len: usize,
    row_count: usize,
    source: Option<Box<dyn DictionarySource>>,
    entries: OnceLock<Entries>,
    longest_bytes: OnceLock<usize>,
}

impl Dictionary {
    /// A dictionary for `row_count` rows whose `len` entries are decoded when they are needed.
    pub fn lazy(source: Box<dyn DictionarySource>, len: usize, row_count: usize) -> Arc<Self> {
        Arc::new(Self {
            id: next_id(),
            len,
            row_count,
            source: Some(source),
            entries: OnceLock::new(),
            longest_bytes: OnceLock::new(),
        })
    }

    pub fn decoded(entries: Entries, row_count: usize) -> Arc<Self> {
        let (len, longest_bytes) = (entries.len(), OnceLock::new());
        Arc::new(Self { id: next_id(), len, row_count, source: None, entries: entries.into(), longest_bytes })
    }

    /// Never 0, and never shared with another dictionary, so it can key whatever is computed per entry.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many rows refer to this dictionary.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Whether the entries are best decoded once and kept, if each batch uses this many rows.
    pub fn is_best_decoded(&self, batch_row_count: usize) -> bool {
        let use_count = self.row_count * batch_row_count / BATCH_ROWS;
        self.len <= use_count.max(self.row_count / 32) || self.entries.get().is_some()
    }

    pub fn source(&self) -> Option<&dyn DictionarySource> {
        self.source.as_deref()
    }

    /// The source, if it is bulky and nobody has decoded all of it yet.
    pub(super) fn bulky_source(&self) -> Option<&dyn DictionarySource> {
        self.source().filter(|source| source.is_bulky() && self.entries.get().is_none())
    }

    /// Every entry, decoded once and kept.
    pub fn entries(&self) -> Result<&Entries, EvalError> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries);
        }
        let mut entries = Entries::default();
        self.append(0..self.len as u32, &mut entries)?;
        Ok(self.entries.get_or_init(|| entries))
    }

    /// The size of the longest entry.
    pub fn longest_bytes(&self) -> Result<usize, EvalError> {
        if let Some(&longest) = self.longest_bytes.get() {
            return Ok(longest);
        }
        let longest = match self.entries.get() {
            Some(entries) => entries.offsets.windows(2).map(|ends| ends[1] - ends[0]).max(),
            None => {
                let mut lengths = memory::filled(0, self.len)?;
                self.compressed().lengths(false, &mut lengths)?;
                lengths.into_iter().max()
            }
        };
        Ok(*self.longest_bytes.get_or_init(|| longest.unwrap_or(0) as usize))
    }

    /// What the entries take at most, once decoded.
    pub fn most_bytes(&self) -> Result<usize, EvalError> {
        let known = self.entries.get().map(|entries| Ok(entries.bytes.len()));
        Ok(known.unwrap_or_else(|| Ok::<_, EvalError>(self.len * self.longest_bytes()?))?
            + self.len * size_of::<u32>())
    }

    /// Whether codes are known to ascend as their entries do bytewise.
    pub fn is_sorted(&self) -> bool {
        self.source().is_some_and(DictionarySource::is_sorted)
    }

    pub fn find(&self, entry: &[u8]) -> Result<Option<u32>, EvalError> {
        Ok(match self.source() {
            Some(source) => source.find(entry)?,
            None => self
                .entries()
                .map(|entries| (0..self.len as u32).find(|&code| entries.get(code as usize) == entry))?,
        })
    }

    /// One entry, without decoding the others.
    #[inline]
    pub fn entry<'a>(&'a self, code: u32, scratch: &'a mut Entries) -> Result<&'a [u8], EvalError> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries.get(code as usize));
        }
        scratch.clear();
        self.gather(&[code], scratch)?;
        Ok(scratch.get(0))
    }

    /// Appends a range of entries to `into`, without decoding the others.
    pub fn append(&self, mut codes: Range<u32>, into: &mut Entries) -> Result<(), EvalError> {
        match self.entries.get() {
            Some(entries) => codes.try_for_each(|code| Ok(into.push(entries.get(code as usize))?)),
            None => Ok(self.compressed().decode_range(codes, into)?),
        }
    }

    /// Appends the entries of `codes` to `into`, without decoding the others.
    pub fn gather(&self, codes: &[u32], into: &mut Entries) -> Result<(), EvalError> {
        match self.entries.get() {
            Some(entries) => codes.iter().try_for_each(|&code| Ok(into.push(entries.get(code as usize))?)),
            None => Ok(self.compressed().decode_codes(codes, into)?),
        }
    }

    fn compressed(&self) -> &dyn DictionarySource {
        self.source().expect("a dictionary has entries or a source")
    }
}

fn next_id() -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}
