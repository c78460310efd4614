//! What the engine asks of the thread that called it.
//!
//! Nothing here is `Send`, so no helper can reach it. Any method may unwind: the helpers are stopped and
//! joined before the unwinding leaves the engine, and the query must then be dropped.

use std::ops::Range;

use pgcolumnar_format::{ColumnBuffer, ColumnKind};

use crate::expr;
use crate::foreign::RowGroup;

pub trait Host: expr::Host {
    /// The next part of the input of the scan with this id. Not called again once it returned `None`.
    fn next_piece(&mut self, scan_id: usize) -> Option<Piece>;

    fn check_interrupts(&mut self);

    /// Called at most once for a query, when it turns out not to be tiny.
    fn acquire_resources(&mut self) -> Resources;

    /// Asks for this much memory in all, after `acquire_resources`. Returns what the query now has, if that is more.
    fn grow_memory(&mut self, _wanted_bytes: usize) -> Option<usize> {
        None
    }

    /// Appends to the query's temporary file, and returns the offset at which the bytes start.
    fn write_spill(&mut self, bytes: &[u8]) -> u64;

    fn read_spill(&mut self, offset: u64, into: &mut [u8]);
}

#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// The most threads to run beside the calling one.
    pub helper_count: usize,
    /// Groupings and joins spill beyond their shares of this.
    pub memory_bytes: usize,
}

pub enum Piece {
    Stripe(Box<dyn Stripe>),
    Rows(Rows),
    RowGroup(Box<dyn RowGroup>),
}

/// Encoded columns, read on demand. `column` counts the scan's columns, so each partition maps it to an
/// attribute of its own. The engine holds several stripes at once, and some until the query is dropped.
pub trait Stripe {
    fn row_count(&self) -> usize;

    fn group_row_count(&self) -> usize;

    /// A bitmap in which a set bit hides a row. `None` when every row is visible.
    fn hidden_rows(&self) -> Option<&[u64]>;

    fn column(&self, column: usize) -> StripeColumn;

    /// Calls `visit` with the consecutive parts of a range of a stored column's segment.
    fn read(&mut self, column: usize, range: Range<usize>, visit: &mut dyn FnMut(&[u8]));

    /// The value of a computed column in one row.
    fn compute(&self, column: usize, position: usize) -> i64;
}

pub enum StripeColumn {
    Stored {
        head_size: usize,
        size: usize,
        /// Of the column's present type, which may not be the one that the segment was written for.
        kind: ColumnKind,
    },
    /// The buffer's only value stands for every row, as for a column added after the stripe was written.
    Constant(ColumnBuffer),
    /// A word that [`Stripe::compute`] gives for each surviving row, such as the row's number.
    Computed,
}

/// Visible rows in plain form: a table's tail, or part of a heap partition. Best a few thousand at a time.
pub struct Rows {
    pub row_count: usize,
    /// One for each column of the scan.
    pub columns: Vec<ColumnBuffer>,
}
