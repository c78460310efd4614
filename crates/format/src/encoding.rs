//! The registry of encodings. Ids are stored, so one is never reused or renumbered.

use crate::error::{Error, Result};

macro_rules! encodings {
    ($($id:literal $variant:ident $name:literal,)*) => {
        /// One stage of a column's encoding. `docs/format.md` gives the bytes of each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Encoding {
            $($variant = $id,)*
        }

        impl Encoding {
            pub const ALL: &[Encoding] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            #[inline]
            pub(crate) fn from_id(id: u8) -> Result<Self> {
                match id {
                    $($id => Ok(Self::$variant),)*
                    _ => Err(Error::UnknownId { what: "encoding", id }),
                }
            }
        }
    };
}

encodings! {
    0 Plain "plain",
    1 Constant "constant",
    2 Sequence "sequence",
    3 BitPacked "bit-packed",
    4 Patched "patched",
    5 Sparse "sparse",
    6 RunLength "run-length",
    7 Dictionary "dictionary",
    8 CommonDivisor "common-divisor",
    9 Delta "delta",
    10 DeltaOfDelta "delta-of-delta",
    11 Xor "xor",
    12 Alp "alp",
    13 AlpRd "alp-rd",
    14 Decimal "decimal",
    15 StringDictionary "string-dictionary",
    16 FrontCoding "front-coding",
    17 Fsst "fsst",
    18 Lz4 "lz4",
    19 Zstd "zstd",
    20 Pglz "pglz",
    21 Fsst12 "fsst12",
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodingSet(pub(crate) u64);

impl EncodingSet {
    pub fn contains(self, encoding: Encoding) -> bool {
        self.0 >> encoding as u8 & 1 != 0
    }

    #[must_use]
    pub fn with(self, encoding: Encoding) -> Self {
        Self(self.0 | 1 << encoding as u8)
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The members, in the order of their ids.
    pub fn iter(self) -> impl Iterator<Item = Encoding> {
        Encoding::ALL.iter().copied().filter(move |&encoding| self.contains(encoding))
    }
}

impl From<Encoding> for EncodingSet {
    fn from(encoding: Encoding) -> Self {
        Self::default().with(encoding)
    }
}

/// The names, separated by commas.
impl std::fmt::Display for EncodingSet {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.iter().map(Encoding::name).collect::<Vec<_>>().join(", "))
    }
}
