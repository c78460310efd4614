//! PostgreSQL's `numeric` payload, to and from a scaled integer.
//!
//! A payload is a header, then base-10,000 digits from the most significant, all native 16-bit words.
//! The header gives the sign, the display scale and the weight (the power of 10,000 of the first digit).

const FORMAT_MASK: u16 = 0xC000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
/// NaN and the infinities.
const SPECIAL: u16 = 0xC000;
const SHORT_NEGATIVE: u16 = 0x2000;
const SHORT_SCALE_SHIFT: u32 = 7;
const SHORT_MAX_SCALE: u16 = 0x3F;
const SHORT_WEIGHT_MASK: u16 = 0x7F;
const BASE: u16 = 10_000;

/// The largest display scale of a `numeric`.
pub const MAX_SCALE: u16 = 0x3FFF;

/// Every power of ten that fits an `i128`.
pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Gives `(n, scale)`, where the value is `n / 10^scale` and `scale` is its display scale.
/// `None` for NaN, the infinities, a value that does not fit, and bytes that are no `numeric`.
#[inline]
pub fn parse(payload: &[u8]) -> Option<(i128, u16)> {
    Parts::of(payload)?.scaled()
}

/// As [`parse`], but only for a payload that [`write`] gives back byte for byte.
#[inline]
pub(crate) fn parse_canonical(payload: &[u8]) -> Option<(i128, u16)> {
    let parts = Parts::of(payload)?;
    let trimmed = match parts.digits {
        [] => parts.weight == 0 && !parts.negative,
        digits => digits[0] != [0, 0] && digits[digits.len() - 1] != [0, 0],
    };
    if trimmed && parts.short == fits_short(parts.scale, parts.weight) { parts.scaled() } else { None }
}

/// Appends the payload of `n / 10^scale`, with `scale` (at most [`MAX_SCALE`]) as its display scale.
pub fn write(n: i128, scale: u16, out: &mut Vec<u8>) {
    debug_assert!(scale <= MAX_SCALE);
    // Least significant first. The lowest digit holds the decimals that do not fill a whole one.
    let mut digits = [0u16; 12];
    let partial = usize::from(scale % 4);
    let mut rest = n.unsigned_abs();
    let mut count = 0;
    if partial != 0 {
        digits[0] = take_digit(&mut rest, POWERS_OF_TEN[partial] as u16) * POWERS_OF_TEN[4 - partial] as u16;
        count = 1;
    }
    while rest != 0 {
        digits[count] = take_digit(&mut rest, BASE);
        count += 1;
    }
    let weight = if n == 0 { 0 } else { count as i32 - 1 - i32::from(scale.div_ceil(4)) };
    write_header(n < 0, scale, weight, out);
    let lowest = digits[..count].iter().position(|&digit| digit != 0).unwrap_or(count);
    for digit in digits[lowest..count].iter().rev() {
        out.extend(digit.to_ne_bytes());
    }
}

/// Appends what comes before the digits. The weight must fit 16 bits.
#[inline(always)]
pub fn write_header(is_negative: bool, scale: u16, weight: i32, out: &mut Vec<u8>) {
    if fits_short(scale, weight) {
        let sign = if is_negative { SHORT_NEGATIVE } else { 0 };
        out.extend(
            (SHORT | sign | scale << SHORT_SCALE_SHIFT | weight as u16 & SHORT_WEIGHT_MASK).to_ne_bytes(),
        );
    } else {
        out.extend((if is_negative { LONG_NEGATIVE } else { 0 } | scale).to_ne_bytes());
        out.extend((weight as i16).to_ne_bytes());
    }
}

/// Divides `rest` by `base` and gives the remainder, in 64 bits where that is enough.
#[inline(always)]
fn take_digit(rest: &mut u128, base: u16) -> u16 {
    let quotient = match u64::try_from(*rest) {
        Ok(narrow) => u128::from(narrow / u64::from(base)),
        Err(_) => *rest / u128::from(base),
    };
    let digit = (*rest as u16).wrapping_sub((quotient as u16).wrapping_mul(base));
    *rest = quotient;
    digit
}

fn fits_short(scale: u16, weight: i32) -> bool {
    scale <= SHORT_MAX_SCALE && (-64..64).contains(&weight)
}

/// The fields of a finite value's payload.
pub struct Parts<'a> {
    short: bool,
    pub negative: bool,
    pub scale: u16,
    pub weight: i32,
    pub digits: &'a [[u8; 2]],
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub fn of(payload: &'a [u8]) -> Option<Self> {
        let ([header, rest @ ..], []) = payload.as_chunks::<2>() else { return None };
        let header = u16::from_ne_bytes(*header);
        match header & FORMAT_MASK {
            SPECIAL => None,
            SHORT => Some(Parts {
                short: true,
                negative: header & SHORT_NEGATIVE != 0,
                scale: header >> SHORT_SCALE_SHIFT & SHORT_MAX_SCALE,
                weight: i32::from((header as i8) << 1 >> 1),
                digits: rest,
            }),
            sign => {
                let (weight, digits) = rest.split_first()?;
                let weight = i32::from(i16::from_ne_bytes(*weight));
                Some(Parts {
                    short: false,
                    negative: sign == LONG_NEGATIVE,
                    scale: header & MAX_SCALE,
                    weight,
                    digits,
                })
            }
        }
    }

    #[inline(always)]
    fn scaled(&self) -> Option<(i128, u16)> {
        let Some((last, leading)) = self.digits.split_last() else { return Some((0, self.scale)) };
        let digit = |bytes: &[u8; 2]| Some(u16::from_ne_bytes(*bytes)).filter(|&digit| digit < BASE);
        let last = digit(last)?;
        // The power of ten that the last digit stands for in the scaled integer.
        let exponent = 4 * (self.weight - leading.len() as i32) + i32::from(self.scale);
        let (last, last_base, exponent) = match exponent {
            0.. => (last, BASE, exponent as usize),
            -1 if last % 10 == 0 => (last / 10, 1000, 0),
            -2 if last % 100 == 0 => (last / 100, 100, 0),
            -3 if last % 1000 == 0 => (last / 1000, 10, 0),
            _ => return None,
        };
        let power = *POWERS_OF_TEN.get(exponent)?;
        let magnitude = if leading.len() < 4 && exponent <= 18 {
            let mut narrow = 0u64;
            for bytes in leading {
                narrow = narrow * u64::from(BASE) + u64::from(digit(bytes)?);
            }
            i128::from(narrow * u64::from(last_base) + u64::from(last)) * i128::from(power as u64)
        } else {
            let mut wide = 0i128;
            for bytes in leading {
                wide = wide.checked_mul(BASE.into())?.checked_add(digit(bytes)?.into())?;
            }
            wide.checked_mul(last_base.into())?.checked_add(last.into())?.checked_mul(power)?
        };
        Some((if self.negative { -magnitude } else { magnitude }, self.scale))
    }
}
