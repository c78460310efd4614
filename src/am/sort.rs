//! Sorts a table's rows within `maintenance_work_mem`, keeping each one's number and origin.

use std::ffi::CString;
use std::ptr::null_mut;

use pgrx::{PgSqlErrorCode, pg_sys};

use super::slot;
use crate::compat;
use crate::errors::fail;
use crate::storage::row::RowData;
use crate::storage::table::Table;
use crate::storage::values::Datums;
use crate::storage::xid::Origin;
use crate::storage::{first_row_from, row_tid};

pub struct Sort {
    table: Table,
    state: *mut pg_sys::Tuplesortstate,
    /// Decodes the rows that go in, and presents those that come out.
    row_slot: *mut pg_sys::TupleTableSlot,
    /// For a sort by columns: slots that also have the row's number and origin, one for each direction.
    widened: Option<[*mut pg_sys::TupleTableSlot; 2]>,
}

/// The number and the ordering operator of a column to sort by. `None` if there is no such column.
pub fn sort_key(table: pg_sys::Oid, name: &CString) -> Option<(i16, pg_sys::Oid)> {
    // SAFETY: the name is a C string, and a column's type exists.
    unsafe {
        let number = Some(pg_sys::get_attnum(table, name.as_ptr())).filter(|&number| number > 0)?;
        let type_oid = pg_sys::get_atttype(table, number);
        let operator = (*pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_LT_OPR as _)).lt_opr;
        if operator == pg_sys::InvalidOid {
            let message = format!(
                "cannot sort by column \"{}\" because its type has no ordering",
                name.to_string_lossy()
            );
            fail(PgSqlErrorCode::ERRCODE_UNDEFINED_FUNCTION, message);
        }
        Some((number, operator))
    }
}

impl Sort {
    /// # Safety
    /// `index` is an open btree index of the table.
    pub unsafe fn by_index(table: Table, index: pg_sys::Relation) -> Self {
        // SAFETY: by the caller's promise.
        let state = unsafe {
            pg_sys::tuplesort_begin_cluster(
                table.descriptor(),
                index,
                pg_sys::maintenance_work_mem,
                null_mut(),
                Default::default(),
            )
        };
        Self::new(table, state, None)
    }

