//! Bitmaps of one vector's rows, lowest bit first.
//!
//! Invariant: bits at or past the vector's length are zero.

use super::packing::load_word;
use super::vectorized;
use crate::VECTOR_SIZE;

/// Aligned, so that copies load the same 16-byte pieces that were stored and never wait for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(16))]
pub struct Bitmap(pub [u64; VECTOR_SIZE / 64]);

impl std::ops::Deref for Bitmap {
    type Target = [u64];

    #[inline(always)]
    fn deref(&self) -> &[u64] {
        &self.0
    }
}

impl std::ops::DerefMut for Bitmap {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u64] {
        &mut self.0
    }
}

pub const EMPTY: Bitmap = Bitmap([0; _]);

#[inline(always)]
fn from_fn(word: impl Fn(usize) -> u64) -> Bitmap {
    let mut bitmap = EMPTY;
    for (index, slot) in bitmap.iter_mut().enumerate() {
        *slot = word(index);
    }
    bitmap
}

/// Clears the bits at or past `len`.
#[inline(always)]
pub fn truncate(bitmap: &mut Bitmap, len: usize) {
    // Row `shift` is 16 words of ones, one word of `shift` ones, then zeros. Masking with whole registers
    // avoids the stall of loading a register from words that were stored one by one.
    static MASKS: [[u64; 33]; 64] = {
        let mut masks = [[0; 33]; 64];
        let mut index = 0;
        while index < 64 * 17 {
            let (shift, word) = (index / 17, index % 17);
            masks[shift][word] = if word < 16 { u64::MAX } else { (1 << shift) - 1 };
            index += 1;
        }
        masks
    };
    if len < VECTOR_SIZE {
        bitmap.iter_mut().zip(&MASKS[len % 64][16 - len / 64..]).for_each(|(word, mask)| *word &= mask);
    }
}

/// `len` bits, all equal to `set`.
#[inline]
pub fn filled(set: bool, len: usize) -> Bitmap {
    let mut bitmap = from_fn(|_| if set { u64::MAX } else { 0 });
    truncate(&mut bitmap, len);
    bitmap
}

#[inline]
pub fn inverted(bitmap: &Bitmap, len: usize) -> Bitmap {
    let mut inverse = from_fn(|index| !bitmap[index]);
    truncate(&mut inverse, len);
    inverse
}

#[inline(always)]
pub fn combine(left: &Bitmap, right: &Bitmap, operator: impl Fn(u64, u64) -> u64) -> Bitmap {
    from_fn(|index| operator(left[index], right[index]))
}

/// Moves every bit one row later, and sets the first to `first`.
#[inline]
pub fn delayed(bitmap: &Bitmap, first: bool, len: usize) -> Bitmap {
    let carry = |index: usize| if index == 0 { u64::from(first) } else { bitmap[index - 1] >> 63 };
    let mut moved = from_fn(|index| bitmap[index] << 1 | carry(index));
    truncate(&mut moved, len);
    moved
}

#[inline(always)]
pub fn is_empty(bitmap: &Bitmap) -> bool {
    bitmap.iter().fold(0, |any, word| any | word) == 0
}

pub fn count(words: &[u64]) -> usize {
    vectorized!(_ => words.iter().fold(0, |count, word| count + word.count_ones() as usize))
}

/// Bits `start..start + len` of a byte string.
#[inline(always)]
pub fn read(bytes: &[u8], start: usize, len: usize) -> Bitmap {
    let (shift, mut padded) = (start % 8, None);
    let bytes = bytes.get(start / 8..).unwrap_or_default();
    let window: &[u8; VECTOR_SIZE / 8 + 8] = bytes.first_chunk().unwrap_or_else(|| {
        let padded = padded.insert([0; VECTOR_SIZE / 8 + 8]);
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    });
    let word = |index: usize| load_word(window, 8 * index);
    let mut bitmap = match shift {
        0 => from_fn(word),
        _ => from_fn(|index| word(index) >> shift | word(index + 1) << (64 - shift)),
    };
    truncate(&mut bitmap, len);
    bitmap
}

/// Calls `visit` with the index of each set bit, in order.
#[inline(always)]
pub fn for_each_set(words: &[u64], mut visit: impl FnMut(usize)) {
    for (index, &word) in words.iter().enumerate() {
        let mut rest = word;
        while rest != 0 {
            visit(index * 64 + rest.trailing_zeros() as usize);
            rest &= rest - 1;
        }
    }
}

/// Writes `first` plus the index of each set bit, of which there are few. `out` is padded by four.
pub fn list_sparse(marks: &Bitmap, first: u32, out: &mut [u32]) {
    vectorized!(_ => {
        let mut next = 0;
        for (&word, first) in marks.0.iter().zip((first..).step_by(64)) {
            let (mut rest, mut position) = (word, next);
            // Four at a time whatever their number, which makes the branch predictable.
            loop {
                for row in &mut out[position..position + 4] {
                    (*row, rest) = (first + rest.trailing_zeros(), rest & rest.wrapping_sub(1));
                }
                position += 4;
                if rest == 0 {
                    break;
                }
            }
            next += word.count_ones() as usize;
        }
    });
}

/// Hands the bits of `source`, in order, to the rows that are set in `targets`.
pub fn deposit(source: &Bitmap, targets: &Bitmap) -> Bitmap {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = super::level().as_avx2() {
        fearless_simd::kernel!(
            fn with_bmi2(_avx2: Avx2, source: &Bitmap, targets: &Bitmap) -> Bitmap {
                deposit_with(source, targets, |bits, targets| std::arch::x86_64::_pdep_u64(bits, targets))
            }
        );
        return with_bmi2(avx2, source, targets);
    }
    deposit_with(source, targets, |mut bits, targets| {
        let mut word = 0;
        for_each_set(&[targets], |target| {
            word |= (bits & 1) << target;
            bits >>= 1;
        });
        word
    })
}

/// [`deposit`] for other crates.
pub fn deposit_bits(
    source: [u64; VECTOR_SIZE / 64],
    targets: [u64; VECTOR_SIZE / 64],
) -> [u64; VECTOR_SIZE / 64] {
    deposit(&Bitmap(source), &Bitmap(targets)).0
}

#[inline(always)]
fn deposit_with(source: &Bitmap, targets: &Bitmap, deposit_word: impl Fn(u64, u64) -> u64) -> Bitmap {
    let mut out = EMPTY;
    let mut used = 0;
    for (word, &targets) in out.iter_mut().zip(targets.iter()) {
        let next = source.get(used / 64 + 1).copied().unwrap_or(0);
        let pair = u128::from(next) << 64 | u128::from(source[used / 64]);
        *word = deposit_word((pair >> (used % 64)) as u64, targets);
        used += targets.count_ones() as usize;
    }
    out
}

/// Gives each row the bit of its run. `starts` marks the first row of every run.
pub fn repeat_over_runs(run_bits: &Bitmap, starts: &Bitmap, len: usize) -> Bitmap {
    let flips = combine(run_bits, &delayed(run_bits, false, VECTOR_SIZE), |run, previous| run ^ previous);
    let mut rows = deposit(&flips, starts);
    let words = &mut rows.0;
    vectorized!(_ => {
        for word in words {
            for shift in [1, 2, 4, 8, 16, 32] {
                *word ^= *word << shift;
            }
        }
    });
    let mut carry = 0;
    for word in &mut rows.0 {
        *word ^= carry;
        carry = (*word as i64 >> 63) as u64;
    }
    truncate(&mut rows, len);
    rows
}
