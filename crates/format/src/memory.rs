//! Vectors whose allocation may fail. Whatever grows with the data comes from here or from `try_reserve`,
//! because a failed infallible allocation aborts the backend, and that restarts the whole server.

use crate::error::{Error, Result};

pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity)?;
    Ok(items)
}

pub fn filled<T: Clone>(item: T, len: usize) -> Result<Vec<T>> {
    let mut items = with_capacity(len)?;
    items.resize(len, item);
    Ok(items)
}

pub fn array<T: Clone, const LEN: usize>(item: T) -> Result<Box<[T; LEN]>> {
    filled(item, LEN)?.try_into().map_err(|_| Error::OutOfMemory)
}

pub fn copied<T: Copy>(source: &[T]) -> Result<Vec<T>> {
    let mut items = with_capacity(source.len())?;
    items.extend_from_slice(source);
    Ok(items)
}

/// Collects an iterator that knows how many items it has at most.
pub fn collect<T>(source: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut items = with_capacity(source.size_hint().1.unwrap_or(0))?;
    items.extend(source);
    Ok(items)
}

#[inline(always)]
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    make_room(items, 1)?;
    items.push(item);
    Ok(())
}

#[inline(always)]
pub fn make_room<T>(items: &mut Vec<T>, extra: usize) -> Result<()> {
    #[cold]
    fn grow<T>(items: &mut Vec<T>, extra: usize) -> Result<()> {
        // Doubling from an odd size would overshoot a stripe's columns, which are a power of two long.
        let needed = items.len().saturating_add(extra);
        let capacity =
            if extra < 1 << 20 { needed.max(4).next_power_of_two() } else { needed.max(2 * items.len()) };
        Ok(items.try_reserve_exact(capacity - items.len())?)
    }
    if items.capacity() - items.len() < extra { grow(items, extra) } else { Ok(()) }
}

/// Fails unless `size` bytes could be had just now: the best that can be done before calling a library
/// that allocates infallibly.
pub fn check_headroom(size: usize) -> Result<()> {
    with_capacity::<u8>(size).map(|block| drop(std::hint::black_box(block)))
}
