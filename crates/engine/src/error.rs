//! Why a query failed. Errors of expressions are not among these: the host raises them itself.

use std::collections::TryReserveError;

use crate::vector::EvalError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Eval(#[from] EvalError),
    /// In an aggregate of floating-point numbers.
    #[error("value out of range: overflow")]
    FloatOverflow,
    /// In an aggregate of `numeric` values.
    #[error("value overflows numeric format")]
    NumericOverflow,
    /// In a sum or an average of intervals.
    #[error("interval out of range")]
    IntervalOverflow,
    /// Of a [`crate::Decoder`], for the host to make sense of.
    #[error(transparent)]
    Foreign(Box<dyn std::error::Error + Send + Sync>),
    #[error("helper thread failed: {0}")]
    Panic(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<pgcolumnar_format::Error> for Error {
    fn from(error: pgcolumnar_format::Error) -> Self {
        Self::Eval(error.into())
    }
}

impl From<TryReserveError> for Error {
    fn from(error: TryReserveError) -> Self {
        Self::Eval(error.into())
    }
}
