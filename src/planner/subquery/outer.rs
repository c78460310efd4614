//! Whether a query's own rows may go through a join, which can read all of them and return them in any order.
//!
//! With a subquery that runs for each row, every plan of PostgreSQL's reads only the rows that are asked for,
//! in the order of their source.

use pgrx::pg_sys::{self, Query, RTEKind, RangeTblEntry};

use super::Rewriter;
use super::query::is_grouped;
use super::safety::with_results;
use crate::planner::nodes::{Expression, items};

impl Rewriter {
    /// # Safety
    /// `query` is the query in hand.
    pub(super) unsafe fn may_join(&mut self, query: &Query) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            let entries = items::<RangeTblEntry>(query.rtable);
            // Aggregates and window functions see the rows before they are sorted.
            let has_own_order = !query.sortClause.is_null() && !is_grouped(query) && !query.hasWindowFuncs;
            if !has_own_order && self.has_ordered_source(query) {
                return false;
            }
            if is_grouped(query) || !query.sortClause.is_null() {
                return true;
            }
            // `WHERE CURRENT OF` needs a plain scan.
            if self.is_cursor && self.queries.iter().all(|&query| only_source(&*query).is_some()) {
                return false;
            }
            let may_stop_early = self.is_cursor
                || self.queries.iter().any(|&query| !(*query).limitCount.is_null())
                || self.queries.len() > 1
                    && entries.iter().any(|&entry| (*entry).rtekind == RTEKind::RTE_CTE);
            !may_stop_early
                || self.is_harmless(with_results(Expression::new(query.jointree)))
                    && entries.iter().all(|&entry| self.is_safe_to_read(entry))
        }
    }

    /// Whether all rows come from one source whose order a user can count on.
    ///
    /// # Safety
    /// `query` is the query in hand, or a subquery of it.
    unsafe fn has_ordered_source(&self, query: &Query) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            pg_sys::check_stack_depth();
            only_source(query).is_some_and(|entry| match entry.rtekind {
                RTEKind::RTE_RELATION => false,
                RTEKind::RTE_SUBQUERY => {
                    !(*entry.subquery).sortClause.is_null() || self.has_ordered_source(&*entry.subquery)
                }
                RTEKind::RTE_CTE if std::ptr::eq(query, self.queries[self.queries.len() - 1]) => {
                    self.find_cte(entry).is_none_or(|(cte, _)| {
                        let query = &*cte.ctequery.cast::<Query>();
                        cte.cterecursive || !query.sortClause.is_null() || self.has_ordered_source(query)
                    })
                }
                _ => true,
            })
        }
    }
}

/// The one relation of the FROM clause that is not `LATERAL`, if there is just one.
///
/// # Safety
/// `query` is valid.
unsafe fn only_source(query: &Query) -> Option<&RangeTblEntry> {
    let mut sources = Vec::new();
    // SAFETY: by the caller's promise. A reference is to an entry of the range table.
    unsafe {
        Expression::new(query.jointree).visit(&mut |part| {
            if part.tag() == pg_sys::NodeTag::T_RangeTblRef {
                let index = (*part.as_ptr::<pg_sys::RangeTblRef>()).rtindex as usize - 1;
                sources.push(&*items::<RangeTblEntry>(query.rtable)[index]);
            }
            true
        });
    }
    sources.retain(|entry| !entry.lateral);
    if let [only] = sources[..] { Some(only) } else { None }
}
