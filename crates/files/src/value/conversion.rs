//! Turns vectors of raw values into stored ones.

use std::ops::RangeInclusive;

use pgcolumnar_engine::cpu::{vectorized, word_bounds};
use pgcolumnar_engine::vector::{Bitmap, Entries, Form, Interval, Scalar, Vector, word_power_of_ten};
use pgcolumnar_format::Value;

use super::item::{EPOCH_DAYS, EPOCH_MICROSECONDS, Item};
use super::store::{DATES, MOST_VALUE_BYTES, TIMES, TIMESTAMPS, as_text, integers};
use crate::error::Result;
use crate::types::{FileType, SqlType, Unit, WIDE_DIGITS, WORD_DIGITS};

pub struct Conversion {
    from: FileType,
    to: SqlType,
    type_name: String,
    linear: Option<Linear>,
}

/// Gives `word * multiplier + offset` for the words in a range.
pub struct Linear {
    /// Words are nanoseconds, which are first divided to microseconds.
    is_divided: bool,
    multiplier: i64,
    offset: i64,
    inputs: RangeInclusive<i64>,
    /// Set if the results are the digits of a `numeric`.
    scale: Option<u8>,
}

impl Linear {
    const IDENTITY: Self =
        Self { is_divided: false, multiplier: 1, offset: 0, inputs: i64::MIN..=i64::MAX, scale: None };

    fn new(multiplier: i64, offset: i64, outputs: RangeInclusive<i64>) -> Self {
        let input = |distance: i128| {
            distance.div_euclid(multiplier.into()).clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64
        };
        let least = -input(i128::from(offset) - i128::from(*outputs.start()));
        let inputs = least..=input(i128::from(*outputs.end()) - i128::from(offset));
        Self { multiplier, offset, inputs, ..Self::IDENTITY }
    }

    fn reading(from: FileType, to: SqlType) -> Option<Self> {
        use {FileType as F, SqlType as S};
        let microseconds = |unit: Unit, step: i64, offset, outputs| {
            let multiplier = (unit.nanoseconds() / 1000).max(1);
            let linear =
                Self { is_divided: unit == Unit::Nanosecond, ..Self::new(multiplier, offset, outputs) };
            (multiplier % step == 0).then_some(linear)
        };
        let own_scale = if let F::Decimal { scale, .. } = from { scale } else { 0 };
        let mut linear = match (from, to) {
            (F::Bool, S::Bool) | (F::Float32, S::Float32) | (F::Float64, S::Float64) => Self::IDENTITY,
            (F::Integer { bits: 32 | 64, is_signed: true }, S::Integer { bits: 64 })
            | (F::Integer { bits: 32, is_signed: true }, S::Integer { bits: 32 }) => Self::IDENTITY,
            (F::Integer { .. } | F::Decimal { scale: 0, .. }, S::Integer { bits }) => {
                Self::new(1, 0, integers(bits))
            }
            (F::Integer { .. } | F::Decimal { .. }, S::Numeric(limits)) => {
                let (precision, scale) = limits.unwrap_or((WORD_DIGITS, own_scale));
                let multiplier = word_power_of_ten(scale.checked_sub(own_scale)?.try_into().ok()?)?;
                let most = word_power_of_ten(precision.min(WORD_DIGITS) as u8)? - 1;
                let scale = u8::try_from(scale).ok().filter(|&scale| u16::from(scale) <= WORD_DIGITS)?;
                Self { scale: Some(scale), ..Self::new(multiplier, 0, -most..=most) }
            }
            (F::Date, S::Date) => Self::new(1, -EPOCH_DAYS, DATES),
            (F::Time(unit), S::Time { step }) => microseconds(unit, step, 0, TIMES)?,
            (F::Timestamp { unit, .. }, S::Timestamp { step, .. }) => {
                // The greatest word stands for infinity.
                let finite = *TIMESTAMPS.start()..=i64::MAX - 1 - EPOCH_MICROSECONDS;
                microseconds(unit, step, -EPOCH_MICROSECONDS, finite)?
            }
            _ => return None,
        };
        if let F::Integer { is_signed: false, .. } = from {
            linear.inputs = 0..=*linear.inputs.end();
        }
        Some(linear)
    }

