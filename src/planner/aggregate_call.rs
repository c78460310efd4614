//! Which of PostgreSQL's aggregates the engine computes.

use std::ffi::CStr;

use pgcolumnar_engine::expr::Expr;
use pgcolumnar_engine::vector::Collation;
use pgcolumnar_engine::{Aggregate, AggregateFunction};
use pgrx::pg_sys::{self, Aggref, Oid, SortGroupClause};

use super::expr::{can_group, logical_type, ordering};
use super::nodes::{Expression, items};

/// A call of an aggregate, over expressions that are not yet translated.
pub struct AggregateCall {
    function: AggregateFunction,
    collation: Collation,
    is_distinct: bool,
    pub argument: Option<Expression>,
    pub filter: Option<Expression>,
}

impl AggregateCall {
    /// Takes an `Aggref`, or a column that the grouping's keys determine. The error says why it is not native.
    pub fn of(expression: Expression) -> Result<Self, String> {
        let Some(call) = expression.cast::<Aggref>() else {
            let (function, argument) = (AggregateFunction::AnyValue, Some(expression));
            return Ok(Self {
                function,
                collation: Collation::Bytewise,
                is_distinct: false,
                argument,
                filter: None,
            });
        };
        // SAFETY: an `Aggref` in a plan names a function that exists.
        let name = unsafe { CStr::from_ptr(pg_sys::get_func_name(call.aggfnoid)) };
        let is_supported = |call: &Self| {
            let column =
                |argument: Expression| Expr::column(0, logical_type(argument.type_oid(), argument.typmod()));
            call.translate(&mut |argument| column(argument)).is_supported()
        };
        Self::recognize(call, name.to_bytes()).filter(is_supported).ok_or_else(|| {
            // SAFETY: as above.
            let signature = unsafe { CStr::from_ptr(pg_sys::format_procedure(call.aggfnoid)) };
            format!("this call of aggregate {} runs in PostgreSQL", signature.to_string_lossy())
        })
    }

    fn recognize(call: &Aggref, name: &[u8]) -> Option<Self> {
        if call.aggfnoid.to_u32() >= pg_sys::FirstGenbkiObjectId {
            return None;
        }
        // SAFETY: the fields of a valid `Aggref`.
        let (arguments, direct_arguments, filter, orders, distincts) = unsafe {
            let clauses =
                |list| items::<SortGroupClause>(list).iter().map(|&clause| &*clause).collect::<Vec<_>>();
            let (arguments, filter) = (Expression::of_targets(call.args), Expression::new(call.aggfilter));
            (
                arguments,
                Expression::all(call.aggdirectargs),
                filter,
                clauses(call.aggorder),
                clauses(call.aggdistinct),
            )
        };
        let argument = arguments.first().copied();
        let type_oid = argument.map_or(Oid::INVALID, Expression::type_oid);
        let mut collation = Collation::Bytewise;
        let mut order_by = |operator, collation_oid| {
            // An enum sorts by a rank, which is not the value to return.
            // SAFETY: takes a plain value.
            let order = ordering(type_oid, operator, collation_oid)
                .filter(|_| unsafe { !pg_sys::type_is_enum(type_oid) })?;
            collation = order.collation;
            Some(order.descending)
        };
        let function = match (name, &orders[..]) {
            (b"count", []) => AggregateFunction::Count,
            (b"sum", []) => AggregateFunction::Sum,
            (b"avg", []) => AggregateFunction::Average,
            (b"bool_and" | b"every", []) => AggregateFunction::Min,
            (b"bool_or", []) => AggregateFunction::Max,
            (b"min" | b"max", []) => {
                // SAFETY: the argument's type exists, and cache entries are never freed.
                let less =
                    unsafe { (*pg_sys::lookup_type_cache(type_oid, pg_sys::TYPECACHE_LT_OPR as _)).lt_opr };
                order_by(less, call.inputcollid)?;
                if name == b"min" { AggregateFunction::Min } else { AggregateFunction::Max }
            }
            (b"var_pop", []) => AggregateFunction::Variance { is_sample: false },
            (b"var_samp" | b"variance", []) => AggregateFunction::Variance { is_sample: true },
            (b"stddev_pop", []) => AggregateFunction::StandardDeviation { is_sample: false },
            (b"stddev_samp" | b"stddev", []) => AggregateFunction::StandardDeviation { is_sample: true },
            (b"percentile_cont" | b"percentile_disc", [order]) => AggregateFunction::Percentile {
                fraction: fraction(direct_arguments.first()?)?,
                is_continuous: name == b"percentile_cont",
                is_descending: order_by(order.sortop, argument?.collation())?,
            },
            _ => return None,
        };
        let is_distinct = match distincts[..] {
            [] => false,
            [clause] if can_group(type_oid, clause.eqop, argument?.collation()) => true,
            _ => return None,
        };
        Some(Self { function, collation, is_distinct, argument, filter: filter.non_null() })
    }

    pub fn translate(&self, translate: &mut dyn FnMut(Expression) -> Expr) -> Aggregate {
        Aggregate {
            function: self.function,
            argument: self.argument.map(&mut *translate),
            collation: self.collation.clone(),
            is_distinct: self.is_distinct,
            filter: self.filter.map(translate),
        }
    }

    /// Whether its state grows with its input.
    pub fn keeps_values(&self) -> bool {
        self.is_distinct || self.is_percentile()
    }

    pub fn is_percentile(&self) -> bool {
        matches!(self.function, AggregateFunction::Percentile { .. })
    }
}

/// Anything but a valid constant is left to PostgreSQL, which has its own errors for the rest.
fn fraction(expression: &Expression) -> Option<f64> {
    let constant = expression.cast::<pg_sys::Const>()?;
    let fraction = f64::from_bits(constant.constvalue.value() as u64);
    (constant.consttype == pg_sys::FLOAT8OID && !constant.constisnull && (0.0..=1.0).contains(&fraction))
        .then_some(fraction)
}
