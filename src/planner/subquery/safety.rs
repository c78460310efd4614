//! Whether a subquery can be evaluated for any rows at all, without an error or a side effect.

use std::ffi::CStr;

use pgcolumnar_engine::vector::LogicalType;
use pgrx::FromDatum;
use pgrx::pg_sys::{self, NodeTag, Oid, Query, RTEKind, SubLinkType};

use super::Rewriter;
use super::query::expressions;
use crate::planner::expr::logical_type;
use crate::planner::nodes::{Expression, items};
use crate::planner::with_relation;

/// Built-in functions that are not marked leakproof, but take any values short of `numeric`'s 131,072 digits.
const TOTAL_FUNCTIONS: [&str; 14] = [
    "numeric_add",
    "numeric_sub",
    "numeric_mul",
    "numeric_uminus",
    "numeric_abs",
    "lower",
    "upper",
    "btrim",
    "ltrim",
    "rtrim",
    "left",
    "right",
    "textcat",
    "starts_with",
];
/// Those that dates and timestamps all have.
const DATE_FIELDS: [&str; 7] = ["year", "quarter", "month", "week", "day", "dow", "doy"];
const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];
const PATTERN_MATCHES: [&str; 4] = ["~~", "!~~", "~~*", "!~~*"];

/// Those that give NULL for no rows. Sums of floats can overflow.
const EXTREMES: [&str; 5] = ["min", "max", "bool_and", "bool_or", "every"];
const EXACT_SUMS: [&str; 8] =
    ["sum", "avg", "variance", "var_pop", "var_samp", "stddev", "stddev_pop", "stddev_samp"];

/// Whether an expression without subqueries can be evaluated for any row.
pub fn is_harmless(expression: Expression) -> bool {
    Rewriter::default().is_harmless(expression)
}

