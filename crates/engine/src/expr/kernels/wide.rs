//! `numeric` values of two words each, which is what quotients need: PostgreSQL gives them 16 digits or more.
//!
//! Doubles estimate each part of a quotient, and its remainder in wrapping integers makes it exact.

use super::Words;
use super::loops::{EXACT_LIMIT, add, map_blocks, multiply, update_blocks, whole_to_word};
use super::numeric::display_scales;
use crate::cpu::vectorized;
use crate::vector::{BATCH_ROWS, Bitmap, Form, LOW_BASE, LOW_DIGITS, Vector, word_power_of_ten};

/// Below this, a few roundings leave the estimate of a quotient within half a unit.
const ESTIMATE_LIMIT: f64 = (1u64 << 49) as f64;
/// Twice the remainder of a smaller divisor fits a word.
const DIVISOR_LIMIT: f64 = (1u64 << 60) as f64;

/// The quotient of `dividend`, which may have wrapped, rounded down; and the remainder.
#[inline(always)]
fn divide_exactly(dividend: i64, divisor: i64, estimate: f64) -> (i64, i64) {
    let quotient = whole_to_word(estimate.round_ties_even());
    let remainder = dividend.wrapping_sub(quotient.wrapping_mul(divisor));
    let borrow = remainder >> 63;
    (quotient.wrapping_add(borrow), remainder.wrapping_add(divisor & borrow))
}

/// For an exponent below 16, without a table, so that it vectorizes.
#[inline(always)]
fn small_power_of_ten(exponent: i64) -> f64 {
    let factor = |bit: i64, power: f64| if exponent & bit != 0 { power } else { 1.0 };
    factor(1, 1e1) * factor(2, 1e2) * factor(4, 1e4) * factor(8, 1e8)
}

/// A number's first digit in base 10,000, and that digit's weight, for words of one scale.
#[derive(Clone, Copy)]
struct LeadingDigit {
    padding: f64,
    least_weight: i64,
}

impl LeadingDigit {
    fn at(scale: u8) -> Self {
        let digit_count = scale.div_ceil(4);
        Self {
            padding: small_power_of_ten(4 * i64::from(digit_count) - i64::from(scale)),
            least_weight: -i64::from(digit_count),
        }
    }

    /// Also tells whether the word was small enough.
    #[inline(always)]
    fn of(self, word: i64) -> (f64, i64, bool) {
        let size = (word as f64).abs() * self.padding;
        let (steps, power) = [1e4, 1e8, 1e12].into_iter().fold((0, 1.0), |(steps, power), next| {
            if size >= next { (steps + 1, next) } else { (steps, power) }
        });
        let weight = if word == 0 { 0 } else { self.least_weight + steps };
        ((size / power).floor(), weight, size < EXACT_LIMIT as f64)
    }
}

/// Divides scaled words in every row, or gives up.
pub fn divide(sides: [&Vector; 2], [left, right]: [u8; 2], rows: &Bitmap, out: &mut Vector) -> Option<()> {
    let (words, digits) = (sides.map(Vector::words), [left, right].map(LeadingDigit::at));
    let mut shown = [0; BATCH_ROWS];
    let declined = map_blocks(words, rows, &mut shown, move |a, b| {
        let ((first, weight, fits), (divisor_first, divisor_weight, divisor_fits)) =
            (digits[0].of(a), digits[1].of(b));
        let scale = 16 - 4 * (weight - divisor_weight - i64::from(first <= divisor_first));
        (scale, fits & divisor_fits & (b != 0) & (scale <= u8::MAX.into()))
    });
    declined.is_empty().then_some(())?;
    let [left_shown, right_shown] = sides.map(display_scales);
    let shown: [u8; BATCH_ROWS] = vectorized(
        #[inline(always)]
        || std::array::from_fn(|row| (shown[row].max(0) as u8).max(left_shown[row]).max(right_shown[row])),
    );
    let (least, scale) = rows.bounds_of(&shown);
    (scale - least <= LOW_DIGITS).then_some(())?;

    // The power of ten that the high words take goes on whichever side keeps it whole.
    let exponent = i32::from(scale) + i32::from(right) - i32::from(left) - i32::from(LOW_DIGITS);
    let power = |exponent: i32| word_power_of_ten(exponent.max(0).try_into().ok()?);
    let (factor, divisor_factor) = (power(exponent)?, power(-exponent)?);
    let division = Division { factor, divisor_factor, scale: scale.into() };
    let (highs, lows, scales) = out.start_wide(scale);
    *scales = shown;
    vectorized(
        #[inline(always)]
        move || division.apply(words[0], words[1], &shown, rows, highs, lows),
    )
    .then_some(())
}

#[derive(Clone, Copy)]
struct Division {
    factor: i64,
    divisor_factor: i64,
    scale: i64,
}

