//! Replaces a `LATERAL` aggregate by columns of a left join of the relations before it with its groups.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Node, NodeTag, RangeTblEntry};

use super::Rewriter;
use super::query::{empty_query, is_one_group};
use crate::compat::join::relation_number;
use crate::planner::nodes::{Expression, copy, items, list_of};

pub fn is_lateral_aggregate(entry: &RangeTblEntry) -> bool {
    // SAFETY: a subquery's entry has one.
    entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY
        && entry.lateral
        && is_one_group(unsafe { &*entry.subquery })
}

impl Rewriter {
    /// # Safety
    /// `node` is part of the FROM clause of the query in hand.
    pub(super) unsafe fn join_laterals(&mut self, node: *mut Node) {
        // SAFETY: by the caller's promise. Each node is cast to the type that its tag names.
        unsafe {
            pg_sys::check_stack_depth();
            match (*node).type_ {
                NodeTag::T_JoinExpr => {
                    let join = node.cast::<pg_sys::JoinExpr>();
                    self.join_laterals((*join).larg);
                    self.join_laterals((*join).rarg);
                    (*join).larg = self.joined_for((*join).rarg, &[(*join).larg]).unwrap_or((*join).larg);
                }
                NodeTag::T_FromExpr => {
                    let (list, mut before) = (node.cast::<pg_sys::FromExpr>(), Vec::new());
                    for &item in items::<Node>((*list).fromlist) {
                        self.join_laterals(item);
                        if let Some(joined) = self.joined_for(item, &before) {
                            before = vec![joined];
                        }
                        before.push(item);
                    }
                    (*list).fromlist = list_of(before);
                }
                _ => {}
            }
        }
    }

    /// If `item` is a lateral aggregate over `before`, joins them with its groups, which it then only names.
    ///
    /// # Safety
    /// All are parts of the FROM clause of the query in hand.
    unsafe fn joined_for(&mut self, item: *mut Node, before: &[*mut Node]) -> Option<*mut Node> {
        // SAFETY: by the caller's promise.
        unsafe {
            let (query, index) = (*self.queries.last()?, range_index(Expression::new(item))?);
            let entry = &mut *items::<RangeTblEntry>((*query).rtable)[index as usize - 1];
            is_lateral_aggregate(entry).then_some(())?;
            let results = Expression::new((*entry.subquery).targetList);
            let groups = self.groups(entry.subquery, Some(results))?;

            let left = pg_sys::makeFromExpr(list_of(before.iter().copied()), null_mut());
            let mut available = Vec::new();
            Expression::new(left).visit(&mut |part| {
                available.extend(range_index(part));
                true
            });
            let is_missing =
                |var: &pg_sys::Var| var.varlevelsup == 1 && !available.contains(&relation_number(var));
            if groups.equalities().contains(|part| part.cast().is_some_and(is_missing)) {
                return None;
            }

            let (join, results) = groups.join(query, left.cast(), false);
            let names = empty_query();
            names.targetList = copy(results.as_ptr());
            pg_sys::IncrementVarSublevelsUp(names.targetList.cast(), 1, 0);
            entry.subquery = names;
            Some(join)
        }
    }
}

/// The place in the range table of a relation or a join of a FROM clause.
fn range_index(node: Expression) -> Option<i64> {
    // SAFETY: each node is cast to the type that its tag names.
    unsafe {
        match node.tag() {
            NodeTag::T_RangeTblRef => Some((*node.as_ptr::<pg_sys::RangeTblRef>()).rtindex.into()),
            NodeTag::T_JoinExpr => Some((*node.as_ptr::<pg_sys::JoinExpr>()).rtindex.into()),
            _ => None,
        }
    }
}
