//! Arrow IPC, in its file and its stream format.

mod gather;
mod read;
mod types;
pub mod write;

pub use read::{ArrowFile, parse_schema};
pub use types::shape_of;
