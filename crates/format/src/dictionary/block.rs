//! A block of consecutive dictionary entries, the unit of decoding.
//!
//! Each entry omits the prefix that it shares with the one before. What remains of all entries is joined
//! and compressed as one string, so decoding it does not stop at each entry's end.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

use super::symbols::Symbols;
use crate::encoding::Encoding;
use crate::error::{Error, Result, ensure};
use crate::kernel::{self, vectorized};
use crate::memory;
use crate::wire;

/// Set in a block's first byte if a prefix length for each entry follows it.
pub const HAS_PREFIXES: u8 = 0x80;
/// The longest prefix that an entry can share: it stays in two SIMD registers from one entry to the next.
pub const MAX_PREFIX: usize = 128;
/// Joining copies whole registers, so it reads and writes up to this far past an entry.
const OVERRUN: usize = MAX_PREFIX;
const PART: &str = "dictionary block";

/// Decoded entries, back to back.
#[derive(Clone, Debug)]
pub struct Entries {
    pub bytes: Vec<u8>,
    /// 0, then where each entry ends.
    pub offsets: Vec<u32>,
}

impl Default for Entries {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl Entries {
    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }

    /// Removes every entry and keeps the capacity.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.clear();
        self.offsets.push(0);
    }

    /// The memory that this holds.
    pub fn size_bytes(&self) -> usize {
        self.bytes.capacity() + 4 * self.offsets.capacity()
    }

    #[inline]
    pub fn push(&mut self, entry: &[u8]) -> Result<()> {
        let end = wire::stored_size(self.bytes.len() + entry.len())?;
        wire::put_bytes(&mut self.bytes, entry)?;
        memory::push(&mut self.offsets, end)
    }
}

/// Appends the entries of `block`, which have these `lengths`. After an error, `out` must be cleared.
pub fn decode(
    block: &[u8],
    lengths: &[u32],
    symbols: &Symbols,
    scratch: &mut Vec<u8>,
    out: &mut Entries,
) -> Result<()> {
    let (&first, rest) = block.split_first().ok_or(Error::Damaged(PART))?;
    let encoding = Encoding::from_id(first & !HAS_PREFIXES)?;
    let prefix_count = if first & HAS_PREFIXES != 0 { lengths.len() } else { 0 };
    let (prefixes, payload) = rest.split_at_checked(prefix_count).ok_or(Error::Damaged(PART))?;

    let mut end = out.bytes.len();
    memory::make_room(&mut out.offsets, lengths.len())?;
    out.offsets.extend(lengths.iter().map(|&length| {
        end += length as usize;
        end as u32
    }));
    wire::stored_size(end)?;
    let size = end - out.bytes.len();
    if prefixes.is_empty() {
        return symbols.expand(encoding, payload, size, &mut out.bytes);
    }

    let (mut shared_size, mut fit) = (0, true);
    for (&prefix, &length) in prefixes.iter().zip(lengths) {
        shared_size += usize::from(prefix);
        fit &= u32::from(prefix) <= length.min(MAX_PREFIX as u32);
    }
    ensure(fit, PART)?;
    scratch.clear();
    scratch.extend_from_slice(&[0; MAX_PREFIX]);
    symbols.expand(encoding, payload, size - shared_size, scratch)?;
    wire::put_bytes(scratch, &[0; OVERRUN])?;
    out.bytes.try_reserve(size + OVERRUN)?;
    assert_eq!(scratch.len(), MAX_PREFIX + size - shared_size + OVERRUN);
    // SAFETY: the lines above establish each of the conditions of `join`, which writes all `size` bytes.
    unsafe {
        let (suffixes, target) =
            (scratch.as_ptr().add(MAX_PREFIX), out.bytes.spare_capacity_mut().as_mut_ptr().cast());
        vectorized!(simd => join(simd, prefixes, lengths, suffixes, target));
        out.bytes.set_len(end);
    }
    Ok(())
}

/// Writes each entry as a prefix of the one before, followed by its part of `suffixes`.
///
/// # Safety
///
/// No prefix exceeds its length or [`MAX_PREFIX`]. `suffixes` is readable from `MAX_PREFIX` bytes before it
/// to [`OVERRUN`] bytes past the sum of the lengths less the prefixes. `target` is writable for the sum of
/// the lengths plus `OVERRUN`.
#[inline(always)]
unsafe fn join<S: Simd>(
    simd: S,
    prefixes: &[u8],
    lengths: &[u32],
    mut suffixes: *const u8,
    mut target: *mut u8,
) {
    let first_half = u8x64::load_array(simd, const { kernel::lane_indexes(1) });
    let positions = [first_half, first_half + 64];
    // Reading the previous entry back from memory would stall on the stores that have just made it.
    let mut start = [u8x64::splat(simd, 0); 2];
    for (&prefix, &length) in prefixes.iter().zip(lengths) {
        let length = length as usize;
        // SAFETY: `source` is at most `MAX_PREFIX` before this entry's suffix, and both pointers are used
        // in steps of 128 bytes that start within the entry or at its end, hence up to `OVERRUN` past it.
        unsafe {
            let source = suffixes.sub(prefix.into());
            for half in 0..2 {
                let own = u8x64::load_array(simd, source.add(64 * half).cast::<[u8; 64]>().read());
                start[half] = positions[half].simd_lt(prefix).select(start[half], own);
                target.add(64 * half).cast::<[u8; 64]>().write(start[half].to_array());
            }
            let mut done = MAX_PREFIX;
            while done < length {
                std::ptr::copy_nonoverlapping(source.add(done), target.add(done), 128);
                done += 128;
            }
            (suffixes, target) = (source.add(length), target.add(length));
        }
    }
}
