//! Encodes a column of one stripe as a segment: head, bloom filters, dictionary, chunks.

mod bytes;
mod decimal;
mod words;

use std::ops::Range;

use zerocopy::IntoBytes;

use crate::bloom::Filters;
use crate::buffer::ColumnBuffer;
use crate::chunk::MAX_COMPRESSED_CHUNK_SIZE;
use crate::codec::{Codec, Compressor};
use crate::encoding::{Encoding, EncodingSet};
use crate::error::Result;
use crate::kernel::bitmap;
use crate::layout::{DictionaryHeader, GroupRecord, Header};
use crate::memory;
use crate::stream::encoder::Encoder;
use crate::stream::{analysis, positions};
use crate::value::ColumnKind;
use crate::{VECTOR_SIZE, wire};

/// A codec decodes an order of magnitude slower than the stages, so it must shrink a chunk to this share.
const CODEC_PERCENT: usize = 25;
/// Starting a codec takes longer than reading this much.
const MIN_CODEC_SIZE: usize = 5 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EncodeOptions {
    pub codec: Codec,
    /// For zstd only.
    pub level: i32,
    pub group_row_count: usize,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self { codec: Codec::Zstd, level: 3, group_row_count: 8 * VECTOR_SIZE }
    }
}

#[derive(Clone, Debug)]
pub struct EncodedColumn {
    /// The whole segment.
    pub bytes: Vec<u8>,
    pub head_size: usize,
}

/// With one build of the library, the same values and options give the same bytes on every CPU.
pub fn encode_column(buffer: &ColumnBuffer, options: &EncodeOptions) -> Result<EncodedColumn> {
    let mut segment = Segment::new(buffer, options)?;
    match buffer.kind() {
        ColumnKind::Integer => words::write_integers(&mut segment)?,
        ColumnKind::Float32 | ColumnKind::Float64 => words::write_floats(&mut segment)?,
        ColumnKind::Numeric => match decimal::Decimals::of(buffer)? {
            Some(decimals) => decimals.write(&mut segment)?,
            None => bytes::write(&mut segment)?,
        },
        ColumnKind::Text | ColumnKind::Bytes => bytes::write(&mut segment)?,
    }
    segment.finish()
}

/// The rows of one chunk group.
struct Group {
    rows: Range<usize>,
    /// Empty if there are none.
    nulls: Vec<u64>,
    null_count: usize,
}

impl Group {
    fn is_all_null(&self) -> bool {
        self.null_count == self.rows.len()
    }

    /// Gives the NULLs among this group's `words` the word of a neighbour.
    fn fill_nulls<T: Copy>(&self, words: &mut [T]) {
        if self.null_count > 0 {
            analysis::fill_gaps(words, &self.nulls);
        }
    }
}

/// A segment being written.
struct Segment<'a> {
    buffer: &'a ColumnBuffer,
    header: Header,
    codec: Option<Compressor>,
    /// The number of chunks that the codec skips, after it has failed on one.
    codec_rest: usize,
    encodings: EncodingSet,
    records: Vec<GroupRecord>,
    bounds: Vec<u8>,
    blooms: Option<Filters>,
    dictionary: Option<(DictionaryHeader, [Vec<u8>; 2])>,
    chunks: Vec<u8>,
}

impl<'a> Segment<'a> {
    fn new(buffer: &'a ColumnBuffer, options: &EncodeOptions) -> Result<Self> {
        let header = Header {
            kind: buffer.kind() as u8,
            row_count: wire::stored_size(buffer.len())?.into(),
            group_row_count: wire::stored_size(options.group_row_count.max(1))?.into(),
            ..Header::default()
        };
        Ok(Self {
            buffer,
            header,
            codec: Compressor::new(options.codec, options.level),
            codec_rest: 0,
            encodings: EncodingSet::default(),
            records: Vec::new(),
            bounds: Vec::new(),
            blooms: None,
            dictionary: None,
            chunks: Vec::new(),
        })
    }

