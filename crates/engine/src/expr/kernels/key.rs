//! The kernels behind [`crate::expr::Expr::key`].

use super::arithmetic::{double, single};
use super::loops::{map_blocks, map_rows, test_blocks};
use super::{Call, Outcome};
use crate::decimal::Decimal;
use crate::vector::{Bitmap, Form, Interval, LogicalType, NumericParts, Vector, float_rank, trim_padding};

/// The keys of -Infinity, Infinity and NaN, by class, among those of 18-digit numbers.
const SPECIAL_KEYS: [(i8, i64); 3] = [(-2, i64::MIN), (2, i64::MAX - 1), (3, i64::MAX)];

pub fn to_key(call: &Call<'_>, out: &mut Vector) -> Outcome {
    let (input, rows, mut payloads) = (call.args[0], call.rows, Vector::default());
    let input =
        if let Form::Wide { .. } = input.form() { input.as_bytes(rows, &mut payloads)? } else { input };
    Ok(match call.types[0] {
        LogicalType::Float32 => {
            map_blocks(call.words(), rows, out.start_words(), |a, _| (float_rank(single(a)), true))
        }
        LogicalType::Float64 => {
            map_blocks(call.words(), rows, out.start_words(), |a, _| (float_rank(double(a)), true))
        }
        LogicalType::Numeric { fixed_scale: Some(scale) } if input.scale() == Some(scale) => {
            *out.start_words() = *input.words();
            Bitmap::EMPTY
        }
        LogicalType::Numeric { fixed_scale: Some(scale) } => map_rows(rows, out.start_words(), |row| {
            if let Some(number) = Decimal::read(input, row) {
                return number.digits_at(scale.into())?.try_into().ok();
            }
            let class = NumericParts::of(input.bytes(row)).class;
            SPECIAL_KEYS.into_iter().find(|special| special.0 == class).map(|special| special.1)
        }),
        ty => match input.scale() {
            Some(scale) => call.map_to_bytes(out, |row| Some(short_key(input.words()[row], scale)))?,
            _ => call.write_bytes(
                out,
                |row| input.bytes(row).len() + 16,
                |row, key| {
                    write_key(ty, input.bytes(row), key);
                    Some(())
                },
            )?,
        },
    })
}

/// The key of a `numeric` whose digits fit a word. Its last byte is the least scale that the value needs.
fn short_key(mut digits: i64, mut scale: u8) -> [u8; 9] {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    let mut key = [scale; 9];
    key[..8].copy_from_slice(&digits.to_le_bytes());
    key
}

/// Appends bytes that are identical for all values that equal this one.
pub fn write_key(ty: LogicalType, bytes: &[u8], key: &mut Vec<u8>) {
    match ty {
        LogicalType::Numeric { .. } => {
            let parts = NumericParts::of(bytes);
            let scale = u8::try_from(parts.least_scale()).ok();
            if let Some((digits, scale)) = scale.and_then(|scale| parts.word_at(scale)).zip(scale) {
                return key.extend(short_key(digits, scale));
            }
            // The length is even, unlike that of a short key.
            key.extend(i16::from(parts.class).to_le_bytes());
            key.extend(parts.weight.to_le_bytes());
            key.extend_from_slice(parts.digits);
        }
        LogicalType::Interval => {
            key.extend(Interval::from_bytes(bytes).unwrap_or_default().span().to_le_bytes())
        }
        LogicalType::Char { .. } => key.extend_from_slice(trim_padding(bytes)),
        _ => key.extend_from_slice(bytes),
    }
}

pub fn from_key(call: &Call<'_>, out: &mut Vector) -> Outcome {
    let LogicalType::Numeric { fixed_scale: Some(scale) } = call.ty else {
        unreachable!("only these keys restore")
    };
    let keys = call.args[0].words();
    if test_blocks([keys; 2], call.rows, |key, _| key.unsigned_abs() >= (i64::MAX - 1) as u64).is_empty() {
        *out.start_decimal(scale) = *keys;
        return Ok(Bitmap::EMPTY);
    }
    out.start_bytes();
    for row in call.rows.iter() {
        match SPECIAL_KEYS.into_iter().find(|special| special.1 == keys[row]) {
            Some((class, _)) => out.set_bytes(row, &NumericParts::special_payload(class))?,
            None => out.set_numeric(row, keys[row].into(), scale.into())?,
        }
    }
    Ok(Bitmap::EMPTY)
}
