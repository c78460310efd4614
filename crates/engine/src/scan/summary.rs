//! Answers for whole chunk groups from their stored statistics.

use pgcolumnar_format::{Bounds, ColumnHead, Representation, Statistics, numeric};

use super::morsel::{Group, Morsel};
use super::source::StripeSource;
use crate::aggregate::float_word;
use crate::error::Result;
use crate::operator::{Fact, Need, Summary};
use crate::vector::{LogicalType, Scalar};

/// Replaces the groups in which every row is known to pass by summaries, where the statistics suffice.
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
    let mut groups = std::mem::take(&mut morsel.groups);
    let is_settled = |group: &Group| !morsel.steps.iter().any(|step| step.applies_to(group));
    let is_whole = |group: &Group| group.selection.is_empty() && is_settled(group);
    let summary = |row_count, group: Option<usize>| {
        let facts = needs.iter().map(|&(column, need)| {
            let head = &morsel.stored(column).head;
            fact(
                need,
                types[column],
                head,
                group.map_or_else(|| head.statistics(), |group| head.group_statistics(group)),
            )
        });
        Some(Summary { row_count, facts: facts.collect::<Option<_>>()? })
    };
    let mut summaries = Vec::new();
    if groups.len() == morsel.group_count() && groups.iter().all(is_whole) {
        summaries.extend(summary(source.stripe.row_count(), None));
        if !summaries.is_empty() {
            source.statistics.groups_from_metadata += groups.drain(..).len() as u64;
        }
    }
    groups.retain(|group| {
        // A count of rows needs no column, so the selection is enough.
        let is_known = is_whole(group) || needs.is_empty() && is_settled(group);
        let Some(summary) = is_known.then(|| summary(group.selected_count(), Some(group.index))).flatten()
        else {
            return true;
        };
        source.statistics.groups_from_metadata += u64::from(is_whole(group));
        source.statistics.groups_read += u64::from(!is_whole(group));
        summaries.push(summary);
        false
    });
    source.statistics.rows_out += summaries.iter().map(|summary| summary.row_count as u64).sum::<u64>();
    (morsel.groups, morsel.summaries) = (groups, summaries);
    Ok(())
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
