//! Arrow's types, to and from ours.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};

use crate::types::{FileType, Shape, Unit};

const EXTENSION_KEY: &str = "ARROW:extension:name";
const JSON_EXTENSION: &str = "arrow.json";
const UUID_EXTENSION: &str = "arrow.uuid";

pub fn shape_of(field: &Field) -> Shape<FileType> {
    match (shape_of_type(field.data_type()), field.extension_type_name()) {
        (Shape::Scalar(FileType::Text), Some(JSON_EXTENSION)) => Shape::Scalar(FileType::Json),
        (Shape::Scalar(FileType::Binary), Some(UUID_EXTENSION)) => Shape::Scalar(FileType::Uuid),
        (Shape::Scalar(FileType::Integer { .. }), Some("arrow.bool8")) => Shape::Scalar(FileType::Bool),
        (shape, _) => shape,
    }
}

fn shape_of_type(ty: &DataType) -> Shape<FileType> {
    use {DataType as D, FileType as F};
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => Unit::Second,
        TimeUnit::Millisecond => Unit::Millisecond,
        TimeUnit::Microsecond => Unit::Microsecond,
        TimeUnit::Nanosecond => Unit::Nanosecond,
    };
    Shape::Scalar(match ty {
        D::Null => F::Null,
        D::Boolean => F::Bool,
        D::Int8 | D::Int16 | D::Int32 | D::Int64 | D::UInt8 | D::UInt16 | D::UInt32 | D::UInt64 => {
            F::Integer {
                bits: 8 * ty.primitive_width().unwrap_or(8) as u8,
                is_signed: ty.is_signed_integer(),
            }
        }
        D::Float16 => F::Float16,
        D::Float32 => F::Float32,
        D::Float64 => F::Float64,
        &(D::Decimal32(precision, scale)
        | D::Decimal64(precision, scale)
        | D::Decimal128(precision, scale)
        | D::Decimal256(precision, scale)) => F::Decimal { precision: precision.into(), scale: scale.into() },
        D::Date32 => F::Date,
        D::Date64 => F::DateMilliseconds,
        D::Time32(own) | D::Time64(own) => F::Time(unit(own)),
        D::Timestamp(own, zone) => {
            F::Timestamp { unit: unit(own), is_utc: zone.as_ref().is_some_and(|zone| !zone.is_empty()) }
        }
        D::Duration(own) => F::Duration(unit(own)),
        D::Interval(_) => F::NanosecondInterval,
        D::Utf8 | D::LargeUtf8 | D::Utf8View => F::Text,
        D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_) => F::Binary,
        D::List(element)
        | D::LargeList(element)
        | D::ListView(element)
        | D::LargeListView(element)
        | D::FixedSizeList(element, _) => return Shape::List(Box::new(shape_of(element))),
        D::Map(entry, _) => match shape_of(entry) {
            Shape::Struct(pair) if pair.len() == 2 && matches!(entry.data_type(), D::Struct(_)) => {
                return Shape::Map(Box::new(Shape::Struct(pair)));
            }
            _ => F::Unsupported("map without pairs"),
        },
        D::Struct(fields) => {
            return Shape::Struct(
                fields.iter().map(|field| (field.name().clone(), shape_of(field))).collect(),
            );
        }
        D::Dictionary(_, values) => return shape_of_type(values),
        D::RunEndEncoded(_, values) => return shape_of(values),
        D::Union(..) => F::Unsupported("union"),
    })
}

/// For the types that are written.
pub fn field_of(name: &str, shape: &Shape<FileType>, is_nullable: bool) -> Field {
    use {DataType as D, FileType as F};
    let ty = match shape {
        Shape::List(element) | Shape::Map(element) => D::List(field_of("item", element, true).into()),
        Shape::Struct(fields) => {
            D::Struct(fields.iter().map(|(name, field)| field_of(name, field, true)).collect())
        }
        Shape::Scalar(scalar) => match *scalar {
            F::Bool => D::Boolean,
            F::Integer { bits: 16, .. } => D::Int16,
            F::Integer { bits: 32, .. } => D::Int32,
            F::Integer { .. } => D::Int64,
            F::Float32 => D::Float32,
            F::Float64 => D::Float64,
            F::Decimal { precision, scale } => D::Decimal128(precision as u8, scale as i8),
            F::Date => D::Date32,
            F::Time(_) => D::Time64(TimeUnit::Microsecond),
            F::Timestamp { is_utc, .. } => D::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into())),
            F::NanosecondInterval => D::Interval(IntervalUnit::MonthDayNano),
            F::Text | F::Json => D::Utf8,
            F::Uuid => D::FixedSizeBinary(16),
            _ => D::Binary,
        },
    };
    let extension = match shape.as_scalar() {
        Some(F::Json) => JSON_EXTENSION,
        Some(F::Uuid) => UUID_EXTENSION,
        _ => return Field::new(name, ty, is_nullable),
    };
    let pairs = [(EXTENSION_KEY, extension), ("ARROW:extension:metadata", "")];
    Field::new(name, ty, is_nullable)
        .with_metadata(HashMap::from(pairs.map(|(key, value)| (key.to_owned(), value.to_owned()))))
}
