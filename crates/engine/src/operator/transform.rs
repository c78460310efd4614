//! Filters and projections that no scan or aggregation could take in.

use super::{Consumer, Context, Operator, Sink};
use crate::batch::{Batch, compact, new_vectors};
use crate::error::{Error, Result};
use crate::expr::{self, Evaluator, Expr};
use crate::join::JoinFilter;
use crate::scheduler::NoHost;
use crate::vector::{Bitmap, EvalError, Vector};

pub struct Step {
    pub conditions: Vec<Expr>,
    /// `None` for a column that nothing uses.
    pub outputs: Vec<Option<Expr>>,
}

pub struct Transform {
    input: Box<dyn Operator>,
    step: Step,
    evaluators: Option<Evaluators>,
    /// A pulled batch that needs the host, and its next row.
    pending: Option<(Batch, usize)>,
}

impl Transform {
    pub fn new(input: Box<dyn Operator>, step: Step) -> Self {
        Self { input, step, evaluators: None, pending: None }
    }
}

impl Operator for Transform {
    /// Where the host is needed, it could raise an error or have an effect, so rows then go one at a time.
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        let evaluators = match &mut self.evaluators {
            Some(evaluators) => evaluators,
            empty => empty.insert(Evaluators::new(&self.step)?),
        };
        let mut columns = new_vectors(self.step.outputs.len());
        loop {
            let mut row_count = 0;
            if let Some((batch, row)) = self.pending.as_mut().filter(|(batch, row)| *row < batch.row_count) {
                // The host is often needed just once, for a value that all rows share.
                let rest = Bitmap::first(batch.row_count) - Bitmap::first(*row);
                if *row == 1
                    && let Some(count) = evaluators.apply_without_host(&batch.columns, rest, &mut columns)?
                {
                    (row_count, *row) = (count, batch.row_count);
                } else {
                    *row += 1;
                    row_count = evaluators.apply(
                        &batch.columns,
                        rest & Bitmap::first(*row),
                        context.host,
                        &mut columns,
                    )?;
                }
            } else {
                let Some(batch) = self.input.pull(context)? else { return Ok(None) };
                match evaluators.apply_without_host(
                    &batch.columns,
                    Bitmap::first(batch.row_count),
                    &mut columns,
                )? {
                    Some(count) => row_count = count,
                    None => self.pending = Some((batch, 0)),
                }
            }
            if row_count > 0 {
                return Ok(Some(Batch { row_count, columns }));
            }
        }
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        self.input.drain(context, &TransformSink { step: &self.step, sink })
    }

    fn restrict(&mut self, filter: &JoinFilter) {
        let Step { conditions, outputs } = &self.step;
        let expressions = conditions.iter().chain(outputs.iter().flatten());
        if let Some(filter) = filter.below(&|column| outputs[column].clone(), expressions) {
            self.input.restrict(&filter);
        }
    }
}

struct Evaluators {
    conditions: Vec<Evaluator>,
    outputs: Vec<(usize, Evaluator)>,
}

impl Evaluators {
    fn new(step: &Step) -> Result<Self> {
        let outputs =
            step.outputs.iter().enumerate().filter_map(|(index, output)| Some((index, output.as_ref()?)));
        Ok(Self {
            conditions: step
                .conditions
                .iter()
                .map(|condition| Ok(Evaluator::new(condition)?))
                .collect::<Result<_>>()?,
            outputs: outputs
                .map(|(index, output)| Ok((index, Evaluator::new(output)?)))
                .collect::<Result<_>>()?,
        })
    }

    /// `None` if the host is needed.
    fn apply_without_host(
        &mut self,
        columns: &[Vector],
        rows: Bitmap,
        outputs: &mut [Vector],
    ) -> Result<Option<usize>> {
        match self.apply(columns, rows, &NoHost, outputs) {
            Err(Error::Eval(EvalError::Stopped)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Returns how many rows it wrote to `outputs`.
    fn apply(
        &mut self,
        columns: &[Vector],
        mut rows: Bitmap,
        host: &dyn expr::Host,
        outputs: &mut [Vector],
    ) -> Result<usize> {
        let batch = expr::Batch { columns, host, scanned_rows: rows.count() };
        for condition in &mut self.conditions {
            condition.filter(&batch, &mut rows)?;
            if rows.is_empty() {
                return Ok(0);
            }
        }
        for (index, evaluator) in &mut self.outputs {
            compact(evaluator.evaluate(&batch, &rows)?, &rows, &mut outputs[*index])?;
        }
        Ok(rows.count())
    }
}

struct TransformSink<'a> {
    step: &'a Step,
    sink: &'a dyn Sink,
}

impl Sink for TransformSink<'_> {
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>> {
        Ok(Box::new(TransformConsumer {
            evaluators: Evaluators::new(self.step)?,
            outputs: new_vectors(self.step.outputs.len()),
            consumer: self.sink.consumer()?,
        }))
    }

    fn maintain(&self, context: &mut Context<'_>) {
        self.sink.maintain(context);
    }

    fn threshold(&self) -> Option<Expr> {
        let Step { conditions, outputs } = self.step;
        if conditions.iter().chain(outputs.iter().flatten()).any(Expr::can_fail) {
            return None;
        }
        let threshold = self.sink.threshold()?;
        Some(
            threshold.substitute(&mut |column, _| outputs[column].clone().expect("the sink uses the column")),
        )
    }

    fn preferred_order(&self) -> Option<(usize, bool)> {
        let (column, is_descending) = self.sink.preferred_order()?;
        Some((self.step.outputs[column].as_ref()?.as_column()?, is_descending))
    }
}

struct TransformConsumer<'a> {
    evaluators: Evaluators,
    outputs: Vec<Vector>,
    consumer: Box<dyn Consumer + 'a>,
}

impl Consumer for TransformConsumer<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, host: &dyn expr::Host) -> Result<()> {
        match self.evaluators.apply(columns, Bitmap::first(row_count), host, &mut self.outputs)? {
            0 => Ok(()),
            row_count => self.consumer.push(&self.outputs, row_count, host),
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.consumer.finish()
    }
}
