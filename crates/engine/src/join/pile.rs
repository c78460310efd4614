//! Rows that a join has put aside, in memory or in the spill file, and their division by hash.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use pgcolumnar_format::memory;

use super::coding::{KeyReader, absorb, null_rows};
use super::parcel::{Parcel, ParcelWriter};
use super::{SideShape, allowance};
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::expr;
use crate::operator::{Consumer, Context, Operator, Sink};
use crate::scheduler::{self, Feeder, Task, Worker, lock};
use crate::vector::{BATCH_ROWS, Bitmap, Entries, Form, Value, Vector};

/// The footprint of a full block. A join that needs no more never asks for the query's memory.
pub const BLOCK_FOOTPRINT: usize = 1 << 20;
/// A partition's waiting strings are written out when they pass this size.
const MOST_STAGED_BYTES: usize = 64 << 10;

/// Some parcels.
#[derive(Clone, Default)]
pub struct Block {
    /// `None` once they are in the spill file.
    bytes: Option<Arc<Vec<u8>>>,
    spill_offset: u64,
    size_bytes: usize,
    pub row_count: usize,
    /// The most memory that its rows take while a table is made of them.
    pub footprint: usize,
}

impl Block {
    pub fn load(&self, context: &mut Context<'_>) -> Result<Arc<Vec<u8>>> {
        if let Some(bytes) = &self.bytes {
            return Ok(bytes.clone());
        }
        let mut bytes = memory::filled(0, self.size_bytes)?;
        context.host.check_interrupts();
        context.host.read_spill(self.spill_offset, &mut bytes);
        Ok(Arc::new(bytes))
    }
}

#[derive(Clone, Default)]
pub struct Pile {
    pub blocks: Vec<Block>,
    /// The blocks before this one are in the spill file.
    first_resident: usize,
    pub has_null_key: bool,
}

impl Pile {
    pub fn row_count(&self) -> usize {
        self.blocks.iter().map(|block| block.row_count).sum()
    }

    pub fn footprint(&self) -> usize {
        self.blocks.iter().map(|block| block.footprint).sum()
    }
}

/// Takes the rows of one side into piles.
pub struct Piler<'a> {
    side: &'a SideShape,
    piles: Vec<Mutex<Pile>>,
    /// Set if the rows are divided and all spilled. Each depth divides them by another hash.
    depth: Option<u64>,
    block_footprint: usize,
    footprint: AtomicUsize,
}

impl<'a> Piler<'a> {
    /// One pile, which spills only if no table could be made of it.
    pub fn whole(side: &'a SideShape) -> Self {
        Self { depth: None, ..Self::dividing(side, 1, 0, BLOCK_FOOTPRINT) }
    }

    pub fn dividing(side: &'a SideShape, pile_count: usize, depth: u64, block_footprint: usize) -> Self {
        let piles = (0..pile_count).map(|_| Mutex::default()).collect();
        Self { side, piles, depth: Some(depth), block_footprint, footprint: AtomicUsize::new(0) }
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
        Ok(Box::new(PilerConsumer {
            reader: KeyReader::default(),
            stages: (0..self.piles.len()).map(stage).collect(),
            packer: Packer {
                piler: self,
                writer: ParcelWriter::new(),
                open_blocks: self.piles.iter().map(|_| Default::default()).collect(),
            },
            unkeyed_count: 0,
        }))
    }

    fn maintain(&self, context: &mut Context<'_>) {
        let footprint = self.footprint.load(Relaxed);
        if self.depth.is_none() && footprint <= allowance(footprint, context) {
            return;
        }
        for pile in &self.piles {
            loop {
                let mut guard = lock(pile);
                let index = guard.first_resident;
                let Some(bytes) = guard.blocks.get_mut(index).and_then(|block| block.bytes.take()) else {
                    break;
                };
                guard.first_resident += 1;
                drop(guard);
                let offset = context.host.write_spill(&bytes);
                lock(pile).blocks[index].spill_offset = offset;
                context.state.statistics.bytes_spilled += bytes.len() as u64;
            }
        }
    }
}

struct Packer<'a> {
    piler: &'a Piler<'a>,
    writer: ParcelWriter,
    /// One for each pile.
    open_blocks: Vec<(Block, Vec<u8>)>,
}

