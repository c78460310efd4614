//! The PostgreSQL side of pgcolumnar. `docs/architecture.md` describes how the parts fit.

mod am;
mod api;
mod compat;
mod executor;
mod planner;
mod storage;

use pgrx::pg_guard;

pgrx::pg_module_magic!();

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {}
