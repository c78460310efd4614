//! The only place that knows which PostgreSQL major this is.

pub mod expr;
pub mod settings;
