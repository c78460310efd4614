//! Takes the rows of one side of a join into piles, divided by hash if there are several.
//!
//! Only the calling thread can spill, and one task can bring a whole stripe. So a thread that finds too many
//! blocks in memory waits for them to be written before it goes on.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::coding::{KeyReader, absorb, null_rows};
use super::parcel::ParcelWriter;
use super::pile::{BLOCK_FOOTPRINT, Block, Pile};
use super::{SideShape, allowance};
use crate::batch::{compact_bits, new_vectors};
use crate::error::Result;
use crate::expr;
use crate::operator::{Consumer, Context, Operator, Sink};
use crate::scheduler::lock;
use crate::vector::{BATCH_ROWS, Bitmap, Entries, Form, Value, Vector};

/// A partition's waiting strings are packed when they pass this size, or a quarter of a block's footprint.
const MOST_STAGED_BYTES: usize = 64 << 10;

pub struct Piler<'a> {
    side: &'a SideShape,
    piles: Vec<Mutex<Pile>>,
    /// Set if the rows are divided and all spilled. Each depth divides them by another hash.
    depth: Option<u64>,
    block_footprint: usize,
    /// Of all closed blocks, and of those in memory.
    footprint: AtomicUsize,
    resident_footprint: AtomicUsize,
    /// Beyond this, threads wait for the sink to be maintained.
    most_resident_footprint: AtomicUsize,
}

impl<'a> Piler<'a> {
    /// One pile, which spills only if no table could be made of it.
    pub fn whole(side: &'a SideShape) -> Self {
        Self { depth: None, ..Self::dividing(side, 1, 0, BLOCK_FOOTPRINT, BLOCK_FOOTPRINT) }
    }

    pub fn dividing(
        side: &'a SideShape,
        pile_count: usize,
        depth: u64,
        block_footprint: usize,
        most_resident_footprint: usize,
    ) -> Self {
        Self {
            side,
            piles: (0..pile_count).map(|_| Mutex::default()).collect(),
            depth: Some(depth),
            block_footprint,
            footprint: AtomicUsize::new(0),
            resident_footprint: AtomicUsize::new(0),
            most_resident_footprint: AtomicUsize::new(most_resident_footprint),
        }
    }

    pub fn take(self, input: &mut dyn Operator, context: &mut Context<'_>) -> Result<Vec<Pile>> {
        input.drain(context, &self)?;
        self.maintain(context);
        Ok(self.piles.iter().map(|pile| std::mem::take(&mut *lock(pile))).collect())
    }
}

impl Sink for Piler<'_> {
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>> {
        let stage =
            |_| Stage { vectors: new_vectors(self.side.columns.len()), row_count: 0, string_bytes: 0 };
        let open_blocks = self.piles.iter().map(|_| OpenBlock::default()).collect();
        let divider = Divider {
            reader: KeyReader::default(),
            stages: (0..self.piles.len()).map(stage).collect(),
            packer: Packer { piler: self, writer: ParcelWriter::new(), open_blocks },
            unkeyed_count: 0,
        };
        Ok(Box::new(PilerConsumer { decoded: new_vectors(self.side.columns.len()), divider }))
    }

    fn maintain(&self, context: &mut Context<'_>) {
        if self.depth.is_none() {
            let footprint = self.footprint.load(Relaxed);
            // Once the query has its memory, learning the full allowance early spares the helpers a wait.
            let least_footprint = context.state.resources.map_or(0, |_| BLOCK_FOOTPRINT);
            let most_bytes = allowance(footprint.max(least_footprint), context);
            let fits = footprint <= most_bytes;
            self.most_resident_footprint.store(if fits { most_bytes } else { most_bytes / 2 }, Relaxed);
            if fits {
                return;
            }
        }
        for pile in &self.piles {
            self.resident_footprint.fetch_sub(Pile::spill(pile, context), Relaxed);
        }
    }
}

#[derive(Default)]
struct OpenBlock {
    bytes: Vec<u8>,
    row_count: usize,
    footprint: usize,
}

struct Packer<'a> {
    piler: &'a Piler<'a>,
    writer: ParcelWriter,
    /// One for each pile.
    open_blocks: Vec<OpenBlock>,
}

impl Packer<'_> {
    fn pack<'v>(
        &mut self,
        pile: usize,
        columns: impl Iterator<Item = &'v Vector>,
        row_count: usize,
    ) -> Result<()> {
        let block = &mut self.open_blocks[pile];
        let (start, column_count) = (block.bytes.len(), self.piler.side.columns.len());
        self.writer.write(columns, row_count, &mut block.bytes)?;
        block.row_count += row_count;
        // The parcel, a copy of its strings, each row's place, and each column's word and description.
        block.footprint +=
            (block.bytes.len() - start) * 2 + row_count * 16 + column_count * (row_count * 4 + 96);
        if block.footprint >= self.piler.block_footprint {
            let size_bytes = block.bytes.len();
            self.close(pile);
            // The next block is likely to be as large. If it cannot be had now, writing to it will say so.
            self.open_blocks[pile].bytes.try_reserve_exact(size_bytes + size_bytes / 8).ok();
        }
        Ok(())
    }

    fn close(&mut self, pile: usize) {
        let OpenBlock { bytes, row_count, footprint } = std::mem::take(&mut self.open_blocks[pile]);
        if row_count > 0 {
            self.piler.footprint.fetch_add(footprint, Relaxed);
            self.piler.resident_footprint.fetch_add(footprint, Relaxed);
            lock(&self.piler.piles[pile]).blocks.push(Block::new(bytes, row_count, footprint));
        }
    }
}

