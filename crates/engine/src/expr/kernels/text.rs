//! String functions.

use memchr::memmem::Finder;

use super::loops::map_rows;
use super::{Call, Outcome, json};
use crate::expr::{CaseMap, Encoding, TextFunction};
use crate::vector::{Bitmap, EvalError, Vector};

pub fn apply(function: &TextFunction, encoding: Encoding, call: &Call<'_>, out: &mut Vector) -> Outcome {
    let text = |row| call.args[0].bytes(row);
    let string = |position: usize, row| call.args[position].bytes(row);
    let integer = |position: usize, row: usize| call.args[position].words()[row];
    let mut searcher = Searcher { needles: call.args[call.args.len().min(2) - 1], finder: None };
    let mut map_to_words =
        |compute: &mut dyn FnMut(usize) -> Option<i64>| Ok(map_rows(call.rows, out.start_words(), compute));
    match function {
        TextFunction::Length => map_to_words(&mut |row| Some(encoding.length(text(row)) as i64)),
        TextFunction::StartsWith => {
            map_to_words(&mut |row| Some(text(row).starts_with(string(1, row)).into()))
        }
        TextFunction::Matches { regex, negated } => {
            let mut is_match = regex.tester();
            map_to_words(&mut |row| Some((is_match(text(row))? != *negated).into()))
        }
        TextFunction::Position => map_to_words(&mut |row| {
            let found = searcher.finder(row).find(text(row));
            Some(found.map_or(0, |offset| encoding.length(&text(row)[..offset]) as i64 + 1))
        }),
        TextFunction::JsonExists => {
            map_to_words(&mut |row| json::has_key(text(row), string(1, row)).map(i64::from))
        }
        TextFunction::JsonField => json::field(call, out),
        TextFunction::JsonPath(steps) => json::path(steps, call, out),
        TextFunction::Substring => call.map_to_bytes(out, |row| {
            substring(encoding, text(row), integer(1, row), (call.args.len() > 2).then(|| integer(2, row)))
        }),
        TextFunction::Left | TextFunction::Right => call.map_to_bytes(out, |row| {
            let (text, count, is_left) = (text(row), integer(1, row), *function == TextFunction::Left);
            // PostgreSQL's negation of this count overflows.
            let size = (count != i32::MIN.into()).then_some(count.unsigned_abs() as usize)?;
            let from_start = is_left == (count >= 0);
            let cut =
                if from_start { encoding.offset(text, size) } else { encoding.offset_from_end(text, size) };
            Some(if is_left { &text[..cut] } else { &text[cut..] })
        }),
        TextFunction::SplitPart => {
            call.map_to_bytes(out, |row| split_part(text(row), searcher.finder(row), integer(2, row)))
        }
        TextFunction::Trim { start, end } => call.map_to_bytes(out, |row| {
            let characters = if call.args.len() > 1 { string(1, row) } else { b" " };
            Some(trim(encoding, text(row), characters, *start, *end))
        }),
        TextFunction::ChangeCase(map) if change_ascii_case(&**map, call.args[0], out)? => Ok(Bitmap::EMPTY),
        TextFunction::ChangeCase(map) => call.write_bytes(
            out,
            |row| 3 * text(row).len(),
            |row, into| map.convert(text(row), into).then_some(()),
        ),
        TextFunction::Concatenate => call.write_bytes(
            out,
            |row| text(row).len() + string(1, row).len(),
            |row, into| {
                into.extend_from_slice(text(row));
                into.extend_from_slice(string(1, row));
                Some(())
            },
        ),
        TextFunction::Reverse => call.write_bytes(
            out,
            |row| text(row).len(),
            |row, into| {
                encoding.characters(text(row)).rev().for_each(|character| into.extend_from_slice(character));
                Some(())
            },
        ),
        TextFunction::Replace => {
            let size = |row| text(row).len() * (1 + string(2, row).len() / string(1, row).len().max(1));
            call.write_bytes(out, size, |row, into| {
                replace(text(row), searcher.finder(row), string(2, row), into);
                Some(())
            })
        }
        TextFunction::RegexReplace(regex, replacement) => call.write_bytes(
            out,
            |row| replacement.max_size(text(row).len()),
            |row, into| regex.replace(text(row), replacement, into),
        ),
        TextFunction::RegexExtract(regex) => {
            let mut unmatched = Bitmap::EMPTY;
            let declined = call.map_to_bytes(out, |row| {
                Some(regex.extract(text(row))?.unwrap_or_else(|| {
                    unmatched.insert(row);
                    &[]
                }))
            });
            *out.nulls_mut() = unmatched;
            declined
        }
    }
}

