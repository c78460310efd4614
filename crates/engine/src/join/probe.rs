//! Joins batches of the probe side with a table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::coding::{Codes, KeyReader, null_rows};
use super::pairs::{Candidates, Pairs};
use super::table::Table;
use super::{Shape, Source};
use crate::batch::{gather, new_vectors};
use crate::error::{Error, Result};
use crate::expr::{self, Evaluator, Expr};
use crate::operator::{Consumer, Context, Sink};
use crate::plan::{JoinKind, Side};
use crate::scheduler::NoHost;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, EvalError, Form, Value, Vector};

/// A join that has put out so many more rows than it took lets the sink spill before it goes on.
const ROWS_BETWEEN_PAUSES: usize = 64 * BATCH_ROWS;
/// A value is copied for each pair that it is in, so a batch of wide values has fewer pairs.
const MOST_BATCH_BYTES: usize = 4 << 20;

/// What all threads share while one table is probed.
pub struct Pass {
    pub shape: Arc<Shape>,
    pub table: Table,
    /// If the table is one of several that the same probe rows meet: a bit for each of those that has matched.
    pub earlier_matches: Option<Arc<Vec<AtomicU64>>>,
    /// Whether a probe row that has not matched by now never will.
    pub is_final: bool,
    /// As `NOT IN` does, unless it has no values.
    pub drops_null_keys: bool,
}

pub struct Prober {
    pass: Arc<Pass>,
    conditions: Vec<Evaluator>,
    reader: KeyReader,
    codes: Box<Codes>,
    candidates: Candidates,
    pairs: Box<Pairs>,
    /// Whether `pairs` have yet to be looked at.
    has_pairs: bool,
    /// The most pairs for one batch, and those that were too many, the last first.
    pair_limit: usize,
    backlog: Vec<(u16, u32)>,
    /// When pulled: pairs that go one at a time, the last first, because the host is needed for some.
    postponed: Vec<(u16, u32)>,
    is_pulled: bool,
    /// The probe rows that have met a partner, as far as the kind of join cares.
    matched: Bitmap,
    /// Those that may yet be put out without a partner.
    pending: Bitmap,
    pub outputs: Vec<Vector>,
}

impl Prober {
    pub fn new(pass: Arc<Pass>, is_pulled: bool) -> Result<Self> {
        let conditions = pass.shape.conditions.iter().map(|condition| Ok(Evaluator::new(condition)?));
        Ok(Self {
            conditions: conditions.collect::<Result<_>>()?,
            reader: KeyReader::default(),
            codes: Box::new([0; BATCH_ROWS]),
            candidates: Candidates::default(),
            pairs: Pairs::new(),
            has_pairs: false,
            pair_limit: BATCH_ROWS,
            backlog: Vec::new(),
            postponed: Vec::new(),
            is_pulled,
            matched: Bitmap::EMPTY,
            pending: Bitmap::EMPTY,
            outputs: new_vectors(pass.shape.column_count()),
            pass,
        })
    }

    /// Looks a batch up. [`Self::next`] then gives its results.
    pub fn start(&mut self, columns: &[Vector], row_count: usize) -> Result<()> {
        let Pass { shape, table, drops_null_keys, .. } = &*self.pass;
        let (keys, all, kind) = (shape.probe.keys_of(columns), Bitmap::first(row_count), shape.kind);
        table.set.coding.encode(&keys, &all, &mut self.reader, &mut self.codes[..row_count])?;
        let hits = table.set.test(&self.codes[..row_count]);
        shape.facts.probe_rows.fetch_add(row_count as u64, Relaxed);
        if kind == JoinKind::NotIn(Side::Build) && !(null_rows(&keys) & all).is_empty() {
            shape.facts.probe_has_null_key.store(true, Relaxed);
        }
        self.matched = Bitmap::EMPTY;
        self.pending = match kind.keeps_alone(Side::Probe) {
            true if *drops_null_keys => all - null_rows(&keys),
            true => all,
            false => Bitmap::EMPTY,
        };
        let (pairs, needs_only_bits) = (&mut *self.pairs, table.needs_only_bits(shape));
        if needs_only_bits && !kind.outputs_pairs() {
            self.matched = hits;
            return Ok(());
        }
        pairs.len = hits.list(&mut pairs.probe_rows);
        if !needs_only_bits {
            if pairs.len == row_count {
                pairs.build_rows[..row_count].copy_from_slice(&self.codes[..row_count]);
            } else {
                for (into, &row) in pairs.build_rows.iter_mut().zip(&pairs.probe_rows[..pairs.len]) {
                    *into = self.codes[usize::from(row) % BATCH_ROWS];
                }
            }
            table.rank(&mut pairs.build_rows[..pairs.len]);
        }
        self.has_pairs = true;
        self.pair_limit = (MOST_BATCH_BYTES / widest_pair(&self.pass, columns, &hits)?.max(1)).max(1);
        if table.has_duplicates() {
            let is_settled_by_one =
                !kind.outputs_pairs() && (kind.outputs(Side::Probe) || self.conditions.is_empty());
            self.candidates.start(pairs, &table.starts, if is_settled_by_one { 1 } else { usize::MAX });
        }
        Ok(())
    }

