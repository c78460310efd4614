//! Regular expressions over UTF-8 that provably agree with PostgreSQL's.
//!
//! Whether a string matches at all does not depend on which match is preferred, so `regex-automata` answers
//! that for every pattern that [`syntax`] accepts. Where the match lies is known only for a [`Chain`].
//! Each method declines a string by returning `None`.

mod chain;
mod syntax;

use chain::{Chain, Marks, is_boundary};
use regex_automata::util::pool::Pool;
use regex_automata::{Input, meta};
use syntax::Syntax;

enum Matcher {
    /// With caches of our own, since a thread takes longer to fetch one than to match a short string.
    Automaton(meta::Regex, Box<Pool<Option<meta::Cache>>>),
    Chain(Chain),
}

pub struct Regex {
    matcher: Matcher,
    group_count: usize,
    ascii_only: bool,
}

impl Regex {
    /// For `~`. To ignore case, the collation must pair ASCII letters in the usual way.
    pub fn for_matching(pattern: &str, ignore_case: bool) -> Option<Self> {
        let parsed = syntax::parse(pattern, ignore_case)?;
        let mut translated = String::new();
        parsed.syntax.write_rust(&mut translated).ok()?;
        let matcher = Matcher::Automaton(meta::Regex::new(&translated).ok()?, Box::new(Pool::new(|| None)));
        Some(Self { matcher, group_count: 0, ascii_only: parsed.ascii_only })
    }

    pub fn for_replacing(pattern: &str, ignore_case: bool) -> Option<Self> {
        Self::chained(syntax::parse(pattern, ignore_case)?)
    }

    /// For `substring`, whose result is NULL if the first group takes no part in the match.
    pub fn for_extracting(pattern: &str) -> Option<Self> {
        let is_optional_group = |part: &Syntax| match part {
            Syntax::Repeat { inner, .. } => matches!(**inner, Syntax::Capture(..)),
            _ => false,
        };
        Self::chained(syntax::parse(pattern, false).filter(|parsed| !parsed.syntax.any(is_optional_group))?)
    }

    fn chained(parsed: syntax::Parsed) -> Option<Self> {
        let matcher = Matcher::Chain(Chain::new(&parsed.syntax)?);
        Some(Self { matcher, group_count: parsed.group_count, ascii_only: parsed.ascii_only })
    }

    /// Locales also differ on whether the separator controls are spaces.
    #[inline]
    fn accepts(&self, text: &[u8]) -> bool {
        !self.ascii_only
            || text.iter().fold(true, |plain, byte| plain & !matches!(byte, 0x1C..=0x1F | 0x80..))
    }

    /// A chain, and how much work it may waste on `text`.
    #[inline]
    fn chain(&self, text: &[u8]) -> Option<(&Chain, usize)> {
        let Matcher::Chain(chain) = &self.matcher else { return None };
        self.accepts(text).then_some((chain, 4096 + 16 * text.len()))
    }

    /// What tells whether a string matches, for one batch.
    pub(super) fn tester(&self) -> impl FnMut(&[u8]) -> Option<bool> {
        let Matcher::Automaton(automaton, caches) = &self.matcher else {
            unreachable!("the pattern was not prepared for matching")
        };
        let mut cache = caches.get();
        move |text| {
            let (cache, input) = (cache.get_or_insert_with(|| automaton.create_cache()), Input::new(text));
            self.accepts(text).then(|| automaton.search_half_with(cache, &input.earliest(true)).is_some())
        }
    }

    /// The first group of the first match, or the whole match if there is no group.
    pub(super) fn extract<'a>(&self, text: &'a [u8]) -> Option<Option<&'a [u8]>> {
        let ((chain, mut budget), mut marks) = (self.chain(text)?, Marks::default());
        let group = self.group_count.min(1);
        Some(
            chain
                .search(text, 0, &mut marks, &mut budget)
                .ok()?
                .then(|| &text[marks[2 * group]..marks[2 * group + 1]]),
        )
    }

    pub(super) fn replace(&self, text: &[u8], replacement: &Replacement, into: &mut Vec<u8>) -> Option<()> {
        let ((chain, mut budget), mut marks) = (self.chain(text)?, Marks::default());
        let (mut copied, mut from) = (0, 0);
        while chain.search(text, from, &mut marks, &mut budget).ok()? {
            append(into, &text[copied..marks[0]]);
            for part in &replacement.parts {
                match part {
                    Part::Literal(bytes) => append(into, bytes),
                    Part::Group(group) => append(into, &text[marks[2 * group]..marks[2 * group + 1]]),
                }
            }
            copied = marks[1];
            if !replacement.global {
                break;
            }
            from = (copied + usize::from(marks[0] == copied)..).find(|&next| is_boundary(text, next))?;
        }
        append(into, &text[copied..]);
        Some(())
    }
}

/// Much of what surrounds a match is empty, and not worth a call of `memcpy`.
#[inline(always)]
fn append(into: &mut Vec<u8>, bytes: &[u8]) {
    if !bytes.is_empty() {
        into.extend_from_slice(bytes);
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(Vec<u8>),
    Group(usize),
}

/// What `regexp_replace` puts in place of the first match, or of all.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    parts: Vec<Part>,
    global: bool,
    literal_size: usize,
}

impl Replacement {
    pub fn new(text: &[u8], global: bool) -> Option<Self> {
        let mut parts = Vec::new();
        let mut bytes = text.iter().copied();
        while let Some(byte) = bytes.next() {
            let escaped = if byte == b'\\' { Some(bytes.next()?) } else { None };
            match (escaped, parts.last_mut()) {
                (Some(b'&'), _) => parts.push(Part::Group(0)),
                (Some(digit @ b'1'..=b'9'), _) => parts.push(Part::Group(usize::from(digit - b'0'))),
                (None | Some(b'\\'), Some(Part::Literal(literal))) => literal.push(byte),
                (None | Some(b'\\'), _) => parts.push(Part::Literal(vec![byte])),
                _ => return None,
            }
        }
        Some(Self { parts, global, literal_size: text.len() })
    }

    pub(super) fn max_size(&self, text_size: usize) -> usize {
        let match_count = if self.global { text_size + 1 } else { 1 };
        text_size * (1 + self.parts.len()) + match_count * self.literal_size
    }
}
