//! Where the rows of the engine's scans come from.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use pgcolumnar_engine::{Piece, Rows, Stripe, StripeColumn};
use pgcolumnar_format::{ColumnBuffer, ColumnKind, Value};
use pgrx::pg_sys::{self, PlanState, Relation};

use super::context::in_context;
use super::heap::HeapRows;
use super::kept::Matches;
use crate::compat;
use crate::errors::engine::report;
use crate::files::fdw::{FileCounts, FileScan};
use crate::storage::maintain::verify::verify_columns;
use crate::storage::values::{ColumnType, missing_value};
use crate::storage::visibility::Viewer;
use crate::storage::{self, SharedCursor, StripePiece, TableScan, TailPiece};

/// The attribute number of `ctid`, which the engine carries as the row's number.
pub const ROW_NUMBER: i16 = pg_sys::SelfItemPointerAttributeNumber as i16;
pub const TABLE_OID: i16 = pg_sys::TableOidAttributeNumber as i16;

const PIECE_ROWS: usize = 8192;
const PIECE_BYTES: usize = 4 << 20;

pub enum Source {
    Tables(Tables),
    Files(FileScan),
    Heap(HeapRows),
    Plan(PlanRows),
    Empty,
}

impl Source {
    pub fn next_piece(&mut self) -> Option<Piece> {
        match self {
            Self::Tables(tables) => tables.next_piece(),
            Self::Files(files) => files.next_piece(),
            Self::Heap(heap) => heap.next_rows().map(Piece::Rows),
            Self::Plan(rows) => rows.next_piece(),
            Self::Empty => None,
        }
    }

    pub fn file_counts(&self) -> FileCounts {
        if let Self::Files(files) = self { files.counts } else { FileCounts::default() }
    }

    /// The engine does not know where its bytes came from. This raises an error that does, if it can.
    pub fn locate_damage(&self) {
        let Self::Tables(tables) = self else { return };
        let stored = tables.columns.iter().filter_map(|&number| usize::try_from(number - 1).ok());
        for &relation in tables.begun.iter().rev() {
            // SAFETY: by the contract of `Tables::new`.
            let viewer = unsafe { Viewer::new(storage::table::Table::new(relation), tables.snapshot) };
            verify_columns(viewer, &stored.clone().collect::<Vec<_>>());
        }
    }
}

/// The same attributes of one columnar table after another.
pub struct Tables {
    /// Of the tables that need not be read again.
    pub matches: Vec<Matches>,
    pending: VecDeque<Relation>,
    begun: Vec<Relation>,
    current: Option<(Relation, TableScan)>,
    columns: Rc<[i16]>,
    snapshot: pg_sys::Snapshot,
    cursor: *const SharedCursor,
}

impl Tables {
    /// # Safety
    /// The tables are columnar and have the attributes, which ascend. They, the snapshot, and the cursor
    /// unless it is null, outlive this and its pieces.
    pub unsafe fn new(
        relations: VecDeque<Relation>,
        columns: &[i16],
        snapshot: pg_sys::Snapshot,
        cursor: *const SharedCursor,
    ) -> Self {
        Self {
            matches: Vec::new(),
            pending: relations,
            begun: Vec::new(),
            current: None,
            columns: columns.into(),
            snapshot,
            cursor,
        }
    }

    fn next_piece(&mut self) -> Option<Piece> {
        if let Some(rows) = self.matches.iter_mut().find_map(Matches::next_rows) {
            return Some(Piece::Rows(rows));
        }
        loop {
            if let Some((relation, scan)) = &mut self.current
                && let Some(piece) = scan.next_piece()
            {
                let table = Table { relation: *relation, columns: self.columns.clone() };
                return Some(match piece {
                    storage::Piece::Stripe(stripe) => Piece::Stripe(Box::new(TableStripe { table, stripe })),
                    storage::Piece::Tail(tail) => Piece::Rows(table.tail_rows(&tail)),
                });
            }
            let relation = self.pending.pop_front()?;
            // SAFETY: by `new`'s contract.
            let scan = unsafe {
                if self.cursor.is_null() {
                    TableScan::begin(relation, self.snapshot)
                } else {
                    TableScan::begin_shared(relation, self.snapshot, self.cursor)
                }
            };
            self.begun.push(relation);
            self.current = Some((relation, scan));
        }
    }
}

struct Table {
    relation: Relation,
    columns: Rc<[i16]>,
}

impl Table {
    fn oid(&self) -> i64 {
        // SAFETY: by the contract of `Tables::new`.
        (unsafe { (*self.relation).rd_id }.to_u32() as i32).into()
    }

