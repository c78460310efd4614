//! An expression with its buffers, and the control flow that decides which rows each part sees.

use std::cell::Cell;

use super::kernels::{self, Call, ValueSet};
use super::labels::Labels;
use super::memo::Memo;
use super::{Batch, Comparison, Expr, Host, HostCall, Operator, Retry};
use crate::vector::{Bitmap, Collation, EvalError, Form, LogicalType, Vector, push_packed};

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub columns: &'a [Vector],
    /// Stands in for the one column of an expression that is being evaluated on dictionary entries.
    pub entries: Option<&'a Vector>,
    /// The host or, when speculating, where to note the rows that would have needed it.
    pub host: Result<&'a dyn Host, &'a Cell<Bitmap>>,
    pub scanned_rows: usize,
}

impl<'a> Context<'a> {
    pub fn new(batch: &Batch<'a>, undecided: Option<&'a Cell<Bitmap>>) -> Self {
        let host = undecided.map_or(Ok(batch.host), Err);
        Self { columns: batch.columns, entries: None, host, scanned_rows: batch.scanned_rows }
    }

    /// When speculating, leaves the rows NULL.
    fn call_host(
        &self,
        call: HostCall,
        ty: LogicalType,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> Result<(), EvalError> {
        match self.host {
            Ok(host) => host.call(call, args, rows, out)?,
            Err(undecided) => {
                undecided.set(undecided.get() | *rows);
                out.start_values(ty);
                *out.nulls_mut() = *rows;
            }
        }
        Ok(())
    }
}

/// The outcome of a condition. The two sets are disjoint, and within the rows that were tested.
#[derive(Clone, Copy, Default)]
pub(super) struct Truth {
    pub passed: Bitmap,
    pub unknown: Bitmap,
}

impl Truth {
    fn known(passed: Bitmap) -> Self {
        Self { passed, unknown: Bitmap::EMPTY }
    }

    pub fn write(&self, out: &mut Vector) {
        kernels::expand_bits(&self.passed, out.start_words());
        *out.nulls_mut() = self.unknown;
    }
}

pub(super) struct Node {
    pub ty: LogicalType,
    op: Operator,
    args: Vec<Node>,
    pub out: Vector,
    /// One for each argument that must change form, and one more for the host's results.
    scratch: Vec<Vector>,
    /// For `CASE` and its kin, the rows that take each argument as their result.
    choices: Vec<Bitmap>,
    labels: Labels,
    set: Option<ValueSet>,
    memo: Option<Box<Memo>>,
    /// Whether the value is the same for every row, and is yet to be computed.
    invariant: bool,
    /// Whether `out` holds the value for good.
    settled: bool,
}

impl Node {
    pub fn new(expr: &Expr, may_memoize: bool) -> Result<Self, EvalError> {
        let (memo, body) = if may_memoize { Memo::new(expr)? } else { (None, None) };
        let expr = body.as_ref().unwrap_or(expr);
        let args = expr.args.iter().map(|arg| Self::new(arg, may_memoize && memo.is_none()));
        let mut node = Self {
            ty: expr.ty,
            op: expr.op.clone(),
            args: args.collect::<Result<_, _>>()?,
            out: Vector::default(),
            scratch: Vec::new(),
            choices: Vec::new(),
            labels: Labels::new(expr)?,
            set: None,
            memo,
            invariant: !expr.any(&mut |part| {
                matches!(part.op, Operator::Column(_) | Operator::Host { volatile: true, .. })
            }),
            settled: false,
        };
        match &expr.op {
            Operator::Column(_) => {}
            Operator::Constant(value) => {
                node.out.fill_constant(expr.ty, value.as_value())?;
                node.settled = true;
            }
            Operator::In(values) => node.set = Some(ValueSet::new(expr.args[0].ty, values)),
            _ => node.choices = vec![Bitmap::EMPTY; expr.args.len()],
        }
        node.scratch.resize_with(expr.args.len() + usize::from(!expr.args.is_empty()), Vector::default);
        Ok(node)
    }

    pub fn column(&self) -> Option<usize> {
        if let Operator::Column(index) = self.op { Some(index) } else { None }
    }

    pub fn result<'a>(&'a self, context: &Context<'a>) -> &'a Vector {
        match self.column() {
            Some(index) => context.entries.unwrap_or_else(|| &context.columns[index]),
            None => &self.out,
        }
    }

