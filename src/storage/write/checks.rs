//! What a table's indexes demand of a write.

use pgrx::{PgList, pg_sys};

use crate::storage::table::Table;

/// Whether another backend's constraint check may have to read our rows' values, not only wait for us.
pub fn has_index_reading_rows(table: Table) -> bool {
    // SAFETY: the relation is open, and its lock keeps its indexes in the catalog.
    unsafe {
        let indexes = PgList::<pg_sys::Oid>::from_pg(pg_sys::RelationGetIndexList(table.relation()));
        let reads_rows = indexes.iter_oid().any(|oid| {
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as _, oid.into());
            // DROP INDEX CONCURRENTLY may have finished with it.
            !tuple.is_null() && {
                let index = &*pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_index>();
                let has_expression = index.indkey.values.as_slice(index.indnatts as usize).contains(&0);
                let reads_rows = index.indisexclusion || (index.indisunique && has_expression);
                pg_sys::ReleaseSysCache(tuple);
                reads_rows
            }
        });
        pg_sys::list_free(indexes.into_pg());
        reads_rows
    }
}

#[derive(Clone, Copy)]
pub enum Action {
    Insert,
    Update,
    Delete,
}
