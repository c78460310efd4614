//! Index entries for a serializable update that changes no indexed column.
//!
//! Heap makes no new entries then, and so disturbs nobody who has read another key on the same index page.
//! We do need them, and a btree's own insertion would count each as a write to its whole page. Whoever has
//! read this key holds a predicate lock on the old row, so the entry goes in without that check.

use pgrx::pg_sys::{self, Relation};

use crate::compat;
use crate::compat::am::Entry;
use crate::storage::row_tid;
use crate::storage::table::{self, Table};

/// Well below the third of a page that a btree allows. It judges larger entries itself.
const ENTRY_SIZE_LIMIT: usize = pg_sys::BLCKSZ as usize / 4;

/// Enters `row` into every index, if all are plain btrees and `is_unchanged` holds for their columns.
///
/// # Safety
/// `slot` holds the values of `row`, which is the new version of a row with a lower number.
pub unsafe fn index_new_version(
    table: Table,
    slot: *mut pg_sys::TupleTableSlot,
    row: u64,
    is_unchanged: impl FnOnce(Vec<usize>) -> bool,
) -> bool {
    // SAFETY: the indexes stay open until the end, and the slot has every attribute extracted.
    unsafe {
        let open = |oid| pg_sys::index_open(oid, pg_sys::RowExclusiveLock as _);
        let indexes: Vec<_> = table.index_oids().into_iter().map(open).collect();
        let columns: Option<Vec<_>> = indexes.iter().map(|&index| plain_columns(index)).collect();
        let columns = columns.filter(|columns| {
            let mut all = columns.concat();
            all.sort_unstable();
            all.dedup();
            is_unchanged(all)
        });
        for (&index, columns) in indexes.iter().zip(columns.iter().flatten()) {
            let mut values: Vec<_> = columns.iter().map(|&column| *(*slot).tts_values.add(column)).collect();
            let mut nulls: Vec<_> = columns.iter().map(|&column| *(*slot).tts_isnull.add(column)).collect();
            let entry = pg_sys::index_form_tuple((*index).rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
            (*entry).t_tid = row_tid(row);
            // Like heap when its page is full, accept the conflict where the leaf has to be split.
            if !add_to_leaf(table, index, entry) {
                let info = pg_sys::BuildIndexInfo(index);
                let entry = Entry { values: &mut values, nulls: &mut nulls, row, is_unchanged: true };
                entry.insert(table.relation(), index, info, pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO);
                pg_sys::pfree(info.cast());
            }
            pg_sys::pfree(entry.cast());
        }
        indexes.into_iter().for_each(|index| pg_sys::index_close(index, pg_sys::RowExclusiveLock as _));
        columns.is_some()
    }
}

/// The attribute indexes of a finished btree over columns, none of whose checks are deferred.
///
/// # Safety
/// `index` is open.
unsafe fn plain_columns(index: Relation) -> Option<Vec<usize>> {
    // SAFETY: an open index has its `pg_index` row, whose key vector has `indnatts` entries.
    unsafe {
        let form = &*(*index).rd_index;
        let is_plain = (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID
            && (form.indisvalid && form.indisready && form.indimmediate && !form.indisexclusion)
            && pg_sys::heap_attisnull(
                (*index).rd_indextuple,
                pg_sys::Anum_pg_index_indpred as _,
                std::ptr::null_mut(),
            );
        let numbers = is_plain.then(|| form.indkey.values.as_slice(form.indnatts as usize))?;
        numbers.iter().map(|&number| usize::try_from(number - 1).ok()).collect()
    }
}

/// The simplest case of a btree insertion: the leaf has room, and no posting list is in the way.
///
/// # Safety
/// `index` is an open btree of the table, and `entry` is formed for it.
unsafe fn add_to_leaf(table: Table, index: Relation, entry: pg_sys::IndexTuple) -> bool {
    // SAFETY: these are the btree's own steps. The leaf is write-locked from the search until its release.
    unsafe {
        let size = usize::from((*entry).t_info & pg_sys::INDEX_SIZE_MASK as u16);
        let key = pg_sys::_bt_mkscankey(index, entry);
        let buffer = compat::am::lock_btree_leaf(table.relation(), index, key);
        let mut search = pg_sys::BTInsertStateData {
            itup: entry,
            itemsz: size,
            itup_key: key,
            buf: buffer,
            ..Default::default()
        };
        let mut offset = pg_sys::_bt_binsrch_insert(index, &mut search);
        let page = pg_sys::BufferGetPage(buffer);
        let fits = size <= ENTRY_SIZE_LIMIT
            && (*key).heapkeyspace
            && search.postingoff == 0
            && pg_sys::PageGetFreeSpace(page) >= size;
        if fits {
            let needs_wal = table::needs_wal(index);
            pg_sys::CritSectionCount += 1;
            pg_sys::PageAddItemExtended(page, entry.cast(), size, offset, 0);
            pg_sys::MarkBufferDirty(buffer);
            if needs_wal {
                pg_sys::XLogBeginInsert();
                pg_sys::XLogRegisterData((&raw mut offset).cast(), size_of::<pg_sys::xl_btree_insert>() as _);
                pg_sys::XLogRegisterBuffer(0, buffer, pg_sys::REGBUF_STANDARD as u8);
                pg_sys::XLogRegisterBufData(0, entry.cast(), size as _);
                let position = pg_sys::XLogInsert(
                    pg_sys::RmgrIds::RM_BTREE_ID as u8,
                    pg_sys::XLOG_BTREE_INSERT_LEAF as u8,
                );
                compat::storage::set_page_lsn(page.cast(), position);
            }
            pg_sys::CritSectionCount -= 1;
        }
        pg_sys::_bt_relbuf(index, buffer);
        pg_sys::pfree(key.cast());
        fits
    }
}
