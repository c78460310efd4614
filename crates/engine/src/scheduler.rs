//! Runs one pipeline's tasks on the calling thread and on helpers.
//!
//! Only the calling thread can read, so it feeds first: it keeps a few tasks ready for each helper, and
//! computes one itself whenever they have enough. A task that needs more bytes goes back to it rather than
//! making a helper wait. Helpers start once enough work has shown up, and are joined before [`run`] returns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use crate::batch::{compact, expand, new_vectors};
use crate::error::{Error, Result};
use crate::expr::{self, HostCall};
use crate::operator::{Context, Sink};
use crate::spawn_scoped_helper;
use crate::vector::{Bitmap, EvalError, Vector};

/// Each further helper must be earned by this much work, as starting and joining one takes some 50 µs.
const WEIGHT_PER_HELPER: usize = 40_000;
/// Sleeping and waking takes about as long.
const SPIN_TIME: Duration = Duration::from_micros(50);
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(10);
/// A helper whose task made more calls of the host than this mostly waits, so it retires.
const MOST_CALLS_PER_TASK: usize = 8;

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
        let mut state = shared.lock();
        while state.helper_count > 0 {
            state = shared.wait(state);
        }
        state.error.take().map_or(Ok(()), Err)
    })
}

/// Does some independent jobs, each given with its weight, on as many threads as they are worth.
pub(crate) fn for_each<J: Send>(
    context: &mut Context<'_>,
    jobs: Vec<(J, usize)>,
    work: &(dyn Fn(J) -> Result<()> + Sync),
) -> Result<()> {
    let (jobs, weights): (Vec<_>, Vec<_>) =
        jobs.into_iter().map(|(job, weight)| (Mutex::new(Some(job)), weight)).unzip();
    run_indexed(context, weights, &|index| lock(&jobs[index]).take().map_or(Ok(()), work))
}

type IndexedWork<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

fn run_indexed(context: &mut Context<'_>, weights: Vec<usize>, work: IndexedWork<'_>) -> Result<()> {
    /// An index and a weight.
    type Job = (usize, usize);

    impl Task for Job {
        fn weight(&self) -> usize {
            self.1
        }
    }

    impl Feeder<Job> for std::iter::Enumerate<std::vec::IntoIter<usize>> {
        fn next(&mut self, _: &mut Context<'_>) -> Result<Option<Job>> {
            Ok(Iterator::next(self))
        }
    }

    struct JobWorker<'a>(IndexedWork<'a>);

    impl Worker<Job> for JobWorker<'_> {
        fn work(&mut self, (index, _): Job, _: &dyn expr::Host) -> Result<Option<Job>> {
            self.0(index).map(|()| None)
        }

        fn finish(&mut self) -> Result<()> {
            Ok(())
        }
    }

    run(context, &mut weights.into_iter().enumerate(), &|| Ok(JobWorker(work)))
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

struct State<T> {
    ready: VecDeque<T>,
    returned: VecDeque<T>,
    calls: VecDeque<Call>,
    /// Tasks that helpers hold.
    busy_count: usize,
    helper_count: usize,
    sleeper_count: usize,
    /// No task will come any more.
    is_closed: bool,
    /// Once set, helpers leave without finishing.
    error: Option<Error>,
}

/// A helper's call of the host. It owns copies of the arguments, so either side may give up at any time.
struct Call {
    call: HostCall,
    arguments: Vec<Vector>,
    row_count: usize,
    reply: mpsc::Sender<std::result::Result<Vector, EvalError>>,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    /// Lets a thread watch for a change without the lock.
    change_count: AtomicU64,
    has_failed: AtomicBool,
    /// Set by a helper that waits for the sink to be maintained.
    wants_maintenance: AtomicBool,
}

impl<T> Stop for Shared<T> {
    fn stop(&self) {
        self.fail(EvalError::Stopped.into());
        let mut state = self.lock();
        while state.helper_count > 0 {
            state = self.wait(state);
        }
    }
}

impl<T> Shared<T> {
    fn new() -> Self {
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

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        lock(&self.state)
    }

