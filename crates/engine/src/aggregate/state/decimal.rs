//! Exact sums of `int8` and `numeric` values, or of their squares.

use std::collections::BTreeMap;

use pgcolumnar_format::numeric::{self, POWERS_OF_TEN};

use super::{FEW_GROUPS, Groups, Rows, RunReader, RunWriter, grow};
use crate::cpu::{vectorized, word_bounds};
use crate::decimal::{BigNumeric, Decimal};
use crate::error::Result;
use crate::vector::{BATCH_ROWS, Bitmap, Entries, Form, LOW_BASE, Value, Vector};

/// Sums stay below this, so that any number of 64-bit values can be added without a check.
const LIMIT: u128 = 1 << 126;
/// Values with more decimals would leave the others no room.
const MOST_SCALE: u16 = 28;

pub struct DecimalSum {
    is_squared: bool,
    /// The scale of all `digits`: the greatest seen.
    scale: u16,
    digits: Vec<i128>,
    /// The greatest among each group's own values.
    display_scales: Vec<u16>,
    /// The part of a group's sum that `digits` cannot hold.
    excess: BTreeMap<usize, BigNumeric>,
}

fn scaled_up(digits: i128, places: u16) -> Option<i128> {
    digits
        .checked_mul(*POWERS_OF_TEN.get(usize::from(places))?)
        .filter(|digits| digits.unsigned_abs() < LIMIT)
}

impl DecimalSum {
    pub fn new(is_squared: bool) -> Self {
        Self { is_squared, scale: 0, digits: Vec::new(), display_scales: Vec::new(), excess: BTreeMap::new() }
    }

    pub fn grow(&mut self, group_count: usize) -> Result<()> {
        grow(&mut self.digits, group_count, 0)?;
        grow(&mut self.display_scales, group_count, 0)
    }

    pub fn update(&mut self, rows: Rows<'_>, argument: &Vector) -> Result<()> {
        let scale = match argument.form() {
            Form::Words => 0,
            Form::Decimal { scale } => scale.into(),
            Form::Mixed { scale } if !self.is_squared => {
                return self.update_from_mixed(rows, argument, scale.into());
            }
            Form::Wide { scale } if !self.is_squared => {
                return self.update_from_wide(rows, argument, scale.into());
            }
            _ => return self.update_from_payloads(rows, argument),
        };
        let words = argument.words();
        if self.is_squared {
            return rows.try_for_each(|group, row| {
                self.add(group, i128::from(words[row]).pow(2), scale * 2, scale * 2);
                Ok(())
            });
        }
        self.raise_scale(scale);
        match (rows.groups, rows.nulls) {
            (Groups::One { group, row_count }, None) => {
                self.add(group, wide_sum(&words[..row_count]), scale, scale)
            }
            _ if scale == self.scale
                && self.digits.len() <= FEW_GROUPS
                && are_small(&words[..rows.groups.row_count()]) =>
            {
                let mut sums = [0; FEW_GROUPS];
                rows.fold_unordered(&mut sums[..self.digits.len()], words, 0, i64::wrapping_add);
                self.digits.iter_mut().zip(sums).for_each(|(digits, sum)| *digits += i128::from(sum));
                self.note_scale(rows, words, scale);
            }
            _ if scale == self.scale => {
                rows.fold(&mut self.digits, words, |sum, word| sum + i128::from(word));
                self.note_scale(rows, words, scale);
            }
            _ => rows
                .bitmap()
                .iter()
                .for_each(|row| self.add(rows.groups.of(row), words[row].into(), scale, scale)),
        }
        Ok(())
    }

    fn note_scale(&mut self, rows: Rows<'_>, words: &[i64; BATCH_ROWS], scale: u16) {
        let scales = &mut self.display_scales;
        let is_known = scale == 0 || scales.len() <= BATCH_ROWS && scales.iter().all(|&own| own >= scale);
        if !is_known && self.excess.is_empty() {
            // No group has a greater scale, and rows of one group need not wait for each other's stores.
            rows.fold(scales, words, |_, _| scale);
        } else if !is_known {
            rows.fold(scales, words, |own, _| own.max(scale));
        }
    }

