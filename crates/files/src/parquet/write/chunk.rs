//! Encodes one leaf of one row group as pages, with its statistics.

use std::ops::Range;

use bytes::Bytes;
use parquet::basic::{CompressionCodec as Codec, ConvertedType, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use pgcolumnar_engine::cpu::word_bounds;

use super::dictionary::Dictionary;
use super::levels::{Leaf, leaves};
use crate::array::Array;
use crate::error::Result;
use crate::export::RawValues;
use crate::parquet::{codec, hybrid};

/// A page ends with the row that passes either.
const PAGE_VALUES: usize = 32 << 10;
const PAGE_BYTES: usize = 1 << 20;
/// Readers hold a dictionary whole.
const MOST_DICTIONARY_BYTES: usize = 32 << 20;
const MOST_BOUND_BYTES: usize = 64;

pub struct EncodedChunk {
    pub bytes: Bytes,
    pub description: ColumnCloseResult,
}

/// `columns` describe the array's leaves.
pub fn encode(
    array: &Array<RawValues>,
    row_count: usize,
    is_nullable: bool,
    columns: &[ColumnDescPtr],
    codec: Codec,
) -> Result<Vec<EncodedChunk>> {
    let encode = |(leaf, column)| ChunkWriter { leaf, column, codec }.write(row_count);
    leaves(array, row_count, is_nullable)?.iter().zip(columns).map(encode).collect()
}

struct ChunkWriter<'a> {
    leaf: &'a Leaf<'a>,
    column: &'a ColumnDescPtr,
    codec: Codec,
}

