//! `pgcolumnar.read_parquet`.

use pgcolumnar_files::Format;
use pgrx::{PgSqlErrorCode, pg_extern, pg_sys};

use super::batches::Batches;
use super::column::Attribute;
use super::dataset::Dataset;
use super::{Access, OrReport, Scratch, permitted_path};
use crate::errors::{fail, fail_with_hint};
use crate::executor::in_context;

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
