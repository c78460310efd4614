//! `pgcolumnar.options`, the one table that the extension keeps.
//!
//! No hook is sure to see a table dropped, so its row stays until the next write here. A row also names
//! the table's row type, which keeps a later table with the same OID from inheriting it.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use pgrx::{FromDatum, IntoDatum, PgSqlErrorCode, pg_sys};

use crate::compat::storage::attributes;
use crate::errors::fail;

const COLUMN_COUNT: usize = 7;
const COLUMN_TYPES: [pg_sys::Oid; COLUMN_COUNT] = {
    use pg_sys::{INT4OID, NAMEARRAYOID, REGCLASSOID, REGTYPEOID, TEXTOID};
    [REGCLASSOID, REGTYPEOID, TEXTOID, INT4OID, INT4OID, INT4OID, NAMEARRAYOID]
};

#[derive(Default, PartialEq)]
pub struct StoredOptions {
    pub compression: Option<String>,
    pub compression_level: Option<i32>,
    pub stripe_row_limit: Option<i32>,
    pub chunk_group_row_limit: Option<i32>,
    pub sort_by: Option<Vec<CString>>,
}

impl StoredOptions {
    /// Takes from `fallback` each option that is not set here.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            compression: self.compression.or(fallback.compression),
            compression_level: self.compression_level.or(fallback.compression_level),
            stripe_row_limit: self.stripe_row_limit.or(fallback.stripe_row_limit),
            chunk_group_row_limit: self.chunk_group_row_limit.or(fallback.chunk_group_row_limit),
            sort_by: self.sort_by.or(fallback.sort_by),
        }
    }
}

struct Row {
    tid: pg_sys::ItemPointerData,
    values: [pg_sys::Datum; COLUMN_COUNT],
    nulls: [bool; COLUMN_COUNT],
}

impl Row {
    fn table(&self) -> pg_sys::Oid {
        (self.values[0].value() as u32).into()
    }

    fn is_orphan(&self) -> bool {
        // SAFETY: an unknown table gives no type.
        unsafe { pg_sys::get_rel_type_id(self.table()) }.to_u32() != self.values[1].value() as u32
    }
}

/// Visits the row of `table`, or every row. Returns the catalog, still open.
fn scan(
    table: Option<pg_sys::Oid>,
    lock: u32,
    mut visit: impl FnMut(pg_sys::Relation, Row),
) -> pg_sys::Relation {
    // SAFETY: the extension's script made both relations, and the columns are checked before deforming.
    unsafe {
        let schema = pg_sys::get_namespace_oid(c"pgcolumnar".as_ptr(), false);
        let [catalog, index] =
            [c"options", c"options_pkey"].map(|name| pg_sys::get_relname_relid(name.as_ptr(), schema));
        let catalog = pg_sys::table_open(catalog, lock as _);
        if !attributes((*catalog).rd_att).iter().map(|attribute| attribute.atttypid).eq(COLUMN_TYPES) {
            let message = "the columns of table \"pgcolumnar.options\" have been altered";
            fail(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message);
        }
        let mut key = pg_sys::ScanKeyData::default();
        let wanted = table.unwrap_or_default().into();
        pg_sys::ScanKeyInit(&mut key, 1, pg_sys::BTEqualStrategyNumber as _, pg_sys::F_OIDEQ.into(), wanted);
        let scan = pg_sys::systable_beginscan(
            catalog,
            index,
            table.is_some(),
            null_mut(),
            table.is_some().into(),
            &mut key,
        );
        while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
            let mut row =
                Row { tid: tuple.t_self, values: [0usize.into(); COLUMN_COUNT], nulls: [true; COLUMN_COUNT] };
            pg_sys::heap_deform_tuple(
                tuple,
                (*catalog).rd_att,
                row.values.as_mut_ptr(),
                row.nulls.as_mut_ptr(),
            );
            visit(catalog, row);
        }
        pg_sys::systable_endscan(scan);
        catalog
    }
}

