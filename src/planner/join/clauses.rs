//! Sorts a join's conditions into keys, further conditions for a match, and filters of the result.

use std::ptr::null_mut;

use pgcolumnar_engine::{JoinKind, Side};
use pgrx::pg_sys::{self, Bitmapset, BoolTestType, JoinType, NodeTag, RestrictInfo};

use super::Pair;
use super::operand::Tables;
use super::stand_in::{StandIn, stand_ins};
use crate::compat;
use crate::planner::cost;
use crate::planner::expr::can_join;
use crate::planner::nodes::{Expression, is_subset, items, new_node};
use crate::planner::subquery::is_harmless;

#[derive(Clone, Copy)]
pub struct Key {
    /// The probe side, then the build side.
    pub sides: [Expression; 2],
    /// The tables that have a column which is known to equal the key.
    pub tables: Tables,
    /// The share of all pairs of rows that meet it.
    pub selectivity: f64,
    /// The class of equal values that PostgreSQL derived it from, or null.
    pub class: *mut pg_sys::EquivalenceClass,
}

#[derive(Clone, Default)]
pub struct Clauses {
    pub keys: Vec<Key>,
    pub conditions: Vec<Expression>,
    /// Of one evaluation of the conditions, by kernels.
    pub condition_cost: f64,
    /// They apply to the joined rows, with those that an outer join adds.
    pub filters: Vec<Expression>,
    pub stand_ins: Vec<StandIn>,
    /// Whether a NULL in the one key matches everything.
    is_not_in: bool,
}

impl Clauses {
    /// With the pair's outer side as the probe. `None` if the engine cannot tell which rows match.
    ///
    /// # Safety
    /// `pair` is valid.
    pub unsafe fn of(pair: Pair, kind: JoinKind) -> Option<Self> {
        let mut clauses = Self::default();
        // SAFETY: by the caller's promise.
        unsafe {
            let is_outer_join = !matches!(kind, JoinKind::Inner | JoinKind::Semi(_));
            let mut others = Vec::new();
            for &info in items::<RestrictInfo>((*pair.extra).restrictlist) {
                let is_filter = is_outer_join
                    && ((*info).is_pushed_down || !is_subset((*info).required_relids, (*pair.rel).relids));
                if (*info).pseudoconstant {
                    compat::join::GATES_CUSTOM_JOINS.then_some(())?;
                } else if !is_filter && let Some(key) = key(pair, info) {
                    clauses.keys.push(key);
                } else {
                    others.push((info, is_filter));
                }
            }
            // PostgreSQL evaluates these only for pairs whose other keys match, but a key is computed for all rows.
            others.retain(|&(info, is_filter)| {
                let may_be_key =
                    !is_filter && (clauses.keys.is_empty() || is_harmless(Expression::new((*info).clause)));
                let keys = may_be_key.then(|| null_safe_keys(pair, info)).flatten();
                clauses.keys.extend(keys.into_iter().flatten());
                keys.is_none()
            });
            if let JoinKind::Semi(_) = kind {
                clauses.stand_ins = stand_ins(pair, &clauses.keys)?;
            }
            if let (JoinKind::Anti(_), true) = (kind, clauses.keys.is_empty())
                && let [&(info, _)] =
                    others.iter().filter(|(_, is_filter)| !is_filter).collect::<Vec<_>>()[..]
                && let Some(key) = not_in_key(pair, &*info)
            {
                (clauses.keys, clauses.is_not_in) = (vec![key], true);
                others.retain(|&(_, is_filter)| is_filter);
            }

            let mut others: Vec<_> =
                others.into_iter().map(|(info, is_filter)| (rank(&*info), &*info, is_filter)).collect();
            others.sort_by(|left, right| left.0.0.cmp(&right.0.0).then(left.0.1.total_cmp(&right.0.1)));
            for ((_, cost), info, is_filter) in others {
                let clause = Expression::new(info.clause);
                let follows_filter = kind == JoinKind::Inner && !clauses.filters.is_empty();
                if is_filter || follows_filter {
                    clauses.filters.push(clause);
                } else if clause.fusion_obstacle().is_some() {
                    (kind == JoinKind::Inner).then(|| clauses.filters.push(clause))?;
                } else {
                    clauses.conditions.push(clause);
                    // If PostgreSQL has to test every pair of rows, its own loop does that best.
                    (!clauses.keys.is_empty() || clause.obstacle().is_none()).then_some(())?;
                    clauses.condition_cost += cost::natively(cost);
                }
            }
        }
        Some(clauses)
    }

