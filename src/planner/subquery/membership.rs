//! Restates `IN` and `NOT IN` with `EXISTS`.

use pgrx::pg_sys::{self, BoolExprType, NodeTag, Query, SubLink, SubLinkType};

use super::Rewriter;
use super::query::{
    add_subquery, conditions, empty_query, has_no_later_steps, is_correlated, is_grouped, set_conditions,
};
use crate::planner::join::native_equality;
use crate::planner::nodes::{Expression, copy, list_of, new_node};

impl Rewriter {
    /// `x NOT IN (SELECT y ...)` is true exactly when `x = y` is false for every row.
    pub(super) fn not_in(&mut self, link: &SubLink) -> Option<Expression> {
        let exists = self.as_exists(link, Expression::not_false_test)?;
        // PostgreSQL's own joins could only loop over that condition.
        self.is_in_doubt = true;
        Some(Expression::boolean(BoolExprType::NOT_EXPR, &[exists]))
    }

    /// `x <> ALL (...)` is another way to write `NOT IN`.
    pub(super) fn unequal_to_all(&mut self, link: &SubLink) -> Option<Expression> {
        // SAFETY: the link is of the query in hand, and only a copy of its test is changed.
        unsafe {
            let mut test = *Expression::new(link.testexpr).cast::<pg_sys::OpExpr>()?;
            (test.opno, test.opfuncid) = (pg_sys::get_negator(test.opno), pg_sys::InvalidOid);
            self.not_in(&SubLink { testexpr: (&raw mut test).cast(), ..*link })
        }
    }

    /// PostgreSQL joins an `IN` that is not correlated by itself.
    pub(super) fn correlated_in(&mut self, link: &SubLink) -> Option<Expression> {
        // SAFETY: the link is of the query in hand.
        unsafe { is_correlated(link.subselect.cast()) }.then(|| self.as_exists(link, |equality| equality))?
    }

    /// Whether the subquery has a row for which `wrap` of the link's equality is true.
    pub(super) fn as_exists(
        &mut self,
        link: &SubLink,
        wrap: fn(Expression) -> Expression,
    ) -> Option<Expression> {
        // SAFETY: the link is of the query in hand, and only copies are changed.
        unsafe {
            let (equality, mut subquery) =
                (Expression::new(copy(link.testexpr)), copy(link.subselect.cast::<Query>()));
            native_equality(equality)?;
            if pg_sys::checkExprHasSubLink(equality.as_ptr())
                || !self.is_harmless(equality)
                || !self.never_fails(subquery)
            {
                return None;
            }
            let mut column = *Expression::of_targets((*subquery).targetList).first()?;
            if is_grouped(&*subquery) || !has_no_later_steps(&*subquery) {
                if is_correlated(subquery) {
                    return None;
                }
                (subquery, column) = wrapped(subquery);
            }
            pg_sys::IncrementVarSublevelsUp(equality.as_ptr(), 1, 0);
            let equality = equality.replace(&mut |part| {
                let parameter = part.cast::<pg_sys::Param>()?;
                (parameter.paramkind == pg_sys::ParamKind::PARAM_SUBLINK).then_some(column)
            });
            let conditions = [conditions(&*subquery), vec![wrap(equality)]].concat();
            set_conditions(&mut *subquery, &conditions);
            (*subquery).targetList = std::ptr::null_mut();

            let exists: &mut SubLink = new_node(NodeTag::T_SubLink);
            (exists.subLinkType, exists.subselect, exists.location) =
                (SubLinkType::EXISTS_SUBLINK, subquery.cast(), -1);
            Some(Expression::new(exists))
        }
    }
}

/// `SELECT FROM (subquery)`, and the subquery's first column in it.
///
/// # Safety
/// `subquery` is valid and not correlated.
unsafe fn wrapped(subquery: *mut Query) -> (*mut Query, Expression) {
    // SAFETY: by the caller's promise. It may still name a common table expression further up.
    unsafe {
        pg_sys::IncrementVarSublevelsUp(subquery.cast(), 1, 1);
        let query = empty_query();
        let (reference, columns) = add_subquery(query, subquery);
        (*query.jointree).fromlist = list_of([reference]);
        (query, columns[0])
    }
}
