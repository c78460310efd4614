//! The part of a condition that compares columns with constants, in a form that statistics can judge.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use crate::expr::{Comparison, Expr, Operator};
use crate::vector::{LogicalType, Scalar, trim_padding};

pub type Interval = (Bound<Scalar>, Bound<Scalar>);

/// Is true for exactly the rows that the condition is true for, apart from its `Unknown` parts.
pub enum Predicate {
    Within(Within),
    IsNull { column: usize, is_null: bool },
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
    Constant(bool),
    Unknown,
}

/// The column is not NULL and lies in one of the intervals or, if negated, in none. Bytes compare bytewise.
pub struct Within {
    pub column: usize,
    pub ty: LogicalType,
    pub intervals: Vec<Interval>,
    pub is_negated: bool,
}

impl Within {
    /// The values, if each interval holds just one.
    pub fn points(&self) -> Option<Vec<&Scalar>> {
        let point = |interval| match interval {
            &(Included(ref low), Included(ref high)) if low == high => Some(low),
            _ => None,
        };
        self.intervals.iter().map(point).collect()
    }
}

impl Predicate {
    pub fn of(condition: &Expr) -> Self {
        Self::when(condition, true)
    }

    /// For the rows in which the expression is `outcome`, and so not NULL.
    fn when(expression: &Expr, outcome: bool) -> Self {
        let parts = || expression.args.iter().map(|argument| Self::when(argument, outcome)).collect();
        let within = |column: &Expr, intervals, is_negated: bool| match column.as_column() {
            Some(index) if is_comparable(column.ty) || column.ty.is_char() => Self::Within(Within {
                column: index,
                ty: column.ty,
                intervals,
                is_negated: is_negated == outcome,
            }),
            _ => Self::Unknown,
        };
        let point = |value: &Scalar| (Included(value.clone()), Included(value.clone()));
        match (&expression.op, &expression.args[..]) {
            (Operator::Constant(value), _) => Self::Constant(*value == Scalar::Word(outcome.into())),
            (Operator::Column(_), _) => within(expression, vec![point(&Scalar::Word(1))], false),
            (Operator::Not, [argument]) => Self::when(argument, !outcome),
            (Operator::IsTrue, [argument]) if outcome => Self::when(argument, true),
            (Operator::And | Operator::Or, _) if (expression.op == Operator::And) == outcome => {
                Self::And(parts())
            }
            (Operator::And | Operator::Or, _) => Self::Or(parts()),
            (Operator::IsNull, [argument]) => {
                argument.as_column().map_or(Self::Unknown, |column| Self::IsNull { column, is_null: outcome })
            }
            (Operator::In(values), [column]) if column.ty.is_char() => {
                let points = values.iter().map(|value| Some(point(&padded(value, column.ty)?)));
                points.collect::<Option<_>>().map_or(Self::Unknown, |points| within(column, points, false))
            }
            (Operator::Compare(comparison, _), [column, constant]) if column.ty.is_char() => {
                match constant.as_constant().and_then(|value| padded(value, column.ty)) {
                    Some(value) if comparison.is_equality() => {
                        within(column, vec![point(&value)], *comparison == Comparison::NotEqual)
                    }
                    _ => Self::Unknown,
                }
            }
            (Operator::In(values), [column]) => within(column, values.iter().map(point).collect(), false),
            (Operator::Compare(comparison, collation), [column, constant]) => {
                match constant.as_constant().cloned() {
                    Some(Scalar::Null) => Self::Constant(false),
                    Some(value) if comparison.is_equality() || collation.is_bytewise() => {
                        let interval = match comparison {
                            Comparison::Equal | Comparison::NotEqual => point(&value),
                            Comparison::Less => (Unbounded, Excluded(value)),
                            Comparison::LessOrEqual => (Unbounded, Included(value)),
                            Comparison::Greater => (Excluded(value), Unbounded),
                            Comparison::GreaterOrEqual => (Included(value), Unbounded),
                        };
                        within(column, vec![interval], *comparison == Comparison::NotEqual)
                    }
                    _ => Self::Unknown,
                }
            }
            (Operator::Like(pattern), [column]) if !pattern.prefix().is_empty() => {
                let has_prefix = within(column, vec![starting_with(pattern.prefix())], false);
                match (pattern.is_prefix_only(), outcome) {
                    (true, _) => has_prefix,
                    (false, true) => Self::And(vec![has_prefix, Self::Unknown]),
                    (false, false) => Self::Or(vec![has_prefix, Self::Unknown]),
                }
            }
            _ => Self::Unknown,
        }
    }
}

fn is_comparable(ty: LogicalType) -> bool {
    ty.has_bitwise_equality() || ty.is_float() || ty.is_numeric()
}

/// The bytes that a `char(n)` equal to `value` has, if its characters can be counted in any encoding.
fn padded(value: &Scalar, ty: LogicalType) -> Option<Scalar> {
    let (Scalar::Bytes(bytes), LogicalType::Char { length: Some(length) }) = (value, ty) else { return None };
    let mut bytes = Some(trim_padding(bytes)).filter(|bytes| bytes.is_ascii())?.to_vec();
    bytes.resize(bytes.len().max(length.into()), b' ');
    Some(Scalar::Bytes(bytes.into()))
}

fn starting_with(prefix: &[u8]) -> Interval {
    let successor = prefix.iter().rposition(|&byte| byte < u8::MAX).map(|last| {
        let bytes: Arc<[u8]> = prefix[..last].iter().copied().chain([prefix[last] + 1]).collect();
        Excluded(Scalar::Bytes(bytes))
    });
    (Included(Scalar::Bytes(prefix.into())), successor.unwrap_or(Unbounded))
}
