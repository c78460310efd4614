//! Chooses the stages of a stream, outermost first, from a few exact counts and a small sample.
//!
//! A candidate's cost is its estimated size plus a penalty for being slower to decode than bit-packing.

use super::dictionary::{self, Distinct};
use super::{Interval, analysis, delta, divisor, packed, patched, positions, runs};
use crate::encoding::{Encoding, EncodingSet};
use crate::error::Result;
use crate::kernel::packing::{self, width_for};
use crate::memory;
use crate::wire;

const SAMPLE_SIZE: usize = 64;
/// Below this many stages, words are only bit-packed.
const MAX_STAGES: usize = 4;
/// About what a stage adds in ids, counts and bases.
const STAGE_BITS: usize = 96;

/// The most that a stage writes without making room itself: its id and a few varints.
const STAGE_HEADER_SIZE: usize = 64;

/// How many eighths of a bit per word a stage must save to be worth its decoding time.
fn penalty(encoding: Encoding) -> usize {
    match encoding {
        Encoding::Sparse => 4,
        Encoding::RunLength => 8,
        Encoding::Patched => 16,
        Encoding::Dictionary => 28,
        Encoding::Delta => 32,
        Encoding::DeltaOfDelta => 56,
        _ => 0,
    }
}

pub struct Encoder<'a> {
    pub out: &'a mut Vec<u8>,
    /// The encodings written so far.
    pub used: EncodingSet,
    /// The stages above the stream being written. None of them is tried again.
    path: EncodingSet,
    depth: usize,
    /// The length of the longest stream so far, which is the chunk's.
    row_count: usize,
}

enum Plan {
    Packed,
    Sparse(i64),
    Runs,
    Dictionary(Distinct),
    Divisor(u64),
    Patched(Interval),
    Delta(Encoding),
}

impl<'a> Encoder<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, used: EncodingSet::default(), path: EncodingSet::default(), depth: 0, row_count: 0 }
    }

    /// Appends a stage's id, then has `body` append the rest of it.
    pub fn stage(&mut self, encoding: Encoding, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let path = self.path;
        self.out.try_reserve(STAGE_HEADER_SIZE)?;
        self.out.push(encoding as u8);
        (self.used, self.path) = (self.used.with(encoding), path.with(encoding));
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        self.path = path;
        Ok(())
    }

    /// Keeps what `body` appends only if that is less than `size_limit` bytes.
    pub fn attempt(&mut self, size_limit: usize, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        let (start, used) = (self.out.len(), self.used);
        body(self)?;
        let fits = self.out.len() - start < size_limit;
        if !fits {
            self.out.truncate(start);
            self.used = used;
        }
        Ok(fits)
    }

    pub fn write_constant(&mut self, word: i64) -> Result<()> {
        self.stage(Encoding::Constant, |encoder| {
            wire::put_signed(encoder.out, word);
            Ok(())
        })
    }

    /// Appends a stream of `words`.
    pub fn write(&mut self, words: &[i64]) -> Result<()> {
        let (min, max) = analysis::bounds(words);
        self.write_within(words, min, max)
    }

    /// As [`Self::write`], for a caller that knows the least and the greatest word.
    pub fn write_within(&mut self, words: &[i64], min: i64, max: i64) -> Result<()> {
        if min >= max {
            return self.write_constant(min);
        }
        let step = words[1].wrapping_sub(words[0]);
        if step != 0 && words.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step) {
            return self.stage(Encoding::Sequence, |encoder| {
                wire::put_signed(encoder.out, words[0]);
                wire::put_signed(encoder.out, step);
                Ok(())
            });
        }
        self.row_count = self.row_count.max(words.len());
        let plan = Planner::plan(self, words, min, max)?;
        // An estimate from a sample can be wrong.
        let packed_size = packing::packed_size(words.len(), width_for(max.abs_diff(min)));
        if matches!(plan, Plan::Packed)
            || !self.attempt(packed_size, |encoder| encoder.follow(plan, words, min, max))?
        {
            self.follow(Plan::Packed, words, min, max)?;
        }
        Ok(())
    }

    fn follow(&mut self, plan: Plan, words: &[i64], min: i64, max: i64) -> Result<()> {
        match plan {
            Plan::Packed => {
                self.stage(Encoding::BitPacked, |encoder| packed::write(words, min, max, encoder.out))
            }
            Plan::Sparse(fill) => self.stage(Encoding::Sparse, |encoder| {
                patched::write(encoder, words, Interval { low: fill, high: fill })
            }),
            Plan::Runs => self.stage(Encoding::RunLength, |encoder| runs::write(encoder, words)),
            Plan::Dictionary(distinct) => {
                self.stage(Encoding::Dictionary, |encoder| dictionary::write(encoder, distinct))
            }
            Plan::Divisor(by) => {
                self.stage(Encoding::CommonDivisor, |encoder| divisor::write(encoder, words, min, by))
            }
            Plan::Patched(regular) => {
                self.stage(Encoding::Patched, |encoder| patched::write(encoder, words, regular))
            }
            Plan::Delta(encoding) => self.stage(encoding, |encoder| delta::write(encoder, words, encoding)),
        }
    }
}

