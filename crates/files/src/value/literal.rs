//! A file's values as input for PostgreSQL's own functions: for arrays, composites, JSON and other types.

use arrow_buffer::i256;
use pgcolumnar_format::{ColumnBuffer, ColumnKind, Value};

use super::item::Item;
use super::store::{MOST_VALUE_BYTES, as_text};
use crate::array::{Array, elements_of};
use crate::error::{Error, ErrorKind, Result};
use crate::types::{FileType, Shape, SqlType, Unit, find_name};

/// How the values of one shape are written for one type.
pub enum Literal {
    Scalar(FileType, SqlType),
    Json(Shape<FileType>),
    Array {
        element: Box<Literal>,
        /// Whether the elements are lists that make a further dimension, rather than values of a domain.
        is_dimension: bool,
    },
    /// For each attribute of the composite, the struct's field of that name.
    Record(Vec<Option<(usize, Literal)>>),
}

impl Literal {
    /// `None` if the types clash.
    pub fn new(from: &Shape<FileType>, to: &Shape<SqlType>) -> Result<Option<Self>> {
        Ok(match (from, to) {
            _ if from.scalars().iter().any(|scalar| matches!(scalar, FileType::Unsupported(_))) => None,
            (Shape::Scalar(FileType::Null), _) => Some(Self::Scalar(FileType::Null, SqlType::Other)),
            (&Shape::Scalar(from), &Shape::Scalar(to)) => {
                is_convertible(from, to).then_some(Self::Scalar(from, to))
            }
            (_, Shape::Scalar(SqlType::Json)) => Some(Self::Json(from.clone())),
            (Shape::List(element) | Shape::Map(element), Shape::List(wanted)) => {
                let array = |element, is_dimension| Self::Array { element: Box::new(element), is_dimension };
                match Self::new(element, wanted)? {
                    None if matches!(**element, Shape::List(_)) => {
                        Self::new(element, to)?.map(|inner| array(inner, true))
                    }
                    inner => inner.map(|inner| array(inner, false)),
                }
            }
            (Shape::Struct(fields), Shape::Struct(attributes)) => {
                let mut parts = Vec::new();
                for (name, wanted) in attributes {
                    parts.push(match find_name(fields.iter().map(|(name, _)| &**name), name)? {
                        Some(index) => match Self::new(&fields[index].1, wanted)? {
                            Some(literal) => Some((index, literal)),
                            None => return Ok(None),
                        },
                        None => None,
                    });
                }
                // A value would change if it lost a field.
                (parts.iter().flatten().count() == fields.len()).then_some(Self::Record(parts))
            }
            _ => None,
        })
    }

    /// `type_name` is for errors.
    pub fn write_all(&self, array: &Array, type_name: &str) -> Result<ColumnBuffer> {
        let (mut literals, mut writer) = (ColumnBuffer::new(ColumnKind::Text), Writer::new(type_name));
        for row in 0..array.row_count() {
            writer.out.clear();
            let is_written = writer.write(self, array, row)?;
            literals.push(if is_written { Value::Bytes(&writer.out) } else { Value::Null })?;
        }
        Ok(literals)
    }
}

fn is_convertible(from: FileType, to: SqlType) -> bool {
    use {FileType as F, SqlType as S};
    match (from, to) {
        (
            F::Integer { .. } | F::Decimal { .. } | F::Float16 | F::Float32 | F::Float64,
            S::Integer { .. } | S::Numeric(_) | S::Float32 | S::Float64,
        )
        | (F::Bool, S::Bool)
        | (F::Date | F::DateMilliseconds, S::Date | S::Timestamp { .. })
        | (F::Time(_), S::Time { .. } | S::Interval { .. })
        | (F::Timestamp { .. } | F::Int96, S::Timestamp { .. })
        | (F::Timestamp { is_utc: false, .. } | F::Int96, S::Date)
        | (F::Duration(_) | F::MillisecondInterval | F::NanosecondInterval, S::Interval { .. })
        | (F::Text | F::Json | F::Binary, S::Text { .. } | S::Binary | S::Json)
        | (F::Text | F::Binary, S::Other | S::Uuid)
        | (F::Uuid, S::Uuid | S::Binary | S::Text { .. })
        // These are exported as text if nothing else holds them.
        | (F::Text, S::Numeric(_) | S::Interval { .. }) => true,
        // Only text holds nanoseconds.
        (F::Time(unit) | F::Timestamp { unit, .. } | F::Duration(unit), S::Text { .. }) => unit == Unit::Nanosecond,
        (F::Int96 | F::NanosecondInterval, S::Text { .. }) => true,
        _ => false,
    }
}

