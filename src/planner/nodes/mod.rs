//! PostgreSQL's lists, sets and expression trees.
//!
//! Nodes live in the memory context of the plan that is being made or run, and nothing here outlives it.

mod construct;
mod expression;

use std::ptr;

use pgrx::pg_sys::{self, List, Node, NodeTag};

pub use self::construct::target_list;
pub use self::expression::Expression;

/// The elements of a list of pointers.
///
/// # Safety
/// `list` is NIL or a list of `T`, which does not change while the slice is in use.
pub unsafe fn items<'a, T>(list: *const List) -> &'a [*mut T] {
    // SAFETY: a cell is a union as large as its pointer member.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements.cast(), list.length as usize))
    }
}

/// # Safety
/// `list` is NIL or a list of integers that are not negative.
pub unsafe fn integers(list: *const List) -> Vec<usize> {
    // SAFETY: each index is below the list's length.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length).map(|index| (*(*list).elements.add(index)).int_value as usize).collect()
    }
}

pub fn list_of<T>(items: impl IntoIterator<Item = *mut T>) -> *mut List {
    // SAFETY: the list is the one built so far, and appending does not read the element.
    items.into_iter().fold(ptr::null_mut(), |list, item| unsafe { pg_sys::lappend(list, item.cast()) })
}

pub fn integer_list(items: &[usize]) -> *mut List {
    // SAFETY: the list is the one built so far.
    items.iter().fold(ptr::null_mut(), |list, &item| unsafe { pg_sys::lappend_int(list, item as i32) })
}

pub fn expression_list(expressions: &[Expression]) -> *mut List {
    list_of(expressions.iter().map(|expression| expression.as_ptr::<Node>()))
}

/// # Safety
/// `T` is the node type of `tag`, or starts with it, and is valid when zeroed.
pub unsafe fn new_node<'a, T>(tag: NodeTag) -> &'a mut T {
    // SAFETY: every node starts with its tag.
    unsafe {
        let node = pg_sys::palloc0(size_of::<T>());
        (*node.cast::<Node>()).type_ = tag;
        &mut *node.cast()
    }
}

/// # Safety
/// `node` is valid.
pub unsafe fn copy<T>(node: *mut T) -> *mut T {
    // SAFETY: by the caller's promise.
    unsafe { pg_sys::copyObjectImpl(node.cast()).cast() }
}

/// Moves a value into the current memory context, which never drops it.
pub fn allocated<T: Copy>(value: T) -> &'static mut T {
    // SAFETY: the memory is fresh, and aligned for any of PostgreSQL's types.
    unsafe {
        let place = pg_sys::palloc(size_of::<T>()).cast::<T>();
        place.write(value);
        &mut *place
    }
}

/// # Safety
/// `set` is valid or null, and does not change while the slice is in use.
unsafe fn words<'a>(set: *const pg_sys::Bitmapset) -> &'a [pg_sys::bitmapword] {
    // SAFETY: a set ends in `nwords` words.
    unsafe { set.as_ref().map_or(&[], |set| set.words.as_slice(set.nwords as usize)) }
}

/// The members of a set, ascending. Unlike PostgreSQL's own functions, this needs no guard for each call.
///
/// # Safety
/// `set` is valid or null, and does not change while the result is in use.
pub unsafe fn members(set: *const pg_sys::Bitmapset) -> impl Iterator<Item = usize> {
    // SAFETY: by the caller's promise.
    unsafe { words(set) }.iter().enumerate().flat_map(|(index, &word)| {
        std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
            .take_while(|&rest| rest != 0)
            .map(move |rest| index * pg_sys::bitmapword::BITS as usize + rest.trailing_zeros() as usize)
    })
}

/// # Safety
/// Both sets are valid or null.
pub unsafe fn is_subset(part: *const pg_sys::Bitmapset, whole: *const pg_sys::Bitmapset) -> bool {
    // SAFETY: by the caller's promise.
    let (part, whole) = unsafe { (words(part), words(whole)) };
    part.iter().enumerate().all(|(index, word)| word & !whole.get(index).unwrap_or(&0) == 0)
}
