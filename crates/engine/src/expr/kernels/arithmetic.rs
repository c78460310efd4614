//! Arithmetic on integers and floats.

use super::loops::{self, EXACT_LIMIT, map_blocks, map_rows, whole_to_word};
use super::{Call, Words};
use crate::expr::Function;
use crate::vector::{Bitmap, LogicalType};

pub fn integer(function: &Function, call: &Call<'_>, out: &mut Words) -> Bitmap {
    let (args @ [left, right], rows) = (call.words(), call.rows);
    let (least, greatest) = call.ty.word_range();
    let fit = move |(result, valid): (i64, bool)| (result, valid & (result >= least) & (result <= greatest));
    let unused_bits = greatest.leading_zeros() - 1;
    // PostgreSQL leaves other shift counts to the C compiler.
    let shiftable = move |count: i64| (count as u64) < u64::from(64 - unused_bits);
    let doubtful = match function {
        Function::Add => return map_blocks(args, rows, out, move |a, b| fit(loops::add(a, b))),
        Function::Subtract => return map_blocks(args, rows, out, move |a, b| fit(loops::subtract(a, b))),
        Function::Negate => return map_blocks(args, rows, out, move |a, _| (a.wrapping_neg(), a != least)),
        Function::Abs => return map_blocks(args, rows, out, move |a, _| (a.wrapping_abs(), a != least)),
        Function::BitAnd => return map_blocks(args, rows, out, |a, b| (a & b, true)),
        Function::BitOr => return map_blocks(args, rows, out, |a, b| (a | b, true)),
        Function::BitXor => return map_blocks(args, rows, out, |a, b| (a ^ b, true)),
        Function::ShiftRight => {
            return map_blocks(args, rows, out, move |a, b| (a >> (b & 63), shiftable(b)));
        }
        Function::ShiftLeft => {
            let shift = move |a: i64, b: i64| {
                (a << (b & 63) << (unused_bits & 63) >> (unused_bits & 63), shiftable(b))
            };
            return map_blocks(args, rows, out, shift);
        }
        Function::Multiply => map_blocks(args, rows, out, move |a, b| fit(loops::multiply(a, b))),
        Function::Divide => map_blocks(args, rows, out, move |a, b| fit(quotient(a, b))),
        Function::Modulo => map_blocks(args, rows, out, |a, b| {
            let (quotient, valid) = quotient(a, b);
            (a.wrapping_sub(quotient.wrapping_mul(b)), valid)
        }),
        _ => unreachable!("{function:?} is no integer function"),
    };
    map_rows(&doubtful, out, |row| {
        let result = match function {
            Function::Multiply => left[row].checked_mul(right[row]),
            Function::Divide => left[row].checked_div(right[row]),
            _ => (right[row] != 0).then(|| left[row].wrapping_rem(right[row])),
        };
        result.filter(|result| (least..=greatest).contains(result))
    })
}

/// Integer division by way of doubles, which CPUs divide many at a time.
#[inline(always)]
fn quotient(dividend: i64, divisor: i64) -> (i64, bool) {
    let whole = (dividend as f64 / divisor as f64).trunc();
    (whole_to_word(whole), (divisor != 0) & (dividend.unsigned_abs() < EXACT_LIMIT))
}

pub fn float(function: &Function, call: &Call<'_>, out: &mut Words) -> Bitmap {
    let (args, rows) = (call.words(), call.rows);
    // These operations give the same `float4` whether or not they pass through a `float8`.
    macro_rules! either_width {
        ($compute:expr, $may_be_zero:expr) => {
            if call.ty == LogicalType::Float32 {
                map_blocks(args, rows, out, |a, b| {
                    let (a, b) = (single(a), single(b));
                    let result = $compute(a, b) as f32;
                    (single_word(result), !result.is_infinite() & ((result != 0.0) | $may_be_zero(a, b)))
                })
            } else {
                map_blocks(args, rows, out, |a, b| {
                    let (a, b) = (double(a), double(b));
                    let result: f64 = $compute(a, b);
                    (double_word(result), !result.is_infinite() & ((result != 0.0) | $may_be_zero(a, b)))
                })
            }
        };
    }
    macro_rules! total {
        ($compute:expr) => {
            map_blocks(args, rows, out, |a, _| (double_word($compute(double(a))), true))
        };
    }
    let sign_bits = if call.ty == LogicalType::Float32 { i32::MIN.into() } else { i64::MIN };
    match function {
        Function::Add => either_width!(|a, b| a + b, |_, _| true),
        Function::Subtract => either_width!(|a, b| a - b, |_, _| true),
        Function::Multiply => either_width!(|a, b| a * b, |a, b| (a == 0.0) | (b == 0.0)),
        // Only an infinite result is declined, so 0 / 0 is made one too.
        Function::Divide => {
            either_width!(|a, b| if b == 0.0 { f64::INFINITY } else { a / b }, |a, _| a == 0.0)
        }
        Function::Negate => map_blocks(args, rows, out, move |a, _| (a ^ sign_bits, true)),
        Function::Abs => map_blocks(args, rows, out, move |a, _| (a & !sign_bits, true)),
        Function::Sign => total!(|a: f64| f64::from(i8::from(a > 0.0) - i8::from(a < 0.0))),
        Function::Ceil => total!(f64::ceil),
        Function::Floor => total!(f64::floor),
        Function::Round(_) => total!(f64::round_ties_even),
        Function::Truncate(_) => total!(f64::trunc),
        Function::Sqrt => map_blocks(args, rows, out, |a, _| {
            (double_word(double(a).sqrt()), (double(a) >= 0.0) | double(a).is_nan())
        }),
        _ => map_rows(rows, out, |row| transcendental(function, double(args[0][row]), double(args[1][row]))),
    }
}

/// Calls the same C library as PostgreSQL does.
fn transcendental(function: &Function, a: f64, b: f64) -> Option<i64> {
    let (result, may_be_zero) = match function {
        Function::Power => (a.powf(b), a == 0.0),
        Function::Ln => (a.ln(), true),
        Function::Log10 => (a.log10(), true),
        Function::Exp => (a.exp(), false),
        Function::Sin => (a.sin(), true),
        Function::Cos => (a.cos(), true),
        Function::Tan => (a.tan(), true),
        Function::Asin => (a.asin(), true),
        Function::Acos => (a.acos(), true),
        Function::Atan => (a.atan(), true),
        Function::Atan2 => (a.atan2(b), true),
        _ => unreachable!("{function:?} is no floating-point function"),
    };
    let ordinary = a.is_finite() && b.is_finite() && (result.is_normal() || result == 0.0 && may_be_zero);
    ordinary.then(|| double_word(result))
}

#[inline(always)]
pub fn double(word: i64) -> f64 {
    f64::from_bits(word as u64)
}

#[inline(always)]
pub fn double_word(number: f64) -> i64 {
    number.to_bits() as i64
}

#[inline(always)]
pub fn single(word: i64) -> f64 {
    f32::from_bits(word as u32).into()
}

#[inline(always)]
pub fn single_word(number: f32) -> i64 {
    (number.to_bits() as i32).into()
}
