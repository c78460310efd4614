//! What the threads of one pipeline share, and the loops that they run on it.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::hosts::{Call, LocalHost, RemoteHost};
use super::{Feeder, Stop, Task, Worker, as_task, lock};
use crate::error::{Error, Result};
use crate::operator::Context;
use crate::vector::EvalError;

/// Each further helper must be earned by this much work, as starting and joining one takes some 50 µs.
const WEIGHT_PER_HELPER: usize = 40_000;
/// Sleeping and waking takes about as long.
const SPIN_TIME: Duration = Duration::from_micros(50);
pub const INTERRUPT_INTERVAL: Duration = Duration::from_millis(10);
/// A helper whose task made more calls of the host than this mostly waits, so it retires.
const MOST_CALLS_PER_TASK: usize = 8;

pub struct State<T> {
    ready: VecDeque<T>,
    returned: VecDeque<T>,
    pub calls: VecDeque<Call>,
    /// Tasks that helpers hold.
    busy_count: usize,
    pub helper_count: usize,
    sleeper_count: usize,
    /// No task will come any more.
    pub is_closed: bool,
    /// Once set, helpers leave without finishing.
    pub error: Option<Error>,
}

pub struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    /// Lets a thread watch for a change without the lock.
    change_count: AtomicU64,
    pub has_failed: AtomicBool,
    /// Set by a helper that waits for the sink to be maintained.
    pub wants_maintenance: AtomicBool,
}

impl<T> Stop for Shared<T> {
    fn stop(&self) {
        self.fail(EvalError::Stopped.into());
        drop(self.wait_for_helpers());
    }
}

impl<T> Shared<T> {
    pub fn new() -> Self {
        let state = State {
            ready: VecDeque::new(),
            returned: VecDeque::new(),
            calls: VecDeque::new(),
            busy_count: 0,
            helper_count: 0,
            sleeper_count: 0,
            is_closed: false,
            error: None,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            change_count: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            wants_maintenance: AtomicBool::new(false),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State<T>> {
        lock(&self.state)
    }

    pub fn change(&self, change: impl FnOnce(&mut State<T>)) {
        let mut state = self.lock();
        change(&mut state);
        self.change_count.fetch_add(1, Relaxed);
        let has_sleepers = state.sleeper_count > 0;
        drop(state);
        if has_sleepers {
            self.changed.notify_all();
        }
    }

    fn fail(&self, error: Error) {
        self.change(|state| {
            state.error.get_or_insert(error);
            state.calls.clear();
            self.has_failed.store(true, Relaxed);
        });
    }

    /// Maintains the sink if a helper waits for that.
    fn attend(&self, host: &LocalHost<'_, '_>) {
        if self.wants_maintenance.load(Relaxed) {
            host.maintain();
            self.change(|_| self.wants_maintenance.store(false, Relaxed));
        }
    }

    pub fn wait_for_helpers(&self) -> MutexGuard<'_, State<T>> {
        let mut state = self.lock();
        while state.helper_count > 0 {
            state = self.wait(state);
        }
        state
    }

    /// Returns after a change, or after a while.
    pub fn wait<'a>(&'a self, state: MutexGuard<'a, State<T>>) -> MutexGuard<'a, State<T>> {
        let (seen, start) = (self.change_count.load(Relaxed), Instant::now());
        drop(state);
        while self.change_count.load(Relaxed) == seen && start.elapsed() < SPIN_TIME {
            std::hint::spin_loop();
        }
        let mut state = self.lock();
        if self.change_count.load(Relaxed) == seen {
            state.sleeper_count += 1;
            state = self
                .changed
                .wait_timeout(state, INTERRUPT_INTERVAL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            state.sleeper_count -= 1;
        }
        state
    }
}

impl<T: Task> Shared<T> {
    /// The calling thread's loop, until every task is done.
    pub fn lead(
        &self,
        context: &mut Context<'_>,
        feeder: &mut dyn Feeder<T>,
        worker: &mut dyn Worker<T>,
        start_helper: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let (mut is_fed, mut fed_weight, mut started_count) = (false, 0, 0);
        let mut next_helper_weight = WEIGHT_PER_HELPER;
        loop {
            context.host.check_interrupts();
            self.attend(&LocalHost::new(context, feeder.sink()));
            let mut state = self.lock();
            if let Some(error) = state.error.take() {
                state.error = Some(EvalError::Stopped.into());
                return Err(error);
            }
            let wants_helper = fed_weight >= next_helper_weight;
            if let Some(call) = state.calls.pop_front() {
                drop(state);
                call.answer(context.host);
            } else if let Some(task) = state.returned.pop_front() {
                drop(state);
                if let Some(task) = feeder.resume(task, context)? {
                    self.change(|state| state.ready.push_front(task));
                }
            } else if wants_helper && state.ready.len() > 1 {
                drop(state);
                if started_count < context.resources().helper_count && start_helper() {
                    (started_count, next_helper_weight) =
                        (started_count + 1, next_helper_weight + WEIGHT_PER_HELPER);
                    let statistics = &mut context.state.statistics;
                    statistics.helper_count = statistics.helper_count.max(started_count);
                } else {
                    next_helper_weight = usize::MAX;
                }
            } else if !is_fed && state.ready.len() <= (2 * state.helper_count).max(wants_helper.into()) {
                drop(state);
                match feeder.next(context)? {
                    Some(task) => {
                        fed_weight += task.weight();
                        self.change(|state| state.ready.push_back(task));
                    }
                    None => is_fed = true,
                }
            } else if let Some(task) = state.ready.pop_front() {
                drop(state);
                let returned = as_task(context, |context| {
                    let local = LocalHost::new(context, feeder.sink());
                    worker.work(task, &local.attending(&|host| self.attend(host)))
                });
                if let Some(task) = returned? {
                    self.lock().returned.push_back(task);
                }
            } else if state.busy_count > 0 {
                drop(self.wait(state));
            } else {
                return Ok(());
            }
        }
    }

    pub fn help<W: Worker<T>>(&self, new_worker: &dyn Fn() -> Result<W>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.work_until_closed(&mut new_worker()?)));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::Panic(panic_message(&*panic)))) {
            self.fail(error);
        }
        self.change(|state| state.helper_count -= 1);
    }

    fn work_until_closed(&self, worker: &mut dyn Worker<T>) -> Result<()> {
        let host = RemoteHost::new(self);
        while host.take_call_count() <= MOST_CALLS_PER_TASK {
            let mut state = self.lock();
            while state.ready.is_empty() && !state.is_closed && state.error.is_none() {
                state = self.wait(state);
            }
            if state.error.is_some() {
                return Ok(());
            }
            let Some(task) = state.ready.pop_front() else { break };
            state.busy_count += 1;
            drop(state);
            let returned = worker.work(task, &host)?;
            self.change(|state| {
                state.busy_count -= 1;
                state.returned.extend(returned);
            });
        }
        worker.finish()
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown panic").to_owned()
}