impl ChunkWriter<'_> {
    fn write(&self, row_count: usize) -> Result<EncodedChunk> {
        let Leaf { values, words, definitions, .. } = self.leaf;
        let most_entries = match self.column.physical_type() {
            Physical::BOOLEAN => 0,
            _ if values.is_word() => words.len() / 4,
            _ if values.strings.bytes.len() > MOST_DICTIONARY_BYTES => 0,
            _ => words.len() - words.len() / 8,
        };
        let dictionary = Dictionary::of(words, most_entries)?;
        let (mut sink, mut plain_size) = (TrackedWrite::new(Vec::new()), 0);
        let mut write_page = |bytes: Vec<u8>, describe: &dyn Fn(Bytes) -> Page| -> Result<usize> {
            let (size, buf) = (bytes.len(), codec::compress(self.codec, bytes)?);
            sink.inner_mut().try_reserve(buf.len() + (16 << 10))?;
            let page = CompressedPage::new(describe(buf.into()), size);
            plain_size += SerializedPageWriter::new(&mut sink).write_page(page)?.uncompressed_size;
            Ok(sink.bytes_written())
        };
        let (mut encoding, mut data_offset) = (Encoding::PLAIN, 0);
        if let Some(Dictionary { entries, .. }) = &dictionary {
            let (mut bytes, num_values) = (Vec::new(), entries.len() as u32);
            self.write_plain(entries, &mut bytes)?;
            data_offset = write_page(bytes, &|buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding,
                is_sorted: false,
            })?;
            encoding = Encoding::RLE_DICTIONARY;
        }
        let level_count = definitions.len().max(words.len());
        let (mut levels, mut present) = (0..0, 0..0);
        while levels.end < level_count {
            (levels, present) = self.next_page(levels.end, present.end, dictionary.is_none());
            let mut bytes = self.levels(&levels)?;
            match &dictionary {
                Some(Dictionary { entries, codes }) => {
                    let width = hybrid::width_of(entries.len() as u32 - 1).max(1);
                    bytes.push(width as u8);
                    hybrid::encode(&codes[present.clone()], width, &mut bytes)?;
                }
                None => self.write_plain(&words[present.clone()], &mut bytes)?,
            }
            write_page(bytes, &|buf| Page::DataPage {
                buf,
                num_values: levels.len() as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let distinct = dictionary.as_ref().map_or(&words[..], |dictionary| &dictionary.entries);
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression_codec(self.codec)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(level_count as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_size as i64)
            .set_dictionary_page_offset(dictionary.is_some().then_some(0))
            .set_data_page_offset(data_offset as i64)
            .set_statistics(self.statistics(distinct, level_count - words.len()))
            .build()?;
        let description = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: row_count as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(EncodedChunk { bytes, description })
    }

    /// The levels and the words of the page that starts at these.
    fn next_page(
        &self,
        first_level: usize,
        first_word: usize,
        is_plain: bool,
    ) -> (Range<usize>, Range<usize>) {
        let Leaf { values, words, repetitions, definitions } = self.leaf;
        let (level_count, counts_bytes) = (definitions.len().max(words.len()), is_plain && !values.is_word());
        if definitions.is_empty() && !counts_bytes {
            let rows = first_level..level_count.min(first_level + PAGE_VALUES);
            return (rows.clone(), rows);
        }
        let (mut level, mut word, mut size) = (first_level, first_word, 0);
        while level < level_count
            && ((level - first_level < PAGE_VALUES && size < PAGE_BYTES)
                || repetitions.get(level).is_some_and(|&own| own > 0))
        {
            if definitions.get(level).is_none_or(|&own| own == self.column.max_def_level() as u32) {
                size += if counts_bytes { self.string(words[word]).len() } else { 0 };
                word += 1;
            }
            level += 1;
        }
        (first_level..level, first_word..word)
    }

    fn levels(&self, range: &Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let kinds = [
            (&self.leaf.repetitions, self.column.max_rep_level()),
            (&self.leaf.definitions, self.column.max_def_level()),
        ];
        for (levels, greatest) in kinds.into_iter().filter(|(_, greatest)| *greatest > 0) {
            let (start, width) = (bytes.len() + 4, hybrid::width_of(greatest as u32));
            bytes.resize(start, 0);
            match levels.get(range.clone()) {
                Some(levels) => hybrid::encode(levels, width, &mut bytes)?,
                None => hybrid::write_run(greatest as u32, range.len(), width, &mut bytes),
            }
            let size = (bytes.len() - start) as u32;
            bytes[start - 4..start].copy_from_slice(&size.to_le_bytes());
        }
        Ok(bytes)
    }

    fn string(&self, word: i64) -> &[u8] {
        self.leaf.values.strings.get(word as usize)
    }

    fn write_plain(&self, words: &[i64], out: &mut Vec<u8>) -> Result<()> {
        let string_bytes = if self.leaf.values.is_word() {
            0
        } else {
            words.iter().map(|&word| self.string(word).len()).sum()
        };
        out.try_reserve(8 * words.len() + string_bytes)?;
        match self.column.physical_type() {
            Physical::BOOLEAN => {
                out.extend(
                    words
                        .chunks(8)
                        .map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit != 0))),
                );
            }
            Physical::INT32 | Physical::FLOAT => {
                out.extend(words.iter().flat_map(|&word| (word as i32).to_le_bytes()))
            }
            Physical::INT64 | Physical::DOUBLE => out.extend_from_slice(zerocopy::IntoBytes::as_bytes(words)),
            physical => {
                for string in words.iter().map(|&word| self.string(word)) {
                    if physical == Physical::BYTE_ARRAY {
                        out.extend_from_slice(&(string.len() as u32).to_le_bytes());
                    }
                    out.extend_from_slice(string);
                }
            }
        }
        Ok(())
    }

    /// `words` has each value at least once.
    fn statistics(&self, words: &[i64], null_count: usize) -> Statistics {
        fn of<T>(range: Option<(T, T)>, null_count: usize) -> ValueStatistics<T> {
            let (least, most) = range.unzip();
            ValueStatistics::new(least, most, None, Some(null_count as u64), false)
        }
        let integers = || (!words.is_empty()).then(|| word_bounds(words));
        let strings = || words.iter().map(|&word| self.string(word));
        // Readers that take NaN for the greatest number would skip it by bounds that leave it out.
        let floats = |number: fn(i64) -> f64| {
            let numbers = || words.iter().map(move |&word| number(word));
            let range = numbers().min_by(f64::total_cmp).zip(numbers().max_by(f64::total_cmp));
            range.filter(|_| !numbers().any(f64::is_nan))
        };
        match self.column.physical_type() {
            Physical::BOOLEAN => {
                Statistics::Boolean(of(integers().map(|(least, most)| (least != 0, most != 0)), null_count))
            }
            Physical::INT32 => {
                Statistics::Int32(of(integers().map(|(least, most)| (least as i32, most as i32)), null_count))
            }
            Physical::INT64 => Statistics::Int64(of(integers(), null_count)),
            Physical::FLOAT => {
                let range = floats(|word| f32::from_bits(word as u32).into())
                    .map(|(least, most)| (least as f32, most as f32));
                Statistics::Float(of(range, null_count).with_nan_count(range.map(|_| 0)))
            }
            Physical::DOUBLE => {
                let range = floats(|word| f64::from_bits(word as u64));
                Statistics::Double(of(range, null_count).with_nan_count(range.map(|_| 0)))
            }
            Physical::BYTE_ARRAY => {
                let range = strings().min().zip(strings().max());
                let is_exact =
                    range.is_some_and(|(least, most)| least.len().max(most.len()) <= MOST_BOUND_BYTES);
                let range = range.and_then(|(least, most)| Some((lower_bound(least), upper_bound(most)?)));
                Statistics::ByteArray(
                    of(range, null_count).with_min_is_exact(is_exact).with_max_is_exact(is_exact),
                )
            }
            _ => {
                let signed = |bytes: &&[u8]| {
                    (bytes[0] as i8, i128::from_be_bytes((*bytes).try_into().unwrap_or_default()))
                };
                let range = match self.column.converted_type() {
                    ConvertedType::INTERVAL => None,
                    ConvertedType::DECIMAL => strings().min_by_key(signed).zip(strings().max_by_key(signed)),
                    _ => strings().min().zip(strings().max()),
                };
                let owned = |bytes: &[u8]| FixedLenByteArray::from(bytes.to_vec());
                Statistics::FixedLenByteArray(of(
                    range.map(|(least, most)| (owned(least), owned(most))),
                    null_count,
                ))
            }
        }
    }
}

/// A short prefix that ends where a character does.
fn lower_bound(string: &[u8]) -> ByteArray {
    let is_boundary = |&end: &usize| string.get(end).is_none_or(|byte| byte & 0xC0 != 0x80);
    string[..(0..=string.len().min(MOST_BOUND_BYTES)).rfind(is_boundary).unwrap_or(0)].to_vec().into()
}

/// A short string that is not below this one, and is text if this is.
fn upper_bound(string: &[u8]) -> Option<ByteArray> {
    if string.len() <= MOST_BOUND_BYTES {
        return Some(string.to_vec().into());
    }
    let last = string[..MOST_BOUND_BYTES].iter().rposition(|&byte| byte < 0x7F)?;
    Some([&string[..last], &[string[last] + 1]].concat().into())
}
