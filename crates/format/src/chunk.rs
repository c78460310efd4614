//! One column of one chunk group, read without undoing more of its encoding than a call needs.
//!
//! Rows count from the start of the chunk. A NULL row holds the word of some other row, so it can be
//! decoded and ignored later. A bitmap has one bit per row, lowest first; calls that fill one overwrite
//! `len.div_ceil(64)` words and leave the bits past `len` zero.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use zerocopy::{FromBytes, IntoBytes};

use crate::encoding::Encoding;
use crate::error::{Result, ensure};
use crate::head::{ColumnHead, Representation};
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Lane, Scratch, lanes};
use crate::stream::positions::Positions;
use crate::stream::{Interval, Stream};
use crate::wire::Reader;
use crate::{VECTOR_SIZE, codec};

/// A block codec is only put on a chunk of at most this size, so that one row stays cheap to fetch.
pub(crate) const MAX_COMPRESSED_CHUNK_SIZE: usize = 256 << 10;

/// A type that words can be decoded into. It receives their low bits.
pub trait Element: FromBytes + IntoBytes + Copy {
    #[doc(hidden)]
    fn lanes(values: &mut [Self]) -> Lanes<'_>;
}

/// Keeps the generic part of each call trivial, so that the kernels are compiled once, in this crate.
#[doc(hidden)]
pub enum Lanes<'a> {
    U8(&'a mut [u8]),
    U16(&'a mut [u16]),
    U32(&'a mut [u32]),
    U64(&'a mut [u64]),
}

macro_rules! elements {
    ($($variant:ident: $($element:ty),*;)*) => {$($(
        impl Element for $element {
            #[inline]
            fn lanes(values: &mut [Self]) -> Lanes<'_> {
                Lanes::$variant(zerocopy::transmute_mut!(values))
            }
        }
    )*)*};
}
elements!(U8: u8, i8; U16: u16, i16; U32: u32, i32, f32; U64: u64, i64, f64;);

macro_rules! with_lanes {
    ($lanes:expr, $out:ident => $body:expr) => {
        match $lanes {
            Lanes::U8($out) => $body,
            Lanes::U16($out) => $body,
            Lanes::U32($out) => $body,
            Lanes::U64($out) => $body,
        }
    };
}

#[derive(Debug)]
pub struct Chunk<'a> {
    bytes: Cow<'a, [u8]>,
    row_count: usize,
    null_count: usize,
    /// `None` if no row or every row is NULL.
    nulls: Option<Positions>,
    words: Stream,
    /// The high halves of wide decimals.
    high_words: Option<Stream>,
    scales: Stream,
    /// The greatest display scale of a decimal.
    scale: u16,
    /// For codes, the number of dictionary entries.
    code_limit: Option<usize>,
}

impl<'a> Chunk<'a> {
    /// Opens the bytes of [`ColumnHead::chunk_range`]. They are not copied unless a block codec hides them.
    pub fn open(head: &ColumnHead, group: usize, bytes: impl Into<Cow<'a, [u8]>>) -> Result<Self> {
        Self::open_bytes(head, group, bytes.into())
    }

    fn open_bytes(head: &ColumnHead, group: usize, mut bytes: Cow<'a, [u8]>) -> Result<Self> {
        ensure(bytes.len() == head.chunk_range(group).len(), "chunk length")?;
        let (record, row_count) = (head.record(group), head.group_rows(group).len());
        let null_count = record.null_count.get() as usize;
        let (scale, wide, uniform_scale) = match head.representation() {
            Representation::Decimal { scale, wide, uniform_scale } => (scale, wide, uniform_scale),
            _ => (0, false, true),
        };
        let mut chunk = Self {
            bytes: Cow::Borrowed(&[]),
            row_count,
            null_count,
            nulls: None,
            words: Stream::constant(if null_count < row_count { record.low.get() } else { 0 }, row_count),
            high_words: None,
            scales: Stream::constant(scale.into(), row_count),
            scale,
            code_limit: (head.representation() == Representation::Dictionary)
                .then(|| head.entry_count().max(1)),
        };
        if bytes.is_empty() {
            ensure(null_count == row_count || null_count == 0 && !wide, "chunk length")?;
            return Ok(chunk);
        }
        let mut reader = Reader::new(&bytes);
        let codec = Encoding::from_id(reader.byte()?)?;
        if codec != Encoding::Plain {
            let (size, mut plain) = (reader.count(MAX_COMPRESSED_CHUNK_SIZE)?, Vec::new());
            codec::decompress(codec, reader.rest(), size, &mut plain)?;
            bytes = plain.into();
            reader = Reader::new(&bytes);
        }
        chunk.nulls = (null_count > 0).then(|| Positions::parse(&mut reader, row_count)).transpose()?;
        ensure(chunk.nulls.as_ref().is_none_or(|nulls| nulls.count() == null_count), "null count")?;
        chunk.words = Stream::parse(&mut reader, row_count, 0)?;
        chunk.high_words = wide.then(|| Stream::parse(&mut reader, row_count, 0)).transpose()?;
        if !uniform_scale {
            chunk.scales = Stream::parse(&mut reader, row_count, 0)?;
        }
        ensure(reader.rest().is_empty(), "chunk length")?;
        Ok(Self { bytes, ..chunk })
    }

    #[inline]
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    #[inline]
    pub fn null_count(&self) -> usize {
        self.null_count
    }

    /// The size of the bytes that this holds or borrows.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        match &self.nulls {
            Some(nulls) => nulls.find(&self.bytes, row).is_some(),
            None => self.null_count > 0,
        }
    }

    /// Marks the NULLs among rows `start..start + len`.
    pub fn nulls(&self, start: usize, len: usize, bits: &mut [u64]) {
        for (start, len, bits) in self.bitmap_vectors(start, len, bits) {
            store(&self.null_marks(start, len), bits);
        }
    }

    fn null_marks(&self, start: usize, len: usize) -> Bitmap {
        match &self.nulls {
            Some(nulls) => nulls.marks(&self.bytes, start, len),
            None => bitmap::filled(self.null_count > 0, len),
        }
    }

    /// Marks the rows of `start..start + len` that are not NULL and whose word lies in `words`.
    pub fn select_range(
        &self,
        start: usize,
        len: usize,
        words: RangeInclusive<i64>,
        bits: &mut [u64],
    ) -> Result<()> {
        let interval = Interval { low: *words.start(), high: *words.end() };
        for (start, len, bits) in self.bitmap_vectors(start, len, bits) {
            let mut marks = self.words.select(&self.bytes, start, len, interval)?;
            if self.null_count > 0 {
                marks = bitmap::combine(&marks, &self.null_marks(start, len), |marks, nulls| marks & !nulls);
            }
            store(&marks, bits);
        }
        Ok(())
    }

    /// Cuts rows and their bitmap into vectors.
    fn bitmap_vectors<'b>(
        &self,
        start: usize,
        len: usize,
        bits: &'b mut [u64],
    ) -> impl Iterator<Item = (usize, usize, &'b mut [u64])> + use<'b> {
        assert!(start + len <= self.row_count);
        let vectors =
            (0..len).step_by(VECTOR_SIZE).zip(bits[..len.div_ceil(64)].chunks_mut(VECTOR_SIZE / 64));
        vectors.map(move |(done, bits)| (start + done, VECTOR_SIZE.min(len - done), bits))
    }

    /// One row's word.
    pub fn get(&self, row: usize) -> Result<i64> {
        let word = self.words.get(&self.bytes, row)?;
        ensure(self.code_limit.is_none_or(|limit| (word as u64) < limit as u64), "dictionary code")?;
        Ok(word)
    }

    /// One row's decimal at the segment's scale, and its display scale.
    pub fn get_decimal(&self, row: usize) -> Result<(i128, u16)> {
        let low = self.words.get(&self.bytes, row)?;
        let high = self.high_words.as_ref().map_or(Ok(low >> 63), |high| high.get(&self.bytes, row))?;
        let scale = self.scales.get(&self.bytes, row)?;
        ensure(scale as u64 <= self.scale.into(), "display scale")?;
        Ok((join_halves(low as u64, high as u64), scale as u16))
    }

    /// Fills `out` with the words from row `start` on. The narrower `T` is, the faster.
    #[inline]
    pub fn decode<T: Element>(&self, start: usize, out: &mut [T]) -> Result<()> {
        self.decode_lanes(start, T::lanes(out))
    }

    fn decode_lanes(&self, start: usize, out: Lanes<'_>) -> Result<()> {
        with_lanes!(out, out => {
            for (index, out) in out.chunks_mut(VECTOR_SIZE).enumerate() {
                self.words.decode(&self.bytes, start + index * VECTOR_SIZE, out)?;
                self.check_codes(out)?;
            }
        });
        Ok(())
    }

    fn check_codes<T: Lane>(&self, codes: &[T]) -> Result<()> {
        ensure(self.code_limit.is_none_or(|limit| lanes::all_below(codes, limit)), "dictionary code")
    }

    /// Fills `out` with the decimals from row `start` on, at the segment's scale, wide or not.
    pub fn decode_wide(&self, start: usize, out: &mut [i128]) -> Result<()> {
        let (mut low_scratch, mut high_scratch) = (Scratch::<u64>::new(), Scratch::<u64>::new());
        for (index, out) in out.chunks_mut(VECTOR_SIZE).enumerate() {
            let (start, low) = (start + index * VECTOR_SIZE, low_scratch.zeroed(out.len()));
            self.words.decode(&self.bytes, start, low)?;
            let Some(high_words) = &self.high_words else {
                out.iter_mut().zip(low).for_each(|(slot, low)| *slot = (*low as i64).into());
                continue;
            };
            let high = high_scratch.zeroed(out.len());
            high_words.decode(&self.bytes, start, high)?;
            for (slot, (low, high)) in out.iter_mut().zip(low.iter().zip(high)) {
                *slot = join_halves(*low, *high);
            }
        }
        Ok(())
    }

    /// Fills `out` with the display scales of the decimals from row `start` on.
    pub fn decode_scales(&self, start: usize, out: &mut [u16]) -> Result<()> {
        for (index, out) in out.chunks_mut(VECTOR_SIZE).enumerate() {
            self.scales.decode(&self.bytes, start + index * VECTOR_SIZE, out)?;
        }
        ensure(lanes::all_below(out, usize::from(self.scale) + 1), "display scale")
    }

    /// Sets `out[i]` to the word of `rows[i]`. The rows ascend, without repeats.
    #[inline]
    pub fn gather<T: Element>(&self, rows: &[u32], out: &mut [T]) -> Result<()> {
        self.gather_lanes(rows, T::lanes(&mut out[..rows.len()]))
    }

    fn gather_lanes(&self, rows: &[u32], out: Lanes<'_>) -> Result<()> {
        debug_assert!(rows.is_sorted_by(|row, next| row < next));
        with_lanes!(out, out => {
            let mut done = 0;
            while let Some(&first) = rows.get(done) {
                let vector = first as usize / VECTOR_SIZE;
                let candidates = &rows[done..rows.len().min(done + VECTOR_SIZE)];
                let end = done + candidates.partition_point(|&row| row as usize / VECTOR_SIZE == vector);
                self.words.gather(&self.bytes, &rows[done..end], &mut out[done..end])?;
                done = end;
            }
            self.check_codes(out)
        })
    }

    /// Puts the words of the rows of `start..start + len` that `bits` marks at the front of `out`, and
    /// counts them.
    #[inline]
    pub fn gather_selected<T: Element>(
        &self,
        start: usize,
        len: usize,
        bits: &[u64],
        out: &mut [T],
    ) -> Result<usize> {
        self.gather_selected_lanes(start, len, bits, T::lanes(out))
    }

    fn gather_selected_lanes(&self, start: usize, len: usize, bits: &[u64], out: Lanes<'_>) -> Result<usize> {
        with_lanes!(out, out => {
            let mut count = 0;
            for done in (0..len).step_by(VECTOR_SIZE) {
                let len = VECTOR_SIZE.min(len - done);
                let marks = bitmap::read(bits.as_bytes(), done, len);
                count += self.words.gather_marked(&self.bytes, start + done, len, &marks, &mut out[count..])?;
            }
            self.check_codes(&out[..count])?;
            Ok(count)
        })
    }
}

/// Spares a whole vector the call to `memcpy`.
#[inline(always)]
fn store(marks: &Bitmap, bits: &mut [u64]) {
    match bits.as_mut_array() {
        Some(whole) => *whole = marks.0,
        None => bits.copy_from_slice(&marks[..bits.len()]),
    }
}

fn join_halves(low: u64, high: u64) -> i128 {
    (u128::from(high) << 64 | u128::from(low)) as i128
}
