//! One row's values, back to back: how small writes are stored until they are packed into a stripe.
//!
//! Each value starts with a LEB128 tag: 0 is NULL, `1 + n` a word in `n` sign-extended bytes, and
//! `10 + n` a string of `n` bytes. So a row can be read without knowing its table.

use crate::error::{Error, Result};
use crate::value::Value;

const WORD_TAG: usize = 1;
const BYTES_TAG: usize = WORD_TAG + 9;

#[inline]
pub fn push_value(row: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Null => row.push(0),
        Value::Word(word) => {
            let bits = if word == 0 { 0 } else { 65 - (word ^ (word >> 63)).leading_zeros() as usize };
            row.push((WORD_TAG + bits.div_ceil(8)) as u8);
            row.extend_from_slice(&word.to_le_bytes()[..bits.div_ceil(8)]);
        }
        Value::Bytes(bytes) => {
            let mut tag = BYTES_TAG + bytes.len();
            while tag >= 0x80 {
                row.push(tag as u8 | 0x80);
                tag >>= 7;
            }
            row.push(tag as u8);
            row.extend_from_slice(bytes);
        }
    }
}

/// Takes the first value off `row`. `None` means that the row has no more.
#[inline]
pub fn take_value<'a>(row: &mut &'a [u8]) -> Result<Option<Value<'a>>> {
    const DAMAGED: Error = Error::Damaged("row");
    let Some(&first) = row.split_off_first() else { return Ok(None) };
    let (mut tag, mut last, mut shift) = (usize::from(first & 0x7f), first, 7);
    while last >= 0x80 {
        last = *row.split_off_first().filter(|_| shift <= 28).ok_or(DAMAGED)?;
        tag |= usize::from(last & 0x7f) << shift;
        shift += 7;
    }
    Ok(Some(match tag {
        0 => Value::Null,
        WORD_TAG..BYTES_TAG => {
            let bytes = row.split_off(..tag - WORD_TAG).ok_or(DAMAGED)?;
            let sign = bytes.last().map_or(0, |&byte| i64::from(byte as i8) >> 7);
            Value::Word(bytes.iter().rfold(sign, |word, &byte| word << 8 | i64::from(byte)))
        }
        _ => Value::Bytes(row.split_off(..tag - BYTES_TAG).ok_or(DAMAGED)?),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(values: &[Value]) -> Vec<u8> {
        let mut row = Vec::new();
        values.iter().for_each(|&value| push_value(&mut row, value));
        row
    }

    fn decode(mut row: &[u8]) -> Result<Vec<Value<'_>>> {
        std::iter::from_fn(|| take_value(&mut row).transpose()).collect()
    }

    #[test]
    fn values_of_every_length_round_trip() {
        let text = [7; 20_000];
        let words = (0..64)
            .flat_map(|shift| [1i64 << shift, !(1 << shift), (1i64 << shift).wrapping_sub(1), -1 << shift]);
        let strings = [0, 1, 117, 118, 16_373, 16_374, 20_000].map(|length| Value::Bytes(&text[..length]));
        let values: Vec<_> = words.map(Value::Word).chain(strings).chain([Value::Null]).collect();
        assert_eq!(decode(&encode(&values)).unwrap(), values);
    }

    #[test]
    fn golden_bytes() {
        let values = [Value::Null, Value::Word(0), Value::Word(-1), Value::Word(128), Value::Bytes(b"ab")];
        assert_eq!(encode(&values), [0, 1, 2, 0xff, 3, 0x80, 0, 12, b'a', b'b']);
    }

    #[test]
    fn a_cut_or_endless_value_is_an_error() {
        for row in [&[3, 1][..], &[12, b'a'], &[0x80], &[0xff; 20]] {
            assert_eq!(decode(row), Err(Error::Damaged("row")));
        }
    }
}
