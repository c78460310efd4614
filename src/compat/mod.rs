//! The only place that knows which PostgreSQL major this is.

pub mod am;
pub mod expr;
pub mod planner;
pub mod replication;
pub mod settings;
pub mod storage;
