//! Rewrites a plan into one that does less, and into the form that the operators take.

use crate::expr::{Expr, Function, Key, Operator, Restore};
use crate::plan::{Aggregate, AggregateFunction, Aggregation, Join, JoinKey, Plan, SortKey};
use crate::vector::{LogicalType, Scalar};

pub fn rewrite(plan: Plan) -> Plan {
    match plan {
        Plan::Scan(mut scan) => {
            let conditions = std::mem::take(&mut scan.conditions);
            filter(Plan::Scan(scan), conditions)
        }
        Plan::Filter { input, conditions } => filter(rewrite(*input), conditions),
        Plan::Project { input, expressions } => project(rewrite(*input), expressions),
        Plan::Aggregate(aggregation) => aggregate(aggregation),
        Plan::Join(plan) => join(plan),
        Plan::TopN { input, order, offset, count } => top_n(rewrite(*input), order, offset, count),
        Plan::Contenders { input, keys, order, count } => {
            Plan::Contenders { input: Box::new(rewrite(*input)), keys, order, count }
        }
        Plan::Limit { input, offset, count } => limit(rewrite(*input), offset, count),
        Plan::Union(inputs) => Plan::Union(inputs.into_iter().map(rewrite).collect()),
    }
}

fn inline(expression: &Expr, columns: &[Expr]) -> Expr {
    expression.substitute(&mut |column, _| columns[column].clone())
}

/// Whether a projection may be evaluated for other rows than it was meant for, or more than once.
fn is_movable(expressions: &[Expr]) -> bool {
    !expressions.iter().any(Expr::can_fail)
}

fn split_conjunction(condition: Expr, into: &mut Vec<Expr>) {
    // After a NULL, AND goes on to evaluate its other arguments, while a list of conditions does not.
    if condition.op == Operator::And && !condition.can_fail() {
        condition.args.into_iter().for_each(|argument| split_conjunction(argument, into));
    } else {
        into.push(condition);
    }
}

fn filter(input: Plan, conditions: Vec<Expr>) -> Plan {
    match input {
        input if conditions.is_empty() => input,
        Plan::Scan(mut scan) => {
            conditions.into_iter().for_each(|condition| split_conjunction(condition, &mut scan.conditions));
            Plan::Scan(scan)
        }
        Plan::Filter { input, conditions: earlier } => {
            Plan::Filter { input, conditions: [earlier, conditions].concat() }
        }
        Plan::Project { input, expressions } if is_movable(&expressions) => {
            let conditions = conditions.iter().map(|condition| inline(condition, &expressions)).collect();
            Plan::Project { input: Box::new(filter(*input, conditions)), expressions }
        }
        input => Plan::Filter { input: Box::new(input), conditions },
    }
}

fn project(input: Plan, expressions: Vec<Expr>) -> Plan {
    let is_identity =
        expressions.iter().enumerate().all(|(index, expression)| expression.as_column() == Some(index));
    match input {
        input if is_identity && expressions.len() == input.column_types().len() => input,
        Plan::Project { input, expressions: inner } if is_movable(&inner) => {
            project(*input, expressions.iter().map(|expression| inline(expression, &inner)).collect())
        }
        input => Plan::Project { input: Box::new(input), expressions },
    }
}

fn limit(input: Plan, offset: u64, count: Option<u64>) -> Plan {
    match input {
        Plan::Project { input, expressions } if is_movable(&expressions) => {
            project(limit(*input, offset, count), expressions)
        }
        input => Plan::Limit { input: Box::new(input), offset, count },
    }
}

/// Computes a projection for the final rows only.
fn top_n(input: Plan, mut order: Vec<SortKey>, offset: u64, count: u64) -> Plan {
    match input {
        input if order.is_empty() => limit(input, offset, Some(count)),
        Plan::Project { input, expressions } if is_movable(&expressions) => {
            order.iter_mut().for_each(|key| key.expression = inline(&key.expression, &expressions));
            project(top_n(*input, order, offset, count), expressions)
        }
        input => Plan::TopN { input: Box::new(input), order, offset, count },
    }
}

/// Gives a join whose keys are columns with bitwise equality, under a projection of the original columns.
fn join(join: Join) -> Plan {
    let (probe_keys, build_keys) = join.keys.into_iter().map(comparable_keys).unzip();
    let (probe, mut outputs, probe_keys) = with_key_columns(rewrite(*join.probe), probe_keys);
    let (build, build_outputs, build_keys) = with_key_columns(rewrite(*join.build), build_keys);
    let probe_width = probe.column_types().len();
    let shift = |output: &Expr| output.substitute(&mut |column, ty| Expr::column(probe_width + column, ty));
    outputs.extend(build_outputs.iter().map(shift));
    let mut conditions = Vec::new();
    join.conditions
        .iter()
        .for_each(|condition| split_conjunction(inline(condition, &outputs), &mut conditions));
    let keys =
        probe_keys.into_iter().zip(build_keys).map(|(probe, build)| JoinKey { probe, build }).collect();
    let (probe, build) = (Box::new(probe), Box::new(build));
    project(Plan::Join(Join { probe, build, keys, conditions, ..join }), outputs)
}

