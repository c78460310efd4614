//! What a Parquet schema means, with the older forms of lists and maps that the specification allows.

use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::Type;

use crate::types::{Field, FileType, Shape, Unit, WORD_DIGITS};

/// A column of scalars, as it is stored.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub ty: FileType,
    pub physical: Physical,
    /// The bytes of a value, if all have the same number.
    pub width: usize,
    /// The greatest levels.
    pub repetition: u8,
    pub definition: u8,
}

impl Leaf {
    /// Whether its raw values are words.
    pub fn is_word(&self) -> bool {
        !matches!(self.physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY | Physical::INT96)
            || matches!(self.ty, FileType::Decimal { precision: ..=WORD_DIGITS, .. })
    }
}

/// How levels describe a value. It is not NULL from the definition level `defined` on.
pub enum Node {
    Leaf(usize),
    /// It has elements from the next definition level on.
    List {
        defined: u8,
        repetition: u8,
        element: Box<Node>,
    },
    Struct {
        defined: u8,
        fields: Vec<Node>,
    },
}

impl Node {
    pub fn leaves(&self) -> Vec<usize> {
        match self {
            Self::Leaf(index) => vec![*index],
            Self::List { element, .. } => element.leaves(),
            Self::Struct { fields, .. } => fields.iter().flat_map(Self::leaves).collect(),
        }
    }
}

#[derive(Default)]
pub struct Schema {
    pub fields: Vec<Field>,
    /// One for each field.
    pub nodes: Vec<Node>,
    pub leaves: Vec<Leaf>,
    /// For each leaf, its type in the Arrow schema that the file may carry.
    hints: Vec<FileType>,
}

#[derive(Clone, Copy, Default)]
struct Levels {
    repetition: u8,
    definition: u8,
}

impl Levels {
    fn repeated(self) -> Self {
        Self { repetition: self.repetition + 1, definition: self.definition + 1 }
    }
}

type Reading = (Shape<FileType>, Node);

impl Schema {
    pub fn new(root: &Type, hints: Vec<FileType>) -> Self {
        let mut schema = Self { hints, ..Self::default() };
        for field in children(root) {
            let (shape, node) = schema.field(field, Levels::default());
            let is_nullable = repetition(field) == Repetition::OPTIONAL;
            schema.fields.push(Field { name: field.name().to_owned(), shape, is_nullable });
            schema.nodes.push(node);
        }
        schema
    }

    fn field(&mut self, field: &Type, levels: Levels) -> Reading {
        match repetition(field) {
            Repetition::REQUIRED => self.value(field, levels),
            Repetition::OPTIONAL => self.value(field, Levels { definition: levels.definition + 1, ..levels }),
            Repetition::REPEATED => list(self.value(field, levels.repeated()), levels, Shape::List),
        }
    }

    /// `levels` include the field's own repetition.
    fn value(&mut self, field: &Type, levels: Levels) -> Reading {
        let &Type::PrimitiveType { physical_type: physical, type_length, .. } = field else {
            return self.group(field, levels);
        };
        let ty = match (scalar_type(field), self.hints.get(self.leaves.len())) {
            // Parquet has no type for durations.
            (FileType::Integer { bits: 64, is_signed: true }, Some(&hint @ FileType::Duration(_))) => hint,
            (ty, _) => ty,
        };
        let width = match physical {
            Physical::INT32 | Physical::FLOAT => 4,
            Physical::INT64 | Physical::DOUBLE => 8,
            Physical::INT96 => 12,
            Physical::FIXED_LEN_BYTE_ARRAY => type_length.max(0) as usize,
            Physical::BOOLEAN | Physical::BYTE_ARRAY => 0,
        };
        self.leaves.push(Leaf {
            ty,
            physical,
            width,
            repetition: levels.repetition,
            definition: levels.definition,
        });
        (Shape::Scalar(ty), Node::Leaf(self.leaves.len() - 1))
    }

