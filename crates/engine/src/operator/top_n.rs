//! ORDER BY with LIMIT.
//!
//! Each thread keeps its best rows. The first key of the worst row that any thread needs is the *threshold*,
//! which the input uses to skip rows before it decodes them.

use std::sync::Mutex;

use super::ranked_rows::RankedRows;
use super::{Consumer, Context, Operator, Sink};
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::expr::{self, Comparison, Evaluator, Expr};
use crate::plan::SortKey;
use crate::scan::{ScanOperator, sorts_bytewise};
use crate::scheduler::lock;
use crate::vector::{
    BATCH_ROWS, Bitmap, Entries, Form, LogicalType, NumericParts, Scalar, Value, Vector, word_rank,
};

pub enum TopNInput {
    Any(Box<dyn Operator>),
    /// A scan that leaves some columns to be fetched for the final rows only.
    Deferring(Box<ScanOperator>),
}

pub struct TopN {
    /// `None` once it has been drained.
    input: Option<TopNInput>,
    deferring_scan: Option<Box<ScanOperator>>,
    ranking: Ranking,
    types: Vec<LogicalType>,
    offset: usize,
    rows: RankedRows,
    returned_count: usize,
}

struct Ranking {
    order: Vec<SortKey>,
    columns: Vec<usize>,
    capacity: usize,
    /// The first key of a row that `capacity` rows are at least as good as.
    bound: Mutex<Option<Scalar>>,
    rows: Mutex<RankedRows>,
}

impl TopN {
    /// `columns` are those to return, out of `types`.
    pub fn new(
        input: TopNInput,
        order: Vec<SortKey>,
        types: Vec<LogicalType>,
        mut columns: Vec<usize>,
        (offset, count): (u64, u64),
    ) -> Self {
        if let TopNInput::Deferring(scan) = &input {
            columns.push(scan.locator_column());
        }
        let capacity = offset.saturating_add(count) as usize;
        let ranking = Ranking { order, columns, capacity, bound: Mutex::default(), rows: Mutex::default() };
        let input = (count > 0).then_some(input);
        let (offset, rows) = (offset as usize, RankedRows::default());
        Self { input, deferring_scan: None, ranking, types, offset, rows, returned_count: 0 }
    }

    fn rank(&mut self, input: TopNInput, context: &mut Context<'_>) -> Result<()> {
        match input {
            TopNInput::Any(mut input) => input.drain(context, &self.ranking)?,
            TopNInput::Deferring(scan) => self.deferring_scan.insert(scan).drain(context, &self.ranking)?,
        }
        self.rows = std::mem::take(&mut *lock(&self.ranking.rows));
        self.rows.sort(&self.ranking.order, self.offset);
        Ok(())
    }
}

impl Operator for TopN {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        if let Some(input) = self.input.take() {
            self.rank(input, context)?;
        }
        let indexes = self.returned_count..self.rows.len().min(self.returned_count + BATCH_ROWS);
        if indexes.is_empty() {
            return Ok(None);
        }
        self.returned_count = indexes.end;
        let (row_count, Ranking { order, columns: kept, .. }) = (indexes.len(), &self.ranking);
        let mut values: Vec<Scalar> =
            indexes.flat_map(|index| self.rows.values(index).skip(order.len()).map(Scalar::from)).collect();
        if let Some(scan) = &mut self.deferring_scan {
            scan.fetch_deferred(kept, &mut values.chunks_mut(kept.len()).collect::<Vec<_>>(), context)?;
        }
        let mut columns = new_vectors(self.types.len());
        for (slot, &column) in kept.iter().enumerate() {
            let Some(vector) = columns.get_mut(column) else { continue };
            vector.start_values(self.types[column]);
            for (position, row) in values.chunks(kept.len()).enumerate() {
                vector.set(position, row[slot].as_value())?;
            }
        }
        Ok(Some(Batch { row_count, columns }))
    }
}