fn comparable_keys(JoinKey { probe, build }: JoinKey) -> (Expr, Expr) {
    let has_two_modifiers = probe.ty != build.ty && !probe.ty.is_integer();
    let key = |key: Expr| match has_two_modifiers {
        true => Expr { ty: key.ty.unconstrained(), op: Operator::Coalesce, args: vec![key] }.key().expr,
        false => key.key().expr,
    };
    (key(probe), key(build))
}

/// An input that has a column for each key, then its original columns and the keys in terms of that input.
fn with_key_columns(input: Plan, keys: Vec<Expr>) -> (Plan, Vec<Expr>, Vec<Expr>) {
    let columns_of = |plan: &Plan| -> Vec<Expr> {
        plan.column_types().into_iter().enumerate().map(|(index, ty)| Expr::column(index, ty)).collect()
    };
    // A projection that only picks columns would copy them for nothing.
    let (input, outputs) = match input {
        Plan::Project { input, expressions }
            if expressions.iter().all(|output| output.as_column().is_some()) =>
        {
            (*input, expressions)
        }
        input => {
            let outputs = columns_of(&input);
            (input, outputs)
        }
    };
    let mut columns = columns_of(&input);
    let key_column = |key: &Expr| {
        let key = inline(key, &outputs);
        key.as_column().map(|_| key.clone()).unwrap_or_else(|| {
            columns.push(key.clone());
            Expr::column(columns.len() - 1, key.ty)
        })
    };
    let keys = keys.iter().map(key_column).collect();
    (project(input, columns), outputs, keys)
}

/// Gives an aggregation whose keys have bitwise equality and whose aggregates have no FILTER, under a
/// projection that restores the original columns.
fn aggregate(aggregation: Aggregation) -> Plan {
    let Aggregation { input, mut keys, aggregates, grouping_sets } = aggregation;
    let mut aggregates: Vec<Aggregate> = aggregates.into_iter().map(without_filter).collect();
    let arguments = aggregates.iter_mut().flat_map(|aggregate| &mut aggregate.argument);
    let input = absorb_projection(rewrite(*input), keys.iter_mut().chain(arguments).collect());

    let is_derived = if grouping_sets.is_some() { vec![false; keys.len()] } else { derived_keys(&keys) };
    let kept_keys =
        || keys.iter().zip(&is_derived).filter(|(_, is_derived)| !**is_derived).map(|(key, _)| key);
    let mut lowered =
        Lowered { keys: kept_keys().map(|key| key.key().expr).collect(), aggregates: Vec::new() };
    let mut restored: Vec<Expr> =
        kept_keys().enumerate().map(|(index, key)| lowered.restore(index, key)).collect();
    let results: Vec<Expr> = aggregates.into_iter().map(|aggregate| lowered.result(aggregate)).collect();

    let set_index = Expr::column(lowered.keys.len() + lowered.aggregates.len(), LogicalType::Int32);
    if let Some(sets) = &grouping_sets {
        for (key, value) in restored.iter_mut().enumerate().filter(|(key, value)| value.columns() != [*key]) {
            let holders =
                (0..).zip(sets).filter(|(_, set)| set.contains(&key)).map(|(index, _)| Scalar::Word(index));
            *value = only_when(
                Expr::boolean(Operator::In(holders.collect()), vec![set_index.clone()]),
                value.clone(),
            );
        }
    }
    let kept: Vec<(&Expr, Expr)> = kept_keys().zip(restored).collect();
    let mut kept_values = kept.iter().map(|(_, value)| value.clone());
    let keys = keys.iter().zip(&is_derived).map(|(key, &is_derived)| {
        if is_derived { in_terms_of(key, &kept) } else { kept_values.next() }
            .expect("each key is kept or derived")
    });
    let expressions = keys.chain(results).chain(grouping_sets.is_some().then_some(set_index)).collect();
    let Lowered { keys, aggregates } = lowered;
    project(
        Plan::Aggregate(Aggregation { input: Box::new(input), keys, aggregates, grouping_sets }),
        expressions,
    )
}

fn only_when(condition: Expr, value: Expr) -> Expr {
    let null = Expr::constant(Scalar::Null, value.ty);
    Expr { ty: value.ty, op: Operator::Case, args: vec![condition, value, null] }
}

/// Every aggregate ignores NULL, so a row that is filtered out can pass as one.
fn without_filter(mut aggregate: Aggregate) -> Aggregate {
    if let Some(condition) = aggregate.filter.take() {
        let argument =
            aggregate.argument.take().unwrap_or(Expr::constant(Scalar::Word(1), LogicalType::Bool));
        aggregate.argument = Some(only_when(condition, argument));
    }
    aggregate.is_distinct &= !matches!(aggregate.function, AggregateFunction::Min | AggregateFunction::Max);
    aggregate
}

