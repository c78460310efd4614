//! Arithmetic, mathematical functions and casts between numbers.

use pgcolumnar_engine::expr::{Expr, Function, Operator};
use pgcolumnar_engine::vector::LogicalType::{
    self, Bool, Float32, Float64, Int16, Int32, Int64, Numeric, Text,
};
use pgcolumnar_format::numeric;
use pgrx::pg_sys::{self, Oid};

use super::kind::{Kind, is_builtin};
use super::site::{Site, folded};
use super::types::{limited_numeric, numeric_limits};
use crate::compat::expr::POWER_SCALE_FOLLOWS_SIZE;
use crate::planner::nodes::Expression;

/// With more decimals, ordinary results would not fit a word.
const MAX_MERGED_SCALE: u8 = 8;

fn is_number(ty: LogicalType) -> bool {
    ty.is_integer() || ty.is_float() || ty.is_numeric()
}

pub fn translate(site: &Site<'_>) -> Option<Expr> {
    let types = site.types();
    match (site.name, &types[..]) {
        ("int4", [Bool]) | ("bool", [Int32]) => return site.total(Function::Cast),
        _ if !is_number(site.ty) || !types.iter().copied().all(is_number) => return None,
        _ => {}
    }
    let (is_float, is_integer) = (site.ty.is_float(), site.ty.is_integer());
    let function = match (site.name, &types[..]) {
        ("int2" | "int4" | "int8" | "float4" | "float8" | "numeric", [from]) => return cast(site, *from),
        ("numeric", [Numeric { .. }, Int32]) => {
            let limits @ (precision, scale) = numeric_limits(site.args[1].as_word()?)?;
            return Some(Expr {
                ty: limited_numeric(limits),
                ..rounding(site, Function::Rescale { precision, scale }, scale)?
            });
        }
        ("round" | "trunc" | "ceil" | "ceiling" | "floor", [Numeric { .. }, ..]) => {
            return site.null_by_constant().or_else(|| round_numeric(site));
        }
        ("+" | "-" | "*" | "/", [Float32, Float64] | [Float64, Float32]) => return Some(mixed_floats(site)),
        ("+", [_]) => return Some(site.args[0].clone()),
        ("+", [_, _]) => Function::Add,
        ("-", [_, _]) => Function::Subtract,
        ("*", [_, _]) => Function::Multiply,
        ("/" | "numeric_div" | "float8div", [_, _]) => Function::Divide,
        ("%" | "mod", [_, _]) => Function::Modulo,
        ("-", [_]) if is_float => return site.total(Function::Negate),
        ("abs" | "@", [_]) if is_float => return site.total(Function::Abs),
        ("-", [_]) => Function::Negate,
        ("abs" | "@", [_]) => Function::Abs,
        ("sign", [Numeric { .. }]) => Function::Sign,
        ("sign", [Float64]) => return site.total(Function::Sign),
        ("round", [Float64]) => return site.total(Function::Round(0)),
        ("trunc", [Float64]) => return site.total(Function::Truncate(0)),
        ("ceil" | "ceiling", [Float64]) => return site.total(Function::Ceil),
        ("floor", [Float64]) => return site.total(Function::Floor),
        ("sqrt" | "|/", [_]) => Function::Sqrt,
        ("power" | "pow" | "^", [Numeric { .. }, _])
            if site.bytes(1).and_then(numeric::parse) == Some((2, 0)) =>
        {
            return site.call_with(Function::Square { scale_follows_size: POWER_SCALE_FOLLOWS_SIZE }, &[0]);
        }
        ("power" | "pow" | "^", [Float64, Float64]) => Function::Power,
        ("ln", [Float64]) => Function::Ln,
        ("log" | "log10", [Float64]) => Function::Log10,
        ("exp", [Float64]) => Function::Exp,
        ("sin", [Float64]) => Function::Sin,
        ("cos", [Float64]) => Function::Cos,
        ("tan", [Float64]) => Function::Tan,
        ("asin", [Float64]) => Function::Asin,
        ("acos", [Float64]) => Function::Acos,
        ("atan", [Float64]) => Function::Atan,
        ("atan2", [Float64, Float64]) => Function::Atan2,
        ("&", [_, _]) if is_integer => return site.total(Function::BitAnd),
        ("|", [_, _]) if is_integer => return site.total(Function::BitOr),
        ("#", [_, _]) if is_integer => return site.total(Function::BitXor),
        ("<<", [_, _]) if is_integer => Function::ShiftLeft,
        (">>", [_, _]) if is_integer => Function::ShiftRight,
        _ => return None,
    };
    site.call(function)
}

