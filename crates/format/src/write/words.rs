//! Segments of integers and floats.

use std::borrow::Cow;

use super::{Group, Segment};
use crate::bloom::{Filters, Key};
use crate::error::Result;
use crate::kernel::{bitmap, vectorized};
use crate::layout::GroupRecord;
use crate::memory;
use crate::statistics::{float_of, float_rank};
use crate::stream::float::FloatEncoder;
use crate::stream::{analysis, divisor};
use crate::value::ColumnKind;

/// With fewer distinct words than this, a chunk is about as quick to search as to probe.
const MIN_BLOOM_DISTINCT: usize = 256;
/// A filter helps only if most words within a chunk's range are absent from it.
const MIN_BLOOM_SPARSENESS: u64 = 8;
/// Multiples of this are readings of a coarse clock or gauge, which are searched by range.
const COARSE_DIVISOR: u64 = 1000;

fn words_of<'a>(segment: &Segment<'a>, group: &Group) -> Result<Cow<'a, [i64]>> {
    let words = &segment.buffer.words()[group.rows.clone()];
    if group.null_count == 0 {
        return Ok(words.into());
    }
    let mut words = memory::copied(words)?;
    group.fill_nulls(&mut words);
    Ok(words.into())
}

pub fn write_integers(segment: &mut Segment<'_>) -> Result<()> {
    let groups = segment.groups()?;
    for group in &groups {
        // NULLs are zeros until they are filled.
        let sum = sum(&segment.buffer.words()[group.rows.clone()]);
        let words = words_of(segment, group)?;
        let (low, high) = analysis::bounds(&words);
        let flags = GroupRecord::HAS_SUM;
        let record =
            GroupRecord { low: low.into(), high: high.into(), sum: sum.into(), flags, ..Default::default() };
        segment.push_chunk(group, record, low == high, |encoder| encoder.write_within(&words, low, high))?;
    }
    if let Some(distinct_count) = bloom_capacity(segment, &groups)? {
        let mut blooms = Filters::new(groups.len(), distinct_count)?;
        for (index, group) in groups.iter().enumerate() {
            blooms
                .fill(index, analysis::run_words(&words_of(segment, group)?)?.into_iter().map(Key::of_word));
        }
        segment.blooms = Some(blooms);
    }
    Ok(())
}

/// Adds the halves of fewer than 2^32 words apart, which needs no carry and so vectorizes.
fn sum(words: &[i64]) -> i128 {
    let add = |(high, low): (i64, u64), &word: &i64| {
        (high.wrapping_add(word >> 32), low.wrapping_add(word as u32 as u64))
    };
    let (high, low) = vectorized!(_ => words.iter().fold((0, 0), add));
    (i128::from(high) << 32) + i128::from(low)
}

/// How many distinct words each filter should hold, if filters would skip chunks that bounds do not.
fn bloom_capacity(segment: &Segment<'_>, groups: &[Group]) -> Result<Option<usize>> {
    let records = || segment.records.iter().zip(groups).filter(|(_, group)| !group.is_all_null());
    let span = |record: &GroupRecord| record.high.get().abs_diff(record.low.get());
    let group_count = records().count();
    let mean_span = records().map(|(record, _)| span(record) / group_count as u64).sum::<u64>();
    let min = records().fold(i64::MAX, |min, (record, _)| min.min(record.low.get()));
    let max = records().fold(i64::MIN, |max, (record, _)| max.max(record.high.get()));
    // The bounds do the job if a word lies within those of only about one group.
    let bounds_suffice = group_count > 2 && mean_span / 2 < max.abs_diff(min) / group_count as u64;
    if bounds_suffice || mean_span < MIN_BLOOM_DISTINCT as u64 * MIN_BLOOM_SPARSENESS {
        return Ok(None);
    }
    let (mut votes, mut total, mut squares) = (0, 0, 0);
    for (record, group) in records().step_by(group_count.div_ceil(4)) {
        let words = words_of(segment, group)?;
        let divisor = divisor::greatest(&words, record.low.get()).max(1);
        let count = estimate_distinct(&words)?;
        let is_sparse = span(record) / divisor / MIN_BLOOM_SPARSENESS >= count as u64;
        let is_wanted =
            count >= MIN_BLOOM_DISTINCT && is_sparse && divisor < COARSE_DIVISOR && !words.is_sorted();
        (votes, total, squares) =
            (votes + if is_wanted { 1 } else { -1 }, total + count, squares + count * count);
    }
    // Weighted by size, since an overfull filter lets far more through.
    Ok((votes > 0).then(|| squares / total))
}

/// Hashes the words into so large a bitmap that few share a bit.
fn estimate_distinct(words: &[i64]) -> Result<usize> {
    let bit_count = (16 * words.len()).next_power_of_two().max(64);
    let mut seen = memory::filled(0u64, bit_count / 64)?;
    for &word in words {
        let bit = (analysis::mix(word) >> (64 - bit_count.trailing_zeros())) as usize;
        seen[bit / 64] |= 1 << (bit % 64);
    }
    Ok(bitmap::count(&seen))
}

pub fn write_floats(segment: &mut Segment<'_>) -> Result<()> {
    let is_single = segment.buffer.kind() == ColumnKind::Float32;
    let mut floats = FloatEncoder::new(is_single);
    let groups = segment.groups()?;
    for group in &groups {
        let words = words_of(segment, group)?;
        let ranks = analysis::map(&words, move |word| float_rank(float_of(word, is_single)))?;
        let (least, greatest) = analysis::bounds(&ranks);
        let [low, high] =
            [least, greatest].map(|rank| words[ranks.iter().position(|&other| other == rank).unwrap_or(0)]);
        let record = GroupRecord { low: low.into(), high: high.into(), ..Default::default() };
        segment.push_chunk(group, record, analysis::run_count(&words) == 1, |encoder| {
            floats.write(encoder, &words)
        })?;
    }
    Ok(())
}
