//! Rust values that PostgreSQL holds by pointer.

use std::ffi::{CStr, c_void};

use pgrx::{pg_guard, pg_sys};

/// Lives in a memory context of its own, so it is dropped even if an abort skips the callback that ends it.
#[repr(C)]
struct Owned<T> {
    value: T,
    context: pg_sys::MemoryContext,
    callback: pg_sys::MemoryContextCallback,
}

/// # Safety
/// `parent` is a valid context.
pub unsafe fn small_context(parent: pg_sys::MemoryContext, name: &'static CStr) -> pg_sys::MemoryContext {
    // SAFETY: these are `ALLOCSET_SMALL_SIZES`, for which PostgreSQL keeps contexts ready.
    unsafe { pg_sys::AllocSetContextCreateInternal(parent, name.as_ptr(), 0, 1024, 8 * 1024) }
}

/// Moves `value` under the current memory context. Its `Drop` must not raise an error.
pub fn hand_over<T>(value: T) -> *mut T {
    const { assert!(align_of::<T>() <= pg_sys::MAXIMUM_ALIGNOF as usize) };
    // SAFETY: the allocation fits an `Owned<T>`, and is written whole before the callback is registered.
    unsafe {
        let context = small_context(pg_sys::CurrentMemoryContext, c"pgcolumnar state");
        let owned = pg_sys::MemoryContextAlloc(context, size_of::<Owned<T>>()).cast::<Owned<T>>();
        let callback = pg_sys::MemoryContextCallback {
            func: Some(drop_value::<T>),
            arg: owned.cast(),
            ..Default::default()
        };
        owned.write(Owned { value, context, callback });
        pg_sys::MemoryContextRegisterResetCallback(context, &raw mut (*owned).callback);
        owned.cast()
    }
}

/// # Safety
/// `value` came from `hand_over`, and is not used again.
pub unsafe fn destroy<T>(value: *mut T) {
    // SAFETY: the value is the first field of its `Owned`.
    unsafe { pg_sys::MemoryContextDelete((*value.cast::<Owned<T>>()).context) }
}

#[pg_guard]
unsafe extern "C-unwind" fn drop_value<T>(value: *mut c_void) {
    // SAFETY: a context calls this once, with the value that `hand_over` wrote.
    unsafe { value.cast::<T>().drop_in_place() }
}
