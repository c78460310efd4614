//! PostgreSQL's memory contexts.

use pgrx::pg_sys::{self, MemoryContext};

/// # Safety
/// `parent` is a valid memory context.
pub unsafe fn new_context(parent: MemoryContext, name: &'static std::ffi::CStr) -> MemoryContext {
    let (first_block, largest_block) = (pg_sys::ALLOCSET_DEFAULT_INITSIZE, pg_sys::ALLOCSET_DEFAULT_MAXSIZE);
    // SAFETY: by the caller's promise; the name is static.
    unsafe {
        pg_sys::AllocSetContextCreateInternal(parent, name.as_ptr(), 0, first_block as _, largest_block as _)
    }
}

/// After an error, PostgreSQL's own recovery restores the context.
#[inline]
pub fn in_context<R>(context: MemoryContext, work: impl FnOnce() -> R) -> R {
    // SAFETY: only assigns the backend thread's current context.
    let previous = unsafe { pg_sys::MemoryContextSwitchTo(context) };
    let result = work();
    // SAFETY: as above.
    unsafe { pg_sys::MemoryContextSwitchTo(previous) };
    result
}
