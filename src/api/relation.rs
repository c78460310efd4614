//! From the relation that a user has named to the columnar tables that it stands for, if the user may.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::PgList;
use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_NULL_VALUE_NOT_ALLOWED, ERRCODE_UNDEFINED_TABLE,
    ERRCODE_WRONG_OBJECT_TYPE,
};
use pgrx::pg_sys::AclResult::{ACLCHECK_NO_PRIV, ACLCHECK_NOT_OWNER, ACLCHECK_OK};
use pgrx::pg_sys::{self, Oid};

use crate::compat;
use crate::errors::{fail, fail_with_hint};
use crate::storage::is_columnar;
use crate::storage::table::Table;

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

const DROPPED: u8 = 0;

/// The relation's `relkind`, or `DROPPED`.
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

/// Locks a relation of the user's until the transaction ends.
///
/// The check before the wait keeps anybody from holding up a table that is not theirs. The one after it notices a
/// table that has been dropped or given away meanwhile.
pub fn lock_owned(oid: Oid, lock: u32) {
    // SAFETY: `check_access` has found the relation.
    let check = || check_access(oid, ACLCHECK_NOT_OWNER, || unsafe { compat::am::is_owner(oid) });
    check();
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockRelationOid(oid, lock as _) };
    check();
}

/// The user must be allowed to read every row: counts and sizes would tell of those that a policy hides.
fn check_readable(oid: Oid) {
    // SAFETY: look-ups in the catalog.
    check_access(oid, ACLCHECK_NO_PRIV, || unsafe {
        pg_sys::check_enable_rls(oid, pg_sys::InvalidOid, true)
            != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
            && pg_sys::pg_class_aclcheck(oid, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _) == ACLCHECK_OK
    });
}

fn check_access(oid: Oid, refusal: pg_sys::AclResult::Type, is_allowed: impl FnOnce() -> bool) {
    let name = existing_name(oid);
    if !is_allowed() {
        // SAFETY: it only raises an error.
        unsafe { pg_sys::aclcheck_error(refusal, pg_sys::get_relkind_objtype(kind(oid) as _), name) };
    }
    // SAFETY: look-ups in the catalog.
    if unsafe { pg_sys::isOtherTempNamespace(pg_sys::get_rel_namespace(oid)) } {
        fail(ERRCODE_FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions");
    }
}

/// Runs `action` on a columnar table of the user's, which stays locked until the transaction ends.
pub fn with_owned_table<R>(oid: Oid, lock: u32, action: impl FnOnce(Table) -> R) -> R {
    lock_owned(oid, lock);
    if_columnar(oid, action).unwrap_or_else(|| refuse(oid))
}

/// The same for each columnar partition of a partitioned table. As in PostgreSQL, the user must own each.
pub fn for_each_owned_table(oid: Oid, lock: u32, mut action: impl FnMut(Table)) {
    if !is_partitioned(oid) {
        return with_owned_table(oid, lock, action);
    }
    lock_owned(oid, pg_sys::AccessShareLock);
    for partition in partition_tree(oid, pg_sys::NoLock) {
        // The writers of a heap partition must not wait for `lock`.
        if if_columnar(partition, |_| ()).is_some() {
            lock_owned(partition, lock);
            if_columnar(partition, &mut action);
        }
    }
}

/// Runs `action` on a columnar table that the user may read.
///
/// This serves queries over all tables of a database. So, like `pg_relation_size`, it keeps no lock, and gives
/// `None` for a table that is dropped while it waits.
pub fn with_readable_table<R>(oid: Oid, action: impl FnOnce(Table) -> R) -> Option<R> {
    check_readable(oid);
    let result = if_columnar(oid, |table| {
        check_readable(oid);
        action(table)
    });
    if result.is_none() && kind(oid) != DROPPED {
        refuse(oid);
    }
    result
}

/// The same for each columnar partition of a partitioned table, which the right to read that table covers.
pub fn for_each_readable_table(oid: Oid, mut action: impl FnMut(Table)) {
    if !is_partitioned(oid) {
        with_readable_table(oid, action);
        return;
    }
    check_readable(oid);
    for partition in partition_tree(oid, pg_sys::NoLock) {
        if_columnar(partition, |table| {
            check_readable(oid);
            action(table);
        });
    }
}

fn refuse(oid: Oid) -> ! {
    let message = format!("\"{}\" is not a columnar table", name(oid));
    let hint = match kind(oid) {
        pg_sys::RELKIND_PARTITIONED_TABLE => "Name its partitions, which pg_partition_tree() lists.",
        pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW => {
            "pgcolumnar.alter_table_set_access_method() converts it."
        }
        _ => fail(ERRCODE_WRONG_OBJECT_TYPE, message),
    };
    fail_with_hint(ERRCODE_WRONG_OBJECT_TYPE, message, hint)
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
