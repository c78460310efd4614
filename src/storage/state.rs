//! Row state: who has deleted, updated or locked a row. Untouched rows have none.
//!
//! Heap folds the updater and the lockers into one `xmax`. Here they are apart, so a multixact only ever
//! holds lockers: visibility never reads one, and it can be forgotten once its members have finished.

use pgrx::pg_sys;
use zerocopy::little_endian::U32;
use zerocopy::transmute;

use super::page::{PageKind, stored};
use super::tree::{Payload, Tree, TreeValue};
use super::xid::Xid;

pub type States = Tree<RowState>;

/// In the order of PostgreSQL's `LockTupleMode`, and of the lockers' `MultiXactStatus`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    KeyShare,
    Share,
    NoKeyExclusive,
    Exclusive,
}

impl LockMode {
    const ALL: [Self; 4] = [Self::KeyShare, Self::Share, Self::NoKeyExclusive, Self::Exclusive];

    pub fn from_raw(mode: u32) -> Option<Self> {
        Self::ALL.get(mode as usize).copied()
    }

    pub fn conflicts_with(self, other: Self) -> bool {
        self as u8 + other as u8 >= Self::Exclusive as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Deleted,
    /// The new version's number is this much higher, modulo 2^48. Equal distances let a bulk update be one range.
    Updated {
        distance: u64,
    },
    MovedToOtherPartition,
    /// Taken back by its own inserter before anyone could see it: dead whatever becomes of that transaction.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Updater {
    pub xid: Xid,
    pub cid: u32,
    pub mode: LockMode,
    pub ending: Ending,
}

const DISTANCE_MASK: u64 = (1 << 48) - 1;

impl Ending {
    pub fn updated(row: u64, successor: u64) -> Self {
        Self::Updated { distance: successor.wrapping_sub(row) & DISTANCE_MASK }
    }

    pub fn successor(self, row: u64) -> Option<u64> {
        match self {
            Self::Updated { distance } => Some((row + distance) & DISTANCE_MASK),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Lockers {
    #[default]
    None,
    One(Xid, LockMode),
    Many(u32),
    /// The inserter has yet to decide whether the row stays. Such a row has no updater.
    Speculative {
        xid: Xid,
        token: u32,
    },
}

impl Lockers {
    /// The lockers that have not finished.
    pub fn running(self) -> Vec<(Xid, LockMode)> {
        let mut lockers = match self {
            Self::None => return Vec::new(),
            Self::One(xid, mode) => vec![(xid, mode)],
            Self::Speculative { xid, .. } => vec![(xid, LockMode::KeyShare)],
            Self::Many(multi) => members(multi),
        };
        lockers.retain(|(xid, _)| xid.is_running());
        lockers
    }

    pub fn of(lockers: &[(Xid, LockMode)]) -> Self {
        match *lockers {
            [] => Self::None,
            [(xid, mode)] => Self::One(xid, mode),
            _ => {
                let member = |&(xid, mode): &(Xid, LockMode)| pg_sys::MultiXactMember {
                    xid: xid.raw(),
                    status: mode as _,
                };
                let mut members: Vec<_> = lockers.iter().map(member).collect();
                // SAFETY: the array has that many members, each of which announced itself before locking.
                let multi = unsafe {
                    pg_sys::MultiXactIdCreateFromMembers(members.len() as i32, members.as_mut_ptr())
                };
                Self::Many(multi.into_inner())
            }
        }
    }
}

fn members(multi: u32) -> Vec<(Xid, LockMode)> {
    let mut members = std::ptr::null_mut();
    // SAFETY: a positive count comes with a palloc'd array of that length.
    unsafe {
        let count =
            pg_sys::GetMultiXactIdMembers(pg_sys::MultiXactId::from_inner(multi), &mut members, false, true);
        if count <= 0 {
            return Vec::new();
        }
        let lockers = std::slice::from_raw_parts(members, count as usize)
            .iter()
            .map(|member| {
                (member.xid.into(), LockMode::from_raw(member.status).unwrap_or(LockMode::Exclusive))
            })
            .collect();
        pg_sys::pfree(members.cast());
        lockers
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowState {
    pub updater: Option<Updater>,
    pub lockers: Lockers,
}

impl RowState {
    /// What the `xmax` system column shows.
    pub fn xmax(self) -> u32 {
        match (self.updater, self.lockers) {
            (Some(updater), _) => updater.xid.0,
            (None, Lockers::One(xid, _)) => xid.0,
            (None, Lockers::Many(multi)) => multi,
            (None, Lockers::None | Lockers::Speculative { .. }) => 0,
        }
    }

    /// An empty state is stored as no entry.
    pub fn nonempty(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

stored! {
    struct StoredState {
        updater: U32,
        /// The updater's command, or the token of a speculative insertion.
        command: U32,
        locker: U32,
        /// For these two: the kind in the high bits, a lock mode in the low two.
        updater_flags: u8,
        locker_flags: u8,
        distance: [u8; 6],
    }
}

impl TreeValue for RowState {
    const KIND: PageKind = PageKind::RowState;
    const ROOT_BLOCK: u32 = 2;

    fn encode(self) -> Payload {
        let mut stored: StoredState = transmute!(Payload::default());
        if let Some(updater) = self.updater {
            let (kind, distance) = match updater.ending {
                Ending::Deleted => (1, 0),
                Ending::Updated { distance } => (2, distance),
                Ending::MovedToOtherPartition => (3, 0),
                Ending::Withdrawn => (4, 0),
            };
            stored.updater = updater.xid.0.into();
            stored.command = updater.cid.into();
            stored.updater_flags = kind << 2 | updater.mode as u8;
            stored.distance.copy_from_slice(&distance.to_le_bytes()[..6]);
        }
        let (flags, locker) = match self.lockers {
            Lockers::None => (0, 0),
            Lockers::One(xid, mode) => (1 << 2 | mode as u8, xid.0),
            Lockers::Many(multi) => (2 << 2, multi),
            Lockers::Speculative { xid, token } => {
                stored.command = token.into();
                (3 << 2, xid.0)
            }
        };
        transmute!(StoredState { locker: locker.into(), locker_flags: flags, ..stored })
    }

    #[inline(always)]
    fn decode(payload: &Payload) -> Result<Self, u32> {
        let stored: StoredState = transmute!(*payload);
        let mode = |flags: u8| LockMode::ALL[usize::from(flags & 3)];
        let mut distance = [0; 8];
        distance[..6].copy_from_slice(&stored.distance);
        let ending = match stored.updater_flags >> 2 {
            0 => None,
            1 => Some(Ending::Deleted),
            2 => Some(Ending::Updated { distance: u64::from_le_bytes(distance) }),
            3 => Some(Ending::MovedToOtherPartition),
            4 => Some(Ending::Withdrawn),
            kind => return Err(kind.into()),
        };
        let (command, locker) = (stored.command.get(), stored.locker.get());
        let lockers = match stored.locker_flags >> 2 {
            0 => Lockers::None,
            1 => Lockers::One(Xid(locker), mode(stored.locker_flags)),
            2 => Lockers::Many(locker),
            3 => Lockers::Speculative { xid: Xid(locker), token: command },
            kind => return Err(kind.into()),
        };
        let (xid, mode) = (Xid(stored.updater.get()), mode(stored.updater_flags));
        Ok(Self { updater: ending.map(|ending| Updater { xid, cid: command, mode, ending }), lockers })
    }
}
