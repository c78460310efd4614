//! Transaction ids and what became of them.

use pgrx::pg_sys;

use super::unguarded;

/// An id with its epoch, which never wraps around.
pub type FullXid = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Xid(pub u32);

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// This transaction, or one of its subtransactions that has not rolled back.
    Current,
    Running,
    Committed,
    /// Rolled back, or cut short by a crash.
    Aborted,
}

impl Xid {
    /// The current subtransaction's id, assigned now if it has none.
    pub fn current() -> Self {
        // SAFETY: access-method callbacks run inside a transaction.
        Self::current_if_any().unwrap_or_else(|| unsafe { pg_sys::GetCurrentTransactionId() }.into())
    }

    #[inline]
    pub fn current_if_any() -> Option<Self> {
        Some(Self::from(unguarded::GetCurrentTransactionIdIfAny())).filter(|xid| xid.0 != 0)
    }

    pub fn raw(self) -> pg_sys::TransactionId {
        pg_sys::TransactionId::from_inner(self.0)
    }

    pub fn precedes(self, other: Self) -> bool {
        (self.0.wrapping_sub(other.0) as i32) < 0
    }

    pub fn older(self, other: Self) -> Self {
        if self.precedes(other) { self } else { other }
    }

    pub fn newer(self, other: Self) -> Self {
        if self.precedes(other) { other } else { self }
    }

    pub fn is_current(self) -> bool {
        unguarded::TransactionIdIsCurrentTransactionId(self.raw())
    }

    /// True for the current transaction too.
    pub fn is_running(self) -> bool {
        // SAFETY: any id may be asked about.
        unsafe { pg_sys::TransactionIdIsInProgress(self.raw()) }
    }

    /// Meaningful only once the transaction is known not to be running.
    pub fn did_commit(self) -> bool {
        // SAFETY: an id that the commit log no longer covers raises an error.
        unsafe { pg_sys::TransactionIdDidCommit(self.raw()) }
    }

    /// Whether a crash could still undo this transaction's asynchronous commit.
    pub fn is_commit_unflushed(self) -> bool {
        // SAFETY: as for `did_commit`.
        unsafe { pg_sys::XLogNeedsFlush(pg_sys::TransactionIdGetCommitLSN(self.raw())) }
    }

    pub fn outcome(self) -> Outcome {
        if self.is_current() {
            Outcome::Current
        } else if self.is_running() {
            Outcome::Running
        } else if self.did_commit() {
            Outcome::Committed
        } else {
            Outcome::Aborted
        }
    }

    pub fn widen(self) -> FullXid {
        let next = next_full_xid();
        next.saturating_sub((next as u32).wrapping_sub(self.0).into())
    }
}

impl From<pg_sys::TransactionId> for Xid {
    fn from(id: pg_sys::TransactionId) -> Self {
        Self(id.into_inner())
    }
}

pub fn next_full_xid() -> FullXid {
    // SAFETY: it only reads shared memory.
    unsafe { pg_sys::ReadNextFullTransactionId().value }
}

/// Which command inserted a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Origin {
    pub xid: Xid,
    pub cid: u32,
}

impl Origin {
    /// `InvalidCommandId` marks a frozen row, so that its `xmin` can stay what users have seen.
    const FROZEN_CID: u32 = u32::MAX;
    /// Stands in where the row is known to be frozen and nobody has asked for its `xmin`.
    pub const FROZEN: Self = Self { xid: Xid(2), cid: Self::FROZEN_CID };

    pub fn is_frozen(self) -> bool {
        self.cid == Self::FROZEN_CID
    }

    pub fn frozen(self) -> Self {
        Self { cid: Self::FROZEN_CID, ..self }
    }

    /// The xid in the low half and the cid in the high. The directory stores this form.
    pub fn to_word(self) -> u64 {
        u64::from(self.cid) << 32 | u64::from(self.xid.0)
    }

    pub fn from_word(word: u64) -> Self {
        Self { xid: Xid(word as u32), cid: (word >> 32) as u32 }
    }
}