struct Planner<'a> {
    words: &'a [i64],
    path: EncodingSet,
    stage_bits: usize,
    /// Bits per word when packed, after dividing by the common divisor.
    width: usize,
    best: Plan,
    best_cost: usize,
}

impl<'a> Planner<'a> {
    fn plan(encoder: &Encoder<'_>, words: &'a [i64], min: i64, max: i64) -> Result<Plan> {
        let range = max.abs_diff(min);
        // Entering a stage takes time for each vector of the chunk, however few words the stage has.
        let stage_bits = STAGE_BITS + (encoder.row_count - words.len()) / 4;
        let packed_bits = words.len() * width_for(range) as usize;
        if encoder.depth >= MAX_STAGES || packed_bits <= stage_bits + STAGE_BITS {
            return Ok(Plan::Packed);
        }
        let divisor = Some(divisor::greatest(words, min)).filter(|&divisor| divisor >= 4);
        let width = width_for(range / divisor.unwrap_or(1)) as usize;
        let best = divisor.map_or(Plan::Packed, Plan::Divisor);
        let mut planner =
            Self { words, path: encoder.path, stage_bits, width, best, best_cost: words.len() * width };
        let sample = sorted_sample(words.len(), |row| words[row]);
        planner.consider_sparse(&sample);
        let run_count = analysis::run_count(words);
        let ends_bits = positions::size_bits(run_count, words.len());
        planner.consider(Encoding::RunLength, ends_bits + run_count * width, Plan::Runs);
        // With a divisor, these two get their turn on the quotients.
        if divisor.is_none() {
            planner.consider_patches(&sample, min, max);
            planner.consider_deltas();
        }
        planner.consider_dictionary()?;
        Ok(planner.best)
    }

    fn cost(&self, encoding: Encoding, size_bits: usize) -> usize {
        size_bits + self.stage_bits + self.words.len() * penalty(encoding) / 8
    }

    fn could_win(&self, encoding: Encoding, size_bits: usize) -> bool {
        !self.path.contains(encoding) && self.cost(encoding, size_bits) < self.best_cost
    }

    fn consider(&mut self, encoding: Encoding, size_bits: usize, plan: Plan) {
        if self.could_win(encoding, size_bits) {
            (self.best, self.best_cost) = (plan, self.cost(encoding, size_bits));
        }
    }

    fn patch_bits(&self, count: usize) -> usize {
        positions::size_bits(count, self.words.len()) + count * self.width
    }

    fn consider_sparse(&mut self, sample: &[i64]) {
        let commonest = sample.chunk_by(i64::eq).max_by_key(|equal| equal.len()).unwrap_or(sample);
        if commonest.len() * 8 >= sample.len() {
            let fill = commonest[0];
            let count = analysis::count_outside(self.words, Interval { low: fill, high: fill });
            // Among wide words, even a few fills would pay in size, but not in time.
            if count * 3 <= self.words.len() * 2 {
                self.consider(Encoding::Sparse, self.patch_bits(count), Plan::Sparse(fill));
            }
        }
    }

