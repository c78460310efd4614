//! The inputs of native joins, and what a tree of joins costs.
//!
//! The keys of a build side filter every scan below the probe side, so an input's cost depends on the joins
//! above it. A tree is therefore costed from the top down, anew for each candidate.

use pgcolumnar_engine::{JoinKind, Side};
use pgrx::pg_sys::{self, Bitmapset, Path, PlannerInfo, RelOptInfo, RelOptKind};

use super::clauses::Clauses;
use crate::executor::in_context;
use crate::planner::cost;
use crate::planner::expr::can_join;
use crate::planner::input::{self, Input};
use crate::planner::nodes::{Expression, allocated, items, members};
use crate::planner::notes::Notes;
use crate::planner::step::{Grouping, Step, StepKind};

/// The work for one row, in simple operations of about a nanosecond.
const FILTER_WORK: f64 = 1.0;
const BUILD_WORK: f64 = 12.0;
const BUILD_WORK_PER_WORD: f64 = 2.0;
const PROBE_WORK: f64 = 2.0;
/// What a probe takes besides when the table is far larger than the processor's cache.
const CACHE_MISS_WORK: f64 = 8.0;
const CACHED_ROW_COUNT: f64 = 200_000.0;
const GROUP_WORK: f64 = 15.0;
/// A semi or anti join stops at a probe row's first match, however many rows share its key.
const TRIES_FOR_A_MATCH: f64 = 16.0;
/// The share of a native subquery's work that remains when a filter removes all of its rows.
const SUBQUERY_FIXED_SHARE: f64 = 0.25;

/// A set of a query's tables. Beyond 64 they share bits, which only blurs costs.
#[derive(Clone, Copy)]
pub struct Tables(u64);

impl Tables {
    /// # Safety
    /// `set` is valid or null.
    pub unsafe fn of(set: *const Bitmapset) -> Self {
        // SAFETY: by the caller's promise.
        Self(unsafe { members(set) }.fold(0, |bits, index| bits | 1 << (index % 64)))
    }

    fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// A relation whose rows a native step takes.
#[derive(Clone, Copy)]
pub struct Operand {
    pub path: *mut Path,
    /// When nothing above filters it.
    pub cost: f64,
    rows: f64,
    tables: Tables,
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    /// Of its cost, only `avoidable_cost` shrinks with the rows that a filter removes.
    Source {
        avoidable_cost: f64,
    },
    Join(Pairing),
}

/// The keys of a build side, on their way down to the scans.
struct Filter<'a> {
    tables: Tables,
    /// The share of rows that pass.
    share: f64,
    /// The filters of the joins further up.
    next: Option<&'a Filter<'a>>,
}

fn each<'a>(filters: Option<&'a Filter<'a>>) -> impl Iterator<Item = &'a Filter<'a>> {
    std::iter::successors(filters, |filter| filter.next)
}

fn passing_share(filters: Option<&Filter>, applies: impl Fn(Tables) -> bool) -> f64 {
    each(filters).filter(|filter| applies(filter.tables)).map(|filter| filter.share).product()
}

impl Operand {
    /// `None` if the relation has no path that stands alone.
    ///
    /// # Safety
    /// `rel` is a base or join relation of `root` whose paths are complete.
    pub unsafe fn of(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<&'static Self> {
        // SAFETY: by the caller's promise. The genetic optimizer frees its own memory before the relation.
        unsafe {
            let Some(notes) = Notes::find(rel) else { return Self::choose(root, rel) };
            if notes.operand.is_none() {
                let operand =
                    in_context(pg_sys::GetMemoryChunkContext(rel.cast()), || Self::choose(root, rel));
                Notes::of(rel).operand = operand;
                return operand;
            }
            notes.operand
        }
    }

    /// # Safety
    /// As for [`Self::of`].
    unsafe fn choose(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<&'static Self> {
        // SAFETY: by the caller's promise.
        unsafe {
            let cheapest = (*rel).cheapest_total_path.as_mut().filter(|path| path.param_info.is_null())?;
            if (*rel).reloptkind == RelOptKind::RELOPT_JOINREL {
                return Self::native_join(rel)
                    .or_else(|| Some(Self::of_path(cheapest, cost::feed(cheapest))));
            }
            let columns = Expression::all((*(*rel).reltarget).exprs);
            let feed = Input::find(root, rel).and_then(|input| input.feed(columns).ok());
            let (path, cost) = input::postgres_rows(root, rel, (*rel).reltarget);
            Some(match feed.filter(|feed| feed.cost <= cost * cost::FUZZ) {
                Some(feed) => {
                    let avoidable_cost = if (*rel).rtekind == pg_sys::RTEKind::RTE_SUBQUERY {
                        feed.cost * (1.0 - SUBQUERY_FIXED_SHARE)
                    } else {
                        feed.rows * cost::decode(columns.len())
                    };
                    Self::new(feed.path, feed.cost, Shape::Source { avoidable_cost })
                }
                None => Self::of_path(path, cost),
            })
        }
    }

