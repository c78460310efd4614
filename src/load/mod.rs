//! Loads batches of columns through PostgreSQL's own COPY loop. `docs/loading.md` explains the design.
//!
//! That loop is given blank lines for no columns, and a WHERE clause of ours fills each row's slot from a
//! batch. So constraints, triggers, indexes and routing are all PostgreSQL's, for any kind of table. If
//! nothing would look at the rows, whole columns go to the table instead, and the loop only counts.

mod feed;
mod import;
mod rows;
mod state;
mod tile;

pub use feed::{Batch, Feed, Source};
pub use import::import;
pub use state::{BUFFER_SIZE, Origin, State, Unparsed};
