//! One native step while its query runs.

use std::ptr;

use pgcolumnar_engine::{Options, Query, Statistics};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, CustomScanState, MemoryContext, ScanDirection, TupleTableSlot};

use super::callbacks::{Shared, node_of};
use super::context::{in_context, new_context};
use super::counters::Counters;
use super::fuse::{self, RowCount, Tally};
use super::host::Host;
use super::output::Output;
use super::replay::{self, Replay};
use super::row_mode::RowMode;
use super::source::Source;
use crate::api::settings;
use crate::errors::engine::{report, sqlstate};
use crate::files::fdw::FileCounts;
use crate::planner::step::StepKind;

pub struct Node {
    state: *mut CustomScanState,
    /// Made when the node is first called, which a fused one never is.
    output: Option<Output>,
    run: Option<Run>,
    /// Holds what a run allocates, so that rescans do not pile up.
    run_context: MemoryContext,
    /// How many rows the engine has returned since the last rescan, and whether those were all.
    row_count: u64,
    is_finished: bool,
    /// Kept from the first rescan on, so that a step that runs once pays nothing.
    replay: Option<Replay>,
    pub row_mode: Option<RowMode>,
    pub shared: *const Shared,
    pub counters: Counters,
}

/// One pass of the engine over the node's input.
struct Run {
    query: Query,
    host: Host,
    tallies: Vec<Tally>,
}

impl Node {
    /// # Safety
    /// `state` is an initialized native step, and outlives every use of the node but its drop.
    pub unsafe fn new(state: *mut CustomScanState) -> Self {
        Self {
            state,
            output: None,
            run: None,
            run_context: ptr::null_mut(),
            row_count: 0,
            is_finished: false,
            replay: None,
            row_mode: None,
            shared: ptr::null(),
            counters: Counters::default(),
        }
    }

    /// Whether PostgreSQL has to run this scan. Once it has, it goes on doing so.
    #[inline]
    pub fn is_in_row_mode(&mut self) -> bool {
        // SAFETY: by `new`'s contract.
        let (estate, relation) =
            unsafe { (&*(*self.state).ss.ps.state, (*self.state).ss.ss_currentRelation.as_ref()) };
        // A foreign table is only planned for where it is read forwards and needs no re-check.
        let is_scan = relation.is_some_and(|relation| !relation.rd_tableam.is_null());
        let is_backward = estate.es_direction == ScanDirection::BackwardScanDirection;
        if is_scan && (is_backward || !estate.es_epq_active.is_null()) && self.row_mode.is_none() {
            // SAFETY: by `new`'s contract, and the node is a scan.
            self.row_mode =
                Some(unsafe { RowMode::new(self.state, self.row_count + u64::from(self.is_finished)) });
            self.finish();
        }
        self.row_mode.is_some()
    }

    /// The next row that passes the node's conditions, projected; or null.
    #[inline]
    pub fn next_row(&mut self) -> *mut TupleTableSlot {
        loop {
            if !self.output.as_ref().is_some_and(Output::has_row) && !self.load_batch() {
                // `WHERE CURRENT OF` takes a row in the slot of any partition's scan for the cursor's.
                // SAFETY: by `new`'s contract.
                unsafe { pg_sys::ExecClearTuple((*self.state).ss.ss_ScanTupleSlot) };
                return ptr::null_mut();
            }
            self.row_count += 1;
            if let Some(slot) = self.output.as_mut().and_then(Output::take_row) {
                return slot;
            }
        }
    }

    /// Whether there are more rows.
    fn load_batch(&mut self) -> bool {
        if let (Some(batch), Some(output)) =
            (self.replay.as_mut().and_then(Replay::next_batch), &mut self.output)
        {
            output.load(batch);
            return true;
        }
        if self.is_finished {
            return false;
        }
        if self.run.is_none() {
            self.start();
        }
        let (Some(run), Some(output)) = (&mut self.run, &mut self.output) else { return false };
        loop {
            let batch = in_context(self.run_context, || run.query.next_batch(&mut run.host));
            run.host.pause();
            if batch.as_ref().is_err_and(|error| sqlstate(error) == PgSqlErrorCode::ERRCODE_DATA_CORRUPTED) {
                run.host.sources.iter().for_each(Source::locate_damage);
            }
            match batch.unwrap_or_else(|error| report(error)) {
                Some(batch) if batch.row_count == 0 => {}
                Some(batch) => {
                    output.load(&batch);
                    // SAFETY: by `new`'s contract.
                    let width = unsafe { (*(*self.state).ss.ps.plan).plan_width };
                    self.replay = self.replay.take().and_then(|replay| replay.record(batch, width));
                    return true;
                }
                None => {
                    self.finish();
                    return false;
                }
            }
        }
    }

