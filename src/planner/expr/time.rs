//! Dates, times and time zones.

use std::cell::RefCell;
use std::ffi::CString;
use std::sync::Arc;

use foldhash::HashMap;
use pgcolumnar_engine::expr::{Comparison, Expr, Field, Function, Shared, TimeFunction, TimeZone};
use pgcolumnar_engine::vector::LogicalType::{
    self, Date, Float64, Int32, Interval, Numeric, Text, Time, Timestamp, TimestampTz,
};
use pgcolumnar_engine::vector::{self, Collation, Scalar};
use pgrx::pg_sys::{self, Oid};

use super::site::Site;
use crate::compat::expr::builtin;
use crate::planner::nodes::Expression;

/// 2000-01-01 in seconds from 1970.
const EPOCH_SECONDS: i64 = 946_684_800;
/// A zone whose offset changes is copied for the years 1850 to 2100, in seconds from 1970.
const COPIED_SECONDS: std::ops::Range<i64> = -3_786_825_600..4_102_444_800;

pub fn translate(site: &Site<'_>) -> Option<Expr> {
    let call = |function| site.call(in_session_zone(site, function)?);
    match (site.name, &site.types()[..]) {
        ("date" | "timestamp" | "timestamptz", [Date | Timestamp | TimestampTz])
        | ("time", [Timestamp | TimestampTz]) => call(TimeFunction::Cast),
        ("+" | "-", [Date, Int32] | [Date | Time | Timestamp | TimestampTz | Interval, Interval]) => {
            call(if site.name == "+" { TimeFunction::Add } else { TimeFunction::Subtract })
        }
        ("+", [Date, Time]) => call(TimeFunction::Add),
        ("*", [Interval, Float64]) => call(TimeFunction::Multiply),
        ("/", [Interval, Float64]) => call(TimeFunction::Divide),
        ("*", [Float64, Interval]) => site.call_with(Function::Time(TimeFunction::Multiply, None), &[1, 0]),
        ("-", [Date, Date] | [Time, Time] | [Timestamp, Timestamp] | [TimestampTz, TimestampTz]) => {
            call(TimeFunction::Subtract)
        }
        ("isfinite", [Date | Timestamp | TimestampTz]) => {
            site.total(Function::Time(TimeFunction::IsFinite, None))
        }
        ("to_timestamp", [Float64]) => site.call(Function::Time(TimeFunction::FromEpoch, None)),
        ("extract" | "date_part", [Text, from]) => site.null_by_constant().or_else(|| extract(site, *from)),
        ("date_trunc", [Text, Timestamp | TimestampTz, ..]) => {
            site.null_by_constant().or_else(|| truncate(site))
        }
        ("date_bin", [Interval, _, _]) => site.null_by_constant().or_else(|| bin(site)),
        ("timezone", [Text, Timestamp | TimestampTz]) => site.null_by_constant().or_else(|| {
            site.call_with(Function::Time(TimeFunction::Cast, Some(named_zone(site.text(0)?)?)), &[1])
        }),
        _ => None,
    }
}

fn in_session_zone(site: &Site<'_>, function: TimeFunction) -> Option<Function> {
    let is_zoned = site.ty == TimestampTz || site.args.iter().any(|arg| arg.ty == TimestampTz);
    Some(Function::Time(function, if is_zoned { Some(session_zone()?) } else { None }))
}

fn field(site: &Site<'_>) -> Option<Field> {
    Some(match site.text(0)?.to_ascii_lowercase().as_str() {
        "microsecond" | "microseconds" => Field::Microsecond,
        "millisecond" | "milliseconds" => Field::Millisecond,
        "second" | "seconds" => Field::Second,
        "minute" | "minutes" => Field::Minute,
        "hour" | "hours" => Field::Hour,
        "day" | "days" => Field::Day,
        "week" | "weeks" => Field::Week,
        "month" | "months" => Field::Month,
        "quarter" => Field::Quarter,
        "year" | "years" => Field::Year,
        "dow" => Field::DayOfWeek,
        "isodow" => Field::IsoDayOfWeek,
        "doy" => Field::DayOfYear,
        "isoyear" => Field::IsoYear,
        "epoch" => Field::Epoch,
        _ => return None,
    })
}

