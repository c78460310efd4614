//! `numeric` functions: on whole vectors of scaled words, or of pairs of them, and else row by row.

use super::loops::{self, EXACT_LIMIT, map_blocks, whole_to_word};
use super::{Call, Outcome, Words, wide};
use crate::decimal::{Decimal, MAX_SCALE, power_of_ten};
use crate::expr::Function;
use crate::vector::{BATCH_ROWS, Bitmap, Form, LOW_BASE, Vector, word_power_of_ten};

pub fn apply(function: &Function, call: &Call<'_>, out: &mut Vector) -> Outcome {
    if on_words(function, call, out).or_else(|| on_wide(function, call, out)).is_some() {
        return Ok(Bitmap::EMPTY);
    }
    let (left, right) = (call.args[0], call.args[call.args.len() - 1]);
    map_decimals(call.rows, out, |row| {
        let first = Decimal::read(left, row)?;
        let second = if call.args.len() > 1 { Decimal::read(right, row)? } else { first };
        on_decimals(function, first, second).filter(|result| result.scale <= MAX_SCALE)
    })
}

/// Starts `out` in the narrowest form that the results allow.
pub fn map_decimals(
    rows: &Bitmap,
    out: &mut Vector,
    mut compute: impl FnMut(usize) -> Option<Decimal>,
) -> Outcome {
    let mut results = [Decimal::default(); BATCH_ROWS];
    let computed = rows.filter(|row| compute(row).map(|result| results[row] = result).is_some());
    if write_words(&results, &computed, out).is_none() {
        out.start_bytes();
        computed.iter().try_for_each(|row| out.set_numeric(row, results[row].digits, results[row].scale))?;
    }
    Ok(*rows - computed)
}

fn write_words(results: &[Decimal; BATCH_ROWS], rows: &Bitmap, out: &mut Vector) -> Option<()> {
    let scale = u8::try_from(rows.iter().map(|row| results[row].scale).max().unwrap_or(0)).ok()?;
    let digits = |row: usize| results[row].digits_at(scale.into());
    let words = out.start_decimal(scale);
    if rows.iter().try_for_each(|row| digits(row)?.try_into().map(|word| words[row] = word).ok()).is_none() {
        let (highs, lows, _) = out.start_wide(scale);
        for row in rows.iter() {
            let digits = digits(row)?;
            highs[row] = (digits / i128::from(LOW_BASE)).try_into().ok()?;
            lows[row] = (digits as i64).wrapping_sub(highs[row].wrapping_mul(LOW_BASE));
        }
    } else if rows.iter().all(|row| results[row].scale == scale.into()) {
        return Some(());
    }
    let scales = out.mix_scales();
    rows.iter().for_each(|row| scales[row] = results[row].scale as u8);
    Some(())
}

#[inline(always)]
fn on_decimals(function: &Function, left: Decimal, right: Decimal) -> Option<Decimal> {
    let common = left.scale.max(right.scale);
    let aligned =
        |combine: fn(i128, i128) -> Option<i128>| combine(left.digits_at(common)?, right.digits_at(common)?);
    let (digits, scale) = match *function {
        Function::Add => (aligned(i128::checked_add)?, common),
        Function::Subtract => (aligned(i128::checked_sub)?, common),
        Function::Modulo => (aligned(i128::checked_rem)?, common),
        Function::Multiply => (left.digits.checked_mul(right.digits)?, left.scale + right.scale),
        Function::Divide => return left.divide(right),
        Function::Sqrt => return left.square_root(),
        Function::Square { scale_follows_size } => return left.square(scale_follows_size),
        Function::Negate => (left.digits.checked_neg()?, left.scale),
        Function::Abs => (left.digits.checked_abs()?, left.scale),
        Function::Sign => (left.digits.signum(), 0),
        Function::Floor => (left.digits.div_euclid(power_of_ten(left.scale)?), 0),
        Function::Ceil => (-left.digits.checked_neg()?.div_euclid(power_of_ten(left.scale)?), 0),
        Function::Truncate(scale) if u16::from(scale) < left.scale => {
            (left.digits / power_of_ten(left.scale - u16::from(scale))?, scale.into())
        }
        Function::Round(scale) | Function::Truncate(scale) => (left.digits_at(scale.into())?, scale.into()),
        Function::Rescale { precision, scale } => {
            let limit = power_of_ten(precision.into()).unwrap_or(i128::MAX).unsigned_abs();
            (left.digits_at(scale.into()).filter(|digits| digits.unsigned_abs() < limit)?, scale.into())
        }
        _ => unreachable!("{function:?} is no numeric function"),
    };
    Some(Decimal { digits, scale })
}

/// Computes every row of an argument in the form `Wide`, or gives up.
fn on_wide(function: &Function, call: &Call<'_>, out: &mut Vector) -> Option<()> {
    let sides = [call.args[0], call.args[call.args.len() - 1]];
    let decimals = match *function {
        Function::Multiply => return wide::product(wide::operands(sides)?, call.rows, out),
        Function::Add | Function::Subtract => {
            return wide::sum(wide::operands(sides)?, *function == Function::Subtract, call.rows, out);
        }
        Function::Ceil | Function::Floor => 0,
        Function::Round(scale) | Function::Truncate(scale) | Function::Rescale { scale, .. } => scale,
        _ => return None,
    };
    let mut short = Vector::default();
    wide::shortened(sides[0], decimals.checked_add(1)?, call.rows, &mut short)?;
    on_words(function, &Call { args: &[&short], ..*call }, out)
}

