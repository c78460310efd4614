//! Which of PostgreSQL's aggregates the engine computes, and for which it only collects each group's rows.

use std::ffi::CStr;

use pgcolumnar_engine::expr::{Expr, Function};
use pgcolumnar_engine::vector::{Collation, LogicalType};
use pgcolumnar_engine::{Aggregate, AggregateFunction, BitOperation, Statistic};
use pgrx::pg_sys::{self, Aggref, NodeTag, Oid, SortGroupClause};
use pgrx::{Array, FromDatum};

use super::expr::{can_group, default_ordering, logical_type, ordering, sort_key};
use super::nodes::{Expression, items};
use crate::compat::expr::{REGRESSION_KEEPS_PLAIN_SUMS, VARIANCE_KEEPS_LONE_NAN};

/// Each fraction keeps its own copy of the values.
const MOST_FRACTIONS: usize = 16;

/// A call of an aggregate, over expressions that are not yet translated.
pub struct AggregateCall {
    /// Just one, unless the call returns an array of percentiles.
    functions: Vec<AggregateFunction>,
    pub returns_array: bool,
    is_distinct: bool,
    pub arguments: Vec<Expression>,
    form: Operand,
    pub filter: Option<Expression>,
}

/// How the arguments make the one value that the engine aggregates.
enum Operand {
    /// The argument, if there is one.
    Value,
    /// The same, for a call that picks values by this order.
    Ordered(Collation),
    /// Two numbers, or NULL if either is.
    Pair,
    /// The fields of a row whose distinct values are counted.
    Row,
    /// What PostgreSQL computes the call from.
    Collected,
}

impl AggregateCall {
    /// Takes an `Aggref`, or a column that the grouping's keys determine. The error says why it is not
    /// native.
    pub fn of(expression: Expression) -> Result<Self, String> {
        let Some(call) = expression.cast::<Aggref>() else {
            return Ok(Self::plain(AggregateFunction::AnyValue, Some(expression)));
        };
        let native = Self::recognize(call).filter(Self::is_supported);
        native.or_else(|| Self::collecting(call)).ok_or_else(|| describe(call))
    }

    /// Rows are collected in any order, so the call must not depend on the one that they came in.
    fn collecting(call: &Aggref) -> Option<Self> {
        // SAFETY: the fields of a valid `Aggref`, which names an aggregate that exists.
        let (arguments, direct, filter, is_symmetric) = unsafe {
            let (cache, key) = (pg_sys::SysCacheIdentifier::AGGFNOID, call.aggfnoid.into());
            let row = pg_sys::SearchSysCache1(cache as _, key);
            let can_combine = (*pg_sys::GETSTRUCT(row).cast::<pg_sys::FormData_pg_aggregate>()).aggcombinefn
                != Oid::INVALID;
            pg_sys::ReleaseSysCache(row);
            (
                Expression::of_targets(call.args),
                Expression::new(call.aggdirectargs),
                Expression::new(call.aggfilter),
                // Strings and arrays can be combined too, but show the order.
                can_combine && pg_sys::get_typlen(call.aggtype) > 0,
            )
        };
        let is_fixed = direct.variables().is_empty()
            && direct.parameters().is_empty()
            && direct.fusion_obstacle().is_none();
        ((is_sorted(call) || is_symmetric) && is_fixed).then(|| Self {
            // Only identical rows are dropped early. PostgreSQL still drops those that are merely equal.
            is_distinct: !call.aggdistinct.is_null(),
            arguments: arguments.into_iter().filter(|argument| argument.tag() != NodeTag::T_Const).collect(),
            form: Operand::Collected,
            filter: filter.non_null(),
            ..Self::plain(AggregateFunction::Collect, None)
        })
    }

    fn plain(function: AggregateFunction, argument: Option<Expression>) -> Self {
        Self {
            functions: vec![function],
            returns_array: false,
            is_distinct: false,
            arguments: argument.into_iter().collect(),
            form: Operand::Value,
            filter: None,
        }
    }

