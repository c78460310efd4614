//! `pgcolumnar.export_parquet` and `export_arrow`.

mod outgoing;
mod source;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use pgcolumnar_files::export::{Encoded, Group, Grouper, Layout, Output, Survey};
use pgcolumnar_files::{Format, Shape, SqlType, find_name};
use pgrx::{PgSqlErrorCode as Code, pg_extern, pg_sys};

use self::source::{for_each_piece, with_fresh_snapshot};
use super::column::Attribute;
use super::{Access, OrReport, check_interrupts, permitted_path, printable, utf8, with_relation};
use crate::compat;
use crate::crew::Jobs;
use crate::storage::table::fail;

/// As many as a stripe has.
const PARQUET_GROUP_ROWS: usize = 128 << 10;
const ARROW_BATCH_ROWS: usize = 64 << 10;
/// Columns differ so much in their work that the threads need many to choose from.
const LEAST_JOBS_AHEAD: usize = 64;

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
        let (all, mut attributes) =
            unsafe { (compat::storage::attributes((*relation).rd_att), Attribute::all((*relation).rd_att)) };
        let keys = take_keys(&mut attributes, key_names);
        if attributes.is_empty() {
            fail(
                Code::ERRCODE_INVALID_PARAMETER_VALUE,
                "an export needs a column that is not a partition key",
            );
        }
        // SAFETY: as above. Nothing enforces the constraints of a foreign table.
        let has_constraints = unsafe { (*(*relation).rd_rel).relkind } as u8 != pg_sys::RELKIND_FOREIGN_TABLE;
        let surveys = survey(relation, &attributes, format);
        let columns = attributes.iter().zip(&surveys).map(|(attribute, surveys)| {
            (
                attribute.column.name.clone(),
                surveys.clone(),
                !(has_constraints && all[attribute.index].attnotnull),
            )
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

/// Has the crew encode row groups, a job for each column, and writes them in order.
struct Writer {
    layout: Arc<Layout>,
    output: Output,
    jobs: Jobs<pgcolumnar_files::Result<Encoded>>,
    /// Those that have jobs, and the finished columns of the first.
    groups: VecDeque<Arc<Group>>,
    columns: Vec<Encoded>,
    row_count: usize,
}

thread_local! {
    /// The unfinished files of the exports so far that may still be running.
    static STAGED: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// FATAL does not unwind, so no `Output` is dropped.
extern "C-unwind" fn remove_staged(_code: c_int, _argument: pg_sys::Datum) {
    STAGED.take().iter().for_each(|path| Output::remove(path));
}

impl Writer {
    fn new(path: &Path, layout: Layout, is_folder: bool) -> Self {
        static WATCH_EXIT: Once = Once::new();
        // SAFETY: the callback takes no argument, and the library is never unloaded.
        WATCH_EXIT.call_once(|| unsafe { pg_sys::on_proc_exit(Some(remove_staged), pg_sys::Datum::null()) });
        let layout = Arc::new(layout);
        let output = Output::create(path, layout.clone(), is_folder).or_report();
        STAGED.with_borrow_mut(|staged| {
            staged.retain(|path| path.exists());
            staged.push(output.staging_path().to_owned());
        });
        Self { layout, output, jobs: Jobs::new(), groups: VecDeque::new(), columns: Vec::new(), row_count: 0 }
    }

    fn add(&mut self, groups: Vec<Group>) {
        for group in groups.into_iter().map(Arc::new) {
            self.groups.push_back(group.clone());
            for column in 0..self.layout.column_count() {
                while self.jobs.is_full() && (self.jobs.len() >= LEAST_JOBS_AHEAD || self.groups.len() > 2) {
                    self.collect();
                }
                let (layout, group) = (self.layout.clone(), group.clone());
                self.jobs.push(move || layout.encode(column, &group));
            }
        }
    }

    /// Waits for the oldest job. False if there is none.
    fn collect(&mut self) -> bool {
        check_interrupts();
        let Some(column) = self.jobs.pop() else { return false };
        self.columns.push(column.or_report());
        if let Some(group) = self.groups.pop_front_if(|_| self.columns.len() == self.layout.column_count()) {
            self.output.write(&group, std::mem::take(&mut self.columns)).or_report();
            self.row_count += group.row_count;
        }
        true
    }

    fn finish(mut self) -> i64 {
        while self.collect() {}
        self.output.commit().or_report();
        self.row_count as i64
    }
}