/// Gathers one pile's share of several batches, so that its parcels are not tiny.
struct Stage {
    vectors: Vec<Vector>,
    row_count: usize,
    string_bytes: usize,
}

/// The form in which a vector's rows are staged.
fn plain_form(vector: &Vector) -> Form {
    if let form @ (Form::Words | Form::Decimal { .. }) = vector.form() { form } else { Form::Bytes }
}

impl Stage {
    fn has_room(&self, columns: &[&Vector], row_count: usize, block_footprint: usize) -> bool {
        self.row_count + row_count <= BATCH_ROWS
            && self.string_bytes < MOST_STAGED_BYTES.min(block_footprint / 4)
            && columns.iter().zip(&self.vectors).all(|(from, into)| plain_form(from) == into.form())
    }

    fn append(&mut self, columns: &[&Vector], rows: &Bitmap) -> Result<()> {
        let mut scratch = Entries::default();
        for (from, into) in columns.iter().zip(&mut self.vectors) {
            match plain_form(from) {
                _ if self.row_count > 0 => {}
                Form::Words => _ = into.start_words(),
                Form::Decimal { scale } => _ = into.start_decimal(scale),
                _ => into.start_bytes(),
            }
            if into.form() == Form::Bytes {
                for (position, row) in (self.row_count..).zip(rows.iter()) {
                    if let Value::Bytes(bytes) = from.value(row, &mut scratch)? {
                        self.string_bytes += bytes.len();
                        into.set_bytes(position, bytes)?;
                    }
                }
            } else {
                let (words, into) = (from.words(), &mut into.words_mut()[self.row_count..]);
                into.iter_mut().zip(rows.iter()).for_each(|(into, row)| *into = words[row]);
            }
            compact_bits(from.nulls(), rows, self.row_count, into.nulls_mut());
        }
        self.row_count += rows.count();
        Ok(())
    }

    fn flush(&mut self, pile: usize, packer: &mut Packer<'_>) -> Result<()> {
        self.string_bytes = 0;
        match std::mem::take(&mut self.row_count) {
            0 => Ok(()),
            row_count => packer.pack(pile, self.vectors.iter(), row_count),
        }
    }
}

/// Deals one thread's rows to the piles.
struct Divider<'a> {
    reader: KeyReader,
    stages: Vec<Stage>,
    packer: Packer<'a>,
    unkeyed_count: usize,
}

impl Divider<'_> {
    /// `stored` has the columns that the join needs.
    fn deal(&mut self, stored: &[&Vector], row_count: usize) -> Result<()> {
        let Piler { side, depth, piles, block_footprint, .. } = self.packer.piler;
        let keys: Vec<&Vector> = side.keys.iter().map(|&key| stored[side.slot_of(key)]).collect();
        let all = Bitmap::first(row_count);
        let unkeyed = null_rows(&keys) & all;
        if self.unkeyed_count == 0 && !unkeyed.is_empty() {
            lock(&piles[0]).has_null_key = true;
        }
        if piles.len() == 1 {
            self.unkeyed_count += unkeyed.count();
            return self.packer.pack(0, stored.iter().copied(), row_count);
        }
        let mut hashes = [absorb(1, depth.unwrap_or(0)); BATCH_ROWS];
        self.reader.hash(&keys, &all, &mut hashes[..row_count])?;
        // A row that can match nothing may go anywhere.
        for row in unkeyed.iter() {
            (hashes[row], self.unkeyed_count) = (self.unkeyed_count as u64, self.unkeyed_count + 1);
        }
        let mut shares = vec![Bitmap::EMPTY; piles.len()];
        for (row, &hash) in hashes[..row_count].iter().enumerate() {
            shares[(((absorb(hash, 1) >> 32) * piles.len() as u64) >> 32) as usize].insert(row);
        }
        for (pile, (stage, rows)) in self.stages.iter_mut().zip(&shares).enumerate() {
            if !stage.has_room(stored, rows.count(), *block_footprint) {
                stage.flush(pile, &mut self.packer)?;
            }
            stage.append(stored, rows)?;
        }
        Ok(())
    }
}

struct PilerConsumer<'a> {
    /// One for each column that the join needs.
    decoded: Vec<Vector>,
    divider: Divider<'a>,
}

impl Consumer for PilerConsumer<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, host: &dyn expr::Host) -> Result<()> {
        let (piler, mut stored) = (self.divider.packer.piler, Vec::with_capacity(self.decoded.len()));
        for (&column, decoded) in piler.side.columns.iter().zip(&mut self.decoded) {
            stored.push(columns[column].without_bulky_dictionary(row_count, decoded)?);
        }
        self.divider.deal(&stored, row_count)?;
        if piler.resident_footprint.load(Relaxed) > piler.most_resident_footprint.load(Relaxed) {
            host.maintain_sink()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Divider { stages, packer, .. } = &mut self.divider;
        for (pile, stage) in stages.iter_mut().enumerate() {
            stage.flush(pile, packer)?;
            packer.close(pile);
        }
        Ok(())
    }
}
