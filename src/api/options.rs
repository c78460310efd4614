//! How a table is stored: by its own options, else by those of the nearest partitioned table above it that has
//! them, else by the settings of the same names.

use std::ffi::{CStr, CString};
use std::ops::RangeInclusive;

use pgcolumnar_format::{Codec, EncodeOptions};
use pgrx::{
    GucContext, GucFlags, GucRegistry, GucSetting, PgSqlErrorCode, PostgresGucEnum, pg_extern, pg_sys,
};

use super::catalog::{self, StoredOptions};
use super::relation;
use crate::am::sort::sort_key;
use crate::errors::{fail, fail_with_hint};
use crate::storage::stripe::ROW_COUNT_LIMIT;
use crate::storage::table::Table;

#[derive(Clone, Copy, PostgresGucEnum)]
enum Compression {
    #[name = c"none"]
    None,
    #[name = c"lz4"]
    Lz4,
    #[name = c"zstd"]
    Zstd,
    #[name = c"pglz"]
    Pglz,
}

/// In the order of `Compression`.
const CODECS: [(&str, Codec); 4] =
    [("none", Codec::None), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd), ("pglz", Codec::Pglz)];

struct IntegerOption {
    setting_name: &'static CStr,
    description: &'static CStr,
    range: RangeInclusive<i32>,
    setting: GucSetting<i32>,
}

static COMPRESSION: GucSetting<Compression> = GucSetting::<Compression>::new(Compression::Zstd);
static COMPRESSION_LEVEL: IntegerOption = IntegerOption {
    setting_name: c"pgcolumnar.compression_level",
    description: c"Sets the level of zstd for tables without their own.",
    range: 1..=22,
    setting: GucSetting::<i32>::new(3),
};
static STRIPE_ROW_LIMIT: IntegerOption = IntegerOption {
    setting_name: c"pgcolumnar.stripe_row_limit",
    description: c"Sets the most rows in a stripe for tables without their own limit.",
    range: 1000..=ROW_COUNT_LIMIT as i32,
    setting: GucSetting::<i32>::new(128 << 10),
};
static CHUNK_GROUP_ROW_LIMIT: IntegerOption = IntegerOption {
    setting_name: c"pgcolumnar.chunk_group_row_limit",
    description: c"Sets the most rows in a chunk group for tables without their own limit.",
    range: 1000..=ROW_COUNT_LIMIT as i32,
    setting: GucSetting::<i32>::new(8 << 10),
};
static COLUMN_CACHE_KB: GucSetting<i32> = GucSetting::<i32>::new(64 << 10);

pub fn define_settings() {
    GucRegistry::define_enum_guc(
        c"pgcolumnar.compression",
        c"Sets the block codec for tables without their own.",
        c"",
        &COMPRESSION,
        GucContext::Userset,
        GucFlags::empty(),
    );
    for option in [&COMPRESSION_LEVEL, &STRIPE_ROW_LIMIT, &CHUNK_GROUP_ROW_LIMIT] {
        let (lowest, highest) = option.range.clone().into_inner();
        GucRegistry::define_int_guc(
            option.setting_name,
            option.description,
            c"",
            &option.setting,
            lowest,
            highest,
            GucContext::Userset,
            GucFlags::empty(),
        );
    }
    GucRegistry::define_int_guc(
        c"pgcolumnar.column_cache_size",
        c"Sets the memory in which a session keeps decoded blocks for fetching single rows.",
        c"",
        &COLUMN_CACHE_KB,
        0,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_KB,
    );
}

pub fn column_cache_bytes() -> usize {
    COLUMN_CACHE_KB.get() as usize * 1024
}

impl IntegerOption {
    fn checked(&self, value: i32) -> i32 {
        if !self.range.contains(&value) {
            let name = self.setting_name.to_string_lossy();
            fail_with_hint(
                PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
                format!(
                    "value {value} out of bounds for option \"{}\"",
                    name.trim_start_matches("pgcolumnar.")
                ),
                format!("Valid values are between {} and {}.", self.range.start(), self.range.end()),
            );
        }
        value
    }

    fn or_setting(&self, value: Option<i32>) -> i32 {
        value.map_or_else(|| self.setting.get(), |value| self.checked(value))
    }
}

fn codec(name: &str) -> (&'static str, Codec) {
    CODECS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
        fail_with_hint(
            PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE,
            format!("invalid value for option \"compression\": \"{name}\""),
            "Valid values are \"none\", \"lz4\", \"zstd\" and \"pglz\".",
        )
    })
}