    /// The relation's native join, unless one of PostgreSQL's paths feeds a step for less.
    ///
    /// # Safety
    /// `rel` is a join relation whose paths are complete.
    pub unsafe fn native_join(rel: *mut RelOptInfo) -> Option<&'static Self> {
        // SAFETY: by the caller's promise.
        unsafe {
            let Some(notes) = Notes::find(rel) else {
                let path = *items::<Path>((*rel).pathlist)
                    .iter()
                    .find(|&&path| StepKind::of_path(path).is_some())?;
                return Some(Self::of_path(path, (*path).total_cost - (*path).rows * cost::hand_over()));
            };
            notes.join.filter(|join| join.cost <= cost::feed(&*(*rel).cheapest_total_path) * cost::FUZZ)
        }
    }

    /// # Safety
    /// `path` is a path of a base or join relation.
    pub unsafe fn of_path(path: *mut Path, cost: f64) -> &'static Self {
        // SAFETY: by the caller's promise.
        unsafe { Self::new(path, cost, Shape::Source { avoidable_cost: 0.0 }) }
    }

    /// # Safety
    /// `path` is the path of `pairing`.
    pub unsafe fn of_join(path: *mut Path, pairing: Pairing) -> &'static Self {
        // SAFETY: by the caller's promise.
        unsafe { Self::new(path, (*path).total_cost, Shape::Join(pairing)) }
    }

    /// # Safety
    /// As for [`Self::of_path`].
    unsafe fn new(path: *mut Path, cost: f64, shape: Shape) -> &'static Self {
        // SAFETY: by the caller's promise.
        let (rows, tables) = unsafe { ((*path).rows, Tables::of((*(*path).parent).relids)) };
        allocated(Self { path, cost, rows, tables, shape })
    }

    /// The right side of a semi join with one row for each key, which lets it be joined before the whole of
    /// its left side is.
    ///
    /// # Safety
    /// This is the right side of `special`.
    pub unsafe fn distinct(&self, special: &pg_sys::SpecialJoinInfo) -> Option<&'static Self> {
        // SAFETY: by the caller's promise. There is an operator for each expression.
        unsafe {
            let (keys, target) = (Expression::all(special.semi_rhs_exprs).to_vec(), (*self.path).pathtarget);
            let is_native = |(index, key): (usize, &Expression)| {
                let operator = (*(*special.semi_operators).elements.add(index)).oid_value;
                can_join(operator, [key.type_oid(); 2], key.collation())
            };
            let columns = Expression::all((*target).exprs);
            let aggregates: Vec<_> =
                columns.iter().copied().filter(|column| !keys.contains(column)).collect();
            let outputs = [&keys[..], &aggregates[..]].concat();
            if !keys.iter().enumerate().all(is_native)
                || Expression::list(&outputs).fusion_obstacle().is_some()
            {
                return None;
            }
            let step = Step::Aggregate(Grouping { keys, aggregates, ..Grouping::default() });
            let path = step.new_path((*self.path).parent, target, &[self.path], &outputs, &[]);
            let cost = self.cost + self.rows * work(GROUP_WORK);
            (path.rows, path.startup_cost, path.total_cost) = (self.rows, cost, cost);
            Some(Self::of_path(path, cost))
        }
    }

    pub fn has_keys(&self) -> bool {
        matches!(self.shape, Shape::Join(pairing) if pairing.has_keys)
    }

    fn filtered_rows(&self, filters: Option<&Filter>) -> f64 {
        self.rows * passing_share(filters, |tables| tables.overlaps(self.tables))
    }

    fn filtered_cost(&self, filters: Option<&Filter>) -> f64 {
        if !each(filters).any(|filter| filter.tables.overlaps(self.tables)) {
            return self.cost;
        }
        match self.shape {
            Shape::Source { avoidable_cost } => {
                let removed_share = 1.0 - self.filtered_rows(filters) / self.rows.max(1.0);
                self.cost + self.rows * work(FILTER_WORK) - avoidable_cost * removed_share
            }
            Shape::Join(pairing) => pairing.filtered_cost(filters),
        }
    }

    /// The words that one row takes in a join's table.
    fn word_count(&self) -> f64 {
        // SAFETY: the path is valid.
        (f64::from(unsafe { (*(*self.path).pathtarget).width }) / 8.0).ceil()
    }
}

