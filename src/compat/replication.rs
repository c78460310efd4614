//! Logical decoding across PostgreSQL majors.

use pgrx::pg_sys::{self, ReorderBuffer};
#[cfg(not(any(feature = "pg15", feature = "pg16", feature = "pg17")))]
use pgrx::pg_sys::{
    ReorderBufferAllocChange as allocate_change, ReorderBufferAllocTupleBuf as allocate_tuple,
};
#[cfg(any(feature = "pg15", feature = "pg16", feature = "pg17"))]
use pgrx::pg_sys::{ReorderBufferGetChange as allocate_change, ReorderBufferGetTupleBuf as allocate_tuple};

use super::storage::FileLocator;

pub const TUPLE_HEADER_SIZE: usize = std::mem::offset_of!(pg_sys::HeapTupleHeaderData, t_bits);

/// Tablespace, database and file number.
///
/// # Safety
/// `relation` is open.
pub unsafe fn file_of(relation: pg_sys::Relation) -> [u32; 3] {
    // SAFETY: in every major, a locator is those three numbers.
    unsafe {
        std::mem::transmute::<FileLocator, [u32; 3]>(cfg_select! {
            feature = "pg15" => (*relation).rd_node,
            _ => (*relation).rd_locator,
        })
    }
}

/// A change of a row, which still lacks its action.
///
/// # Safety
/// `reorder` is valid. `old` and `new` are each a heap tuple, or empty.
pub unsafe fn new_change(
    reorder: *mut ReorderBuffer,
    file: [u32; 3],
    old: &[u8],
    new: &[u8],
) -> *mut pg_sys::ReorderBufferChange {
    // SAFETY: a new change is zeroed, and each tuple is allocated with room for its header and its data.
    unsafe {
        let change = allocate_change(reorder);
        let row = &mut (*change).data.tp;
        let locator = cfg_select! {
            feature = "pg15" => &mut row.relnode,
            _ => &mut row.rlocator,
        };
        *locator = std::mem::transmute::<[u32; 3], FileLocator>(file);
        row.clear_toast_afterwards = true;
        for (target, bytes) in [(&mut row.oldtuple, old), (&mut row.newtuple, new)] {
            if bytes.is_empty() {
                continue;
            }
            *target = allocate_tuple(reorder, bytes.len() - TUPLE_HEADER_SIZE);
            let tuple = cfg_select! {
                any(feature = "pg15", feature = "pg16") => &mut (**target).tuple,
                _ => &mut **target,
            };
            tuple.t_data.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            (tuple.t_len, tuple.t_tableOid) = (bytes.len() as u32, pg_sys::InvalidOid);
            pgrx::itemptr::item_pointer_set_all(&mut tuple.t_self, pg_sys::InvalidBlockNumber, 0);
        }
        change
    }
}
