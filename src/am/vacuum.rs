//! VACUUM: the table's maintenance, then its indexes and its statistics.

use std::ffi::c_void;

use pgrx::{PgLogLevel, PgSqlErrorCode, pg_guard, pg_sys};

use crate::compat;
use crate::storage::maintain::index_cleanup::{RemovedRows, clean_indexes};
use crate::storage::maintain::{self, Effort, Report, reclaim};
use crate::storage::table::Table;
use crate::storage::tid_row;

pub struct Request {
    pub is_verbose: bool,
    pub may_truncate: bool,
    pub cleans_indexes: bool,
    /// A run that takes this long is logged. Negative for none.
    pub logged_duration_ms: i32,
}

pub fn vacuum(table: Table, request: &Request, strategy: pg_sys::BufferAccessStrategy) {
    let &Request { is_verbose, may_truncate, cleans_indexes, logged_duration_ms } = request;
    let relation = table.relation();
    // SAFETY: they only read the clock and shared memory.
    let (started_at, oldest_multi) =
        unsafe { (pg_sys::GetCurrentTimestamp(), pg_sys::GetOldestMultiXactId()) };
    let blocks_before = table.block_count();
    // Near wraparound, heap only freezes, at full speed. An exclusive lock needs an xid, and there may be none.
    let is_urgent = || compat::am::needs_failsafe(&table.class());
    let reclaim_before = |next_phase| {
        reclaim::reclaim(table, may_truncate && !is_urgent());
        // Its subtransaction ends the report.
        start_progress(table, blocks_before, next_phase);
    };
    let may_pause = !is_urgent();
    let mut pause = |report: &Report| {
        progress(pg_sys::PROGRESS_VACUUM_HEAP_BLKS_SCANNED, report.visited_page_count);
        if may_pause {
            compat::am::vacuum_delay_point();
        }
    };

    start_progress(table, blocks_before, pg_sys::PROGRESS_VACUUM_PHASE_SCAN_HEAP);
    // Packing needs room, so first free what can be freed without it.
    let removed_first = maintain::pack(table, Effort::DeadOnly, &mut pause).removed_row_count;
    reclaim_before(pg_sys::PROGRESS_VACUUM_PHASE_SCAN_HEAP);
    let mut report = maintain::pack(table, Effort::Routine, &mut pause);
    report.removed_row_count += removed_first;
    let live_row_count = report.kept_row_count.saturating_sub(report.recently_dead_row_count);

    if cleans_indexes && !is_urgent() {
        vacuum_indexes(table, live_row_count, strategy);
    }
    phase(pg_sys::PROGRESS_VACUUM_PHASE_TRUNCATE);
    reclaim_before(pg_sys::PROGRESS_VACUUM_PHASE_FINAL_CLEANUP);

    // SAFETY: the relation is open, and holds no xid or multixact before these.
    unsafe {
        let has_index = !table.index_oids().is_empty();
        let limits = (report.oldest_xid.raw(), oldest_multi);
        compat::am::update_statistics(
            relation,
            table.block_count(),
            live_row_count as f64,
            has_index,
            limits,
        );
        compat::am::report_vacuum(relation, live_row_count, report.recently_dead_row_count, started_at);
        pg_sys::pgstat_progress_end_command();
    }
    // SAFETY: it compares two timestamps.
    let is_slow = logged_duration_ms >= 0
        && unsafe {
            pg_sys::TimestampDifferenceExceeds(started_at, pg_sys::GetCurrentTimestamp(), logged_duration_ms)
        };
    if is_verbose || is_slow {
        log(table, &report, blocks_before, if is_verbose { PgLogLevel::INFO } else { PgLogLevel::LOG });
    }
}

fn start_progress(table: Table, block_count: u32, first_phase: u32) {
    let command = pg_sys::ProgressCommandType::PROGRESS_COMMAND_VACUUM;
    // SAFETY: this is the command that the backend runs.
    unsafe { pg_sys::pgstat_progress_start_command(command, table.oid()) };
    progress(pg_sys::PROGRESS_VACUUM_TOTAL_HEAP_BLKS, block_count.into());
    phase(first_phase);
}

fn progress(counter: u32, value: u64) {
    // SAFETY: it does nothing unless a command reports its progress.
    unsafe { pg_sys::pgstat_progress_update_param(counter as _, value as _) }
}

fn phase(phase: u32) {
    progress(pg_sys::PROGRESS_VACUUM_PHASE, phase.into());
}

fn log(table: Table, report: &Report, blocks_before: u32, level: PgLogLevel) {
    let message = format!(
        "finished vacuuming columnar table \"{}\"\n\
         pages: {blocks_before} before, {} remain\n\
         rows: {} removed, {} packed, {} remain, {} are dead but not yet removable",
        table.name(),
        table.block_count(),
        report.removed_row_count,
        report.packed_row_count,
        report.kept_row_count,
        report.recently_dead_row_count,
    );
    pg_sys::panic::ErrorReport::new(PgSqlErrorCode::ERRCODE_SUCCESSFUL_COMPLETION, message, "vacuum")
        .report(level);
}

pub fn vacuum_indexes(table: Table, live_row_count: u64, strategy: pg_sys::BufferAccessStrategy) {
    let (mut count, mut indexes) = (0, std::ptr::null_mut());
    // SAFETY: the indexes stay open until the end, and each one's result goes back to its own calls only.
    unsafe {
        pg_sys::vac_open_indexes(table.relation(), pg_sys::RowExclusiveLock as _, &mut count, &mut indexes);
        let describe = |index: usize| {
            let mut info = compat::am::index_vacuum_info(table.relation(), *indexes.add(index));
            (info.num_heap_tuples, info.message_level, info.strategy) =
                (live_row_count as f64, pg_sys::DEBUG2 as _, strategy);
            (info, std::ptr::null_mut())
        };
        let mut jobs: Vec<_> = (0..count as usize).map(describe).collect();
        let mut pass_count = 0;
        if !jobs.is_empty() {
            clean_indexes(table, pg_sys::maintenance_work_mem as usize * 1024, |removed| {
                phase(pg_sys::PROGRESS_VACUUM_PHASE_VACUUM_INDEX);
                for (info, result) in &mut jobs {
                    *result = pg_sys::index_bulk_delete(
                        info,
                        *result,
                        Some(is_removed),
                        std::ptr::from_ref(removed).cast_mut().cast(),
                    );
                }
                pass_count += 1;
                progress(pg_sys::PROGRESS_VACUUM_NUM_INDEX_VACUUMS, pass_count);
            });
        }
        phase(pg_sys::PROGRESS_VACUUM_PHASE_INDEX_CLEANUP);
        for (mut info, result) in jobs {
            if let Some(result) = pg_sys::index_vacuum_cleanup(&mut info, result)
                .as_ref()
                .filter(|result| !result.estimated_count)
            {
                let no_limits = (pg_sys::InvalidTransactionId, pg_sys::InvalidTransactionId);
                compat::am::update_statistics(
                    info.index,
                    result.num_pages,
                    result.num_index_tuples,
                    false,
                    no_limits,
                );
            }
        }
        pg_sys::vac_close_indexes(count, indexes, pg_sys::NoLock as _);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn is_removed(tid: pg_sys::ItemPointer, removed: *mut c_void) -> bool {
    // SAFETY: the index passes one of its TIDs, and the pointer that `vacuum_indexes` gave it.
    unsafe { tid_row(*tid).is_some_and(|row| (*removed.cast::<RemovedRows>()).contains(row)) }
}