struct Writer<'a> {
    out: Vec<u8>,
    scratch: Vec<u8>,
    type_name: &'a str,
}

impl<'a> Writer<'a> {
    fn new(type_name: &'a str) -> Self {
        Self { out: Vec::new(), scratch: Vec::new(), type_name }
    }

    /// Writes nothing for NULL, and returns false.
    fn write(&mut self, literal: &Literal, array: &Array, row: usize) -> Result<bool> {
        match (literal, array) {
            _ if array.is_null(row) => return Ok(false),
            (Literal::Scalar(FileType::Null, _), _) => return Ok(false),
            (&Literal::Scalar(from, to), Array::Scalar(values)) => self.scalar(from, to, values.get(row))?,
            (Literal::Json(shape), _) => self.json(shape, array, row)?,
            (Literal::Array { element, is_dimension }, Array::List { ends, elements, .. }) => {
                self.enclose(*b"{}", elements_of(ends, row), |writer, row| {
                    let start = writer.out.len();
                    if !writer.write(element, elements, row)? {
                        writer.out.extend(b"NULL");
                    } else if !is_dimension {
                        writer.quote(start, false)?;
                    }
                    Ok(())
                })?;
            }
            (Literal::Record(parts), Array::Struct { fields, .. }) => {
                self.enclose(*b"()", 0..parts.len(), |writer, index| {
                    let start = writer.out.len();
                    match &parts[index] {
                        Some((field, part)) if writer.write(part, &fields[*field], row)? => {
                            writer.quote(start, false)
                        }
                        _ => Ok(()),
                    }
                })?;
            }
            _ => unreachable!("the array has the literal's shape"),
        }
        Ok(true)
    }

    fn scalar(&mut self, from: FileType, to: SqlType, value: Value<'_>) -> Result<()> {
        let item = self.item(from, value)?;
        let misfit = || item.misfit(&from, &self.type_name);
        let checked = match (item, to) {
            (Item::Text(bytes), SqlType::Numeric(_) | SqlType::Interval { .. } | SqlType::Uuid) => {
                as_text(bytes).filter(|text| !may_be_rounded(text, to)).map(|_| item).ok_or_else(misfit)?
            }
            (Item::Decimal { digits, scale }, SqlType::Numeric(limits)) => {
                (!is_rounded(i256::from_i128(digits), scale, limits)).then_some(item).ok_or_else(misfit)?
            }
            (Item::LongDecimal { digits, scale }, SqlType::Numeric(limits)) => {
                (!is_rounded(digits, scale, limits)).then_some(item).ok_or_else(misfit)?
            }
            (Item::Float32(_) | Item::Float64(_), SqlType::Numeric(limits))
                if limits.is_none() || !item.is_bare_in_json() =>
            {
                item
            }
            _ => item
                .to_stored(to, &mut self.scratch)
                .and_then(|value| Item::of_stored(to, value))
                .ok_or_else(misfit)?,
        };
        checked.write_text(&mut self.out);
        Ok(())
    }

