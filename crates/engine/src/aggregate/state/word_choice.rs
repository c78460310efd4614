//! States that keep one of a group's words.

use pgcolumnar_format::memory;

use super::{Groups, Rows, Rule, RunReader, RunWriter, grow};
use crate::cpu::vectorized;
use crate::error::Result;
use crate::vector::{BATCH_ROWS, Bitmap, LogicalType, float_rank};

const ABSENT: i64 = i64::MAX;

/// The least or the greatest of integers, none of which is an extreme of `i64`.
pub struct Extreme {
    /// All ones for the greatest, which is the least of the complements.
    flip: i64,
    keys: Vec<i64>,
}

impl Extreme {
    pub fn new(rule: Rule) -> Self {
        Self { flip: -i64::from(rule == Rule::Greatest), keys: Vec::new() }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.keys, group_count, ABSENT)
    }

    #[inline(always)]
    pub fn update<W: Copy>(&mut self, rows: Rows<'_>, words: &[W; BATCH_ROWS], rank: impl Fn(W) -> i64) {
        let (mut keys, flip) = ([0; BATCH_ROWS], self.flip);
        vectorized(
            #[inline(always)]
            || {
                keys.iter_mut()
                    .zip(&words[..rows.groups.row_count()])
                    .for_each(|(key, &word)| *key = rank(word) ^ flip)
            },
        );
        rows.fold_unordered(&mut self.keys, &keys, ABSENT, i64::min);
    }

    pub fn get(&self, group: usize) -> Option<i64> {
        self.keys.get(group).filter(|&&key| key != ABSENT).map(|key| key ^ self.flip)
    }

    pub fn clear(&mut self) {
        self.keys.clear();
    }
}

pub enum WordChoice {
    First {
        words: Vec<Option<i64>>,
        present_count: usize,
    },
    Float {
        ty: LogicalType,
        ranks: Extreme,
        /// Whether each group's last zero was -0, as PostgreSQL keeps the later of equal values. Empty until
        /// there is one.
        negative_zeros: Vec<bool>,
    },
}

/// Ranks NaN as its usual bits, which are above those of infinity.
#[inline(always)]
fn rank(number: f64) -> i64 {
    float_rank(number).min(f64::NAN.abs().to_bits() as i64)
}

impl WordChoice {
    /// The type is floating-point unless the rule is to keep the first.
    pub fn new(rule: Rule, ty: LogicalType) -> Self {
        match rule {
            Rule::First => Self::First { words: Vec::new(), present_count: 0 },
            _ => Self::Float { ty, ranks: Extreme::new(rule), negative_zeros: Vec::new() },
        }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        match self {
            Self::First { words, .. } => grow(words, group_count, None),
            Self::Float { ranks, .. } => ranks.grow(group_count),
        }
    }

    pub fn update(&mut self, rows: Rows<'_>, values: &[i64; BATCH_ROWS]) -> Result<()> {
        match self {
            Self::First { words, present_count } if *present_count == words.len() => {}
            Self::First { words, present_count } => {
                for row in rows.bitmap().iter() {
                    let word = &mut words[rows.groups.of(row)];
                    if word.is_none() {
                        (*word, *present_count) = (Some(values[row]), *present_count + 1);
                    }
                }
            }
            Self::Float { ty, ranks, negative_zeros } => {
                match ty {
                    LogicalType::Float32 => {
                        ranks.update(rows, values, |word| rank(LogicalType::Float32.float_of(word)))
                    }
                    _ => ranks.update(rows, values, |word| rank(LogicalType::Float64.float_of(word))),
                }
                let (negative_zero, used) = (float_word(*ty, -0.0), &values[..rows.groups.row_count()]);
                if !negative_zeros.is_empty()
                    || vectorized(
                        #[inline(always)]
                        || used.contains(&negative_zero),
                    )
                {
                    grow(negative_zeros, ranks.keys.len(), false)?;
                    for row in rows.bitmap().iter().filter(|&row| [0, negative_zero].contains(&values[row])) {
                        negative_zeros[rows.groups.of(row)] = values[row] != 0;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, group: usize) -> Option<i64> {
        match self {
            Self::First { words, .. } => words[group],
            Self::Float { ty, ranks, negative_zeros } => ranks.get(group).map(|rank| {
                let is_negative = rank < 0 || rank == 0 && negative_zeros.get(group) == Some(&true);
                float_word(*ty, f64::from_bits(rank.unsigned_abs() | u64::from(is_negative) << 63))
            }),
        }
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        let words = memory::collect((0..writer.row_count()).map(|group| self.get(group)))?;
        writer.words_by(&words, |word| word.is_none().into())?;
        writer.words_by(&words, |word| word.unwrap_or(0))
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        let absent = read_absent(groups, reader);
        self.update(Rows::without(groups, &absent), &reader.words())
    }
}

/// The stored form of a number of a floating-point type.
pub fn float_word(ty: LogicalType, number: f64) -> i64 {
    if ty == LogicalType::Float32 {
        ((number as f32).to_bits() as i32).into()
    } else {
        number.to_bits() as i64
    }
}

/// The rows that an exported state has no value for.
pub fn read_absent(groups: Groups<'_>, reader: &mut RunReader<'_>) -> Bitmap {
    if reader.skip_zeros() {
        return Bitmap::EMPTY;
    }
    let flags = reader.words();
    Bitmap::first(groups.row_count()).filter(|row| flags[row] != 0)
}
