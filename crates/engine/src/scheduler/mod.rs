//! Runs one pipeline's tasks on the calling thread and on helpers.
//!
//! Only the calling thread can read, so it feeds first: it keeps a few tasks ready for each helper, and
//! computes one itself whenever they have enough. A task that needs more bytes goes back to it rather than
//! making a helper wait. Helpers start once enough work has shown up, and are joined before [`run`] returns.

mod hosts;
mod jobs;
mod shared;

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub(crate) use self::hosts::{LocalHost, NoHost};
pub(crate) use self::jobs::{drain_tasks, for_each};
use self::shared::Shared;
use crate::error::Result;
use crate::expr;
use crate::operator::{Context, Sink};
use crate::spawn_scoped_helper;

pub(crate) trait Task: Send + 'static {
    /// Roughly the work to be done, in rows of a simple aggregation: some 3 ns each.
    fn weight(&self) -> usize;
}

/// The calling thread's side of a pipeline.
pub(crate) trait Feeder<T> {
    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<T>>;

    /// Takes a task that a worker gave back, and returns it if there is more to compute.
    fn resume(&mut self, task: T, _context: &mut Context<'_>) -> Result<Option<T>> {
        Ok(Some(task))
    }

    /// Where the workers' rows go, if to a sink.
    fn sink(&self) -> Option<&dyn Sink> {
        None
    }
}

/// One thread's side of a pipeline.
pub(crate) trait Worker<T> {
    /// Returns the task if it has to go back to the feeder.
    fn work(&mut self, task: T, host: &dyn expr::Host) -> Result<Option<T>>;

    fn finish(&mut self) -> Result<()>;
}

pub(crate) fn run<T: Task, W: Worker<T>>(
    context: &mut Context<'_>,
    feeder: &mut dyn Feeder<T>,
    new_worker: &(dyn Fn() -> Result<W> + Sync),
) -> Result<()> {
    let shared = Arc::new(Shared::new());
    std::thread::scope(|scope| {
        // Dropped before the scope joins, also when the host unwinds.
        let _registration = Registration::new(shared.clone());
        let mut helpers = Vec::new();
        let mut start_helper = || {
            shared.lock().helper_count += 1;
            let helper = spawn_scoped_helper(scope, || shared.help(new_worker));
            helper.map(|helper| helpers.push(helper)).inspect_err(|_| shared.lock().helper_count -= 1).is_ok()
        };
        let mut worker = new_worker()?;
        shared.lead(context, feeder, &mut worker, &mut start_helper)?;
        shared.change(|state| state.is_closed = true);
        as_task(context, |_| worker.finish())?;
        shared.wait_for_helpers().error.take().map_or(Ok(()), Err)
    })
}

fn as_task<R>(context: &mut Context<'_>, work: impl FnOnce(&mut Context<'_>) -> R) -> R {
    let start = Instant::now();
    let result = work(context);
    context.state.statistics.task_time += start.elapsed();
    result
}

/// Stops the helpers of the calling thread's queries and waits for them. It is for a process that exits from
/// inside a call of the host, without unwinding.
pub fn stop_helpers() {
    RUNNING.with_borrow(|running| running.iter().for_each(|pipeline| pipeline.stop()));
}

thread_local! {
    static RUNNING: RefCell<Vec<Arc<dyn Stop>>> = const { RefCell::new(Vec::new()) };
}

trait Stop {
    fn stop(&self);
}

/// Lists a pipeline in `RUNNING`, and stops it when dropped.
struct Registration;

impl Registration {
    fn new(pipeline: Arc<dyn Stop>) -> Self {
        RUNNING.with_borrow_mut(|running| running.push(pipeline));
        Self
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(pipeline) = RUNNING.with_borrow_mut(Vec::pop) {
            pipeline.stop();
        }
    }
}

/// Locks a mutex whose contents stay usable after a panic, which is reported by other means.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
