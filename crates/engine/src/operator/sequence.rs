//! Operators that only pass batches on: LIMIT and UNION ALL.

use std::collections::VecDeque;

use super::{Context, Operator, Sink};
use crate::batch::{Batch, compact, new_vectors};
use crate::error::Result;
use crate::join::JoinFilter;
use crate::vector::Bitmap;

pub struct Limit {
    pub input: Box<dyn Operator>,
    pub used_columns: Vec<usize>,
    pub rows_to_skip: u64,
    pub rows_to_return: u64,
}

impl Operator for Limit {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        while self.rows_to_return > 0 {
            let Some(batch) = self.input.pull(context)? else { break };
            let skipped = self.rows_to_skip.min(batch.row_count as u64) as usize;
            let row_count = self.rows_to_return.min((batch.row_count - skipped) as u64) as usize;
            self.rows_to_skip -= skipped as u64;
            self.rows_to_return -= row_count as u64;
            if skipped == 0 {
                return Ok(Some(Batch { row_count, ..batch }));
            }
            if row_count > 0 {
                let rows = Bitmap::first(skipped + row_count) - Bitmap::first(skipped);
                let mut columns = new_vectors(batch.columns.len());
                for &column in &self.used_columns {
                    compact(&batch.columns[column], &rows, &mut columns[column])?;
                }
                return Ok(Some(Batch { row_count, columns }));
            }
        }
        Ok(None)
    }
}

pub struct Union {
    pub inputs: VecDeque<Box<dyn Operator>>,
}

impl Operator for Union {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        while let Some(input) = self.inputs.front_mut() {
            if let Some(batch) = input.pull(context)? {
                return Ok(Some(batch));
            }
            self.inputs.pop_front();
        }
        Ok(None)
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        self.inputs.drain(..).try_for_each(|mut input| input.drain(context, sink))
    }

    fn restrict(&mut self, filter: &JoinFilter) {
        self.inputs.iter_mut().for_each(|input| input.restrict(filter));
    }
}
