//! The helper threads that parse, decode and encode what this backend loads.
//!
//! All stages of a load share one queue, so each core does whichever is due. The backend works on the queue
//! too while it waits, which is also how a load runs when the budget has no thread to spare.
//!
//! A task owns what it works on. So an abort need not wait for a helper: it only drops the tasks.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{self, Rc};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use pgrx::PgSqlErrorCode;

use crate::budget::{self, Budget};
use crate::errors::fail;

/// How long the backend waits for a helper before it looks for interrupts again.
const PATIENCE: Duration = Duration::from_millis(10);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<Weak<dyn Run>>,
    helper_count: usize,
    /// Helpers above this number end after their current task.
    helper_limit: usize,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn help(&self) {
        let mut queue = lock(&self.queue);
        while queue.helper_count <= queue.helper_limit {
            queue = match queue.tasks.pop_front() {
                Some(task) => {
                    drop(queue);
                    task.upgrade().inspect(|task| task.run());
                    lock(&self.queue)
                }
                None => self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner),
            };
        }
        queue.helper_count -= 1;
    }
}

/// The helpers end, and their share of the budget is returned, when the last reference goes.
#[derive(Default)]
pub struct Crew {
    shared: Arc<Shared>,
    budget: RefCell<Option<Budget>>,
}

thread_local! {
    static CURRENT: RefCell<rc::Weak<Crew>> = const { RefCell::new(rc::Weak::new()) };
}

impl Crew {
    pub fn get() -> Rc<Self> {
        CURRENT.with_borrow_mut(|current| {
            current.upgrade().unwrap_or_else(|| {
                let crew = Rc::default();
                *current = Rc::downgrade(&crew);
                crew
            })
        })
    }

    /// Queues `work`, which must not call PostgreSQL. It starts no helper.
    pub fn submit<T: Send + 'static>(self: &Rc<Self>, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        let progress = Progress::Queued(Box::new(work));
        let cell = Arc::new(TaskCell { progress: Mutex::new(progress), ended: Condvar::new() });
        let mut queue = lock(&self.shared.queue);
        // Without helpers, nothing else removes the tasks that their owners have run.
        while queue.tasks.pop_front_if(|task| task.strong_count() == 0).is_some() {}
        queue.tasks.push_back(Arc::downgrade(&cell) as _);
        drop(queue);
        self.shared.changed.notify_one();
        Task { cell, crew: self.clone() }
    }

    pub fn queue_len(&self) -> usize {
        lock(&self.shared.queue).tasks.len()
    }

    /// Brings the helpers up to `wanted`, as far as the budget allows.
    pub fn hire(&self, wanted: usize) {
        let wanted = wanted.min(budget::thread_limit() - 1);
        if wanted <= lock(&self.shared.queue).helper_limit {
            return;
        }
        self.budget.take();
        let budget = Budget::acquire(wanted + 1);
        let mut queue = lock(&self.shared.queue);
        queue.helper_limit = budget.helper_count();
        self.budget.replace(Some(budget));
        while queue.helper_count < queue.helper_limit {
            let shared = self.shared.clone();
            // What a thread that fails to start would have done is left to the others.
            if pgcolumnar_engine::spawn_helper(move || shared.help()).is_err() {
                break;
            }
            queue.helper_count += 1;
        }
    }

    /// Gives the threads back to the server until the next `hire`.
    pub fn dismiss(&self) {
        lock(&self.shared.queue).helper_limit = 0;
        self.shared.changed.notify_all();
        self.budget.take();
    }

    /// Runs a queued task on this thread. False if there was none.
    ///
    /// It takes the newest, which is a short one, since the helpers depend on the backend for more.
    pub fn lend_a_hand(&self) -> bool {
        let task = lock(&self.shared.queue).tasks.pop_back();
        task.map(|task| task.upgrade().inspect(|task| task.run())).is_some()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.dismiss();
    }
}

trait Run: Send + Sync {
    /// Does nothing if another thread has begun.
    fn run(&self);
}

enum Progress<T> {
    Queued(Box<dyn FnOnce() -> T + Send>),
    Running,
    /// Without a result after a panic.
    Ended(Option<T>),
}

struct TaskCell<T> {
    progress: Mutex<Progress<T>>,
    ended: Condvar,
}

impl<T: Send> Run for TaskCell<T> {
    fn run(&self) {
        let mut progress = lock(&self.progress);
        match std::mem::replace(&mut *progress, Progress::Running) {
            Progress::Queued(work) => {
                drop(progress);
                let result = catch_unwind(AssertUnwindSafe(work)).ok();
                *lock(&self.progress) = Progress::Ended(result);
                self.ended.notify_one();
            }
            other => *progress = other,
        }
    }
}

/// Dropping it cancels the work, unless that has begun.
pub struct Task<T> {
    cell: Arc<TaskCell<T>>,
    crew: Rc<Crew>,
}

impl<T: Send> Task<T> {
    pub fn has_ended(&self) -> bool {
        matches!(*lock(&self.cell.progress), Progress::Ended(_))
    }

    /// Works until the result is there, and takes it. If that is interrupted it can be called again.
    pub fn finish(&self) -> T {
        loop {
            pgrx::check_for_interrupts!();
            self.cell.run();
            if let Progress::Ended(result) = &mut *lock(&self.cell.progress) {
                return result.take().unwrap_or_else(|| {
                    fail(PgSqlErrorCode::ERRCODE_INTERNAL_ERROR, "a helper thread failed")
                });
            }
            if !self.crew.lend_a_hand() {
                let is_running = |progress: &mut Progress<T>| matches!(progress, Progress::Running);
                drop(self.cell.ended.wait_timeout_while(lock(&self.cell.progress), PATIENCE, is_running));
            }
        }
    }
}

/// Tasks whose results are wanted in order.
pub struct Jobs<T> {
    tasks: VecDeque<Task<T>>,
    crew: Rc<Crew>,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new() -> Self {
        Self { tasks: VecDeque::new(), crew: Crew::get() }
    }

    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Whether there are enough to keep every thread busy.
    pub fn is_full(&self) -> bool {
        self.len() >= 2 * (lock(&self.crew.shared.queue).helper_limit + 1)
    }

    pub fn push(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        self.tasks.push_back(self.crew.submit(work));
        self.crew.hire(self.len() - 1);
    }

    pub fn pop(&mut self) -> Option<T> {
        let result = self.tasks.front()?.finish();
        self.tasks.pop_front();
        Some(result)
    }
}
