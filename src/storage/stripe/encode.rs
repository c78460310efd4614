//! Encodes a stripe's columns on helper threads, and writes it to pages.
//!
//! The helpers own what they work on, so an abort need not wait for them: it only tells them to stop.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use pgcolumnar_format::{EncodeOptions, EncodedColumn, Error, encode_column};
use pgrx::PgSqlErrorCode;
use zerocopy::{FromZeros, IntoBytes};

use super::StripeBuilder;
use super::layout::{ColumnEntry, EXTENT_LIMIT, HIDDEN_COLUMN_COUNT, Header, Status, StoredExtent};
use crate::budget::Budget;
use crate::storage::change::Change;
use crate::storage::directory::StripeAddress;
use crate::storage::meta::random_id;
use crate::storage::page::{BODY_SIZE, Page, PageImage, PageKind};
use crate::storage::space;
use crate::storage::table::{Table, fail};
use crate::storage::values::ColumnType;

/// Less than this is encoded faster than a thread starts.
const BYTES_PER_HELPER: usize = 256 << 10;

struct Job {
    builder: StripeBuilder,
    options: EncodeOptions,
    /// The columns to encode, the largest first so that the threads finish together.
    queue: Vec<usize>,
    next: AtomicUsize,
    encoded: Vec<OnceLock<Result<EncodedColumn, Error>>>,
}

impl Job {
    /// Returns false once no column is left.
    fn encode_next(&self) -> bool {
        let Some(&column) = self.queue.get(self.next.fetch_add(1, Ordering::Relaxed)) else { return false };
        self.encoded[column].get_or_init(|| encode_column(&self.builder.columns[column], &self.options));
        true
    }
}

/// Stops the helpers when dropped.
struct Crew {
    job: Arc<Job>,
    helpers: Vec<JoinHandle<()>>,
    budget: Option<Budget>,
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.job.next.store(self.job.queue.len(), Ordering::Relaxed);
    }
}

pub struct Encoding(Crew);

impl Encoding {
    pub fn new(builder: StripeBuilder, options: EncodeOptions) -> Self {
        let columns = &builder.columns;
        let mut queue: Vec<_> = (0..columns.len()).filter(|&column| !columns[column].is_empty()).collect();
        queue.sort_by_key(|&column| std::cmp::Reverse(columns[column].size_bytes()));
        let encoded = columns.iter().map(|_| OnceLock::new()).collect();
        let job = Arc::new(Job { builder, options, queue, next: AtomicUsize::new(0), encoded });
        Self(Crew { job, helpers: Vec::new(), budget: None })
    }

    /// Returns at once, so that the caller can collect the next stripe's rows meanwhile.
    pub fn start_helpers(&mut self) -> &mut Self {
        let crew = &mut self.0;
        let wanted = crew.job.queue.len().min(crew.job.builder.size_bytes() / BYTES_PER_HELPER);
        let budget = crew.budget.insert(Budget::acquire(wanted + 1));
        // What a thread that fails to start would have done is left to the backend.
        crew.helpers.extend((0..budget.helper_count()).map_while(|_| {
            let job = crew.job.clone();
            pgcolumnar_engine::spawn_helper(move || while job.encode_next() {}).ok()
        }));
        self
    }

    pub fn builder(&self) -> &StripeBuilder {
        &self.0.job.builder
    }

    /// Writes the stripe to new pages, which nothing refers to yet. After an error it can be called again.
    pub fn write(&mut self, table: Table) -> StripeAddress {
        let crew = &mut self.0;
        while crew.job.encode_next() {
            pgrx::check_for_interrupts!();
        }
        // A helper's panic leaves its column without a result, which is reported below.
        crew.helpers.drain(..).for_each(|helper| drop(helper.join()));
        crew.budget = None;

        let job = &*crew.job;
        let mut entries = vec![ColumnEntry::new_zeroed(); job.encoded.len()];
        let mut size = (size_of::<Header>() + size_of_val(entries.as_slice())) as u64;
        let mut segments = Vec::new();
        for (column, buffer) in
            job.builder.columns.iter().enumerate().filter(|(_, buffer)| !buffer.is_empty())
        {
            let encoded = match job.encoded[column].get() {
                Some(Ok(encoded)) => encoded,
                Some(Err(error)) => table.failed(0, error.clone()),
                None => {
                    fail(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, "a helper thread failed to encode a column")
                }
            };
            let attribute =
                column.checked_sub(HIDDEN_COLUMN_COUNT).and_then(|index| table.attributes().get(index));
            entries[column] = ColumnEntry {
                offset: size.into(),
                size: (encoded.bytes.len() as u32).into(),
                head_size: (encoded.head_size as u32).into(),
                raw_size: attribute.map_or(0, |attribute| ColumnType::of(attribute).raw_size(buffer)).into(),
            };
            size += encoded.bytes.len() as u64;
            segments.push(encoded.bytes.as_slice());
        }

        let header =
            job.header(&space::allocate(table, size.div_ceil(BODY_SIZE as u64) as u32, EXTENT_LIMIT));
        write_pages(table, &header, [header.as_bytes(), entries.as_bytes()].into_iter().chain(segments));
        StripeAddress { block: header.extents[0].start.get(), id: header.id.get() }
    }

    /// The emptied builder of a written stripe.
    pub fn recycle(self) -> Option<StripeBuilder> {
        let job = self.0.job.clone();
        drop(self);
        Arc::into_inner(job).map(|job| job.builder.recycle())
    }
}

impl Job {
    fn header(&self, extents: &[space::Extent]) -> Header {
        let builder = &self.builder;
        let mut header = Header {
            status: Status { is_frozen: builder.is_frozen.into(), ..Status::new_zeroed() },
            id: random_id().into(),
            first_row: builder.rows().start.into(),
            last_row: (builder.rows().end - 1).into(),
            row_count: (builder.row_count() as u32).into(),
            group_row_count: (self.options.group_row_count as u32).into(),
            column_count: (builder.columns.len() as u32).into(),
            xmin: builder.first_origin.xid.0.into(),
            cmin: builder.first_origin.cid.into(),
            extents: FromZeros::new_zeroed(),
        };
        for (index, extent) in extents.iter().enumerate() {
            header.extents[index] =
                StoredExtent { start: extent.start.into(), block_count: (extent.len() as u32).into() };
        }
        header
    }
}

fn write_pages<'a>(table: Table, header: &Header, mut parts: impl Iterator<Item = &'a [u8]>) {
    let mut body = Vec::with_capacity(BODY_SIZE);
    let mut part = parts.next();
    for block in header.blocks(0) {
        pgrx::check_for_interrupts!();
        body.clear();
        while let Some(bytes) = part.filter(|_| body.len() < BODY_SIZE) {
            let (taken, rest) = bytes.split_at(bytes.len().min(BODY_SIZE - body.len()));
            body.extend_from_slice(taken);
            part = if rest.is_empty() { parts.next() } else { Some(rest) };
        }
        let image = PageImage::new(PageKind::Stripe.owned_by(header.id.get()), &body);
        Change::replace(image).apply_to(&mut Page::claim(table, block));
    }
}
