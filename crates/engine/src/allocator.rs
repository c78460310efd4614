//! A global allocator that recycles large blocks.
//!
//! `malloc` hands large blocks back to the kernel, and faulting them in again costs more than a short query:
//! 128 MB took 43 ms in small pages and 3.5 ms in huge ones. So freed blocks wait in lists by size, up to a
//! bound, and the largest are mapped in huge pages.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::headroom;

const SMALLEST_BYTES: usize = 8 << 10;
const LARGEST_BYTES: usize = 1 << 30;
/// A block of this size grows by having its pages moved, which spares copying them and clearing new ones.
#[cfg(target_os = "linux")]
const REMAPPED_BYTES: usize = 8 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const ALIGNMENT: usize = 64;
const CLASSES_PER_DOUBLING: usize = 4;
const CLASS_COUNT: usize = (LARGEST_BYTES / SMALLEST_BYTES).ilog2() as usize * CLASSES_PER_DOUBLING + 1;
/// The most that a process keeps in free blocks.
const MOST_RETAINED_BYTES: usize = 32 << 20;

static RETENTION_BOUND: AtomicUsize = AtomicUsize::new(MOST_RETAINED_BYTES);

/// Keeps free blocks from outweighing a small limit on the memory of queries.
pub fn fit_retention_to(memory_limit_bytes: usize) {
    RETENTION_BOUND.store((memory_limit_bytes / 8).min(MOST_RETAINED_BYTES), Relaxed);
}

pub struct RecyclingAllocator {
    /// The address of each class's first free block, which starts with the address of the next.
    free_lists: [Mutex<usize>; CLASS_COUNT],
    retained_bytes: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
struct SizeClass {
    index: usize,
    size_bytes: usize,
}

impl SizeClass {
    #[inline]
    fn of(size: usize, alignment: usize) -> Option<Self> {
        if !(SMALLEST_BYTES..=LARGEST_BYTES).contains(&size) || alignment > ALIGNMENT {
            return None;
        }
        let step = |size: usize| (1 << size.ilog2()) / CLASSES_PER_DOUBLING;
        let page = if size > HUGE_PAGE_BYTES / 2 { HUGE_PAGE_BYTES } else { 1 };
        let size_bytes = size.next_multiple_of(step(size).max(page));
        let doublings = (size_bytes / SMALLEST_BYTES).ilog2() as usize;
        let index = doublings * CLASSES_PER_DOUBLING + size_bytes / step(size_bytes) - CLASSES_PER_DOUBLING;
        Some(Self { index, size_bytes })
    }

    /// Huge pages are the cheaper to fault in again, so they must not crowd out the small blocks.
    fn retention_bound(self) -> usize {
        let bound = RETENTION_BOUND.load(Relaxed);
        if self.size_bytes < HUGE_PAGE_BYTES { bound } else { bound * 3 / 4 }
    }

    fn layout(self) -> Layout {
        // SAFETY: the alignment is a power of two, and the size is far from overflowing.
        unsafe { Layout::from_size_align_unchecked(self.size_bytes, ALIGNMENT) }
    }

    fn obtain(self) -> *mut u8 {
        if self.size_bytes < HUGE_PAGE_BYTES {
            // SAFETY: the size is not zero.
            return unsafe { System.alloc(self.layout()) };
        }
        let mapped_bytes = self.size_bytes + HUGE_PAGE_BYTES;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and only the parts of it around the aligned block are unmapped.
        unsafe {
            let start = libc::mmap(null_mut(), mapped_bytes, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return null_mut();
            }
            let lead_bytes = start.align_offset(HUGE_PAGE_BYTES);
            let block = start.add(lead_bytes);
            if lead_bytes > 0 {
                libc::munmap(start, lead_bytes);
            }
            libc::munmap(block.add(self.size_bytes), HUGE_PAGE_BYTES - lead_bytes);
            #[cfg(target_os = "linux")]
            libc::madvise(block, self.size_bytes, libc::MADV_HUGEPAGE);
            block.cast()
        }
    }

    /// # Safety
    /// `block` came from `obtain` on this class and is no longer used.
    unsafe fn release(self, block: *mut u8) {
        // SAFETY: this undoes what `obtain` did for the same size.
        unsafe {
            if self.size_bytes < HUGE_PAGE_BYTES {
                System.dealloc(block, self.layout());
            } else {
                libc::munmap(block.cast(), self.size_bytes);
            }
        }
    }
}

impl RecyclingAllocator {
    pub const fn new() -> Self {
        Self { free_lists: [const { Mutex::new(0) }; CLASS_COUNT], retained_bytes: AtomicUsize::new(0) }
    }

    fn take(&self, class: SizeClass) -> *mut u8 {
        self.take_retained(class).unwrap_or_else(|| {
            // What an earlier query left must not keep this one's blocks from being recycled.
            let excess_bytes = (self.retained_bytes.load(Relaxed) + class.size_bytes)
                .saturating_sub(class.retention_bound());
            self.release_retained(excess_bytes, class.size_bytes.min(HUGE_PAGE_BYTES));
            self.insist(class.size_bytes, || class.obtain())
        })
    }