    pub fn swapped(&self) -> Self {
        let mut clauses = self.clone();
        clauses.keys.iter_mut().for_each(|key| key.sides.reverse());
        clauses
    }

    pub fn refine(&self, kind: JoinKind) -> JoinKind {
        match kind {
            JoinKind::Anti(side) if self.is_not_in => JoinKind::NotIn(side),
            _ => kind,
        }
    }

    /// Whether the keys of the build side rule out rows of the probe side before they reach the join.
    pub fn filters_probe(&self, kind: JoinKind) -> bool {
        let keeps_unmatched =
            matches!(kind, JoinKind::Outer(Side::Probe) | JoinKind::Full | JoinKind::Anti(Side::Probe));
        !self.keys.is_empty() && !self.is_not_in && !keeps_unmatched
    }

    /// Whether the joined rows can stay in the engine.
    pub fn is_fusable(&self) -> bool {
        self.filters.is_empty() || Expression::list(&self.filters).fusion_obstacle().is_none()
    }

    /// What the filters cost for so many joined rows, if those have to leave the engine and come back.
    pub fn postgres_cost(&self, row_count: f64) -> f64 {
        if self.is_fusable() {
            return 0.0;
        }
        row_count * (Expression::list(&self.filters).cost() + 2.0 * cost::hand_over())
    }
}

/// A condition's place in PostgreSQL's order of evaluation: its security level, then its cost.
fn rank(info: &RestrictInfo) -> (u32, f64) {
    const CHEAP_OPERATOR_COUNT: f64 = 10.0;
    // SAFETY: the clause is a planned expression, and settings are only used on the backend thread.
    let (clause, operator_cost) = unsafe { (Expression::new(info.clause), pg_sys::cpu_operator_cost) };
    let cost = if info.eval_cost.startup >= 0.0 { info.eval_cost.per_tuple } else { clause.cost() };
    let is_harmless = info.leakproof && cost < CHEAP_OPERATOR_COUNT * operator_cost;
    (if is_harmless { 0 } else { info.security_level }, cost)
}

/// The two sides of `clause`, if it is an equality that the engine can hash.
pub fn native_equality(clause: Expression) -> Option<[Expression; 2]> {
    native_sides(clause.cast()?)
}

fn native_sides(call: &pg_sys::OpExpr) -> Option<[Expression; 2]> {
    // SAFETY: an operator's arguments are expressions.
    let sides: [Expression; 2] = unsafe { Expression::all(call.args) }.try_into().ok()?;
    let is_plain = |side: &Expression| side.cast::<pg_sys::Var>().is_some_and(|var| var.varattno > 0);
    (can_join(call.opno, sides.map(Expression::type_oid), call.inputcollid)
        && sides.iter().all(|side| is_plain(side) || side.fusion_obstacle().is_none()))
    .then_some(sides)
}

/// Puts the side that is of the pair's outer relation first, if each side is of one of its relations.
///
/// # Safety
/// `pair` is valid.
unsafe fn oriented(
    pair: Pair,
    sides: [Expression; 2],
    tables: [*mut Bitmapset; 2],
) -> Option<[Expression; 2]> {
    // SAFETY: by the caller's promise.
    let fits = |[outer, inner]: [usize; 2]| unsafe {
        is_subset(tables[outer], (*pair.outer).relids) && is_subset(tables[inner], (*pair.inner).relids)
    };
    [[0, 1], [1, 0]].into_iter().find(|&order| fits(order)).map(|order| order.map(|index| sides[index]))
}

