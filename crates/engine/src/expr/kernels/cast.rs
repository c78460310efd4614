//! Casts among the number types, `boolean` and text.

use std::io::Write;

use super::arithmetic::{double, double_word, single, single_word};
use super::loops::{EXACT_LIMIT, map_blocks, map_rows, whole_to_word};
use super::numeric::{map_decimals, round_words};
use super::{Call, Outcome, Words, wide};
use crate::decimal::Decimal;
use crate::expr::Function;
use crate::vector::{Bitmap, LogicalType as Type, Vector, word_power_of_ten};

/// The powers of ten that a double holds exactly.
const EXACT_POWERS: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10.0;
        exponent += 1;
    }
    powers
};

pub fn apply(call: &Call<'_>, out: &mut Vector) -> Outcome {
    let (from, input, rows) = (call.types[0], call.args[0], call.rows);
    let (least, greatest) = call.ty.word_range();
    match (from, call.ty) {
        (Type::Numeric { .. }, Type::Text) => {
            call.write_bytes(out, |_| 64, |row, text| Decimal::read(input, row)?.write_text(text))
        }
        (_, Type::Text) => call.write_bytes(
            out,
            |_| 20,
            |row, text| {
                text.extend_from_slice(itoa::Buffer::new().format(input.words()[row]).as_bytes());
                Some(())
            },
        ),
        (Type::Text, Type::Numeric { .. }) => map_decimals(rows, out, |row| parse_decimal(input.bytes(row))),
        (Type::Text, Type::Float64) => Ok(map_rows(rows, out.start_words(), |row| {
            // A Decimal has no negative zero.
            let text = input.bytes(row);
            let number = parse_decimal(text).filter(|number| number.digits != 0 || text[0] != b'-')?;
            decimal_to_float(number, Type::Float64)
        })),
        (Type::Text, _) => Ok(map_rows(rows, out.start_words(), |row| {
            let number = parse_decimal(input.bytes(row)).filter(|number| number.scale == 0)?;
            i64::try_from(number.digits).ok().filter(|word| (least..=greatest).contains(word))
        })),
        (Type::Float32 | Type::Float64, Type::Numeric { .. }) => {
            map_decimals(rows, out, |row| float_to_decimal(from.float_of(input.words()[row]), from))
        }
        (_, Type::Numeric { .. }) => {
            *out.start_decimal(0) = *input.words();
            Ok(Bitmap::EMPTY)
        }
        (Type::Numeric { .. }, _) => Ok(from_numeric(call, out.start_words())),
        _ => Ok(between_words(call, out.start_words())),
    }
}

fn between_words(call: &Call<'_>, out: &mut Words) -> Bitmap {
    let (args, rows) = (call.words(), call.rows);
    let (least, greatest) = call.ty.word_range();
    let round = move |number: f64| {
        let whole = number.round_ties_even();
        let word = whole_to_word(whole);
        (word, (whole.abs() < EXACT_LIMIT as f64) & (word >= least) & (word <= greatest))
    };
    match (call.types[0], call.ty) {
        (Type::Float32, Type::Float64) => map_blocks(args, rows, out, |a, _| (double_word(single(a)), true)),
        (Type::Float64, Type::Float32) => map_blocks(args, rows, out, |a, _| {
            let narrow = double(a) as f32;
            (single_word(narrow), !narrow.is_infinite() & ((narrow != 0.0) | (double(a) == 0.0)))
        }),
        (Type::Float32, _) => map_blocks(args, rows, out, move |a, _| round(single(a))),
        (Type::Float64, _) => map_blocks(args, rows, out, move |a, _| round(double(a))),
        (_, Type::Float32) => map_blocks(args, rows, out, |a, _| (single_word(a as f32), true)),
        (_, Type::Float64) => map_blocks(args, rows, out, |a, _| (double_word(a as f64), true)),
        (_, Type::Bool) => map_blocks(args, rows, out, |a, _| ((a != 0).into(), true)),
        _ => map_blocks(args, rows, out, move |a, _| (a, (a >= least) & (a <= greatest))),
    }
}

fn from_numeric(call: &Call<'_>, out: &mut Words) -> Bitmap {
    let (input, rows) = (call.args[0], call.rows);
    let (least, greatest) = call.ty.word_range();
    let mut short = Vector::default();
    let is_shortened = call.ty.is_integer() && wide::shortened(input, 1, rows, &mut short).is_some();
    let input = if is_shortened { &short } else { input };
    let rest = match (input.scale(), call.ty) {
        (Some(scale @ 0..23), Type::Float64) => {
            let power = EXACT_POWERS[usize::from(scale)];
            map_blocks(call.words(), rows, out, move |a, _| {
                (double_word(a as f64 / power), a.unsigned_abs() < 1 << 53)
            })
        }
        (Some(scale), ty) if ty.is_integer() => {
            round_words(&Function::Round(0), input.words(), scale, 0, rows, out).unwrap_or(*rows)
                | super::loops::test_blocks([out; 2], rows, move |a, _| (a < least) | (a > greatest))
        }
        _ => *rows,
    };
    map_rows(&rest, out, |row| {
        let number = Decimal::read(input, row)?;
        if call.ty.is_float() {
            return decimal_to_float(number, call.ty);
        }
        i64::try_from(number.digits_at(0)?).ok().filter(|word| (least..=greatest).contains(word))
    })
}

