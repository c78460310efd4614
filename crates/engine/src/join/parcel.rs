//! A batch as a few self-contained bytes: how a join keeps rows, in memory and in the spill file alike.
//!
//! Each column is its NULLs, its words at the least whole width, and for strings the entries that the words
//! number. Only the engine itself ever writes these bytes.

use crate::cpu::{vectorized, word_bounds};
use crate::error::Result;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, Form, LogicalType, Vector};

const WORDS: u8 = 0;
const DECIMAL: u8 = 1;
const STRINGS: u8 = 2;
const NULLS_BYTES: usize = BATCH_ROWS / 8;
/// The entries of a larger dictionary seldom repeat within a batch.
const MOST_RENUMBERED_ENTRIES: usize = 1024;

pub struct ParcelWriter {
    words: Box<[i64; BATCH_ROWS]>,
    entries: Entries,
    scratch: Vector,
}

impl ParcelWriter {
    pub fn new() -> Self {
        Self { words: Box::new([0; BATCH_ROWS]), entries: Entries::default(), scratch: Vector::default() }
    }

    pub fn write<'a>(
        &mut self,
        columns: impl Iterator<Item = &'a Vector>,
        row_count: usize,
        into: &mut Vec<u8>,
    ) -> Result<()> {
        into.try_reserve(2)?;
        into.extend((row_count as u16).to_le_bytes());
        columns.into_iter().try_for_each(|column| self.write_column(column, row_count, into))
    }

    fn write_column(&mut self, column: &Vector, row_count: usize, into: &mut Vec<u8>) -> Result<()> {
        let nulls = *column.nulls() & Bitmap::first(row_count);
        let present = Bitmap::first(row_count) - nulls;
        let (tag, scale) = match column.form() {
            Form::Words => (WORDS, 0),
            Form::Decimal { scale } => (DECIMAL, scale),
            _ => (STRINGS, 0),
        };
        into.try_reserve(3 + NULLS_BYTES)?;
        into.extend([tag, scale, u8::from(!nulls.is_empty())]);
        if !nulls.is_empty() {
            into.extend(nulls.0.iter().flat_map(|word| word.to_le_bytes()));
        }
        if tag != STRINGS {
            if nulls.is_empty() {
                return write_words(&column.words()[..row_count], into);
            }
            // One of the column's own words stands in for NULL, so that it widens no range.
            self.words.fill(present.iter().next().map_or(0, |row| column.words()[row]));
            present.iter().for_each(|row| self.words[row] = column.words()[row]);
            return write_words(&self.words[..row_count], into);
        }
        self.entries.clear();
        self.words.fill(0);
        match column.dictionary() {
            Some(dictionary) if dictionary.len() <= MOST_RENUMBERED_ENTRIES => {
                self.renumber(dictionary, column.codes(), &present)?
            }
            _ => {
                let strings = column.as_bytes(&present, &mut self.scratch)?;
                for (number, row) in (0..).zip(present.iter()) {
                    self.words[row] = number;
                    self.entries.push(strings.bytes(row))?;
                }
            }
        }
        write_words(&self.words[..row_count], into)?;
        let Entries { bytes, offsets } = &self.entries;
        into.try_reserve(2 + offsets.len() * 4 + bytes.len())?;
        into.extend((offsets.len() as u16).to_le_bytes());
        into.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
        into.extend_from_slice(bytes);
        Ok(())
    }

    /// Keeps each entry that the rows use once.
    fn renumber(&mut self, dictionary: &Dictionary, codes: &[u32; BATCH_ROWS], rows: &Bitmap) -> Result<()> {
        let (mut numbers, mut used) = ([u16::MAX; MOST_RENUMBERED_ENTRIES], Vec::new());
        for row in rows.iter() {
            let number = &mut numbers[codes[row] as usize];
            if *number == u16::MAX {
                *number = used.len() as u16;
                used.push(codes[row]);
            }
            self.words[row] = (*number).into();
        }
        Ok(dictionary.gather(&used, &mut self.entries)?)
    }
}

/// The bytes that each word's distance from the least takes.
pub fn width_of((least, greatest): (i64, i64)) -> usize {
    (64 - greatest.abs_diff(least).leading_zeros()).div_ceil(8).next_power_of_two() as usize
}

fn write_words(words: &[i64], into: &mut Vec<u8>) -> Result<()> {
    #[inline(always)]
    fn narrow<const WIDTH: usize>(words: &[i64], least: i64, into: &mut [u8]) {
        for (into, word) in into.as_chunks_mut::<WIDTH>().0.iter_mut().zip(words) {
            into.copy_from_slice(&word.wrapping_sub(least).to_le_bytes()[..WIDTH]);
        }
    }

    let (least, greatest) = word_bounds(words);
    let width = width_of((least, greatest));
    into.try_reserve(16 + words.len() * width)?;
    into.extend(least.to_le_bytes());
    into.extend(greatest.to_le_bytes());
    let start = into.len();
    into.resize(start + words.len() * width, 0);
    vectorized(
        #[inline(always)]
        || match width {
            1 => narrow::<1>(words, least, &mut into[start..]),
            2 => narrow::<2>(words, least, &mut into[start..]),
            4 => narrow::<4>(words, least, &mut into[start..]),
            _ => narrow::<8>(words, least, &mut into[start..]),
        },
    );
    Ok(())
}

