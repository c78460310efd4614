//! The rows of a table that a subquery looks up again and again, hashed by the columns it looks them up by.
//!
//! A scan with a condition `column = parameter` runs once for each outer row. After a few such runs it reads
//! the table one last time, and from then on hands the engine only the rows with the parameter's hash. The
//! engine still evaluates every condition on those, in the table's order.

use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

use foldhash::fast::FixedState;
use pgcolumnar_engine::expr::{Comparison, Expr, Operator, write_key};
use pgcolumnar_engine::vector::{Bitmap, Entries, LogicalType, Scalar, Vector, float_rank};
use pgcolumnar_engine::{Batch, Options, Plan, Query, Rows, Scan};
use pgcolumnar_format::{ColumnBuffer, ColumnKind, Value};

use super::host::Host;
use super::source::{has_room, push};
use crate::budget::Budget;
use crate::errors::engine::report;

/// Keeping a row takes about as long as scanning it this many times.
const RUNS_BEFORE_KEEPING: u32 = 32;
/// A row's hash, its link and its share of the buckets.
const INDEX_BYTES_PER_ROW: usize = 16;
/// Buffers grow by doubling.
const MEMORY_MARGIN: usize = 2;
/// What one column's buffer can address.
const MOST_BYTES: usize = u32::MAX as usize / 2;
const NO_ROW: u32 = u32::MAX;

/// What one run of a scan looks for.
pub struct Lookup {
    /// The columns that must equal a parameter, with its value.
    keys: Vec<(usize, Scalar)>,
    /// The conditions that are the same in every run, and that any row can be put to.
    fixed_conditions: Vec<Expr>,
}

impl Lookup {
    /// Each condition comes with whether it has a parameter. `None` if none of them is a key.
    pub fn of<'a>(conditions: impl Iterator<Item = (&'a Expr, bool)> + Clone) -> Option<Self> {
        let key = |(condition, _): (&Expr, bool)| match (&condition.op, &condition.args[..]) {
            (Operator::Compare(Comparison::Equal, _), [column, value]) => {
                Some((column.as_column()?, value.as_constant()?.clone()))
            }
            _ => None,
        };
        let keys: Vec<_> = conditions.clone().filter(|&(_, varies)| varies).filter_map(key).collect();
        let fixed = conditions.filter(|&(condition, varies)| !varies && !condition.can_fail());
        (!keys.is_empty())
            .then(|| Self { keys, fixed_conditions: fixed.map(|(condition, _)| condition.clone()).collect() })
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().map(|&(column, _)| column)
    }
}

pub enum Kept {
    NotYet {
        run_count: u32,
    },
    Rows(Rc<HashedRows>),
    /// The rows did not fit in memory.
    Never,
}

impl Default for Kept {
    fn default() -> Self {
        Self::NotYet { run_count: 0 }
    }
}

impl Kept {
    /// The rows that may match, unless this run has to scan the table. `table` gives a host whose only source
    /// is the table, and the kinds of its columns.
    pub fn matches(
        &mut self,
        lookup: &Lookup,
        types: &[LogicalType],
        table: impl FnOnce() -> (Host, Vec<ColumnKind>),
    ) -> Option<Matches> {
        if let Self::NotYet { run_count } = self {
            *run_count += 1;
            if *run_count > RUNS_BEFORE_KEEPING {
                let (mut host, kinds) = table();
                *self = HashedRows::read(&mut host, &kinds, types, lookup)
                    .map_or(Self::Never, |rows| Self::Rows(rows.into()));
                host.close();
            }
        }
        let Self::Rows(rows) = self else { return None };
        lookup.columns().eq(rows.key_columns.iter().copied()).then(|| {
            let hash = hash(lookup.keys.iter().map(|(column, value)| (types[*column], value.as_value())));
            let next = hash.map_or(NO_ROW, |hash| rows.buckets[hash as usize % rows.buckets.len()]);
            Matches { rows: Rc::clone(rows), hash: hash.unwrap_or(0), next }
        })
    }

    pub fn row_count(&self) -> Option<usize> {
        if let Self::Rows(rows) = self { Some(rows.hashes.len()) } else { None }
    }
}

pub struct HashedRows {
    columns: Vec<ColumnBuffer>,
    key_columns: Vec<usize>,
    hashes: Vec<u32>,
    /// The first row of each bucket, and for each row the next one of its bucket.
    buckets: Vec<u32>,
    links: Vec<u32>,
    budget: Budget,
}