    fn start(&mut self) {
        // SAFETY: by `new`'s contract.
        unsafe {
            let estate = (*self.state).ss.ps.state;
            if self.output.is_none() {
                self.run_context = new_context((*estate).es_query_cxt, c"pgcolumnar run");
            }
            let output = self.output.get_or_insert_with(|| Output::new(self.state));
            pg_sys::MemoryContextReset(self.run_context);
            // What PostgreSQL evaluates for the engine would be compiled again for each rescan.
            let jit_flags = std::mem::take(&mut (*estate).es_jit_flags);
            let fused =
                in_context(self.run_context, || fuse::fuse(self.state, output.columns(), self.shared));
            (*estate).es_jit_flags = jit_flags;
            let options = Options {
                enable_qual_pushdown: settings::ENABLE_QUAL_PUSHDOWN.get(),
                enable_bloom_filter: settings::ENABLE_BLOOM_FILTER.get(),
                enable_compressed_execution: settings::ENABLE_COMPRESSED_EXECUTION.get(),
                enable_late_materialization: settings::ENABLE_LATE_MATERIALIZATION.get(),
            };
            let query = Query::new(fused.plan, options).unwrap_or_else(|error| report(error));
            self.run = Some(Run { query, host: fused.host, tallies: fused.tallies });
        }
    }

    /// Ends the run, which frees its memory and files, and credits each fused step with its part.
    pub fn finish(&mut self) {
        let Some(Run { query, host, tallies }) = self.run.take() else { return };
        self.is_finished = true;
        let statistics = query.statistics().clone();
        drop(query);
        let file_counts: Vec<_> = host.sources.iter().map(Source::file_counts).collect();
        host.close();
        self.counters.add_run(&statistics);
        for tally in tallies {
            self.credit(&tally, &statistics, &file_counts);
        }
        // SAFETY: the shared memory stays mapped until `detach`.
        if let Some(shared) = unsafe { self.shared.as_ref() } {
            shared.counters.take_from(&mut self.counters);
        }
    }

    /// Tells a node of the run, which may be this one, what it did. `file_counts` is indexed by scan id.
    fn credit(&mut self, tally: &Tally, statistics: &Statistics, file_counts: &[FileCounts]) {
        let is_own = tally.state == self.state.cast();
        // SAFETY: a tally is of an instrumented node of the running plan, and a fused step is not in use.
        unsafe {
            if !is_own {
                pg_sys::InstrStartNode((*tally.state).instrument);
                pg_sys::InstrStopNode((*tally.state).instrument, tally.rows.count(statistics) as f64);
            }
            let Some(kind) = StepKind::of_plan((*tally.state).plan) else { return };
            let counters = if is_own { &mut self.counters } else { &mut node_of(tally.state).counters };
            if let Some(id) = tally.scan_id
                && let Some(scan) = statistics.scans.get(id)
            {
                counters.add_scan(scan, file_counts[id]);
            }
            if let (StepKind::Join, &RowCount::Join(id)) = (kind, &tally.rows)
                && let Some(join) = statistics.joins.get(id)
            {
                counters.add_join(join);
            }
        }
    }

    /// Goes back to the first row. Returns whether the input has to do so too.
    pub fn restart(&mut self) -> bool {
        if let Some(output) = &mut self.output {
            output.clear();
        }
        // SAFETY: by `new`'s contract.
        let state = unsafe { &(*self.state).ss.ps };
        // SAFETY: as above.
        let is_unchanged = self.output.is_some() && unsafe { replay::is_unchanged(state) };
        if is_unchanged && let Some(replay) = &mut self.replay {
            replay.rewind();
            return false;
        }
        // SAFETY: as above.
        let will_repeat = is_unchanged && !unsafe { replay::has_volatile_input(state) };
        self.close();
        (self.row_count, self.is_finished, self.replay) = (0, false, will_repeat.then(Replay::default));
        // SAFETY: by `new`'s contract. `ExecScanReScan` expects a table, or a join of some.
        unsafe {
            if !(*self.state).ss.ss_currentRelation.is_null() {
                pg_sys::ExecScanReScan(&raw mut (*self.state).ss);
            }
        }
        true
    }

    pub fn close(&mut self) {
        self.finish();
        if let Some(row_mode) = &mut self.row_mode {
            row_mode.close();
        }
    }

    /// Lets go of the shared memory of a parallel query, which is about to be unmapped.
    pub fn detach(&mut self) {
        // SAFETY: it is still mapped.
        let Some(shared) = (unsafe { self.shared.as_ref() }) else { return };
        self.finish();
        // SAFETY: set once, when a worker starts.
        if unsafe { pg_sys::ParallelWorkerNumber } < 0 {
            shared.counters.give_to(&mut self.counters);
        }
        self.shared = ptr::null();
    }
}