    fn recognize(call: &Aggref) -> Option<Self> {
        use AggregateFunction::*;
        if call.aggfnoid.to_u32() >= pg_sys::FirstGenbkiObjectId {
            return None;
        }
        // SAFETY: the fields of a valid `Aggref`, which names a function that exists.
        let (name, arguments, filter) = unsafe {
            let name = CStr::from_ptr(pg_sys::get_func_name(call.aggfnoid)).to_bytes();
            (name, Expression::of_targets(call.args), Expression::new(call.aggfilter))
        };
        // SAFETY: as above. Only aggregates of one argument are accepted with such a clause.
        let [order, distinct] = [call.aggorder, call.aggdistinct]
            .map(|clauses| unsafe { items::<SortGroupClause>(clauses).first().map(|&clause| &*clause) });
        if let [_, _] = arguments[..] {
            let function = if name == b"regr_count" { Count } else { Regression(statistic(name)?) };
            let (form, filter) = (Operand::Pair, filter.non_null());
            return (!is_sorted(call)).then(|| Self {
                arguments,
                form,
                filter,
                ..Self::plain(function, None)
            });
        }
        let (argument, keeps_lone_nan) = (arguments.first().copied(), VARIANCE_KEEPS_LONE_NAN);
        let plain = |function| Self::plain(function, argument);
        let mut native = match (name, order) {
            (b"count", None)
                if let (Some(_), Some(fields)) = (distinct, argument.and_then(comparable_fields)) =>
            {
                Self { arguments: fields, form: Operand::Row, is_distinct: true, ..plain(Count) }
            }
            (b"count", None) => plain(Count),
            (b"bit_and", None) => plain(Bits(BitOperation::And)),
            (b"bit_or", None) => plain(Bits(BitOperation::Or)),
            (b"bit_xor", None) => plain(Bits(BitOperation::Xor)),
            (b"sum", None) => plain(Sum),
            (b"avg", None) => plain(Average),
            (b"bool_and" | b"every", None) => plain(Min),
            (b"bool_or", None) => plain(Max),
            (b"min", None) => Self::extreme(Min, argument?, call.inputcollid)?,
            (b"max", None) => Self::extreme(Max, argument?, call.inputcollid)?,
            (b"var_pop", None) => plain(Variance { is_sample: false, keeps_lone_nan }),
            (b"var_samp" | b"variance", None) => plain(Variance { is_sample: true, keeps_lone_nan }),
            (b"stddev_pop", None) => plain(StandardDeviation { is_sample: false, keeps_lone_nan }),
            (b"stddev_samp" | b"stddev", None) => {
                plain(StandardDeviation { is_sample: true, keeps_lone_nan })
            }
            (b"percentile_cont", Some(order)) => Self::percentile(call, argument?, order, true)?,
            (b"percentile_disc", Some(order)) => Self::percentile(call, argument?, order, false)?,
            (b"mode", Some(clause)) => {
                let order = ordering(argument?.type_oid(), clause.sortop, argument?.collation())?;
                Self {
                    form: Operand::Ordered(order.collation),
                    ..plain(Mode { is_descending: order.descending })
                }
            }
            _ => return None,
        };
        if let Some(clause) = distinct.filter(|_| !native.is_distinct) {
            native.is_distinct =
                can_group(argument?.type_oid(), clause.eqop, argument?.collation()).then_some(true)?;
        }
        Some(Self { filter: filter.non_null(), ..native })
    }

    fn extreme(function: AggregateFunction, argument: Expression, collation: Oid) -> Option<Self> {
        let order = default_ordering(argument.type_oid(), collation)?;
        Some(Self { form: Operand::Ordered(order.collation), ..Self::plain(function, Some(argument)) })
    }

    /// Anything but valid, constant fractions is left to PostgreSQL, which has its own errors for the rest.
    fn percentile(
        call: &Aggref,
        argument: Expression,
        clause: &SortGroupClause,
        is_continuous: bool,
    ) -> Option<Self> {
        let order = ordering(argument.type_oid(), clause.sortop, argument.collation())?;
        // SAFETY: a field of a valid `Aggref`.
        let constant = unsafe { Expression::all(call.aggdirectargs) }.first()?.cast::<pg_sys::Const>()?;
        let fractions = fractions(constant).filter(|fractions| {
            (1..=MOST_FRACTIONS).contains(&fractions.len())
                && fractions.iter().all(|fraction| (0.0..=1.0).contains(fraction))
        })?;
        let function = |fraction| AggregateFunction::Percentile {
            fraction,
            is_continuous,
            is_descending: order.descending,
        };
        Some(Self {
            functions: fractions.into_iter().map(function).collect(),
            returns_array: constant.consttype != pg_sys::FLOAT8OID,
            form: Operand::Ordered(order.collation),
            ..Self::plain(AggregateFunction::AnyValue, Some(argument))
        })
    }

    fn is_supported(&self) -> bool {
        self.aggregates(self.operand(), None).all(|aggregate| aggregate.is_supported())
    }

    pub fn is_collected(&self) -> bool {
        matches!(self.form, Operand::Collected)
    }

    /// What the engine aggregates, in terms of the arguments as columns. An enum is picked by its rank.
    pub fn operand(&self) -> Option<Expr> {
        let column = |(index, argument): (usize, &Expression)| {
            Expr::column(index, logical_type(argument.type_oid(), argument.typmod()))
        };
        let mut columns = self.arguments.iter().enumerate().map(column);
        Some(match self.form {
            Operand::Value => columns.next()?,
            Operand::Ordered(_) => sort_key(columns.next()?, self.arguments[0].type_oid()),
            Operand::Pair => Expr::total_call(Function::Pair, LogicalType::Binary, columns.collect()),
            Operand::Row => Expr::pack(columns.map(|field| field.key().expr).collect()),
            Operand::Collected => Expr::pack(columns.collect()),
        })
    }

