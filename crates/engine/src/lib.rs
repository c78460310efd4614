//! Vectorized query execution. Nothing here knows PostgreSQL, so any of it may run on a helper thread.
