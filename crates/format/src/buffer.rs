//! Unencoded values of one column, as they arrive.
//!
//! Invariant: a NULL row holds the word 0 or no bytes, and null bits at or past `len` are zero.

use crate::error::{Error, Result};
use crate::memory::{self, make_room};
use crate::value::{ColumnKind, Value};

#[derive(Clone, Debug)]
pub struct ColumnBuffer {
    kind: ColumnKind,
    words: Vec<i64>,
    bytes: Vec<u8>,
    /// For the kinds held as bytes: 0, then where each row ends.
    offsets: Vec<u32>,
    /// Grows only when a NULL arrives, so that other rows never touch it.
    nulls: Vec<u64>,
}

impl ColumnBuffer {
    pub fn new(kind: ColumnKind) -> Self {
        let offsets = if kind.is_word() { Vec::new() } else { vec![0] };
        Self { kind, words: Vec::new(), bytes: Vec::new(), offsets, nulls: Vec::new() }
    }

    #[inline]
    pub fn kind(&self) -> ColumnKind {
        self.kind
    }

    #[inline]
    pub fn len(&self) -> usize {
        if self.kind.is_word() { self.words.len() } else { self.offsets.len() - 1 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that the values take, without spare capacity.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        (self.words.len() + self.nulls.len()) * 8 + self.offsets.len() * 4 + self.bytes.len()
    }

    /// Appends a row. After an error the buffer is as it was.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) -> Result<()> {
        match value {
            Value::Word(word) => {
                debug_assert!(self.kind.is_word());
                memory::push(&mut self.words, word)?;
            }
            Value::Bytes(bytes) => {
                debug_assert!(!self.kind.is_word());
                let end = u32::try_from(self.bytes.len() + bytes.len()).map_err(|_| Error::TooLarge)?;
                make_room(&mut self.offsets, 1)?;
                if !bytes.is_empty() {
                    make_room(&mut self.bytes, bytes.len())?;
                    self.bytes.extend_from_slice(bytes);
                }
                self.offsets.push(end);
            }
            Value::Null => self.push_null()?,
        }
        Ok(())
    }

    fn push_null(&mut self) -> Result<()> {
        let row = self.len();
        if self.nulls.len() <= row / 64 {
            self.nulls.try_reserve(row / 64 + 1 - self.nulls.len())?;
            self.nulls.resize(row / 64 + 1, 0);
        }
        self.push(if self.kind.is_word() { Value::Word(0) } else { Value::Bytes(&[]) })?;
        self.nulls[row / 64] |= 1 << (row % 64);
        Ok(())
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 != 0)
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'_> {
        if self.is_null(row) {
            Value::Null
        } else if self.kind.is_word() {
            Value::Word(self.words[row])
        } else {
            Value::Bytes(self.row_bytes(row))
        }
    }

    #[inline]
    pub(crate) fn row_bytes(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    pub fn truncate(&mut self, len: usize) {
        if len >= self.len() {
            return;
        }
        if self.kind.is_word() {
            self.words.truncate(len);
        } else {
            self.offsets.truncate(len + 1);
            self.bytes.truncate(self.offsets[len] as usize);
        }
        self.nulls.truncate(len.div_ceil(64));
        if let Some(word) = self.nulls.get_mut(len / 64) {
            *word &= (1 << (len % 64)) - 1;
        }
    }

    /// Removes every row and keeps the capacity.
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// One word per row, 0 for NULL. Empty for the kinds held as bytes.
    pub fn words(&self) -> &[i64] {
        &self.words
    }

    /// The bytes of all rows, back to back.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Row `i` is `bytes()[offsets[i]..offsets[i + 1]]`. Empty for the kinds held as words.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// A set bit is a NULL row. The bitmap may stop early: rows past its end are not NULL.
    pub fn nulls(&self) -> &[u64] {
        &self.nulls
    }

    pub fn null_count(&self) -> usize {
        self.nulls.iter().map(|word| word.count_ones() as usize).sum()
    }
}
