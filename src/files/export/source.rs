//! The rows that an export writes.
//!
//! As in COPY under row security, they are those of a query, so PostgreSQL itself applies privileges and
//! policies and expands views and partitions. Where its plan merely scans a columnar table, the stripes are
//! taken as they are stored.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::sync::Arc;

use pgcolumnar_files::export::{Piece, PieceColumn, Segment};
use pgcolumnar_files::{Array, Shape, SqlType};
use pgcolumnar_format::{ColumnBuffer, memory};
use pgrx::pg_sys::{self, NodeTag, PlanState, Relation};

use super::outgoing::Outgoing;
use crate::compat;
use crate::executor::PlanRows;
use crate::files::column::{Attribute, is_plain};
use crate::files::{OrReport, Scratch, check_interrupts};
use crate::planner::nodes::Expression;
use crate::planner::step::{Conditions, StepKind};
use crate::storage::values::missing_value;
use crate::storage::{self, StripePiece, TableScan};

/// Runs `export` under a snapshot that is taken once the table is locked. The caller's own may be from before a
/// TRUNCATE or a rewrite that it had to wait for, and would then see no rows.
pub fn with_fresh_snapshot<R>(relation: Relation, export: impl FnOnce() -> R) -> R {
    // SAFETY: the relation is open. An abort pops the snapshot.
    unsafe {
        if (*(*relation).rd_rel).relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE {
            pg_sys::find_all_inheritors((*relation).rd_id, pg_sys::AccessShareLock as _, null_mut());
        }
        pg_sys::PushCopiedSnapshot(pg_sys::GetTransactionSnapshot());
        let result = export();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Each attribute comes with the shape that its values are wanted in.
pub fn for_each_piece(
    relation: Relation,
    wanted: &[(Attribute, Shape<SqlType>)],
    visit: &mut dyn FnMut(Piece),
) {
    let outgoing = |(attribute, shape): &(Attribute, Shape<SqlType>)| {
        (!is_plain(shape)).then(|| Outgoing::new(attribute.type_oid, shape))
    };
    let mut source =
        Source { wanted, outgoing: wanted.iter().map(outgoing).collect(), scratch: Scratch::new(), visit };
    // SAFETY: the relation is open. These are the steps by which COPY runs a query, without `ExecutorRun`.
    unsafe {
        let sql = select(relation, wanted);
        let (plan, snapshot) = (compat::files::plan_query(&sql), pg_sys::GetActiveSnapshot());
        let query = pg_sys::CreateQueryDesc(
            plan,
            sql.as_ptr(),
            snapshot,
            null_mut(),
            pg_sys::None_Receiver,
            null_mut(),
            null_mut(),
            0,
        );
        pg_sys::ExecutorStart(query, 0);
        source.read((*query).planstate);
        pg_sys::ExecutorFinish(query);
        pg_sys::ExecutorEnd(query);
        pg_sys::FreeQueryDesc(query);
    }
}

/// # Safety
/// The relation is open, and has the attributes.
unsafe fn select(relation: Relation, wanted: &[(Attribute, Shape<SqlType>)]) -> CString {
    // SAFETY: by the caller's promise.
    unsafe {
        let quoted = |name| CStr::from_ptr(pg_sys::quote_identifier(name)).to_bytes();
        let (class, all) = (&*(*relation).rd_rel, compat::storage::attributes((*relation).rd_att));
        let names: Vec<_> =
            wanted.iter().map(|(attribute, _)| quoted(all[attribute.index].attname.data.as_ptr())).collect();
        let from: &[u8] =
            if class.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE { b" FROM " } else { b" FROM ONLY " };
        let (schema, table) =
            (quoted(pg_sys::get_namespace_name(class.relnamespace)), quoted(class.relname.data.as_ptr()));
        CString::new([b"SELECT ", &names.join(&b',')[..], from, schema, b".", table].concat())
            .expect("names have no zero byte")
    }
}

struct Source<'a> {
    wanted: &'a [(Attribute, Shape<SqlType>)],
    /// For the columns that only PostgreSQL can take apart.
    outgoing: Vec<Option<Outgoing>>,
    scratch: Scratch,
    visit: &'a mut dyn FnMut(Piece),
}

impl Source<'_> {
    /// # Safety
    /// `state` is initialized and has not run, and its result has the wanted columns.
    unsafe fn read(&mut self, state: *mut PlanState) {
        // SAFETY: by the caller's promise; each node is cast to the type that its tag names.
        unsafe {
            if (*state).type_ == NodeTag::T_AppendState
                && let append = &*state.cast::<pg_sys::AppendState>()
                && compat::files::has_plain_members(append)
            {
                pg_sys::check_stack_depth();
                return (0..append.as_nplans as usize)
                    .for_each(|index| self.read(*append.appendplans.add(index)));
            }
            if let Some((relation, indexes)) = plain_columnar_scan(state) {
                let mut scan = TableScan::begin(relation, (*(*state).state).es_snapshot);
                while let Some(piece) = scan.next_piece() {
                    match piece {
                        storage::Piece::Stripe(stripe) => self.stripe(relation, &stripe, &indexes),
                        storage::Piece::Tail(tail) => self.plain(tail.row_count(), tail.columns(&indexes)),
                    }
                }
                return;
            }
            let mut plan = PlanRows::new(state);
            while let Some(pgcolumnar_engine::Piece::Rows(rows)) = plan.next_piece() {
                self.plain(rows.row_count, rows.columns);
            }
        }
    }

    fn plain(&mut self, row_count: usize, columns: Vec<ColumnBuffer>) {
        let raw_bytes = columns.iter().map(ColumnBuffer::size_bytes).sum();
        let columns = columns.into_iter().map(|values| PieceColumn::Values(Array::Scalar(values))).collect();
        self.emit(Piece { rows: (0..row_count as u32).collect(), columns, raw_bytes });
    }

    fn stripe(&mut self, relation: Relation, stripe: &StripePiece, indexes: &[usize]) {
        let (row_count, hidden, mut raw_bytes) = (stripe.row_count(), stripe.hidden(), 0);
        let is_visible = |&row: &u32| hidden.is_none_or(|hidden| !hidden.contains(row as usize));
        let rows = memory::collect((0..row_count as u32).filter(is_visible)).or_report();
        if rows.is_empty() {
            return;
        }
        let column = |(&index, (attribute, _)): (&usize, &(Attribute, _))| {
            let kind = attribute.stored.kind();
            let Some(size) = stripe.column(index) else {
                let mut values = ColumnBuffer::new(kind);
                // SAFETY: the relation is open.
                unsafe {
                    missing_value((*relation).rd_att, index, |value| {
                        (0..row_count).try_for_each(|_| values.push(value))
                    })
                }
                .or_report();
                raw_bytes += values.size_bytes();
                return PieceColumn::Values(Array::Scalar(values));
            };
            let mut bytes = memory::with_capacity(size.size).or_report();
            stripe.read(index, 0..size.size, &mut |part| bytes.extend_from_slice(part));
            raw_bytes += size.raw_size as usize;
            let group_row_count = stripe.group_row_count();
            PieceColumn::Segment(Arc::new(Segment {
                bytes,
                head_size: size.head_size,
                kind,
                row_count,
                group_row_count,
            }))
        };
        let columns = indexes.iter().zip(self.wanted).map(column).collect();
        self.emit(Piece { rows, columns, raw_bytes });
    }

    fn emit(&mut self, mut piece: Piece) {
        check_interrupts();
        for ((column, outgoing), (attribute, shape)) in
            piece.columns.iter_mut().zip(&mut self.outgoing).zip(self.wanted)
        {
            let Some(outgoing) = outgoing else { continue };
            let decoded;
            let values = match &*column {
                PieceColumn::Values(Array::Scalar(values)) => values,
                PieceColumn::Segment(segment) => {
                    decoded = segment.decode(&piece.rows).or_report();
                    &decoded
                }
                PieceColumn::Values(_) => unreachable!("stored values are scalars"),
            };
            let (mut array, mut visible) =
                (Array::new(shape, &mut |ty| ColumnBuffer::new(ty.kind())), piece.rows.iter().peekable());
            for row in 0..values.len() {
                check_interrupts();
                let is_null = visible.next_if_eq(&&(row as u32)).is_none() || values.is_null(row);
                // SAFETY: the Datum is of the attribute's type.
                let pushed = self.scratch.run(|| unsafe {
                    outgoing.push(attribute.stored.datum(values.get(row)), is_null, &mut array)
                });
                pushed.map_err(|error| error.in_column(&attribute.column.name)).or_report();
            }
            *column = PieceColumn::Values(array);
        }
        if !piece.rows.is_empty() {
            (self.visit)(piece);
        }
    }
}

/// The table and the attribute indexes, if the node returns just these of all its rows.
///
/// # Safety
/// `state` is initialized.
unsafe fn plain_columnar_scan(state: *mut PlanState) -> Option<(Relation, Vec<usize>)> {
    // SAFETY: by the caller's promise; both kinds of node start with a `ScanState`.
    unsafe {
        let plan = (*state).plan;
        let is_plain = match StepKind::of_plan(plan) {
            Some(StepKind::Scan) => Conditions::of_plan(&*plan.cast()).all().is_empty(),
            _ => (*plan).type_ == NodeTag::T_SeqScan && (*plan).qual.is_null(),
        };
        let relation = is_plain.then(|| (*state.cast::<pg_sys::ScanState>()).ss_currentRelation)?;
        let index = |target: &Expression| usize::try_from(target.cast::<pg_sys::Var>()?.varattno - 1).ok();
        let indexes: Vec<_> =
            Expression::of_targets((*plan).targetlist).iter().map(index).collect::<Option<_>>()?;
        let are_distinct = BTreeSet::from_iter(&indexes).len() == indexes.len();
        (storage::is_columnar(relation) && are_distinct).then_some((relation, indexes))
    }
}
