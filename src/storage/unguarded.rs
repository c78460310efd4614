//! PostgreSQL functions that run for every row and raise no error, called without pgrx's guard.
//!
//! The guard costs more than these functions do.

use pgrx::pg_sys;

unsafe extern "C-unwind" {
    pub safe fn GetCurrentTransactionIdIfAny() -> pg_sys::TransactionId;
    pub safe fn IsInParallelMode() -> bool;
    pub safe fn TransactionIdIsCurrentTransactionId(xid: pg_sys::TransactionId) -> bool;
}
