//! Turns the rows of a batch into what the table needs: a slot of Datums, or whole columns.
//!
//! A *late* value is one that PostgreSQL has to compute or check row by row: with an input function, a domain's
//! constraints or a default.

use std::ops::Range;
use std::ptr::{null, null_mut};

use pgcolumnar_format::{ColumnBuffer, InputColumn, Value};
use pgrx::pg_sys::{self, Datum, ExprContext};

use super::State;
use super::feed::{Batch, Source};
use super::tile::Tile;
use crate::compat::callbacks::InsertOptions;
use crate::compat::copy;
use crate::errors::fail_to_buffer;
use crate::planner::nodes;
use crate::storage::is_columnar;
use crate::storage::stripe::ColumnPart;
use crate::storage::table::Table;
use crate::storage::values::ColumnType;
use crate::storage::write::LARGE_ROW_COUNT;
use crate::{am, compat, replication};

/// A default or an input function can make a column far larger than its input.
const LATE_SIZE_LIMIT: usize = 1 << 20;

pub enum Outcome {
    /// The slot holds the next row.
    Filled,
    /// Some rows are in the table, of which the COPY's loop must count so many.
    Stored { uncounted: usize },
    /// COPY's own parser is to read the next row.
    Unparsed,
}

/// One of the COPY's columns.
struct Input {
    attribute_index: usize,
    column_type: ColumnType,
    /// What `domain_check` remembers, if the type is a domain.
    domain: Option<*mut std::ffi::c_void>,
}

pub struct Target {
    state: State,
    attributes: &'static [pg_sys::FormData_pg_attribute],
    inputs: Vec<Input>,
    defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    cid: u32,
    options: InsertOptions,
    /// Set if nothing but the table looks at the rows.
    column_store: Option<Table>,
    seen_row_count: usize,
    /// The inputs of this batch that need PostgreSQL for each row.
    late_inputs: Vec<usize>,
    /// The first row of this batch with a NULL where none may be.
    first_null_violation: usize,
    tile: Tile,
}

impl Target {
    pub fn new(state: State, cid: u32, options: InsertOptions) -> Self {
        // SAFETY: the COPY keeps its relation open, and its list holds attribute numbers.
        unsafe {
            let attributes = compat::storage::attributes((*state.rel).rd_att);
            let input = |number: usize| {
                let attribute = &attributes[number - 1];
                let is_domain = pg_sys::getBaseType(attribute.atttypid) != attribute.atttypid;
                let (column_type, domain) = (ColumnType::of(attribute), is_domain.then(null_mut));
                Input { attribute_index: number - 1, column_type, domain }
            };
            let mut target = Self {
                state,
                attributes,
                inputs: nodes::integers(state.attnumlist).into_iter().map(input).collect(),
                defaults: state.defaults(),
                cid,
                options,
                column_store: None,
                seen_row_count: state.cur_lineno as usize,
                late_inputs: Vec::new(),
                first_null_violation: 0,
                tile: Tile::default(),
            };
            let table = is_columnar(state.rel).then(|| Table::new(state.rel));
            target.column_store = table.filter(|&table| !target.are_rows_observed(table));
            target
        }
    }

    fn are_rows_observed(&self, table: Table) -> bool {
        let is_always_null = |index: usize| {
            self.inputs.iter().all(|input| input.attribute_index != index)
                && self.defaults.iter().all(|default| default.0 != index)
        };
        // SAFETY: the relation is open.
        let (triggers, constraints, has_index) = unsafe {
            let has_index = !pg_sys::RelationGetIndexList(table.relation()).is_null();
            ((*table.relation()).trigdesc.as_ref(), (*table.descriptor()).constr.as_ref(), has_index)
        };
        has_index
            || triggers.is_some_and(|on| {
                on.trig_insert_before_row || on.trig_insert_after_row || on.trig_insert_new_table
            })
            || constraints.is_some_and(copy::has_row_expressions)
            || table.class().relispartition
            || !self.state.whereClause.is_null()
            || self.state.volatile_defexprs
            || replication::needs_inserted_rows(table)
            || (0..self.attributes.len())
                .any(|index| self.attributes[index].attnotnull && is_always_null(index))
    }

    pub fn may_take_columns(&self) -> bool {
        self.column_store.is_some()
    }

