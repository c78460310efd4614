//! PGCN v1 as bytes. `docs/format.md` is the specification.
