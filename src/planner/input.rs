//! The path that feeds a native step.
//!
//! The input relation's own paths will not do for a table: they hand each row to PostgreSQL, and the plain
//! columnar scan may have lost to a parallel plan. So each table gets a new scan of just the step's columns.

use pgrx::pg_sys::{self, AppendRelInfo, NodeTag, Path, PlannerInfo, RelOptInfo, RelOptKind};

use super::join::Operand;
use super::nodes::{Expression, expression_list, items, list_of};
use super::scan::Table;
use super::step::StepKind;
use super::{cost, range_entry, with_relation};
use crate::compat;

/// A relation of which at least a part can be computed natively.
pub struct Input {
    pub root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    source: Source,
}

enum Source {
    /// The step of an earlier stage of the same query.
    Step(*mut Path),
    Join(&'static Operand),
    /// A table or a subquery, or the partitions, children or `UNION ALL` branches of one.
    Members(Vec<Member>),
}

struct Member {
    rel: *mut RelOptInfo,
    /// How to get from the columns of the queried relation to this one's.
    descent: Vec<*mut AppendRelInfo>,
    table: Option<Table>,
}

/// A path, and what it costs when a native step takes all of its rows.
pub struct Feed {
    pub path: *mut Path,
    pub columns: Vec<Expression>,
    pub rows: f64,
    pub cost: f64,
}

impl Input {
    /// # Safety
    /// `rel` is a relation of `root` whose paths are complete.
    pub unsafe fn find(root: *mut PlannerInfo, rel: *mut RelOptInfo) -> Option<Self> {
        // SAFETY: by the caller's promise.
        unsafe {
            let cheapest = (*rel).cheapest_total_path;
            if cheapest.is_null() || (*cheapest).total_cost < cost::setup() || pg_sys::is_dummy_rel(rel) {
                return None;
            }
            let source = match (*rel).reloptkind {
                RelOptKind::RELOPT_UPPER_REL => {
                    let is_fusable = (*cheapest).parent == rel
                        && StepKind::of_path(cheapest).is_some()
                        && Expression::new((*(*cheapest).pathtarget).exprs).fusion_obstacle().is_none();
                    is_fusable.then_some(Source::Step(cheapest))?
                }
                RelOptKind::RELOPT_BASEREL => {
                    let mut members = Vec::new();
                    collect_members(root, rel, &mut Vec::new(), &mut members);
                    let is_native =
                        |member: &Member| member.table.is_some() || subquery_step(member.rel).is_some();
                    members.iter().any(is_native).then_some(Source::Members(members))?
                }
                RelOptKind::RELOPT_JOINREL => Source::Join(Operand::native_join(rel)?),
                _ => return None,
            };
            Some(Self { root, rel, source })
        }
    }

    pub fn is_step(&self) -> bool {
        matches!(self.source, Source::Step(_))
    }

    /// A path from which `needed` can be computed.
    pub fn feed(&self, needed: &[Expression]) -> Result<Feed, &'static str> {
        // SAFETY: `find` checked the relation and its paths.
        unsafe {
            let members = match &self.source {
                &Source::Step(path) => {
                    let columns = Expression::all((*(*path).pathtarget).exprs).to_vec();
                    return Ok(Feed { path, columns, rows: (*path).rows, cost: (*path).startup_cost });
                }
                Source::Join(join) => {
                    let columns = native_columns(needed)?;
                    let target = self.target(expression_list(&columns));
                    let path: *mut Path =
                        pg_sys::create_projection_path(self.root, self.rel, join.path, target).cast();
                    return Ok(Feed { path, columns, rows: (*path).rows, cost: join.cost });
                }
                Source::Members(members) => members,
            };
            let columns = native_columns(needed)?;
            let (paths, costs): (Vec<_>, Vec<f64>) =
                members.iter().map(|member| self.member_path(member, &columns)).unzip();
            // A Parallel Append is credited with sharing such scans among workers. The engine's threads do too.
            let shares = members.len().min(1 + pg_sys::max_parallel_workers_per_gather as usize) as f64;
            let shared = |(&path, cost): (&*mut Path, f64)| {
                if StepKind::of_path(path).is_some() { cost / shares } else { cost }
            };
            let cost = paths.iter().zip(costs).map(shared).sum();
            let path = if range_entry(self.root, self.rel).inh {
                let path = compat::planner::append_path(self.root, self.rel, list_of(paths));
                (*path).pathtarget = self.target(expression_list(&columns));
                (*path).total_cost = cost;
                path
            } else {
                paths[0]
            };
            Ok(Feed { path, columns, rows: (*path).rows, cost })
        }
    }

