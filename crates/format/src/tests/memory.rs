//! Running out of memory gives an error. A large allocation that cannot fail aborts this test.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::samples::SAMPLES;
use crate::*;

/// Smaller allocations are of a fixed size or nearly so, and may be infallible.
const LARGE_SIZE: usize = 12 << 10;

thread_local!(static BYTES_LEFT: Cell<isize> = const { Cell::new(isize::MAX / 2) });

struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

// SAFETY: every block comes from the system allocator and goes back to it.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let left = BYTES_LEFT.get() - layout.size() as isize;
        if left < 0 && layout.size() >= LARGE_SIZE {
            return std::ptr::null_mut();
        }
        BYTES_LEFT.set(left);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        BYTES_LEFT.set(BYTES_LEFT.get() + layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs `work` with more and more memory until it succeeds.
fn with_growing_limit<R>(mut work: impl FnMut() -> Result<R, Error>) -> R {
    let mut limit = 0;
    loop {
        let unlimited = BYTES_LEFT.replace(limit);
        let outcome = work();
        BYTES_LEFT.set(unlimited);
        match outcome {
            Ok(result) => return result,
            Err(error) => assert_eq!(error, Error::OutOfMemory),
        }
        limit += limit / 16 + 8192;
    }
}

#[test]
fn any_shortage_of_memory_is_an_error() {
    for sample in SAMPLES {
        let buffer = (sample.make)(&mut super::Random::new(0), 16 * sample.row_count.min(1300));
        let options = EncodeOptions { group_row_count: 20_000, ..sample.options() };
        let bytes = with_growing_limit(|| encode_column(&buffer, &options)).bytes;
        let matching_count = with_growing_limit(|| {
            let mut cursor = ColumnCursor::new(ColumnHead::parse(&bytes)?);
            (0..buffer.len()).try_fold(0, |count, row| {
                Ok(count + usize::from(cursor.value(row, &mut &bytes[..])? == buffer.get(row)))
            })
        });
        assert_eq!(matching_count, buffer.len(), "{}", sample.name);
    }
}
