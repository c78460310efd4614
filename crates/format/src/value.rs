//! Values as the format sees them, free of PostgreSQL's types.

/// What the format knows of a column's type. The discriminants are stored, so they are frozen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ColumnKind {
    /// Any by-value type but the floats, sign-extended from its length.
    Integer = 0,
    /// The bits of a `float4`, sign-extended.
    Float32 = 1,
    /// The bits of a `float8`.
    Float64 = 2,
    /// The payload of a `numeric`.
    Numeric = 3,
    /// Valid text in the server's encoding.
    Text = 4,
    /// A varlena's payload, or the bytes of a fixed-length value.
    Bytes = 5,
}

impl ColumnKind {
    pub const ALL: [ColumnKind; 6] =
        [Self::Integer, Self::Float32, Self::Float64, Self::Numeric, Self::Text, Self::Bytes];

    /// Whether values are [`Value::Word`] rather than [`Value::Bytes`].
    #[inline]
    pub fn is_word(self) -> bool {
        matches!(self, Self::Integer | Self::Float32 | Self::Float64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Word(i64),
    Bytes(&'a [u8]),
}
