//! One row group of a file. It is cut into slices, which different threads decode at the same time.
//!
//! Pages do not end where slices do. One that several slices share is decoded by the first to need it, and
//! kept until the last of them is dropped.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use parquet::basic::{ColumnOrder, SortOrder, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;
use pgcolumnar_engine::vector::{BATCH_ROWS, Scalar, Vector};
use pgcolumnar_engine::{ColumnBounds, Decoder, EncodedRows, Positions};
use pgcolumnar_format::{InputColumn, Value};

use super::chunk::Chunk;
use super::decoder::FlatDecoder;
use super::footer::ParquetFile;
use super::nested::NestedReader;
use super::values::{PLAIN, Values};
use crate::binding::{Batch, Binding, MOST_BATCH_BYTES, MOST_BATCH_ROWS, Part, append, repeated};
use crate::error::Result;
use crate::types::FileType;

/// A slice for the engine is about a stripe. One that is read in batches is decoded whole, so it is shorter.
const SCANNED_SLICE_ROWS: usize = 128 << 10;
const BATCHED_SLICE_ROWS: usize = 16 << 10;
const SLICE_BYTES: usize = 32 << 20;

pub struct RowGroup {
    shared: Arc<Shared>,
    next_slice: usize,
}

pub(super) struct Shared {
    pub file: Arc<ParquetFile>,
    index: usize,
    row_count: usize,
    pub bindings: Arc<[Binding]>,
    /// For each direct field, once it is needed.
    chunks: Vec<OnceLock<Result<Chunk>>>,
    /// For each slice that has been made, whether it is still in use.
    live_slices: Mutex<Vec<bool>>,
}

pub(super) struct Slice {
    pub group: Arc<Shared>,
    index: usize,
    /// The length of every slice but the last.
    stride: usize,
    pub rows: Range<usize>,
}

impl RowGroup {
    pub fn new(file: &Arc<ParquetFile>, index: usize, bindings: &Arc<[Binding]>) -> Self {
        let shared = Shared {
            file: file.clone(),
            index,
            row_count: file.metadata.row_group(index).num_rows() as usize,
            bindings: bindings.clone(),
            chunks: bindings.iter().map(|_| OnceLock::new()).collect(),
            live_slices: Mutex::default(),
        };
        Self { shared: Arc::new(shared), next_slice: 0 }
    }

    pub fn row_count(&self) -> usize {
        self.shared.row_count
    }

    /// What the bound columns take in the file.
    pub fn size_bytes(&self) -> u64 {
        self.shared
            .chunk_metadata()
            .fold(0, |size, chunk| size.saturating_add(chunk.compressed_size() as u64))
    }

    pub fn is_direct(&self) -> bool {
        self.shared.bindings.iter().all(Binding::is_direct)
    }

    fn next_slice(&mut self, most_rows: usize) -> Option<Arc<Slice>> {
        let (group, index) = (&self.shared, self.next_slice);
        let most_rows = most_rows.min(SLICE_BYTES / group.row_bytes()).max(BATCH_ROWS);
        // Where a row starts in a nested column is only known from reading up to it.
        let slice_count = if self.is_direct() { group.row_count.div_ceil(most_rows).max(1) } else { 1 };
        let stride = group.row_count.div_ceil(slice_count);
        let rows = index * stride..group.row_count.min((index + 1) * stride);
        (!rows.is_empty()).then(|| {
            group.live_slices.lock().unwrap_or_else(PoisonError::into_inner).push(true);
            self.next_slice += 1;
            Arc::new(Slice { group: group.clone(), index, stride, rows })
        })
    }

    /// For a row group that [`is_direct`](Self::is_direct).
    pub fn next_encoded(&mut self) -> Option<EncodedRows> {
        let slice = self.next_slice(SCANNED_SLICE_ROWS)?;
        let decoder = |column| Box::new(FlatDecoder::new(&slice, column)) as Box<dyn Decoder>;
        Some(EncodedRows {
            row_count: slice.rows.len(),
            columns: (0..slice.group.bindings.len()).map(decoder).collect(),
        })
    }

