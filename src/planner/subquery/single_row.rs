//! Restates a subquery that has to return at most one row as an aggregate, which can then be grouped.
//!
//! `SELECT f(x)` becomes `SELECT CASE WHEN count(*) = 1 OR count(*) > 1 AND pgcolumnar.is_single_row(count(*))
//! THEN f(min(x)) END`, in which the function raises the error for too many rows.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, BoolExprType, CoercionForm, NodeTag, Oid};
use pgrx::{PgSqlErrorCode, pg_extern};

use crate::errors::fail;
use crate::planner::nodes::{Expression, expression_list, new_node, target_list};

/// Their OIDs never change, but have no names in the headers.
const INT8_EQUAL: u32 = 410;
const INT8_GREATER: u32 = 413;

#[pg_extern]
fn is_single_row(row_count: i64) -> bool {
    if row_count > 1 {
        let message = "more than one row returned by a subquery used as an expression";
        fail(PgSqlErrorCode::ERRCODE_CARDINALITY_VIOLATION, message);
    }
    row_count == 1
}

/// `None` if a column of `result` has a type without `min`.
pub fn as_aggregate(result: Expression) -> Option<Expression> {
    let mut is_complete = true;
    let value = result.replace(&mut |part| {
        is_complete &= !matches!(part.tag(), NodeTag::T_SubLink | NodeTag::T_Aggref);
        part.cast::<pg_sys::Var>().filter(|var| var.varlevelsup == 0)?;
        let only = only_value(part);
        is_complete &= only.is_some();
        only
    });
    let count = aggregate(function(c"pg_catalog", c"count", &[])?, pg_sys::INT8OID, &[]);
    let check = function(c"pgcolumnar", c"is_single_row", &[pg_sys::INT8OID]).filter(|_| is_complete)?;
    let (none, form) = (Oid::INVALID, CoercionForm::COERCE_EXPLICIT_CALL);
    // SAFETY: the function takes a `bigint` and returns `boolean`.
    let check = unsafe {
        Expression::new(pg_sys::makeFuncExpr(
            check,
            pg_sys::BOOLOID,
            expression_list(&[count]),
            none,
            none,
            form,
        ))
    };
    let against_one = |operator: u32| count.compared(operator.into(), Expression::bigint(1));
    let failure = Expression::conjunction(&[against_one(INT8_GREATER), check]);
    Some(value.only_if(Expression::boolean(BoolExprType::OR_EXPR, &[against_one(INT8_EQUAL), failure])))
}

/// The value of a column in a group of one row.
fn only_value(column: Expression) -> Option<Expression> {
    // SAFETY: the column's type exists, and each relabelling is between types that are stored alike.
    unsafe {
        let (name, type_oid) = match pg_sys::getBaseType(column.type_oid()) {
            pg_sys::BOOLOID => (c"bool_and", pg_sys::BOOLOID),
            pg_sys::VARCHAROID => (c"min", pg_sys::TEXTOID),
            type_oid => (c"min", type_oid),
        };
        let argument = if type_oid == column.type_oid() { column } else { column.relabelled(type_oid, -1) };
        let least = aggregate(function(c"pg_catalog", name, &[type_oid])?, type_oid, &[argument]);
        Some(least.relabelled(column.type_oid(), column.typmod()))
    }
}

fn aggregate(function: Oid, result_type: Oid, arguments: &[Expression]) -> Expression {
    // SAFETY: the node is a complete expression. The planner fills in the rest.
    unsafe {
        let call: &mut pg_sys::Aggref = new_node(NodeTag::T_Aggref);
        (call.aggfnoid, call.aggtype, call.location) = (function, result_type, -1);
        (call.args, call.aggstar, call.aggkind) =
            (target_list(arguments), arguments.is_empty(), pg_sys::AGGKIND_NORMAL as _);
        if let Some(argument) = arguments.first() {
            (call.aggcollid, call.inputcollid) = (argument.collation(), argument.collation());
            call.aggargtypes = pg_sys::lappend_oid(null_mut(), argument.type_oid());
        }
        Expression::new(call)
    }
}

/// A function that exists and that the user may call.
fn function(schema: &CStr, name: &CStr, argument_types: &[Oid]) -> Option<Oid> {
    // SAFETY: catalog look-ups, by keys of the cache's types.
    let oid = unsafe {
        pg_sys::GetSysCacheOid(
            pg_sys::SysCacheIdentifier::PROCNAMEARGSNSP as _,
            pg_sys::Anum_pg_proc_oid as _,
            name.as_ptr().into(),
            pg_sys::buildoidvector(argument_types.as_ptr(), argument_types.len() as _).into(),
            pg_sys::get_namespace_oid(schema.as_ptr(), true).into(),
            pg_sys::Datum::null(),
        )
    };
    (oid != pg_sys::InvalidOid && crate::compat::expr::may_execute(oid)).then_some(oid)
}
