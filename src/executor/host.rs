//! What the backend thread does for the engine.

use pgcolumnar_engine::expr::{self, HostCall};
use pgcolumnar_engine::vector::{Bitmap, EvalError, Vector};
use pgcolumnar_engine::{Piece, Resources};
use pgrx::pg_sys;

use super::fallback::Fallback;
use super::source::Source;
use super::spill::SpillFile;
use crate::budget::{self, Budget};

/// The estimate for a grouping is its worst case. On a busy server, reserving that would make others spill.
const FIRST_GROUPING_BYTES: usize = 64 << 20;

pub struct Host {
    pub fallback: Fallback,
    /// Indexed by scan id.
    pub sources: Vec<Source>,
    /// The most that the plan's joins could use without spilling.
    pub join_memory_bytes: usize,
    /// The same for its groupings, which can also ask for memory as they go.
    pub grouping_memory_bytes: usize,
    /// False when PostgreSQL's own workers share the scan.
    pub wants_helpers: bool,
    /// Held only during a call into the engine, so that an idle cursor keeps none.
    threads: Option<Budget>,
    helper_count: usize,
    memory: Option<Budget>,
    spill: Option<SpillFile>,
}

impl Host {
    pub fn new(fallback: Fallback) -> Self {
        Self {
            fallback,
            sources: Vec::new(),
            join_memory_bytes: 0,
            grouping_memory_bytes: 0,
            wants_helpers: true,
            threads: None,
            helper_count: 0,
            memory: None,
            spill: None,
        }
    }

    /// To be called when the engine returns.
    pub fn pause(&mut self) {
        self.threads = None;
    }

    pub fn close(self) {
        if let Some(spill) = self.spill {
            spill.close();
        }
    }
}

impl expr::Host for Host {
    fn check_stop(&self) -> Result<(), EvalError> {
        pg_sys::check_for_interrupts!();
        budget::check_headroom();
        Ok(())
    }

    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> Result<(), EvalError> {
        self.fallback.call(call, args, rows, out)
    }
}

impl pgcolumnar_engine::Host for Host {
    fn next_piece(&mut self, scan_id: usize) -> Option<Piece> {
        if self.threads.is_none() && self.helper_count > 0 {
            self.threads = Some(Budget::acquire(self.helper_count + 1));
        }
        self.sources[scan_id].next_piece()
    }

    fn check_interrupts(&mut self) {
        pg_sys::check_for_interrupts!();
        crate::budget::check_headroom();
    }

    fn acquire_resources(&mut self) -> Resources {
        pgcolumnar_engine::fit_retention_to(budget::memory_limit_bytes());
        let threads = Budget::acquire(if self.wants_helpers { budget::thread_limit() } else { 1 });
        self.helper_count = self.threads.insert(threads).helper_count();
        let memory = self.memory.insert(Budget::acquire(1));
        let is_server_busy = self.wants_helpers && self.helper_count + 1 < budget::thread_limit();
        let grouping_bytes =
            self.grouping_memory_bytes.min(if is_server_busy { FIRST_GROUPING_BYTES } else { usize::MAX });
        memory.reserve_memory(self.join_memory_bytes.saturating_add(grouping_bytes));
        Resources { helper_count: self.helper_count, memory_bytes: memory.memory_bytes() }
    }

    fn grow_memory(&mut self, wanted_bytes: usize) -> Option<usize> {
        let memory = self.memory.as_mut()?;
        let held_bytes = memory.memory_bytes();
        memory.reserve_memory(wanted_bytes);
        Some(memory.memory_bytes()).filter(|&granted_bytes| granted_bytes > held_bytes)
    }

    fn write_spill(&mut self, bytes: &[u8]) -> u64 {
        self.spill.get_or_insert_with(SpillFile::create).append(bytes)
    }

    fn read_spill(&mut self, offset: u64, into: &mut [u8]) {
        self.spill.get_or_insert_with(SpillFile::create).read(offset, into);
    }
}
