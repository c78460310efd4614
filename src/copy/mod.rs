//! Takes over the parsing of a running COPY FROM. `docs/loading.md` explains the design.
//!
//! No hook can announce a connection's first COPY, since opening its table is what loads this library. So
//! every COPY starts with PostgreSQL's parser, and is taken over when it first hands rows to a table of ours.
//! Whatever may end the COPY is handed back unparsed, so PostgreSQL raises every error and sees the end.

mod format;
mod input;

use std::ffi::c_int;
use std::sync::Arc;

use input::Input;
use pgcolumnar_copy::{Lines, Parser};
use pgcolumnar_format::{Error, InputColumn, memory};
use pgrx::pg_sys;

use crate::compat::callbacks::InsertOptions;
use crate::crew::{Crew, Jobs};
use crate::errors::fail_to_buffer;
use crate::load::{BUFFER_SIZE, Batch, Feed, Origin, Source, State};

/// With its columns, a chunk of this size about fills a core's cache.
const CHUNK_SIZE: usize = 512 << 10;
/// A longer line is left to PostgreSQL.
const LINE_SIZE_LIMIT: usize = 16 << 20;
/// Bounds the chunks in progress where long lines make them large.
const READ_AHEAD_LIMIT: usize = 64 << 20;
/// A COPY that inserts row by row is left alone for so long, since a short one would gain nothing.
const LEAST_LINE_COUNT: u64 = 1000;
const LEAST_BYTE_COUNT: usize = BUFFER_SIZE - 1;

/// Does nothing unless COPY's loop is the caller, and the rest of its input can be parsed natively.
///
/// # Safety
/// The caller is inserting with this command id and these options.
#[inline]
pub unsafe fn take_over(cid: u32, options: InsertOptions, is_batch: bool) {
    let Some(state) = State::running() else { return };
    if Feed::is_attached(state) || state.has_reached_end() || state.origin() == Origin::Other {
        return;
    }
    let is_long =
        is_batch || state.cur_lineno >= LEAST_LINE_COUNT || state.line_buf.len as usize >= LEAST_BYTE_COUNT;
    // More is there only while PostgreSQL works through what was handed back.
    let is_caught_up = state.unparsed().iter().all(|part| part.len() <= BUFFER_SIZE);
    if is_long
        && is_caught_up
        && crate::api::settings::ENABLE_NATIVE_COPY.get()
        && let Some(parser) = format::parser(state)
    {
        let reader = Reader {
            state,
            parser: Arc::new(parser),
            // SAFETY: only this thread touches the setting.
            time_zone: unsafe { pg_sys::session_timezone },
            input: Input::take_from(state),
            jobs: Jobs::new(),
            job_bytes: 0,
            spent: Vec::new(),
            chunk_size: BUFFER_SIZE,
            chunk: Vec::new(),
            lines: Lines::default(),
            lines_before: state.cur_lineno,
            first_line: state.cur_lineno + 1,
        };
        // SAFETY: the loop inserts between two lines, and the input has taken its buffers.
        unsafe { Feed::attach(state, Box::new(reader), cid, options) };
    }
}

type Parsed = (Vec<u8>, Result<(Vec<InputColumn>, Lines), Error>);

struct Reader {
    state: State,
    parser: Arc<Parser>,
    /// The zone that the parser was made for.
    time_zone: *mut pg_sys::pg_tz,
    input: Input,
    jobs: Jobs<Parsed>,
    /// The size of their text.
    job_bytes: usize,
    /// The columns of earlier batches, for their memory.
    spent: Vec<Vec<InputColumn>>,
    /// How much text to gather for the next job.
    chunk_size: usize,
    /// The text of the latest batch.
    chunk: Vec<u8>,
    lines: Lines,
    lines_before: u64,
    first_line: u64,
}

impl Reader {
    /// Starts parsing the whole lines that have been read. False if there are none.
    fn start_job(&mut self) -> bool {
        let text = self.input.text();
        let len = self.parser.dialect().whole_lines_len(text);
        if len == 0 {
            self.chunk_size = self.chunk_size.max(2 * text.len());
            return false;
        }
        self.chunk_size = CHUNK_SIZE.min(2 * self.chunk_size);
        let (mut chunk, parser) = (self.input.take_text(len, self.chunk_size), self.parser.clone());
        self.job_bytes += len;
        let spent = self.spent.pop().unwrap_or_default();
        self.jobs.push(move || {
            let parsed = parser.parse(&mut chunk, spent);
            (chunk, parsed)
        });
        true
    }

