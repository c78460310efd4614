//! The computing side of a scan: evaluates a morsel's remaining conditions and hands on the rows that pass.

use super::ScanPlan;
use super::morsel::{Column, Group, Morsel, Step};
use super::reader::{Batcher, ColumnReader, Selection};
use crate::batch::{keep_passed, new_vectors};
use crate::error::Result;
use crate::expr::{self, Evaluator};
use crate::operator::{Consumer, Sink};
use crate::scheduler::Worker;
use crate::vector::{Bitmap, Value, Vector};

pub struct ScanWorker<'a> {
    plan: &'a ScanPlan,
    /// Made when first needed, since most conditions never get this far.
    evaluators: Vec<Option<Evaluator>>,
    vectors: Vec<Vector>,
    sink: Option<&'a dyn Sink>,
    /// `None` in a pulled scan, whose morsels go back filtered, and whose conditions must not call the host.
    consumer: Option<Box<dyn Consumer + 'a>>,
}

impl<'a> ScanWorker<'a> {
    pub fn new(plan: &'a ScanPlan, sink: Option<&'a dyn Sink>) -> Result<Self> {
        let consumer = sink.map(Sink::consumer).transpose()?;
        let evaluators = plan.conditions.iter().map(|_| None).collect();
        Ok(Self { plan, evaluators, vectors: new_vectors(plan.types.len() + 1), sink, consumer })
    }

    /// Drops the rows of a foreign morsel that a top-N has no use for by now, which spares their other columns.
    fn apply_threshold(&mut self, morsel: &mut Morsel, host: &dyn expr::Host) -> Result<()> {
        let is_foreign = matches!(morsel.columns.first(), Some(Column::Foreign(_)));
        let sink = self.sink.filter(|_| is_foreign && self.plan.may_skip_rows());
        let Some(threshold) = sink.and_then(Sink::threshold) else { return Ok(()) };
        let (mut evaluator, columns) = (Evaluator::new(&threshold)?, threshold.columns());
        for &column in &columns {
            if let Column::Foreign(decoder) = &mut morsel.columns[column] {
                decoder.get_mut().expect_rereading();
            }
        }
        let test = |columns: &[Vector], row_count, passed: &mut Bitmap| {
            Ok(evaluator.filter(&expr::Batch { columns, host, scanned_rows: row_count }, passed)?)
        };
        keep_rows(self.plan, morsel, &columns, &mut self.vectors, |_| true, test)
    }

    fn filter(&mut self, morsel: &mut Morsel, step: &Step, host: &dyn expr::Host) -> Result<()> {
        let condition = &self.plan.conditions[step.condition];
        let evaluator = match &mut self.evaluators[step.condition] {
            Some(evaluator) => evaluator,
            empty => empty.insert(Evaluator::new(&condition.expression)?),
        };
        let (is_drained, mut tested_count, mut passed_count) = (self.consumer.is_some(), 0, 0);
        let test = |columns: &[Vector], row_count, passed: &mut Bitmap| {
            host.check_stop()?;
            let batch = expr::Batch { columns, host, scanned_rows: row_count };
            if is_drained {
                evaluator.filter(&batch, passed)?;
            } else {
                evaluator.filter_speculatively(&batch, passed)?;
            }
            (tested_count, passed_count) = (tested_count + row_count, passed_count + passed.count());
            Ok(())
        };
        keep_rows(
            self.plan,
            morsel,
            &condition.columns,
            &mut self.vectors,
            |group| step.applies_to(group),
            test,
        )?;
        if let Some(filter) = self.plan.filters.iter().find(|filter| filter.condition == step.condition) {
            filter.record(tested_count, passed_count);
        }
        Ok(())
    }

