//! Takes rows out of a validated Arrow array, whichever of Arrow's layouts it has.

use std::ops::Range;

use arrow_data::ArrayData;
use arrow_schema::{DataType, IntervalUnit};
use pgcolumnar_format::{ColumnBuffer, ColumnKind, Value, memory};

use crate::array::Array;
use crate::error::{Error, Result, ensure};
use crate::types::WORD_DIGITS;

/// Stands for a row that is NULL because something above it is.
const ABSENT: usize = usize::MAX;

/// Raw values. Dictionaries and runs can make them far larger than the array, so it fails beyond `most_bytes`.
pub fn gather(data: &ArrayData, rows: Range<usize>, mut most_bytes: usize) -> Result<Array> {
    take(data, &memory::collect(rows)?, &mut most_bytes)
}

fn spend(budget: &mut usize, size: usize) -> Result<()> {
    *budget = budget.checked_sub(size).ok_or_else(|| Error::too_large("a row"))?;
    Ok(())
}

fn take(data: &ArrayData, rows: &[usize], budget: &mut usize) -> Result<Array> {
    use DataType as D;
    let is_null = |row: usize| row == ABSENT || data.is_null(row);
    let mapped = |map: &dyn Fn(usize) -> usize| {
        memory::collect(rows.iter().map(|&row| if is_null(row) { ABSENT } else { map(row) }))
    };
    let nulls = || memory::collect(rows.iter().map(|&row| is_null(row)));
    let children = data.child_data();
    let (width, is_view) = match data.data_type() {
        D::Dictionary(key, _) => {
            let keys = Integers::of(data, 0, key);
            return take(&children[0], &mapped(&|row| keys.get(row) as usize)?, budget);
        }
        D::RunEndEncoded(..) => {
            let (ends, runs) = (Integers::of(&children[0], 0, children[0].data_type()), children[0].len());
            let run_of = |row: usize| {
                let mut range = 0..runs;
                while !range.is_empty() {
                    let middle = range.start.midpoint(range.end);
                    range = if ends.get(middle) as usize <= data.offset() + row {
                        middle + 1..range.end
                    } else {
                        range.start..middle
                    };
                }
                range.start
            };
            let rows = mapped(&run_of)?;
            ensure(!rows.contains(&runs), "run of values")?;
            return take(&children[1], &rows, budget);
        }
        D::Struct(_) => {
            let rows = mapped(&|row| data.offset() + row)?;
            let fields = children.iter().map(|field| take(field, &rows, budget)).collect::<Result<_>>()?;
            return Ok(Array::Struct { is_null: nulls()?, fields });
        }
        D::List(_) | D::Map(..) | D::FixedSizeList(..) => (D::Int32, false),
        D::LargeList(_) => (D::Int64, false),
        D::ListView(_) => (D::Int32, true),
        D::LargeListView(_) => (D::Int64, true),
        _ => return scalars(data, rows, budget).map(Array::Scalar),
    };
    let (mut ends, mut elements) = (memory::with_capacity(rows.len())?, Vec::new());
    for &row in rows {
        let at = |buffer: usize, row: usize| Integers::of(data, buffer, &width).get(row) as usize;
        let range = match *data.data_type() {
            _ if is_null(row) => 0..0,
            D::FixedSizeList(_, length) => {
                (data.offset() + row) * length as usize..(data.offset() + row + 1) * length as usize
            }
            _ if is_view => at(0, row)..at(0, row) + at(1, row),
            _ => at(0, row)..at(0, row + 1),
        };
        spend(budget, range.len().saturating_mul(2 * size_of::<usize>()))?;
        elements.try_reserve(range.len())?;
        elements.extend(range);
        ends.push(elements.len() as u32);
    }
    Ok(Array::List { is_null: nulls()?, ends, elements: Box::new(take(&children[0], &elements, budget)?) })
}

/// Gives a row's bytes, from the array or from the scratch space.
type StringOf<'f> = dyn for<'a> Fn(usize, &'a ArrayData, &'a mut [u8; 32]) -> &'a [u8] + 'f;

