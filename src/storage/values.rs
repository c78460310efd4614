//! The one translation between Datums and stored values.

use std::ffi::CStr;

use pgcolumnar_format::{ColumnBuffer, ColumnKind, Value};
use pgrx::{PgSqlErrorCode, pg_sys};

use crate::compat;
use crate::errors::fail;

const VARLENA: i16 = -1;

#[derive(Clone, Copy)]
pub struct ColumnType {
    type_oid: pg_sys::Oid,
    length: i16,
    is_by_value: bool,
}

impl ColumnType {
    pub const C_STRING: Self = Self { type_oid: pg_sys::CSTRINGOID, length: -2, is_by_value: false };

    pub fn of(attribute: &pg_sys::FormData_pg_attribute) -> Self {
        Self { type_oid: attribute.atttypid, length: attribute.attlen, is_by_value: attribute.attbyval }
    }

    pub fn of_type(type_oid: pg_sys::Oid) -> Self {
        let (mut length, mut is_by_value) = (0, false);
        // SAFETY: an unknown type raises an error.
        unsafe { pg_sys::get_typlenbyval(type_oid, &mut length, &mut is_by_value) };
        Self { type_oid, length, is_by_value }
    }

    /// A dropped column has no type, and nothing of it is stored.
    pub fn is_dropped(self) -> bool {
        self.type_oid == pg_sys::InvalidOid
    }

    pub fn kind(self) -> ColumnKind {
        let is_built_in = self.type_oid.to_u32() < pg_sys::FirstGenbkiObjectId;
        // SAFETY: the type exists, since a column has it.
        match if is_built_in { self.type_oid } else { unsafe { pg_sys::getBaseType(self.type_oid) } } {
            pg_sys::FLOAT4OID => ColumnKind::Float32,
            pg_sys::FLOAT8OID => ColumnKind::Float64,
            pg_sys::NUMERICOID => ColumnKind::Numeric,
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID => ColumnKind::Text,
            _ if self.is_by_value => ColumnKind::Integer,
            _ => ColumnKind::Bytes,
        }
    }

    /// The bytes of a column's values, without headers or padding.
    pub fn raw_size(self, column: &ColumnBuffer) -> u64 {
        let word_bytes =
            if self.is_by_value { (column.len() - column.null_count()) * self.length as usize } else { 0 };
        (word_bytes + column.bytes().len()) as u64
    }

    /// The stored form of a Datum with these bits. `None` if the type is passed by reference.
    #[inline(always)]
    pub fn word_of(self, bits: u64) -> Option<i64> {
        self.is_by_value.then(|| {
            let unused_bits = 64 - 8 * self.length as u32;
            (bits as i64) << unused_bits >> unused_bits
        })
    }

    /// Calls `action` with the stored form of `datum`, fetched and decompressed if it was toasted.
    ///
    /// # Safety
    /// `datum` is a valid value of this type, unless `is_null`.
    #[inline(always)]
    pub unsafe fn with_value<R>(
        self,
        datum: pg_sys::Datum,
        is_null: bool,
        action: impl FnOnce(Value) -> R,
    ) -> R {
        if is_null || self.is_dropped() {
            return action(Value::Null);
        }
        if let Some(word) = self.word_of(datum.value() as u64) {
            return action(Value::Word(word));
        }
        let start = datum.cast_mut_ptr::<u8>();
        // SAFETY: the type's length, or the value's own header or terminator, says how far it extends.
        unsafe {
            let mut flat = start;
            let bytes = match self.length {
                VARLENA => {
                    if is_toasted(*start) {
                        flat = pg_sys::pg_detoast_datum_packed(start.cast()).cast();
                    }
                    pgrx::varlena_to_byte_slice(flat.cast())
                }
                ..0 => CStr::from_ptr(start.cast()).to_bytes(),
                length => std::slice::from_raw_parts(start, length as usize),
            };
            let result = action(Value::Bytes(bytes));
            if flat != start {
                pg_sys::pfree(flat.cast());
            }
            result
        }
    }

    #[inline]
    pub fn accepts(self, value: Value) -> bool {
        match value {
            Value::Null => true,
            Value::Word(_) => self.is_by_value,
            Value::Bytes(bytes) => {
                !self.is_by_value && (self.length < 0 || bytes.len() == self.length as usize)
            }
        }
    }

