//! ORDER BY with LIMIT.
//!
//! Each thread keeps its best rows. The first key of the worst row that any thread needs is the *threshold*,
//! which the input uses to skip rows before it decodes them.

use std::cmp::Ordering;
use std::sync::Mutex;

use super::{Consumer, Context, Operator, Sink};
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::expr::{self, Comparison, Evaluator, Expr};
use crate::plan::SortKey;
use crate::scan::{ScanOperator, sorts_bytewise};
use crate::scheduler::lock;
use crate::vector::{
    BATCH_ROWS, Bitmap, Entries, Form, LogicalType, NumericParts, Scalar, Value, Vector, abbreviation,
    compare, word_rank,
};

struct Row {
    /// Of the first key, in the wanted order. It settles most comparisons without a look at the values.
    rank: i64,
    /// The sort keys, then the kept columns.
    values: Box<[Scalar]>,
}

pub enum TopNInput {
    Any(Box<dyn Operator>),
    /// A scan that leaves some columns to be fetched for the final rows only.
    Deferring(Box<ScanOperator>),
}

pub struct TopN {
    input: Option<TopNInput>,
    ranking: Ranking,
    types: Vec<LogicalType>,
    offset: usize,
    rows: std::vec::IntoIter<Row>,
}

struct Ranking {
    order: Vec<SortKey>,
    columns: Vec<usize>,
    capacity: usize,
    /// The first key of a row that `capacity` rows are at least as good as.
    bound: Mutex<Option<Scalar>>,
    rows: Mutex<Vec<Row>>,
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
        Self { input, ranking, types, offset: offset as usize, rows: Vec::new().into_iter() }
    }

    fn rank(&self, mut input: TopNInput, context: &mut Context<'_>) -> Result<Vec<Row>> {
        let ranking = &self.ranking;
        match &mut input {
            TopNInput::Any(input) => input.drain(context, ranking)?,
            TopNInput::Deferring(scan) => scan.drain(context, ranking)?,
        }
        let mut rows = std::mem::take(&mut *lock(&ranking.rows));
        ranking.keep_best(&mut rows);
        if self.offset < rows.len() {
            rows.select_nth_unstable_by(self.offset, |left, right| ranking.compare(left, right));
        }
        rows.drain(..self.offset.min(rows.len()));
        rows.sort_unstable_by(|left, right| ranking.compare(left, right));
        if let TopNInput::Deferring(scan) = &mut input {
            let mut payloads: Vec<_> =
                rows.iter_mut().map(|row| &mut row.values[ranking.order.len()..]).collect();
            scan.fetch_deferred(&ranking.columns, &mut payloads, context)?;
        }
        Ok(rows)
    }
}

impl Operator for TopN {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        if let Some(input) = self.input.take() {
            self.rows = self.rank(input, context)?.into_iter();
        }
        let rows: Vec<Row> = self.rows.by_ref().take(BATCH_ROWS).collect();
        if rows.is_empty() {
            return Ok(None);
        }
        let mut columns = new_vectors(self.types.len());
        for (slot, &column) in (self.ranking.order.len()..).zip(&self.ranking.columns) {
            let Some(vector) = columns.get_mut(column) else { continue };
            vector.start_values(self.types[column]);
            for (position, row) in rows.iter().enumerate() {
                vector.set(position, row.values[slot].as_value())?;
            }
        }
        Ok(Some(Batch { row_count: rows.len(), columns }))
    }
}

impl SortKey {
    fn rank(&self, value: Value<'_>) -> i64 {
        match value {
            Value::Null => i64::MAX ^ -i64::from(self.nulls_first),
            _ => abbreviation(self.expression.ty, &self.collation, value) ^ -i64::from(self.is_descending),
        }
    }

    fn compare(&self, left: Value<'_>, right: Value<'_>) -> Ordering {
        let ordering = compare(self.expression.ty, &self.collation, left, right);
        let has_null = left == Value::Null || right == Value::Null;
        if if has_null { self.nulls_first } else { self.is_descending } {
            ordering.reverse()
        } else {
            ordering
        }
    }
}

impl Ranking {
    #[inline]
    fn compare(&self, left: &Row, right: &Row) -> Ordering {
        left.rank.cmp(&right.rank).then_with(|| self.compare_keys(&left.values, &right.values))
    }

    fn compare_keys(&self, left: &[Scalar], right: &[Scalar]) -> Ordering {
        let pairs = self.order.iter().zip(left.iter().zip(right));
        let mut orderings = pairs.map(|(key, (left, right))| key.compare(left.as_value(), right.as_value()));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Cuts `rows` down to the capacity and, if they fill it, tightens the bound.
    fn keep_best(&self, rows: &mut Vec<Row>) {
        if rows.len() < self.capacity {
            return;
        }
        let worst =
            &rows.select_nth_unstable_by(self.capacity - 1, |left, right| self.compare(left, right)).1.values
                [0];
        let mut bound = lock(&self.bound);
        if bound
            .as_ref()
            .is_none_or(|bound| self.order[0].compare(worst.as_value(), bound.as_value()).is_lt())
        {
            *bound = Some(worst.clone());
        }
        drop(bound);
        rows.truncate(self.capacity);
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
            rows: Vec::new(),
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
    rows: Vec<Row>,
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
                let word = self.is_full.then(|| match &self.rows[capacity - 1].values[0] {
                    Scalar::Word(word) => Some(*word),
                    Scalar::Bytes(payload) => NumericParts::of(payload).word_at(vector.scale()?),
                    Scalar::Null => None,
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
                worst = if self.is_full { self.rows[capacity - 1].rank } else { worst };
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
        let (order, worst) = (&self.ranking.order, &self.rows[self.ranking.capacity - 1].values);
        for (index, (key, evaluator)) in order.iter().zip(&self.keys).enumerate() {
            let vector = evaluator.result(columns);
            let ordering = key.compare(vector.value(row, &mut self.scratch)?, worst[index].as_value());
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
            let vectors = keys.chain(ranking.columns.iter().map(|&column| &columns[column]));
            let values = vectors.map(|vector| Ok(vector.value(row, &mut self.scratch)?.into()));
            self.rows.try_reserve(1)?;
            let values: Box<[Scalar]> = values.collect::<Result<_>>()?;
            self.rows.push(Row { rank: ranking.order[0].rank(values[0].as_value()), values });
            if self.rows.len() / (1 + usize::from(self.is_full)) >= ranking.capacity {
                ranking.keep_best(&mut self.rows);
                self.is_full = true;
            }
        }
        // A short list is cheap to cut after every batch, which keeps the threshold tight.
        if self.is_full && (ranking.capacity + 1..=BATCH_ROWS).contains(&self.rows.len()) {
            ranking.keep_best(&mut self.rows);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let mut rows = lock(&self.ranking.rows);
        rows.try_reserve(self.rows.len())?;
        rows.append(&mut self.rows);
        self.ranking.keep_best(&mut rows);
        Ok(())
    }
}