    /// Returns how many rows it handed on.
    fn emit(&mut self, morsel: &mut Morsel, host: &dyn expr::Host) -> Result<usize> {
        let (plan, Some(consumer)) = (self.plan, &mut self.consumer) else {
            unreachable!("the scan is drained")
        };
        let locator = plan.types.len();
        let mut columns = plan.outputs.clone();
        if morsel.is_stripe {
            for &column in &plan.deferred {
                self.vectors[column].fill_constant(plan.types[column], Value::Null)?;
            }
        } else if !plan.deferred.is_empty() {
            columns.extend(&plan.deferred);
            self.vectors[locator].start_words().fill(-1);
        }
        morsel.open(&columns)?;
        let mut readers = plan.readers(&morsel.columns, &columns);
        let (mut batcher, mut total) = (Batcher::default(), 0);
        while let Some(row_count) = batcher.advance(&morsel.groups, |_| true) {
            host.check_stop()?;
            let selection = Selection { groups: &morsel.groups, spans: &batcher.spans };
            read(&mut readers, selection, &mut self.vectors)?;
            if morsel.is_stripe && !plan.deferred.is_empty() {
                let locators = selection.positions().map(|position| (morsel.serial << 32 | position) as i64);
                self.vectors[locator]
                    .start_words()
                    .iter_mut()
                    .zip(locators)
                    .for_each(|(into, word)| *into = word);
            }
            consumer.push(&self.vectors, row_count, host)?;
            total += row_count;
        }
        Ok(total)
    }
}

/// Decodes `columns` of the wanted groups, a batch at a time, and keeps the rows that `test` leaves set.
fn keep_rows(
    plan: &ScanPlan,
    morsel: &mut Morsel,
    columns: &[usize],
    vectors: &mut [Vector],
    is_wanted: impl Fn(&Group) -> bool,
    mut test: impl FnMut(&[Vector], usize, &mut Bitmap) -> Result<()>,
) -> Result<()> {
    morsel.open(columns)?;
    let (mut readers, mut batcher) = (plan.readers(&morsel.columns, columns), Batcher::default());
    while let Some(row_count) = batcher.advance(&morsel.groups, &is_wanted) {
        read(&mut readers, Selection { groups: &morsel.groups, spans: &batcher.spans }, vectors)?;
        let mut passed = Bitmap::first(row_count);
        test(vectors, row_count, &mut passed)?;
        for span in &batcher.spans {
            keep_passed(&mut morsel.groups[span.group].selection[span.vector], span.position, &passed);
        }
    }
    morsel.groups.retain(Group::is_live);
    Ok(())
}

pub fn read(
    readers: &mut [(usize, ColumnReader<'_>)],
    selection: Selection<'_>,
    into: &mut [Vector],
) -> Result<()> {
    readers.iter_mut().try_for_each(|(column, reader)| reader.read(selection, &mut into[*column]))
}

impl Worker<Morsel> for ScanWorker<'_> {
    fn work(&mut self, mut morsel: Morsel, host: &dyn expr::Host) -> Result<Option<Morsel>> {
        if let Some(correction) = morsel.correction.take() {
            correction.apply(&mut morsel, &self.plan.types)?;
        }
        if let Some(consumer) = &mut self.consumer {
            morsel.summaries.drain(..).try_for_each(|summary| consumer.absorb(&summary))?;
        }
        for (packed, step) in std::mem::take(&mut morsel.packed_steps) {
            morsel.filter_packed(&packed, &step)?;
        }
        self.apply_threshold(&mut morsel, host)?;
        while let Some(step) = morsel.steps.pop_front().filter(|_| !morsel.groups.is_empty()) {
            self.filter(&mut morsel, &step, host)?;
            if !morsel.is_loaded {
                return Ok(Some(morsel));
            }
        }
        if self.consumer.is_some() && !morsel.groups.is_empty() {
            morsel.output_row_count = Some(self.emit(&mut morsel, host)?);
            morsel.columns.clear();
        }
        Ok(Some(morsel))
    }

    fn finish(&mut self) -> Result<()> {
        self.consumer.as_mut().map_or(Ok(()), |consumer| consumer.finish())
    }
}
