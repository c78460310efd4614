//! Inspects and builds PostgreSQL's `Query` nodes.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, CmdType, NodeTag, Query, RTEKind};

use crate::compat::join::grouping_keys;
use crate::planner::nodes::{Expression, items, new_node};
use crate::planner::with_relation;

/// `SELECT`, of nothing from nothing.
pub fn empty_query<'a>() -> &'a mut Query {
    // SAFETY: the tag is that of the type.
    unsafe {
        let query: &mut Query = new_node(NodeTag::T_Query);
        (query.commandType, query.canSetTag) = (CmdType::CMD_SELECT, true);
        query.jointree = pg_sys::makeFromExpr(null_mut(), null_mut());
        query
    }
}

pub fn is_grouped(query: &Query) -> bool {
    query.hasAggs
        || !query.groupClause.is_null()
        || !query.groupingSets.is_null()
        || !query.havingQual.is_null()
}

/// Whether it returns exactly one row, of aggregates.
pub fn is_one_group(query: &Query) -> bool {
    query.hasAggs
        && [query.groupClause, query.groupingSets, query.havingQual.cast()].iter().all(|part| part.is_null())
}

/// Whether the query does no more than join, filter, and perhaps group.
pub fn has_no_later_steps(query: &Query) -> bool {
    let lists = [query.cteList, query.distinctClause, query.sortClause, query.rowMarks];
    let nodes = [query.limitCount, query.limitOffset, query.setOperations];
    lists.iter().all(|list| list.is_null())
        && nodes.iter().all(|node| node.is_null())
        && !query.hasWindowFuncs
        && !query.hasTargetSRFs
}

/// The conditions of its WHERE clause.
pub fn conditions(query: &Query) -> Vec<Expression> {
    // SAFETY: a query has a join tree, whose condition is an expression or null.
    unsafe { Expression::new((*query.jointree).quals) }.conjuncts()
}

pub fn set_conditions(query: &mut Query, conditions: &[Expression]) {
    // SAFETY: a query has a join tree of its own.
    unsafe { (*query.jointree).quals = Expression::conjunction(conditions).as_ptr() };
}

/// # Safety
/// `query` is valid, and any query that it is nested in is not correlated.
pub unsafe fn is_correlated(query: *mut Query) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { pg_sys::contain_vars_of_level(query.cast(), 1) }
}

/// The keys of GROUP BY, where the range table holds them.
pub fn shared_keys(query: &Query) -> Option<*mut pg_sys::List> {
    // SAFETY: a range table is a list of its entries.
    unsafe { items(query.rtable).iter().find_map(|&entry| grouping_keys(&*entry)) }
}

/// The query's own expressions, without those of the relations that it reads.
pub fn expressions(query: &Query) -> Expression {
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
pub unsafe fn nested_queries(query: *mut Query) -> Vec<*mut Query> {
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

/// Whether `test` holds for an entry of the range table of the query, or of one within it.
///
/// # Safety
/// `query` is valid.
pub unsafe fn any_entry(query: *mut Query, test: &dyn Fn(&pg_sys::RangeTblEntry) -> bool) -> bool {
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
pub unsafe fn any_table(query: *mut Query, test: &dyn Fn(pg_sys::Relation) -> bool) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        any_entry(query, &|entry| entry.rtekind == RTEKind::RTE_RELATION && with_relation(entry.relid, test))
    }
}

/// # Safety
/// `target` has a type that can be hashed.
pub unsafe fn group_by(target: *mut pg_sys::TargetEntry) -> *mut pg_sys::SortGroupClause {
    // SAFETY: by the caller's promise.
    unsafe {
        let clause: &mut pg_sys::SortGroupClause = new_node(NodeTag::T_SortGroupClause);
        (*target).ressortgroupref = (*target).resno as _;
        clause.tleSortGroupRef = (*target).ressortgroupref;
        let type_oid = Expression::new((*target).expr).type_oid();
        let (less, equal) = (&raw mut clause.sortop, &raw mut clause.eqop);
        pg_sys::get_sort_group_operators(
            type_oid,
            false,
            true,
            false,
            less,
            equal,
            null_mut(),
            &mut clause.hashable,
        );
        clause
    }
}

pub fn reference_to_last(query: &Query) -> *mut pg_sys::RangeTblRef {
    // SAFETY: the tag is that of the type, and a query's range table is a list.
    unsafe {
        let reference: &mut pg_sys::RangeTblRef = new_node(NodeTag::T_RangeTblRef);
        reference.rtindex = items::<pg_sys::RangeTblEntry>(query.rtable).len() as _;
        reference
    }
}

/// Adds `subquery` to the range table of `query`. Returns a reference to it, and its columns.
///
/// # Safety
/// Both are valid, and `subquery` reads no column of `query`.
pub unsafe fn add_subquery(
    query: *mut Query,
    subquery: *mut Query,
) -> (*mut pg_sys::RangeTblRef, Vec<Expression>) {
    // SAFETY: by the caller's promise.
    unsafe {
        let (state, alias) =
            (pg_sys::make_parsestate(null_mut()), pg_sys::makeAlias(c"subquery".as_ptr(), null_mut()));
        let entry = (*pg_sys::addRangeTableEntryForSubquery(state, subquery, alias, false, false)).p_rte;
        (*query).rtable = pg_sys::lappend((*query).rtable, entry.cast());
        let reference = reference_to_last(&*query);
        let column =
            |&target| Expression::new(pg_sys::makeVarFromTargetEntry((*reference).rtindex as _, target));
        let columns = items::<pg_sys::TargetEntry>((*subquery).targetList).iter().map(column).collect();
        (reference, columns)
    }
}