    /// From stored words to the raw ones of the type that they are exported as.
    pub fn writing(from: SqlType) -> Self {
        match from {
            SqlType::Date => Self::new(1, EPOCH_DAYS, DATES),
            SqlType::Time { .. } => Self::new(1, 0, 0..=Interval::MICROSECONDS_PER_DAY - 1),
            SqlType::Timestamp { .. } => Self::new(1, EPOCH_MICROSECONDS, TIMESTAMPS),
            _ => Self::IDENTITY,
        }
    }

    /// Converts all the words or, if one is beyond it, none. Returns which.
    pub fn apply(&self, words: &mut [i64]) -> bool {
        if self.inputs != Self::IDENTITY.inputs {
            let (divisor, (least, most)) = (if self.is_divided { 1000 } else { 1 }, word_bounds(words));
            if !self.inputs.contains(&(least / divisor)) || !self.inputs.contains(&(most / divisor)) {
                return false;
            }
        }
        if self.is_divided {
            if words.iter().any(|word| word % 1000 != 0) {
                return false;
            }
            words.iter_mut().for_each(|word| *word /= 1000);
        }
        let (multiplier, offset) = (self.multiplier, self.offset);
        if (multiplier, offset) != (1, 0) {
            vectorized(
                #[inline(always)]
                || {
                    words
                        .iter_mut()
                        .for_each(|word| *word = word.wrapping_mul(multiplier).wrapping_add(offset))
                },
            );
        }
        true
    }
}

impl Conversion {
    /// `None` if values have to go through PostgreSQL's input function. The types must not clash.
    pub fn new(from: FileType, to: SqlType, type_name: &str) -> Option<Self> {
        use {FileType as F, SqlType as S};
        let may_exceed_128_bits = match (from, to) {
            (F::Decimal { precision, scale }, S::Numeric(limits)) => {
                precision > WIDE_DIGITS
                    || scale < 0
                    || limits.is_some_and(|(precision, _)| precision > WIDE_DIGITS)
            }
            (F::Integer { .. }, S::Numeric(Some((precision, _)))) => precision > WIDE_DIGITS,
            (F::Float16 | F::Float32 | F::Float64, S::Numeric(_)) => true,
            _ => false,
        };
        let is_parsed = matches!((from, to), (F::Text, S::Numeric(_) | S::Interval { .. } | S::Uuid));
        (!may_exceed_128_bits && !is_parsed).then(|| Self {
            from,
            to,
            type_name: type_name.to_owned(),
            linear: Linear::reading(from, to),
        })
    }

    /// Whether stored values are in the order of the raw ones.
    pub fn keeps_order(&self) -> bool {
        match self.to {
            SqlType::Text { is_padded, .. } => {
                !is_padded && matches!(self.from, FileType::Text | FileType::Binary)
            }
            _ => true,
        }
    }

    pub fn scalar(&self, raw: Value<'_>) -> Option<Scalar> {
        Item::of_raw(self.from, raw)?.to_stored(self.to, &mut Vec::new()).map(Scalar::from)
    }

    /// Whether these raw strings are valid stored values as they are.
    pub fn keeps(&self, strings: &Entries) -> bool {
        let lengths = || strings.offsets.windows(2).map(|ends| (ends[1] - ends[0]) as usize);
        let is_string =
            matches!(self.from, FileType::Text | FileType::Json | FileType::Binary | FileType::Uuid);
        match self.to {
            _ if !is_string || strings.bytes.len() > MOST_VALUE_BYTES => false,
            SqlType::Binary => true,
            SqlType::Uuid => lengths().all(|length| length == 16),
            SqlType::Text { most_characters, is_padded } if self.from != FileType::Uuid => {
                let Some(text) = as_text(&strings.bytes) else { return false };
                let fits = |most: usize, ends: &[u32]| {
                    let string = &text[ends[0] as usize..ends[1] as usize];
                    if is_padded {
                        string.chars().count() == most
                    } else {
                        string.len() <= most || string.chars().count() <= most
                    }
                };
                strings.offsets.iter().all(|&offset| text.is_char_boundary(offset as usize))
                    && most_characters
                        .is_none_or(|most| strings.offsets.windows(2).all(|ends| fits(most as usize, ends)))
            }
            _ => false,
        }
    }

