//! FSST with 12-bit codes, for dictionaries large enough to pay for its table.
//!
//! With room for 4,096 symbols of up to 16 bytes, every byte has a symbol and there are no escapes.
//! Whole words get one code, so there are fewer than half as many codes to store and to decode.

use crate::error::{Error, Result, ensure};
use crate::memory;
use crate::wire;

pub const CODE_WIDTH: u32 = 12;
pub const MAX_SYMBOL_COUNT: usize = 1 << CODE_WIDTH;
pub const MAX_SYMBOL_LENGTH: usize = 16;
/// One step decodes eight codes, which are this many bytes.
const STEP_INPUT: usize = 12;
const STEP_OUTPUT: usize = 8 * MAX_SYMBOL_LENGTH;

/// Code 0 is the empty symbol, so that zero bits can pad the last step.
#[derive(Debug)]
pub struct Symbols {
    /// Where each symbol starts in `bytes`; never within the last [`MAX_SYMBOL_LENGTH`], which are padding.
    starts: Box<[u16; MAX_SYMBOL_COUNT]>,
    /// Each is at most [`MAX_SYMBOL_LENGTH`], and 0 for a code without a symbol.
    lengths: Box<[u8; MAX_SYMBOL_COUNT]>,
    bytes: Vec<u8>,
}

/// Appends a table of `symbols`, given in the order of their codes from 1, which is that of their lengths.
pub fn write_symbols<'a>(
    mut symbols: impl Iterator<Item = &'a [u8]> + Clone,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut counts = [0u16; MAX_SYMBOL_LENGTH];
    symbols.clone().for_each(|symbol| counts[symbol.len() - 1] += 1);
    out.extend(counts.map(u16::to_le_bytes).as_flattened());
    symbols.try_for_each(|symbol| wire::put_bytes(out, symbol))
}

impl Symbols {
    pub fn parse(stored: &[u8]) -> Result<Self> {
        const PART: &str = "symbol table";
        let (counts, stored) = stored.split_at_checked(2 * MAX_SYMBOL_LENGTH).ok_or(Error::Damaged(PART))?;
        let mut symbols = Self { starts: memory::array(0)?, lengths: memory::array(0)?, bytes: Vec::new() };
        let (mut code, mut start) = (1, 0);
        for (length, count) in (1..).zip(counts.as_chunks().0) {
            let codes = code..code + usize::from(u16::from_le_bytes(*count));
            ensure(codes.end <= MAX_SYMBOL_COUNT, PART)?;
            code = codes.end;
            symbols.lengths[codes.clone()].fill(length as u8);
            for slot in &mut symbols.starts[codes] {
                *slot = start;
                start += length;
            }
        }
        ensure(usize::from(start) == stored.len(), PART)?;
        symbols.bytes.try_reserve_exact(stored.len() + MAX_SYMBOL_LENGTH)?;
        symbols.bytes.extend_from_slice(stored);
        symbols.bytes.extend([0; MAX_SYMBOL_LENGTH]);
        Ok(symbols)
    }

    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.starts) + size_of_val(&*self.lengths) + self.bytes.len()
    }

    /// Appends the `size` bytes that `codes` stand for.
    pub fn decode(&self, codes: &[u8], size: usize, out: &mut Vec<u8>) -> Result<()> {
        ensure(size / MAX_SYMBOL_LENGTH <= codes.len(), "dictionary block")?;
        out.try_reserve(size + STEP_OUTPUT)?;
        let (target, mut written) = (out.spare_capacity_mut().as_mut_ptr().cast::<u8>(), 0);
        let (steps, rest) = codes.as_chunks::<STEP_INPUT>();
        let word =
            |bytes: Option<&[u8; 8]>| u64::from_le_bytes(*bytes.expect("a step is longer than a word"));
        let last = match codes.last_chunk() {
            Some(end) => u128::from_le_bytes(*end).unbounded_shr(128 - 8 * rest.len() as u32),
            None => rest.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        };
        let symbols = self.bytes.as_ptr();
        for codes in steps {
            let fours = [word(codes.first_chunk()), word(codes.last_chunk()) >> 16];
            // SAFETY: `written <= size` here, and `STEP_OUTPUT` more bytes are reserved.
            written += unsafe { self.decode_step(symbols, fours, target.add(written)) };
            ensure(written <= size, "dictionary block")?;
        }
        let fours = [last as u64, (last >> (4 * CODE_WIDTH)) as u64];
        // SAFETY: as in the loop.
        written += unsafe { self.decode_step(symbols, fours, target.add(written)) };
        ensure(written == size, "dictionary block")?;
        // SAFETY: each code initialized at least the bytes that it advanced over.
        unsafe { out.set_len(out.len() + size) };
        Ok(())
    }

    /// Writes the symbols of eight codes, and gives their length.
    ///
    /// # Safety
    ///
    /// `symbols` points to `self.bytes`, and `target` is writable for [`STEP_OUTPUT`] bytes.
    #[inline(always)]
    unsafe fn decode_step(&self, symbols: *const u8, fours: [u64; 2], target: *mut u8) -> usize {
        let mut written = 0;
        for index in 0..8 {
            let code = (fours[index / 4] >> (index as u32 % 4 * CODE_WIDTH)) as usize % MAX_SYMBOL_COUNT;
            // SAFETY: padding follows the last symbol, and each code advances by at most what is copied.
            unsafe {
                std::ptr::copy_nonoverlapping(
                    symbols.add(self.starts[code].into()),
                    target.add(written),
                    MAX_SYMBOL_LENGTH,
                );
            }
            written += usize::from(self.lengths[code]);
        }
        written
    }
}
