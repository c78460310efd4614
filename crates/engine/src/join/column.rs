//! One column of a join's table: narrow words, which for strings are the codes of a dictionary.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use pgcolumnar_format::memory;

use super::parcel::{Parcel, ParcelColumn, width_of};
use super::vocabulary::Vocabulary;
use crate::error::Result;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, Form, LogicalType, Value, Vector};

/// Strings are looked up among the earlier ones until this many have shown that they seldom repeat.
const SAMPLED_STRING_COUNT: usize = 8192;

pub fn zeroed<T: Default>(len: usize) -> Result<Vec<T>> {
    Ok(memory::collect((0..len).map(|_| T::default()))?)
}

/// Atomic only so that all threads can fill them in at once.
enum Cells {
    Bits8(Vec<AtomicU8>),
    Bits16(Vec<AtomicU16>),
    Bits32(Vec<AtomicU32>),
    Bits64(Vec<AtomicU64>),
}

macro_rules! with_cells {
    ($cells:expr, $name:ident => $body:expr) => {
        match $cells {
            Cells::Bits8($name) => $body,
            Cells::Bits16($name) => $body,
            Cells::Bits32($name) => $body,
            Cells::Bits64($name) => $body,
        }
    };
}

pub struct Words {
    least: i64,
    cells: Cells,
}

impl Words {
    fn new(bounds: (i64, i64), len: usize) -> Result<Self> {
        let cells = match width_of(bounds) {
            1 => Cells::Bits8(zeroed(len)?),
            2 => Cells::Bits16(zeroed(len)?),
            4 => Cells::Bits32(zeroed(len)?),
            _ => Cells::Bits64(zeroed(len)?),
        };
        Ok(Self { least: bounds.0, cells })
    }

    /// Rows past the end are left out.
    fn scatter(&self, rows: &[u32], words: &[i64]) {
        with_cells!(&self.cells, cells => for (&row, word) in rows.iter().zip(words) {
            if let Some(cell) = cells.get(row as usize) {
                cell.store(word.wrapping_sub(self.least) as _, Relaxed);
            }
        })
    }

    #[inline(always)]
    pub fn gather<T>(&self, rows: &[u32], into: &mut [T], convert: impl Fn(i64) -> T) {
        let least = self.least;
        with_cells!(&self.cells, cells => {
            let cells = &cells[..];
            for (into, &row) in into.iter_mut().zip(rows) {
                *into = convert((cells[row as usize].load(Relaxed) as i64).wrapping_add(least));
            }
        })
    }

    fn size_bytes(&self) -> usize {
        with_cells!(&self.cells, cells => size_of_val(&cells[..]))
    }
}

pub struct Column {
    ty: LogicalType,
    form: Form,
    pub words: Words,
    null_flags: Option<Words>,
    pub dictionary: Option<Arc<Dictionary>>,
}

