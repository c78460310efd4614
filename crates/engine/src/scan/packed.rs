//! Filters that run on a chunk's stored form: packed integers, runs and dictionary codes.

use super::morsel::{Group, Morsel};
use crate::error::Result;
use crate::vector::Bitmap;

pub enum Packed {
    /// The word lies in one of the inclusive ranges or, if negated, in none. It is not NULL.
    Ranges {
        column: usize,
        ranges: Vec<(i64, i64)>,
        is_negated: bool,
    },
    IsNull {
        column: usize,
        is_null: bool,
    },
    And(Vec<Packed>),
    Or(Vec<Packed>),
}

impl Packed {
    pub fn columns(&self, into: &mut Vec<usize>) {
        match self {
            Self::Ranges { column, .. } | Self::IsNull { column, .. } => into.push(*column),
            Self::And(parts) | Self::Or(parts) => parts.iter().for_each(|part| part.columns(into)),
        }
    }

    /// Keeps the rows of `selection`, one bitmap for each vector of the group, that pass.
    pub fn filter(&self, morsel: &Morsel, group: &Group, selection: &mut [Bitmap]) -> Result<()> {
        match self {
            Self::And(parts) => parts.iter().try_for_each(|part| part.filter(morsel, group, selection)),
            Self::Or(parts) => {
                let mut undecided = selection.to_vec();
                for part in parts {
                    let mut passed = undecided.clone();
                    part.filter(morsel, group, &mut passed)?;
                    undecided.iter_mut().zip(passed).for_each(|(rows, passed)| *rows -= passed);
                }
                selection.iter_mut().zip(undecided).for_each(|(rows, failed)| *rows -= failed);
                Ok(())
            }
            Self::Ranges { column, .. } | Self::IsNull { column, .. } => {
                let chunk = morsel.stored(*column).open_chunk(group.index)?;
                for (vector, rows) in selection.iter_mut().enumerate().filter(|(_, rows)| !rows.is_empty()) {
                    let (start, len) = group.vector_rows(vector);
                    let (mut nulls, mut inside) = (Bitmap::EMPTY, Bitmap::EMPTY);
                    if chunk.null_count() > 0 {
                        chunk.nulls(start, len, &mut nulls.0);
                    }
                    *rows = match self {
                        Self::Ranges { ranges, is_negated, .. } => {
                            for &(low, high) in ranges {
                                let mut bits = Bitmap::EMPTY;
                                chunk.select_range(start, len, low..=high, &mut bits.0)?;
                                inside |= bits;
                            }
                            if *is_negated { *rows - inside - nulls } else { *rows & inside }
                        }
                        Self::IsNull { is_null: true, .. } => *rows & nulls,
                        _ => *rows - nulls,
                    };
                }
                Ok(())
            }
        }
    }
}
