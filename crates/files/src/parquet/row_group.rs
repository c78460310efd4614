//! One row group of a file. It is cut into slices, which different threads decode at the same time.
//!
//! Pages do not end where slices do. One that several slices share is decoded by the first to need it, and
//! kept until the last of them is dropped.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use parquet::file::metadata::ColumnChunkMetaData;
use pgcolumnar_engine::{Decoder, EncodedRows};

use super::chunk::Chunk;
use super::decoder::FlatDecoder;
use super::footer::ParquetFile;
use super::part::SlicePart;
use crate::binding::{Binding, Part};
use crate::error::Result;

/// A slice for the engine is about a stripe. One that is read in batches is decoded whole, so it is shorter.
const SCANNED_SLICE_ROWS: usize = 128 << 10;
const BATCHED_SLICE_ROWS: usize = 16 << 10;
const SLICE_BYTES: usize = 32 << 20;

pub struct RowGroup {
    pub(super) shared: Arc<Shared>,
    next_slice: usize,
}

pub(super) struct Shared {
    pub file: Arc<ParquetFile>,
    pub index: usize,
    pub row_count: usize,
    pub bindings: Arc<[Binding]>,
    /// For each direct field, once it is needed.
    chunks: Vec<OnceLock<Result<Chunk>>>,
    pub claimed_bytes: AtomicUsize,
    /// For each slice that has been made, whether it is still in use.
    live_slices: Mutex<Vec<bool>>,
}

pub(super) struct Slice {
    pub group: Arc<Shared>,
    pub index: usize,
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
            claimed_bytes: AtomicUsize::new(0),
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
        let most_rows = most_rows.min(SLICE_BYTES / group.row_bytes());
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
        Some(Box::new(SlicePart::new(slice)))
    }
}

impl Shared {
    fn chunk_metadata(&self) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let fields = self.bindings.iter().filter_map(Binding::as_field);
        let leaves = fields.flat_map(|field| self.file.schema.nodes[field.index].leaves());
        leaves.filter_map(|leaf| self.file.metadata.row_group(self.index).columns().get(leaf))
    }

    /// About what a row takes once it is decoded, from 1 to the size of a slice.
    pub fn row_bytes(&self) -> usize {
        let size =
            |chunk: &ColumnChunkMetaData| chunk.uncompressed_size() as f64 + 4.0 * chunk.num_values() as f64;
        let mean = self.chunk_metadata().map(size).sum::<f64>() / self.row_count as f64;
        let least: usize = self.bindings.iter().map(Binding::least_row_bytes).sum();
        (mean as usize).saturating_add(least).clamp(1, SLICE_BYTES)
    }

    pub fn chunk(&self, column: usize) -> Result<&Chunk> {
        let open = || {
            let field = self.bindings[column].as_field().expect("a constant has no chunk");
            Chunk::open(
                &self.file,
                self.index,
                self.file.schema.nodes[field.index].leaves()[0],
                &self.claimed_bytes,
            )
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
