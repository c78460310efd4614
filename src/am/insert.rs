//! Inserting rows: singly, in batches, and speculatively for ON CONFLICT.

use std::ffi::c_int;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, BulkInsertStateData, TupleTableSlot};

use super::slot;
use crate::compat::callbacks::InsertOptions;
use crate::replication::{self, Change};
use crate::storage::row_lock::withdraw;
use crate::storage::state::{Lockers, RowState, States};
use crate::storage::stripe::ColumnPart;
use crate::storage::table::Table;
use crate::storage::tid_row;
use crate::storage::values::Datums;
use crate::storage::visibility::is_serializable;
use crate::storage::write::{self, Expect};
use crate::storage::xid::{Origin, Xid};

/// # Safety
/// The relation is ours, and each slot holds a row for it.
unsafe fn insert_all(
    relation: pg_sys::Relation,
    slots: &[*mut TupleTableSlot],
    cid: u32,
    expect: impl Fn(usize) -> Expect,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        let table = Table::new(relation);
        let origin = Origin { xid: Xid::current(), cid };
        for (index, &slot) in slots.iter().enumerate() {
            let row = write::insert(table, origin, Datums::of_slot(slot), expect(slots.len() - index));
            slot::identify(slot, table, row);
        }
        report_inserted(table, slots.len());
    }
}

/// Inserts rows that no index, trigger or publication needs to see. An attribute without a part is NULL.
pub fn insert_columns(
    table: Table,
    parts: &[Option<ColumnPart>],
    row_count: usize,
    cid: u32,
    options: InsertOptions,
) {
    let origin = Origin { xid: Xid::current(), cid };
    write::insert_columns(table, origin, parts, row_count, expectation(options)(row_count));
    report_inserted(table, row_count);
}

/// Call it once the rows can be found: a scan that began too early to notice them has left its lock.
fn report_inserted(table: Table, row_count: usize) {
    // SAFETY: the relation is open.
    unsafe {
        if is_serializable() {
            pg_sys::CheckForSerializableConflictIn(
                table.relation(),
                std::ptr::null_mut(),
                pg_sys::InvalidBlockNumber,
            );
        }
        pg_sys::pgstat_count_heap_insert(table.relation(), row_count as _);
    }
}

/// # Safety
/// As for `insert_all`.
unsafe fn insert_and_publish(
    relation: pg_sys::Relation,
    slots: &[*mut TupleTableSlot],
    cid: u32,
    options: InsertOptions,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        insert_all(relation, slots, cid, expectation(options));
        for &slot in slots {
            replication::publish(Table::new(relation), Change::Insert { new: Datums::of_slot(slot) });
        }
    }
}

/// PostgreSQL skips the free-space map exactly when it fills a table that its transaction has created.
fn expectation(options: InsertOptions) -> impl Fn(usize) -> Expect {
    let has = move |option: u32| options & option as InsertOptions != 0;
    move |row_count| match has(pg_sys::TABLE_INSERT_FROZEN) {
        is_frozen if is_frozen || has(pg_sys::TABLE_INSERT_SKIP_FSM) => Expect::Load { is_frozen },
        _ => Expect::Rows(row_count),
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn insert(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    cid: u32,
    options: InsertOptions,
    bulk: *mut BulkInsertStateData,
) {
    // SAFETY: PostgreSQL passes valid arguments.
    unsafe {
        insert_and_publish(relation, &[slot], cid, options);
        if !bulk.is_null() {
            crate::copy::take_over(cid, options, false);
        }
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn insert_many(
    relation: pg_sys::Relation,
    slots: *mut *mut TupleTableSlot,
    count: c_int,
    cid: u32,
    options: InsertOptions,
    _bulk: *mut BulkInsertStateData,
) {
    // SAFETY: PostgreSQL passes that many slots.
    unsafe {
        let slots = std::slice::from_raw_parts(slots, count as usize);
        for rows in slots.split(|&slot| slot::is_stand_in(slot)).filter(|rows| !rows.is_empty()) {
            insert_and_publish(relation, rows, cid, options);
        }
        crate::copy::take_over(cid, options, true);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn finish_bulk_insert(relation: pg_sys::Relation, _options: InsertOptions) {
    // SAFETY: the relation is ours.
    let table = unsafe { Table::new(relation) };
    // COPY says this of a partition whenever it turns to others, and may well come back.
    if !table.class().relispartition {
        write::finish_table(table);
    }
}

#[pg_guard]
pub unsafe extern "C-unwind" fn insert_speculatively(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    cid: u32,
    _options: InsertOptions,
    _bulk: *mut BulkInsertStateData,
    token: u32,
) {
    // SAFETY: PostgreSQL passes valid arguments.
    let (table, row) = unsafe {
        insert_all(relation, &[slot], cid, |_| Expect::NoBuffering);
        inserted_row(relation, slot)
    };
    // Nobody can look for the token yet: the index entries come later.
    let state = RowState { updater: None, lockers: Lockers::Speculative { xid: Xid::current(), token } };
    States::of(table).assign(row..row + 1, Some(state));
}

#[pg_guard]
pub unsafe extern "C-unwind" fn complete_speculation(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    _token: u32,
    succeeded: bool,
) {
    // SAFETY: the slot is the one that was inserted.
    let (table, row) = unsafe { inserted_row(relation, slot) };
    if succeeded {
        States::of(table).assign(row..row + 1, None);
        // SAFETY: the slot still holds the row.
        replication::publish(table, Change::Insert { new: unsafe { Datums::of_slot(slot) } });
    } else {
        withdraw(table, row, Origin { xid: Xid::current(), cid: 0 });
        // SAFETY: the relation is open.
        unsafe { pg_sys::pgstat_count_heap_delete(relation) };
    }
}

/// # Safety
/// The relation is ours, and the slot's row has been inserted into it.
unsafe fn inserted_row(relation: pg_sys::Relation, slot: *mut TupleTableSlot) -> (Table, u64) {
    // SAFETY: by the caller's promise.
    unsafe { (Table::new(relation), tid_row((*slot).tts_tid).expect("an inserted row has a TID")) }
}