    /// Also makes room for its text.
    fn item<'v>(&mut self, ty: FileType, value: Value<'v>) -> Result<Item<'v>> {
        self.reserve(if let Value::Bytes(bytes) = value { 2 * bytes.len() } else { 0 })?;
        Item::of_file(ty, value)
    }

    fn json(&mut self, shape: &Shape<FileType>, array: &Array, row: usize) -> Result<()> {
        match (shape, array) {
            _ if array.is_null(row) => self.out.extend(b"null"),
            (&Shape::Scalar(ty), Array::Scalar(values)) => {
                let (start, item) = (self.out.len(), self.item(ty, values.get(row))?);
                if matches!(item, Item::Text(bytes) | Item::Json(bytes) if as_text(bytes).is_none()) {
                    return Err(item.misfit(&ty, &self.type_name));
                }
                item.write_text(&mut self.out);
                if !item.is_bare_in_json() {
                    self.quote(start, true)?;
                }
            }
            (Shape::List(element), Array::List { ends, elements, .. }) => {
                self.enclose(*b"[]", elements_of(ends, row), |writer, row| {
                    writer.json(element, elements, row)
                })?;
            }
            (Shape::Map(entry), Array::List { ends, elements, .. }) => {
                let (Shape::Struct(shapes), Array::Struct { fields, .. }) = (&**entry, &**elements) else {
                    unreachable!("a map's entries are structs")
                };
                let mut keys = Vec::new();
                self.enclose(*b"{}", elements_of(ends, row), |writer, row| {
                    let start = writer.out.len();
                    writer.json(&shapes[0].1, &fields[0], row)?;
                    if writer.out.get(start) != Some(&b'"') {
                        writer.quote(start, true)?;
                    }
                    pgcolumnar_format::memory::push(&mut keys, start..writer.out.len())?;
                    writer.out.push(b':');
                    writer.json(&shapes[1].1, &fields[1], row)
                })?;
                let key = |range: &std::ops::Range<usize>| &self.out[range.clone()];
                keys.sort_unstable_by_key(key);
                if keys.windows(2).any(|pair| key(&pair[0]) == key(&pair[1])) {
                    let message =
                        format_args!("a map with a repeated key does not fit type {}", self.type_name);
                    return Err(Error::new(ErrorKind::Misfit, message));
                }
            }
            (Shape::Struct(shapes), Array::Struct { fields, .. }) => {
                self.enclose(*b"{}", 0..fields.len(), |writer, index| {
                    let start = writer.out.len();
                    writer.reserve(shapes[index].0.len())?;
                    writer.out.extend(shapes[index].0.bytes());
                    writer.quote(start, true)?;
                    writer.out.push(b':');
                    writer.json(&shapes[index].1, &fields[index], row)
                })?;
            }
            _ => unreachable!("the array has its shape"),
        }
        Ok(())
    }

    fn enclose(
        &mut self,
        [open, close]: [u8; 2],
        parts: std::ops::Range<usize>,
        mut write: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        self.out.push(open);
        for part in parts.clone() {
            self.reserve(0)?;
            if part > parts.start {
                self.out.push(b',');
            }
            write(self, part)?;
        }
        self.out.push(close);
        Ok(())
    }

    /// Puts what was written from `start` on in double quotes.
    fn quote(&mut self, start: usize, is_json: bool) -> Result<()> {
        let needs_escape = |byte: u8| byte == b'"' || byte == b'\\' || (is_json && byte < b' ');
        let escape_count = self.out[start..].iter().filter(|&&byte| needs_escape(byte)).count();
        self.reserve(5 * escape_count)?;
        self.scratch.clear();
        self.scratch.try_reserve(self.out.len() - start)?;
        self.scratch.extend(self.out.drain(start..));
        self.out.push(b'"');
        for &byte in &self.scratch {
            match byte {
                _ if !needs_escape(byte) => self.out.push(byte),
                b'"' | b'\\' => self.out.extend([b'\\', byte]),
                _ => self.out.extend(format!("\\u{byte:04x}").bytes()),
            }
        }
        self.out.push(b'"');
        Ok(())
    }

    /// For that many bytes, and for any number or punctuation.
    fn reserve(&mut self, size: usize) -> Result<()> {
        if self.out.len() > MOST_VALUE_BYTES {
            return Err(Error::too_large("a value"));
        }
        Ok(self.out.try_reserve(size + 1024)?)
    }
}

/// Whether a number has decimals that a `numeric` with these limits lacks.
fn is_rounded(digits: i256, scale: i16, limits: Option<(u16, i16)>) -> bool {
    let excess = limits.map_or(0, |(_, kept)| i32::from(scale) - i32::from(kept));
    let power = || i256::from_i128(10).checked_pow(excess as u32);
    excess > 0 && power().map_or(digits, |power| digits % power) != i256::ZERO
}

/// Whether the type's input function could round the text.
fn may_be_rounded(text: &str, ty: SqlType) -> bool {
    match ty {
        SqlType::Numeric(Some((_, scale))) => {
            let (number, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
            let point = number.find('.').unwrap_or(number.len()) as i64;
            let last = number.rfind(|digit| matches!(digit, '1'..='9')).map(|last| last as i64);
            let decimals = last.map(|last| last - point + i64::from(last < point));
            decimals.is_some_and(|decimals| {
                decimals - i64::from(exponent.parse().unwrap_or(0_i32)) > scale.into()
            })
        }
        // Only the form that an export writes is understood here.
        SqlType::Interval { steps } if steps != [1; 3] && !text.ends_with("infinity") => {
            let mut scratch = Vec::new();
            Item::parse_interval(text).and_then(|item| item.to_stored(ty, &mut scratch)).is_none()
        }
        _ => false,
    }
}