fn extract(site: &Site<'_>, from: LogicalType) -> Option<Expr> {
    let field = field(site)?;
    let has_kernel = match from {
        Timestamp | TimestampTz => true,
        Date => field >= Field::Day && site.ty.is_numeric(),
        Time => field < Field::Day || field == Field::Epoch,
        Interval => matches!(
            field,
            Field::Minute | Field::Hour | Field::Day | Field::Month | Field::Year | Field::Epoch
        ),
        _ => false,
    };
    let fixed_scale = match field {
        Field::Epoch => None,
        Field::Second => Some(6),
        Field::Millisecond => Some(3),
        _ => Some(0),
    };
    let ty = if site.ty.is_numeric() { Numeric { fixed_scale } } else { site.ty };
    let function = in_session_zone(site, TimeFunction::Extract(field)).filter(|_| has_kernel)?;
    Some(Expr { ty, ..site.call_with(function, &[1])? })
}

fn truncate(site: &Site<'_>) -> Option<Expr> {
    let function = TimeFunction::Truncate(field(site).filter(|&field| field <= Field::Year)?);
    let function = match site.args.len() {
        2 => in_session_zone(site, function)?,
        _ => Function::Time(function, Some(named_zone(site.text(2)?)?)),
    };
    site.call_with(function, &[1])
}

fn bin(site: &Site<'_>) -> Option<Expr> {
    let stride = vector::Interval::from_bytes(site.bytes(0)?)
        .filter(|stride| stride.months == 0 && stride.days.unsigned_abs() < 100_000)?;
    let stride = i64::try_from(stride.span()).ok().filter(|stride| (1..1 << 53).contains(stride))?;
    site.call_with(Function::Time(TimeFunction::Bin { stride, origin: site.args[2].as_word()? }, None), &[1])
}

/// For a `to_char` that shows only the date, the start of the timestamp's day, so that it runs once a day.
pub fn day_to_format(site: &Site<'_>) -> Option<Expr> {
    const DATE_PATTERNS: [&str; 16] =
        ["FM", "YYYY", "IYYY", "YY", "MM", "DD", "IW", "Q", "Month", "Mon", "Day", "Dy", "-", "/", ".", " "];
    let (type_oid, to_date, from_date) = match (site.name, &site.types()[..]) {
        ("to_char", [Timestamp, Text]) => {
            (pg_sys::TIMESTAMPOID, builtin::DATE_OF_TIMESTAMP, builtin::TIMESTAMP_OF_DATE)
        }
        ("to_char", [TimestampTz, Text]) => {
            (pg_sys::TIMESTAMPTZOID, builtin::DATE_OF_TIMESTAMPTZ, builtin::TIMESTAMPTZ_OF_DATE)
        }
        _ => return None,
    };
    let mut format = site.text(1).filter(|_| site.args[0].as_constant().is_none())?;
    while !format.is_empty() {
        format = DATE_PATTERNS.iter().find_map(|pattern| format.strip_prefix(pattern))?;
    }
    let cast = in_session_zone(site, TimeFunction::Cast)?;
    let retry = Expression::synthesize(to_date, pg_sys::DATEOID, &[type_oid], Oid::INVALID);
    let date = site.retried_as(retry, cast.clone(), Date, vec![site.args[0].clone()]);
    let retry = Expression::synthesize(from_date, type_oid, &[pg_sys::DATEOID], Oid::INVALID);
    Some(site.retried_as(retry, cast, site.args[0].ty, vec![date]))
}

