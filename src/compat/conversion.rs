//! Changing a table's access method, which ALTER TABLE does from 15 on.

use std::ffi::CStr;

use pgrx::pg_sys;

/// From 17 on, a partitioned table has an access method, which its new partitions take.
pub const PARTITIONED_TABLES_HAVE_A_METHOD: bool = cfg!(pg_since = "17");

/// # Safety
/// The table is the current user's, and locked exclusively.
pub unsafe fn set_access_method(table: pg_sys::Oid, method: &CStr) {
    // SAFETY: the lock keeps the table's name, and each name is quoted. A failed command raises its error.
    unsafe {
        let schema = pg_sys::get_namespace_name(pg_sys::get_rel_namespace(table));
        let name = CStr::from_ptr(pg_sys::quote_qualified_identifier(schema, pg_sys::get_rel_name(table)));
        let method = CStr::from_ptr(pg_sys::quote_identifier(method.as_ptr()));
        let command = [b"ALTER TABLE ", name.to_bytes(), b" SET ACCESS METHOD ", method.to_bytes_with_nul()];
        pg_sys::SPI_connect();
        let outcome = pg_sys::SPI_execute(command.concat().as_ptr().cast(), false, 0);
        assert_eq!(outcome, pg_sys::SPI_OK_UTILITY as i32);
        pg_sys::SPI_finish();
    }
}
