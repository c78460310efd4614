//! The fixed-size records of a segment's head, exactly as they are stored.

use zerocopy::little_endian::{I64, I128, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const WORDS: u8 = 0;
pub const DECIMAL: u8 = 1;
pub const DICTIONARY: u8 = 2;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    /// [`WORDS`], [`DECIMAL`] or [`DICTIONARY`]. A later layout of the head takes a new id.
    pub representation: u8,
    pub kind: u8,
    pub flags: u8,
    pub scale: U16,
    pub row_count: U32,
    pub group_row_count: U32,
    /// A bit for the id of each encoding in the segment.
    pub encodings: U64,
    /// The length of each group's bloom filter.
    pub bloom_word_count: U32,
}

impl Header {
    /// Decimals need 128 bits.
    pub const WIDE: u8 = 1;
    /// Decimals differ in their display scale.
    pub const MIXED_SCALES: u8 = 2;
    /// Dictionary entries are in bytewise order.
    pub const SORTED: u8 = 4;
    /// The dictionary is text without a byte above 127.
    pub const ASCII: u8 = 8;
    /// Dictionary entry 0 is the empty string.
    pub const EMPTY_ENTRY: u8 = 16;
    pub const KNOWN_FLAGS: u8 =
        Self::WIDE | Self::MIXED_SCALES | Self::SORTED | Self::ASCII | Self::EMPTY_ENTRY;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// Follows the header of a [`DICTIONARY`] segment.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DictionaryHeader {
    pub entry_count: U32,
    /// The sum of the entries' lengths.
    pub decoded_size: U32,
    pub blocks_size: U32,
    pub shortest_length: U32,
    pub symbols_size: U16,
    pub length_width: u8,
    /// 0 if character counts are not stored.
    pub char_count_width: u8,
    /// A block holds 2 to this power entries.
    pub block_shift: u8,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct GroupRecord {
    /// Where the chunk ends, counted from the start of the first.
    pub chunk_end: U32,
    pub null_count: U32,
    /// The least and the greatest word. Floats are ordered as PostgreSQL orders them.
    pub low: I64,
    pub high: I64,
    pub sum: I128,
    /// Where the group's bounds end in the area after the records, for values that are not words.
    pub bounds_end: U32,
    /// How many of those bytes are the lower bound.
    pub min_size: u8,
    pub flags: u8,
}

impl GroupRecord {
    pub const HAS_SUM: u8 = 1;
    pub const HAS_MIN: u8 = 2;
    pub const HAS_MAX: u8 = 4;
    /// Neither bound was truncated.
    pub const EXACT: u8 = 8;
    pub const KNOWN_FLAGS: u8 = Self::HAS_SUM | Self::HAS_MIN | Self::HAS_MAX | Self::EXACT;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}
