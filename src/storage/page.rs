//! Pages in shared buffers.
//!
//! Every page has PostgreSQL's standard header, then a tag that says what it is, then a body.

use std::cell::Cell;
use std::fmt::Display;
use std::ptr::{NonNull, null_mut};

use pgrx::pg_sys;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::table::Table;
use crate::compat;

pub const PAGE_SIZE: usize = pg_sys::BLCKSZ as usize;
/// Where `pd_lower` is. `pd_upper` follows it.
pub const HOLE_OFFSET: usize = std::mem::offset_of!(pg_sys::PageHeaderData, pd_lower);
/// A byte that is set while the page has changes that are not logged yet. A spare byte follows it.
pub const AHEAD_OFFSET: usize = std::mem::offset_of!(pg_sys::PageHeaderData, pd_linp);
const TAG_OFFSET: usize = AHEAD_OFFSET + 2;
pub const BODY_OFFSET: usize = TAG_OFFSET + size_of::<Tag>();
pub const BODY_SIZE: usize = PAGE_SIZE - BODY_OFFSET;

/// A struct that is stored as it is.
pub trait Stored: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned {}
impl<T: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned> Stored for T {}

/// Declares a struct of little-endian fields that is stored as it is.
macro_rules! stored {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, PartialEq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        $item
    )*};
}
pub(super) use stored;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageKind {
    Meta = 1,
    Directory = 2,
    RowState = 3,
    FreeSpace = 4,
    Tail = 5,
    Stripe = 6,
    RowMask = 7,
    Unused = 8,
}

stored! {
    pub struct Tag {
        kind: U16,
        /// The low bits of the id of the stripe that the page is part of, else zero.
        owner: U32,
    }
}

impl PageKind {
    pub fn owned_by(self, stripe_id: u64) -> Tag {
        Tag { kind: (self as u16).into(), owner: (stripe_id as u32).into() }
    }

