//! Builds Arrow arrays, and writes them as a file or a stream.

use std::io::Write;

use arrow_array::{ArrayRef, RecordBatch, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_schema::{DataType, Schema, SchemaRef};
use pgcolumnar_format::{Value, memory};

use super::types::field_of;
use crate::array::Array;
use crate::error::{Error, Result};
use crate::export::RawValues;
use crate::types::Field;

pub fn schema_of(fields: &[Field]) -> SchemaRef {
    Schema::new(
        fields.iter().map(|field| field_of(&field.name, &field.shape, field.is_nullable)).collect::<Vec<_>>(),
    )
    .into()
}

pub fn encode(array: &Array<RawValues>, ty: &DataType) -> Result<ArrayRef> {
    build(array, ty).map(make_array)
}

fn build(array: &Array<RawValues>, ty: &DataType) -> Result<ArrayData> {
    let builder = ArrayData::builder(ty.clone());
    let (builder, is_null) = match (array, ty) {
        (Array::Scalar(values), _) => {
            (builder.len(values.words.len()).buffers(buffers(values, ty)?), &values.is_null)
        }
        (Array::List { is_null, ends, elements }, DataType::List(element)) => {
            let offsets = memory::collect([0].into_iter().chain(ends.iter().map(|&end| end as i32)))?;
            let builder = builder
                .add_buffer(Buffer::from_vec(offsets))
                .add_child_data(build(elements, element.data_type())?);
            (builder.len(is_null.len()), is_null)
        }
        (Array::Struct { is_null, fields }, DataType::Struct(types)) => {
            let fields = fields.iter().zip(types).map(|(field, ty)| build(field, ty.data_type()));
            (builder.len(is_null.len()).child_data(fields.collect::<Result<_>>()?), is_null)
        }
        _ => unreachable!("the type was made from the array's shape"),
    };
    let nulls = is_null
        .contains(&true)
        .then(|| NullBuffer::new(BooleanBuffer::collect_bool(is_null.len(), |row| !is_null[row])));
    Ok(builder.nulls(nulls).align_buffers(true).build()?)
}

fn buffers(values: &RawValues, ty: &DataType) -> Result<Vec<Buffer>> {
    let (words, rows) = (values.words.iter().copied(), 0..values.words.len());
    let string = |row: usize| if let Value::Bytes(bytes) = values.get(row) { bytes } else { &[] };
    let sixteen = |row: usize| <[u8; 16]>::try_from(string(row)).unwrap_or_default();
    Ok(vec![match (ty, ty.primitive_width()) {
        (DataType::Boolean, _) => {
            BooleanBuffer::collect_bool(rows.len(), |row| values.words[row] != 0).into_inner()
        }
        (DataType::Utf8 | DataType::Binary, _) => {
            let size = rows.clone().map(|row| string(row).len()).sum();
            i32::try_from(size).map_err(|_| Error::too_large("a record batch"))?;
            let (mut offsets, mut bytes) =
                (memory::with_capacity(rows.len() + 1)?, memory::with_capacity::<u8>(size)?);
            offsets.push(0);
            for row in rows {
                bytes.extend_from_slice(string(row));
                offsets.push(bytes.len() as i32);
            }
            return Ok(vec![Buffer::from_vec(offsets), Buffer::from_vec(bytes)]);
        }
        (DataType::Decimal128(..), _) if values.is_word() => {
            Buffer::from_vec(memory::collect(words.map(i128::from))?)
        }
        (DataType::Decimal128(..), _) => {
            Buffer::from_vec(memory::collect(rows.map(sixteen).map(i128::from_be_bytes))?)
        }
        (_, Some(2)) => Buffer::from_vec(memory::collect(words.map(|word| word as i16))?),
        (_, Some(4)) => Buffer::from_vec(memory::collect(words.map(|word| word as i32))?),
        (_, Some(8)) => Buffer::from_vec(memory::collect(words)?),
        _ => Buffer::from_vec(memory::collect(rows.map(sixteen).map(i128::from_le_bytes))?),
    }])
}

pub struct Writer<W: Write> {
    schema: SchemaRef,
    format: IpcFormat<W>,
}

enum IpcFormat<W: Write> {
    File(FileWriter<W>),
    Stream(StreamWriter<W>),
}

impl<W: Write> Writer<W> {
    pub fn new(sink: W, schema: &SchemaRef, codec: Option<CompressionType>, is_stream: bool) -> Result<Self> {
        let options = IpcWriteOptions::default().try_with_compression(codec)?;
        let format = match is_stream {
            true => IpcFormat::Stream(StreamWriter::try_new_with_options(sink, schema, options)?),
            false => IpcFormat::File(FileWriter::try_new_with_options(sink, schema, options)?),
        };
        Ok(Self { schema: schema.clone(), format })
    }

    pub fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        memory::check_headroom(2 * batch.get_array_memory_size())?;
        Ok(match &mut self.format {
            IpcFormat::File(writer) => writer.write(&batch).and_then(|()| writer.flush()),
            IpcFormat::Stream(writer) => writer.write(&batch).and_then(|()| writer.flush()),
        }?)
    }

    pub fn finish(self) -> Result<()> {
        let mut sink = match self.format {
            IpcFormat::File(writer) => writer.into_inner()?,
            IpcFormat::Stream(writer) => writer.into_inner()?,
        };
        Ok(sink.flush()?)
    }
}
