//! Logical decoding of columnar tables.
//!
//! Decoding skips the generic WAL records that carry our pages. So under `wal_level = logical` each change is
//! logged once more, as heap tuples, in a record of our own resource manager that recovery ignores. Only a
//! preloaded library can have one; without it, changing a published table is an error.

pub mod record;

use std::sync::atomic::{AtomicBool, Ordering};

use pgcolumnar_format::Value;
use pgrx::{PgMemoryContexts, PgSqlErrorCode, pg_sys};
use record::Kind;

use crate::errors::fail_with_hint;
use crate::storage::fetch::locate;
use crate::storage::table::Table;
use crate::storage::values::{ColumnType, Datums};
use crate::storage::xid::Origin;
use crate::{am, compat};

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Insert { new: Datums<'a> },
    Update { old_row: u64, new: Datums<'a> },
    Delete { old_row: u64 },
}

/// Set in the postmaster, from which every backend inherits it.
static HAS_MANAGER: AtomicBool = AtomicBool::new(false);

pub fn register_if_preloaded() {
    // SAFETY: only this thread touches the flag.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        HAS_MANAGER.store(compat::replication::register_manager(), Ordering::Relaxed);
    }
}

/// Call it once the change has been made. A speculative insertion is made when it is confirmed.
#[inline]
pub fn publish(table: Table, change: Change) {
    if is_decodable(table) {
        log_or_refuse(table, change);
    }
}

/// Whether `publish` would do anything with a new row.
pub fn needs_inserted_rows(table: Table) -> bool {
    // SAFETY: the relation is open.
    is_decodable(table)
        && (HAS_MANAGER.load(Ordering::Relaxed)
            || unsafe { compat::replication::published_actions(table.relation()) }.pubinsert)
}

#[inline]
fn is_decodable(table: Table) -> bool {
    compat::replication::is_wal_decodable()
        && table.needs_wal()
        && table.class().relrewrite == pg_sys::InvalidOid
}

fn log_or_refuse(table: Table, change: Change) {
    if HAS_MANAGER.load(Ordering::Relaxed) {
        // SAFETY: nothing that is allocated for the record outlives it.
        unsafe { PgMemoryContexts::new("pgcolumnar change").switch_to(|_| log(table, change)) };
    } else if is_published(table, change) {
        fail_with_hint(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            format!("cannot change columnar table \"{}\" because it is part of a publication", table.name()),
            compat::replication::PUBLISHING_HINT,
        );
    }
}

fn is_published(table: Table, change: Change) -> bool {
    // SAFETY: the relation is open.
    let actions = unsafe { compat::replication::published_actions(table.relation()) };
    match change {
        Change::Insert { .. } => actions.pubinsert,
        Change::Update { .. } => actions.pubupdate,
        Change::Delete { .. } => actions.pubdelete,
    }
}

fn log(table: Table, change: Change) {
    let (kind, old, new) = match change {
        Change::Insert { new } => (Kind::Insert, &[][..], new_tuple(table, new)),
        Change::Update { old_row, new } => {
            (Kind::Update, old_identity(table, old_row, Some(new)), new_tuple(table, new))
        }
        Change::Delete { old_row } => (Kind::Delete, old_identity(table, old_row, None), &[][..]),
    };
    record::write(table, kind, old, new);
}

fn new_tuple<'a>(table: Table, new: Datums) -> &'a [u8] {
    let mut tuple = Tuple::of_nulls(table);
    for index in 0..new.len() {
        new.with_value(index, |value| tuple.set(index, value));
    }
    tuple.form()
}

/// What heap would log of the old version: all of it, its key if that is gone or changed, or nothing.
fn old_identity<'a>(table: Table, row: u64, new: Option<Datums>) -> &'a [u8] {
    let is_full = table.class().relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL;
    let columns = if is_full {
        table.live_attribute_indexes()
    } else {
        am::key_columns(table, pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_IDENTITY_KEY)
    };
    let (mut tuple, mut is_needed) = (Tuple::of_nulls(table), is_full);
    let found = locate(table, row).expect("a row stays while its updater runs");
    found.place.data().visit(table, columns.into_iter(), |index, old| {
        is_needed |= new.is_none_or(|new| new.with_value(index, |new| new != old));
        tuple.set(index, old);
    });
    if is_needed { tuple.form() } else { &[] }
}

/// A heap tuple in the making, with no toasted value. It lives in the current memory context.
struct Tuple {
    table: Table,
    values: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
}

impl Tuple {
    fn of_nulls(table: Table) -> Self {
        let count = table.attributes().len();
        Self { table, values: vec![pg_sys::Datum::null(); count], nulls: vec![true; count] }
    }

    fn set(&mut self, index: usize, value: Value) {
        self.values[index] = ColumnType::of(&self.table.attributes()[index]).datum(value);
        self.nulls[index] = value == Value::Null;
    }

    fn form<'a>(mut self) -> &'a [u8] {
        // SAFETY: both arrays have an entry of the right type for each attribute.
        unsafe {
            let descriptor = self.table.descriptor();
            let tuple =
                &*pg_sys::heap_form_tuple(descriptor, self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
            am::slot::stamp(&mut *tuple.t_data, Origin::FROZEN, Default::default());
            std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize)
        }
    }
}
