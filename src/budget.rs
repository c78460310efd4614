//! The threads and memory that all sessions share.
//!
//! Each thread and each slice of memory is a token: a heavyweight lock that is only ever tried, never
//! waited for. That needs no shared memory of our own, and a session that dies cannot leak a token.
//! The locks are of the otherwise unused type `userlock`, so they cannot meet an advisory lock.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fs;
use std::sync::{LazyLock, Once};

use pgrx::{pg_guard, pg_sys};

use crate::api::settings;

const MEMORY_TOKEN_COUNT: usize = 32;
/// One query leaves some memory for those that start after it.
const MEMORY_TOKENS_PER_QUERY: usize = 28;
const LOCK_NAMESPACE: u32 = u32::from_be_bytes(*b"PGCN");
const LOCK_MODE: pg_sys::LOCKMODE = pg_sys::ExclusiveLock as _;

/// A share of the server's threads and memory, given back on drop or when the transaction aborts.
pub struct Budget {
    holder: u64,
    thread_count: usize,
    memory_token_count: usize,
}

impl Budget {
    /// Takes as many of `wanted_threads` as are free. The caller's own thread counts as one.
    pub fn acquire(wanted_threads: usize) -> Budget {
        let holder = HELD.with_borrow_mut(|held| {
            held.last_holder += 1;
            held.last_holder
        });
        let mut budget = Budget { holder, thread_count: 0, memory_token_count: 0 };
        if wanted_threads > 1 {
            budget.thread_count = budget.take(Resource::Thread, thread_limit(), wanted_threads);
        }
        budget
    }

    /// Raises `memory_bytes` towards `wanted_bytes`, as far as free memory allows.
    pub fn reserve_memory(&mut self, wanted_bytes: usize) {
        if wanted_bytes > self.memory_bytes() {
            let shared_bytes = wanted_bytes.min(memory_limit_bytes()).saturating_sub(work_mem_bytes());
            let wanted = shared_bytes.div_ceil(memory_token_bytes()).min(MEMORY_TOKENS_PER_QUERY);
            let missing = wanted.saturating_sub(self.memory_token_count);
            self.memory_token_count += self.take(Resource::Memory, MEMORY_TOKEN_COUNT, missing);
        }
    }

    /// How many threads the holder may run besides its own.
    pub fn helper_count(&self) -> usize {
        self.thread_count.saturating_sub(1)
    }

    /// What the holder may use: `work_mem`, and what it has reserved on top of that.
    pub fn memory_bytes(&self) -> usize {
        (work_mem_bytes() + self.memory_token_count * memory_token_bytes()).min(memory_limit_bytes())
    }

    fn take(&self, resource: Resource, token_count: usize, wanted: usize) -> usize {
        // A parallel query's locks do not conflict among its processes, which already use several cores.
        // SAFETY: set once, when a worker starts.
        if unsafe { pg_sys::ParallelWorkerNumber } >= 0 {
            return 0;
        }
        static WATCH_ABORTS: Once = Once::new();
        // SAFETY: the callback takes no argument, and the library is never unloaded.
        WATCH_ABORTS.call_once(|| unsafe {
            pg_sys::RegisterXactCallback(Some(forget_at_abort), std::ptr::null_mut())
        });
        (0..token_count).filter(|&index| Token { resource, index }.try_take(self.holder)).take(wanted).count()
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        HELD.with_borrow_mut(|held| {
            for (token, _) in held.tokens.extract_if(.., |(_, holder)| *holder == self.holder) {
                // SAFETY: this session holds the lock, so releasing it raises no error.
                unsafe { pg_sys::LockRelease(&token.lock_tag(), LOCK_MODE, true) };
            }
        });
    }
}

/// The most threads that one query can get.
pub fn thread_limit() -> usize {
    static PROCESSOR_COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    match settings::MAX_THREADS.get() {
        0 => PROCESSOR_COUNT.min(settings::THREAD_LIMIT as usize),
        count => count as usize,
    }
}

pub fn memory_limit_bytes() -> usize {
    const SMALLEST_BYTES: usize = 64 << 10;
    static MACHINE_BYTES: LazyLock<usize> = LazyLock::new(machine_memory_bytes);
    match settings::MAX_MEMORY_KB.get() {
        0 => *MACHINE_BYTES / 4,
        kilobytes => kilobytes as usize * 1024,
    }
    .max(SMALLEST_BYTES)
}

pub fn work_mem_bytes() -> usize {
    // SAFETY: settings are only read and written on the backend thread.
    (unsafe { pg_sys::work_mem }) as usize * 1024
}

fn memory_token_bytes() -> usize {
    memory_limit_bytes() / MEMORY_TOKEN_COUNT
}

/// Physical memory, or the tightest limit of the control groups that this process is in.
fn machine_memory_bytes() -> usize {
    const ASSUMED_BYTES: usize = 4 << 30;
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    let physical = read("/proc/meminfo")
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<usize>().ok())
        .map_or(ASSUMED_BYTES, |kilobytes| kilobytes * 1024);
    let groups = read("/proc/self/cgroup");
    let group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    std::path::Path::new(group)
        .ancestors()
        .map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()))
        .chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".to_owned()])
        .filter_map(|path| read(&path).trim().parse().ok())
        .fold(physical, usize::min)
}

#[derive(Clone, Copy, PartialEq)]
enum Resource {
    Thread = 1,
    Memory = 2,
}

#[derive(Clone, Copy, PartialEq)]
struct Token {
    resource: Resource,
    index: usize,
}

impl Token {
    fn lock_tag(self) -> pg_sys::LOCKTAG {
        pg_sys::LOCKTAG {
            locktag_field1: 0,
            locktag_field2: LOCK_NAMESPACE,
            locktag_field3: self.index as u32,
            locktag_field4: self.resource as u16,
            locktag_type: pg_sys::LockTagType::LOCKTAG_USERLOCK as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        }
    }

    fn try_take(self, holder: u64) -> bool {
        // PostgreSQL would grant a lock again to the session that holds it.
        if HELD.with_borrow(|held| held.tokens.iter().any(|(token, _)| *token == self)) {
            return false;
        }
        // A session lock belongs to no resource owner, so it can be released under another portal. With
        // the default lock method an abort still releases it.
        // SAFETY: the tag is fully initialized.
        let result = unsafe { pg_sys::LockAcquire(&self.lock_tag(), LOCK_MODE, true, true) };
        let is_taken = result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL;
        if is_taken {
            HELD.with_borrow_mut(|held| held.tokens.push((self, holder)));
        }
        is_taken
    }
}

struct Held {
    tokens: Vec<(Token, u64)>,
    last_holder: u64,
}

thread_local! {
    static HELD: RefCell<Held> = const { RefCell::new(Held { tokens: Vec::new(), last_holder: 0 }) };
}

/// An abort releases the locks, perhaps before their `Budget` is dropped.
#[pg_guard]
unsafe extern "C-unwind" fn forget_at_abort(event: pg_sys::XactEvent::Type, _argument: *mut c_void) {
    if event == pg_sys::XactEvent::XACT_EVENT_ABORT {
        HELD.with_borrow_mut(|held| held.tokens.clear());
    }
}

/// Ends the statement if memory has run out, while there is still enough to end it with.
#[inline]
pub fn check_headroom() {
    if !pgcolumnar_engine::secure_headroom() {
        crate::errors::fail(pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory");
    }
}