impl Rewriter {
    /// # Safety
    /// `query` is valid, and nested directly in the query in hand.
    pub(super) unsafe fn never_fails(&mut self, query: *mut Query) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            pg_sys::check_stack_depth();
            self.queries.push(query);
            let is_safe = (*query).rowMarks.is_null()
                && (*query).cteList.is_null()
                && [(*query).limitCount, (*query).limitOffset].iter().all(|bound| bound.is_null())
                && self.is_harmless(expressions(&*query))
                && items((*query).rtable).iter().all(|&entry| self.is_safe_to_read(entry));
            self.queries.pop();
            is_safe
        }
    }

    /// # Safety
    /// `entry` is of the query in hand.
    pub(super) unsafe fn is_safe_to_read(&mut self, entry: *mut pg_sys::RangeTblEntry) -> bool {
        // SAFETY: by the caller's promise.
        unsafe {
            let entry = &*entry;
            self.is_harmless(Expression::new(entry.securityQuals))
                && match entry.rtekind {
                    RTEKind::RTE_RELATION => {
                        entry.tablesample.is_null()
                            && (entry.relkind as u8 != pg_sys::RELKIND_FOREIGN_TABLE
                                || crate::files::fdw::is_parquet_table(entry.relid))
                            && !has_virtual_columns(entry.relid)
                    }
                    RTEKind::RTE_JOIN => self.is_harmless(Expression::new(entry.joinaliasvars)),
                    RTEKind::RTE_SUBQUERY => self.never_fails(entry.subquery),
                    RTEKind::RTE_CTE => {
                        self.find_cte(entry).is_some_and(|(cte, depth)| self.is_safe_cte(cte, depth))
                    }
                    _ => crate::compat::join::grouping_keys(entry).is_some(),
                }
        }
    }

    /// Remembers its answers, since a chain of them can name one exponentially often.
    ///
    /// # Safety
    /// The arguments are what [`Self::find_cte`] returned.
    unsafe fn is_safe_cte(&mut self, cte: &pg_sys::CommonTableExpr, depth: usize) -> bool {
        let query = cte.ctequery.cast::<Query>();
        if let Some(&is_safe) = self.safe_ctes.get(&query) {
            return is_safe;
        }
        let (deeper, was_guarded) = (self.queries.split_off(depth), std::mem::take(&mut self.is_guarded));
        // SAFETY: by the caller's promise, it is nested directly in the last of the remaining queries.
        let is_safe = !cte.cterecursive
            && unsafe { (*query).commandType == pg_sys::CmdType::CMD_SELECT && self.never_fails(query) };
        self.queries.extend(deeper);
        self.is_guarded = was_guarded;
        self.safe_ctes.insert(query, is_safe);
        is_safe
    }

    /// The common table expression, and how many of `queries` it is nested in.
    ///
    /// # Safety
    /// `entry` is of the query in hand, and refers to one.
    pub(super) unsafe fn find_cte<'a>(
        &self,
        entry: &pg_sys::RangeTblEntry,
    ) -> Option<(&'a pg_sys::CommonTableExpr, usize)> {
        // SAFETY: by the caller's promise.
        unsafe {
            let depth = self.queries.len().checked_sub(entry.ctelevelsup as usize)?;
            let ctes = items::<pg_sys::CommonTableExpr>((**self.queries[..depth].last()?).cteList);
            let cte =
                ctes.iter().find(|&&cte| CStr::from_ptr((*cte).ctename) == CStr::from_ptr(entry.ctename))?;
            Some((&**cte, depth))
        }
    }

    /// The expression is of the query in hand.
    pub(super) fn is_harmless(&mut self, expression: Expression) -> bool {
        use NodeTag::*;
        let mut is_harmless = true;
        expression.visit(&mut |part| {
            // SAFETY: each node is cast to the type that its tag names.
            is_harmless &= unsafe {
                match part.tag() {
                    T_Var | T_Const | T_Param | T_SQLValueFunction | T_BoolExpr | T_NullTest
                    | T_BooleanTest | T_RelabelType | T_CollateExpr | T_CaseExpr | T_CaseTestExpr
                    | T_CoalesceExpr | T_List | T_TargetEntry | T_SortGroupClause | T_FromExpr
                    | T_JoinExpr | T_RangeTblRef => true,
                    T_Query => self.never_fails(part.as_ptr()),
                    T_SubLink => {
                        let kind = (*part.as_ptr::<pg_sys::SubLink>()).subLinkType;
                        matches!(kind, SubLinkType::EXISTS_SUBLINK | SubLinkType::ANY_SUBLINK)
                    }
                    T_Aggref => is_total_aggregate(&*part.as_ptr()),
                    _ if is_constant(part, !self.is_guarded) => return false,
                    T_OpExpr | T_DistinctExpr | T_NullIfExpr => {
                        let call = &*part.as_ptr::<pg_sys::OpExpr>();
                        is_total_operator(call.opno, Expression::all(call.args))
                    }
                    T_ScalarArrayOpExpr => {
                        let call = &*part.as_ptr::<pg_sys::ScalarArrayOpExpr>();
                        is_total_operator(call.opno, &Expression::all(call.args)[..1])
                    }
                    T_FuncExpr => {
                        let call = &*part.as_ptr::<pg_sys::FuncExpr>();
                        is_total_function(call.funcid, Expression::all(call.args))
                    }
                    _ => false,
                }
            };
            is_harmless
        });
        is_harmless
    }
}

/// With what each scalar subquery computes in its place, to tell whether that can fail.
pub fn with_results(condition: Expression) -> Expression {
    condition.replace(&mut |part| {
        let link =
            part.cast::<pg_sys::SubLink>().filter(|link| link.subLinkType == SubLinkType::EXPR_SUBLINK)?;
        // SAFETY: a link has a query.
        unsafe { Expression::of_targets((*link.subselect.cast::<Query>()).targetList) }.first().copied()
    })
}

/// The planner replaces them by their expressions only later.
///
/// # Safety
/// The table is locked.
unsafe fn has_virtual_columns(table: Oid) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        with_relation(table, |relation| {
            let attributes = crate::compat::storage::attributes((*relation).rd_att);
            attributes.iter().any(|attribute| attribute.attgenerated as u8 == b'v')
        })
    }
}

/// Whether it is the same for all rows. If it fails, so does any plan that reaches it.
fn is_constant(expression: Expression, allows_parameters: bool) -> bool {
    use NodeTag::*;
    let varies = |part: Expression| match part.cast::<pg_sys::Param>() {
        Some(parameter) => !allows_parameters || parameter.paramkind == pg_sys::ParamKind::PARAM_SUBLINK,
        None => matches!(
            part.tag(),
            T_Var | T_Aggref | T_WindowFunc | T_GroupingFunc | T_SubLink | T_CaseTestExpr
        ),
    };
    !expression.contains(varies) && expression.fusion_obstacle().is_none()
}

