//! The walk over an expression, and the choice between a kernel, a constant and the host.

use pgcolumnar_engine::expr::{Comparison, Expr, Operator};
use pgcolumnar_engine::vector::{LogicalType, Scalar};
use pgrx::pg_sys::{self, BoolExprType, BoolTestType, Oid};

use super::kind::{Call, Kind};
use super::site::{Site, folded, register};
use super::types::order_of;
use super::{Role, compare, numbers, text, time};
use crate::executor::fallback::Fallback;
use crate::planner::nodes::Expression;

/// The evaluator recurses, so whatever lies deeper is left to PostgreSQL, which guards its stack.
const MAX_DEPTH: usize = 128;

pub struct Translator<'a> {
    fallback: Option<&'a Fallback>,
    resolve: &'a mut dyn FnMut(&pg_sys::Var) -> Expr,
    depth: usize,
    /// Whether the node in hand must wait until a row needs it.
    guarded: bool,
    pub obstacle: Option<String>,
}

impl<'a> Translator<'a> {
    pub fn new(
        fallback: Option<&'a Fallback>,
        role: Role,
        resolve: &'a mut dyn FnMut(&pg_sys::Var) -> Expr,
    ) -> Self {
        Self { fallback, resolve, depth: 0, guarded: role == Role::Value, obstacle: None }
    }

    pub fn translate(&mut self, node: Expression) -> Expr {
        // SAFETY: this only compares the stack's depth with its limit.
        unsafe { pg_sys::check_stack_depth() };
        self.depth += 1;
        let native = if self.depth < MAX_DEPTH { self.by_kind(node) } else { None };
        let expr = native.map(folded).unwrap_or_else(|| {
            let vars = node.vars();
            let args = vars.iter().filter_map(|&var| self.by_kind(var)).collect();
            self.by_host(node, &vars, args, &|| "an expression".to_owned())
        });
        self.depth -= 1;
        expr
    }

    fn translate_all(&mut self, nodes: &[Expression]) -> Vec<Expr> {
        nodes.iter().map(|&node| self.translate(node)).collect()
    }

    /// Translates parts of which only the first is sure to be evaluated.
    fn translate_guarded(&mut self, nodes: &[Expression]) -> Vec<Expr> {
        let mut parts = self.translate_all(&nodes[..1]);
        let outer = std::mem::replace(&mut self.guarded, true);
        parts.extend(self.translate_all(&nodes[1..]));
        self.guarded = outer;
        parts
    }

