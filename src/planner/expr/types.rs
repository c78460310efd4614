//! PostgreSQL's types as the engine sees them.

use pgcolumnar_engine::expr::{Expr, Function};
use pgcolumnar_engine::vector::{Collation, LogicalType};
use pgrx::pg_sys::{self, Oid};

use super::kind::is_builtin;
use crate::executor::collation::{is_deterministic, text_order};

/// The most digits that always fit a word, with room left for the special values.
const WORD_DIGITS: u8 = 18;

/// A domain counts as its base type.
pub fn logical_type(type_oid: Oid, mut modifier: i32) -> LogicalType {
    let base = if is_builtin(type_oid) {
        type_oid
    } else {
        // SAFETY: a catalog look-up of a type that exists.
        unsafe { pg_sys::getBaseTypeAndTypmod(type_oid, &mut modifier) }
    };
    match base {
        pg_sys::BOOLOID => LogicalType::Bool,
        pg_sys::INT2OID => LogicalType::Int16,
        pg_sys::INT4OID => LogicalType::Int32,
        pg_sys::INT8OID => LogicalType::Int64,
        pg_sys::FLOAT4OID => LogicalType::Float32,
        pg_sys::FLOAT8OID => LogicalType::Float64,
        pg_sys::DATEOID => LogicalType::Date,
        pg_sys::TIMEOID => LogicalType::Time,
        pg_sys::TIMESTAMPOID => LogicalType::Timestamp,
        pg_sys::TIMESTAMPTZOID => LogicalType::TimestampTz,
        pg_sys::NUMERICOID => numeric_limits(modifier.into()).map_or(LogicalType::NUMERIC, limited_numeric),
        pg_sys::TEXTOID | pg_sys::VARCHAROID => LogicalType::Text,
        pg_sys::BPCHAROID => {
            let length = u16::try_from(modifier.saturating_sub(pg_sys::VARHDRSZ as i32)).ok();
            LogicalType::Char { length }
        }
        pg_sys::BYTEAOID | pg_sys::UUIDOID => LogicalType::Binary,
        pg_sys::INTERVALOID => LogicalType::Interval,
        // SAFETY: as above.
        _ if unsafe { pg_sys::get_typbyval(base) } => LogicalType::OtherWord,
        _ => LogicalType::OtherBytes,
    }
}

/// The precision and scale in a type modifier, if they are of the ordinary kind.
pub(super) fn numeric_limits(modifier: i64) -> Option<(u8, u8)> {
    let packed = u32::try_from(modifier - pg_sys::VARHDRSZ as i64).ok()?;
    Some(((packed >> 16).try_into().ok()?, (packed & 0xFFFF).try_into().ok()?))
}

pub(super) fn limited_numeric((precision, scale): (u8, u8)) -> LogicalType {
    LogicalType::Numeric { fixed_scale: (precision <= WORD_DIGITS).then_some(scale) }
}

/// The default equality, less-than and greater-than operators of a type.
fn default_operators(type_oid: Oid) -> [Oid; 3] {
    let wanted = pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR;
    // SAFETY: the type exists, and its cache entry is never freed.
    let entry = unsafe { &*pg_sys::lookup_type_cache(type_oid, wanted as _) };
    [entry.eq_opr, entry.lt_opr, entry.gt_opr]
}

/// Whether [`Expr::key`] tells values apart as `equality` does.
pub fn can_group(type_oid: Oid, equality: Oid, collation: Oid) -> bool {
    is_builtin(equality)
        && equality == default_operators(type_oid)[0]
        && has_equality(logical_type(type_oid, -1), collation)
}

/// Whether the engine's join pairs values of these types as `operator` does.
pub fn can_join(operator: Oid, types: [Oid; 2], collation: Oid) -> bool {
    let [left, right] = types.map(|type_oid| logical_type(type_oid, -1));
    is_builtin(operator)
        && super::compare::are_alike(left, right)
        && has_equality(left, collation)
        // SAFETY: a catalog look-up of an operator that exists. Only equalities can be hashed.
        && unsafe { pg_sys::op_hashjoinable(operator, types[0]) }
}

/// Whether the engine knows the built-in equality of a type.
pub(super) fn has_equality(ty: LogicalType, collation: Oid) -> bool {
    match ty {
        LogicalType::OtherBytes => false,
        LogicalType::Text | LogicalType::Char { .. } => is_deterministic(collation),
        _ => true,
    }
}

pub struct Ordering {
    pub collation: Collation,
    pub descending: bool,
}

/// How the engine sorts the [`sort_key`] of a type's values as `operator` sorts the values, if it can.
pub fn ordering(type_oid: Oid, operator: Oid, collation: Oid) -> Option<Ordering> {
    let [_, less, greater] = default_operators(type_oid);
    if !is_builtin(operator) || operator != less && operator != greater {
        return None;
    }
    let ty = if enum_type(type_oid).is_some() { LogicalType::Int64 } else { logical_type(type_oid, -1) };
    Some(Ordering { collation: order_of(ty, collation)?, descending: operator == greater })
}

/// The same for the type's own ascending order.
pub fn default_ordering(type_oid: Oid, collation: Oid) -> Option<Ordering> {
    ordering(type_oid, default_operators(type_oid)[1], collation)
}

/// The collation with which the engine knows the built-in order of a type.
pub(super) fn order_of(ty: LogicalType, collation: Oid) -> Option<Collation> {
    match ty {
        LogicalType::OtherWord | LogicalType::OtherBytes => None,
        LogicalType::Text | LogicalType::Char { .. } => text_order(collation),
        _ => Some(Collation::Bytewise),
    }
}

fn enum_type(type_oid: Oid) -> Option<Oid> {
    // SAFETY: catalog look-ups of a type that exists.
    unsafe {
        (!is_builtin(type_oid))
            .then(|| pg_sys::getBaseType(type_oid))
            .filter(|&base| pg_sys::type_is_enum(base))
    }
}

/// For an enum, its position among the labels; for any other type, the value itself.
pub fn sort_key(value: Expr, type_oid: Oid) -> Expr {
    let Some(type_oid) = enum_type(type_oid) else { return value };
    // SAFETY: the list's members are rows of `pg_enum`, which are read before it is released.
    let mut labels: Vec<(f32, Oid)> = unsafe {
        // Adding a label takes no lock that this transaction would have noticed.
        pg_sys::AcceptInvalidationMessages();
        let (cache, unused) = (pg_sys::SysCacheIdentifier::ENUMTYPOIDNAME as _, pg_sys::Datum::null());
        let list = pg_sys::SearchSysCacheList(cache, 1, type_oid.into(), unused, unused);
        let rows = (*list).members.as_slice((*list).n_members as usize).iter();
        let rows =
            rows.map(|&row| &*pg_sys::GETSTRUCT(&raw mut (*row).tuple).cast::<pg_sys::FormData_pg_enum>());
        let labels = rows.map(|row| (row.enumsortorder, row.oid)).collect();
        pg_sys::ReleaseCatCacheList(list);
        labels
    };
    labels.sort_by(|left, right| left.0.total_cmp(&right.0));
    let mut ranks: Vec<_> =
        labels.iter().zip(0..).map(|(label, rank)| (i64::from(label.1.to_u32() as i32), rank)).collect();
    ranks.sort_unstable();
    super::site::folded(Expr::total_call(Function::Rank(ranks.into()), LogicalType::Int64, vec![value]))
}
