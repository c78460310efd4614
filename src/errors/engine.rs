//! Raises the engine's errors as PostgreSQL's.

use pgcolumnar_engine::Error;
use pgcolumnar_engine::vector::EvalError;
use pgrx::PgSqlErrorCode;

pub fn sqlstate(error: &Error) -> PgSqlErrorCode {
    match error {
        Error::FloatOverflow | Error::NumericOverflow => PgSqlErrorCode::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
        Error::IntervalOverflow => PgSqlErrorCode::ERRCODE_DATETIME_FIELD_OVERFLOW,
        Error::Eval(EvalError::OutOfMemory | EvalError::Format(pgcolumnar_format::Error::OutOfMemory)) => {
            PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY
        }
        Error::Eval(EvalError::Format(pgcolumnar_format::Error::TooLarge)) => {
            PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED
        }
        Error::Eval(EvalError::Damaged | EvalError::Format(_)) => PgSqlErrorCode::ERRCODE_DATA_CORRUPTED,
        _ => PgSqlErrorCode::ERRCODE_INTERNAL_ERROR,
    }
}

pub fn report(error: impl Into<Error>) -> ! {
    let error = error.into();
    if let Error::Foreign(cause) = &error
        && let Some(cause) = cause.downcast_ref::<pgcolumnar_files::Error>()
    {
        crate::files::report(cause.clone());
    }
    super::fail(sqlstate(&error), error.to_string())
}