pub fn read(table: pg_sys::Oid) -> StoredOptions {
    let mut options = StoredOptions::default();
    // SAFETY: each column is read as the type that the script gave it.
    unsafe {
        let catalog = scan(Some(table), pg_sys::AccessShareLock, |_, row| {
            let integer = |column: usize| i32::from_datum(row.values[column], row.nulls[column]);
            if !row.is_orphan() {
                options = StoredOptions {
                    compression: String::from_datum(row.values[2], row.nulls[2]),
                    compression_level: integer(3),
                    stripe_row_limit: integer(4),
                    chunk_group_row_limit: integer(5),
                    sort_by: (!row.nulls[6]).then(|| names(row.values[6])),
                };
            }
        });
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as _);
    }
    options
}

/// The caller's lock on the table keeps others from writing its row.
pub fn write(table: pg_sys::Oid, options: &StoredOptions) {
    // SAFETY: each column is given the type that the script gave it.
    unsafe {
        let catalog = scan(None, pg_sys::RowExclusiveLock, |catalog, mut row| {
            // The lock on an orphan's former table keeps two writers from deleting its row at once.
            let may_sweep = || {
                row.is_orphan()
                    && pg_sys::ConditionalLockRelationOid(row.table(), pg_sys::ShareUpdateExclusiveLock as _)
            };
            if row.table() == table || (may_sweep() && is_current(catalog, row.tid)) {
                pg_sys::CatalogTupleDelete(catalog, &raw mut row.tid);
            }
        });
        if *options != StoredOptions::default() {
            let datums = [
                Some(table.into()),
                Some(pg_sys::get_rel_type_id(table).into()),
                options.compression.as_deref().into_datum(),
                options.compression_level.into_datum(),
                options.stripe_row_limit.into_datum(),
                options.chunk_group_row_limit.into_datum(),
                options.sort_by.as_deref().map(name_array),
            ];
            let (mut values, mut nulls) =
                (datums.map(|datum| datum.unwrap_or(0usize.into())), datums.map(|datum| datum.is_none()));
            pg_sys::CatalogTupleInsert(
                catalog,
                pg_sys::heap_form_tuple((*catalog).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr()),
            );
        }
        pg_sys::table_close(catalog, pg_sys::NoLock as _);
        pg_sys::CommandCounterIncrement();
    }
}

/// # Safety
/// The catalog is open, and has had a row at `tid`.
unsafe fn is_current(catalog: pg_sys::Relation, mut tid: pg_sys::ItemPointerData) -> bool {
    // SAFETY: by the caller's promise.
    unsafe {
        pg_sys::table_index_fetch_tuple_check(
            catalog,
            &mut tid,
            &raw mut pg_sys::SnapshotSelfData,
            null_mut(),
        )
    }
}

/// # Safety
/// `array` is a `name[]`. A NULL in it becomes an empty name.
pub unsafe fn names(array: pg_sys::Datum) -> Vec<CString> {
    let (mut elements, mut nulls, mut count) = (null_mut(), null_mut(), 0);
    // SAFETY: by the caller's promise; both arrays come back with `count` entries.
    unsafe {
        let array = pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast();
        pg_sys::deconstruct_array(
            array,
            pg_sys::NAMEOID,
            pg_sys::NAMEDATALEN as _,
            false,
            b'c' as _,
            &mut elements,
            &mut nulls,
            &mut count,
        );
        let name = |index| {
            if *nulls.add(index) { c"" } else { CStr::from_ptr((*elements.add(index)).cast_mut_ptr()) }
        };
        (0..count as usize).map(|index| name(index).to_owned()).collect()
    }
}

fn name_array(names: &[CString]) -> pg_sys::Datum {
    // SAFETY: each element is a whole `NameData`, which the array copies.
    unsafe {
        let mut names: Vec<_> = names
            .iter()
            .map(|name| {
                let mut data = pg_sys::NameData::default();
                pg_sys::namestrcpy(&mut data, name.as_ptr());
                data
            })
            .collect();
        let mut elements: Vec<_> = names.iter_mut().map(|name| std::ptr::from_mut(name).into()).collect();
        pg_sys::construct_array(
            elements.as_mut_ptr(),
            elements.len() as i32,
            pg_sys::NAMEOID,
            pg_sys::NAMEDATALEN as _,
            false,
            b'c' as _,
        )
        .into()
    }
}
