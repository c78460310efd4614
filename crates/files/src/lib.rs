//! Parquet and Arrow IPC files as columns of PostgreSQL's values. Nothing here calls PostgreSQL, so any of it
//! may run on a helper thread. `docs/files.md` describes the design.
//!
//! A [`Binding`] says how one column of a table is read from one file. A file is then read in [`Part`]s, or
//! scanned by the engine in [`RowGroup`]s. The module [`export`] writes files.

#![forbid(unsafe_code)]

mod array;
mod arrow;
mod binding;
mod error;
pub mod export;
mod file;
mod listing;
mod parquet;
mod types;
mod value;

pub use array::Array;
pub use binding::{Batch, Binding, Part};
pub use error::{Error, ErrorKind, Result};
pub use file::{InputFile, Parts};
pub use listing::{Entry, Format, Key, list};
pub use types::{Column, Field, FileType, MOST_NESTING, Shape, SqlType, find_name};

pub use self::parquet::{ParquetFile, RowGroup};
