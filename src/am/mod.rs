//! The table access method: the callbacks through which PostgreSQL uses a columnar table.
