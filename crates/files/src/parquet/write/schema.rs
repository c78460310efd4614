//! The Parquet schema of an export.

use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::error::Result;
use crate::types::{Field, FileType, Shape, WORD_DIGITS};

pub fn schema_of(fields: &[Field]) -> Result<SchemaDescriptor> {
    let fields = fields
        .iter()
        .map(|field| node(&field.name, &field.shape, field.is_nullable))
        .collect::<Result<_>>()?;
    Ok(SchemaDescriptor::new(Type::group_type_builder("schema").with_fields(fields).build()?.into()))
}

fn node(name: &str, shape: &Shape<FileType>, is_nullable: bool) -> Result<TypePtr> {
    let repetition = if is_nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    let group = Type::group_type_builder(name).with_repetition(repetition);
    let node = match shape {
        Shape::Scalar(ty) => scalar(name, *ty, repetition),
        Shape::List(element) | Shape::Map(element) => {
            let repeated = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let repeated = repeated.with_fields(vec![node("element", element, true)?]).build()?;
            group.with_logical_type(Some(LogicalType::List)).with_fields(vec![repeated.into()]).build()
        }
        Shape::Struct(fields) => group
            .with_fields(fields.iter().map(|(name, field)| node(name, field, true)).collect::<Result<_>>()?)
            .build(),
    };
    Ok(node?.into())
}

fn scalar(name: &str, ty: FileType, repetition: Repetition) -> parquet::errors::Result<Type> {
    use {FileType as F, LogicalType as L};
    let of = |physical, logical| {
        Type::primitive_type_builder(name, physical).with_repetition(repetition).with_logical_type(logical)
    };
    let fixed = |length, logical| of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(length);
    match ty {
        F::Bool => of(Physical::BOOLEAN, None),
        F::Integer { bits: 16, .. } => of(Physical::INT32, Some(L::integer(16, true))),
        F::Integer { bits: 32, .. } => of(Physical::INT32, None),
        F::Integer { .. } => of(Physical::INT64, None),
        F::Float32 => of(Physical::FLOAT, None),
        F::Float64 => of(Physical::DOUBLE, None),
        F::Decimal { precision, scale } => {
            let logical = Some(L::decimal(scale.into(), precision.into()));
            let builder = match precision {
                ..=9 => of(Physical::INT32, logical),
                10..=WORD_DIGITS => of(Physical::INT64, logical),
                _ => fixed(16, logical),
            };
            builder.with_precision(precision.into()).with_scale(scale.into())
        }
        F::Date => of(Physical::INT32, Some(L::Date)),
        F::Time(_) => of(Physical::INT64, Some(L::time(false, TimeUnit::MICROS))),
        F::Timestamp { is_utc, .. } => of(Physical::INT64, Some(L::timestamp(is_utc, TimeUnit::MICROS))),
        F::MillisecondInterval => fixed(12, None).with_converted_type(ConvertedType::INTERVAL),
        F::Text => of(Physical::BYTE_ARRAY, Some(L::String)),
        F::Json => of(Physical::BYTE_ARRAY, Some(L::Json)),
        F::Uuid => fixed(16, Some(L::Uuid)),
        _ => of(Physical::BYTE_ARRAY, None),
    }
    .build()
}
