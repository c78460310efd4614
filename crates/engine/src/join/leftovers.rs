//! The build rows that a join puts out without a partner, once every probe row has been seen.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Source;
use super::probe::Pass;
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::operator::{Context, Operator, Sink};
use crate::plan::{JoinKind, Side};
use crate::scheduler::{Task, drain_tasks};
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

    fn split_off_task(&mut self) -> Option<Self> {
        let end = self.rows.end.min(self.rows.start + TASK_ROW_COUNT);
        let rows = std::mem::replace(&mut self.rows.start, end)..end;
        (!rows.is_empty()).then(|| Self { pass: self.pass.clone(), rows })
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
        drain_tasks(context, sink, column_count, &mut |_| Ok(self.split_off_task()), &Self::read)
    }
}

impl Task for Leftovers {
    fn weight(&self) -> usize {
        self.rows.len()
    }
}