    fn member_path(&self, member: &Member, columns: &[Expression]) -> (*mut Path, f64) {
        // SAFETY: `find` checked the member. Its cheapest path is a scan, which can output any needed column.
        unsafe {
            let target = self.target(member.descent.iter().fold(
                expression_list(columns),
                |columns, &(mut parent)| {
                    pg_sys::adjust_appendrel_attrs(self.root, columns.cast(), 1, &mut parent).cast()
                },
            ));
            let (cheapest, cost) = match subquery_step(member.rel) {
                Some(step) => {
                    let saving = (*step).rows * (cost::hand_over() - cost::kernels(1));
                    ((*member.rel).cheapest_total_path, (*step).total_cost - saving)
                }
                None => postgres_rows(self.root, member.rel, target),
            };
            match member.table.map(|table| table.fused_path(target)) {
                Some(path) if member.descent.is_empty() || (*path).total_cost <= cost => {
                    (path, (*path).total_cost)
                }
                _ => (pg_sys::create_projection_path(self.root, member.rel, cheapest, target).cast(), cost),
            }
        }
    }

    /// # Safety
    /// `columns` is a list of expressions of this query.
    unsafe fn target(&self, columns: *mut pg_sys::List) -> *mut pg_sys::PathTarget {
        // SAFETY: by the caller's promise.
        unsafe {
            let target = pg_sys::create_empty_pathtarget();
            (*target).exprs = columns;
            pg_sys::set_pathtarget_cost_width(self.root, target)
        }
    }
}

fn native_columns(needed: &[Expression]) -> Result<Vec<Expression>, &'static str> {
    let columns = Expression::list(needed).variables();
    Expression::list(&columns).fusion_obstacle().map_or(Ok(columns), Err)
}

/// The best of PostgreSQL's own paths to feed a step from, and what that costs.
///
/// # Safety
/// `rel` is a base relation of `root`, or a member of one, and has its cheapest path.
pub unsafe fn postgres_rows(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    target: *mut pg_sys::PathTarget,
) -> (*mut Path, f64) {
    // SAFETY: by the caller's promise; the planner holds a lock on each table.
    unsafe {
        let (cheapest, entry) = ((*rel).cheapest_total_path, range_entry(root, rel));
        let is_heap =
            || with_relation(entry.relid, |table| (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine());
        let is_plain_table =
            entry.rtekind == pg_sys::RTEKind::RTE_RELATION && !entry.inh && entry.tablesample.is_null();
        let stands_alone = (*rel).lateral_relids.is_null() && !pg_sys::is_dummy_rel(rel);
        if is_plain_table && stands_alone && pg_sys::enable_seqscan && (*root).rowMarks.is_null() && is_heap()
        {
            let scan = pg_sys::create_seqscan_path(root, rel, std::ptr::null_mut(), 0);
            // The relation's own target may by now be what the query computes from it.
            (*scan).pathtarget = target;
            if cost::heap_feed(&*scan) < cost::feed(&*cheapest) {
                return (scan, cost::heap_feed(&*scan));
            }
        }
        (cheapest, cost::feed(&*cheapest))
    }
}

/// # Safety
/// `rel` is a base relation of `root`, or a member of one.
unsafe fn collect_members(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    descent: &mut Vec<*mut AppendRelInfo>,
    members: &mut Vec<Member>,
) {
    // SAFETY: by the caller's promise.
    unsafe {
        if !range_entry(root, rel).inh {
            return members.push(Member { rel, descent: descent.clone(), table: Table::find(root, rel) });
        }
        pg_sys::check_stack_depth();
        for &link in items::<AppendRelInfo>((*root).append_rel_list) {
            let child = *(*root).simple_rel_array.add((*link).child_relid as usize);
            if (*link).parent_relid == (*rel).relid && !child.is_null() && !pg_sys::is_dummy_rel(child) {
                descent.push(link);
                collect_members(root, child, descent, members);
                descent.pop();
            }
        }
    }
}

/// The native step that a subquery's best plan ends in.
///
/// # Safety
/// `rel` has its cheapest path.
unsafe fn subquery_step(rel: *mut RelOptInfo) -> Option<*mut Path> {
    // SAFETY: each path is cast to the type that its tag names.
    unsafe {
        if (*rel).rtekind != pg_sys::RTEKind::RTE_SUBQUERY {
            return None;
        }
        let mut path = (*rel).cheapest_total_path;
        loop {
            path = match (*path).type_ {
                NodeTag::T_ProjectionPath => (*path.cast::<pg_sys::ProjectionPath>()).subpath,
                NodeTag::T_SubqueryScanPath => (*path.cast::<pg_sys::SubqueryScanPath>()).subpath,
                _ => return StepKind::of_path(path).map(|_| path),
            };
        }
    }
}
