//! Chooses the stages of a stream of floats' bits. Every choice is bit-exact.

use super::alp::{MAX_EXPONENT, Scaling};
use super::encoder::Encoder;
use super::{analysis, delta, patched};
use crate::encoding::Encoding;
use crate::error::Result;
use crate::kernel::{bitmap, packing};
use crate::memory;

const SAMPLE_SIZE: usize = 32;
/// How many consecutive words the encodings of full-precision floats are tried on.
const TRIAL_SIZE: usize = 512;

pub struct FloatEncoder {
    is_single: bool,
    /// What suited the previous chunk, which spares most chunks the search.
    scaling: Option<Scaling>,
}

impl FloatEncoder {
    pub fn new(is_single: bool) -> Self {
        Self { is_single, scaling: None }
    }

    pub fn write(&mut self, encoder: &mut Encoder<'_>, words: &[i64]) -> Result<()> {
        if analysis::run_count(words) == 1 {
            return encoder.write(words);
        }
        let plain_size = words.len() * self.plain_width() / 8;
        if let Some(scaling) = self.choose_scaling(words)
            && encoder.attempt(plain_size, |encoder| write_decimals(encoder, words, scaling))?
        {
            return Ok(());
        }
        // Runs, a dictionary or a common fill beat anything below.
        if encoder.attempt(plain_size * 5 / 8, |encoder| encoder.write(words))? {
            return Ok(());
        }
        let trial = &words[..words.len().min(TRIAL_SIZE)];
        let low_width = self.choose_split(trial);
        let write_xor = |encoder: &mut Encoder<'_>, words: &[i64]| {
            encoder.stage(Encoding::Xor, |encoder| delta::write(encoder, words, Encoding::Xor))
        };
        // In sixteenths: each must save enough to pay for its slower decoding.
        let plain_cost = 16 * trial_size(|encoder| encoder.write(trial))?;
        let split_cost = 17 * trial_size(|encoder| write_split(encoder, trial, low_width))?;
        let xor_cost = 18 * trial_size(|encoder| write_xor(encoder, trial))?;
        if plain_cost <= split_cost.min(xor_cost) {
            encoder.write(words)
        } else if split_cost <= xor_cost {
            write_split(encoder, words, low_width)
        } else {
            write_xor(encoder, words)
        }
    }

    fn plain_width(&self) -> usize {
        if self.is_single { 32 } else { 64 }
    }

    fn choose_scaling(&mut self, words: &[i64]) -> Option<Scaling> {
        // Zero fits every scaling, so it says nothing of the words around it.
        let sample: Vec<i64> = analysis::sample_rows(words.len(), SAMPLE_SIZE)
            .map(|row| words[row..].iter().take(256).copied().find(|&word| word != 0).unwrap_or(0))
            .collect();
        let is_tight = |scaling: Scaling| {
            sample.iter().all(|&word| scaling.word(scaling.digits(word)) == word)
                && (scaling.exponent == scaling.factor
                    || sample.iter().any(|&word| scaling.digits(word) % 10 != 0))
        };
        if !self.scaling.is_some_and(is_tight) {
            // Of equally good scalings, those with large exponents fail on the fewest other words.
            let is_single = self.is_single;
            let scalings = (0..=MAX_EXPONENT).rev().flat_map(|exponent| {
                (0..=exponent).rev().map(move |factor| Scaling { is_single, exponent, factor })
            });
            let mut ranked: Vec<_> =
                scalings.map(|scaling| (self.size_bits(&sample, scaling), scaling)).collect();
            ranked.sort_by_key(|&(bits, _)| bits);
            ranked.retain(|&(bits, _)| bits < sample.len() * self.plain_width() * 3 / 4);
            let wider: Vec<i64> =
                analysis::sample_rows(words.len(), 8 * SAMPLE_SIZE).map(|row| words[row]).collect();
            let finalists = ranked.iter().take(8).map(|&(_, scaling)| scaling);
            self.scaling = finalists.min_by_key(|&scaling| self.size_bits(&wider, scaling));
        }
        self.scaling
    }

    fn size_bits(&self, sample: &[i64], scaling: Scaling) -> usize {
        let (mut min, mut max, mut exception_count) = (i64::MAX, i64::MIN, 0);
        for &word in sample {
            let digits = scaling.digits(word);
            if scaling.word(digits) == word {
                (min, max) = (min.min(digits), max.max(digits));
            } else {
                exception_count += 1;
            }
        }
        sample.len() * packing::width_for(max.abs_diff(min)) as usize
            + exception_count * (self.plain_width() + 16)
    }

    /// The number of low bits that leaves the cheapest dictionary of high bits.
    fn choose_split(&self, trial: &[i64]) -> u32 {
        let mut sorted = trial.to_vec();
        sorted.sort_unstable();
        let width = self.plain_width() as u32;
        let bits_per_word = |&low_width: &u32| {
            let distinct = sorted.chunk_by(|left, right| left >> low_width == right >> low_width).count();
            low_width + packing::width_for(distinct as u64 - 1)
        };
        (width - 16..=width - 7).rev().min_by_key(bits_per_word).unwrap_or(width - 16)
    }
}

fn trial_size(body: impl FnOnce(&mut Encoder<'_>) -> Result<()>) -> Result<usize> {
    let mut out = Vec::new();
    body(&mut Encoder::new(&mut out))?;
    Ok(out.len())
}

fn write_decimals(encoder: &mut Encoder<'_>, words: &[i64], scaling: Scaling) -> Result<()> {
    let mut digits = analysis::map(words, move |word| scaling.digits(word))?;
    let decoded = analysis::map(&digits, move |digits| scaling.word(digits))?;
    let exceptions = analysis::differences(words, &decoded, words.len())?;
    analysis::fill_gaps(&mut digits, &exceptions);
    let write_digits = |encoder: &mut Encoder<'_>| {
        encoder.stage(Encoding::Alp, |encoder| {
            scaling.write(encoder.out);
            encoder.write(&digits)
        })
    };
    if bitmap::count(&exceptions) == 0 {
        return write_digits(encoder);
    }
    encoder.stage(Encoding::Patched, |encoder| {
        patched::write_patches(encoder, words, &exceptions)?;
        write_digits(encoder)
    })
}

fn write_split(encoder: &mut Encoder<'_>, words: &[i64], low_width: u32) -> Result<()> {
    encoder.stage(Encoding::AlpRd, |encoder| {
        encoder.out.push(low_width as u8);
        encoder.write(&memory::collect(words.iter().map(|word| word >> low_width))?)?;
        encoder.write(&memory::collect(words.iter().map(|word| word & packing::low_bits(low_width) as i64))?)
    })
}