impl Ranking {
    /// Cuts `rows` down to the capacity and, if they fill it, tightens the bound.
    fn keep_best(&self, rows: &mut RankedRows) -> Result<()> {
        if rows.len() < self.capacity {
            return Ok(());
        }
        rows.keep_best(&self.order, self.capacity)?;
        let (worst, mut bound) = (rows.first_key(self.capacity - 1), lock(&self.bound));
        if bound.as_ref().is_none_or(|bound| self.order[0].compare(worst, bound.as_value()).is_lt()) {
            *bound = Some(worst.into());
        }
        Ok(())
    }

    /// The condition under which a row with this first key can beat the bound.
    fn condition(&self, first_key: Expr, bound: Scalar) -> Option<Expr> {
        let (key, ties_lose) = (&self.order[0], self.order.len() == 1);
        let is_null = Expr::boolean(expr::Operator::IsNull, vec![first_key.clone()]);
        if bound == Scalar::Null {
            return match (key.nulls_first, ties_lose) {
                (true, true) => Some(Expr::constant(Scalar::Word(0), LogicalType::Bool)),
                (true, false) => Some(is_null),
                (false, true) => Some(Expr::boolean(expr::Operator::Not, vec![is_null])),
                (false, false) => None,
            };
        }
        let ascending = if ties_lose { Comparison::Less } else { Comparison::LessOrEqual };
        let comparison = if key.is_descending { ascending.commuted() } else { ascending };
        let bound = Expr::constant(bound, first_key.ty);
        let beats = Expr::compare(comparison, key.collation.clone(), first_key, bound);
        Some(if key.nulls_first { Expr::boolean(expr::Operator::Or, vec![beats, is_null]) } else { beats })
    }
}

impl Sink for Ranking {
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>> {
        let keys =
            self.order.iter().map(|key| Ok(Evaluator::new(&key.expression)?)).collect::<Result<_>>()?;
        Ok(Box::new(BestRows {
            ranking: self,
            keys,
            rows: RankedRows::default(),
            is_full: false,
            losers: Losers::default(),
            scratch: Entries::default(),
        }))
    }

    fn threshold(&self) -> Option<Expr> {
        let bound = lock(&self.bound).clone()?;
        if self.order.iter().any(|key| key.expression.can_fail()) {
            return None;
        }
        self.condition(self.order[0].expression.clone(), bound)
    }

    fn preferred_order(&self) -> Option<(usize, bool)> {
        Some((self.order[0].expression.as_column()?, self.order[0].is_descending))
    }
}

struct BestRows<'a> {
    ranking: &'a Ranking,
    keys: Vec<Evaluator>,
    rows: RankedRows,
    /// Whether the row at `capacity - 1` is the worst of those up to it.
    is_full: bool,
    losers: Losers,
    scratch: Entries,
}

