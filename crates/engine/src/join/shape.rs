//! What a join does with which columns.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::expr::Expr;
use crate::operator::with_columns_of;
use crate::plan::{Join, JoinKind, Options, Side};
use crate::vector::{LogicalType, Vector};

pub struct Shape {
    pub id: usize,
    pub kind: JoinKind,
    pub probe: SideShape,
    pub build: SideShape,
    pub conditions: Vec<Expr>,
    /// The join's columns that the conditions read, and those that are used above it.
    pub condition_inputs: Vec<(usize, Source)>,
    pub outputs: Vec<(usize, Source)>,
    /// Whether strings of the build side may come out as a dictionary.
    pub keeps_codes: bool,
    pub facts: Facts,
}

#[derive(Clone)]
pub struct SideShape {
    pub types: Vec<LogicalType>,
    pub keys: Vec<usize>,
    /// All that the join needs, ascending.
    pub columns: Vec<usize>,
}

/// A column of one side.
#[derive(Clone, Copy)]
pub enum Source {
    Probe(usize),
    Build(usize),
}

/// What the threads have seen so far.
#[derive(Default)]
pub struct Facts {
    pub probe_rows: AtomicU64,
    /// Set when the probe side was put aside, before any of its rows was counted.
    pub has_piled_probe_rows: AtomicBool,
    pub probe_has_null_key: AtomicBool,
    pub rows_out: AtomicU64,
}

impl Facts {
    pub fn has_probe_rows(&self) -> bool {
        self.probe_rows.load(Relaxed) > 0 || self.has_piled_probe_rows.load(Relaxed)
    }
}

impl Shape {
    /// The keys must be columns with bitwise equality. Only `columns` are put out.
    pub fn new(join: &Join, columns: &[usize], options: &Options) -> Self {
        let side = |types, key: fn(&crate::plan::JoinKey) -> &Expr| {
            let keys = join.keys.iter().map(|pair| key(pair).as_column().expect("the keys are columns"));
            SideShape { types, keys: keys.clone().collect(), columns: keys.collect() }
        };
        let mut probe = side(join.probe.column_types(), |key| &key.probe);
        let mut build = side(join.build.column_types(), |key| &key.build);
        // In a pair, a key of the build side is had more cheaply from the probe side.
        let source = |column: usize, is_pair: bool| match column.checked_sub(probe.types.len()) {
            None => (column, Source::Probe(column)),
            Some(own) => match build.keys.iter().position(|&key| key == own && is_pair) {
                Some(key) => (column, Source::Probe(probe.keys[key])),
                None => (column, Source::Build(own)),
            },
        };
        let condition_inputs: Vec<_> = with_columns_of(Vec::new(), &join.conditions)
            .into_iter()
            .map(|column| source(column, true))
            .collect();
        let outputs: Vec<_> =
            columns.iter().map(|&column| source(column, join.kind == JoinKind::Inner)).collect();
        for &(_, source) in condition_inputs.iter().chain(&outputs) {
            match source {
                Source::Probe(column) => probe.columns.push(column),
                Source::Build(column) => build.columns.push(column),
            }
        }
        for side in [&mut probe, &mut build] {
            side.columns = with_columns_of(std::mem::take(&mut side.columns), []);
        }
        Self {
            id: join.id,
            kind: join.kind,
            probe,
            build,
            conditions: join.conditions.clone(),
            condition_inputs,
            outputs,
            keeps_codes: options.enable_compressed_execution,
            facts: Facts::default(),
        }
    }

    pub fn column_count(&self) -> usize {
        self.probe.types.len() + self.build.types.len()
    }

    pub fn side(&self, side: Side) -> &SideShape {
        if side == Side::Probe { &self.probe } else { &self.build }
    }

    /// The columns of the build side whose values are read from its table.
    pub fn fetched_columns(&self) -> impl Iterator<Item = usize> {
        self.condition_inputs.iter().chain(&self.outputs).filter_map(|&(_, source)| match source {
            Source::Build(column) => Some(column),
            Source::Probe(_) => None,
        })
    }
}

impl SideShape {
    pub fn keys_of<'a>(&self, columns: &'a [Vector]) -> Vec<&'a Vector> {
        self.keys.iter().map(|&key| &columns[key]).collect()
    }

    /// Where a column is in a parcel.
    pub fn slot_of(&self, column: usize) -> usize {
        self.columns.binary_search(&column).expect("the join needs the column")
    }
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Probe { Self::Build } else { Self::Probe }
    }
}

impl JoinKind {
    pub fn outputs_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Outer(_) | Self::Full)
    }

    /// Whether rows of the side that match none come out.
    pub fn keeps_unmatched(self, side: Side) -> bool {
        [Self::Outer(side), Self::Full, Self::Anti(side), Self::NotIn(side)].contains(&self)
    }

    /// Whether rows of the side come out without a partner.
    pub fn keeps_alone(self, side: Side) -> bool {
        self.keeps_unmatched(side) || self == Self::Semi(side)
    }

    /// Whether any rows of the side come out.
    pub fn outputs(self, side: Side) -> bool {
        self.outputs_pairs() || self.keeps_alone(side)
    }
}
