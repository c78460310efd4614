//! Input in a format that the engine does not know, such as Parquet. The host supplies its decoders.

use std::ops::Range;

use crate::error::Error;
use crate::host::Rows;
use crate::vector::{Scalar, Vector};

/// Rows that have statistics in common. `column` counts the scan's columns.
pub trait RowGroup {
    fn row_count(&self) -> usize;

    /// What its columns take in the file.
    fn size_bytes(&self) -> u64;

    fn bounds(&self, column: usize) -> ColumnBounds;

    /// The next rows, about a stripe's worth.
    fn next_slice(&mut self) -> Option<RowSlice>;
}

#[derive(Default)]
pub struct ColumnBounds {
    pub null_count: Option<usize>,
    /// No value is below the first or above the second. Strings compare bytewise.
    pub range: Option<[Scalar; 2]>,
}

pub enum RowSlice {
    Encoded(EncodedRows),
    /// For values that only the host can make.
    Plain(Rows),
}

pub struct EncodedRows {
    pub row_count: usize,
    /// One for each column of the scan.
    pub columns: Vec<Box<dyn Decoder>>,
}

/// One column of some rows. It is read in passes, each in ascending order, on any thread.
pub trait Decoder: Send {
    /// Makes `rows` the first rows of a vector.
    fn read(&mut self, rows: Positions<'_>, into: &mut Vector) -> Result<(), Error>;

    /// Announces that there will be more than one pass.
    fn expect_rereading(&mut self);
}

/// At least one and at most a batch, ascending.
#[derive(Clone, Copy)]
pub enum Positions<'a> {
    Run { first: usize, len: usize },
    Each(&'a [u32]),
}

impl Positions<'_> {
    pub fn count(self) -> usize {
        match self {
            Self::Run { len, .. } => len,
            Self::Each(all) => all.len(),
        }
    }

    pub fn get(self, index: usize) -> usize {
        match self {
            Self::Run { first, .. } => first + index,
            Self::Each(all) => all[index] as usize,
        }
    }

    /// From the first to the last.
    pub fn span(self) -> Range<usize> {
        self.get(0)..self.get(self.count() - 1) + 1
    }
}
