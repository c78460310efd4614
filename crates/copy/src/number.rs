//! Numbers in their usual spellings. `None` stands for any other spelling, and for a value out of range.

use std::ops::Range;

use pgcolumnar_format::numeric::POWERS_OF_TEN;

/// The field is `text[span]`. Bytes after it make the parse faster, but do not change it.
#[inline(always)]
pub fn integer(text: &[u8], span: Range<usize>) -> Option<i64> {
    let is_negative = *text.get(span.start)? == b'-';
    let start = span.start + usize::from(is_negative);
    let len = span.end.wrapping_sub(start);
    let magnitude = match len {
        1..=8 => digits(text, start, len)?,
        9..=16 => digits(text, start, len - 8)? * 100_000_000 + digits(text, span.end - 8, 8)?,
        17..=19 => {
            let high = digits(text, start, len - 16)? * 100_000_000 + digits(text, span.end - 16, 8)?;
            high * 100_000_000 + digits(text, span.end - 8, 8)?
        }
        _ => return None,
    };
    let sign = -i64::from(is_negative);
    (magnitude <= i64::MAX as u64 + u64::from(is_negative))
        .then_some((magnitude as i64 ^ sign).wrapping_sub(sign))
}

/// One to eight digits, converted within one word.
#[inline(always)]
fn digits(text: &[u8], start: usize, len: usize) -> Option<u64> {
    const ONES: u64 = u64::MAX / 0xFF;
    let bytes = match text.get(start..start + 8) {
        Some(bytes) => bytes.try_into().ok()?,
        None => padded(&text[start..start + len]),
    };
    let digits = (u64::from_le_bytes(bytes) ^ (ONES * 0x30)) << (64 - 8 * len);
    if (digits | digits.wrapping_add(ONES * 0x76)) & (ONES * 0x80) != 0 {
        return None;
    }
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    Some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[cold]
fn padded(short: &[u8]) -> [u8; 8] {
    std::array::from_fn(|index| short.get(index).copied().unwrap_or(0))
}

/// Digits with an optional sign and point.
struct Decimal {
    is_negative: bool,
    digits: u128,
    scale: usize,
}

impl Decimal {
    #[inline(always)]
    fn parse(field: &[u8]) -> Option<Self> {
        let unsigned = field.strip_prefix(b"-").unwrap_or(field);
        let is_negative = unsigned.len() < field.len();
        let mut point = None;
        let digits = match unsigned.len() {
            1..=19 => accumulate::<u64>(unsigned, &mut point)?.into(),
            20..=38 => accumulate::<u128>(unsigned, &mut point)?,
            _ => return None,
        };
        let scale = point.map_or(0, |point| unsigned.len() - 1 - point);
        (unsigned != b".").then_some(Self { is_negative, digits, scale })
    }
}

#[inline(always)]
fn accumulate<T>(bytes: &[u8], point: &mut Option<usize>) -> Option<T>
where
    T: From<u8> + std::ops::Mul<Output = T> + std::ops::Add<Output = T>,
{
    let mut value = T::from(0);
    for (position, &byte) in bytes.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * T::from(10) + T::from(byte - b'0'),
            b'.' if point.is_none() => *point = Some(position),
            _ => return None,
        }
    }
    Some(value)
}

/// The digits and the display scale, after rounding to the column's precision and scale if it has them.
#[inline(always)]
pub fn numeric(field: &[u8], limits: Option<(u16, u16)>) -> Option<(i128, u16)> {
    let decimal = Decimal::parse(field)?;
    let (mut digits, mut scale) = (decimal.digits as i128, decimal.scale);
    if let Some((precision, wanted_scale)) = limits {
        let wanted_scale = usize::from(wanted_scale);
        if scale < wanted_scale {
            digits = digits.checked_mul(*POWERS_OF_TEN.get(wanted_scale - scale)?)?;
        } else if scale > wanted_scale {
            let unit = POWERS_OF_TEN[scale - wanted_scale];
            digits = (digits + unit / 2) / unit;
        }
        scale = wanted_scale;
        if digits >= POWERS_OF_TEN[usize::from(precision).min(38)] {
            return None;
        }
    }
    Some((if decimal.is_negative { -digits } else { digits }, scale as u16))
}

macro_rules! float_parser {
    ($name:ident, $float:ident, $exact_scale_limit:literal) => {
        #[inline(always)]
        pub fn $name(field: &[u8]) -> Option<$float> {
            /// The powers of ten that the type holds exactly.
            const POWERS: [$float; $exact_scale_limit + 1] = {
                let (mut powers, mut scale) = ([1.0; _], 0);
                while scale < powers.len() {
                    powers[scale] = POWERS_OF_TEN[scale] as $float;
                    scale += 1;
                }
                powers
            };
            // With both operands exact, the division rounds once, and so correctly.
            if field.len() <= $float::DIGITS as usize + 2
                && let Some(Decimal { is_negative, digits, scale }) = Decimal::parse(field)
                && digits >> $float::MANTISSA_DIGITS == 0
                && let Some(power) = POWERS.get(scale)
            {
                let magnitude = digits as i64 as $float / power;
                return Some(if is_negative { -magnitude } else { magnitude });
            }
            let value: $float = str::from_utf8(field).ok()?.parse().ok()?;
            // Underflow is an error, but a zero is not.
            (value.is_normal() || field.iter().all(|byte| b"0.-+eE".contains(byte))).then_some(value)
        }
    };
}
float_parser!(float32, f32, 10);
float_parser!(float64, f64, 22);
