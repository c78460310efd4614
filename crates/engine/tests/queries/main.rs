//! Whole plans against a naive interpreter, and the scheduler's promises.

mod joins;
mod naive;
mod random;
mod table;

use std::panic::{AssertUnwindSafe, catch_unwind};

use pgcolumnar_engine::expr::{Comparison, Expr, Function, HostCall, Operator};
use pgcolumnar_engine::vector::{LogicalType, Scalar};
use pgcolumnar_engine::{Aggregate, AggregateFunction, Options, Plan, Statistics};

use self::random::*;
use self::table::{DIVISION_BY_ZERO, Row, Table, TestHost};

const AMPLE_BYTES: usize = 1 << 30;

fn check(
    plan: &Plan,
    is_ordered: bool,
    table: &Table,
    host: TestHost<'_>,
    options: Options,
    label: &str,
) -> Statistics {
    check_against(naive::run(plan, &table.rows), plan, is_ordered, host, options, label)
}

fn check_against(
    mut expected: Vec<Row>,
    plan: &Plan,
    is_ordered: bool,
    mut host: TestHost<'_>,
    options: Options,
    label: &str,
) -> Statistics {
    let (mut rows, statistics) = host.run(plan, options).unwrap();
    let types = plan.column_types();
    if !is_ordered {
        for rows in [&mut rows, &mut expected] {
            rows.sort_by(|left, right| naive::order_rows(&types, left, right));
        }
    }
    let difference = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
    assert!(
        rows == expected,
        "{label}: {} rows for {}, first {difference:?}\n{plan:?}",
        rows.len(),
        expected.len()
    );
    statistics
}

/// Set it to try other plans than the usual ones.
fn first_seed() -> u64 {
    std::env::var("FIRST_SEED").map_or(0, |seed| seed.parse().unwrap())
}

fn check_random_plans(table: &Table, seeds: std::ops::Range<u64>) {
    for seed in seeds.map(|seed| first_seed() + seed) {
        let mut generator = Generator { dice: Dice(seed), table };
        let ((plan, is_ordered), dice) = (generator.plan(), &mut generator.dice);
        let options = dice.options();
        let host = TestHost::new(table, dice.below(3), if dice.one_in(3) { 1 << 20 } else { AMPLE_BYTES });
        check(&plan, is_ordered, table, host, options, &format!("seed {seed}"));
    }
}

#[test]
fn random_plans_over_a_small_table() {
    check_random_plans(&table(5_300, (2_500, 1_000), |row| row % 97 == 0), 0..400);
}

#[test]
fn random_plans_over_a_large_table() {
    let is_hidden = |row: usize| (30_000..41_000).contains(&row) || row > 70_000 && row.is_multiple_of(3);
    check_random_plans(&table(104_000, (20_000, 4_100), is_hidden), 1000..1050);
}

fn plain_table() -> Table {
    table(120_000, (20_000, 2_000), |_| false)
}

fn count() -> Aggregate {
    Aggregate::new(AggregateFunction::Count, None)
}

#[test]
fn statistics_spare_the_reading() {
    let table = plain_table();
    let run = |plan: Plan| {
        check(&plan, true, &table, TestHost::new(&table, 0, AMPLE_BYTES), Options::default(), "").scans[0]
            .clone()
    };
    let sum = || vec![count(), Aggregate::new(AggregateFunction::Sum, Some(column(PRICE)))];

    let whole = run(group_by(scan(vec![]), vec![], sum()));
    assert_eq!((whole.groups_from_metadata, whole.groups_read), (60, 0));

    let range =
        run(group_by(scan(vec![compare(column(ID), Comparison::Less, integer(5_000))]), vec![], sum()));
    assert_eq!((range.groups_from_metadata, range.groups_read, range.groups_skipped_by_bounds), (2, 1, 57));

    let visitor = Expr::constant(table.rows[50_000][VISITOR].clone(), LogicalType::Int64);
    let point = run(scan(vec![compare(column(VISITOR), Comparison::Equal, visitor)]));
    assert!(point.groups_skipped_by_bloom > 45, "{point:?}");

    let absent = Expr::constant(Scalar::Bytes(b"https://example.org/2/x"[..].into()), LogicalType::Text);
    let text = run(scan(vec![compare(column(PAGE), Comparison::Equal, absent)]));
    assert_eq!((text.groups_skipped_by_dictionary, text.groups_read), (60, 0));

    let order = vec![sort_key(column(ID), true, true)];
    let latest = run(Plan::TopN { input: Box::new(scan(vec![])), order, offset: 0, count: 3 });
    assert_eq!(latest.groups_skipped_by_threshold, 50);
}

#[test]
fn groups_spill_under_a_small_budget() {
    let table = plain_table();
    let aggregates = vec![count(), Aggregate::new(AggregateFunction::Max, Some(column(PAGE)))];
    let plan = group_by(scan(vec![]), vec![column(7), column(SMALL)], aggregates);
    let statistics = check(&plan, false, &table, TestHost::new(&table, 2, 1 << 20), Options::default(), "");
    assert!(statistics.bytes_spilled > 2 << 20 && statistics.helper_count == 2, "{statistics:?}");
    assert_eq!(statistics.group_counts, [120_000]);
}

#[test]
fn tiny_work_starts_no_helper() {
    let table = table(6_000, (1_000, 1_000), |_| false);
    let plan = group_by(scan(vec![]), vec![column(PAGE)], vec![count()]);
    assert_eq!(
        check(&plan, false, &table, TestHost::new(&table, 8, AMPLE_BYTES), Options::default(), "")
            .helper_count,
        0
    );
}

