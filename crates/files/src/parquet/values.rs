//! Decodes the values of a page, in any encoding, to words or to strings.

use std::ops::Range;

use parquet::basic::Type as Physical;
use pgcolumnar_engine::cpu::vectorized;
use pgcolumnar_format::{Value, memory};

use super::hybrid;
use super::page::MOST_PAGE_BYTES;
use super::schema::Leaf;
use super::thrift::Reader;
use crate::error::{Error, Result, ensure};
use crate::types::FileType;

pub const PLAIN: usize = 0;
pub const PLAIN_DICTIONARY: usize = 2;
pub const RLE: usize = 3;
const DELTA_BINARY_PACKED: usize = 5;
const DELTA_LENGTH_BYTE_ARRAY: usize = 6;
const DELTA_BYTE_ARRAY: usize = 7;
pub const RLE_DICTIONARY: usize = 8;
const BYTE_STREAM_SPLIT: usize = 9;

/// Raw values that are not NULL.
pub enum Values {
    Words(Vec<i64>),
    Strings { bytes: Vec<u8>, spans: Vec<Span> },
}

#[derive(Clone, Copy, Default)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Values {
    /// The values are the page's `bytes` from `start` on.
    pub fn decode(leaf: &Leaf, encoding: usize, bytes: Vec<u8>, start: usize, count: usize) -> Result<Self> {
        let (mut reader, width) = (Reader::new(&bytes[start..]), leaf.width);
        let fixed = |reader: &mut Reader<'_>| {
            whole(count.checked_mul(width).filter(|&size| size <= reader.rest.len()))
        };
        let mut values = match (encoding, leaf.physical) {
            (PLAIN, Physical::BOOLEAN) => {
                let bits = whole(reader.take(count.div_ceil(8)))?;
                Self::Words(memory::collect(
                    (0..count).map(|index| i64::from(bits[index / 8] >> (index % 8) & 1)),
                )?)
            }
            (RLE, Physical::BOOLEAN) => {
                let bits = hybrid::decode(whole(prefixed(&mut reader))?, 1, count)?;
                Self::Words(memory::collect(bits.iter().map(|bit| i64::from(bit & 1)))?)
            }
            (PLAIN, Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE) => {
                let size = fixed(&mut reader)?;
                Self::Words(words(&reader.rest[..size], width)?)
            }
            (PLAIN, Physical::BYTE_ARRAY) => {
                ensure(count <= reader.rest.len() / 4, "page")?;
                let mut spans = memory::with_capacity(count)?;
                for _ in 0..count {
                    let length = whole(prefixed(&mut reader))?.len();
                    let end = bytes.len() - reader.rest.len();
                    spans.push(Span { start: (end - length) as u32, end: end as u32 });
                }
                Self::Strings { bytes, spans }
            }
            (PLAIN, _) => {
                fixed(&mut reader)?;
                Self::adjacent(bytes, start, std::iter::repeat_n(width as i64, count))?
            }
            (DELTA_BINARY_PACKED, Physical::INT32 | Physical::INT64) => {
                Self::Words(deltas(&mut reader, count, width)?)
            }
            (DELTA_LENGTH_BYTE_ARRAY, Physical::BYTE_ARRAY) => {
                let lengths = deltas(&mut reader, count, 4)?;
                let start = bytes.len() - reader.rest.len();
                Self::adjacent(bytes, start, lengths.into_iter())?
            }
            (DELTA_BYTE_ARRAY, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => {
                front_coded(&mut reader, count)?
            }
            (BYTE_STREAM_SPLIT, _) if width > 0 => {
                let size = fixed(&mut reader)?;
                let mut joined = memory::filled(0, size)?;
                for (lane, stream) in reader.rest[..size].chunks_exact(count.max(1)).enumerate() {
                    joined.chunks_exact_mut(width).zip(stream).for_each(|(value, &byte)| value[lane] = byte);
                }
                return Self::decode(leaf, PLAIN, joined, 0, count);
            }
            _ => return Err(Error::unsupported(format_args!("encoding {encoding} of {}", leaf.physical))),
        };
        match &mut values {
            Self::Words(words) if matches!(leaf.ty, FileType::Integer { bits: ..=32, is_signed: false }) => {
                words.iter_mut().for_each(|word| *word &= 0xFFFF_FFFF);
            }
            Self::Strings { bytes, spans } if leaf.is_word() => {
                let mut words = memory::with_capacity(count)?;
                for span in spans {
                    words.push(whole(short_decimal(&bytes[span.range()]))?);
                }
                values = Self::Words(words);
            }
            _ => {}
        }
        Ok(values)
    }

    fn adjacent(bytes: Vec<u8>, start: usize, lengths: impl ExactSizeIterator<Item = i64>) -> Result<Self> {
        let (mut spans, mut end) = (memory::with_capacity(lengths.len())?, start);
        for length in lengths {
            ensure((0..=(bytes.len() - end) as i64).contains(&length), "page")?;
            spans.push(Span { start: end as u32, end: end as u32 + length as u32 });
            end += length as usize;
        }
        Ok(Self::Strings { bytes, spans })
    }

    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        match self {
            Self::Words(words) => Value::Word(words[index]),
            Self::Strings { bytes, spans } => Value::Bytes(&bytes[spans[index].range()]),
        }
    }
}

