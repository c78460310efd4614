//! All words of each group, for percentiles.

use std::cell::RefCell;

use zerocopy::IntoBytes;

use super::{Groups, Rows, RunReader, RunWriter, float_word, grow};
use crate::error::Result;
use crate::vector::{BATCH_ROWS, LogicalType};

pub struct Values {
    ty: LogicalType,
    /// As integers that sort as the values do. Selecting one reorders them.
    ranks: RefCell<Vec<Vec<i64>>>,
    count: usize,
}

/// Turns the bits of a float into an integer of the same order, and back.
fn flip_negative(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

/// Where among sorted values, of which there must be one, a percentile lies.
pub fn percentile_position(count: usize, fraction: f64, is_continuous: bool) -> f64 {
    if is_continuous { fraction * (count - 1) as f64 } else { (fraction * count as f64).ceil() - 1.0 }
}

impl Values {
    pub fn new(ty: LogicalType) -> Self {
        Self { ty, ranks: RefCell::default(), count: 0 }
    }

    pub fn size_bytes(&self) -> usize {
        self.ranks.borrow().len() * 56 + self.count * 12
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(self.ranks.get_mut(), group_count, Vec::new())
    }

    pub fn update(&mut self, rows: Rows<'_>, words: &[i64; BATCH_ROWS]) -> Result<()> {
        let (ty, ranks) = (self.ty, self.ranks.get_mut());
        self.count += rows.groups.row_count();
        rows.try_for_each(|group, row| {
            let rank = match ty.is_float().then(|| ty.float_of(words[row])) {
                Some(number) if number.is_nan() => f64::NAN.abs().to_bits() as i64,
                Some(number) => flip_negative(number.to_bits() as i64),
                None => words[row],
            };
            ranks[group].try_reserve(1)?;
            ranks[group].push(rank);
            Ok(())
        })
    }

    pub fn export(&mut self, writer: &mut RunWriter<'_>) -> Result<()> {
        let ranks = self.ranks.get_mut();
        writer.strings(|group| ranks[group].as_bytes())
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        for (row, bytes) in reader.strings().into_iter().enumerate() {
            let ranks = &mut self.ranks.get_mut()[groups.of(row)];
            ranks.try_reserve(bytes.len() / 8)?;
            ranks.extend(bytes.as_chunks().0.iter().map(|&rank| i64::from_ne_bytes(rank)));
        }
        Ok(())
    }

    /// The word that `percentile_cont` or `percentile_disc` gives, if the group has values.
    pub fn percentile(
        &self,
        group: usize,
        fraction: f64,
        is_continuous: bool,
        is_descending: bool,
    ) -> Option<i64> {
        let ranks = &mut self.ranks.borrow_mut()[group];
        let last = ranks.len().checked_sub(1)?;
        let position = percentile_position(ranks.len(), fraction, is_continuous);
        let index = (position as usize).min(last);
        let (before, &mut rank, after) =
            ranks.select_nth_unstable(if is_descending { last - index } else { index });
        let number = |rank| f64::from_bits(flip_negative(rank) as u64);
        if is_continuous && position > index as f64 {
            let next = if is_descending { before.iter().max() } else { after.iter().min() };
            let between = number(rank) + (position - index as f64) * (number(*next?) - number(rank));
            return Some(between.to_bits() as i64);
        }
        Some(if self.ty.is_float() { float_word(self.ty, number(rank)) } else { rank })
    }
}
