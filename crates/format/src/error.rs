//! What can go wrong in encoding and decoding.

use std::collections::TryReserveError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Stored bytes contradict the format. Names the part that is wrong.
    #[error("damaged {0}")]
    Damaged(&'static str),
    /// Stored bytes use an id that only a newer version can know.
    #[error("unknown {what} id {id}")]
    UnknownId { what: &'static str, id: u8 },
    #[error("out of memory")]
    OutOfMemory,
    #[error("column data exceeds the limit of 4 GB per stripe")]
    TooLarge,
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Error::OutOfMemory
    }
}

/// Fails with [`Error::Damaged`] unless `holds`.
#[inline]
pub(crate) fn ensure(holds: bool, part: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Damaged(part)) }
}
