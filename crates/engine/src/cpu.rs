//! What the processor offers beyond the baseline that the library is compiled for.

use fearless_simd::{Level, dispatch};

pub const CACHE_LINE_BYTES: usize = 64;

/// Runs a loop that was compiled for the best instruction set at hand. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    dispatch!(Level::new(), _ => work())
}

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see, whatever the address, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Fetches the first and the last cache line of a string, which for most strings is all of it.
#[inline(always)]
pub fn prefetch_ends(bytes: &[u8]) {
    let ends = bytes.as_ptr_range();
    prefetch(ends.start);
    prefetch(ends.end.wrapping_sub(1));
}

/// The least and the greatest of some words; an inverted pair if there are none.
pub fn word_bounds(words: &[i64]) -> (i64, i64) {
    vectorized(
        #[inline(always)]
        || words.iter().fold((i64::MAX, i64::MIN), |(low, high), &word| (low.min(word), high.max(word))),
    )
}
