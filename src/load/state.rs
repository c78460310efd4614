//! The state of a running COPY FROM. `compat::copy` has its layout, and the methods that depend on that.
//!
//! Every function here takes a valid state.

use std::ffi::{c_char, c_int, c_void};
use std::ops::{Deref, DerefMut};

use pgrx::pg_sys;

use crate::compat::copy::StateData;

/// The size that PostgreSQL expects of its input buffers.
pub const BUFFER_SIZE: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct State(*mut StateData);

impl Deref for State {
    type Target = StateData;

    #[inline(always)]
    fn deref(&self) -> &StateData {
        // SAFETY: see the module. No reference is kept across a call into PostgreSQL.
        unsafe { &*self.0 }
    }
}

impl DerefMut for State {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut StateData {
        // SAFETY: as above.
        unsafe { &mut *self.0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    File,
    Client,
    Other,
}

/// Input that COPY has read from its origin, but not parsed.
#[derive(Default)]
pub struct Unparsed {
    /// In the database's encoding, though perhaps not valid in it.
    pub text: Vec<u8>,
    /// What follows, in the file's encoding. Empty if that needs no conversion.
    pub unconverted: Vec<u8>,
}

impl State {
    /// # Safety
    /// `data` is the state of a COPY FROM, and this is not used after that has ended.
    pub unsafe fn new(data: *mut StateData) -> Self {
        Self(data)
    }

    /// The COPY FROM whose own loop has called us, as opposed to a function that it runs.
    pub fn running() -> Option<Self> {
        unsafe extern "C-unwind" {
            // pgrx's binding is a wrapper, with another address.
            fn CopyFromErrorCallback(state: *mut c_void);
        }
        let own: unsafe extern "C-unwind" fn(*mut c_void) = CopyFromErrorCallback;
        // SAFETY: the stack's entries are valid, and that callback's argument is the state.
        let context = unsafe { pg_sys::error_context_stack.as_ref()? };
        std::ptr::fn_addr_eq(context.callback?, own).then_some(Self(context.arg.cast()))
    }

    /// Runs a COPY from `begin`, frees it, and returns the number of rows.
    pub fn run(self) -> u64 {
        // SAFETY: see the module.
        unsafe {
            let row_count = pg_sys::CopyFrom(self.0.cast());
            pg_sys::EndCopyFrom(self.0.cast());
            row_count
        }
    }

    /// PostgreSQL's own parser. False at the end of the input.
    ///
    /// # Safety
    /// The context is the COPY's, and its scan tuple is the slot to fill.
    pub unsafe fn parse_row(self, context: *mut pg_sys::ExprContext) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            let slot = (*context).ecxt_scantuple;
            pg_sys::NextCopyFrom(self.0.cast(), context, (*slot).tts_values, (*slot).tts_isnull)
        }
    }

    /// `None` before the first line, and for lines that end with a carriage return alone.
    pub fn is_crlf(self) -> Option<bool> {
        const EOL_NL: u32 = 1;
        const EOL_CRNL: u32 = 3;
        [EOL_NL, EOL_CRNL].contains(&self.eol_type).then_some(self.eol_type == EOL_CRNL)
    }

    /// An input buffer that holds `bytes`, and their length.
    pub fn new_buffer(self, bytes: &[u8]) -> (*mut c_char, c_int) {
        // SAFETY: the allocation has room for the bytes and the zero that COPY expects after them.
        unsafe {
            let buffer =
                pg_sys::MemoryContextAlloc(self.copycontext, bytes.len().max(BUFFER_SIZE) + 1).cast::<u8>();
            buffer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            buffer.add(bytes.len()).write(0);
            (buffer.cast(), bytes.len() as c_int)
        }
    }
}
