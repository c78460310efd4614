//! Stands in for the parser of a running COPY.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgcolumnar_format::InputColumn;
use pgrx::pg_sys::{self, ExprContext};
use pgrx::{pg_guard, pg_sys::ffi::pg_guard_ffi_boundary};

use super::State;
use super::rows::{Outcome, Target};
use crate::am::{owned, slot};
use crate::compat::callbacks::InsertOptions;
use crate::compat::copy::{self, Counter};

/// A row that claims a line of this length makes COPY write out the rows that it holds.
const FLUSHING_LINE_LENGTH: c_int = 1 << 16;

#[derive(Default)]
pub struct Batch {
    /// One for each of the COPY's columns.
    pub columns: Vec<InputColumn>,
    pub row_count: usize,
    /// The rows that are left to `Source::serve_line`, in order.
    pub odd_rows: Vec<u32>,
}

/// Every row number is one in the latest batch.
pub trait Source {
    /// After `None`, the COPY reads on with its own parser. `spent` is what was loaded of the batch before.
    fn next_batch(&mut self, spent: Batch) -> Option<Batch>;

    /// Whether a setting has changed that the remaining rows depend on. They are then not loaded.
    fn is_outdated(&self) -> bool {
        false
    }

    /// Makes errors name this row.
    fn point_at(&self, row: usize);

    /// Makes COPY's own parser read this row next. It is called for odd rows, and where `ON_ERROR` applies.
    fn serve_line(&self, row: usize);

    /// Takes credit for rows that went to the table as columns. False if the COPY's loop has to count them.
    fn count(&mut self, row_count: usize) -> bool;
}

/// What the feed changes in the COPY's state.
#[derive(Clone, Copy)]
struct Parsing {
    attribute_numbers: *mut pg_sys::List,
    field_count: c_int,
    default_count: pg_sys::AttrNumber,
}

impl Parsing {
    const NOTHING: Self = Self { attribute_numbers: null_mut(), field_count: 0, default_count: 0 };

    fn of(state: State) -> Self {
        let (attribute_numbers, field_count) = (state.attnumlist, state.max_fields);
        Self { attribute_numbers, field_count, default_count: state.num_defaults }
    }

    fn apply(self, mut state: State) {
        (state.attnumlist, state.max_fields) = (self.attribute_numbers, self.field_count);
        state.num_defaults = self.default_count;
    }
}

#[repr(C)]
pub struct Feed {
    /// The COPY's WHERE clause while the feed runs. It is first, so that its address is the feed's.
    hook: pg_sys::ExprState,
    state: State,
    parsing: Parsing,
    clause: (*mut pg_sys::Node, *mut pg_sys::ExprState),
    blank_line: &'static [u8],
    /// `None` once it has ended.
    source: Option<Box<dyn Source>>,
    target: Target,
    batch: Batch,
    row: usize,
    /// Rows that are in the table already, and that the loop has yet to count.
    uncounted: usize,
}

impl Feed {
    /// Takes over from the COPY's parser, which must be between two lines and have no buffers.
    ///
    /// # Safety
    /// The COPY's loop is running, with that command id and those options for its inserts.
    pub unsafe fn attach(mut state: State, source: Box<dyn Source>, cid: u32, options: InsertOptions) {
        let hook = pg_sys::ExprState {
            flags: pg_sys::EEO_FLAG_IS_QUAL as u8,
            evalfunc: Some(produce_row),
            ..crate::compat::expr::empty_expression_state()
        };
        let feed = Self {
            hook,
            state,
            parsing: Parsing::of(state),
            clause: (state.whereClause, state.qualexpr),
            blank_line: if state.is_crlf() == Some(true) { b"\r\n" } else { b"\n" },
            source: Some(source),
            target: Target::new(state, cid, options),
            batch: Batch::default(),
            row: 0,
            uncounted: 0,
        };
        // SAFETY: the feed lives as long as the COPY, whose loop only tests `whereClause` for null.
        unsafe {
            let feed = pgrx::PgMemoryContexts::For(state.copycontext).switch_to(|_| owned::hand_over(feed));
            (state.whereClause, state.qualexpr) = (feed.cast(), feed.cast());
            Parsing::NOTHING.apply(state);
            state.serve((*feed).blank_line);
        }
    }

    /// A COPY without columns looks the same, and has nothing to feed.
    pub fn is_attached(state: State) -> bool {
        state.attnumlist.is_null()
    }

