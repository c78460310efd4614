//! Memory kept in hand for the allocations that cannot fail.
//!
//! Large buffers are allocated fallibly, but a failure of any other allocation aborts the process. So an
//! untouched mapping is held back. The allocator gives it up when the system refuses memory, which carries
//! the work to its next call of [`secure_headroom`], and that reports the shortage.

use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const HEADROOM_BYTES: usize = 16 << 20;
/// Anything larger is allocated fallibly.
const LARGEST_RESCUED_BYTES: usize = 2 << 20;

const NOT_HELD: usize = 0;
/// And the shortage has not been reported yet.
const GIVEN_UP: usize = 1;
/// The mapping's address, or one of the two states above.
static HEADROOM: AtomicUsize = AtomicUsize::new(NOT_HELD);

/// False if memory has run out, and the work should end with an error. For one thread only.
#[inline]
pub fn secure_headroom() -> bool {
    HEADROOM.load(Relaxed) > GIVEN_UP || map()
}

#[cold]
fn map() -> bool {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new.
    let start = unsafe { libc::mmap(null_mut(), HEADROOM_BYTES, access, flags, -1, 0) };
    let is_mapped = start != libc::MAP_FAILED;
    HEADROOM.store(if is_mapped { start as usize } else { NOT_HELD }, Relaxed);
    is_mapped
}

/// Whether an allocation of this size would take what was given up for smaller ones.
#[inline]
pub(crate) fn is_off_limits(size_bytes: usize) -> bool {
    size_bytes > LARGEST_RESCUED_BYTES && HEADROOM.load(Relaxed) == GIVEN_UP
}

/// Runs `allocate`, and gives the headroom up if that fails. A small allocation is then tried again. A large
/// one ends in an error, which takes memory to report.
pub(crate) fn rescuing(size_bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        return block;
    }
    give_up_headroom();
    if size_bytes <= LARGEST_RESCUED_BYTES { allocate() } else { block }
}

/// For a shortage that another allocator has met, too.
#[cold]
pub fn give_up_headroom() {
    // A second thread that fails meanwhile must not retry before the memory is back.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let start = HEADROOM.swap(GIVEN_UP, Relaxed);
    if start > GIVEN_UP {
        // SAFETY: the swap made this thread the mapping's only owner, and nothing points into it.
        unsafe { libc::munmap(start as *mut _, HEADROOM_BYTES) };
    }
}
