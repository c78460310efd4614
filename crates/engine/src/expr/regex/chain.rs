//! A matcher for the patterns of which it can be proved where PostgreSQL puts a match and its groups.
//!
//! PostgreSQL takes the longest match at the leftmost start, and then makes parts of it as long as possible
//! in an order of its own. Backtracking takes the first match that it finds. The two agree whenever one match
//! has *every* boundary between its pieces as far right as any other match has it: both then pick that one.
//!
//! Such a match exists for a chain of literals and greedy repeats of one character class, since taking the
//! later of two matches' boundaries at each point gives a match again. It still does with a choice among
//! literals of different lengths, provided that all matches reach that choice at the same position.

use super::syntax::{Class, Syntax};
use crate::expr::Encoding;

/// The whole match and nine groups, each with its start and end.
pub type Marks = [usize; 20];

enum Piece {
    Start,
    End,
    Mark(usize),
    Literal(Vec<u8>),
    /// Longest first.
    Choice(Vec<Vec<u8>>),
    Run(Run),
}

struct Run {
    /// By byte. All bytes beyond ASCII are alike, so a run ends between characters.
    members: Box<[bool; 256]>,
    stops: Stops,
    min: usize,
    max: Option<usize>,
    /// Whether giving characters back can never help the next piece.
    possessive: bool,
}

enum Stops {
    Never,
    At(u8),
    Several,
}

pub struct Chain {
    pieces: Vec<Piece>,
}

/// The search gave up, since it was taking more than linear time.
pub struct TooSlow;

impl Chain {
    pub fn new(syntax: &Syntax) -> Option<Self> {
        let mut pieces = Vec::new();
        flatten(syntax, &mut pieces)?;
        let mut position_is_certain = true;
        for index in 0..pieces.len() {
            let (before, after) = pieces.split_at_mut(index + 1);
            match &mut before[index] {
                Piece::Run(run) => {
                    run.possessive = run.max == Some(run.min) || cannot_start_within(after, run);
                    position_is_certain &= run.possessive;
                }
                Piece::Choice(literals) => {
                    let length = |literal: &Vec<u8>| Encoding::Utf8.length(literal);
                    if !position_is_certain
                        && literals.iter().any(|literal| length(literal) != length(&literals[0]))
                    {
                        return None;
                    }
                    let extends_another = |(index, long): (usize, &Vec<u8>)| {
                        literals[index + 1..].iter().any(|short| long.starts_with(short))
                    };
                    position_is_certain &= !literals.iter().enumerate().any(extends_another);
                }
                _ => {}
            }
        }
        Some(Self { pieces })
    }

    /// Finds the first match that starts at `from` or later. `budget` is the work that may yet be wasted.
    #[inline]
    pub fn search(
        &self,
        text: &[u8],
        from: usize,
        marks: &mut Marks,
        budget: &mut usize,
    ) -> Result<bool, TooSlow> {
        let first = self.pieces.iter().find(|piece| !matches!(piece, Piece::Mark(_)));
        let mut start = from;
        while start <= text.len() {
            let skipped = match first {
                Some(Piece::Start) => (start == 0).then_some(0),
                Some(Piece::Literal(literal)) => memchr::memchr(literal[0], &text[start..]),
                Some(Piece::Run(run)) if run.min > 0 => text[start..].iter().position(|&byte| run.has(byte)),
                _ => Some(0),
            };
            let Some(skipped) = skipped else { break };
            start += skipped;
            if is_boundary(text, start) && match_at(&self.pieces, text, start, marks, budget)? {
                marks[0] = start;
                return Ok(true);
            }
            start += 1;
        }
        Ok(false)
    }
}

fn match_at(
    mut pieces: &[Piece],
    text: &[u8],
    mut at: usize,
    marks: &mut Marks,
    budget: &mut usize,
) -> Result<bool, TooSlow> {
    while let [piece, rest @ ..] = pieces {
        match piece {
            Piece::Start if at == 0 => {}
            Piece::End if at == text.len() => {}
            Piece::Mark(index) => marks[*index] = at,
            Piece::Literal(literal) if starts_with(&text[at..], literal) => at += literal.len(),
            Piece::Choice(literals) => {
                for literal in literals.iter().filter(|literal| starts_with(&text[at..], literal)) {
                    *budget = budget.checked_sub(1).ok_or(TooSlow)?;
                    if match_at(rest, text, at + literal.len(), marks, budget)? {
                        return Ok(true);
                    }
                }
                return Ok(false);
            }
            Piece::Run(run) => {
                let longest = run.longest(&text[at..]);
                *budget = budget.checked_sub(1 + longest / 16).ok_or(TooSlow)?;
                let Some(shortest) = Encoding::Utf8.checked_offset(&text[at..at + longest], run.min) else {
                    return Ok(false);
                };
                if !run.possessive {
                    for end in (at + shortest + 1..=at + longest).rev().filter(|&end| is_boundary(text, end))
                    {
                        *budget = budget.checked_sub(1).ok_or(TooSlow)?;
                        if match_at(rest, text, end, marks, budget)? {
                            return Ok(true);
                        }
                    }
                }
                at += if run.possessive { longest } else { shortest };
            }
            _ => return Ok(false),
        }
        pieces = rest;
    }
    marks[1] = at;
    Ok(true)
}

