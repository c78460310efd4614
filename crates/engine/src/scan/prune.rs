//! Judges a predicate for each chunk group of a stripe, and translates it to the stripe's stored words.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use pgcolumnar_format::numeric::{self, POWERS_OF_TEN};
use pgcolumnar_format::{Bounds, ColumnHead, Representation, Statistics};

use super::morsel::Morsel;
use super::packed::Packed;
use super::predicate::{Interval, Predicate, Within};
use super::source::{Segment, StripeSource};
use crate::error::Result;
use crate::plan::Options;
use crate::vector::{Scalar, float_rank, word_rank};

/// Each value costs a read of the bloom filters or a search of the dictionary.
pub const MOST_PROBED_VALUES: usize = 64;
/// Each range costs a pass over the packed values.
const MOST_PACKED_RANGES: usize = 16;

/// What a predicate is for the rows of one group. Ordered so that AND is the least and OR the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Never(Evidence),
    Maybe,
    Always,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Bounds,
    Dictionary,
    Bloom,
}

pub struct Judgement {
    /// One for each group of the stripe.
    pub verdicts: Vec<Verdict>,
    /// The exact predicate over stored words, if there is one.
    pub packed: Option<Packed>,
}

pub struct Judge<'a, 'b> {
    pub morsel: &'a mut Morsel,
    pub source: &'a mut StripeSource<'b>,
    pub options: &'a Options,
}

/// Inclusive, and wide enough for any decimal.
type WordRange = (i128, i128);

impl Judge<'_, '_> {
    pub fn judge(&mut self, predicate: &Predicate) -> Result<Judgement> {
        let group_count = self.morsel.group_count();
        match predicate {
            Predicate::Unknown => Ok(uniform(Verdict::Maybe, group_count)),
            Predicate::Constant(true) => Ok(uniform(Verdict::Always, group_count)),
            Predicate::Constant(false) => Ok(uniform(Verdict::Never(Evidence::Bounds), group_count)),
            Predicate::And(parts) => self.combine(parts, Verdict::Always, Verdict::min, Packed::And),
            Predicate::Or(parts) => {
                self.combine(parts, Verdict::Never(Evidence::Bounds), Verdict::max, Packed::Or)
            }
            &Predicate::IsNull { column, is_null } => {
                let Some(head) = self.morsel.head(column, self.source)? else {
                    return Ok(uniform(Verdict::Maybe, group_count));
                };
                let verdict = |Statistics { row_count, null_count, .. }| match null_count {
                    0 => decided(!is_null),
                    _ if null_count == row_count => decided(is_null),
                    _ => Verdict::Maybe,
                };
                let verdicts = (0..group_count).map(|group| verdict(head.group_statistics(group))).collect();
                Ok(Judgement { verdicts, packed: Some(Packed::IsNull { column, is_null }) })
            }
            Predicate::Within(within) => match self.morsel.head(within.column, self.source)? {
                Some(head) => {
                    judge_within(within, head, &mut self.source.segment(within.column, head), self.options)
                }
                None => Ok(uniform(Verdict::Maybe, group_count)),
            },
        }
    }

    fn combine(
        &mut self,
        parts: &[Predicate],
        neutral: Verdict,
        combine: fn(Verdict, Verdict) -> Verdict,
        pack: fn(Vec<Packed>) -> Packed,
    ) -> Result<Judgement> {
        let (mut verdicts, mut packed) = (vec![neutral; self.morsel.group_count()], Vec::new());
        for part in parts {
            let judgement = self.judge(part)?;
            verdicts
                .iter_mut()
                .zip(judgement.verdicts)
                .for_each(|(verdict, other)| *verdict = combine(*verdict, other));
            packed.push(judgement.packed);
        }
        Ok(Judgement { verdicts, packed: packed.into_iter().collect::<Option<_>>().map(pack) })
    }
}

fn decided(holds: bool) -> Verdict {
    if holds { Verdict::Always } else { Verdict::Never(Evidence::Bounds) }
}

fn uniform(verdict: Verdict, group_count: usize) -> Judgement {
    let packed = match verdict {
        Verdict::Never(_) => Some(Packed::Or(Vec::new())),
        Verdict::Maybe => None,
        Verdict::Always => Some(Packed::And(Vec::new())),
    };
    Judgement { verdicts: vec![verdict; group_count], packed }
}

