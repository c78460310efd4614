//! Finds the pages of a column chunk, and decodes one at a time.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use parquet::basic::CompressionCodec as Codec;
use pgcolumnar_engine::cpu::vectorized;
use pgcolumnar_format::memory;

use super::schema::Leaf;
use super::thrift::{Reader, STRUCT};
use super::values::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY, Values, prefixed};
use super::{codec, hybrid};
use crate::array::MOST_ELEMENTS;
use crate::error::{Error, Result, ensure};

/// Writers aim at about a megabyte, but a page holds at least one value, and that may have a gigabyte.
pub const MOST_PAGE_BYTES: usize = (1 << 30) + (1 << 20);
/// A header is short, but for the bounds that it may hold.
const HEADER_SIZES: [u64; 3] = [128, 16 << 10, 16 << 20];

const DATA_PAGE: usize = 0;
const DICTIONARY_PAGE: usize = 2;
const DATA_PAGE_V2: usize = 3;

#[derive(Default)]
pub struct Header {
    kind: usize,
    /// Where the page's bytes start in the file.
    offset: u64,
    stored_size: usize,
    plain_size: usize,
    checksum: Option<u32>,
    /// With NULLs and empty lists.
    pub value_count: usize,
    encoding: usize,
    /// Of the repetition and the definition levels: their encodings or, in version 2, their sizes.
    levels: [usize; 2],
    is_uncompressed: bool,
}

pub struct Page {
    /// Either is empty if every value has the only or the greatest level.
    pub repetitions: Vec<u32>,
    pub definitions: Vec<u32>,
    pub content: Content,
}

pub enum Content {
    Values(Values),
    /// Each is in the chunk's dictionary.
    Codes(Vec<u32>),
}

/// The headers of a chunk's dictionary page and of its data pages, which hold `value_count` values.
pub fn read_headers(
    file: &File,
    mut bytes: Range<u64>,
    value_count: usize,
) -> Result<(Option<Header>, Vec<Header>)> {
    let (mut dictionary, mut pages, mut seen) = (None, Vec::new(), 0);
    while seen < value_count {
        let header = Header::read(file, &bytes)?;
        bytes.start = header.offset + header.stored_size as u64;
        ensure(bytes.start <= bytes.end, "page header")?;
        if header.plain_size.max(header.stored_size) > MOST_PAGE_BYTES || header.value_count > MOST_ELEMENTS {
            return Err(Error::too_large("a page"));
        }
        match header.kind {
            DICTIONARY_PAGE => ensure(dictionary.replace(header).is_none(), "page header")?,
            DATA_PAGE | DATA_PAGE_V2 if header.value_count > 0 => {
                seen += header.value_count;
                memory::push(&mut pages, header)?;
            }
            _ => {}
        }
    }
    ensure(seen == value_count, "page header")?;
    Ok((dictionary, pages))
}

impl Header {
    fn read(file: &File, bytes: &Range<u64>) -> Result<Self> {
        for size in HEADER_SIZES {
            let start = read_at(file, bytes.start, size.min(bytes.end - bytes.start) as usize)?;
            let mut reader = Reader::new(&start);
            if let Some(header) = Self::parse(&mut reader) {
                return Ok(Self { offset: bytes.start + (start.len() - reader.rest.len()) as u64, ..header });
            }
        }
        Err(Error::damaged("page header"))
    }

    fn parse(reader: &mut Reader<'_>) -> Option<Self> {
        let (mut header, mut required_count) = (Self::default(), 0);
        reader.fields(|reader, outer, kind| {
            required_count += usize::from(matches!(outer, 1..=3));
            match (outer, kind) {
                (1, _) => header.kind = reader.size()?,
                (2, _) => header.plain_size = reader.size()?,
                (3, _) => header.stored_size = reader.size()?,
                (4, _) => header.checksum = Some(reader.signed()? as u32),
                // The headers of a data page, a dictionary page and a data page of version 2.
                (5 | 7 | 8, STRUCT) => reader.fields(|reader, id, kind| {
                    match (outer, id) {
                        (_, 1) => header.value_count = reader.size()?,
                        (5 | 7, 2) | (8, 4) => header.encoding = reader.size()?,
                        (5, 4) | (8, 6) => header.levels[0] = reader.size()?,
                        (5, 3) | (8, 5) => header.levels[1] = reader.size()?,
                        (8, 7) => header.is_uncompressed = !Reader::is_true(kind),
                        _ => reader.skip(kind, 1)?,
                    }
                    Some(())
                })?,
                _ => reader.skip(kind, 0)?,
            }
            Some(())
        })?;
        (required_count == 3).then_some(header)
    }

