//! Fetches one word of a chunk that is not in memory, if its stages are the flat ones that make chunks large.

use std::ops::Range;

use super::MAX_DEPTH;
use crate::cursor::SegmentSource;
use crate::encoding::Encoding;
use crate::error::{Error, Result, ensure};
use crate::kernel::packing;
use crate::wire::Reader;

/// Enough for a codec's id and the fields of any stage before its packed values.
const WINDOW_SIZE: usize = 32;

/// One word of the chunk at `chunk`, which has `len` rows and no NULL; `None` if it must be read whole.
pub fn peek(
    source: &mut dyn SegmentSource,
    chunk: Range<usize>,
    len: usize,
    row: usize,
) -> Result<Option<i64>> {
    let mut peeker = Peeker { source, end: chunk.end, len, row };
    peeker.stream(chunk.start, 0)
}

struct Peeker<'a> {
    source: &'a mut dyn SegmentSource,
    end: usize,
    len: usize,
    row: usize,
}

struct Frame {
    base: i64,
    width: u32,
    offset: usize,
}

impl Peeker<'_> {
    /// At depth 0, `offset` is that of the codec's id before the stream.
    fn stream(&mut self, offset: usize, depth: usize) -> Result<Option<i64>> {
        let window = self.read::<WINDOW_SIZE>(offset)?;
        let mut reader = Reader::new(&window);
        if depth == MAX_DEPTH || depth == 0 && reader.byte()? != Encoding::Plain as u8 {
            return Ok(None);
        }
        let frame = |reader: &mut Reader<'_>| {
            let (base, width) = super::packed::parse_frame(reader)?;
            Ok::<_, Error>(Frame { base, width, offset: offset + reader.skip(0)? })
        };
        match Encoding::from_id(reader.byte()?)? {
            Encoding::BitPacked => self.word(&frame(&mut reader)?, self.row).map(Some),
            Encoding::CommonDivisor => {
                let (base, divisor) = (reader.signed()?, reader.unsigned()?);
                let quotient = self.stream(offset + reader.skip(0)?, depth + 1)?;
                Ok(quotient.map(|quotient| quotient.wrapping_mul(divisor as i64).wrapping_add(base)))
            }
            Encoding::Dictionary => {
                let (count, entries) = (reader.count(self.len)?, frame(&mut reader)?);
                let codes = entries.offset + packing::packed_size(count, entries.width);
                let Some(code) = self.stream(codes, depth + 1)? else { return Ok(None) };
                ensure((code as usize) < count, "dictionary code")?;
                self.word(&entries, code as usize).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn word(&mut self, frame: &Frame, index: usize) -> Result<i64> {
        let bit = index * frame.width as usize;
        let bits = u64::from_le_bytes(self.read(frame.offset + bit / 8)?) >> (bit % 8);
        Ok(frame.base.wrapping_add_unsigned(bits & packing::low_bits(frame.width)))
    }

    /// The bytes at `offset`, with zeros for those past the chunk's end.
    fn read<const SIZE: usize>(&mut self, offset: usize) -> Result<[u8; SIZE]> {
        ensure(offset < self.end, "chunk length")?;
        let mut bytes = [0; SIZE];
        self.source.read(offset, &mut bytes[..SIZE.min(self.end - offset)])?;
        Ok(bytes)
    }
}
