//! A table with columns of many shapes, and random plans over it.

use std::sync::Arc;

use pgcolumnar_engine::expr::{Comparison, Encoding, Expr, Function, HostCall, LikePattern, Operator, Retry};
use pgcolumnar_engine::vector::{Collation, LogicalType, Scalar};
use pgcolumnar_engine::{Aggregate, AggregateFunction, Aggregation, Options, Plan, Scan, SortKey};

use crate::naive::decimal;
use crate::table::{Row, Table};

pub struct Dice(pub u64);

impl Dice {
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn options(&mut self) -> Options {
        Options {
            enable_qual_pushdown: !self.one_in(6),
            enable_bloom_filter: !self.one_in(6),
            enable_compressed_execution: !self.one_in(6),
            enable_late_materialization: !self.one_in(6),
        }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

pub const ID: usize = 0;
pub const SMALL: usize = 1;
pub const VISITOR: usize = 3;
pub const PAGE: usize = 6;
pub const PRICE: usize = 8;

const TYPES: [LogicalType; 12] = [
    LogicalType::Int32,
    LogicalType::Int16,
    LogicalType::Int32,
    LogicalType::Int64,
    LogicalType::Int64,
    LogicalType::Text,
    LogicalType::Text,
    LogicalType::Text,
    LogicalType::Numeric { fixed_scale: Some(2) },
    LogicalType::NUMERIC,
    LogicalType::Float64,
    LogicalType::Int32,
];

fn row(id: usize, dice: &mut Dice) -> Row {
    let text = |text: String| Scalar::Bytes(text.as_bytes().into());
    let mut visit = Dice(id as u64 / 5);
    let mixed_scale = dice.below(4);
    let mut row = vec![
        Scalar::Word(id as i64),
        Scalar::Word(dice.below(7) as i64 - 3),
        Scalar::Word(if dice.one_in(50) { dice.below(100_000) as i64 } else { 0 }),
        Scalar::Word(Dice(visit.below(20_000) as u64).word() as i64),
        Scalar::Word(if dice.one_in(999) { dice.pick(&[i64::MIN, i64::MAX]) } else { dice.word() as i64 }),
        text(if dice.one_in(3) { String::new() } else { format!("tag{}", dice.below(20) + id / 9000) }),
        text(format!("https://example.org/{}/{}", visit.below(300), dice.below(30))),
        text(format!("{:x}", dice.word())),
        decimal(dice.below(50_000) as i128 - 999, 2),
        // Equal values always have the same scale, so it does not matter which of them a group shows.
        decimal(
            (dice.below(500) * 10 + 1) as i128 * if id / 20_000 == 1 { 10i128.pow(19) + 1 } else { 1 },
            mixed_scale as u16,
        ),
        Scalar::Word(((dice.below(4000) as f64 - 1000.5) / 4.0).to_bits() as i64),
        if id / 4500 % 3 == 1 { Scalar::Null } else { Scalar::Word(-(id as i64) / 2500) },
    ];
    for column in [2, 4, 5, 8, 9, 10] {
        if (id > 11_000 || (900..1100).contains(&id)) && dice.one_in(9) {
            row[column] = Scalar::Null;
        }
    }
    row
}

pub fn table(row_count: usize, sizes: (usize, usize), is_hidden: impl Fn(usize) -> bool) -> Table {
    let mut dice = Dice(1);
    Table::new(TYPES.to_vec(), (0..row_count).map(|id| row(id, &mut dice)).collect(), sizes, is_hidden)
}

pub fn column(index: usize) -> Expr {
    Expr::column(index, TYPES[index])
}

pub fn scan(conditions: Vec<Expr>) -> Plan {
    numbered_scan(0, conditions)
}

pub fn numbered_scan(id: usize, conditions: Vec<Expr>) -> Plan {
    Plan::Scan(Scan { id, columns: TYPES.to_vec(), conditions })
}

pub fn integer(value: i64) -> Expr {
    Expr::constant(Scalar::Word(value), LogicalType::Int32)
}

pub fn compare(left: Expr, comparison: Comparison, right: Expr) -> Expr {
    Expr::compare(comparison, Collation::Bytewise, left, right)
}

pub fn call(function: Function, left: Expr, right: Expr) -> Expr {
    Expr {
        ty: LogicalType::Int32,
        op: Operator::Call(function, Retry(Some(HostCall(0)))),
        args: vec![left, right],
    }
}

pub fn group_by(input: Plan, keys: Vec<Expr>, aggregates: Vec<Aggregate>) -> Plan {
    Plan::Aggregate(Aggregation { input: Box::new(input), keys, aggregates, grouping_sets: None })
}

pub fn sort_key(expression: Expr, is_descending: bool, nulls_first: bool) -> SortKey {
    SortKey { expression, collation: Collation::Bytewise, is_descending, nulls_first }
}

pub struct Generator<'a> {
    pub dice: Dice,
    pub table: &'a Table,
}

impl Generator<'_> {
    fn value(&mut self, column: usize) -> Scalar {
        loop {
            let value = &self.table.rows[self.dice.below(self.table.rows.len())][column];
            match value {
                Scalar::Null => {}
                _ if column == PRICE && self.dice.one_in(3) => {
                    return decimal(self.dice.below(500_000) as i128, 3);
                }
                Scalar::Bytes(text) if TYPES[column] == LogicalType::Text && self.dice.one_in(4) => {
                    return Scalar::Bytes(text[..self.dice.below(text.len() + 1)].into());
                }
                _ => return value.clone(),
            }
        }
    }

