//! Numbers in their usual spellings. `None` stands for any other spelling, and for a value out of range.

use pgcolumnar_format::numeric::POWERS_OF_TEN;

/// How many integers `integers` converts at a time.
pub const LANE_COUNT: usize = 32;

pub fn integer(field: &[u8], bit_count: u32) -> Option<i64> {
    let unused_bits = 64 - bit_count;
    str::from_utf8(field).ok()?.parse().ok().filter(|&word: &i64| word << unused_bits >> unused_bits == word)
}

/// Converts fields of `text`, which goes on for a word after each. A field outside it gives any result.
/// Returns their values, and a bit for each that is no integer of `bit_count` bits in its usual spelling.
///
/// Only the loads are done one by one. The arithmetic is in loops that the compiler vectorizes.
#[inline(always)]
pub fn integers(
    text: &[u8],
    mut starts: [u32; LANE_COUNT],
    lens: [u32; LANE_COUNT],
    bit_count: u32,
) -> ([i64; LANE_COUNT], u32) {
    const ONES: u64 = u64::MAX / 0xFF;
    let words = load_words(text, &starts);

    // The first word has the sign, which becomes a leading zero, and the digits that do not fill a later one.
    let (mut signs, mut faults, mut values) = ([0u64; LANE_COUNT], [0u64; LANE_COUNT], [0u64; LANE_COUNT]);
    let convert = |digits: u64| {
        let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
        (fours & 0xFFFF_FFFF) * 10_000 + (fours >> 32)
    };
    let non_digits = |digits: u64| (digits | digits.wrapping_add(ONES * 0x76)) & (ONES * 0x80);
    let mut longest = 0;
    for lane in 0..LANE_COUNT {
        let (len, is_negative) = (u64::from(lens[lane]), words[lane] as u8 == b'-');
        let first_len = (len.wrapping_sub(1) & 7) + 1;
        let unsigned = words[lane] ^ if is_negative { u64::from(b'-' ^ b'0') } else { 0 };
        let digits = (unsigned ^ (ONES * 0x30)) << (64 - 8 * first_len);
        signs[lane] = u64::from(is_negative);
        faults[lane] = non_digits(digits) | u64::from(len.wrapping_sub(signs[lane] + 1) >= 19);
        values[lane] = convert(digits & (ONES * 0x0F));
        starts[lane] = starts[lane].wrapping_add(first_len as u32);
        longest = longest.max(lens[lane]);
    }
    for done_len in [8, 16].into_iter().take_while(|&done_len| longest > done_len) {
        let words = load_words(text, &starts);
        for lane in 0..LANE_COUNT {
            let has_more = lens[lane] > done_len;
            let digits = if has_more { words[lane] ^ (ONES * 0x30) } else { 0 };
            starts[lane] = starts[lane].wrapping_add(8);
            faults[lane] |= non_digits(digits);
            let shifted = if has_more { values[lane].wrapping_mul(100_000_000) } else { values[lane] };
            values[lane] = shifted.wrapping_add(convert(digits & (ONES * 0x0F)));
        }
    }

    let (mut integers, mut failures) = ([0; LANE_COUNT], 0);
    for lane in 0..LANE_COUNT {
        let is_sound = faults[lane] == 0 && values[lane] < (1 << (bit_count - 1)) + signs[lane];
        integers[lane] = (values[lane] ^ signs[lane].wrapping_neg()).wrapping_add(signs[lane]) as i64;
        failures |= u32::from(!is_sound) << lane;
    }
    (integers, failures)
}

#[inline(always)]
fn load_words(text: &[u8], starts: &[u32; LANE_COUNT]) -> [u64; LANE_COUNT] {
    let last_start = text.len().checked_sub(8).expect("the text is padded");
    let mut words = [0; LANE_COUNT];
    for lane in 0..LANE_COUNT {
        let bytes = text[last_start.min(starts[lane] as usize)..].first_chunk();
        words[lane] = bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));
    }
    words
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
