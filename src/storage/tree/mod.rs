//! A B+tree that maps disjoint ranges of keys to small values.
//!
//! It holds the directory, the row states and the free space. A descent locks each child before it lets
//! go of the parent, and no node links to a sibling, so nobody can hold the address of an unlinked node.
//! Invariant: a leaf's ranges lie within its fence.

mod node;
mod reshape;

use std::marker::PhantomData;
use std::ops::Range;

pub use node::Payload;
use node::{Entry, Node};

use super::change::Change;
use super::page::{Access, Page, PageKind};
use super::table::Table;

pub const ALL_KEYS: Range<u64> = 0..u64::MAX;

/// What a tree maps keys to. Neighbouring ranges with equal payloads become one.
pub trait TreeValue: Copy {
    const KIND: PageKind;
    const ROOT_BLOCK: u32;

    fn encode(self) -> Payload;
    /// The error is the id of a kind of entry that this version does not know.
    fn decode(payload: &Payload) -> Result<Self, u32>;
}

pub fn empty_root(kind: PageKind) -> Change {
    Node::image(kind, 0, ALL_KEYS, &[])
}

#[derive(Clone, Copy)]
pub struct Tree<V> {
    table: Table,
    value: PhantomData<V>,
}

impl<V: TreeValue> Tree<V> {
    /// The table must be initialized.
    pub fn of(table: Table) -> Self {
        Self { table, value: PhantomData }
    }

    fn node(self, block: u32, fence: Range<u64>, access: Access) -> Node {
        let node = Node::new(Page::open(self.table, block, V::KIND.tag(), access));
        if node.fence() != fence {
            node.page.damaged("it does not cover the keys that its parent expects");
        }
        node
    }

    fn child(self, parent: &Node, rank: usize, access: Access) -> Node {
        let block = parent.entry(rank).child();
        if block == parent.page.block() {
            parent.page.damaged("it refers to itself");
        }
        let child = self.node(block, parent.child_fence(rank), access);
        if child.level() != parent.level() - 1 {
            child.page.damaged("it is on the wrong level of its tree");
        }
        child
    }

    /// The node on `level` that covers `key`, or the root if the tree is lower than that.
    fn descend(self, key: u64, level: u16, access: Access) -> Node {
        let mut node = self.node(V::ROOT_BLOCK, ALL_KEYS, Access::Read);
        if node.level() <= level && access == Access::Write {
            drop(node);
            node = self.node(V::ROOT_BLOCK, ALL_KEYS, Access::Write);
        }
        while node.level() > level {
            let access = if node.level() == level + 1 { access } else { Access::Read };
            node = self.child(&node, node.child_rank(key), access);
            if !node.fence().contains(&key) {
                node.page.damaged("its parent's keys are out of order");
            }
        }
        node
    }

    fn leaf(self, key: u64, access: Access) -> Leaf<V> {
        Leaf { node: self.descend(key, 0, access), value: PhantomData }
    }

    /// The value at `key`, and a range of keys around it that all have that value.
    pub fn get(self, key: u64) -> (Range<u64>, Option<V>) {
        self.leaf(key, Access::Read).get(key)
    }

    /// Up to `limit` ranges that overlap `keys`, cut to fit, in ascending order.
    pub fn collect(self, mut keys: Range<u64>, limit: usize) -> Vec<(Range<u64>, V)> {
        let mut found = Vec::new();
        while !keys.is_empty() && found.len() < limit {
            let leaf = self.leaf(keys.start, Access::Read);
            let ranks = leaf.overlapping(&keys).take(limit - found.len());
            found
                .try_reserve(ranks.len())
                .unwrap_or_else(|error| self.table.failed(V::ROOT_BLOCK, error.into()));
            found.extend(ranks.map(|rank| {
                let entry = leaf.node.entry(rank);
                let range = leaf.cut(entry, &keys);
                keys.start = range.end;
                (range, decode(&leaf.node, entry))
            }));
            keys.start = leaf.node.fence().end;
        }
        found
    }

