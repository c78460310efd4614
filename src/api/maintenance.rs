//! `pgcolumnar.vacuum`, `verify` and the functions that describe a table's storage.

use std::collections::BTreeSet;

use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern, pg_sys};

use super::options::Options;
use super::relation::{Need, with_table};
use crate::am::vacuum::vacuum_indexes;
use crate::compat;
use crate::storage::maintain::{self, Effort, reclaim};
use crate::storage::meta::Meta;
use crate::storage::scan::Batch;
use crate::storage::span::Content;
use crate::storage::table::Table;
use crate::storage::visibility::Viewer;
use crate::storage::{TableScan, write};

#[pg_extern]
fn vacuum(table: Option<pg_sys::Oid>) {
    // SAFETY: it only raises an error, on a standby or in a read-only transaction.
    unsafe { pg_sys::PreventCommandIfReadOnly(c"pgcolumnar.vacuum()".as_ptr()) };
    let needs_rewrite = with_table(table, Need::Ownership, pg_sys::ShareUpdateExclusiveLock, |table| {
        if !Options::of(table).sort_by.is_empty() || !maintain::has_settled_columns(table) {
            return true;
        }
        write::flush_table(table);
        let report = maintain::pack(table, Effort::Full, &mut |_| {});
        as_owner(table, || vacuum_indexes(table, report.kept_row_count, std::ptr::null_mut()));
        reclaim::reclaim(table, true);
        false
    });
    if needs_rewrite {
        let oid = with_table(table, Need::Ownership, pg_sys::AccessExclusiveLock, Table::oid);
        // SAFETY: the table is locked exclusively and closed.
        unsafe { compat::am::rewrite_table(oid) };
    }
}

/// Index expressions are their owner's code, and must not run with the caller's rights.
fn as_owner(table: Table, action: impl FnOnce()) {
    let (mut user, mut context) = (pg_sys::InvalidOid, 0);
    // SAFETY: this is what VACUUM does. If the action fails, abort restores the user and the settings.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(
            table.class().relowner,
            context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32,
        );
        let level = pg_sys::NewGUCNestLevel();
        compat::am::restrict_search_path();
        action();
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(user, context);
    }
}

fn viewer(table: Table) -> Viewer {
    write::flush_table(table);
    // SAFETY: the statement's snapshot outlives the function.
    unsafe { Viewer::new(table, pg_sys::GetActiveSnapshot()) }
}

#[pg_extern]
fn verify(table: Option<pg_sys::Oid>) {
    // SAFETY: it only reads shared memory.
    let is_primary = !unsafe { pg_sys::RecoveryInProgress() };
    let lock = if is_primary { pg_sys::ShareLock } else { pg_sys::AccessShareLock };
    with_table(table, Need::Ownership, lock, |table| maintain::verify::verify(viewer(table), is_primary));
}

#[pg_extern]
fn get_storage_id(table: Option<pg_sys::Oid>) -> Option<i64> {
    with_table(table, Need::AllRows, pg_sys::AccessShareLock, |table| {
        Meta::read(table).map(|meta| meta.storage_id.get() as i64)
    })
}

fn batches(table: Table) -> impl Iterator<Item = Batch> {
    // SAFETY: there is no shared cursor.
    let mut scan = unsafe { TableScan::unrecorded(viewer(table), std::ptr::null()) };
    std::iter::from_fn(move || scan.next_batch())
        .filter(|batch| !matches!(batch.span.content, Content::Reserved(_)))
}

#[pg_extern]
#[allow(clippy::type_complexity)]
fn stats(
    table: Option<pg_sys::Oid>,
) -> TableIterator<
    'static,
    (
        name!(kind, &'static str),
        name!(first_row, i64),
        name!(row_count, i64),
        name!(deleted_row_count, i64),
        name!(size_bytes, i64),
    ),
> {
    let describe = |Batch { span, hidden }: Batch| {
        let kind = if matches!(span.content, Content::Tail(_)) { "tail" } else { "stripe" };
        let page_count: usize = span.extents().iter().map(ExactSizeIterator::len).sum();
        (
            kind,
            span.rows.start as i64,
            hidden.row_count() as i64,
            hidden.count() as i64,
            page_count as i64 * i64::from(pg_sys::BLCKSZ),
        )
    };
    TableIterator::new(with_table(table, Need::AllRows, pg_sys::AccessShareLock, |table| {
        batches(table).map(describe).collect::<Vec<_>>()
    }))
}

#[pg_extern]
#[allow(clippy::type_complexity)]
fn column_sizes(
    table: Option<pg_sys::Oid>,
) -> TableIterator<
    'static,
    (name!(attnum, i16), name!(encodings, Vec<String>), name!(raw_bytes, i64), name!(stored_bytes, i64)),
> {
    let columns = with_table(table, Need::AllRows, pg_sys::AccessShareLock, |table| {
        let mut columns: Vec<_> =
            table.live_attribute_indexes().into_iter().map(|index| (index, BTreeSet::new(), 0, 0)).collect();
        for batch in batches(table) {
            let Content::Stripe { stripe, .. } = batch.span.content else { continue };
            for (index, encodings, raw_bytes, stored_bytes) in &mut columns {
                if let Some(size) = stripe.segment_size(*index) {
                    encodings.extend(
                        stripe
                            .column_head(table, *index)
                            .encodings()
                            .iter()
                            .map(|encoding| encoding.name().to_owned()),
                    );
                    *raw_bytes += size.raw_size as i64;
                    *stored_bytes += size.size as i64;
                }
            }
        }
        columns
    });
    TableIterator::new(
        columns.into_iter().map(|(index, encodings, raw, stored)| {
            (index as i16 + 1, Vec::from_iter(encodings), raw, stored)
        }),
    )
}