impl Division {
    /// Tells whether all of `rows` were within the limits.
    #[inline(always)]
    fn apply(
        self,
        left: &Words,
        right: &Words,
        shown: &[u8; BATCH_ROWS],
        rows: &Bitmap,
        highs: &mut Words,
        lows: &mut Words,
    ) -> bool {
        let mut is_too_large = [0; BATCH_ROWS];
        for row in 0..rows.end().min(BATCH_ROWS) {
            let (a, b) = (left[row], right[row]);
            let (dividend, divisor) = (a.wrapping_abs(), b.wrapping_abs().wrapping_mul(self.divisor_factor));
            let inverse = 1.0 / divisor as f64;
            let estimate = dividend as f64 * self.factor as f64 * inverse;
            let (high, rest) = divide_exactly(dividend.wrapping_mul(self.factor), divisor, estimate);
            let hidden = self.scale.wrapping_sub(shown[row].into());
            let unit = small_power_of_ten(i64::from(LOW_DIGITS).wrapping_sub(hidden));
            let (low, rest) =
                divide_exactly(rest.wrapping_mul(whole_to_word(unit)), divisor, rest as f64 * unit * inverse);
            let rounded = low.wrapping_add((rest.wrapping_mul(2) >= divisor).into());
            let low = rounded.wrapping_mul(whole_to_word(small_power_of_ten(hidden)));
            let sign = (a ^ b) >> 63;
            (highs[row], lows[row]) = ((high ^ sign).wrapping_sub(sign), (low ^ sign).wrapping_sub(sign));
            let divisor_size = (b as f64).abs() * self.divisor_factor as f64;
            is_too_large[row] = u8::from(!((estimate < ESTIMATE_LIMIT) & (divisor_size < DIVISOR_LIMIT)));
        }
        (Bitmap::of_flags(&is_too_large) & *rows).is_empty()
    }
}

/// A wide vector with its scale, and one of scaled words with its own; and whether they came the other way round.
type Operands<'a> = ((&'a Vector, u8), (&'a Vector, u8), bool);

pub fn operands(sides: [&Vector; 2]) -> Option<Operands<'_>> {
    [false, true].into_iter().find_map(|is_swapped| {
        let (wide, narrow) = (sides[usize::from(is_swapped)], sides[usize::from(!is_swapped)]);
        let Form::Wide { scale } = wide.form() else { return None };
        Some(((wide, scale), (narrow, narrow.scale()?), is_swapped))
    })
}

pub fn product(operands: Operands<'_>, rows: &Bitmap, out: &mut Vector) -> Option<()> {
    let ((wide, scale), (narrow, narrow_scale), _) = operands;
    let (highs, lows, scales) = out.start_wide(scale.checked_add(narrow_scale)?);
    let (wide_shown, narrow_shown) = (display_scales(wide), display_scales(narrow));
    *scales = std::array::from_fn(|row| wide_shown[row].wrapping_add(narrow_shown[row]));
    let declined = map_blocks([wide.words(), narrow.words()], rows, highs, multiply)
        | map_blocks([wide.lows(), narrow.words()], rows, lows, multiply);
    declined.is_empty().then_some(())
}

pub fn sum(operands: Operands<'_>, is_difference: bool, rows: &Bitmap, out: &mut Vector) -> Option<()> {
    let ((wide, scale), (narrow, narrow_scale), is_swapped) = operands;
    let sign = |is_second: bool| if is_difference && is_second { -1 } else { 1 };
    let power = word_power_of_ten(scale.checked_sub(LOW_DIGITS)?.checked_sub(narrow_scale)?)?;
    let (wide_factor, narrow_factor) = (sign(is_swapped), sign(!is_swapped) * power);
    let (highs, lows, scales) = out.start_wide(scale);
    let (wide_shown, narrow_shown) = (display_scales(wide), display_scales(narrow));
    *scales = std::array::from_fn(|row| wide_shown[row].max(narrow_shown[row]));
    let declined = map_blocks([wide.words(), narrow.words()], rows, highs, move |a, b| {
        super::numeric::scaled_sum(a, wide_factor, b, narrow_factor)
    }) | map_blocks([wide.lows(); 2], rows, lows, move |low, _| multiply(low, wide_factor));
    declined.is_empty().then_some(())
}

/// Words of `decimals + 1` decimals that compare with every number of fewer just as the wide values do: their
/// last digit only tells whether anything was cut off.
pub fn shortened(wide: &Vector, decimals: u8, rows: &Bitmap, out: &mut Vector) -> Option<()> {
    let Form::Wide { scale } = wide.form() else { return None };
    let floor = |word: i64, power: i64| divide_exactly(word, power, word as f64 / power as f64);
    let cut_digits = scale.checked_sub(decimals)?;
    let low_power = word_power_of_ten(cut_digits.min(LOW_DIGITS))?;
    let high_power = word_power_of_ten(cut_digits.saturating_sub(LOW_DIGITS))?;
    let is_small = |word: i64, power: i64| (word as f64).abs() < ESTIMATE_LIMIT * power as f64;

    // First the low words are cut, and what is left of them is added to the high words.
    let (words, high_factor) = (out.start_decimal(decimals.checked_add(1)?), LOW_BASE / low_power);
    let mut declined = map_blocks([wide.words(), wide.lows()], rows, words, move |high, low| {
        let (high, fits) = multiply(high, high_factor);
        let (sum, sum_fits) = add(high, floor(low, low_power).0);
        (sum, fits & sum_fits & is_small(low, low_power))
    });
    declined |= update_blocks(words, wide.lows(), rows, move |word, low| {
        let (whole, rest) = floor(word, high_power);
        let is_cut = (rest != 0) | (floor(low, low_power).1 != 0);
        (whole.wrapping_mul(10).wrapping_add(is_cut.into()), is_small(word, high_power))
    });
    declined.is_empty().then_some(())
}