    fn update_from_mixed(&mut self, rows: Rows<'_>, argument: &Vector, scale: u16) -> Result<()> {
        let (words, shown) = (argument.words(), argument.display_scales().expect("the form is mixed"));
        self.raise_scale(scale);
        if scale != self.scale {
            return rows.try_for_each(|group, row| {
                self.add(group, words[row].into(), scale, shown[row].into());
                Ok(())
            });
        }
        rows.fold(&mut self.digits, words, |sum, word| sum + i128::from(word));
        if self.display_scales.len() > BATCH_ROWS || self.display_scales.iter().any(|&own| own < scale) {
            rows.fold(&mut self.display_scales, shown, |own, shown| own.max(shown.into()));
        }
        Ok(())
    }

    fn update_from_wide(&mut self, rows: Rows<'_>, argument: &Vector, scale: u16) -> Result<()> {
        let (highs, lows) = (argument.words(), argument.lows());
        let shown = argument.display_scales().expect("the form is wide");
        let digits = |high: i64, low: i64| i128::from(high) * i128::from(LOW_BASE) + i128::from(low);
        let (row_count, group_count) = (rows.groups.row_count(), self.digits.len());
        if group_count > FEW_GROUPS || !are_small(&highs[..row_count]) || !are_small(&lows[..row_count]) {
            return rows.try_for_each(|group, row| {
                self.add(group, digits(highs[row], lows[row]), scale, shown[row].into());
                Ok(())
            });
        }
        let (mut high_sums, mut low_sums, mut scales) = ([0; FEW_GROUPS], [0; FEW_GROUPS], [-1; FEW_GROUPS]);
        rows.fold_unordered(&mut high_sums[..group_count], highs, 0, i64::wrapping_add);
        rows.fold_unordered(&mut low_sums[..group_count], lows, 0, i64::wrapping_add);
        rows.fold_unordered(&mut scales[..group_count], &shown.map(i64::from), -1, i64::max);
        for group in (0..group_count).filter(|&group| scales[group] >= 0) {
            self.add(group, digits(high_sums[group], low_sums[group]), scale, scales[group] as u16);
        }
        Ok(())
    }

    fn update_from_payloads(&mut self, rows: Rows<'_>, argument: &Vector) -> Result<()> {
        let mut scratch = Entries::default();
        rows.try_for_each(|group, row| {
            let Value::Bytes(payload) = argument.value(row, &mut scratch)? else { return Ok(()) };
            let square = |(digits, scale): (i128, u16)| Some((digits.checked_mul(digits)?, scale * 2));
            match numeric::parse(payload)
                .and_then(|value| if self.is_squared { square(value) } else { Some(value) })
            {
                Some((digits, scale)) => self.add(group, digits, scale, scale),
                None => {
                    let value = BigNumeric::from_payload(payload);
                    self.add_excess(group, if self.is_squared { value.multiply(&value) } else { value });
                }
            }
            Ok(())
        })
    }

    /// Adds `digits / 10^scale`, whose decimals past the display scale are zeros.
    #[inline]
    pub fn add(&mut self, group: usize, digits: i128, scale: u16, display_scale: u16) {
        self.raise_scale(scale);
        self.display_scales[group] = self.display_scales[group].max(display_scale);
        let aligned = if scale == self.scale { Some(digits) } else { self.aligned(digits, scale) };
        match aligned.and_then(|digits| self.digits[group].checked_add(digits)) {
            Some(sum) if sum.unsigned_abs() < LIMIT => self.digits[group] = sum,
            _ => {
                // The sum so far moves out too, which makes room for the values to come.
                let value = BigNumeric::new(digits, scale).with_scale(display_scale.into());
                self.add_excess(group, value.add(&self.narrow_part(group)));
                self.digits[group] = 0;
            }
        }
    }

    fn aligned(&self, digits: i128, scale: u16) -> Option<i128> {
        scaled_up(digits, self.scale.checked_sub(scale)?)
    }

    #[cold]
    fn add_excess(&mut self, group: usize, value: BigNumeric) {
        let sum = self.excess.entry(group).or_insert_with(|| BigNumeric::new(0, 0));
        *sum = sum.add(&value);
    }

    #[inline]
    fn raise_scale(&mut self, scale: u16) {
        if scale <= self.scale || scale > MOST_SCALE {
            return;
        }
        for group in 0..self.digits.len() {
            self.digits[group] = scaled_up(self.digits[group], scale - self.scale).unwrap_or_else(|| {
                self.add_excess(group, self.narrow_part(group));
                0
            });
        }
        self.scale = scale;
    }

