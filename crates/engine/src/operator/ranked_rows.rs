//! The rows that a top-N keeps, and their order.

use std::cmp::Ordering;

use pgcolumnar_format::row::take_value;

use crate::error::Result;
use crate::plan::SortKey;
use crate::vector::{Value, abbreviation, compare, push_packed};

impl SortKey {
    /// An integer in the wanted order, which may tie where the values do not.
    #[inline]
    pub(crate) fn rank(&self, value: Value<'_>) -> i64 {
        match value {
            Value::Null => i64::MAX ^ -i64::from(self.nulls_first),
            _ => abbreviation(self.expression.ty, &self.collation, value) ^ -i64::from(self.is_descending),
        }
    }

    pub(super) fn compare(&self, left: Value<'_>, right: Value<'_>) -> Ordering {
        if left == right {
            return Ordering::Equal;
        }
        let ordering = compare(self.expression.ty, &self.collation, left, right);
        let has_null = left == Value::Null || right == Value::Null;
        if if has_null { self.nulls_first } else { self.is_descending } {
            ordering.reverse()
        } else {
            ordering
        }
    }
}

/// Each row is its sort keys and then its other columns, in the row encoding.
#[derive(Default)]
pub struct RankedRows {
    rows: Vec<Row>,
    bytes: Vec<u8>,
    /// Where the row starts that is being added.
    next_start: usize,
}

#[derive(Clone, Copy)]
struct Row {
    /// Of the first key. It settles most comparisons without a look at the bytes.
    rank: i64,
    start: usize,
    end: usize,
}

impl Row {
    fn values(self, bytes: &[u8]) -> impl Iterator<Item = Value<'_>> {
        let mut rest = &bytes[self.start..self.end];
        std::iter::from_fn(move || take_value(&mut rest).expect("the row was written here"))
    }
}

fn comparator(order: &[SortKey], bytes: &[u8]) -> impl Fn(&Row, &Row) -> Ordering {
    move |left, right| {
        left.rank.cmp(&right.rank).then_with(|| {
            let pairs = order.iter().zip(left.values(bytes).zip(right.values(bytes)));
            let mut orderings = pairs.map(|(key, (left, right))| key.compare(left, right));
            orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
        })
    }
}

impl RankedRows {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn rank(&self, index: usize) -> i64 {
        self.rows[index].rank
    }

    pub fn values(&self, index: usize) -> impl Iterator<Item = Value<'_>> {
        self.rows[index].values(&self.bytes)
    }

    pub fn first_key(&self, index: usize) -> Value<'_> {
        self.values(index).next().expect("a row has a key")
    }

    pub fn push_value(&mut self, value: Value<'_>) -> Result<()> {
        Ok(push_packed(&mut self.bytes, value)?)
    }

    /// Makes a row of the values pushed since the last one.
    pub fn end_row(&mut self, first_key: &SortKey) -> Result<()> {
        let (start, end) = (self.next_start, self.bytes.len());
        self.rows.try_reserve(1)?;
        self.rows.push(Row { rank: 0, start, end });
        let last = self.len() - 1;
        (self.rows[last].rank, self.next_start) = (first_key.rank(self.first_key(last)), end);
        Ok(())
    }

    pub fn append(&mut self, other: &Self) -> Result<()> {
        self.rows.try_reserve(other.len())?;
        self.bytes.try_reserve(other.rows.iter().map(|row| row.end - row.start).sum())?;
        for row in &other.rows {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(&other.bytes[row.start..row.end]);
            self.rows.push(Row { start, end: self.bytes.len(), ..*row });
        }
        self.next_start = self.bytes.len();
        Ok(())
    }

    /// Keeps the best `count` of at least as many rows, with the worst of those last.
    pub fn keep_best(&mut self, order: &[SortKey], count: usize) -> Result<()> {
        self.rows.select_nth_unstable_by(count - 1, comparator(order, &self.bytes));
        self.rows.truncate(count);
        let scattered = std::mem::take(self);
        self.append(&scattered)
    }

    /// Drops the best `offset` rows, and sorts the others.
    pub fn sort(&mut self, order: &[SortKey], offset: usize) {
        let compare = comparator(order, &self.bytes);
        if offset < self.rows.len() {
            self.rows.select_nth_unstable_by(offset, &compare);
        }
        self.rows.drain(..offset.min(self.rows.len()));
        self.rows.sort_unstable_by(compare);
    }
}
