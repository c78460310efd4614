//! Joins against the naive interpreter.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pgcolumnar_engine::expr::{Comparison, Expr, Function};
use pgcolumnar_engine::vector::{LogicalType, Scalar};
use pgcolumnar_engine::{Join, JoinKey, JoinKind, Options, Plan, Query, Scan, Side};

use crate::random::*;
use crate::table::{DIVISION_BY_ZERO, Table, TestHost};
use crate::{AMPLE_BYTES, check, count, naive, plain_table};

const KINDS: [JoinKind; 10] = [
    JoinKind::Inner,
    JoinKind::Full,
    JoinKind::Outer(Side::Probe),
    JoinKind::Outer(Side::Build),
    JoinKind::Semi(Side::Probe),
    JoinKind::Semi(Side::Build),
    JoinKind::Anti(Side::Probe),
    JoinKind::Anti(Side::Build),
    JoinKind::NotIn(Side::Probe),
    JoinKind::NotIn(Side::Build),
];

fn columns_of(plan: &Plan) -> Vec<Expr> {
    plan.column_types().into_iter().enumerate().map(|(index, ty)| Expr::column(index, ty)).collect()
}

fn pick_columns(input: Plan, columns: &[usize]) -> Plan {
    let all = columns_of(&input);
    Plan::Project {
        input: Box::new(input),
        expressions: columns.iter().map(|&index| all[index].clone()).collect(),
    }
}

fn join(
    id: usize,
    kind: JoinKind,
    [probe, build]: [Plan; 2],
    keys: &[(usize, usize)],
    conditions: Vec<Expr>,
) -> Plan {
    let (left, right) = (columns_of(&probe), columns_of(&build));
    let keys = keys
        .iter()
        .map(|&(probe, build)| JoinKey { probe: left[probe].clone(), build: right[build].clone() });
    Plan::Join(Join {
        id,
        kind,
        keys: keys.collect(),
        probe: Box::new(probe),
        build: Box::new(build),
        conditions,
    })
}

fn first_rows(id: usize, row_count: i64) -> Plan {
    numbered_scan(id, vec![compare(column(ID), Comparison::Less, integer(row_count))])
}

struct JoinGenerator<'a> {
    base: Generator<'a>,
    next_id: usize,
}

impl JoinGenerator<'_> {
    /// Has the columns `keys` of the table first, so that two inputs have keys in common.
    fn input(&mut self, keys: &[usize], depth: usize) -> Plan {
        self.next_id += 1;
        let (id, dice) = (self.next_id, &mut self.base.dice);
        let columns = [keys, &[dice.below(12), dice.below(12), SMALL]].concat();
        match dice.below(if depth == 0 { 5 } else { 10 }) {
            0 => pick_columns(first_rows(id, dice.pick(&[0, 1, 12, 300, 3000])), &columns),
            1..=4 => {
                let conditions = (0..dice.below(3)).map(|_| self.base.condition(1)).collect();
                pick_columns(numbered_scan(id, conditions), &columns)
            }
            5 => {
                let input = self.input(keys, depth - 1);
                let keys = columns_of(&input)[..keys.len()].to_vec();
                group_by(input, keys, vec![count()])
            }
            6 => {
                let keys: Vec<usize> = (0..keys.len()).collect();
                let inputs = [(); 2].map(|()| self.input(&columns[..keys.len()], depth - 1));
                Plan::Union(inputs.map(|input| pick_columns(input, &[&keys[..], &[0]].concat())).into())
            }
            _ => {
                let (plan, probe_width) = self.join(keys, depth - 1);
                let (width, dice) = (plan.column_types().len(), &mut self.base.dice);
                let keys = (0..keys.len()).map(|key| key + dice.pick(&[0, 0, probe_width]));
                let mut columns: Vec<usize> = keys.collect();
                columns.extend([dice.below(width), dice.below(width)]);
                pick_columns(plan, &columns)
            }
        }
    }

    /// Also returns how many columns the probe side has.
    fn join(&mut self, keys: &[usize], depth: usize) -> (Plan, usize) {
        self.next_id += 1;
        let (id, dice) = (self.next_id, &mut self.base.dice);
        let kind = if dice.one_in(5) { JoinKind::Inner } else { dice.pick(&KINDS) };
        // Integers of other widths, and numerics of other scales.
        let swap = |&key: &usize| match key {
            ID if dice.one_in(3) => 2,
            SMALL if dice.one_in(3) => 11,
            PRICE if dice.one_in(3) => 9,
            key => key,
        };
        let build_keys: Vec<usize> = keys.iter().map(swap).collect();
        let build_keys = if depth == 2 { &build_keys } else { keys };
        let inputs = [self.input(keys, depth), self.input(build_keys, depth)];
        let (left, right, dice) = (columns_of(&inputs[0]), columns_of(&inputs[1]), &mut self.base.dice);
        let is_not_in = matches!(kind, JoinKind::NotIn(_));
        let key_count = if is_not_in {
            1
        } else if dice.one_in(15) {
            0
        } else {
            keys.len()
        };
        let pairs =
            left.iter().enumerate().flat_map(|left| right.iter().enumerate().map(move |right| (left, right)));
        let comparable: Vec<_> = pairs.filter(|((_, left), (_, right))| left.ty == right.ty).collect();
        let mut conditions = Vec::new();
        if !is_not_in && !comparable.is_empty() && dice.one_in(3) {
            let ((_, probe), (index, build)) = dice.pick(&comparable);
            let comparison = dice.pick(&[Comparison::NotEqual, Comparison::Less, Comparison::GreaterOrEqual]);
            conditions.push(compare(probe.clone(), comparison, Expr::column(left.len() + index, build.ty)));
        }
        let keys: Vec<_> = (0..key_count).map(|key| (key, key)).collect();
        (join(id, kind, inputs, &keys, conditions), left.len())
    }

    fn plan(&mut self) -> (Plan, bool) {
        let dice = &mut self.base.dice;
        let mut keys = vec![dice.pick(&[ID, ID, ID, 2, VISITOR, 4, 5, PAGE, 7, PRICE, 9, 10, 11])];
        keys.extend((0..dice.pick(&[0, 0, 1, 2])).map(|_| dice.pick(&[ID, SMALL, SMALL, 2, 5, 11])));
        let (plan, _) = self.join(&keys, 2);
        let (columns, dice) = (columns_of(&plan), &mut self.base.dice);
        match dice.below(5) {
            0 => (plan, false),
            1 => (pick_columns(plan, &[dice.below(columns.len())]), false),
            2 => (self.base.top_n(plan), true),
            _ => (
                group_by(plan, (0..dice.below(3)).map(|_| dice.pick(&columns)).collect(), vec![count()]),
                false,
            ),
        }
    }
}