    fn narrow_part(&self, group: usize) -> BigNumeric {
        BigNumeric::new(self.digits[group], self.scale).with_scale(self.display_scales[group].into())
    }

    /// A group's sum at its display scale, if that fits.
    pub fn narrow(&self, group: usize) -> Option<Decimal> {
        let (digits, scale) = (self.digits[group], self.display_scales[group]);
        match self.scale.checked_sub(scale).filter(|_| !self.excess.contains_key(&group))? {
            0 => Some(Decimal { digits, scale }),
            places => Some(Decimal { digits: digits / POWERS_OF_TEN[usize::from(places)], scale }),
        }
    }

    /// Writes the sums of `rows` as words, if they all fit with one scale.
    pub fn write_decimals(&self, groups: &[u32], rows: &Bitmap, into: &mut Vector) -> bool {
        let fits = |group: usize| {
            self.display_scales[group] == self.scale && i64::try_from(self.digits[group]).is_ok()
        };
        if !self.excess.is_empty() || self.scale > 18 || !rows.iter().all(|row| fits(groups[row] as usize)) {
            return false;
        }
        let words = into.start_decimal(self.scale as u8);
        words.iter_mut().zip(groups).for_each(|(word, &group)| *word = self.digits[group as usize] as i64);
        true
    }

    pub fn big(&self, group: usize) -> BigNumeric {
        let narrow = self.narrow_part(group);
        self.excess.get(&group).map_or(narrow.clone(), |excess| narrow.add(excess))
    }

    pub fn export(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        writer.constant(self.scale.into());
        writer.words_by(&self.display_scales, |&scale| scale.into())?;
        writer.words_by(&self.digits, |&digits| digits as i64)?;
        // What is left beside the signed low word, which is zero for a sum that fits it.
        writer.words_by(&self.digits, |&digits| ((digits - i128::from(digits as i64)) >> 64) as i64)?;
        let excess: BTreeMap<_, _> =
            self.excess.iter().map(|(&group, sum)| (group, sum.to_bytes())).collect();
        if excess.is_empty() {
            writer.constant(0);
            return Ok(());
        }
        writer.strings(|group| excess.get(&group).map_or(&[], Vec::as_slice))
    }

    pub fn merge(&mut self, groups: Groups<'_>, reader: &mut RunReader<'_>) -> Result<()> {
        let (scales, display_scales, lows, highs) =
            (reader.words(), reader.words(), reader.words(), reader.words());
        let count = groups.row_count();
        self.raise_scale(scales[0] as u16);
        if word_bounds(&scales[..count]) == (self.scale.into(), self.scale.into())
            && word_bounds(&highs[..count]) == (0, 0)
        {
            Rows::all(groups).fold(&mut self.digits, &lows, |sum, low| sum + i128::from(low));
            Rows::all(groups)
                .fold(&mut self.display_scales, &display_scales, |own, other| own.max(other as u16));
        } else {
            for row in 0..count {
                let digits = (i128::from(highs[row]) << 64) + i128::from(lows[row]);
                self.add(groups.of(row), digits, scales[row] as u16, display_scales[row] as u16);
            }
        }
        if !reader.skip_zeros() {
            for (row, bytes) in
                reader.strings().into_iter().enumerate().filter(|(_, bytes)| !bytes.is_empty())
            {
                self.add_excess(groups.of(row), BigNumeric::from_bytes(bytes));
            }
        }
        Ok(())
    }
}

/// Whether any of a batch's words add up within a word.
fn are_small(words: &[i64]) -> bool {
    let (low, high) = word_bounds(words);
    low.unsigned_abs().max(high.unsigned_abs()) < (i64::MAX as u64) / BATCH_ROWS as u64
}

/// Sums the halves of the words apart, which needs no carries and so vectorizes.
fn wide_sum(words: &[i64]) -> i128 {
    let (high, low) = vectorized(
        #[inline(always)]
        || words.iter().fold((0, 0), |(high, low), word| (high + (word >> 32), low + (word & 0xFFFF_FFFF))),
    );
    (i128::from(high) << 32) + i128::from(low)
}