    pub fn first(self, keys: Range<u64>) -> Option<(Range<u64>, V)> {
        self.collect(keys, 1).pop()
    }

    pub fn last(self, mut keys: Range<u64>) -> Option<(Range<u64>, V)> {
        while !keys.is_empty() {
            let leaf = self.leaf(keys.end - 1, Access::Read);
            if let Some(rank) = leaf.overlapping(&keys).next_back() {
                return Some((leaf.cut(leaf.node.entry(rank), &keys), leaf.value(rank)));
            }
            keys.end = leaf.node.fence().start;
        }
        None
    }

    /// Every range that overlaps `keys`, read a batch at a time with no lock held in between.
    pub fn iter(self, mut keys: Range<u64>) -> impl Iterator<Item = (Range<u64>, V)> {
        std::iter::from_fn(move || {
            let batch = self.collect(keys.clone(), node::CAPACITY);
            keys.start = batch.last()?.0.end;
            Some(batch)
        })
        .flatten()
    }

    /// Write-locks the leaf that covers `key`, with room for one assignment.
    pub fn lock(self, key: u64) -> Leaf<V> {
        loop {
            let leaf = self.leaf(key, Access::Write);
            if !leaf.node.is_full() {
                return leaf;
            }
            drop(leaf);
            self.split(key, 0);
        }
    }

    /// Sets or erases the value of `keys`: atomically within a leaf, and leaf by leaf from the left.
    pub fn assign(self, mut keys: Range<u64>, value: Option<V>) {
        while !keys.is_empty() {
            let mut leaf = self.lock(keys.start);
            let end = keys.end.min(leaf.node.fence().end);
            leaf.assign(keys.start..end, value);
            keys.start = end;
        }
    }

    /// Replaces or erases the value of each range that lies within `keys`, under its leaf's lock.
    pub fn revise(self, keys: Range<u64>, mut pause: impl FnMut(), mut revise: impl FnMut(V) -> Option<V>) {
        let mut next = keys.start;
        while next < keys.end {
            pgrx::check_for_interrupts!();
            pause();
            let mut node = self.descend(next, 0, Access::Write);
            let change = node.revise(|entry| {
                if keys.start <= entry.first() && entry.end() <= keys.end {
                    revise(decode(&node, entry)).map(V::encode)
                } else {
                    Some(entry.payload)
                }
            });
            if let Some(change) = change {
                change.apply_to(&mut node.page);
            }
            next = node.fence().end;
        }
    }

    /// Calls `visit` with each of the tree's blocks, and checks that every node's keys are in order.
    pub fn walk(self, visit: &mut impl FnMut(u32)) {
        let root_level = self.node(V::ROOT_BLOCK, ALL_KEYS, Access::Read).level();
        for level in 0..=root_level {
            let mut key = 0;
            while key < ALL_KEYS.end {
                pgrx::check_for_interrupts!();
                let node = self.descend(key, level, Access::Read);
                let mut lowest = node.fence().start;
                for entry in node.entries() {
                    let end = if node.level() == 0 { entry.end() } else { entry.first().saturating_add(1) };
                    if entry.first() < lowest || end <= entry.first() || end > node.fence().end {
                        node.page.damaged("its keys are out of order");
                    }
                    lowest = end;
                }
                visit(node.page.block());
                key = node.fence().end;
            }
        }
    }
}

#[inline(always)]
fn decode<V: TreeValue>(node: &Node, entry: &Entry) -> V {
    V::decode(&entry.payload)
        .unwrap_or_else(|kind| node.page.damaged(format_args!("an entry is of the unknown kind {kind}")))
}

/// A locked leaf.
pub struct Leaf<V> {
    node: Node,
    value: PhantomData<V>,
}

