//! `pgcolumnar.alter_table_set_access_method`.

use std::ffi::CString;

use pgrx::{pg_extern, pg_sys};

use super::relation::{is_partitioned, kind, lock_owned, partition_tree, prevent_if_read_only, required};
use crate::compat;

#[pg_extern]
fn alter_table_set_access_method(table: Option<pg_sys::Oid>, method: Option<&[u8]>) {
    prevent_if_read_only(c"pgcolumnar.alter_table_set_access_method()");
    let table = required(table, "table");
    let method = CString::new(required(method, "access method")).expect("text has no zero byte");
    let lock = |oid| lock_owned(oid, pg_sys::AccessExclusiveLock);
    lock(table);
    // SAFETY: it raises an error for a wrong name, which a table without partitions would let pass.
    unsafe { pg_sys::get_table_am_oid(method.as_ptr(), false) };
    let mut tables = partition_tree(table, pg_sys::AccessExclusiveLock);
    tables.retain(|&oid| oid == table || kind(oid) != pg_sys::RELKIND_FOREIGN_TABLE);
    tables.retain(|&oid| compat::conversion::PARTITIONED_TABLES_HAVE_A_METHOD || !is_partitioned(oid));
    // A partition of another owner is refused before hours go into rewriting the rest.
    tables.iter().copied().for_each(lock);
    for oid in tables {
        // Again, as an event trigger may have dropped it.
        lock(oid);
        // SAFETY: the table is the user's, and locked exclusively.
        unsafe { compat::conversion::set_access_method(oid, &method) };
    }
}