impl Packer<'_> {
    fn pack<'v>(
        &mut self,
        pile: usize,
        columns: impl Iterator<Item = &'v Vector>,
        row_count: usize,
    ) -> Result<()> {
        let (block, bytes) = &mut self.open_blocks[pile];
        let (start, column_count) = (bytes.len(), self.piler.side.columns.len());
        self.writer.write(columns, row_count, bytes)?;
        block.row_count += row_count;
        // The parcel, a copy of its strings, each row's place, and each column's word and description.
        block.footprint += (bytes.len() - start) * 2 + row_count * 16 + column_count * (row_count * 4 + 96);
        if block.footprint >= self.piler.block_footprint {
            self.close(pile);
        }
        Ok(())
    }

    fn close(&mut self, pile: usize) {
        let (block, bytes) = std::mem::take(&mut self.open_blocks[pile]);
        if block.row_count > 0 {
            self.open_blocks[pile].1.try_reserve_exact(bytes.len() + bytes.len() / 8).ok();
            self.piler.footprint.fetch_add(block.footprint, Relaxed);
            let block = Block { size_bytes: bytes.len(), bytes: Some(Arc::new(bytes)), ..block };
            lock(&self.piler.piles[pile]).blocks.push(block);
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
    fn has_room(&self, columns: &[&Vector], row_count: usize) -> bool {
        self.row_count + row_count <= BATCH_ROWS
            && self.string_bytes < MOST_STAGED_BYTES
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
            crate::batch::compact_bits(from.nulls(), rows, self.row_count, into.nulls_mut());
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

struct PilerConsumer<'a> {
    reader: KeyReader,
    stages: Vec<Stage>,
    packer: Packer<'a>,
    unkeyed_count: usize,
}

impl Consumer for PilerConsumer<'_> {
    fn push(&mut self, columns: &[Vector], row_count: usize, _: &dyn expr::Host) -> Result<()> {
        let Piler { side, depth, piles, .. } = self.packer.piler;
        let (keys, all) = (side.keys_of(columns), Bitmap::first(row_count));
        let (stored, unkeyed) = (side.columns.iter().map(|&column| &columns[column]), null_rows(&keys) & all);
        if self.unkeyed_count == 0 && !unkeyed.is_empty() {
            lock(&piles[0]).has_null_key = true;
        }
        if piles.len() == 1 {
            self.unkeyed_count += unkeyed.count();
            return self.packer.pack(0, stored, row_count);
        }
        let mut hashes = [absorb(1, depth.unwrap_or(0)); BATCH_ROWS];
        self.reader.hash(&keys, &all, &mut hashes[..row_count])?;
        // A row that can match nothing may go anywhere.
        for row in unkeyed.iter() {
            (hashes[row], self.unkeyed_count) = (self.unkeyed_count as u64, self.unkeyed_count + 1);
        }
        let (stored, mut shares) = (stored.collect::<Vec<_>>(), vec![Bitmap::EMPTY; piles.len()]);
        for (row, &hash) in hashes[..row_count].iter().enumerate() {
            shares[(((absorb(hash, 1) >> 32) * piles.len() as u64) >> 32) as usize].insert(row);
        }
        for (pile, (stage, rows)) in self.stages.iter_mut().zip(&shares).enumerate() {
            if !stage.has_room(&stored, rows.count()) {
                stage.flush(pile, &mut self.packer)?;
            }
            stage.append(&stored, rows)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        for (pile, stage) in self.stages.iter_mut().enumerate() {
            stage.flush(pile, &mut self.packer)?;
            self.packer.close(pile);
        }
        Ok(())
    }
}

/// Reads a pile back. One more column than the side's has, in its first row, that row's number in the pile.
pub struct PileScan {
    side: SideShape,
    blocks: std::vec::IntoIter<Block>,
    next_row: usize,
    /// When pulled.
    current: Option<LoadedBlock>,
}

struct LoadedBlock {
    bytes: Arc<Vec<u8>>,
    read_bytes: usize,
    next_row: usize,
}

impl LoadedBlock {
    /// Returns the next parcel's row count.
    fn read(&mut self, side: &SideShape, into: &mut [Vector]) -> Result<Option<usize>> {
        let mut rest = &self.bytes[self.read_bytes..];
        let Some(parcel) = Parcel::split_off(&mut rest, side.columns.len()) else { return Ok(None) };
        for (from, &column) in parcel.columns.iter().zip(&side.columns) {
            from.read(side.types[column], parcel.row_count, &mut into[column])?;
        }
        into[side.types.len()].start_words()[0] = self.next_row as i64;
        (self.read_bytes, self.next_row) = (self.bytes.len() - rest.len(), self.next_row + parcel.row_count);
        Ok(Some(parcel.row_count))
    }
}

impl PileScan {
    pub fn new(side: &SideShape, pile: Pile) -> Self {
        Self { side: side.clone(), blocks: pile.blocks.into_iter(), next_row: 0, current: None }
    }

    fn next_block(&mut self, context: &mut Context<'_>) -> Result<Option<LoadedBlock>> {
        let Some(block) = self.blocks.next() else { return Ok(None) };
        let next_row = self.next_row;
        self.next_row += block.row_count;
        Ok(Some(LoadedBlock { bytes: block.load(context)?, read_bytes: 0, next_row }))
    }
}

impl Operator for PileScan {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>> {
        let mut columns = new_vectors(self.side.types.len() + 1);
        loop {
            if let Some(block) = &mut self.current
                && let Some(row_count) = block.read(&self.side, &mut columns)?
            {
                return Ok(Some(Batch { row_count, columns }));
            }
            let Some(block) = self.next_block(context)? else { return Ok(None) };
            self.current = Some(block);
        }
    }

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        let side = &self.side.clone();
        let new_worker = || {
            Ok(PileWorker { side, vectors: new_vectors(side.types.len() + 1), consumer: sink.consumer()? })
        };
        scheduler::run(context, &mut PileFeeder { scan: self, sink }, &new_worker)
    }
}

impl Task for LoadedBlock {
    fn weight(&self) -> usize {
        self.bytes.len() / 4
    }
}

struct PileFeeder<'a> {
    scan: &'a mut PileScan,
    sink: &'a dyn Sink,
}

impl Feeder<LoadedBlock> for PileFeeder<'_> {
    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<LoadedBlock>> {
        self.sink.maintain(context);
        self.scan.next_block(context)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self.sink)
    }
}

struct PileWorker<'a> {
    side: &'a SideShape,
    vectors: Vec<Vector>,
    consumer: Box<dyn Consumer + 'a>,
}

impl Worker<LoadedBlock> for PileWorker<'_> {
    fn work(&mut self, mut block: LoadedBlock, host: &dyn expr::Host) -> Result<Option<LoadedBlock>> {
        while let Some(row_count) = block.read(self.side, &mut self.vectors)? {
            host.check_stop()?;
            self.consumer.push(&self.vectors, row_count, host)?;
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<()> {
        self.consumer.finish()
    }
}
