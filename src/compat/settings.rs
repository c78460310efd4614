//! Settings across PostgreSQL majors.

use std::ffi::CStr;

#[cfg(not(pg_since = "15"))]
use pgrx::pg_sys::EmitWarningsOnPlaceholders as MarkGUCPrefixReserved;
#[cfg(pg_since = "15")]
use pgrx::pg_sys::MarkGUCPrefixReserved;

pub fn reserve_prefix(prefix: &CStr) {
    // SAFETY: the prefix is a valid C string, which PostgreSQL copies.
    unsafe { MarkGUCPrefixReserved(prefix.as_ptr()) }
}