fn cast(site: &Site<'_>, from: LogicalType) -> Option<Expr> {
    match (from, site.ty) {
        (Int16 | Int32, Numeric { .. }) => {
            Some(Expr { ty: Numeric { fixed_scale: Some(0) }, ..site.total(Function::Cast)? })
        }
        (Int16 | Int32 | Int64, Float32 | Float64 | Numeric { .. }) | (Float32, Float64) => {
            site.total(Function::Cast)
        }
        _ => site.call(Function::Cast),
    }
}

pub fn cast_by_text(site: &Site<'_>) -> Option<Expr> {
    // The input function of a domain also checks its constraints.
    match (site.args[0].ty, site.ty) {
        _ if !is_builtin(site.node?.type_oid()) => None,
        (Int16 | Int32 | Int64, Text) => site.total(Function::Cast),
        (Numeric { .. }, Text) | (Text, Int16 | Int32 | Int64 | Float64 | Numeric { .. }) => {
            site.call(Function::Cast)
        }
        _ => None,
    }
}

fn round_numeric(site: &Site<'_>) -> Option<Expr> {
    let scale = site.args.get(1).map_or(Some(0), |places| u8::try_from(places.as_word()?).ok())?;
    let function = match site.name {
        "round" => Function::Round(scale),
        "trunc" => Function::Truncate(scale),
        "floor" => Function::Floor,
        _ => Function::Ceil,
    };
    // Dropping a decimal makes room for the digit that rounding up may add.
    let stays_narrow = matches!(site.args[0].ty, Numeric { fixed_scale: Some(before) } if before >= scale);
    Some(Expr {
        ty: Numeric { fixed_scale: stays_narrow.then_some(scale) },
        ..rounding(site, function, scale)?
    })
}

/// A cast of a float to `numeric` is slow, so it is merged into a rounding that follows.
fn rounding(site: &Site<'_>, function: Function, scale: u8) -> Option<Expr> {
    if let (Function::Round(_) | Function::Rescale { .. }, ..=MAX_MERGED_SCALE) = (&function, scale)
        && let (Operator::Call(Function::Cast, _), [float]) = (&site.args[0].op, &site.args[0].args[..])
        && let Kind::Function(cast) = site.arg_nodes[0].kind()
        && cast.args[0].ty().is_float()
    {
        return Some(site.retried_as((site.node?, cast.args), function, site.ty, vec![float.clone()]));
    }
    site.call_with(function, &[0])
}

pub fn as_double(float: &Expr) -> Expr {
    if float.ty == Float64 {
        float.clone()
    } else {
        folded(Expr::total_call(Function::Cast, Float64, vec![float.clone()]))
    }
}

fn mixed_floats(site: &Site<'_>) -> Expr {
    let (function, retry) = match site.name {
        "+" => (Function::Add, pg_sys::F_FLOAT8PL),
        "-" => (Function::Subtract, pg_sys::F_FLOAT8MI),
        "*" => (Function::Multiply, pg_sys::F_FLOAT8MUL),
        _ => (Function::Divide, pg_sys::F_FLOAT8DIV),
    };
    let retry = Expression::synthesize(retry, pg_sys::FLOAT8OID, &[pg_sys::FLOAT8OID; 2], Oid::INVALID);
    site.retried_as(retry, function, Float64, site.args.iter().map(as_double).collect())
}
