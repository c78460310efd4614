//! Splitting and merging nodes. Each step is one WAL record, and the root never moves.

use std::ops::Range;

use super::node::{CAPACITY, Entry, Node};
use super::{ALL_KEYS, Tree, TreeValue};
use crate::storage::change;
use crate::storage::page::{Access, Page, PageKind};
use crate::storage::space;

impl<V: TreeValue> Tree<V> {
    /// Takes one step towards room in the node on `level` that covers `key`.
    pub(super) fn split(self, key: u64, level: u16) {
        // Allocated before anything is locked, so that no backend holds locks in two trees.
        let spare = if V::KIND == PageKind::FreeSpace {
            space::extend(self.table, |_| 1).start
        } else {
            space::allocate_contiguous(self.table, 1)
        };
        if !self.split_into(spare, key, level) {
            space::unused_image().apply_to(&mut Page::claim(self.table, spare));
            space::release_unused(self.table, spare);
        }
    }

    /// Returns whether the spare block was used.
    fn split_into(self, spare: u32, key: u64, level: u16) -> bool {
        let mut parent = self.descend(key, level + 1, Access::Write);
        if parent.level() <= level {
            return parent.is_full() && {
                self.push_down(&mut parent, spare);
                true
            };
        }
        if parent.is_full() {
            drop(parent);
            return self.split_into(spare, key, level + 1);
        }
        let rank = parent.child_rank(key);
        let mut left = self.child(&parent, rank, Access::Write);
        if !left.is_full() {
            return false;
        }
        let entries = left.entries();
        // Keys mostly ascend, and then the left half would never fill up again.
        let is_append = entries.last().is_some_and(|last| last.first() <= key);
        let kept = if is_append { entries.len() * 9 / 10 } else { entries.len() / 2 };
        let moved = entries[kept].first()..left.fence().end;
        let link = parent.splice(rank + 1..rank + 1, &[Entry::link(moved.start, spare)]).finish();
        let cut = left.resize(kept, &[], moved.start);
        change::apply([
            (&mut parent.page, link),
            (&mut left.page, cut),
            (&mut Page::claim(self.table, spare), Node::image(V::KIND, level, moved, &entries[kept..])),
        ]);
        true
    }

    /// Moves the root's entries into a new only child.
    fn push_down(self, root: &mut Node, spare: u32) {
        let child = Node::image(V::KIND, root.level(), ALL_KEYS, &root.entries());
        let link = Node::image(V::KIND, root.level() + 1, ALL_KEYS, &[Entry::link(0, spare)]);
        change::apply([(&mut root.page, link), (&mut Page::claim(self.table, spare), child)]);
    }

    /// Merges the sparse nodes that cover `keys`, and frees their pages.
    pub fn compact(self, keys: Range<u64>) {
        let root_level = self.node(V::ROOT_BLOCK, ALL_KEYS, Access::Read).level();
        for level in 1..=root_level {
            let mut key = keys.start;
            while key < keys.end {
                pgrx::check_for_interrupts!();
                match self.merge_with_next(key, level) {
                    Ok(freed) => space::release_unused(self.table, freed),
                    Err(next_key) => key = next_key,
                }
            }
        }
        while let Some(freed) = self.pull_up() {
            space::release_unused(self.table, freed);
        }
    }

    /// Merges two children of the node on `level`. Returns the freed block, or else the key to try next.
    fn merge_with_next(self, key: u64, level: u16) -> Result<u32, u64> {
        let mut parent = self.descend(key, level, Access::Write);
        let rank = parent.child_rank(key);
        if parent.level() < level || rank + 1 >= parent.len() {
            return Err(parent.fence().end);
        }
        let mut left = self.child(&parent, rank, Access::Write);
        if parent.entry(rank + 1).child() == left.page.block() {
            parent.page.damaged("it refers to one block twice");
        }
        let mut right = self.child(&parent, rank + 1, Access::Write);
        if left.len().min(right.len()) > 0 && left.len() + right.len() > CAPACITY * 2 / 3 {
            return Err(left.fence().end);
        }
        let unlink = parent.splice(rank + 1..rank + 2, &[]).finish();
        let grown = left.resize(left.len(), &right.entries(), right.fence().end);
        // Wiping the freed page makes a standby's replay wait for whoever is still inside it.
        change::apply([
            (&mut parent.page, unlink),
            (&mut left.page, grown),
            (&mut right.page, space::unused_image()),
        ]);
        Ok(right.page.block())
    }

    /// Moves an only child's entries into the root, and returns the freed block.
    fn pull_up(self) -> Option<u32> {
        let mut root = self.node(V::ROOT_BLOCK, ALL_KEYS, Access::Write);
        if root.level() == 0 || root.len() > 1 {
            return None;
        }
        let mut child = self.child(&root, 0, Access::Write);
        let moved = Node::image(V::KIND, child.level(), ALL_KEYS, &child.entries());
        change::apply([(&mut root.page, moved), (&mut child.page, space::unused_image())]);
        Some(child.page.block())
    }
}