    fn group(&mut self, group: &Type, levels: Levels) -> Reading {
        let info = group.get_basic_info();
        let repeated = match children(group) {
            [only] if repetition(only) == Repetition::REPEATED => Some(&**only),
            _ => None,
        };
        match (info.converted_type(), repeated.map(|repeated| (repeated, children(repeated)))) {
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, Some((entry, [_, _]))) => {
                list(self.structure(entry, levels.repeated()), levels, Shape::Map)
            }
            (
                ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE,
                Some((repeated, inner)),
            ) => {
                let is_element =
                    repeated.name() == "array" || repeated.name() == format!("{}_tuple", group.name());
                let element = match inner {
                    [only] if !is_element && repetition(only) != Repetition::REPEATED => {
                        self.field(only, levels.repeated())
                    }
                    _ => self.value(repeated, levels.repeated()),
                };
                list(element, levels, Shape::List)
            }
            _ if matches!(info.logical_type_ref(), Some(LogicalType::Variant(_))) => {
                (Shape::Scalar(FileType::Unsupported("variant")), self.structure(group, levels).1)
            }
            _ => self.structure(group, levels),
        }
    }

    fn structure(&mut self, group: &Type, levels: Levels) -> Reading {
        let (mut shapes, mut fields) = (Vec::new(), Vec::new());
        for field in children(group) {
            let (shape, node) = self.field(field, levels);
            shapes.push((field.name().to_owned(), shape));
            fields.push(node);
        }
        let shape = if fields.is_empty() {
            Shape::Scalar(FileType::Unsupported("empty group"))
        } else {
            Shape::Struct(shapes)
        };
        (shape, Node::Struct { defined: levels.definition, fields })
    }
}

fn list(
    (shape, node): Reading,
    levels: Levels,
    wrap: fn(Box<Shape<FileType>>) -> Shape<FileType>,
) -> Reading {
    let node =
        Node::List { defined: levels.definition, repetition: levels.repetition + 1, element: Box::new(node) };
    (wrap(Box::new(shape)), node)
}

fn children(group: &Type) -> &[parquet::schema::types::TypePtr] {
    if group.is_group() { group.get_fields() } else { &[] }
}

fn repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

/// The library has checked that the annotations go with the physical type, and derived the older from the newer.
fn scalar_type(field: &Type) -> FileType {
    use {ConvertedType as C, FileType as F};
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => Unit::Millisecond,
        TimeUnit::MICROS => Unit::Microsecond,
        TimeUnit::NANOS => Unit::Nanosecond,
    };
    let integer = |bits, is_signed| F::Integer { bits, is_signed };
    let info = field.get_basic_info();
    match (info.logical_type_ref(), info.converted_type(), field.get_physical_type()) {
        (Some(LogicalType::Unknown), ..) => F::Null,
        (Some(LogicalType::Uuid), ..) => F::Uuid,
        (Some(LogicalType::Float16), ..) => F::Float16,
        (Some(LogicalType::Time(time)), ..) => F::Time(unit(&time.unit)),
        (Some(LogicalType::Timestamp(time)), ..) => {
            F::Timestamp { unit: unit(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
        }
        (_, C::UTF8 | C::ENUM, _) => F::Text,
        (_, C::JSON, _) => F::Json,
        (_, C::DECIMAL, _) => match (field.get_precision().try_into(), field.get_scale().try_into()) {
            (Ok(precision @ ..=76), Ok(scale)) => F::Decimal { precision, scale },
            _ => F::Unsupported("decimal of more than 76 digits"),
        },
        (_, C::DATE, _) => F::Date,
        (_, C::TIME_MILLIS, _) => F::Time(Unit::Millisecond),
        (_, C::TIME_MICROS, _) => F::Time(Unit::Microsecond),
        (_, C::TIMESTAMP_MILLIS, _) => F::Timestamp { unit: Unit::Millisecond, is_utc: true },
        (_, C::TIMESTAMP_MICROS, _) => F::Timestamp { unit: Unit::Microsecond, is_utc: true },
        (_, C::INTERVAL, _) => F::MillisecondInterval,
        (_, C::INT_8, _) => integer(8, true),
        (_, C::INT_16, _) => integer(16, true),
        (_, C::UINT_8, _) => integer(8, false),
        (_, C::UINT_16, _) => integer(16, false),
        (_, C::UINT_32, _) => integer(32, false),
        (_, C::UINT_64, _) => integer(64, false),
        (.., Physical::BOOLEAN) => F::Bool,
        (.., Physical::INT32) => integer(32, true),
        (.., Physical::INT64) => integer(64, true),
        (.., Physical::INT96) => F::Int96,
        (.., Physical::FLOAT) => F::Float32,
        (.., Physical::DOUBLE) => F::Float64,
        (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => F::Binary,
    }
}
