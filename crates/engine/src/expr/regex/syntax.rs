//! A parser for the part of PostgreSQL's regular expressions whose meaning is beyond doubt.
//!
//! Anything else, every invalid pattern included, is refused and left to PostgreSQL.

use std::fmt::Write;

/// PostgreSQL allows counts of up to 255, but may find a pattern with large ones too complex.
const MAX_COUNT: u32 = 64;
const MAX_DEPTH: usize = 8;
const MAX_PATTERN_SIZE: usize = 512;

#[derive(Clone, Debug)]
pub enum Syntax {
    Start,
    End,
    Class(Class),
    Sequence(Vec<Syntax>),
    Alternatives(Vec<Syntax>),
    /// Groups are numbered from 1.
    Capture(usize, Box<Syntax>),
    Repeat {
        inner: Box<Syntax>,
        min: u32,
        max: Option<u32>,
        greedy: bool,
    },
}

/// A set of characters.
#[derive(Clone, Debug, Default)]
pub struct Class {
    pub ranges: Vec<(char, char)>,
    pub negated: bool,
}

impl Class {
    pub fn contains(&self, character: char) -> bool {
        self.ranges.iter().any(|&(first, last)| (first..=last).contains(&character)) != self.negated
    }

    pub fn as_literal(&self) -> Option<char> {
        match self.ranges[..] {
            [(first, last)] if first == last && !self.negated => Some(first),
            _ => None,
        }
    }
}

pub struct Parsed {
    pub syntax: Syntax,
    pub group_count: usize,
    /// Whether the locale decides what the pattern makes of characters beyond ASCII.
    pub ascii_only: bool,
}

pub fn parse(pattern: &str, ignore_case: bool) -> Option<Parsed> {
    if pattern.len() > MAX_PATTERN_SIZE || ignore_case && !pattern.is_ascii() {
        return None;
    }
    let mut parser = Parser { rest: pattern, ignore_case, group_count: 0, ascii_only: ignore_case };
    let syntax = parser.alternatives(0)?;
    parser.rest.is_empty().then_some(Parsed {
        syntax,
        group_count: parser.group_count,
        ascii_only: parser.ascii_only,
    })
}