impl<V: TreeValue> Leaf<V> {
    fn value(&self, rank: usize) -> V {
        decode(&self.node, self.node.entry(rank))
    }

    fn overlapping(&self, keys: &Range<u64>) -> Range<usize> {
        let start = self.node.rank(|entry| entry.end() <= keys.start);
        start..self.node.rank(|entry| entry.first() < keys.end).max(start)
    }

    #[inline(always)]
    fn cut(&self, entry: &Entry, keys: &Range<u64>) -> Range<u64> {
        let range = entry.first().max(keys.start)..entry.end().min(keys.end);
        if range.is_empty() || range.end > self.node.fence().end {
            self.node.page.damaged("its keys are out of order");
        }
        range
    }

    pub fn get(&self, key: u64) -> (Range<u64>, Option<V>) {
        let node = &self.node;
        let rank = node.rank(|entry| entry.end() <= key);
        let next = (rank < node.len()).then(|| node.entry(rank));
        if let Some(entry) = next.filter(|entry| entry.first() <= key) {
            return (entry.first()..entry.end(), Some(self.value(rank)));
        }
        let start = if rank > 0 { node.entry(rank - 1).end() } else { node.fence().start };
        (start..next.map_or(node.fence().end, Entry::first), None)
    }

    /// Makes a leaf of a page whose number was remembered, if it still is the one for `key` and has room.
    #[inline]
    pub fn if_covering(page: Page, key: u64) -> Option<Self> {
        let node = page.has(V::KIND.tag()).then(|| Node::new(page))?;
        (node.level() == 0 && node.fence().contains(&key) && !node.is_full())
            .then_some(Self { node, value: PhantomData })
    }

    pub fn page(&mut self) -> &mut Page {
        &mut self.node.page
    }

    /// `keys` must lie within this leaf's fence.
    pub fn assign(&mut self, keys: Range<u64>, value: Option<V>) {
        if let Some(change) = self.change(keys, value) {
            change.apply_to(self.page());
        }
    }

    /// What `assign` would do to the page, if anything.
    #[inline]
    pub fn change(&self, keys: Range<u64>, value: Option<V>) -> Option<Change> {
        let node = &self.node;
        assert!(node.fence().start <= keys.start && keys.end <= node.fence().end && !node.is_full());
        let payload = value.map(V::encode);
        let joins = |entry: &Entry, keys: &Range<u64>| {
            Some(entry.payload) == payload
                && entry.end().max(keys.end) - entry.first().min(keys.start) <= u32::MAX.into()
        };
        let mut ranks = self.overlapping(&keys);
        let mut assigned = keys.clone();
        let (mut before, mut after) = (None, None);

        let left = node.rank(|entry| entry.end() < keys.start);
        if let Some(entry) = (left < node.len()).then(|| node.entry(left)).filter(|e| e.first() < keys.start)
        {
            if joins(entry, &assigned) {
                (assigned.start, ranks.start) = (entry.first(), left);
            } else if entry.end() > keys.start {
                before = Some(Entry::new(entry.first()..keys.start, entry.payload));
            }
        }
        let right = node.rank(|entry| entry.end() <= keys.end);
        if let Some(entry) = (right < node.len()).then(|| node.entry(right)).filter(|e| e.first() <= keys.end)
        {
            if joins(entry, &assigned) {
                (assigned.end, ranks.end) = (entry.end(), right + 1);
            } else if entry.first() < keys.end {
                after = Some(Entry::new(keys.end..entry.end(), entry.payload));
            }
        }

        let mut added = [Entry::link(0, 0); 3];
        let mut added_count = 0;
        for entry in
            [before, payload.map(|payload| Entry::new(assigned, payload)), after].into_iter().flatten()
        {
            added[added_count] = entry;
            added_count += 1;
        }
        (added_count > 0 || !ranks.is_empty()).then(|| node.splice(ranks, &added[..added_count]).finish())
    }
}
