//! Answers for chunk groups from their stored statistics.
//!
//! Where a few rows are hidden or filtered out, only those are decoded, to correct the statistics.

use pgcolumnar_format::{Bounds, Chunk, ColumnHead, Representation, Statistics, numeric};

use super::morsel::{Group, Morsel, Stored};
use super::source::StripeSource;
use crate::aggregate::float_word;
use crate::cpu::vectorized;
use crate::error::Result;
use crate::operator::{Fact, Need, Summary};
use crate::vector::{Bitmap, LogicalType, Scalar};

/// With more than one row in this many left out, decoding the others is as fast.
const LEFT_OUT_SHARE: usize = 16;

/// Replaces the groups whose conditions are settled by summaries, where the statistics suffice.
pub fn summarize(
    morsel: &mut Morsel,
    needs: &[(usize, Need)],
    types: &[LogicalType],
    source: &mut StripeSource<'_>,
) -> Result<()> {
    for &(column, _) in needs {
        if morsel.head(column, source)?.is_none() {
            return Ok(());
        }
    }
    let is_settled = |group: &Group| !morsel.steps.iter().any(|step| step.applies_to(group));
    if morsel.groups.len() == morsel.group_count()
        && morsel.groups.iter().all(|group| group.selection.is_empty() && is_settled(group))
    {
        let facts = needs.iter().map(|&(column, need)| {
            let head = &morsel.stored(column).head;
            fact(need, types[column], head, head.statistics())
        });
        if let Some(facts) = facts.collect() {
            let row_count = source.stripe.row_count();
            source.statistics.groups_from_metadata += morsel.groups.drain(..).len() as u64;
            morsel.summarized_row_count += row_count;
            morsel.summaries.push(Summary { row_count, facts });
            return Ok(());
        }
    }

    // For each group that is worth trying, how many rows it has left.
    let mut row_counts = vec![None; morsel.group_count()];
    for group in morsel.groups.iter().filter(|group| is_settled(group)) {
        let is_enough = |count: &usize| {
            needs.is_empty() || (group.rows.len() - count) * LEFT_OUT_SHARE <= group.rows.len()
        };
        row_counts[group.index] = Some(group.selected_count()).filter(is_enough);
    }
    for &(column, need) in needs {
        if need != Need::NullCount || morsel.stored(column).head.statistics().null_count > 0 {
            morsel.load_chunks(column, source, &|group| {
                !group.selection.is_empty() && row_counts[group.index].is_some()
            })?;
        }
    }
    // Correcting sums is the one part that takes long enough to be worth a helper.
    let is_slow =
        |group: &Group| !group.selection.is_empty() && needs.iter().any(|&(_, need)| need == Need::Sum);
    let mut later = vec![None; row_counts.len()];
    for group in morsel.groups.iter().filter(|group| is_slow(group)) {
        later[group.index] = row_counts[group.index].take();
    }
    let is_whole = |group: &&Group| group.selection.is_empty();
    let (group_count, whole_count) = (morsel.groups.len(), morsel.groups.iter().filter(is_whole).count());
    replace_groups(morsel, needs, types, &row_counts)?;
    let from_metadata = whole_count - morsel.groups.iter().filter(is_whole).count();
    source.statistics.groups_from_metadata += from_metadata as u64;
    source.statistics.groups_read += (group_count - morsel.groups.len() - from_metadata) as u64;
    morsel.correction =
        later.iter().any(Option::is_some).then(|| Correction { needs: needs.to_vec(), row_counts: later });
    Ok(())
}

/// The part of [`summarize`] that is left to a worker. The chunks have been read.
pub struct Correction {
    needs: Vec<(usize, Need)>,
    row_counts: Vec<Option<usize>>,
}

impl Correction {
    pub fn apply(&self, morsel: &mut Morsel, types: &[LogicalType]) -> Result<()> {
        replace_groups(morsel, &self.needs, types, &self.row_counts)
    }
}

/// Tries the groups that have a row count.
fn replace_groups(
    morsel: &mut Morsel,
    needs: &[(usize, Need)],
    types: &[LogicalType],
    row_counts: &[Option<usize>],
) -> Result<()> {
    let mut left_out = Vec::new();
    for group in std::mem::take(&mut morsel.groups) {
        let Some(row_count) = row_counts[group.index] else {
            morsel.groups.push(group);
            continue;
        };
        left_out.clear();
        let facts = needs.iter().map(|&(column, need)| {
            let stored = morsel.stored(column);
            let statistics = corrected_statistics(stored, &group, need, &mut left_out)?;
            Ok(statistics.and_then(|statistics| fact(need, types[column], &stored.head, statistics)))
        });
        let Some(facts) = facts.collect::<Result<_>>()? else {
            morsel.groups.push(group);
            continue;
        };
        morsel.summarized_row_count += row_count;
        morsel.summaries.push(Summary { row_count, facts });
    }
    Ok(())
}

