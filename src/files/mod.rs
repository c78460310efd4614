//! Parquet and Arrow files: the functions that import, export and read them, and the foreign-data wrapper.
//!
//! The formats themselves are in `crates/files`. `docs/files.md` describes the whole.

mod batches;
mod column;
mod dataset;
mod encoding;
mod export;
pub mod fdw;
mod import;
mod read;
mod schema;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pgcolumnar_files::{Error, ErrorKind};
use pgrx::{PgSqlErrorCode as Code, pg_sys};

use crate::errors::{fail, fail_with_hint};

pub fn report(error: Error) -> ! {
    let code = match error.kind {
        ErrorKind::Io(io::ErrorKind::NotFound) => Code::ERRCODE_UNDEFINED_FILE,
        ErrorKind::Io(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) => {
            Code::ERRCODE_INSUFFICIENT_PRIVILEGE
        }
        ErrorKind::Io(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Code::ERRCODE_DISK_FULL,
        ErrorKind::Io(io::ErrorKind::NotADirectory | io::ErrorKind::IsADirectory) => {
            Code::ERRCODE_WRONG_OBJECT_TYPE
        }
        ErrorKind::Io(_) => Code::ERRCODE_IO_ERROR,
        // As for COPY. A code of the class for internal errors would call for a look at the database itself.
        ErrorKind::Damaged => Code::ERRCODE_BAD_COPY_FILE_FORMAT,
        ErrorKind::Unsupported => Code::ERRCODE_FEATURE_NOT_SUPPORTED,
        ErrorKind::TooLarge => Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        ErrorKind::OutOfMemory => Code::ERRCODE_OUT_OF_MEMORY,
        ErrorKind::TypeClash => Code::ERRCODE_DATATYPE_MISMATCH,
        ErrorKind::NumberOutOfRange => Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
        ErrorKind::TimeOutOfRange | ErrorKind::TimeTooFine => Code::ERRCODE_DATETIME_FIELD_OVERFLOW,
        ErrorKind::TextTooLong => Code::ERRCODE_STRING_DATA_RIGHT_TRUNCATION,
        ErrorKind::InvalidText => Code::ERRCODE_CHARACTER_NOT_IN_REPERTOIRE,
        ErrorKind::Misfit => Code::ERRCODE_DATA_EXCEPTION,
        ErrorKind::UndefinedColumn => Code::ERRCODE_UNDEFINED_COLUMN,
        ErrorKind::AmbiguousColumn => Code::ERRCODE_AMBIGUOUS_COLUMN,
        ErrorKind::InvalidArgument => Code::ERRCODE_INVALID_PARAMETER_VALUE,
        ErrorKind::Stopped => Code::ERRCODE_QUERY_CANCELED,
    };
    let message = encoding::printable(&error.to_string());
    match error.kind {
        ErrorKind::Io(io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => fail_with_hint(
            code,
            message,
            "The path is on the server, and is opened as the user that runs the server.",
        ),
        ErrorKind::TimeTooFine => {
            fail_with_hint(code, message, "Read the column as text. A cast then rounds it to microseconds.")
        }
        _ => fail(code, message),
    }
}

trait OrReport<T> {
    fn or_report(self) -> T;
}

impl<T, E: Into<Error>> OrReport<T> for Result<T, E> {
    #[inline]
    fn or_report(self) -> T {
        self.unwrap_or_else(|error| report(error.into()))
    }
}

fn check_interrupts() {
    pg_sys::check_for_interrupts!();
    crate::budget::check_headroom();
}

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

/// The path in a function's argument, if the user may use the server's files so.
fn permitted_path(path: Option<&[u8]>, access: Access) -> &Path {
    let (role, action) = match access {
        Access::Read => (c"pg_read_server_files", "read"),
        Access::Write => (c"pg_write_server_files", "write"),
    };
    // SAFETY: catalog look-ups of a role that every cluster has.
    if !unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), pg_sys::get_role_oid(role.as_ptr(), false)) }
    {
        fail_with_hint(
            Code::ERRCODE_INSUFFICIENT_PRIVILEGE,
            format!("permission denied to {action} files on the server"),
            format!("Only roles with privileges of the \"{}\" role may.", role.to_string_lossy()),
        );
    }
    Path::new(OsStr::from_bytes(required(path, "path")))
}

fn required<T>(argument: Option<T>, name: &str) -> T {
    argument.unwrap_or_else(|| fail(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{name} must not be null")))
}

/// The relation stays open for the action, and locked until the transaction ends.
fn with_relation<R>(oid: Option<pg_sys::Oid>, lock: u32, action: impl FnOnce(pg_sys::Relation) -> R) -> R {
    let oid = required(oid, "table");
    // SAFETY: each raises an error for what is missing or is no table.
    unsafe {
        if pg_sys::get_rel_name(oid).is_null() {
            fail(Code::ERRCODE_UNDEFINED_TABLE, format!("relation with OID {} does not exist", oid.to_u32()));
        }
        let relation = pg_sys::table_open(oid, lock as _);
        let result = action(relation);
        pg_sys::table_close(relation, pg_sys::NoLock as _);
        result
    }
}

/// A memory context for the Datums of a row or a batch. After an error it goes with its parent.
struct Scratch(pg_sys::MemoryContext);

impl Scratch {
    fn new() -> Self {
        // SAFETY: there always is a current context.
        Self(unsafe { crate::executor::new_context(pg_sys::CurrentMemoryContext, c"pgcolumnar file") })
    }

    /// Frees what the previous call allocated.
    fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the context outlives this, as its parent does.
        unsafe { pg_sys::MemoryContextReset(self.0) };
        crate::executor::in_context(self.0, work)
    }
}
