//! Field access on the stored form of `jsonb`.
//!
//! A container is a header, an entry for each child, then the children's bytes. An object's children are its
//! keys, sorted by length and then bytewise, followed by their values. An entry holds the child's kind and
//! either its length or its end. A lone scalar is stored as a flagged array of one element.

use std::sync::Arc;

use super::{Call, Outcome};
use crate::decimal::Decimal;
use crate::vector::{Bitmap, LogicalType, Vector};

const SIZE_MASK: u32 = 0x0FFF_FFFF;
const IS_SCALAR: u32 = 0x1000_0000;
const IS_OBJECT: u32 = 0x2000_0000;
const IS_ARRAY: u32 = 0x4000_0000;
const HOLDS_END: u32 = 0x8000_0000;

const STRING: u32 = 0;
const NUMBER: u32 = 1;
const FALSE: u32 = 2;
const TRUE: u32 = 3;
const NULL: u32 = 4;
const CONTAINER: u32 = 5;

#[derive(Clone, Copy)]
struct Child<'a> {
    kind: u32,
    bytes: &'a [u8],
}

/// Its methods give `None` for damaged bytes.
struct Container<'a> {
    header: u32,
    entries: &'a [[u8; 4]],
    data: &'a [u8],
}

impl<'a> Container<'a> {
    fn open(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = u32::from_le_bytes(*header);
        let entry_count = (header & SIZE_MASK) as usize * if header & IS_OBJECT != 0 { 2 } else { 1 };
        let (entries, data) = rest.split_at_checked(4 * entry_count)?;
        Some(Self { header, entries: entries.as_chunks().0, data })
    }

    fn child(&self, index: usize) -> Option<Child<'a>> {
        let entry = u32::from_le_bytes(*self.entries.get(index)?);
        let mut start = 0;
        for before in self.entries[..index].iter().rev().map(|&entry| u32::from_le_bytes(entry)) {
            start += (before & SIZE_MASK) as usize;
            if before & HOLDS_END != 0 {
                break;
            }
        }
        let end = (entry & SIZE_MASK) as usize + if entry & HOLDS_END != 0 { 0 } else { start };
        let kind = entry >> 28 & 7;
        let start = if matches!(kind, NUMBER | CONTAINER) { start.next_multiple_of(4) } else { start };
        Some(Child { kind, bytes: self.data.get(start..end)? })
    }

    fn member(&self, key: &[u8]) -> Option<Option<Child<'a>>> {
        let pair_count = if self.header & IS_OBJECT != 0 { self.entries.len() / 2 } else { 0 };
        let (mut low, mut high) = (0, pair_count);
        while low < high {
            let middle = low.midpoint(high);
            let found = self.child(middle)?.bytes;
            match found.len().cmp(&key.len()).then_with(|| found.cmp(key)) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return self.child(pair_count + middle).map(Some),
            }
        }
        Some(None)
    }

    fn element(&self, index: i64) -> Option<Option<Child<'a>>> {
        let count = if self.header & IS_ARRAY != 0 { self.entries.len() as i64 } else { 0 };
        let index = if index < 0 { index + count } else { index };
        if (0..count).contains(&index) { self.child(index as usize).map(Some) } else { Some(None) }
    }
}

pub fn has_key(json: &[u8], key: &[u8]) -> Option<bool> {
    let container = Container::open(json)?;
    if container.header & IS_OBJECT != 0 {
        return Some(container.member(key)?.is_some());
    }
    (0..container.entries.len()).try_fold(false, |found, index| {
        container.child(index).map(|child| found || child.kind == STRING && child.bytes == key)
    })
}

pub fn field(call: &Call<'_>, out: &mut Vector) -> Outcome {
    let (key, is_index) = (call.args[1], call.types[1].is_word());
    select(call, out, &|container, row| {
        if is_index { container.element(key.words()[row]) } else { container.member(key.bytes(row)) }
    })
}

pub fn path(steps: &[Arc<[u8]>], call: &Call<'_>, out: &mut Vector) -> Outcome {
    select(call, out, &|mut container, _| {
        let mut found = None;
        for step in steps {
            container = match found {
                Some(Child { kind: CONTAINER, bytes }) => Container::open(bytes)?,
                None if container.header & IS_SCALAR == 0 => container,
                _ => return Some(None),
            };
            found = if container.header & IS_OBJECT != 0 || !step.last().is_some_and(u8::is_ascii_digit) {
                container.member(step)?
            } else {
                container.element(str::from_utf8(step).ok()?.parse::<i32>().ok()?.into())?
            };
            if found.is_none() {
                break;
            }
        }
        Some(found)
    })
}

type Finder<'a> = &'a dyn for<'b> Fn(Container<'b>, usize) -> Option<Option<Child<'b>>>;

/// Gives each row the child that `find` picks, as `jsonb` or as text.
fn select(call: &Call<'_>, out: &mut Vector, find: Finder<'_>) -> Outcome {
    let (json, as_text) = (call.args[0], call.ty == LogicalType::Text);
    let mut absent = Bitmap::EMPTY;
    let write = |row, into: &mut Vec<u8>| {
        match find(Container::open(json.bytes(row))?, row)?.filter(|child| !as_text || child.kind != NULL) {
            None => absent.insert(row),
            Some(child) if as_text => write_text(child, into)?,
            Some(child) => write_json(child, into),
        }
        Some(())
    };
    let declined = call.write_bytes(out, |row| json.bytes(row).len() + 64, write);
    *out.nulls_mut() = absent;
    declined
}

fn write_text(child: Child<'_>, into: &mut Vec<u8>) -> Option<()> {
    into.extend_from_slice(match child.kind {
        STRING => child.bytes,
        FALSE => b"false",
        TRUE => b"true",
        // A number is a whole varlena. The lowest bits of a plain four-byte header are zero.
        NUMBER if child.bytes.first()? & 3 == 0 => {
            return Decimal::parse(child.bytes.get(4..)?)?.write_text(into);
        }
        _ => return None,
    });
    Some(())
}

fn write_json(child: Child<'_>, into: &mut Vec<u8>) {
    if child.kind != CONTAINER {
        into.extend((IS_ARRAY | IS_SCALAR | 1).to_le_bytes());
        into.extend((HOLDS_END | child.kind << 28 | child.bytes.len() as u32).to_le_bytes());
    }
    into.extend_from_slice(child.bytes);
}
