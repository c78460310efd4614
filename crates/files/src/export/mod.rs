//! Writes a table's rows to a file, or to a tree of `key=value` folders.
//!
//! Rows come in [`Piece`]s, still encoded if they are from a stripe. A [`Grouper`] deals them out to row
//! groups. [`Layout::encode`] makes one column of one row group, on any thread, and the [`Output`] appends
//! finished row groups to their files.

mod grouper;
mod layout;
mod output;
mod piece;
mod raw;
mod survey;

pub use grouper::{Group, Grouper};
pub use layout::{Encoded, Layout};
pub use output::Output;
pub use piece::{Piece, PieceColumn, Segment};
pub(crate) use raw::RawValues;
pub use survey::Survey;
