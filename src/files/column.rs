//! A table's columns as files see them, and a file's values as Datums.

use std::ffi::CStr;
use std::sync::Arc;

use pgcolumnar_engine::vector::{Collation, Scalar, compare};
use pgcolumnar_files::{Column, Error, ErrorKind, MOST_NESTING, Shape, SqlType, find_name};
use pgcolumnar_format::{ColumnBuffer, InputColumn, Value};
use pgrx::pg_sys::{self, Datum, FormData_pg_attribute, Oid};

use super::encoding::{is_utf8_database, utf8, with_server_text};
use super::{OrReport, check_interrupts, report};
use crate::compat;
use crate::planner::expr::logical_type;
use crate::storage::values::ColumnType;

#[derive(Clone)]
pub struct Attribute {
    /// In its tuple descriptor.
    pub index: usize,
    pub column: Arc<Column>,
    pub stored: ColumnType,
    pub type_oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
    /// Whether another column of the table has the same name in another case.
    has_namesake: bool,
    input_function: Oid,
    input_parameter: Oid,
}

impl Attribute {
    /// All that are not dropped.
    ///
    /// # Safety
    /// `descriptor` is valid.
    pub unsafe fn all(descriptor: pg_sys::TupleDesc) -> Vec<Self> {
        // SAFETY: by the caller's promise.
        Self::chosen(unsafe { compat::storage::attributes(descriptor) }, &|_| true)
    }

    /// Those whose numbers are needed.
    pub fn chosen(all: &[FormData_pg_attribute], is_needed: &dyn Fn(i16) -> bool) -> Vec<Self> {
        let names: Vec<_> = all.iter().map(|own| raw_name(own).to_ascii_lowercase()).collect();
        let has_namesake = |index: usize| names.iter().filter(|&name| *name == names[index]).count() > 1;
        let needed = all.iter().enumerate().filter(|(_, own)| !own.attisdropped && is_needed(own.attnum));
        needed.map(|(index, own)| Self::new(index, own, has_namesake(index))).collect()
    }

    /// Where its name is among a file's.
    pub fn find_in<'a>(
        &self,
        mut names: impl Iterator<Item = &'a str> + Clone,
    ) -> pgcolumnar_files::Result<Option<usize>> {
        let own = &*self.column.name;
        if self.has_namesake { Ok(names.position(|name| name == own)) } else { find_name(names, own) }
    }

    fn new(index: usize, attribute: &FormData_pg_attribute, has_namesake: bool) -> Self {
        let (type_oid, modifier) = (attribute.atttypid, attribute.atttypmod);
        let (mut input_function, mut input_parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: catalog look-ups of a type that exists.
        let (type_name, is_checked) = unsafe {
            pg_sys::getTypeInputInfo(type_oid, &mut input_function, &mut input_parameter);
            let name = CStr::from_ptr(pg_sys::format_type_with_typemod(type_oid, modifier));
            (utf8(name.to_bytes()), compat::files::has_domain_constraints(type_oid))
        };
        let shape = shape_of(type_oid, modifier, 0);
        let is_direct = !is_checked && is_plain(&shape);
        Self {
            index,
            column: Arc::new(Column { name: name_of(attribute), type_name, shape, is_direct }),
            stored: ColumnType::of(attribute),
            type_oid,
            modifier,
            collation: attribute.attcollation,
            has_namesake,
            input_function,
            input_parameter,
        }
    }

    /// Reads UTF-8 text with the type's input function, in the current memory context. `None` is NULL.
    fn parse(&self, text: Option<&[u8]>, modifier: i32) -> Datum {
        check_interrupts();
        // SAFETY: the function is the type's own, and gets a terminated copy or, for a domain to check, null.
        unsafe {
            let copy = |text: &[u8]| pg_sys::pnstrdup(text.as_ptr().cast(), text.len());
            let text = text.map_or(std::ptr::null_mut(), |text| with_server_text(text, copy));
            pg_sys::OidInputFunctionCall(self.input_function, text, self.input_parameter, modifier)
        }
    }

    /// The value in the name of a folder, which the column's modifier must not round.
    pub fn parse_key(&self, text: Option<&[u8]>) -> Scalar {
        // SAFETY: the Datum is of the type.
        let scalar = |modifier| unsafe {
            self.stored.with_value(self.parse(text, modifier), text.is_none(), |value| Scalar::from(value))
        };
        let (value, ty) = (scalar(self.modifier), logical_type(self.type_oid, self.modifier));
        if self.modifier >= 0
            && compare(ty, &Collation::Bytewise, value.as_value(), scalar(-1).as_value()).is_ne()
        {
            let (text, Column { name, type_name, .. }) =
                (String::from_utf8_lossy(text.unwrap_or_default()), &*self.column);
            let message = format_args!("value \"{text}\" of a folder does not fit type {type_name}");
            report(Error::new(ErrorKind::Misfit, message).in_column(name));
        }
        value
    }

    /// A row's Datum, allocated in the current memory context, and whether it is NULL.
    pub fn datum(&self, column: &InputColumn, row: usize) -> (Datum, bool) {
        let value = column.values().get(row);
        let datum = match (column, value) {
            (InputColumn::Stored(_), _) => self.stored.datum(value),
            (_, Value::Bytes(text)) => self.parse(Some(text), self.modifier),
            _ => self.parse(None, self.modifier),
        };
        (datum, value == Value::Null)
    }

    /// Leaves garbage in the current memory context.
    pub fn stored_values(&self, column: InputColumn) -> ColumnBuffer {
        if let InputColumn::Stored(values) = column {
            return values;
        }
        let mut values = ColumnBuffer::new(self.stored.kind());
        for row in 0..column.values().len() {
            let (datum, is_null) = self.datum(&column, row);
            // SAFETY: the Datum is of the type.
            unsafe { self.stored.with_value(datum, is_null, |value| values.push(value)) }.or_report();
        }
        values
    }
}

