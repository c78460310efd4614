//! Scans in row-number order. A scan's place is a number, so packing may move rows under it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use pgcolumnar_format::RowMask;
use pgrx::{PgSqlErrorCode, pg_sys};

use super::directory::{self, Container};
use super::meta::row_end;
use super::piece::{Piece, StripePiece, TailPiece};
use super::span::{Content, Span};
use super::stripe::Stripe;
use super::table::Table;
use super::visibility::Viewer;
use super::write;
use crate::compat;
use crate::errors::fail;

/// Tail pages are read this many at a time: enough to vectorize, few enough to stay in the CPU's cache.
pub const TAIL_PAGES_PER_SPAN: usize = 32;
/// A parallel scan hands out tail rows this many at a time.
const TAIL_ROWS_PER_CLAIM: u64 = 4096;

/// Where the processes of a parallel scan take their next rows from.
#[repr(C)]
#[derive(Default)]
pub struct SharedCursor {
    next_row: AtomicU64,
}

impl SharedCursor {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn reset(&self) {
        self.next_row.store(0, Ordering::SeqCst);
    }

    fn claim(&self, table: Table, within: &Range<u64>) -> Option<Range<u64>> {
        loop {
            let next = self.next_row.load(Ordering::SeqCst);
            let (start, end) = (next.max(within.start), within.end);
            let claimed_end = match directory::first_run(table, start..end)? {
                (rows, Container::Tail { .. }) => end.min(rows.start + TAIL_ROWS_PER_CLAIM),
                (rows, _) => rows.end,
            };
            if self.next_row.compare_exchange(next, claimed_end, Ordering::SeqCst, Ordering::SeqCst).is_ok() {
                return Some(start..claimed_end);
            }
        }
    }
}

/// A span, and which of its container's positions the scan does not return.
pub struct Batch {
    pub span: Span,
    pub hidden: RowMask,
}

pub struct TableScan {
    viewer: Viewer,
    /// Later rows were inserted after the scan began.
    end: u64,
    /// What is left of the table, or of the last claim.
    pub remaining: Range<u64>,
    /// What a parallel scan shares out.
    pub claimable: Range<u64>,
    shared: *const SharedCursor,
}

impl TableScan {
    /// # Safety
    /// `relation` is columnar, and both it and `snapshot` outlive the scan and its pieces.
    pub unsafe fn begin(relation: pg_sys::Relation, snapshot: pg_sys::Snapshot) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { Self::begin_shared(relation, snapshot, std::ptr::null()) }
    }

    /// # Safety
    /// As for `begin`. `shared` is null or outlives the scan.
    pub unsafe fn begin_shared(
        relation: pg_sys::Relation,
        snapshot: pg_sys::Snapshot,
        shared: *const SharedCursor,
    ) -> Self {
        // SAFETY: by the caller's promise.
        unsafe {
            pg_sys::PredicateLockRelation(relation, snapshot);
            compat::storage::count_scan(relation);
            Self::unrecorded(Viewer::new(Table::new(relation), snapshot), shared)
        }
    }

    /// A scan that takes no predicate lock and does not count as a sequential scan.
    ///
    /// # Safety
    /// `shared` is null or outlives the scan.
    pub unsafe fn unrecorded(viewer: Viewer, shared: *const SharedCursor) -> Self {
        if !viewer.is_mvcc() {
            write::flush_table(viewer.table());
        }
        let end = row_end(viewer.table());
        Self { viewer, end, remaining: 0..if shared.is_null() { end } else { 0 }, claimable: 0..end, shared }
    }

    pub fn viewer(&self) -> Viewer {
        self.viewer
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Looks for something in the remaining rows, and in a parallel scan claims more until it is found.
    fn find<T>(&mut self, look: impl Fn(&Self) -> Option<T>) -> Option<T> {
        loop {
            if let Some(found) = look(self) {
                return Some(found);
            }
            self.remaining.start = self.remaining.end;
            // SAFETY: by the promise given when the scan began.
            self.remaining = unsafe { self.shared.as_ref() }?.claim(self.viewer.table(), &self.claimable)?;
        }
    }

    /// The next span, whatever the snapshot sees of it.
    pub fn next_span(&mut self) -> Option<Span> {
        let table = self.viewer.table();
        self.find(|scan| scan.complete(|| Span::first(table, scan.remaining.clone(), TAIL_PAGES_PER_SPAN)))
            .inspect(|span| self.remaining.start = span.rows.end)
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        self.next_span().map(|span| self.batch(span))
    }

    /// For scanning backwards. It leaves the scan's own place alone.
    pub fn last_batch(&self, rows: Range<u64>) -> Option<Batch> {
        self.complete(|| Span::last(self.viewer.table(), rows.clone())).map(|span| self.batch(span))
    }

    /// Reads a span, after writing out the rows of it that are visible but still in our own buffer.
    fn complete(&self, read: impl Fn() -> Option<Span>) -> Option<Span> {
        crate::budget::check_headroom();
        let lacks_rows = |span: &Span| {
            matches!(span.content, Content::Reserved(origin)
                if self.viewer.is_mvcc() && self.viewer.sees_insertion(origin))
        };
        let span = read()?;
        if !lacks_rows(&span) {
            return Some(span);
        }
        let table = self.viewer.table();
        write::flush_table(table);
        read().inspect(|span| {
            if lacks_rows(span) {
                let message =
                    format!("rows {:?} of table \"{}\" were never written", span.rows, table.name());
                fail(PgSqlErrorCode::ERRCODE_DATA_CORRUPTED, message);
            }
        })
    }

    /// Any snapshot but an MVCC one has to be asked row by row.
    fn batch(&self, span: Span) -> Batch {
        let hidden = if self.viewer.is_mvcc() { self.viewer.hidden(&span) } else { span.absent() };
        Batch { span, hidden }
    }

    /// The next rows that the snapshot sees. It must be an MVCC one.
    pub fn next_piece(&mut self) -> Option<Piece> {
        assert!(self.viewer.is_mvcc());
        let (viewer, table) = (self.viewer, self.viewer.table());
        loop {
            let (rows, container) = self.find(|scan| directory::first_run(table, scan.remaining.clone()))?;
            // A stripe that the engine skips needs no row states, unless their writers conflict with us.
            if let (Container::Stripe(address), false) = (container, viewer.tracks_conflicts) {
                let stripe = Stripe::open(table, address);
                let is_seen = |origin| viewer.sees_insertion(origin);
                if stripe.status(table).is_frozen() || stripe.common_origin().is_some_and(is_seen) {
                    self.remaining.start = rows.end;
                    return Some(Piece::Stripe(StripePiece::new(viewer, stripe, rows, None)));
                }
            }
            let Batch { span, hidden } = self.next_batch()?;
            if hidden.count() < hidden.row_count() {
                return Some(match span.content {
                    Content::Stripe { stripe, .. } => {
                        Piece::Stripe(StripePiece::new(viewer, stripe, span.rows, Some(hidden)))
                    }
                    _ => Piece::Tail(TailPiece::new(span, &hidden)),
                });
            }
        }
    }
}
