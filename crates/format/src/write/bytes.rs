//! Segments of a dictionary and codes, for every value that is neither a word nor a decimal.

use super::Segment;
use crate::bloom::{Filters, Key};
use crate::dictionary::{self, Distinct};
use crate::error::Result;
use crate::layout::{self, GroupRecord, Header};
use crate::memory;
use crate::stream::analysis;
use crate::value::ColumnKind;

/// Bounds are cut to this many bytes.
const MAX_BOUND_SIZE: usize = 32;

pub fn write(segment: &mut Segment<'_>) -> Result<()> {
    let kind = segment.buffer.kind();
    let Distinct { entries, codes, is_sorted } = Distinct::of(segment.buffer)?;
    let written = dictionary::write(&entries, kind == ColumnKind::Text, segment.codec.as_mut())?;
    segment.header.representation = layout::DICTIONARY;
    let has_empty_entry = entries.first().is_some_and(|entry| entry.is_empty());
    for (flag, is_set) in [
        (Header::SORTED, is_sorted),
        (Header::ASCII, written.is_ascii),
        (Header::EMPTY_ENTRY, has_empty_entry),
    ] {
        segment.header.flags |= if is_set { flag } else { 0 };
    }
    segment.encodings = written.encodings;
    segment.dictionary = Some((written.header, [written.index, written.blocks]));

    // The order and the equality of numerics are not those of their bytes.
    let is_bytewise = kind != ColumnKind::Numeric;
    let groups = segment.groups()?;
    if is_bytewise && !is_sorted {
        segment.blooms = Some(Filters::new(groups.len(), entries.len().div_ceil(groups.len()))?);
    }
    segment.bounds.try_reserve_exact(2 * MAX_BOUND_SIZE * groups.len())?;
    for (index, group) in groups.iter().enumerate() {
        let mut codes = memory::collect(codes[group.rows.clone()].iter().map(|&code| i64::from(code)))?;
        group.fill_nulls(&mut codes);
        let (low, high) = analysis::bounds(&codes);
        let mut record = GroupRecord { low: low.into(), high: high.into(), ..Default::default() };
        if is_bytewise && !group.is_all_null() {
            let (mut min, mut max) = (entries[low as usize], entries[high as usize]);
            if let Some(blooms) = &mut segment.blooms {
                let values = analysis::run_words(&codes)?.into_iter().map(|code| entries[code as usize]);
                let values = values.inspect(|&value| (min, max) = (min.min(value), max.max(value)));
                blooms.fill(index, values.map(Key::of_bytes));
            }
            write_bounds(min, max, &mut record, &mut segment.bounds);
        }
        segment.push_chunk(group, record, low == high, |encoder| encoder.write_within(&codes, low, high))?;
    }
    Ok(())
}

fn write_bounds(min: &[u8], max: &[u8], record: &mut GroupRecord, out: &mut Vec<u8>) {
    record.flags |= GroupRecord::HAS_MIN
        | if min.len().max(max.len()) <= MAX_BOUND_SIZE { GroupRecord::EXACT } else { 0 };
    // A prefix is still a lower bound.
    let min = &min[..min.len().min(MAX_BOUND_SIZE)];
    record.min_size = min.len() as u8;
    out.extend(min);
    if max.len() <= MAX_BOUND_SIZE {
        out.extend(max);
    } else if let Some(last) = max[..MAX_BOUND_SIZE].iter().rposition(|&byte| byte != u8::MAX) {
        // With its last byte raised, it is an upper bound.
        out.extend(&max[..last]);
        out.push(max[last] + 1);
    } else {
        return;
    }
    record.flags |= GroupRecord::HAS_MAX;
}
