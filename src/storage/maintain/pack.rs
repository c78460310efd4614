//! Freezes stripes, masks their dead rows, and packs the tail and poor stripes into good ones.

use std::ops::Range;

use super::census::Census;
use super::output::Output;
use crate::api::options::Options;
use crate::storage::directory::{Container, Directory};
use crate::storage::horizon::{Fate, Horizon};
use crate::storage::meta::{MetaPage, is_initialized};
use crate::storage::scan::TAIL_PAGES_PER_SPAN;
use crate::storage::span::{Content, Span};
use crate::storage::state::{Ending, Lockers, RowState, States};
use crate::storage::stripe::{Stripe, StripeBuilder};
use crate::storage::table::Table;
use crate::storage::tree::ALL_KEYS;
use crate::storage::xid::{Outcome, Xid};
use crate::storage::{space, tail};

/// A stripe is rewritten once one row in so many is dead.
const DEAD_ROW_RATIO: usize = 5;
/// Bounds the memory that the candidates for one rewrite take.
const GROUP_LENGTH_LIMIT: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Only what small writes have added lately.
    Recent,
    /// Only removes containers that are dead throughout. That needs no new pages, so it works on a full disk.
    DeadOnly,
    /// The whole table, rewriting only what is worth it.
    Routine,
    /// Every stripe is rewritten.
    Full,
}

pub struct Report {
    /// The table holds no unfrozen xid before this one. Only after `Routine` or `Full`.
    pub oldest_xid: Xid,
    pub kept_row_count: u64,
    pub recently_dead_row_count: u64,
    pub removed_row_count: u64,
    pub packed_row_count: u64,
    pub visited_page_count: u64,
}

/// A container that may be packed together with its neighbours.
struct Candidate {
    rows: Range<u64>,
    kept_count: usize,
    must_go: bool,
}

struct Packer<'a> {
    table: Table,
    effort: Effort,
    options: Options,
    horizon: Horizon,
    group: Vec<Candidate>,
    report: Report,
    /// Called often, with no page locked.
    pause: &'a mut dyn FnMut(&Report),
}

/// The caller holds `ShareUpdateExclusiveLock`.
pub fn pack(table: Table, effort: Effort, pause: &mut dyn FnMut(&Report)) -> Report {
    // Taken before the rows are chosen, so that whoever writes later rows is not behind it.
    let horizon = Horizon::now(table);
    let report = Report {
        oldest_xid: horizon.xid(),
        kept_row_count: 0,
        recently_dead_row_count: 0,
        removed_row_count: 0,
        packed_row_count: 0,
        visited_page_count: 0,
    };
    if !is_initialized(table) {
        return report;
    }
    let mut packer =
        Packer { table, effort, options: Options::of(table), horizon, group: Vec::new(), report, pause };
    let rows = packer.choose_rows();
    for span in Span::iter(table, rows.clone(), TAIL_PAGES_PER_SPAN) {
        packer.visit(&span);
        (packer.pause)(&packer.report);
    }
    if effort == Effort::DeadOnly {
        return packer.report;
    }
    let pack_start = packer.group.first().map_or(rows.end, |candidate| candidate.rows.start);
    packer.close_group();
    MetaPage::lock(table).update(|meta| meta.pack_start = pack_start.into());

    let swept = if effort == Effort::Recent { rows } else { ALL_KEYS };
    packer.sweep_states(swept.clone());
    States::of(table).compact(swept.clone());
    Directory::of(table).compact(swept);
    packer.report
}