    /// Writes the next rows to `outputs`, and returns how many.
    pub fn next(&mut self, columns: &[Vector], host: &dyn expr::Host) -> Result<Option<usize>> {
        let kind = self.pass.shape.kind;
        loop {
            host.check_stop()?;
            let postponed = self.postponed.pop();
            if let Some((probe_row, build_row)) = postponed {
                let is_open = kind.outputs_pairs() || !self.matched.contains(probe_row.into());
                self.pairs.fill(is_open.then_some((probe_row, build_row)));
            } else if !self.backlog.is_empty() {
                self.pairs
                    .fill(self.backlog.drain(self.backlog.len().saturating_sub(self.pair_limit)..).rev());
            } else if !std::mem::take(&mut self.has_pairs) {
                let settled = if kind.outputs_pairs() { &Bitmap::EMPTY } else { &self.matched };
                self.candidates.deal(settled, &mut self.pairs);
                if self.pairs.len == 0 {
                    return self.put_out_alone(columns, true);
                }
            }
            if self.pairs.len > self.pair_limit {
                self.backlog.extend(self.pairs.iter().rev().take(self.pairs.len - self.pair_limit));
                self.pairs.len = self.pair_limit;
            }
            self.compare_keys(columns)?;
            let is_speculative = self.is_pulled && postponed.is_none();
            match self.apply_conditions(columns, if is_speculative { &NoHost } else { host }) {
                Err(Error::Eval(EvalError::Stopped)) if is_speculative => {
                    self.postponed.extend(self.pairs.iter().rev());
                    continue;
                }
                outcome => outcome?,
            }
            self.note_matches();
            if kind.outputs_pairs() && self.pairs.len > 0 {
                let shape = &self.pass.shape;
                fetch(&self.pass, &shape.outputs, columns, &self.pairs, &mut self.outputs)?;
                return Ok(Some(self.pairs.len));
            }
            if postponed.is_some()
                && kind == JoinKind::Semi(Side::Probe)
                && let Some(row_count) = self.put_out_alone(columns, false)?
            {
                return Ok(Some(row_count));
            }
        }
    }

    /// Drops the pairs whose keys only hash alike.
    fn compare_keys(&mut self, columns: &[Vector]) -> Result<()> {
        let (Pass { shape, table, .. }, pairs) = (&*self.pass, &mut *self.pairs);
        if table.set.is_exact() {
            return Ok(());
        }
        let (mut words, mut are_equal) = ([0; BATCH_ROWS], [true; BATCH_ROWS]);
        for (index, (&probe, &build)) in shape.probe.keys.iter().zip(&shape.build.keys).enumerate() {
            let (key, column) = (&columns[probe], table.column(build));
            column.words.gather(pairs.build_rows(), &mut words, |word| word);
            let rows = pairs.probe_rows().iter().map(|&row| usize::from(row) % BATCH_ROWS);
            let comparisons = are_equal.iter_mut().zip(rows.zip(&words));
            let Some(dictionary) = &column.dictionary else {
                let keys = key.words();
                comparisons.for_each(|(is_equal, (row, &word))| *is_equal &= keys[row] == word);
                continue;
            };
            let entries = dictionary.entries()?;
            for (is_equal, (row, &code)) in comparisons {
                *is_equal &= self.reader.string(index, key, row)? == entries.get(code as usize);
            }
        }
        if !are_equal.iter().fold(true, |all, is_equal| all & is_equal) {
            pairs.retain(|position, _, _| are_equal[position]);
        }
        Ok(())
    }

