//! A consistent copy of what is known about a range of row numbers: their container and their states.
//!
//! Maintenance removes a dead row from its container first, and its state afterwards. So a reader takes
//! the states first and the container second, or else it could find the row without its state.

use std::ops::Range;
use std::rc::Rc;

use pgcolumnar_format::RowMask;

use super::directory::{self, Container, Directory};
use super::row::RowData;
use super::space::Extent;
use super::state::{RowState, States, Updater};
use super::stripe::{Status, Stripe};
use super::table::Table;
use super::tail::TailPage;
use super::xid::Origin;

pub struct Span {
    pub table: Table,
    pub rows: Range<u64>,
    pub content: Content,
    pub states: Vec<(Range<u64>, RowState)>,
}

pub enum Content {
    Reserved(Origin),
    Tail(TailRows),
    Stripe { stripe: Rc<Stripe>, status: Status, mask: Option<RowMask> },
}

/// Rows copied from neighbouring tail pages.
#[derive(Default)]
pub struct TailRows {
    blocks: Vec<u32>,
    rows: Vec<TailRow>,
    values: Vec<u8>,
}

struct TailRow {
    number: u64,
    origin: Origin,
    block: u32,
    values: Range<usize>,
}

impl TailRows {
    fn copy(&mut self, table: Table, block: u32, wanted: Range<u64>) {
        let page = TailPage::read(table, block);
        self.blocks.push(block);
        for (number, (origin, values)) in wanted.map_while(|number| Some((number, page.row(number)?))) {
            let start = self.values.len();
            self.values.extend_from_slice(values);
            self.rows.push(TailRow { number, origin, block, values: start..self.values.len() });
        }
    }
}

type Runs = Vec<(Range<u64>, Container)>;

/// The first container within `rows`. A tail page comes with those that follow it, up to `page_limit`.
fn first_runs(table: Table, rows: Range<u64>, page_limit: usize) -> Runs {
    let is_tail = |(_, container): &(Range<u64>, Container)| matches!(container, Container::Tail { .. });
    match directory::first_run(table, rows.clone()) {
        Some(first) if is_tail(&first) && page_limit > 1 => {
            let later = Directory::of(table).collect(first.0.end..rows.end, page_limit - 1);
            [first].into_iter().chain(later.into_iter().take_while(is_tail)).collect()
        }
        first => first.into_iter().collect(),
    }
}

impl Span {
    /// The table must be initialized.
    pub fn first(table: Table, rows: Range<u64>, page_limit: usize) -> Option<Self> {
        Self::read(table, || first_runs(table, rows.clone(), page_limit))
    }

    pub fn last(table: Table, rows: Range<u64>) -> Option<Self> {
        Self::read(table, || Directory::of(table).last(rows.clone()).into_iter().collect())
    }

