//! `pgcolumnar.parquet_schema`.

use pgcolumnar_files::{Format, InputFile, Key, find_name, list};
use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern};

use super::encoding::with_server_text;
use super::{Access, OrReport, check_interrupts, permitted_path};

struct Description {
    name: String,
    type_name: String,
    /// Whether the type is from a file that has no value in the column.
    is_guessed: bool,
    is_nullable: bool,
}

/// The columns of the first file, then those that later files add, then the partition keys.
#[pg_extern]
fn parquet_schema(
    path: Option<&[u8]>,
) -> TableIterator<'static, (name!(column_name, Vec<u8>), name!(data_type, String), name!(nullable, bool))> {
    let entries = list(permitted_path(path, Access::Read), Format::Parquet, &check_interrupts).or_report();
    let (mut columns, mut keys) = (Vec::new(), Vec::<(String, KeyType)>::new());
    for (number, entry) in entries.iter().enumerate() {
        check_interrupts();
        add_file(&mut columns, &InputFile::open(&entry.path, Format::Parquet).or_report(), number == 0);
        for key in entry.keys().into_iter().filter(|key| key.is_partition) {
            match keys.iter_mut().find(|(name, _)| *name == key.name) {
                Some((_, ty)) => *ty = ty.widened(KeyType::of(&key)),
                None => keys.push((key.name.clone(), KeyType::of(&key))),
            }
        }
    }
    for (name, ty) in keys {
        if matches!(find_name(columns.iter().map(|column| &*column.name), &name), Ok(None)) {
            columns.push(Description {
                name,
                type_name: ty.name().to_owned(),
                is_guessed: false,
                is_nullable: true,
            });
        }
    }
    let row = |column: Description| {
        (with_server_text(column.name.as_bytes(), <[u8]>::to_vec), column.type_name, column.is_nullable)
    };
    TableIterator::new(columns.into_iter().map(row).collect::<Vec<_>>())
}

fn add_file(columns: &mut Vec<Description>, file: &InputFile, is_first: bool) {
    let mut is_present = vec![false; columns.len()];
    for (position, field) in file.fields().iter().enumerate() {
        check_interrupts();
        let earlier = &columns[..is_present.len()];
        let index = match earlier.get(position) {
            Some(column) if column.name == field.name => Some(position),
            _ => find_name(earlier.iter().map(|column| &*column.name), &field.name).or_report(),
        };
        let Some(index) = index else {
            columns.push(Description {
                name: field.name.clone(),
                type_name: field.shape.to_string(),
                is_guessed: file.is_all_null(position),
                is_nullable: field.is_nullable || !is_first,
            });
            continue;
        };
        let column = &mut columns[index];
        if column.is_guessed && !file.is_all_null(position) {
            (column.type_name, column.is_guessed) = (field.shape.to_string(), false);
        }
        column.is_nullable |= field.is_nullable;
        is_present[index] = true;
    }
    for (column, is_present) in columns.iter_mut().zip(is_present) {
        column.is_nullable |= !is_present;
    }
}

/// The narrowest type that shows the values of a partition key as they are spelled.
#[derive(Clone, Copy, PartialEq)]
enum KeyType {
    Unknown,
    Integer,
    Date,
    Text,
}

impl KeyType {
    fn of(key: &Key) -> Self {
        let Some(text) = key.value.as_deref().filter(|_| !key.may_be_null).map(String::from_utf8_lossy)
        else {
            return Self::Unknown;
        };
        let masked = text.replace(|character: char| character.is_ascii_digit(), "9");
        match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => Self::Integer,
            _ if masked == "9999-99-99" => Self::Date,
            _ => Self::Text,
        }
    }

    fn widened(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, ty) | (ty, Self::Unknown) => ty,
            _ if self == other => self,
            _ => Self::Text,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Integer => "bigint",
            Self::Date => "date",
            Self::Unknown | Self::Text => "text",
        }
    }
}
