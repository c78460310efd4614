//! Drops the rows that cannot be among the first few of their group.
//!
//! Each group keeps the best ranks that it has seen. Batches are held for a while, since the rows that beat
//! theirs may be yet to come, and then pass on the rows that are still unbeaten. Nothing spills: batches
//! that fill their share of memory pass early, and once the groups fill theirs, all further rows pass.

use std::collections::VecDeque;

use super::feed::INITIAL_TABLE_BYTES;
use super::keys::Keys;
use crate::batch::{Batch, compact, new_vectors};
use crate::error::Result;
use crate::expr::{self, Evaluator, Expr};
use crate::operator::{Context, Operator};
use crate::plan::SortKey;
use crate::scheduler::LocalHost;
use crate::vector::{BATCH_ROWS, Bitmap, Entries, Form, Value};

/// Rows are held until they outnumber the wanted ones by this much, which bounds the share that passes in vain.
const HELD_PER_WANTED_ROW: usize = 128;
const LEAST_HELD_BATCHES: usize = 64;
/// Held batches, and the groups, may each take this share of the query's memory.
const MEMORY_SHARES: usize = 4;

pub struct Contenders {
    /// `None` once it has ended.
    input: Option<Box<dyn Operator>>,
    keys: Vec<Expr>,
    order: SortKey,
    count: usize,
    columns: Vec<usize>,
    standings: Option<Standings>,
    held: VecDeque<HeldBatch>,
}

struct Standings {
    groups: Keys<'static>,
    /// The wanted number of ranks for each group, the best first.
    best_ranks: Vec<i64>,
    /// Of the keys, and last of the sort key.
    evaluators: Vec<Evaluator>,
}

struct HeldBatch {
    batch: Batch,
    /// The position, group and rank of each row that was unbeaten when it came.
    entries: Vec<(u16, u32, i64)>,
}

impl Contenders {
    /// Returns `columns` of the input.
    pub fn new(
        input: Box<dyn Operator>,
        keys: &[Expr],
        mut order: SortKey,
        count: usize,
        columns: Vec<usize>,
    ) -> Self {
        // A word's rank is exact, and needs no look at a payload.
        let key = order.expression.key().expr;
        if key.ty.is_word() {
            order.expression = key;
        }
        let keys = keys.iter().map(|key| key.key().expr).collect();
        Self { input: Some(input), keys, order, count, columns, standings: None, held: VecDeque::new() }
    }

    fn new_standings(&self) -> Result<Standings> {
        let expressions = self.keys.iter().chain([&self.order.expression]);
        Ok(Standings {
            groups: Keys::new(&self.keys.iter().map(|key| key.ty).collect::<Vec<_>>()),
            best_ranks: Vec::new(),
            evaluators: expressions
                .map(|expression| Ok(Evaluator::new(expression)?))
                .collect::<Result<_>>()?,
        })
    }

    /// Reads and holds the next batches.
    fn hold(&mut self, context: &mut Context<'_>) -> Result<()> {
        let mut standings = self.standings.take().map_or_else(|| self.new_standings(), Ok)?;
        let (mut held_bytes, mut dictionary_ids) = (0, vec![0; self.columns.len()]);
        while let Some(input) = &mut self.input {
            let Some(batch) = input.pull(context)? else {
                self.input = None;
                break;
            };
            let entries = standings.enter(&batch, &self.order, self.count, &LocalHost::new(context, None))?;
            if !entries.is_empty() {
                held_bytes += size_of_val(&entries[..]);
                for (&column, last_id) in self.columns.iter().zip(&mut dictionary_ids) {
                    let vector = &batch.columns[column];
                    held_bytes += vector.size_bytes();
                    if let Some(dictionary) =
                        vector.dictionary().filter(|dictionary| dictionary.id() != *last_id)
                    {
                        *last_id = dictionary.id();
                        held_bytes += dictionary.most_bytes()?;
                    }
                }
                self.held.push_back(HeldBatch { batch, entries });
            }
            let enough =
                (standings.best_ranks.len() * HELD_PER_WANTED_ROW / BATCH_ROWS).max(LEAST_HELD_BATCHES);
            if self.held.len() >= enough || !fits(held_bytes.max(standings.size_bytes()), context) {
                break;
            }
        }
        self.standings = Some(standings);
        Ok(())
    }
}

fn fits(size_bytes: usize, context: &mut Context<'_>) -> bool {
    let needed_bytes = size_bytes * MEMORY_SHARES;
    size_bytes <= INITIAL_TABLE_BYTES || context.resources_for(needed_bytes).memory_bytes >= needed_bytes
}

impl Standings {
    fn size_bytes(&self) -> usize {
        self.groups.size_bytes() + self.groups.string_bytes() + size_of_val(&self.best_ranks[..])
    }

    /// Returns the rows that are unbeaten so far.
    fn enter(
        &mut self,
        batch: &Batch,
        order: &SortKey,
        count: usize,
        host: &dyn expr::Host,
    ) -> Result<Vec<(u16, u32, i64)>> {
        let Batch { row_count, ref columns } = *batch;
        let (input, rows) =
            (expr::Batch { columns, host, scanned_rows: row_count }, Bitmap::first(row_count));
        let values = self.evaluators.iter_mut().map(|evaluator| Ok(evaluator.evaluate(&input, &rows)?));
        let values = values.collect::<Result<Vec<_>>>()?;
        let (sorted, keys) = values.split_last().expect("there is a sort key");
        let (groups, group_count) = self.groups.assign(keys, row_count)?;
        self.best_ranks.try_reserve(group_count * count - self.best_ranks.len())?;
        self.best_ranks.resize(group_count * count, i64::MAX);

        let (mut entries, mut scratch) = (Vec::new(), Entries::default());
        let are_words = sorted.form() == Form::Words && sorted.nulls().is_empty();
        for row in 0..row_count {
            let value =
                if are_words { Value::Word(sorted.words()[row]) } else { sorted.value(row, &mut scratch)? };
            let (group, rank) = (groups.of(row), order.rank(value));
            let best = &mut self.best_ranks[group * count..][..count];
            if rank <= best[count - 1] {
                let mut place = count - 1;
                while place > 0 && best[place - 1] > rank {
                    best[place] = best[place - 1];
                    place -= 1;
                }
                best[place] = rank;
                entries.push((row as u16, group as u32, rank));
            }
        }
        Ok(entries)
    }
}

impl Operator for Contenders {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        while self.input.is_some() || !self.held.is_empty() {
            if let (true, Some(input), Some(standings)) =
                (self.held.is_empty(), &mut self.input, &self.standings)
                && !fits(standings.size_bytes(), context)
            {
                return input.pull(context);
            }
            let (Some(HeldBatch { batch, entries }), Some(standings)) =
                (self.held.pop_front(), &self.standings)
            else {
                self.hold(context)?;
                continue;
            };
            let mut rows = Bitmap::EMPTY;
            for (row, group, rank) in entries {
                if rank <= standings.best_ranks[(group as usize + 1) * self.count - 1] {
                    rows.insert(row.into());
                }
            }
            if !rows.is_empty() {
                let mut columns = new_vectors(batch.columns.len());
                for &column in &self.columns {
                    compact(&batch.columns[column], &rows, &mut columns[column])?;
                }
                return Ok(Some(Batch { row_count: rows.count(), columns }));
            }
        }
        Ok(None)
    }
}