struct Parser<'a> {
    rest: &'a str,
    ignore_case: bool,
    group_count: usize,
    ascii_only: bool,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn alternatives(&mut self, depth: usize) -> Option<Syntax> {
        let mut branches = Vec::new();
        while branches.is_empty() || self.eat("|") {
            let mut items = Vec::new();
            while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
                let atom = self.atom(depth)?;
                items.push(self.quantified(atom)?);
            }
            branches.push(Syntax::Sequence(items));
        }
        if branches.len() == 1 { branches.pop() } else { Some(Syntax::Alternatives(branches)) }
    }

    fn atom(&mut self, depth: usize) -> Option<Syntax> {
        let mut class = match self.next()? {
            '^' => return Some(Syntax::Start),
            '$' => return Some(Syntax::End),
            '(' if depth < MAX_DEPTH => {
                let captures = !self.eat("?:");
                self.group_count += usize::from(captures);
                let (number, inner) = (self.group_count, self.alternatives(depth + 1)?);
                return self
                    .eat(")")
                    .then(|| if captures { Syntax::Capture(number, inner.into()) } else { inner });
            }
            '(' | '*' | '+' | '?' | '{' => return None,
            '.' => Class { ranges: Vec::new(), negated: true },
            '[' => self.bracket()?,
            '\\' => self.escape()?,
            literal => Class { ranges: vec![(literal, literal)], negated: false },
        };
        if self.ignore_case {
            let listed = Class { negated: false, ..class.clone() };
            let cases = ('a'..='z').map(|lower| [lower, lower.to_ascii_uppercase()]);
            let letters = cases.filter(|cases| cases.iter().any(|&case| listed.contains(case))).flatten();
            class.ranges.extend(letters.map(|letter| (letter, letter)));
        }
        Some(Syntax::Class(class))
    }

    fn quantified(&mut self, atom: Syntax) -> Option<Syntax> {
        let (min, max) = if self.eat("*") {
            (0, None)
        } else if self.eat("+") {
            (1, None)
        } else if self.eat("?") {
            (0, Some(1))
        } else if self.eat("{") {
            let (counts, rest) = self.rest.split_once('}')?;
            self.rest = rest;
            let count = |text: &str| {
                text.parse::<u32>().ok().filter(|&count| count <= MAX_COUNT && !text.starts_with('+'))
            };
            let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
            let (min, max) = (count(min)?, if max.is_empty() { None } else { Some(count(max)?) });
            (max.is_none_or(|max| max >= min.max(1)) && !atom.has_repeat()).then_some((min, max))?
        } else {
            return Some(atom);
        };
        let greedy = !self.eat("?");
        (!atom.has_anchor()).then(|| Syntax::Repeat { inner: atom.into(), min, max, greedy })
    }

    fn escape(&mut self) -> Option<Class> {
        let letter = self.next()?;
        let literal = match letter {
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => {
                let ranges = self.named_class(letter.to_ascii_lowercase().encode_utf8(&mut [0; 4]))?;
                return Some(Class { ranges, negated: letter.is_ascii_uppercase() });
            }
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            _ if letter.is_ascii_punctuation() || letter == ' ' => letter,
            _ => return None,
        };
        Some(Class { ranges: vec![(literal, literal)], negated: false })
    }

    fn named_class(&mut self, name: &str) -> Option<Vec<(char, char)>> {
        self.ascii_only = true;
        Some(match name {
            "d" | "digit" => vec![('0', '9')],
            "s" | "space" => vec![('\t', '\r'), (' ', ' ')],
            "w" => vec![('0', '9'), ('A', 'Z'), ('a', 'z'), ('_', '_')],
            "alnum" => vec![('0', '9'), ('A', 'Z'), ('a', 'z')],
            "alpha" => vec![('A', 'Z'), ('a', 'z')],
            "upper" => vec![('A', 'Z')],
            "lower" => vec![('a', 'z')],
            _ => return None,
        })
    }

    fn bracket(&mut self) -> Option<Class> {
        let mut class = Class { ranges: Vec::new(), negated: self.eat("^") };
        while class.ranges.is_empty() || !self.eat("]") {
            let is_first = class.ranges.is_empty();
            let member = if self.eat("[:") {
                let (name, rest) = self.rest.split_once(":]").filter(|(name, _)| name.len() > 1)?;
                self.rest = rest;
                Class { ranges: self.named_class(name)?, negated: false }
            } else {
                match self.next()? {
                    '\\' => self.escape().filter(|class| !class.negated)?,
                    '-' if !is_first && !self.rest.starts_with(']') => return None,
                    '[' => return None,
                    literal => Class { ranges: vec![(literal, literal)], negated: false },
                }
            };
            if !self.rest.starts_with("-]") && self.eat("-") {
                let first = member.as_literal()?;
                class
                    .ranges
                    .push((first, self.next().filter(|&last| last >= first && !"[\\-".contains(last))?));
            } else {
                class.ranges.extend(member.ranges);
            }
        }
        Some(class)
    }
}

impl Syntax {
    pub fn any(&self, test: fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Sequence(parts) | Self::Alternatives(parts) => parts.iter().any(|part| part.any(test)),
                Self::Capture(_, inner) | Self::Repeat { inner, .. } => inner.any(test),
                _ => false,
            }
    }

    fn has_anchor(&self) -> bool {
        self.any(|part| matches!(part, Self::Start | Self::End))
    }

    fn has_repeat(&self) -> bool {
        self.any(|part| matches!(part, Self::Repeat { min: 2.., .. } | Self::Repeat { max: Some(2..), .. }))
    }

    /// Appends a pattern in the syntax of the `regex` crates that matches the same strings.
    pub fn write_rust(&self, out: &mut String) -> std::fmt::Result {
        out.push_str("(?:");
        match self {
            Self::Start => out.push_str(r"\A"),
            Self::End => out.push_str(r"\z"),
            Self::Class(class) if class.ranges.is_empty() => out.push_str("(?s:.)"),
            Self::Class(class) => {
                out.push_str(if class.negated { "[^" } else { "[" });
                for &(first, last) in &class.ranges {
                    write!(out, r"\x{{{:X}}}-\x{{{:X}}}", u32::from(first), u32::from(last))?;
                }
                out.push(']');
            }
            Self::Sequence(parts) => parts.iter().try_for_each(|part| part.write_rust(out))?,
            Self::Alternatives(branches) => {
                for (index, branch) in branches.iter().enumerate() {
                    out.push_str(if index > 0 { "|" } else { "" });
                    branch.write_rust(out)?;
                }
            }
            Self::Capture(_, inner) => inner.write_rust(out)?,
            Self::Repeat { inner, min, max, .. } => {
                inner.write_rust(out)?;
                write!(out, "{{{min},{}}}", max.map(|max| max.to_string()).unwrap_or_default())?;
            }
        }
        out.write_char(')')
    }
}
