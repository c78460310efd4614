//! How a column of a table gets its values from a file.

use std::sync::Arc;

use pgcolumnar_engine::vector::{BATCH_ROWS, Entries, Form, Scalar, Vector};
use pgcolumnar_format::{ColumnBuffer, ColumnKind, InputColumn, Value};

use crate::array::Array;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Column, Field, Shape, SqlType};
use crate::value::{Conversion, Literal};

const MOST_BATCH_ROWS: usize = 8192;
pub const MOST_BATCH_BYTES: usize = 32 << 20;

pub enum Binding {
    /// A stored value for every row: a folder's key, or NULL for a column that the file lacks.
    Constant(ColumnKind, Scalar),
    Field(BoundField),
}

pub struct BoundField {
    pub(crate) index: usize,
    column: Arc<Column>,
    literal: Literal,
    /// Set if the field gives stored values, and not text for the column's input function.
    pub(crate) conversion: Option<Conversion>,
}

/// Text is in UTF-8.
pub struct Batch {
    pub row_count: usize,
    /// One for each binding.
    pub columns: Vec<InputColumn>,
}

/// Consecutive rows of a file. Different parts can be read at the same time.
pub trait Part: Send {
    fn next_batch(&mut self) -> Result<Option<Batch>>;
}

impl Binding {
    /// Reads `column` from `fields[index]`, unless their types clash.
    pub fn field(fields: &[Field], index: usize, column: &Arc<Column>) -> Result<Self> {
        let (from, to) = (&fields[index].shape, &column.shape);
        let literal = Literal::new(from, to)?.ok_or_else(|| {
            let Column { name, type_name, .. } = &**column;
            let from = match from {
                Shape::Struct(_) => "struct (jsonb)".to_owned(),
                Shape::Map(_) => "map (jsonb)".to_owned(),
                _ => from.to_string(),
            };
            let message = format_args!(
                "column \"{name}\" is of type {type_name}, but in the file it is of type {from}"
            );
            Error::new(ErrorKind::TypeClash, message)
        })?;
        let scalars = from.as_scalar().zip(to.as_scalar()).filter(|_| column.is_direct);
        let conversion = scalars.and_then(|(from, to)| Conversion::new(from, to, &column.type_name));
        Ok(Self::Field(BoundField { index, column: column.clone(), literal, conversion }))
    }

    pub(crate) fn as_field(&self) -> Option<&BoundField> {
        if let Self::Field(field) = self { Some(field) } else { None }
    }

    /// What a row takes however short the file's value is: a constant, or the padding of a `char(n)`.
    pub(crate) fn least_row_bytes(&self) -> usize {
        let padding = |ty| match ty {
            SqlType::Text { most_characters: Some(length), is_padded: true } => length as usize,
            _ => 0,
        };
        match self {
            Self::Constant(_, value) if let Value::Bytes(bytes) = value.as_value() => bytes.len(),
            Self::Constant(..) => 0,
            Self::Field(field) => field.column.shape.scalars().into_iter().map(padding).sum(),
        }
    }

    /// Whether it gives stored values.
    pub fn is_direct(&self) -> bool {
        self.as_field().is_none_or(|field| field.conversion.is_some())
    }
}

/// How many rows of this size make a [`Batch`].
pub fn batch_rows(row_bytes: usize) -> usize {
    (MOST_BATCH_BYTES / row_bytes.max(1)).clamp(1, MOST_BATCH_ROWS)
}

pub fn repeated(kind: ColumnKind, value: &Scalar, row_count: usize) -> Result<InputColumn> {
    let mut values = ColumnBuffer::new(kind);
    (0..row_count).try_for_each(|_| values.push(value.as_value()))?;
    Ok(InputColumn::Stored(values))
}

impl BoundField {
    pub(crate) fn blame(&self, error: Error) -> Error {
        error.in_column(&self.column.name)
    }

    /// For a field that gives stored values.
    pub(crate) fn new_buffer(&self) -> ColumnBuffer {
        ColumnBuffer::new(self.column.shape.as_scalar().expect("a direct column is a scalar").kind())
    }

    pub(crate) fn convert(&self, raw: &Array) -> Result<InputColumn> {
        let (Some(conversion), Array::Scalar(raw)) = (&self.conversion, raw) else {
            return self.literal.write_all(raw, &self.column.type_name).map(InputColumn::Text);
        };
        let (mut stored, mut vector, mut spare) = (self.new_buffer(), Vector::default(), Vector::default());
        for start in (0..raw.len()).step_by(BATCH_ROWS) {
            let rows = start..raw.len().min(start + BATCH_ROWS);
            if raw.kind().is_word() {
                vector.start_words()[..rows.len()].copy_from_slice(&raw.words()[rows.clone()]);
            } else {
                let mut strings = raw.offsets()[start..=rows.end].windows(2);
                vector.fill_bytes(|into| {
                    strings
                        .try_for_each(|ends| Ok(into.push(&raw.bytes()[ends[0] as usize..ends[1] as usize])?))
                })?;
            }
            if !raw.nulls().is_empty() {
                rows.clone()
                    .filter(|&row| raw.is_null(row))
                    .for_each(|row| vector.nulls_mut().insert(row - start));
            }
            conversion.apply(&mut vector, rows.len(), &mut spare)?;
            append(&vector, rows.len(), &mut stored)?;
        }
        Ok(InputColumn::Stored(stored))
    }
}

pub fn append(vector: &Vector, row_count: usize, into: &mut ColumnBuffer) -> Result<()> {
    if vector.form() == Form::Words && vector.nulls().is_empty() {
        let mut words = vector.words().iter().copied();
        return Ok(into.extend_words(row_count, || words.next())?);
    }
    let mut scratch = Entries::default();
    (0..row_count).try_for_each(|row| Ok(into.push(vector.value(row, &mut scratch)?)?))
}