/// # Safety
/// `info` is a condition of the valid `pair`.
unsafe fn key(pair: Pair, info: *mut RestrictInfo) -> Option<Key> {
    // SAFETY: by the caller's promise.
    unsafe {
        let (pointer, info) = (info, *info);
        if !info.can_join || info.hashjoinoperator == pg_sys::InvalidOid {
            return None;
        }
        let sides = native_equality(Expression::new(info.clause))?;
        let equal_tables = info.parent_ec.as_ref().map_or(info.clause_relids, |class| class.ec_relids);
        Some(Key {
            sides: oriented(pair, sides, [info.left_relids, info.right_relids])?,
            tables: Tables::of(equal_tables),
            selectivity: inner_selectivity(pair, pointer),
            class: info.parent_ec,
        })
    }
}

/// `x IS NOT DISTINCT FROM y` is two equalities: of being NULL, and of the values with any other for NULL.
///
/// # Safety
/// As for [`key`].
unsafe fn null_safe_keys(pair: Pair, info: *mut RestrictInfo) -> Option<[Key; 2]> {
    // SAFETY: by the caller's promise. `DistinctExpr` is another name for `OpExpr`.
    unsafe {
        let clause = Expression::new((*info).clause);
        let negated = clause.operands(pg_sys::BoolExprType::NOT_EXPR)?;
        let test = negated.first().filter(|test| test.tag() == NodeTag::T_DistinctExpr)?;
        let sides = native_sides(&*test.as_ptr())?;
        let sides =
            oriented(pair, sides, sides.map(|side| compat::join::tables_of(pair.root, side.as_ptr())))?;
        let [probe, build] = sides.map(|side| Some(side.or_else(side.any_constant()?)));
        let (tables, selectivity) = (Tables::of((*info).clause_relids), inner_selectivity(pair, info));
        let are_null = sides.map(|side| side.null_test(pg_sys::NullTestType::IS_NULL));
        Some([
            Key { sides: [probe?, build?], tables, selectivity, class: null_mut() },
            Key { sides: are_null, tables, selectivity: 1.0, class: null_mut() },
        ])
    }
}

/// `x NOT IN (SELECT y ...)` is an anti join on `(x = y) IS NOT FALSE`.
///
/// # Safety
/// As for [`key`].
unsafe fn not_in_key(pair: Pair, info: &RestrictInfo) -> Option<Key> {
    // SAFETY: by the caller's promise.
    unsafe {
        let clause = Expression::new(info.clause);
        let test = clause
            .cast::<pg_sys::BooleanTest>()
            .filter(|test| test.booltesttype == BoolTestType::IS_NOT_FALSE)?;
        let sides = native_equality(Expression::new(test.arg))?;
        let tables = sides.map(|side| compat::join::tables_of(pair.root, side.as_ptr()));
        let selectivity = 1.0 / (*pair.outer).rows.max((*pair.inner).rows).max(1.0);
        Some(Key {
            sides: oriented(pair, sides, tables)?,
            tables: Tables::of(info.clause_relids),
            selectivity,
            class: null_mut(),
        })
    }
}

/// # Safety
/// As for [`key`].
unsafe fn inner_selectivity(pair: Pair, info: *mut RestrictInfo) -> f64 {
    // SAFETY: by the caller's promise. PostgreSQL describes an inner join with just these fields.
    unsafe {
        if (*info).norm_selec >= 0.0 {
            return (*info).norm_selec.min(1.0);
        }
        let special: &mut pg_sys::SpecialJoinInfo = new_node(NodeTag::T_SpecialJoinInfo);
        (special.min_lefthand, special.syn_lefthand) = ((*pair.outer).relids, (*pair.outer).relids);
        (special.min_righthand, special.syn_righthand) = ((*pair.inner).relids, (*pair.inner).relids);
        special.jointype = JoinType::JOIN_INNER;
        pg_sys::clause_selectivity(pair.root, info.cast(), 0, JoinType::JOIN_INNER, special)
    }
}
