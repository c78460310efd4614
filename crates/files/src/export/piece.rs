//! Rows of a table on their way out.

use std::ops::Range;
use std::sync::Arc;

use pgcolumnar_engine::expr::{self, HostCall};
use pgcolumnar_engine::vector::{Bitmap, EvalError, LogicalType, Vector};
use pgcolumnar_engine::{Host, Options, Plan, Query, Resources, Scan, Stripe, StripeColumn};
use pgcolumnar_format::{ColumnBuffer, ColumnKind, memory};

use crate::array::Array;
use crate::error::{Error, ErrorKind, Result};

pub struct Piece {
    /// Those that are visible, ascending.
    pub rows: Vec<u32>,
    pub columns: Vec<PieceColumn>,
    /// What the values take once they are decoded.
    pub raw_bytes: usize,
}

/// Stored values.
pub enum PieceColumn {
    Segment(Arc<Segment>),
    Values(Array),
}

/// One column of a stripe.
pub struct Segment {
    pub bytes: Vec<u8>,
    pub head_size: usize,
    pub kind: ColumnKind,
    pub row_count: usize,
    pub group_row_count: usize,
}

impl Piece {
    pub(super) fn held_bytes(&self) -> usize {
        let size = |column: &PieceColumn| match column {
            PieceColumn::Segment(segment) => segment.bytes.len(),
            PieceColumn::Values(array) => array.leaves().into_iter().map(ColumnBuffer::size_bytes).sum(),
        };
        2 * size_of_val(&self.rows[..]) + self.columns.iter().map(size).sum::<usize>()
    }
}

impl Segment {
    /// Has the engine decode some rows, on this thread, and calls `visit` with each vector and its length.
    pub(super) fn scan(
        self: &Arc<Self>,
        rows: &[u32],
        visit: &mut dyn FnMut(&Vector, usize) -> Result<()>,
    ) -> Result<()> {
        let mut hidden = None;
        if rows.len() < self.row_count {
            let hidden = hidden.insert(memory::filled(u64::MAX, self.row_count.div_ceil(64))?);
            rows.iter().for_each(|&row| hidden[row as usize / 64] &= !(1 << (row % 64)));
        }
        let ty = match self.kind {
            ColumnKind::Numeric => LogicalType::NUMERIC,
            kind if kind.is_word() => LogicalType::OtherWord,
            _ => LogicalType::OtherBytes,
        };
        let failed = |error| match error {
            pgcolumnar_engine::Error::Eval(error) => error.into(),
            _ => Error::new(ErrorKind::Damaged, error),
        };
        let plan = Plan::Scan(Scan { id: 0, columns: vec![ty], conditions: Vec::new() });
        let mut query = Query::new(plan, Options::default()).map_err(failed)?;
        let mut host = LoneStripe(Some(Box::new(SegmentStripe { segment: self.clone(), hidden })));
        while let Some(batch) = query.next_batch(&mut host).map_err(failed)? {
            visit(&batch.columns[0], batch.row_count)?;
        }
        Ok(())
    }

    /// The values of `rows`, at their positions. The other rows are NULL.
    pub fn decode(self: &Arc<Self>, rows: &[u32]) -> Result<ColumnBuffer> {
        let (mut values, mut rows_left, mut scratch) =
            (ColumnBuffer::new(self.kind), rows.iter(), Default::default());
        self.scan(rows, &mut |vector, row_count| {
            for (position, &row) in (0..row_count).zip(&mut rows_left) {
                (values.len()..row as usize).try_for_each(|_| values.push(pgcolumnar_format::Value::Null))?;
                values.push(vector.value(position, &mut scratch)?)?;
            }
            Ok(())
        })?;
        Ok(values)
    }
}

struct SegmentStripe {
    segment: Arc<Segment>,
    hidden: Option<Vec<u64>>,
}

impl Stripe for SegmentStripe {
    fn row_count(&self) -> usize {
        self.segment.row_count
    }

    fn group_row_count(&self) -> usize {
        self.segment.group_row_count
    }

    fn hidden_rows(&self) -> Option<&[u64]> {
        self.hidden.as_deref()
    }

    fn column(&self, _column: usize) -> StripeColumn {
        let Segment { ref bytes, head_size, kind, .. } = *self.segment;
        StripeColumn::Stored { head_size, size: bytes.len(), kind }
    }

    fn read(&mut self, _column: usize, range: Range<usize>, visit: &mut dyn FnMut(&[u8])) {
        visit(&self.segment.bytes[range]);
    }

    fn compute(&self, _column: usize, _position: usize) -> i64 {
        unreachable!("the column is stored")
    }
}

/// The host of a plain scan of one stripe that is in memory.
struct LoneStripe(Option<Box<SegmentStripe>>);

impl expr::Host for LoneStripe {
    fn call(
        &self,
        _: HostCall,
        _: &[&Vector],
        _: &Bitmap,
        _: &mut Vector,
    ) -> std::result::Result<(), EvalError> {
        unreachable!("the plan has no expression")
    }
}

impl Host for LoneStripe {
    fn next_piece(&mut self, _scan_id: usize) -> Option<pgcolumnar_engine::Piece> {
        Some(pgcolumnar_engine::Piece::Stripe(self.0.take()?))
    }

    fn check_interrupts(&mut self) {}

    fn acquire_resources(&mut self) -> Resources {
        Resources { helper_count: 0, memory_bytes: 0 }
    }

    fn write_spill(&mut self, _bytes: &[u8]) -> u64 {
        unreachable!("a scan does not spill")
    }

    fn read_spill(&mut self, _offset: u64, _into: &mut [u8]) {
        unreachable!("a scan does not spill")
    }
}
