//! Bit-packing: value `i` takes bits `i * width..(i + 1) * width` of a little-endian byte string.
//!
//! Values stay in row order, so any one is a single load, any range can be unpacked into any lane type,
//! and the width is a run-time argument rather than 64 copies of each kernel.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x64};

use super::{Lane, Scratch, lane_indexes, shuffles_across_blocks, vectorized};
use crate::VECTOR_SIZE;
use crate::error::Result;
use crate::wire;

/// The narrowest stored width that holds `range`.
pub fn width_for(range: u64) -> u32 {
    let width = u64::BITS - range.leading_zeros();
    if is_valid_width(width) { width } else { width.next_multiple_of(4) }
}

/// A stored width never lets a value span more than eight bytes.
pub fn is_valid_width(width: u32) -> bool {
    width <= 64 && fits_lane(width, 64)
}

/// Whether a value of `width` bits, at any offset within a byte that it can start at, fits a lane.
fn fits_lane(width: u32, lane_bits: u32) -> bool {
    let largest_shift = 8 - (1 << width.trailing_zeros().min(3));
    width + largest_shift <= lane_bits
}

pub fn packed_size(count: usize, width: u32) -> usize {
    (count * width as usize).div_ceil(8)
}

#[inline(always)]
pub fn low_bits(width: u32) -> u64 {
    u64::MAX.checked_shr(64 - width).unwrap_or(0)
}

/// Appends `value - base` of each value in `width` bits.
pub fn pack(values: &[i64], base: i64, width: u32, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    let size = packed_size(values.len(), width);
    let target = wire::put_zeros(out, size + 8)?;
    let (mut pending, mut filled, mut position) = (0u64, 0u32, 0usize);
    let mut put = |bits: u64, width: u32| {
        pending |= bits << filled;
        filled += width;
        target[position..position + 8].copy_from_slice(&pending.to_le_bytes());
        position += filled as usize / 8;
        pending = pending.checked_shr(filled & !7).unwrap_or(0);
        filled %= 8;
    };
    let offset = |value: i64| value.wrapping_sub(base) as u64;
    let (fours, rest) = if width <= 14 { values.as_chunks::<4>() } else { (&[][..], values) };
    for four in fours {
        put(four.iter().rfold(0, |bits, &value| bits << width | offset(value)), 4 * width);
    }
    for &value in rest {
        put(offset(value), width);
    }
    out.truncate(start + size);
    Ok(())
}

