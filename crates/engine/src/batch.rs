//! Rows on their way between operators.

use crate::vector::{BATCH_ROWS, Bitmap, EvalError, Form, Vector};

/// The first `row_count` rows of each vector, at least one.
pub struct Batch {
    pub row_count: usize,
    pub columns: Vec<Vector>,
}

pub(crate) fn new_vectors(count: usize) -> Vec<Vector> {
    std::iter::repeat_with(Vector::default).take(count).collect()
}

/// Makes `rows` of one vector the first rows of another.
pub(crate) fn compact(from: &Vector, rows: &Bitmap, into: &mut Vector) -> Result<(), EvalError> {
    let mut list = [0; BATCH_ROWS];
    let row_count = rows.list(&mut list);
    gather(from, &list[..row_count], into)
}

/// As [`compact`], for rows that may repeat.
pub(crate) fn gather(from: &Vector, rows: &[u16], into: &mut Vector) -> Result<(), EvalError> {
    fn gather<T: Copy>(from: &[T; BATCH_ROWS], rows: &[u16], is_prefix: bool, into: &mut [T]) {
        if is_prefix {
            into[..rows.len()].copy_from_slice(&from[..rows.len()]);
        } else {
            into.iter_mut().zip(rows).for_each(|(into, &row)| *into = from[usize::from(row) % BATCH_ROWS]);
        }
    }

    let is_prefix = rows.last().is_some_and(|&last| usize::from(last) + 1 == rows.len())
        && rows.iter().zip(0..BATCH_ROWS as u16).fold(0, |any, (row, position)| any | (row ^ position)) == 0;
    let mut nulls = Bitmap::EMPTY;
    if !from.nulls().is_empty() {
        nulls = Bitmap::first(rows.len()).filter(|position| from.nulls().contains(rows[position].into()));
    }
    match (from.form(), from.dictionary()) {
        (_, Some(dictionary)) => gather(from.codes(), rows, is_prefix, into.start_codes(dictionary)),
        (Form::Words, _) => gather(from.words(), rows, is_prefix, into.start_words()),
        (Form::Decimal { scale } | Form::Mixed { scale }, _) => {
            gather(from.words(), rows, is_prefix, into.start_decimal(scale));
            if let Some(scales) = from.display_scales() {
                gather(scales, rows, is_prefix, into.mix_scales());
            }
        }
        _ => {
            let mut scratch = Default::default();
            into.start_bytes();
            for position in (Bitmap::first(rows.len()) - nulls).iter() {
                into.set(position, from.value(rows[position].into(), &mut scratch)?)?;
            }
        }
    }
    *into.nulls_mut() = nulls;
    Ok(())
}

/// The inverse of [`compact`]: spreads the first rows of one vector over `rows` of another.
pub(crate) fn expand(from: &Vector, rows: &Bitmap, into: &mut Vector) -> Result<(), EvalError> {
    let mut scratch = Default::default();
    if from.form() == Form::Words {
        into.start_words();
    } else {
        into.start_bytes();
    }
    rows.iter().enumerate().try_for_each(|(position, row)| into.set(row, from.value(position, &mut scratch)?))
}

/// Sets bit `first + i` of `into` if the `i`th of `rows` is in `bits`.
pub(crate) fn compact_bits(bits: &Bitmap, rows: &Bitmap, first: usize, into: &mut Bitmap) {
    if (*bits & *rows).is_empty() {
        return;
    }
    let mut position = first;
    for (&bits, &rows) in bits.0.iter().zip(&rows.0) {
        let mut rest = bits & rows;
        while rest != 0 {
            let earlier = (1 << rest.trailing_zeros()) - 1;
            into.insert(position + (rows & earlier).count_ones() as usize);
            rest &= rest - 1;
        }
        position += rows.count_ones() as usize;
    }
}

/// Keeps the `i`th of `rows` if bit `first + i` is in `passed`.
pub(crate) fn keep_passed(rows: &mut Bitmap, first: usize, passed: &Bitmap) {
    if first == 0 && *rows == Bitmap::first(rows.count()) {
        *rows &= *passed;
        return;
    }
    let word = |index: usize| u128::from(passed.0.get(first / 64 + index).copied().unwrap_or(0));
    let shifted = std::array::from_fn(|index| ((word(index + 1) << 64 | word(index)) >> (first % 64)) as u64);
    rows.0 = pgcolumnar_format::deposit_bits(shifted, rows.0);
}
