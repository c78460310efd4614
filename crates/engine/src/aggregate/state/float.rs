//! Sums of floating-point numbers, taken in row order and with PostgreSQL's arithmetic, so that one thread
//! rounds exactly as a heap scan does.

use super::{Groups, Rows, RunReader, RunWriter, float_word, grow};
use crate::cpu::vectorized;
use crate::error::{Error, Result};
use crate::vector::{BATCH_ROWS, LogicalType};

pub fn check(has_overflowed: bool) -> Result<()> {
    if has_overflowed { Err(Error::FloatOverflow) } else { Ok(()) }
}

/// The numbers of a batch, and the greatest magnitude among them, or something greater if one is NaN.
fn numbers(ty: LogicalType, words: &[i64]) -> ([f64; BATCH_ROWS], f64) {
    let mut numbers = [0.0; BATCH_ROWS];
    let magnitude = vectorized(
        #[inline(always)]
        || {
            numbers.iter_mut().zip(words).for_each(|(number, &word)| *number = ty.float_of(word));
            numbers[..words.len()].iter().fold(0, |most, number| number.abs().to_bits().max(most))
        },
    );
    (numbers, f64::from_bits(magnitude.min(f64::INFINITY.to_bits())))
}

/// `sum`, which for `float4` adds in single precision.
pub struct FloatSum {
    ty: LogicalType,
    sums: Vec<f64>,
    /// Set by the first value that is large enough for an overflow to be possible.
    is_checked: bool,
}

impl FloatSum {
    pub fn new(ty: LogicalType) -> Self {
        Self { ty, sums: Vec::new(), is_checked: ty == LogicalType::Float32 }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        // Only -0 leaves every number unchanged when added to it.
        grow(&mut self.sums, group_count, -0.0)
    }

    pub fn update(&mut self, rows: Rows<'_>, words: &[i64; BATCH_ROWS]) -> Result<()> {
        let (values, magnitude) = numbers(self.ty, &words[..rows.groups.row_count()]);
        self.is_checked |= magnitude > HUGE;
        if !self.is_checked {
            rows.fold(&mut self.sums, &values, |sum, value| sum + value);
            return Ok(());
        }
        let (is_single, mut has_overflowed) = (self.ty == LogicalType::Float32, false);
        rows.fold(&mut self.sums, &values, |sum, value| {
            let total = if is_single { (sum as f32 + value as f32).into() } else { sum + value };
            if total.is_infinite() {
                has_overflowed |= sum.is_finite() && value.is_finite();
            }
            total
        });
        check(has_overflowed)
    }

    pub fn word(&self, group: usize) -> i64 {
        float_word(self.ty, self.sums[group])
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        writer.words_by(&self.sums, |&sum| float_word(self.ty, sum))
    }
}

/// The state of Youngs and Cramer's one-pass variance.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub count: f64,
    pub sum: f64,
    /// The sum of squared distances from the mean.
    pub spread: f64,
}

impl Moment {
    pub fn mean(self) -> f64 {
        self.sum / self.count
    }

    pub fn combined(self, other: Self) -> Result<Self> {
        if self.count == 0.0 || other.count == 0.0 {
            return Ok(if self.count == 0.0 { other } else { self });
        }
        let (count, sum) = (self.count + other.count, self.sum + other.sum);
        let distance = self.mean() - other.mean();
        let spread = self.spread + other.spread + self.count * other.count * distance * distance / count;
        let overflows =
            |total: f64, old: f64, new: f64| total.is_infinite() && old.is_finite() && new.is_finite();
        check(overflows(sum, self.sum, other.sum) || overflows(spread, self.spread, other.spread))?;
        Ok(Self { count, sum, spread })
    }

    pub fn export<T>(writer: &mut RunWriter<'_>, states: &[T], moment: impl Fn(&T) -> Self) -> Result<()> {
        writer.words_by(states, |state| moment(state).count as i64)?;
        writer.words_by(states, |state| moment(state).sum.to_bits() as i64)?;
        writer.words_by(states, |state| moment(state).spread.to_bits() as i64)
    }

    /// Reads a batch of what [`Self::export`] wrote, and gives each row's.
    pub fn import(reader: &mut RunReader<'_>) -> impl Fn(usize) -> Self + use<> {
        let (counts, sums, spreads) = (reader.words(), reader.words(), reader.words());
        move |row| Self {
            count: counts[row] as f64,
            sum: f64::from_bits(sums[row] as u64),
            spread: f64::from_bits(spreads[row] as u64),
        }
    }
}

/// For `avg` and the variances.
pub struct Moments {
    ty: LogicalType,
    /// `avg` has no use for the spread but fails if it overflows, so it tracks it from the first huge value.
    needs_spread: bool,
    pub moments: Vec<Moment>,
}

/// The squares of numbers below this cannot add up to an overflow.
const HUGE: f64 = 1e130;

impl Moments {
    pub fn new(ty: LogicalType, needs_spread: bool) -> Self {
        Self { ty, needs_spread, moments: Vec::new() }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.moments, group_count, Moment::default())
    }

    pub fn update(&mut self, rows: Rows<'_>, words: &[i64; BATCH_ROWS]) -> Result<()> {
        let (values, magnitude) = numbers(self.ty, &words[..rows.groups.row_count()]);
        self.needs_spread |= magnitude > HUGE;
        if !self.needs_spread {
            let add = |old: Moment, value| Moment { count: old.count + 1.0, sum: old.sum + value, ..old };
            rows.fold(&mut self.moments, &values, add);
            return Ok(());
        }
        let mut has_overflowed = false;
        rows.fold(&mut self.moments, &values, |old, value| {
            let (count, sum, mut spread) = (old.count + 1.0, old.sum + value, old.spread);
            if old.count > 0.0 {
                let distance = value * count - sum;
                spread += distance * distance / (count * old.count);
                if sum.is_infinite() || spread.is_infinite() {
                    has_overflowed |= !old.sum.is_infinite() && !value.is_infinite();
                    spread = f64::NAN;
                }
            } else if !value.is_finite() {
                spread = f64::NAN;
            }
            Moment { count, sum, spread }
        });
        check(has_overflowed)
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        Moment::export(writer, &self.moments, |&moment| moment)
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        let imported = Moment::import(reader);
        Rows::all(groups).try_for_each(|group, row| {
            self.moments[group] = self.moments[group].combined(imported(row))?;
            Ok(())
        })
    }
}