pub struct Parcel<'a> {
    pub row_count: usize,
    pub columns: Vec<ParcelColumn<'a>>,
}

pub struct ParcelColumn<'a> {
    /// `Words`, `Decimal` or `Bytes`.
    pub form: Form,
    pub bounds: (i64, i64),
    nulls: &'a [u8],
    words: &'a [u8],
    offsets: &'a [[u8; 4]],
    bytes: &'a [u8],
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> &'a [u8] {
    bytes.split_off(..len).expect("a parcel is whole")
}

fn take_array<const LEN: usize>(bytes: &mut &[u8]) -> [u8; LEN] {
    take(bytes, LEN).as_chunks().0[0]
}

impl<'a> Parcel<'a> {
    /// Takes the first of some parcels.
    pub fn split_off(bytes: &mut &'a [u8], column_count: usize) -> Option<Self> {
        let row_count = (!bytes.is_empty()).then(|| u16::from_le_bytes(take_array(bytes)).into())?;
        let columns = (0..column_count).map(|_| ParcelColumn::split_off(bytes, row_count)).collect();
        Some(Self { row_count, columns })
    }
}

impl<'a> ParcelColumn<'a> {
    fn split_off(bytes: &mut &'a [u8], row_count: usize) -> Self {
        let [tag, scale, has_nulls] = take_array(bytes);
        let nulls = take(bytes, usize::from(has_nulls) * NULLS_BYTES);
        let bounds = (i64::from_le_bytes(take_array(bytes)), i64::from_le_bytes(take_array(bytes)));
        let words = take(bytes, row_count * width_of(bounds));
        let mut column = Self { form: Form::Words, bounds, nulls, words, offsets: &[], bytes: &[] };
        if tag == DECIMAL {
            column.form = Form::Decimal { scale };
        } else if tag == STRINGS {
            let offset_count = usize::from(u16::from_le_bytes(take_array(bytes)));
            (column.form, column.offsets) = (Form::Bytes, take(bytes, offset_count * 4).as_chunks().0);
            column.bytes = take(bytes, column.offset(offset_count - 1));
        }
        column
    }

    pub fn has_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    pub fn has_values(&self, row_count: usize) -> bool {
        !self.has_nulls() || self.nulls().count() < row_count
    }

    pub fn nulls(&self) -> Bitmap {
        let mut nulls = Bitmap::EMPTY;
        nulls
            .0
            .iter_mut()
            .zip(self.nulls.as_chunks().0)
            .for_each(|(into, word)| *into = u64::from_le_bytes(*word));
        nulls
    }

    /// For strings, the numbers of their entries.
    pub fn read_words(&self, into: &mut [i64; BATCH_ROWS]) {
        #[inline(always)]
        fn widen<const WIDTH: usize>(bytes: &[u8], least: i64, into: &mut [i64]) {
            for (into, narrow) in into.iter_mut().zip(bytes.as_chunks::<WIDTH>().0) {
                let mut wide = [0; 8];
                wide[..WIDTH].copy_from_slice(narrow);
                *into = i64::from_le_bytes(wide).wrapping_add(least);
            }
        }

        vectorized(
            #[inline(always)]
            || match width_of(self.bounds) {
                1 => widen::<1>(self.words, self.bounds.0, into),
                2 => widen::<2>(self.words, self.bounds.0, into),
                4 => widen::<4>(self.words, self.bounds.0, into),
                _ => widen::<8>(self.words, self.bounds.0, into),
            },
        );
    }

    fn offset(&self, index: usize) -> usize {
        u32::from_le_bytes(self.offsets[index]) as usize
    }

    pub fn entry_count(&self) -> usize {
        self.offsets.len().saturating_sub(1)
    }

    pub fn entry_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn entry(&self, number: usize) -> &'a [u8] {
        &self.bytes[self.offset(number)..self.offset(number + 1)]
    }

    pub fn read(&self, ty: LogicalType, row_count: usize, into: &mut Vector) -> Result<()> {
        let nulls = self.nulls();
        match self.form {
            Form::Words => self.read_words(into.start_words()),
            Form::Decimal { scale } => self.read_words(into.start_decimal(scale)),
            _ => {
                let (mut numbers, present) = ([0; BATCH_ROWS], Bitmap::first(row_count) - nulls);
                self.read_words(&mut numbers);
                into.start_bytes();
                present.iter().try_for_each(|row| into.set_bytes(row, self.entry(numbers[row] as usize)))?;
                if ty.is_numeric() {
                    into.narrow_numerics(&present);
                }
            }
        }
        *into.nulls_mut() = nulls;
        Ok(())
    }
}