#[test]
fn errors_are_raised_for_exactly_the_rows_that_count() {
    let table = plain_table();
    let quotient = call(Function::Divide, integer(1), call(Function::Add, column(ID), integer(-100_500)));
    let fails_late = || scan(vec![compare(quotient.clone(), Comparison::LessOrEqual, integer(0))]);
    let outcome = |plan: Plan| {
        let run = || TestHost::new(&table, 2, AMPLE_BYTES).run(&plan, Options::default()).unwrap().0.len();
        catch_unwind(AssertUnwindSafe(run)).map_err(|panic| *panic.downcast::<&str>().unwrap())
    };
    let limit = |count| Plan::Limit { input: Box::new(fails_late()), offset: 0, count: Some(count) };
    assert_eq!(outcome(limit(100_500)), Ok(100_500));
    assert_eq!(outcome(limit(100_501)), Err(DIVISION_BY_ZERO));
    assert_eq!(outcome(group_by(fails_late(), vec![], vec![count()])), Err(DIVISION_BY_ZERO));

    let order = vec![sort_key(column(ID), false, false)];
    assert_eq!(
        outcome(Plan::TopN { input: Box::new(fails_late()), order, offset: 0, count: 1 }),
        Err(DIVISION_BY_ZERO)
    );
    assert_eq!(
        outcome(group_by(scan(vec![]), vec![column(ID), quotient.clone()], vec![])),
        Err(DIVISION_BY_ZERO)
    );
}

#[test]
fn helpers_reach_the_host() {
    let table = plain_table();
    let op = Operator::Host { call: HostCall(0), volatile: false };
    let key = Expr { ty: LogicalType::Int32, op, args: vec![column(ID), integer(1000)] };
    let plan = group_by(
        scan(vec![compare(column(SMALL), Comparison::NotEqual, integer(0))]),
        vec![key],
        vec![count()],
    );
    assert!(
        check(&plan, false, &table, TestHost::new(&table, 2, AMPLE_BYTES), Options::default(), "")
            .helper_count
            > 0
    );
}

#[test]
fn an_interrupt_unwinds_at_any_point() {
    let table = plain_table();
    let plan = group_by(scan(vec![]), vec![column(ID), column(PAGE)], vec![count()]);
    for checks_left in (0..45).step_by(3) {
        let mut host = TestHost::new(&table, 2, AMPLE_BYTES);
        host.checks_left = checks_left;
        assert!(catch_unwind(AssertUnwindSafe(|| host.run(&plan, Options::default()))).is_err());
    }
}

#[test]
fn a_limit_without_an_order_gives_whole_groups_and_stops_early() {
    let table = plain_table();
    let key_lists = [vec![SMALL, VISITOR], vec![2, PAGE], vec![5], vec![11]];
    for (keys, aggregates) in key_lists.iter().flat_map(|keys| [(keys, vec![count()]), (keys, vec![])]) {
        let groups = group_by(scan(vec![]), keys.iter().map(|&key| column(key)).collect(), aggregates);
        let all = naive::run(&groups, &table.rows);
        let plan = Plan::Limit { input: Box::new(groups), offset: 1, count: Some(5) };
        let (rows, statistics) =
            TestHost::new(&table, 0, AMPLE_BYTES).run(&plan, Options::default()).unwrap();
        assert_eq!(rows.len(), 5);
        assert!(
            rows.iter().enumerate().all(|(index, row)| all.contains(row) && !rows[..index].contains(row))
        );
        assert!(statistics.scans[0].rows_out < 80_000, "{keys:?} {statistics:?}");
    }
}

#[test]
fn small_groups_are_not_merged_for_a_top_n_by_count() {
    let table = plain_table();
    let groups = group_by(scan(vec![]), vec![column(VISITOR), column(5)], vec![count()]);
    let (size, types) = (Expr::column(2, LogicalType::Int64), groups.column_types());
    let order = [2, 0, 1].map(|index| sort_key(Expr::column(index, types[index]), true, true)).into();
    let conditions = vec![compare(size, Comparison::Greater, integer(4))];
    let input = Box::new(groups);
    for plan in
        [Plan::TopN { input: input.clone(), order, offset: 0, count: 20 }, Plan::Filter { input, conditions }]
    {
        let statistics =
            check(&plan, false, &table, TestHost::new(&table, 1, AMPLE_BYTES), Options::default(), "");
        assert!(statistics.group_counts[0] < 50_000, "{statistics:?}");
    }
}

#[test]
fn statistics_are_corrected_for_a_few_hidden_rows() {
    use AggregateFunction::*;
    // Both hide the least and the greatest id of some groups.
    for (group_row_count, step) in [(2_048, 89), (1_500, 50)] {
        let table = table(30_000, (10_000, group_row_count), |row| row % step == 0 || row == 29_999);
        for index in [ID, SMALL, 2, 4, PRICE, 9, 10, 11] {
            for functions in [&[Count][..], &[Sum, Count], &[Min, Max]] {
                let aggregates =
                    functions.iter().map(|&function| Aggregate::new(function, Some(column(index))));
                let plan = group_by(scan(vec![]), vec![], aggregates.collect());
                check(&plan, true, &table, TestHost::new(&table, 0, AMPLE_BYTES), Options::default(), "");
            }
        }
    }
}
