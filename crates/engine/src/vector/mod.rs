//! Batches of values, and what equality and order mean for each type.

mod bitmap;
mod column;
mod dictionary;
mod error;
mod numeric_parts;
mod order;
mod types;

pub use bitmap::{Bitmap, Rows};
pub use column::{Form, LOW_BASE, LOW_DIGITS, Vector, word_power_of_ten};
pub use dictionary::{Dictionary, DictionarySource};
pub use error::EvalError;
pub(crate) use numeric_parts::NumericParts;
pub use order::{
    Collation, Collator, abbreviation, are_equal, compare, compare_bytes, float_rank, trim_padding, word_rank,
};
pub use pgcolumnar_format::{Entries, Value};
pub(crate) use types::push_packed;
pub use types::{Interval, LogicalType, Scalar};

/// The most rows that a vector holds: a few vectors of words fit the first-level cache together.
pub const BATCH_ROWS: usize = 1024;
