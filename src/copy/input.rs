//! Reads a COPY's file, program or client, and converts its encoding.
//!
//! It stops in front of anything but data. PostgreSQL then finds the end or the error for itself.

use std::ffi::{CStr, c_int};

use pgcolumnar_copy::Parser;
use pgcolumnar_format::memory;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{PgSqlErrorCode, pg_sys};

use crate::errors::{fail, fail_to_buffer};
use crate::load::{BUFFER_SIZE, Origin, State, Unparsed};

/// `PQ_LARGE_MESSAGE_LIMIT`.
const MESSAGE_SIZE_LIMIT: c_int = 0x3FFF_FFFE;
/// `MAX_CONVERSION_INPUT_LENGTH`: with this much input, a conversion that does nothing has met an error.
const LONGEST_CHARACTER_SIZE: usize = 16;
/// `MAX_CONVERSION_GROWTH`.
const CONVERSION_GROWTH: usize = 4;
/// A client that sends a message for each row is not asked after each whether there is more.
const BYTES_PER_POLL: usize = 4 << 10;

unsafe extern "C-unwind" {
    fn pq_startmsgread();
    fn pq_endmsgread();
    fn pq_peekbyte() -> c_int;
    fn pq_getbyte() -> c_int;
    fn pq_getmessage(message: pg_sys::StringInfo, size_limit: c_int) -> c_int;
}

pub struct Input {
    state: State,
    unparsed: Unparsed,
    has_ended: bool,
    /// How much more may be read on the strength of the last poll.
    credit_bytes: usize,
}

impl Input {
    pub fn take_from(state: State) -> Self {
        let [text, unconverted] = state.unparsed().map(<[u8]>::to_vec);
        state.free_buffers();
        Self { state, unparsed: Unparsed { text, unconverted }, has_ended: false, credit_bytes: 0 }
    }

    /// Lets PostgreSQL read on: first `earlier`, and then what is left here.
    pub fn hand_back(&mut self, mut earlier: Vec<u8>) {
        make_room(&mut earlier, self.unparsed.text.len());
        earlier.append(&mut self.unparsed.text);
        self.unparsed.text = earlier;
        self.state.set_unparsed(&self.unparsed);
    }

    /// What has been read and not taken, in the database's encoding.
    pub fn text(&self) -> &[u8] {
        &self.unparsed.text
    }

    /// Takes the start of the text, and makes room for about `next_len` bytes.
    pub fn take_text(&mut self, len: usize, next_len: usize) -> Vec<u8> {
        let rest = &self.unparsed.text[len..];
        let capacity = rest.len().max(next_len) + BUFFER_SIZE + Parser::SPARE_CAPACITY;
        let mut next = memory::with_capacity(capacity).unwrap_or_else(fail_to_buffer);
        next.extend_from_slice(rest);
        self.unparsed.text.truncate(len);
        std::mem::replace(&mut self.unparsed.text, next)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether `read` is unlikely to wait. It may be wrong either way, since libraries buffer the input.
    pub fn is_ready(&mut self, timeout_ms: c_int) -> bool {
        // SAFETY: the origin is open, and a `Port` starts with its socket.
        unsafe {
            let fd = match self.state.origin() {
                Origin::Client if self.credit_bytes > 0 || !self.message_rest().is_empty() => return true,
                Origin::Client => pg_sys::MyProcPort.cast::<c_int>().read(),
                _ => libc::fileno(self.state.copy_file.cast()),
            };
            let is_ready =
                libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, timeout_ms) > 0;
            self.credit_bytes = if is_ready { BYTES_PER_POLL } else { 0 };
            is_ready
        }
    }

    /// Waits for some more input, or for its end.
    pub fn read(&mut self) {
        pgrx::check_for_interrupts!();
        let conversion = self.state.conversion();
        let mut buffer = std::mem::take(self.raw_buffer());
        make_room(&mut buffer, BUFFER_SIZE);
        let len_before = buffer.len();
        self.has_ended = !match self.state.origin() {
            Origin::Client => self.read_client(&mut buffer),
            _ => self.read_file(&mut buffer),
        };
        self.state.report_bytes_read((buffer.len() - len_before) as i64);
        *self.raw_buffer() = buffer;
        if let Some(function) = conversion {
            self.convert(function);
        }
    }

    fn raw_buffer(&mut self) -> &mut Vec<u8> {
        match self.state.conversion() {
            Some(_) => &mut self.unparsed.unconverted,
            None => &mut self.unparsed.text,
        }
    }

    /// The stream remembers an error, and PostgreSQL's next read reports it.
    fn read_file(&self, buffer: &mut Vec<u8>) -> bool {
        // SAFETY: the buffer has room for that much, and grows by what was written.
        unsafe {
            let end = buffer.spare_capacity_mut().as_mut_ptr();
            let count = libc::fread(end.cast(), 1, BUFFER_SIZE, self.state.copy_file.cast());
            buffer.set_len(buffer.len() + count);
            count == BUFFER_SIZE
        }
    }

    fn read_client(&mut self, buffer: &mut Vec<u8>) -> bool {
        if self.message_rest().is_empty() && !self.receive_data_message() {
            return false;
        }
        let rest = self.message_rest();
        let count = rest.len().min(BUFFER_SIZE);
        buffer.extend_from_slice(&rest[..count]);
        // SAFETY: a COPY from the client has this buffer.
        unsafe { (*self.state.fe_msgbuf).cursor += count as c_int };
        self.credit_bytes = self.credit_bytes.saturating_sub(count.max(1));
        true
    }

    fn message_rest(&self) -> &[u8] {
        // SAFETY: a COPY from the client has this buffer, whose cursor is within its length.
        unsafe {
            let message = &*self.state.fe_msgbuf;
            &std::slice::from_raw_parts(message.data.cast(), message.len as usize)[message.cursor as usize..]
        }
    }

    /// False, with nothing consumed, if the next message is of another type.
    fn receive_data_message(&self) -> bool {
        let message = self.state.fe_msgbuf;
        // SAFETY: this is how COPY reads a message. Nothing in the closure needs dropping.
        let is_whole = unsafe {
            pg_guard_ffi_boundary(|| {
                // A cancel in the middle of a message would lose track of the protocol.
                pg_sys::QueryCancelHoldoffCount += 1;
                pq_startmsgread();
                let is_whole = if pq_peekbyte() == c_int::from(b'd') {
                    pq_getbyte();
                    Some(pq_getmessage(message, MESSAGE_SIZE_LIMIT) == 0)
                } else {
                    pq_endmsgread();
                    None
                };
                pg_sys::QueryCancelHoldoffCount -= 1;
                is_whole
            })
        };
        if is_whole == Some(false) {
            fail(
                PgSqlErrorCode::ERRCODE_CONNECTION_FAILURE,
                "unexpected EOF on client connection with an open transaction",
            );
        }
        is_whole.is_some()
    }

    fn convert(&mut self, function: pg_sys::Oid) {
        let Unparsed { text, unconverted } = &mut self.unparsed;
        let (start, room) = (text.len(), CONVERSION_GROWTH * (unconverted.len() + 1) + 1);
        make_room(text, room);
        text.resize(start + room, 0);
        unconverted.drain(..self.state.convert(function, unconverted, &mut text[start..]));
        text.truncate(start + CStr::from_bytes_until_nul(&text[start..]).map_or(0, CStr::count_bytes));
        self.has_ended |= unconverted.len() >= LONGEST_CHARACTER_SIZE;
    }
}

fn make_room(buffer: &mut Vec<u8>, extra: usize) {
    memory::make_room(buffer, extra).unwrap_or_else(fail_to_buffer);
}