    /// Tests a condition, or runs any other expression and tells which rows are NULL.
    pub fn evaluate(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<Truth, EvalError> {
        if self.ty == LogicalType::Bool {
            return self.test(context, rows);
        }
        self.run(context, rows)?;
        Ok(Truth { passed: Bitmap::EMPTY, unknown: *rows & *self.out.nulls() })
    }

    /// The memo is out of the node meanwhile, so that it can evaluate the node without itself.
    fn through_memo(&mut self, context: &Context<'_>, rows: &Bitmap) -> Option<Result<Truth, EvalError>> {
        let mut memo = self.memo.take()?;
        let truth = memo.evaluate(self, context, rows);
        self.memo = Some(memo);
        Some(truth)
    }

    /// Computes the values of `rows`.
    pub fn run(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        if self.settled || self.column().is_some() {
            return Ok(());
        }
        if rows.is_empty() {
            self.out.start_values(self.ty);
            return Ok(());
        }
        if self.invariant && context.host.is_ok() {
            return self.settle(context);
        }
        if let Some(truth) = self.through_memo(context, rows).transpose()? {
            if self.ty == LogicalType::Bool {
                truth.write(&mut self.out);
            }
            return Ok(());
        }
        match self.op {
            Operator::Case => self.run_case(context, rows),
            Operator::Coalesce => self.run_coalesce(context, rows),
            Operator::NullIf => {
                self.run_args(context, rows)?;
                self.choices[0] = *rows - self.compare(context, Comparison::Equal, [0, 1], rows)?.passed;
                self.merge_choices(context, rows)
            }
            Operator::Extreme(comparison, _) => self.run_extreme(context, comparison, rows),
            Operator::Pack => self.run_pack(context, rows),
            Operator::Call(..) => self.run_call(context, rows),
            Operator::Host { call, .. } => self.run_host(context, call, rows),
            _ => self.test(context, rows).map(|truth| truth.write(&mut self.out)),
        }
    }

    /// Evaluates a condition for `rows`.
    pub fn test(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<Truth, EvalError> {
        if rows.is_empty() {
            return Ok(Truth::default());
        }
        if let Some(result) = self.through_memo(context, rows) {
            return result;
        }
        match self.op {
            Operator::Compare(comparison, _) => {
                self.run_args(context, rows)?;
                self.compare(context, comparison, [0, 1], rows)
            }
            Operator::In(_) | Operator::Like(_) | Operator::Member(_) => {
                self.run_args(context, rows)?;
                let (input, scratch) = (self.args[0].result(context), &mut self.scratch[0]);
                let present = *rows - *input.nulls();
                let passed = match (&self.op, &mut self.set) {
                    (Operator::Like(pattern), _) => {
                        pattern.filter(input.as_bytes(&present, scratch)?, &present)
                    }
                    (Operator::Member(keys), _) => keys.filter(input, &present)?,
                    (_, set) => {
                        set.as_mut().expect("built with the node").filter(input, &present, scratch)?
                    }
                };
                Ok(Truth { passed, unknown: *rows - present })
            }
            Operator::Distinct => {
                self.run_args(context, rows)?;
                let both_null = *self.args[0].result(context).nulls() & *self.args[1].result(context).nulls();
                let equal = self.compare(context, Comparison::Equal, [0, 1], rows)?.passed;
                Ok(Truth::known(*rows - equal - both_null))
            }
            Operator::IsNull => {
                self.run_args(context, rows)?;
                Ok(Truth::known(*rows & *self.args[0].result(context).nulls()))
            }
            Operator::IsTrue => Ok(Truth::known(self.args[0].test(context, rows)?.passed)),
            Operator::Not => {
                let truth = self.args[0].test(context, rows)?;
                Ok(Truth { passed: *rows - truth.passed - truth.unknown, ..truth })
            }
            Operator::And | Operator::Or => self.test_connective(context, rows),
            _ => {
                self.run(context, rows)?;
                let values = self.result(context);
                let present = *rows - *values.nulls();
                Ok(Truth { passed: kernels::nonzero(values.words(), &present), unknown: *rows - present })
            }
        }
    }

    /// Like PostgreSQL, goes on to the next argument after a NULL and stops at one that decides.
    fn test_connective(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<Truth, EvalError> {
        let is_and = matches!(self.op, Operator::And);
        let (mut open, mut unknown) = (*rows, Bitmap::EMPTY);
        for arg in &mut self.args {
            let truth = arg.test(context, &open)?;
            unknown |= truth.unknown;
            open = if is_and { truth.passed | truth.unknown } else { open - truth.passed };
        }
        Ok(Truth { passed: if is_and { open - unknown } else { *rows - open }, unknown: unknown & open })
    }

    fn run_args(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        self.args.iter_mut().try_for_each(|arg| arg.run(context, rows))
    }

    /// Compares two arguments that have been run.
    fn compare(
        &mut self,
        context: &Context<'_>,
        comparison: Comparison,
        positions: [usize; 2],
        rows: &Bitmap,
    ) -> Result<Truth, EvalError> {
        let collation = match &self.op {
            Operator::Compare(_, collation) | Operator::Extreme(_, collation) => collation,
            _ => &Collation::Bytewise,
        };
        let sides = positions.map(|position| self.args[position].result(context));
        let present = *rows - *sides[0].nulls() - *sides[1].nulls();
        let ty = self.args[0].ty;
        let passed = kernels::compare(ty, comparison, collation, sides, &present, &mut self.scratch)?;
        Ok(Truth { passed, unknown: *rows - present })
    }

    fn run_case(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        let mut open = *rows;
        for (arm, choices) in self.args.chunks_mut(2).zip(self.choices.chunks_mut(2)) {
            let taken = if let [condition, _] = arm { condition.test(context, &open)?.passed } else { open };
            arm[arm.len() - 1].run(context, &taken)?;
            choices[arm.len() - 1] = taken;
            open -= taken;
        }
        self.merge_choices(context, rows)
    }

    fn run_coalesce(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        let mut open = *rows;
        for (arg, choice) in self.args.iter_mut().zip(&mut self.choices) {
            arg.run(context, &open)?;
            *choice = open - *arg.result(context).nulls();
            open -= *choice;
        }
        self.merge_choices(context, rows)
    }

    fn run_extreme(
        &mut self,
        context: &Context<'_>,
        comparison: Comparison,
        rows: &Bitmap,
    ) -> Result<(), EvalError> {
        self.run_args(context, rows)?;
        for challenger in 0..self.args.len() {
            let mut won = *rows - *self.args[challenger].result(context).nulls();
            for holder in 0..challenger {
                let contested = won & self.choices[holder];
                let beaten = self.compare(context, comparison, [challenger, holder], &contested)?.passed;
                self.choices[holder] -= beaten;
                won -= contested - beaten;
            }
            self.choices[challenger] = won;
        }
        self.merge_choices(context, rows)
    }

    /// Gives each row the value of the argument chosen for it, or NULL.
    fn merge_choices(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        let parts = || {
            let results = self.args.iter().map(|arg| arg.result(context)).zip(&self.choices);
            results.map(|(from, rows)| (from, *rows - *from.nulls())).filter(|(_, rows)| !rows.is_empty())
        };
        let present = parts().fold(Bitmap::EMPTY, |present, (_, rows)| present | rows);
        let is_merged = if self.ty.is_numeric() {
            kernels::merge_numerics(parts(), &mut self.scratch[0], &mut self.out).is_some()
        } else if self.ty.is_word() {
            let words = self.out.start_words();
            parts().for_each(|(from, rows)| kernels::blend(from.words(), &rows, words));
            true
        } else {
            self.labels.merge(parts(), &mut self.out)?
        };
        if !is_merged {
            self.out.start_bytes();
            parts().try_for_each(|(from, rows)| self.out.copy_rows(from, &rows))?;
        }
        *self.out.nulls_mut() = *rows - present;
        Ok(())
    }

    fn run_pack(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        self.run_args(context, rows)?;
        let args: Vec<_> = self.args.iter().map(|arg| arg.result(context)).collect();
        let mut scratch = Default::default();
        self.out.start_bytes();
        rows.iter().try_for_each(|row| {
            self.out.write_bytes(row, 0, |packed| {
                args.iter().try_for_each(|arg| push_packed(packed, arg.value(row, &mut scratch)?))
            })?
        })
    }

    fn run_call(&mut self, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        self.run_args(context, rows)?;
        let Operator::Call(function, Retry(retry)) = &self.op else { unreachable!() };
        let present = self.args.iter().fold(*rows, |present, arg| present - *arg.result(context).nulls());
        let (answers, scratch) = self.scratch.split_last_mut().expect("a function has arguments");
        let mut args = [self.args[0].result(context); Call::MAX_ARGS];
        let mut types = [self.ty; Call::MAX_ARGS];
        for (position, (arg, scratch)) in self.args.iter().zip(scratch).enumerate() {
            let values = arg.result(context);
            args[position] =
                if values.dictionary().is_some() { values.as_bytes(&present, scratch)? } else { values };
            types[position] = arg.ty;
        }
        let (args, types) = (&args[..self.args.len()], &types[..self.args.len()]);
        let declined =
            kernels::apply(function, &Call { ty: self.ty, types, args, rows: &present }, &mut self.out)?;
        *self.out.nulls_mut() |= *rows - present;
        if declined.is_empty() {
            return Ok(());
        }
        // Where no stored value can be declined, one that is must be damaged.
        context.call_host(retry.ok_or(EvalError::Damaged)?, self.ty, args, &declined, answers)?;
        if self.ty.is_numeric() && self.out.form() != Form::Bytes && !(declined - *answers.nulls()).is_empty()
        {
            answers.copy_rows(&self.out, &(*rows - declined))?;
            std::mem::swap(answers, &mut self.out);
            return Ok(());
        }
        self.out.copy_rows(answers, &declined)
    }

    fn run_host(&mut self, context: &Context<'_>, call: HostCall, rows: &Bitmap) -> Result<(), EvalError> {
        self.run_args(context, rows)?;
        let args: Vec<_> = self.args.iter().map(|arg| arg.result(context)).collect();
        context.call_host(call, self.ty, &args, rows, &mut self.out)?;
        if self.ty.is_numeric() {
            self.out.narrow_numerics(rows);
        }
        Ok(())
    }

    /// Evaluates an invariant expression, now that some row needs it, and keeps the value for all later rows.
    fn settle(&mut self, context: &Context<'_>) -> Result<(), EvalError> {
        self.invariant = false;
        let outcome = self.run(context, &Bitmap::first(1));
        // A trial without the host may stop here, and is then repeated with it.
        self.invariant = true;
        outcome?;
        let value = std::mem::take(&mut self.out);
        self.settled = true;
        self.out.fill_constant(self.ty, value.value(0, &mut Default::default())?)
    }
}
