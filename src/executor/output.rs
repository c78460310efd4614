//! Hands the engine's rows to PostgreSQL, through the conditions and projection that are left to it.

use std::ptr;

use pgcolumnar_engine::Batch;
use pgcolumnar_engine::vector::{BATCH_ROWS, Bitmap};
use pgrx::pg_sys::{self, CustomScanState, Datum, MemoryContext, TupleTableSlot};

use super::context::{in_context, new_context};
use super::datum::DatumType;
use super::source::{ROW_NUMBER, TABLE_OID};
use crate::errors::engine::report;
use crate::planner::nodes::Expression;
use crate::{am, compat, storage};

pub struct Output {
    state: *mut CustomScanState,
    /// The attributes of the node's scan tuple that the engine supplies. A table's end in its row number,
    /// which `WHERE CURRENT OF` may ask any cursor for.
    columns: Vec<i16>,
    types: Vec<DatumType>,
    /// The engine's columns go straight into the result when nothing is left to evaluate.
    is_direct: bool,
    /// For each of the slot's attributes that is filled in: its index, and where its column starts in
    /// `values`.
    copies: Vec<(usize, usize)>,
    /// The access method's own slot, when a system column is needed that only it can give.
    table_slot: *mut TupleTableSlot,
    /// `BATCH_ROWS` for each column.
    values: Vec<Datum>,
    nulls: Vec<bool>,
    row_numbers: Vec<i64>,
    batch_context: MemoryContext,
    position: usize,
    row_count: usize,
}

impl Output {
    /// # Safety
    /// `state` is an initialized native step that outlives the output.
    pub unsafe fn new(state: *mut CustomScanState) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let scan = (*state).ss;
            let (plan, slot, relation) =
                (&*scan.ps.plan, &mut *scan.ss_ScanTupleSlot, scan.ss_currentRelation);
            let attributes = compat::storage::attributes(slot.tts_tupleDescriptor);
            let attribute = |number: i16| &attributes[number as usize - 1];
            let targets = Expression::of_targets(plan.targetlist);
            let numbers = Expression::list(&[Expression::list(&targets), Expression::new(plan.qual)])
                .attribute_numbers();

            let mut columns: Vec<i16> = if numbers.contains(&0) {
                (1..=attributes.len() as i16).filter(|&number| !attribute(number).attisdropped).collect()
            } else {
                numbers.iter().copied().filter(|&number| number > 0).collect()
            };
            let is_in_any_slot = |&number: &i16| number >= 0 || number == ROW_NUMBER || number == TABLE_OID;
            let mut table_slot = ptr::null_mut();
            if !numbers.iter().all(is_in_any_slot) {
                table_slot = super::row_mode::table_slot(&mut (*state).ss);
                columns.clear();
            }

            let start_of = |target: &Expression| {
                Some(columns.binary_search(&target.cast::<pg_sys::Var>()?.varattno).ok()? * BATCH_ROWS)
            };
            let direct_copies = (plan.qual.is_null() && table_slot.is_null())
                .then(|| {
                    targets
                        .iter()
                        .map(start_of)
                        .enumerate()
                        .map(|(index, start)| Some((index, start?)))
                        .collect()
                })
                .flatten();
            let is_direct = Option::is_some(&direct_copies);
            let copies = direct_copies.unwrap_or_else(|| {
                columns
                    .iter()
                    .enumerate()
                    .map(|(index, &number)| (number as usize - 1, index * BATCH_ROWS))
                    .collect()
            });
            let types: Vec<_> =
                columns.iter().map(|&number| DatumType::of(attribute(number).atttypid)).collect();