    fn apply_conditions(&mut self, columns: &[Vector], host: &dyn expr::Host) -> Result<()> {
        let Pass { shape, table, .. } = &*self.pass;
        if self.conditions.is_empty() {
            return Ok(());
        }
        if !shape.kind.outputs(Side::Probe) {
            self.pairs.retain(|_, _, row| !table.marks[row].load(Relaxed));
        }
        if self.pairs.len == 0 {
            return Ok(());
        }
        fetch(&self.pass, &shape.condition_inputs, columns, &self.pairs, &mut self.outputs)?;
        let batch = expr::Batch { columns: &self.outputs, host, scanned_rows: self.pairs.len };
        let mut passed = Bitmap::first(self.pairs.len);
        for condition in &mut self.conditions {
            condition.filter(&batch, &mut passed)?;
        }
        self.pairs.keep(&passed);
        Ok(())
    }

    fn note_matches(&mut self) {
        let Pass { shape, table, .. } = &*self.pass;
        if !shape.kind.outputs(Side::Probe) && self.conditions.is_empty() && table.has_duplicates() {
            // Whoever marks a row goes on to the next with that key, so nobody else has to.
            for (probe_row, build_row) in self.pairs.iter() {
                let mark = &table.marks[build_row as usize];
                if mark.load(Relaxed) {
                    self.matched.insert(probe_row.into());
                } else if !self.matched.contains(probe_row.into()) {
                    mark.store(true, Relaxed);
                }
            }
        } else if shape.kind.keeps_alone(Side::Build) {
            // A store would take the cache line from the other threads even if it changed nothing.
            let marks = self.pairs.build_rows().iter().map(|&row| &table.marks[row as usize]);
            marks.filter(|mark| !mark.load(Relaxed)).for_each(|mark| mark.store(true, Relaxed));
        }
        if shape.kind.keeps_alone(Side::Probe) {
            let mut flags = [0; BATCH_ROWS];
            self.pairs.probe_rows().iter().for_each(|&row| flags[usize::from(row) % BATCH_ROWS] = 1);
            self.matched |= Bitmap::of_flags(&flags);
        }
    }

    /// Puts out the probe rows that go without a partner, as far as they are known.
    fn put_out_alone(&mut self, columns: &[Vector], is_batch_done: bool) -> Result<Option<usize>> {
        let Pass { shape, earlier_matches, is_final, .. } = &*self.pass;
        let decided = if is_batch_done { self.pending } else { self.pending & self.matched };
        if decided.is_empty() {
            return Ok(None);
        }
        self.pending -= decided;
        let mut earlier = Bitmap::EMPTY;
        if let Some(bits) = earlier_matches {
            let first_row = columns[shape.probe.types.len()].words()[0] as usize;
            earlier = decided.filter(|row| {
                let (word, bit) = (&bits[(first_row + row) / 64], 1 << ((first_row + row) % 64));
                (if self.matched.contains(row) { word.fetch_or(bit, Relaxed) } else { word.load(Relaxed) })
                    & bit
                    != 0
            });
        }
        let rows = match shape.kind {
            JoinKind::Semi(_) => (decided & self.matched) - earlier,
            _ if *is_final => decided - self.matched - earlier,
            _ => Bitmap::EMPTY,
        };
        let mut list = [0; BATCH_ROWS];
        let row_count = rows.list(&mut list);
        for &(column, source) in shape.outputs.iter().filter(|_| row_count > 0) {
            match source {
                Source::Probe(from) => gather(&columns[from], &list[..row_count], &mut self.outputs[column])?,
                Source::Build(from) => {
                    self.outputs[column].fill_constant(shape.build.types[from], Value::Null)?
                }
            }
        }
        Ok((row_count > 0).then_some(row_count))
    }
}