/// The least and the greatest word of a column, other than NULL.
pub fn bounds_of(parcels: &[Parcel<'_>], column: usize) -> (i64, i64) {
    let bounds = with_values(parcels, column).map(|column| column.bounds);
    bounds.reduce(|left, right| (left.0.min(right.0), left.1.max(right.1))).unwrap_or((0, 0))
}

fn with_values<'a>(parcels: &'a [Parcel<'a>], column: usize) -> impl Iterator<Item = &'a ParcelColumn<'a>> {
    let parcels = parcels.iter().filter(move |parcel| parcel.columns[column].has_values(parcel.row_count));
    parcels.map(move |parcel| &parcel.columns[column])
}

impl Column {
    /// Puts the rows of one column of the parcels at their `positions`, if it has strings. Otherwise it only
    /// makes room for [`Self::fill`].
    pub fn new(
        ty: LogicalType,
        (parcels, column): (&[Parcel<'_>], usize),
        positions: &[u32],
        row_count: usize,
    ) -> Result<Self> {
        let has_nulls = parcels.iter().any(|parcel| parcel.columns[column].has_nulls());
        let null_flags = has_nulls.then(|| Words::new((0, 1), row_count)).transpose()?;
        let mut forms = with_values(parcels, column).map(|column| column.form);
        let form = forms.next().unwrap_or(if ty.is_word() { Form::Words } else { Form::Bytes });
        if form != Form::Bytes && forms.all(|other| other == form) {
            let words = Words::new(bounds_of(parcels, column), row_count)?;
            return Ok(Self { ty, form, words, null_flags, dictionary: None });
        }
        let (entries, codes) = number_strings(ty, parcels, column, positions.len())?;
        let words = Words::new((0, entries.len() as i64), row_count)?;
        for (positions, codes) in positions.chunks(BATCH_ROWS).zip(codes.chunks(BATCH_ROWS)) {
            let mut wide = [0; BATCH_ROWS];
            wide.iter_mut().zip(codes).for_each(|(wide, &code)| *wide = code.into());
            words.scatter(positions, &wide);
        }
        // How many rows will use the entries is unknown. Whoever does is best off taking few entries all at
        // once, and many as they come.
        let use_count = if entries.len() <= SAMPLED_STRING_COUNT { entries.len() * 32 } else { 0 };
        let dictionary = Some(Dictionary::decoded(entries, use_count));
        Ok(Self { ty, form: Form::Dictionary, words, null_flags, dictionary })
    }

    pub fn fill(&self, from: &ParcelColumn<'_>, positions: &[u32], scratch: &mut [i64; BATCH_ROWS]) {
        if self.dictionary.is_none() {
            from.read_words(scratch);
            self.words.scatter(positions, scratch);
        }
        if let Some(null_flags) = self.null_flags.as_ref().filter(|_| from.has_nulls()) {
            scratch.fill(0);
            from.nulls().iter().for_each(|row| scratch[row] = 1);
            null_flags.scatter(positions, scratch);
        }
    }

    pub fn size_bytes(&self) -> usize {
        let entries = self.dictionary.as_ref().and_then(|dictionary| dictionary.entries().ok());
        self.words.size_bytes()
            + self.null_flags.as_ref().map_or(0, Words::size_bytes)
            + entries.map_or(0, Entries::size_bytes)
    }

    /// Makes `rows` the first rows of a vector.
    pub fn gather(&self, rows: &[u32], keeps_codes: bool, into: &mut Vector) -> Result<()> {
        let mut nulls = Bitmap::EMPTY;
        if let Some(null_flags) = &self.null_flags {
            let mut flags = [0; BATCH_ROWS];
            null_flags.gather(rows, &mut flags, |flag| flag as u8);
            nulls = Bitmap::of_flags(&flags);
        }
        match (self.form, &self.dictionary) {
            (_, Some(dictionary)) if dictionary.is_empty() => into.fill_constant(self.ty, Value::Null)?,
            (_, Some(dictionary)) if keeps_codes && !self.ty.is_numeric() => {
                self.words.gather(rows, into.start_codes(dictionary), |code| code as u32)
            }
            (_, Some(dictionary)) => {
                let mut codes = [0; BATCH_ROWS];
                self.words.gather(rows, &mut codes, |code| code as u32);
                into.fill_bytes(|entries| dictionary.gather(&codes[..rows.len()], entries))?;
                if self.ty.is_numeric() {
                    into.narrow_numerics(&(Bitmap::first(rows.len()) - nulls));
                }
            }
            (Form::Decimal { scale }, _) => self.words.gather(rows, into.start_decimal(scale), |word| word),
            _ => self.words.gather(rows, into.start_words(), |word| word),
        }
        *into.nulls_mut() = nulls;
        Ok(())
    }
}

/// Gives strings their codes, and equal strings the same one for as long as that pays.
#[derive(Default)]
struct Numbering {
    vocabulary: Vocabulary,
    seen_count: usize,
    has_given_up: bool,
}

impl Numbering {
    fn code(&mut self, string: &[u8]) -> Result<u32> {
        if self.has_given_up {
            return Ok(self.vocabulary.append(string)?);
        }
        let len = self.vocabulary.entries.len();
        self.seen_count += 1;
        self.has_given_up = len >= SAMPLED_STRING_COUNT && len * 5 > self.seen_count * 4;
        Ok(self.vocabulary.find_or_add(string)?)
    }
}

/// The strings of a column, and the code of each row.
fn number_strings(
    ty: LogicalType,
    parcels: &[Parcel<'_>],
    column: usize,
    row_count: usize,
) -> Result<(Entries, Vec<u32>)> {
    let (mut numbering, mut codes) = (Numbering::default(), memory::with_capacity(row_count)?);
    let (mut vector, mut scratch) = (Vector::default(), Entries::default());
    let (mut numbers, mut entry_codes) = ([0; BATCH_ROWS], [0; BATCH_ROWS]);
    let mut bytes_left: usize = parcels.iter().map(|parcel| parcel.columns[column].entry_bytes()).sum();
    for Parcel { row_count, columns } in parcels {
        let column = &columns[column];
        if column.form == Form::Bytes {
            if numbering.has_given_up {
                numbering.vocabulary.entries.bytes.try_reserve_exact(bytes_left)?;
            }
            bytes_left -= column.entry_bytes();
            for (number, code) in entry_codes[..column.entry_count()].iter_mut().enumerate() {
                *code = numbering.code(column.entry(number))?;
            }
            column.read_words(&mut numbers);
            codes.extend(numbers[..*row_count].iter().map(|&number| entry_codes[number as usize]));
            continue;
        }
        // Decimals among numerics of other scales.
        column.read(ty, *row_count, &mut vector)?;
        for row in 0..*row_count {
            codes.push(match vector.value(row, &mut scratch)? {
                Value::Bytes(payload) => numbering.code(payload)?,
                _ => 0,
            });
        }
    }
    Ok((numbering.vocabulary.entries, codes))
}
