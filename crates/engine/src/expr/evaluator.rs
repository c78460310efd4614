//! The evaluator's interface.

use std::cell::Cell;

use super::node::{Context, Node};
use super::{Expr, HostCall};
use crate::vector::{Bitmap, EvalError, Form, Vector};

/// PostgreSQL, as far as expressions need it.
pub trait Host {
    /// Evaluates `call` for `rows` in ascending order, starting `out` and setting those rows of it.
    ///
    /// An SQL error does not return: it unwinds the backend thread, on which the work must be done.
    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> Result<(), EvalError>;

    /// Called between batches, since one task of costly expressions can outlast a user's patience.
    fn check_stop(&self) -> Result<(), EvalError> {
        Ok(())
    }

    /// Lets the sink of the running pipeline spill, in the middle of a task that gives it much to hold.
    fn maintain_sink(&self) -> Result<(), EvalError> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// Those that the expression reads must be filled in for the selected rows.
    pub columns: &'a [Vector],
    pub host: &'a dyn Host,
    /// How many stored rows the batch was drawn from. Set against the number selected, it tells whether
    /// evaluating a whole dictionary will pay.
    pub scanned_rows: usize,
}

/// One thread's means to evaluate one expression: its buffers, and its results for the current dictionaries.
pub struct Evaluator {
    root: Node,
    /// The result as payloads, while the root has it in the form `Wide`.
    payloads: Vector,
}

impl Evaluator {
    pub fn new(expr: &Expr) -> Result<Self, EvalError> {
        Ok(Self { root: Node::new(expr, true)?, payloads: Vector::default() })
    }

    /// The values of `rows`, each at its own position.
    pub fn evaluate<'a>(&'a mut self, batch: &Batch<'a>, rows: &Bitmap) -> Result<&'a Vector, EvalError> {
        if let Form::Wide { .. } = self.evaluate_wide(batch, rows)?.form() {
            self.root.out.as_bytes(rows, &mut self.payloads)?;
        }
        Ok(self.result(batch.columns))
    }

    /// As [`Self::evaluate`], for a caller that knows the form `Wide`.
    pub fn evaluate_wide<'a>(
        &'a mut self,
        batch: &Batch<'a>,
        rows: &Bitmap,
    ) -> Result<&'a Vector, EvalError> {
        self.root.run(&Context::new(batch, None), rows)?;
        Ok(self.root.column().map_or(&self.root.out, |index| &batch.columns[index]))
    }

    /// What [`Self::evaluate`] last returned.
    pub fn result<'a>(&'a self, columns: &'a [Vector]) -> &'a Vector {
        match (self.root.column(), self.root.out.form()) {
            (Some(index), _) => &columns[index],
            (None, Form::Wide { .. }) => &self.payloads,
            (None, _) => &self.root.out,
        }
    }

    /// Keeps the rows for which the expression is true.
    pub fn filter(&mut self, batch: &Batch<'_>, rows: &mut Bitmap) -> Result<(), EvalError> {
        *rows = self.root.test(&Context::new(batch, None), rows)?.passed;
        Ok(())
    }

    /// As [`Self::filter`], but without calling the host, so it may run ahead of what the query will fetch.
    /// Rows that would need the host are kept, and returned for the caller to recheck.
    pub fn filter_speculatively(
        &mut self,
        batch: &Batch<'_>,
        rows: &mut Bitmap,
    ) -> Result<Bitmap, EvalError> {
        let undecided = Cell::default();
        *rows = self.root.test(&Context::new(batch, Some(&undecided)), rows)?.passed | undecided.get();
        Ok(undecided.get())
    }
}

impl Expr {
    /// The value of an expression that reads no column, unless it needs the host.
    pub fn fold(&self) -> Option<crate::vector::Scalar> {
        let undecided = Cell::default();
        let context = Context { columns: &[], entries: None, host: Err(&undecided), scanned_rows: 1 };
        let mut root = Node::new(self, false).ok()?;
        root.run(&context, &Bitmap::first(1)).ok()?;
        undecided.get().is_empty().then_some(root.out.value(0, &mut Default::default()).ok()?.into())
    }
}
