//! The types of a file's columns and of a table's, in one model for both formats.

use std::fmt;

use pgcolumnar_format::ColumnKind;

/// Nesting is walked recursively, and in libraries too.
pub const MOST_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape<T> {
    Scalar(T),
    List(Box<Shape<T>>),
    /// A list of structs, each of a key and a value.
    Map(Box<Shape<T>>),
    Struct(Vec<(String, Shape<T>)>),
}

impl<T: Copy> Shape<T> {
    pub fn as_scalar(&self) -> Option<T> {
        if let Self::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    /// Converts the scalars, from the first to the last.
    pub fn map<U>(&self, convert: &mut dyn FnMut(T) -> U) -> Shape<U> {
        match self {
            Self::Scalar(scalar) => Shape::Scalar(convert(*scalar)),
            Self::List(element) => Shape::List(Box::new(element.map(convert))),
            Self::Map(entry) => Shape::Map(Box::new(entry.map(convert))),
            Self::Struct(fields) => {
                Shape::Struct(fields.iter().map(|(name, field)| (name.clone(), field.map(convert))).collect())
            }
        }
    }

    pub fn scalars(&self) -> Vec<T> {
        let mut scalars = Vec::new();
        self.map(&mut |scalar| scalars.push(scalar));
        scalars
    }
}

/// A column of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub shape: Shape<FileType>,
    pub is_nullable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

impl Unit {
    pub fn nanoseconds(self) -> i64 {
        match self {
            Self::Second => 1_000_000_000,
            Self::Millisecond => 1_000_000,
            Self::Microsecond => 1_000,
            Self::Nanosecond => 1,
        }
    }
}

/// What a file's *raw* value means. That is a word, unless the type says that it is bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileType {
    /// Has no value but NULL.
    Null,
    Bool,
    Integer {
        bits: u8,
        is_signed: bool,
    },
    /// Two bytes.
    Float16,
    Float32,
    Float64,
    /// A word, or big-endian bytes.
    Decimal {
        precision: u16,
        scale: i16,
    },
    /// Days from 1970.
    Date,
    DateMilliseconds,
    Time(Unit),
    Timestamp {
        unit: Unit,
        is_utc: bool,
    },
    /// Twelve bytes: nanoseconds of the day, and the Julian day.
    Int96,
    Duration(Unit),
    /// Twelve bytes, unsigned: months, days and milliseconds.
    MillisecondInterval,
    /// Sixteen bytes: months, days and nanoseconds.
    NanosecondInterval,
    Text,
    Json,
    Uuid,
    Binary,
    /// What it is called. A file may have such a column as long as nobody reads it.
    Unsupported(&'static str),
}

/// The most decimal digits that always fit a word.
pub const WORD_DIGITS: u16 = 18;
/// The most that always fit 128 bits.
pub const WIDE_DIGITS: u16 = 38;

/// The name of the SQL type that holds its values.
impl fmt::Display for FileType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match *self {
            Self::Bool => "boolean",
            Self::Integer { bits, is_signed } => match bits + u8::from(!is_signed) {
                ..=16 => "smallint",
                17..=32 => "integer",
                33..=64 => "bigint",
                _ => "numeric(20,0)",
            },
            Self::Float16 | Self::Float32 => "real",
            Self::Float64 => "double precision",
            Self::Decimal { precision, scale } if (0..=i32::from(precision)).contains(&scale.into()) => {
                return write!(formatter, "numeric({precision},{scale})");
            }
            Self::Decimal { .. } => "numeric",
            Self::Date | Self::DateMilliseconds => "date",
            Self::Time(_) => "time without time zone",
            Self::Timestamp { is_utc: true, .. } => "timestamp with time zone",
            Self::Timestamp { .. } | Self::Int96 => "timestamp without time zone",
            Self::Duration(_) | Self::MillisecondInterval | Self::NanosecondInterval => "interval",
            Self::Null | Self::Text => "text",
            Self::Json => "json",
            Self::Uuid => "uuid",
            Self::Binary => "bytea",
            Self::Unsupported(name) => name,
        })
    }
}

impl fmt::Display for Shape<FileType> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => scalar.fmt(formatter),
            Self::List(element) if element.as_scalar().is_some() => write!(formatter, "{element}[]"),
            _ => formatter.write_str("jsonb"),
        }
    }
}

/// A type of PostgreSQL's with its modifier. A *stored* value has the form that a table keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SqlType {
    Bool,
    Integer {
        bits: u8,
    },
    Float32,
    Float64,
    /// With its precision and scale, if it has any.
    Numeric(Option<(u16, i16)>),
    Date,
    /// Values are multiples of `step` microseconds.
    Time {
        step: i64,
    },
    Timestamp {
        step: i64,
        is_utc: bool,
    },
    /// The steps of the months, the days and the microseconds. A step of 0 allows only 0.
    Interval {
        steps: [i64; 3],
    },
    Text {
        most_characters: Option<u32>,
        is_padded: bool,
    },
    Uuid,
    Binary,
    /// `json` and `jsonb`, as text.
    Json,
    /// Any other, as the text of its input and output functions.
    Other,
}

impl SqlType {
    pub const TEXT: Self = Self::Text { most_characters: None, is_padded: false };

    pub fn kind(self) -> ColumnKind {
        match self {
            Self::Bool | Self::Integer { .. } | Self::Date | Self::Time { .. } | Self::Timestamp { .. } => {
                ColumnKind::Integer
            }
            Self::Float32 => ColumnKind::Float32,
            Self::Float64 => ColumnKind::Float64,
            Self::Numeric(_) => ColumnKind::Numeric,
            Self::Text { .. } | Self::Json | Self::Other => ColumnKind::Text,
            Self::Interval { .. } | Self::Uuid | Self::Binary => ColumnKind::Bytes,
        }
    }
}

/// A column of a table.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub type_name: String,
    pub shape: Shape<SqlType>,
    /// Whether its stored values can be made and understood without PostgreSQL. If so, it is a scalar.
    pub is_direct: bool,
}

/// Where a name is among others: exactly, else without regard to case, else as PostgreSQL shortens a long one.
pub fn find_name<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> crate::Result<Option<usize>> {
    const MOST_IDENTIFIER_BYTES: usize = 63;
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.chars().flat_map(char::to_lowercase)
    }
    let is_alike = |name: &str| folded(name).eq(folded(wanted));
    let is_shortened = |name: &str| {
        name.len() > MOST_IDENTIFIER_BYTES
            && is_alike(&name[..name.floor_char_boundary(MOST_IDENTIFIER_BYTES)])
    };
    let rules: [&dyn Fn(&str) -> bool; 3] = [&|name| name == wanted, &is_alike, &is_shortened];
    for is_match in rules {
        let mut matches = names.clone().enumerate().filter(|&(_, name)| is_match(name));
        match (matches.next(), matches.next()) {
            (Some((index, _)), None) => return Ok(Some(index)),
            (Some((_, first)), Some((_, second))) => {
                let message = format_args!("both \"{first}\" and \"{second}\" match the name \"{wanted}\"");
                return Err(crate::Error::new(crate::ErrorKind::AmbiguousColumn, message));
            }
            _ => {}
        }
    }
    Ok(None)
}
