//! The functions that describe a table's storage.

use std::collections::BTreeSet;

use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern, pg_sys};

use super::relation::{for_each_readable_table, with_readable_table};
use crate::storage::meta::Meta;
use crate::storage::scan::Batch;
use crate::storage::span::Content;
use crate::storage::table::Table;
use crate::storage::visibility::Viewer;
use crate::storage::{TableScan, write};

/// The table as the calling statement sees it.
pub fn viewer(table: Table) -> Viewer {
    write::flush_table(table);
    // SAFETY: the statement's snapshot outlives the function.
    unsafe { Viewer::new(table, pg_sys::GetActiveSnapshot()) }
}

fn batches(table: Table) -> impl Iterator<Item = Batch> {
    // SAFETY: there is no shared cursor.
    let mut scan = unsafe { TableScan::unrecorded(viewer(table), std::ptr::null()) };
    std::iter::from_fn(move || scan.next_batch())
        .filter(|batch| !matches!(batch.span.content, Content::Reserved(_)))
}

#[pg_extern]
fn get_storage_id(table: pg_sys::Oid) -> Option<i64> {
    with_readable_table(table, |table| Meta::read(table).map(|meta| meta.storage_id.get() as i64))?
}

#[pg_extern]
#[allow(clippy::type_complexity)]
fn stats(
    table: pg_sys::Oid,
) -> TableIterator<
    'static,
    (
        name!(table_name, pg_sys::Oid),
        name!(kind, &'static str),
        name!(first_row, i64),
        name!(row_count, i64),
        name!(deleted_row_count, i64),
        name!(size_bytes, i64),
    ),
> {
    let mut rows = Vec::new();
    for_each_readable_table(table, |table| {
        rows.extend(batches(table).map(|Batch { span, hidden }| {
            let kind = if matches!(span.content, Content::Tail(_)) { "tail" } else { "stripe" };
            let page_count: usize = span.extents().iter().map(ExactSizeIterator::len).sum();
            (
                table.oid(),
                kind,
                span.rows.start as i64,
                hidden.row_count() as i64,
                hidden.count() as i64,
                page_count as i64 * i64::from(pg_sys::BLCKSZ),
            )
        }));
    });
    TableIterator::new(rows)
}

#[derive(Default)]
struct ColumnSize {
    /// In the database's encoding.
    name: Vec<u8>,
    encodings: BTreeSet<&'static str>,
    raw_bytes: i64,
    stored_bytes: i64,
}

#[pg_extern]
#[allow(clippy::type_complexity)]
fn column_sizes(
    table: pg_sys::Oid,
) -> TableIterator<
    'static,
    (
        name!(column_name, Vec<u8>),
        name!(encodings, Vec<String>),
        name!(raw_bytes, i64),
        name!(stored_bytes, i64),
    ),
> {
    let mut columns = Vec::new();
    for_each_readable_table(table, |table| add_sizes(table, &mut columns));
    TableIterator::new(columns.into_iter().map(|column| {
        let encodings = column.encodings.into_iter().map(str::to_owned).collect();
        (column.name, encodings, column.raw_bytes, column.stored_bytes)
    }))
}

/// Partitions may number their columns differently, so these are matched by name.
fn add_sizes(table: Table, columns: &mut Vec<ColumnSize>) {
    let mut places = Vec::new();
    for index in table.live_attribute_indexes() {
        let padded = table.attributes()[index].attname.data;
        let name: Vec<_> =
            padded.iter().flat_map(|byte| byte.to_ne_bytes()).take_while(|&byte| byte != 0).collect();
        let place = columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
            columns.push(ColumnSize { name, ..Default::default() });
            columns.len() - 1
        });
        places.push((index, place));
    }
    for batch in batches(table) {
        let Content::Stripe { stripe, .. } = batch.span.content else { continue };
        for &(index, place) in &places {
            let Some(size) = stripe.segment_size(index) else { continue };
            let column = &mut columns[place];
            column
                .encodings
                .extend(stripe.column_head(table, index).encodings().iter().map(|encoding| encoding.name()));
            column.raw_bytes += size.raw_size as i64;
            column.stored_bytes += size.size as i64;
        }
    }
}
