//! Vectorized query execution. Nothing here knows PostgreSQL, so any of it may run on a helper thread.
//!
//! A [`Query`] runs a [`Plan`] over the pieces that a [`Host`] supplies. `docs/engine.md` describes how.

mod aggregate;
mod allocator;
mod batch;
pub mod cpu;
mod decimal;
mod error;
pub mod expr;
mod foreign;
mod headroom;
mod helper;
mod host;
mod join;
mod operator;
mod plan;
mod query;
mod rewrite;
mod scan;
mod scheduler;
mod statistics;
pub mod vector;

pub use allocator::{RecyclingAllocator, fit_retention_to};
pub use batch::Batch;
pub use cpu::prefetch;
pub use error::Error;
pub use foreign::{ColumnBounds, Decoder, EncodedRows, Positions, RowGroup, RowSlice};
pub use headroom::{give_up_headroom, secure_headroom};
pub use helper::{spawn_helper, spawn_scoped_helper};
pub use host::{Host, Piece, Resources, Rows, Stripe, StripeColumn};
pub use plan::{
    Aggregate, AggregateFunction, Aggregation, BitOperation, Join, JoinKey, JoinKind, Options, Plan, Scan,
    Side, SortKey, Statistic,
};
pub use query::Query;
pub use scheduler::stop_helpers;
pub use statistics::{JoinStatistics, ScanStatistics, Statistics};
