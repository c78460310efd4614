//! `pgcolumnar.export_parquet` and `export_arrow`.

mod outgoing;
mod source;
mod writer;

use pgcolumnar_files::export::{Grouper, Layout, Survey};
use pgcolumnar_files::{Format, Shape, SqlType, find_name};
use pgrx::{PgSqlErrorCode as Code, pg_extern, pg_sys};

use self::source::{for_each_piece, with_fresh_snapshot};
use self::writer::Writer;
use super::column::Attribute;
use super::encoding::{printable, utf8};
use super::{Access, OrReport, permitted_path, with_relation};
use crate::compat;
use crate::errors::fail;

/// As many as a stripe has.
const PARQUET_GROUP_ROWS: usize = 128 << 10;
const ARROW_BATCH_ROWS: usize = 64 << 10;

type Names<'a> = Option<pgrx::Array<'a, &'a [u8]>>;

#[pg_extern]
fn export_parquet(
    table: Option<pg_sys::Oid>,
    path: Option<&[u8]>,
    row_group_size: Option<i64>,
    compression: Option<&[u8]>,
    partition_by: Names<'_>,
) -> i64 {
    export(table, path, Format::Parquet, row_group_size, compression, partition_by)
}

#[pg_extern]
fn export_arrow(
    table: Option<pg_sys::Oid>,
    path: Option<&[u8]>,
    row_group_size: Option<i64>,
    compression: Option<&[u8]>,
    partition_by: Names<'_>,
) -> i64 {
    export(table, path, Format::Arrow, row_group_size, compression, partition_by)
}

fn export(
    table: Option<pg_sys::Oid>,
    path: Option<&[u8]>,
    format: Format,
    row_limit: Option<i64>,
    codec: Option<&[u8]>,
    key_names: Names<'_>,
) -> i64 {
    let path = permitted_path(path, Access::Write);
    if !path.is_absolute() {
        fail(Code::ERRCODE_INVALID_NAME, "relative path not allowed for an export");
    }
    if row_limit.is_some_and(|limit| limit < 1) {
        fail(Code::ERRCODE_INVALID_PARAMETER_VALUE, "row_group_size must be at least 1");
    }
    let export = |relation: pg_sys::Relation| {
        // SAFETY: the relation is open.
        let mut attributes = unsafe { Attribute::all((*relation).rd_att) };
        let keys = take_keys(&mut attributes, key_names);
        if attributes.is_empty() {
            fail(
                Code::ERRCODE_INVALID_PARAMETER_VALUE,
                "an export needs a column that is not a partition key",
            );
        }
        // SAFETY: the relation is open, and has the attribute.
        let is_nullable = |attribute: &Attribute| unsafe {
            // Nothing enforces the constraints of a foreign table.
            (*(*relation).rd_rel).relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
                || !compat::files::is_validated_not_null((*relation).rd_att, attribute.index)
        };
        let surveys = survey(relation, &attributes, format);
        let columns = (attributes.iter().zip(&surveys)).map(|(attribute, surveys)| {
            (attribute.column.name.clone(), surveys.clone(), is_nullable(attribute))
        });
        let layout = Layout::new(columns.collect(), format, codec.map(utf8).as_deref()).or_report();

        let shapes = surveys.iter().map(|surveys| surveys.map(&mut |survey| survey.sql_type()));
        let key_columns = keys.iter().map(|key| (key.clone(), Shape::Scalar(key_type(key))));
        let wanted: Vec<_> = attributes.into_iter().zip(shapes).chain(key_columns).collect();
        let usual_limit = if format == Format::Parquet { PARQUET_GROUP_ROWS } else { ARROW_BATCH_ROWS };
        let mut grouper = Grouper::new(
            keys.iter().map(|key| (key.column.name.clone(), key_type(key))).collect(),
            row_limit.map_or(usual_limit, |limit| limit.min(i32::MAX.into()) as usize),
            row_limit.is_some(),
        );
        let mut writer = Writer::new(path, layout, !keys.is_empty());
        for_each_piece(relation, &wanted, &mut |piece| writer.add(grouper.add(piece).or_report()));
        writer.add(grouper.finish());
        writer.finish()
    };
    with_relation(table, pg_sys::AccessShareLock, |relation| {
        with_fresh_snapshot(relation, || export(relation))
    })
}

/// Moves the named attributes out of the others.
fn take_keys(attributes: &mut Vec<Attribute>, names: Names<'_>) -> Vec<Attribute> {
    let take = |name: Option<&[u8]>| {
        let name = utf8(super::required(name, "a partition column"));
        let index = find_name(attributes.iter().map(|attribute| &*attribute.column.name), &name).or_report();
        attributes.remove(index.unwrap_or_else(|| {
            let message = format!("partition column \"{name}\" does not exist, or is named twice");
            fail(Code::ERRCODE_UNDEFINED_COLUMN, printable(&message))
        }))
    };
    names.iter().flat_map(pgrx::Array::iter).map(take).collect()
}

/// The type as which a key's value is written in the name of a folder.
fn key_type(key: &Attribute) -> SqlType {
    key.column.shape.as_scalar().filter(|ty| !matches!(ty, SqlType::Numeric(_))).unwrap_or(SqlType::Other)
}

/// Reads the columns whose type in the file depends on their values, if there are any.
fn survey(relation: pg_sys::Relation, attributes: &[Attribute], format: Format) -> Vec<Shape<Survey>> {
    let scalars =
        |attribute: &Attribute| attribute.column.shape.map(&mut |ty| Survey::new(ty, format)).scalars();
    let mut surveys: Vec<Vec<Survey>> = attributes.iter().map(scalars).collect();
    let needed: Vec<usize> =
        (0..surveys.len()).filter(|&index| surveys[index].iter().any(Survey::is_needed)).collect();
    if !needed.is_empty() {
        let wanted: Vec<_> = needed
            .iter()
            .map(|&index| (attributes[index].clone(), attributes[index].column.shape.clone()))
            .collect();
        for_each_piece(relation, &wanted, &mut |piece| {
            for (&index, column) in needed.iter().zip(&piece.columns) {
                Survey::add(&mut surveys[index], column, &piece.rows).or_report();
            }
        });
    }
    let shaped = |(attribute, surveys): (&Attribute, Vec<Survey>)| {
        let mut surveys = surveys.into_iter();
        attribute.column.shape.map(&mut |_| surveys.next().expect("each scalar has a survey"))
    };
    attributes.iter().zip(surveys).map(shaped).collect()
}
