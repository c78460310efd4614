//! The custom scan node: feeds pages to the engine and hands its rows to PostgreSQL.
