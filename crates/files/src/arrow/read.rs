//! Walks the messages of an Arrow file or stream. The library decodes each one, once its sizes are vetted.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{Endianness, MessageHeader, reader, root_as_footer_with_opts, root_as_message_with_opts};
use arrow_schema::{Schema, SchemaRef};
use flatbuffers::VerifierOptions;
use pgcolumnar_format::memory;

use super::gather::gather;
use super::types::shape_of;
use crate::binding::{Batch, Binding, MOST_BATCH_BYTES, Part, batch_rows, repeated};
use crate::error::{Error, ErrorKind, Result, ensure, parse};
use crate::types::Field;

const MAGIC: &[u8; 6] = b"ARROW1";
const MOST_METADATA_BYTES: u64 = 64 << 20;
/// A record batch has to be in memory whole, and so have all dictionaries.
const MOST_BODY_BYTES: u64 = 2 << 30;
const MOST_ROW_BYTES: usize = 1 << 30;

pub struct ArrowFile {
    source: Arc<Source>,
    fields: Vec<Field>,
    messages: Messages,
    dictionaries: Arc<HashMap<i64, ArrayRef>>,
}

struct Source {
    path: PathBuf,
    file: File,
    size: u64,
    schema: SchemaRef,
}

enum Messages {
    /// The offsets that a file's footer lists, dictionaries first.
    Listed(std::vec::IntoIter<u64>),
    /// The offset of a stream's next one.
    From(u64),
}

struct Message {
    metadata: Vec<u8>,
    body: std::ops::Range<u64>,
}

/// Parts of a flatbuffer can be shared, so a small one could unfold into a huge schema.
fn limits(bytes: &[u8]) -> VerifierOptions {
    VerifierOptions { max_apparent_size: 4 * bytes.len() + (1 << 20), ..VerifierOptions::default() }
}

fn parse_message(bytes: &[u8]) -> Result<arrow_ipc::Message<'_>> {
    parse("message", || root_as_message_with_opts(&limits(bytes), bytes))
}

pub fn parse_schema(message: &[u8]) -> Result<Schema> {
    let schema = parse_message(message)?.header_as_schema();
    convert_schema(schema)
}

fn convert_schema(schema: Option<arrow_ipc::Schema<'_>>) -> Result<Schema> {
    let schema = schema.ok_or_else(|| Error::damaged("schema"))?;
    if schema.endianness() != Endianness::Little {
        return Err(Error::unsupported("big-endian data"));
    }
    parse("schema", || try_fb_to_schema(schema))
}

impl ArrowFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path).map_err(|error| error.reading(path))
    }

    fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let mut source = Source {
            path: path.to_owned(),
            size: file.metadata()?.len(),
            file,
            schema: Schema::empty().into(),
        };
        let foreign =
            |_| Error::new(ErrorKind::Damaged, "it is not an Arrow file or stream, or its end is missing");
        let (schema, messages) = if source.read(0, 6).map_err(foreign)? == MAGIC {
            let tail = source.read(source.size.saturating_sub(10), 10).map_err(foreign)?;
            let ([size, ..], true) = (tail.as_chunks().0, tail.ends_with(MAGIC)) else {
                return Err(foreign(Error::damaged("footer")));
            };
            let size = u64::from(u32::from_le_bytes(*size));
            ensure(size <= MOST_METADATA_BYTES.min(source.size - 10), "footer")?;
            let bytes = source.read(source.size - 10 - size, size)?;
            let footer = parse("footer", || root_as_footer_with_opts(&limits(&bytes), &bytes))?;
            let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
            let offsets: Vec<u64> = blocks.map(|block| block.offset() as u64).collect();
            (convert_schema(footer.schema())?, Messages::Listed(offsets.into_iter()))
        } else {
            let first = source
                .message(0)
                .and_then(|message| message.ok_or_else(|| Error::damaged("schema")))
                .map_err(foreign)?;
            (parse_schema(&first.metadata)?, Messages::From(first.body.end))
        };
        let field = |field: &Arc<arrow_schema::Field>| Field {
            name: field.name().clone(),
            shape: shape_of(field),
            is_nullable: field.is_nullable(),
        };
        let fields = schema.fields().iter().map(field).collect();
        source.schema = schema.into();
        Ok(Self { source: source.into(), fields, messages, dictionaries: Arc::default() })
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The next record batch.
    pub fn next_part(&mut self, bindings: &Arc<[Binding]>) -> Result<Option<Box<dyn Part>>> {
        let message = self.next_batch_message().map_err(|error| error.reading(&self.source.path))?;
        Ok(message.map(|message| {
            Box::new(RecordPart {
                source: self.source.clone(),
                bindings: bindings.clone(),
                undecoded: Some((message, self.dictionaries.clone())),
                arrays: Vec::new(),
                rows: 0..0,
                batch_rows: batch_rows(bindings.iter().map(Binding::least_row_bytes).sum()),
            }) as Box<dyn Part>
        }))
    }

    fn next_batch_message(&mut self) -> Result<Option<Message>> {
        loop {
            let message = match &mut self.messages {
                Messages::Listed(offsets) => {
                    let Some(offset) = offsets.next() else { return Ok(None) };
                    self.source.message(offset)?.ok_or_else(|| Error::damaged("footer"))?
                }
                Messages::From(offset) => {
                    let Some(message) = self.source.message(*offset)? else { return Ok(None) };
                    *offset = message.body.end;
                    message
                }
            };
            let header = parse_message(&message.metadata)?;
            let Some(dictionary) = header.header_as_dictionary_batch() else {
                return ensure(header.header_type() == MessageHeader::RecordBatch, "message")
                    .map(|()| Some(message));
            };
            let held: usize = self.dictionaries.values().map(|values| values.get_buffer_memory_size()).sum();
            let batch = dictionary.data().ok_or_else(|| Error::damaged("dictionary"))?;
            let body = self.source.body(&message, batch, held as u64)?;
            let (schema, known) = (&self.source.schema, Arc::make_mut(&mut self.dictionaries));
            parse("dictionary", || {
                reader::read_dictionary(&body, dictionary, schema, known, &header.version())
            })?;
        }
    }
}