    pub fn next_part(&mut self) -> Option<Box<dyn Part>> {
        let slice = self.next_slice(BATCHED_SLICE_ROWS)?;
        Some(Box::new(SlicePart { slice, readers: Vec::new(), batch_rows: 0, done_rows: 0 }))
    }

    /// What the footer says of a bound column's stored values.
    pub fn bounds(&self, column: usize) -> ColumnBounds {
        let Shared { file, index, row_count, .. } = &*self.shared;
        let field = match &self.shared.bindings[column] {
            Binding::Constant(_, Scalar::Null) => {
                return ColumnBounds { null_count: Some(*row_count), range: None };
            }
            Binding::Constant(_, value) => {
                return ColumnBounds { null_count: Some(0), range: Some([value.clone(), value.clone()]) };
            }
            Binding::Field(field) => field,
        };
        let Some(conversion) = &field.conversion else { return ColumnBounds::default() };
        let leaf_index = file.schema.nodes[field.index].leaves()[0];
        let leaf = &file.schema.leaves[leaf_index];
        let statistics = file.metadata.row_group(*index).column(leaf_index).statistics();
        let Some(statistics) = statistics.filter(|_| leaf.ty != FileType::Null) else {
            return ColumnBounds::default();
        };

        // The older fields, and files without an order, compare everything as signed numbers or signed bytes.
        let is_signed = matches!(
            leaf.physical,
            Physical::BOOLEAN | Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE
        ) && !matches!(leaf.ty, FileType::Integer { is_signed: false, .. });
        let is_ordered = match file.metadata.file_metadata().column_order(leaf_index) {
            ColumnOrder::UNKNOWN => false,
            _ if is_signed => true,
            ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED) => {
                !statistics.is_min_max_deprecated() && leaf.ty != FileType::Float16
            }
            _ => false,
        };
        let raw = |bytes: &[u8]| {
            let length = (bytes.len() as u32).to_le_bytes();
            let plain = if leaf.physical == Physical::BYTE_ARRAY {
                [&length, bytes].concat()
            } else {
                bytes.to_vec()
            };
            let is_whole = leaf.width == 0 || leaf.width == bytes.len();
            Some(Scalar::from(Values::decode(leaf, PLAIN, plain, 0, 1).ok().filter(|_| is_whole)?.get(0)))
        };
        let range = || {
            let (least, mut most) = (raw(statistics.min_bytes_opt()?)?, raw(statistics.max_bytes_opt()?)?);
            // Bounds leave out NaN, which PostgreSQL takes for the greatest number. Old writers let it spoil them.
            let nan = match leaf.ty {
                FileType::Float32 => Some(i64::from(f32::NAN.to_bits())),
                FileType::Float64 => Some(f64::NAN.to_bits() as i64),
                _ => None,
            };
            if let Some(nan) = nan {
                if is_nan(leaf.ty, &least) || is_nan(leaf.ty, &most) {
                    return None;
                }
                if statistics.nan_count_opt() != Some(0) {
                    most = Scalar::Word(nan);
                }
            }
            Some([conversion.scalar(least.as_value())?, conversion.scalar(most.as_value())?])
        };
        let null_count = if leaf.definition == 0 { Some(0) } else { statistics.null_count_opt() };
        ColumnBounds {
            null_count: null_count.map(|count| count as usize),
            range: (is_ordered && conversion.keeps_order()).then(range).flatten(),
        }
    }
}

fn is_nan(ty: FileType, raw: &Scalar) -> bool {
    let Value::Word(word) = raw.as_value() else { return false };
    if ty == FileType::Float32 {
        f32::from_bits(word as u32).is_nan()
    } else {
        f64::from_bits(word as u64).is_nan()
    }
}

