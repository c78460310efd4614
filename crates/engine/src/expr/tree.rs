//! The expression tree.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Function, LikePattern};
use crate::join::KeySet;
use crate::vector::{Collation, LogicalType, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub ty: LogicalType,
    pub op: Operator,
    pub args: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operator {
    /// An index into the batch's columns.
    Column(usize),
    Constant(Scalar),
    /// Two arguments of one type, or integers of any widths. A constant is always the second.
    Compare(Comparison, Collation),
    /// Whether the one argument equals any of these values, none of which is NULL.
    In(Arc<[Scalar]>),
    Like(Arc<LikePattern>),
    /// Whether the one argument may be among the keys of a join. Only the engine itself makes these.
    Member(Arc<KeySet>),
    /// `IS DISTINCT FROM`.
    Distinct,
    IsNull,
    IsTrue,
    Not,
    And,
    Or,
    /// The arguments are pairs of a condition and a result, then the result for all other rows.
    Case,
    Coalesce,
    NullIf,
    /// `GREATEST` or `LEAST`: a later argument wins if it compares so with the best before it.
    Extreme(Comparison, Collation),
    /// The arguments, NULL or not, in the row encoding.
    Pack,
    /// A native function, which is NULL if any argument is.
    Call(Function, Retry),
    /// Something that only PostgreSQL can evaluate. It sees NULL arguments too.
    Host {
        call: HostCall,
        volatile: bool,
    },
}

/// Names an expression that the host can evaluate over the values of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostCall(pub usize);

/// Where the rows go that a function's kernel declines; `None` if it declines none.
#[derive(Clone, Copy, Debug)]
pub struct Retry(pub Option<HostCall>);

/// Equal functions give equal results, whichever copy of the expression the host retries them with.
impl PartialEq for Retry {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    #[inline]
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    /// The comparison that says the same with its arguments swapped.
    pub fn commuted(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }
}

impl Expr {
    pub fn column(index: usize, ty: LogicalType) -> Self {
        Self { ty, op: Operator::Column(index), args: Vec::new() }
    }

    pub fn constant(value: Scalar, ty: LogicalType) -> Self {
        Self { ty, op: Operator::Constant(value), args: Vec::new() }
    }

    pub fn boolean(op: Operator, args: Vec<Self>) -> Self {
        Self { ty: LogicalType::Bool, op, args }
    }

    pub fn pack(args: Vec<Self>) -> Self {
        Self { ty: LogicalType::Binary, op: Operator::Pack, args }
    }

    pub fn compare(comparison: Comparison, collation: Collation, left: Self, right: Self) -> Self {
        if left.as_constant().is_some() {
            Self::boolean(Operator::Compare(comparison.commuted(), collation), vec![right, left])
        } else {
            Self::boolean(Operator::Compare(comparison, collation), vec![left, right])
        }
    }

    /// A call of a function that declines none of the values that its arguments can take.
    pub fn total_call(function: Function, ty: LogicalType, args: Vec<Self>) -> Self {
        Self { ty, op: Operator::Call(function, Retry(None)), args }
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Operator::Column(index) = self.op { Some(index) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Scalar> {
        if let Operator::Constant(value) = &self.op { Some(value) } else { None }
    }

    pub fn as_word(&self) -> Option<i64> {
        if let Operator::Constant(Scalar::Word(word)) = self.op { Some(word) } else { None }
    }

    /// Whether this expression or any part of it passes `test`.
    pub fn any(&self, test: &mut dyn FnMut(&Self) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    /// The columns that it reads, ascending.
    pub fn columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.any(&mut |part| {
            columns.extend(part.as_column());
            false
        });
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// A copy with each column replaced by what `replace` makes of its index and type.
    pub fn substitute(&self, replace: &mut dyn FnMut(usize, LogicalType) -> Self) -> Self {
        match self.op {
            Operator::Column(index) => replace(index, self.ty),
            _ => Self {
                ty: self.ty,
                op: self.op.clone(),
                args: self.args.iter().map(|arg| arg.substitute(replace)).collect(),
            },
        }
    }

    /// Whether ordinary rows go to the host, so that more threads gain little.
    pub fn needs_host(&self) -> bool {
        self.any(&mut |part| match part.op {
            Operator::Host { volatile, .. } => volatile || !part.columns().is_empty(),
            _ => false,
        })
    }

    /// Whether it must be evaluated exactly once for each row.
    pub fn is_volatile(&self) -> bool {
        self.any(&mut |part| matches!(part.op, Operator::Host { volatile: true, .. }))
    }

    /// Whether some row might reach the host, and so raise an error. If not, it may be evaluated for any row.
    pub fn can_fail(&self) -> bool {
        self.can_fail_within(&|_| None)
    }
}
