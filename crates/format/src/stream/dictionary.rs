//! A chunk's distinct words in ascending order, and each row's index among them.

use super::encoder::Encoder;
use super::packed::{self, Packed};
use super::{Interval, Stream};
use crate::VECTOR_SIZE;
use crate::error::{Result, ensure};
use crate::kernel::bitmap::Bitmap;
use crate::kernel::{Lane, Scratch, lanes};
use crate::memory;
use crate::wire::{self, Reader};

#[derive(Debug)]
pub struct Dictionary {
    entry_count: usize,
    entries: Packed,
    codes: Stream,
}

/// The distinct words of a sequence in the order of their first appearance, and each row's index.
pub struct Distinct {
    pub entries: Vec<i64>,
    codes: Vec<i64>,
}

impl Distinct {
    /// `None` if there are more than `limit`, or if the words collide as only contrived ones do.
    pub fn of(words: &[i64], limit: usize) -> Result<Option<Self>> {
        let slot_count = (4 * limit).next_power_of_two().max(2);
        let shift = 64 - slot_count.trailing_zeros();
        // A slot holds a code plus one.
        let mut slots = memory::filled(0u32, slot_count)?;
        let mut entries = memory::with_capacity(limit)?;
        let mut codes = memory::filled(0, words.len())?;
        let mut probes_left = 4 * words.len();
        for (code, &word) in codes.iter_mut().zip(words) {
            let mut slot = (super::analysis::mix(word) >> shift) as usize;
            while slots[slot] != 0 && entries[slots[slot] as usize - 1] != word {
                slot = (slot + 1) & (slot_count - 1);
                probes_left -= 1;
                if probes_left == 0 {
                    return Ok(None);
                }
            }
            if slots[slot] == 0 {
                if entries.len() == limit {
                    return Ok(None);
                }
                entries.push(word);
                slots[slot] = entries.len() as u32;
            }
            *code = i64::from(slots[slot] - 1);
        }
        Ok(Some(Self { entries, codes }))
    }
}

pub fn write(encoder: &mut Encoder<'_>, distinct: Distinct) -> Result<()> {
    let Distinct { mut entries, mut codes } = distinct;
    let mut order = memory::collect(entries.iter().copied().zip(0usize..))?;
    order.sort_unstable_by_key(|&(word, _)| word);
    let mut sorted_codes = memory::filled(0, order.len())?;
    for (sorted_code, &(word, code)) in order.iter().enumerate() {
        entries[sorted_code] = word;
        sorted_codes[code] = sorted_code as i64;
    }
    codes.iter_mut().for_each(|code| *code = sorted_codes[*code as usize]);
    wire::put_unsigned(encoder.out, entries.len() as u64);
    packed::write(&entries, entries[0], entries[entries.len() - 1], encoder.out)?;
    encoder.write(&codes)
}

impl Dictionary {
    pub fn parse(reader: &mut Reader<'_>, len: usize, depth: usize) -> Result<Self> {
        let entry_count = reader.count(len)?;
        let entries = Packed::parse(reader, entry_count)?;
        Ok(Self { entry_count, entries, codes: Stream::parse(reader, len, depth)? })
    }

    pub fn get(&self, bytes: &[u8], row: usize) -> Result<i64> {
        let code = self.codes.get(bytes, row)? as usize;
        ensure(code < self.entry_count, "dictionary code")?;
        Ok(self.entries.get(bytes, code))
    }

    #[inline(never)]
    pub fn decode<T: Lane>(&self, bytes: &[u8], start: usize, out: &mut [T]) -> Result<()> {
        let mut scratch = Scratch::new();
        let codes = scratch.zeroed(out.len());
        self.codes.decode(bytes, start, codes)?;
        self.look_up(bytes, codes, out)
    }

    #[inline(never)]
    pub fn gather<T: Lane>(&self, bytes: &[u8], rows: &[u32], out: &mut [T]) -> Result<()> {
        let mut scratch = Scratch::new();
        let codes = scratch.zeroed(rows.len());
        self.codes.gather(bytes, rows, codes)?;
        self.look_up(bytes, codes, out)
    }

    #[inline(never)]
    pub fn gather_marked<T: Lane>(
        &self,
        bytes: &[u8],
        start: usize,
        len: usize,
        marks: &Bitmap,
        out: &mut [T],
    ) -> Result<()> {
        let mut scratch = Scratch::new();
        let codes = scratch.zeroed(out.len());
        self.codes.gather_marked(bytes, start, len, marks, codes)?;
        self.look_up(bytes, codes, out)
    }

    fn look_up<T: Lane>(&self, bytes: &[u8], codes: &[u32], out: &mut [T]) -> Result<()> {
        ensure(lanes::all_below(codes, self.entry_count), "dictionary code")?;
        if self.entry_count > VECTOR_SIZE.min(2 * codes.len()) {
            self.entries.gather(bytes, codes, out);
            return Ok(());
        }
        let mut scratch = Scratch::new();
        let entries = scratch.zeroed(self.entry_count);
        self.entries.decode(bytes, 0, entries);
        for (slot, &code) in out.iter_mut().zip(codes) {
            // SAFETY: every code was just checked to be below `entry_count`, the length of `entries`.
            *slot = unsafe { *entries.get_unchecked(code as usize) };
        }
        Ok(())
    }

    pub fn select(&self, bytes: &[u8], start: usize, len: usize, interval: Interval) -> Result<Bitmap> {
        let entry = |code| self.entries.get(bytes, code);
        let low = crate::partition_point(self.entry_count, |code| entry(code) < interval.low);
        let end = crate::partition_point(self.entry_count, |code| entry(code) <= interval.high);
        self.codes.select(bytes, start, len, Interval { low: low as i64, high: end as i64 - 1 })
    }
}
