//! Rows that a join has put aside, in memory or in the spill file.

use std::sync::{Arc, Mutex};

use pgcolumnar_format::memory;

use super::SideShape;
use super::parcel::Parcel;
use crate::batch::{Batch, new_vectors};
use crate::error::Result;
use crate::operator::{Context, Operator, Sink};
use crate::scheduler::{Task, drain_tasks, lock};
use crate::vector::Vector;

/// The footprint of a full block. A join that needs no more never asks for the query's memory.
pub const BLOCK_FOOTPRINT: usize = 1 << 20;

/// Some parcels.
#[derive(Clone)]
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
    pub fn new(bytes: Vec<u8>, row_count: usize, footprint: usize) -> Self {
        Self { size_bytes: bytes.len(), bytes: Some(Arc::new(bytes)), spill_offset: 0, row_count, footprint }
    }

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

    /// Writes the blocks in memory to the spill file while other threads add more, and returns their footprint.
    pub fn spill(pile: &Mutex<Self>, context: &mut Context<'_>) -> usize {
        let mut footprint = 0;
        loop {
            let mut guard = lock(pile);
            let index = guard.first_resident;
            let Some(bytes) = guard.blocks.get_mut(index).and_then(|block| block.bytes.take()) else {
                return footprint;
            };
            guard.first_resident += 1;
            footprint += guard.blocks[index].footprint;
            drop(guard);
            let offset = context.host.write_spill(&bytes);
            lock(pile).blocks[index].spill_offset = offset;
            context.state.statistics.bytes_spilled += bytes.len() as u64;
        }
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
        let side = self.side.clone();
        let read = |block: &mut LoadedBlock, into: &mut [Vector]| block.read(&side, into);
        drain_tasks(context, sink, side.types.len() + 1, &mut |context| self.next_block(context), &read)
    }
}

impl Task for LoadedBlock {
    fn weight(&self) -> usize {
        self.bytes.len() / 4
    }
}
