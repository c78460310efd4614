//! Copies rows between vectors, and turns codes and scaled words into bytes on the way.

use super::{BATCH_ROWS, Bitmap, Entries, EvalError, Form, Span, Vector};

impl Vector {
    /// Copies `rows` of a vector of the same type into this one, after [`Self::start_values`].
    pub fn copy_rows(&mut self, from: &Vector, rows: &Bitmap) -> Result<(), EvalError> {
        self.nulls = (self.nulls - *rows) | (from.nulls & *rows);
        let rows = *rows - from.nulls;
        if rows.is_empty() {
            return Ok(());
        }
        if self.form == Form::Words {
            let (into, from) = (self.words.get_mut(), from.words());
            rows.iter().for_each(|row| into[row] = from[row]);
            return Ok(());
        }
        match (from.form, &from.dictionary) {
            (_, Some(dictionary)) if dictionary.is_best_decoded(rows.count()) => {
                let (entries, codes) = (dictionary.entries()?, from.codes());
                rows.iter().try_for_each(|row| self.set_bytes(row, entries.get(codes[row] as usize)))
            }
            (_, Some(dictionary)) => {
                self.copy_entries(from.codes(), &rows, |codes, into| dictionary.gather(codes, into))
            }
            (Form::Decimal { .. } | Form::Mixed { .. } | Form::Wide { .. }, _) => {
                rows.iter().try_for_each(|row| {
                    let (digits, scale) = from.decimal(row);
                    self.set_numeric(row, digits, scale.into())
                })
            }
            _ => rows.iter().try_for_each(|row| self.set_bytes(row, from.bytes(row))),
        }
    }

    /// Decodes each entry that `rows` use once, in code order, which visits each compressed block once.
    fn copy_entries(
        &mut self,
        codes: &[u32; BATCH_ROWS],
        rows: &Bitmap,
        gather: impl FnOnce(&[u32], &mut Entries) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        let mut uses: Vec<u64> = rows.iter().map(|row| u64::from(codes[row]) << 32 | row as u64).collect();
        uses.sort_unstable();
        let by_code = || uses.chunk_by(|left, right| left >> 32 == right >> 32);
        let distinct: Vec<u32> = by_code().map(|uses| (uses[0] >> 32) as u32).collect();
        self.heap.offsets.clear();
        self.heap.offsets.push(self.heap.bytes.len() as u32);
        let decoded = gather(&distinct, &mut self.heap);
        let spans = self.spans.get_mut();
        for (uses, ends) in by_code().zip(self.heap.offsets.windows(2)) {
            uses.iter().for_each(|&row| spans[row as u32 as usize] = Span { start: ends[0], end: ends[1] });
        }
        self.heap.offsets.clear();
        self.heap.offsets.push(0);
        decoded
    }

    /// As [`Self::as_bytes`], without a copy of a dictionary's entries if all of them are at hand.
    pub fn strings<'a>(&'a self, rows: &Bitmap, scratch: &'a mut Vector) -> Result<Strings<'a>, EvalError> {
        Ok(match &self.dictionary {
            Some(dictionary) if dictionary.is_best_decoded(rows.count()) => {
                Strings::Coded(dictionary.entries()?, self.codes())
            }
            _ => Strings::Plain(self.as_bytes(rows, scratch)?),
        })
    }

    /// This vector if its form is `Bytes`, else `rows` of it written to `scratch` in that form.
    pub fn as_bytes<'a>(&'a self, rows: &Bitmap, scratch: &'a mut Vector) -> Result<&'a Vector, EvalError> {
        if self.form == Form::Bytes {
            return Ok(self);
        }
        scratch.start_bytes();
        scratch.copy_rows(self, rows)?;
        Ok(scratch)
    }

    /// This vector or, if its dictionary [is bulky](crate::vector::DictionarySource::is_bulky), its first rows
    /// written to `scratch` as bytes. Nothing that was decoded for them stays with the dictionary.
    pub(crate) fn without_bulky_dictionary<'a>(
        &'a self,
        row_count: usize,
        scratch: &'a mut Vector,
    ) -> Result<&'a Vector, EvalError> {
        let Some(source) = self.dictionary().and_then(|dictionary| dictionary.bulky_source()) else {
            return Ok(self);
        };
        scratch.start_bytes();
        scratch.nulls = self.nulls;
        let rows = Bitmap::first(row_count) - self.nulls;
        scratch.copy_entries(self.codes(), &rows, |codes, into| Ok(source.decode_once(codes, into)?))?;
        Ok(scratch)
    }
}

pub enum Strings<'a> {
    Plain(&'a Vector),
    Coded(&'a Entries, &'a [u32; BATCH_ROWS]),
}

impl Strings<'_> {
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Plain(vector) => vector.bytes(row),
            Self::Coded(entries, codes) => entries.get(codes[row] as usize),
        }
    }
}
