//! A row group's statistics, as far as they hold in PostgreSQL's order.

use parquet::basic::{ColumnOrder, SortOrder, Type as Physical};
use pgcolumnar_engine::ColumnBounds;
use pgcolumnar_engine::vector::Scalar;
use pgcolumnar_format::Value;

use super::row_group::{RowGroup, Shared};
use super::values::{PLAIN, Values};
use crate::binding::Binding;
use crate::types::FileType;

impl RowGroup {
    /// What the footer says of a bound column's stored values.
    pub fn bounds(&self, column: usize) -> ColumnBounds {
        let Shared { file, index, row_count, .. } = &*self.shared;
        let field = match &self.shared.bindings[column] {
            Binding::Constant(_, Scalar::Null) => {
                return ColumnBounds { null_count: Some(*row_count), range: None };
            }
            Binding::Constant(_, value) => {
                return ColumnBounds { null_count: Some(0), range: Some([value.clone(), value.clone()]) };
            }
            Binding::Field(field) => field,
        };
        let Some(conversion) = &field.conversion else { return ColumnBounds::default() };
        let leaf_index = file.schema.nodes[field.index].leaves()[0];
        let leaf = &file.schema.leaves[leaf_index];
        let statistics = file.metadata.row_group(*index).column(leaf_index).statistics();
        let Some(statistics) = statistics.filter(|_| leaf.ty != FileType::Null) else {
            return ColumnBounds::default();
        };

        // The older fields, and files without an order, compare everything as signed numbers or signed bytes.
        let is_signed = matches!(
            leaf.physical,
            Physical::BOOLEAN | Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE
        ) && !matches!(leaf.ty, FileType::Integer { is_signed: false, .. });
        let is_ordered = match file.metadata.file_metadata().column_order(leaf_index) {
            ColumnOrder::UNKNOWN => false,
            _ if is_signed => true,
            ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED) => {
                !statistics.is_min_max_deprecated() && leaf.ty != FileType::Float16
            }
            _ => false,
        };
        let raw = |bytes: &[u8]| {
            let length = (bytes.len() as u32).to_le_bytes();
            let plain = if leaf.physical == Physical::BYTE_ARRAY {
                [&length, bytes].concat()
            } else {
                bytes.to_vec()
            };
            let is_whole = leaf.width == 0 || leaf.width == bytes.len();
            Some(Scalar::from(Values::decode(leaf, PLAIN, plain, 0, 1).ok().filter(|_| is_whole)?.get(0)))
        };
        let range = || {
            let (least, mut most) = (raw(statistics.min_bytes_opt()?)?, raw(statistics.max_bytes_opt()?)?);
            // Bounds leave out NaN, which PostgreSQL takes for the greatest number. Old writers let it spoil them.
            let nan = match leaf.ty {
                FileType::Float32 => Some(i64::from(f32::NAN.to_bits())),
                FileType::Float64 => Some(f64::NAN.to_bits() as i64),
                _ => None,
            };
            if let Some(nan) = nan {
                if is_nan(leaf.ty, &least) || is_nan(leaf.ty, &most) {
                    return None;
                }
                if statistics.nan_count_opt() != Some(0) {
                    most = Scalar::Word(nan);
                }
            }
            Some([conversion.scalar(least.as_value())?, conversion.scalar(most.as_value())?])
        };
        let null_count = if leaf.definition == 0 { Some(0) } else { statistics.null_count_opt() };
        ColumnBounds {
            null_count: null_count.map(|count| count as usize),
            range: (is_ordered && conversion.keeps_order()).then(range).flatten(),
        }
    }
}

fn is_nan(ty: FileType, raw: &Scalar) -> bool {
    let Value::Word(word) = raw.as_value() else { return false };
    if ty == FileType::Float32 {
        f32::from_bits(word as u32).is_nan()
    } else {
        f64::from_bits(word as u64).is_nan()
    }
}