fn check_random_joins(table: &Table, seeds: std::ops::Range<u64>, least_spilled_count: usize) {
    let (mut checked_count, mut spilled_count) = (0, 0);
    for seed in seeds.clone().map(|seed| crate::first_seed() + seed) {
        let mut generator = JoinGenerator { base: Generator { dice: Dice(seed), table }, next_id: 0 };
        let ((plan, is_ordered), dice) = (generator.plan(), &mut generator.base.dice);
        let expected = catch_unwind(AssertUnwindSafe(|| naive::run(&plan, &table.rows)));
        if let Ok(expected) = expected.inspect_err(|panic| assert!(panic.is::<naive::TooManyPairs>())) {
            let host =
                TestHost::new(table, dice.below(3), if dice.one_in(2) { 1 << 19 } else { AMPLE_BYTES });
            let label = format!("seed {seed}");
            let statistics = crate::check_against(expected, &plan, is_ordered, host, dice.options(), &label);
            checked_count += 1;
            spilled_count += usize::from(statistics.joins.iter().any(|join| join.partition_count > 0));
        }
    }
    assert!(
        checked_count * 3 > seeds.count() && spilled_count >= least_spilled_count,
        "{checked_count} {spilled_count}"
    );
}

#[test]
fn random_joins_over_a_small_table() {
    check_random_joins(&table(1_300, (500, 200), |row| row % 97 == 0), 0..500, 0);
}

#[test]
fn random_joins_over_a_large_table() {
    check_random_joins(&table(24_000, (5_000, 2_100), |row| row % 1001 == 0), 1000..1060, 1);
}

#[test]
fn every_kind_survives_one_huge_key() {
    let table = table(40_000, (10_000, 2_000), |_| false);
    let build = || pick_columns(numbered_scan(1, vec![]), &[2, ID, PAGE]);
    let probe = || pick_columns(first_rows(0, 5_000), &[ID, SMALL]);
    let is_late = compare(Expr::column(3, LogicalType::Int32), Comparison::Greater, integer(39_000));
    for (index, kind) in KINDS.into_iter().enumerate() {
        let conditions = if index < 8 && index % 3 == 0 { vec![is_late.clone()] } else { vec![] };
        let rows = join(0, kind, [probe(), build()], &[(0, 0)], conditions);
        let plan = if index % 2 == 0 { rows } else { group_by(rows, vec![], vec![count()]) };
        let host = TestHost::new(&table, 2, 1 << 19);
        let statistics = check(&plan, false, &table, host, Options::default(), &format!("{kind:?}"));
        assert!(statistics.joins[0].memory_bytes < 1 << 19 && statistics.bytes_spilled > 0, "{statistics:?}");
    }
}

#[test]
fn many_threads_make_one_table() {
    let table = plain_table();
    for keys in [[(0, 0)], [(1, 1)]] {
        let side = |id| pick_columns(numbered_scan(id, vec![]), &[ID, VISITOR, 5]);
        let probe = pick_columns(first_rows(0, 2_000), &[ID, VISITOR]);
        let plan = join(0, JoinKind::Inner, [probe, Plan::Union(vec![side(1), side(2)])], &keys, vec![]);
        check(&plan, false, &table, TestHost::new(&table, 3, AMPLE_BYTES), Options::default(), "");
    }
}

