//! A set of rows: the NULLs of a chunk, the ends of its runs, or the places of its patches.

use std::sync::OnceLock;

use zerocopy::IntoBytes;

use crate::VECTOR_SIZE;
use crate::error::{Error, Result};
use crate::kernel::bitmap::{self, Bitmap};
use crate::kernel::{Scratch, packing, vectorized};
use crate::memory;
use crate::wire::{self, Reader};

const LIST: u8 = 0;
const BITMAP: u8 = 1;
/// A bitmap stores how many members precede each multiple of this many rows.
const RANK_INTERVAL: usize = 512;
/// Up to this many rows, turning a list into a bitmap once is cheaper than searching it for each vector.
const MAX_EXPANDED_ROWS: usize = 32 << 10;

#[derive(Debug)]
pub struct Positions {
    count: usize,
    row_count: usize,
    offset: usize,
    form: Form,
}

#[derive(Debug)]
enum Form {
    /// `marks` is the list as a bitmap, once a vector has been asked for.
    List {
        width: u32,
        marks: OnceLock<Option<Vec<u64>>>,
    },
    Bitmap {
        ranks_offset: usize,
    },
}

/// The members among one vector's rows.
pub struct Window {
    pub marks: Bitmap,
    /// How many members precede the vector.
    pub rank: usize,
}

/// A list is slower to read than a bitmap, so it must be less than half the size.
fn prefers_list(count: usize, row_count: usize) -> bool {
    count * 32 <= row_count
}

fn list_width(row_count: usize) -> u32 {
    packing::width_for(row_count as u64)
}

/// About how many bits `count` members among `row_count` rows take.
pub fn size_bits(count: usize, row_count: usize) -> usize {
    if prefers_list(count, row_count) { count * list_width(row_count) as usize } else { row_count * 17 / 16 }
}

/// Appends the set of rows marked in `words`, which has a bit for each of `row_count` rows.
pub fn write(words: &[u64], row_count: usize, out: &mut Vec<u8>) -> Result<()> {
    let count = bitmap::count(words);
    out.try_reserve(16 + size_bits(count, row_count) / 8)?;
    wire::put_unsigned(out, count as u64);
    if prefers_list(count, row_count) {
        out.push(LIST);
        let mut rows = memory::with_capacity(count)?;
        bitmap::for_each_set(words, |row| rows.push(row as i64));
        packing::pack(&rows, 0, list_width(row_count), out)?;
    } else {
        out.push(BITMAP);
        let mut rank = 0;
        for interval in words.chunks(RANK_INTERVAL / 64).take((row_count - 1) / RANK_INTERVAL) {
            rank += bitmap::count(interval) as u32;
            out.extend(rank.to_le_bytes());
        }
        out.extend(words.iter().flat_map(|word| word.to_le_bytes()).take(row_count.div_ceil(8)));
    }
    Ok(())
}

impl Positions {
    pub fn parse(reader: &mut Reader<'_>, row_count: usize) -> Result<Self> {
        let count = reader.count(row_count)?;
        let (form, size) = match reader.byte()? {
            LIST => {
                let width = list_width(row_count);
                (Form::List { width, marks: OnceLock::new() }, packing::packed_size(count, width))
            }
            BITMAP => {
                let ranks_offset = reader.skip(row_count.saturating_sub(1) / RANK_INTERVAL * 4)?;
                (Form::Bitmap { ranks_offset }, row_count.div_ceil(8))
            }
            id => return Err(Error::UnknownId { what: "row set", id }),
        };
        Ok(Self { count, row_count, offset: reader.skip(size)?, form })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// How many members precede `row`.
    #[inline]
    pub fn rank(&self, bytes: &[u8], row: usize) -> usize {
        let members = &bytes[self.offset..];
        match self.form {
            Form::List { ref marks, .. } if let Some(Some(words)) = marks.get() => {
                count_between(words.as_bytes(), 0, row)
            }
            Form::List { width, .. } => crate::partition_point(self.count, |index| {
                (packing::get(members, width, index) as usize) < row
            }),
            Form::Bitmap { ranks_offset } => {
                let interval = row / RANK_INTERVAL;
                let stored =
                    interval.checked_sub(1).map(|index| packing::get(&bytes[ranks_offset..], 32, index));
                stored.unwrap_or(0) as usize + count_between(members, interval * RANK_INTERVAL, row)
            }
        }
    }

    /// The rank of `row`, if it is a member.
    #[inline]
    pub fn find(&self, bytes: &[u8], row: usize) -> Option<usize> {
        let members = &bytes[self.offset..];
        match self.form {
            Form::List { width, .. } => Some(self.rank(bytes, row))
                .filter(|&rank| rank < self.count && packing::get(members, width, rank) as usize == row),
            Form::Bitmap { .. } => (packing::get(members, 1, row) != 0).then(|| self.rank(bytes, row)),
        }
    }

    /// The members among rows `start..start + len`, which is at most a vector.
    #[inline]
    pub fn marks(&self, bytes: &[u8], start: usize, len: usize) -> Bitmap {
        let members = &bytes[self.offset..];
        let source = match self.form {
            Form::Bitmap { .. } => members,
            Form::List { width, ref marks } => match marks.get_or_init(|| self.expand(members, width)) {
                Some(words) => words.as_bytes(),
                None => return self.search(bytes, width, start, len),
            },
        };
        bitmap::read(source, start, len)
    }

    #[inline]
    pub fn window(&self, bytes: &[u8], start: usize, len: usize) -> Window {
        Window { marks: self.marks(bytes, start, len), rank: self.rank(bytes, start) }
    }

    fn search(&self, bytes: &[u8], width: u32, start: usize, len: usize) -> Bitmap {
        let mut marks = bitmap::EMPTY;
        for index in self.rank(bytes, start)..self.count {
            let row = (packing::get(&bytes[self.offset..], width, index) as usize).wrapping_sub(start);
            if row >= len {
                break;
            }
            marks[row / 64] |= 1 << (row % 64);
        }
        marks
    }

    fn expand(&self, list: &[u8], width: u32) -> Option<Vec<u64>> {
        if self.row_count > MAX_EXPANDED_ROWS || self.count > VECTOR_SIZE {
            return None;
        }
        // The extra vector lets every window be read whole.
        let mut words = memory::filled(0, (self.row_count + VECTOR_SIZE) / 64 + 2).ok()?;
        let mut scratch = Scratch::<u32>::new();
        let rows = scratch.zeroed(self.count.next_multiple_of(16));
        packing::unpack(list, width, 0, 0, rows);
        for &row in &rows[..self.count] {
            *words.get_mut(row as usize / 64)? |= 1 << (row % 64);
        }
        Some(words)
    }
}

/// Counts bits `start..end`, where `start` is a multiple of 64.
#[inline]
fn count_between(bits: &[u8], start: usize, end: usize) -> usize {
    if start == end {
        return 0;
    }
    vectorized!(_ => {
        let last = packing::load_word(bits, end / 64 * 8) & packing::low_bits(end as u32 % 64);
        let mut count = last.count_ones() as usize;
        for word in bits[start / 8..end / 64 * 8].as_chunks().0 {
            count += u64::from_le_bytes(*word).count_ones() as usize;
        }
        count
    })
}