impl BestRows<'_> {
    /// Rules out most rows by their first key, by its abbreviation or code: against the worst kept row, and
    /// against the batch's own best, which matters when the input comes in the reverse of the wanted order.
    fn candidates(&mut self, columns: &[Vector], row_count: usize) -> Bitmap {
        let (key, capacity, all) = (&self.ranking.order[0], self.ranking.capacity, Bitmap::first(row_count));
        let (vector, ty, flip) =
            (self.keys[0].result(columns), key.expression.ty, -i64::from(key.is_descending));
        let (nulls, mut ranks) = (*vector.nulls() & all, [0; BATCH_ROWS]);
        let mut rows = all - nulls;
        let mut worst = i64::MAX;
        match (vector.form(), vector.dictionary()) {
            (Form::Words | Form::Decimal { .. } | Form::Mixed { .. }, _) => {
                ranks
                    .iter_mut()
                    .zip(&vector.words()[..row_count])
                    .for_each(|(rank, &word)| *rank = word_rank(ty, word) ^ flip);
                let word = self.is_full.then(|| match self.rows.first_key(capacity - 1) {
                    Value::Word(word) => Some(word),
                    Value::Bytes(payload) => NumericParts::of(payload).word_at(vector.scale()?),
                    Value::Null => None,
                });
                worst = word.flatten().map_or(worst, |word| word_rank(ty, word) ^ flip);
            }
            (_, Some(dictionary)) => {
                let (losers, codes) = (&mut self.losers, vector.codes());
                if losers.dictionary_id != dictionary.id() {
                    *losers = Losers { dictionary_id: dictionary.id(), ..Losers::default() };
                }
                if !(dictionary.is_sorted() && sorts_bytewise(ty, &key.collation)) {
                    losers.codes.resize(dictionary.len(), false);
                    return rows.filter(|row| !losers.codes[codes[row] as usize]) | nulls;
                }
                ranks
                    .iter_mut()
                    .zip(&codes[..row_count])
                    .for_each(|(rank, &code)| *rank = i64::from(code) ^ flip);
                worst = losers.best_rank.map_or(worst, |rank| rank - 1);
            }
            _ => {
                rows.iter().for_each(|row| ranks[row] = key.rank(Value::Bytes(vector.bytes(row))));
                worst = if self.is_full { self.rows.rank(capacity - 1) } else { worst };
            }
        }
        rows = rows.filter(|row| ranks[row] <= worst);
        if rows.count() / 2 > capacity {
            let mut selected: Vec<i64> = rows.iter().map(|row| ranks[row]).collect();
            let worst = *selected.select_nth_unstable(capacity - 1).1;
            rows = rows.filter(|row| ranks[row] <= worst);
        }
        rows | nulls
    }

    fn beats_worst(&mut self, columns: &[Vector], row: usize) -> Result<bool> {
        let (order, worst) = (&self.ranking.order, self.rows.values(self.ranking.capacity - 1));
        for (index, ((key, evaluator), worst)) in order.iter().zip(&self.keys).zip(worst).enumerate() {
            let vector = evaluator.result(columns);
            let ordering = key.compare(vector.value(row, &mut self.scratch)?, worst);
            let is_decided = ordering.is_ne() || index + 1 == order.len();
            if is_decided
                && index == 0
                && ordering.is_ge()
                && vector.dictionary().is_some()
                && !vector.nulls().contains(row)
            {
                self.losers.insert(vector.codes()[row], key.is_descending);
            }
            if is_decided {
                return Ok(ordering.is_lt());
            }
        }
        Ok(false)
    }
}

/// The entries of the first key's current dictionary that have lost to the worst kept row, and so always will.
#[derive(Default)]
struct Losers {
    dictionary_id: u64,
    /// Empty if the dictionary is in the wanted order, where the best loser says it all.
    codes: Vec<bool>,
    best_rank: Option<i64>,
}

impl Losers {
    fn insert(&mut self, code: u32, is_descending: bool) {
        let rank = i64::from(code) ^ -i64::from(is_descending);
        self.best_rank = Some(self.best_rank.map_or(rank, |best| best.min(rank)));
        if let Some(has_lost) = self.codes.get_mut(code as usize) {
            *has_lost = true;
        }
    }
}

impl Consumer for BestRows<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, host: &dyn expr::Host) -> Result<()> {
        let (ranking, batch) = (self.ranking, expr::Batch { columns, host, scanned_rows: row_count });
        for key in &mut self.keys {
            key.evaluate(&batch, &Bitmap::first(row_count))?;
        }
        for row in self.candidates(columns, row_count).iter() {
            if self.is_full && !self.beats_worst(columns, row)? {
                continue;
            }
            let keys = self.keys.iter().map(|key| key.result(columns));
            for vector in keys.chain(ranking.columns.iter().map(|&column| &columns[column])) {
                self.rows.push_value(vector.value(row, &mut self.scratch)?)?;
            }
            self.rows.end_row(&ranking.order[0])?;
            if self.rows.len() / (1 + usize::from(self.is_full)) >= ranking.capacity {
                ranking.keep_best(&mut self.rows)?;
                self.is_full = true;
            }
        }
        // A short list is cheap to cut after every batch, which keeps the threshold tight.
        if self.is_full && (ranking.capacity + 1..=BATCH_ROWS).contains(&self.rows.len()) {
            ranking.keep_best(&mut self.rows)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let mut rows = lock(&self.ranking.rows);
        rows.append(&self.rows)?;
        self.ranking.keep_best(&mut rows)
    }
}
