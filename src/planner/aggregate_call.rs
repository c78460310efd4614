//! Which of PostgreSQL's aggregates the engine computes, and for which it only collects each group's rows.

use std::ffi::CStr;

use pgcolumnar_engine::expr::Expr;
use pgcolumnar_engine::vector::{Collation, LogicalType};
use pgcolumnar_engine::{Aggregate, AggregateFunction};
use pgrx::pg_sys::{self, Aggref, NodeTag, Oid, SortGroupClause};
use pgrx::{Array, FromDatum};

use super::expr::{can_group, logical_type, ordering, sort_key};
use super::nodes::{Expression, items};

/// Each fraction keeps its own copy of the values.
const MOST_FRACTIONS: usize = 16;

/// A call of an aggregate, over expressions that are not yet translated.
pub struct AggregateCall {
    /// Just one, unless the call returns an array of percentiles.
    functions: Vec<AggregateFunction>,
    pub returns_array: bool,
    /// Set if the call picks values by their order.
    order: Option<Collation>,
    is_distinct: bool,
    pub argument: Option<Expression>,
    /// Set instead if PostgreSQL computes the call from these.
    pub collected: Option<Vec<Expression>>,
    pub filter: Option<Expression>,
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
            collected: Some(
                arguments.into_iter().filter(|argument| argument.tag() != NodeTag::T_Const).collect(),
            ),
            filter: filter.non_null(),
            ..Self::plain(AggregateFunction::Collect, None)
        })
    }

    fn plain(function: AggregateFunction, argument: Option<Expression>) -> Self {
        Self {
            functions: vec![function],
            returns_array: false,
            order: None,
            is_distinct: false,
            argument,
            collected: None,
            filter: None,
        }
    }

    fn recognize(call: &Aggref) -> Option<Self> {
        use AggregateFunction::*;
        if call.aggfnoid.to_u32() >= pg_sys::FirstGenbkiObjectId {
            return None;
        }
        // SAFETY: the fields of a valid `Aggref`, which names a function that exists.
        let (name, argument, filter) = unsafe {
            let name = CStr::from_ptr(pg_sys::get_func_name(call.aggfnoid)).to_bytes();
            (name, Expression::of_targets(call.args).first().copied(), Expression::new(call.aggfilter))
        };
        // SAFETY: as above. The aggregates in question have one argument, and so one clause at most.
        let [order, distinct] = [call.aggorder, call.aggdistinct]
            .map(|clauses| unsafe { items::<SortGroupClause>(clauses).first().map(|&clause| &*clause) });
        let plain = |function| Self::plain(function, argument);
        let keeps_lone_nan = crate::compat::expr::VARIANCE_KEEPS_LONE_NAN;
        let mut native = match (name, order) {
            (b"count", None) => plain(Count),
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
            _ => return None,
        };
        if let Some(clause) = distinct {
            native.is_distinct =
                can_group(argument?.type_oid(), clause.eqop, argument?.collation()).then_some(true)?;
        }
        Some(Self { filter: filter.non_null(), ..native })
    }

    fn extreme(function: AggregateFunction, argument: Expression, collation: Oid) -> Option<Self> {
        // SAFETY: the argument's type exists, and cache entries are never freed.
        let less = unsafe {
            (*pg_sys::lookup_type_cache(argument.type_oid(), pg_sys::TYPECACHE_LT_OPR as _)).lt_opr
        };
        let order = ordering(argument.type_oid(), less, collation)?;
        Some(Self { order: Some(order.collation), ..Self::plain(function, Some(argument)) })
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
            order: Some(order.collation),
            ..Self::plain(AggregateFunction::AnyValue, Some(argument))
        })
    }

    fn is_supported(&self) -> bool {
        let argument = self.argument.map(|_| self.operand());
        self.aggregates(argument, None).all(|aggregate| aggregate.is_supported())
    }

    /// What the engine aggregates, in terms of the argument as column 0: an enum is picked by its rank.
    pub fn operand(&self) -> Expr {
        let Some(argument) = self.argument else { return Expr::column(0, LogicalType::Int64) };
        let column = Expr::column(0, logical_type(argument.type_oid(), argument.typmod()));
        if self.order.is_some() { sort_key(column, argument.type_oid()) } else { column }
    }

    pub fn aggregates(
        &self,
        argument: Option<Expr>,
        filter: Option<Expr>,
    ) -> impl Iterator<Item = Aggregate> {
        self.functions.iter().map(move |&function| Aggregate {
            function,
            argument: argument.clone(),
            collation: self.order.clone().unwrap_or_default(),
            is_distinct: self.is_distinct,
            filter: filter.clone(),
        })
    }

    /// What it evaluates for each row.
    pub fn inputs(&self) -> impl Iterator<Item = Expression> {
        self.argument.into_iter().chain(self.collected.iter().flatten().copied()).chain(self.filter)
    }

    /// How many copies of its input's values it may keep.
    pub fn value_set_count(&self) -> usize {
        self.list_count() + usize::from(self.is_distinct)
    }

    /// How many of those must fit in memory for any one group.
    pub fn list_count(&self) -> usize {
        use AggregateFunction::{Collect, Percentile};
        self.functions.iter().filter(|function| matches!(function, Percentile { .. } | Collect)).count()
    }

    /// What each row adds to those, about, if its values are computed from `input_width` bytes.
    pub fn list_bytes(&self, input_width: i32) -> f64 {
        let values = self.argument.iter().chain(self.collected.iter().flatten());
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
        values.map(|value| f64::from(width(value))).sum::<f64>().max(1.0) * self.list_count() as f64
    }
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
