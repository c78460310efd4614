//! One call of a built-in function or operator, on its way to becoming a kernel's.

use pgcolumnar_engine::expr::{Expr, Function, HostCall, Operator, Retry};
use pgcolumnar_engine::vector::{LogicalType, Scalar};
use pgrx::pg_sys::Oid;

use crate::executor::fallback::Fallback;
use crate::planner::nodes::Expression;

pub struct Site<'a> {
    /// Absent at plan time.
    pub fallback: Option<&'a Fallback>,
    /// What evaluates the call in PostgreSQL. Without it, only kernels that decline nothing will do.
    pub node: Option<Expression>,
    pub name: &'a str,
    pub ty: LogicalType,
    pub collation: Oid,
    pub arg_nodes: &'a [Expression],
    pub args: &'a [Expr],
}

impl Site<'_> {
    pub fn types(&self) -> Vec<LogicalType> {
        self.args.iter().map(|arg| if arg.ty.is_numeric() { LogicalType::NUMERIC } else { arg.ty }).collect()
    }

    /// The call as `function` of all its arguments.
    pub fn call(&self, function: Function) -> Option<Expr> {
        self.call_with(function, &[0, 1, 2][..self.args.len()])
    }

    /// The call as `function` of some of its arguments. The others must be constants.
    pub fn call_with(&self, function: Function, positions: &[usize]) -> Option<Expr> {
        let inputs: Vec<_> = positions.iter().map(|&position| self.arg_nodes[position]).collect();
        let args = positions.iter().map(|&position| self.args[position].clone()).collect();
        Some(self.retried_as((self.node?, inputs), function, self.ty, args))
    }

    /// A call whose declined rows PostgreSQL evaluates with a node, given the inputs that `args` stand for.
    pub fn retried_as(
        &self,
        (node, inputs): (Expression, Vec<Expression>),
        function: Function,
        ty: LogicalType,
        args: Vec<Expr>,
    ) -> Expr {
        Expr { ty, op: Operator::Call(function, Retry(Some(register(self.fallback, node, &inputs)))), args }
    }

    /// The call as a function of all its arguments that declines nothing.
    pub fn total(&self, function: Function) -> Option<Expr> {
        Some(Expr::total_call(function, self.ty, self.args.to_vec()))
    }

    /// NULL, if an argument always is. A parameter looks so at plan time, and passes for any constant.
    pub fn null_by_constant(&self) -> Option<Expr> {
        let is_null = |arg: &Expr| arg.as_constant() == Some(&Scalar::Null);
        self.args.iter().any(is_null).then(|| Expr::constant(Scalar::Null, self.ty))
    }

    pub fn bytes(&self, position: usize) -> Option<&[u8]> {
        if let Scalar::Bytes(bytes) = self.args.get(position)?.as_constant()? { Some(bytes) } else { None }
    }

    pub fn text(&self, position: usize) -> Option<&str> {
        str::from_utf8(self.bytes(position).filter(|_| self.args[position].ty == LogicalType::Text)?).ok()
    }
}

pub fn register(fallback: Option<&Fallback>, node: Expression, inputs: &[Expression]) -> HostCall {
    let inputs = inputs.iter().map(|input| input.as_ptr()).collect();
    // SAFETY: the translator leaves out of the inputs only such parts as hold no `Var`.
    fallback.map_or(HostCall(0), |fallback| unsafe { fallback.register(node.as_ptr(), inputs, node.ty()) })
}

/// A constant in place of an operation on constants, if kernels alone can compute it.
pub fn folded(expr: Expr) -> Expr {
    let is_foldable = !expr.args.is_empty()
        && !expr.any(&mut |part| matches!(part.op, Operator::Column(_) | Operator::Host { .. }));
    match is_foldable.then(|| expr.fold()).flatten() {
        Some(value) => Expr::constant(value, expr.ty),
        None => expr,
    }
}
