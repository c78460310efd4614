//! The settings that steer planning and execution. `docs/reference.md` describes them.

use std::ffi::CStr;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

pub static ENABLE_CUSTOM_SCAN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_QUAL_PUSHDOWN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_BLOOM_FILTER: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_VECTORIZATION: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_COMPRESSED_EXECUTION: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_LATE_MATERIALIZATION: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_NATIVE_COPY: GucSetting<bool> = GucSetting::<bool>::new(true);

/// Above the cost of a look-up by key, and about that of a Seq Scan of a thousand rows.
pub static SCAN_SETUP_COST: GucSetting<f64> = GucSetting::<f64>::new(10.0);

/// Zero sizes the budget from the machine.
pub static MAX_THREADS: GucSetting<i32> = GucSetting::<i32>::new(0);
/// Zero sizes the budget from the machine.
pub static MAX_MEMORY_KB: GucSetting<i32> = GucSetting::<i32>::new(0);

pub const THREAD_LIMIT: i32 = 256;

pub fn define() {
    define_switch(
        c"pgcolumnar.enable_custom_scan",
        c"Enables the columnar scan and every native plan above it.",
        &ENABLE_CUSTOM_SCAN,
    );
    define_switch(
        c"pgcolumnar.enable_qual_pushdown",
        c"Enables filtering and skipping of chunk groups inside the columnar scan.",
        &ENABLE_QUAL_PUSHDOWN,
    );
    define_switch(
        c"pgcolumnar.enable_bloom_filter",
        c"Enables skipping of chunk groups by their bloom filters.",
        &ENABLE_BLOOM_FILTER,
    );
    define_switch(
        c"pgcolumnar.enable_vectorization",
        c"Enables native aggregation and sorting above the columnar scan.",
        &ENABLE_VECTORIZATION,
    );
    define_switch(
        c"pgcolumnar.enable_compressed_execution",
        c"Enables computing on encoded values and chunk metadata.",
        &ENABLE_COMPRESSED_EXECUTION,
    );
    define_switch(
        c"pgcolumnar.enable_late_materialization",
        c"Enables decoding a column only for the rows that need it.",
        &ENABLE_LATE_MATERIALIZATION,
    );
    define_switch(
        c"pgcolumnar.enable_native_copy",
        c"Enables parsing the input of COPY FROM on helper threads.",
        &ENABLE_NATIVE_COPY,
    );
    GucRegistry::define_float_guc(
        c"pgcolumnar.scan_setup_cost",
        c"Sets the planner's estimate of the cost of starting a columnar scan.",
        c"",
        &SCAN_SETUP_COST,
        0.0,
        f64::MAX,
        GucContext::Userset,
        GucFlags::EXPLAIN,
    );
    GucRegistry::define_int_guc(
        c"pgcolumnar.max_threads",
        c"Sets the number of threads that all sessions share.",
        c"Zero means one for each processor.",
        &MAX_THREADS,
        0,
        THREAD_LIMIT,
        GucContext::Suset,
        GucFlags::EXPLAIN,
    );
    GucRegistry::define_int_guc(
        c"pgcolumnar.max_memory",
        c"Sets the memory for grouping and joins that all sessions share.",
        c"Zero means a quarter of the machine's memory.",
        &MAX_MEMORY_KB,
        0,
        i32::MAX,
        GucContext::Suset,
        GucFlags::UNIT_KB | GucFlags::EXPLAIN,
    );
}

fn define_switch(name: &'static CStr, description: &'static CStr, setting: &'static GucSetting<bool>) {
    GucRegistry::define_bool_guc(name, description, c"", setting, GucContext::Userset, GucFlags::EXPLAIN);
}

/// Makes a misspelt `pgcolumnar.*` setting an error. Call it after every setting is defined.
pub fn reserve_prefix() {
    crate::compat::settings::reserve_prefix(c"pgcolumnar");
}