/// The name of one of PostgreSQL's own functions or operators.
fn builtin_name(oid: Oid, look_up: unsafe fn(Oid) -> *mut std::ffi::c_char) -> &'static str {
    if oid.to_u32() >= pg_sys::FirstGenbkiObjectId {
        return "";
    }
    // SAFETY: the object exists, and the name lasts for as long as the query is planned.
    unsafe { CStr::from_ptr(look_up(oid)) }.to_str().unwrap_or_default()
}

fn argument_type(arguments: &[Expression]) -> LogicalType {
    arguments.first().map_or(LogicalType::OtherBytes, |argument| logical_type(argument.type_oid(), -1))
}

fn text_literal(value: &Expression) -> Option<&[u8]> {
    let constant = value.cast::<pg_sys::Const>().filter(|constant| constant.consttype == pg_sys::TEXTOID)?;
    // SAFETY: the constant is text.
    unsafe { FromDatum::from_datum(constant.constvalue, constant.constisnull) }
}

fn is_positive_literal(value: &Expression) -> bool {
    let constant = value.cast::<pg_sys::Const>().filter(|constant| constant.consttype == pg_sys::INT4OID);
    constant.is_some_and(|constant| !constant.constisnull && constant.constvalue.value() as i32 > 0)
}

fn is_total_function(function: Oid, arguments: &[Expression]) -> bool {
    let name = builtin_name(function, pg_sys::get_func_name);
    let suits_arguments = match (name, arguments.len(), argument_type(arguments)) {
        ("numeric" | "float8" | "int8", 1, ty) => ty.is_integer(),
        ("int4", 1, LogicalType::Int16) | ("text", 1, LogicalType::Char { .. }) => true,
        ("length", 1, LogicalType::Text) => true,
        ("substring" | "substr", 2.., LogicalType::Text) => arguments[1..].iter().all(is_positive_literal),
        ("extract" | "date_part", 2, _) => {
            matches!(argument_type(&arguments[1..]), LogicalType::Date | LogicalType::Timestamp)
                && text_literal(&arguments[0])
                    .is_some_and(|field| DATE_FIELDS.iter().any(|known| known.as_bytes() == field))
        }
        _ => false,
    };
    // SAFETY: catalog look-ups of a function that exists.
    suits_arguments
        || TOTAL_FUNCTIONS.contains(&name)
        || unsafe {
            pg_sys::get_func_leakproof(function)
                && pg_sys::func_volatile(function) as u8 != pg_sys::PROVOLATILE_VOLATILE
        }
}

fn is_total_operator(operator: Oid, arguments: &[Expression]) -> bool {
    let name = builtin_name(operator, pg_sys::get_opname);
    let (ty, operand) = (argument_type(arguments), arguments.get(1));
    COMPARISONS.contains(&name) && ty != LogicalType::OtherBytes
        // A pattern fails if it ends in the middle of an escape.
        || PATTERN_MATCHES.contains(&name) && operand.and_then(text_literal).is_some_and(|text| !text.ends_with(b"\\"))
        || matches!(name, "/" | "%") && ty.is_integer() && operand.is_some_and(is_positive_literal)
        // SAFETY: a catalog look-up of an operator that exists.
        || is_total_function(unsafe { pg_sys::get_opcode(operator) }, arguments)
}

fn is_total_aggregate(call: &pg_sys::Aggref) -> bool {
    let name = builtin_name(call.aggfnoid, pg_sys::get_func_name);
    // SAFETY: a field of a valid `Aggref`.
    let ty = argument_type(&unsafe { Expression::of_targets(call.args) });
    let is_total = name == "count" && (call.aggdistinct.is_null() || ty != LogicalType::OtherBytes)
        || EXTREMES.contains(&name) && ty != LogicalType::OtherBytes
        || EXACT_SUMS.contains(&name) && (ty.is_integer() || ty.is_numeric());
    is_total && call.agglevelsup == 0
}

/// Of the aggregates that cannot fail, only this one has a value for no rows.
pub fn is_count(aggregate: Expression) -> bool {
    aggregate
        .cast::<pg_sys::Aggref>()
        .is_some_and(|call| builtin_name(call.aggfnoid, pg_sys::get_func_name) == "count")
}
