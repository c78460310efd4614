//! Finds the blocks that errors and crashes have stranded, and gives the file's free end back.

use pgrx::{PgTryBuilder, pg_sys};

use crate::storage::change;
use crate::storage::directory::{Container, Directory};
use crate::storage::meta::{META_BLOCK, is_initialized};
use crate::storage::page::Page;
use crate::storage::space::{self, Extent, Free};
use crate::storage::state::States;
use crate::storage::stripe::Stripe;
use crate::storage::table::Table;
use crate::storage::tree::{ALL_KEYS, Tree};

/// As for heap, a shorter free end is not worth the exclusive lock.
const TRUNCATION_BLOCK_COUNT: u32 = 1000;
const TRUNCATION_RATIO: u32 = 16;

/// Every block that is in use or known to be free, in order. Exact only while nobody writes.
pub fn accounted_extents(table: Table) -> Vec<Extent> {
    let mut extents = Vec::new();
    let mut add_block = |block: u32| extents.push(block..block.saturating_add(1));
    add_block(META_BLOCK);
    Directory::of(table).walk(&mut add_block);
    States::of(table).walk(&mut add_block);
    Tree::<Free>::of(table).walk(&mut add_block);
    extents.extend(
        Tree::<Free>::of(table).iter(ALL_KEYS).map(|(blocks, _)| blocks.start as u32..blocks.end as u32),
    );
    let mut previous = None;
    for (_, container) in Directory::of(table).iter(ALL_KEYS) {
        pgrx::check_for_interrupts!();
        match container {
            _ if previous.replace(container) == Some(container) => {}
            Container::Reserved(_) => {}
            Container::Tail { block } => extents.push(block..block.saturating_add(1)),
            Container::Stripe(address) => {
                let stripe = Stripe::open(table, address);
                extents.extend(stripe.extents(stripe.status(table)));
            }
        }
    }
    extents.sort_unstable_by_key(|extent| extent.start);
    extents
}

fn stranded_extents(table: Table) -> Vec<Extent> {
    let file_end = table.block_count();
    let mut next = 0;
    let gaps =
        accounted_extents(table).into_iter().chain(std::iter::once(file_end..file_end)).map(|extent| {
            let gap = next..extent.start.min(file_end);
            next = next.max(extent.end);
            gap
        });
    gaps.filter(|gap| !gap.is_empty()).collect()
}

/// The length that the file would have without its free end.
fn used_block_count(table: Table) -> u32 {
    let mut end = u64::from(table.block_count());
    while let Some((blocks, _)) = Tree::<Free>::of(table).last(0..end).filter(|(blocks, _)| blocks.end == end)
    {
        end = blocks.start;
    }
    end as u32
}

/// With `may_lock`, takes an exclusive lock if there is something to gain and nobody has to wait for it.
pub fn reclaim(table: Table, may_lock: bool) {
    if !is_initialized(table) {
        return;
    }
    space::coalesce(table);
    // SAFETY: the relation is open.
    let is_only_user = unsafe { (*table.relation()).rd_refcnt } == 1;
    if !may_lock || !is_only_user {
        return;
    }
    let block_count = table.block_count();
    let free_end = block_count.saturating_sub(used_block_count(table));
    let is_worth_cutting =
        free_end > 0 && free_end >= TRUNCATION_BLOCK_COUNT.min(block_count / TRUNCATION_RATIO);
    if is_worth_cutting || !stranded_extents(table).is_empty() {
        with_brief_exclusive_lock(table, reclaim_alone);
    }
}

/// A standby holds a replayed lock until its transaction ends, which could be hours of VACUUM later. So this
/// takes it in a subtransaction and rolls that back, which undoes no change to a page.
fn with_brief_exclusive_lock(table: Table, action: fn(Table)) {
    // SAFETY: these are the steps of a PL/pgSQL block with an exception handler.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        PgTryBuilder::new(|| table.try_with_lock(pg_sys::AccessExclusiveLock, || action(table)))
            .finally(|| {
                pg_sys::RollbackAndReleaseCurrentSubTransaction();
                (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
            })
            .execute();
        // Only flushed records are sent to standbys.
        change::flush(table.needs_wal().then_some(pg_sys::XactLastRecEnd));
    }
}

/// No scan is running, here or on a standby, and no write is under way.
fn reclaim_alone(table: Table) {
    let free = Tree::<Free>::of(table);
    for extent in stranded_extents(table) {
        space::unused_image().apply_to(&mut Page::claim(table, extent.end - 1));
        free.assign(space::keys(&extent), Some(Free::NOW));
    }
    for (blocks, _) in free.iter(ALL_KEYS).filter(|&(_, value)| value != Free::NOW) {
        free.assign(blocks, Some(Free::NOW));
    }
    let block_count = table.block_count();
    let used = used_block_count(table);
    free.assign(space::keys(&(used..block_count)), None);
    // Unless that has split a node, and so put a new page at the end.
    if used < block_count && table.block_count() == block_count {
        // SAFETY: the relation is open and locked exclusively.
        unsafe { pg_sys::RelationTruncate(table.relation(), used) };
    }
}
