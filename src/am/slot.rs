//! The table's slot: a virtual slot that can also point at a stored row, and decode it on demand.
//!
//! It owns nothing but PostgreSQL's memory, since an abort frees a slot without telling it.

use std::ffi::c_int;

use pgcolumnar_format::Value;
use pgrx::pg_sys::{self, TupleTableSlot};
use pgrx::{PgSqlErrorCode, pg_guard};

use super::owned::small_context;
use crate::compat;
use crate::errors::fail;
use crate::storage::fetch::{self, locate};
use crate::storage::row::RowData;
use crate::storage::stripe::Stripe;
use crate::storage::table::Table;
use crate::storage::values::ColumnType;
use crate::storage::xid::Origin;
use crate::storage::{StripeAddress, row_tid};

#[repr(C)]
pub struct Slot {
    base: pg_sys::VirtualTupleTableSlot,
    /// The stored row that the slot stands for, which is where the system columns come from.
    identity: Option<(Table, u64)>,
    source: Source,
    /// Holds the decoded values and the bytes of a tail row. Made on first use.
    arena: pg_sys::MemoryContext,
    is_arena_used: bool,
}

#[derive(Clone, Copy)]
enum Source {
    /// Somebody else has filled in the values.
    Virtual,
    Stripe(StripeAddress, usize),
    Tail {
        block: u32,
        values: *const [u8],
    },
    /// To be looked up by its number.
    Unknown,
    /// It has no values, and only lets COPY count a row that is in the table already.
    StandIn,
}

pub static OPERATIONS: pg_sys::TupleTableSlotOps = compat::callbacks::slot_operations();

impl Slot {
    /// # Safety
    /// `slot` is a valid slot. `None` if it is of another type.
    #[inline]
    unsafe fn of<'a>(slot: *mut TupleTableSlot) -> Option<&'a mut Self> {
        // SAFETY: a slot with our operations was allocated with our size, and `init` has run.
        unsafe { std::ptr::eq((*slot).tts_ops, &OPERATIONS).then(|| &mut *slot.cast()) }
    }

    /// # Safety
    /// `slot` has our operations.
    #[inline]
    unsafe fn own<'a>(slot: *mut TupleTableSlot) -> &'a mut Self {
        // SAFETY: by the caller's promise.
        unsafe { &mut *slot.cast() }
    }

    fn arena(&mut self) -> pg_sys::MemoryContext {
        if self.arena.is_null() {
            // SAFETY: the slot's context outlives the slot.
            self.arena = unsafe { small_context(self.base.base.tts_mcxt, c"pgcolumnar slot") };
        }
        self.is_arena_used = true;
        self.arena
    }

    #[inline]
    fn clear(&mut self) {
        let base = &mut self.base.base;
        // SAFETY: the flag says that `data` was allocated, and the arena exists once it has been used.
        unsafe {
            if base.tts_flags & pg_sys::TTS_FLAG_SHOULDFREE as u16 != 0 {
                pg_sys::pfree(std::mem::take(&mut self.base.data).cast());
            }
            if std::mem::take(&mut self.is_arena_used) {
                pg_sys::MemoryContextReset(self.arena);
            }
        }
        base.tts_flags =
            base.tts_flags & !(pg_sys::TTS_FLAG_SHOULDFREE as u16) | pg_sys::TTS_FLAG_EMPTY as u16;
        base.tts_nvalid = 0;
        pgrx::itemptr::item_pointer_set_all(&mut base.tts_tid, pg_sys::InvalidBlockNumber, 0);
        (self.identity, self.source) = (None, Source::Virtual);
    }

    fn decode(&mut self, count: usize) {
        let first = self.base.base.tts_nvalid as usize;
        let Some((table, row)) = self.identity.filter(|_| first < count) else { return };
        let (stripe, found);
        let data = match self.source {
            Source::Virtual | Source::StandIn => return,
            Source::Stripe(address, position) => {
                stripe = Stripe::open(table, address);
                RowData::Stripe(&stripe, position)
            }
            // SAFETY: the bytes are in the arena until the slot is cleared.
            Source::Tail { block, values } => RowData::Tail { block, values: unsafe { &*values } },
            Source::Unknown => {
                found = locate(table, row)
                    .unwrap_or_else(|| table.damaged(1, format_args!("row {row} is missing")));
                found.place.data()
            }
        };
        let base = self.base.base;
        // SAFETY: the descriptor is the table's or a copy, and the slot's arrays have an entry for each attribute.
        unsafe {
            let attributes = compat::storage::attributes(base.tts_tupleDescriptor);
            let (values, nulls) = (base.tts_values, base.tts_isnull);
            let callers_context = pg_sys::CurrentMemoryContext;
            data.visit_as(
                table,
                base.tts_tupleDescriptor,
                first..count.min(attributes.len()),
                |index, value| {
                    let column_type = ColumnType::of(&attributes[index]);
                    let value = if column_type.is_dropped() { Value::Null } else { value };
                    if matches!(value, Value::Bytes(_)) {
                        pg_sys::CurrentMemoryContext = self.arena();
                    }
                    values.add(index).write(column_type.datum(value));
                    nulls.add(index).write(value == Value::Null);
                    pg_sys::CurrentMemoryContext = callers_context;
                },
            );
        }
        self.base.base.tts_nvalid = count as _;
    }