    pub fn tag(self) -> Tag {
        self.owned_by(0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// A pinned and locked buffer.
pub struct Page {
    table: Table,
    block: u32,
    buffer: pg_sys::Buffer,
    bytes: NonNull<[u8; PAGE_SIZE]>,
    owns_pin: bool,
}

impl Page {
    /// Locks a page that has to carry `tag`.
    pub fn open(table: Table, block: u32, tag: Tag, access: Access) -> Self {
        Self::open_any(table, block, access).expect(tag)
    }

    pub fn open_any(table: Table, block: u32, access: Access) -> Self {
        let buffer = pin(table, block, pg_sys::ReadBufferMode::RBM_NORMAL);
        // SAFETY: the pin passes to the page.
        let mut page = unsafe { Self::lock_pinned(table, block, buffer, access) };
        page.owns_pin = true;
        page
    }

    /// As [`Self::open`], for reading one of many neighbours, which tend to be neighbours in the pool too.
    #[inline]
    pub fn open_in_sequence(table: Table, block: u32, tag: Tag) -> Self {
        thread_local! {
            /// The last such page's buffer number less its block number.
            static DISTANCE: Cell<i32> = const { Cell::new(0) };
        }
        let guess = DISTANCE.get().wrapping_add_unsigned(block);
        // SAFETY: the relation is open, and the pin passes to the page.
        let mut page = unsafe {
            let is_pinned = compat::storage::pin_if_in(table.relation(), block, guess);
            let buffer =
                if is_pinned { guess } else { pin(table, block, pg_sys::ReadBufferMode::RBM_NORMAL) };
            Self::lock_pinned(table, block, buffer, Access::Read)
        };
        page.owns_pin = true;
        DISTANCE.set(page.buffer.wrapping_sub_unsigned(block));
        // The processor's own prefetching stops at the end of each 4 kB.
        for offset in [PAGE_SIZE / 2, PAGE_SIZE] {
            pgcolumnar_engine::prefetch(page.bytes.as_ptr().wrapping_byte_add(offset));
        }
        page.expect(tag)
    }

    /// Locks a page for being overwritten, without reading it from disk.
    pub fn claim(table: Table, block: u32) -> Self {
        let buffer = pin(table, block, pg_sys::ReadBufferMode::RBM_ZERO_AND_LOCK);
        Self { table, block, buffer, bytes: address(buffer), owns_pin: true }
    }

    /// # Safety
    /// `buffer` holds `block` of `table`, and stays pinned for as long as the page lives.
    #[inline]
    pub unsafe fn lock_pinned(table: Table, block: u32, buffer: pg_sys::Buffer, access: Access) -> Self {
        // SAFETY: the buffer is pinned.
        unsafe { compat::storage::lock_buffer(buffer, access == Access::Write) };
        Self { table, block, buffer, bytes: address(buffer), owns_pin: false }
    }

    pub fn is_ahead_of_wal(&self) -> bool {
        self.bytes()[AHEAD_OFFSET] != 0
    }

    pub fn expect(self, tag: Tag) -> Self {
        if !self.has(tag) {
            self.damaged("it is not the page that its owner refers to");
        }
        self
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.bytes()[TAG_OFFSET..BODY_OFFSET] == *tag.as_bytes()
    }

    pub fn table(&self) -> Table {
        self.table
    }

    pub fn block(&self) -> u32 {
        self.block
    }

    pub fn bytes(&self) -> &[u8; PAGE_SIZE] {
        // SAFETY: the pin keeps the page in place, and the lock keeps other backends from changing it.
        unsafe { self.bytes.as_ref() }
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes()[BODY_OFFSET..]
    }

    pub fn view<T: Stored>(&self) -> &T {
        T::ref_from_prefix(self.body()).expect("a stored struct fits a page").0
    }

    /// `pd_lower..pd_upper`, the unused middle of the page.
    pub fn hole(&self) -> std::ops::Range<usize> {
        let bound = |offset: usize| u16::from_ne_bytes([self.bytes()[offset], self.bytes()[offset + 1]]);
        bound(HOLE_OFFSET).into()..bound(HOLE_OFFSET + 2).into()
    }

    /// For `Change`, the only code that writes to a page.
    pub(super) fn raw(&mut self) -> (pg_sys::Buffer, NonNull<[u8; PAGE_SIZE]>) {
        (self.buffer, self.bytes)
    }

    #[cold]
    pub fn damaged(&self, cause: impl Display) -> ! {
        self.table.damaged(self.block, cause)
    }

    /// Abort releases the pin. The lock cannot wait for that: from 19 on it lasts as long as the pin, and a
    /// savepoint's abort first locks a streak's leaf to log it.
    #[cold]
    fn unlock_after_error(&self) {
        // SAFETY: this guard owns the lock. Unlocking counts down the holds on interrupts, which an error
        // that PostgreSQL has raised has reset already.
        unsafe {
            pg_sys::InterruptHoldoffCount = pg_sys::InterruptHoldoffCount.max(1);
            compat::storage::unlock_buffer(self.buffer, false);
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return self.unlock_after_error();
        }
        // SAFETY: this guard owns the lock, and the pin if it says so.
        unsafe { compat::storage::unlock_buffer(self.buffer, self.owns_pin) };
    }
}

fn pin(table: Table, block: u32, mode: pg_sys::ReadBufferMode::Type) -> pg_sys::Buffer {
    if block == pg_sys::InvalidBlockNumber {
        // To the buffer manager this number is a request to extend the file.
        table.damaged(block, "there is no such block");
    }
    // SAFETY: the relation is open. A block past the file's end raises an error.
    unsafe {
        pg_sys::ReadBufferExtended(
            table.relation(),
            pg_sys::ForkNumber::MAIN_FORKNUM,
            block,
            mode,
            null_mut(),
        )
    }
}

/// PostgreSQL's `BufferGetBlock`, without the cost of a guarded call.
pub(super) fn address(buffer: pg_sys::Buffer) -> NonNull<[u8; PAGE_SIZE]> {
    // SAFETY: a pinned buffer's number indexes the local or the shared pool, by its sign.
    let start: *mut u8 = unsafe {
        if buffer < 0 {
            (*pg_sys::LocalBufferBlockPointers.add((-buffer - 1) as usize)).cast()
        } else {
            pg_sys::BufferBlocks.add((buffer - 1) as usize * PAGE_SIZE).cast()
        }
    };
    NonNull::new(start.cast()).expect("a buffer has an address")
}

/// A whole page, prepared outside the buffer pool.
#[repr(C, align(8))]
pub struct PageImage(pub [u8; PAGE_SIZE]);

impl PageImage {
    /// A page whose body starts with `body`. The rest is a hole, which takes no room in the WAL.
    pub fn new(tag: Tag, body: &[u8]) -> Self {
        let mut image = Self([0; PAGE_SIZE]);
        // SAFETY: the image is an aligned page.
        unsafe { pg_sys::PageInit(image.0.as_mut_ptr().cast(), PAGE_SIZE, 0) };
        let end = BODY_OFFSET + body.len();
        image.0[HOLE_OFFSET..HOLE_OFFSET + 2].copy_from_slice(&(end as u16).to_ne_bytes());
        image.0[TAG_OFFSET..BODY_OFFSET].copy_from_slice(tag.as_bytes());
        image.0[BODY_OFFSET..end].copy_from_slice(body);
        image
    }
}
