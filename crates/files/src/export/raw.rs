//! Collects stored values as a file's raw ones.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use pgcolumnar_engine::vector::{Entries, Form, Vector};
use pgcolumnar_format::{ColumnBuffer, Value, memory};

use super::piece::PieceColumn;
use crate::array::{Array, elements_of};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{FileType, SqlType, WORD_DIGITS};
use crate::value::{Item, Linear};

const UNSEEN: u32 = u32::MAX;

/// Each distinct string is kept once, and its index is the row's word. So only words need a dictionary.
pub struct RawValues {
    from: SqlType,
    to: FileType,
    /// 0 for NULL.
    pub words: Vec<i64>,
    /// Empty until a row is NULL.
    pub is_null: Vec<bool>,
    pub strings: Entries,
    /// The index and the hash of each string.
    known: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
    /// The last dictionary met, and the index of each of its entries that a row has used.
    dictionary_id: u64,
    indexes: Vec<u32>,
}

impl RawValues {
    pub fn new(from: SqlType, to: FileType) -> Self {
        Self {
            from,
            to,
            words: Vec::new(),
            is_null: Vec::new(),
            strings: Entries::default(),
            known: HashTable::new(),
            hasher: Default::default(),
            dictionary_id: 0,
            indexes: Vec::new(),
        }
    }

    pub fn is_word(&self) -> bool {
        self.from.kind().is_word() || matches!(self.to, FileType::Decimal { precision: ..=WORD_DIGITS, .. })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Value<'_> {
        match self.words[row] {
            _ if self.is_null.get(row) == Some(&true) => Value::Null,
            word if self.is_word() => Value::Word(word),
            index => Value::Bytes(self.strings.get(index as usize)),
        }
    }

    fn intern(&mut self, string: &[u8]) -> Result<i64> {
        let (hash, spread) =
            (self.hasher.hash_one(string) as u32, |hash: u32| u64::from(hash) * 0x1_0000_0001);
        let is_same = |&(index, own): &(u32, u32)| own == hash && self.strings.get(index as usize) == string;
        if let Some(&(index, _)) = self.known.find(spread(hash), is_same) {
            return Ok(index.into());
        }
        let (index, rehash) = (self.strings.len() as u32, |&(_, hash): &(u32, u32)| spread(hash));
        self.known.try_reserve(1, rehash).or(Err(pgcolumnar_format::Error::OutOfMemory))?;
        memory::make_room(&mut self.strings.offsets, 1)?;
        self.strings.push(string)?;
        self.known.insert_unique(spread(hash), (index, hash), rehash);
        Ok(index.into())
    }

    /// The word for a stored value that is not NULL.
    fn word_of(&mut self, stored: Value<'_>) -> Result<i64> {
        if let (Value::Bytes(string), FileType::Text | FileType::Json | FileType::Binary | FileType::Uuid) =
            (stored, self.to)
            && !matches!(self.from, SqlType::Numeric(_) | SqlType::Interval { .. })
        {
            return self.intern(string);
        }
        let to = self.to;
        let not_finite =
            || Error::new(ErrorKind::NumberOutOfRange, format_args!("NaN does not fit the file's type {to}"));
        let item = Item::of_stored(self.from, stored).ok_or_else(not_finite)?;
        match item.to_raw(to, &mut Vec::new()) {
            Some(Value::Word(word)) => Ok(word),
            Some(Value::Bytes(string)) => self.intern(string),
            _ => Err(item.misfit(&to, &format_args!("{to} in a file"))),
        }
    }

    /// Records which of the last `count` rows are NULL.
    fn mark_nulls(&mut self, count: usize, has_nulls: bool, is_null: impl Fn(usize) -> bool) -> Result<()> {
        if has_nulls || !self.is_null.is_empty() {
            self.is_null.try_reserve(self.words.len() - self.is_null.len())?;
            self.is_null.resize(self.words.len() - count, false);
            self.is_null.extend((0..count).map(is_null));
        }
        Ok(())
    }

    /// Converts the stored words from `start` on.
    fn convert_words(&mut self, start: usize) -> Result<()> {
        if !Linear::writing(self.from).apply(&mut self.words[start..]) {
            for row in start..self.words.len() {
                self.words[row] = self.word_of(Value::Word(self.words[row]))?;
            }
        }
        Ok(())
    }