/// Literals are short, so a loop beats a call of `memcmp`.
#[inline(always)]
fn starts_with(text: &[u8], literal: &[u8]) -> bool {
    text.len() >= literal.len() && text.iter().zip(literal).all(|(left, right)| left == right)
}

#[inline(always)]
pub fn is_boundary(text: &[u8], position: usize) -> bool {
    text.get(position).is_none_or(|&byte| Encoding::Utf8.starts_character(byte))
}

impl Run {
    fn new(class: &Class, min: u32, max: Option<u32>) -> Option<Self> {
        if class.ranges.iter().any(|(_, last)| !last.is_ascii()) {
            return None;
        }
        let members = Box::new(std::array::from_fn(|byte| class.contains(char::from(byte as u8))));
        let mut stops = (0..=u8::MAX).filter(|&byte| !members[usize::from(byte)]);
        let stops = match (stops.next(), stops.next()) {
            (None, _) => Stops::Never,
            (Some(byte), None) => Stops::At(byte),
            _ => Stops::Several,
        };
        Some(Self { members, stops, min: min as usize, max: max.map(|max| max as usize), possessive: false })
    }

    #[inline(always)]
    fn has(&self, byte: u8) -> bool {
        self.members[usize::from(byte)]
    }

    /// The size of the longest run at the start of `text`.
    #[inline(always)]
    fn longest(&self, text: &[u8]) -> usize {
        let text = self.max.map_or(text, |max| &text[..Encoding::Utf8.offset(text, max)]);
        let stop = match self.stops {
            Stops::Never => None,
            Stops::At(byte) => memchr::memchr(byte, text),
            Stops::Several => text.iter().position(|&byte| !self.has(byte)),
        };
        stop.unwrap_or(text.len())
    }
}

/// Whether `pieces` fail wherever the next character is one of the run's.
fn cannot_start_within(pieces: &[Piece], run: &Run) -> bool {
    let starts_outside = |literal: &Vec<u8>| literal.first().is_some_and(|&byte| !run.has(byte));
    match pieces.iter().find(|piece| !matches!(piece, Piece::Mark(_))) {
        Some(Piece::End) => true,
        Some(Piece::Literal(literal)) => starts_outside(literal),
        Some(Piece::Choice(literals)) => literals.iter().all(starts_outside),
        Some(Piece::Run(next)) => {
            next.min > 0 && (0..=u8::MAX).all(|byte| !(run.has(byte) && next.has(byte)))
        }
        _ => false,
    }
}

fn flatten(syntax: &Syntax, pieces: &mut Vec<Piece>) -> Option<()> {
    let choice = |mut literals: Vec<Vec<u8>>| {
        literals.sort_by_key(|literal| std::cmp::Reverse(literal.len()));
        Piece::Choice(literals)
    };
    match syntax {
        Syntax::Start => pieces.push(Piece::Start),
        Syntax::End => pieces.push(Piece::End),
        Syntax::Sequence(parts) => parts.iter().try_for_each(|part| flatten(part, pieces))?,
        Syntax::Capture(number @ ..10, inner) => {
            pieces.push(Piece::Mark(2 * number));
            flatten(inner, pieces)?;
            pieces.push(Piece::Mark(2 * number + 1));
        }
        Syntax::Class(class) => match (literal(syntax), pieces.last_mut()) {
            (Some(bytes), Some(Piece::Literal(before))) => before.extend(bytes),
            (Some(bytes), _) => pieces.push(Piece::Literal(bytes)),
            (None, _) => pieces.push(Piece::Run(Run::new(class, 1, Some(1))?)),
        },
        Syntax::Alternatives(_) => pieces.push(choice(literals(syntax)?)),
        Syntax::Repeat { inner, min, max, greedy: true } => match (&**inner, min, max) {
            (Syntax::Class(class), ..) => pieces.push(Piece::Run(Run::new(class, *min, *max)?)),
            // A group that takes no part is told from an empty one only by `substring`, which refuses these.
            (Syntax::Capture(number @ ..10, inner), 0, Some(1)) => {
                let optional = choice([literals(inner)?, vec![Vec::new()]].concat());
                pieces.extend([Piece::Mark(2 * number), optional, Piece::Mark(2 * number + 1)]);
            }
            (_, 0, Some(1)) => pieces.push(choice([literals(inner)?, vec![Vec::new()]].concat())),
            _ => return None,
        },
        _ => return None,
    }
    Some(())
}

fn literals(syntax: &Syntax) -> Option<Vec<Vec<u8>>> {
    match syntax {
        Syntax::Alternatives(branches) => branches.iter().map(literal).collect(),
        _ => Some(vec![literal(syntax)?]),
    }
}

fn literal(syntax: &Syntax) -> Option<Vec<u8>> {
    match syntax {
        Syntax::Class(class) => Some(class.as_literal()?.to_string().into_bytes()),
        Syntax::Sequence(parts) => Some(parts.iter().map(literal).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}
