//! Atomic, WAL-logged changes to pages.
//!
//! The records are PostgreSQL's generic ones, which any server replays without this library. They are
//! built by hand because `GenericXLog` copies and compares whole pages, too slow for every row.

use std::sync::LazyLock;

use pgrx::pg_sys;

use super::page::{AHEAD_OFFSET, BODY_OFFSET, PAGE_SIZE, Page, PageImage, PageKind, Stored, address};
use super::table::Table;
use super::xid::FullXid;
use crate::compat;

/// What happens to one page.
pub enum Change {
    /// Fragments as generic replay reads them: offset, length, bytes. None may lie in the page's hole.
    Patch(Vec<u8>),
    Replace(Box<PageImage>),
}

impl Change {
    pub fn replace(image: PageImage) -> Self {
        Self::Replace(Box::new(image))
    }

    pub fn apply_to(self, page: &mut Page) {
        if !matches!(&self, Self::Patch(fragments) if fragments.is_empty()) || page.is_ahead_of_wal() {
            apply([(page, self)]);
        }
    }

    /// Changes a page without logging it. The caller keeps it pinned until it has called `log_if_ahead`.
    ///
    /// The buffer is not marked dirty, since a torn write of it would have no image to be repaired from.
    #[inline]
    pub fn apply_ahead_of_wal(self, page: &mut Page) {
        match self {
            // A copy of the page may keep these changes, and only the images after each checkpoint replace it.
            // SAFETY: only this thread touches the setting.
            Self::Patch(fragments) if page.table().needs_wal() && unsafe { pg_sys::fullPageWrites } => {
                // SAFETY: the page is write-locked, and borrowed mutably so that nothing views it.
                let bytes = unsafe { page.raw().1.as_mut() };
                patch(bytes, &fragments);
                bytes[AHEAD_OFFSET] = 1;
            }
            change => change.apply_to(page),
        }
    }
}

/// Collects the fragments of a `Change::Patch`.
pub struct Patch<'a> {
    page: &'a Page,
    fragments: Vec<u8>,
}

impl<'a> Patch<'a> {
    pub fn of(page: &'a Page) -> Self {
        Self { page, fragments: Vec::with_capacity(128) }
    }

    /// Overwrites bytes from `offset` in the page, logging only the stretch that differs.
    #[inline(always)]
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        let old = &self.page.bytes()[offset..offset + bytes.len()];
        let differs = |(old, new): (&u8, &u8)| old != new;
        let Some(first) = old.iter().zip(bytes).position(differs) else { return };
        let last = old.iter().zip(bytes).rposition(differs).unwrap_or(0);
        self.fragments.extend_from_slice(&((offset + first) as u16).to_ne_bytes());
        self.fragments.extend_from_slice(&((last + 1 - first) as u16).to_ne_bytes());
        self.fragments.extend_from_slice(&bytes[first..=last]);
    }

    pub fn finish(self) -> Change {
        Change::Patch(self.fragments)
    }

    /// The change that makes `value` the start of the page's body.
    pub fn to(page: &'a Page, value: &impl Stored) -> Change {
        let mut patch = Self::of(page);
        patch.put(BODY_OFFSET, value.as_bytes());
        patch.finish()
    }
}

