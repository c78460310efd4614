//! What a step did, over all of its scans, for EXPLAIN ANALYZE.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use pgcolumnar_engine::{JoinStatistics, ScanStatistics, Statistics};

use crate::files::fdw::FileCounts;

type ScanCounter = (&'static CStr, fn(&ScanStatistics) -> u64);

const SCAN_COUNTERS: [ScanCounter; 10] = [
    (c"Chunk Groups Read", |scan| scan.groups_read),
    (c"Chunk Groups Answered from Metadata", |scan| scan.groups_from_metadata),
    (c"Chunk Groups Skipped by Min/Max", |scan| scan.groups_skipped_by_bounds),
    (c"Chunk Groups Skipped by Bloom Filter", |scan| scan.groups_skipped_by_bloom),
    (c"Chunk Groups Skipped by Dictionary", |scan| scan.groups_skipped_by_dictionary),
    (c"Chunk Groups Skipped by Top-N", |scan| scan.groups_skipped_by_threshold),
    (c"Chunk Groups Skipped by Join", |scan| scan.groups_skipped_by_join),
    (c"Chunk Groups Skipped as Invisible", |scan| scan.groups_skipped_as_hidden),
    (c"Rows Removed Natively", |scan| scan.rows_in.saturating_sub(scan.rows_out)),
    (c"Bytes Read", |scan| scan.bytes_read),
];

#[derive(Default)]
pub struct Counters {
    scan: [u64; SCAN_COUNTERS.len()],
    /// Zero for a step that another one ran.
    pub thread_count: usize,
    pub spilled_bytes: u64,
    pub files: FileCounts,
    /// Of a join's largest run.
    pub join: JoinStatistics,
    pub task_time: Duration,
}

impl Counters {
    pub fn add_run(&mut self, statistics: &Statistics) {
        self.thread_count = self.thread_count.max(statistics.helper_count + 1);
        self.spilled_bytes += statistics.bytes_spilled;
        self.task_time += statistics.task_time;
    }

    pub fn add_scan(&mut self, statistics: &ScanStatistics, files: FileCounts) {
        self.files.read += files.read;
        self.files.skipped += files.skipped;
        for (count, (_, read)) in self.scan.iter_mut().zip(SCAN_COUNTERS) {
            *count += read(statistics);
        }
    }

    pub fn add_join(&mut self, statistics: &JoinStatistics) {
        if statistics.memory_bytes >= self.join.memory_bytes {
            self.join = statistics.clone();
        }
    }

    pub fn scan_counts(&self) -> impl Iterator<Item = (&'static CStr, u64)> {
        SCAN_COUNTERS.into_iter().map(|(label, _)| label).zip(self.scan)
    }
}

/// The counts of all the processes of a parallel scan.
#[derive(Default)]
#[repr(C)]
pub struct SharedCounters([AtomicU64; SCAN_COUNTERS.len()]);

impl SharedCounters {
    pub fn take_from(&self, counters: &mut Counters) {
        for (total, count) in self.0.iter().zip(&mut counters.scan) {
            total.fetch_add(std::mem::take(count), Ordering::Relaxed);
        }
    }

    pub fn give_to(&self, counters: &mut Counters) {
        for (total, count) in self.0.iter().zip(&mut counters.scan) {
            *count += total.swap(0, Ordering::Relaxed);
        }
    }
}
