//! The state of a running COPY FROM. Its layout is in `copyfrom_internal.h` from 14 on.
//!
//! Every function here takes a valid state.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use pgrx::pg_sys;

cfg_select! {
    not(pg_since = "14") => {
        pub use super::copy13::StateData;
        type Options = StateData;
    }
    _ => {
        pub type StateData = pg_sys::CopyFromStateData;
        type Options = pg_sys::CopyFormatOptions;
    }
}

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

    /// Checks INSERT privileges, and prepares a COPY in text format that reads from `read`.
    ///
    /// # Safety
    /// The relation is open and locked for writing, and has these attributes.
    pub unsafe fn begin(
        relation: pg_sys::Relation,
        attribute_indexes: &[usize],
        names: *mut pg_sys::List,
        read: pg_sys::copy_data_source_cb,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            let parse = pg_sys::make_parsestate(null_mut());
            let lock_mode = pg_sys::RowExclusiveLock as _;
            let item =
                pg_sys::addRangeTableEntryForRelation(parse, relation, lock_mode, null_mut(), false, false);
            let required = cfg_select! {
                not(pg_since = "16") => &mut *(*item).p_rte,
                _ => &mut *(*item).p_perminfo,
            };
            required.requiredPerms = pg_sys::ACL_INSERT as _;
            for &index in attribute_indexes {
                let member = index as c_int + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber;
                required.insertedCols = pg_sys::bms_add_member(required.insertedCols, member);
            }
            cfg_select! {
                not(pg_since = "16") => pg_sys::ExecCheckRTPerms((*parse).p_rtable, true),
                _ => pg_sys::ExecCheckPermissions((*parse).p_rtable, (*parse).p_rteperminfos, true),
            };
            Self(cfg_select! {
                not(pg_since = "14") => pg_sys::BeginCopyFrom(parse, relation, null_mut(), false, read, names, null_mut()).cast(),
                _ => pg_sys::BeginCopyFrom(parse, relation, null_mut(), null_mut(), false, read, names, null_mut()),
            })
        }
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

    pub fn options(&self) -> &Options {
        cfg_select! {
            not(pg_since = "14") => self,
            _ => &self.opts,
        }
    }

    /// `None` for a format that is neither CSV nor text.
    pub fn is_csv(self) -> Option<bool> {
        let options = self.options();
        cfg_select! {
            pg_since = "19" => match options.format {
                pg_sys::CopyFormat::COPY_FORMAT_TEXT => Some(false),
                pg_sys::CopyFormat::COPY_FORMAT_CSV => Some(true),
                _ => None,
            },
            _ => (!options.binary).then_some(options.csv_mode),
        }
    }

    /// `None` before the first line, and for lines that end with a carriage return alone.
    pub fn is_crlf(self) -> Option<bool> {
        const EOL_NL: u32 = 1;
        const EOL_CRNL: u32 = 3;
        [EOL_NL, EOL_CRNL].contains(&self.eol_type).then_some(self.eol_type == EOL_CRNL)
    }

    pub fn default_marker(&self) -> Option<&CStr> {
        cfg_select! {
            not(pg_since = "16") => None,
            // SAFETY: the option is null or a string.
            _ => (!self.opts.default_print.is_null()).then(|| unsafe { CStr::from_ptr(self.opts.default_print) }),
        }
    }

    /// The attributes that the input lacks and that have a default, with its expression.
    pub fn defaults(self) -> Vec<(usize, *mut pg_sys::ExprState)> {
        let is_dense = cfg!(not(pg_since = "16"));
        // SAFETY: both arrays have these entries.
        let default = |position: usize| unsafe {
            let index = *self.defmap.add(position) as usize;
            (index, *self.defexprs.add(if is_dense { position } else { index }))
        };
        (0..self.num_defaults as usize).map(default).collect()
    }

    /// Calls an attribute's input function. `None` after an error that `ON_ERROR` would handle.
    ///
    /// # Safety
    /// `text` is null or a string, and the attribute is one of the COPY's.
    #[inline]
    pub unsafe fn input(self, index: usize, text: *mut c_char, modifier: i32) -> Option<pg_sys::Datum> {
        // SAFETY: by the caller's promise.
        unsafe {
            let (function, parameter) = (self.in_functions.add(index), *self.typioparams.add(index));
            #[cfg(pg_since = "17")]
            if !self.escontext.is_null() {
                let (mut datum, errors) = (pg_sys::Datum::null(), self.escontext);
                let is_valid = pg_sys::InputFunctionCallSafe(
                    function,
                    text,
                    parameter,
                    modifier,
                    errors.cast(),
                    &mut datum,
                );
                (*errors).error_occurred = false;
                return is_valid.then_some(datum);
            }
            Some(pg_sys::InputFunctionCall(function, text, parameter, modifier))
        }
    }

    /// After `parse_row`: whether `ON_ERROR` skips the row, which is then accounted for.
    pub fn skip_rejected_row(self) -> bool {
        #[cfg(pg_since = "17")]
        if self.opts.on_error == pg_sys::CopyOnErrorChoice::COPY_ON_ERROR_IGNORE
            // SAFETY: that option comes with a context for errors.
            && unsafe { (&raw mut (*(*self.0).escontext).error_occurred).replace(false) }
        {
            // SAFETY: it only stores the number.
            unsafe {
                pg_sys::pgstat_progress_update_param(
                    pg_sys::PROGRESS_COPY_TUPLES_SKIPPED as _,
                    self.num_errors as _,
                )
            };
            #[cfg(pg_since = "18")]
            if (1..self.num_errors as i64).contains(&self.opts.reject_limit) {
                let limit = self.opts.reject_limit;
                crate::storage::table::fail(
                    pgrx::PgSqlErrorCode::ERRCODE_INVALID_TEXT_REPRESENTATION,
                    format!("skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility"),
                );
            }
            return true;
        }
        false
    }

    /// Makes the loop read `line` next, which is valid in the database's encoding and has its ending.
    ///
    /// # Safety
    /// The line lives until it has been read, and the loop reads nothing after it.
    #[inline(always)]
    pub unsafe fn serve(mut self, line: &[u8]) {
        let view = (line.as_ptr().cast_mut().cast(), 0, line.len() as c_int);
        cfg_select! {
            not(pg_since = "14") => (self.raw_buf, self.raw_buf_index, self.raw_buf_len) = view,
            _ => (self.input_buf, self.input_buf_index, self.input_buf_len) = view,
        }
        #[cfg(pg_since = "19")]
        {
            // That reader asks for more input before it looks at a short line.
            self.simd_enabled = false;
        }
    }
}