    /// Gives back up to `wanted_bytes` of free blocks no smaller than `least_bytes`, the smallest first.
    fn release_retained(&self, mut wanted_bytes: usize, least_bytes: usize) {
        let mut next = SizeClass::of(least_bytes, 1);
        while let Some(class) = next.filter(|_| wanted_bytes > 0) {
            let Some(block) = self.take_retained(class) else {
                next = SizeClass::of(class.size_bytes + 1, 1);
                continue;
            };
            // SAFETY: the block was free, and `obtain` made it for this class.
            unsafe { class.release(block) };
            wanted_bytes = wanted_bytes.saturating_sub(class.size_bytes);
        }
    }

    fn take_retained(&self, class: SizeClass) -> Option<*mut u8> {
        let mut first = self.free_lists[class.index].lock().ok().filter(|first| **first != 0)?;
        let block = *first as *mut usize;
        // SAFETY: `keep` wrote the next address there, and nobody else has the block.
        *first = unsafe { block.read() };
        self.retained_bytes.fetch_sub(class.size_bytes, Relaxed);
        Some(block.cast())
    }

    /// If `allocate` fails, gives every free block back to the system and tries once more.
    #[inline]
    fn insist(&self, size_bytes: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
        if headroom::is_off_limits(size_bytes) {
            return null_mut();
        }
        let block = allocate();
        if !block.is_null() {
            return block;
        }
        self.release_retained(usize::MAX, SMALLEST_BYTES);
        headroom::rescuing(size_bytes, allocate)
    }

    /// # Safety
    /// `block` came from `take` on this class and is no longer used.
    unsafe fn keep(&self, class: SizeClass, block: *mut u8) {
        if self.retained_bytes.load(Relaxed) + class.size_bytes <= class.retention_bound()
            && let Ok(mut first) = self.free_lists[class.index].lock()
        {
            // SAFETY: the block is free, aligned, and larger than an address.
            unsafe { block.cast::<usize>().write(*first) };
            *first = block as usize;
            self.retained_bytes.fetch_add(class.size_bytes, Relaxed);
        } else {
            // SAFETY: by this function's contract.
            unsafe { class.release(block) }
        }
    }
}

impl Default for RecyclingAllocator {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: a layout always maps to the same class, whose blocks are at least as large and as aligned as the
// layout asks. Layouts without a class go to the system allocator unchanged.
unsafe impl GlobalAlloc for RecyclingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match SizeClass::of(layout.size(), layout.align()) {
            Some(class) => self.take(class),
            // SAFETY: the caller's contract is the same.
            None => self.insist(layout.size(), || unsafe { System.alloc(layout) }),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block goes back to where `alloc` got it for this layout.
        unsafe {
            match SizeClass::of(layout.size(), layout.align()) {
                Some(class) => self.keep(class, block),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let classes = (SizeClass::of(layout.size(), layout.align()), SizeClass::of(new_size, layout.align()));
        // SAFETY: the caller vouches for the block and the new size, and the copy fits in both blocks.
        unsafe {
            match classes {
                (None, None) => self.insist(new_size, || System.realloc(block, layout, new_size)),
                (old, new) if old == new => block,
                #[cfg(target_os = "linux")]
                (Some(old), Some(new)) if old.size_bytes.min(new.size_bytes) >= REMAPPED_BYTES => self
                    .insist(new_size, || {
                        let moved =
                            libc::mremap(block.cast(), old.size_bytes, new.size_bytes, libc::MREMAP_MAYMOVE);
                        if moved == libc::MAP_FAILED { null_mut() } else { moved.cast() }
                    }),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[global_allocator]
    static ALLOCATOR: RecyclingAllocator = RecyclingAllocator::new();

    #[test]
    fn a_class_has_one_size_that_fits() {
        let mut sizes = [0; CLASS_COUNT];
        for size in (SMALLEST_BYTES..=LARGEST_BYTES).step_by(1021).chain([LARGEST_BYTES]) {
            let class = SizeClass::of(size, 8).unwrap();
            assert!((size..=2 * size).contains(&class.size_bytes));
            assert!([0, class.size_bytes].contains(&sizes[class.index]));
            sizes[class.index] = class.size_bytes;
        }
    }

    #[test]
    fn growing_through_many_classes_keeps_the_contents() {
        let mut values = Vec::new();
        for value in 0..(MOST_RETAINED_BYTES / 4 + 1) as u64 {
            values.push(value);
        }
        assert!(values.iter().copied().eq(0..values.len() as u64));
        drop(values);
        assert!(ALLOCATOR.retained_bytes.load(Relaxed) <= 2 * MOST_RETAINED_BYTES);
    }
}
