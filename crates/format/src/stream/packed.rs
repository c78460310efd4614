//! Frame of reference with bit-packing: each word is a base plus an offset of fixed width.

use std::ops::RangeInclusive;

use super::Interval;
use crate::error::{Result, ensure};
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Lane, Scratch, lanes, packing};
use crate::wire::{self, Reader};

#[derive(Debug)]
pub struct Packed {
    base: i64,
    width: u32,
    offset: usize,
}

/// Appends `words`, which lie between `min` and `max`.
pub fn write(words: &[i64], min: i64, max: i64, out: &mut Vec<u8>) -> Result<()> {
    let width = packing::width_for(max.abs_diff(min));
    wire::put_signed(out, min);
    out.push(width as u8);
    packing::pack(words, min, width, out)
}

/// The base and the width.
#[inline]
pub fn parse_frame(reader: &mut Reader<'_>) -> Result<(i64, u32)> {
    let (base, width) = (reader.signed()?, reader.byte()?.into());
    ensure(packing::is_valid_width(width), "bit width")?;
    Ok((base, width))
}

impl Packed {
    pub fn parse(reader: &mut Reader<'_>, len: usize) -> Result<Self> {
        let (base, width) = parse_frame(reader)?;
        Ok(Self { base, width, offset: reader.skip(packing::packed_size(len, width))? })
    }

    #[inline]
    pub fn get(&self, bytes: &[u8], row: usize) -> i64 {
        self.base.wrapping_add_unsigned(packing::get(&bytes[self.offset..], self.width, row))
    }

    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) {
        packing::unpack(&bytes[self.offset..], self.width, self.base as u64, start, out);
    }

    pub fn gather<T: Lane>(&self, bytes: &[u8], rows: &[u32], out: &mut [T]) {
        packing::gather(&bytes[self.offset..], self.width, self.base as u64, rows, out);
    }

    /// The offsets whose words lie in `interval`; as an error, whether all possible ones do or none.
    #[inline]
    pub fn offsets_within(&self, interval: Interval) -> std::result::Result<RangeInclusive<u64>, bool> {
        let largest = i128::from(packing::low_bits(self.width));
        let low = (i128::from(interval.low) - i128::from(self.base)).max(0);
        let high = (i128::from(interval.high) - i128::from(self.base)).min(largest);
        if low > high || high - low == largest { Err(low <= high) } else { Ok(low as u64..=high as u64) }
    }

    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Bitmap {
        let offsets = match self.offsets_within(interval) {
            Ok(offsets) => offsets,
            Err(all) => return bitmap::filled(all, len),
        };
        match self.width {
            1 => {
                let ones = bitmap::read(&bytes[self.offset..], start, len);
                if *offsets.start() == 1 { ones } else { bitmap::inverted(&ones, len) }
            }
            ..=10 | 12 | 16 => self.select_in::<u16>(bytes, start, len, offsets),
            ..=32 => self.select_in::<u32>(bytes, start, len, offsets),
            _ => self.select_in::<u64>(bytes, start, len, offsets),
        }
    }

    #[inline(never)]
    fn select_in<T: Lane>(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        offsets: RangeInclusive<u64>,
    ) -> Bitmap {
        let mut scratch = Scratch::<T>::new();
        let values = scratch.zeroed(len.next_multiple_of(64));
        // Offsets below the interval wrap around to the top, so that one comparison tests both ends.
        packing::unpack(&bytes[self.offset..], self.width, offsets.start().wrapping_neg(), start, values);
        lanes::at_most(values, T::truncate(offsets.end() - offsets.start()), len)
    }
}