cfg_select! {
    not(pg_since = "14") => {}
    _ => {
        impl State {
            pub fn origin(self) -> Origin {
                match self.copy_src {
                    pg_sys::CopySource::COPY_FILE => Origin::File,
                    pg_sys::CopySource::COPY_FRONTEND => Origin::Client,
                    _ => Origin::Other,
                }
            }

            pub fn has_reached_end(self) -> bool {
                self.raw_reached_eof
            }

            /// From here on the input comes from `read`, and nothing of the old one is left.
            pub fn read_from(mut self, read: pg_sys::copy_data_source_cb) {
                (self.copy_src, self.data_source_cb) = (pg_sys::CopySource::COPY_CALLBACK, read);
                (self.raw_reached_eof, self.input_reached_eof, self.input_reached_error) = (false, false, false);
                (self.raw_buf_index, self.raw_buf_len, self.input_buf_index, self.input_buf_len) = (0, 0, 0, 0);
            }

            /// The function that converts the file's encoding, if it needs converting.
            pub fn conversion(self) -> Option<pg_sys::Oid> {
                self.need_transcoding.then_some(self.conversion_proc)
            }

            /// The ends of the buffers that are not parsed yet, as in `Unparsed`.
            pub fn unparsed(&self) -> [&[u8]; 2] {
                // SAFETY: the indexes lie within the buffers.
                let part = |buffer: *mut c_char, start: c_int, end: c_int| unsafe {
                    std::slice::from_raw_parts(buffer.cast::<u8>().add(start as usize), (end - start) as usize)
                };
                match self.need_transcoding {
                    true => [
                        part(self.input_buf, self.input_buf_index, self.input_buf_len),
                        part(self.raw_buf, self.raw_buf_index, self.raw_buf_len),
                    ],
                    false => [part(self.raw_buf, self.input_buf_index, self.raw_buf_len), &[]],
                }
            }

            /// Until `set_unparsed`, the loop may read only what is served.
            pub fn free_buffers(self) {
                // SAFETY: COPY or `set_unparsed` allocated them, and they are one if nothing is converted.
                unsafe {
                    pg_sys::pfree(self.raw_buf.cast());
                    if self.need_transcoding {
                        pg_sys::pfree(self.input_buf.cast());
                    }
                }
            }

            /// Buffers larger than usual do no harm: COPY refills one only when it has come to its end.
            pub fn set_unparsed(mut self, unparsed: &Unparsed) {
                (self.input_buf, self.input_buf_len) = self.new_buffer(&unparsed.text);
                (self.raw_buf, self.raw_buf_len) = match self.need_transcoding {
                    true => self.new_buffer(&unparsed.unconverted),
                    // COPY has yet to validate it.
                    false => (self.input_buf, std::mem::take(&mut self.input_buf_len)),
                };
                (self.input_buf_index, self.raw_buf_index, self.input_reached_error) = (0, 0, false);
            }

            pub fn report_bytes_read(mut self, count: i64) {
                self.bytes_processed = self.bytes_processed.wrapping_add_signed(count);
                let parameter = pg_sys::PROGRESS_COPY_BYTES_PROCESSED as _;
                // SAFETY: it only stores the number.
                unsafe { pg_sys::pgstat_progress_update_param(parameter, self.bytes_processed as _) };
            }

            /// Converts the longest valid prefix of `source` that fits, and returns its length.
            /// `target` gets the result, and then a zero.
            pub fn convert(self, function: pg_sys::Oid, source: &[u8], target: &mut [u8]) -> usize {
                // SAFETY: the lengths are the slices', and the source is only read.
                unsafe {
                    let (from, to) = (self.file_encoding, pg_sys::GetDatabaseEncoding());
                    let (source, source_len) = (source.as_ptr().cast_mut(), source.len() as c_int);
                    let (target, target_len) = (target.as_mut_ptr(), target.len() as c_int);
                    pg_sys::pg_do_encoding_conversion_buf(function, from, to, source, source_len, target, target_len, true)
                        as usize
                }
            }
        }
    }
}

impl State {
    pub(super) fn new_buffer(self, bytes: &[u8]) -> (*mut c_char, c_int) {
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

/// What `pg_stat_progress_copy` counts. 13 has no such view.
#[derive(Clone, Copy)]
pub enum Counter {
    RowsProcessed = 2,
    RowsExcluded = 3,
}

pub fn add_progress(_counter: Counter, _amount: i64) {
    #[cfg(pg_since = "14")]
    // SAFETY: only this backend writes its entry.
    unsafe {
        if let Some(entry) = pg_sys::MyBEEntry.as_ref() {
            let total = entry.st_progress_param[_counter as usize] + _amount;
            pg_sys::pgstat_progress_update_param(_counter as c_int, total);
        }
    }
}

/// Whether an insert computes or checks anything but that some attributes are not null.
pub fn has_row_expressions(constraints: &pg_sys::TupleConstr) -> bool {
    #[cfg(pg_since = "18")]
    if constraints.has_generated_virtual {
        return true;
    }
    constraints.num_check > 0 || constraints.has_generated_stored
}