    fn decode_all(&mut self) {
        // SAFETY: a slot with a row has a descriptor.
        self.decode(unsafe { (*self.base.base.tts_tupleDescriptor).natts } as usize);
    }

    fn origin(&self) -> Option<Origin> {
        let (table, row) = self.identity?;
        Some(locate(table, row)?.written_origin(table))
    }
}

/// Points a slot of `table` at one of its rows.
///
/// # Safety
/// `slot` is valid and has the table's columns.
#[inline]
pub unsafe fn store(slot: *mut TupleTableSlot, table: Table, row: u64, data: RowData) {
    // SAFETY: by the caller's promise. The copy goes into an allocation of its length.
    unsafe {
        let Some(own) = Slot::of(slot) else { return store_foreign(slot, table, row, data) };
        own.clear();
        own.source = match data {
            RowData::Stripe(stripe, position) => Source::Stripe(stripe.address(), position),
            RowData::Tail { block, values } => {
                let copy = pg_sys::MemoryContextAlloc(own.arena(), values.len()).cast::<u8>();
                copy.copy_from_nonoverlapping(values.as_ptr(), values.len());
                Source::Tail { block, values: std::ptr::slice_from_raw_parts(copy, values.len()) }
            }
            RowData::Buffered(_) => Source::Unknown,
        };
        own.base.base.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        identify(slot, table, row);
    }
}

/// Some of PostgreSQL's callers bring a slot of their own choosing.
///
/// # Safety
/// As for `store`.
#[cold]
unsafe fn store_foreign(slot: *mut TupleTableSlot, table: Table, row: u64, data: RowData) {
    // SAFETY: both slots have the table's columns.
    unsafe {
        let own = pg_sys::MakeSingleTupleTableSlot(table.descriptor(), &OPERATIONS);
        store(own, table, row, data);
        pg_sys::ExecForceStoreHeapTuple(copy_heap_tuple(own), slot, true);
        pg_sys::ExecDropSingleTupleTableSlot(own);
        identify(slot, table, row);
    }
}

/// Points a slot at a row that is looked up only if a column of it is read.
///
/// # Safety
/// As for `store`, and `relation` is columnar and stays open while the slot has the row.
#[inline]
pub unsafe fn store_row(slot: *mut TupleTableSlot, relation: pg_sys::Relation, row: u64) {
    // SAFETY: by the caller's promise.
    unsafe { store(slot, Table::new(relation), row, RowData::Buffered(row)) }
}

/// Makes a slot of ours pass COPY's checks for NULLs, and be ignored when it is inserted.
///
/// # Safety
/// `slot` has our operations, and nothing will read its values.
#[inline]
pub unsafe fn stand_in(slot: *mut TupleTableSlot) {
    // SAFETY: by the caller's promise.
    unsafe {
        (*slot).tts_isnull.write_bytes(0, (*slot).tts_nvalid as usize);
        Slot::own(slot).source = Source::StandIn;
    }
}

/// # Safety
/// `slot` is valid.
#[inline]
pub unsafe fn is_stand_in(slot: *mut TupleTableSlot) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { Slot::of(slot) }.is_some_and(|own| matches!(own.source, Source::StandIn))
}

/// Says which stored row a slot's values are.
///
/// # Safety
/// `slot` is valid.
#[inline]
pub unsafe fn identify(slot: *mut TupleTableSlot, table: Table, row: u64) {
    // SAFETY: by the caller's promise.
    unsafe {
        (*slot).tts_tid = row_tid(row);
        (*slot).tts_tableOid = table.oid();
        if let Some(own) = Slot::of(slot) {
            own.identity = Some((table, row));
        }
    }
}

/// # Safety
/// `slot` is valid.
#[inline]
pub unsafe fn empty(slot: *mut TupleTableSlot) {
    // SAFETY: by the caller's promise.
    unsafe {
        match Slot::of(slot) {
            Some(own) => own.clear(),
            None => drop(pg_sys::ExecClearTuple(slot)),
        }
    }
}

// PostgreSQL calls the operations below only on slots that were made with them, which is what makes
// `Slot::own` sound in each.

