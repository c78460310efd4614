//! Comparison operators, `IN` and `ANY`.

use pgcolumnar_engine::expr::{Comparison, Expr, Function, Operator};
use pgcolumnar_engine::vector::{Collation, LogicalType, Scalar};
use pgrx::pg_sys::{self, Oid};

use super::kind::is_builtin;
use super::numbers::as_double;
use super::site::Site;
use super::types::{has_equality, order_of, sort_key};
use crate::planner::nodes::Expression;

/// `ANY` and `ALL` of other operators than equality are spelt out for arrays up to this long.
const MAX_SPELT_OUT: usize = 64;

pub fn comparison(name: &str) -> Option<Comparison> {
    Some(match name {
        "=" => Comparison::Equal,
        "<>" => Comparison::NotEqual,
        "<" => Comparison::Less,
        "<=" => Comparison::LessOrEqual,
        ">" => Comparison::Greater,
        ">=" => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

pub(super) fn are_alike(left: LogicalType, right: LogicalType) -> bool {
    left == right
        || left.is_integer() && right.is_integer()
        || left.is_numeric() && right.is_numeric()
        || left.is_char() && right.is_char()
}

/// Whether the engine can test two arguments for their built-in equality just as they are.
pub fn have_equality(args: &[Expr], nodes: &[Expression], collation: Oid) -> bool {
    // An ACL item compares only some of its bytes.
    are_alike(args[0].ty, args[1].ty)
        && has_equality(args[0].ty, collation)
        && nodes[0].type_oid() != pg_sys::ACLITEMOID
}

pub fn translate(site: &Site<'_>) -> Option<Expr> {
    let (comparison, [left, right]) = (comparison(site.name)?, site.args) else { return None };
    let compare = |collation, left, right| Some(Expr::compare(comparison, collation, left, right));
    if left.ty != right.ty && left.ty.is_float() && right.ty.is_float() {
        return compare(Collation::Bytewise, as_double(left), as_double(right));
    }
    if !are_alike(left.ty, right.ty) {
        return super::time::compare_across_types(site, comparison);
    }
    if comparison.is_equality() {
        let is_native = have_equality(site.args, site.arg_nodes, site.collation);
        return compare(Collation::Bytewise, unwidened(left), unwidened(right)).filter(|_| is_native);
    }
    let type_oid = site.arg_nodes[0].type_oid();
    let [left, right] = [left, right]
        .map(|side| if is_builtin(type_oid) { unwidened(side) } else { sort_key(side.clone(), type_oid) });
    compare(order_of(left.ty, site.collation)?, left, right)
}

/// Integers compare across widths, so a cast to a wider one only hides the column from pruning.
fn unwidened(expr: &Expr) -> Expr {
    match (&expr.op, &expr.args[..]) {
        (Operator::Call(Function::Cast, _), [inner])
            if expr.ty.is_integer() && inner.ty.is_integer() && !expr.can_fail() =>
        {
            unwidened(inner)
        }
        _ => expr.clone(),
    }
}

/// `value operator ANY (elements)`, or `ALL`. `apply` translates the operator for two arguments.
pub fn quantified(
    name: &str,
    any: bool,
    value: &Expr,
    elements: Vec<Expr>,
    apply: &dyn Fn(&[Expr]) -> Option<Expr>,
) -> Option<Expr> {
    let test = |element: &Expr| apply(&[value.clone(), element.clone()]);
    let constants: Option<Vec<_>> = elements.iter().map(Expr::as_constant).collect();
    if let (Some(constants), Some(first), ("=", true) | ("<>", false)) =
        (constants, elements.first(), (name, any))
        && are_alike(value.ty, first.ty)
        && test(first).is_some()
    {
        let values: Vec<_> =
            constants.iter().filter(|&&value| *value != Scalar::Null).map(|&value| value.clone()).collect();
        let has_null = values.len() < constants.len();
        let mut found = Expr::boolean(Operator::In(values.into()), vec![unwidened(value)]);
        if has_null {
            found = Expr::boolean(Operator::Or, vec![found, Expr::constant(Scalar::Null, LogicalType::Bool)]);
        }
        return Some(if any { found } else { Expr::boolean(Operator::Not, vec![found]) });
    }
    // PostgreSQL evaluates the value once and every element; this repeats the one and may skip the others.
    if elements.len() > MAX_SPELT_OUT || value.is_volatile() || elements.iter().any(Expr::can_fail) {
        return None;
    }
    if elements.is_empty() {
        return (!value.can_fail()).then(|| Expr::constant(Scalar::Word((!any).into()), LogicalType::Bool));
    }
    let tests = elements.iter().map(test).collect::<Option<_>>()?;
    Some(Expr::boolean(if any { Operator::Or } else { Operator::And }, tests))
}