/// Changes write-locked pages as one, and returns where the record ends, if they are logged.
///
/// Replay locks them in the order given, so that must be the lock order.
pub fn apply<const N: usize>(mut changes: [(&mut Page, Change); N]) -> Option<pg_sys::XLogRecPtr> {
    const { assert!(N <= pg_sys::XLR_NORMAL_MAX_BLOCK_ID as usize) };
    let needs_wal = changes[0].0.table().needs_wal();
    let is_in_doubt = changes.each_ref().map(|(page, _)| needs_wal && may_be_ahead_elsewhere(page));
    // SAFETY: the pages are pinned and write-locked, and borrowed mutably so that nothing views them.
    // `Patch::put` checked every fragment's bounds. Nothing in the critical section allocates or panics.
    unsafe {
        pg_sys::CritSectionCount += 1;
        for (page, change) in &mut changes {
            let (buffer, mut bytes) = page.raw();
            match change {
                Change::Patch(fragments) => patch(bytes.as_mut(), fragments),
                Change::Replace(image) => bytes.as_mut().copy_from_slice(&image.0),
            }
            pg_sys::MarkBufferDirty(buffer);
        }
        let position = needs_wal.then(|| {
            pg_sys::XLogBeginInsert();
            for (id, (page, change)) in (0..).zip(&mut changes) {
                let was_ahead = std::mem::take(&mut page.raw().1.as_mut()[AHEAD_OFFSET]) != 0;
                let force =
                    if was_ahead || is_in_doubt[usize::from(id)] || matches!(change, Change::Replace(_)) {
                        pg_sys::REGBUF_FORCE_IMAGE
                    } else {
                        0
                    };
                pg_sys::XLogRegisterBuffer(id, page.raw().0, (pg_sys::REGBUF_STANDARD | force) as u8);
                if let Change::Patch(fragments) = change {
                    pg_sys::XLogRegisterBufData(id, fragments.as_mut_ptr().cast(), fragments.len() as _);
                }
            }
            let position = pg_sys::XLogInsert(pg_sys::RmgrIds::RM_GENERIC_ID as u8, 0);
            for (page, _) in &mut changes {
                compat::storage::set_page_lsn(page.raw().1.as_ptr().cast(), position);
            }
            position
        });
        pg_sys::CritSectionCount -= 1;
        position
    }
}

/// After a failover, the former primary may have a copy of the page with changes that it never logged.
#[inline]
fn may_be_ahead_elsewhere(page: &Page) -> bool {
    // SAFETY: it only reads shared memory. Nothing is written before recovery has ended.
    static RECOVERY_END: LazyLock<u64> =
        LazyLock::new(|| unsafe { pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()) });
    // SAFETY: the page is locked.
    page.has(PageKind::RowState.tag())
        && unsafe { compat::storage::page_lsn(page.bytes().as_ptr().cast()) } <= *RECOVERY_END
}

/// Waits until a record that was logged is safe from a crash.
pub fn flush(position: Option<pg_sys::XLogRecPtr>) {
    if let Some(position) = position {
        // SAFETY: a record ends there.
        unsafe { pg_sys::XLogFlush(position) };
    }
}

/// # Safety
/// The buffer is pinned, not locked, and one of a columnar table. That table may have been dropped.
pub unsafe fn log_if_ahead(buffer: pg_sys::Buffer) {
    // SAFETY: by the caller's promise. Only pages that need WAL get ahead of it.
    unsafe {
        compat::storage::lock_buffer(buffer, true);
        if std::mem::take(&mut address(buffer).as_mut()[AHEAD_OFFSET]) != 0 {
            pg_sys::CritSectionCount += 1;
            pg_sys::MarkBufferDirty(buffer);
            pg_sys::log_newpage_buffer(buffer, true);
            pg_sys::CritSectionCount -= 1;
        }
        compat::storage::unlock_buffer(buffer, false);
    }
}

#[inline]
fn patch(page: &mut [u8; PAGE_SIZE], mut fragments: &[u8]) {
    while let [a, b, c, d, rest @ ..] = fragments {
        let (bytes, rest) = rest.split_at(u16::from_ne_bytes([*c, *d]).into());
        page[u16::from_ne_bytes([*a, *b]).into()..][..bytes.len()].copy_from_slice(bytes);
        fragments = rest;
    }
}

/// Makes standbys end the queries whose snapshots might not see `newest` as finished.
///
/// Generic records raise no conflict, so this borrows the btree's record that does nothing else.
pub fn log_standby_conflict(table: Table, newest: FullXid) -> Option<pg_sys::XLogRecPtr> {
    // SAFETY: the relation is open, and the record outlives its insertion.
    table.needs_wal().then(|| unsafe {
        let mut record = compat::storage::conflict_record(table.relation(), newest);
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(record.as_mut_ptr().cast(), size_of_val(&record) as _);
        pg_sys::XLogInsert(pg_sys::RmgrIds::RM_BTREE_ID as u8, pg_sys::XLOG_BTREE_REUSE_PAGE as u8)
    })
}
