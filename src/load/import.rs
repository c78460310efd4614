//! A load that is not a COPY statement: it checks what that would, and then runs the same loop.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::rc::Rc;

use pgcolumnar_format::InputColumn;
use pgrx::{PgSqlErrorCode, pg_guard, pg_sys};

use super::{BUFFER_SIZE, Batch, Feed, Source, State, Unparsed};
use crate::compat::copy::{self, Counter};
use crate::errors::fail_with_hint;
use crate::planner::nodes;

type NextColumns<'a> = dyn FnMut() -> Option<Vec<InputColumn>> + 'a;

/// Inserts the batches that `next` returns, which have a column for each of `attribute_indexes`.
/// Returns the number of rows. An error in a row gives the row's number as its line.
///
/// # Safety
/// The relation is open with `RowExclusiveLock`, and has those attributes. There is at least one.
pub unsafe fn import(relation: pg_sys::Relation, attribute_indexes: &[usize], next: &mut NextColumns) -> u64 {
    // SAFETY: by the caller's promise. The feed calls `next` only while the loop runs.
    unsafe {
        let attributes = crate::compat::storage::attributes((*relation).rd_att);
        let name =
            |&index: &usize| pg_sys::makeString(pg_sys::pstrdup(attributes[index].attname.data.as_ptr()));
        let names = nodes::list_of(attribute_indexes.iter().map(name));
        let mut state = State::begin(relation, attribute_indexes, names, Some(read));
        refuse_what_copy_would(relation);

        // Like a statement of its own, it sees the rows that came before, and later ones see its rows.
        pg_sys::CommandCounterIncrement();
        pg_sys::PushCopiedSnapshot(pg_sys::GetActiveSnapshot());
        pg_sys::UpdateActiveSnapshotCommandId();
        let stored_count = Rc::new(Cell::new(0));
        let next = std::mem::transmute::<*mut NextColumns, *mut NextColumns<'static>>(next);
        let import = Import { state, next, rows: 0..0, row_size: 0, stored_count: stored_count.clone() };
        Feed::attach(state, Box::new(import), pg_sys::GetCurrentCommandId(true), 0);
        // The loop would try to compile the feed's clause, so that is put back when the loop first reads.
        state.whereClause = std::ptr::null_mut();
        state.set_unparsed(&Unparsed::default());
        let counted = state.run();
        pg_sys::PopActiveSnapshot();
        pg_sys::CommandCounterIncrement();
        counted + stored_count.get()
    }
}

/// # Safety
/// The relation is open.
unsafe fn refuse_what_copy_would(relation: pg_sys::Relation) {
    // SAFETY: the relation is open.
    unsafe {
        let security = pg_sys::check_enable_rls((*relation).rd_id, pg_sys::InvalidOid, false);
        if security == pg_sys::CheckEnableRlsResult::RLS_ENABLED as c_int {
            fail_with_hint(
                PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                "COPY FROM not supported with row-level security",
                "Use INSERT statements instead.",
            );
        }
        if !(*relation).rd_islocaltemp {
            pg_sys::PreventCommandIfReadOnly(c"COPY FROM".as_ptr());
        }
        pg_sys::PreventCommandIfParallelMode(c"COPY FROM".as_ptr());
    }
}

/// The input is one blank line, which starts the feed.
#[pg_guard]
unsafe extern "C-unwind" fn read(buffer: *mut c_void, _least: c_int, _most: c_int) -> c_int {
    let Some(mut state) = State::running().filter(|&state| Feed::is_attached(state)) else { return 0 };
    state.whereClause = state.qualexpr.cast();
    // SAFETY: the buffer is empty.
    unsafe { buffer.cast::<u8>().write(b'\n') };
    1
}

struct Import {
    state: State,
    next: *mut NextColumns<'static>,
    /// Those of the latest batch.
    rows: Range<u64>,
    /// The mean in that batch, by which COPY bounds the rows that it holds.
    row_size: c_int,
    /// The rows that the loop has not counted.
    stored_count: Rc<Cell<u64>>,
}

impl Source for Import {
    fn next_batch(&mut self, spent: Batch) -> Option<Batch> {
        drop(spent);
        // What goes wrong in making a batch belongs to no line, and is no COPY's doing.
        // SAFETY: the top of the stack is the loop's own entry, and an abort resets the stack.
        let columns = unsafe {
            let own = pg_sys::error_context_stack;
            pg_sys::error_context_stack = (*own).previous;
            let columns = (*self.next)();
            pg_sys::error_context_stack = own;
            columns
        };
        let Some(columns) = columns else {
            self.state.set_unparsed(&Unparsed::default());
            return None;
        };
        let row_count = columns[0].values().len();
        let size_bytes: usize = columns.iter().map(|column| column.values().size_bytes()).sum();
        self.row_size = (size_bytes / row_count.max(1)).min(BUFFER_SIZE) as c_int;
        self.rows = self.rows.end..self.rows.end + row_count as u64;
        Some(Batch { columns, row_count, odd_rows: Vec::new() })
    }

    fn point_at(&self, row: usize) {
        let mut state = self.state;
        (state.cur_lineno, state.line_buf_valid) = (self.rows.start + row as u64 + 1, false);
        state.line_buf.len = self.row_size;
    }

    fn serve_line(&self, _row: usize) {
        unreachable!("an import has no odd rows, and stops at the first error");
    }

    fn count(&mut self, row_count: usize) -> bool {
        self.stored_count.update(|count| count + row_count as u64);
        copy::add_progress(Counter::RowsProcessed, row_count as i64);
        true
    }
}