    /// `vector` holds words or contiguous bytes, also in its NULL rows.
    pub fn apply(&self, vector: &mut Vector, row_count: usize, spare: &mut Vector) -> Result<()> {
        let nulls = *vector.nulls();
        if vector.form() == Form::Words
            && let Some(linear) = &self.linear
            && linear.apply(&mut vector.words_mut()[..row_count])
        {
            if let Some(scale) = linear.scale {
                vector.start_decimal(scale);
                *vector.nulls_mut() = nulls;
            }
            return Ok(());
        }
        if vector.form() == Form::Bytes && vector.contiguous().is_some_and(|strings| self.keeps(strings)) {
            return Ok(());
        }
        std::mem::swap(vector, spare);
        if self.to.kind().is_word() {
            vector.start_words();
        } else {
            vector.start_bytes();
        }
        *vector.nulls_mut() = nulls;
        let (mut unused, mut scratch) = (Entries::default(), Vec::new());
        for row in (Bitmap::first(row_count) - nulls).iter() {
            let item = Item::of_file(self.from, spare.value(row, &mut unused)?)?;
            let stored = item.to_stored(self.to, &mut scratch);
            vector.set(row, stored.ok_or_else(|| item.misfit(&self.from, &self.type_name))?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs() -> Vec<(FileType, SqlType)> {
        use {FileType as F, SqlType as S};
        let integer = |bits, is_signed| F::Integer { bits, is_signed };
        let numbers = [
            integer(16, true),
            integer(64, true),
            integer(64, false),
            F::Decimal { precision: 18, scale: 2 },
        ];
        let targets = [
            S::Integer { bits: 16 },
            S::Integer { bits: 64 },
            S::Numeric(None),
            S::Numeric(Some((5, 2))),
            S::Numeric(Some((30, 9))),
        ];
        let mut pairs = Vec::from_iter(numbers.into_iter().flat_map(|from| targets.map(|to| (from, to))));
        pairs.push((F::Date, S::Date));
        for unit in [Unit::Second, Unit::Millisecond, Unit::Microsecond, Unit::Nanosecond] {
            for step in [1, 1000] {
                pairs.push((F::Time(unit), S::Time { step }));
                pairs.push((F::Timestamp { unit, is_utc: false }, S::Timestamp { step, is_utc: false }));
            }
        }
        pairs
    }

    proptest! {
        #[test]
        fn the_shortcut_agrees_with_the_definition(word: i64, shift in 0..64_u32, is_round: bool) {
            for (from, to) in pairs() {
                let conversion = Conversion::new(from, to, "").unwrap();
                let ends = conversion.linear.iter().flat_map(|linear| [*linear.inputs.start(), *linear.inputs.end()]);
                let random = if is_round { (word >> shift) / 1000 * 1000 } else { word >> shift };
                for word in ends.flat_map(|end| [-1, 0, 1].map(|step| end.wrapping_add(step))).chain([random]) {
                    let (mut vector, mut scratch) = (Vector::default(), Entries::default());
                    vector.start_words()[0] = word;
                    let outcome = conversion.apply(&mut vector, 1, &mut Vector::default());
                    let found = outcome.ok().map(|()| Scalar::from(vector.value(0, &mut scratch).unwrap()));
                    prop_assert_eq!(found, conversion.scalar(Value::Word(word)), "{:?} to {:?}: {}", from, to, word);
                }
            }
        }
    }
}
