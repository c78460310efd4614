//! The mix of runs and packed bits that levels and dictionary codes are stored in.

use pgcolumnar_format::memory;

use super::thrift::Reader;
use crate::error::{Error, Result};

/// Packed values come in groups of this many.
const GROUP: usize = 8;
/// A group of the widest values, and what a load of its last value reads beyond it.
const GROUP_BYTES: usize = 40;
/// Shorter runs are packed.
const SHORTEST_RUN: usize = 16;

pub fn width_of(greatest: u32) -> usize {
    (u32::BITS - greatest.leading_zeros()) as usize
}

/// Whether the bytes start with a run of at least `count` times a value of at most 8 bits.
pub fn starts_with_run(bytes: &[u8], value: u8, count: usize) -> bool {
    let mut reader = Reader::new(bytes);
    reader.unsigned().is_some_and(|head| head & 1 == 0 && head >> 1 >= count as u64)
        && reader.byte() == Some(value)
}

pub fn decode(bytes: &[u8], width: usize, count: usize) -> Result<Vec<u32>> {
    let mut values = memory::filled(0, count + GROUP)?;
    fill(bytes, width, count, &mut values).ok_or_else(|| Error::damaged("run of levels or codes"))?;
    values.truncate(count);
    Ok(values)
}

fn fill(bytes: &[u8], width: usize, count: usize, values: &mut [u32]) -> Option<()> {
    let (mut reader, mut done, unpack) = (Reader::new(bytes), 0, UNPACKERS.get(width)?);
    while done < count && width > 0 {
        let head = reader.unsigned()?;
        let length = usize::try_from(head >> 1).ok()?;
        if head & 1 == 0 {
            let value =
                reader.take(width.div_ceil(8))?.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
            let end = count.min(done.saturating_add(length));
            if value != 0 {
                values[done..end].fill(value);
            }
            done = end;
        } else {
            let group_count = length.min((count - done).div_ceil(GROUP));
            unpack(reader.rest, values[done..][..group_count * GROUP].as_chunks_mut().0);
            // Some writers leave out the padding of the last group.
            let used = (group_count * GROUP).min(count - done);
            reader.take((used * width).div_ceil(8))?;
            done += used;
        }
    }
    Some(())
}

type Unpacker = fn(&[u8], &mut [[u32; GROUP]]);

macro_rules! unpackers {
    ($($width:literal)*) => { [$(unpack::<$width>),*] };
}

const UNPACKERS: [Unpacker; 33] =
    unpackers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);

/// Missing bytes count as zeros.
fn unpack<const WIDTH: usize>(bytes: &[u8], groups: &mut [[u32; GROUP]]) {
    let mut padded;
    for (index, group) in groups.iter_mut().enumerate() {
        let rest = bytes.get(index * WIDTH..).unwrap_or_default();
        let packed = match rest.first_chunk() {
            Some(packed) => packed,
            None => {
                padded = pad(rest);
                &padded
            }
        };
        *group = std::array::from_fn(|lane| {
            let word =
                u64::from_le_bytes(*packed[lane * WIDTH / 8..].first_chunk().expect("the group is padded"));
            (word >> (lane * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32
        });
    }
}

#[cold]
fn pad(bytes: &[u8]) -> [u8; GROUP_BYTES] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

pub fn encode(values: &[u32], width: usize, out: &mut Vec<u8>) -> Result<()> {
    out.try_reserve(values.len() * (width + 1) / 8 + values.len() / 4 + 64)?;
    let (mut packed_from, mut next) = (0, 0);
    while let Some(window) = values.get(next..).and_then(<[u32]>::first_chunk::<SHORTEST_RUN>) {
        if window.iter().fold(0, |difference, value| difference | (value ^ window[0])) != 0 {
            next += GROUP;
            continue;
        }
        let length = values[next..].iter().take_while(|&&value| value == window[0]).count();
        pack(&values[packed_from..next], width, out);
        write_run(window[0], length, width, out);
        next += length;
        packed_from = next;
    }
    pack(&values[packed_from..], width, out);
    Ok(())
}

pub fn write_run(value: u32, length: usize, width: usize, out: &mut Vec<u8>) {
    write_unsigned(length << 1, out);
    out.extend(&value.to_le_bytes()[..width.div_ceil(8)]);
}

fn pack(values: &[u32], width: usize, out: &mut Vec<u8>) {
    if values.is_empty() {
        return;
    }
    let group_count = values.len().div_ceil(GROUP);
    write_unsigned(group_count << 1 | 1, out);
    let end = out.len() + group_count * width;
    let (mut bits, mut bit_count) = (0_u64, 0);
    for &value in values {
        bits |= u64::from(value) << bit_count;
        bit_count += width;
        if bit_count >= 32 {
            out.extend_from_slice(&(bits as u32).to_le_bytes());
            (bits, bit_count) = (bits >> 32, bit_count - 32);
        }
    }
    out.extend_from_slice(&bits.to_le_bytes());
    out.resize(end, 0);
}

fn write_unsigned(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn decodes_what_was_encoded(width in 0..=32_usize, runs in prop::collection::vec((any::<u32>(), 1..40_usize), 0..30)) {
            let mask = ((1_u64 << width) - 1) as u32;
            let values: Vec<u32> = runs.iter().flat_map(|&(value, length)| vec![value & mask; length]).collect();
            let mut bytes = Vec::new();
            encode(&values, width, &mut bytes).unwrap();
            prop_assert_eq!(&decode(&bytes, width, values.len()).unwrap(), &values);
            prop_assert!(width == 0 || decode(&bytes, width, values.len() + GROUP).is_err());
        }
    }
}