impl Packer<'_> {
    /// Whole containers only, and none that a writer can still add to or take numbers back from.
    fn choose_rows(&self) -> Range<u64> {
        let directory = Directory::of(self.table);
        let mut meta = MetaPage::lock(self.table);
        meta.update(|meta| meta.loose_page_count = 0.into());
        if self.effort != Effort::Recent {
            tail::close(&mut meta);
        }
        let end = match directory.last(ALL_KEYS) {
            Some((rows, Container::Reserved(origin))) if origin.xid.outcome() != Outcome::Aborted => {
                rows.start
            }
            _ => tail::closed_end(&meta.get()),
        };
        let start = meta.get().pack_start.get();
        let is_inside_container =
            || directory.get(start).1.is_some_and(|at| directory.get(start - 1).1 == Some(at));
        if self.effort == Effort::Recent && start > 0 && !is_inside_container() { start..end } else { 0..end }
    }

    fn visit(&mut self, span: &Span) {
        if let Content::Reserved(origin) = span.content {
            self.close_group();
            // Its writer may have published it, or part of it, since the span was read, and then aborted.
            if origin.xid.outcome() == Outcome::Aborted {
                let directory = Directory::of(self.table);
                for (rows, container) in directory.collect(span.rows.clone(), usize::MAX) {
                    if container == Container::Reserved(origin) {
                        directory.assign(rows.clone(), None);
                        self.record_removal(rows.end, 0);
                    }
                }
            }
            return;
        }
        let census = Census::of(span, &mut self.horizon);
        let kept_count = census.kept_count();
        if self.effort == Effort::DeadOnly {
            if kept_count == 0 {
                self.rewrite(span.rows.clone());
            }
            return;
        }
        self.report.kept_row_count += kept_count as u64;
        self.report.recently_dead_row_count += census.recently_dead_count as u64;
        self.report.visited_page_count +=
            span.extents().iter().map(|extent| extent.len() as u64).sum::<u64>();

        let mut must_go = true;
        if let Content::Stripe { stripe, status, .. } = &span.content {
            must_go = match self.effort {
                Effort::Full => true,
                // A small write must not wait for the rewriting that a bulk delete calls for.
                Effort::Recent if !self.is_small(stripe) => kept_count == 0,
                _ => census.dead.count() * DEAD_ROW_RATIO >= stripe.row_count(),
            };
            if !must_go {
                self.horizon.make_final();
                stripe.settle(self.table, &census.dead, status.is_frozen() || census.can_freeze);
                if census.newly_dead_count > 0 {
                    self.record_removal(span.rows.end, census.newly_dead_count as u64);
                }
                let oldest = &mut self.report.oldest_xid;
                *oldest = census.oldest_inserter.map_or(*oldest, |xid| xid.older(*oldest));
                if !self.is_small(stripe) {
                    return self.close_group();
                }
            }
        }
        self.group.push(Candidate { rows: span.rows.clone(), kept_count, must_go });
        if self.group.len() >= GROUP_LENGTH_LIMIT {
            self.close_group();
        }
    }

    fn is_small(&self, stripe: &Stripe) -> bool {
        let buffered_bytes =
            stripe.raw_size().saturating_add((stripe.row_count() * stripe.attribute_count() * 8) as u64);
        stripe.row_count() < self.options.stripe_row_limit / 2
            && buffered_bytes < StripeBuilder::SIZE_LIMIT as u64 / 2
    }

    fn close_group(&mut self) {
        let group = std::mem::take(&mut self.group);
        // A stripe absorbs its successors only once they amount to half of it, so that a row is
        // rewritten a logarithmic number of times.
        let mut later_count: usize = group.iter().map(|candidate| candidate.kept_count).sum();
        let first = group.iter().find(|candidate| {
            later_count -= candidate.kept_count;
            candidate.must_go || candidate.kept_count <= 2 * later_count
        });
        if let (Some(first), Some(last)) = (first, group.last()) {
            self.rewrite(first.rows.start..last.rows.end);
        }
    }

    fn rewrite(&mut self, rows: Range<u64>) {
        let table = self.table;
        let mut output = Output::new(table, &self.options, rows.start);
        // The blocks of the containers that have been read to their end.
        let mut consumed = Vec::new();
        let mut removed_count = 0;
        for span in Span::iter(table, rows.clone(), TAIL_PAGES_PER_SPAN) {
            self.horizon.visit(&span, |horizon, position, origin, _, fate| {
                if fate == Fate::Dead {
                    removed_count += 1;
                    return;
                }
                let row = span.row_number(position);
                if output.is_full_before(row) {
                    horizon.make_final();
                    output.emit(row);
                    space::retire(table, &std::mem::take(&mut consumed));
                }
                output.push_stored(row, horizon.freeze(origin), table, span.data(position));
                self.report.packed_row_count += 1;
                if position % 1024 == 0 {
                    (self.pause)(&self.report);
                }
            });
            consumed.extend(span.extents());
            span.forget_decoded();
        }
        self.horizon.make_final();
        output.emit(rows.end);
        space::retire(table, &consumed);
        if removed_count > 0 {
            self.record_removal(rows.end, removed_count);
        }
    }

    /// `stored_count` leaves out rows that never reached a container, though they may have reached an index.
    fn record_removal(&mut self, end: u64, stored_count: u64) {
        self.report.removed_row_count += stored_count;
        MetaPage::lock(self.table).update(|meta| {
            meta.removed_end = meta.removed_end.get().max(end).into();
            meta.removed_row_count += stored_count.max(1);
            meta.stored_row_count = meta.stored_row_count.get().saturating_sub(stored_count).into();
        });
    }

    /// Forgets finished lockers, aborted updaters, and the states of the rows that are now gone.
    fn sweep_states(&mut self, rows: Range<u64>) {
        let horizon = &mut self.horizon;
        let tidy = |mut state: RowState| {
            if let Some(updater) = state.updater {
                match horizon.ending(updater) {
                    // A later withdrawal may have come after its row was packed as alive.
                    Fate::Dead
                        if updater.ending != Ending::Withdrawn || updater.xid.precedes(horizon.xid()) =>
                    {
                        return None;
                    }
                    Fate::Live => state.updater = None,
                    _ => {}
                }
            }
            if state.lockers.running().is_empty() {
                state.lockers = Lockers::None;
            }
            state.nonempty()
        };
        States::of(self.table).revise(rows, || (self.pause)(&self.report), tidy);
    }
}
