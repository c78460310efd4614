//! Runs plans a row at a time, in the most obvious way.

use std::cmp::Ordering;

use pgcolumnar_engine::expr::{Expr, Function, Operator};
use pgcolumnar_engine::vector::{Collation, LogicalType, Scalar, compare};
use pgcolumnar_engine::{Aggregate, AggregateFunction, Aggregation, Join, JoinKind, Plan, Side};
use pgcolumnar_format::numeric;

use crate::table::Row;

pub fn decimal(digits: i128, scale: u16) -> Scalar {
    let mut payload = Vec::new();
    numeric::write(digits, scale, &mut payload);
    Scalar::Bytes(payload.into())
}

fn order(ty: LogicalType, left: &Scalar, right: &Scalar) -> Ordering {
    compare(ty, &Collation::Bytewise, left.as_value(), right.as_value())
}

pub fn order_rows(types: &[LogicalType], left: &[Scalar], right: &[Scalar]) -> Ordering {
    let mut orderings =
        types.iter().zip(left.iter().zip(right)).map(|(&ty, (left, right))| order(ty, left, right));
    orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

fn evaluate(expression: &Expr, row: &[Scalar]) -> Scalar {
    let truth = |holds: bool| Scalar::Word(holds.into());
    let args: Vec<Scalar> = expression.args.iter().map(|argument| evaluate(argument, row)).collect();
    match (&expression.op, &args[..]) {
        (Operator::Column(column), _) => row[*column].clone(),
        (Operator::Constant(value), _) => value.clone(),
        (Operator::IsNull, [value]) => truth(*value == Scalar::Null),
        (Operator::And, _) if args.contains(&truth(false)) => truth(false),
        (Operator::Or, _) if args.contains(&truth(true)) => truth(true),
        _ if args.contains(&Scalar::Null) => Scalar::Null,
        (Operator::And | Operator::Or, _) => truth(expression.op == Operator::And),
        (Operator::Not, [value]) => truth(*value == truth(false)),
        (Operator::Compare(comparison, _), [left, right]) => {
            truth(comparison.holds(order(expression.args[0].ty, left, right)))
        }
        (Operator::In(values), [value]) => {
            truth(values.iter().any(|other| order(expression.args[0].ty, value, other).is_eq()))
        }
        (Operator::Like(pattern), [Scalar::Bytes(text)]) => truth(pattern.matches(text)),
        (Operator::Call(Function::Add, _), [Scalar::Word(left), Scalar::Word(right)]) => {
            Scalar::Word(left + right)
        }
        (_, [Scalar::Word(left), Scalar::Word(right)]) => Scalar::Word(left / right),
        _ => unreachable!("the tests use no other expression"),
    }
}

fn holds(condition: &Expr, row: &[Scalar]) -> bool {
    evaluate(condition, row) == Scalar::Word(1)
}

pub fn run(plan: &Plan, table: &[Row]) -> Vec<Row> {
    let filter = |rows: &[Row], conditions: &[Expr]| {
        rows.iter().filter(|row| conditions.iter().all(|condition| holds(condition, row))).cloned().collect()
    };
    let window = |rows: Vec<Row>, offset: u64, count: u64| {
        rows.into_iter().skip(offset as usize).take(count as usize).collect()
    };
    match plan {
        Plan::Scan(scan) => filter(table, &scan.conditions),
        Plan::Filter { input, conditions } => filter(&run(input, table), conditions),
        Plan::Project { input, expressions } => {
            let project =
                |row: &Row| expressions.iter().map(|expression| evaluate(expression, row)).collect();
            run(input, table).iter().map(project).collect()
        }
        Plan::Contenders { .. } => unreachable!("which rows pass is open, so the server tests cover it"),
        Plan::Aggregate(aggregation) => group(aggregation, &run(&aggregation.input, table)),
        Plan::TopN { input, order: keys, offset, count } => {
            let mut rows = run(input, table);
            rows.sort_by(|left, right| {
                let mut orderings = keys.iter().map(|key| {
                    match (evaluate(&key.expression, left), evaluate(&key.expression, right)) {
                        (Scalar::Null, Scalar::Null) => Ordering::Equal,
                        (Scalar::Null, _) => false.cmp(&key.nulls_first).then(Ordering::Greater),
                        (_, Scalar::Null) => key.nulls_first.cmp(&false).then(Ordering::Less),
                        (left, right) if key.is_descending => order(key.expression.ty, &right, &left),
                        (left, right) => order(key.expression.ty, &left, &right),
                    }
                });
                orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
            });
            window(rows, *offset, *count)
        }
        Plan::Limit { input, offset, count } => window(run(input, table), *offset, count.unwrap_or(u64::MAX)),
        Plan::Join(plan) => join(plan, &run(&plan.probe, table), &run(&plan.build, table)),
        Plan::Union(inputs) => inputs.iter().flat_map(|input| run(input, table)).collect(),
    }
}

/// What [`run`] unwinds with rather than take long.
pub struct TooManyPairs;

fn join(join: &Join, probe: &[Row], build: &[Row]) -> Vec<Row> {
    let types: Vec<LogicalType> = join.keys.iter().map(|key| key.probe.ty).collect();
    let keys = |rows: &[Row], side: Side| -> Vec<Row> {
        let keys =
            || join.keys.iter().map(move |key| if side == Side::Probe { &key.probe } else { &key.build });
        rows.iter().map(|row| keys().map(|key| evaluate(key, row)).collect()).collect()
    };
    let keys = [keys(probe, Side::Probe), keys(build, Side::Build)];
    let mut sorted: Vec<(usize, &Row)> = keys[1].iter().enumerate().collect();
    sorted.sort_by(|left, right| order_rows(&types, left.1, right.1));
    let (mut matched, mut result) = ([vec![false; probe.len()], vec![false; build.len()]], Vec::new());
    let mut pair_count = 0;
    for (left, key) in keys[0].iter().enumerate().filter(|(_, key)| !key.contains(&Scalar::Null)) {
        let first = sorted.partition_point(|other| order_rows(&types, other.1, key).is_lt());
        for &(right, _) in sorted[first..].iter().take_while(|other| order_rows(&types, other.1, key).is_eq())
        {
            pair_count += 1;
            if pair_count > 20_000 + probe.len() + build.len() {
                std::panic::resume_unwind(Box::new(TooManyPairs));
            }
            let pair = [&probe[left][..], &build[right]].concat();
            if join.conditions.iter().all(|condition| holds(condition, &pair)) {
                (matched[0][left], matched[1][right]) = (true, true);
                result.push(pair);
            }
        }
    }
    if !matches!(join.kind, JoinKind::Inner | JoinKind::Outer(_) | JoinKind::Full) {
        result.clear();
    }
    let nulls = [&join.probe, &join.build].map(|input| vec![Scalar::Null; input.column_types().len()]);
    for (index, (side, rows)) in [(Side::Probe, probe), (Side::Build, build)].into_iter().enumerate() {
        let (others, null) = (&keys[1 - index], vec![Scalar::Null]);
        let others_have_null = others.contains(&null);
        for ((row, key), &is_matched) in rows.iter().zip(&keys[index]).zip(&matched[index]) {
            let is_kept = match join.kind {
                JoinKind::Inner => false,
                JoinKind::Full => !is_matched,
                JoinKind::Outer(kept) | JoinKind::Anti(kept) => kept == side && !is_matched,
                JoinKind::Semi(kept) => kept == side && is_matched,
                JoinKind::NotIn(kept) => {
                    kept == side && (others.is_empty() || !is_matched && *key != null && !others_have_null)
                }
            };
            let mut parts = [&nulls[0][..], &nulls[1]];
            parts[index] = row;
            result.extend(is_kept.then(|| parts.concat()));
        }
    }
    result
}

fn group(aggregation: &Aggregation, rows: &[Row]) -> Vec<Row> {
    let Aggregation { keys, aggregates, grouping_sets, .. } = aggregation;
    let (types, mut result) = (aggregation.column_types(), Vec::new());
    for (index, set) in grouping_sets.clone().unwrap_or(vec![(0..keys.len()).collect()]).iter().enumerate() {
        let key = |row: &Row| -> Row {
            (0..keys.len())
                .map(|key| if set.contains(&key) { evaluate(&keys[key], row) } else { Scalar::Null })
                .collect()
        };
        let mut keyed: Vec<(Row, &Row)> = rows.iter().map(|row| (key(row), row)).collect();
        keyed.sort_by(|left, right| order_rows(&types, &left.0, &right.0));
        let mut groups: Vec<_> =
            keyed.chunk_by(|left, right| order_rows(&types, &left.0, &right.0).is_eq()).collect();
        if set.is_empty() && groups.is_empty() {
            groups.push(&[]);
        }
        for members in groups {
            let mut row = members.first().map_or(vec![Scalar::Null; keys.len()], |first| first.0.clone());
            row.extend(
                aggregates.iter().map(|function| aggregate(function, members.iter().map(|member| member.1))),
            );
            row.extend(grouping_sets.as_ref().map(|_| Scalar::Word(index as i64)));
            result.push(row);
        }
    }
    result
}

fn aggregate<'a>(aggregate: &Aggregate, rows: impl Iterator<Item = &'a Row>) -> Scalar {
    let rows = rows.filter(|row| aggregate.filter.as_ref().is_none_or(|filter| holds(filter, row)));
    let Some(argument) = &aggregate.argument else { return Scalar::Word(rows.count() as i64) };
    let mut values: Vec<Scalar> =
        rows.map(|row| evaluate(argument, row)).filter(|value| *value != Scalar::Null).collect();
    values.sort_by(|left, right| order(argument.ty, left, right));
    if aggregate.is_distinct {
        values.dedup_by(|left, right| order(argument.ty, left, right).is_eq());
    }
    let words = || values.iter().map(|value| if let Scalar::Word(word) = value { *word } else { 0 });
    match (aggregate.function, argument.ty) {
        (AggregateFunction::Count, _) => Scalar::Word(values.len() as i64),
        _ if values.is_empty() => Scalar::Null,
        (AggregateFunction::Min, _) => values[0].clone(),
        (AggregateFunction::Max, _) => values[values.len() - 1].clone(),
        (AggregateFunction::Sum, LogicalType::Int16 | LogicalType::Int32) => Scalar::Word(words().sum()),
        (AggregateFunction::Sum, LogicalType::Int64) => decimal(words().map(i128::from).sum(), 0),
        (AggregateFunction::Sum, LogicalType::Float64) => {
            Scalar::Word(words().map(|word| f64::from_bits(word as u64)).sum::<f64>().to_bits() as i64)
        }
        (AggregateFunction::Sum, _) => {
            let parse = |value: &Scalar| {
                if let Scalar::Bytes(payload) = value { numeric::parse(payload) } else { None }
            };
            let parts: Vec<_> = values.iter().filter_map(parse).collect();
            let scale = parts.iter().map(|part| part.1).max().unwrap();
            decimal(parts.iter().map(|(digits, own)| digits * 10i128.pow((scale - own).into())).sum(), scale)
        }
        _ => unreachable!("the other aggregates are compared with PostgreSQL's in the SQL tests"),
    }
}
