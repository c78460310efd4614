//! FSST (Boncz, Neumann and Leis, 2020): each byte is a code for a symbol of up to eight bytes.
//!
//! The `fsst-rs` crate trains tables and compresses. Decoding is ours, because it must survive damage.

use crate::error::{Result, ensure};

/// The code that stands before a literal byte.
const ESCAPE: u8 = 255;
/// A symbol's eight bytes and its length.
const STORED_SYMBOL_SIZE: usize = 9;
/// One step of decoding writes at most this far.
const STEP_SIZE: usize = 64;

#[derive(Debug)]
pub struct Symbols {
    bytes: [u64; 256],
    /// Each is at most 8, and 0 for a code without a symbol.
    lengths: [u8; 256],
}

/// Appends the symbols, then their lengths.
pub fn write_symbols(compressor: &fsst::Compressor, out: &mut Vec<u8>) {
    out.extend(compressor.symbol_table().iter().flat_map(|symbol| symbol.to_u64().to_le_bytes()));
    out.extend(compressor.symbol_lengths());
}

impl Symbols {
    pub fn parse(stored: &[u8]) -> Result<Box<Self>> {
        let (bytes, lengths) = stored.split_at(stored.len() / STORED_SYMBOL_SIZE * 8);
        let longest = lengths.iter().fold(0, |longest, &length| length.max(longest));
        ensure(lengths.len() <= ESCAPE.into() && longest <= 8, "symbol table")?;
        let mut symbols = Box::new(Self { bytes: [0; 256], lengths: [0; 256] });
        for (symbol, bytes) in symbols.bytes.iter_mut().zip(bytes.as_chunks().0) {
            *symbol = u64::from_le_bytes(*bytes);
        }
        symbols.lengths[..lengths.len()].copy_from_slice(lengths);
        Ok(symbols)
    }

    /// Appends the `size` bytes that `codes` stand for.
    pub fn decode(&self, mut codes: &[u8], size: usize, out: &mut Vec<u8>) -> Result<()> {
        ensure(size / 8 <= codes.len(), "dictionary block")?;
        out.try_reserve(size + STEP_SIZE)?;
        let target = out.spare_capacity_mut().as_mut_ptr().cast::<u8>();
        let mut written = 0;
        let put = |written: &mut usize, bytes: u64, length: u8| {
            // SAFETY: a step starts with `written <= size` and makes at most eight calls, each of which
            // advances by at most 8, so it stays within the `size + STEP_SIZE` bytes reserved.
            unsafe { target.add(*written).cast::<u64>().write_unaligned(bytes) };
            *written += usize::from(length);
        };
        while written <= size {
            codes = match codes {
                _ if let Some((eight, rest)) = codes.split_first_chunk::<8>()
                    && !has_escape(eight) =>
                {
                    for &code in eight {
                        put(&mut written, self.bytes[usize::from(code)], self.lengths[usize::from(code)]);
                    }
                    rest
                }
                [ESCAPE, literal, rest @ ..] => {
                    put(&mut written, (*literal).into(), 1);
                    rest
                }
                [] | [ESCAPE] => break,
                _ => {
                    let mut count = 0;
                    for &code in codes.iter().take(8).take_while(|&&code| code != ESCAPE) {
                        put(&mut written, self.bytes[usize::from(code)], self.lengths[usize::from(code)]);
                        count += 1;
                    }
                    &codes[count..]
                }
            };
        }
        ensure(written == size && codes.is_empty(), "dictionary block")?;
        // SAFETY: each call of `put` initialized at least the bytes that it advanced over.
        unsafe { out.set_len(out.len() + size) };
        Ok(())
    }
}

#[inline(always)]
fn has_escape(codes: &[u8; 8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*codes);
    (!word).wrapping_sub(ONES) & word & ONES << 7 != 0
}