    fn read_bytes(&self, file: &File, codec: Codec) -> Result<Vec<u8>> {
        let stored = read_at(file, self.offset, self.stored_size)?;
        if let Some(expected) = self.checksum {
            let mut checksum = flate2::Crc::new();
            checksum.update(&stored);
            ensure(checksum.sum() == expected, "page: its checksum is wrong")?;
        }
        if codec == Codec::UNCOMPRESSED || self.is_uncompressed {
            return Ok(stored);
        }
        let level_size = if self.kind == DATA_PAGE_V2 { self.levels.iter().sum() } else { 0 };
        ensure(level_size <= stored.len().min(self.plain_size), "page header")?;
        ensure(self.plain_size - level_size <= codec::most_plain_bytes(codec, stored.len()), "page header")?;
        let mut plain = memory::filled(0, self.plain_size)?;
        plain[..level_size].copy_from_slice(&stored[..level_size]);
        codec::decompress(codec, &stored[level_size..], &mut plain[level_size..])?;
        Ok(plain)
    }

    /// About what it takes once it is decoded.
    pub fn decoded_bytes(&self) -> usize {
        self.plain_size.max(self.stored_size) + self.value_count * size_of::<i64>()
    }

    pub fn has_codes(&self) -> bool {
        matches!(self.encoding, PLAIN_DICTIONARY | RLE_DICTIONARY)
    }

    pub fn read_dictionary(&self, file: &File, codec: Codec, leaf: &Leaf) -> Result<Values> {
        ensure(matches!(self.encoding, PLAIN | PLAIN_DICTIONARY), "page header")?;
        Values::decode(leaf, PLAIN, self.read_bytes(file, codec)?, 0, self.value_count)
    }

    /// `entry_count` is that of the chunk's dictionary.
    pub fn read_page(&self, file: &File, codec: Codec, leaf: &Leaf, entry_count: usize) -> Result<Page> {
        let bytes = self.read_bytes(file, codec)?;
        let mut reader = Reader::new(&bytes);
        let mut levels = |index: usize, greatest: u8, is_usual: bool| {
            let stored = match self.kind {
                DATA_PAGE_V2 => reader.take(self.levels[index]),
                _ if greatest == 0 => Some(&[][..]),
                _ if self.levels[index] == RLE => prefixed(&mut reader),
                _ => return Err(Error::unsupported("the deprecated encoding BIT_PACKED")),
            };
            let stored = stored.ok_or_else(|| Error::damaged("page"))?;
            if greatest == 0 || (is_usual && hybrid::starts_with_run(stored, greatest, self.value_count)) {
                return Ok(Vec::new());
            }
            let levels = hybrid::decode(stored, hybrid::width_of(greatest.into()), self.value_count)?;
            ensure(are_below(&levels, usize::from(greatest) + 1), "level").map(|()| levels)
        };
        let (repetitions, definitions) =
            (levels(0, leaf.repetition, false)?, levels(1, leaf.definition, true)?);
        let count =
            self.value_count - definitions.iter().filter(|&&level| level < leaf.definition.into()).count();
        let content = if count == 0 {
            Content::Codes(Vec::new())
        } else if self.has_codes() {
            let width = reader.byte().ok_or_else(|| Error::damaged("page"))?;
            let codes = hybrid::decode(reader.rest, width.into(), count)?;
            ensure(are_below(&codes, entry_count), "dictionary code")?;
            Content::Codes(codes)
        } else {
            let start = bytes.len() - reader.rest.len();
            Content::Values(Values::decode(leaf, self.encoding, bytes, start, count)?)
        };
        Ok(Page { repetitions, definitions, content })
    }
}

fn are_below(values: &[u32], limit: usize) -> bool {
    let greatest = vectorized(
        #[inline(always)]
        || values.iter().fold(0, |greatest, &value| value.max(greatest)),
    );
    (greatest as usize) < limit
}

pub fn read_at(file: &File, offset: u64, size: usize) -> Result<Vec<u8>> {
    let mut bytes = memory::filled(0, size)?;
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