/// Converts strings that lie end to end in one go, which also keeps them so for a search. False if it cannot.
fn change_ascii_case(map: &dyn CaseMap, input: &Vector, out: &mut Vector) -> Result<bool, EvalError> {
    let Some(from) = input.contiguous().filter(|from| from.bytes.is_ascii()) else { return Ok(false) };
    let mut keeps_lengths = false;
    out.fill_bytes(|into| {
        into.bytes.try_reserve(3 * from.bytes.len())?;
        // No letter shrinks, so an equal total means that none has grown.
        keeps_lengths = map.convert(&from.bytes, &mut into.bytes) && into.bytes.len() == from.bytes.len();
        into.offsets.clone_from(&from.offsets);
        Ok(())
    })?;
    Ok(keeps_lengths)
}

/// Keeps a needle's search tables for as long as the rows have the same needle.
struct Searcher<'a> {
    needles: &'a Vector,
    finder: Option<Finder<'a>>,
}

impl<'a> Searcher<'a> {
    #[inline]
    fn finder(&mut self, row: usize) -> &Finder<'a> {
        if !self.needles.is_constant() {
            self.finder.take_if(|finder| finder.needle() != self.needles.bytes(row));
        }
        self.finder.get_or_insert_with(|| Finder::new(self.needles.bytes(row)))
    }
}

fn substring(encoding: Encoding, text: &[u8], start: i64, count: Option<i64>) -> Option<&[u8]> {
    let rest = &text[encoding.offset(text, (start - 1).max(0) as usize)..];
    match count {
        None => Some(rest),
        Some(count) if count < 0 || start + count > i32::MAX.into() => None,
        Some(count) => Some(&rest[..encoding.offset(rest, (start + count - start.max(1)).max(0) as usize)]),
    }
}

fn split_part<'a>(text: &'a [u8], delimiter: &Finder<'_>, field: i64) -> Option<&'a [u8]> {
    let size = delimiter.needle().len();
    if field == 0 || size == 0 {
        return None;
    }
    let skipped = if field > 0 { field - 1 } else { delimiter.find_iter(text).count() as i64 + 1 + field };
    let mut rest = text;
    for _ in 0..skipped {
        let Some(offset) = delimiter.find(rest) else { return Some(&[]) };
        rest = &rest[offset + size..];
    }
    Some(if skipped < 0 { &[] } else { &rest[..delimiter.find(rest).unwrap_or(rest.len())] })
}

fn trim<'a>(encoding: Encoding, mut text: &'a [u8], characters: &[u8], start: bool, end: bool) -> &'a [u8] {
    let encoding = if characters.is_ascii() { Encoding::SingleByte } else { encoding };
    let is_trimmed = |character: &&[u8]| match character {
        [byte] => characters.contains(byte),
        _ => encoding.characters(characters).any(|other| other == *character),
    };
    if start {
        text = &text[encoding.characters(text).take_while(is_trimmed).map(<[u8]>::len).sum()..];
    }
    if end {
        let size: usize = encoding.characters(text).rev().take_while(is_trimmed).map(<[u8]>::len).sum();
        text = &text[..text.len() - size];
    }
    text
}

fn replace(mut text: &[u8], old: &Finder<'_>, new: &[u8], into: &mut Vec<u8>) {
    while let Some(offset) = old.find(text).filter(|_| !old.needle().is_empty()) {
        into.extend_from_slice(&text[..offset]);
        into.extend_from_slice(new);
        text = &text[offset + old.needle().len()..];
    }
    into.extend_from_slice(text);
}
