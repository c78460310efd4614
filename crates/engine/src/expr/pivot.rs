//! Lets a costly function of a date or a small number be evaluated once per value, as if on a dictionary.
//!
//! The *pivot* is the part of an expression on which all the rest depends. While its words stay within a
//! narrow window, a word's distance from the window's start serves as its code.

use super::node::{Context, Node};
use super::{Expr, Function, Operator, TimeFunction};
use crate::vector::{BATCH_ROWS, Bitmap, EvalError, Form, LogicalType, Vector};

/// Some 45 years of dates, whose results still fit the second-level cache.
pub(super) const WINDOW_SIZE: usize = 16_384;

pub(super) struct Pivot {
    pub node: Node,
    pub window: Window,
    pub codes: [u32; BATCH_ROWS],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Window {
    first: i64,
    form: Form,
}

impl Pivot {
    /// The pivot of `expr`, and `expr` with column 0 in its place.
    pub fn split(expr: &Expr) -> Option<(&Expr, Expr)> {
        // Each of these evaluates its arguments for every row.
        use Operator::{Call, Compare, Host, In, Like, Not};
        if expr.columns().is_empty()
            || !matches!(
                expr.op,
                Call(..) | Host { volatile: false, .. } | Compare(..) | In(_) | Like(_) | Not
            )
        {
            return None;
        }
        let mut variable = expr.args.iter().enumerate().filter(|(_, arg)| arg.as_constant().is_none());
        let (position, arg) = variable.next().filter(|_| variable.next().is_none())?;
        let (pivot, replacement) =
            Self::split(arg).or_else(|| is_costly(expr, arg.ty).then(|| (arg, Expr::column(0, arg.ty))))?;
        let mut replacement = Some(replacement);
        let args =
            expr.args.iter().enumerate().map(|(index, arg)| {
                replacement.take_if(|_| index == position).unwrap_or_else(|| arg.clone())
            });
        Some((pivot, Expr { ty: expr.ty, op: expr.op.clone(), args: args.collect() }))
    }

    pub fn new(expr: &Expr) -> Result<Self, EvalError> {
        let window = Window { first: 0, form: Form::Bytes };
        Ok(Self { node: Node::new(expr, true)?, window, codes: [0; BATCH_ROWS] })
    }

    /// Computes the codes of `rows`, for which the pivot has been run, moving the window if need be.
    /// Returns `false` if they are spread too widely.
    pub fn encode(&mut self, context: &Context<'_>, rows: &Bitmap) -> bool {
        let values = self.node.result(context);
        let present = *rows - *values.nulls();
        if present.is_empty() || !matches!(values.form(), Form::Words | Form::Decimal { .. }) {
            return false;
        }
        let words = values.words();
        let (low, high) = present.bounds_of(words);
        let size = WINDOW_SIZE as i64;
        if values.form() != self.window.form
            || low < self.window.first
            || high.abs_diff(self.window.first) >= size as u64
        {
            let Some(first) =
                low.midpoint(high).checked_sub(size / 2).filter(|_| high.abs_diff(low) < size as u64 / 2)
            else {
                return false;
            };
            self.window = Window { first, form: values.form() };
        }
        let first = self.window.first;
        self.codes.iter_mut().zip(words).for_each(|(code, word)| *code = word.wrapping_sub(first) as u32);
        true
    }
}

impl Window {
    /// Starts `out` with the values that `codes` stand for.
    pub fn decode(self, codes: &[u32], out: &mut Vector) {
        let words = if let Form::Decimal { scale } = self.form {
            out.start_decimal(scale)
        } else {
            out.start_words()
        };
        words.iter_mut().zip(codes).for_each(|(word, &code)| *word = self.first + i64::from(code));
    }
}

/// Whether the top of `expr` works row by row, on an argument of a type that often has few values.
fn is_costly(expr: &Expr, arg: LogicalType) -> bool {
    (arg.is_integer() || arg.is_numeric() || arg == LogicalType::Date)
        && match &expr.op {
            Operator::Host { .. } => true,
            Operator::Call(Function::Time(function, zone), _) => {
                zone.is_some()
                    || matches!(function, TimeFunction::Add | TimeFunction::Subtract)
                        && expr.ty == LogicalType::Timestamp
            }
            Operator::Call(Function::Modulo | Function::Sqrt | Function::Square { .. }, _) => {
                expr.ty.is_numeric()
            }
            Operator::Call(..) => !expr.ty.is_word() && !expr.ty.is_numeric(),
            _ => false,
        }
}
