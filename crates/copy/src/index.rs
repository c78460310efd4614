//! Finds the fields of a block of lines, 64 bytes at a time.
//!
//! A block is small enough for its bytes and its index to stay in cache while each column is converted.

use std::ops::Range;

use fearless_simd::{Level, Simd, SimdBase, SimdMask, dispatch, u8x64};
use pgcolumnar_format::{Error, memory};

use crate::dialect::{Dialect, Quoting};
use crate::number::LANE_COUNT;

/// The text goes on for this long after its last line, so that any byte can start a whole register.
pub const PADDING: usize = 64;
const BLOCK_ROW_COUNT: usize = 2 * LANE_COUNT;
const BLOCK_FIELD_COUNT: usize = 2048;

pub struct Block<'a> {
    dialect: &'a Dialect,
    pub text: &'a [u8],
    /// Nothing from here on is looked at.
    limit: usize,
    column_count: usize,
    /// Where each field starts, and then where the next line does.
    starts: Vec<u32>,
    pub row_count: usize,
    is_last: bool,
    /// The line breaks within quotes, in this block and those before.
    pub quoted_breaks: Vec<u32>,
}

/// What one register of bytes passes on to the next.
#[derive(Default)]
struct Carry {
    is_escaped: bool,
    is_quoted: bool,
    is_after_return: bool,
}

impl<'a> Block<'a> {
    pub fn before_first(
        dialect: &'a Dialect,
        text: &'a [u8],
        limit: usize,
        column_count: usize,
    ) -> Result<Self, Error> {
        let starts = memory::filled(0, Self::field_goal(column_count) + 2 * PADDING)?;
        let quoted_breaks = Vec::new();
        Ok(Self { dialect, text, limit, column_count, starts, row_count: 0, is_last: false, quoted_breaks })
    }

    fn field_goal(column_count: usize) -> usize {
        BLOCK_FIELD_COUNT.div_ceil(column_count).next_multiple_of(BLOCK_ROW_COUNT) * column_count
    }

    /// Where the block's last line ends.
    pub fn end(&self) -> usize {
        self.starts[self.row_count * self.column_count] as usize
    }

    pub fn line_ends(&self) -> impl ExactSizeIterator<Item = u32> {
        (1..self.row_count + 1).map(|row| self.starts[row * self.column_count])
    }

    /// Each row's field of one column, with its quotes and escapes.
    #[inline(always)]
    pub fn fields(&self, column: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..self.row_count).map(move |row| self.field(row, column))
    }

    #[inline(always)]
    pub fn field(&self, row: usize, column: usize) -> Range<usize> {
        let index = row * self.column_count + column;
        self.starts[index] as usize..self.starts[index + 1] as usize - self.separator_len(column)
    }

    /// Where a column's fields start, and their lengths. Past the last row they are arbitrary.
    #[inline(always)]
    pub fn lanes(&self, first_row: usize, column: usize) -> [[u32; LANE_COUNT]; 2] {
        let (mut starts, mut lens) = ([0; LANE_COUNT], [0; LANE_COUNT]);
        let (all, separator_len) = (&self.starts[..], self.separator_len(column) as u32);
        let last = all.len().checked_sub(2).expect("there is room for a field");
        // With clamped indexes these loads become gathers. Stored one by one, they would stall their readers.
        for lane in 0..LANE_COUNT {
            let index = last.min((first_row + lane) * self.column_count + column);
            starts[lane] = all[index];
            lens[lane] = all[index + 1].wrapping_sub(all[index]).wrapping_sub(separator_len);
        }
        [starts, lens]
    }

    #[inline(always)]
    fn separator_len(&self, column: usize) -> usize {
        1 + usize::from(self.dialect.is_crlf && column + 1 == self.column_count)
    }

    /// Moves on to the next lines. False if there are none that the parser is sure of.
    pub fn advance(&mut self) -> Result<bool, Error> {
        self.starts[0] = self.end() as u32;
        self.row_count = 0;
        if !self.is_last {
            let (field_count, newline_count) = dispatch!(Level::new(), simd => self.find_separators(simd))?;
            self.row_count = self.count_sound_rows(field_count, newline_count);
            self.is_last |= self.row_count < newline_count.max(1);
            if !self.is_last {
                // The few lines past the goal would take a round of the conversions to themselves.
                self.row_count = self.row_count.min(Self::field_goal(self.column_count) / self.column_count);
            }
            let end = self.end() as u32;
            self.quoted_breaks.truncate(self.quoted_breaks.partition_point(|&position| position < end));
        }
        Ok(self.row_count > 0)
    }

    /// Fills `starts`, and returns how many fields and lines have ended.
    #[inline(always)]
    fn find_separators<S: Simd>(&mut self, simd: S) -> Result<(usize, usize), Error> {
        let (dialect, goal) = (self.dialect, Self::field_goal(self.column_count));
        let (mut field_count, mut newline_count) = (0, 0);
        let (mut position, mut carry) = (self.starts[0] as usize, Carry::default());
        while field_count < goal && !self.is_last {
            let bytes = u8x64::from_slice(simd, &self.text[position..position + 64]);
            let (newlines, returns) = (matches(bytes, b'\n'), matches(bytes, b'\r'));
            let mut doubts = matches(bytes, 0);
            if self.limit < position + 64 {
                doubts |= u64::MAX << (self.limit - position);
            }
            let literal = match dialect.quoting {
                None => {
                    let escaped = carry.escaped(matches(bytes, b'\\'));
                    // The end marker.
                    doubts |= escaped & matches(bytes, b'.');
                    escaped
                }
                Some(Quoting { quote, escape }) => {
                    let escapes = if escape == quote { 0 } else { matches(bytes, escape) };
                    let quoted = carry.quoted(matches(bytes, quote), escapes);
                    let mut breaks = quoted & if dialect.is_crlf { returns } else { newlines };
                    while breaks != 0 {
                        memory::push(&mut self.quoted_breaks, position as u32 + breaks.trailing_zeros())?;
                        breaks &= breaks - 1;
                    }
                    quoted
                }
            };
            let (newlines, returns) = (newlines & !literal, returns & !literal);
            let after_returns = returns << 1 | u64::from(carry.is_after_return);
            doubts |= if dialect.is_crlf { after_returns ^ newlines } else { returns };
            carry.is_after_return = returns >> 63 != 0;

            let before_doubts = !doubts & doubts.wrapping_sub(1);
            let separators = (matches(bytes, dialect.delimiter) & !literal | newlines) & before_doubts;
            write_positions(separators, position as u32 + 1, &mut self.starts[field_count + 1..][..64]);
            field_count += separators.count_ones() as usize;
            newline_count += (newlines & before_doubts).count_ones() as usize;
            self.is_last = doubts != 0;
            position += 64;
        }
        Ok((field_count, newline_count))
    }

    /// How many lines come before the first that has the wrong number of fields, or may be an end marker.
    fn count_sound_rows(&self, field_count: usize, newline_count: usize) -> usize {
        let column_count = self.column_count;
        let ends_line = |field: usize| self.text[self.starts[field + 1] as usize - 1] == b'\n';
        let is_sound = |row: usize| {
            ends_line((row + 1) * column_count - 1)
                && !self.text[self.starts[row * column_count] as usize..].starts_with(b"\\.")
        };
        let row_limit = newline_count.min(field_count / column_count);
        let row_count = (0..row_limit).take_while(|&row| is_sound(row)).count();
        if row_count == newline_count {
            return row_count;
        }
        // Short lines may have added up to the fields of one.
        let is_one_line = |row: usize| !(row * column_count..(row + 1) * column_count - 1).any(ends_line);
        (0..row_count).take_while(|&row| is_one_line(row)).count()
    }
}

