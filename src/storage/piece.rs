//! What a scan hands to the engine.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use pgcolumnar_format::{ColumnBuffer, RowMask};

use super::scan::TAIL_PAGES_PER_SPAN;
use super::span::{Content, Span};
use super::stripe::{SegmentSize, Stripe, push_checked};
use super::table::Table;
use super::values::ColumnType;
use super::visibility::Viewer;
use crate::compat;

/// A piece holds no pin or lock, and stays readable for as long as its snapshot lasts.
pub enum Piece {
    Stripe(StripePiece),
    Tail(TailPiece),
}

pub struct StripePiece {
    viewer: Viewer,
    stripe: Rc<Stripe>,
    /// The numbers that led to the stripe.
    rows: Range<u64>,
    hidden: OnceCell<Option<RowMask>>,
}

impl StripePiece {
    /// Without `hidden`, it is worked out when it is first asked for.
    pub(super) fn new(viewer: Viewer, stripe: Rc<Stripe>, rows: Range<u64>, hidden: Option<RowMask>) -> Self {
        let hidden = hidden.map_or_else(OnceCell::new, |hidden| counted(viewer.table(), hidden).into());
        Self { viewer, stripe, rows, hidden }
    }

    pub fn row_count(&self) -> usize {
        self.stripe.row_count()
    }

    pub fn group_row_count(&self) -> usize {
        self.stripe.group_row_count()
    }

    /// `None` if every row is visible.
    pub fn hidden(&self) -> Option<&RowMask> {
        self.hidden.get_or_init(|| counted(self.viewer.table(), self.find_hidden())).as_ref()
    }

    fn find_hidden(&self) -> RowMask {
        let table = self.viewer.table();
        let (mut hidden, mut next) = (RowMask::new(self.row_count()), 0);
        for span in Span::iter(table, self.rows.clone(), TAIL_PAGES_PER_SPAN) {
            let hidden_there = self.viewer.hidden(&span);
            let is_ours = matches!(&span.content, Content::Stripe { stripe, .. } if stripe.address() == self.stripe.address());
            if is_ours && span.rows == self.rows {
                return hidden_there;
            }
            // The stripe has been packed since, and the states of its dead rows may be gone.
            let visible = span.positions().filter(|&position| !hidden_there.contains(position));
            for position in
                visible.filter_map(|position| self.stripe.position(table, span.row_number(position)))
            {
                hidden.insert_range(next..position);
                next = position + 1;
            }
        }
        hidden.insert_range(next..self.row_count());
        hidden
    }

    /// `None` for a column that was added later, and so has its missing value.
    pub fn column(&self, attribute_index: usize) -> Option<SegmentSize> {
        self.stripe.segment_size(attribute_index)
    }

    pub fn read(&self, attribute_index: usize, range: Range<usize>, visit: &mut dyn FnMut(&[u8])) {
        self.stripe.read_segment(self.viewer.table(), attribute_index, range, visit);
    }

    pub fn row_number(&self, position: usize) -> u64 {
        self.stripe.row_number(self.viewer.table(), position)
    }
}

/// Counts the other rows as read, and gives back the hidden ones if there are any.
fn counted(table: Table, hidden: RowMask) -> Option<RowMask> {
    let hidden_count = hidden.count();
    // SAFETY: the relation is open.
    unsafe { compat::storage::count_returned(table.relation(), hidden.row_count() - hidden_count) };
    (hidden_count > 0).then_some(hidden)
}

/// Visible rows only.
pub struct TailPiece {
    span: Span,
    positions: Vec<usize>,
}

impl TailPiece {
    pub(super) fn new(span: Span, hidden: &RowMask) -> Self {
        let positions: Vec<_> = span.positions().filter(|&position| !hidden.contains(position)).collect();
        // SAFETY: the relation is open.
        unsafe { compat::storage::count_returned(span.table.relation(), positions.len()) };
        Self { span, positions }
    }

    pub fn row_count(&self) -> usize {
        self.positions.len()
    }

    /// Decodes each row once for all of the columns, which may be in any order but must differ.
    pub fn columns(&self, attribute_indexes: &[usize]) -> Vec<ColumnBuffer> {
        let table = self.span.table;
        let new_column =
            |&index: &usize| ColumnBuffer::new(ColumnType::of(&table.attributes()[index]).kind());
        let mut columns: Vec<_> = attribute_indexes.iter().map(new_column).collect();
        let mut ascending: Vec<_> = (0..columns.len()).collect();
        ascending.sort_unstable_by_key(|&column| attribute_indexes[column]);
        for &position in &self.positions {
            let (data, mut visited) = (self.span.data(position), 0);
            data.visit(table, ascending.iter().map(|&column| attribute_indexes[column]), |_, value| {
                let pushed = push_checked(&mut columns[ascending[visited]], value);
                pushed.unwrap_or_else(|error| table.failed(data.block(), error));
                visited += 1;
            });
        }
        columns
    }

    pub fn row_number(&self, position: usize) -> u64 {
        self.span.row_number(self.positions[position])
    }
}
