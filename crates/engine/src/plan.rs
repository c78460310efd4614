//! What a query computes. Parameters are bound to constants before a plan is built.
//!
//! A column reference in a node's expressions counts the output columns of the node's input; in a scan's
//! conditions it counts the scan's own columns.

use crate::expr::Expr;
use crate::vector::{Collation, LogicalType};

#[derive(Clone, Debug)]
pub enum Plan {
    Scan(Scan),
    /// Keeps the rows for which every condition is true. Above an aggregation this is HAVING.
    Filter {
        input: Box<Plan>,
        conditions: Vec<Expr>,
    },
    Project {
        input: Box<Plan>,
        expressions: Vec<Expr>,
    },
    /// With keys and no aggregates this is DISTINCT.
    Aggregate(Aggregation),
    Join(Join),
    /// ORDER BY with LIMIT. It keeps `offset + count` rows in memory and does not spill.
    TopN {
        input: Box<Plan>,
        order: Vec<SortKey>,
        offset: u64,
        count: u64,
    },
    /// Passes on, in their order, at least the rows that fewer than `count` rows with equal `keys` sort before.
    Contenders {
        input: Box<Plan>,
        keys: Vec<Expr>,
        order: SortKey,
        count: usize,
    },
    Limit {
        input: Box<Plan>,
        offset: u64,
        count: Option<u64>,
    },
    /// UNION ALL of at least one input, all with the same column types.
    Union(Vec<Plan>),
}

/// Reads the pieces that the host supplies, of one table or of many partitions. Outputs `columns`; a column
/// that nothing above uses is never read.
#[derive(Clone, Debug)]
pub struct Scan {
    /// Tells the scans of one plan apart in [`crate::Host::next_piece`].
    pub id: usize,
    pub columns: Vec<LogicalType>,
    /// In PostgreSQL's order of evaluation. No condition is moved across one that can fail or that calls
    /// the host, so errors and row security behave as they would row by row.
    pub conditions: Vec<Expr>,
}

/// A hash join. It reads all of `build` first, and no row of `probe` if an empty `build` settles the result.
///
/// Whatever its kind, it outputs the columns of `probe`, then those of `build`, in no particular order of
/// rows. A side that contributes no row to an output row is NULL there.
#[derive(Clone, Debug)]
pub struct Join {
    /// Tells the joins of one plan apart in [`crate::Statistics::joins`].
    pub id: usize,
    pub kind: JoinKind,
    pub probe: Box<Plan>,
    /// Best the smaller side. Its keys also filter the scans below `probe`, through other joins (both sides)
    /// and grouping keys.
    pub build: Box<Plan>,
    /// Without any, every pair of rows is a candidate.
    pub keys: Vec<JoinKey>,
    /// What a pair with equal keys must also meet to match, over the join's output columns and in
    /// PostgreSQL's order of evaluation. None is volatile.
    pub conditions: Vec<Expr>,
}

/// An equality between the sides, which NULL never meets. Neither expression is volatile.
///
/// Both have one type, other than `OtherBytes`; but integers may differ in width, `numeric`s in scale,
/// and `char(n)`s in length.
#[derive(Clone, Debug)]
pub struct JoinKey {
    /// Over the columns of the probe side alone.
    pub probe: Expr,
    /// Over the columns of the build side alone, counted from 0.
    pub build: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Probe,
    Build,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    /// The matching pairs, and the rows of this side that match none.
    Outer(Side),
    Full,
    /// The rows of this side that match any, once each.
    Semi(Side),
    /// The rows of this side that match none.
    Anti(Side),
    /// The rows of this side for which `key NOT IN (the other side's keys)` is true: all of them if the other
    /// side is empty, and otherwise as `Anti`, but NULL matches everything. One key, and no conditions.
    NotIn(Side),
}

/// Outputs the keys, then the aggregates, then, with grouping sets, the index of the row's set as `int4`.
#[derive(Clone, Debug)]
pub struct Aggregation {
    pub input: Box<Plan>,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    /// Each set lists indexes into `keys`; its other keys come out as NULL. `None` groups by all the keys.
    pub grouping_sets: Option<Vec<Vec<usize>>>,
}

/// The result has the type, and for `numeric` the display scale, of PostgreSQL's aggregate of that name.
#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub function: AggregateFunction,
    /// `None` only for `count(*)`.
    pub argument: Option<Expr>,
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    /// For `min`, `max`, `mode` and percentiles of text.
    pub collation: Collation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Average,
    /// Also `bool_and` and `every`.
    Min,
    /// Also `bool_or`.
    Max,
    /// The argument in some row of the group: for a column that the keys determine.
    AnyValue,
    Variance {
        is_sample: bool,
        /// Whether a sample of one `numeric` NaN gives NaN, where any other sample of one gives NULL.
        keeps_lone_nan: bool,
    },
    StandardDeviation {
        is_sample: bool,
        keeps_lone_nan: bool,
    },
    /// `percentile_cont` and `percentile_disc`, with a fraction from 0 to 1. Groups spill, but the values
    /// of any one group must fit in memory.
    Percentile {
        fraction: f64,
        is_continuous: bool,
        is_descending: bool,
    },
    /// A group's distinct values must fit in memory.
    Mode {
        is_descending: bool,
    },
    Bits(BitOperation),
    /// Of a [`crate::expr::Function::Pair`] of Y and X.
    Regression(Statistic),
    /// The values, in any order and in the row encoding. As with a percentile, they must fit in memory.
    Collect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BitOperation {
    And,
    Or,
    Xor,
}

