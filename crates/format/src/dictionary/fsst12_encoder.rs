//! Trains a table for [`super::fsst12`] and compresses with it, always by the longest match.
//!
//! Training follows the FSST paper: compress a sample, count each symbol and each adjacent pair, keep the
//! most frequent, and repeat.

use super::fsst12::{self, CODE_WIDTH, MAX_SYMBOL_COUNT, MAX_SYMBOL_LENGTH};
use crate::error::Result;
use crate::kernel::packing;
use crate::memory;

/// Each round of training sees one in so many of the sample's texts. Symbols can double in length with each.
const ROUND_STRIDES: [usize; 6] = [32, 16, 8, 4, 2, 1];
const SLOT_BITS: u32 = 15;
const FILTER_BITS: u32 = 14;
/// The empty symbol and one for each byte.
const FIXED_SYMBOL_COUNT: usize = 257;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Symbol {
    length: u8,
    /// Zero past the length.
    bytes: [u8; MAX_SYMBOL_LENGTH],
}

impl Symbol {
    fn new(bits: u128, length: usize) -> Self {
        Self { length: length as u8, bytes: bits.to_le_bytes() }
    }

    #[inline(always)]
    fn bits(&self) -> u128 {
        u128::from_le_bytes(self.bytes)
    }

    fn followed_by(&self, next: &Self) -> Option<Self> {
        let length = usize::from(self.length + next.length);
        (length <= MAX_SYMBOL_LENGTH)
            .then(|| Self::new(self.bits() | next.bits() << (8 * self.length), length))
    }
}

pub struct Compressor {
    /// By code, in the order of their lengths.
    symbols: Vec<Symbol>,
    /// An open-addressing table of the codes of symbols longer than a byte; 0 is a free slot.
    slots: Box<[u16; 1 << SLOT_BITS]>,
    /// By a hash of the first 2, 4 or 8 bytes, a bit for each length (less 1) that a symbol may have.
    likely_lengths: Box<[u16; 1 << FILTER_BITS]>,
}

const MASKS: [u128; MAX_SYMBOL_LENGTH] = {
    let mut masks = [0; MAX_SYMBOL_LENGTH];
    let mut index = 0;
    while index < masks.len() {
        masks[index] = u128::MAX >> (120 - 8 * index);
        index += 1;
    }
    masks
};

