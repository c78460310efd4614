//! One page of a tree.
//!
//! Entries stay in the slot they were written to, and a byte array lists the slots in key order, so an
//! insertion logs a few shifted bytes instead of shifted entries.
//! Invariant: `order` is a permutation of all slots, whose first `count` are in use.

use std::mem::offset_of;
use std::ops::Range;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromZeros, IntoBytes};

use crate::storage::change::{Change, Patch};
use crate::storage::page::{BODY_OFFSET, BODY_SIZE, Page, PageImage, PageKind, stored};

pub type Payload = [u8; 20];

pub const CAPACITY: usize = {
    let fitting = (BODY_SIZE - 20) / (size_of::<Entry>() + 1);
    if fitting < 256 { fitting } else { 256 }
};

stored! {
    /// In a leaf, a range of keys and their value. Above, a child and the lowest key that it covers.
    pub struct Entry {
        first: U64,
        count: U32,
        pub payload: Payload,
    }

    struct Layout {
        level: U16,
        count: U16,
        /// The keys that belong under this node.
        fence: [U64; 2],
        order: [u8; CAPACITY],
        entries: [Entry; CAPACITY],
    }
}

impl Entry {
    pub fn new(keys: Range<u64>, payload: Payload) -> Self {
        let count = u32::try_from(keys.end - keys.start).expect("a range has fewer than 2^32 keys");
        Self { first: keys.start.into(), count: count.into(), payload }
    }

    pub fn link(low_key: u64, child: u32) -> Self {
        Self { first: low_key.into(), count: child.into(), payload: Payload::new_zeroed() }
    }

    pub fn first(&self) -> u64 {
        self.first.get()
    }

    pub fn end(&self) -> u64 {
        self.first().saturating_add(self.count.get().into())
    }

    pub fn child(&self) -> u32 {
        self.count.get()
    }
}

pub struct Node {
    pub page: Page,
}

impl Node {
    #[inline]
    pub fn new(page: Page) -> Self {
        let node = Self { page };
        if node.len() > CAPACITY || (node.level() > 0 && node.len() == 0) {
            node.page.damaged("its entry count is impossible");
        }
        node
    }

    pub fn image(kind: PageKind, level: u16, fence: Range<u64>, entries: &[Entry]) -> Change {
        let mut layout = Layout::new_zeroed();
        layout.level = level.into();
        layout.count = (entries.len() as u16).into();
        layout.fence = [fence.start.into(), fence.end.into()];
        layout.order = std::array::from_fn(|slot| slot as u8);
        layout.entries[..entries.len()].copy_from_slice(entries);
        Change::replace(PageImage::new(kind.tag(), layout.as_bytes()))
    }

    #[inline]
    pub fn fence(&self) -> Range<u64> {
        self.layout().fence[0].get()..self.layout().fence[1].get()
    }

    #[inline]
    fn layout(&self) -> &Layout {
        self.page.view()
    }

    pub fn level(&self) -> u16 {
        self.layout().level.get()
    }

    pub fn len(&self) -> usize {
        self.layout().count.get().into()
    }

    /// One assignment adds at most two entries.
    pub fn is_full(&self) -> bool {
        self.len() + 2 > CAPACITY
    }

    pub fn entry(&self, rank: usize) -> &Entry {
        let layout = self.layout();
        let entry = layout.entries.get(usize::from(layout.order[rank]));
        entry.unwrap_or_else(|| self.page.damaged("an entry lies outside it"))
    }

    pub fn entries(&self) -> Vec<Entry> {
        (0..self.len()).map(|rank| *self.entry(rank)).collect()
    }

    /// The number of leading entries that satisfy `is_before`.
    pub fn rank(&self, is_before: impl Fn(&Entry) -> bool) -> usize {
        // Most keys come in ascending order.
        let Some(last) = self.len().checked_sub(1).filter(|&last| !is_before(self.entry(last))) else {
            return self.len();
        };
        if last > 0 && is_before(self.entry(last - 1)) {
            return last;
        }
        let mut ranks = 0..last;
        while !ranks.is_empty() {
            let middle = ranks.start.midpoint(ranks.end);
            if is_before(self.entry(middle)) { ranks.start = middle + 1 } else { ranks.end = middle }
        }
        ranks.start
    }

    /// The rank of the child that covers `key`.
    pub fn child_rank(&self, key: u64) -> usize {
        self.rank(|entry| entry.first() <= key).saturating_sub(1)
    }

    pub fn child_fence(&self, rank: usize) -> Range<u64> {
        let end = if rank + 1 < self.len() { self.entry(rank + 1).first() } else { self.fence().end };
        self.entry(rank).first()..end
    }

    /// Puts `added` in place of the entries at `ranks`.
    #[inline]
    pub fn splice(&self, ranks: Range<usize>, added: &[Entry]) -> Patch<'_> {
        let count = self.len() + added.len() - ranks.len();
        if ranks.end == self.len() || added.len() == ranks.len() {
            let slots = self.layout().order[ranks.start..].iter().copied();
            return self.patch(count, &[], slots.zip(added.iter().copied()));
        }
        let mut order = self.layout().order;
        if added.len() > ranks.len() {
            order[ranks.end..count].rotate_right(added.len() - ranks.len());
        } else {
            order[ranks.start + added.len()..self.len()].rotate_left(ranks.len() - added.len());
        }
        self.patch(count, &order, order[ranks.start..].iter().copied().zip(added.iter().copied()))
    }

    /// Replaces the entries from `rank` on, and makes the node's keys end at `fence_end`.
    pub fn resize(&self, rank: usize, added: &[Entry], fence_end: u64) -> Change {
        let mut patch = self.splice(rank..self.len(), added);
        patch.put(BODY_OFFSET + offset_of!(Layout, fence) + size_of::<U64>(), &fence_end.to_le_bytes());
        patch.finish()
    }

    /// Gives each entry the payload that `revise` returns for it, or removes it. `None` if nothing changes.
    pub fn revise(&self, mut revise: impl FnMut(&Entry) -> Option<Payload>) -> Option<Change> {
        let mut order = self.layout().order;
        let (mut count, mut changed) = (0, Vec::new());
        for rank in 0..self.len() {
            let entry = self.entry(rank);
            if let Some(payload) = revise(entry) {
                if payload != entry.payload {
                    changed.push((order[rank], Entry { payload, ..*entry }));
                }
                order.swap(count, rank);
                count += 1;
            }
        }
        // Unlogged changes may hide entries that would have been revised, and that a crash would bring back.
        (count < self.len() || !changed.is_empty() || self.page.is_ahead_of_wal())
            .then(|| self.patch(count, &order, changed.into_iter()).finish())
    }

    #[inline]
    fn patch(&self, count: usize, order: &[u8], written: impl Iterator<Item = (u8, Entry)>) -> Patch<'_> {
        let mut patch = Patch::of(&self.page);
        patch.put(BODY_OFFSET + offset_of!(Layout, count), &(count as u16).to_le_bytes());
        patch.put(BODY_OFFSET + offset_of!(Layout, order), order);
        for (slot, entry) in written {
            if usize::from(slot) >= CAPACITY {
                self.page.damaged("an entry lies outside it");
            }
            let offset = offset_of!(Layout, entries) + usize::from(slot) * size_of::<Entry>();
            patch.put(BODY_OFFSET + offset, entry.as_bytes());
        }
        patch
    }
}
