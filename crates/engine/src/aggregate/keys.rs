//! Turns a batch's keys into groups, and groups back into keys.
//!
//! Each key is two fields of the index: a word or a string's number, and a flag for NULL. A field that never
//! varies takes no bits.

use pgcolumnar_format::memory;

use super::index::{Groups, KeyIndex, mix};
use super::run::{RunReader, RunWriter};
use super::strings::{NULL_ID, Strings};
use crate::cpu::prefetch_ends;
use crate::error::Result;
use crate::vector::{BATCH_ROWS, Bitmap, LogicalType, Vector};

pub struct Keys<'a> {
    pub index: KeyIndex,
    columns: Vec<KeyColumn<'a>>,
}

struct KeyColumn<'a> {
    strings: Option<Strings<'a>>,
    /// What a NULL's word is replaced by: one of the column's own, so that it widens no range.
    filler: Option<i64>,
    values: Box<[i64; BATCH_ROWS]>,
    null_flags: Box<[i64; BATCH_ROWS]>,
    has_nulls: bool,
}

impl KeyColumn<'_> {
    /// Prepares `values` and `null_flags` for the NULLs among the words in `values`.
    fn mark_nulls(&mut self, nulls: &Bitmap, row_count: usize) {
        let first_value = (Bitmap::first(row_count) - *nulls).iter().next().map(|row| self.values[row]);
        let filler = *self.filler.get_or_insert(first_value.unwrap_or(0));
        self.null_flags.fill(0);
        nulls.iter().for_each(|row| (self.values[row], self.null_flags[row]) = (filler, 1));
        self.has_nulls = true;
    }

    fn fields<'a>(&'a self, values: Option<&'a [i64]>) -> [Option<&'a [i64]>; 2] {
        [values.or(Some(&self.values[..])), self.has_nulls.then_some(&self.null_flags[..])]
    }
}

impl<'a> Keys<'a> {
    pub fn new(types: &[LogicalType]) -> Self {
        let column = |ty: &LogicalType| KeyColumn {
            strings: (!ty.is_word()).then(Strings::new),
            filler: None,
            values: Box::new([0; BATCH_ROWS]),
            null_flags: Box::new([0; BATCH_ROWS]),
            has_nulls: false,
        };
        let is_one_string = matches!(types, [ty] if !ty.is_word());
        Self {
            index: KeyIndex::new(types.len() * 2, is_one_string),
            columns: types.iter().map(column).collect(),
        }
    }

    /// Makes room for about this many groups from runs.
    pub fn reserve(&mut self, group_count: usize) -> Result<()> {
        self.index.expected_group_count = group_count;
        self.columns
            .iter_mut()
            .flat_map(|column| &mut column.strings)
            .try_for_each(|strings| strings.reserve(group_count))
    }