/// Lets an aggregation see through a projection below it. Conversely, moves volatile expressions into one, as
/// an aggregation may evaluate an expression twice.
fn absorb_projection(input: Plan, expressions: Vec<&mut Expr>) -> Plan {
    if expressions.iter().any(|expression| expression.is_volatile()) {
        let take = |(index, expression): (usize, &mut Expr)| {
            let column = Expr::column(index, expression.ty);
            std::mem::replace(expression, column)
        };
        return project(input, expressions.into_iter().enumerate().map(take).collect());
    }
    match input {
        Plan::Project { input, expressions: inner } if !inner.iter().any(Expr::is_volatile) => {
            expressions.into_iter().for_each(|expression| *expression = inline(expression, &inner));
            *input
        }
        input => input,
    }
}

/// Which keys are functions of others, and so can be computed once for each group. Every value is still
/// seen, so no error is lost.
fn derived_keys(keys: &[Expr]) -> Vec<bool> {
    let mut is_derived = vec![false; keys.len()];
    for index in (0..keys.len()).rev() {
        let others = (0..keys.len()).filter(|&other| other != index && !is_derived[other]);
        let has_others = others.clone().next().is_some();
        // Values that are equal but not identical, such as 1.0 and 1.00, may give different results.
        let exact = others.map(|other| &keys[other]).filter(|key| key.ty.has_bitwise_equality());
        let known: Vec<_> = exact.map(|key| (key, key.clone())).collect();
        is_derived[index] = has_others && in_terms_of(&keys[index], &known).is_some();
    }
    is_derived
}

/// The expression with known parts replaced, if no column is left outside them.
fn in_terms_of(expression: &Expr, known: &[(&Expr, Expr)]) -> Option<Expr> {
    if let Some((_, replacement)) = known.iter().find(|(part, _)| *part == expression) {
        return Some(replacement.clone());
    }
    let args = expression.args.iter().map(|argument| in_terms_of(argument, known)).collect::<Option<_>>()?;
    expression.as_column().is_none().then(|| Expr { ty: expression.ty, op: expression.op.clone(), args })
}

struct Lowered {
    keys: Vec<Expr>,
    aggregates: Vec<Aggregate>,
}

impl Lowered {
    /// The column that holds an aggregate.
    fn column(&mut self, aggregate: Aggregate) -> Expr {
        let ty = aggregate.result_type();
        let index = self.aggregates.iter().position(|other| *other == aggregate).unwrap_or_else(|| {
            self.aggregates.push(aggregate);
            self.aggregates.len() - 1
        });
        Expr::column(self.keys.len() + index, ty)
    }

    fn restore(&mut self, index: usize, original: &Expr) -> Expr {
        let key = Expr::column(index, self.keys[index].ty);
        match original.key().restore {
            Restore::Same => key,
            Restore::By(restore) => inline(&restore, &[key]),
            Restore::AnyValue => {
                self.column(Aggregate::new(AggregateFunction::AnyValue, Some(original.clone())))
            }
        }
    }

    fn result(&mut self, aggregate: Aggregate) -> Expr {
        match &aggregate.argument {
            Some(argument) if aggregate.function == AggregateFunction::Sum && !aggregate.is_distinct => {
                self.sum(argument)
            }
            Some(argument)
                if let (
                    AggregateFunction::Percentile { .. },
                    Key { expr, restore: Restore::By(restore) },
                ) = (aggregate.function, argument.key()) =>
            {
                inline(&restore, &[self.column(Aggregate { argument: Some(expr), ..aggregate })])
            }
            _ => self.column(aggregate),
        }
    }

    /// Takes constant terms and widening casts out of a sum of small integers, where no row can overflow.
    fn sum(&mut self, argument: &Expr) -> Expr {
        let is_small = |expression: &Expr| matches!(expression.ty, LogicalType::Int16 | LogicalType::Int32);
        let call = |function, args| Expr::total_call(function, LogicalType::Int64, args);
        if let Operator::Call(function, _) = &argument.op
            && is_small(argument)
            && argument.args.iter().all(is_small)
            && !argument.can_fail()
        {
            match (function, &argument.args[..]) {
                (Function::Cast, [term]) => return self.sum(term),
                (Function::Add | Function::Subtract, [term, offset]) | (Function::Add, [offset, term])
                    if let Some(offset) = offset.as_word() =>
                {
                    let is_cast = matches!(term.op, Operator::Call(Function::Cast, _));
                    let counted = if is_cast { &term.args[0] } else { term };
                    let count = self.column(Aggregate::new(AggregateFunction::Count, Some(counted.clone())));
                    let offsets = call(
                        Function::Multiply,
                        vec![count, Expr::constant(Scalar::Word(offset), LogicalType::Int64)],
                    );
                    return call(function.clone(), vec![self.sum(term), offsets]);
                }
                _ => {}
            }
        }
        self.column(Aggregate::new(AggregateFunction::Sum, Some(argument.clone())))
    }
}