    /// Allocates a by-reference value in the current memory context. NULL gives a zero.
    #[inline]
    pub fn datum(self, value: Value) -> pg_sys::Datum {
        match value {
            _ if !self.accepts(value) => {
                fail(PgSqlErrorCode::ERRCODE_DATA_CORRUPTED, "a stored value does not fit its column's type")
            }
            Value::Null => pg_sys::Datum::from(0usize),
            Value::Word(word) => pg_sys::Datum::from(word),
            Value::Bytes(bytes) => self.copy(bytes),
        }
    }

    fn copy(self, bytes: &[u8]) -> pg_sys::Datum {
        // SAFETY: the allocation has the size that is written.
        unsafe {
            let start = pg_sys::palloc(self.datum_size(bytes)).cast();
            self.write_to(bytes, start);
            start.into()
        }
    }

    #[inline(always)]
    fn datum_size(self, bytes: &[u8]) -> usize {
        bytes.len()
            + if self.length == VARLENA { pg_sys::VARHDRSZ } else { usize::from(self.length < VARLENA) }
    }

    /// Writes what a by-reference Datum points at, and returns its size.
    ///
    /// # Safety
    /// `start` is aligned, and has room for the bytes and a varlena's header or a string's terminator.
    #[inline(always)]
    pub unsafe fn write_to(self, bytes: &[u8], start: *mut u8) -> usize {
        let size = self.datum_size(bytes);
        let header_size = if self.length == VARLENA { pg_sys::VARHDRSZ } else { 0 };
        // SAFETY: by the caller's promise.
        unsafe {
            if !bytes.is_empty() {
                start.add(header_size).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            if self.length == VARLENA {
                pgrx::set_varsize_4b(start.cast(), size as i32);
            } else if self.length < VARLENA {
                start.add(bytes.len()).write(0);
            }
        }
        size
    }
}

/// Whether a varlena that starts with this byte is stored elsewhere or compressed.
#[inline(always)]
fn is_toasted(first_byte: u8) -> bool {
    first_byte == 0b01 || first_byte & 0b11 == 0b10
}

/// Calls `action` with the value that a column has in the rows stored before it was added.
///
/// # Safety
/// `descriptor` is valid.
pub unsafe fn missing_value<R>(
    descriptor: pg_sys::TupleDesc,
    attribute_index: usize,
    action: impl FnOnce(Value) -> R,
) -> R {
    let mut is_null = true;
    // SAFETY: by the caller's promise; the Datum belongs to the descriptor or to a cache.
    unsafe {
        let column_type = ColumnType::of(&compat::storage::attributes(descriptor)[attribute_index]);
        let datum = pg_sys::getmissingattr(descriptor, attribute_index as i32 + 1, &mut is_null);
        column_type.with_value(datum, is_null, action)
    }
}

/// The values of one row on its way into a table.
#[derive(Clone, Copy)]
pub struct Datums<'a> {
    attributes: &'a [pg_sys::FormData_pg_attribute],
    values: &'a [pg_sys::Datum],
    nulls: &'a [bool],
}

impl<'a> Datums<'a> {
    /// # Safety
    /// `slot` holds a row, and keeps it while the result is used.
    pub unsafe fn of_slot(slot: *mut pg_sys::TupleTableSlot) -> Self {
        // SAFETY: once all attributes are extracted, both arrays have one valid entry for each.
        unsafe {
            let attributes = compat::storage::attributes((*slot).tts_tupleDescriptor);
            if ((*slot).tts_nvalid as usize) < attributes.len() {
                pg_sys::slot_getsomeattrs_int(slot, attributes.len() as i32);
            }
            Self {
                attributes,
                values: std::slice::from_raw_parts((*slot).tts_values, attributes.len()),
                nulls: std::slice::from_raw_parts((*slot).tts_isnull, attributes.len()),
            }
        }
    }

    pub fn arrays(self) -> (&'a [pg_sys::Datum], &'a [bool]) {
        (self.values, self.nulls)
    }

    pub fn len(self) -> usize {
        self.attributes.len()
    }

    #[inline(always)]
    pub fn with_value<R>(self, index: usize, action: impl FnOnce(Value) -> R) -> R {
        // SAFETY: the slot's value has its attribute's type.
        unsafe {
            ColumnType::of(&self.attributes[index]).with_value(self.values[index], self.nulls[index], action)
        }
    }
}
