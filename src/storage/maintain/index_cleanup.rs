//! Tells VACUUM which index entries lead to removed rows.
//!
//! Row numbers are never reused, so such an entry is harmless and may be cleaned at any later time.

use std::ops::Range;

use crate::storage::meta::{Meta, MetaPage};
use crate::storage::scan::TAIL_PAGES_PER_SPAN;
use crate::storage::span::{Content, Span};
use crate::storage::table::Table;

/// The removed rows among some consecutive numbers.
pub struct RemovedRows(Vec<Range<u64>>);

impl RemovedRows {
    pub fn contains(&self, row: u64) -> bool {
        self.0.get(self.0.partition_point(|rows| rows.end <= row)).is_some_and(|rows| rows.start <= row)
    }

    fn push(&mut self, rows: Range<u64>) {
        if !rows.is_empty() {
            self.0.push(rows);
        }
    }
}

/// If rows were removed since the last time, calls `clean` with all removed rows, `memory_bytes` at a time.
pub fn clean_indexes(table: Table, memory_bytes: usize, mut clean: impl FnMut(&RemovedRows)) {
    let Some(meta) = Meta::read(table).filter(|meta| meta.removed_row_count != 0) else { return };
    let mut removed = RemovedRows(Vec::new());
    let mut next = 0;
    for span in Span::iter(table, 0..meta.removed_end.get(), TAIL_PAGES_PER_SPAN) {
        let absent = span.absent();
        let is_whole =
            span.positions().len() as u64 == span.rows.end - span.rows.start && absent.count() == 0;
        if is_whole || matches!(span.content, Content::Reserved(_)) {
            removed.push(next..span.rows.start);
            next = span.rows.end;
        } else {
            for row in span.positions().filter(|&at| !absent.contains(at)).map(|at| span.row_number(at)) {
                removed.push(next..row);
                next = row + 1;
            }
        }
        // A vector may have twice the capacity that it uses.
        if 2 * size_of_val(removed.0.as_slice()) >= memory_bytes {
            clean(&removed);
            removed.0.clear();
        }
    }
    removed.push(next..meta.removed_end.get());
    clean(&removed);
    MetaPage::lock(table).update(|meta| meta.removed_row_count = 0.into());
}
