//! COPY's state on 13, where it is private to `copy.c`. That major has had its last release, so this is final.
//!
//! 13 converts and validates the encoding a line at a time, so it has only the one buffer.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{self, List};

use crate::load::{Origin, State, Unparsed};

const COPY_FILE: u32 = 0;
const COPY_NEW_FE: u32 = 2;
const COPY_CALLBACK: u32 = 3;

pub type Options = StateData;

#[repr(C)]
#[allow(non_snake_case)]
pub struct StateData {
    copy_dest: u32,
    pub copy_file: *mut pg_sys::FILE,
    pub fe_msgbuf: pg_sys::StringInfo,
    is_copy_from: bool,
    reached_eof: bool,
    pub eol_type: u32,
    pub file_encoding: c_int,
    need_transcoding: bool,
    encoding_embeds_ascii: bool,
    pub rel: pg_sys::Relation,
    queryDesc: *mut pg_sys::QueryDesc,
    pub attnumlist: *mut List,
    filename: *mut c_char,
    is_program: bool,
    data_source_cb: pg_sys::copy_data_source_cb,
    pub binary: bool,
    freeze: bool,
    pub csv_mode: bool,
    header_line: bool,
    pub null_print: *mut c_char,
    null_print_len: c_int,
    null_print_client: *mut c_char,
    pub delim: *mut c_char,
    pub quote: *mut c_char,
    pub escape: *mut c_char,
    force_quote: *mut List,
    force_quote_all: bool,
    force_quote_flags: *mut bool,
    force_notnull: *mut List,
    pub force_notnull_flags: *mut bool,
    force_null: *mut List,
    pub force_null_flags: *mut bool,
    convert_selectively: bool,
    convert_select: *mut List,
    pub convert_select_flags: *mut bool,
    pub whereClause: *mut pg_sys::Node,
    cur_relname: *const c_char,
    pub cur_lineno: u64,
    pub cur_attname: *const c_char,
    pub cur_attval: *const c_char,
    pub copycontext: pg_sys::MemoryContext,
    out_functions: *mut pg_sys::FmgrInfo,
    rowcontext: pg_sys::MemoryContext,
    pub num_defaults: pg_sys::AttrNumber,
    pub in_functions: *mut pg_sys::FmgrInfo,
    pub typioparams: *mut pg_sys::Oid,
    pub defmap: *mut c_int,
    pub defexprs: *mut *mut pg_sys::ExprState,
    pub volatile_defexprs: bool,
    range_table: *mut List,
    pub qualexpr: *mut pg_sys::ExprState,
    transition_capture: *mut pg_sys::TransitionCaptureState,
    attribute_buf: pg_sys::StringInfoData,
    pub max_fields: c_int,
    raw_fields: *mut *mut c_char,
    pub line_buf: pg_sys::StringInfoData,
    line_buf_converted: bool,
    pub line_buf_valid: bool,
    pub raw_buf: *mut c_char,
    pub raw_buf_index: c_int,
    pub raw_buf_len: c_int,
}

/// `since14.rs` describes these.
impl State {
    /// A file in another encoding is left to PostgreSQL, which cannot convert it in bulk.
    pub fn origin(self) -> Origin {
        match self.copy_dest {
            // SAFETY: it only reads a setting.
            _ if self.file_encoding != unsafe { pg_sys::GetDatabaseEncoding() } => Origin::Other,
            COPY_FILE => Origin::File,
            COPY_NEW_FE => Origin::Client,
            _ => Origin::Other,
        }
    }

    pub fn has_reached_end(self) -> bool {
        self.reached_eof
    }

    pub fn read_from(mut self, read: pg_sys::copy_data_source_cb) {
        (self.copy_dest, self.data_source_cb) = (COPY_CALLBACK, read);
        (self.raw_buf_index, self.raw_buf_len) = (0, 0);
    }

    pub fn conversion(self) -> Option<pg_sys::Oid> {
        None
    }

    pub fn unparsed(&self) -> [&[u8]; 2] {
        // SAFETY: the buffer has that many bytes.
        let buffer = unsafe { std::slice::from_raw_parts(self.raw_buf.cast(), self.raw_buf_len as usize) };
        [&buffer[self.raw_buf_index as usize..], &[]]
    }

    pub fn free_buffers(self) {
        // SAFETY: COPY or `set_unparsed` allocated it.
        unsafe { pg_sys::pfree(self.raw_buf.cast()) };
    }

    pub fn set_unparsed(mut self, unparsed: &Unparsed) {
        (self.raw_buf, self.raw_buf_len) = self.new_buffer(&unparsed.text);
        self.raw_buf_index = 0;
    }

    pub fn report_bytes_read(self, _count: i64) {}

    pub fn convert(self, _function: pg_sys::Oid, _source: &[u8], _target: &mut [u8]) -> usize {
        0
    }
}
