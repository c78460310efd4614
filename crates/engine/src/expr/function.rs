//! The functions that have kernels.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::{Comparison, Encoding, Regex, Replacement, TimeZone};

/// Where a function serves several types, those of the result and the arguments choose the kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    /// The arithmetic operators take integers of any widths, or floats or numerics of the result's type.
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Negate,
    Abs,
    Sign,
    Ceil,
    Floor,
    /// To this many decimal places. With a float argument, a `numeric` result is that of its cast; so too
    /// for `Rescale`.
    Round(u8),
    Truncate(u8),
    Sqrt,
    Power,
    /// `power(numeric, 2)`, whose scale shrinks as the result grows from PostgreSQL 16 on.
    Square {
        scale_follows_size: bool,
    },
    Ln,
    Log10,
    Exp,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    /// Between the number types and `boolean`, from integers to text, and from text to integers.
    Cast,
    /// Coercion to `numeric(precision, scale)`.
    Rescale {
        precision: u8,
        scale: u8,
    },
    /// See [`super::Expr::key`].
    ToKey,
    FromKey,
    /// Two words as 16 bytes, for an aggregate of two arguments.
    Pair,
    /// The position of an enum's word among these, which are sorted by word.
    Rank(Arc<[(i64, i64)]>),
    Time(TimeFunction, Option<Shared<TimeZone>>),
    Text(TextFunction, Encoding),
}

/// A `timestamptz` among the arguments or as the result is local to the call's time zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeFunction {
    /// Between dates, times and timestamps.
    Cast,
    /// Of a date or timestamp with a value of a later one of the types date, timestamp and `timestamptz`.
    Compare(Comparison),
    /// The result is a `numeric` or a `float8`.
    Extract(Field),
    Truncate(Field),
    /// `date_bin`, with the stride in microseconds.
    Bin {
        stride: i64,
        origin: i64,
    },
    /// Of a date and days or a time, or of any value and an interval.
    Add,
    /// As `Add`, or of two values of one type.
    Subtract,
    /// Of an interval by a `float8`.
    Multiply,
    Divide,
    IsFinite,
    /// `to_timestamp(float8)`.
    FromEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
}

/// The arguments are those of the SQL function, less any that a variant holds itself.
#[derive(Clone, Debug, PartialEq)]
pub enum TextFunction {
    Length,
    ChangeCase(Shared<dyn CaseMap>),
    Substring,
    Left,
    Right,
    SplitPart,
    Position,
    StartsWith,
    Replace,
    Reverse,
    /// Of spaces, or of the characters of a second argument.
    Trim {
        start: bool,
        end: bool,
    },
    Concatenate,
    Matches {
        regex: Shared<Regex>,
        negated: bool,
    },
    RegexReplace(Shared<Regex>, Replacement),
    /// `substring(text FROM pattern)`.
    RegexExtract(Shared<Regex>),
    /// `jsonb -> key` or, with a text result, `jsonb ->> key`. The key is text or an integer.
    JsonField,
    /// `jsonb #> path` or `#>>`, for a path of at least one step.
    JsonPath(Arc<[Arc<[u8]>]>),
    /// `jsonb ? key`.
    JsonExists,
}

/// `lower` or `upper` under some collation.
pub trait CaseMap: Send + Sync {
    /// Appends the converted text, which is at most three times as long, or declines with `false`.
    fn convert(&self, text: &[u8], into: &mut Vec<u8>) -> bool;
}

/// A prepared part of a function, which is equal only to itself.
pub struct Shared<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: ?Sized> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: ?Sized> fmt::Debug for Shared<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}