    pub fn condition(&mut self, depth: usize) -> Expr {
        use Comparison::*;
        let index = self.dice.below(TYPES.len());
        match self.dice.below(if depth == 0 { 7 } else { 11 }) {
            0 => Expr::boolean(Operator::IsNull, vec![column(index)]),
            1 => {
                let values = (0..self.dice.pick(&[1, 3, 9, 80])).map(|_| self.value(index)).collect();
                Expr::boolean(Operator::In(values), vec![column(index)])
            }
            2 => {
                let pattern =
                    self.dice.pick(&["https://example.org/1%", "%/2_", "https://example.org/2%/7", "tag1%"]);
                let pattern = LikePattern::new(pattern.as_bytes(), Encoding::Utf8).unwrap();
                Expr::boolean(Operator::Like(Arc::new(pattern)), vec![column(self.dice.pick(&[5, PAGE]))])
            }
            3 => compare(call(Function::Divide, column(ID), integer(7)), Greater, column(2)),
            7 => Expr::boolean(Operator::Not, vec![self.condition(depth - 1)]),
            8..=10 => {
                let parts = vec![self.condition(depth - 1), self.condition(depth - 1)];
                Expr::boolean(self.dice.pick(&[Operator::And, Operator::Or, Operator::Or]), parts)
            }
            _ => {
                let comparison =
                    self.dice.pick(&[Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]);
                let ty = if index == PRICE { LogicalType::NUMERIC } else { TYPES[index] };
                compare(column(index), comparison, Expr::constant(self.value(index), ty))
            }
        }
    }

    fn operand(&mut self) -> Expr {
        match self.dice.below(12) {
            0 => call(Function::Add, column(SMALL), integer(self.dice.below(9) as i64)),
            _ => column(self.dice.below(TYPES.len())),
        }
    }

    fn aggregate(&mut self) -> Aggregate {
        use AggregateFunction::*;
        let (function, argument) = (self.dice.pick(&[Count, Sum, Sum, Min, Max]), self.operand());
        let mut aggregate = Aggregate::new(function, Some(argument));
        aggregate.is_distinct = self.dice.one_in(5);
        if !aggregate.is_supported() || self.dice.one_in(8) {
            aggregate = Aggregate::new(Count, None);
        }
        aggregate.filter = self.dice.one_in(8).then(|| self.condition(0));
        aggregate
    }

    /// Sorts by every column in the end, so that there is only one right answer.
    pub fn top_n(&mut self, input: Plan) -> Plan {
        let types = input.column_types();
        let columns = [self.dice.below(types.len())].into_iter().chain(0..types.len());
        let columns: Vec<usize> =
            columns.take(if matches!(input, Plan::Scan(_)) { 2 } else { usize::MAX }).collect();
        let key =
            |index| sort_key(Expr::column(index, types[index]), self.dice.one_in(2), self.dice.one_in(2));
        let order = columns.into_iter().map(key).collect();
        let (offset, count) = (self.dice.pick(&[0, 0, 1500]), self.dice.pick(&[1, 10, 10, 5000]));
        Plan::TopN { input: Box::new(input), order, offset, count }
    }

    /// Also tells whether the order of the result is defined.
    pub fn plan(&mut self) -> (Plan, bool) {
        let mut plan = scan((0..self.dice.below(3)).map(|_| self.condition(2)).collect());
        match self.dice.below(8) {
            0 => {
                let (offset, count) =
                    (self.dice.below(3000) as u64, self.dice.pick(&[None, Some(5), Some(2000)]));
                return (Plan::Limit { input: Box::new(plan), offset, count }, true);
            }
            1 | 2 => return (self.top_n(plan), true),
            3 => {
                plan = Plan::Union(vec![plan, numbered_scan(1, vec![self.condition(1)])]);
            }
            _ => {}
        }
        let keys: Vec<Expr> = (0..self.dice.below(4)).map(|_| self.operand()).collect();
        let aggregates =
            (0..usize::from(keys.is_empty()) + self.dice.below(4)).map(|_| self.aggregate()).collect();
        let grouping_sets =
            self.dice.one_in(8).then(|| (0..=keys.len()).map(|len| (0..len).collect()).collect());
        plan = Plan::Aggregate(Aggregation { input: Box::new(plan), keys, aggregates, grouping_sets });
        let types = plan.column_types();
        let last = Expr::column(types.len() - 1, types[types.len() - 1]);
        if last.ty.is_integer() && self.dice.one_in(3) {
            plan = Plan::Filter {
                input: Box::new(plan),
                conditions: vec![compare(last.clone(), Comparison::Greater, integer(1))],
            };
        }
        match self.dice.below(4) {
            0 => (self.top_n(plan), true),
            1 => (group_by(plan, vec![last], vec![Aggregate::new(AggregateFunction::Count, None)]), false),
            _ => (plan, false),
        }
    }
}
