//! Where each row number lives.
//!
//! Invariants: the numbers that lead to one container are consecutive, and a number below the
//! metapage's `next_row` that leads nowhere never will again.

use std::ops::Range;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromZeros, transmute};

use super::meta::MetaPage;
use super::page::{PageKind, stored};
use super::table::Table;
use super::tail;
use super::tree::{Payload, Tree, TreeValue};
use super::xid::Origin;

pub type Directory = Tree<Container>;

#[derive(Clone, Copy, PartialEq)]
pub struct StripeAddress {
    pub block: u32,
    /// Random, so that a cached stripe is never mistaken for a later one in the same place.
    pub id: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    /// The rows are still in the memory of the backend that inserts them.
    Reserved(Origin),
    Tail {
        block: u32,
    },
    Stripe(StripeAddress),
}

stored! {
    struct StoredContainer {
        kind: U32,
        block: U32,
        /// A stripe's id, or a reservation's origin.
        detail: U64,
        unused: U32,
    }
}

impl TreeValue for Container {
    const KIND: PageKind = PageKind::Directory;
    const ROOT_BLOCK: u32 = 1;

    fn encode(self) -> Payload {
        let (kind, block, detail) = match self {
            Self::Reserved(origin) => (1, 0, origin.to_word()),
            Self::Tail { block } => (2, block, 0),
            Self::Stripe(address) => (3, address.block, address.id),
        };
        let (kind, block, detail) = (U32::new(kind), block.into(), detail.into());
        transmute!(StoredContainer { kind, block, detail, ..StoredContainer::new_zeroed() })
    }

    fn decode(payload: &Payload) -> Result<Self, u32> {
        let stored: StoredContainer = transmute!(*payload);
        let (block, detail) = (stored.block.get(), stored.detail.get());
        match stored.kind.get() {
            1 => Ok(Self::Reserved(Origin::from_word(detail))),
            2 => Ok(Self::Tail { block }),
            3 => Ok(Self::Stripe(StripeAddress { block, id: detail })),
            kind => Err(kind),
        }
    }
}

/// The first container within `rows`, with all of its numbers there, even if they span several leaves.
pub fn first_run(table: Table, rows: Range<u64>) -> Option<(Range<u64>, Container)> {
    let directory = Directory::of(table);
    let mut entries = directory.collect(rows.clone(), 2).into_iter();
    let (mut run, container) = entries.next()?;
    let mut next = entries.next();
    while let Some((more, _)) = next.filter(|(more, other)| more.start == run.end && *other == container) {
        run.end = more.end;
        next = directory.first(run.end..rows.end);
    }
    Some((run, container))
}

/// Takes row numbers for rows that `origin` is going to buffer.
///
/// This is logged before any of them is handed out, so a crash can reuse neither them nor the xid.
pub fn reserve(table: Table, origin: Origin, count: u64) -> Range<u64> {
    let mut meta = MetaPage::lock(table);
    // Later small writes must get later numbers, for rows to be scanned in the order of their insertion.
    tail::close(&mut meta);
    let rows = meta.take_row_numbers(count);
    Directory::of(table).assign(rows.clone(), Some(Container::Reserved(origin)));
    rows
}

/// Ends a reservation's unused last numbers, and returns them if nobody has taken later ones.
pub fn release(table: Table, unused: Range<u64>) {
    if unused.is_empty() {
        return;
    }
    let mut meta = MetaPage::lock(table);
    Directory::of(table).assign(unused.clone(), None);
    if meta.get().next_row == unused.end {
        meta.update(|meta| meta.next_row = unused.start.into());
    }
}
