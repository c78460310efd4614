//! Opens a Parquet file.
//!
//! The library parses the footer, but it recurses as deep as the schema says and allocates as much as lists
//! claim. Either can end the process, so the bytes are vetted first.

use std::fs::File;
use std::path::{Path, PathBuf};

use base64::Engine;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use pgcolumnar_format::memory;

use super::page::read_at;
use super::schema::{Node, Schema};
use super::thrift::{LIST, Reader, STRUCT};
use crate::error::{Error, ErrorKind, Result, ensure, parse};
use crate::types::{Field, FileType, MOST_NESTING};

const MOST_FOOTER_BYTES: usize = 256 << 20;
/// What the library makes of a footer.
const MOST_METADATA_BYTES: usize = 2 << 30;
/// On average for an element of a list: a column chunk takes about 400 and comes with several small ones.
const ELEMENT_BYTES: usize = 128;
const LARGEST_ELEMENT_BYTES: usize = 512;

pub struct ParquetFile {
    pub(super) path: PathBuf,
    pub(super) file: File,
    /// Where the pages end.
    pub(super) footer_offset: u64,
    pub(super) metadata: ParquetMetaData,
    pub(super) schema: Schema,
}

impl ParquetFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read(path).map_err(|error| error.reading(path))
    }

    fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let foreign = || Error::new(ErrorKind::Damaged, "it is not a Parquet file, or its end is missing");
        let tail_offset =
            file.metadata()?.len().checked_sub(8).filter(|&offset| offset >= 4).ok_or_else(foreign)?;
        let size = match read_at(&file, tail_offset, 8)?.as_chunks() {
            ([size, [b'P', b'A', b'R', b'1']], _) => u32::from_le_bytes(*size),
            ([_, [b'P', b'A', b'R', b'E']], _) => return Err(Error::unsupported("encryption")),
            _ => return Err(foreign()),
        };
        ensure(u64::from(size) <= tail_offset - 4, "footer")?;
        ensure(read_at(&file, 0, 4)? == b"PAR1", "start of the file")?;
        if size as usize > MOST_FOOTER_BYTES {
            return Err(Error::too_large("the footer"));
        }
        let footer_offset = tail_offset - u64::from(size);
        let footer = read_at(&file, footer_offset, size as usize)?;
        vet(&footer)?;
        let options = ParquetMetaDataOptions::new()
            .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let metadata =
            parse("footer", || ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options)))?;

        let descriptor = metadata.file_metadata().schema_descr();
        let hints = arrow_types(&metadata).filter(|hints| hints.len() == descriptor.num_columns());
        let schema = Schema::new(descriptor.root_schema(), hints.unwrap_or_default());
        let opened = Self { path: path.to_owned(), file, footer_offset, metadata, schema };
        opened.check_row_counts()?;
        Ok(opened)
    }

    /// `count(*)` reads no page, so the counts must at least agree with each other.
    fn check_row_counts(&self) -> Result<()> {
        let mut total = 0_i64;
        for group in self.metadata.row_groups() {
            let row_count = group.num_rows();
            let mut chunks = group.columns().iter().zip(&self.schema.leaves);
            let agrees = group.num_columns() == self.schema.leaves.len()
                && chunks.all(|(chunk, leaf)| {
                    chunk.num_values() == row_count || (leaf.repetition > 0 && chunk.num_values() > row_count)
                });
            ensure(row_count == 0 || (row_count > 0 && agrees), "footer: its counts of rows disagree")?;
            if u32::try_from(row_count).is_err() {
                return Err(Error::too_large("a row group"));
            }
            total += row_count;
        }
        // Some writers leave the total at 0.
        ensure(
            [0, total].contains(&self.metadata.file_metadata().num_rows()),
            "footer: its counts of rows disagree",
        )
    }

    pub fn fields(&self) -> &[Field] {
        &self.schema.fields
    }

    /// As far as the statistics tell.
    pub(crate) fn is_all_null(&self, field: usize) -> bool {
        let Node::Leaf(leaf) = self.schema.nodes[field] else { return false };
        self.metadata.row_groups().iter().all(|group| {
            let null_count = || group.columns().get(leaf)?.statistics()?.null_count_opt();
            group.num_rows() == 0 || null_count() == Some(group.num_rows() as u64)
        })
    }

    pub fn row_count(&self) -> u64 {
        self.metadata.row_groups().iter().map(|group| group.num_rows() as u64).sum()
    }

    pub fn row_group_count(&self) -> usize {
        self.metadata.num_row_groups()
    }
}

fn vet(footer: &[u8]) -> Result<()> {
    let (mut reader, mut path_bytes, mut is_too_deep) = (Reader::new(footer), 0_usize, false);
    let is_whole = reader.fields(|reader, id, kind| {
        if id != 2 {
            // The library goes by the id alone, so it would read another kind in another way.
            return reader.skip(kind, 0).filter(|()| matches!(id, 4 | 5 | 7) == (kind == LIST) || id > 7);
        }
        let (length, _) = (kind == LIST).then(|| reader.list())?.filter(|&(_, kind)| kind == STRUCT)?;
        // Of each open group: the children to come, and the size of its path, which each leaf gets a copy of.
        let mut groups: Vec<(usize, usize)> = Vec::new();
        for _ in 0..length {
            let (mut child_count, mut size) = (0, groups.last().map_or(0, |&(_, size)| size));
            reader.fields(|reader, id, kind| match (id, kind) {
                (4, 8) => reader.binary().map(|name| size += name.len() + size_of::<String>()),
                (5, 5) => reader.size().filter(|&count| count < length).map(|count| child_count = count),
                (4 | 5, _) | (1..=3 | 6..=9, 1..=3 | 7..) => None,
                _ => reader.skip(kind, 1),
            })?;
            path_bytes = path_bytes.saturating_add(size);
            if let Some((remaining, _)) = groups.last_mut() {
                *remaining -= 1;
            }
            groups.push((child_count, size));
            is_too_deep = groups.len() > MOST_NESTING;
            while groups.pop_if(|(remaining, _)| *remaining == 0).is_some() {}
            (!is_too_deep).then_some(())?;
        }
        groups.is_empty().then_some(())
    });
    if is_too_deep {
        return Err(Error::too_large("the nesting of the schema"));
    }
    ensure(is_whole.is_some(), "footer")?;
    if path_bytes.saturating_add(reader.element_count * ELEMENT_BYTES) > MOST_METADATA_BYTES {
        return Err(Error::too_large("the footer"));
    }
    Ok(memory::check_headroom(path_bytes + footer.len() + reader.element_count * LARGEST_ELEMENT_BYTES)?)
}

fn arrow_types(metadata: &ParquetMetaData) -> Option<Vec<FileType>> {
    let pair =
        metadata.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == "ARROW:schema")?;
    let bytes = base64::engine::general_purpose::STANDARD.decode(pair.value.as_ref()?).ok()?;
    let schema = crate::arrow::parse_schema(bytes.get(8..)?).ok()?;
    Some(schema.fields().iter().flat_map(|field| crate::arrow::shape_of(field).scalars()).collect())
}
