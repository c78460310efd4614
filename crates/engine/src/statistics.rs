//! What a query did, for EXPLAIN ANALYZE.

use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Indexed by scan id.
    pub scans: Vec<ScanStatistics>,
    /// Indexed by join id.
    pub joins: Vec<JoinStatistics>,
    /// The groups that each aggregation has formed, before any HAVING, but for those that were ruled
    /// out unmerged. Inputs come before what they feed.
    pub group_counts: Vec<u64>,
    pub bytes_spilled: u64,
    /// The most helper threads that ran at once.
    pub helper_count: usize,
    /// What the calling thread spent on tasks, which any thread could have done.
    pub task_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JoinStatistics {
    pub build_rows: u64,
    /// Those that reached the join.
    pub probe_rows: u64,
    pub rows_out: u64,
    /// How keys were looked up: "array", "bitmap" or "hash". Empty if they never were.
    pub method: &'static str,
    /// The size of the largest table held at once.
    pub memory_bytes: u64,
    /// How many parts the build side was joined in, if it spilled.
    pub partition_count: u64,
}

/// Each chunk group of each stripe met so far is counted in exactly one of the `groups_` fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScanStatistics {
    pub groups_read: u64,
    /// Answered by an aggregate from the stored counts, sums and bounds.
    pub groups_from_metadata: u64,
    pub groups_skipped_by_bounds: u64,
    pub groups_skipped_by_bloom: u64,
    pub groups_skipped_by_dictionary: u64,
    /// No row could have entered a top-N.
    pub groups_skipped_by_threshold: u64,
    /// No row could have found a partner in a join.
    pub groups_skipped_by_join: u64,
    /// No row was visible.
    pub groups_skipped_as_hidden: u64,
    /// Visible rows, whether they were read or skipped.
    pub rows_in: u64,
    /// Those that passed the conditions and the filters of joins.
    pub rows_out: u64,
    pub bytes_read: u64,
}
