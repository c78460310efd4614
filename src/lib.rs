//! The PostgreSQL side of pgcolumnar. `docs/architecture.md` describes how the parts fit.

mod am;
mod api;
mod budget;
mod compat;
mod copy;
mod crew;
mod errors;
mod executor;
mod files;
mod load;
mod planner;
mod replication;
mod storage;

use pgrx::pg_guard;

pgrx::pg_module_magic!();

#[global_allocator]
static ALLOCATOR: pgcolumnar_engine::RecyclingAllocator = pgcolumnar_engine::RecyclingAllocator::new();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    errors::shortage::reserve_memory();
    errors::shortage::skip_backtraces();
    am::hooks::install();
    api::options::define_settings();
    api::settings::define();
    planner::install_hooks();
    replication::register_if_preloaded();
    api::settings::reserve_prefix();
}
