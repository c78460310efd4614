//! Converts one column of a block. Each quick loop assumes plain fields, and has the careful one behind it.

use fearless_simd::{Level, dispatch};
use pgcolumnar_format::{ColumnBuffer, Error, Value, memory};

use crate::dialect::{Dialect, Quoting};
use crate::index::Block;
use crate::number::{self, LANE_COUNT};
use crate::parser::Field;
use crate::value::{FieldType, WordTask};

pub struct Conversion<'a> {
    pub dialect: &'a Dialect,
    pub block: &'a Block<'a>,
    pub column: usize,
    pub field: &'a Field,
    pub field_type: FieldType,
    pub out: &'a mut ColumnBuffer,
    pub odd_rows: &'a mut Vec<u32>,
    pub scratch: &'a mut Vec<u8>,
}

impl Conversion<'_> {
    /// False if a value needs the type's input function, which leaves the column incomplete.
    pub fn run(&mut self, has_plain_markers: bool) -> Result<bool, Error> {
        let field_type = self.field_type;
        if has_plain_markers {
            if let FieldType::Integer { bit_count } = field_type {
                return dispatch!(Level::new(), _ => self.push_integers(bit_count));
            }
            if let Some(result) = field_type.with_word_parser(&mut *self) {
                return result;
            }
            if let FieldType::Text { length_limit, is_padded: false, .. } = field_type
                && self.push_plain_strings(length_limit)?
            {
                return Ok(true);
            }
        }
        let block = self.block;
        for span in block.fields(self.column) {
            let raw = &block.text[span];
            // A number or a UUID that parses has no quotes or escapes to look for.
            let is_quick = has_plain_markers && !matches!(field_type, FieldType::Text { .. });
            if !(is_quick && field_type.push(raw, self.out)? || self.push_carefully(raw)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn push_integers(&mut self, bit_count: u32) -> Result<bool, Error> {
        let block = self.block;
        for first in (0..block.row_count).step_by(LANE_COUNT) {
            let count = LANE_COUNT.min(block.row_count - first);
            let [starts, lens] = block.lanes(first, self.column);
            let (words, failures) = number::integers(block.text, starts, lens, bit_count);
            let mut lane = 0;
            while lane < count {
                let end = count.min(lane + (failures >> lane).trailing_zeros() as usize);
                self.out.push_words(&words[lane..end])?;
                if end < count && !self.push_carefully(&block.text[block.field(first + end, self.column)])? {
                    return Ok(false);
                }
                lane = end + 1;
            }
        }
        Ok(true)
    }

    /// Copies the fields, and then looks once for escapes in all of them. False, and undone, if that was wrong.
    fn push_plain_strings(&mut self, length_limit: usize) -> Result<bool, Error> {
        let (text, null_marker) = (self.block.text, &self.dialect.null_marker[..]);
        let (first_row, first_byte) = (self.out.len(), self.out.bytes().len());
        let quote = self.dialect.quoting.map(|quoting| quoting.quote);
        let mut longest = 0;
        for mut span in self.block.fields(self.column) {
            if span.len() == null_marker.len() && text[span.clone()].iter().eq(null_marker) {
                self.out.push(Value::Null)?;
                continue;
            }
            if Some(text[span.start]) == quote && span.len() >= 2 && Some(text[span.end - 1]) == quote {
                span = span.start + 1..span.end - 1;
            }
            longest = longest.max(span.len());
            self.out.push_span(text, span)?;
        }
        let copied = &self.out.bytes()[first_byte..];
        let special = match self.dialect.quoting {
            Some(Quoting { quote, escape }) => memchr::memchr2(quote, escape, copied),
            None => memchr::memchr(b'\\', copied),
        };
        let is_plain = special.is_none() && longest <= length_limit;
        if !is_plain {
            self.out.truncate(first_row);
        }
        Ok(is_plain)
    }

    #[inline(never)]
    fn push_carefully(&mut self, raw: &[u8]) -> Result<bool, Error> {
        let (dialect, field) = (self.dialect, self.field);
        let is_null_marker = raw == dialect.null_marker;
        if is_null_marker && !field.force_not_null {
            return self.out.push(Value::Null).map(|()| true);
        }
        let is_default = dialect.default_marker.as_deref() == Some(raw);
        match dialect.unescape(raw, self.scratch)?.filter(|_| !is_default) {
            Some(value) if field.force_null && !is_null_marker && value == dialect.null_marker => {}
            Some(value) => return self.field_type.push(value, self.out),
            None => memory::push(self.odd_rows, self.out.len() as u32)?,
        }
        self.out.push(Value::Null).map(|()| true)
    }
}

impl WordTask for &mut Conversion<'_> {
    type Output = Result<bool, Error>;

    #[inline(never)]
    fn run(self, parse: impl Fn(&[u8]) -> Option<i64>) -> Self::Output {
        let block = self.block;
        let mut spans = block.fields(self.column);
        loop {
            let mut failed = None;
            self.out.extend_words(block.row_count, || {
                let span = spans.next()?;
                parse(&block.text[span.clone()]).or_else(|| {
                    failed = Some(span);
                    None
                })
            })?;
            let Some(span) = failed else { return Ok(true) };
            if !self.push_carefully(&block.text[span])? {
                return Ok(false);
            }
        }
    }
}
