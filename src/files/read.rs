//! `pgcolumnar.read_parquet` and `parquet_schema`.

use pgcolumnar_files::{Format, InputFile, Key, find_name, list};
use pgrx::iter::TableIterator;
use pgrx::{PgSqlErrorCode, name, pg_extern, pg_sys};

use super::batches::Batches;
use super::column::Attribute;
use super::dataset::Dataset;
use super::{Access, OrReport, Scratch, check_interrupts, permitted_path, with_server_text};
use crate::executor::in_context;
use crate::storage::table::{fail, fail_with_hint};

#[pg_extern]
fn read_parquet(path: Option<&[u8]>, call: pg_sys::FunctionCallInfo) {
    let path = permitted_path(path, Access::Read);
    // SAFETY: this is the protocol of a function that returns a set as a whole. Each row has a Datum for each
    // attribute of the descriptor.
    unsafe {
        let (result, mut descriptor) =
            ((*call).resultinfo.cast::<pg_sys::ReturnSetInfo>(), std::ptr::null_mut());
        let allows = |mode| (*result).allowedModes & mode as i32 != 0;
        if !pgrx::is_a(result.cast(), pg_sys::NodeTag::T_ReturnSetInfo)
            || !allows(pg_sys::SetFunctionReturnMode::SFRM_Materialize)
        {
            fail(
                PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                "set-valued function called in context that cannot accept a set",
            );
        }
        if pg_sys::get_call_result_type(call, std::ptr::null_mut(), &mut descriptor)
            != pg_sys::TypeFuncClass::TYPEFUNC_COMPOSITE
        {
            fail_with_hint(
                PgSqlErrorCode::ERRCODE_SYNTAX_ERROR,
                "a column definition list is required for read_parquet",
                "Call it in FROM, as in: pgcolumnar.read_parquet(path) AS t(id bigint, name text).",
            );
        }
        in_context((*(*result).econtext).ecxt_per_query_memory, || {
            let is_random = allows(pg_sys::SetFunctionReturnMode::SFRM_Materialize_Random);
            (*result).setResult = pg_sys::tuplestore_begin_heap(is_random, false, pg_sys::work_mem);
            (*result).setDesc = pg_sys::CreateTupleDescCopy(descriptor);
        });
        (*result).returnMode = pg_sys::SetFunctionReturnMode::SFRM_Materialize;

        let (attributes, scratch) = (Attribute::all(descriptor), Scratch::new());
        let (mut datums, mut nulls) =
            (vec![pg_sys::Datum::null(); attributes.len()], vec![true; attributes.len()]);
        for batch in Batches::parallel(
            Dataset::new(path, Format::Parquet, attributes.clone()).or_report().into_parts(),
        ) {
            scratch.run(|| {
                for row in 0..batch.row_count {
                    for (attribute, column) in attributes.iter().zip(&batch.columns) {
                        (datums[attribute.index], nulls[attribute.index]) = attribute.datum(column, row);
                    }
                    pg_sys::tuplestore_putvalues(
                        (*result).setResult,
                        descriptor,
                        datums.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                    );
                }
            });
        }
    }
}

/// The columns of the first file, then those that later files add, then the partition keys.
#[pg_extern]
fn parquet_schema(
    path: Option<&[u8]>,
) -> TableIterator<'static, (name!(column_name, Vec<u8>), name!(data_type, String), name!(nullable, bool))> {
    let entries = list(permitted_path(path, Access::Read), Format::Parquet, &check_interrupts).or_report();
    let mut columns: Vec<(String, String, bool)> = Vec::new();
    let mut keys: Vec<(String, KeyType, bool)> = Vec::new();
    for (number, entry) in entries.iter().enumerate() {
        check_interrupts();
        let file = InputFile::open(&entry.path, Format::Parquet).or_report();
        let mut is_present = vec![false; columns.len()];
        for (position, field) in file.fields().iter().enumerate() {
            check_interrupts();
            let earlier = columns[..is_present.len()].iter().map(|(name, ..)| &**name);
            let is_in_place = position < is_present.len() && columns[position].0 == field.name;
            match if is_in_place { Some(position) } else { find_name(earlier, &field.name).or_report() } {
                Some(index) => {
                    (is_present[index], columns[index].2) = (true, columns[index].2 || field.is_nullable)
                }
                None => columns.push((
                    field.name.clone(),
                    field.shape.to_string(),
                    field.is_nullable || number > 0,
                )),
            }
        }
        columns
            .iter_mut()
            .zip(is_present)
            .for_each(|((.., is_nullable), is_present)| *is_nullable |= !is_present);
        for key in entry.keys().into_iter().filter(|key| key.is_partition) {
            match keys.iter_mut().find(|(name, ..)| *name == key.name) {
                Some((_, ty, _)) => *ty = ty.widened(KeyType::of(&key)),
                None => keys.push((key.name.clone(), KeyType::of(&key), true)),
            }
        }
    }
    for (name, ty, is_nullable) in keys {
        if matches!(find_name(columns.iter().map(|(name, ..)| &**name), &name), Ok(None)) {
            columns.push((name, ty.name().to_owned(), is_nullable));
        }
    }
    let row = |(name, ty, is_nullable): (String, _, _)| {
        (with_server_text(name.as_bytes(), <[u8]>::to_vec), ty, is_nullable)
    };
    TableIterator::new(columns.into_iter().map(row).collect::<Vec<_>>())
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
