//! Rewrites subqueries that PostgreSQL would run, or look up, for each outer row into joins.
//!
//! | subquery | becomes |
//! | --- | --- |
//! | a correlated aggregate or single row, also in `LATERAL` | a left join with its groups |
//! | an `EXISTS` that PostgreSQL cannot join, and `IN` under `OR` | a left join with its distinct keys |
//! | a correlated `IN` | `EXISTS`, which PostgreSQL joins |
//! | `NOT IN` | `NOT EXISTS` with `(x = y) IS NOT FALSE`, which the native anti join hashes |
//! | a `WITH` query that is used twice, and only joins and filters | a subquery for each use |
//!
//! A join evaluates the subquery for rows that no outer row asks about, so nothing in it may be able to fail.
//! No answer depends on a rewrite, and a subquery that is left as it is reads kept rows.

mod clauses;
mod domain;
mod grouped;
mod lateral;
mod membership;
mod outer;
mod query;
mod safety;
mod single_row;

use foldhash::HashMap;
use pgrx::pg_sys::{self, CmdType, PlannedStmt, Query, RTEKind};

use self::query::{
    any_entry, any_table, conditions, has_no_later_steps, is_correlated, is_grouped, nested_queries,
    set_conditions,
};
pub use self::safety::is_harmless;
use super::cost;
use super::nodes::{copy, items};
use crate::api::settings::{ENABLE_CUSTOM_SCAN, ENABLE_VECTORIZATION};
use crate::compat::join::Planner;
use crate::storage;

/// The joins suffer less from a wrong estimate, so the query as written has to be this many times cheaper.
const CLEAR_MARGIN: f64 = 2.0;

/// # Safety
/// `query` is one that the planner is called with.
pub unsafe fn plan(query: *mut Query, cursor_options: std::ffi::c_int, planner: Planner) -> *mut PlannedStmt {
    // SAFETY: by the caller's promise. The planner changes its query, so each call gets its own.
    unsafe {
        let is_enabled = ENABLE_CUSTOM_SCAN.get() && ENABLE_VECTORIZATION.get() && pg_sys::enable_hashjoin;
        if !is_enabled || !has_subqueries(query) || !reads_columnar_table(query) {
            return planner(query);
        }
        let is_cursor = cursor_options & pg_sys::CURSOR_OPT_FAST_PLAN as i32 != 0;
        let (rewritten, mut rewriter) = (copy(query), Rewriter { is_cursor, ..Rewriter::default() });
        rewriter.rewrite(rewritten);
        let plan = planner(rewritten);
        if !rewriter.is_in_doubt {
            return plan;
        }
        let original = planner(query);
        let cost = |plan: *mut PlannedStmt| (*(*plan).planTree).total_cost;
        if cost(original) * CLEAR_MARGIN < cost(plan) { original } else { plan }
    }
}

#[derive(Default)]
struct Rewriter {
    /// The query that is being rewritten, or *in hand*, comes last, after those that it is nested in.
    queries: Vec<*mut Query>,
    /// Whether the query as it was written may have the better plan.
    is_in_doubt: bool,
    is_cursor: bool,
    /// Whether each common table expression that has been looked at never fails.
    safe_ctes: HashMap<*mut Query, bool>,
    /// Whether the expression in hand may be one that a condition keeps from being evaluated.
    is_guarded: bool,
    /// Whether the expression in hand is a condition of WHERE that cannot fail.
    is_in_harmless_condition: bool,
}

