//! Native paths for joins.
//!
//! PostgreSQL enumerates the legal pairs of relations. For each pair, this costs a native join of the two
//! [`Operand`]s, whose rows stay in the engine. The best one is kept in the relation's notes for the steps
//! above, and a copy that also pays for handing its rows over competes with PostgreSQL's own paths.

mod clauses;
pub mod estimate;
mod operand;
mod stand_in;
mod step;

use pgcolumnar_engine::{JoinKind, Side};
use pgrx::pg_sys::{self, CustomPath, JoinType, NodeTag, Path, PlannerInfo, RelOptInfo};

use self::clauses::Clauses;
pub use self::clauses::native_equality;
pub use self::operand::Operand;
use self::operand::Pairing;
pub use self::step::HashJoin;
use super::cost;
use super::nodes::{Expression, allocated, is_subset, items, list_of};
use super::notes::{Notes, reads_natively};
use super::step::{Step, StepKind};
use crate::compat;

/// One way to split a join relation in two.
#[derive(Clone, Copy)]
pub struct Pair {
    pub root: *mut PlannerInfo,
    pub rel: *mut RelOptInfo,
    pub outer: *mut RelOptInfo,
    pub inner: *mut RelOptInfo,
    pub join_type: JoinType::Type,
    pub extra: *mut pg_sys::JoinPathExtraData,
}

/// # Safety
/// `pair` holds the arguments of a call of `set_join_pathlist_hook`.
pub unsafe fn add_paths(pair: Pair) {
    // SAFETY: by the caller's promise.
    unsafe {
        if !pg_sys::enable_hashjoin || !reads_natively(pair.root) || !is_eligible(pair) {
            return;
        }
        // PostgreSQL refuses a full join that it can neither hash nor merge, whatever the tables.
        if pair.join_type == JoinType::JOIN_FULL && (*pair.rel).pathlist.is_null() {
            return;
        }
        let mut best = Notes::find(pair.rel).and_then(|notes| notes.join);
        if let Some(join) = cheaper_join(pair, best.map_or(f64::INFINITY, |best| best.cost)) {
            best = Some(join);
            if let Some(notes) = Notes::find(pair.rel) {
                notes.join = best;
            }
        }
        if let Some(best) = best {
            offer(pair.rel, best);
        }
    }
}

/// # Safety
/// As for [`add_paths`].
unsafe fn is_eligible(pair: Pair) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        let (root, rel) = (&*pair.root, &*pair.rel);
        let is_left_to_postgres = |&info: &*mut pg_sys::PlaceHolderInfo| {
            is_subset((*info).ph_eval_at, rel.relids)
                && Expression::new((*info).ph_var).fusion_obstacle().is_some()
        };
        // EXPLAIN could not name the fields of such a value.
        let is_record = |column: &Expression| {
            column
                .cast::<pg_sys::Var>()
                .is_some_and(|var| var.vartype == pg_sys::RECORDOID && var.varattno > 0)
        };
        // A re-check after a concurrent update runs the join again on single rows, which fused scans cannot.
        root.rowMarks.is_null()
            && !compat::join::is_partly_grouped(rel)
            && matches!((*root.parse).commandType, pg_sys::CmdType::CMD_SELECT | pg_sys::CmdType::CMD_INSERT)
            && rel.reloptkind == pg_sys::RelOptKind::RELOPT_JOINREL
            && (*pair.outer).lateral_relids.is_null()
            && (*pair.inner).lateral_relids.is_null()
            && !Expression::all((*rel.reltarget).exprs).iter().any(is_record)
            && !items(root.placeholder_list).iter().any(is_left_to_postgres)
    }
}

/// The native join of the pair, if there is one that costs less than `cost_to_beat`.
///
/// # Safety
/// As for [`add_paths`].
unsafe fn cheaper_join(pair: Pair, cost_to_beat: f64) -> Option<&'static Operand> {
    // SAFETY: by the caller's promise.
    unsafe {
        let special = &*(*pair.extra).sjinfo;
        // Each pair is also offered the other way round, but semi and anti joins not on every major.
        let (kind, mirrored) = match pair.join_type {
            JoinType::JOIN_SEMI => (JoinKind::Semi(Side::Probe), Some(JoinKind::Semi(Side::Build))),
            JoinType::JOIN_ANTI => (JoinKind::Anti(Side::Probe), Some(JoinKind::Anti(Side::Build))),
            _ if special.jointype == JoinType::JOIN_SEMI => {
                let is_early = pg_sys::bms_equal(special.syn_righthand, (*pair.inner).relids)
                    && !is_subset(special.min_lefthand, (*pair.outer).relids);
                is_early.then_some((JoinKind::Inner, Some(JoinKind::Inner)))?
            }
            JoinType::JOIN_INNER => (JoinKind::Inner, None),
            JoinType::JOIN_LEFT => (JoinKind::Outer(Side::Probe), None),
            JoinType::JOIN_RIGHT => (JoinKind::Outer(Side::Build), None),
            JoinType::JOIN_FULL => (JoinKind::Full, None),
            _ => return None,
        };
        if pair.join_type == JoinType::JOIN_ANTI {
            estimate::keep_some_unmatched_rows(pair.rel, pair.outer);
        }
        let clauses = Clauses::of(pair, kind)?;
        let (outer, mut inner) = (Operand::of(pair.root, pair.outer)?, Operand::of(pair.root, pair.inner)?);
        if kind == JoinKind::Inner && special.jointype == JoinType::JOIN_SEMI {
            inner = inner.distinct(special)?;
        }

        let straight = (Pairing::new(pair.rel, kind, [outer, inner], &clauses), None);
        let swapped = mirrored.map(|kind| {
            let clauses = clauses.swapped();
            (Pairing::new(pair.rel, kind, [inner, outer], &clauses), Some(clauses))
        });
        let (cost, (pairing, swapped_clauses)) = [straight]
            .into_iter()
            .chain(swapped)
            .map(|choice| (choice.0.cost(), choice))
            .min_by(|left, right| left.0.total_cmp(&right.0))?;
        let clauses = swapped_clauses.unwrap_or(clauses);
        let cost = cost + clauses.postgres_cost((*pair.rel).rows);
        if cost >= cost_to_beat {
            return None;
        }
        let path = new_path(pair, &pairing, &clauses);
        path.total_cost = cost;
        path.startup_cost = pairing.startup_cost().min(cost);
        Some(if clauses.is_fusable() {
            Operand::of_join(path, pairing)
        } else {
            Operand::of_path(path, cost)
        })
    }
}

