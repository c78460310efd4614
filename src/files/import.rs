//! `pgcolumnar.import_parquet` and `import_arrow`. The rows go through COPY's own machinery.

use std::collections::BTreeSet;

use pgcolumnar_files::{Error, ErrorKind, Format, Parts};
use pgcolumnar_format::{ColumnBuffer, ColumnKind, InputColumn, Value};
use pgrx::{pg_extern, pg_sys};

use super::batches::Batches;
use super::column::Attribute;
use super::dataset::{Dataset, OpenFile};
use super::encoding::{is_utf8_database, printable, with_server_text};
use super::{Access, OrReport, permitted_path, report, with_relation};
use crate::{compat, load};

#[pg_extern]
fn import_parquet(table: Option<pg_sys::Oid>, path: Option<&[u8]>) -> i64 {
    import(table, path, Format::Parquet)
}

#[pg_extern]
fn import_arrow(table: Option<pg_sys::Oid>, path: Option<&[u8]>) -> i64 {
    import(table, path, Format::Arrow)
}

fn import(table: Option<pg_sys::Oid>, path: Option<&[u8]>, format: Format) -> i64 {
    let path = permitted_path(path, Access::Read);
    with_relation(table, pg_sys::RowExclusiveLock, |relation| {
        // SAFETY: the relation is open.
        let (all, described) =
            unsafe { (compat::storage::attributes((*relation).rd_att), Attribute::all((*relation).rd_att)) };
        let attributes =
            described.iter().filter(|attribute| all[attribute.index].attgenerated == 0).cloned().collect();
        let mut dataset = Dataset::new(path, format, attributes).or_report();
        let (mut row_count, mut left_out) = (0, BTreeSet::new());
        let mut upcoming = dataset.next_file();
        // Files with the same columns are one COPY.
        while let Some(first) = &upcoming {
            let indexes = supplied(first, &dataset);
            let files = std::iter::from_fn(|| {
                let file = upcoming.take().or_else(|| dataset.next_file())?;
                if supplied(&file, &dataset) != indexes {
                    upcoming = Some(file);
                    return None;
                }
                let keys = file.keys.iter().filter(|key| key.is_partition).map(|key| &*key.name);
                left_out.extend(
                    unmatched(file.file.field_names(), &described).chain(unmatched(keys, &described)),
                );
                Some(parts(file))
            });
            let mut batches = Batches::parallel(files.flatten());
            let mut next = || Some(batches.next()?.columns.into_iter().map(in_server_encoding).collect());
            // SAFETY: the relation is open and locked, and the indexes are of columns that are not generated.
            row_count += unsafe { load::import(relation, &indexes, &mut next) };
        }
        if !left_out.is_empty() {
            let names = Vec::from_iter(left_out).join("\", \"");
            pgrx::notice!("columns that the table lacks were not imported: \"{}\"", printable(&names));
        }
        row_count as i64
    })
}

/// The indexes of the attributes that a file has values for, at least one.
fn supplied(file: &OpenFile, dataset: &Dataset) -> Vec<usize> {
    let bound = dataset.attributes.iter().zip(&file.bindings).filter(|(_, binding)| binding.is_some());
    let indexes: Vec<usize> = bound.map(|(attribute, _)| attribute.index).collect();
    if indexes.is_empty() {
        report(
            Error::new(ErrorKind::UndefinedColumn, "it has none of the table's columns").reading(&file.path),
        );
    }
    indexes
}

/// The names that no attribute takes its values from.
fn unmatched<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    attributes: &[Attribute],
) -> impl Iterator<Item = String> {
    let matched: BTreeSet<usize> =
        attributes.iter().filter_map(|attribute| attribute.find_in(names.clone()).ok()?).collect();
    names.enumerate().filter(move |(index, _)| !matched.contains(index)).map(|(_, name)| name.to_owned())
}

fn parts(file: OpenFile) -> Parts {
    file.file.into_parts(file.bindings.into_iter().flatten().collect())
}

fn in_server_encoding(column: InputColumn) -> InputColumn {
    let InputColumn::Text(texts) = &column else { return column };
    if is_utf8_database() {
        return column;
    }
    let mut converted = ColumnBuffer::new(ColumnKind::Text);
    for row in 0..texts.len() {
        match texts.get(row) {
            Value::Bytes(text) => with_server_text(text, |text| converted.push(Value::Bytes(text))),
            null => converted.push(null),
        }
        .or_report();
    }
    InputColumn::Text(converted)
}
