//! How a file marks its lines, fields and NULLs.

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memrchr_iter};
use pgcolumnar_format::{Error, memory};

#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    pub quote: u8,
    pub escape: u8,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    /// `None` for the text format.
    pub quoting: Option<Quoting>,
    pub null_marker: Vec<u8>,
    pub default_marker: Option<Vec<u8>>,
    pub is_crlf: bool,
    /// Otherwise every byte but zero is valid.
    pub must_be_utf8: bool,
}

impl Dialect {
    /// A field that parses as a number or a time is taken to have no quotes, which must then be true.
    pub fn is_supported(&self) -> bool {
        let is_distinct = |byte: u8| !byte.is_ascii_alphanumeric() && !b"+-.: \r\n\0".contains(&byte);
        self.quoting.is_none_or(|Quoting { quote, escape }| is_distinct(quote) && is_distinct(escape))
    }

    /// The length of the whole lines in `text`, which starts a line.
    pub fn whole_lines_len(&self, text: &[u8]) -> usize {
        let mut newlines = memrchr_iter(b'\n', text);
        let last = match self.quoting {
            None => newlines.find(|&newline| {
                text[..newline].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
            }),
            Some(Quoting { quote, escape }) if quote == escape => {
                let count_quotes = |part: &[u8]| memchr_iter(quote, part).count();
                let (mut end, mut quote_count) = (text.len(), count_quotes(text));
                newlines.find(|&newline| {
                    quote_count -= count_quotes(&text[newline..end]);
                    end = newline;
                    quote_count % 2 == 0
                })
            }
            Some(quoting) => quoting.last_unquoted_newline(text),
        };
        last.map_or(0, |newline| newline + 1)
    }

    /// Whether a field with these bytes differs from its value.
    #[inline]
    pub(crate) fn has_escapes(&self, raw: &[u8]) -> bool {
        memchr(self.quoting.map_or(b'\\', |quoting| quoting.quote), raw).is_some()
    }

    /// The value of a whole field. `None` if it spells a byte by number, which may break the encoding.
    #[inline]
    pub(crate) fn unescape<'a>(
        &self,
        raw: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>, Error> {
        if !self.has_escapes(raw) {
            return Ok(Some(raw));
        }
        scratch.clear();
        memory::make_room(scratch, raw.len())?;
        match self.quoting {
            Some(quoting) => quoting.unquote(raw, scratch),
            None if !remove_backslashes(raw, scratch) => return Ok(None),
            None => {}
        }
        Ok(Some(scratch))
    }
}

impl Quoting {
    fn last_unquoted_newline(self, text: &[u8]) -> Option<usize> {
        let (mut last, mut is_quoted, mut escaped) = (None, false, usize::MAX);
        let mut unquoted_start = 0;
        let mut note_unquoted = |start: usize, end: usize| {
            last = memchr::memrchr(b'\n', &text[start..end]).map(|newline| start + newline).or(last);
        };
        for position in memchr2_iter(self.quote, self.escape, text) {
            if position == escaped {
                continue;
            }
            if text[position] == self.quote {
                if !is_quoted {
                    note_unquoted(unquoted_start, position);
                }
                (is_quoted, unquoted_start) = (!is_quoted, position);
            } else if is_quoted {
                escaped = position + 1;
            }
        }
        if !is_quoted {
            note_unquoted(unquoted_start, text.len());
        }
        last
    }

    fn unquote(self, mut raw: &[u8], out: &mut Vec<u8>) {
        let mut is_quoted = false;
        while let Some(position) = memchr2(self.quote, self.escape, raw) {
            out.extend_from_slice(&raw[..position]);
            let (byte, rest) = (raw[position], &raw[position + 1..]);
            raw = match rest {
                [next, rest @ ..]
                    if is_quoted && byte == self.escape && [self.quote, self.escape].contains(next) =>
                {
                    out.push(*next);
                    rest
                }
                _ if byte == self.quote => {
                    is_quoted = !is_quoted;
                    rest
                }
                _ => {
                    out.push(byte);
                    rest
                }
            };
        }
        out.extend_from_slice(raw);
    }
}

fn remove_backslashes(mut raw: &[u8], out: &mut Vec<u8>) -> bool {
    while let Some(position) = memchr(b'\\', raw) {
        out.extend_from_slice(&raw[..position]);
        out.push(match raw.get(position + 1) {
            None | Some(b'0'..=b'7' | b'x') => return false,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0C,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'v') => 0x0B,
            Some(&byte) => byte,
        });
        raw = &raw[position + 2..];
    }
    out.extend_from_slice(raw);
    true
}
