//! A state that keeps one of a group's strings or numerics.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use pgcolumnar_format::{memory, numeric};

use super::word_choice::{Extreme, read_absent};
use super::{Groups, Rows, Rule, RunReader, RunWriter, grow};
use crate::cpu::word_bounds;
use crate::error::Result;
use crate::scan::{is_worth_decoding, sorts_bytewise};
use crate::vector::{
    BATCH_ROWS, Collation, Dictionary, Entries, Form, LogicalType, Value, Vector, compare_bytes,
};

/// What words that are ordered as their values stand for.
enum Coding {
    Dictionary(Arc<Dictionary>),
    Decimal {
        scale: u8,
    },
    /// The words leave out the display scale, so they only tell which rows are worth offering.
    Mixed {
        scale: u8,
    },
}

pub struct BytesChoice {
    rule: Rule,
    ty: LogicalType,
    collation: Collation,
    spans: Vec<Option<Range<usize>>>,
    present_count: usize,
    heap: Vec<u8>,
    /// While values come as ordered words of one coding, only each group's best word is kept, and decoded
    /// when the coding changes.
    coding: Option<Coding>,
    pending: Extreme,
    /// For a dictionary in no useful order: its id, and the last group that each entry was offered to.
    offers: (u64, Vec<u32>),
}

impl BytesChoice {
    pub fn new(rule: Rule, ty: LogicalType, collation: Collation) -> Self {
        let pending = Extreme::new(rule);
        Self {
            rule,
            ty,
            collation,
            spans: Vec::new(),
            present_count: 0,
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
        let has_extremes = || {
            let (low, high) = word_bounds(&argument.words()[..rows.groups.row_count()]);
            low == i64::MIN || high == i64::MAX
        };
        match (argument.form(), argument.dictionary()) {
            _ if self.rule == Rule::First => {
                if self.present_count < self.spans.len() {
                    self.offer_rows(rows, argument, |this, group, _| this.spans[group].is_none())?;
                }
            }
            (Form::Decimal { scale }, _) if !has_extremes() => {
                self.start(Coding::Decimal { scale })?;
                self.pending.update(rows, argument.words(), |word| word);
            }
            (Form::Mixed { scale }, _) if !has_extremes() => {
                self.start(Coding::Mixed { scale })?;
                self.pending.update(rows, argument.words(), |word| word);
                self.offer_rows(rows, argument, |this, group, row| {
                    this.pending.get(group) == Some(argument.words()[row])
                })?;
            }
            (_, Some(dictionary)) if dictionary.is_sorted() && sorts_bytewise(self.ty, &self.collation) => {
                self.start(Coding::Dictionary(dictionary.clone()))?;
                self.pending.update(rows, argument.codes(), i64::from);
            }
            (_, Some(dictionary)) => self.offer_entries(rows, dictionary, argument.codes())?,
            _ => {
                self.settle()?;
                self.offer_rows(rows, argument, |_, _, _| true)?;
            }
        }
        Ok(())
    }

    /// `is_candidate` is given each row's group and position.
    fn offer_rows(
        &mut self,
        rows: Rows<'_>,
        argument: &Vector,
        is_candidate: impl Fn(&Self, usize, usize) -> bool,
    ) -> Result<()> {
        let mut scratch = Entries::default();
        rows.try_for_each(|group, row| {
            if is_candidate(self, group, row)
                && let Value::Bytes(bytes) = argument.value(row, &mut scratch)?
            {
                self.offer(group, bytes)?;
            }
            Ok(())
        })
    }

    fn offer_entries(
        &mut self,
        rows: Rows<'_>,
        dictionary: &Dictionary,
        codes: &[u32; BATCH_ROWS],
    ) -> Result<()> {
        self.settle()?;
        if self.offers.0 != dictionary.id() {
            self.offers = (dictionary.id(), memory::filled(u32::MAX, dictionary.len())?);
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

    fn start(&mut self, coding: Coding) -> Result<()> {
        let is_same = match (&self.coding, &coding) {
            (Some(Coding::Dictionary(old)), Coding::Dictionary(new)) => old.id() == new.id(),
            (Some(Coding::Decimal { scale: old }), Coding::Decimal { scale })
            | (Some(Coding::Mixed { scale: old }), Coding::Mixed { scale }) => old == scale,
            _ => false,
        };
        if !is_same {
            self.settle()?;
            self.coding = Some(coding);
        }
        self.pending.grow(self.spans.len())
    }

    /// Offers the pending words.
    fn settle(&mut self) -> Result<()> {
        let Some(coding) = self.coding.take() else { return Ok(()) };
        let (mut scratch, mut payload) = (Entries::default(), Vec::new());
        for group in 0..self.spans.len() {
            match (self.pending.get(group), &coding) {
                (Some(code), Coding::Dictionary(dictionary)) => {
                    self.offer(group, dictionary.entry(code as u32, &mut scratch)?)?;
                }
                (Some(word), Coding::Decimal { scale }) => {
                    payload.clear();
                    numeric::write(word.into(), (*scale).into(), &mut payload);
                    self.offer(group, &payload)?;
                }
                _ => {}
            }
        }
        self.pending.clear();
        Ok(())
    }

    #[inline]
    fn offer(&mut self, group: usize, value: &[u8]) -> Result<()> {
        if let Some(span) = self.spans[group].clone() {
            let old = &self.heap[span.clone()];
            if self.rule == Rule::First {
                return Ok(());
            }
            let wins = match compare_bytes(self.ty, &self.collation, value, old) {
                // Of equal values that look different, PostgreSQL keeps the later, except for `char(n)`.
                Ordering::Equal => !self.ty.is_char(),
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
        self.present_count += usize::from(self.spans[group].is_none());
        self.spans[group] = Some(self.heap.len()..self.heap.len() + value.len());
        self.heap.extend_from_slice(value);
        Ok(())
    }

    pub fn export(&mut self, writer: &mut RunWriter<'_>) -> Result<()> {
        self.settle()?;
        writer.words_by(&self.spans, |span| span.is_none().into())?;
        writer.strings(|group| &self.heap[self.spans[group].clone().unwrap_or(0..0)])
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        let (absent, strings) = (read_absent(groups, reader), reader.strings());
        Rows::without(groups, &absent).try_for_each(|group, row| self.offer(group, strings[row]))
    }
}
