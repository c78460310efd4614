//! Decodes chosen rows of a column that is not nested. A page without such a row is not even read.

use std::ops::Range;
use std::sync::Arc;

use pgcolumnar_engine::cpu::vectorized;
use pgcolumnar_engine::vector::{BATCH_ROWS, Bitmap, Entries, LogicalType, Vector};
use pgcolumnar_engine::{Decoder, Positions};
use pgcolumnar_format::ColumnKind;

use super::chunk::{Chunk, NULL};
use super::page::{Content, Page};
use super::row_group::Slice;
use super::values::{Span, Values};
use crate::binding::Binding;
use crate::error::{Error, Result};
use crate::value::Conversion;

pub struct FlatDecoder {
    slice: Arc<Slice>,
    column: usize,
    pages: PageCursor,
    spare: Vector,
}

struct PageCursor {
    /// The slice's rows in the row group.
    rows: Range<usize>,
    keeps_pages: bool,
    current: Option<(usize, Arc<Page>)>,
    indexes: Vec<u32>,
}

/// Which values of a page some rows have.
enum Picks<'a> {
    Run(Range<usize>),
    /// [`NULL`] for a row without one.
    Each(&'a [u32]),
}

impl Picks<'_> {
    #[inline(always)]
    fn gather<T: Copy, U: Default>(&self, from: &[T], into: &mut [U], convert: impl Fn(T) -> U) {
        match self {
            Self::Run(run) => {
                into.iter_mut().zip(&from[run.clone()]).for_each(|(into, &value)| *into = convert(value))
            }
            Self::Each(indexes) => into.iter_mut().zip(*indexes).for_each(|(into, &index)| {
                *into = from.get(index as usize).map_or_else(U::default, |&value| convert(value));
            }),
        }
    }
}

impl FlatDecoder {
    pub fn new(slice: &Arc<Slice>, column: usize) -> Self {
        let pages =
            PageCursor { rows: slice.rows.clone(), keeps_pages: false, current: None, indexes: Vec::new() };
        Self { slice: slice.clone(), column, pages, spare: Vector::default() }
    }

    pub fn decode(&mut self, rows: Positions<'_>, into: &mut Vector) -> Result<()> {
        let group = &self.slice.group;
        let field = match &group.bindings[self.column] {
            Binding::Constant(kind, value) => {
                return Ok(into.fill_constant(logical_type(*kind), value.as_value())?);
            }
            Binding::Field(field) => field,
        };
        let conversion = field.conversion.as_ref().expect("the field is direct");
        let decode = |chunk| self.pages.decode(chunk, conversion, rows, into, &mut self.spare);
        group
            .chunk(self.column)
            .and_then(decode)
            .map_err(|error| field.blame(error).reading(&group.file.path))
    }
}

/// As far as a constant vector cares.
fn logical_type(kind: ColumnKind) -> LogicalType {
    if kind.is_word() { LogicalType::OtherWord } else { LogicalType::OtherBytes }
}

impl Decoder for FlatDecoder {
    fn read(
        &mut self,
        rows: Positions<'_>,
        into: &mut Vector,
    ) -> std::result::Result<(), pgcolumnar_engine::Error> {
        Ok(self.decode(rows, into)?)
    }

    fn expect_rereading(&mut self) {
        self.pages.keeps_pages = true;
    }
}

impl PageCursor {
    fn decode(
        &mut self,
        chunk: &Chunk,
        conversion: &Conversion,
        rows: Positions<'_>,
        into: &mut Vector,
        spare: &mut Vector,
    ) -> Result<()> {
        let span = rows.span();
        let pages = &chunk.pages[chunk.pages_of(&(self.rows.start + span.start..self.rows.start + span.end))];
        let nulls = if chunk.leaf.is_word() {
            self.words(chunk, rows, into.start_words())?
        } else if pages.iter().all(|page| page.header.has_codes())
            && let Some(dictionary) = chunk.stored_dictionary(conversion)?
        {
            let codes = into.start_codes(dictionary);
            *into.nulls_mut() = self.visit(chunk, rows, &mut |content, picks, positions| {
                let Content::Codes(all) = content else { unreachable!("the page has codes") };
                picks.gather(all, &mut codes[positions], |code| code);
                Ok(())
            })?;
            return Ok(());
        } else {
            self.strings(chunk, rows, into)?
        };
        *into.nulls_mut() = nulls;
        conversion.apply(into, rows.count(), spare)
    }

    fn words(&mut self, chunk: &Chunk, rows: Positions<'_>, into: &mut [i64]) -> Result<Bitmap> {
        self.visit(chunk, rows, &mut |content, picks, positions| {
            match content {
                Content::Values(Values::Words(words)) => {
                    picks.gather(words, &mut into[positions], |word| word)
                }
                Content::Codes(codes) if let Values::Words(words) = chunk.dictionary()? => {
                    picks.gather(codes, &mut into[positions], |code| words[code as usize]);
                }
                _ => unreachable!("the leaf has words"),
            }
            Ok(())
        })
    }