    /// The strings that the next batch has no use for, unlike those of a dictionary that it goes on with.
    pub fn idle_strings(&mut self, vectors: &[&Vector]) -> impl Iterator<Item = &mut Strings<'a>> {
        self.columns.iter_mut().zip(vectors).filter_map(|(column, vector)| {
            column
                .strings
                .as_mut()
                .filter(|strings| !vector.dictionary().is_some_and(|next| strings.knows(next)))
        })
    }

    /// In a run, which repeats a string for each group that has it, or in the table if that is more.
    pub fn size_bytes(&self) -> usize {
        let lengths =
            self.columns.iter().flat_map(|column| &column.strings).map(|strings| strings.mean_length() + 8);
        self.index.size_bytes() + lengths.sum::<usize>() * self.index.group_count()
    }

    /// What the numbered strings take, those that no group has included.
    pub fn string_bytes(&self) -> usize {
        self.columns.iter().flat_map(|column| &column.strings).map(Strings::size_bytes).sum()
    }

    /// Returns the rows' groups, and how many groups there now are.
    pub fn assign(&mut self, vectors: &[&Vector], row_count: usize) -> Result<(Groups<'_>, usize)> {
        let mut fields = Vec::with_capacity(vectors.len() * 2);
        for (column, vector) in self.columns.iter_mut().zip(vectors) {
            let (nulls, ids) = (*vector.nulls() & Bitmap::first(row_count), &mut column.values[..row_count]);
            let mut borrowed = None;
            column.has_nulls = false;
            match (&mut column.strings, vector.dictionary()) {
                (Some(strings), Some(dictionary)) => {
                    strings.number_codes(dictionary, vector.codes(), &nulls, ids)?
                }
                (Some(strings), None) => strings.number_rows(|row| vector.bytes(row), &nulls, ids)?,
                (None, _) if nulls.is_empty() => borrowed = Some(&vector.words()[..]),
                (None, _) => {
                    *column.values = *vector.words();
                    column.mark_nulls(&nulls, row_count);
                }
            }
            fields.extend(column.fields(borrowed));
        }
        self.index.assign(&fields, row_count)
    }

    /// As [`Self::assign`], for keys that [`Self::export`] wrote.
    pub fn import(&mut self, reader: &mut RunReader<'a>, row_count: usize) -> Result<(Groups<'_>, usize)> {
        let mut fields = Vec::with_capacity(self.columns.len() * 2);
        for column in &mut self.columns {
            let mut nulls = Bitmap::EMPTY;
            if !reader.skip_zeros() {
                reader.read_words(&mut column.null_flags);
                nulls = Bitmap::first(row_count).filter(|row| column.null_flags[row] != 0);
            }
            column.has_nulls = false;
            reader.read_words(&mut column.values);
            if let Some(strings) = &mut column.strings {
                strings.number_borrowed(&reader.strings(), &nulls, &mut column.values[..row_count])?;
            } else if !nulls.is_empty() {
                column.mark_nulls(&nulls, row_count);
            }
            fields.extend(column.fields(None));
        }
        self.index.assign(&fields, row_count)
    }

    /// Starts a run with the keys of all groups.
    pub fn export<'b>(&self, keeps_hashes: bool, bytes: &'b mut Vec<u8>) -> Result<RunWriter<'b>> {
        let mut hashes = memory::filled(0, self.index.group_count())?;
        let mut unpacked = Vec::new();
        for (key, column) in self.columns.iter().enumerate() {
            let (mut values, mut null_flags) = (self.index.field_values(key * 2)?, None);
            if let Some(strings) = &column.strings {
                for (hash, &id) in hashes.iter_mut().zip(&values) {
                    *hash = mix(*hash, strings.hash_of(id as usize).into());
                }
                if values.contains(&NULL_ID.into()) {
                    null_flags =
                        Some(memory::collect(values.iter().map(|&id| i64::from(id == NULL_ID.into())))?);
                }
            } else {
                if column.filler.is_some() {
                    // Tables differ in their fillers, and NULL must hash alike in all of them.
                    let flags = null_flags.insert(self.index.field_values(key * 2 + 1)?);
                    values.iter_mut().zip(flags).for_each(|(value, flag)| *value &= *flag - 1);
                }
                hashes.iter_mut().zip(&values).for_each(|(hash, &value)| *hash = mix(*hash, value as u64));
            }
            unpacked.push((values, null_flags));
        }
        let mut writer = RunWriter::new(&hashes, keeps_hashes, bytes)?;
        for (column, (values, null_flags)) in self.columns.iter().zip(unpacked) {
            match null_flags {
                Some(flags) => writer.words(&flags)?,
                None => writer.constant(0),
            }
            match &column.strings {
                Some(strings) => {
                    writer.words_by(&values, |&id| strings.hash_of(id as usize).into())?;
                    writer.strings(|group| strings.get(values[group] as usize))?;
                }
                None => writer.words(&values)?,
            }
        }
        Ok(writer)
    }

    /// Where one key of some groups is NULL.
    pub fn nulls(&self, key: usize, groups: &[u32]) -> Bitmap {
        let (field, null) = match self.columns[key] {
            KeyColumn { strings: Some(_), .. } => (key * 2, NULL_ID.into()),
            KeyColumn { filler: Some(_), .. } => (key * 2 + 1, 1),
            _ => return Bitmap::EMPTY,
        };
        let mut nulls = Bitmap::EMPTY;
        self.index
            .values_of(field, groups)
            .enumerate()
            .filter(|&(_, value)| value == null)
            .for_each(|(row, _)| nulls.insert(row));
        nulls
    }

    /// Writes one key of some groups.
    pub fn output(&self, key: usize, groups: &[u32], into: &mut Vector) -> Result<()> {
        let values = self.index.values_of(key * 2, groups);
        if let Some(strings) = &self.columns[key].strings {
            let strings: Vec<&[u8]> =
                values.map(|id| strings.get(id as usize)).inspect(|string| prefetch_ends(string)).collect();
            into.start_bytes();
            strings.iter().enumerate().try_for_each(|(row, string)| into.set_bytes(row, string))?;
        } else {
            into.start_words().iter_mut().zip(values).for_each(|(into, value)| *into = value);
        }
        *into.nulls_mut() = self.nulls(key, groups);
        Ok(())
    }
}
