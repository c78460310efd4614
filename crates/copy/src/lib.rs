//! Parses COPY's text and CSV formats into columns. Nothing here knows PostgreSQL, so it runs on any thread.
//!
//! The parser reports no error in its input. It takes only what it is sure that PostgreSQL would read the
//! same way, and leaves the rest to PostgreSQL at one of three sizes:
//! - a column with a value in an unusual spelling stays text, for the type's input function;
//! - a line with an unusual field is listed in [`Lines::odd_rows`];
//! - parsing stops before a line that may end the COPY, such as one with too few fields.

#![forbid(unsafe_code)]

mod column;
mod dialect;
mod index;
mod number;
mod parser;
#[cfg(test)]
mod tests;
mod time;
mod value;

pub use dialect::{Dialect, Quoting};
pub use parser::{Field, Lines, Parser};
pub use value::FieldType;
