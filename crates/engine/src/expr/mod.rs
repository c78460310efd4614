//! Expressions, and their evaluation a batch at a time.
//!
//! A kernel computes the ordinary cases and *declines* every other row: an overflow, a division by zero, a
//! `numeric` beyond 128 bits. The [`Host`] then evaluates those rows with PostgreSQL's own function, so each
//! error and each rare result is PostgreSQL's by construction. Since declining has no effect by itself, a
//! kernel may run on rows that PostgreSQL would never evaluate; only selected rows reach the host.

mod bounds;
mod encoding;
mod evaluator;
mod function;
mod kernels;
mod key;
mod labels;
mod like;
mod memo;
mod node;
mod pivot;
mod regex;
mod results;
#[cfg(test)]
mod tests;
mod tree;
mod zone;

pub use bounds::ColumnBounds;
pub use encoding::Encoding;
pub use evaluator::{Batch, Evaluator, Host};
pub use function::{CaseMap, Field, Function, Shared, TextFunction, TimeFunction};
pub use kernels::calendar;
pub use kernels::key::write_key;
pub use key::{Key, Restore};
pub use like::LikePattern;
pub use regex::{Regex, Replacement};
pub use tree::{Comparison, Expr, HostCall, Operator, Retry};
pub use zone::TimeZone;
