//! What a head knows of the values of a chunk group or a stripe, without reading them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics<'a> {
    pub row_count: usize,
    pub null_count: usize,
    pub bounds: Bounds<'a>,
    /// The sum of integers, or of decimals at the segment's scale, where it fits.
    pub sum: Option<i128>,
}

/// The least and the greatest value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bounds<'a> {
    /// Every row is NULL, or the values have no order that the format knows.
    Unknown,
    Integer {
        min: i64,
        max: i64,
    },
    /// In PostgreSQL's order: NaN is the greatest, and -0 equals 0, so a bound of zero may have either sign.
    Float {
        min: f64,
        max: f64,
    },
    /// At the segment's scale.
    Decimal {
        min: i128,
        max: i128,
    },
    /// In bytewise order. Unless `exact`, they only enclose the values and need not be valid text.
    Bytes {
        min: &'a [u8],
        max: Option<&'a [u8]>,
        exact: bool,
    },
}

impl<'a> Statistics<'a> {
    /// The statistics of both sets of rows together.
    pub(crate) fn merge(self, other: Self) -> Self {
        let bounds = match (self.bounds, other.bounds) {
            (_, bounds) if self.null_count == self.row_count => bounds,
            (bounds, _) if other.null_count == other.row_count => bounds,
            (left, right) => left.merge(right),
        };
        Self {
            row_count: self.row_count + other.row_count,
            null_count: self.null_count + other.null_count,
            bounds,
            sum: self.sum.zip(other.sum).and_then(|(left, right)| left.checked_add(right)),
        }
    }
}

impl Bounds<'_> {
    fn merge(self, other: Self) -> Self {
        use Bounds::*;
        match (self, other) {
            (Integer { min, max }, Integer { min: low, max: high }) => {
                Integer { min: min.min(low), max: max.max(high) }
            }
            (Decimal { min, max }, Decimal { min: low, max: high }) => {
                Decimal { min: min.min(low), max: max.max(high) }
            }
            (Float { min, max }, Float { min: low, max: high }) => Float {
                min: if float_rank(low) < float_rank(min) { low } else { min },
                max: if float_rank(high) > float_rank(max) { high } else { max },
            },
            (Bytes { min, max, exact }, Bytes { min: low, max: high, exact: also_exact }) => Bytes {
                min: min.min(low),
                max: max.zip(high).map(|(max, high)| max.max(high)),
                exact: exact && also_exact,
            },
            _ => Unknown,
        }
    }
}

#[inline(always)]
pub(crate) fn float_of(word: i64, is_single: bool) -> f64 {
    if is_single { f32::from_bits(word as u32).into() } else { f64::from_bits(word as u64) }
}

/// An integer that orders floats as PostgreSQL does, except that -0 comes just before 0.
#[inline(always)]
pub(crate) fn float_rank(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if value.is_nan() { i64::MAX } else { bits ^ (bits >> 63 & i64::MAX) }
}
