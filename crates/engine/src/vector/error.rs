//! Errors of the work on one batch.

use std::collections::TryReserveError;

/// Why a batch could not be evaluated. SQL errors are not among these: the host raises them itself.
#[derive(Debug, thiserror::Error)]
pub enum EvalError {
    #[error(transparent)]
    Format(#[from] pgcolumnar_format::Error),
    #[error("stored value is damaged")]
    Damaged,
    #[error("out of memory")]
    OutOfMemory,
    /// The query is being torn down, so the host no longer answers.
    #[error("query was stopped")]
    Stopped,
}

impl From<TryReserveError> for EvalError {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}
