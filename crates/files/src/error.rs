//! What can go wrong with a file. A message gains its column and its file on the way up.

use std::collections::TryReserveError;
use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use pgcolumnar_engine::vector::EvalError;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Io(io::ErrorKind),
    Damaged,
    Unsupported,
    TooLarge,
    OutOfMemory,
    /// No value of one type can become a value of the other.
    TypeClash,
    NumberOutOfRange,
    TimeOutOfRange,
    /// A time has nanoseconds.
    TimeTooFine,
    TextTooLong,
    InvalidText,
    /// Any other value that does not fit.
    Misfit,
    UndefinedColumn,
    AmbiguousColumn,
    InvalidArgument,
    /// The caller has given up on the work.
    Stopped,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn damaged(part: impl Display) -> Self {
        Self::new(ErrorKind::Damaged, format_args!("damaged {part}"))
    }

    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, format_args!("{what} is not supported"))
    }

    pub(crate) fn too_large(what: impl Display) -> Self {
        Self::new(ErrorKind::TooLarge, format_args!("{what} is too large"))
    }

    pub fn in_column(self, name: &str) -> Self {
        Self::new(self.kind, format_args!("column \"{name}\": {self}"))
    }

    pub fn reading(self, path: &Path) -> Self {
        Self::new(self.kind, format_args!("could not read \"{}\": {self}", path.display()))
    }

    pub fn writing(self, path: &Path) -> Self {
        Self::new(self.kind, format_args!("could not write \"{}\": {self}", path.display()))
    }
}

#[inline]
pub(crate) fn ensure(holds: bool, part: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(part)) }
}

/// Calls a library on bytes from a file. It may reject them with an error or with a panic.
pub(crate) fn parse<T, E: Display>(
    part: &str,
    call: impl FnOnce() -> std::result::Result<T, E>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(outcome) => outcome.map_err(|error| Error::damaged(format_args!("{part} ({error})"))),
        Err(_) => Err(Error::damaged(part)),
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let message = error.to_string();
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::new(ErrorKind::Damaged, "unexpected end of file"),
            kind => Self::new(ErrorKind::Io(kind), message.split(" (os error").next().unwrap_or_default()),
        }
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::new(ErrorKind::OutOfMemory, "out of memory")
    }
}

impl From<pgcolumnar_format::Error> for Error {
    fn from(error: pgcolumnar_format::Error) -> Self {
        match error {
            pgcolumnar_format::Error::OutOfMemory => Self::new(ErrorKind::OutOfMemory, error),
            pgcolumnar_format::Error::TooLarge => Self::too_large("a batch of values"),
            _ => Self::new(ErrorKind::Damaged, error),
        }
    }
}

impl From<EvalError> for Error {
    fn from(error: EvalError) -> Self {
        match error {
            EvalError::Format(error) => error.into(),
            EvalError::OutOfMemory => Self::new(ErrorKind::OutOfMemory, error),
            EvalError::Stopped => Self::new(ErrorKind::Stopped, error),
            _ => Self::new(ErrorKind::Damaged, error),
        }
    }
}

impl From<Error> for pgcolumnar_engine::Error {
    fn from(error: Error) -> Self {
        Self::Foreign(Box::new(error))
    }
}

/// Only of writing. What these libraries say of reading goes through [`parse`].
impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            parquet::errors::ParquetError::External(cause) => match cause.downcast::<io::Error>() {
                Ok(cause) => (*cause).into(),
                Err(cause) => Self::new(ErrorKind::Unsupported, cause),
            },
            _ => Self::new(ErrorKind::Unsupported, error),
        }
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        match error {
            arrow_schema::ArrowError::IoError(_, cause) => cause.into(),
            _ => Self::new(ErrorKind::Unsupported, error),
        }
    }
}
