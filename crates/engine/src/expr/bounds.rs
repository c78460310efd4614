//! What can be told of an expression from the ranges of its columns.

use super::{Expr, Field, Function, Operator, Retry, TextFunction, TimeFunction};
use crate::vector::{LogicalType, Scalar};

/// The least and greatest word of a column with an ordered word type, where they are known.
pub type ColumnBounds<'a> = &'a dyn Fn(usize) -> Option<(i64, i64)>;

impl Expr {
    /// A range that holds every word other than NULL that the expression yields.
    pub fn bounds(&self, columns: ColumnBounds<'_>) -> (i64, i64) {
        let (least, greatest) = self.ty.word_range();
        let clamp = |bound: i128| bound.clamp(least.into(), greatest.into()) as i64;
        let known = match &self.op {
            _ if !self.ty.is_ordered_word() => None,
            Operator::Column(index) => columns(*index),
            Operator::Constant(Scalar::Word(word)) => Some((*word, *word)),
            Operator::Case => union(self.args.iter().skip(1).step_by(2).chain(self.args.last()), columns),
            Operator::Coalesce | Operator::Extreme(..) => union(self.args.iter(), columns),
            Operator::NullIf => Some(self.args[0].bounds(columns)),
            Operator::Call(Function::ToKey, _) => self.args[0].field_bounds(),
            Operator::Call(Function::Text(TextFunction::Length | TextFunction::Position, _), _) => {
                Some((0, 1 << 30))
            }
            Operator::Call(function, _) => {
                self.exact_range(function, columns).map(|(low, high)| (clamp(low), clamp(high)))
            }
            _ => None,
        };
        known.unwrap_or((least, greatest))
    }

    /// [`Self::can_fail`] for rows whose columns keep to the given bounds.
    pub fn can_fail_within(&self, columns: ColumnBounds<'_>) -> bool {
        self.any(&mut |part| match &part.op {
            Operator::Host { .. } => true,
            Operator::Call(function, Retry(Some(_))) => {
                let (least, greatest) = part.ty.word_range();
                let range = part.exact_range(function, columns);
                !range.is_some_and(|(low, high)| low >= least.into() && high <= greatest.into())
            }
            _ => false,
        })
    }

    /// The range of an integer function's results were there no overflow, unless it may divide by zero.
    fn exact_range(&self, function: &Function, columns: ColumnBounds<'_>) -> Option<(i128, i128)> {
        if !self.ty.is_integer() || !self.args.iter().all(|arg| arg.ty.is_integer()) {
            return None;
        }
        let mut ranges = self.args.iter().map(|arg| arg.bounds(columns)).map(|(a, b)| (a.into(), b.into()));
        let (low, high): (i128, i128) = ranges.next()?;
        let corners = |(other_low, other_high), combine: fn(i128, i128) -> i128| {
            let corners = [(low, other_low), (low, other_high), (high, other_low), (high, other_high)];
            let results = corners.map(|(left, right)| combine(left, right));
            results.into_iter().min().zip(results.into_iter().max())
        };
        let excludes_zero = |(low, high): (i128, i128)| low > 0 || high < 0;
        match (function, ranges.next()) {
            (Function::Cast, None) => Some((low, high)),
            (Function::Negate, None) => Some((-high, -low)),
            (Function::Abs, None) => Some((0, high.max(-low))),
            (Function::Add, Some(other)) => corners(other, |left, right| left + right),
            (Function::Subtract, Some(other)) => corners(other, |left, right| left - right),
            (Function::Multiply, Some(other)) => corners(other, |left, right| left * right),
            (Function::Divide, Some(other)) if excludes_zero(other) => {
                corners(other, |left, right| left / right)
            }
            (Function::Modulo, Some(other)) if excludes_zero(other) => {
                let limit = other.1.max(-other.0) - 1;
                Some((low.clamp(-limit, 0), high.clamp(0, limit)))
            }
            _ => None,
        }
    }

    /// The range of a cyclic field that is extracted from a point in time.
    fn field_bounds(&self) -> Option<(i64, i64)> {
        let Operator::Call(Function::Time(TimeFunction::Extract(field), _), _) = self.op else { return None };
        if !self.ty.is_numeric() || self.args[0].ty == LogicalType::Interval {
            return None;
        }
        Some(match field {
            Field::Minute => (0, 59),
            Field::Hour => (0, 24),
            Field::Day => (1, 31),
            Field::Week => (1, 53),
            Field::Month => (1, 12),
            Field::Quarter => (1, 4),
            Field::DayOfWeek | Field::IsoDayOfWeek => (0, 7),
            Field::DayOfYear => (1, 366),
            _ => return None,
        })
    }
}

fn union<'a>(parts: impl Iterator<Item = &'a Expr>, columns: ColumnBounds<'_>) -> Option<(i64, i64)> {
    parts
        .filter(|part| part.as_constant() != Some(&Scalar::Null))
        .map(|part| part.bounds(columns))
        .reduce(|left, right| (left.0.min(right.0), left.1.max(right.1)))
}