fn judge_within(
    within: &Within,
    head: &ColumnHead,
    segment: &mut Segment<'_>,
    options: &Options,
) -> Result<Judgement> {
    let groups = 0..head.group_count();
    // `covers` tells whether the intervals hold all values of some rows or none, if it is either.
    let verdict = |statistics: &Statistics<'_>, covers: Option<bool>| match covers
        .map(|all| all != within.is_negated)
    {
        _ if statistics.null_count == statistics.row_count => decided(false),
        Some(holds) if !holds || statistics.null_count == 0 => decided(holds),
        _ => Verdict::Maybe,
    };
    let mut ranges = word_ranges(within, head.representation());
    let by_bounds = |statistics: Statistics<'_>| {
        verdict(&statistics, covers_bounds(within, ranges.as_deref(), statistics.bounds))
    };
    let whole = by_bounds(head.statistics());
    if whole != Verdict::Maybe {
        return Ok(uniform(whole, groups.len()));
    }
    let mut verdicts: Vec<Verdict> = groups.map(|group| by_bounds(head.group_statistics(group))).collect();

    let is_bytewise = head.representation() == Representation::Dictionary && !within.ty.is_numeric();
    if is_bytewise {
        ranges = code_ranges(within, head, segment)?;
    }
    if let Some(ranges) = ranges.as_ref().filter(|_| is_bytewise) {
        for (group, old) in verdicts.iter_mut().enumerate().filter(|(_, old)| **old == Verdict::Maybe) {
            let codes = head.code_range(group);
            *old = match verdict(
                &head.group_statistics(group),
                covers(ranges, (codes.start.into(), i128::from(codes.end) - 1)),
            ) {
                Verdict::Never(_) => Verdict::Never(Evidence::Dictionary),
                new => new,
            };
        }
    }
    if options.enable_bloom_filter
        && head.has_bloom()
        && !within.is_negated
        && verdicts.contains(&Verdict::Maybe)
    {
        probe_blooms(within, head, segment, &mut verdicts)?;
    }
    let is_packable =
        !within.ty.is_float() && !matches!(head.representation(), Representation::Decimal { wide: true, .. });
    let packed = ranges.filter(|_| is_packable).and_then(|ranges| pack(within, ranges));
    Ok(Judgement { verdicts, packed })
}

fn probe_blooms(
    within: &Within,
    head: &ColumnHead,
    segment: &mut Segment<'_>,
    verdicts: &mut [Verdict],
) -> Result<()> {
    let Some(points) = within.points().filter(|points| points.len() <= MOST_PROBED_VALUES) else {
        return Ok(());
    };
    let mut may_contain = vec![false; verdicts.len()];
    points.iter().try_for_each(|point| head.probe(point.as_value(), segment, &mut may_contain))?;
    for (verdict, may_contain) in verdicts.iter_mut().zip(may_contain) {
        if *verdict == Verdict::Maybe && !may_contain {
            *verdict = Verdict::Never(Evidence::Bloom);
        }
    }
    Ok(())
}

fn pack(within: &Within, mut ranges: Vec<WordRange>) -> Option<Packed> {
    ranges.sort_unstable();
    let mut merged: Vec<(i64, i64)> = Vec::new();
    for (low, high) in ranges {
        let (low, high) = (low.max(i64::MIN.into()), high.min(i64::MAX.into()));
        match merged.last_mut() {
            _ if low > high => {}
            Some(last) if low <= i128::from(last.1) + 1 => last.1 = last.1.max(high as i64),
            _ => merged.push((low as i64, high as i64)),
        }
    }
    let packed = Packed::Ranges { column: within.column, ranges: merged, is_negated: within.is_negated };
    Some(packed).filter(
        |packed| matches!(packed, Packed::Ranges { ranges, .. } if ranges.len() <= MOST_PACKED_RANGES),
    )
}

fn covers(ranges: &[WordRange], (min, max): WordRange) -> Option<bool> {
    if ranges.iter().any(|&(low, high)| low <= min && max <= high) {
        return Some(true);
    }
    ranges.iter().all(|&(low, high)| low > high || high < min || max < low).then_some(false)
}

