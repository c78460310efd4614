//! What the translation of expressions needs, across PostgreSQL majors.

use std::ffi::c_void;

use pgrx::pg_sys::{self, Oid};

/// Functions whose OIDs never change, although the names of their macros did in PostgreSQL 14.
pub mod builtin {
    pub const LOWER: u32 = 870;
    pub const UPPER: u32 = 871;
    pub const TIMESTAMPTZ_OF_DATE: u32 = 1174;
    pub const DATE_OF_TIMESTAMPTZ: u32 = 1178;
    pub const TIMESTAMP_OF_DATE: u32 = 2024;
    pub const DATE_OF_TIMESTAMP: u32 = 2029;
}

/// Whether the current user may call the function.
pub fn may_execute(function: Oid) -> bool {
    let mode = pg_sys::ACL_EXECUTE as _;
    // SAFETY: catalog look-ups on the backend thread.
    let result = unsafe {
        #[cfg(not(pg_since = "16"))]
        let result = pg_sys::pg_proc_aclcheck(function, pg_sys::GetUserId(), mode);
        #[cfg(pg_since = "16")]
        let result =
            pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, pg_sys::GetUserId(), mode);
        result
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// Whether `split_part` counts negative fields from the end rather than refusing them.
pub const SPLIT_PART_COUNTS_BACKWARDS: bool = cfg!(pg_since = "14");

/// Whether the sample variance of a single `numeric` NaN is NaN rather than NULL.
pub const VARIANCE_KEEPS_LONE_NAN: bool = cfg!(not(pg_since = "14"));

/// Whether `corr` and its kin keep just a count and five sums. From 19 on they also watch for constant inputs.
pub const REGRESSION_KEEPS_PLAIN_SUMS: bool = cfg!(not(pg_since = "19"));

/// Whether a whole power of a `numeric` gets 16 significant digits rather than 16 decimals.
pub const POWER_SCALE_FOLLOWS_SIZE: bool = cfg!(pg_since = "16");

pub type Mutator = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> *mut pg_sys::Node;

/// A copy of `node` whose children are what `mutator` makes of them.
///
/// # Safety
/// `node` must be an expression, and `context` what `mutator` expects.
pub unsafe fn mutate_children(
    node: *mut pg_sys::Node,
    mutator: Mutator,
    context: *mut c_void,
) -> *mut pg_sys::Node {
    // SAFETY: as the caller promises. Older headers declare the callback without its parameters.
    unsafe {
        cfg_select! {
            pg_since = "16" => pg_sys::expression_tree_mutator_impl(node, Some(mutator), context),
            _ => {
                type Untyped = unsafe extern "C-unwind" fn() -> *mut pg_sys::Node;
                pg_sys::expression_tree_mutator(node, Some(std::mem::transmute::<Mutator, Untyped>(mutator)), context)
            }
        }
    }
}

/// The library that orders a collation's strings. Its handles last as long as the backend.
pub enum SortLibrary {
    None,
    /// A `locale_t`, or null for the process's own locale.
    Libc(*mut c_void),
    /// A `UCollator`.
    Icu(*mut c_void),
}

/// `collation` must be valid.
pub fn sort_library(collation: Oid) -> SortLibrary {
    // SAFETY: PostgreSQL returns a locale that it keeps, or null. Its union starts with the `locale_t`, or
    // with ICU's name and collator; the fields are read by position since a build may lack either library.
    unsafe {
        #[cfg(not(pg_since = "18"))]
        if pg_sys::lc_collate_is_c(collation) {
            return SortLibrary::None;
        }
        let locale = pg_sys::pg_newlocale_from_collation(collation);
        if locale.is_null() {
            return SortLibrary::Libc(std::ptr::null_mut());
        }
        #[cfg(pg_since = "18")]
        if (*locale).collate_is_c {
            return SortLibrary::None;
        }
        let (handles, provider) = cfg_select! {
            pg_since = "19" => ((&raw const (*locale).__bindgen_anon_1).cast::<*mut c_void>(), provider_of(collation)),
            _ => ((&raw const (*locale).info).cast::<*mut c_void>(), (*locale).provider),
        };
        if provider as u8 == b'i' { SortLibrary::Icu(*handles.add(1)) } else { SortLibrary::Libc(*handles) }
    }
}

/// From 19 on, only the catalogs say which library a locale is of.
#[cfg(pg_since = "19")]
fn provider_of(collation: Oid) -> std::ffi::c_char {
    use pg_sys::SysCacheIdentifier::{COLLOID, DATABASEOID};
    // SAFETY: the database exists, and so does a collation whose locale has just been made.
    unsafe {
        let (cache, key, column) = if collation == pg_sys::DEFAULT_COLLATION_OID {
            (DATABASEOID, pg_sys::MyDatabaseId, pg_sys::Anum_pg_database_datlocprovider)
        } else {
            (COLLOID, collation, pg_sys::Anum_pg_collation_collprovider)
        };
        let row = pg_sys::SearchSysCache1(cache, key.into());
        assert!(!row.is_null(), "a collation in use is in the catalogs");
        let provider = pg_sys::SysCacheGetAttrNotNull(cache, row, column as _);
        pg_sys::ReleaseSysCache(row);
        provider.value() as _
    }
}

pub fn empty_expression_state() -> pg_sys::ExprState {
    let tag = pg_sys::NodeTag::T_ExprState;
    cfg_select! {
        pg_since = "15" => pg_sys::ExprState { type_: tag, ..Default::default() },
        _ => pg_sys::ExprState { tag, ..Default::default() },
    }
}
