//! Reads everything that a table stores, and raises an error at the first damage.

use super::reclaim::accounted_extents;
use crate::storage::meta::{Meta, row_end};
use crate::storage::scan::TAIL_PAGES_PER_SPAN;
use crate::storage::span::{Content, Span};
use crate::storage::state::States;
use crate::storage::tree::ALL_KEYS;
use crate::storage::values::ColumnType;
use crate::storage::visibility::Viewer;

/// `is_still` says that nothing can write to the table, without which its blocks need not add up.
pub fn verify(viewer: Viewer, is_still: bool) {
    let table = viewer.table();
    let Some(meta) = Meta::read(table) else { return };
    let extents = accounted_extents(table);
    if is_still {
        if let Some([_, second]) = extents.array_windows().find(|[first, second]| first.end > second.start) {
            table.damaged(second.start, "it has two owners");
        }
        if let Some(last) = extents.last().filter(|last| last.end > table.block_count()) {
            table.damaged(last.end - 1, "it lies past the end of the file");
        }
    }
    for _decoded in States::of(table).iter(ALL_KEYS) {
        pgrx::check_for_interrupts!();
    }

    let attribute_indexes = table.live_attribute_indexes();
    for span in Span::iter(table, ALL_KEYS, TAIL_PAGES_PER_SPAN) {
        if is_still && span.rows.end > meta.next_row.get() {
            table.damaged(0, "its next row number is already in use");
        }
        match &span.content {
            Content::Reserved(origin)
                if is_still && !origin.xid.is_current() && viewer.sees_insertion(*origin) =>
            {
                table.damaged(1, format_args!("committed rows {:?} were never written", span.rows))
            }
            Content::Stripe { stripe, status, mask } => {
                if mask.as_ref().map_or(0, |mask| mask.count()) < status.masked_row_count.get() as usize {
                    table.damaged(status.mask_block.get(), "its row mask has lost rows");
                }
                stripe.verify_pages(table);
            }
            _ => {}
        }
        verify_rows(&span, viewer, &attribute_indexes);
    }
}

/// Reads the visible values of some columns, whose indexes ascend.
pub fn verify_columns(viewer: Viewer, attribute_indexes: &[usize]) {
    Span::iter(viewer.table(), 0..row_end(viewer.table()), TAIL_PAGES_PER_SPAN)
        .for_each(|span| verify_rows(&span, viewer, attribute_indexes));
}

/// Only the visible rows: an aborted transaction's may have columns that never came to be.
fn verify_rows(span: &Span, viewer: Viewer, attribute_indexes: &[usize]) {
    let (table, hidden) = (span.table, viewer.hidden(span));
    let types: Vec<_> = table.attributes().iter().map(ColumnType::of).collect();
    for position in span.positions().filter(|&position| !hidden.contains(position)) {
        pgrx::check_for_interrupts!();
        let data = span.data(position);
        if !span.rows.contains(&span.row_number(position)) {
            table.damaged(data.block(), "a row has a number outside its range");
        }
        span.origin(position);
        data.visit(table, attribute_indexes.iter().copied(), |index, value| {
            if !types[index].accepts(value) {
                table.damaged(data.block(), format_args!("a value does not fit column {}", index + 1));
            }
        });
    }
    span.forget_decoded();
}
