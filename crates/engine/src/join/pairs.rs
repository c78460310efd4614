//! Pairs of a probe row and a build row, a batch at a time however many rows share a key.

use std::ops::Range;

use crate::vector::{BATCH_ROWS, Bitmap};

/// Short ranges are written this many rows at a time whatever their length, which spares a branch.
const STRIDE: usize = 8;

pub struct Pairs {
    pub probe_rows: [u16; BATCH_ROWS + STRIDE],
    pub build_rows: [u32; BATCH_ROWS + STRIDE],
    pub len: usize,
}

impl Pairs {
    pub fn new() -> Box<Self> {
        Box::new(Self { probe_rows: [0; _], build_rows: [0; _], len: 0 })
    }

    pub fn probe_rows(&self) -> &[u16] {
        &self.probe_rows[..self.len]
    }

    pub fn build_rows(&self) -> &[u32] {
        &self.build_rows[..self.len]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (u16, u32)> {
        self.probe_rows().iter().copied().zip(self.build_rows().iter().copied())
    }

    pub fn fill(&mut self, pairs: impl IntoIterator<Item = (u16, u32)>) {
        self.len = 0;
        for pair in pairs {
            (self.probe_rows[self.len], self.build_rows[self.len]) = pair;
            self.len += 1;
        }
    }

    /// `keeps` gets a pair's position, its probe row and its build row.
    #[inline(always)]
    pub fn retain(&mut self, mut keeps: impl FnMut(usize, usize, usize) -> bool) {
        let mut len = 0;
        for position in 0..self.len.min(BATCH_ROWS) {
            let (probe_row, build_row) = (self.probe_rows[position], self.build_rows[position]);
            (self.probe_rows[len % BATCH_ROWS], self.build_rows[len % BATCH_ROWS]) = (probe_row, build_row);
            len += usize::from(keeps(position, usize::from(probe_row) % BATCH_ROWS, build_row as usize));
        }
        self.len = len;
    }

    /// Keeps the pairs at some positions.
    pub fn keep(&mut self, positions: &Bitmap) {
        let mut list = [0; BATCH_ROWS];
        let len = positions.list(&mut list);
        if std::mem::replace(&mut self.len, len) > len {
            for (into, from) in list[..len].iter().map(|&from| usize::from(from) % BATCH_ROWS).enumerate() {
                (self.probe_rows[into], self.build_rows[into]) =
                    (self.probe_rows[from], self.build_rows[from]);
            }
        }
    }

    fn push(&mut self, probe_row: u16, first_build_row: u32, count: usize) {
        let mut done = 0;
        loop {
            let (start, first) = (self.len + done, first_build_row + done as u32);
            self.probe_rows[start..start + STRIDE].fill(probe_row);
            let rows: [u32; STRIDE] = std::array::from_fn(|index| first + index as u32);
            self.build_rows[start..start + STRIDE].copy_from_slice(&rows);
            done += STRIDE;
            if done >= count {
                break;
            }
        }
        self.len += count;
    }
}

/// The build rows that each probe row has yet to meet.
///
/// They are dealt in turns, each of which gives every probe row a number of them. Where one match settles a
/// row, the first turns are short.
#[derive(Default)]
pub struct Candidates {
    waiting: Vec<(u16, Range<u32>)>,
    /// Who is next in this turn, and how many rows it has had.
    next: usize,
    dealt: usize,
    turn_len: usize,
}

impl Candidates {
    /// Takes pairs of a probe row and a rank, and leaves them as the first turn, of one row each. `starts` has
    /// the first row of each rank.
    pub fn start(&mut self, pairs: &mut Pairs, starts: &[u32], turn_len: usize) {
        self.waiting.resize(pairs.len, (0, 0..0));
        let (waiting, mut waiting_count) = (&mut self.waiting[..], 0);
        let mut ends = [0; BATCH_ROWS];
        // Apart from the loop below, whose stores would wait for these cache misses.
        for (rank, end) in pairs.build_rows[..pairs.len].iter_mut().zip(&mut ends) {
            (*rank, *end) = (starts[*rank as usize], starts[*rank as usize + 1]);
        }
        for ((probe_row, start), end) in pairs.iter().zip(ends) {
            waiting[waiting_count] = (probe_row, start + 1..end);
            waiting_count += usize::from(start + 1 < end);
        }
        self.waiting.truncate(waiting_count);
        (self.next, self.dealt, self.turn_len) = (waiting_count, 0, turn_len);
    }

    /// Fills `pairs`, unless there are none left for probe rows that are not `settled`.
    pub fn deal(&mut self, settled: &Bitmap, pairs: &mut Pairs) {
        pairs.len = 0;
        if self.next == self.waiting.len() {
            self.waiting.retain(|(row, rows)| !rows.is_empty() && !settled.contains(usize::from(*row)));
            (self.next, self.turn_len) = (0, self.turn_len.saturating_mul(4));
        }
        for (row, rows) in &mut self.waiting[self.next..] {
            let due = rows.len().min(self.turn_len - self.dealt);
            let count = due.min(BATCH_ROWS - pairs.len);
            pairs.push(*row, rows.start, count);
            rows.start += count as u32;
            if count < due {
                self.dealt += count;
                return;
            }
            (self.next, self.dealt) = (self.next + 1, 0);
        }
    }
}
