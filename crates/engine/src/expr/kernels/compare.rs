//! Comparisons and `IN`.

use std::sync::Arc;

use foldhash::HashSet;

use super::arithmetic::{double, single};
use super::key::write_key;
use super::loops::{multiply, test_blocks};
use super::numeric::{factors, scales};
use super::{Outcome, Words, wide};
use crate::expr::Comparison;
use crate::vector::{
    BATCH_ROWS, Bitmap, Collation, Form, LogicalType, NumericParts, Scalar, Vector, are_equal, compare_bytes,
    float_rank, trim_padding, word_rank,
};

/// Up to this many words, comparing with each beats hashing.
const MAX_LINEAR_WORDS: usize = 12;

/// The rows, in which neither side is NULL, for which the comparison holds.
pub fn compare(
    ty: LogicalType,
    comparison: Comparison,
    collation: &Collation,
    sides: [&Vector; 2],
    rows: &Bitmap,
    scratch: &mut [Vector],
) -> Outcome {
    if rows.is_empty() {
        return Ok(Bitmap::EMPTY);
    }
    let mut short = Vector::default();
    let sides = match wide::operands(sides) {
        Some(((wide, _), (other, scale), is_swapped))
            if wide::shortened(wide, scale, rows, &mut short).is_some() =>
        {
            if is_swapped {
                [other, &short]
            } else {
                [&short, other]
            }
        }
        _ => sides,
    };
    let words = || sides.map(Vector::words);
    match ty {
        LogicalType::Float32 => {
            return Ok(by_rank(comparison, words(), rows, |word, _| float_rank(single(word))));
        }
        LogicalType::Float64 => {
            return Ok(by_rank(comparison, words(), rows, |word, _| float_rank(double(word))));
        }
        _ if ty.is_word() || scales(sides).is_some_and(|[left, right]| left == right) => {
            return Ok(by_rank(comparison, words(), rows, |word, _| word));
        }
        _ => {}
    }
    if let Some(factors) = scales(sides).and_then(|[left, right]| factors(left, right))
        && test_blocks(words(), rows, move |a, b| !(multiply(a, factors[0]).1 & multiply(b, factors[1]).1))
            .is_empty()
    {
        return Ok(by_rank(comparison, words(), rows, move |word, side| word.wrapping_mul(factors[side])));
    }
    let [left_scratch, right_scratch, ..] = scratch else { unreachable!("each argument has one") };
    let (left, right) = (sides[0].strings(rows, left_scratch)?, sides[1].strings(rows, right_scratch)?);
    if comparison.is_equality() && ty.has_bitwise_equality() {
        let equal = rows.filter(|row| are_equal(left.get(row), right.get(row)));
        return Ok(if comparison == Comparison::Equal { equal } else { *rows - equal });
    }
    let collation = if comparison.is_equality() { &Collation::Bytewise } else { collation };
    Ok(rows.filter(|row| comparison.holds(compare_bytes(ty, collation, left.get(row), right.get(row)))))
}

/// `rank` is given a word and the side, 0 or 1, that it is from.
fn by_rank(
    comparison: Comparison,
    words: [&Words; 2],
    rows: &Bitmap,
    rank: impl Fn(i64, usize) -> i64 + Copy,
) -> Bitmap {
    use Comparison::*;
    let passed = match comparison {
        Equal | NotEqual => test_blocks(words, rows, move |a, b| rank(a, 0) == rank(b, 1)),
        Less | GreaterOrEqual => test_blocks(words, rows, move |a, b| rank(a, 0) < rank(b, 1)),
        Greater | LessOrEqual => test_blocks(words, rows, move |a, b| rank(a, 0) > rank(b, 1)),
    };
    if matches!(comparison, Equal | Less | Greater) { passed } else { *rows - passed }
}

const TOO_LONG: i64 = -1;

/// A word that is different for each string of up to seven bytes.
#[inline]
fn pack_short(string: &[u8]) -> i64 {
    if string.len() > 7 { TOO_LONG } else { string.iter().fold(1, |word, &byte| word << 8 | i64::from(byte)) }
}

/// The values of an `IN` list, prepared for the form that the tested vectors have.
pub struct ValueSet {
    ty: LogicalType,
    values: Arc<[Scalar]>,
    /// Whether they are strings that each fit a word.
    are_short: bool,
    form: Option<Form>,
    ranks: HashSet<i64>,
    keys: HashSet<Vec<u8>>,
}

impl ValueSet {
    pub fn new(ty: LogicalType, values: &Arc<[Scalar]>) -> Self {
        Self {
            ty,
            values: Arc::clone(values),
            are_short: (ty.has_bitwise_equality() || ty.is_char())
                && values
                    .iter()
                    .all(|value| matches!(value, Scalar::Bytes(bytes) if pack_short(bytes) != TOO_LONG)),
            form: None,
            ranks: HashSet::default(),
            keys: HashSet::default(),
        }
    }

    /// The rows, none of them NULL, whose values are in the set.
    pub fn filter(&mut self, input: &Vector, rows: &Bitmap, scratch: &mut Vector) -> Outcome {
        if rows.is_empty() {
            return Ok(Bitmap::EMPTY);
        }
        let is_indirect = matches!(input.form(), Form::Dictionary | Form::Wide { .. });
        let input = if is_indirect { input.as_bytes(rows, scratch)? } else { input };
        if self.form != Some(input.form()) {
            self.prepare(input.form());
        }
        let mut packed;
        let words = if input.form() != Form::Bytes {
            input.words()
        } else if self.are_short {
            packed = [0; BATCH_ROWS];
            let significant =
                |row| if self.ty.is_char() { trim_padding(input.bytes(row)) } else { input.bytes(row) };
            rows.iter().for_each(|row| packed[row] = pack_short(significant(row)));
            &packed
        } else {
            let mut key = Vec::new();
            return Ok(rows.filter(|row| {
                key.clear();
                write_key(self.ty, input.bytes(row), &mut key);
                self.keys.contains(&key)
            }));
        };
        if self.ranks.len() > MAX_LINEAR_WORDS || self.ty.is_float() {
            return Ok(rows.filter(|row| self.ranks.contains(&word_rank(self.ty, words[row]))));
        }
        let equal_to = |rank| test_blocks([words; 2], rows, move |word, _| word == rank);
        Ok(self.ranks.iter().fold(Bitmap::EMPTY, |found, &rank| found | equal_to(rank)))
    }

    fn prepare(&mut self, form: Form) {
        self.form = Some(form);
        self.ranks.clear();
        self.keys.clear();
        for value in self.values.iter() {
            match (value, form) {
                (Scalar::Word(word), _) => self.ranks.extend([word_rank(self.ty, *word)]),
                (Scalar::Bytes(payload), Form::Decimal { scale } | Form::Mixed { scale }) => {
                    self.ranks.extend(NumericParts::of(payload).word_at(scale))
                }
                (Scalar::Bytes(bytes), _) if self.are_short => self
                    .ranks
                    .extend([pack_short(if self.ty.is_char() { trim_padding(bytes) } else { bytes })]),
                (Scalar::Bytes(bytes), _) => {
                    let mut key = Vec::new();
                    write_key(self.ty, bytes, &mut key);
                    self.keys.insert(key);
                }
                (Scalar::Null, _) => {}
            }
        }
    }
}
