//! From the relation that a user has named to the columnar tables that it stands for, if the user may.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::PgList;
use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_NULL_VALUE_NOT_ALLOWED, ERRCODE_UNDEFINED_TABLE,
    ERRCODE_WRONG_OBJECT_TYPE,
};
use pgrx::pg_sys::{self, Oid};

use crate::compat;
use crate::storage::is_columnar;
use crate::storage::table::{Table, fail, fail_with_hint};

#[derive(Clone, Copy)]
pub enum Need {
    Ownership,
    /// The right to read every row: counts and sizes would tell of those that a policy hides.
    AllRows,
}

pub fn required<T>(argument: Option<T>, name: &str) -> T {
    argument.unwrap_or_else(|| fail(ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{name} must not be null")))
}

pub fn prevent_if_read_only(function: &CStr) {
    // SAFETY: it only raises an error, on a standby or in a read-only transaction.
    unsafe { pg_sys::PreventCommandIfReadOnly(function.as_ptr()) };
}

pub fn name(oid: Oid) -> String {
    // SAFETY: the name is a C string.
    unsafe { CStr::from_ptr(existing_name(oid)) }.to_string_lossy().into_owned()
}

fn existing_name(oid: Oid) -> *const std::ffi::c_char {
    // SAFETY: an unknown relation has no name.
    let name = unsafe { pg_sys::get_rel_name(oid) };
    if name.is_null() {
        fail(ERRCODE_UNDEFINED_TABLE, format!("relation with OID {} does not exist", oid.to_u32()));
    }
    name
}

/// The relation's `relkind`, or zero if it has been dropped.
pub fn kind(oid: Oid) -> u8 {
    // SAFETY: a look-up in the catalog.
    unsafe { pg_sys::get_rel_relkind(oid) as u8 }
}

pub fn is_partitioned(oid: Oid) -> bool {
    kind(oid) == pg_sys::RELKIND_PARTITIONED_TABLE
}

/// The relation, and if it is partitioned everything below it, parents first. Those below are given `lock`.
pub fn partition_tree(oid: Oid, lock: u32) -> Vec<Oid> {
    if !is_partitioned(oid) {
        return vec![oid];
    }
    // SAFETY: the result is a list of OIDs.
    unsafe { oids(pg_sys::find_all_inheritors(oid, lock as _, null_mut())) }
}

/// The relation, and then the partitioned tables above it, nearest first.
pub fn with_ancestors(oid: Oid) -> Vec<Oid> {
    let mut lineage = vec![oid];
    // SAFETY: look-ups in the catalog. The result is a list of OIDs.
    unsafe {
        if pg_sys::get_rel_relispartition(oid) {
            lineage.extend(oids(pg_sys::get_partition_ancestors(oid)));
        }
    }
    lineage
}

/// # Safety
/// `list` holds OIDs.
unsafe fn oids(list: *mut pg_sys::List) -> Vec<Oid> {
    // SAFETY: by the caller's promise.
    unsafe { PgList::<Oid>::from_pg(list) }.iter_oid().collect()
}

/// Locks a relation until the transaction ends.
///
/// The check before the wait keeps anybody from holding up a table that is not theirs. The one after it notices a
/// table that has been dropped or given away meanwhile.
pub fn lock_permitted(oid: Oid, need: Need, lock: u32) {
    check_privilege(oid, need);
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockRelationOid(oid, lock as _) };
    check_privilege(oid, need);
    // SAFETY: look-ups of a relation that exists.
    if unsafe { pg_sys::isOtherTempNamespace(pg_sys::get_rel_namespace(oid)) } {
        fail(ERRCODE_FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions");
    }
}

fn check_privilege(oid: Oid, need: Need) {
    let name = existing_name(oid);
    // SAFETY: these look the relation up in the catalog. The last raises an error, unless the result is a yes.
    unsafe {
        let result = match need {
            Need::Ownership if compat::am::is_owner(oid) => return,
            Need::Ownership => pg_sys::AclResult::ACLCHECK_NOT_OWNER,
            Need::AllRows
                if pg_sys::check_enable_rls(oid, pg_sys::InvalidOid, true)
                    == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32 =>
            {
                pg_sys::AclResult::ACLCHECK_NO_PRIV
            }
            Need::AllRows => pg_sys::pg_class_aclcheck(oid, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _),
        };
        pg_sys::aclcheck_error(result, pg_sys::get_relkind_objtype(kind(oid) as _), name);
    }
}

/// Runs `action` on a columnar table, which stays locked until the transaction ends. Refuses any other relation.
pub fn with_table<R>(oid: Oid, need: Need, lock: u32, action: impl FnOnce(Table) -> R) -> R {
    lock_permitted(oid, need, lock);
    if_columnar(oid, action).unwrap_or_else(|| {
        let message = format!("\"{}\" is not a columnar table", name(oid));
        let hint = match kind(oid) {
            pg_sys::RELKIND_PARTITIONED_TABLE => "Name its partitions, which pg_partition_tree() lists.",
            pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW => {
                "pgcolumnar.alter_table_set_access_method() converts it."
            }
            _ => fail(ERRCODE_WRONG_OBJECT_TYPE, message),
        };
        fail_with_hint(ERRCODE_WRONG_OBJECT_TYPE, message, hint)
    })
}

/// Like `with_table`, but a partitioned table stands for its columnar partitions, one after another.
///
/// As in PostgreSQL, the right to read a partitioned table covers its partitions, and owning it does not.
pub fn for_each_table(oid: Oid, need: Need, lock: u32, mut action: impl FnMut(Table)) {
    if !is_partitioned(oid) {
        return with_table(oid, need, lock, action);
    }
    lock_permitted(oid, need, pg_sys::AccessShareLock);
    for partition in partition_tree(oid, pg_sys::NoLock) {
        // The writers of a heap partition must not wait for `lock`.
        if if_columnar(partition, |_| ()).is_none() {
            continue;
        }
        match need {
            Need::Ownership => lock_permitted(partition, need, lock),
            // SAFETY: any OID can be locked.
            Need::AllRows => unsafe { pg_sys::LockRelationOid(partition, lock as _) },
        }
        if_columnar(partition, &mut action);
    }
}

/// `None` if the relation is not columnar, or has been dropped.
fn if_columnar<R>(oid: Oid, action: impl FnOnce(Table) -> R) -> Option<R> {
    let lock = pg_sys::AccessShareLock as _;
    // SAFETY: the relation stays open for the action. If that fails, abort closes it.
    unsafe {
        let relation = std::ptr::NonNull::new(pg_sys::try_relation_open(oid, lock))?.as_ptr();
        let result = is_columnar(relation).then(|| action(Table::new(relation)));
        pg_sys::relation_close(relation, lock);
        result
    }
}
