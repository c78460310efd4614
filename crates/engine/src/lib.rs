//! Vectorized query execution. Nothing here knows PostgreSQL, so any of it may run on a helper thread.

mod allocator;
pub mod expr;
mod helper;
pub mod vector;

pub use allocator::RecyclingAllocator;
pub use helper::{spawn_helper, spawn_scoped_helper};