    /// Every span within `rows`, in order.
    pub fn iter(table: Table, mut rows: Range<u64>, page_limit: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Self::first(table, rows.clone(), page_limit).inspect(|span| rows.start = span.rows.end)
        })
    }

    fn read(table: Table, find: impl Fn() -> Runs) -> Option<Self> {
        let mut runs = find();
        loop {
            pgrx::check_for_interrupts!();
            let rows = runs.first()?.0.start..runs.last()?.0.end;
            let states = States::of(table).collect(rows.clone(), usize::MAX);
            let earlier = std::mem::replace(&mut runs, find());
            if runs == earlier {
                return Some(Self { table, rows, content: Content::read(table, runs), states });
            }
        }
    }

    /// A position counts from the start of the container, which may have more rows than the span.
    pub fn positions(&self) -> Range<usize> {
        self.positions_of(&self.rows)
    }

    #[inline]
    fn positions_of(&self, rows: &Range<u64>) -> Range<usize> {
        match &self.content {
            Content::Reserved(_) => 0..0,
            Content::Tail(tail) => {
                let rank = |number| tail.rows.partition_point(|row| row.number < number);
                rank(rows.start)..rank(rows.end)
            }
            Content::Stripe { stripe, .. } => stripe.positions(self.table, rows),
        }
    }

    /// The updaters of the span's rows, each with the positions of those rows.
    #[inline]
    pub fn updaters(&self) -> impl Iterator<Item = (Range<usize>, Updater)> {
        let positions = self.positions();
        let is_dense = positions.len() as u64 == self.rows.end - self.rows.start;
        self.states.iter().filter_map(move |(rows, state)| {
            let dense = |row: u64| positions.start + (row - self.rows.start) as usize;
            Some((
                if is_dense { dense(rows.start)..dense(rows.end) } else { self.positions_of(rows) },
                state.updater?,
            ))
        })
    }

    pub fn container_row_count(&self) -> usize {
        match &self.content {
            Content::Reserved(_) => 0,
            Content::Tail(tail) => tail.rows.len(),
            Content::Stripe { stripe, .. } => stripe.row_count(),
        }
    }

    /// The container's positions that are masked, or that lie outside the span.
    pub fn absent(&self) -> RowMask {
        let row_count = self.container_row_count();
        let mut absent = match &self.content {
            Content::Stripe { mask: Some(mask), .. } => mask.clone(),
            _ => RowMask::new(row_count),
        };
        let positions = self.positions();
        absent.insert_range(0..positions.start);
        absent.insert_range(positions.end..row_count);
        absent
    }

    /// An origin that decides for all rows alike, if there is one.
    pub fn common_origin(&self) -> Option<Origin> {
        match &self.content {
            Content::Reserved(origin) => Some(*origin),
            Content::Tail(_) => None,
            Content::Stripe { status, .. } if status.is_frozen() => Some(Origin::FROZEN),
            Content::Stripe { stripe, .. } => stripe.common_origin(),
        }
    }

    #[inline]
    pub fn origin(&self, position: usize) -> Origin {
        match &self.content {
            Content::Reserved(origin) => *origin,
            Content::Tail(tail) => tail.rows[position].origin,
            Content::Stripe { stripe, status, .. } => {
                let origin = stripe.origin(self.table, position);
                if status.is_frozen() { origin.frozen() } else { origin }
            }
        }
    }

    #[inline]
    pub fn row_number(&self, position: usize) -> u64 {
        match &self.content {
            Content::Reserved(_) => self.rows.start + position as u64,
            Content::Tail(tail) => tail.rows[position].number,
            Content::Stripe { stripe, .. } => stripe.row_number(self.table, position),
        }
    }

    pub fn state(&self, row: u64) -> RowState {
        let next = self.states.get(self.states.partition_point(|(rows, _)| rows.end <= row));
        next.filter(|(rows, _)| rows.start <= row).map_or_else(RowState::default, |(_, state)| *state)
    }

    #[inline]
    pub fn data(&self, position: usize) -> RowData<'_> {
        match &self.content {
            Content::Reserved(_) => RowData::Buffered(self.row_number(position)),
            Content::Tail(tail) => {
                let row = &tail.rows[position];
                RowData::Tail { block: row.block, values: &tail.values[row.values.clone()] }
            }
            Content::Stripe { stripe, .. } => RowData::Stripe(stripe, position),
        }
    }

    /// The blocks of the span's containers.
    pub fn extents(&self) -> Vec<Extent> {
        match &self.content {
            Content::Reserved(_) => Vec::new(),
            Content::Tail(tail) => tail.blocks.iter().map(|&block| block..block + 1).collect(),
            Content::Stripe { stripe, status, .. } => stripe.extents(*status),
        }
    }

    /// For after reading a whole stripe, whose blocks would otherwise crowd the cache.
    pub fn forget_decoded(&self) {
        if let Content::Stripe { stripe, .. } = &self.content {
            stripe.trim();
        }
    }
}

impl Content {
    fn read(table: Table, runs: Runs) -> Self {
        let mut tail = TailRows::default();
        for (rows, container) in runs {
            match container {
                Container::Reserved(origin) => return Self::Reserved(origin),
                Container::Tail { block } => tail.copy(table, block, rows),
                Container::Stripe(address) => {
                    let stripe = Stripe::open(table, address);
                    let status = stripe.status(table);
                    return Self::Stripe { mask: stripe.mask(table, status), stripe, status };
                }
            }
        }
        Self::Tail(tail)
    }
}
