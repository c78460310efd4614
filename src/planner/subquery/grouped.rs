//! Replaces a correlated subquery by columns of a left join with the subquery's groups.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, Query, SubLink, SubLinkType};

use super::Rewriter;
use super::query::{
    add_subquery, any_table, conditions, group_by, has_no_later_steps, is_correlated, is_grouped,
    is_one_group, set_conditions,
};
use crate::compat;
use crate::planner::expr::can_join;
use crate::planner::join::native_equality;
use crate::planner::nodes::{Expression, copy, items, list_of, new_node, target_list};

/// An equality between a value of the outer row and one of the subquery's.
pub struct Correlation {
    equality: Expression,
    /// Which of its two arguments is the subquery's.
    inner_index: usize,
    inner: Expression,
}

impl Correlation {
    pub fn of(condition: Expression) -> Option<Self> {
        let sides = native_equality(condition)?;
        let levels = sides.map(only_level);
        let inner_index =
            [[Some(0), Some(1)], [Some(1), Some(0)]].iter().position(|order| *order == levels)?;
        let (inner, operator) = (sides[inner_index], condition.cast::<pg_sys::OpExpr>()?.opno);
        // The groups are formed in the inner side's own collation.
        can_join(operator, [inner.type_oid(); 2], inner.collation()).then_some(Self {
            equality: condition,
            inner_index,
            inner,
        })
    }

    /// The equality in the outer query, with `column` for the subquery's side.
    fn with_inner(&self, column: Expression) -> Expression {
        let equality = moved_out(self.equality, &mut |_| None);
        // SAFETY: it is a fresh copy of a binary operator.
        unsafe {
            let arguments = (*equality.as_ptr::<pg_sys::OpExpr>()).args;
            (*(*arguments).elements.add(self.inner_index)).ptr_value = column.as_ptr();
        }
        equality
    }
}

/// How many queries up all columns of the expression are, if it has any, and no subquery.
fn only_level(expression: Expression) -> Option<u32> {
    let mut levels = Vec::new();
    expression.visit(&mut |part| {
        levels.extend(part.cast::<pg_sys::Var>().map(|var| Some(var.varlevelsup)));
        levels.extend(matches!(part.tag(), NodeTag::T_SubLink | NodeTag::T_Aggref).then_some(None));
        true
    });
    levels.dedup();
    if let [level] = levels[..] { level } else { None }
}

/// A copy of an expression of a subquery for use in the outer query, with `substitute` for other parts.
fn moved_out(
    expression: Expression,
    substitute: &mut dyn FnMut(Expression) -> Option<Expression>,
) -> Expression {
    expression.replace(&mut |part| match part.cast::<pg_sys::Var>() {
        // SAFETY: only the copy is changed.
        Some(var) if var.varlevelsup > 0 => unsafe {
            let var = copy(part.as_ptr::<pg_sys::Var>());
            (*var).varlevelsup -= 1;
            Some(Expression::new(var))
        },
        _ => substitute(part),
    })
}

/// The distinct aggregates of a subquery's result, if the rest of it can be evaluated in the outer query.
fn aggregates_of(result: Expression) -> Option<Vec<Expression>> {
    let (mut aggregates, mut is_movable) = (Vec::new(), !result.is_volatile());
    result.visit(&mut |part| {
        let call = part.cast::<pg_sys::Aggref>();
        is_movable &= !matches!(part.tag(), NodeTag::T_SubLink | NodeTag::T_GroupingFunc);
        if call.is_some() && !aggregates.contains(&part) {
            aggregates.push(part);
        }
        call.is_none()
    });
    is_movable.then_some(aggregates)
}

/// A correlated subquery, restated to give its result for all outer rows at once.
pub struct Groups {
    /// Returns the inner sides of the keys, then the aggregates.
    query: *mut Query,
    keys: Vec<Correlation>,
    aggregates: Vec<Expression>,
    /// What the subquery computes from its aggregates. `None` if it only has to have a row.
    result: Option<Expression>,
}

impl Rewriter {
    /// What stands for the subquery once its groups are joined to the query in hand, if they can be.
    pub(super) fn join(&mut self, link: &SubLink) -> Option<Expression> {
        // SAFETY: the link is of the query in hand.
        unsafe {
            let (query, written) = (*self.queries.last()?, link.subselect.cast::<Query>());
            is_correlated(written).then_some(())?;
            let result = match (link.subLinkType, &Expression::of_targets((*written).targetList)[..]) {
                (SubLinkType::EXPR_SUBLINK, &[result]) if is_one_group(&*written) => Some(result),
                _ if is_grouped(&*written) => return None,
                (SubLinkType::EXPR_SUBLINK, &[result]) => Some(super::single_row::as_aggregate(result)?),
                (SubLinkType::EXISTS_SUBLINK, _) => None,
                _ => return None,
            };
            let (groups, tree) = (self.groups(written, result)?, (*query).jointree);
            let left = pg_sys::makeFromExpr((*tree).fromlist, null_mut());
            let (join, value) = groups.join(query, left.cast(), self.is_in_harmless_condition);
            (*tree).fromlist = list_of([join]);
            Some(value)
        }
    }