/// A comparison between two of the types date, timestamp and `timestamptz`.
pub fn compare_across_types(site: &Site<'_>, comparison: Comparison) -> Option<Expr> {
    let width = |arg: &Expr| [Date, Timestamp, TimestampTz].iter().position(|&ty| ty == arg.ty);
    let (positions, comparison) = if width(&site.args[0])? < width(&site.args[1])? {
        ([0, 1], comparison)
    } else {
        ([1, 0], comparison.commuted())
    };
    let [narrow, wide] = positions.map(|position| &site.args[position]);
    let zone = if wide.ty == TimestampTz { Some(session_zone()?) } else { None };
    let cast = |word, from, to| {
        let value = Expr::constant(Scalar::Word(word), from);
        let cast = Expr::total_call(Function::Time(TimeFunction::Cast, zone.clone()), to, vec![value]);
        if let Scalar::Word(word) = cast.fold()? { Some(word) } else { None }
    };
    // A constant is brought to the other side's type, so that the scan can prune by it.
    let against = |comparison, side: &Expr, word| {
        Expr::compare(
            comparison,
            Collation::Bytewise,
            side.clone(),
            Expr::constant(Scalar::Word(word), side.ty),
        )
    };
    let widened = || Some(against(comparison.commuted(), wide, cast(narrow.as_word()?, narrow.ty, wide.ty)?));
    let narrowed = || {
        let bound = wide.as_word()?;
        if narrow.ty == Timestamp {
            return Some(against(comparison, narrow, zone.as_ref()?.to_unambiguous_local(bound)?));
        }
        let day = cast(bound, wide.ty, Date)?;
        let [before, start, next] = [day - 1, day, day + 1].map(|day| cast(day, Date, wide.ty));
        let comparison = match comparison {
            _ if before? >= start? || !(start?..next?).contains(&bound) => return None,
            _ if bound == start? => comparison,
            Comparison::Less | Comparison::LessOrEqual => Comparison::LessOrEqual,
            Comparison::Greater | Comparison::GreaterOrEqual => Comparison::Greater,
            _ => return None,
        };
        Some(against(comparison, narrow, day))
    };
    widened().or_else(narrowed).or_else(|| {
        site.call_with(Function::Time(TimeFunction::Compare(comparison), zone.clone()), &positions)
    })
}

fn session_zone() -> Option<Shared<TimeZone>> {
    // SAFETY: the setting is read on the backend thread.
    zone(unsafe { pg_sys::session_timezone })
}

/// Names that might be abbreviations, which PostgreSQL looks up first, are left to it.
fn named_zone(name: &str) -> Option<Shared<TimeZone>> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphabetic() || b"/_".contains(&byte));
    let name = CString::new(name)
        .ok()
        .filter(|_| is_plain && name.contains('/') || name.eq_ignore_ascii_case("utc"))?;
    // SAFETY: the name is a C string; an unknown one gives null.
    zone(unsafe { pg_sys::pg_tzset(name.as_ptr()) })
}

fn zone(source: *mut pg_sys::pg_tz) -> Option<Shared<TimeZone>> {
    thread_local! {
        /// PostgreSQL never frees a zone, so its address names it.
        static ZONES: RefCell<HashMap<*mut pg_sys::pg_tz, Option<Shared<TimeZone>>>> = RefCell::default();
    }
    // SAFETY: the zone is one of PostgreSQL's.
    let copy = || unsafe { copy_zone(source.as_ref()?) }.map(|zone| Shared(Arc::new(zone)));
    ZONES.with_borrow_mut(|zones| zones.entry(source).or_insert_with(copy).clone())
}

/// # Safety
/// `source` must be a zone that PostgreSQL has loaded.
unsafe fn copy_zone(source: &pg_sys::pg_tz) -> Option<TimeZone> {
    /// Beyond every timestamp that a kernel takes, yet far from overflow.
    const FAR: i64 = 1 << 61;
    let microseconds = |seconds: i64| (seconds - EPOCH_SECONDS) * 1_000_000;
    let (mut changes, mut time) = (Vec::new(), COPIED_SECONDS.start);
    while time < COPIED_SECONDS.end {
        let (mut before, mut after, mut boundary, mut was_summer, mut is_summer) = (0, 0, 0, 0, 0);
        // SAFETY: both only read the zone. The broken-down time is used before the next call overwrites it.
        let (found, offset) = unsafe {
            let found = pg_sys::pg_next_dst_boundary(
                &time,
                &mut before,
                &mut was_summer,
                &mut boundary,
                &mut after,
                &mut is_summer,
                source,
            );
            (found, pg_sys::pg_localtime(&time, source).as_ref()?.tm_gmtoff)
        };
        if found < 0 || offset != before || found > 0 && boundary <= time {
            return None;
        }
        changes.push((
            if found == 0 && changes.is_empty() { -FAR } else { microseconds(time) },
            offset * 1_000_000,
        ));
        if found == 0 {
            return Some(TimeZone::new(&changes, FAR));
        }
        time = boundary;
    }
    Some(TimeZone::new(&changes, microseconds(time)))
}
