//! The custom scan node: feeds pages to the engine and hands its rows to PostgreSQL.
//!
//! Only the topmost of adjacent native steps is ever called. It fuses those below it into one plan of the
//! engine, anew for each scan, so that parameters and stable functions are constants in that plan.

mod aggregator;
mod callbacks;
pub mod collation;
mod context;
mod counters;
pub mod datum;
mod explain;
pub mod fallback;
mod fuse;
mod heap;
mod host;
mod kept;
mod node;
mod output;
mod replay;
mod row_mode;
mod source;
mod spill;

pub use callbacks::create_state;
pub use context::{in_context, new_context};
pub use source::PlanRows;