fn scalars(data: &ArrayData, rows: &[usize], budget: &mut usize) -> Result<ColumnBuffer> {
    use DataType as D;
    let (ty, buffers) = (data.data_type(), data.buffers());
    let is_null = |row: usize| row == ABSENT || data.is_null(row) || *ty == D::Null;
    let fixed = |row: usize, width: usize| &buffers[0][(data.offset() + row) * width..][..width];
    let words = |word: &dyn Fn(usize) -> Option<i64>| {
        let mut values = ColumnBuffer::new(ColumnKind::Integer);
        for &row in rows {
            values.push(if is_null(row) {
                Value::Null
            } else {
                Value::Word(word(row).ok_or_else(|| Error::damaged("decimal"))?)
            })?;
        }
        Ok(values)
    };
    let mut strings = |write: &StringOf<'_>| {
        let (mut values, mut scratch) = (ColumnBuffer::new(ColumnKind::Bytes), [0; 32]);
        for &row in rows {
            if is_null(row) {
                values.push(Value::Null)?;
                continue;
            }
            let bytes = write(row, data, &mut scratch);
            spend(budget, bytes.len())?;
            values.push(Value::Bytes(bytes))?;
        }
        Ok(values)
    };
    let width = ty.primitive_width().unwrap_or(0);
    match *ty {
        D::Null => words(&|_| None),
        D::Boolean => {
            words(&|row| Some(arrow_buffer::bit_util::get_bit(&buffers[0], data.offset() + row).into()))
        }
        D::Decimal128(precision, _) if u16::from(precision) <= WORD_DIGITS => {
            words(&|row| i128::from_le_bytes(fixed(row, width).try_into().ok()?).try_into().ok())
        }
        D::Decimal128(..) | D::Decimal256(..) => strings(&|row, _, scratch| {
            scratch[..width].copy_from_slice(fixed(row, width));
            scratch[..width].reverse();
            &scratch[..width]
        }),
        D::Interval(unit) => strings(&|row, _, scratch| {
            let bytes = fixed(row, width);
            *scratch = [0; 32];
            match (unit, bytes.as_chunks().0) {
                (IntervalUnit::DayTime, &[days, milliseconds]) => {
                    scratch[4..8].copy_from_slice(&days);
                    scratch[8..16].copy_from_slice(
                        &(i64::from(i32::from_le_bytes(milliseconds)) * 1_000_000).to_le_bytes(),
                    );
                }
                _ => scratch[..width].copy_from_slice(bytes),
            }
            &scratch[..16]
        }),
        D::Float16 | D::FixedSizeBinary(_) => {
            let width = if let D::FixedSizeBinary(width) = *ty { width as usize } else { width };
            strings(&|row, data, _| &data.buffers()[0][(data.offset() + row) * width..][..width])
        }
        D::Utf8 | D::Binary | D::LargeUtf8 | D::LargeBinary => {
            let offsets =
                Integers::of(data, 0, if matches!(ty, D::Utf8 | D::Binary) { &D::Int32 } else { &D::Int64 });
            strings(&|row, data, _| {
                &data.buffers()[1][offsets.get(row) as usize..offsets.get(row + 1) as usize]
            })
        }
        D::Utf8View | D::BinaryView => strings(&|row, data, _| {
            let view = &data.buffers()[0][(data.offset() + row) * 16..][..16];
            let number = |index: usize| u32::from_le_bytes(view.as_chunks().0[index]) as usize;
            view[4..]
                .get(..number(0))
                .unwrap_or_else(|| &data.buffers()[1 + number(2)][number(3)..][..number(0)])
        }),
        _ => {
            let integers = Integers::of(data, 0, ty);
            words(&|row| Some(integers.get(row)))
        }
    }
}

/// A buffer of values of at most 64 bits, each extended to a word.
struct Integers<'a> {
    bytes: &'a [u8],
    width: usize,
    is_signed: bool,
}

impl<'a> Integers<'a> {
    fn of(data: &'a ArrayData, buffer: usize, ty: &DataType) -> Self {
        let width = ty.primitive_width().expect("the type is primitive");
        Self {
            bytes: &data.buffers()[buffer][data.offset() * width..],
            width,
            is_signed: !ty.is_unsigned_integer(),
        }
    }

    #[inline]
    fn get(&self, index: usize) -> i64 {
        let word = match self.width {
            1 => self.bytes[index].into(),
            2 => u16::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            4 => u32::from_le_bytes(self.bytes.as_chunks().0[index]).into(),
            _ => i64::from_le_bytes(self.bytes.as_chunks().0[index]),
        };
        let unused_bits = if self.is_signed { 64 - 8 * self.width } else { 0 };
        word << unused_bits >> unused_bits
    }
}