/// A spread is a sum of squared distances from the mean, or of the products of two such distances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    MeanX,
    MeanY,
    SpreadX,
    SpreadY,
    JointSpread,
    PopulationCovariance,
    SampleCovariance,
    Correlation,
    Determination,
    Slope,
    Intercept,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub expression: Expr,
    pub collation: Collation,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// Switches that never change a result.
#[derive(Clone, Debug)]
pub struct Options {
    /// Skip chunk groups by their bounds, bloom filters and dictionaries.
    pub enable_qual_pushdown: bool,
    pub enable_bloom_filter: bool,
    /// Filter packed values and codes, pass dictionaries on undecoded, and aggregate from statistics.
    pub enable_compressed_execution: bool,
    /// Read a column only for the chunk groups in which rows survive.
    pub enable_late_materialization: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            enable_qual_pushdown: true,
            enable_bloom_filter: true,
            enable_compressed_execution: true,
            enable_late_materialization: true,
        }
    }
}

impl Plan {
    pub fn column_types(&self) -> Vec<LogicalType> {
        match self {
            Self::Scan(scan) => scan.columns.clone(),
            Self::Project { expressions, .. } => expressions.iter().map(|expression| expression.ty).collect(),
            Self::Aggregate(aggregation) => aggregation.column_types(),
            Self::Join(join) => [join.probe.column_types(), join.build.column_types()].concat(),
            Self::Filter { input, .. }
            | Self::TopN { input, .. }
            | Self::Contenders { input, .. }
            | Self::Limit { input, .. } => input.column_types(),
            Self::Union(inputs) => {
                let mut types = inputs[0].column_types();
                for (column, other) in
                    inputs[1..].iter().flat_map(|input| input.column_types().into_iter().enumerate())
                {
                    if types[column] != other {
                        types[column] = other.unconstrained();
                    }
                }
                types
            }
        }
    }
}

impl Aggregation {
    pub fn column_types(&self) -> Vec<LogicalType> {
        let keys = self.keys.iter().map(|key| key.ty);
        let set_index = self.grouping_sets.as_ref().map(|_| LogicalType::Int32);
        keys.chain(self.aggregates.iter().map(Aggregate::result_type)).chain(set_index).collect()
    }
}

impl Aggregate {
    pub fn new(function: AggregateFunction, argument: Option<Expr>) -> Self {
        Self { function, argument, is_distinct: false, filter: None, collation: Collation::Bytewise }
    }

    /// Whether the engine can compute it. A plan must hold no other.
    pub fn is_supported(&self) -> bool {
        use AggregateFunction::*;
        let Some(ty) = self.argument.as_ref().map(|argument| argument.ty) else {
            return self.function == Count && !self.is_distinct;
        };
        match self.function {
            Count => !self.is_distinct || ty != LogicalType::OtherBytes,
            Sum | Average if ty == LogicalType::Interval => true,
            Sum | Average | Variance { .. } | StandardDeviation { .. } => {
                ty.is_integer() || ty.is_float() || ty.is_numeric()
            }
            Min | Max | Mode { .. } | Percentile { is_continuous: false, .. } => {
                !matches!(ty, LogicalType::OtherWord | LogicalType::OtherBytes)
            }
            Bits(_) => ty.is_integer(),
            AnyValue | Collect | Regression(_) => true,
            Percentile { is_continuous: true, .. } => ty == LogicalType::Float64,
        }
    }

    pub fn result_type(&self) -> LogicalType {
        use AggregateFunction::*;
        let ty = self.argument.as_ref().map_or(LogicalType::Int64, |argument| argument.ty);
        match (self.function, ty) {
            (Count, _) | (Sum, LogicalType::Int16 | LogicalType::Int32) => LogicalType::Int64,
            (Collect, _) => LogicalType::OtherBytes,
            (Min | Max | AnyValue | Bits(_) | Mode { .. } | Percentile { .. }, _)
            | (Sum, LogicalType::Float32)
            | (_, LogicalType::Interval) => ty,
            (Regression(_), _) | (_, LogicalType::Float32 | LogicalType::Float64) => LogicalType::Float64,
            _ => LogicalType::NUMERIC,
        }
    }
}