#[derive(Clone)]
pub struct Options {
    pub encode: EncodeOptions,
    pub stripe_row_limit: usize,
    pub sort_by: Vec<CString>,
}

impl Options {
    pub fn of(table: Table) -> Self {
        // A rewrite fills a transient table on behalf of the real one.
        let real_table = Some(table.class().relrewrite).filter(|&oid| oid != pg_sys::InvalidOid);
        let stored = relation::with_ancestors(real_table.unwrap_or(table.oid()))
            .into_iter()
            .map(catalog::read)
            .fold(StoredOptions::default(), StoredOptions::or);
        Self {
            encode: EncodeOptions {
                codec: stored.compression.map_or(CODECS[COMPRESSION.get() as usize], |name| codec(&name)).1,
                level: COMPRESSION_LEVEL.or_setting(stored.compression_level),
                group_row_count: CHUNK_GROUP_ROW_LIMIT.or_setting(stored.chunk_group_row_limit) as usize,
            },
            stripe_row_limit: STRIPE_ROW_LIMIT.or_setting(stored.stripe_row_limit) as usize,
            sort_by: stored.sort_by.unwrap_or_default(),
        }
    }
}

/// Replaces the options that a columnar or partitioned table has of its own.
fn change_options(
    table: Option<pg_sys::Oid>,
    change: impl FnOnce(pg_sys::Oid, StoredOptions) -> StoredOptions,
) {
    let (oid, lock) = (relation::required(table, "table"), pg_sys::ShareUpdateExclusiveLock);
    if relation::is_partitioned(oid) {
        relation::lock_owned(oid, lock);
    } else {
        relation::with_owned_table(oid, lock, |_| ());
    }
    catalog::write(oid, &change(oid, catalog::read(oid)));
}

fn check_sort_columns(table: pg_sys::Oid, names: &[CString]) {
    for (index, name) in names.iter().enumerate() {
        let column = name.to_string_lossy();
        if sort_key(table, name).is_none() {
            let message =
                format!("column \"{column}\" of relation \"{}\" does not exist", relation::name(table));
            fail(PgSqlErrorCode::ERRCODE_UNDEFINED_COLUMN, message);
        }
        if names[..index].contains(name) {
            fail(
                PgSqlErrorCode::ERRCODE_DUPLICATE_COLUMN,
                format!("column \"{column}\" specified more than once"),
            );
        }
    }
}

#[pg_extern]
fn set_options(
    table: Option<pg_sys::Oid>,
    compression: Option<String>,
    compression_level: Option<i32>,
    stripe_row_limit: Option<i32>,
    chunk_group_row_limit: Option<i32>,
    sort_by: Option<pgrx::AnyArray>,
) {
    relation::prevent_if_read_only(c"pgcolumnar.set_options()");
    change_options(table, |oid, old| {
        // SAFETY: the function is declared to take an array of names.
        let sort_by = sort_by.map(|names| unsafe { catalog::names(names.datum()) });
        check_sort_columns(oid, sort_by.as_deref().unwrap_or_default());
        let given = StoredOptions {
            compression: compression.map(|name| codec(&name).0.to_owned()),
            compression_level: compression_level.map(|level| COMPRESSION_LEVEL.checked(level)),
            stripe_row_limit: stripe_row_limit.map(|limit| STRIPE_ROW_LIMIT.checked(limit)),
            chunk_group_row_limit: chunk_group_row_limit.map(|limit| CHUNK_GROUP_ROW_LIMIT.checked(limit)),
            sort_by,
        };
        given.or(old)
    });
}

#[pg_extern]
fn reset_options(
    table: Option<pg_sys::Oid>,
    compression: Option<bool>,
    compression_level: Option<bool>,
    stripe_row_limit: Option<bool>,
    chunk_group_row_limit: Option<bool>,
    sort_by: Option<bool>,
) {
    relation::prevent_if_read_only(c"pgcolumnar.reset_options()");
    let is_any_named = [compression, compression_level, stripe_row_limit, chunk_group_row_limit, sort_by]
        .iter()
        .any(Option::is_some);
    let keeps = |resets: Option<bool>| is_any_named && resets != Some(true);
    change_options(table, |_, old| StoredOptions {
        compression: old.compression.filter(|_| keeps(compression)),
        compression_level: old.compression_level.filter(|_| keeps(compression_level)),
        stripe_row_limit: old.stripe_row_limit.filter(|_| keeps(stripe_row_limit)),
        chunk_group_row_limit: old.chunk_group_row_limit.filter(|_| keeps(chunk_group_row_limit)),
        sort_by: old.sort_by.filter(|_| keeps(sort_by)),
    });
}
