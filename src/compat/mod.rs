//! The only place that knows which PostgreSQL major this is. `build.rs` defines `cfg(pg_since)`.

pub mod am;
pub mod bitmap;
pub mod callbacks;
#[cfg_attr(not(pg_since = "15"), path = "conversion_by_swap.rs")]
pub mod conversion;
pub mod copy;
#[cfg(pg_since = "15")]
mod decoding;
pub mod expr;
pub mod files;
mod index_deletion;
pub mod join;
pub mod planner;
pub mod relation_hook;
pub mod replication;
pub mod settings;
pub mod storage;