impl Carry {
    /// The bytes that a backslash makes literal.
    #[inline(always)]
    fn escaped(&mut self, backslashes: u64) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.is_escaped));
        let mut remaining = backslashes & !escaped;
        while remaining != 0 {
            let backslash = remaining & remaining.wrapping_neg();
            escaped |= backslash << 1;
            remaining &= !(backslash | backslash << 1);
            self.is_escaped = backslash >> 63 != 0;
        }
        escaped
    }

    /// The bytes within quotes. A doubled quote needs no care, since it leaves them and enters again.
    #[inline(always)]
    fn quoted(&mut self, mut quotes: u64, escapes: u64) -> u64 {
        if escapes != 0 || self.is_escaped {
            quotes = self.unescaped_quotes(quotes, escapes);
        }
        let parity = [1, 2, 4, 8, 16, 32].into_iter().fold(quotes, |parity, shift| parity ^ parity << shift);
        let quoted = parity ^ u64::from(self.is_quoted).wrapping_neg();
        self.is_quoted = quoted >> 63 != 0;
        quoted
    }

    /// An escape counts only within quotes, so the two have to be followed together.
    fn unescaped_quotes(&mut self, quotes: u64, escapes: u64) -> u64 {
        let mut remaining = (quotes | escapes) & !u64::from(std::mem::take(&mut self.is_escaped));
        let (mut unescaped, mut is_quoted) = (0, self.is_quoted);
        while remaining != 0 {
            let byte = remaining & remaining.wrapping_neg();
            remaining &= !byte;
            if quotes & byte != 0 {
                unescaped |= byte;
                is_quoted = !is_quoted;
            } else if is_quoted {
                remaining &= !(byte << 1);
                self.is_escaped = byte >> 63 != 0;
            }
        }
        unescaped
    }
}

#[inline(always)]
fn matches<S: Simd>(bytes: u8x64<S>, byte: u8) -> u64 {
    bytes.simd_eq(byte).to_bitmask()
}

/// Writes eight at a time, whether or not there are as many, which saves mispredicted branches.
#[inline(always)]
fn write_positions(mut bits: u64, first: u32, out: &mut [u32]) {
    for group in out.as_chunks_mut::<8>().0 {
        for position in group {
            *position = first + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
        }
        if bits == 0 {
            break;
        }
    }
}
