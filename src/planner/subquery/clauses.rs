//! Finds the subqueries in a query's conditions and results, and what each one's place allows.

use pgrx::pg_sys::{self, BoolExprType, NodeTag, Query, SubLinkType};

use super::Rewriter;
use super::query::{is_grouped, shared_keys};
use super::safety::with_results;
use crate::planner::nodes::{Expression, allocated, items};

impl Rewriter {
    /// Rewrites the conditions of WHERE.
    pub(super) fn conditions(&mut self, mut conditions: Vec<Expression>) -> Vec<Expression> {
        // If one like `$1 <> 0` is false, PostgreSQL does not even simplify the others.
        self.is_guarded = conditions.iter().any(|part| {
            part.has(NodeTag::T_Param) && !part.has(NodeTag::T_Var) && !part.has(NodeTag::T_SubLink)
        });
        let mut guards = Vec::new();
        for condition in conditions.iter_mut().filter(|condition| condition.has(NodeTag::T_SubLink)) {
            let may_fail = !self.is_harmless(with_results(*condition));
            *condition = self.condition(*condition);
            if condition.has(NodeTag::T_SubLink) || condition.is_volatile() {
                continue;
            }
            // Joins run in any order, but `(SELECT ...) > 0 AND 1 / (SELECT ...) > 0` must not fail.
            let joined = *condition;
            if may_fail && !guards.is_empty() {
                *condition = joined.only_if(Expression::conjunction(&guards));
            }
            guards.push(joined);
        }
        self.is_guarded = false;
        conditions
    }

    /// Rewrites one of the conditions of WHERE.
    fn condition(&mut self, condition: Expression) -> Expression {
        let negated = condition.operands(BoolExprType::NOT_EXPR).map(|operands| operands[0]);
        let tested = negated.unwrap_or(condition);
        let Some(link) = tested.cast::<pg_sys::SubLink>() else { return self.comparison(condition) };
        match (link.subLinkType, negated.is_some()) {
            (SubLinkType::EXISTS_SUBLINK, _) => condition,
            (SubLinkType::ANY_SUBLINK, true) => self.not_in(link).unwrap_or(condition),
            (SubLinkType::ANY_SUBLINK, false) => self.correlated_in(link).unwrap_or(condition),
            (SubLinkType::ALL_SUBLINK, false) => self.unequal_to_all(link).unwrap_or(condition),
            _ => self.value(condition),
        }
    }

    /// Rewrites a condition of WHERE that is more than a subquery.
    fn comparison(&mut self, condition: Expression) -> Expression {
        let plain = with_results(condition);
        self.is_in_harmless_condition = plain != condition && self.is_harmless(plain);
        let condition = self.test(condition);
        self.is_in_harmless_condition = false;
        condition
    }

    /// Rewrites an expression for which NULL and false come to the same.
    fn test(&mut self, test: Expression) -> Expression {
        for operator in [BoolExprType::AND_EXPR, BoolExprType::OR_EXPR] {
            if let Some(operands) = test.operands(operator) {
                // SAFETY: only compares the stack's depth with its limit.
                unsafe { pg_sys::check_stack_depth() };
                let was_guarded = std::mem::replace(&mut self.is_guarded, true);
                let operands: Vec<_> = operands.iter().map(|&operand| self.test(operand)).collect();
                self.is_guarded = was_guarded;
                return Expression::boolean(operator, &operands);
            }
        }
        let link = test.cast::<pg_sys::SubLink>().filter(|link| link.subLinkType == SubLinkType::ANY_SUBLINK);
        let exists = link.and_then(|link| self.as_exists(link, |equality| equality));
        exists.and_then(|exists| self.join(exists.cast()?)).unwrap_or_else(|| self.value(test))
    }

    /// Rewrites an expression that is evaluated for each row of the query's joins.
    fn value(&mut self, value: Expression) -> Expression {
        let was_guarded = self.is_guarded;
        self.is_guarded |= value.contains(|part| {
            matches!(part.tag(), NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr | NodeTag::T_BoolExpr)
        });
        let value = value.replace(&mut |part| {
            if part.tag() != NodeTag::T_CaseWhen {
                return self.join(part.cast()?);
            }
            // SAFETY: the tag tells the type, and only a copy is changed.
            unsafe {
                let arm = allocated(*part.as_ptr::<pg_sys::CaseWhen>());
                arm.expr = self.test(Expression::new(arm.expr)).as_ptr();
                arm.result = self.value(Expression::new(arm.result)).as_ptr();
                Some(Expression::new(arm))
            }
        });
        self.is_guarded = was_guarded;
        value
    }

    /// Rewrites what the query computes for each row of its joins: its results, or its keys and the arguments
    /// of its aggregates.
    ///
    /// # Safety
    /// `query` is the query in hand.
    pub(super) unsafe fn results(&mut self, query: *mut Query) {
        // SAFETY: by the caller's promise.
        unsafe {
            let targets = (*query).targetList;
            if !is_grouped(&*query) {
                (*query).targetList = self.value(Expression::new(targets)).as_ptr();
                return;
            }
            let mut keys = Vec::new();
            if let Some(list) = shared_keys(&*query) {
                for (index, key) in Expression::all(list).to_vec().into_iter().enumerate() {
                    (*(*list).elements.add(index)).ptr_value = self.value(key).as_ptr();
                }
            } else {
                for &clause in items((*query).groupClause) {
                    let key = Expression::new(pg_sys::get_sortgroupclause_expr(clause, targets));
                    keys.push((key, self.value(key)));
                }
            }
            let mut rewrite = |part: Expression| {
                let is_aggregate =
                    part.cast::<pg_sys::Aggref>().is_some_and(|call| call.aggdirectargs.is_null());
                let key = keys.iter().find(|key| key.0 == part).map(|key| key.1);
                key.or_else(|| is_aggregate.then(|| self.value(part)))
            };
            (*query).targetList = Expression::new(targets).replace(&mut rewrite).as_ptr();
            (*query).havingQual = Expression::new((*query).havingQual).replace(&mut rewrite).as_ptr();
        }
    }
}