impl Rewriter {
    /// # Safety
    /// `query` is valid, and nested directly in the last of `queries`.
    unsafe fn rewrite(&mut self, query: *mut Query) {
        // SAFETY: by the caller's promise.
        unsafe {
            // Where rows are locked, joins are PostgreSQL's. A correlated query would join anew for each row.
            let is_read_only = matches!((*query).commandType, CmdType::CMD_SELECT | CmdType::CMD_INSERT);
            if !is_read_only || !(*query).rowMarks.is_null() || is_correlated(query) {
                return;
            }
            self.queries.push(query);
            let is_recursive = |nested: *mut Query| {
                items::<pg_sys::CommonTableExpr>((*query).cteList)
                    .iter()
                    .any(|&cte| (*cte).cterecursive && (*cte).ctequery == nested.cast())
            };
            for nested in nested_queries(query).into_iter().filter(|&nested| !is_recursive(nested)) {
                self.rewrite(nested);
            }
            for &cte in items((*query).cteList) {
                self.inline(&mut *cte);
            }
            if (*query).commandType == CmdType::CMD_SELECT
                && (*query).setOperations.is_null()
                && self.may_join(&*query)
            {
                self.join_laterals((*query).jointree.cast());
                let conditions = self.conditions(conditions(&*query));
                set_conditions(&mut *query, &conditions);
                self.results(query);
            }
            self.queries.pop();
        }
    }

    /// The engine scans a table again in less time than PostgreSQL takes to store its rows and read them back.
    /// PostgreSQL still materializes what is recursive or volatile.
    ///
    /// # Safety
    /// `cte` is of the query in hand.
    unsafe fn inline(&mut self, cte: &mut pg_sys::CommonTableExpr) {
        let query = cte.ctequery.cast::<Query>();
        // SAFETY: by the caller's promise. Each one in a chain of them would double the size of the plan.
        let is_cheap = || unsafe {
            !is_grouped(&*query)
                && has_no_later_steps(&*query)
                && !any_entry(query, &|entry| entry.rtekind == RTEKind::RTE_CTE)
                && reads_columnar_table(query)
        };
        if cte.cterefcount > 1
            && cte.ctematerialized == pg_sys::CTEMaterialize::CTEMaterializeDefault
            && is_cheap()
            // SAFETY: as above. Once inlined, the conditions on its rows could run before its own.
            && unsafe { self.never_fails(query) }
        {
            cte.ctematerialized = pg_sys::CTEMaterialize::CTEMaterializeNever;
            self.is_in_doubt = true;
        }
    }
}

/// # Safety
/// `query` is valid.
unsafe fn has_subqueries(query: *mut Query) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        (*query).hasSubLinks
            || items::<pg_sys::CommonTableExpr>((*query).cteList).iter().any(|&cte| (*cte).cterefcount > 1)
            || items((*query).rtable).iter().any(|&entry| lateral::is_lateral_aggregate(&*entry))
            || nested_queries(query).into_iter().any(|nested| has_subqueries(nested))
    }
}

/// Tables that are too small for the columnar scan do not count.
///
/// # Safety
/// As for [`any_table`].
unsafe fn reads_columnar_table(query: *mut Query) -> bool {
    // SAFETY: by the caller's promise. Partitions are not locked yet, so only their catalog rows are read.
    unsafe {
        let is_columnar = |oid: pg_sys::Oid, method: pg_sys::Oid| {
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as _, oid.into());
            !row.is_null() && {
                let own_method = (*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_class>()).relam;
                pg_sys::ReleaseSysCache(row);
                own_method == method
            }
        };
        any_table(query, &|relation| {
            if (*(*relation).rd_rel).relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE {
                return crate::files::fdw::is_parquet_table((*relation).rd_id);
            }
            if !(*(*relation).rd_rel).relhassubclass {
                let row_count = || storage::stored_row_count(storage::table::Table::new(relation));
                return storage::is_columnar(relation) && cost::repays_setup(row_count() as f64);
            }
            let method = pg_sys::get_table_am_oid(c"pgcolumnar".as_ptr(), true);
            let members =
                || pg_sys::find_all_inheritors((*relation).rd_id, pg_sys::NoLock as _, std::ptr::null_mut());
            method != pg_sys::InvalidOid
                && pgrx::PgList::<pg_sys::Oid>::from_pg(members())
                    .iter_oid()
                    .any(|oid| is_columnar(oid, method))
        })
    }
}