    fn can_read(&self) -> bool {
        !self.input.has_ended() && self.input.text().len() < LINE_SIZE_LIMIT
    }

    fn read(&mut self) {
        self.input.read();
        if self.input.text().len() >= self.chunk_size {
            self.start_job();
        }
    }

    /// Waits for input only once all that has arrived is loaded, as PostgreSQL's own parser does.
    fn next_parsed(&mut self) -> Option<Parsed> {
        loop {
            while !self.jobs.is_full()
                && self.job_bytes < READ_AHEAD_LIMIT
                && self.can_read()
                && self.input.is_ready(0)
            {
                self.read();
            }
            if let Some(parsed) = self.jobs.pop() {
                self.job_bytes -= parsed.0.len();
                return Some(parsed);
            }
            let crew = Crew::get();
            if self.can_read() && (self.input.is_ready(1) || crew.lend_a_hand()) || self.start_job() {
                pgrx::check_for_interrupts!();
            } else if self.can_read() {
                crew.dismiss();
                self.point_at_next_line();
                self.read();
            } else {
                return None;
            }
        }
    }

    fn point_at_next_line(&mut self) {
        (self.state.cur_lineno, self.state.line_buf_valid) = (self.lines_before + 1, false);
    }

    /// Gives PostgreSQL `text`, and all that has been read after it.
    fn hand_back(&mut self, mut text: Vec<u8>) {
        while let Some((chunk, _)) = self.jobs.pop() {
            memory::make_room(&mut text, chunk.len()).unwrap_or_else(fail_to_buffer);
            text.extend(chunk);
        }
        self.input.hand_back(text);
        self.state.cur_lineno = self.lines_before;
        pgrx::debug1!("pgcolumnar parsed lines {} to {}", self.first_line, self.lines_before);
    }
}

impl Source for Reader {
    fn next_batch(&mut self, spent: Batch) -> Option<Batch> {
        if self.chunk.len() <= 2 * CHUNK_SIZE {
            self.spent.push(spent.columns);
        }
        let (mut chunk, lines) = (std::mem::take(&mut self.chunk), std::mem::take(&mut self.lines));
        self.lines_before += lines.count_before(spent.row_count);
        self.point_at_next_line();
        chunk.drain(..lines.start(spent.row_count));
        if chunk.is_empty() && !self.is_outdated() {
            drop(std::mem::take(&mut chunk));
            if let Some((chunk, parsed)) = self.next_parsed() {
                let (columns, mut lines) = parsed.unwrap_or_else(fail_to_buffer);
                let batch = Batch {
                    columns,
                    row_count: lines.row_count(),
                    odd_rows: std::mem::take(&mut lines.odd_rows),
                };
                (self.chunk, self.lines) = (chunk, lines);
                return Some(batch);
            }
        }
        self.hand_back(chunk);
        None
    }

    /// A trigger may set the time zone.
    fn is_outdated(&self) -> bool {
        // SAFETY: only this thread touches the setting.
        self.time_zone != unsafe { pg_sys::session_timezone }
    }

    #[inline]
    fn point_at(&self, row: usize) {
        let mut state = self.state;
        let line = &self.chunk[self.lines.span(row)];
        let line = &line[..line.len() - 1 - usize::from(self.parser.dialect().is_crlf)];
        (state.cur_lineno, state.line_buf_valid) =
            (self.lines_before + self.lines.count_before(row + 1), true);
        state.line_buf.len = 0;
        // SAFETY: the buffer is COPY's own, and the line is far below its limit.
        unsafe {
            pg_sys::appendBinaryStringInfo(&mut state.line_buf, line.as_ptr().cast(), line.len() as c_int)
        };
    }

    fn serve_line(&self, row: usize) {
        let mut state = self.state;
        state.cur_lineno = self.lines_before + self.lines.count_before(row);
        // SAFETY: the chunk stays until the next batch, and the line is whole and valid.
        unsafe { state.serve(&self.chunk[self.lines.span(row)]) };
    }

    /// The statement's result is a variable of the loop.
    fn count(&mut self, _row_count: usize) -> bool {
        false
    }
}
