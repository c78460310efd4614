//! The engine's values to and from Datums.

use pgcolumnar_engine::vector::{Bitmap, Entries, EvalError, Form, Scalar, Value, Vector};
use pgrx::pg_sys::{Datum, Oid};

use crate::storage::values::ColumnType;

/// How the values of one type pass between the two. Datums are allocated in the current memory context.
#[derive(Clone, Copy)]
pub struct DatumType(ColumnType);

impl DatumType {
    pub fn of(type_oid: Oid) -> Self {
        Self(ColumnType::of_type(type_oid))
    }

    pub fn datum(&self, value: Value<'_>) -> Datum {
        self.0.datum(value)
    }

    /// # Safety
    /// Unless it is NULL, `datum` must be a value of this type.
    pub unsafe fn scalar(&self, datum: Datum, is_null: bool) -> Scalar {
        // SAFETY: as the caller promises.
        unsafe { self.0.with_value(datum, is_null, |value| Scalar::from(value)) }
    }

    /// Converts `rows` of a vector, each to its own position in `datums` and `nulls`.
    pub fn write(
        &self,
        vector: &Vector,
        rows: &Bitmap,
        datums: &mut [Datum],
        nulls: &mut [bool],
    ) -> Result<(), EvalError> {
        let (mut decoded, mut scratch) = (Vector::default(), Entries::default());
        let vector =
            if vector.form() == Form::Dictionary { vector.as_bytes(rows, &mut decoded)? } else { vector };
        for row in rows.iter() {
            let value = vector.value(row, &mut scratch)?;
            (datums[row], nulls[row]) = (self.datum(value), value == Value::Null);
        }
        Ok(())
    }
}