    fn groups(&self) -> Result<Vec<Group>> {
        let (buffer, group_row_count) = (self.buffer, self.header.group_row_count.get() as usize);
        let mut groups = memory::with_capacity(buffer.len().div_ceil(group_row_count))?;
        for start in (0..buffer.len()).step_by(group_row_count) {
            let rows = start..buffer.len().min(start + group_row_count);
            let mut nulls = Vec::new();
            if start / 64 < buffer.nulls().len() {
                nulls.try_reserve_exact(rows.len().div_ceil(64))?;
                for first in rows.clone().step_by(VECTOR_SIZE) {
                    let len = VECTOR_SIZE.min(rows.end - first);
                    let marks = bitmap::read(buffer.nulls().as_bytes(), first, len);
                    nulls.extend_from_slice(&marks[..len.div_ceil(64)]);
                }
            }
            groups.push(Group { rows, null_count: bitmap::count(&nulls), nulls });
        }
        Ok(groups)
    }

    /// Adds the next group, whose bounds have been appended already. `write_streams` is not called if the
    /// record says it all: every row is NULL, or `is_constant` and none is.
    fn push_chunk(
        &mut self,
        group: &Group,
        mut record: GroupRecord,
        is_constant: bool,
        write_streams: impl FnOnce(&mut Encoder<'_>) -> Result<()>,
    ) -> Result<()> {
        if group.is_all_null() || is_constant && group.null_count == 0 {
            self.encodings = self.encodings.with(Encoding::Constant);
        } else {
            let start = self.chunks.len();
            memory::push(&mut self.chunks, Encoding::Plain as u8)?;
            if group.null_count > 0 {
                positions::write(&group.nulls, group.rows.len(), &mut self.chunks)?;
            }
            let mut encoder = Encoder::new(&mut self.chunks);
            write_streams(&mut encoder)?;
            self.encodings = self.encodings.union(encoder.used);
            self.compress_chunk(start)?;
        }
        record.chunk_end = wire::stored_size(self.chunks.len())?.into();
        record.null_count = (group.null_count as u32).into();
        record.bounds_end = wire::stored_size(self.bounds.len())?.into();
        memory::push(&mut self.records, record)
    }

    fn compress_chunk(&mut self, start: usize) -> Result<()> {
        let (plain, Some(codec)) = (&self.chunks[start + 1..], &mut self.codec) else { return Ok(()) };
        if !(MIN_CODEC_SIZE..=MAX_COMPRESSED_CHUNK_SIZE).contains(&plain.len()) {
            return Ok(());
        }
        if self.codec_rest > 0 {
            self.codec_rest -= 1;
            return Ok(());
        }
        let (size, mut compressed) = (plain.len(), Vec::new());
        codec.compress(plain, &mut compressed)?;
        if codec.pays(compressed.len(), size, CODEC_PERCENT) {
            self.encodings = self.encodings.with(codec.encoding());
            self.chunks.truncate(start);
            self.chunks.push(codec.encoding() as u8);
            wire::put_unsigned(&mut self.chunks, size as u64);
            self.chunks.extend(compressed);
        } else if !codec.pays(compressed.len() / 2, size, CODEC_PERCENT) {
            self.codec_rest = 15;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<EncodedColumn> {
        self.header.encodings = self.encodings.0.into();
        self.header.bloom_word_count =
            wire::stored_size(self.blooms.as_ref().map_or(0, Filters::word_count))?.into();
        let blooms = self.blooms.as_ref().map_or(&[][..], |blooms| blooms.words.as_bytes());
        let (dictionary, index, blocks) = match &self.dictionary {
            Some((header, [index, blocks])) => (header.as_bytes(), &index[..], &blocks[..]),
            None => Default::default(),
        };
        let head = [self.header.as_bytes(), dictionary, self.records.as_bytes(), &self.bounds];
        let body = [blooms, index, blocks, &self.chunks];
        let [head_size, body_size] =
            [head, body].map(|parts| parts.iter().map(|part| part.len()).sum::<usize>());
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(wire::stored_size(head_size + body_size)? as usize)?;
        head.iter().chain(&body).for_each(|part| bytes.extend_from_slice(part));
        Ok(EncodedColumn { bytes, head_size })
    }
}