    /// Whether the call was accepted for the scale that a `numeric` argument's type declares.
    pub fn relies_on_declared_scale(&self) -> bool {
        matches!(self.form, Operand::Row) || self.list_count() > 0 && !self.is_collected()
    }

    pub fn aggregates(
        &self,
        argument: Option<Expr>,
        filter: Option<Expr>,
    ) -> impl Iterator<Item = Aggregate> {
        self.functions.iter().map(move |&function| Aggregate {
            function,
            argument: argument.clone(),
            collation: if let Operand::Ordered(order) = &self.form {
                order.clone()
            } else {
                Collation::Bytewise
            },
            is_distinct: self.is_distinct,
            filter: filter.clone(),
        })
    }

    /// What it evaluates for each row.
    pub fn inputs(&self) -> impl Iterator<Item = Expression> {
        self.arguments.iter().copied().chain(self.filter)
    }

    /// How many copies of its input's values it may keep.
    pub fn value_set_count(&self) -> usize {
        self.list_count() + usize::from(self.is_distinct)
    }

    /// How many of those must fit in memory for any one group.
    pub fn list_count(&self) -> usize {
        use AggregateFunction::{Collect, Mode, Percentile};
        self.functions
            .iter()
            .filter(|function| matches!(function, Percentile { .. } | Mode { .. } | Collect))
            .count()
    }

    /// What each row adds to those, about, if its values are computed from `input_width` bytes.
    pub fn list_bytes(&self, input_width: i32) -> f64 {
        let width = |value: &Expression| {
            // SAFETY: the type exists.
            let (length, usual) = unsafe {
                (
                    pg_sys::get_typlen(value.type_oid()),
                    pg_sys::get_typavgwidth(value.type_oid(), value.typmod()),
                )
            };
            usual.max(if length < 0 { input_width } else { 8 })
        };
        self.arguments.iter().map(|value| f64::from(width(value))).sum::<f64>().max(1.0)
            * self.list_count() as f64
    }
}

fn statistic(aggregate_name: &[u8]) -> Option<Statistic> {
    Some(match aggregate_name {
        _ if !REGRESSION_KEEPS_PLAIN_SUMS => return None,
        b"regr_avgx" => Statistic::MeanX,
        b"regr_avgy" => Statistic::MeanY,
        b"regr_sxx" => Statistic::SpreadX,
        b"regr_syy" => Statistic::SpreadY,
        b"regr_sxy" => Statistic::JointSpread,
        b"covar_pop" => Statistic::PopulationCovariance,
        b"covar_samp" => Statistic::SampleCovariance,
        b"corr" => Statistic::Correlation,
        b"regr_r2" => Statistic::Determination,
        b"regr_slope" => Statistic::Slope,
        b"regr_intercept" => Statistic::Intercept,
        _ => return None,
    })
}

/// The fields of a `ROW(...)`, if the engine compares each as a comparison of records does.
fn comparable_fields(argument: Expression) -> Option<Vec<Expression>> {
    let row = argument.cast::<pg_sys::RowExpr>().filter(|row| row.row_typeid == pg_sys::RECORDOID)?;
    // SAFETY: a field of a valid node.
    let fields = unsafe { Expression::all(row.args) };
    let is_comparable = |field: &Expression| default_ordering(field.type_oid(), field.collation()).is_some();
    fields.iter().all(is_comparable).then(|| fields.to_vec())
}

/// Whether PostgreSQL sorts each group's input for the call.
pub fn is_sorted(call: &Aggref) -> bool {
    !call.aggorder.is_null() || !call.aggdistinct.is_null()
}

/// For EXPLAIN.
pub fn describe(call: &Aggref) -> String {
    // SAFETY: gives a string for any OID.
    let signature = unsafe { CStr::from_ptr(pg_sys::format_procedure(call.aggfnoid)) };
    format!("this call of aggregate {} runs in PostgreSQL", signature.to_string_lossy())
}

/// The number in a `float8`, or those in a plain list of them.
fn fractions(constant: &pg_sys::Const) -> Option<Vec<f64>> {
    // SAFETY: the value has the constant's type. An array's dimensions and lower bounds follow its header.
    unsafe {
        if constant.consttype == pg_sys::FLOAT8OID || constant.constisnull {
            return Some(vec![f64::from_datum(constant.constvalue, constant.constisnull)?]);
        }
        let array = pg_sys::pg_detoast_datum(constant.constvalue.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
        let is_list = (*array).ndim == 1 && *array.add(1).cast::<i32>().add(1) == 1;
        Array::<f64>::from_datum(array.into(), !is_list)?.iter().collect()
    }
}
