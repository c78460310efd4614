//! Writes Parquet. Each column chunk is encoded by itself, on any thread, and then appended to the file.

mod chunk;
mod dictionary;
mod levels;
mod schema;

use std::io::Write;
use std::sync::Arc;

use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

pub use self::chunk::{EncodedChunk, encode};
pub use self::schema::schema_of;
use crate::error::Result;

pub struct Writer<W: Write>(SerializedFileWriter<W>);

impl<W: Write + Send> Writer<W> {
    pub fn new(sink: W, schema: &SchemaDescriptor) -> Result<Self> {
        let program = concat!("pgcolumnar version ", env!("CARGO_PKG_VERSION"));
        let properties = WriterProperties::builder().set_created_by(program.to_owned()).build();
        Ok(Self(SerializedFileWriter::new(sink, schema.root_schema_ptr(), Arc::new(properties))?))
    }

    pub fn write(&mut self, chunks: impl Iterator<Item = EncodedChunk>) -> Result<()> {
        let mut group = self.0.next_row_group()?;
        for EncodedChunk { bytes, description } in chunks {
            group.append_column(&bytes, description)?;
        }
        group.close()?;
        Ok(self.0.flush()?)
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.0.into_inner()?.flush()?)
    }
}