    /// Fills the context's scan tuple. False at the end of the input.
    ///
    /// # Safety
    /// The context is the COPY's.
    #[inline(always)]
    unsafe fn next_row(&mut self, context: *mut ExprContext) -> bool {
        // SAFETY: by the caller's promise. Columns go only to tables of ours, so the slot is ours too.
        unsafe {
            if self.uncounted == 0
                && let Some(is_found) = self.advance(context)
            {
                return is_found;
            }
            self.uncounted -= 1;
            slot::stand_in((*context).ecxt_scantuple);
        }
        true
    }

    /// As `next_row`, or `None` if it has left rows to count instead.
    ///
    /// # Safety
    /// As for `next_row`.
    unsafe fn advance(&mut self, context: *mut ExprContext) -> Option<bool> {
        let mut state = self.state;
        // SAFETY: by the caller's promise. The context's memory holds nothing of the row yet.
        unsafe {
            loop {
                let outcome = match &mut self.source {
                    None => Outcome::Unparsed,
                    Some(source) if self.row == self.batch.row_count || source.is_outdated() => {
                        crate::budget::check_headroom();
                        self.batch.row_count = std::mem::take(&mut self.row);
                        match source.next_batch(std::mem::take(&mut self.batch)) {
                            Some(batch) => self.batch = self.target.accept(batch),
                            None => self.source = None,
                        }
                        continue;
                    }
                    Some(source) => self.target.load(&self.batch, &mut self.row, &mut **source, context),
                };
                match outcome {
                    Outcome::Filled => break,
                    Outcome::Stored { uncounted: 0 } => {}
                    Outcome::Stored { uncounted } => {
                        (self.uncounted, state.line_buf.len) = (uncounted, 0);
                        return None;
                    }
                    Outcome::Unparsed => {
                        self.parsing.apply(state);
                        if !state.parse_row(context) {
                            return Some(false);
                        }
                        if self.source.is_some() {
                            Parsing::NOTHING.apply(state);
                        }
                        if !state.skip_rejected_row() {
                            break;
                        }
                    }
                }
                pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
                pgrx::check_for_interrupts!();
            }
        }
        // The next rows may go to the table as columns, and must not overtake this one.
        if self.target.may_take_columns() {
            state.line_buf.len = FLUSHING_LINE_LENGTH;
        }
        Some(true)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn produce_row(
    hook: *mut pg_sys::ExprState,
    context: *mut ExprContext,
    is_null: *mut bool,
) -> pg_sys::Datum {
    // SAFETY: the hook is the start of a feed, and COPY's loop calls it as it would its own clause.
    unsafe {
        is_null.write(false);
        let feed = &mut *hook.cast::<Feed>();
        let (mut state, clause) = (feed.state, feed.clause);
        let is_found = feed.next_row(context);
        if feed.source.is_some() {
            state.serve(feed.blank_line);
        } else {
            (state.whereClause, state.qualexpr) = clause;
            owned::destroy(hook.cast::<Feed>());
        }
        if !is_found {
            // The loop has to learn of the end from its own parser.
            state.read_from(Some(if state.has_reached_end() { read_nothing } else { read_end_marker }));
            return false.into();
        }
        match clause.1.as_ref().and_then(|clause| clause.evalfunc) {
            Some(evaluate) => pg_guard_ffi_boundary(|| evaluate(clause.1, context, is_null)),
            None => true.into(),
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn read_nothing(_buffer: *mut c_void, _least: c_int, _most: c_int) -> c_int {
    // The loop has taken the end of the input for a row that its WHERE clause excludes.
    copy::add_progress(Counter::RowsExcluded, -1);
    0
}

/// COPY must remember that it stopped short of the end, since a program may then die of SIGPIPE.
#[pg_guard]
unsafe extern "C-unwind" fn read_end_marker(buffer: *mut c_void, least: c_int, most: c_int) -> c_int {
    let is_crlf = State::running().and_then(State::is_crlf) == Some(true);
    let marker: &[u8] = if is_crlf { b"\\.\r\n" } else { b"\\.\n" };
    // SAFETY: the buffer is empty, and far larger than the marker.
    unsafe {
        read_nothing(buffer, least, most);
        buffer.cast::<u8>().copy_from_nonoverlapping(marker.as_ptr(), marker.len());
    }
    State::running().inspect(|state| state.report_bytes_read(-(marker.len() as i64)));
    marker.len() as c_int
}
