//! Encodes a stripe's columns on helper threads, and writes it to pages.

use std::collections::VecDeque;
use std::sync::Arc;

use pgcolumnar_format::{EncodeOptions, EncodedColumn, Error, encode_column};
use zerocopy::{FromZeros, IntoBytes};

use super::StripeBuilder;
use super::layout::{ColumnEntry, EXTENT_LIMIT, HIDDEN_COLUMN_COUNT, Header, Status, StoredExtent};
use crate::crew::{Crew, Task};
use crate::storage::change::Change;
use crate::storage::directory::StripeAddress;
use crate::storage::meta::random_id;
use crate::storage::page::{BODY_SIZE, Page, PageImage, PageKind};
use crate::storage::space;
use crate::storage::table::Table;
use crate::storage::values::ColumnType;

/// Less than this is encoded faster than a thread starts.
const BYTES_PER_HELPER: usize = 256 << 10;

pub struct Encoding {
    builder: Arc<StripeBuilder>,
    options: EncodeOptions,
    /// The largest column is first, so that the threads finish together.
    tasks: VecDeque<(usize, Task<Result<EncodedColumn, Error>>)>,
    /// `None` for a hidden column that is not stored.
    encoded: Vec<Option<EncodedColumn>>,
}

impl Encoding {
    pub fn new(builder: StripeBuilder, options: EncodeOptions) -> Self {
        assert!(builder.is_settled());
        let encoded = builder.columns.iter().map(|_| None).collect();
        Self { builder: Arc::new(builder), options, tasks: VecDeque::new(), encoded }
    }

    /// Returns at once, so that the caller can collect the next stripe's rows meanwhile.
    pub fn start_helpers(&mut self) -> &mut Self {
        let (columns, crew) = (&self.builder.columns, Crew::get());
        let mut missing: Vec<_> = (0..columns.len())
            .filter(|&column| !columns[column].is_empty() && self.encoded[column].is_none())
            .collect();
        missing.sort_by_key(|&column| std::cmp::Reverse(columns[column].size_bytes()));
        self.tasks = (missing.into_iter())
            .map(|column| {
                let (builder, options) = (self.builder.clone(), self.options);
                (column, crew.submit(move || encode_column(&builder.columns[column], &options)))
            })
            .collect();
        crew.hire(crew.queue_len().min(self.builder.size_bytes() / BYTES_PER_HELPER));
        self
    }

    pub fn builder(&self) -> &StripeBuilder {
        &self.builder
    }

    /// Whether `write` has nothing to wait for.
    pub fn is_ready(&self) -> bool {
        self.tasks.iter().all(|(_, task)| task.has_ended())
    }

    /// Writes the stripe to new pages, which nothing refers to yet. After an error it can be called again.
    pub fn write(&mut self, table: Table) -> StripeAddress {
        if self.tasks.is_empty() {
            self.start_helpers();
        }
        // An error drops the tasks, and the next call starts them again.
        for (column, task) in std::mem::take(&mut self.tasks) {
            self.encoded[column] = Some(task.finish().unwrap_or_else(|error| table.failed(0, error)));
        }

        let mut entries = vec![ColumnEntry::new_zeroed(); self.encoded.len()];
        let mut size = (size_of::<Header>() + size_of_val(entries.as_slice())) as u64;
        let mut segments = Vec::new();
        for (column, (buffer, encoded)) in self.builder.columns.iter().zip(&self.encoded).enumerate() {
            let Some(encoded) = encoded else { continue };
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
            self.header(&space::allocate(table, size.div_ceil(BODY_SIZE as u64) as u32, EXTENT_LIMIT));
        write_pages(table, &header, [header.as_bytes(), entries.as_bytes()].into_iter().chain(segments));
        StripeAddress { block: header.extents[0].start.get(), id: header.id.get() }
    }

    /// The emptied builder of a written stripe.
    pub fn recycle(self) -> Option<StripeBuilder> {
        Arc::into_inner(self.builder).map(StripeBuilder::recycle)
    }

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
