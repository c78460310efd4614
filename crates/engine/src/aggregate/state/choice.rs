//! States that keep one of a group's values.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use pgcolumnar_format::numeric;

use super::{Groups, Rows, RunReader, RunWriter, grow};
use crate::error::Result;
use crate::scan::is_worth_decoding;
use crate::vector::{
    BATCH_ROWS, Bitmap, Collation, Dictionary, Entries, Form, LogicalType, Value, Vector, compare_bytes,
    word_rank,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    First,
    Least,
    Greatest,
}

/// The rows that an exported state has no value for.
fn read_absent(groups: Groups<'_>, reader: &mut RunReader<'_>) -> Bitmap {
    let flags = reader.words();
    Bitmap::first(groups.row_count()).filter(|row| flags[row] != 0)
}

pub struct WordChoice {
    rule: Rule,
    ty: LogicalType,
    pub words: Vec<Option<i64>>,
}

impl WordChoice {
    pub fn new(rule: Rule, ty: LogicalType) -> Self {
        Self { rule, ty, words: Vec::new() }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.words, group_count, None)
    }

    /// Of equal values, such as 0 and -0, `min` and `max` keep the later, as PostgreSQL's do.
    pub fn update<W: Copy + Into<i64>>(&mut self, rows: Rows<'_>, words: &[W; BATCH_ROWS]) {
        let (ty, flip) = (self.ty, -i64::from(self.rule == Rule::Greatest));
        if self.rule == Rule::First {
            rows.fold(&mut self.words, words, |old, new| old.or(Some(new.into())));
        } else if ty.is_float() {
            let rank = |word| word_rank(ty, word) ^ flip;
            rows.fold(&mut self.words, words, |old, new| {
                old.filter(|&old| rank(old) < rank(new.into())).or(Some(new.into()))
            });
        } else {
            rows.fold(&mut self.words, words, |old, new| {
                Some(old.map_or(i64::MAX, |old| old ^ flip).min(new.into() ^ flip) ^ flip)
            });
        }
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        writer.words_by(&self.words, |word| word.is_none().into())?;
        writer.words_by(&self.words, |word| word.unwrap_or(0))
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) {
        let absent = read_absent(groups, reader);
        self.update(Rows::without(groups, &absent), &reader.words());
    }
}

/// What words that are ordered as their values stand for.
enum Coding {
    Dictionary(Arc<Dictionary>),
    Decimal { scale: u8 },
}

pub struct BytesChoice {
    rule: Rule,
    ty: LogicalType,
    collation: Collation,
    spans: Vec<Option<Range<usize>>>,
    heap: Vec<u8>,
    /// While values come as ordered words of one coding, only each group's best word is kept, and decoded
    /// when the coding changes.
    coding: Option<Coding>,
    pending: WordChoice,
    /// For a dictionary in no useful order: its id, and the last group that each entry was offered to.
    offers: (u64, Vec<u32>),
}

impl BytesChoice {
    pub fn new(rule: Rule, ty: LogicalType, collation: Collation) -> Self {
        let pending = WordChoice::new(rule, LogicalType::Int64);
        Self {
            rule,
            ty,
            collation,
            spans: Vec::new(),
            heap: Vec::new(),
            coding: None,
            pending,
            offers: (0, Vec::new()),
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.spans.len() * 40 + self.heap.len()
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.spans, group_count, None)
    }