    fn change(&self, change: impl FnOnce(&mut State<T>)) {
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

    /// Returns after a change, or after a while.
    fn wait<'a>(&'a self, state: MutexGuard<'a, State<T>>) -> MutexGuard<'a, State<T>> {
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
    fn lead(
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
                    worker.work(task, &LocalHost { attend: &|host| self.attend(host), ..local })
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

    fn help<W: Worker<T>>(&self, new_worker: &dyn Fn() -> Result<W>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.work_until_closed(&mut new_worker()?)));
        if let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::Panic(panic_message(&*panic)))) {
            self.fail(error);
        }
        self.change(|state| state.helper_count -= 1);
    }

    fn work_until_closed(&self, worker: &mut dyn Worker<T>) -> Result<()> {
        let host = RemoteHost { shared: self, call_count: Cell::new(0) };
        while host.call_count.take() <= MOST_CALLS_PER_TASK {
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

/// Locks a mutex whose contents stay usable after a panic, which is reported by other means.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("unknown panic").to_owned()
}

impl Call {
    fn answer(self, host: &dyn expr::Host) {
        let mut result = Vector::default();
        let arguments: Vec<_> = self.arguments.iter().collect();
        let outcome = host.call(self.call, &arguments, &Bitmap::first(self.row_count), &mut result);
        // The helper is gone only if the pipeline has failed already.
        self.reply.send(outcome.map(|()| result)).ok();
    }
}

/// The host as the calling thread's own consumers see it.
pub(crate) struct LocalHost<'a, 'b> {
    context: RefCell<&'a mut Context<'b>>,
    sink: Option<&'a dyn Sink>,
    /// Called between batches, to serve the helpers.
    attend: &'a dyn Fn(&LocalHost<'_, '_>),
}

impl<'a, 'b> LocalHost<'a, 'b> {
    pub fn new(context: &'a mut Context<'b>, sink: Option<&'a dyn Sink>) -> Self {
        Self { context: RefCell::new(context), sink, attend: &|_| {} }
    }

    fn maintain(&self) {
        if let Some(sink) = self.sink {
            sink.maintain(&mut self.context.borrow_mut());
        }
    }
}

impl expr::Host for LocalHost<'_, '_> {
    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> std::result::Result<(), EvalError> {
        self.context.borrow().host.call(call, args, rows, out)
    }

    fn check_stop(&self) -> std::result::Result<(), EvalError> {
        (self.attend)(self);
        self.context.borrow().host.check_stop()
    }

    fn maintain_sink(&self) -> std::result::Result<(), EvalError> {
        self.maintain();
        Ok(())
    }
}

/// The host as a helper sees it: each call waits for the calling thread.
struct RemoteHost<'a, T> {
    shared: &'a Shared<T>,
    call_count: Cell<usize>,
}

impl<T> expr::Host for RemoteHost<'_, T> {
    fn check_stop(&self) -> std::result::Result<(), EvalError> {
        if self.shared.has_failed.load(Relaxed) { Err(EvalError::Stopped) } else { Ok(()) }
    }

    fn maintain_sink(&self) -> std::result::Result<(), EvalError> {
        let shared = self.shared;
        shared.change(|_| shared.wants_maintenance.store(true, Relaxed));
        let mut state = shared.lock();
        while shared.wants_maintenance.load(Relaxed) && state.error.is_none() {
            state = shared.wait(state);
        }
        self.check_stop()
    }

    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> std::result::Result<(), EvalError> {
        self.call_count.set(self.call_count.get() + 1);
        let mut arguments = new_vectors(args.len());
        args.iter().zip(&mut arguments).try_for_each(|(from, into)| compact(from, rows, into))?;
        let (reply, answer) = mpsc::channel();
        self.shared
            .change(|state| state.calls.push_back(Call { call, arguments, row_count: rows.count(), reply }));
        loop {
            match answer.recv_timeout(INTERRUPT_INTERVAL) {
                Ok(result) => return expand(&result?, rows, out),
                Err(mpsc::RecvTimeoutError::Timeout) if self.shared.lock().error.is_none() => {}
                Err(_) => return Err(EvalError::Stopped),
            }
        }
    }
}