impl Source {
    fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        ensure(
            offset.checked_add(size).is_some_and(|end| end <= self.size),
            "message: it ends after the file",
        )?;
        let mut bytes = memory::filled(0, size as usize)?;
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// `None` at the end of a stream.
    fn message(&self, mut offset: u64) -> Result<Option<Message>> {
        if offset == self.size {
            return Ok(None);
        }
        let mut number = || {
            let bytes = self.read(offset, 4)?;
            offset += 4;
            Ok::<_, Error>(u32::from_le_bytes(bytes.as_chunks().0[0]))
        };
        // Old streams have no marker before the size.
        let size = u64::from(match number()? {
            u32::MAX => number()?,
            size => size,
        });
        if size == 0 {
            return Ok(None);
        }
        ensure(size <= MOST_METADATA_BYTES, "message")?;
        let metadata = self.read(offset, size)?;
        let body_size = parse_message(&metadata)?.bodyLength() as u64;
        ensure(body_size <= self.size - (offset + size), "message: it ends after the file")?;
        Ok(Some(Message { metadata, body: offset + size..offset + size + body_size }))
    }

    /// Reads a body, if there is room for it and for all that it claims to hold, beside `held_bytes`.
    fn body(&self, message: &Message, batch: arrow_ipc::RecordBatch<'_>, held_bytes: u64) -> Result<Buffer> {
        let check = |size: u64| match size.saturating_add(held_bytes) {
            ..=MOST_BODY_BYTES => Ok(()),
            _ => Err(Error::too_large("a record batch of more than 2 GB")),
        };
        let size = message.body.end - message.body.start;
        check(size)?;
        let (body, mut plain_size) = (self.read(message.body.start, size)?, 0_u64);
        for buffer in batch.buffers().into_iter().flatten() {
            let bytes =
                body.get(buffer.offset() as usize..).and_then(|rest| rest.get(..buffer.length() as usize));
            let bytes = bytes.ok_or_else(|| Error::damaged("record batch"))?;
            let claimed = bytes
                .first_chunk()
                .filter(|_| batch.compression().is_some())
                .map(|&size| i64::from_le_bytes(size));
            plain_size = plain_size
                .saturating_add(claimed.map_or(0, |size| size.max(0) as u64).max(bytes.len() as u64));
        }
        check(plain_size)?;
        // A growing buffer doubles, and dictionaries are extended by copying.
        memory::check_headroom((2 * plain_size + held_bytes) as usize)?;
        Ok(Buffer::from_vec(body))
    }
}

struct RecordPart {
    source: Arc<Source>,
    bindings: Arc<[Binding]>,
    undecoded: Option<(Message, Arc<HashMap<i64, ArrayRef>>)>,
    /// For each of the file's fields that is bound: its index, and its values.
    arrays: Vec<(usize, ArrayData)>,
    /// Those that remain.
    rows: std::ops::Range<usize>,
    batch_rows: usize,
}

impl RecordPart {
    fn decode(&mut self, message: &Message, dictionaries: &HashMap<i64, ArrayRef>) -> Result<()> {
        let header = parse_message(&message.metadata)?;
        let batch = header.header_as_record_batch().ok_or_else(|| Error::damaged("message"))?;
        let body = self.source.body(message, batch, 0)?;
        let mut fields: Vec<usize> =
            self.bindings.iter().filter_map(|binding| Some(binding.as_field()?.index)).collect();
        fields.sort_unstable();
        fields.dedup();
        let schema = self.source.schema.clone();
        let decoded = parse("record batch", || {
            reader::read_record_batch(&body, batch, schema, dictionaries, Some(&fields), &header.version())
        })?;
        self.rows = 0..decoded.num_rows();
        self.arrays = fields.into_iter().zip(decoded.columns().iter().map(|array| array.to_data())).collect();
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Batch>> {
        if let Some((message, dictionaries)) = self.undecoded.take() {
            self.decode(&message, &dictionaries)?;
        }
        while !self.rows.is_empty() {
            let rows = self.rows.start..self.rows.end.min(self.rows.start + self.batch_rows);
            let most_bytes = if rows.len() == 1 { MOST_ROW_BYTES } else { MOST_BATCH_BYTES };
            let column = |binding: &Binding| match binding {
                Binding::Constant(kind, value) => repeated(*kind, value, rows.len()),
                Binding::Field(field) => {
                    let (_, data) =
                        &self.arrays[self.arrays.partition_point(|(index, _)| *index < field.index)];
                    gather(data, rows.clone(), most_bytes)
                        .and_then(|raw| field.convert(&raw))
                        .map_err(|error| field.blame(error))
                }
            };
            match self.bindings.iter().map(column).collect() {
                Err(Error { kind: ErrorKind::TooLarge, .. }) if rows.len() > 1 => {
                    self.batch_rows = rows.len().div_ceil(4)
                }
                columns => {
                    self.rows.start = rows.end;
                    return Ok(Some(Batch { row_count: rows.len(), columns: columns? }));
                }
            }
        }
        Ok(None)
    }
}

impl Part for RecordPart {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.read().map_err(|error| error.reading(&self.source.path))
    }
}
