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

mod domain;
mod grouped;
mod lateral;
mod membership;
mod outer;
mod safety;
mod single_row;

use foldhash::HashMap;
use pgrx::pg_sys::{self, BoolExprType, CmdType, NodeTag, PlannedStmt, Query, RTEKind, SubLinkType};

pub use self::safety::is_harmless;
use super::nodes::{Expression, allocated, expression_list, items, new_node};
use super::{cost, with_relation};
use crate::api::settings::{ENABLE_CUSTOM_SCAN, ENABLE_VECTORIZATION};
use crate::compat::join::{Planner, grouping_keys};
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
    /// The query in hand last, after those that it is nested in.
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
                let tree = (*query).jointree;
                self.join_laterals(tree.cast());
                (*tree).quals = self.conditions(Expression::new((*tree).quals)).as_ptr();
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

    /// Rewrites a WHERE clause.
    fn conditions(&mut self, clause: Expression) -> Expression {
        let has = |condition: Expression, tag| condition.contains(|part| part.tag() == tag);
        let mut conditions = conjuncts(clause);
        // If one like `$1 <> 0` is false, PostgreSQL does not even simplify the others.
        self.is_guarded = conditions.iter().any(|&part| {
            has(part, NodeTag::T_Param) && !has(part, NodeTag::T_Var) && !has(part, NodeTag::T_SubLink)
        });
        let mut guards = Vec::new();
        for condition in conditions.iter_mut().filter(|condition| has(**condition, NodeTag::T_SubLink)) {
            let may_fail = !self.is_harmless(with_results(*condition));
            *condition = self.condition(*condition);
            if has(*condition, NodeTag::T_SubLink) || condition.is_volatile() {
                continue;
            }
            // Joins run in any order, but `(SELECT ...) > 0 AND 1 / (SELECT ...) > 0` must not fail.
            let joined = *condition;
            if may_fail && !guards.is_empty() {
                *condition = joined.only_if(conjunction(&guards));
            }
            guards.push(joined);
        }
        self.is_guarded = false;
        conjunction(&conditions)
    }

    /// Rewrites one of the conditions of WHERE.
    fn condition(&mut self, condition: Expression) -> Expression {
        let negated = operands(condition, BoolExprType::NOT_EXPR).map(|operands| operands[0]);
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
            if let Some(operands) = operands(test, operator) {
                // SAFETY: only compares the stack's depth with its limit.
                unsafe { pg_sys::check_stack_depth() };
                let was_guarded = std::mem::replace(&mut self.is_guarded, true);
                let operands: Vec<_> = operands.iter().map(|&operand| self.test(operand)).collect();
                self.is_guarded = was_guarded;
                return boolean(operator, &operands);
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
    unsafe fn results(&mut self, query: *mut Query) {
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

/// With what each scalar subquery computes in its place, to tell whether that can fail.
fn with_results(condition: Expression) -> Expression {
    condition.replace(&mut |part| {
        let link =
            part.cast::<pg_sys::SubLink>().filter(|link| link.subLinkType == SubLinkType::EXPR_SUBLINK)?;
        // SAFETY: a link has a query.
        unsafe { Expression::of_targets((*link.subselect.cast::<Query>()).targetList) }.first().copied()
    })
}

/// `SELECT`, of nothing from nothing.
fn empty_query<'a>() -> &'a mut Query {
    // SAFETY: the tag is that of the type.
    unsafe {
        let query: &mut Query = new_node(NodeTag::T_Query);
        (query.commandType, query.canSetTag) = (CmdType::CMD_SELECT, true);
        query.jointree = pg_sys::makeFromExpr(std::ptr::null_mut(), std::ptr::null_mut());
        query
    }
}

fn is_grouped(query: &Query) -> bool {
    query.hasAggs
        || !query.groupClause.is_null()
        || !query.groupingSets.is_null()
        || !query.havingQual.is_null()
}

/// Whether the query does no more than join, filter, and perhaps group.
fn has_no_later_steps(query: &Query) -> bool {
    let lists = [query.cteList, query.distinctClause, query.sortClause, query.rowMarks];
    let nodes = [query.limitCount, query.limitOffset, query.setOperations];
    lists.iter().all(|list| list.is_null())
        && nodes.iter().all(|node| node.is_null())
        && !query.hasWindowFuncs
        && !query.hasTargetSRFs
}

/// # Safety
/// `query` is valid, and any query that it is nested in is not correlated.
unsafe fn is_correlated(query: *mut Query) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { pg_sys::contain_vars_of_level(query.cast(), 1) }
}

/// # Safety
/// `node` is valid.
unsafe fn copy<T>(node: *mut T) -> *mut T {
    // SAFETY: by the caller's promise.
    unsafe { pg_sys::copyObjectImpl(node.cast()).cast() }
}

fn operands<'a>(expression: Expression, operator: BoolExprType::Type) -> Option<&'a [Expression]> {
    let node = expression.cast::<pg_sys::BoolExpr>().filter(|node| node.boolop == operator)?;
    // SAFETY: its arguments are expressions.
    Some(unsafe { Expression::all(node.args) })
}

fn boolean(operator: BoolExprType::Type, operands: &[Expression]) -> Expression {
    // SAFETY: the operands are expressions.
    unsafe { Expression::new(pg_sys::makeBoolExpr(operator, expression_list(operands), -1)) }
}

fn conjuncts(condition: Expression) -> Vec<Expression> {
    let (mut pending, mut conjuncts) = (Vec::from_iter(condition.non_null()), Vec::new());
    while let Some(next) = pending.pop() {
        match operands(next, BoolExprType::AND_EXPR) {
            Some(operands) => pending.extend(operands.iter().rev()),
            None => conjuncts.push(next),
        }
    }
    conjuncts
}

fn conjunction(conditions: &[Expression]) -> Expression {
    match conditions {
        [] => Expression::list(&[]),
        &[only] => only,
        _ => boolean(BoolExprType::AND_EXPR, conditions),
    }
}

/// The keys of GROUP BY, where the range table holds them.
fn shared_keys(query: &Query) -> Option<*mut pg_sys::List> {
    // SAFETY: a range table is a list of its entries.
    unsafe { items(query.rtable).iter().find_map(|&entry| grouping_keys(&*entry)) }
}

/// The query's own expressions, without those of the relations that it reads.
fn expressions(query: &Query) -> Expression {
    let nodes = [
        query.targetList.cast(),
        query.jointree.cast(),
        shared_keys(query).unwrap_or_default().cast(),
        query.havingQual,
        query.limitCount,
        query.limitOffset,
    ];
    // SAFETY: each is null, or something that the expression walker takes.
    Expression::list(&nodes.map(|node| unsafe { Expression::new(node) }))
}

/// The queries that are directly within `query`.
///
/// # Safety
/// `query` is valid.
unsafe fn nested_queries(query: *mut Query) -> Vec<*mut Query> {
    // SAFETY: by the caller's promise.
    unsafe {
        pg_sys::check_stack_depth();
        let entries = items::<pg_sys::RangeTblEntry>((*query).rtable).iter();
        let subqueries = entries
            .filter(|&&entry| (*entry).rtekind == RTEKind::RTE_SUBQUERY)
            .map(|&entry| (*entry).subquery);
        let ctes =
            items::<pg_sys::CommonTableExpr>((*query).cteList).iter().map(|&cte| (*cte).ctequery.cast());
        let mut nested: Vec<_> = subqueries.chain(ctes).collect();
        if (*query).hasSubLinks {
            expressions(&*query).visit(&mut |part| {
                nested.extend((part.tag() == NodeTag::T_Query).then(|| part.as_ptr::<Query>()));
                true
            });
        }
        nested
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

/// Whether `test` holds for an entry of the range table of the query, or of one within it.
///
/// # Safety
/// `query` is valid.
unsafe fn any_entry(query: *mut Query, test: &dyn Fn(&pg_sys::RangeTblEntry) -> bool) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        items((*query).rtable).iter().any(|&entry| test(&*entry))
            || nested_queries(query).into_iter().any(|nested| any_entry(nested, test))
    }
}

/// Whether `test` holds for a table that the query or one within it names.
///
/// # Safety
/// `query` is valid, and its tables are locked.
unsafe fn any_table(query: *mut Query, test: &dyn Fn(pg_sys::Relation) -> bool) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        any_entry(query, &|entry| entry.rtekind == RTEKind::RTE_RELATION && with_relation(entry.relid, test))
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
