//! The columns and the codec of the files of one export.

use arrow_array::ArrayRef;
use arrow_ipc::CompressionType;
use arrow_schema::SchemaRef;
use parquet::basic::CompressionCodec as Codec;
use parquet::schema::types::SchemaDescriptor;

use super::grouper::Group;
use super::raw::RawValues;
use super::survey::Survey;
use crate::array::Array;
use crate::error::{Error, ErrorKind, Result};
use crate::listing::Format;
use crate::parquet::write::EncodedChunk;
use crate::types::{Field, Shape};
use crate::{arrow, parquet as own_parquet};

const PARQUET_CODECS: [(&str, Codec); 6] = [
    ("snappy", Codec::SNAPPY),
    ("zstd", Codec::ZSTD),
    ("gzip", Codec::GZIP),
    ("lz4", Codec::LZ4_RAW),
    ("brotli", Codec::BROTLI),
    ("none", Codec::UNCOMPRESSED),
];
const ARROW_CODECS: [(&str, Option<CompressionType>); 3] =
    [("none", None), ("lz4", Some(CompressionType::LZ4_FRAME)), ("zstd", Some(CompressionType::ZSTD))];

pub struct Layout {
    fields: Vec<Field>,
    surveys: Vec<Shape<Survey>>,
    pub(super) encoding: Encoding,
}

pub(super) enum Encoding {
    Parquet(SchemaDescriptor, Codec),
    Arrow(SchemaRef, Option<CompressionType>),
}

/// One column of one row group.
pub struct Encoded {
    /// For Parquet, one for each leaf.
    pub(super) chunks: Vec<EncodedChunk>,
    /// For Arrow.
    pub(super) array: Option<ArrayRef>,
}

impl Layout {
    /// Takes the name, the types and the nullability of each column. Without a codec, it is the format's usual one.
    pub fn new(
        columns: Vec<(String, Shape<Survey>, bool)>,
        format: Format,
        codec: Option<&str>,
    ) -> Result<Self> {
        let field = |(name, surveys, is_nullable): (String, Shape<Survey>, bool)| {
            (Field { name, shape: surveys.map(&mut |survey| survey.file_type()), is_nullable }, surveys)
        };
        let (fields, surveys): (Vec<_>, _) = columns.into_iter().map(field).unzip();
        let encoding = match format {
            Format::Parquet => Encoding::Parquet(
                own_parquet::write::schema_of(&fields)?,
                find_codec(&PARQUET_CODECS, codec)?,
            ),
            Format::Arrow => {
                Encoding::Arrow(arrow::write::schema_of(&fields), find_codec(&ARROW_CODECS, codec)?)
            }
        };
        Ok(Self { fields, surveys, encoding })
    }

    pub fn column_count(&self) -> usize {
        self.fields.len()
    }

    pub fn encode(&self, column: usize, group: &Group) -> Result<Encoded> {
        let Field { name, is_nullable, .. } = &self.fields[column];
        let encode = || {
            let mut raw = Array::new(&self.surveys[column], &mut |survey| {
                RawValues::new(survey.sql_type(), survey.file_type())
            });
            group
                .shares
                .iter()
                .try_for_each(|share| raw.append(&share.piece.columns[column], &share.rows))?;
            if !is_nullable && raw.has_null_rows() {
                return Err(Error::new(ErrorKind::Misfit, "it holds NULL, though it is declared NOT NULL"));
            }
            Ok(match &self.encoding {
                Encoding::Parquet(schema, codec) => {
                    let first_leaf = (0..schema.num_columns())
                        .take_while(|&leaf| schema.get_column_root_idx(leaf) < column)
                        .count();
                    let leaves = &schema.columns()[first_leaf..];
                    let chunks =
                        own_parquet::write::encode(&raw, group.row_count, *is_nullable, leaves, *codec)?;
                    Encoded { chunks, array: None }
                }
                Encoding::Arrow(schema, _) => {
                    let array = arrow::write::encode(&raw, schema.field(column).data_type())?;
                    Encoded { chunks: Vec::new(), array: Some(array) }
                }
            })
        };
        encode().map_err(|error| error.in_column(name))
    }
}

fn find_codec<T: Copy>(codecs: &[(&str, T)], name: Option<&str>) -> Result<T> {
    let Some(name) = name else { return Ok(codecs[0].1) };
    let wanted = match &*name.to_lowercase() {
        "uncompressed" => "none".to_owned(),
        "lz4_raw" => "lz4".to_owned(),
        other => other.to_owned(),
    };
    codecs.iter().find(|(known, _)| *known == wanted).map(|&(_, codec)| codec).ok_or_else(|| {
        let names = codecs.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        Error::new(ErrorKind::InvalidArgument, format_args!("compression \"{name}\" is not one of {names}"))
    })
}
