//! Fuses a grouping: its keys, its aggregates, and the results that are put together from several.

use pgcolumnar_engine::expr::{Comparison, Expr, Function, Operator};
use pgcolumnar_engine::vector::{Collation, LogicalType, Scalar};
use pgcolumnar_engine::{Aggregate, Aggregation, Plan};
use pgrx::pg_sys::{self, Aggref};

use super::tally::RowCount;
use super::{Fuser, Stream, retyped};
use crate::compat::expr::may_execute;
use crate::planner::aggregate_call::AggregateCall;
use crate::planner::expr::{Role, logical_type, translate};
use crate::planner::nodes::{Expression, list_of, new_node};
use crate::planner::step::Grouping;

/// A group's hash table slot, or one aggregate's state.
const STATE_BYTES: f64 = 24.0;
/// Tables grow by doubling, and the planner's widths are averages.
const MEMORY_MARGIN: f64 = 3.0;

impl Fuser {
    pub(super) fn grouping(&mut self, grouping: &Grouping, input: Stream, width: i32) -> Stream {
        let keys = self.translate_all(&grouping.keys, &input);
        let mut results: Vec<_> =
            keys.iter().enumerate().map(|(index, key)| Expr::column(index, key.ty)).collect();
        let mut aggregates = Vec::new();
        let mut table_count = usize::from(!keys.is_empty());
        for &expression in &grouping.aggregates {
            let call = AggregateCall::of(expression).expect("the planner accepted the aggregate");
            table_count += call.value_set_count();
            results.push(self.aggregate(expression, &call, &input, keys.len(), &mut aggregates));
        }
        let set_index = Expr::column(keys.len() + aggregates.len(), LogicalType::Int32);
        results.extend(
            grouping
                .grouping_calls
                .iter()
                .map(|arguments| grouping_call(arguments, &grouping.sets, &set_index)),
        );

        let most_rows = input.most_rows * grouping.sets.len().max(1) as f64;
        let row_bytes = f64::from(width) + STATE_BYTES * (1 + aggregates.len()) as f64;
        let wanted_bytes = most_rows * table_count as f64 * row_bytes * MEMORY_MARGIN;
        self.host.grouping_memory_bytes =
            self.host.grouping_memory_bytes.saturating_add(wanted_bytes as usize);

        let grouping_sets = (!grouping.sets.is_empty()).then(|| grouping.sets.clone());
        let plan =
            Plan::Aggregate(Aggregation { input: Box::new(input.plan), keys, aggregates, grouping_sets });
        self.grouping_count += 1;
        Stream::new(plan, RowCount::Groups(self.grouping_count - 1), most_rows).project(results)
    }

    /// Adds what the call needs to `aggregates`, and returns its result in terms of the grouping's columns.
    fn aggregate(
        &self,
        expression: Expression,
        call: &AggregateCall,
        input: &Stream,
        key_count: usize,
        aggregates: &mut Vec<Aggregate>,
    ) -> Expr {
        let filter = call.filter.map(|filter| self.translate(filter, input));
        let (values, operand) = (self.translate_all(&call.arguments, input), call.operand());
        let value = &mut |index: usize, declared: LogicalType| match values[index].clone() {
            value if declared.is_numeric() && call.relies_on_declared_scale() => retyped(value, declared),
            value => value,
        };
        let argument = operand.as_ref().map(|operand| operand.substitute(value));
        let mut parts = Vec::new();
        for aggregate in call.aggregates(argument, filter) {
            let result = Expr::column(key_count + aggregates.len(), aggregate.result_type());
            parts.push(unranked(result, operand.as_ref()));
            aggregates.push(aggregate);
        }
        if call.is_collected() {
            let ty = logical_type(expression.type_oid(), expression.typmod());
            // SAFETY: the planner accepted the call, which is of the running plan.
            let call = unsafe { self.host.fallback.register_aggregate(expression, &call.arguments, ty) };
            return Expr { ty, op: Operator::Host { call, volatile: false }, args: parts };
        }
        if let Some(node) = expression.cast::<Aggref>() {
            check_permission(node.aggfnoid);
        }
        if call.returns_array {
            self.array(&parts, call.arguments[0], expression.type_oid())
        } else {
            parts.swap_remove(0)
        }
    }

    /// An array of percentiles, which have the type of `element`. They are NULL together, and then so is it.
    fn array(&self, parts: &[Expr], element: Expression, type_oid: pg_sys::Oid) -> Expr {
        // SAFETY: the node is a complete expression, in memory that lasts for the run.
        let array = unsafe {
            let node: &mut pg_sys::ArrayExpr = new_node(pg_sys::NodeTag::T_ArrayExpr);
            (node.array_typeid, node.element_typeid) = (type_oid, pg_sys::get_element_type(type_oid));
            node.elements = list_of(
                (1..=parts.len()).map(|number| element.as_input(number as i16).as_ptr::<pg_sys::Var>()),
            );
            translate((&raw mut *node).cast(), Role::Value, &self.host.fallback, &mut |var| {
                parts[var.varattno as usize - 1].clone()
            })
        };
        let is_null = Expr::boolean(Operator::IsNull, vec![parts[0].clone()]);
        Expr {
            ty: array.ty,
            op: Operator::Case,
            args: vec![is_null, Expr::constant(Scalar::Null, array.ty), array],
        }
    }
}

/// As PostgreSQL's own Aggregate node does when it starts.
fn check_permission(function: pg_sys::Oid) {
    if !may_execute(function) {
        let (refusal, kind) = (pg_sys::AclResult::ACLCHECK_NO_PRIV, pg_sys::ObjectType::OBJECT_AGGREGATE);
        // SAFETY: the function exists.
        unsafe { pg_sys::aclcheck_error(refusal, kind, pg_sys::get_func_name(function)) };
    }
}

/// The enum value of a rank, if `operand` made ranks of the aggregate's argument.
fn unranked(result: Expr, operand: Option<&Expr>) -> Expr {
    let Some(Operator::Call(Function::Rank(ranks), _)) = operand.map(|operand| &operand.op) else {
        return result;
    };
    let mut values: Vec<_> = ranks.iter().map(|&(value, rank)| (rank, value)).collect();
    values.sort_unstable();
    Expr::total_call(Function::Rank(values.into()), LogicalType::OtherWord, vec![result])
}

/// `GROUPING()` has a bit for each argument, which is set if the row's grouping set leaves that key out.
fn grouping_call(arguments: &[usize], sets: &[Vec<usize>], set_index: &Expr) -> Expr {
    let integer = |word| Expr::constant(Scalar::Word(word), LogicalType::Int32);
    if sets.is_empty() {
        return integer(0);
    }
    let mut args = Vec::new();
    for (set, index) in sets.iter().zip(0..) {
        args.push(Expr::compare(Comparison::Equal, Collation::Bytewise, set_index.clone(), integer(index)));
        args.push(integer(arguments.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key)))));
    }
    args.push(integer(0));
    Expr { ty: LogicalType::Int32, op: Operator::Case, args }
}