    /// Prepares for the rows of the next batch.
    pub fn accept(&mut self, batch: Batch) -> Batch {
        assert_eq!(batch.columns.len(), self.inputs.len());
        self.seen_row_count += batch.row_count;
        self.late_inputs.clear();
        self.tile.rows = 0..0;
        for (position, (input, column)) in self.inputs.iter().zip(&batch.columns).enumerate() {
            assert_eq!(column.values().len(), batch.row_count);
            if input.domain.is_some() || matches!(column, InputColumn::Text(_)) {
                self.late_inputs.push(position);
            }
        }
        self.find_null_violation(&batch, 0);
        batch
    }

    fn find_null_violation(&mut self, batch: &Batch, first_row: usize) {
        let columns = self.inputs.iter().zip(&batch.columns);
        self.first_null_violation = columns
            .filter(|(input, _)| self.attributes[input.attribute_index].attnotnull)
            .filter_map(|(_, column)| column.values().first_null_from(first_row))
            .fold(batch.row_count, usize::min);
    }

    /// Deals with at least the row at `row`, and moves that on.
    ///
    /// # Safety
    /// The context is the COPY's, and its memory is current.
    #[inline]
    pub unsafe fn load(
        &mut self,
        batch: &Batch,
        row: &mut usize,
        source: &mut dyn Source,
        context: *mut ExprContext,
    ) -> Outcome {
        let first = *row;
        let later_odd_rows = &batch.odd_rows[batch.odd_rows.partition_point(|&odd| (odd as usize) < first)..];
        let next_odd_row = later_odd_rows.first().map_or(batch.row_count, |&odd| odd as usize);
        if first < next_odd_row {
            // COPY leaves these for the next sound row to clear when `ON_ERROR` skips one.
            (self.state.cur_attname, self.state.cur_attval) = (null(), null());
        }
        // SAFETY: by the caller's promise.
        unsafe {
            // A few rows are better off in the table's tail.
            if let Some(table) = self.column_store.filter(|_| self.seen_row_count > LARGE_ROW_COUNT) {
                if self.first_null_violation < first {
                    self.find_null_violation(batch, first);
                }
                let rows = first..next_odd_row.min(self.first_null_violation);
                let (count, has_late_null) = self.store_columns(table, batch, rows, source, context);
                *row += count;
                if has_late_null {
                    // COPY will raise the error, so the count no longer matters.
                    self.fill_around_late(batch, *row, context);
                    return Outcome::Filled;
                }
                if count > 0 {
                    return Outcome::Stored { uncounted: if source.count(count) { 0 } else { count } };
                }
            }
            *row += 1;
            source.point_at(first);
            self.fill_stored(batch, first, context);
            if first < next_odd_row && self.compute_late(batch, first, context) {
                return Outcome::Filled;
            }
        }
        source.serve_line(first);
        Outcome::Unparsed
    }

    /// Appends as many of `rows` as need no attention, and returns that number.
    /// Also returns whether the next row has a late NULL where none may be. The slot then has its late values.
    ///
    /// # Safety
    /// As for `load`.
    unsafe fn store_columns(
        &mut self,
        table: Table,
        batch: &Batch,
        mut rows: Range<usize>,
        source: &dyn Source,
        context: *mut ExprContext,
    ) -> (usize, bool) {
        let mut late: Vec<_> = (self.late_indexes())
            .map(|index| (index, ColumnBuffer::new(ColumnType::of(&self.attributes[index]).kind())))
            .collect();
        let mut has_late_null = false;
        // SAFETY: by the caller's promise. Each late value in the slot has its attribute's type.
        unsafe {
            for row in if late.is_empty() { 0..0 } else { rows.clone() } {
                pgrx::check_for_interrupts!();
                source.point_at(row);
                let is_valid = self.compute_late(batch, row, context);
                let (values, nulls) = self.slot_arrays(context);
                has_late_null = is_valid
                    && late.iter().any(|&(index, _)| nulls[index] && self.attributes[index].attnotnull);
                if !is_valid || has_late_null {
                    rows.end = row;
                    break;
                }
                for (index, column) in &mut late {
                    ColumnType::of(&self.attributes[*index])
                        .with_value(values[*index], nulls[*index], |value| column.push(value))
                        .unwrap_or_else(|error| table.failed(0, error));
                }
                pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
                if late.iter().any(|(_, column)| column.bytes().len() > LATE_SIZE_LIMIT) {
                    rows.end = row + 1;
                    break;
                }
            }
        }
        if !rows.is_empty() {
            let mut parts = vec![None; self.attributes.len()];
            for (input, column) in self.inputs.iter().zip(&batch.columns) {
                parts[input.attribute_index] =
                    Some(ColumnPart { values: column.values(), first_row: rows.start });
            }
            for (index, values) in &late {
                parts[*index] = Some(ColumnPart { values, first_row: 0 });
            }
            am::insert::insert_columns(table, &parts, rows.len(), self.cid, self.options);
        }
        (rows.len(), has_late_null)
    }

