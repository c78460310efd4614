//! A table in its relation file.