    fn consider_patches(&mut self, sample: &[i64], min: i64, max: i64) {
        let len = self.words.len();
        let trims = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 4), (4, 0), (4, 4), (0, 12), (12, 0)];
        let estimate = |(below, above): (usize, usize)| {
            let (low, high) = (sample[below], sample[sample.len() - 1 - above]);
            let width = width_for(high.abs_diff(low));
            let patch_bits = self.patch_bits(len * (below + above) / sample.len());
            (len * width as usize + patch_bits, low, high, width)
        };
        let estimates = trims.into_iter().filter(|(low, high)| low + high < sample.len() / 2).map(estimate);
        let Some((estimate, low, high, width)) = estimates.min() else { return };
        if width == 0 || !self.could_win(Encoding::Patched, estimate) {
            return;
        }
        // The width leaves slack, which takes in words just outside the sample's range.
        let span = packing::low_bits(width);
        let low = low.saturating_sub_unsigned((span - high.abs_diff(low)) / 2).max(min);
        let regular = Interval { low, high: low.saturating_add_unsigned(span).min(max) };
        let patch_bits = self.patch_bits(analysis::count_outside(self.words, regular));
        self.consider(Encoding::Patched, len * width as usize + patch_bits, Plan::Patched(regular));
    }

    fn consider_deltas(&mut self) {
        let words = self.words;
        if words.len() < 8 || self.path.contains(Encoding::Delta) || !self.could_win(Encoding::Delta, 0) {
            return;
        }
        let delta = |row: usize| words[row + 1].wrapping_sub(words[row]);
        let first = sorted_sample(words.len() - 1, delta);
        self.consider(Encoding::Delta, self.sampled_bits(&first), Plan::Delta(Encoding::Delta));
        let second = sorted_sample(words.len() - 2, |row| delta(row + 1).wrapping_sub(delta(row)));
        self.consider(
            Encoding::DeltaOfDelta,
            self.sampled_bits(&second),
            Plan::Delta(Encoding::DeltaOfDelta),
        );
    }

    /// The size of a stream like `sample`, if its extremes become patches where that helps.
    fn sampled_bits(&self, sample: &[i64]) -> usize {
        let len = self.words.len();
        let bits = |trim: usize| {
            let width = width_for(sample[sample.len() - 1 - trim].abs_diff(sample[trim])) as usize;
            len * width + self.patch_bits(len * 2 * trim / sample.len())
        };
        bits(0).min(bits(sample.len() / 32))
    }

    fn consider_dictionary(&mut self) -> Result<()> {
        let (len, width) = (self.words.len(), self.width);
        let bits = |count: usize| count * width + len * width_for(count as u64 - 1) as usize;
        let most_entries =
            crate::partition_point(len / 2, |index| self.could_win(Encoding::Dictionary, bits(index + 1)));
        if most_entries >= 2
            && self.repeats_enough(most_entries)?
            && let Some(distinct) = Distinct::of(self.words, most_entries)?
        {
            self.consider(Encoding::Dictionary, bits(distinct.entries.len()), Plan::Dictionary(distinct));
        }
        Ok(())
    }

    /// Whether a sample has the duplicates that `most_entries` distinct words would all but surely give.
    fn repeats_enough(&self, most_entries: usize) -> Result<bool> {
        // By the birthday bound this expects at least 8 duplicates.
        let sample_size = 4 * most_entries.isqrt() + 4;
        if sample_size * 4 > self.words.len() {
            return Ok(true);
        }
        let sample =
            memory::collect(analysis::sample_rows(self.words.len(), sample_size).map(|row| self.words[row]))?;
        Ok(Distinct::of(&sample, most_entries.min(sample_size - 2))?.is_some())
    }
}

fn sorted_sample(len: usize, word: impl Fn(usize) -> i64) -> Vec<i64> {
    let mut sample: Vec<i64> = analysis::sample_rows(len, SAMPLE_SIZE).map(word).collect();
    sample.sort_unstable();
    sample
}