    fn tail_rows(&self, tail: &TailPiece) -> Rows {
        let positions = 0..tail.row_count();
        let (system, stored) = self.columns.split_at(self.columns.partition_point(|&number| number < 0));
        let system = system.iter().map(|&number| match number {
            ROW_NUMBER => words(positions.clone().map(|position| tail.row_number(position) as i64)),
            _ => words(positions.clone().map(|_| self.oid())),
        });
        let stored = tail.columns(&stored.iter().map(|&number| number as usize - 1).collect::<Vec<_>>());
        Rows { row_count: tail.row_count(), columns: system.chain(stored).collect() }
    }

    fn kind(&self, attribute_index: usize) -> ColumnKind {
        // SAFETY: by the contract of `Tables::new`.
        ColumnType::of(unsafe { &compat::storage::attributes((*self.relation).rd_att)[attribute_index] })
            .kind()
    }

    /// What the rows hold that were written before the column was added.
    fn missing(&self, attribute_index: usize) -> ColumnBuffer {
        let mut buffer = ColumnBuffer::new(self.kind(attribute_index));
        // SAFETY: by the contract of `Tables::new`.
        unsafe { missing_value((*self.relation).rd_att, attribute_index, |value| push(&mut buffer, value)) };
        buffer
    }
}

struct TableStripe {
    table: Table,
    stripe: StripePiece,
}

impl Stripe for TableStripe {
    fn row_count(&self) -> usize {
        self.stripe.row_count()
    }

    fn group_row_count(&self) -> usize {
        self.stripe.group_row_count()
    }

    fn hidden_rows(&self) -> Option<&[u64]> {
        self.stripe.hidden().map(|mask| mask.words())
    }

    fn column(&self, column: usize) -> StripeColumn {
        match self.table.columns[column] {
            ROW_NUMBER => StripeColumn::Computed,
            TABLE_OID => StripeColumn::Constant(words([self.table.oid()])),
            number => match self.stripe.column(number as usize - 1) {
                Some(segment) => StripeColumn::Stored {
                    head_size: segment.head_size,
                    size: segment.size,
                    kind: self.table.kind(number as usize - 1),
                },
                None => StripeColumn::Constant(self.table.missing(number as usize - 1)),
            },
        }
    }

    fn read(&mut self, column: usize, range: Range<usize>, visit: &mut dyn FnMut(&[u8])) {
        self.stripe.read(self.table.columns[column] as usize - 1, range, visit);
    }

    fn compute(&self, _column: usize, position: usize) -> i64 {
        self.stripe.row_number(position) as i64
    }
}

/// The rows of any plan of PostgreSQL's, such as an index scan.
pub struct PlanRows {
    state: *mut PlanState,
    types: Vec<ColumnType>,
    is_finished: bool,
}

impl PlanRows {
    /// # Safety
    /// `state` is initialized, and outlives this.
    pub unsafe fn new(state: *mut PlanState) -> Self {
        // SAFETY: by the caller's promise.
        let types = unsafe {
            compat::storage::attributes(pg_sys::ExecGetResultType(state)).iter().map(ColumnType::of).collect()
        };
        Self { state, types, is_finished: false }
    }

    pub fn next_piece(&mut self) -> Option<Piece> {
        let mut rows = Rows {
            row_count: 0,
            columns: self.types.iter().map(|ty| ColumnBuffer::new(ty.kind())).collect(),
        };
        // SAFETY: by `new`'s contract. A plan runs in its query's memory, and its slot has its result type.
        in_context(unsafe { (*(*self.state).state).es_query_cxt }, || unsafe {
            while !self.is_finished && has_room(&rows) {
                let slot = pg_sys::ExecProcNode(self.state);
                self.is_finished = slot.is_null() || (*slot).tts_flags & pg_sys::TTS_FLAG_EMPTY as u16 != 0;
                if self.is_finished {
                    break;
                }
                if ((*slot).tts_nvalid as usize) < self.types.len() {
                    pg_sys::slot_getallattrs(slot);
                }
                for (index, (ty, buffer)) in self.types.iter().zip(&mut rows.columns).enumerate() {
                    ty.with_value(*(*slot).tts_values.add(index), *(*slot).tts_isnull.add(index), |value| {
                        push(buffer, value)
                    });
                }
                rows.row_count += 1;
            }
        });
        (rows.row_count > 0).then_some(Piece::Rows(rows))
    }
}

/// Whether more rows should go into the same piece.
#[inline]
pub fn has_room(rows: &Rows) -> bool {
    rows.row_count < PIECE_ROWS
        && rows.columns.iter().map(ColumnBuffer::size_bytes).sum::<usize>() < PIECE_BYTES
}

fn words(words: impl IntoIterator<Item = i64>) -> ColumnBuffer {
    let mut buffer = ColumnBuffer::new(ColumnKind::Integer);
    words.into_iter().for_each(|word| push(&mut buffer, Value::Word(word)));
    buffer
}

#[inline(always)]
pub fn push(buffer: &mut ColumnBuffer, value: Value<'_>) {
    buffer.push(value).unwrap_or_else(|error| report(pgcolumnar_engine::vector::EvalError::from(error)));
}
