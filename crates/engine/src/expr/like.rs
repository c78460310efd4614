//! `LIKE` with a constant pattern.

use memchr::memmem::Finder;

use super::Encoding;
use crate::vector::{Bitmap, Entries, Vector};

/// What stands between two `%`: literals, each after some number of `_`.
#[derive(Debug, Default)]
struct Segment {
    parts: Vec<(usize, Finder<'static>)>,
    character_count: usize,
}

#[derive(Debug)]
pub struct LikePattern {
    source: Vec<u8>,
    encoding: Encoding,
    /// At least one. The first is anchored at the start and the last at the end; they may be empty.
    segments: Vec<Segment>,
}

impl PartialEq for LikePattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source && self.encoding == other.encoding
    }
}

impl LikePattern {
    /// `None` if the pattern ends in the escape character, which is an error only for some strings.
    pub fn new(source: &[u8], encoding: Encoding) -> Option<Self> {
        let mut segments = Vec::new();
        let mut parts = vec![(0, Vec::new())];
        let mut finish = |parts: Vec<(usize, Vec<u8>)>| {
            let character_count = parts.iter().map(|(skip, literal)| skip + encoding.length(literal)).sum();
            let parts =
                parts.iter().map(|(skip, literal)| (*skip, Finder::new(literal).into_owned())).collect();
            segments.push(Segment { parts, character_count });
        };
        let mut bytes = source.iter();
        while let Some(&byte) = bytes.next() {
            let (skip, literal) = parts.last_mut()?;
            match byte {
                b'%' => finish(std::mem::replace(&mut parts, vec![(0, Vec::new())])),
                b'_' if literal.is_empty() => *skip += 1,
                b'_' => parts.push((1, Vec::new())),
                b'\\' => literal.push(*bytes.next()?),
                _ => literal.push(byte),
            }
        }
        finish(parts);
        Some(Self { source: source.to_vec(), encoding, segments })
    }

    /// The bytes that every matching string starts with.
    pub fn prefix(&self) -> &[u8] {
        match &self.segments[0].parts[0] {
            (0, literal) => literal.needle(),
            _ => &[],
        }
    }

    /// Whether every string that starts with [`Self::prefix`] matches.
    pub fn is_prefix_only(&self) -> bool {
        let [first, rest @ ..] = &self.segments[..] else { return false };
        let is_literal = matches!(first.parts[..], [(0, _)]);
        is_literal && !rest.is_empty() && rest.iter().all(|segment| segment.character_count == 0)
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(mut rest) = self.strip(&self.segments[0], text) else { return false };
        let [_, middle @ .., last] = &self.segments[..] else { return rest.is_empty() };
        for segment in middle {
            let Some(after) = self.search(segment, rest) else { return false };
            rest = after;
        }
        self.strip(last, &rest[self.encoding.offset_from_end(rest, last.character_count)..]).is_some()
    }

    pub(super) fn filter(&self, input: &Vector, rows: &Bitmap) -> Bitmap {
        let middle = self.segments.get(1..self.segments.len() - 1).unwrap_or_default();
        let literals = middle.iter().flat_map(|segment| &segment.parts).map(|(_, literal)| literal);
        let candidates = match (input.contiguous(), literals.max_by_key(|literal| literal.needle().len())) {
            (Some(entries), Some(literal))
                if !literal.needle().is_empty() && rows.count() * 4 > entries.len() =>
            {
                *rows & entries_containing(entries, literal)
            }
            _ => *rows,
        };
        candidates.filter(|row| self.matches(input.bytes(row)))
    }

    /// What follows the segment, if `text` starts with it.
    #[inline]
    fn strip<'a>(&self, segment: &Segment, mut text: &'a [u8]) -> Option<&'a [u8]> {
        if segment.character_count == 0 {
            return Some(text);
        }
        for (skip, literal) in &segment.parts {
            text = text[self.encoding.checked_offset(text, *skip)?..].strip_prefix(literal.needle())?;
        }
        Some(text)
    }

    /// What follows the segment's first occurrence.
    fn search<'a>(&self, segment: &Segment, mut text: &'a [u8]) -> Option<&'a [u8]> {
        if let [(0, literal)] = &segment.parts[..] {
            return literal.find(text).map(|start| &text[start + literal.needle().len()..]);
        }
        loop {
            if let (0, literal) = &segment.parts[0] {
                text = &text[literal.find(text)?..];
            }
            if let Some(rest) = self.strip(segment, text) {
                return Some(rest);
            }
            text = &text[self.encoding.checked_offset(text, 1)?..];
        }
    }
}

/// The entries in which `literal` starts, by one search through all their bytes.
/// It may end in the next entry.
fn entries_containing(entries: &Entries, literal: &Finder<'_>) -> Bitmap {
    let mut found = Bitmap::EMPTY;
    let mut next = 0;
    while let Some(distance) = literal.find(&entries.bytes[entries.offsets[next] as usize..]) {
        let position = entries.offsets[next] + distance as u32;
        let Some(passed) = entries.offsets[next + 1..].iter().position(|&end| end > position) else { break };
        found.insert(next + passed);
        next += passed + 1;
    }
    found
}
