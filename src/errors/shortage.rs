//! Keeps the way of an error through pgrx from needing memory, which an "out of memory" error does not have.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, ErrorData, MemoryContext};

/// Room for an error's texts. One of over 4 kB, which quotes a long statement, gets a block of its own.
const COPY_BYTES: usize = 32 << 10;

thread_local! {
    static COPY_CONTEXT: Cell<MemoryContext> = const { Cell::new(std::ptr::null_mut()) };
}

pub fn reserve_memory() {
    let name = c"pgcolumnar error".as_ptr();
    // SAFETY: the name is constant. A context keeps its first block when it is reset.
    COPY_CONTEXT.set(unsafe {
        pg_sys::AllocSetContextCreateInternal(pg_sys::TopMemoryContext, name, 0, COPY_BYTES, COPY_BYTES)
    });
}

/// pgrx copies each error that it catches into the caller's memory context. If that fails it catches the new
/// error and tries again, until PostgreSQL's error stack overflows and the server restarts. So the build script
/// has the linker send those calls here. pgrx is done with a copy before it makes the next.
#[unsafe(export_name = "__wrap_CopyErrorData")]
unsafe extern "C-unwind" fn copy_error() -> *mut ErrorData {
    unsafe extern "C-unwind" {
        fn __real_CopyErrorData() -> *mut ErrorData;
        fn geterrcode() -> c_int;
    }
    let reserved = COPY_CONTEXT.get();
    // SAFETY: called while an error is being handled. Nothing here needs dropping if that raises another.
    unsafe {
        if geterrcode() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int {
            pgcolumnar_engine::give_up_headroom();
        }
        let caller = pg_sys::CurrentMemoryContext;
        if !reserved.is_null() {
            pg_sys::MemoryContextReset(reserved);
            pg_sys::CurrentMemoryContext = reserved;
        }
        let copy = __real_CopyErrorData();
        pg_sys::CurrentMemoryContext = caller;
        copy
    }
}

/// pgrx unwinds with a panic for every SQL error. Under `RUST_BACKTRACE` it would resolve a backtrace for each,
/// which is slow and takes megabytes.
pub fn skip_backtraces() {
    let capture = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str().is_some() {
            capture(panic);
        }
    }));
}
