//! Packs several integers into as few bits as their ranges so far allow.

use crate::cpu::vectorized;

/// Packed keys of up to this many bits index an array, which then just fits the second-level cache.
const ARRAY_BITS: u32 = 18;
/// After this many changes a range is evidently drifting, and gets room to grow.
const EXACT_CHANGE_COUNT: usize = 6;

#[derive(Clone, Copy)]
pub struct Field {
    /// The least and greatest value seen.
    seen: (i64, i64),
    /// The value that packs as zero.
    base: i64,
    bits: u32,
    pub word: usize,
    shift: u32,
}

impl Field {
    fn mask(&self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits).unwrap_or(0)
    }

    fn span(&self) -> u64 {
        self.seen.1.abs_diff(self.seen.0)
    }

    pub fn takes_any_value(&self) -> bool {
        self.bits == 64
    }

    /// Notes a range of values, and tells whether they fit.
    pub fn admit(&mut self, (low, high): (i64, i64)) -> bool {
        self.seen = (self.seen.0.min(low), self.seen.1.max(high));
        self.takes_any_value() || low >= self.base && high.abs_diff(self.base) <= self.mask()
    }

    /// Adds the values to the words, whose bits for this field are zero.
    pub fn pack(&self, values: &[i64], words: &mut [u64]) {
        let Self { base, shift, .. } = *self;
        if self.bits > 0 {
            vectorized(
                #[inline(always)]
                || {
                    for (word, value) in words.iter_mut().zip(values) {
                        *word |= (value.wrapping_sub(base) as u64) << shift;
                    }
                },
            );
        }
    }

    pub fn unpack(&self, words: &[u64], values: &mut [i64]) {
        let field = *self;
        vectorized(
            #[inline(always)]
            || values.iter_mut().zip(words).for_each(|(value, &word)| *value = field.value_in(word)),
        );
    }

    #[inline(always)]
    pub fn value_in(&self, word: u64) -> i64 {
        self.base.wrapping_add((word >> self.shift & self.mask()) as i64)
    }
}

#[derive(Clone)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// The bits in use of each word.
    word_bits: Vec<u32>,
    change_count: usize,
    /// Keys that are numbered as they appear fill an array of any size, nearly in order.
    is_dense: bool,
}

impl Layout {
    pub fn new(field_count: usize, is_dense: bool) -> Self {
        let field = Field { seen: (i64::MAX, i64::MIN), base: 0, bits: 0, word: 0, shift: 0 };
        Self { fields: vec![field; field_count], word_bits: vec![0], change_count: 0, is_dense }
    }

    pub fn word_count(&self) -> usize {
        self.word_bits.len()
    }

    /// How many values a packed key can take, if they are few enough for an array.
    pub fn array_len(&self) -> Option<usize> {
        matches!(self.word_bits[..], [bits] if bits <= ARRAY_BITS || self.is_dense)
            .then(|| 1 << self.word_bits[0])
    }

    /// A layout in which every value seen fits.
    pub fn refitted(&self) -> Self {
        let mut layout = Self {
            fields: self.fields.clone(),
            word_bits: vec![0],
            change_count: self.change_count + 1,
            ..*self
        };
        for field in &mut layout.fields {
            let has_outgrown = !field.admit(field.seen);
            let room = u32::from(has_outgrown && self.change_count >= EXACT_CHANGE_COUNT && !self.is_dense);
            field.bits = field.bits.max(64 - field.span().leading_zeros() + room).min(64);
            field.word =
                layout.word_bits.iter().position(|used| used + field.bits <= 64).unwrap_or_else(|| {
                    layout.word_bits.push(0);
                    layout.word_bits.len() - 1
                });
            layout.word_bits[field.word] += field.bits;
        }
        // Hashing does not mind unused bits, and with them the layout lasts longer.
        if layout.array_len().is_none() {
            for _ in 0..8 {
                for field in layout.fields.iter_mut().filter(|field| field.bits > 0) {
                    let spare = u32::from(layout.word_bits[field.word] < 64);
                    field.bits += spare;
                    layout.word_bits[field.word] += spare;
                }
            }
        }
        let mut used = vec![0; layout.word_count()];
        for field in &mut layout.fields {
            field.shift = if field.bits == 0 { 0 } else { used[field.word] };
            used[field.word] += field.bits;
            let room_below = if self.is_dense { 0 } else { (field.mask() - field.span()) / 2 };
            field.base = field.seen.0.saturating_sub_unsigned(room_below);
        }
        layout
    }
}
