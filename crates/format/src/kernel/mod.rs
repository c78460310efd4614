//! Loops over one vector of values, each written once and compiled for every SIMD level.

pub mod bitmap;
pub mod lanes;
pub mod packing;

use std::mem::MaybeUninit;

use fearless_simd::{Level, Simd, SimdInt, SimdIntElement, u8x64, u16x32, u32x16, u64x8};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::VECTOR_SIZE;

/// Runs an expression compiled for the best SIMD level of this CPU. Functions that it calls get that
/// level's instructions only if they are inlined, which `map(..).sum()` may not be.
/// Variables are moved in, which lets them stay in registers.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::kernel::level(), $simd => $crate::kernel::call(#[inline(always)] move || $body))
    };
}
pub(crate) use vectorized;

#[inline(always)]
pub fn call<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[cfg(not(test))]
#[inline(always)]
pub fn level() -> Level {
    Level::new()
}

#[cfg(test)]
pub fn level() -> Level {
    LEVEL_UNDER_TEST.get()
}

#[cfg(test)]
thread_local!(pub static LEVEL_UNDER_TEST: std::cell::Cell<Level> = std::cell::Cell::new(Level::new()));

/// Whether a byte can be shuffled to anywhere in 64 as cheaply as within its block of 16.
#[inline(always)]
fn shuffles_across_blocks<S: Simd>(simd: S) -> bool {
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => true,
        _ => false,
    }
}

/// An unsigned type that words are decoded into. All decoding arithmetic wraps, so decoding in a narrow
/// lane gives the low bits of the full word.
pub trait Lane: SimdIntElement + Copy + Ord + FromBytes + IntoBytes + Immutable {
    const WIDTH: u32 = 8 * size_of::<Self>() as u32;
    /// How many fill a [`Self::Vector`].
    const COUNT: usize = 64 / size_of::<Self>();
    type Vector<S: Simd>: SimdInt<S, Element = Self, ByteVector = u8x64<S>>;

    fn truncate(word: u64) -> Self;
    fn word(self) -> u64;
}

macro_rules! lane {
    ($($lane:ident $vector:ident),*) => {$(
        impl Lane for $lane {
            type Vector<S: Simd> = $vector<S>;

            #[inline(always)]
            fn truncate(word: u64) -> Self {
                word as Self
            }

            #[inline(always)]
            fn word(self) -> u64 {
                self.into()
            }
        }
    )*};
}
lane!(u8 u8x64, u16 u16x32, u32 u32x16, u64 u64x8);

/// A register's bytes, such that each lane of `lane_size` bytes holds its own index.
pub const fn lane_indexes(lane_size: usize) -> [u8; 64] {
    let mut bytes = [0; 64];
    let mut lane = 0;
    while lane < 64 / lane_size {
        bytes[lane * lane_size] = lane as u8;
        lane += 1;
    }
    bytes
}

/// Values past the end of a [`Scratch`] vector that a kernel may read: one SIMD register of bytes.
pub const PADDING: usize = 64;

/// Stack room for one vector, of which only the part in use gets initialized.
#[repr(align(64))]
pub struct Scratch<T>([MaybeUninit<T>; VECTOR_SIZE + PADDING]);

impl<T: Lane> Scratch<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; VECTOR_SIZE + PADDING])
    }

    #[inline(always)]
    pub fn zeroed(&mut self, len: usize) -> &mut [T] {
        let part = &mut self.0[..len];
        part.fill(MaybeUninit::new(T::truncate(0)));
        // SAFETY: every element of `part` was just written.
        unsafe { part.assume_init_mut() }
    }
}