    fn append_vector(&mut self, vector: &Vector, row_count: usize) -> Result<()> {
        let (start, nulls, mut scratch) = (self.words.len(), vector.nulls(), Entries::default());
        self.words.try_reserve(row_count)?;
        let is_scaled_so = matches!((vector.form(), self.from, self.to),
            (Form::Decimal { scale }, SqlType::Numeric(Some(_)), FileType::Decimal { scale: wanted, .. })
                if i16::from(scale) == wanted && self.is_word());
        if vector.form() == Form::Words || is_scaled_so {
            self.words.extend_from_slice(&vector.words()[..row_count]);
            nulls.iter().take_while(|&row| row < row_count).for_each(|row| self.words[start + row] = 0);
            self.convert_words(start)?;
        } else if let Some(dictionary) = vector.dictionary().filter(|_| !self.is_word()) {
            if std::mem::replace(&mut self.dictionary_id, dictionary.id()) != dictionary.id() {
                self.indexes = memory::filled(UNSEEN, dictionary.len())?;
            }
            for (row, &code) in vector.codes()[..row_count].iter().enumerate() {
                if nulls.contains(row) {
                    self.words.push(0);
                    continue;
                }
                if self.indexes[code as usize] == UNSEEN {
                    self.indexes[code as usize] =
                        self.word_of(Value::Bytes(dictionary.entry(code, &mut scratch)?))? as u32;
                }
                self.words.push(self.indexes[code as usize].into());
            }
        } else {
            for row in 0..row_count {
                let word =
                    if nulls.contains(row) { 0 } else { self.word_of(vector.value(row, &mut scratch)?)? };
                self.words.push(word);
            }
        }
        self.mark_nulls(row_count, nulls.iter().next().is_some_and(|row| row < row_count), |row| {
            nulls.contains(row)
        })
    }

    fn append_buffer(&mut self, stored: &ColumnBuffer, rows: &[u32]) -> Result<()> {
        let (start, is_null) = (self.words.len(), |position: usize| stored.is_null(rows[position] as usize));
        self.words.try_reserve(rows.len())?;
        if stored.kind().is_word() {
            self.words.extend(rows.iter().map(|&row| stored.words()[row as usize]));
            self.convert_words(start)?;
        } else {
            for &row in rows {
                let value = stored.get(row as usize);
                let word = if value == Value::Null { 0 } else { self.word_of(value)? };
                self.words.push(word);
            }
        }
        self.mark_nulls(rows.len(), !stored.nulls().is_empty() && (0..rows.len()).any(is_null), is_null)
    }
}

impl Array<RawValues> {
    pub(super) fn append(&mut self, column: &PieceColumn, rows: &[u32]) -> Result<()> {
        match (self, column) {
            (Self::Scalar(raw), PieceColumn::Segment(segment)) => {
                raw.words.try_reserve(rows.len())?;
                segment.scan(rows, &mut |vector, row_count| raw.append_vector(vector, row_count))
            }
            (raw, PieceColumn::Values(stored)) => raw.append_array(stored, rows),
            _ => unreachable!("a segment holds scalars"),
        }
    }

    fn append_array(&mut self, stored: &Array, rows: &[u32]) -> Result<()> {
        let mut inner = Vec::new();
        if !matches!(stored, Array::Scalar(_)) {
            for row in rows.iter().map(|&row| row as usize) {
                let elements =
                    if let Array::List { ends, .. } = stored { elements_of(ends, row) } else { 0..0 };
                self.push_nested(stored.is_null(row), elements.len())?;
                inner.try_reserve(elements.len())?;
                inner.extend(elements.map(|element| element as u32));
            }
        }
        match (self, stored) {
            (Self::Scalar(raw), Array::Scalar(stored)) => raw.append_buffer(stored, rows),
            (Self::List { elements: raw, .. }, Array::List { elements, .. }) => {
                raw.append_array(elements, &inner)
            }
            (Self::Struct { fields: raw, .. }, Array::Struct { fields, .. }) => {
                raw.iter_mut().zip(fields).try_for_each(|(raw, field)| raw.append_array(field, rows))
            }
            _ => unreachable!("both have the column's shape"),
        }
    }

    pub(super) fn has_null_rows(&self) -> bool {
        let (Self::Scalar(RawValues { is_null, .. })
        | Self::List { is_null, .. }
        | Self::Struct { is_null, .. }) = self;
        is_null.contains(&true)
    }
}