    /// `None` leaves the node, with all its parts, to the host.
    fn by_kind(&mut self, node: Expression) -> Option<Expr> {
        let not = |arg| Expr::boolean(Operator::Not, vec![arg]);
        Some(match node.kind() {
            Kind::Var(var) => (self.resolve)(var),
            Kind::Const(value) => Expr::constant(value, node.ty()),
            Kind::Param(param)
                if self.guarded && self.fallback.is_some_and(|host| host.is_pending(param)) =>
            {
                return None;
            }
            Kind::Param(_) | Kind::SessionValue => self.evaluate_now(node),
            Kind::Relabel(arg) => {
                let value = self.translate(arg);
                relabel(&value, node.ty())
                    .unwrap_or_else(|| self.by_host(node, &[arg], vec![value], &|| "a cast".to_owned()))
            }
            Kind::CastByText(arg) => {
                let args = self.split(&[arg])?;
                let native =
                    numbers::cast_by_text(&self.site(Some(node), "", node.ty(), Oid::INVALID, &[arg], &args));
                native
                    .unwrap_or_else(|| self.by_host(node, &[arg], args, &|| "a cast through text".to_owned()))
            }
            Kind::Function(call) | Kind::Operator(call) => self.call(node, &call)?,
            Kind::Distinct(call) => self.equality_test(node, &call, Operator::Distinct)?,
            Kind::NullIf(call) => self.equality_test(node, &call, Operator::NullIf)?,
            Kind::Quantified { call, any } => self.quantified(node, &call, any)?,
            Kind::Bool(BoolExprType::NOT_EXPR, args) => not(self.translate(args[0])),
            Kind::Bool(BoolExprType::AND_EXPR, args) => {
                Expr::boolean(Operator::And, self.translate_guarded(&args))
            }
            Kind::Bool(_, args) => Expr::boolean(Operator::Or, self.translate_guarded(&args)),
            Kind::NullTest { arg, is_null } => {
                let test = Expr::boolean(Operator::IsNull, vec![self.translate(arg)]);
                if is_null { test } else { not(test) }
            }
            Kind::BooleanTest(test, arg) => {
                let arg = self.translate(arg);
                let positive = match test {
                    BoolTestType::IS_TRUE | BoolTestType::IS_NOT_TRUE => {
                        Expr::boolean(Operator::IsTrue, vec![arg])
                    }
                    BoolTestType::IS_FALSE | BoolTestType::IS_NOT_FALSE => {
                        Expr::boolean(Operator::IsTrue, vec![not(arg)])
                    }
                    _ => Expr::boolean(Operator::IsNull, vec![arg]),
                };
                let is_positive =
                    matches!(test, BoolTestType::IS_TRUE | BoolTestType::IS_FALSE | BoolTestType::IS_UNKNOWN);
                if is_positive { positive } else { not(positive) }
            }
            Kind::Case { subject, mut parts } => {
                if let Some(subject) = subject {
                    if subject.is_volatile() {
                        return None;
                    }
                    for arm in parts.chunks_exact_mut(2) {
                        arm[0] = arm[0].with_subject(subject)?;
                    }
                }
                Expr { ty: node.ty(), op: Operator::Case, args: self.translate_guarded(&parts) }
            }
            Kind::Coalesce(args) => {
                Expr { ty: node.ty(), op: Operator::Coalesce, args: self.translate_guarded(&args) }
            }
            Kind::Extreme { greatest, collation, args } => {
                let comparison = if greatest { Comparison::Greater } else { Comparison::Less };
                let op = Operator::Extreme(comparison, order_of(node.ty(), collation)?);
                Expr { ty: node.ty(), op, args: self.translate_all(&args) }
            }
            Kind::Array(_) | Kind::Other => return None,
        })
    }

    /// Translates arguments that are all evaluated, unless some cannot be handed to the host as values.
    fn split(&mut self, args: &[Expression]) -> Option<Vec<Expr>> {
        let is_value = |arg: &Expression| arg.type_oid() != pg_sys::INTERNALOID;
        args.iter().all(is_value).then(|| self.translate_all(args))
    }

