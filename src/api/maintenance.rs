//! `pgcolumnar.vacuum` and `pgcolumnar.verify`.

use pgrx::{PgSqlErrorCode, ereport, pg_extern, pg_sys};

use super::inspection::viewer;
use super::options::Options;
use super::relation::{for_each_owned_table, prevent_if_read_only, required, with_owned_table};
use crate::am::sort::sort_key;
use crate::am::vacuum::vacuum_indexes;
use crate::compat;
use crate::storage::maintain::{self, Effort, reclaim};
use crate::storage::table::Table;
use crate::storage::write;

#[pg_extern]
fn vacuum(table: Option<pg_sys::Oid>) {
    prevent_if_read_only(c"pgcolumnar.vacuum()");
    let mut to_rewrite = Vec::new();
    for_each_owned_table(required(table, "table"), pg_sys::ShareUpdateExclusiveLock, |table| {
        if has_sort_order(table) || !maintain::has_settled_columns(table) {
            to_rewrite.push(table.oid());
        } else {
            compact(table);
        }
    });
    // These locks come last, as they keep everybody out, and together, so that a deadlock wastes no rewrite.
    for &oid in &to_rewrite {
        with_owned_table(oid, pg_sys::AccessExclusiveLock, |_| ());
    }
    for oid in to_rewrite {
        // SAFETY: the table is locked exclusively and closed.
        unsafe { compat::am::rewrite_table(oid) };
    }
}

/// Warns of the columns of `sort_by` that have been renamed or dropped, which a rewrite passes over.
fn has_sort_order(table: Table) -> bool {
    let (found, missing): (Vec<_>, Vec<_>) =
        Options::of(table).sort_by.into_iter().partition(|name| sort_key(table.oid(), name).is_some());
    for name in missing {
        let message = format!(
            "cannot sort table \"{}\" by column \"{}\", which no longer exists",
            table.name(),
            name.to_string_lossy()
        );
        ereport!(WARNING, PgSqlErrorCode::ERRCODE_UNDEFINED_COLUMN, message);
    }
    !found.is_empty()
}

fn compact(table: Table) {
    write::flush_table(table);
    let report = maintain::pack(table, Effort::Full, &mut |_| {});
    as_owner(table, || vacuum_indexes(table, report.kept_row_count, std::ptr::null_mut()));
    reclaim::reclaim(table, true);
}

/// Index expressions are their owner's code, and must not run with the caller's rights.
fn as_owner(table: Table, action: impl FnOnce()) {
    let (mut user, mut context) = (pg_sys::InvalidOid, 0);
    // SAFETY: this is what VACUUM does. If the action fails, abort restores the user and the settings.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(
            table.class().relowner,
            context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32,
        );
        let level = pg_sys::NewGUCNestLevel();
        compat::am::restrict_search_path();
        action();
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(user, context);
    }
}

#[pg_extern]
fn verify(table: Option<pg_sys::Oid>) {
    // SAFETY: it only reads shared memory.
    let is_primary = !unsafe { pg_sys::RecoveryInProgress() };
    let lock = if is_primary { pg_sys::ShareLock } else { pg_sys::AccessShareLock };
    for_each_owned_table(required(table, "table"), lock, |table| {
        maintain::verify::verify(viewer(table), is_primary);
        // Kept, it would hold up this partition's writers while the next is read, or deadlock with them.
        // SAFETY: `for_each_owned_table` has taken this lock, and nothing was changed under it.
        unsafe { pg_sys::UnlockRelationOid(table.oid(), lock as _) };
    });
}