impl Shared {
    fn chunk_metadata(&self) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let fields = self.bindings.iter().filter_map(Binding::as_field);
        let leaves = fields.flat_map(|field| self.file.schema.nodes[field.index].leaves());
        leaves.filter_map(|leaf| self.file.metadata.row_group(self.index).columns().get(leaf))
    }

    /// About what a row takes in decoded pages. At least 1.
    fn row_bytes(&self) -> usize {
        let size =
            |chunk: &ColumnChunkMetaData| chunk.uncompressed_size() as f64 + 4.0 * chunk.num_values() as f64;
        ((self.chunk_metadata().map(size).sum::<f64>() / self.row_count as f64) as usize)
            .clamp(1, SLICE_BYTES)
    }

    pub fn chunk(&self, column: usize) -> Result<&Chunk> {
        let open = || {
            let field = self.bindings[column].as_field().expect("a constant has no chunk");
            Chunk::open(&self.file, self.index, self.file.schema.nodes[field.index].leaves()[0])
        };
        self.chunks[column].get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

impl Drop for Slice {
    fn drop(&mut self) {
        let mut live = self.group.live_slices.lock().unwrap_or_else(PoisonError::into_inner);
        live[self.index] = false;
        for chunk in self.group.chunks.iter().filter_map(|chunk| chunk.get()?.as_ref().ok()) {
            for page in &chunk.pages[chunk.pages_of(&self.rows)] {
                let users = page.rows.start / self.stride..page.rows.end.div_ceil(self.stride);
                if live.get(users).is_some_and(|users| !users.contains(&true)) {
                    page.release();
                }
            }
        }
    }
}

struct SlicePart {
    slice: Arc<Slice>,
    /// One for each binding, from the first batch on.
    readers: Vec<Reader>,
    batch_rows: usize,
    done_rows: usize,
}

enum Reader {
    Flat(Box<FlatDecoder>),
    Nested(NestedReader),
}

impl SlicePart {
    fn open(&mut self) -> Result<()> {
        let group = &self.slice.group;
        let mut row_bytes = group.row_bytes();
        for (column, binding) in group.bindings.iter().enumerate() {
            let mut reader = Reader::Flat(Box::new(FlatDecoder::new(&self.slice, column)));
            if let Some(field) = binding.as_field() {
                let mut measure = || {
                    if binding.is_direct() {
                        return group.chunk(column)?.longest_entry();
                    }
                    let nested = NestedReader::open(&group.file, group.index, field.index)?;
                    let longest = nested.chunks().map(Chunk::longest_entry).sum();
                    reader = Reader::Nested(nested);
                    longest
                };
                row_bytes += measure().map_err(|error| field.blame(error).reading(&group.file.path))?;
            }
            self.readers.push(reader);
        }
        self.batch_rows = (MOST_BATCH_BYTES / row_bytes).clamp(1, MOST_BATCH_ROWS);
        Ok(())
    }

    fn read(&mut self, column: usize, rows: Range<usize>, vector: &mut Vector) -> Result<InputColumn> {
        let group = &self.slice.group;
        let field = match &group.bindings[column] {
            Binding::Constant(kind, value) => return repeated(*kind, value, rows.len()),
            Binding::Field(field) => field,
        };
        let blame = |error| field.blame(error).reading(&group.file.path);
        match &mut self.readers[column] {
            Reader::Nested(reader) => {
                reader.read(rows.len()).and_then(|raw| field.convert(&raw)).map_err(blame)
            }
            Reader::Flat(decoder) => {
                let mut stored = field.new_buffer();
                for first in rows.clone().step_by(BATCH_ROWS) {
                    let len = BATCH_ROWS.min(rows.end - first);
                    decoder.decode(Positions::Run { first, len }, vector)?;
                    append(vector, len, &mut stored).map_err(blame)?;
                }
                Ok(InputColumn::Stored(stored))
            }
        }
    }
}

impl Part for SlicePart {
    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.batch_rows == 0 {
            self.open()?;
        }
        let rows = self.done_rows..self.slice.rows.len().min(self.done_rows + self.batch_rows);
        if rows.is_empty() {
            return Ok(None);
        }
        self.done_rows = rows.end;
        // Neighbours go through the columns in opposite directions, so as not to wait for the same pages.
        let (mut order, is_reversed) = (Vec::from_iter(0..self.readers.len()), self.slice.index % 2 == 1);
        if is_reversed {
            order.reverse();
        }
        let mut vector = Vector::default();
        let columns = order.into_iter().map(|column| self.read(column, rows.clone(), &mut vector));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if is_reversed {
            columns.reverse();
        }
        Ok(Some(Batch { row_count: rows.len(), columns }))
    }
}
