//! Parquet. The `parquet` crate reads and writes the metadata. Pages are decoded and encoded here, so that
//! dictionaries stay dictionaries, only wanted rows are decoded, and no size in a file is trusted.

mod bounds;
mod chunk;
mod codec;
mod decoder;
mod footer;
mod hybrid;
mod nested;
mod page;
mod part;
mod row_group;
mod schema;
mod thrift;
mod values;
pub mod write;

pub use footer::ParquetFile;
pub use row_group::RowGroup;
