//! Tables in memory, and a host that serves them.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use pgcolumnar_engine::expr::{self, HostCall};
use pgcolumnar_engine::vector::{Bitmap, Entries, EvalError, LogicalType, Scalar, Vector};
use pgcolumnar_engine::{
    Error, Host, Options, Piece, Plan, Query, Resources, Rows, Statistics, Stripe, StripeColumn,
};
use pgcolumnar_format::{Codec, ColumnBuffer, ColumnKind, EncodeOptions, EncodedColumn, encode_column};

pub type Row = Vec<Scalar>;

pub struct Table {
    pub types: Vec<LogicalType>,
    /// The visible ones.
    pub rows: Vec<Row>,
    stripes: Vec<Rc<StoredStripe>>,
    tail: Vec<Row>,
}

struct StoredStripe {
    row_count: usize,
    group_row_count: usize,
    hidden: Vec<u64>,
    columns: Vec<(ColumnKind, EncodedColumn)>,
}

fn buffers(types: &[LogicalType], rows: &[Row]) -> Vec<ColumnBuffer> {
    let buffer = |(column, ty): (usize, &LogicalType)| {
        let mut buffer = ColumnBuffer::new(match ty {
            LogicalType::Float64 => ColumnKind::Float64,
            LogicalType::Numeric { .. } => ColumnKind::Numeric,
            LogicalType::Text => ColumnKind::Text,
            _ => ColumnKind::Integer,
        });
        rows.iter().for_each(|row| buffer.push(row[column].as_value()).unwrap());
        buffer
    };
    types.iter().enumerate().map(buffer).collect()
}

impl Table {
    /// Rows that do not fill a stripe go to the tail.
    pub fn new(
        types: Vec<LogicalType>,
        rows: Vec<Row>,
        (stripe_row_count, group_row_count): (usize, usize),
        is_hidden: impl Fn(usize) -> bool,
    ) -> Self {
        let chunks = rows.chunks_exact(stripe_row_count);
        let mut table =
            Self { types, rows: Vec::new(), stripes: Vec::new(), tail: chunks.remainder().to_vec() };
        for (index, rows) in chunks.enumerate() {
            let mut hidden = vec![0; rows.len().div_ceil(64)];
            for (position, row) in rows.iter().enumerate() {
                if is_hidden(index * stripe_row_count + position) {
                    hidden[position / 64] |= 1 << (position % 64);
                } else {
                    table.rows.push(row.clone());
                }
            }
            let options = EncodeOptions { codec: Codec::Lz4, level: 0, group_row_count };
            let columns = buffers(&table.types, rows)
                .iter()
                .map(|buffer| (buffer.kind(), encode_column(buffer, &options).unwrap()))
                .collect();
            table.stripes.push(Rc::new(StoredStripe {
                row_count: rows.len(),
                group_row_count,
                hidden,
                columns,
            }));
        }
        table.rows.extend(table.tail.iter().cloned());
        table
    }
}

struct OpenStripe(Rc<StoredStripe>);

impl Stripe for OpenStripe {
    fn row_count(&self) -> usize {
        self.0.row_count
    }

    fn group_row_count(&self) -> usize {
        self.0.group_row_count
    }

    fn hidden_rows(&self) -> Option<&[u64]> {
        Some(&self.0.hidden)
    }

    fn column(&self, column: usize) -> StripeColumn {
        let (kind, EncodedColumn { bytes, head_size }) = &self.0.columns[column];
        StripeColumn::Stored { head_size: *head_size, size: bytes.len(), kind: *kind }
    }

    fn read(&mut self, column: usize, range: Range<usize>, visit: &mut dyn FnMut(&[u8])) {
        self.0.columns[column].1.bytes[range].chunks(8000).for_each(visit);
    }

    fn compute(&self, _: usize, _: usize) -> i64 {
        unreachable!("every column is stored")
    }
}

pub struct TestHost<'a> {
    table: &'a Table,
    resources: Resources,
    next_pieces: [usize; 256],
    spill: Vec<u8>,
    /// The size of `spill` when a task of a scan or a join last checked whether to stop.
    pub spilled_in_task: Cell<usize>,
    /// The host unwinds when it has been checked this often.
    pub checks_left: usize,
}

/// What the host's only function, integer division, unwinds with.
pub const DIVISION_BY_ZERO: &str = "division by zero";

impl<'a> TestHost<'a> {
    pub fn new(table: &'a Table, helper_count: usize, memory_bytes: usize) -> Self {
        let resources = Resources { helper_count, memory_bytes };
        Self {
            table,
            resources,
            next_pieces: [0; _],
            spill: Vec::new(),
            spilled_in_task: Cell::new(0),
            checks_left: usize::MAX,
        }
    }

    pub fn run(&mut self, plan: &Plan, options: Options) -> Result<(Vec<Row>, Statistics), Error> {
        let (mut query, mut rows, mut scratch) =
            (Query::new(plan.clone(), options)?, Vec::new(), Entries::default());
        while let Some(batch) = query.next_batch(self)? {
            for row in 0..batch.row_count {
                rows.push(
                    batch
                        .columns
                        .iter()
                        .map(|column| column.value(row, &mut scratch).unwrap().into())
                        .collect(),
                );
            }
        }
        Ok((rows, query.statistics().clone()))
    }
}

impl expr::Host for TestHost<'_> {
    fn check_stop(&self) -> Result<(), EvalError> {
        self.spilled_in_task.set(self.spill.len());
        Ok(())
    }

    fn call(&self, _: HostCall, args: &[&Vector], rows: &Bitmap, out: &mut Vector) -> Result<(), EvalError> {
        let words = out.start_words();
        for row in rows.iter() {
            let quotient = args[0].words()[row].checked_div(args[1].words()[row]);
            words[row] = quotient.unwrap_or_else(|| std::panic::resume_unwind(Box::new(DIVISION_BY_ZERO)));
        }
        Ok(())
    }
}

impl Host for TestHost<'_> {
    fn next_piece(&mut self, scan_id: usize) -> Option<Piece> {
        let (table, index) = (self.table, self.next_pieces[scan_id]);
        self.next_pieces[scan_id] += 1;
        if let Some(stripe) = table.stripes.get(index) {
            return Some(Piece::Stripe(Box::new(OpenStripe(stripe.clone()))));
        }
        let rows = table.tail.chunks(3000).nth(index - table.stripes.len())?;
        Some(Piece::Rows(Rows { row_count: rows.len(), columns: buffers(&table.types, rows) }))
    }

    fn check_interrupts(&mut self) {
        self.checks_left =
            self.checks_left.checked_sub(1).unwrap_or_else(|| std::panic::resume_unwind(Box::new(())));
    }

    fn acquire_resources(&mut self) -> Resources {
        self.resources
    }

    fn write_spill(&mut self, bytes: &[u8]) -> u64 {
        self.spill.extend(bytes);
        (self.spill.len() - bytes.len()) as u64
    }

    fn read_spill(&mut self, offset: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.spill[offset as usize..][..into.len()]);
    }
}
