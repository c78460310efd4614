//! `pgcolumnar.alter_table_set_access_method`.

use std::ffi::CString;

use pgrx::{PgSqlErrorCode, pg_extern, pg_sys};

use super::relation::{Need, permitted};
use crate::compat;
use crate::storage::table::fail;

#[pg_extern]
fn alter_table_set_access_method(table: Option<pg_sys::Oid>, method: Option<&[u8]>) {
    // SAFETY: it only raises an error, on a standby or in a read-only transaction.
    unsafe { pg_sys::PreventCommandIfReadOnly(c"pgcolumnar.alter_table_set_access_method()".as_ptr()) };
    let oid = permitted(table, Need::Ownership);
    let Some(method) = method else {
        fail(PgSqlErrorCode::ERRCODE_NULL_VALUE_NOT_ALLOWED, "access method must not be null")
    };
    let method = CString::new(method).expect("text has no zero byte");
    // SAFETY: the table is locked exclusively, and is the user's even if it changed while we waited.
    unsafe {
        pg_sys::LockRelationOid(oid, pg_sys::AccessExclusiveLock as _);
        compat::conversion::set_access_method(permitted(table, Need::Ownership), &method);
    }
}