            slot.tts_isnull.write_bytes(1, attributes.len());
            if !relation.is_null() {
                slot.tts_tableOid = (*relation).rd_id;
                columns.push(ROW_NUMBER);
            }
            Self {
                state,
                columns,
                is_direct,
                copies,
                table_slot,
                values: filled(types.len() * BATCH_ROWS, Datum::null()),
                nulls: filled(types.len() * BATCH_ROWS, true),
                types,
                row_numbers: Vec::new(),
                batch_context: new_context((*scan.ps.state).es_query_cxt, c"pgcolumnar batch"),
                position: 0,
                row_count: 0,
            }
        }
    }

    pub fn columns(&self) -> &[i16] {
        &self.columns
    }

    #[inline]
    pub fn has_row(&self) -> bool {
        self.position < self.row_count
    }

    pub fn clear(&mut self) {
        (self.position, self.row_count) = (0, 0);
    }

    pub fn load(&mut self, batch: &Batch) {
        self.clear();
        // SAFETY: the rows of the last batch are no longer in use once the next is asked for.
        unsafe { pg_sys::MemoryContextReset(self.batch_context) };

        let rows = Bitmap::first(batch.row_count);
        let destinations = self.values.chunks_mut(BATCH_ROWS).zip(self.nulls.chunks_mut(BATCH_ROWS));
        in_context(self.batch_context, || {
            for ((datum_type, vector), (values, nulls)) in
                self.types.iter().zip(&batch.columns).zip(destinations)
            {
                datum_type.write(vector, &rows, values, nulls).unwrap_or_else(|error| report(error));
            }
        });
        if let Some(numbers) = batch.columns.get(self.types.len()) {
            self.row_numbers.clear();
            self.row_numbers.extend_from_slice(&numbers.words()[..batch.row_count]);
        }
        self.row_count = batch.row_count;
    }

    /// The next row of the batch, unless it fails a condition.
    #[inline]
    pub fn take_row(&mut self) -> Option<*mut TupleTableSlot> {
        let position = self.position;
        self.position += 1;
        // SAFETY: by `new`'s contract. The scan and result slots are virtual, and `copies` fits the one it is
        // for.
        unsafe {
            let scan = &mut (*self.state).ss;
            let mut slot = scan.ss_ScanTupleSlot;
            let filled = if self.is_direct { scan.ps.ps_ResultTupleSlot } else { slot };
            mark_stored(filled);
            let (values, nulls) = ((*filled).tts_values, (*filled).tts_isnull);
            for &(attribute, start) in &self.copies {
                *values.add(attribute) = self.values[start + position];
                *nulls.add(attribute) = self.nulls[start + position];
            }
            if let Some(&number) = self.row_numbers.get(position) {
                (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
                (*slot).tts_tid = storage::row_tid(number as u64);
                if !self.table_slot.is_null() {
                    slot = self.table_slot;
                    am::store_row(slot, scan.ss_currentRelation, number as u64);
                }
            }
            if self.is_direct { Some(filled) } else { evaluate(&mut scan.ps, slot) }
        }
    }
}

fn filled<T: Clone>(length: usize, value: T) -> Vec<T> {
    let mut values = Vec::new();
    values.try_reserve_exact(length).unwrap_or_else(|error| report(error));
    values.resize(length, value);
    values
}

/// # Safety
/// `slot` is virtual, and the caller fills in its values.
#[inline]
unsafe fn mark_stored(slot: *mut TupleTableSlot) {
    // SAFETY: by the caller's promise.
    unsafe {
        if (*slot).tts_flags & pg_sys::TTS_FLAG_SHOULDFREE as u16 != 0 {
            pg_sys::ExecClearTuple(slot);
        }
        (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        (*slot).tts_nvalid = (*(*slot).tts_tupleDescriptor).natts as _;
    }
}

/// # Safety
/// `slot` holds a scan tuple of the node.
#[inline]
unsafe fn evaluate(node: &mut pg_sys::PlanState, slot: *mut TupleTableSlot) -> Option<*mut TupleTableSlot> {
    // SAFETY: by the caller's promise.
    unsafe {
        let context = node.ps_ExprContext;
        if !(*(*context).ecxt_per_tuple_memory).isReset {
            pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
        }
        (*context).ecxt_scantuple = slot;
        if !node.qual.is_null() && !pg_sys::ExecQual(node.qual, context) {
            if let Some(instrument) = node.instrument.as_mut() {
                instrument.nfiltered1 += 1.0;
            }
            pg_sys::check_for_interrupts!();
            return None;
        }
        Some(if node.ps_ProjInfo.is_null() { slot } else { pg_sys::ExecProject(node.ps_ProjInfo) })
    }
}
