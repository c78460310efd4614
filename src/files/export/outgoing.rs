//! Takes apart the Datums that only PostgreSQL understands: arrays, composites, and types that leave as text.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgcolumnar_files::{Array, Error, ErrorKind, Result, Shape, SqlType};
use pgcolumnar_format::Value;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::files::column::{composite_attributes, is_plain};
use crate::files::encoding::with_utf8;
use crate::storage::values::ColumnType;

pub enum Outgoing {
    Stored(ColumnType),
    /// With the type's output function.
    Text(pg_sys::FmgrInfo),
    List {
        element: Box<Outgoing>,
        element_oid: Oid,
        length: i16,
        is_by_value: bool,
        alignment: std::ffi::c_char,
    },
    /// With the number of each attribute.
    Struct(Vec<(i16, Outgoing)>),
}

impl Outgoing {
    /// `shape` is the type's own, apart from parts that are wanted as text.
    pub fn new(type_oid: Oid, shape: &Shape<SqlType>) -> Self {
        // SAFETY: catalog look-ups of types that exist.
        unsafe {
            let base = pg_sys::getBaseType(type_oid);
            match shape {
                _ if is_plain(shape) => Self::Stored(ColumnType::of_type(base)),
                Shape::Scalar(_) => {
                    let (mut oid, mut function) = (Oid::INVALID, pg_sys::FmgrInfo::default());
                    pg_sys::getTypeOutputInfo(base, &mut oid, &mut false);
                    pg_sys::fmgr_info(oid, &mut function);
                    Self::Text(function)
                }
                Shape::List(element) | Shape::Map(element) => {
                    let (element_oid, mut length, mut is_by_value, mut alignment) =
                        (pg_sys::get_element_type(base), 0, false, 0);
                    pg_sys::get_typlenbyvalalign(element_oid, &mut length, &mut is_by_value, &mut alignment);
                    Self::List {
                        element: Box::new(Self::new(element_oid, element)),
                        element_oid,
                        length,
                        is_by_value,
                        alignment,
                    }
                }
                Shape::Struct(fields) => {
                    let pairs = composite_attributes(base).into_iter().zip(fields);
                    Self::Struct(
                        pairs.map(|(own, (_, field))| (own.attnum, Self::new(own.atttypid, field))).collect(),
                    )
                }
            }
        }
    }

    /// Appends a row to an array of its shape. Leaves garbage in the current memory context.
    ///
    /// # Safety
    /// Unless it is NULL, `datum` is of its type.
    pub unsafe fn push(&mut self, datum: Datum, is_null: bool, into: &mut Array) -> Result<()> {
        // SAFETY: by the caller's promise, and the parts of a value are of their types.
        unsafe {
            match (self, &mut *into) {
                _ if is_null => into.push_null(),
                (Self::Stored(ty), Array::Scalar(values)) => {
                    Ok(ty.with_value(datum, false, |value| values.push(value))?)
                }
                (Self::Text(function), Array::Scalar(values)) => {
                    let text = CStr::from_ptr(pg_sys::OutputFunctionCall(function, datum));
                    Ok(with_utf8(text.to_bytes(), |text| values.push(Value::Bytes(text)))?)
                }
                (
                    Self::List { element, element_oid, length, is_by_value, alignment },
                    Array::List { elements, .. },
                ) => {
                    let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
                    // The length and the lower bound of one dimension follow the header.
                    if (*array).ndim > 1 || ((*array).ndim == 1 && *array.add(1).cast::<i32>().add(1) != 1) {
                        let message = "an array of several dimensions, or that does not start at 1, does not fit a list";
                        return Err(Error::new(ErrorKind::Misfit, message));
                    }
                    let (mut datums, mut nulls, mut count) = (null_mut(), null_mut(), 0);
                    pg_sys::deconstruct_array(
                        array,
                        *element_oid,
                        (*length).into(),
                        *is_by_value,
                        *alignment,
                        &mut datums,
                        &mut nulls,
                        &mut count,
                    );
                    (0..count as usize).try_for_each(|index| {
                        element.push(*datums.add(index), *nulls.add(index), elements)
                    })?;
                    into.push_nested(false, count as usize)
                }
                (Self::Struct(parts), Array::Struct { fields, .. }) => {
                    let tuple = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
                    for ((number, part), field) in parts.iter_mut().zip(fields) {
                        let mut is_null = false;
                        let datum = pg_sys::GetAttributeByNum(tuple, *number, &mut is_null);
                        part.push(datum, is_null, field)?;
                    }
                    into.push_nested(false, 0)
                }
                _ => unreachable!("the array has its shape"),
            }
        }
    }
}