/// The nearest float, as PostgreSQL finds by printing the number and reading it back.
fn decimal_to_float(number: Decimal, ty: Type) -> Option<i64> {
    if let (Type::Float64, 0..0x20_0000_0000_0000, Some(power)) =
        (ty, number.digits.unsigned_abs(), EXACT_POWERS.get(usize::from(number.scale)))
    {
        return Some(double_word(number.digits as i64 as f64 / power));
    }
    let mut buffer = [0; 48];
    let text = print(&mut buffer, format_args!("{}e-{}", number.digits, number.scale))?;
    if ty == Type::Float32 {
        text.parse().ok().filter(|float: &f32| float.is_normal() || number.digits == 0).map(single_word)
    } else {
        text.parse().ok().filter(|float: &f64| float.is_normal() || number.digits == 0).map(double_word)
    }
}

/// `Round` or `Rescale` of a float's cast to `numeric`, for at most 18 decimals.
pub fn round_float(function: &Function, call: &Call<'_>, out: &mut Vector) -> Bitmap {
    let (scale, limit) = match *function {
        Function::Rescale { precision, scale } => (scale, word_power_of_ten(precision).unwrap_or(i64::MAX)),
        Function::Round(scale) => (scale, i64::MAX),
        _ => unreachable!("{function:?} does not round"),
    };
    let (from, power, out) = (call.types[0], EXACT_POWERS[usize::from(scale)], out.start_decimal(scale));
    // The cast moves a number by less than this share of it, which matters only close to a tie.
    let error = if from == Type::Float32 { 1e-5 } else { 1e-14 };
    let doubtful = map_blocks(call.words(), call.rows, out, move |word, _| {
        let scaled = from.float_of(word) * power;
        let whole = scaled.round_ties_even();
        (
            whole_to_word(whole),
            (0.5 - (scaled - whole).abs() > scaled.abs() * error) & (whole.abs() < limit as f64),
        )
    });
    map_rows(&doubtful, out, |row| {
        let digits = float_to_decimal(from.float_of(call.words()[0][row]), from)?.digits_at(scale.into())?;
        (digits.unsigned_abs() < limit as u128).then_some(digits as i64)
    })
}

/// PostgreSQL keeps 15 significant digits of a `float8` and 6 of a `float4`, without trailing zeros.
fn float_to_decimal(number: f64, ty: Type) -> Option<Decimal> {
    let digit_count = if ty == Type::Float32 { 6 } else { 15 };
    if let Some(rounded) = round_significant(number, digit_count) {
        return Some(rounded);
    }
    let decimals = digit_count - 1;
    let mut buffer = [0; 48];
    let (mantissa, exponent) = print(&mut buffer, format_args!("{number:.decimals$e}"))?.split_once('e')?;
    let mantissa = parse_decimal(mantissa.trim_end_matches('0').trim_end_matches('.').as_bytes())?;
    let scale = i32::from(mantissa.scale) - exponent.parse::<i32>().ok()?;
    let digits = Decimal { scale: 0, ..mantissa }.digits_at((-scale).max(0) as u16)?;
    Some(Decimal { digits, scale: scale.max(0) as u16 })
}

/// `None` for a number that is very small or large, or close to a tie.
fn round_significant(number: f64, digit_count: usize) -> Option<Decimal> {
    if number == 0.0 {
        return Some(Decimal::default());
    }
    let (least, limit) = (EXACT_POWERS[digit_count - 1], EXACT_POWERS[digit_count]);
    let mut scale = EXACT_POWERS.partition_point(|power| number.abs() * power < least);
    let power = *EXACT_POWERS.get(scale)?;
    let (scaled, whole) = (number * power, (number * power).round_ties_even());
    let rest = scaled - whole + number.mul_add(power, -scaled);
    (scaled.abs() < limit && (rest.abs() - 0.5).abs() > 1e-6).then_some(())?;
    let mut digits = (whole + rest.round()) as i64;
    for (zeros, power) in [(8, 100_000_000), (4, 10_000), (2, 100), (1, 10)] {
        if scale >= zeros && digits % power == 0 {
            (digits, scale) = (digits / power, scale - zeros);
        }
    }
    Some(Decimal { digits: digits.into(), scale: scale as u16 })
}

fn print<'a>(buffer: &'a mut [u8; 48], arguments: std::fmt::Arguments<'_>) -> Option<&'a str> {
    let mut rest = &mut buffer[..];
    rest.write_fmt(arguments).ok()?;
    let size = 48 - rest.len();
    str::from_utf8(&buffer[..size]).ok()
}

/// Only the plainest spelling: an optional minus, digits, and perhaps a point with more digits.
fn parse_decimal(text: &[u8]) -> Option<Decimal> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.len() > 38 || !unsigned.first()?.is_ascii_digit() || !unsigned.last()?.is_ascii_digit() {
        return None;
    }
    let mut number = Decimal::default();
    for (position, &byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => number.digits = number.digits * 10 + i128::from(byte - b'0'),
            b'.' if number.scale == 0 => number.scale = (unsigned.len() - position - 1) as u16,
            _ => return None,
        }
    }
    Some(if unsigned.len() < text.len() { Decimal { digits: -number.digits, ..number } } else { number })
}