/// The most bytes of strings that one pair repeats of those that others have too.
fn widest_pair(pass: &Pass, columns: &[Vector], rows: &Bitmap) -> Result<usize> {
    let Pass { shape, table, .. } = pass;
    let longest =
        |dictionary: Option<&Arc<Dictionary>>| dictionary.map_or(Ok(0), |entries| entries.longest_bytes());
    let outputs = shape.outputs.iter().filter(|_| shape.kind.outputs_pairs());
    let widths = shape.condition_inputs.iter().chain(outputs).map(|&(_, source)| match source {
        Source::Build(from) => longest(table.column(from).dictionary.as_ref()),
        Source::Probe(_) if !table.has_duplicates() => Ok(0),
        Source::Probe(from) if columns[from].form() == Form::Bytes => Ok((*rows - *columns[from].nulls())
            .iter()
            .map(|row| columns[from].bytes(row).len())
            .max()
            .unwrap_or(0)),
        Source::Probe(from) => longest(columns[from].dictionary()),
    });
    Ok(widths.sum::<std::result::Result<usize, _>>()?)
}

fn fetch(
    pass: &Pass,
    sources: &[(usize, Source)],
    columns: &[Vector],
    pairs: &Pairs,
    outputs: &mut [Vector],
) -> Result<()> {
    sources.iter().try_for_each(|&(column, source)| match source {
        Source::Probe(from) => Ok(gather(&columns[from], pairs.probe_rows(), &mut outputs[column])?),
        Source::Build(from) => {
            pass.table.column(from).gather(pairs.build_rows(), pass.shape.keeps_codes, &mut outputs[column])
        }
    })
}

pub struct ProbeSink<'a> {
    pub pass: &'a Arc<Pass>,
    pub sink: &'a dyn Sink,
}

impl ProbeSink<'_> {
    /// Whether a probe row that is of no use to the sink can just be left out.
    fn may_drop_rows(&self) -> bool {
        let shape = &self.pass.shape;
        !shape.kind.keeps_alone(Side::Build) && !shape.conditions.iter().any(Expr::can_fail)
    }
}

impl Sink for ProbeSink<'_> {
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>> {
        let prober = Prober::new(self.pass.clone(), false)?;
        Ok(Box::new(ProbeConsumer { prober, consumer: self.sink.consumer()?, rows_out: 0, surplus: 0 }))
    }

    fn maintain(&self, context: &mut Context<'_>) {
        self.sink.maintain(context);
    }

    fn threshold(&self) -> Option<Expr> {
        let column_count = self.pass.shape.probe.types.len();
        let threshold = self.sink.threshold().filter(|_| self.may_drop_rows())?;
        threshold.columns().iter().all(|&column| column < column_count).then_some(threshold)
    }

    fn preferred_order(&self) -> Option<(usize, bool)> {
        let column_count = self.pass.shape.probe.types.len();
        self.sink.preferred_order().filter(|&(column, _)| self.may_drop_rows() && column < column_count)
    }
}

struct ProbeConsumer<'a> {
    prober: Prober,
    consumer: Box<dyn Consumer + 'a>,
    rows_out: usize,
    /// Rows put out less rows taken, since the last pause.
    surplus: usize,
}

impl Consumer for ProbeConsumer<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, host: &dyn expr::Host) -> Result<()> {
        self.prober.start(columns, row_count)?;
        self.surplus = self.surplus.saturating_sub(row_count);
        while let Some(row_count) = self.prober.next(columns, host)? {
            self.consumer.push(&self.prober.outputs, row_count, host)?;
            (self.rows_out, self.surplus) = (self.rows_out + row_count, self.surplus + row_count);
            if self.surplus >= ROWS_BETWEEN_PAUSES {
                self.surplus = 0;
                host.maintain_sink()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.prober.pass.shape.facts.rows_out.fetch_add(self.rows_out as u64, Relaxed);
        self.consumer.finish()
    }
}