/// The eight bytes at `offset`, with zeros for those past the end.
#[inline(always)]
pub fn load_word(bytes: &[u8], offset: usize) -> u64 {
    #[cold]
    fn load_last(bytes: &[u8], offset: usize) -> u64 {
        bytes.iter().skip(offset).rfold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    match bytes.get(offset..offset + 8) {
        Some(word) => u64::from_le_bytes(word.try_into().expect("eight bytes")),
        None => load_last(bytes, offset),
    }
}

#[inline(always)]
pub fn get(bytes: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    load_word(bytes, bit / 8) >> (bit % 8) & low_bits(width)
}

/// Sets `out[i]` to `base` plus the value at `indexes[i]`.
pub fn gather<T: Lane>(bytes: &[u8], width: u32, base: u64, indexes: &[u32], out: &mut [T]) {
    let last = vectorized!(_ => indexes.iter().fold(0, |last, &index| last.max(index))) as usize;
    if last * width as usize / 8 + 8 > bytes.len() {
        let values = indexes.iter().map(|&index| base.wrapping_add(get(bytes, width, index as usize)));
        return out.iter_mut().zip(values).for_each(|(slot, value)| *slot = T::truncate(value));
    }
    let mask = low_bits(width);
    // Scalar loads beat the gather instructions that vectorizing this would give.
    for (slot, &index) in out.iter_mut().zip(indexes) {
        let bit = index as usize * width as usize;
        // SAFETY: eight bytes were just checked to follow the first byte of the last value.
        let word = unsafe { bytes.as_ptr().add(bit / 8).cast::<u64>().read_unaligned() };
        *slot = T::truncate(base.wrapping_add(word >> (bit % 8) & mask));
    }
}

/// Sets `out[i]` to `base` plus value `start + i`. Bytes that follow the values make it faster.
pub fn unpack<T: Lane>(bytes: &[u8], width: u32, base: u64, start: usize, out: &mut [T]) {
    if width == 0 {
        super::lanes::fill(out, T::truncate(base));
    } else if T::WIDTH > 8 && fits_lane(width, T::WIDTH) {
        if T::COUNT * width as usize / 8 < 16 {
            vectorized!(simd => unpack_lanes(simd, true, bytes, width, base, start, out));
        } else {
            vectorized!(simd => unpack_lanes(simd, false, bytes, width, base, start, out));
        }
    } else if fits_lane(width, 16) {
        unpack_and_narrow::<u16, T>(bytes, width, base, start, out);
    } else if fits_lane(width, 32) {
        unpack_and_narrow::<u32, T>(bytes, width, base, start, out);
    } else {
        unpack_and_narrow::<u64, T>(bytes, width, base, start, out);
    }
}

#[inline(never)]
fn unpack_and_narrow<Wide: Lane, T: Lane>(bytes: &[u8], width: u32, base: u64, start: usize, out: &mut [T]) {
    if const { Wide::WIDTH <= T::WIDTH } {
        unreachable!("the values fit the output's lanes");
    }
    let mut scratch = Scratch::<Wide>::new();
    for (piece, out) in out.chunks_mut(VECTOR_SIZE).enumerate() {
        let wide = scratch.zeroed(out.len());
        unpack(bytes, width, base, start + piece * VECTOR_SIZE, wide);
        vectorized!(_ => {
            for (slot, value) in out.iter_mut().zip(&*wide) {
                *slot = T::truncate(value.word());
            }
        });
    }
}

#[inline(always)]
fn unpack_lanes<S: Simd, T: Lane>(
    simd: S,
    is_narrow: bool,
    bytes: &[u8],
    width: u32,
    base: u64,
    start: usize,
    out: &mut [T],
) {
    let first_bit = start * width as usize;
    let unpacker = Unpacker::<S, T>::new(simd, width, first_bit as u32 % 8, base, is_narrow);
    let step = T::COUNT * width as usize / 8;
    let mut input = bytes.get(first_bit / 8..).unwrap_or_default();
    let mut out = out;
    // Four registers at a time, so that the bounds checks do not outnumber the work.
    while let (Some(windows), true) = (input.get(..3 * step + 64), out.len() >= 4 * T::COUNT) {
        let (filled, rest) = out.split_at_mut(4 * T::COUNT);
        for (index, filled) in filled.chunks_exact_mut(T::COUNT).enumerate() {
            // SAFETY: `index` is at most 3, and 64 bytes follow `3 * step`.
            unpacker.unpack(unsafe { &*windows.as_ptr().add(index * step).cast() }).store_slice(filled);
        }
        (input, out) = (&input[4 * step..], rest);
    }
    while let (Some(window), true) = (input.first_chunk(), out.len() >= T::COUNT) {
        let (filled, rest) = out.split_at_mut(T::COUNT);
        unpacker.unpack(window).store_slice(filled);
        (input, out) = (&input[step..], rest);
    }
    if out.is_empty() {
        return;
    }
    // Less than a window of input or less than a register of output is left.
    let mut padded = [0u8; 128];
    match input.first_chunk::<64>() {
        Some(window) => padded[..64].copy_from_slice(window),
        None => padded[..input.len()].copy_from_slice(input),
    }
    for (index, out) in out.chunks_mut(T::COUNT).enumerate() {
        let values = unpacker.unpack(padded[(index * step).min(64)..].first_chunk().expect("half remains"));
        if out.len() == T::COUNT {
            values.store_slice(out);
        } else {
            out.copy_from_slice(&values.as_slice()[..out.len()]);
        }
    }
}

/// Turns 64 bytes into a register of values: a byte shuffle brings each value's bytes to its lane, and
/// a shift and a mask cut it out.
struct Unpacker<S: Simd, T: Lane> {
    simd: S,
    /// Whether all values lie in the first 16 bytes.
    is_narrow: bool,
    /// Where each 16-byte block is loaded from, on CPUs that shuffle only within blocks.
    block_offsets: [usize; 4],
    shuffle: u8x64<S>,
    /// Bits below each value; for 16-bit lanes, the multiplier that moves it to the top.
    shifts: T::Vector<S>,
    width: u32,
    mask: T::Vector<S>,
    base: T::Vector<S>,
}

impl<S: Simd, T: Lane> Unpacker<S, T> {
    #[inline(always)]
    fn new(simd: S, width: u32, first_bit: u32, base: u64, is_narrow: bool) -> Self {
        let lanes = |value: u64| T::Vector::<S>::splat(simd, T::truncate(value));
        let block_lanes = T::COUNT as u32 / 4;
        let block_offsets = [0, 1, 2, 3].map(|block| (first_bit + block * block_lanes * width) as usize / 8);
        let indexes: T::Vector<S> = u8x64::load_array(simd, const { lane_indexes(size_of::<T>()) }).bitcast();
        let bits = indexes * lanes(width.into()) + lanes(first_bit.into());
        let bytes = u8x64::load_array(simd, const { lane_indexes(1) });
        let within_lanes = bytes & (size_of::<T>() as u8 - 1);
        let lane_starts = (bytes & 15) - within_lanes;
        let mut shuffle = (bits >> 3).bitcast::<u8x64<S>>().swizzle_dyn_within_blocks(lane_starts);
        if !is_narrow && !shuffles_across_blocks(simd) {
            shuffle -= shuffle.swizzle_dyn_within_blocks(u8x64::splat(simd, 0));
        }
        shuffle += within_lanes;
        let mut shifts = bits & lanes(7);
        if T::WIDTH == 16 {
            shifts = lanes(1) << (lanes((16 - width).into()) - shifts);
        }
        Self {
            simd,
            is_narrow,
            block_offsets,
            shuffle,
            shifts,
            width,
            mask: lanes(low_bits(width)),
            base: lanes(base),
        }
    }

    #[inline(always)]
    fn unpack(&self, window: &[u8; 64]) -> T::Vector<S> {
        let bytes = if self.is_narrow {
            u8x64::block_splat(u8x16::from_slice(self.simd, &window[..16]))
                .swizzle_dyn_within_blocks(self.shuffle)
        } else if shuffles_across_blocks(self.simd) {
            u8x64::load_array_ref(self.simd, window).swizzle_dyn(self.shuffle)
        } else {
            let low = self.block(window, 0).combine(self.block(window, 1));
            let high = self.block(window, 2).combine(self.block(window, 3));
            low.combine(high).swizzle_dyn_within_blocks(self.shuffle)
        };
        let lanes: T::Vector<S> = bytes.bitcast();
        // Only AVX-512 shifts 16-bit lanes by differing counts, but every level multiplies them.
        let values = if T::WIDTH == 16 {
            (lanes * self.shifts) >> (16 - self.width)
        } else {
            lanes >> self.shifts & self.mask
        };
        values + self.base
    }

    #[inline(always)]
    fn block(&self, window: &[u8; 64], block: usize) -> u8x16<S> {
        u8x16::from_slice(self.simd, &window[self.block_offsets[block].min(48)..][..16])
    }
}