/// Computes every row, or gives up.
fn on_words(function: &Function, call: &Call<'_>, out: &mut Vector) -> Option<()> {
    let sides = [call.args[0], call.args[call.args.len() - 1]];
    let ([scale, right_scale], rows) = (scales(sides)?, call.rows);
    let args = call.words();
    let declined = match *function {
        Function::Add | Function::Subtract if scale != right_scale => {
            let [left_factor, right_factor] = factors(scale, right_scale)?;
            let right_factor = if *function == Function::Add { right_factor } else { -right_factor };
            let out = out.start_decimal(scale.max(right_scale));
            map_blocks(args, rows, out, move |a, b| scaled_sum(a, left_factor, b, right_factor))
        }
        Function::Add => map_blocks(args, rows, out.start_decimal(scale), loops::add),
        Function::Subtract => map_blocks(args, rows, out.start_decimal(scale), loops::subtract),
        Function::Multiply => {
            map_blocks(args, rows, out.start_decimal(scale.checked_add(right_scale)?), loops::multiply)
        }
        Function::Divide => return wide::divide(sides, [scale, right_scale], rows, out),
        Function::Negate => map_blocks(args, rows, out.start_decimal(scale), |a, _| loops::subtract(0, a)),
        Function::Abs => {
            map_blocks(args, rows, out.start_decimal(scale), |a, _| (a.wrapping_abs(), a != i64::MIN))
        }
        Function::Ceil | Function::Floor => {
            round_words(function, args[0], scale, 0, rows, out.start_decimal(0))?
        }
        Function::Round(target) | Function::Truncate(target) => {
            round_words(function, args[0], scale, target, rows, out.start_decimal(target))?
        }
        Function::Rescale { precision, scale: target } => {
            let limit = word_power_of_ten(precision).unwrap_or(i64::MAX).unsigned_abs();
            let out = out.start_decimal(target);
            round_words(function, args[0], scale, target, rows, out)?
                | loops::test_blocks([out; 2], rows, move |a, _| a.unsigned_abs() >= limit)
        }
        _ => return None,
    };
    if declined.is_empty() && sides.iter().any(|side| side.display_scales().is_some()) {
        let [left, right] = sides.map(display_scales);
        let pairs = left.iter().zip(&right);
        match function {
            Function::Add | Function::Subtract | Function::Negate | Function::Abs => {
                out.mix_scales().iter_mut().zip(pairs).for_each(|(scale, (a, b))| *scale = *a.max(b));
            }
            Function::Multiply => {
                out.mix_scales()
                    .iter_mut()
                    .zip(pairs)
                    .for_each(|(scale, (a, b))| *scale = a.wrapping_add(*b));
            }
            _ => {}
        }
    }
    declined.is_empty().then_some(())
}

pub fn display_scales(vector: &Vector) -> [u8; BATCH_ROWS] {
    vector.display_scales().copied().unwrap_or([vector.scale().unwrap_or(0); BATCH_ROWS])
}

/// Changes the scale of words, rounding as `function` does. Returns the rows that were too large.
pub fn round_words(
    function: &Function,
    words: &Words,
    scale: u8,
    target: u8,
    rows: &Bitmap,
    out: &mut Words,
) -> Option<Bitmap> {
    let power = word_power_of_ten(scale.abs_diff(target))?;
    if target >= scale {
        return Some(map_blocks([words; 2], rows, out, move |a, _| loops::multiply(a, power)));
    }
    // Each way to round is truncation after a push away from zero, which may depend on the sign.
    let (up, down) = match function {
        Function::Truncate(_) => (0, 0),
        Function::Ceil => (power - 1, 0),
        Function::Floor => (0, 1 - power),
        _ => (power / 2, -power / 2),
    };
    Some(map_blocks([words; 2], rows, out, move |a, _| {
        let pushed = a.wrapping_add(if a < 0 { down } else { up });
        let valid = a.unsigned_abs() | pushed.unsigned_abs() < EXACT_LIMIT;
        (whole_to_word((pushed as f64 / power as f64).trunc()), valid)
    }))
}

/// Starts `out` with the given rows of several vectors, unless these do not fit words of one scale.
pub fn merge<'a>(
    parts: impl Iterator<Item = (&'a Vector, Bitmap)> + Clone,
    scratch: &mut Vector,
    out: &mut Vector,
) -> Option<()> {
    let scale = parts.clone().try_fold(0, |greatest, (from, _)| Some(from.scale()?.max(greatest)))?;
    out.start_decimal(scale);
    for (from, rows) in parts {
        if from.form() == (Form::Decimal { scale }) {
            loops::blend(from.words(), &rows, out.words_mut());
            continue;
        }
        let aligned = scratch.start_words();
        round_words(&Function::Round(scale), from.words(), from.scale()?, scale, &rows, aligned)
            .filter(Bitmap::is_empty)?;
        loops::blend(aligned, &rows, out.words_mut());
        loops::blend(&display_scales(from), &rows, out.mix_scales());
    }
    Some(())
}

pub fn scales(sides: [&Vector; 2]) -> Option<[u8; 2]> {
    Some([sides[0].scale()?, sides[1].scale()?])
}

/// What to multiply two numbers' words by to bring them to the greater of their scales.
pub fn factors(left: u8, right: u8) -> Option<[i64; 2]> {
    Some([word_power_of_ten(right.saturating_sub(left))?, word_power_of_ten(left.saturating_sub(right))?])
}

#[inline(always)]
pub fn scaled_sum(left: i64, left_factor: i64, right: i64, right_factor: i64) -> (i64, bool) {
    let ((left, left_valid), (right, right_valid)) =
        (loops::multiply(left, left_factor), loops::multiply(right, right_factor));
    let (sum, valid) = loops::add(left, right);
    (sum, valid & left_valid & right_valid)
}
