//! COPY's input from 14 on, where `copyfrom_internal.h` has the layout of its state.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys;

use crate::load::{Origin, State, Unparsed};

pub type StateData = pg_sys::CopyFromStateData;
pub type Options = pg_sys::CopyFormatOptions;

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
            pg_sys::pg_do_encoding_conversion_buf(
                function, from, to, source, source_len, target, target_len, true,
            ) as usize
        }
    }
}
