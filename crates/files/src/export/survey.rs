//! Chooses the file's type for each scalar. Where none holds every value of the SQL type, the values decide.

use pgcolumnar_format::Value;

use super::piece::PieceColumn;
use crate::array::Array;
use crate::error::Result;
use crate::listing::Format;
use crate::types::{FileType, SqlType, Unit, WIDE_DIGITS};
use crate::value::Item;

/// What is known of the values of one scalar.
#[derive(Clone, Copy)]
pub struct Survey {
    ty: SqlType,
    format: Format,
    whole_digits: i32,
    scale: i16,
    /// Whether a value was met that only text holds.
    needs_text: bool,
}

impl Survey {
    pub fn new(ty: SqlType, format: Format) -> Self {
        Self { ty, format, whole_digits: 0, scale: 0, needs_text: false }
    }

    /// Whether the values have to be looked at.
    pub fn is_needed(&self) -> bool {
        match self.ty {
            SqlType::Numeric(limits) => !limits.is_some_and(|(precision, scale)| {
                precision <= WIDE_DIGITS && (0..=precision as i16).contains(&scale)
            }),
            SqlType::Interval { .. } => self.format == Format::Parquet,
            _ => false,
        }
    }

    /// `surveys` has one for each scalar of the column.
    pub fn add(surveys: &mut [Self], column: &PieceColumn, rows: &[u32]) -> Result<()> {
        let mut scratch = Default::default();
        match column {
            PieceColumn::Segment(segment) => segment.scan(rows, &mut |vector, row_count| {
                (0..row_count)
                    .try_for_each(|row| vector.value(row, &mut scratch).map(|value| surveys[0].see(value)))?;
                Ok(())
            })?,
            PieceColumn::Values(Array::Scalar(values)) => {
                rows.iter().for_each(|&row| surveys[0].see(values.get(row as usize)))
            }
            // Rows that are not visible have no elements and NULL fields.
            PieceColumn::Values(array) => {
                for (survey, values) in
                    surveys.iter_mut().zip(array.leaves()).filter(|(survey, _)| survey.is_needed())
                {
                    (0..values.len()).for_each(|row| survey.see(values.get(row)));
                }
            }
        }
        Ok(())
    }

    fn see(&mut self, value: Value<'_>) {
        match Item::of_stored(self.ty, value) {
            Some(Item::Decimal { digits, scale }) => {
                let length = digits.unsigned_abs().checked_ilog10().map_or(0, |power| power as i32 + 1);
                (self.whole_digits, self.scale) =
                    (self.whole_digits.max(length - i32::from(scale)), self.scale.max(scale));
                self.needs_text |= self.whole_digits + i32::from(self.scale) > i32::from(WIDE_DIGITS);
            }
            item => {
                let mut scratch = Vec::new();
                self.needs_text |=
                    item.and_then(|item| item.to_raw(FileType::MillisecondInterval, &mut scratch)).is_none();
            }
        }
    }

    /// The type as which the table has to supply its values. Only PostgreSQL writes every `numeric` as text.
    pub fn sql_type(&self) -> SqlType {
        if self.needs_text && matches!(self.ty, SqlType::Numeric(_)) { SqlType::Other } else { self.ty }
    }

    pub fn file_type(&self) -> FileType {
        use {FileType as F, SqlType as S};
        match self.ty {
            _ if self.needs_text => F::Text,
            S::Bool => F::Bool,
            S::Integer { bits } => F::Integer { bits, is_signed: true },
            S::Float32 => F::Float32,
            S::Float64 => F::Float64,
            S::Numeric(Some((precision, scale))) if !self.is_needed() => F::Decimal { precision, scale },
            S::Numeric(_) => F::Decimal { precision: WIDE_DIGITS, scale: self.scale },
            S::Date => F::Date,
            S::Time { .. } => F::Time(Unit::Microsecond),
            S::Timestamp { is_utc, .. } => F::Timestamp { unit: Unit::Microsecond, is_utc },
            S::Interval { .. } if self.format == Format::Parquet => F::MillisecondInterval,
            S::Interval { .. } => F::NanosecondInterval,
            S::Text { .. } | S::Other => F::Text,
            S::Uuid => F::Uuid,
            S::Binary => F::Binary,
            S::Json => F::Json,
        }
    }
}
