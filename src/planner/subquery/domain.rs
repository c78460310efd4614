//! Turns any strict correlation with the columns of one table into equalities.
//!
//! `SELECT count(*) FROM i WHERE i.day < o.day` becomes `SELECT count(*) FROM i, (SELECT day FROM o GROUP BY day) d
//! WHERE i.day < d.day AND d.day = o.day`. An outer row with a NULL finds no row of `d`, and would have found none
//! of `i`.

use pgrx::pg_sys::{self, NodeTag, Query, RangeTblEntry};

use super::Rewriter;
use super::grouped::Correlation;
use super::query::{add_subquery, conditions, empty_query, group_by, reference_to_last, set_conditions};
use crate::compat;
use crate::planner::expr::can_group;
use crate::planner::nodes::{Expression, copy, items, list_of, target_list};

impl Rewriter {
    /// The subquery with only equalities for its correlation, if it has another that can be restated.
    ///
    /// # Safety
    /// `written` is nested directly in the query in hand.
    pub(super) unsafe fn correlate_by_equalities(&mut self, written: *mut Query) -> Option<*mut Query> {
        // SAFETY: by the caller's promise. Only copies are changed.
        unsafe {
            let conditions = conditions(&*written);
            let others = conditions.iter().filter(|&&condition| Correlation::of(condition).is_none());
            let table =
                table_of(*others.flat_map(|&condition| columns(condition, 1)).collect::<Vec<_>>().first()?);
            // The table's equalities move too, so that its rows are not paired with all of the subquery's.
            let (moved, kept): (Vec<_>, Vec<_>) =
                conditions.into_iter().partition(|&condition| is_strict_over(condition, 1, table));
            let outer_columns = columns(Expression::list(&moved), 1);
            let domain = self.domain(table, &outer_columns)?;

            let subquery = copy(written);
            let (reference, domain_columns) = add_subquery(subquery, domain);
            let moved = moved.iter().map(|condition| {
                condition.replace(&mut |part| {
                    part.cast::<pg_sys::Var>().filter(|var| var.varlevelsup == 1)?;
                    Some(
                        domain_columns
                            [outer_columns.iter().position(|column| column.is_same_variable(part))?],
                    )
                })
            });
            let equalities: Option<Vec<_>> = domain_columns
                .iter()
                .zip(&outer_columns)
                .map(|(&inner, &outer)| equality(inner, outer))
                .collect();
            set_conditions(&mut *subquery, &[kept, moved.collect(), equalities?].concat());
            let tree = (*subquery).jointree;
            (*tree).fromlist = pg_sys::lappend((*tree).fromlist, reference.cast());
            Some(subquery)
        }
    }

    /// The distinct values of columns of one of the tables of the query in hand, for at least its rows there.
    ///
    /// # Safety
    /// The columns are of that table.
    unsafe fn domain(&mut self, table: i64, outer_columns: &[Expression]) -> Option<*mut Query> {
        // SAFETY: by the caller's promise.
        unsafe {
            let outer = *self.queries.last()?;
            let entry = items::<RangeTblEntry>((*outer).rtable)[table as usize - 1];
            let is_key = |&column: &Expression| {
                column.cast::<pg_sys::Var>().is_some_and(|var| var.varattno > 0)
                    && equality(column, column).is_some()
            };
            if (*entry).rtekind != pg_sys::RTEKind::RTE_RELATION
                || !(*entry).securityQuals.is_null()
                || outer_columns.is_empty()
                || !outer_columns.iter().all(is_key)
            {
                return None;
            }
            let domain = empty_query();
            domain.rtable = list_of([copy(entry)]);
            compat::join::copy_permissions(&*outer, domain);
            (*domain.jointree).fromlist = list_of([reference_to_last(domain)]);
            let within = |expression: Expression| {
                expression.replace(&mut |part| {
                    let var = part.cast::<pg_sys::Var>()?;
                    Some(Expression::new(pg_sys::makeVar(
                        1,
                        var.varattno,
                        var.vartype,
                        var.vartypmod,
                        var.varcollid,
                        0,
                    )))
                })
            };
            let filters = conditions(&*outer).into_iter();
            let filters =
                filters.filter(|&filter| is_strict_over(filter, 0, table) && self.is_harmless(filter));
            set_conditions(domain, &filters.map(within).collect::<Vec<_>>());
            domain.targetList = target_list(&outer_columns.iter().copied().map(within).collect::<Vec<_>>());
            domain.groupClause = list_of(items(domain.targetList).iter().map(|&key| group_by(key)));
            Some(domain)
        }
    }
}

/// The distinct columns in an expression that are of the query so many levels up.
fn columns(expression: Expression, level: u32) -> Vec<Expression> {
    let mut columns = expression.variables();
    columns.retain(|column| column.cast::<pg_sys::Var>().is_some_and(|var| var.varlevelsup == level));
    columns
}

fn table_of(column: Expression) -> i64 {
    column.cast().map_or(0, compat::join::relation_number)
}

/// Whether a condition has columns of that level, all of `table`, and is NULL if any is.
fn is_strict_over(condition: Expression, level: u32, table: i64) -> bool {
    let columns = columns(condition, level);
    // Older releases of PostgreSQL overlook that `NULL <> ALL ('{}')` is true.
    !columns.is_empty()
        && !condition.has(NodeTag::T_ScalarArrayOpExpr)
        && columns.iter().all(|&column| table_of(column) == table)
        // SAFETY: it is an expression.
        && !unsafe { pg_sys::contain_nonstrict_functions(condition.as_ptr()) }
}

/// Of two values of one type, if the engine can group by it.
fn equality(left: Expression, right: Expression) -> Option<Expression> {
    let (type_oid, collation) = (left.type_oid(), left.collation());
    // SAFETY: the type exists, and its operator takes it or a type that is stored alike.
    unsafe {
        let operator = (*pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_EQ_OPR as _)).eq_opr;
        (operator != pg_sys::InvalidOid && can_group(type_oid, operator, collation)).then_some(())?;
        let (mut input_type, mut same_type) = (type_oid, type_oid);
        pg_sys::op_input_types(operator, &mut input_type, &mut same_type);
        let is_taken = input_type == type_oid || input_type == pg_sys::ANYENUMOID;
        let [left, right] =
            [left, right].map(|side| if is_taken { side } else { side.relabelled(input_type, -1) });
        Some(left.compared(operator, right))
    }
}