    /// The attributes that `compute_late` fills.
    fn late_indexes(&self) -> impl Iterator<Item = usize> {
        let inputs = self.late_inputs.iter().map(|&position| self.inputs[position].attribute_index);
        inputs.chain(self.defaults.iter().map(|default| default.0))
    }

    /// # Safety
    /// As for `load`, and no earlier result is still in use.
    unsafe fn slot_arrays<'a>(&self, context: *mut ExprContext) -> (&'a mut [Datum], &'a mut [bool]) {
        // SAFETY: the slot has an entry for each attribute.
        unsafe {
            let (slot, count) = ((*context).ecxt_scantuple, self.attributes.len());
            let values = std::slice::from_raw_parts_mut((*slot).tts_values, count);
            (values, std::slice::from_raw_parts_mut((*slot).tts_isnull, count))
        }
    }

    /// Runs a row's input functions, domain checks and defaults, in COPY's order.
    /// False after an error that `ON_ERROR` is to handle.
    ///
    /// # Safety
    /// As for `load`.
    #[inline]
    unsafe fn compute_late(&mut self, batch: &Batch, row: usize, context: *mut ExprContext) -> bool {
        let mut state = self.state;
        // SAFETY: by the caller's promise. The names and strings outlive the calls that may report them.
        unsafe {
            let (values, nulls) = self.slot_arrays(context);
            for &position in &self.late_inputs {
                let (input, column) = (&mut self.inputs[position], &batch.columns[position]);
                let (index, value) = (input.attribute_index, column.values().get(row));
                let attribute = &self.attributes[index];
                nulls[index] = value == Value::Null;
                let datum = if let InputColumn::Text(_) = column {
                    let text = ColumnType::C_STRING.datum(value).cast_mut_ptr();
                    (state.cur_attname, state.cur_attval) = (attribute.attname.data.as_ptr(), text);
                    let datum = state.input(index, text, attribute.atttypmod);
                    (state.cur_attname, state.cur_attval) = (null(), null());
                    datum
                } else {
                    let datum = input.column_type.datum(value);
                    if let Some(cache) = &mut input.domain {
                        pg_sys::domain_check(
                            datum,
                            nulls[index],
                            attribute.atttypid,
                            cache,
                            state.copycontext,
                        );
                    }
                    Some(datum)
                };
                let Some(datum) = datum else { return false };
                values[index] = datum;
            }
            for &(index, expression) in &self.defaults {
                values[index] = pg_sys::ExecEvalExpr(expression, context, &mut nulls[index]);
            }
        }
        true
    }

    /// As `fill_stored`, but keeps the late values, since computing them again could advance a sequence.
    ///
    /// # Safety
    /// As for `load`.
    unsafe fn fill_around_late(&mut self, batch: &Batch, row: usize, context: *mut ExprContext) {
        // SAFETY: by the caller's promise.
        unsafe {
            let (values, nulls) = self.slot_arrays(context);
            let late: Vec<_> =
                self.late_indexes().map(|index| (index, values[index], nulls[index])).collect();
            self.fill_stored(batch, row, context);
            let (values, nulls) = self.slot_arrays(context);
            for (index, value, is_null) in late {
                (values[index], nulls[index]) = (value, is_null);
            }
        }
    }

    /// Puts a row's stored values in the slot, and makes the others NULL.
    ///
    /// # Safety
    /// As for `load`.
    #[inline]
    unsafe fn fill_stored(&mut self, batch: &Batch, row: usize, context: *mut ExprContext) {
        if !self.tile.rows.contains(&row) {
            let columns = self.inputs.iter().zip(&batch.columns).filter_map(|(input, column)| match column {
                InputColumn::Stored(values) => Some((input.attribute_index, input.column_type, values)),
                InputColumn::Text(_) => None,
            });
            self.tile
                .load(columns, row..batch.row_count, self.attributes.len())
                .unwrap_or_else(fail_to_buffer);
        }
        // SAFETY: by the caller's promise.
        let (slot, tile) = (unsafe { self.slot_arrays(context) }, self.tile.row(row));
        slot.0.copy_from_slice(tile.0);
        slot.1.copy_from_slice(tile.1);
    }
}
