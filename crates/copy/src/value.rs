//! The types that are parsed natively, and the conversion of one field.

use pgcolumnar_format::{ColumnBuffer, ColumnKind, Error, Value, numeric};

use crate::{number, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    Boolean,
    Integer {
        bit_count: u32,
    },
    Float32,
    Float64,
    Numeric {
        precision_and_scale: Option<(u16, u16)>,
    },
    /// The length is in characters: those of UTF-8 if `is_utf8`, else bytes.
    Text {
        length_limit: usize,
        is_padded: bool,
        is_utf8: bool,
    },
    Date,
    Time {
        precision: u8,
    },
    Timestamp {
        precision: u8,
    },
    TimestampWithZone {
        precision: u8,
        /// In microseconds east of UTC, if the session's zone has only ever had one offset.
        session_offset: Option<i64>,
        /// Whether `Z` is UTC. It is an abbreviation like any other, which a setting defines.
        knows_zulu: bool,
    },
    Uuid,
}

/// Something to do with the parser of a type whose values are words. It is compiled once for each.
pub(crate) trait WordTask {
    type Output;

    fn run(self, parse: impl Fn(&[u8]) -> Option<i64>) -> Self::Output;
}

impl FieldType {
    /// Any string, as it is.
    pub(crate) const VERBATIM: Self =
        Self::Text { length_limit: usize::MAX, is_padded: false, is_utf8: false };

    pub(crate) fn kind(self) -> ColumnKind {
        match self {
            Self::Float32 => ColumnKind::Float32,
            Self::Float64 => ColumnKind::Float64,
            Self::Numeric { .. } => ColumnKind::Numeric,
            Self::Text { .. } => ColumnKind::Text,
            Self::Uuid => ColumnKind::Bytes,
            _ => ColumnKind::Integer,
        }
    }

    /// `None` if the values are not words.
    #[inline(always)]
    pub(crate) fn with_word_parser<T: WordTask>(self, task: T) -> Option<T::Output> {
        Some(match self {
            Self::Boolean => task.run(|field| boolean(field).map(i64::from)),
            Self::Integer { bit_count } => task.run(move |field| number::integer(field, bit_count)),
            Self::Float32 => task.run(|field| Some((number::float32(field)?.to_bits() as i32).into())),
            Self::Float64 => task.run(|field| Some(number::float64(field)?.to_bits() as i64)),
            Self::Date => task.run(time::date),
            Self::Time { precision } => task.run(move |field| time::time(field, precision)),
            Self::Timestamp { precision } => {
                task.run(move |field| Some(time::timestamp(field, precision, false)?.0))
            }
            Self::TimestampWithZone { precision, session_offset, knows_zulu } => task.run(move |field| {
                let (local, offset) = time::timestamp(field, precision, knows_zulu)?;
                Some(local - offset.or(session_offset)?)
            }),
            Self::Numeric { .. } | Self::Text { .. } | Self::Uuid => return None,
        })
    }

    /// Appends the value that `field` spells. False if only PostgreSQL can tell what that is.
    #[inline]
    pub(crate) fn push(self, field: &[u8], out: &mut ColumnBuffer) -> Result<bool, Error> {
        struct One<'a>(&'a [u8]);
        impl WordTask for One<'_> {
            type Output = Option<i64>;

            fn run(self, parse: impl Fn(&[u8]) -> Option<i64>) -> Option<i64> {
                parse(self.0)
            }
        }

        let pushed = match self {
            Self::Numeric { precision_and_scale } => number::numeric(field, precision_and_scale)
                .map(|(digits, scale)| out.push_with(32, |bytes| numeric::write(digits, scale, bytes))),
            Self::Text { length_limit, is_padded, is_utf8 } => {
                let continuation_count = match is_utf8 && (is_padded || field.len() > length_limit) {
                    true => field.iter().filter(|&&byte| byte & 0xC0 == 0x80).count(),
                    false => 0,
                };
                length_limit.checked_sub(field.len() - continuation_count).map(|missing| {
                    let padding = if is_padded { missing } else { 0 };
                    out.push_with(field.len() + padding, |bytes| {
                        bytes.extend_from_slice(field);
                        bytes.resize(bytes.len() + padding, b' ');
                    })
                })
            }
            Self::Uuid => uuid(field).map(|bytes| out.push(Value::Bytes(&bytes))),
            _ => self.with_word_parser(One(field)).flatten().map(|word| out.push(Value::Word(word))),
        };
        Ok(pushed.transpose()?.is_some())
    }
}

#[inline(always)]
fn boolean(field: &[u8]) -> Option<bool> {
    match field {
        &[letter] => {
            let is_true = matches!(letter, b't' | b'T' | b'1' | b'y' | b'Y');
            (is_true | matches!(letter, b'f' | b'F' | b'0' | b'n' | b'N')).then_some(is_true)
        }
        b"true" | b"True" | b"TRUE" | b"yes" | b"on" => Some(true),
        b"false" | b"False" | b"FALSE" | b"no" | b"off" => Some(false),
        _ => None,
    }
}

fn uuid(field: &[u8]) -> Option<[u8; 16]> {
    /// Above 15 for what is no hexadecimal digit.
    const NIBBLES: [u8; 256] = {
        let (mut nibbles, mut byte) = ([u8::MAX; 256], 0);
        while byte < 256 {
            if let Some(nibble) = (byte as u8 as char).to_digit(16) {
                nibbles[byte] = nibble as u8;
            }
            byte += 1;
        }
        nibbles
    };
    let starts = match field.len() {
        32 => [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30],
        36 if [8, 13, 18, 23].iter().all(|&position| field[position] == b'-') => {
            [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34]
        }
        _ => return None,
    };
    let mut all_nibbles = 0;
    let bytes = starts.map(|start: usize| {
        let (high, low) = (NIBBLES[usize::from(field[start])], NIBBLES[usize::from(field[start + 1])]);
        all_nibbles |= high | low;
        high << 4 | low
    });
    (all_nibbles < 16).then_some(bytes)
}