    fn site<'b>(
        &'b self,
        node: Option<Expression>,
        name: &'b str,
        ty: LogicalType,
        collation: Oid,
        arg_nodes: &'b [Expression],
        args: &'b [Expr],
    ) -> Site<'b> {
        Site { fallback: self.fallback, node, name, ty, collation, arg_nodes, args }
    }

    fn call(&mut self, node: Expression, call: &Call) -> Option<Expr> {
        let name = call.builtin_name();
        if matches!(name.as_deref(), Some("now" | "transaction_timestamp" | "statement_timestamp")) {
            return Some(self.evaluate_now(node));
        }
        let mut args = self.split(&call.args)?;
        if let Some(name) = &name {
            if self.depth == 1 && !self.guarded && compare::comparison(name).is_some() {
                self.evaluate_scan_key(&call.args, &mut args);
            }
            let site = self.site(Some(node), name, node.ty(), call.collation, &call.args, &args);
            if let Some(native) = native(&site) {
                return Some(native);
            }
            if let Some(day) = time::day_to_format(&site) {
                args[0] = day;
            }
        }
        Some(self.by_host(node, &call.args, args, &|| call.describe()))
    }

    /// Evaluates what a column is compared with, as an index scan does when it starts, so that it can prune.
    fn evaluate_scan_key(&mut self, nodes: &[Expression], args: &mut [Expr]) {
        for (key, column) in [(0, 1), (1, 0)] {
            let is_stable = || args[key].columns().is_empty() && !args[key].is_volatile();
            if args[column].as_column().is_some()
                && args[key].any(&mut |part| matches!(part.op, Operator::Host { .. }))
                && is_stable()
                && nodes[key].vars().is_empty()
            {
                args[key] = self.evaluate_now(nodes[key]);
            }
        }
    }

    /// `IS DISTINCT FROM` and `NULLIF`.
    fn equality_test(&mut self, node: Expression, call: &Call, op: Operator) -> Option<Expr> {
        let args = self.split(&call.args)?;
        Some(
            if call.builtin_name().as_deref() == Some("=")
                && compare::have_equality(&args, &call.args, call.collation)
            {
                Expr { ty: if op == Operator::NullIf { args[0].ty } else { LogicalType::Bool }, op, args }
            } else {
                self.by_host(node, &call.args, args, &|| call.describe())
            },
        )
    }

    fn quantified(&mut self, node: Expression, call: &Call, any: bool) -> Option<Expr> {
        let (value, array) = (self.split(&call.args[..1])?.pop()?, call.args[1]);
        let elements = match array.kind() {
            Kind::Array(elements) => self.split(&elements)?,
            _ => match self.translate(array).op {
                Operator::Constant(Scalar::Bytes(bytes)) => {
                    let (ty, values) = array.elements(&bytes);
                    values.into_iter().map(|value| Expr::constant(value, ty)).collect()
                }
                Operator::Constant(_) if !value.can_fail() => {
                    return Some(Expr::constant(Scalar::Null, LogicalType::Bool));
                }
                _ => return None,
            },
        };
        let native = call.builtin_name().and_then(|name| {
            let nodes = [call.args[0]; 2];
            compare::quantified(&name, any, &value, elements, &|args| {
                native(&self.site(None, &name, LogicalType::Bool, call.collation, &nodes, args))
            })
        });
        let is_constant = || array.vars().is_empty();
        native.or_else(|| {
            is_constant().then(|| self.by_host(node, &call.args[..1], vec![value], &|| call.describe()))
        })
    }

    /// The value of a node without `Var`s that is safe to evaluate although no row may need it.
    fn evaluate_now(&mut self, node: Expression) -> Expr {
        let call = register(self.fallback, node, &[]);
        Expr::constant(self.fallback.map_or(Scalar::Null, |host| host.constant(call)), node.ty())
    }

    /// Leaves `node` to the host, which is passed `args` as the values of its parts `inputs`.
    fn by_host(
        &mut self,
        node: Expression,
        inputs: &[Expression],
        args: Vec<Expr>,
        describe: &dyn Fn() -> String,
    ) -> Expr {
        // Literals stay in place, since functions may prepare themselves for those.
        let is_passed = |(input, arg): &(Expression, Expr)| {
            arg.as_constant().is_none() || input.tag() != pg_sys::NodeTag::T_Const
        };
        let (inputs, args): (Vec<_>, Vec<_>) = inputs.iter().copied().zip(args).filter(is_passed).unzip();
        let (call, volatile) = (register(self.fallback, node, &inputs), node.is_volatile());
        let expr = Expr { ty: node.ty(), op: Operator::Host { call, volatile }, args };
        match self.fallback {
            Some(host) => host.prepare(call, volatile),
            None if self.obstacle.is_none() && expr.needs_host() => {
                self.obstacle = Some(format!("{} runs in PostgreSQL", describe()));
            }
            None => {}
        }
        expr
    }
}

fn native(site: &Site<'_>) -> Option<Expr> {
    [compare::translate, numbers::translate, time::translate, text::translate]
        .iter()
        .find_map(|translate| translate(site))
}

/// The same value under another type, if the engine holds the two alike.
fn relabel(value: &Expr, ty: LogicalType) -> Option<Expr> {
    let is_text = |ty| matches!(ty, LogicalType::Text | LogicalType::Char { .. });
    if value.ty == ty || value.ty.is_numeric() && ty.is_numeric() || value.ty.is_char() && ty.is_char() {
        Some(value.clone())
    } else if let Some(constant) = value.as_constant() {
        Some(Expr::constant(constant.clone(), ty))
    } else {
        (is_text(value.ty) && is_text(ty)).then(|| Expr {
            ty,
            op: Operator::Coalesce,
            args: vec![value.clone()],
        })
    }
}