    pub fn get(&self, group: usize) -> Value<'_> {
        self.spans[group].clone().map_or(Value::Null, |span| Value::Bytes(&self.heap[span]))
    }

    pub fn update(&mut self, rows: Rows<'_>, argument: &Vector) -> Result<()> {
        match (argument.form(), argument.dictionary()) {
            (Form::Decimal { scale }, _) => {
                if !matches!(self.coding, Some(Coding::Decimal { scale: old }) if old == scale) {
                    self.settle(Some(Coding::Decimal { scale }))?;
                }
                self.pending.grow(self.spans.len())?;
                self.pending.update(rows, argument.words());
            }
            (Form::Mixed { .. }, _) => {
                let mut payloads = Vector::default();
                self.update(rows, argument.as_bytes(&rows.bitmap(), &mut payloads)?)?;
            }
            (_, Some(dictionary)) if self.can_choose_by_code(dictionary) => {
                if !matches!(&self.coding, Some(Coding::Dictionary(old)) if old.id() == dictionary.id()) {
                    self.settle(Some(Coding::Dictionary(dictionary.clone())))?;
                }
                self.pending.grow(self.spans.len())?;
                self.pending.update(rows, argument.codes());
            }
            (_, Some(dictionary)) => self.offer_entries(rows, dictionary, argument.codes())?,
            _ => {
                self.settle(None)?;
                rows.try_for_each(|group, row| self.offer(group, argument.bytes(row)))?;
            }
        }
        Ok(())
    }

    fn can_choose_by_code(&self, dictionary: &Dictionary) -> bool {
        let is_bytewise =
            self.collation.is_bytewise() && matches!(self.ty, LogicalType::Text | LogicalType::Binary);
        self.rule == Rule::First || is_bytewise && dictionary.is_sorted()
    }

    fn offer_entries(
        &mut self,
        rows: Rows<'_>,
        dictionary: &Dictionary,
        codes: &[u32; BATCH_ROWS],
    ) -> Result<()> {
        self.settle(None)?;
        if self.offers.0 != dictionary.id() {
            self.offers = (dictionary.id(), vec![u32::MAX; dictionary.len()]);
        }
        if is_worth_decoding(dictionary.len(), dictionary.row_count()) {
            dictionary.entries()?;
        }
        let mut scratch = Entries::default();
        rows.try_for_each(|group, row| {
            let code = codes[row] as usize;
            let last_group = std::mem::replace(&mut self.offers.1[code], group as u32);
            if last_group == group as u32 {
                Ok(())
            } else {
                self.offer(group, dictionary.entry(code as u32, &mut scratch)?)
            }
        })
    }

    /// Offers the pending words, and starts on another coding.
    fn settle(&mut self, coding: Option<Coding>) -> Result<()> {
        let Some(old) = std::mem::replace(&mut self.coding, coding) else { return Ok(()) };
        let (mut scratch, mut payload) = (Entries::default(), Vec::new());
        let pending = std::mem::take(&mut self.pending.words);
        for (group, word) in pending.into_iter().enumerate() {
            match (word, &old) {
                (None, _) => {}
                (Some(_), _) if self.rule == Rule::First && self.spans[group].is_some() => {}
                (Some(code), Coding::Dictionary(dictionary)) => {
                    self.offer(group, dictionary.entry(code as u32, &mut scratch)?)?;
                }
                (Some(word), Coding::Decimal { scale }) => {
                    payload.clear();
                    numeric::write(word.into(), (*scale).into(), &mut payload);
                    self.offer(group, &payload)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn offer(&mut self, group: usize, value: &[u8]) -> Result<()> {
        if let Some(span) = self.spans[group].clone() {
            let old = &self.heap[span.clone()];
            if self.rule == Rule::First || old == value {
                return Ok(());
            }
            let wins = match compare_bytes(self.ty, &self.collation, value, old) {
                // Of equal values that look different, PostgreSQL keeps the later, except for `char(n)`.
                Ordering::Equal => self.ty != LogicalType::Char,
                ordering => ordering.is_lt() == (self.rule == Rule::Least),
            };
            if !wins {
                return Ok(());
            }
            if value.len() <= span.len() {
                self.heap[span.start..][..value.len()].copy_from_slice(value);
                self.spans[group] = Some(span.start..span.start + value.len());
                return Ok(());
            }
        }
        self.heap.try_reserve(value.len())?;
        self.spans[group] = Some(self.heap.len()..self.heap.len() + value.len());
        self.heap.extend_from_slice(value);
        Ok(())
    }

    pub fn export(&mut self, writer: &mut RunWriter<'_>) -> Result<()> {
        self.settle(None)?;
        writer.words_by(&self.spans, |span| span.is_none().into())?;
        writer.strings(|group| &self.heap[self.spans[group].clone().unwrap_or(0..0)])
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        let (absent, strings) = (read_absent(groups, reader), reader.strings());
        Rows::without(groups, &absent).try_for_each(|group, row| self.offer(group, strings[row]))
    }
}
