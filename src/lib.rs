//! The PostgreSQL side of pgcolumnar. `docs/architecture.md` describes how the parts fit.

mod am;
mod api;
mod budget;
mod compat;
mod copy;
mod crew;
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
    skip_backtraces_of_errors();
    am::hooks::install();
    api::options::define_settings();
    api::settings::define();
    planner::install_hooks();
    replication::register_if_preloaded();
    api::settings::reserve_prefix();
}

/// pgrx unwinds with a panic for every SQL error. Under `RUST_BACKTRACE` it would resolve a backtrace for each,
/// which is slow, and takes megabytes that an "out of memory" error does not have.
fn skip_backtraces_of_errors() {
    let capture = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str().is_some() {
            capture(panic);
        }
    }));
}