    /// Passes over columns that have been dropped or renamed. `None` if that leaves nothing to sort by.
    pub fn by_columns(table: Table, names: &[CString]) -> Option<Self> {
        let (mut numbers, mut operators): (Vec<_>, Vec<_>) =
            names.iter().filter_map(|name| sort_key(table.oid(), name)).unzip();
        if numbers.is_empty() {
            return None;
        }
        let attributes = table.attributes();
        let mut collations: Vec<_> =
            numbers.iter().map(|&number| attributes[number as usize - 1].attcollation).collect();
        let count = attributes.len() as i16;
        // SAFETY: the descriptor gets every one of its entries, and the key arrays have one length.
        unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(i32::from(count) + 2);
            (1..=count).for_each(|number| {
                pg_sys::TupleDescCopyEntry(descriptor, number, table.descriptor(), number)
            });
            for number in [count + 1, count + 2] {
                pg_sys::TupleDescInitEntry(descriptor, number, std::ptr::null(), pg_sys::INT8OID, -1, 0);
            }
            compat::storage::finish_descriptor(descriptor);
            let state = pg_sys::tuplesort_begin_heap(
                descriptor,
                numbers.len() as i32,
                numbers.as_mut_ptr(),
                operators.as_mut_ptr(),
                collations.as_mut_ptr(),
                vec![false; numbers.len()].as_mut_ptr(),
                pg_sys::maintenance_work_mem,
                null_mut(),
                Default::default(),
            );
            let kinds = [&raw const pg_sys::TTSOpsVirtual, &raw const pg_sys::TTSOpsMinimalTuple];
            Some(Self::new(
                table,
                state,
                Some(kinds.map(|kind| pg_sys::MakeSingleTupleTableSlot(descriptor, kind))),
            ))
        }
    }

    fn new(
        table: Table,
        state: *mut pg_sys::Tuplesortstate,
        widened: Option<[*mut pg_sys::TupleTableSlot; 2]>,
    ) -> Self {
        // SAFETY: the descriptor is valid.
        let row_slot = unsafe { pg_sys::MakeSingleTupleTableSlot(table.descriptor(), &slot::OPERATIONS) };
        Self { table, state, row_slot, widened }
    }

    pub fn push(&mut self, row: u64, origin: Origin, data: RowData) {
        let count = self.table.attributes().len();
        // SAFETY: the slots are ours and have room for what is written. The sort copies what it is given.
        unsafe {
            slot::store(self.row_slot, self.table, row, data);
            slot::decode_all(self.row_slot);
            let (values, nulls) = ((*self.row_slot).tts_values, (*self.row_slot).tts_isnull);
            if let Some([input, _]) = self.widened {
                pg_sys::ExecClearTuple(input);
                (*input).tts_values.copy_from_nonoverlapping(values, count);
                (*input).tts_isnull.copy_from_nonoverlapping(nulls, count);
                for (index, word) in [(count, row), (count + 1, origin.to_word())] {
                    (*input).tts_values.add(index).write(word.into());
                    (*input).tts_isnull.add(index).write(false);
                }
                pg_sys::tuplesort_puttupleslot(self.state, pg_sys::ExecStoreVirtualTuple(input));
            } else {
                let tuple = pg_sys::heap_form_tuple(self.table.descriptor(), values, nulls);
                (*tuple).t_self = row_tid(row);
                slot::stamp(&mut *(*tuple).t_data, origin, row_tid(row));
                pg_sys::tuplesort_putheaptuple(self.state, tuple);
                pg_sys::heap_freetuple(tuple);
            }
        }
    }

    pub fn drain(self, mut visit: impl FnMut(u64, Origin, Datums)) {
        // SAFETY: the sort and the slots are ours, and the row slot is filled before it is read.
        unsafe {
            pg_sys::tuplesort_performsort(self.state);
            while let Some((row, origin)) = self.next() {
                pgrx::check_for_interrupts!();
                visit(row, origin, Datums::of_slot(pg_sys::ExecStoreVirtualTuple(self.row_slot)));
            }
            self.widened
                .into_iter()
                .flatten()
                .chain([self.row_slot])
                .for_each(|slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
            pg_sys::tuplesort_end(self.state);
        }
    }

    /// Puts the next row's values into the cleared row slot.
    fn next(&self) -> Option<(u64, Origin)> {
        let count = self.table.attributes().len();
        // SAFETY: what comes out of the sort has the shape that `push` gave it, and lasts until the next call.
        unsafe {
            slot::empty(self.row_slot);
            let (values, nulls) = ((*self.row_slot).tts_values, (*self.row_slot).tts_isnull);
            if let Some([_, output]) = self.widened {
                pg_sys::tuplesort_gettupleslot(self.state, true, false, output, null_mut()).then_some(())?;
                pg_sys::slot_getsomeattrs(output, count as i32 + 2);
                values.copy_from_nonoverlapping((*output).tts_values, count);
                nulls.copy_from_nonoverlapping((*output).tts_isnull, count);
                let [row, origin] =
                    [count, count + 1].map(|index| (*(*output).tts_values.add(index)).value() as u64);
                Some((row, Origin::from_word(origin)))
            } else {
                let tuple = pg_sys::tuplesort_getheaptuple(self.state, true).as_mut()?;
                pg_sys::heap_deform_tuple(tuple, self.table.descriptor(), values, nulls);
                let fields = (*tuple.t_data).t_choice.t_heap;
                Some((
                    first_row_from(tuple.t_self),
                    Origin { xid: fields.t_xmin.into(), cid: fields.t_field3.t_cid },
                ))
            }
        }
    }
}