/// Two operands, and what the cost of their join depends on.
#[derive(Clone, Copy)]
pub struct Pairing {
    pub kind: JoinKind,
    pub probe: &'static Operand,
    pub build: &'static Operand,
    has_keys: bool,
    rows: f64,
    column_count: usize,
    /// The pairs of rows with equal keys, for each of which the other conditions are evaluated.
    candidate_count: f64,
    condition_cost: f64,
    /// Where the build side's keys filter, and the share of the probe side's rows that have one of them.
    filter: Option<(Tables, f64)>,
}

impl Pairing {
    /// # Safety
    /// `rel` is the join of the two.
    pub unsafe fn new(
        rel: *mut RelOptInfo,
        kind: JoinKind,
        [probe, build]: [&'static Operand; 2],
        clauses: &Clauses,
    ) -> Self {
        // SAFETY: by the caller's promise.
        let (rows, column_count) = unsafe { ((*rel).rows, Expression::all((*(*rel).reltarget).exprs).len()) };
        let selectivity: f64 = clauses.keys.iter().map(|key| key.selectivity).product();
        let best_key =
            clauses.keys.iter().min_by(|left, right| left.selectivity.total_cmp(&right.selectivity));
        let filter = best_key
            .filter(|_| clauses.filters_probe(kind))
            .map(|key| (key.tables, (build.rows * key.selectivity).min(1.0)));
        let mut candidate_count = probe.rows * build.rows * selectivity;
        match kind {
            JoinKind::Semi(_) | JoinKind::Anti(_) if clauses.conditions.is_empty() => {
                candidate_count = candidate_count.min(probe.rows);
            }
            JoinKind::Semi(Side::Probe) | JoinKind::Anti(Side::Probe) if !clauses.keys.is_empty() => {
                candidate_count = candidate_count.min(probe.rows * TRIES_FOR_A_MATCH);
            }
            _ => {}
        }
        Self {
            kind,
            probe,
            build,
            rows,
            column_count,
            has_keys: !clauses.keys.is_empty(),
            candidate_count,
            condition_cost: clauses.condition_cost,
            filter,
        }
    }

    pub fn cost(&self) -> f64 {
        self.filtered_cost(None)
    }

    pub fn startup_cost(&self) -> f64 {
        match self.kind {
            JoinKind::Semi(Side::Build) | JoinKind::Anti(Side::Build) => self.cost(),
            // SAFETY: the path is valid.
            _ => self.build_cost(None) + unsafe { (*self.probe.path).startup_cost },
        }
    }

    fn build_cost(&self, filters: Option<&Filter>) -> f64 {
        let row_work = BUILD_WORK + BUILD_WORK_PER_WORD * self.build.word_count();
        self.build.filtered_cost(filters) + self.build.filtered_rows(filters) * work(row_work)
    }

    fn filtered_cost(&self, filters: Option<&Filter>) -> f64 {
        /// The engine gives up a filter that removes fewer rows than this leaves.
        const USELESS_SHARE: f64 = 0.75;
        let (probe, build) = (self.probe, self.build);
        // What only thins out the build side makes its keys a better filter.
        let build_share =
            passing_share(filters, |tables| tables.overlaps(build.tables) && !tables.overlaps(probe.tables));
        let own =
            self.filter.map(|(tables, share)| Filter { tables, share: share * build_share, next: filters });
        let probe_filters = own.as_ref().filter(|own| own.share < USELESS_SHARE).or(filters);

        let build_rows = build.filtered_rows(filters);
        let probe_work = PROBE_WORK + CACHE_MISS_WORK * build_rows / (build_rows + CACHED_ROW_COUNT);
        let share =
            passing_share(filters, |tables| tables.overlaps(probe.tables) || tables.overlaps(build.tables));
        self.build_cost(filters)
            + probe.filtered_cost(probe_filters)
            + probe.filtered_rows(probe_filters) * work(probe_work)
            + share * self.candidate_count * (self.condition_cost + work(1.0))
            + share * self.rows * cost::kernels(self.column_count)
    }
}

fn work(operation_count: f64) -> f64 {
    operation_count * cost::kernels(1)
}