/// Whether a file's values and stored ones can be converted without PostgreSQL.
pub fn is_plain(shape: &Shape<SqlType>) -> bool {
    match shape.as_scalar() {
        None | Some(SqlType::Json | SqlType::Other) => false,
        Some(SqlType::Text { .. }) => is_utf8_database(),
        Some(_) => true,
    }
}

fn raw_name(attribute: &FormData_pg_attribute) -> &[u8] {
    // SAFETY: a name is terminated.
    unsafe { CStr::from_ptr(attribute.attname.data.as_ptr()) }.to_bytes()
}

fn name_of(attribute: &FormData_pg_attribute) -> String {
    utf8(raw_name(attribute))
}

/// Those that are not dropped.
pub fn composite_attributes(type_oid: Oid) -> Vec<FormData_pg_attribute> {
    // SAFETY: the copy of the descriptor is in the current memory context.
    let all = unsafe { compat::storage::attributes(pg_sys::lookup_rowtype_tupdesc_copy(type_oid, -1)) };
    all.iter().filter(|attribute| !attribute.attisdropped).copied().collect()
}

/// A domain counts as its base type.
fn shape_of(type_oid: Oid, mut modifier: i32, depth: usize) -> Shape<SqlType> {
    // SAFETY: catalog look-ups of types that exist.
    unsafe {
        let base = pg_sys::getBaseTypeAndTypmod(type_oid, &mut modifier);
        if let Some(scalar) = scalar_type(base, modifier) {
            return Shape::Scalar(scalar);
        }
        // Parquet takes two levels for a list.
        let (element, may_nest) = (pg_sys::get_element_type(base), 2 * depth + 4 < MOST_NESTING);
        // `int2vector` has elements and `box[]` has delimiters that the usual form of an array lacks.
        if may_nest
            && element != Oid::INVALID
            && pg_sys::get_array_type(element) == base
            && element != pg_sys::BOXOID
        {
            return Shape::List(Box::new(shape_of(element, modifier, depth + 1)));
        }
        let is_composite = may_nest && pg_sys::get_typtype(base) as u8 == pg_sys::TYPTYPE_COMPOSITE;
        let attributes = if is_composite { composite_attributes(base) } else { Vec::new() };
        let field =
            |own: &FormData_pg_attribute| (name_of(own), shape_of(own.atttypid, own.atttypmod, depth + 1));
        if attributes.is_empty() {
            Shape::Scalar(SqlType::Other)
        } else {
            Shape::Struct(attributes.iter().map(field).collect())
        }
    }
}

fn scalar_type(base: Oid, modifier: i32) -> Option<SqlType> {
    let limits = u32::try_from(modifier - pg_sys::VARHDRSZ as i32).ok();
    let step =
        |precision: i32| if (0..6).contains(&precision) { 10_i64.pow(6 - precision as u32) } else { 1 };
    Some(match base {
        pg_sys::BOOLOID => SqlType::Bool,
        pg_sys::INT2OID => SqlType::Integer { bits: 16 },
        pg_sys::INT4OID => SqlType::Integer { bits: 32 },
        pg_sys::INT8OID => SqlType::Integer { bits: 64 },
        pg_sys::FLOAT4OID => SqlType::Float32,
        pg_sys::FLOAT8OID => SqlType::Float64,
        // The scale has 11 bits and a sign.
        pg_sys::NUMERICOID => {
            SqlType::Numeric(limits.map(|packed| ((packed >> 16) as u16, (packed as i16) << 5 >> 5)))
        }
        pg_sys::DATEOID => SqlType::Date,
        pg_sys::TIMEOID => SqlType::Time { step: step(modifier) },
        pg_sys::TIMESTAMPOID => SqlType::Timestamp { step: step(modifier), is_utc: false },
        pg_sys::TIMESTAMPTZOID => SqlType::Timestamp { step: step(modifier), is_utc: true },
        pg_sys::INTERVALOID => {
            // Its upper half has a bit for each field that is kept, numbered as in `datetime.h`.
            let (month, day, hour, minute, second) = (1, 3, 10, 11, 12);
            let has = |field: u32| modifier >> 16 & 1 << field != 0;
            let steps = match () {
                () if has(second) => [1, 1, step(modifier & 0xFFFF)],
                () if has(minute) => [1, 1, 60_000_000],
                () if has(hour) => [1, 1, 3_600_000_000],
                () if has(day) => [1, 1, 0],
                () => [if has(month) { 1 } else { 12 }, 0, 0],
            };
            SqlType::Interval { steps }
        }
        pg_sys::TEXTOID => SqlType::TEXT,
        pg_sys::VARCHAROID => SqlType::Text { most_characters: limits, is_padded: false },
        pg_sys::BPCHAROID => SqlType::Text { most_characters: limits, is_padded: true },
        pg_sys::UUIDOID => SqlType::Uuid,
        pg_sys::BYTEAOID => SqlType::Binary,
        pg_sys::JSONOID | pg_sys::JSONBOID => SqlType::Json,
        _ => return None,
    })
}
