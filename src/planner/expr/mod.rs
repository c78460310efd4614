//! Translation of PostgreSQL's expressions into the engine's.
//!
//! Translation never fails: what has no kernel becomes a call of the host, whose arguments stay native.
//! It is done at each start of a scan, when parameters have their values, and once at plan time, without
//! them, to tell what will be native.

mod compare;
mod kind;
mod numbers;
mod site;
mod text;
mod time;
mod translator;
mod types;

pub use kind::is_builtin;
use pgcolumnar_engine::expr::Expr;
use pgrx::pg_sys;
use translator::Translator;
pub use types::{can_group, can_join, default_ordering, logical_type, ordering, sort_key};

use crate::executor::fallback::Fallback;
use crate::planner::nodes::Expression;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// One of a scan's conditions. What it compares a column with is evaluated at once, as an index scan
    /// would do, so that the scan can prune by it.
    ScanCondition,
    /// Nothing that could raise an error is evaluated until a row needs it.
    Value,
}

/// `resolve` gives the engine's expression for each `Var`.
///
/// # Safety
/// `node` must be an expression without aggregates, subplans or set-returning functions, and must outlive
/// the use of `fallback`.
pub unsafe fn translate(
    node: *mut pg_sys::Node,
    role: Role,
    fallback: &Fallback,
    resolve: &mut dyn FnMut(&pg_sys::Var) -> Expr,
) -> Expr {
    // SAFETY: as the caller promises.
    let node = unsafe { Expression::new(node) };
    fallback.in_own_memory(|| Translator::new(Some(fallback), role, resolve).translate(node))
}

/// Why PostgreSQL will have to evaluate part of an expression for ordinary rows, if it will.
///
/// # Safety
/// `node` must be an expression without aggregates, subplans or set-returning functions.
pub unsafe fn obstacle(node: *mut pg_sys::Node) -> Option<String> {
    let mut resolve = |var: &pg_sys::Var| Expr::column(0, logical_type(var.vartype, var.vartypmod));
    let mut translator = Translator::new(None, Role::Value, &mut resolve);
    // SAFETY: as the caller promises.
    translator.translate(unsafe { Expression::new(node) });
    translator.obstacle
}
