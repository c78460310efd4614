//! Kernels that move and compare unpacked values.

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u8x64};
use zerocopy::IntoBytes;

use super::bitmap::{self, Bitmap};
use super::packing::low_bits;
use super::{Lane, shuffles_across_blocks, vectorized};

type Mask<S, T> = <<T as Lane>::Vector<S> as SimdBase<S>>::Mask;

pub fn fill<T: Lane>(out: &mut [T], value: T) {
    vectorized!(_ => out.fill(value));
}

/// Replaces each value by `value * factor + addend`.
pub fn multiply_add<T: Lane>(values: &mut [T], factor: u64, addend: u64) {
    vectorized!(_ => {
        if factor == 1 {
            values.iter_mut().for_each(|value| *value = T::truncate(value.word().wrapping_add(addend)));
        } else {
            for value in values {
                *value = T::truncate(value.word().wrapping_mul(factor).wrapping_add(addend));
            }
        }
    });
}

/// Replaces each value by the sum of those up to it.
pub fn running_sums<T: Lane>(values: &mut [T]) {
    vectorized!(simd => running_sums_with(simd, values));
}

#[inline(always)]
fn running_sums_with<S: Simd, T: Lane>(simd: S, values: &mut [T]) {
    let (zero, mut total) = (T::truncate(0), 0u64);
    // Narrower registers take as long for the shifts as a plain loop takes in all.
    let is_worthwhile = shuffles_across_blocks(simd) && T::COUNT <= 16;
    let (whole, rest) =
        values.split_at_mut(if is_worthwhile { values.len() / T::COUNT * T::COUNT } else { 0 });
    for values in whole.chunks_exact_mut(T::COUNT) {
        let mut sums = T::Vector::<S>::from_slice(simd, values);
        if T::COUNT > 8 {
            sums += sums.shift_elements_right::<8>(zero);
        }
        sums += sums.shift_elements_right::<4>(zero);
        sums += sums.shift_elements_right::<2>(zero);
        sums += sums.shift_elements_right::<1>(zero);
        (sums + T::Vector::<S>::splat(simd, T::truncate(total))).store_slice(values);
        total = total.wrapping_add(sums[T::COUNT - 1].word());
    }
    for value in rest {
        total = total.wrapping_add(value.word());
        *value = T::truncate(total);
    }
}

/// Whether every value is less than `limit`.
pub fn all_below<T: Lane>(values: &[T], limit: usize) -> bool {
    let largest = vectorized!(_ => values.iter().fold(T::truncate(0), |largest, &value| largest.max(value)));
    values.is_empty() || largest.word() < limit as u64
}

/// Marks the values that are at most `limit`. `values` is `len` rounded up to a multiple of 64.
pub fn at_most<T: Lane>(values: &[T], limit: T, len: usize) -> Bitmap {
    let mut marks = bitmap::EMPTY;
    let words = &mut marks;
    vectorized!(simd => at_most_with(simd, values, limit, words));
    bitmap::truncate(&mut marks, len);
    marks
}

#[inline(always)]
fn at_most_with<S: Simd, T: Lane>(simd: S, values: &[T], limit: T, marks: &mut Bitmap) {
    let limit = T::Vector::<S>::splat(simd, limit);
    for (word, values) in marks.iter_mut().zip(values.as_chunks::<64>().0) {
        for (index, values) in values.chunks_exact(T::COUNT).enumerate() {
            *word |=
                T::Vector::<S>::from_slice(simd, values).simd_le(limit).to_bitmask() << (index * T::COUNT);
        }
    }
}

/// Overwrites the marked rows of `out` with `patches`, in order. `patches` is padded by a register.
pub fn patch<T: Lane>(out: &mut [T], marks: &Bitmap, patches: &[T]) {
    let done = if patches.len() < T::COUNT + out.len() / 32 { 0 } else { out.len() / 64 };
    let mut next = 0;
    if done > 0 {
        let out = &mut *out;
        next = vectorized!(simd => patch_with(simd, out, marks, patches));
    }
    bitmap::for_each_set(&marks[done..], |row| {
        out[done * 64 + row] = patches[next];
        next += 1;
    });
}

