//! Logical decoding across PostgreSQL majors.

use pgrx::pg_sys;

use super::storage::FileLocator;

/// Tablespace, database and file number.
///
/// # Safety
/// `relation` is open.
pub unsafe fn file_of(relation: pg_sys::Relation) -> [u32; 3] {
    // SAFETY: in every major, a locator is those three numbers.
    unsafe {
        std::mem::transmute::<FileLocator, [u32; 3]>(cfg_select! {
            not(pg_since = "16") => (*relation).rd_node,
            _ => (*relation).rd_locator,
        })
    }
}

pub const PUBLISHING_HINT: &str = if cfg!(pg_since = "15") {
    "Add pgcolumnar to shared_preload_libraries on this server and on its standbys."
} else {
    "Publishing a columnar table needs PostgreSQL 15 or later."
};

/// Registers our resource manager, and returns whether this major can have one. Call it while preloading.
pub fn register_manager() -> bool {
    #[cfg(pg_since = "15")]
    super::decoding::register();
    cfg!(pg_since = "15")
}

/// PostgreSQL's `XLogLogicalInfoActive`. From 19 on, a logical slot turns it on under `wal_level = replica`.
#[inline]
pub fn is_wal_decodable() -> bool {
    // SAFETY: only this thread touches the variables.
    unsafe {
        #[cfg(pg_since = "19")]
        if pg_sys::XLogLogicalInfo {
            return true;
        }
        pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32
    }
}

/// # Safety
/// `relation` is open.
pub unsafe fn published_actions(relation: pg_sys::Relation) -> pg_sys::PublicationActions {
    // SAFETY: by the caller's promise. Before 15 the result is a copy for us to free.
    unsafe {
        cfg_select! {
            pg_since = "15" => {
                let mut description = pg_sys::PublicationDesc::default();
                pg_sys::RelationBuildPublicationDesc(relation, &mut description);
                description.pubactions
            }
            _ => *pgrx::PgBox::<_, pgrx::AllocatedByRust>::from_rust(pg_sys::GetRelationPublicationActions(relation)),
        }
    }
}
