//! Unencoded values of one column, as they arrive.
//!
//! Invariant: a NULL row holds the word 0 or no bytes, and null bits at or past `len` are zero.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::memory::{self, make_room};
use crate::value::{ColumnKind, Value};

/// One column of the rows that a load has read.
#[derive(Clone, Debug)]
pub enum InputColumn {
    /// The values as they are to be stored.
    Stored(ColumnBuffer),
    /// Strings for the input function of the column's type.
    Text(ColumnBuffer),
}

impl InputColumn {
    pub fn values(&self) -> &ColumnBuffer {
        let (Self::Stored(values) | Self::Text(values)) = self;
        values
    }
}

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

    /// Appends a row of the bytes that `write` adds to the vector, which are at most `size_limit`.
    #[inline(always)]
    pub fn push_with(&mut self, size_limit: usize, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        debug_assert!(!self.kind.is_word());
        u32::try_from(self.bytes.len() + size_limit).map_err(|_| Error::TooLarge)?;
        make_room(&mut self.offsets, 1)?;
        make_room(&mut self.bytes, size_limit)?;
        write(&mut self.bytes);
        self.offsets.push(self.bytes.len() as u32);
        Ok(())
    }

    /// Appends `source[span]` as a row. A short one is copied with what follows it, which needs no call.
    #[inline(always)]
    pub fn push_span(&mut self, source: &[u8], span: Range<usize>) -> Result<()> {
        const SHORT_SIZE: usize = 32;
        let end = self.bytes.len() + span.len();
        self.push_with(
            span.len() + SHORT_SIZE,
            #[inline(always)]
            |bytes| match source[span.start..].first_chunk::<SHORT_SIZE>() {
                Some(window) if span.len() <= SHORT_SIZE => {
                    bytes.extend_from_slice(window);
                    bytes.truncate(end);
                }
                _ => bytes.extend_from_slice(&source[span]),
            },
        )
    }

    #[inline(always)]
    pub fn push_words(&mut self, words: &[i64]) -> Result<()> {
        debug_assert!(self.kind.is_word());
        make_room(&mut self.words, words.len())?;
        self.words.extend_from_slice(words);
        Ok(())
    }

    /// Appends the words that `next` gives, until it gives none or there are `limit`.
    #[inline(always)]
    pub fn extend_words(&mut self, limit: usize, mut next: impl FnMut() -> Option<i64>) -> Result<()> {
        debug_assert!(self.kind.is_word());
        make_room(&mut self.words, limit)?;
        let mut count = 0;
        for slot in &mut self.words.spare_capacity_mut()[..limit] {
            let Some(word) = next() else { break };
            slot.write(word);
            count += 1;
        }
        // SAFETY: that many more words have just been written.
        unsafe { self.words.set_len(self.words.len() + count) };
        Ok(())
    }

    /// Appends some rows of a buffer that holds its values the same way.
    pub fn extend_from(&mut self, source: &Self, rows: Range<usize>) -> Result<()> {
        assert_eq!(self.kind.is_word(), source.kind.is_word());
        let first_row = self.len();
        let has_nulls = source.first_null_from(rows.start).is_some_and(|row| row < rows.end);
        if has_nulls {
            self.cover_with_nulls(first_row + rows.len())?;
        }
        if self.kind.is_word() {
            self.push_words(&source.words[rows.clone()])?;
        } else {
            let (start, end) = (source.offsets[rows.start], source.offsets[rows.end]);
            let shift = (self.bytes.len() as u32).wrapping_sub(start);
            (self.bytes.len() as u32).checked_add(end - start).ok_or(Error::TooLarge)?;
            make_room(&mut self.offsets, rows.len())?;
            make_room(&mut self.bytes, (end - start) as usize)?;
            self.bytes.extend_from_slice(&source.bytes[start as usize..end as usize]);
            let ends = &source.offsets[rows.start + 1..rows.end + 1];
            self.offsets.extend(ends.iter().map(|end| end.wrapping_add(shift)));
        }
        let mut next_row = rows.start;
        while let Some(row) = source.first_null_from(next_row).filter(|&row| row < rows.end) {
            let own_row = first_row + row - rows.start;
            self.nulls[own_row / 64] |= 1 << (own_row % 64);
            next_row = row + 1;
        }
        Ok(())
    }

    /// Makes room for about `factor` times what it holds.
    pub fn reserve_times(&mut self, factor: usize) -> Result<()> {
        self.words.try_reserve_exact(self.words.len() * factor)?;
        self.offsets.try_reserve_exact(self.offsets.len() * factor)?;
        Ok(self.bytes.try_reserve_exact(self.bytes.len() * factor)?)
    }

    #[inline]
    pub fn first_null_from(&self, row: usize) -> Option<usize> {
        let first = self.nulls.get(row / 64)? >> (row % 64);
        if first != 0 {
            return Some(row + first.trailing_zeros() as usize);
        }
        let index = (row / 64 + 1..self.nulls.len()).find(|&index| self.nulls[index] != 0)?;
        Some(index * 64 + self.nulls[index].trailing_zeros() as usize)
    }

    fn cover_with_nulls(&mut self, len: usize) -> Result<()> {
        let word_count = len.div_ceil(64);
        if self.nulls.len() < word_count {
            self.nulls.try_reserve(word_count - self.nulls.len())?;
            self.nulls.resize(word_count, 0);
        }
        Ok(())
    }

    fn push_null(&mut self) -> Result<()> {
        let row = self.len();
        self.cover_with_nulls(row + 1)?;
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