#[pg_guard]
pub unsafe extern "C-unwind" fn init(slot: *mut TupleTableSlot) {
    let slot = slot.cast::<Slot>();
    // SAFETY: the slot is allocated and zeroed, which suits the other fields.
    unsafe {
        (&raw mut (*slot).identity).write(None);
        (&raw mut (*slot).source).write(Source::Virtual);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn release(slot: *mut TupleTableSlot) {
    // SAFETY: see above. The slot has been cleared.
    unsafe {
        let arena = std::mem::take(&mut Slot::own(slot).arena);
        if !arena.is_null() {
            pg_sys::MemoryContextDelete(arena);
        }
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn clear(slot: *mut TupleTableSlot) {
    // SAFETY: see above.
    unsafe { Slot::own(slot) }.clear();
}

#[pg_guard]
pub unsafe extern "C-unwind" fn get_some_attributes(slot: *mut TupleTableSlot, count: c_int) {
    // SAFETY: see above.
    unsafe { Slot::own(slot) }.decode(count as usize);
}

#[pg_guard]
pub unsafe extern "C-unwind" fn get_system_attribute(
    slot: *mut TupleTableSlot,
    number: c_int,
    is_null: *mut bool,
) -> pg_sys::Datum {
    // SAFETY: see above; `is_null` is the caller's output.
    let ((table, row), own) = unsafe {
        is_null.write(false);
        (stored_row(slot), Slot::own(slot))
    };
    let origin = || own.origin().unwrap_or(Origin::FROZEN);
    pg_sys::Datum::from(match number {
        pg_sys::MinTransactionIdAttributeNumber => origin().xid.0,
        pg_sys::MaxTransactionIdAttributeNumber => fetch::state(table, row).xmax(),
        // As on heap, `cmin` and `cmax` both show the last command that wrote to the row.
        _ => match fetch::state(table, row).updater {
            Some(updater) => updater.cid,
            None => Some(origin()).filter(|origin| !origin.is_frozen()).map_or(0, |origin| origin.cid),
        },
    })
}

/// # Safety
/// `slot` has our operations.
pub unsafe fn stored_row(slot: *mut TupleTableSlot) -> (Table, u64) {
    // SAFETY: by the caller's promise.
    unsafe { Slot::own(slot) }.identity.unwrap_or_else(|| {
        fail(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, "cannot retrieve a system column in this context")
    })
}

#[pg_guard]
pub unsafe extern "C-unwind" fn materialize(slot: *mut TupleTableSlot) {
    // SAFETY: see above. A virtual slot's operations work on ours, which begins with one.
    unsafe {
        let own = Slot::own(slot);
        own.decode_all();
        if let (Source::Virtual, Some(materialize)) = (own.source, pg_sys::TTSOpsVirtual.materialize) {
            pg_sys::ffi::pg_guard_ffi_boundary(|| materialize(slot));
        }
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn copy_slot(target: *mut TupleTableSlot, source: *mut TupleTableSlot) {
    // SAFETY: as for `materialize`. The source is another valid slot.
    unsafe {
        Slot::own(target).clear();
        if let Some(copy) = pg_sys::TTSOpsVirtual.copyslot {
            pg_sys::ffi::pg_guard_ffi_boundary(|| copy(target, source));
        }
        if let Some((table, row)) = Slot::of(source).and_then(|source| source.identity) {
            identify(target, table, row);
        }
    }
}

/// Triggers read the system columns from the tuple's header.
#[pg_guard]
pub unsafe extern "C-unwind" fn copy_heap_tuple(slot: *mut TupleTableSlot) -> pg_sys::HeapTuple {
    // SAFETY: see above. The slot's values are all valid once decoded, and the new tuple has a header.
    unsafe {
        let own = Slot::own(slot);
        own.decode_all();
        let base = &own.base.base;
        let tuple = pg_sys::heap_form_tuple(base.tts_tupleDescriptor, base.tts_values, base.tts_isnull);
        ((*tuple).t_self, (*tuple).t_tableOid) = (base.tts_tid, base.tts_tableOid);
        if let Some(origin) = own.origin() {
            let cid = if origin.is_frozen() { 0 } else { origin.cid };
            stamp(&mut *(*tuple).t_data, Origin { cid, ..origin }, base.tts_tid);
        }
        tuple
    }
}

/// Turns the header of a composite value, which `heap_form_tuple` makes, into that of a table's row.
pub fn stamp(header: &mut pg_sys::HeapTupleHeaderData, origin: Origin, tid: pg_sys::ItemPointerData) {
    header.t_choice.t_heap.t_xmin = origin.xid.raw();
    header.t_choice.t_heap.t_xmax = pg_sys::InvalidTransactionId;
    header.t_choice.t_heap.t_field3.t_cid = origin.cid;
    // Recent minor releases mark a composite value in these, and then read a type where the command id is.
    header.t_infomask = header.t_infomask & !pg_sys::HEAP_XACT_MASK as u16 | pg_sys::HEAP_XMAX_INVALID as u16;
    header.t_ctid = tid;
}

/// # Safety
/// `slot` has our operations.
pub unsafe fn decode_all(slot: *mut TupleTableSlot) {
    // SAFETY: by the caller's promise.
    unsafe { Slot::own(slot) }.decode_all();
}