#[test]
fn keys_reach_scans_through_groupings_and_other_joins() {
    let table = plain_table();
    let groups = group_by(numbered_scan(1, vec![]), vec![column(ID)], vec![count()]);
    let lower = join(0, JoinKind::Outer(Side::Probe), [numbered_scan(0, vec![]), groups], &[(ID, 0)], vec![]);
    let plan = join(1, JoinKind::Inner, [lower, first_rows(2, 100)], &[(ID, ID)], vec![]);
    let statistics =
        check(&plan, false, &table, TestHost::new(&table, 0, AMPLE_BYTES), Options::default(), "");
    for scan in &statistics.scans[..2] {
        assert_eq!((scan.groups_skipped_by_join, scan.rows_out), (59, 100));
    }

    let plan = join(0, JoinKind::Inner, [numbered_scan(0, vec![]), first_rows(1, 0)], &[(ID, ID)], vec![]);
    let statistics =
        check(&plan, false, &table, TestHost::new(&table, 0, AMPLE_BYTES), Options::default(), "");
    assert_eq!(statistics.scans[0].rows_in, 0);
}

#[test]
fn a_group_that_a_filter_left_incomplete_raises_no_error() {
    let table = plain_table();
    // Only one group is of no use, so the filter soon switches itself off.
    let groups = group_by(numbered_scan(0, vec![]), vec![column(SMALL)], vec![count()]);
    let size = Expr::column(1, LogicalType::Int64);
    let share = call(Function::Divide, integer(1), call(Function::Divide, size, integer(16_000)));
    let probe =
        Plan::Project { expressions: vec![columns_of(&groups)[0].clone(), share], input: Box::new(groups) };
    let others = numbered_scan(1, vec![compare(column(SMALL), Comparison::NotEqual, integer(0))]);
    let plan = join(0, JoinKind::Semi(Side::Probe), [probe, others], &[(0, SMALL)], vec![]);
    let (rows, _) = TestHost::new(&table, 0, AMPLE_BYTES).run(&plan, Options::default()).unwrap();
    assert_eq!(rows.len(), 6);
}

#[test]
fn a_pulled_join_raises_no_error_past_its_limit() {
    let table = table(3_000, (1_000, 1_000), |_| false);
    let quotient = call(Function::Divide, integer(1), call(Function::Add, column(ID), integer(-500)));
    for kind in [JoinKind::Inner, JoinKind::Semi(Side::Probe)] {
        let outcome = |count| {
            let conditions = vec![compare(quotient.clone(), Comparison::LessOrEqual, integer(0))];
            let rows =
                join(0, kind, [numbered_scan(0, vec![]), numbered_scan(1, vec![])], &[(ID, ID)], conditions);
            let plan = Plan::Limit { input: Box::new(rows), offset: 0, count: Some(count) };
            let run =
                || TestHost::new(&table, 0, AMPLE_BYTES).run(&plan, Options::default()).unwrap().0.len();
            catch_unwind(AssertUnwindSafe(run)).map_err(|panic| *panic.downcast::<&str>().unwrap())
        };
        assert_eq!((outcome(500), outcome(501)), (Ok(500), Err(DIVISION_BY_ZERO)));
    }
}

#[test]
fn a_sink_spills_while_one_task_multiplies_its_rows() {
    let table = table(1_000, (1_000, 1_000), |_| false);
    let side = |id| pick_columns(numbered_scan(id, vec![]), &[ID]);
    let pairs = join(0, JoinKind::Inner, [side(0), side(1)], &[], vec![]);
    let keys = columns_of(&pairs);
    let plan = group_by(group_by(pairs, keys, vec![]), vec![], vec![count()]);
    let mut host = TestHost::new(&table, 1, 1 << 20);
    let (rows, _) = host.run(&plan, Options::default()).unwrap();
    assert_eq!(rows, [[Scalar::Word(1_000_000)]]);
    assert!(host.spilled_in_task.get() > 1 << 20);
}

#[test]
fn wide_values_come_in_small_batches() {
    let wide = Scalar::Bytes(vec![b'x'; 1 << 20].into());
    let row = |id: i64| {
        let text = if id == 0 { wide.clone() } else { Scalar::Null };
        vec![Scalar::Word(0), Scalar::Word(id), text]
    };
    let types = vec![LogicalType::Int32, LogicalType::Int32, LogicalType::Text];
    for stripe_row_count in [30, 100] {
        let table = Table::new(types.clone(), (0..30).map(row).collect(), (stripe_row_count, 10), |_| false);
        let side = |id| Plan::Scan(Scan { id, columns: types.clone(), conditions: vec![] });
        for outputs in [[2, 4], [1, 5]] {
            let plan =
                pick_columns(join(0, JoinKind::Inner, [side(0), side(1)], &[(0, 0)], vec![]), &outputs);
            let mut query = Query::new(plan, Options::default()).unwrap();
            let mut host = TestHost::new(&table, 0, AMPLE_BYTES);
            let batches = std::iter::from_fn(|| query.next_batch(&mut host).unwrap());
            let sizes: Vec<usize> = batches.map(|batch| batch.row_count).collect();
            assert_eq!((sizes.iter().sum(), sizes.iter().max()), (900, Some(&4)));
        }
    }
}
