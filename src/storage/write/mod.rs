//! This backend's writers, one for each table, and when their buffers are written out.
//!
//! A buffer may outlive its command. It is flushed before anything needs its rows on disk: a scan, another
//! command's insert, a change of the table's file, parallel workers, and commit. Abort discards it.

mod writer;

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use hashbrown::HashMap;
use pgrx::pg_sys;
use writer::Writer;
pub use writer::{Expect, LARGE_ROW_COUNT};

use super::stripe::{ColumnPart, StripeBuilder};
use super::table::Table;
use super::values::Datums;
use super::xid::Origin;
use super::{fetch, maintain, streak};

/// For the stripes that are filling, in all tables together. As much again may be with the helpers.
const BUFFER_LIMIT_BYTES: usize = StripeBuilder::SIZE_LIMIT + (32 << 20);

#[derive(Default)]
struct Writers {
    by_table: HashMap<pg_sys::Oid, Writer>,
    /// At least what the filling stripes take.
    buffered_bytes: usize,
    /// The table whose stripe was last handed to the helpers.
    encoding_table: Option<pg_sys::Oid>,
}

thread_local! {
    /// Never dropped: a process that exits in the middle of a write can no longer release what they hold.
    static WRITERS: ManuallyDrop<RefCell<Writers>> = ManuallyDrop::default();
}

#[inline]
fn with_writers<R>(action: impl FnOnce(&mut Writers) -> R) -> R {
    WRITERS.with(|writers| action(&mut writers.borrow_mut()))
}

/// Stores a row and returns its number.
#[inline]
pub fn insert(table: Table, origin: Origin, datums: Datums, expect: Expect) -> u64 {
    write(table, origin, |writer| writer.insert(table, datums, expect))
}

/// Stores the new version of an updated row, and returns its number.
#[inline]
pub fn insert_version(table: Table, origin: Origin, datums: Datums) -> u64 {
    write(table, origin, |writer| {
        writer.is_update = true;
        writer.insert(table, datums, Expect::Rows(1))
    })
}

/// Buffers rows whose numbers nobody needs.
pub fn insert_columns(
    table: Table,
    origin: Origin,
    parts: &[Option<ColumnPart>],
    row_count: usize,
    expect: Expect,
) {
    write(table, origin, |writer| writer.insert_columns(table, parts, row_count, expect));
}

/// Gives `action` the table's writer for this command, and keeps all buffers within their limit.
#[inline]
fn write<R>(table: Table, origin: Origin, action: impl Fn(&mut Writer) -> R) -> R {
    crate::budget::check_headroom();
    let oid = table.oid();
    loop {
        let result = with_writers(|writers| {
            let writer = writers.by_table.entry(oid).or_insert_with(|| Writer::new(origin));
            if writer.origin != origin {
                return None;
            }
            let bytes_before = writer.buffered_bytes();
            let result = action(writer);
            writers.buffered_bytes =
                (writers.buffered_bytes + writer.buffered_bytes()).saturating_sub(bytes_before);
            if writer.is_encoding()
                && let Some(other) = writers.encoding_table.replace(oid).filter(|&other| other != oid)
            {
                writers.with_writer(other, Writer::finish_encoding);
            }
            if writers.buffered_bytes > BUFFER_LIMIT_BYTES {
                writers.make_room();
            }
            Some(result)
        });
        match result {
            Some(result) => return result,
            None => finish_table(table),
        }
    }
}

impl Writers {
    /// A dropped table keeps its buffer until the transaction ends, since a savepoint may bring it back.
    fn with_writer(&mut self, oid: pg_sys::Oid, action: impl FnOnce(&mut Writer, Table)) {
        if let Some(writer) = self.by_table.get_mut(&oid).filter(|writer| writer.has_buffer()) {
            with_table(oid, |table| action(writer, table));
        }
    }

    /// Flushes the largest buffers until a quarter of the budget is free.
    #[cold]
    fn make_room(&mut self) {
        let mut sizes: Vec<_> =
            self.by_table.iter().map(|(&oid, writer)| (writer.buffered_bytes(), oid)).collect();
        sizes.sort_unstable_by_key(|&(bytes, _)| bytes);
        self.buffered_bytes = sizes.iter().map(|&(bytes, _)| bytes).sum();
        while let Some((bytes, oid)) =
            sizes.pop().filter(|_| self.buffered_bytes > BUFFER_LIMIT_BYTES / 4 * 3)
        {
            self.with_writer(oid, Writer::flush);
            self.buffered_bytes -= bytes;
        }
    }
}

/// Opens a table that this transaction has written to, unless it has dropped it since.
fn with_table<R>(oid: pg_sys::Oid, action: impl FnOnce(Table) -> R) -> Option<R> {
    // SAFETY: the write's lock is still held. The relation stays open for the action, or until abort.
    unsafe {
        let relation = pg_sys::try_relation_open(oid, pg_sys::NoLock as _);
        if relation.is_null() {
            return None;
        }
        let result = super::is_columnar(relation).then(|| action(Table::new(relation)));
        pg_sys::relation_close(relation, pg_sys::NoLock as _);
        result
    }
}

pub fn with_buffered_row<R>(
    table: Table,
    row: u64,
    action: impl FnOnce(&StripeBuilder, usize) -> R,
) -> Option<R> {
    WRITERS.with(|writers| {
        let writers = writers.borrow();
        let (builder, position) = writers.by_table.get(&table.oid())?.buffered_row(row)?;
        Some(action(builder, position))
    })
}

pub fn flush_table(table: Table) {
    streak::release();
    fetch::forget_last_stripe();
    with_writers(|writers| writers.by_table.get_mut(&table.oid()).map(|writer| writer.flush(table)));
}

/// Ends the table's writer, and packs the tail if that writer has made it long enough.
pub fn finish_table(table: Table) {
    flush_table(table);
    let writer = with_writers(|writers| writers.by_table.remove(&table.oid()));
    if writer.is_some_and(|writer| writer.should_pack) {
        maintain::pack_recent(table);
    }
}

/// Ends the writers of the commands from `first_cid` on.
pub fn finish_commands(first_cid: u32) {
    streak::release();
    let mut due = Vec::new();
    with_writers(|writers| {
        writers.by_table.retain(|&oid, writer| {
            let has_work = writer.has_buffer() || writer.should_pack;
            if has_work && writer.origin.cid >= first_cid {
                due.push(oid);
            }
            has_work || writer.origin.cid < first_cid
        });
    });
    for oid in due {
        with_table(oid, finish_table);
    }
}

pub fn flush_all() {
    streak::release();
    with_writers(|writers| {
        for oid in writers.by_table.keys().copied().collect::<Vec<_>>() {
            writers.with_writer(oid, Writer::flush);
        }
    });
}

/// Forgets the writers of the subtransactions from `first` on. Zero stands for the whole transaction.
pub fn discard(first: pg_sys::SubTransactionId) {
    fetch::forget_last_stripe();
    if first != 0 {
        // The leaf may have the parent's changes too, and its pin must not outlive the table's lock or file.
        streak::release();
    }
    streak::forget();
    WRITERS.with(|writers| {
        // A FATAL error in the middle of a write gets here without unwinding, and the process is ending.
        if let Ok(mut writers) = writers.try_borrow_mut() {
            writers.by_table.retain(|_, writer| writer.subtransaction < first);
            if writers.by_table.is_empty() {
                (writers.buffered_bytes, writers.encoding_table) = (0, None);
            }
        }
    });
}
