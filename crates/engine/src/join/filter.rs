//! What a join tells the operators below its probe side: that only rows with certain keys are of use.
//!
//! An operator may drop the other rows, or any part of them. What is computed from an incomplete part, such as
//! a group's sum or a row that lost its partner, has a useless key too, and ends at the join. On the way there
//! it must not raise an error.

use std::sync::Arc;

use super::KeySet;
use crate::expr::{Expr, Operator};

#[derive(Clone)]
pub struct JoinFilter {
    /// Over the operator's columns. It cannot fail.
    pub key: Expr,
    pub set: Arc<KeySet>,
    /// Whether the rows of use are instead those whose key is not in the set, which is then exact, or is NULL.
    pub is_negated: bool,
    /// Whether an expression that can fail lies between the operator and the join.
    pub is_below_failure: bool,
}

impl JoinFilter {
    pub fn condition(&self) -> Expr {
        let is_member = Expr::boolean(Operator::Member(self.set.clone()), vec![self.key.clone()]);
        if !self.is_negated {
            return is_member;
        }
        Expr::boolean(Operator::Not, vec![Expr::boolean(Operator::IsTrue, vec![is_member])])
    }

    /// The filter for the input of an operator that evaluates `expressions`, and whose columns are `outputs`.
    pub fn below<'a>(
        &self,
        outputs: &dyn Fn(usize) -> Option<Expr>,
        expressions: impl IntoIterator<Item = &'a Expr>,
    ) -> Option<Self> {
        let mut is_below_failure = self.is_below_failure;
        for expression in expressions {
            if expression.is_volatile() {
                return None;
            }
            is_below_failure |= expression.can_fail();
        }
        let mut is_known = true;
        let key = self.key.substitute(&mut |column, ty| {
            outputs(column).unwrap_or_else(|| {
                is_known = false;
                Expr::column(column, ty)
            })
        });
        (is_known && !key.can_fail()).then(|| Self {
            key,
            set: self.set.clone(),
            is_negated: self.is_negated,
            is_below_failure,
        })
    }

    /// Whether rows may also be dropped by other evidence than the condition, which would leave the groups of
    /// a bloom filter's false matches incomplete.
    pub fn allows_skipping(&self) -> bool {
        self.set.is_exact() || !self.is_below_failure
    }
}