#[inline(always)]
fn patch_with<S: Simd, T: Lane>(simd: S, out: &mut [T], marks: &Bitmap, patches: &[T]) -> usize {
    let mut next = 0;
    for (out, &word) in out.as_chunks_mut::<64>().0.iter_mut().zip(&marks.0) {
        for (index, out) in out.chunks_exact_mut(T::COUNT).enumerate() {
            let marks = word >> (index * T::COUNT) & low_bits(T::COUNT as u32);
            T::Vector::<S>::from_slice(simd, &patches[next..next + T::COUNT])
                .expand_merge(Mask::<S, T>::from_bitmask(simd, marks), T::Vector::<S>::from_slice(simd, out))
                .store_slice(out);
            next += marks.count_ones() as usize;
        }
    }
    next
}

/// Moves the marked values to the front, and counts them. `values` has 64 values for each word of `marks`.
pub fn compact<T: Lane>(values: &mut [T], marks: &[u64]) -> usize {
    vectorized!(simd => compact_with(simd, values, marks))
}

#[inline(always)]
fn compact_with<S: Simd, T: Lane>(simd: S, values: &mut [T], marks: &[u64]) -> usize {
    let mut kept = 0;
    for (word_index, &word) in marks.iter().enumerate() {
        for first in (0..64).step_by(T::COUNT) {
            let marks = word >> first & low_bits(T::COUNT as u32);
            T::Vector::<S>::from_slice(simd, &values[word_index * 64 + first..][..T::COUNT])
                .compress(Mask::<S, T>::from_bitmask(simd, marks))
                .store_slice(&mut values[kept..kept + T::COUNT]);
            kept += marks.count_ones() as usize;
        }
    }
    kept
}

/// Repeats each of `runs` up to and including the next row marked in `ends`. `runs` is padded by a register.
pub fn repeat_runs<T: Lane>(out: &mut [T], ends: &Bitmap, runs: &[T]) {
    let (blocks, rest) = out.as_chunks_mut::<64>();
    let last_word = ends.get(blocks.len()).copied().unwrap_or(0);
    let mut run = vectorized!(simd => repeat_runs_with(simd, blocks, ends, runs));
    for (row, slot) in rest.iter_mut().enumerate() {
        *slot = runs[run];
        run += (last_word >> row & 1) as usize;
    }
}

#[inline(always)]
fn repeat_runs_with<S: Simd, T: Lane>(simd: S, blocks: &mut [[T; 64]], ends: &Bitmap, runs: &[T]) -> usize {
    let step = if size_of::<T>() == 8 && !shuffles_across_blocks(simd) { 4 } else { 8 };
    let shuffles = const { &run_shuffles(size_of::<T>()) };
    let mut run = 0;
    for (block, &word) in blocks.iter_mut().zip(&ends.0) {
        if word == 0 {
            block.fill(runs[run]);
            continue;
        }
        let count = word.count_ones() as usize;
        let mut next = runs[run..run + count + T::COUNT].as_ptr();
        for (index, out) in block.chunks_exact_mut(step).enumerate() {
            let ends = word >> (index * step) & low_bits(step as u32);
            let (shuffle, out) = (&shuffles.0[ends as usize], out.as_mut_bytes());
            // SAFETY: `next` moves past at most `count` values in all, and a register of them follows those.
            let values = unsafe { std::slice::from_raw_parts(next.cast::<u8>(), 64) };
            match out.len() {
                64 => u8x64::from_slice(simd, values)
                    .swizzle_dyn(u8x64::from_slice(simd, shuffle))
                    .store_slice(out),
                32 => {
                    let shuffle = u8x32::from_slice(simd, &shuffle[..32]);
                    u8x32::from_slice(simd, &values[..32]).swizzle_dyn(shuffle).store_slice(out);
                }
                size => {
                    let shuffle = u8x16::from_slice(simd, &shuffle[..16]);
                    let rows = u8x16::from_slice(simd, &values[..16]).swizzle_dyn_within_blocks(shuffle);
                    out.copy_from_slice(&rows.as_slice()[..size]);
                }
            }
            next = next.wrapping_add(ends.count_ones() as usize);
        }
        run += count;
    }
    run
}

#[repr(align(64))]
struct Shuffles([[u8; 64]; 256]);

/// For each pattern of run ends among eight rows, the byte shuffle that gives each row its run's value.
const fn run_shuffles(lane_size: usize) -> Shuffles {
    let mut shuffles = [[0; 64]; 256];
    let mut index = 0;
    while index < 256 * 64 {
        let (ends, byte) = (index / 64, index % 64);
        let ended = (ends as u64 & ((1 << (byte / lane_size)) - 1)).count_ones() as usize;
        shuffles[ends][byte] = (ended * lane_size + byte % lane_size) as u8;
        index += 1;
    }
    Shuffles(shuffles)
}