/// Statistics that meet the need for the selected rows alone. `left_out` lists the others, or is still empty.
fn corrected_statistics<'a>(
    stored: &'a Stored,
    group: &Group,
    need: Need,
    left_out: &mut Vec<u32>,
) -> Result<Option<Statistics<'a>>> {
    let mut statistics = stored.head.group_statistics(group.index);
    if group.selection.is_empty() || need == Need::NullCount && statistics.null_count == 0 {
        return Ok(Some(statistics));
    }
    let chunk = stored.open_chunk(group.index)?;
    let is_narrow = matches!(
        stored.head.representation(),
        Representation::Words | Representation::Decimal { wide: false, .. }
    );
    if need == Need::Bounds {
        let (min, max) = match statistics.bounds {
            Bounds::Integer { min, max } => (min, max),
            Bounds::Decimal { min, max } if is_narrow => (min as i64, max as i64),
            _ => return Ok(None),
        };
        let vectors = 0..group.selection.len();
        let are_held = is_selected(&chunk, group, min, vectors.clone())?
            && is_selected(&chunk, group, max, vectors.rev())?;
        return Ok(are_held.then_some(statistics));
    }
    if left_out.is_empty() {
        vectorized(
            #[inline(always)]
            || {
                for (vector, selected) in group.selection.iter().enumerate() {
                    let (start, len) = group.vector_rows(vector);
                    for row in (Bitmap::first(len) - *selected).iter() {
                        left_out.push((start + row) as u32);
                    }
                }
            },
        );
    }
    let is_null = |row: u32| statistics.null_count > 0 && chunk.is_null(row as usize);
    let null_count = left_out.iter().filter(|&&row| is_null(row)).count();
    if need == Need::Sum {
        let Some(sum) = statistics.sum.filter(|_| is_narrow) else { return Ok(None) };
        let mut words = vec![0i64; left_out.len()];
        chunk.gather(left_out, &mut words)?;
        let values = left_out.iter().zip(words).filter(|&(&row, _)| !is_null(row));
        statistics.sum = sum.checked_sub(values.map(|(_, word)| i128::from(word)).sum());
    }
    statistics.row_count -= left_out.len();
    statistics.null_count = statistics.null_count.saturating_sub(null_count);
    Ok(Some(statistics))
}

/// Whether some selected row holds the word.
fn is_selected(
    chunk: &Chunk<'_>,
    group: &Group,
    word: i64,
    vectors: impl Iterator<Item = usize>,
) -> Result<bool> {
    for vector in vectors {
        let ((start, len), mut holders) = (group.vector_rows(vector), Bitmap::EMPTY);
        chunk.select_range(start, len, word..=word, &mut holders.0)?;
        if !(holders & group.selection[vector]).is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn fact(need: Need, ty: LogicalType, head: &ColumnHead, statistics: Statistics<'_>) -> Option<Fact> {
    let scale = || match head.representation() {
        Representation::Words if ty.is_word() => Some(0),
        Representation::Decimal { scale, uniform_scale: true, .. } if ty.is_numeric() => Some(scale),
        _ => None,
    };
    let is_all_null = statistics.null_count == statistics.row_count;
    Some(match (need, statistics.bounds) {
        (Need::NullCount, _) => Fact::NullCount(statistics.null_count),
        (Need::Sum, _) if is_all_null => Fact::Sum { digits: 0, scale: 0 },
        (Need::Sum, _) => Fact::Sum { digits: statistics.sum?, scale: scale()? },
        (Need::Bounds, _) if is_all_null => Fact::Bounds([Scalar::Null, Scalar::Null]),
        (Need::Bounds, Bounds::Integer { min, max }) if ty.is_word() => {
            Fact::Bounds([min, max].map(Scalar::Word))
        }
        // The sign of a zero bound is not recorded.
        (Need::Bounds, Bounds::Float { min, max }) if ty.is_float() && min != 0.0 && max != 0.0 => {
            Fact::Bounds([min, max].map(|bound| Scalar::Word(float_word(ty, bound))))
        }
        (Need::Bounds, Bounds::Decimal { min, max }) => {
            let scale = scale()?;
            Fact::Bounds([min, max].map(|digits| {
                let mut payload = Vec::new();
                numeric::write(digits, scale, &mut payload);
                Scalar::Bytes(payload.into())
            }))
        }
        (Need::Bounds, _) => return None,
    })
}