fn covers_bounds(within: &Within, ranges: Option<&[WordRange]>, bounds: Bounds<'_>) -> Option<bool> {
    match bounds {
        Bounds::Integer { min, max } => covers(ranges?, (min.into(), max.into())),
        Bounds::Decimal { min, max } => covers(ranges?, (min, max)),
        Bounds::Float { min, max } => covers(ranges?, (float_rank(min).into(), float_rank(max).into())),
        Bounds::Bytes { min, max, .. } if !within.ty.is_numeric() => {
            let mut is_disjoint = true;
            for (low, high) in &within.intervals {
                let (low, high) = (low.as_ref().map(bytes_of), high.as_ref().map(bytes_of));
                let is_above_low = |value: &[u8]| std::ops::RangeBounds::contains(&(low, Unbounded), value);
                let is_below_high = |value: &[u8]| std::ops::RangeBounds::contains(&(Unbounded, high), value);
                if is_above_low(min) && max.map_or(high == Unbounded, is_below_high) {
                    return Some(true);
                }
                is_disjoint &= !is_below_high(min) || max.is_some_and(|max| !is_above_low(max));
            }
            is_disjoint.then_some(false)
        }
        _ => None,
    }
}

fn bytes_of(value: &Scalar) -> &[u8] {
    if let Scalar::Bytes(bytes) = value { bytes } else { &[] }
}

/// `locate` gives the least word that is not below a value, and whether it is that value.
fn to_range<E>(
    (low, high): &Interval,
    mut locate: impl FnMut(&Scalar) -> std::result::Result<(i128, bool), E>,
) -> std::result::Result<WordRange, E> {
    let mut last = None;
    // The least word past a cut that lies just before or just after a value.
    let mut cut = |bound: &'_ Bound<Scalar>, is_after: bool, unbounded: i128| {
        let (Included(value) | Excluded(value)) = bound else { return Ok(unbounded) };
        let (word, is_exact) = match last {
            Some(found) if low == high => found,
            _ => *last.insert(locate(value)?),
        };
        Ok(word + i128::from(is_after && is_exact))
    };
    Ok((
        cut(low, matches!(low, Excluded(_)), i128::MIN)?,
        cut(high, matches!(high, Included(_)), i128::MAX)? - 1,
    ))
}

/// The intervals as stored integers, or as ranks of floats.
fn word_ranges(within: &Within, representation: Representation) -> Option<Vec<WordRange>> {
    let locate = |value: &Scalar| match (value, representation) {
        (&Scalar::Word(word), Representation::Words) => Some((word_rank(within.ty, word).into(), true)),
        (Scalar::Bytes(payload), Representation::Decimal { scale, .. }) => {
            let (digits, own_scale) = numeric::parse(payload)?;
            let power = *POWERS_OF_TEN.get(usize::from(scale.abs_diff(own_scale)))?;
            if own_scale <= scale {
                return Some((digits.checked_mul(power).filter(|&word| word < i128::MAX)?, true));
            }
            let is_exact = digits % power == 0;
            Some((digits.div_euclid(power) + i128::from(!is_exact), is_exact))
        }
        _ => None,
    };
    within.intervals.iter().map(|interval| to_range(interval, |value| locate(value).ok_or(())).ok()).collect()
}

/// The intervals as dictionary codes, if they can be found without decoding the dictionary.
fn code_ranges(
    within: &Within,
    head: &ColumnHead,
    segment: &mut Segment<'_>,
) -> Result<Option<Vec<WordRange>>> {
    if within.points().is_some_and(|points| matches!(points[..], [point] if bytes_of(point).is_empty())) {
        return Ok(Some(if head.has_empty_entry() { vec![(0, 0)] } else { Vec::new() }));
    }
    if !head.is_sorted() || within.intervals.len() > MOST_PROBED_VALUES {
        return Ok(None);
    }
    let mut locate = |value: &Scalar| {
        head.locate_code(bytes_of(value), segment).map(|(code, is_exact)| (code.into(), is_exact))
    };
    let ranges = within.intervals.iter().map(|interval| Ok(to_range(interval, &mut locate)?));
    ranges.collect::<Result<_>>().map(Some)
}
