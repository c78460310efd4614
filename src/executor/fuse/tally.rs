//! How many rows passed a fused node, which is never called and so cannot count them itself.

use pgcolumnar_engine::Statistics;
use pgrx::pg_sys::PlanState;

pub struct Tally {
    pub state: *mut PlanState,
    /// Set for the scan of a columnar table.
    pub scan_id: Option<usize>,
    pub rows: RowCount,
}

#[derive(Clone)]
pub enum RowCount {
    Scan(usize),
    /// The groups that the plan's aggregation with this number formed, before any HAVING.
    Groups(usize),
    Join(usize),
    Sum(Vec<RowCount>),
    Limit {
        input: Box<RowCount>,
        offset: u64,
        count: u64,
    },
}

impl RowCount {
    pub fn count(&self, statistics: &Statistics) -> u64 {
        match self {
            Self::Scan(id) => statistics.scans.get(*id).map_or(0, |scan| scan.rows_out),
            Self::Groups(number) => statistics.group_counts.get(*number).copied().unwrap_or(0),
            Self::Join(id) => statistics.joins.get(*id).map_or(0, |join| join.rows_out),
            Self::Sum(parts) => parts.iter().map(|part| part.count(statistics)).sum(),
            Self::Limit { input, offset, count } => {
                input.count(statistics).saturating_sub(*offset).min(*count)
            }
        }
    }
}
