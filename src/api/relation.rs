//! Opens the table that a user has named, if it is columnar and the user may.

use pgrx::{PgSqlErrorCode, pg_sys};

use crate::compat;
use crate::storage::is_columnar;
use crate::storage::table::{Table, fail, fail_with_hint};

#[derive(Clone, Copy)]
pub enum Need {
    Ownership,
    /// The right to read every row: counts and sizes would tell of those that a policy hides.
    AllRows,
}

pub fn with_table<R>(oid: Option<pg_sys::Oid>, need: Need, lock: u32, action: impl FnOnce(Table) -> R) -> R {
    let oid = permitted(oid, need);
    // SAFETY: the relation stays open for the action, and its lock until the transaction ends.
    unsafe {
        let relation = pg_sys::relation_open(oid, lock as _);
        let name = || pgrx::name_data_to_str(&(*(*relation).rd_rel).relname);
        if !is_columnar(relation) {
            let message = format!("\"{}\" is not a columnar table", name());
            let hint = match (*(*relation).rd_rel).relkind as u8 {
                pg_sys::RELKIND_PARTITIONED_TABLE => "Name its partitions, which pg_partition_tree() lists.",
                pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW => {
                    "pgcolumnar.alter_table_set_access_method() converts it."
                }
                _ => fail(PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE, message),
            };
            fail_with_hint(PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE, message, hint);
        }
        if (*(*relation).rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
            && !(*relation).rd_islocaltemp
        {
            fail(
                PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                "cannot access temporary tables of other sessions",
            );
        }
        let result = action(Table::new(relation));
        pg_sys::relation_close(relation, pg_sys::NoLock as _);
        result
    }
}

/// Call it before locking, so that nobody can hold up a table that is not theirs.
pub fn permitted(oid: Option<pg_sys::Oid>, need: Need) -> pg_sys::Oid {
    let Some(oid) = oid else {
        fail(PgSqlErrorCode::ERRCODE_NULL_VALUE_NOT_ALLOWED, "table must not be null")
    };
    // SAFETY: these look the table up in the catalog. The last raises an error, unless the result is a yes.
    unsafe {
        let name = pg_sys::get_rel_name(oid);
        if name.is_null() {
            fail(
                PgSqlErrorCode::ERRCODE_UNDEFINED_TABLE,
                format!("relation with OID {} does not exist", oid.to_u32()),
            );
        }
        let result = match need {
            Need::Ownership if compat::am::is_owner(oid) => return oid,
            Need::Ownership => pg_sys::AclResult::ACLCHECK_NOT_OWNER,
            Need::AllRows
                if pg_sys::check_enable_rls(oid, pg_sys::InvalidOid, true)
                    == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32 =>
            {
                pg_sys::AclResult::ACLCHECK_NO_PRIV
            }
            Need::AllRows => pg_sys::pg_class_aclcheck(oid, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _),
        };
        pg_sys::aclcheck_error(result, pg_sys::get_relkind_objtype(pg_sys::get_rel_relkind(oid)), name);
    }
    oid
}