    fn strings(&mut self, chunk: &Chunk, rows: Positions<'_>, into: &mut Vector) -> Result<Bitmap> {
        let (mut outcome, mut spans) = (Ok(Bitmap::EMPTY), [Span::default(); BATCH_ROWS]);
        into.fill_bytes(|strings| {
            outcome = self.visit(chunk, rows, &mut |content, picks, positions| {
                let (values, codes) = match content {
                    Content::Values(values) => (values, None),
                    Content::Codes(codes) => (chunk.dictionary()?, Some(codes)),
                };
                let (bytes, all) = match values {
                    Values::Strings { bytes, spans } => (&bytes[..], &spans[..]),
                    Values::Words(_) => (&[][..], &[][..]),
                };
                let spans = &mut spans[positions];
                match codes {
                    Some(codes) => picks.gather(codes, spans, |code| all[code as usize]),
                    None => picks.gather(all, spans, |span| span),
                }
                append_spans(bytes, spans, strings)
            });
            Ok(())
        })?;
        outcome
    }

    /// Calls `read` for each page that has some of the rows, with their positions among them. Returns the NULLs.
    fn visit(&mut self, chunk: &Chunk, rows: Positions<'_>, read: &mut PageVisitor<'_>) -> Result<Bitmap> {
        let (mut nulls, mut position) = (Bitmap::EMPTY, 0);
        while position < rows.count() {
            let row = self.rows.start + rows.get(position);
            if !self.current.as_ref().is_some_and(|(index, _)| chunk.pages[*index].rows.contains(&row)) {
                self.current = None;
                let index = chunk.pages_of(&(row..row + 1)).start;
                let slot = &chunk.pages[index];
                let is_shared = slot.rows.start < self.rows.start || slot.rows.end > self.rows.end;
                self.current = Some((index, chunk.flat_page(index, self.keeps_pages || is_shared)?));
            }
            let (index, page) = self.current.as_ref().expect("the page has been read");
            let page_rows = &chunk.pages[*index].rows;
            let first = row - page_rows.start;
            self.indexes.clear();
            let picks = match rows {
                Positions::Run { len, .. } => {
                    let run = first..page_rows.len().min(first + len - position);
                    if page.definitions.is_empty() {
                        Picks::Run(run)
                    } else {
                        Picks::Each(&page.definitions[run])
                    }
                }
                Positions::Each(all) => {
                    let in_page =
                        all[position..].iter().map(|&row| self.rows.start + row as usize - page_rows.start);
                    self.indexes
                        .extend(in_page.take_while(|&row| row < page_rows.len()).map(|row| row as u32));
                    if !page.definitions.is_empty() {
                        self.indexes.iter_mut().for_each(|row| *row = page.definitions[*row as usize]);
                    }
                    Picks::Each(&self.indexes)
                }
            };
            let count = match &picks {
                Picks::Run(run) => run.len(),
                Picks::Each(indexes) if page.definitions.is_empty() => indexes.len(),
                Picks::Each(indexes) => {
                    for (position, &index) in (position..).zip(*indexes) {
                        nulls.0[position / 64] |= u64::from(index == NULL) << (position % 64);
                    }
                    indexes.len()
                }
            };
            read(&page.content, picks, position..position + count)?;
            position += count;
        }
        Ok(nulls)
    }
}

/// A short string is copied with what follows it, which needs no call.
fn append_spans(bytes: &[u8], spans: &[Span], into: &mut Entries) -> Result<()> {
    const BLOCK: usize = 64;
    let mut end = into.bytes.len();
    let size = end + spans.iter().map(|span| span.range().len()).sum::<usize>();
    u32::try_from(size).map_err(|_| Error::too_large("a batch of strings"))?;
    into.bytes.try_reserve(size + BLOCK - end)?;
    into.offsets.reserve(spans.len());
    vectorized(
        #[inline(always)]
        || {
            for span in spans.iter().map(|span| span.range()) {
                end += span.len();
                match bytes[span.start..].first_chunk::<BLOCK>() {
                    Some(block) if span.len() <= BLOCK => {
                        into.bytes.extend_from_slice(block);
                        into.bytes.truncate(end);
                    }
                    _ => into.bytes.extend_from_slice(&bytes[span]),
                }
                into.offsets.push(end as u32);
            }
        },
    );
    Ok(())
}

type PageVisitor<'a> = dyn FnMut(&Content, Picks<'_>, Range<usize>) -> Result<()> + 'a;