impl HashedRows {
    fn read(host: &mut Host, kinds: &[ColumnKind], types: &[LogicalType], lookup: &Lookup) -> Option<Self> {
        let mut rows = Self {
            columns: kinds.iter().map(|&kind| ColumnBuffer::new(kind)).collect(),
            key_columns: lookup.columns().collect(),
            hashes: Vec::new(),
            buckets: Vec::new(),
            links: Vec::new(),
            budget: Budget::acquire(1),
        };
        let scan = Scan { id: 0, columns: types.to_vec(), conditions: lookup.fixed_conditions.clone() };
        let mut query =
            Query::new(Plan::Scan(scan), Options::default()).unwrap_or_else(|error| report(error));
        while let Some(batch) = query.next_batch(host).unwrap_or_else(|error| report(error)) {
            rows.append(&batch, types)?;
        }
        let row_count = rows.hashes.len();
        for (array, length) in [(&mut rows.buckets, row_count.max(1)), (&mut rows.links, row_count)] {
            array.try_reserve_exact(length).ok()?;
            array.resize(length, NO_ROW);
        }
        for (row, &hash) in rows.hashes.iter().enumerate().rev() {
            rows.links[row] = std::mem::replace(&mut rows.buckets[hash as usize % row_count], row as u32);
        }
        Some(rows)
    }

    /// `None` once the rows outgrow the memory that can be had.
    fn append(&mut self, batch: &Batch, types: &[LogicalType]) -> Option<()> {
        let (first, rows) = (self.hashes.len(), Bitmap::first(batch.row_count));
        let (mut decoded, mut scratch) = (Vector::default(), Entries::default());
        for (column, vector) in self.columns.iter_mut().zip(&batch.columns) {
            let is_coded = vector.dictionary().is_some();
            let vector = if is_coded { vector.as_bytes(&rows, &mut decoded).ok()? } else { vector };
            for row in 0..batch.row_count {
                column.push(vector.value(row, &mut scratch).ok()?).ok()?;
            }
        }
        self.hashes.try_reserve(batch.row_count).ok()?;
        self.hashes.extend((first..first + batch.row_count).map(|row| {
            hash(self.key_columns.iter().map(|&column| (types[column], self.columns[column].get(row))))
                .unwrap_or(0)
        }));
        let size_bytes = self.columns.iter().map(ColumnBuffer::size_bytes).sum::<usize>()
            + self.hashes.len() * INDEX_BYTES_PER_ROW;
        self.budget.reserve_memory(size_bytes * MEMORY_MARGIN);
        (size_bytes <= MOST_BYTES && size_bytes * MEMORY_MARGIN <= self.budget.memory_bytes()).then_some(())
    }
}

/// The same for equal keys, however they are written. `None` for a key with a NULL, which equals none.
fn hash<'a>(key: impl Iterator<Item = (LogicalType, Value<'a>)>) -> Option<u32> {
    let mut hasher = FixedState::default().build_hasher();
    for (ty, value) in key {
        match (ty, value) {
            (_, Value::Null) => return None,
            (_, Value::Word(word)) if ty.is_float() => float_rank(ty.float_of(word)).hash(&mut hasher),
            (_, Value::Word(word)) => word.hash(&mut hasher),
            (_, Value::Bytes(bytes)) if ty.has_bitwise_equality() => bytes.hash(&mut hasher),
            (_, Value::Bytes(bytes)) => {
                let mut key = Vec::new();
                write_key(ty, bytes, &mut key);
                key.hash(&mut hasher);
            }
        }
    }
    Some(hasher.finish() as u32)
}

/// The kept rows with one hash.
pub struct Matches {
    rows: Rc<HashedRows>,
    hash: u32,
    next: u32,
}

impl Matches {
    pub fn next_rows(&mut self) -> Option<Rows> {
        let kept = &*self.rows;
        let columns = kept.columns.iter().map(|column| ColumnBuffer::new(column.kind())).collect();
        let mut rows = Rows { row_count: 0, columns };
        while self.next != NO_ROW && has_room(&rows) {
            let row = self.next as usize;
            self.next = kept.links[row];
            if kept.hashes[row] == self.hash {
                rows.columns.iter_mut().zip(&kept.columns).for_each(|(into, from)| push(into, from.get(row)));
                rows.row_count += 1;
            }
        }
        (rows.row_count > 0).then_some(rows)
    }
}
