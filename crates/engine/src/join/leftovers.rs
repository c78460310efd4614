//! The build rows that a join puts out without a partner, once every probe row has been seen.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Source;
use super::probe::Pass;
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::expr;
use crate::operator::{Consumer, Context, Operator, Sink};
use crate::plan::{JoinKind, Side};
use crate::scheduler::{self, Feeder, Task, Worker};
use crate::vector::{BATCH_ROWS, Value, Vector};

const TASK_ROW_COUNT: usize = 32 * BATCH_ROWS;

pub struct Leftovers {
    pass: Arc<Pass>,
    rows: Range<usize>,
}

impl Leftovers {
    pub fn new(pass: Arc<Pass>) -> Self {
        let (table, facts) = (&pass.table, &pass.shape.facts);
        let row_count = match pass.shape.kind {
            JoinKind::NotIn(Side::Build) if facts.probe_has_null_key.load(Relaxed) => 0,
            JoinKind::NotIn(Side::Build) if facts.has_probe_rows() => table.keyed_row_count,
            _ => table.marks.len(),
        };
        Self { pass, rows: 0..row_count }
    }

    /// Writes the next rows, and returns how many.
    fn read(&mut self, outputs: &mut [Vector]) -> Result<Option<usize>> {
        let Pass { shape, table, .. } = &*self.pass;
        let wanted_mark = matches!(shape.kind, JoinKind::Semi(_));
        let (mut rows, mut len) = ([0; BATCH_ROWS], 0);
        while len < BATCH_ROWS
            && let Some(row) = self.rows.next()
        {
            rows[len] = row as u32;
            len += usize::from(table.marks[row].load(Relaxed) == wanted_mark);
        }
        for &(column, source) in shape.outputs.iter().filter(|_| len > 0) {
            match source {
                Source::Probe(from) => outputs[column].fill_constant(shape.probe.types[from], Value::Null)?,
                Source::Build(from) => {
                    table.column(from).gather(&rows[..len], shape.keeps_codes, &mut outputs[column])?
                }
            }
        }
        shape.facts.rows_out.fetch_add(len as u64, Relaxed);
        Ok((len > 0).then_some(len))
    }
}

impl Operator for Leftovers {
    fn pull(&mut self, _: &mut Context<'_>) -> Result<Option<Batch>> {
        let mut columns = new_vectors(self.pass.shape.column_count());
        Ok(self.read(&mut columns)?.map(|row_count| Batch { row_count, columns }))
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let column_count = self.pass.shape.column_count();
        let new_worker =
            || Ok(LeftoverWorker { vectors: new_vectors(column_count), consumer: sink.consumer()? });
        scheduler::run(context, &mut LeftoverFeeder { rest: self, sink }, &new_worker)
    }
}

impl Task for Leftovers {
    fn weight(&self) -> usize {
        self.rows.len()
    }
}

struct LeftoverFeeder<'a> {
    rest: &'a mut Leftovers,
    sink: &'a dyn Sink,
}

impl Feeder<Leftovers> for LeftoverFeeder<'_> {
    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<Leftovers>> {
        self.sink.maintain(context);
        let Leftovers { pass, rows } = self.rest;
        let end = rows.end.min(rows.start + TASK_ROW_COUNT);
        let rows = std::mem::replace(&mut rows.start, end)..end;
        Ok((!rows.is_empty()).then(|| Leftovers { pass: pass.clone(), rows }))
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self.sink)
    }
}

struct LeftoverWorker<'a> {
    vectors: Vec<Vector>,
    consumer: Box<dyn Consumer + 'a>,
}

impl Worker<Leftovers> for LeftoverWorker<'_> {
    fn work(&mut self, mut task: Leftovers, host: &dyn expr::Host) -> Result<Option<Leftovers>> {
        while let Some(row_count) = task.read(&mut self.vectors)? {
            host.check_stop()?;
            self.consumer.push(&self.vectors, row_count, host)?;
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<()> {
        self.consumer.finish()
    }
}