fn whole<T>(part: Option<T>) -> Result<T> {
    part.ok_or_else(|| Error::damaged("page"))
}

/// Bytes that follow their length.
#[inline]
pub fn prefixed<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(reader.take(4)?.try_into().ok()?);
    reader.take(length as usize)
}

fn words(bytes: &[u8], width: usize) -> Result<Vec<i64>> {
    Ok(vectorized(
        #[inline(always)]
        || match width {
            4 => memory::collect(bytes.as_chunks().0.iter().map(|&word| i64::from(i32::from_le_bytes(word)))),
            _ => memory::collect(bytes.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word))),
        },
    )?)
}

fn short_decimal(bytes: &[u8]) -> Option<i64> {
    match bytes {
        [first, rest @ ..] if rest.len() < 8 => {
            Some(rest.iter().fold((*first as i8).into(), |word: i64, &byte| word << 8 | i64::from(byte)))
        }
        _ => crate::value::unscaled(bytes)?.to_i128()?.try_into().ok(),
    }
}

/// Integers of `width` bytes, as blocks of packed differences.
fn deltas(reader: &mut Reader<'_>, count: usize, width: usize) -> Result<Vec<i64>> {
    let mut words = memory::with_capacity(count)?;
    let mut read = || {
        let mut size = || usize::try_from(reader.unsigned()?).ok();
        let (block_length, part_count, stored_count) = (size()?, size()?, size()?);
        let part_length =
            block_length.checked_div(part_count).filter(|&length| length > 0 && length % 8 == 0)?;
        let mut word = reader.signed().filter(|_| stored_count == count)?;
        words.extend((count > 0).then_some(word));
        while words.len() < count {
            let (least, bit_counts) = (reader.signed()?, reader.take(part_count)?);
            for bit_count in bit_counts.iter().map(|&bit_count| usize::from(bit_count)) {
                let used = part_length.min(count - words.len());
                if used == 0 {
                    break;
                }
                let size = (part_length / 8).checked_mul(bit_count).filter(|_| bit_count <= 64)?;
                let mut packed = reader.take(size.min(reader.rest.len()))?.iter();
                let (mut bits, mut held) = (0_u128, 0);
                for _ in 0..used {
                    while held < bit_count {
                        (bits, held) = (bits | u128::from(*packed.next()?) << held, held + 8);
                    }
                    word = word.wrapping_add(least).wrapping_add((bits & ((1 << bit_count) - 1)) as i64);
                    (bits, held) = (bits >> bit_count, held - bit_count);
                    words.push(word);
                }
            }
        }
        Some(())
    };
    whole(read())?;
    if width == 4 {
        words.iter_mut().for_each(|word| *word = (*word as i32).into());
    }
    Ok(words)
}

/// Strings that each start with a part of the one before.
fn front_coded(reader: &mut Reader<'_>, count: usize) -> Result<Values> {
    let (shared, own) = (deltas(reader, count, 4)?, deltas(reader, count, 4)?);
    ensure(shared.iter().chain(&own).all(|&length| length >= 0), "page")?;
    let size = shared.iter().chain(&own).sum::<i64>() as usize;
    if size > MOST_PAGE_BYTES {
        return Err(Error::too_large("a page"));
    }
    let (mut bytes, mut previous) = (memory::with_capacity(size)?, 0..0);
    for (&shared, &own) in shared.iter().zip(&own) {
        ensure(shared as usize <= previous.len(), "page")?;
        bytes.extend_from_within(previous.start..previous.start + shared as usize);
        bytes.extend_from_slice(whole(reader.take(own as usize))?);
        previous = previous.end..bytes.len();
    }
    Values::adjacent(bytes, 0, shared.iter().zip(&own).map(|(shared, own)| shared + own))
}