/// # Safety
/// As for [`add_paths`].
unsafe fn new_path<'a>(pair: Pair, pairing: &Pairing, clauses: &Clauses) -> &'a mut Path {
    // SAFETY: by the caller's promise.
    unsafe {
        let target = (*pair.rel).reltarget;
        let mut outputs = Expression::all((*target).exprs).to_vec();
        // A column's marks for the outer joins that can null it differ from place to place, and PostgreSQL
        // insists that those in the conditions are those in the outputs.
        let mut as_output = |part: Expression| {
            part.is_variable().then(|| {
                outputs.iter().copied().find(|output| output.is_same_variable(part)).unwrap_or_else(|| {
                    outputs.push(part);
                    part
                })
            })
        };
        let filters: Vec<_> = clauses.filters.iter().map(|filter| filter.replace(&mut as_output)).collect();
        let value_of = |&output: &Expression| {
            let stand_in = clauses.stand_ins.iter().find(|stand_in| stand_in.column == output);
            stand_in.map_or(output, |stand_in| stand_in.value)
        };
        let step = Step::Join(HashJoin {
            kind: clauses.refine(pairing.kind),
            keys: clauses.keys.iter().map(|key| key.sides).collect(),
            conditions: clauses.conditions.clone(),
            outputs: outputs.iter().map(value_of).collect(),
        });
        let inputs = [pairing.probe.path, pairing.build.path];
        let path: *mut Path = step.new_path(pair.rel, target, &inputs, &outputs, &filters);
        compat::join::set_join_conditions(&mut *path.cast(), (*pair.extra).restrictlist);
        // Each worker would do the whole join again, and without the engine's threads and memory.
        (*path).parallel_safe = false;
        (*path).rows = (*pair.rel).rows;
        &mut *path
    }
}

/// Puts the join among the relation's paths, and removes those that it is a safer bet than.
///
/// # Safety
/// `join` is a native join for `rel`.
unsafe fn offer(rel: *mut RelOptInfo, join: &Operand) {
    // SAFETY: by the caller's promise. Each path is cast to the type that its tag names.
    unsafe {
        let total_cost = (join.cost + (*rel).rows * cost::hand_over()).max(cost::setup());
        // A loop without an index looks cheap only if one side is expected to have a row or two.
        let is_risky = |path: *mut Path| {
            join.has_keys()
                && (*path).type_ == NodeTag::T_NestPath
                && (*(*path.cast::<pg_sys::JoinPath>()).innerjoinpath).param_info.is_null()
                && (*path).total_cost >= cost::setup()
        };
        let is_kept = |&path: &*mut Path| {
            let is_special = !(*path).param_info.is_null() || !(*path).pathkeys.is_null();
            if StepKind::of_path(path).is_some() {
                (*path).total_cost <= total_cost
            } else if is_risky(path) {
                is_special && ((*rel).consider_startup || !(*path).param_info.is_null())
            } else {
                is_special
                    || (*path).total_cost * cost::FUZZ < total_cost
                    || (*rel).consider_startup
                        && (*path).startup_cost * cost::FUZZ < (*join.path).startup_cost
            }
        };
        let rivals = items::<Path>((*rel).pathlist);
        if !rivals.iter().all(is_kept) {
            (*rel).pathlist = list_of(rivals.iter().copied().filter(is_kept));
        }
        if !items::<Path>((*rel).pathlist).iter().any(|&path| StepKind::of_path(path).is_some()) {
            // `add_path` frees a path that loses.
            let path = allocated(*join.path.cast::<CustomPath>());
            path.path.total_cost = total_cost;
            pg_sys::add_path(rel, &mut path.path);
        }
    }
}