    /// # Safety
    /// `written` is nested directly in the query in hand, and has no GROUP BY.
    pub(super) unsafe fn groups(
        &mut self,
        written: *mut Query,
        result: Option<Expression>,
    ) -> Option<Groups> {
        // SAFETY: by the caller's promise. Only a copy is changed.
        unsafe {
            let aggregates =
                result.map_or(Some(Vec::new()), aggregates_of).filter(|_| has_no_later_steps(&*written))?;
            let restated = self.correlate_by_equalities(written);
            let written = restated.unwrap_or(written);
            let (mut keys, mut filters) = (Vec::new(), Vec::new());
            for condition in conditions(&*written) {
                match Correlation::of(condition) {
                    Some(key) => keys.push(key),
                    None => filters.push(condition),
                }
            }
            let columns: Vec<_> =
                keys.iter().map(|key| key.inner).chain(aggregates.iter().copied()).collect();
            let (query, key_count) = (copy(written), keys.len());
            ((*query).targetList, (*query).hasAggs) = (target_list(&columns), !aggregates.is_empty());
            set_conditions(&mut *query, &filters);
            let groups = Groups { query, keys, aggregates, result };
            if key_count == 0
                || is_correlated(query)
                || !self.never_fails(query)
                || !self.is_harmless(groups.equalities())
            {
                return None;
            }
            (*query).groupClause =
                list_of(items((*query).targetList)[..key_count].iter().map(|&key| group_by(key)));
            // An index may serve a few outer rows better, and a few runs may beat pairing every two rows.
            self.is_in_doubt |=
                restated.is_some() || any_table(query, &|relation| (*(*relation).rd_rel).relhasindex);
            Some(groups)
        }
    }
}

impl Groups {
    pub fn equalities(&self) -> Expression {
        Expression::list(&self.keys.iter().map(|key| key.equality).collect::<Vec<_>>())
    }

    /// The left join of `left` with the groups, and the subquery's result above that join.
    ///
    /// PostgreSQL makes it an inner join if a condition rejects NULLs, and may then test that condition on all
    /// groups. Unless `may_become_inner`, the result hides from it that it is NULL without a match.
    ///
    /// # Safety
    /// `left` is a part of the FROM clause of `query`, with the outer sides of all keys.
    pub unsafe fn join(
        self,
        query: *mut Query,
        left: *mut pg_sys::Node,
        may_become_inner: bool,
    ) -> (*mut pg_sys::Node, Expression) {
        // SAFETY: by the caller's promise.
        let (join, columns) = unsafe { left_join(query, left, self.query, &self.keys) };
        let is_matched = columns[0].null_test(pg_sys::NullTestType::IS_NOT_NULL);
        let Some(result) = self.result else { return (join, is_matched) };
        let value = moved_out(result, &mut |part| {
            let column =
                columns[self.keys.len() + self.aggregates.iter().position(|&aggregate| aggregate == part)?];
            Some(match super::safety::is_count(part) {
                true => column.or_else(Expression::bigint(0)),
                false if may_become_inner => column,
                false => column.only_if(is_matched),
            })
        });
        (join, value)
    }
}

/// Joins `left` with `groups`. Returns the join, and their columns as seen above it.
///
/// # Safety
/// As for [`add_subquery`]. The first columns of `groups` are the inner sides of `keys`.
unsafe fn left_join(
    query: *mut Query,
    left: *mut pg_sys::Node,
    groups: *mut Query,
    keys: &[Correlation],
) -> (*mut pg_sys::Node, Vec<Expression>) {
    // SAFETY: by the caller's promise.
    unsafe {
        let (reference, columns) = add_subquery(query, groups);
        let entry: &mut pg_sys::RangeTblEntry = new_node(NodeTag::T_RangeTblEntry);
        (entry.rtekind, entry.jointype) = (pg_sys::RTEKind::RTE_JOIN, pg_sys::JoinType::JOIN_LEFT);
        entry.eref = pg_sys::makeAlias(c"unnamed_join".as_ptr(), null_mut());
        (*query).rtable = pg_sys::lappend((*query).rtable, (&raw mut *entry).cast());

        let equalities: Vec<_> =
            keys.iter().zip(&columns).map(|(key, &column)| key.with_inner(column)).collect();
        let join: &mut pg_sys::JoinExpr = new_node(NodeTag::T_JoinExpr);
        (join.jointype, join.rtindex) = (entry.jointype, (*(*query).rtable).length);
        (join.larg, join.rarg) = (left, reference.cast());
        join.quals = Expression::conjunction(&equalities).as_ptr();
        let above = |column: &Expression| {
            Expression::new(compat::join::mark_nullable(
                copy(column.as_ptr()),
                (*reference).rtindex,
                join.rtindex,
            ))
        };
        let columns = columns.iter().map(above).collect();
        ((&raw mut *join).cast(), columns)
    }
}
