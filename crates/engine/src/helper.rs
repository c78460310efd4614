//! Starts threads that can never run one of the process's signal handlers.

use std::io;
use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

/// Only touched pages count, and expressions are evaluated recursively.
const STACK_BYTES: usize = 8 << 20;

/// Starts a thread with every signal blocked. The caller joins it, which also reports a panic.
pub fn spawn_helper<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    with_signals_blocked(|| builder().spawn(work))
}

/// Like [`spawn_helper`], for work that borrows from the caller.
pub fn spawn_scoped_helper<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    with_signals_blocked(|| builder().spawn_scoped(scope, work))
}

fn builder() -> Builder {
    Builder::new().name("pgcolumnar".into()).stack_size(STACK_BYTES)
}

/// A thread inherits its creator's mask. Blocking in the new thread instead would leave a gap.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set was filled in by `pthread_sigmask`.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }

    let (mut all, mut previous) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both pointers are to whole sets, and all zeroes is a valid set.
    let _restore = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), previous.as_mut_ptr());
        Restore(previous.assume_init())
    };
    action()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_blocked(signal: libc::c_int) -> bool {
        let mut mask = MaybeUninit::zeroed();
        // SAFETY: a null set only reads the mask into a whole `sigset_t`.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), mask.as_mut_ptr());
            libc::sigismember(mask.as_ptr(), signal) == 1
        }
    }

    #[test]
    fn signals_are_blocked_in_the_helper_only() {
        assert!(spawn_helper(|| is_blocked(libc::SIGUSR1)).unwrap().join().unwrap());
        assert!(!is_blocked(libc::SIGUSR1));
    }
}