#[inline(always)]
fn hash(bits: u128, output_width: u32) -> usize {
    let low = (bits as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (low.wrapping_add(((bits >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93)) >> (64 - output_width))
        as usize
}

/// The adjacent codes other than 0 that occur more than once, and how often. `counts` are those of single codes.
///
/// Sorting the successors by the code before them lets one small array count them all, without hashing.
fn repeated_pairs(codes: &[u16], counts: &[u32]) -> Result<Vec<(u16, u16, u32)>> {
    let mut ends = memory::collect(
        counts.iter().scan(0, |start, &count| Some(std::mem::replace(start, *start + count))),
    )?;
    let mut successors = memory::filled(0, codes.len())?;
    for pair in codes.windows(2) {
        let end = &mut ends[usize::from(pair[0])];
        successors[*end as usize] = pair[1];
        *end += 1;
    }
    let mut pairs = memory::filled((0, 0, 0), codes.len() / 2 + 1)?;
    let (mut tallies, mut pair_count) = (memory::filled(0u32, counts.len())?, 0);
    for first in 1..counts.len() {
        let successors = &successors[(ends[first] - counts[first]) as usize..ends[first] as usize];
        successors.iter().for_each(|&second| tallies[usize::from(second)] += 1);
        for &second in successors {
            let count = std::mem::take(&mut tallies[usize::from(second)]);
            pairs[pair_count] = (first as u16, second, count);
            pair_count += usize::from(count >= 2 && second != 0);
        }
    }
    pairs.truncate(pair_count);
    Ok(pairs)
}

impl Compressor {
    /// A table of the empty symbol, every byte, and the distinct symbols in `longer`.
    fn new(mut longer: Vec<Symbol>) -> Result<Self> {
        longer.sort_unstable_by_key(|symbol| (symbol.length, symbol.bits()));
        longer.dedup();
        let bytes = (0..256).map(|byte| Symbol::new(byte, 1));
        let symbols = memory::collect([Symbol::new(0, 0)].into_iter().chain(bytes).chain(longer))?;
        let (mut slots, mut likely_lengths) = (memory::array(0)?, memory::array(0)?);
        for (code, symbol) in symbols.iter().enumerate().skip(FIXED_SYMBOL_COUNT) {
            let mut slot = hash(symbol.bits(), SLOT_BITS);
            while slots[slot] != 0 {
                slot = (slot + 1) % slots.len();
            }
            slots[slot] = code as u16;
            let start = symbol.bits() & MASKS[(1 << symbol.length.ilog2().min(3)) - 1];
            likely_lengths[hash(start, FILTER_BITS)] |= 1 << (symbol.length - 1);
        }
        Ok(Self { symbols, slots, likely_lengths })
    }

    /// Trains on `sample`, a random part of `total_size` bytes.
    pub fn train(sample: &[&[u8]], total_size: usize) -> Result<Self> {
        let mut compressor = Self::new(Vec::new())?;
        for (round, stride) in ROUND_STRIDES.into_iter().enumerate() {
            let part = memory::collect(sample.iter().copied().skip(round % stride).step_by(stride))?;
            compressor = compressor.improved(&part, total_size)?;
        }
        Ok(compressor)
    }

    fn improved(&self, sample: &[&[u8]], total_size: usize) -> Result<Self> {
        let sample_size: usize = sample.iter().map(|text| text.len()).sum();
        // The empty symbol's code stands between two texts.
        let (mut codes, mut padded) = (memory::with_capacity(sample_size + sample.len())?, Vec::new());
        for text in sample {
            self.for_each_code(text, &mut padded, |code| codes.push(code))?;
            codes.push(0);
        }
        let mut counts = memory::filled(0u32, self.symbols.len())?;
        codes.iter().for_each(|&code| counts[usize::from(code)] += 1);
        let joined = repeated_pairs(&codes, &counts)?.into_iter().filter_map(|(first, second, count)| {
            Some((self.symbols[usize::from(first)].followed_by(&self.symbols[usize::from(second)])?, count))
        });
        let kept = self.symbols.iter().copied().zip(counts).skip(FIXED_SYMBOL_COUNT);
        // Each use saves a code. A pair counts half, since its parts stay and it may overlap other pairs.
        let ranked = kept.map(|(symbol, count)| (2 * count, count, symbol));
        let pays = |&(_, count, symbol): &(u32, u32, Symbol)| {
            count as usize * total_size >= usize::from(symbol.length) * sample_size
        };
        let mut candidates =
            memory::collect(ranked.chain(joined.map(|(symbol, count)| (count, count, symbol))).filter(pays))?;
        let room = MAX_SYMBOL_COUNT - FIXED_SYMBOL_COUNT;
        if candidates.len() > room {
            candidates.select_nth_unstable_by(room, |left, right| right.cmp(left));
        }
        Self::new(memory::collect(candidates.into_iter().take(room).map(|(_, _, symbol)| symbol))?)
    }

    #[inline(always)]
    fn for_each_code(&self, text: &[u8], padded: &mut Vec<u8>, mut emit: impl FnMut(u16)) -> Result<()> {
        padded.clear();
        memory::make_room(padded, text.len() + MAX_SYMBOL_LENGTH)?;
        padded.extend_from_slice(text);
        padded.extend_from_slice(&[0; MAX_SYMBOL_LENGTH - 1]);
        let mut rest = padded.as_slice();
        while let Some(window) = rest.first_chunk() {
            let (code, length) =
                self.longest_match(u128::from_le_bytes(*window), rest.len() + 1 - MAX_SYMBOL_LENGTH);
            emit(code);
            rest = &rest[length..];
        }
        Ok(())
    }

    /// The code and length of the longest symbol that the first `available` bytes of `window` start with.
    #[inline(always)]
    fn longest_match(&self, window: u128, available: usize) -> (u16, usize) {
        let likely =
            |start_length: usize| self.likely_lengths[hash(window & MASKS[start_length - 1], FILTER_BITS)];
        let mut lengths = likely(2) & 0x0006 | likely(4) & 0x0078 | likely(8) & 0xFF80;
        lengths &= packing::low_bits(available.min(MAX_SYMBOL_LENGTH) as u32) as u16;
        while let Some(last_byte) = lengths.checked_ilog2() {
            let (bits, length) = (window & MASKS[last_byte as usize], last_byte as usize + 1);
            let mut slot = hash(bits, SLOT_BITS);
            while let code @ 1.. = self.slots[slot] {
                let symbol = &self.symbols[usize::from(code)];
                if symbol.bits() == bits && usize::from(symbol.length) == length {
                    return (code, length);
                }
                slot = (slot + 1) % self.slots.len();
            }
            lengths ^= 1 << last_byte;
        }
        (1 + u16::from(window as u8), 1)
    }

    /// Appends the codes of each text to `out`, and where they end to `ends`.
    pub fn compress(&self, texts: &[&[u8]], out: &mut Vec<u8>, ends: &mut Vec<u64>) -> Result<()> {
        let (mut padded, mut codes) = (Vec::new(), Vec::new());
        for text in texts {
            codes.clear();
            memory::make_room(&mut codes, text.len())?;
            self.for_each_code(text, &mut padded, |code| codes.push(code.into()))?;
            packing::pack(&codes, 0, CODE_WIDTH, out)?;
            memory::push(ends, out.len() as u64)?;
        }
        Ok(())
    }

    pub fn write_symbols(&self, out: &mut Vec<u8>) -> Result<()> {
        fsst12::write_symbols(
            self.symbols[1..].iter().map(|symbol| &symbol.bytes[..symbol.length.into()]),
            out,
        )
    }
}
