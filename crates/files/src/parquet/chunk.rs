//! The pages of one leaf in one row group.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hashbrown::HashSet;
use parquet::basic::CompressionCodec as Codec;
use pgcolumnar_engine::vector::{Dictionary, Entries};
use pgcolumnar_format::{Value, memory};

use super::footer::ParquetFile;
use super::page::{Header, Page, read_headers};
use super::schema::Leaf;
use super::values::Values;
use crate::error::{Error, Result, ensure};
use crate::value::Conversion;

/// In the definitions of a [`Chunk::flat_page`].
pub const NULL: u32 = u32::MAX;

const MOST_ROW_GROUP_PAGE_BYTES: usize = 3 << 30;

pub struct Chunk {
    file: Arc<ParquetFile>,
    pub leaf: Leaf,
    codec: Codec,
    dictionary_header: Option<Header>,
    dictionary: OnceLock<Result<Values>>,
    stored_dictionary: OnceLock<Result<Option<Arc<Dictionary>>>>,
    pub pages: Vec<PageSlot>,
}

pub struct PageSlot {
    pub header: Header,
    /// Its values among the chunk's. Outside lists, these are rows.
    pub rows: Range<usize>,
    kept: Mutex<Option<Arc<Page>>>,
}

impl PageSlot {
    pub fn release(&self) {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Chunk {
    /// `claimed_bytes` adds up the largest pages of the row group's open chunks, as a row needs one of each.
    pub fn open(
        file: &Arc<ParquetFile>,
        row_group: usize,
        leaf: usize,
        claimed_bytes: &AtomicUsize,
    ) -> Result<Self> {
        let metadata = file.metadata.row_group(row_group).column(leaf);
        if metadata.file_path().is_some_and(|path| !path.is_empty()) {
            return Err(Error::unsupported("a column in another file"));
        }
        // Some writers put 0 for "no dictionary".
        let data_start = metadata.data_page_offset();
        let start = metadata
            .dictionary_page_offset()
            .filter(|&start| start > 0 && (start < data_start || data_start == 0));
        let start = start.unwrap_or(data_start) as u64;
        let size = metadata.compressed_size() as u64;
        ensure(start >= 4 && start.checked_add(size).is_some_and(|end| end <= file.footer_offset), "footer")?;
        // Old writers left the dictionary's header out of the size.
        const SLACK_BYTES: u64 = 100;
        let bytes = start..file.footer_offset.min(start + size + SLACK_BYTES);
        let (dictionary_header, headers) = read_headers(&file.file, bytes, metadata.num_values() as usize)?;
        let largest = headers.iter().map(Header::decoded_bytes).max().unwrap_or(0);
        let size = largest + dictionary_header.as_ref().map_or(0, Header::decoded_bytes);
        if claimed_bytes.fetch_add(size, Relaxed) + size > MOST_ROW_GROUP_PAGE_BYTES {
            return Err(Error::too_large("the sum of the columns' pages"));
        }
        let mut rows = 0..0;
        let pages = memory::collect(headers.into_iter().map(|header| {
            rows = rows.end..rows.end + header.value_count;
            PageSlot { header, rows: rows.clone(), kept: Mutex::default() }
        }))?;
        Ok(Self {
            file: file.clone(),
            leaf: file.schema.leaves[leaf],
            codec: metadata.compression_codec(),
            dictionary_header,
            dictionary: OnceLock::new(),
            stored_dictionary: OnceLock::new(),
            pages,
        })
    }

    /// The indexes of the pages that hold some of these rows.
    pub fn pages_of(&self, rows: &Range<usize>) -> Range<usize> {
        self.pages.partition_point(|page| page.rows.end <= rows.start)
            ..self.pages.partition_point(|page| page.rows.start < rows.end)
    }

    pub fn page(&self, index: usize) -> Result<Page> {
        let entry_count = self.dictionary_header.as_ref().map_or(0, |header| header.value_count);
        self.pages[index].header.read_page(&self.file.file, self.codec, &self.leaf, entry_count)
    }

    /// A page of a column that is not nested. Its definitions are replaced by the index of each row's value.
    /// If it `is_kept`, it is decoded only once until it is released.
    pub fn flat_page(&self, index: usize, is_kept: bool) -> Result<Arc<Page>> {
        let mut kept = self.pages[index].kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(page) = &*kept {
            return Ok(page.clone());
        }
        let (mut page, mut next) = (self.page(index)?, 0);
        for level in &mut page.definitions {
            (*level, next) = (if *level == 0 { NULL } else { next }, next + *level);
        }
        let page = Arc::new(page);
        *kept = is_kept.then(|| page.clone());
        Ok(page)
    }

    /// Empty if the chunk has none.
    pub fn dictionary(&self) -> Result<&Values> {
        let read = || match &self.dictionary_header {
            Some(header) => header.read_dictionary(&self.file.file, self.codec, &self.leaf),
            None => Ok(Values::Words(Vec::new())),
        };
        self.dictionary.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    /// What one value can take beyond its share of the chunk's size.
    pub fn longest_entry(&self) -> Result<usize> {
        if self.leaf.is_word() {
            return Ok(0);
        }
        let Values::Strings { spans, .. } = self.dictionary()? else { return Ok(0) };
        Ok(spans.iter().map(|span| span.range().len()).max().unwrap_or(0))
    }

    /// The dictionary for the engine, if its strings are stored values as they are, and distinct.
    pub fn stored_dictionary(&self, conversion: &Conversion) -> Result<Option<&Arc<Dictionary>>> {
        let convert = || {
            let (values, mut entries) = (self.dictionary()?, Entries::default());
            let Values::Strings { bytes, spans } = values else { return Ok(None) };
            let mut distinct = HashSet::new();
            distinct.try_reserve(spans.len()).or(Err(pgcolumnar_format::Error::OutOfMemory))?;
            entries.bytes.try_reserve(bytes.len())?;
            entries.offsets.try_reserve(spans.len())?;
            for index in 0..spans.len() {
                match values.get(index) {
                    Value::Bytes(entry) if distinct.insert(entry) => entries.push(entry)?,
                    _ => return Ok(None),
                }
            }
            let row_count =
                self.pages.iter().filter(|page| page.header.has_codes()).map(|page| page.rows.len()).sum();
            Ok((!entries.is_empty() && conversion.keeps(&entries))
                .then(|| Dictionary::decoded(entries, row_count)))
        };
        self.stored_dictionary.get_or_init(convert).as_ref().map(Option::as_ref).map_err(Clone::clone)
    }
}
