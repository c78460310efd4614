//! Raises PostgreSQL errors.

pub mod engine;
pub mod shortage;

use pgrx::pg_sys::panic::ErrorReport;
use pgrx::{PgLogLevel, PgSqlErrorCode};

#[cold]
pub fn fail(code: PgSqlErrorCode, message: impl Into<String>) -> ! {
    raise(ErrorReport::new(code, message.into(), "pgcolumnar"))
}

/// Reports why values could not be held in memory. It never returns, and so fits any result.
#[cold]
pub fn fail_to_buffer<T>(error: pgcolumnar_format::Error) -> T {
    match error {
        pgcolumnar_format::Error::TooLarge => {
            fail(PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, error.to_string())
        }
        _ => fail(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, error.to_string()),
    }
}

#[cold]
pub fn fail_with_hint(code: PgSqlErrorCode, message: impl Into<String>, hint: impl Into<String>) -> ! {
    raise(ErrorReport::new(code, message.into(), "pgcolumnar").set_hint(hint))
}

fn raise(report: ErrorReport) -> ! {
    report.report(PgLogLevel::ERROR);
    unreachable!("an error does not return")
}
