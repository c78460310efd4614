//! Takes a column apart into its leaves, each with the levels that say where its values belong.

use std::borrow::Cow;

use pgcolumnar_format::memory;

use crate::array::{Array, elements_of};
use crate::error::Result;
use crate::export::RawValues;

pub struct Leaf<'a> {
    pub values: &'a RawValues,
    /// The words of the values that are not NULL.
    pub words: Cow<'a, [i64]>,
    /// Both are empty if each row is one value that is not NULL.
    pub repetitions: Vec<u32>,
    pub definitions: Vec<u32>,
}

/// A place in the levels, and the row of the array that it continues in, if any.
#[derive(Clone, Copy)]
struct Entry {
    repetition: u8,
    definition: u8,
    row: Option<u32>,
}

pub fn leaves(array: &Array<RawValues>, row_count: usize, is_nullable: bool) -> Result<Vec<Leaf<'_>>> {
    if let Array::Scalar(values) = array
        && values.is_null.is_empty()
    {
        return Ok(vec![Leaf {
            values,
            words: values.words[..].into(),
            repetitions: Vec::new(),
            definitions: Vec::new(),
        }]);
    }
    let rows = (0..row_count as u32).map(|row| Entry { repetition: 0, definition: 0, row: Some(row) });
    let mut leaves = Vec::new();
    descend(array, memory::collect(rows)?, is_nullable, 0, &mut leaves)?;
    Ok(leaves)
}

fn descend<'a>(
    array: &'a Array<RawValues>,
    mut entries: Vec<Entry>,
    is_nullable: bool,
    list_depth: u8,
    leaves: &mut Vec<Leaf<'a>>,
) -> Result<()> {
    let (Array::Scalar(RawValues { is_null, .. })
    | Array::List { is_null, .. }
    | Array::Struct { is_null, .. }) = array;
    for entry in &mut entries {
        entry.row = entry.row.filter(|&row| is_null.get(row as usize) != Some(&true));
        entry.definition += u8::from(is_nullable && entry.row.is_some());
    }
    match array {
        Array::Scalar(values) => leaves.push(Leaf {
            values,
            words: memory::collect(
                entries.iter().filter_map(|entry| Some(values.words[entry.row? as usize])),
            )?
            .into(),
            repetitions: memory::collect(entries.iter().map(|entry| entry.repetition.into()))?,
            definitions: memory::collect(entries.iter().map(|entry| entry.definition.into()))?,
        }),
        Array::Struct { fields, .. } => {
            for field in fields {
                descend(field, memory::copied(&entries)?, true, list_depth, leaves)?;
            }
        }
        Array::List { ends, elements, .. } => {
            let mut inner =
                memory::with_capacity(entries.len() + ends.last().map_or(0, |&end| end as usize))?;
            for entry in entries {
                let rows = entry.row.map_or(0..0, |row| elements_of(ends, row as usize));
                inner.extend(rows.is_empty().then_some(Entry { row: None, ..entry }));
                inner.extend(rows.clone().map(|row| Entry {
                    repetition: if row == rows.start { entry.repetition } else { list_depth + 1 },
                    definition: entry.definition + 1,
                    row: Some(row as u32),
                }));
            }
            descend(elements, inner, true, list_depth + 1, leaves)?;
        }
    }
    Ok(())
}
