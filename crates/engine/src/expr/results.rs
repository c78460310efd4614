//! An expression's results by the code of its input. The last slot is for the input NULL.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::kernels;
use super::node::Truth;
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, EvalError, LogicalType, Value, Vector};

/// Strings that may still grow are copied into a dictionary only while they are this small.
const MAX_COPIED_BYTES: usize = 64 << 10;

/// The bits of a slot's state.
const KNOWN: u8 = 1;
const NULL: u8 = 2;
const TRUE: u8 = 4;

/// One batch's inputs.
#[derive(Clone, Copy)]
pub(super) struct Codes<'a> {
    pub codes: &'a [u32; BATCH_ROWS],
    pub nulls: &'a Bitmap,
}

pub(super) struct Results {
    ty: LogicalType,
    /// Whether every slot but the last is known.
    complete: bool,
    /// Whether any slot but the last may be NULL.
    has_nulls: bool,
    states: Vec<u8>,
    /// Each result if it has 32 bits, or its index in `strings`. Look-ups are random, so size counts.
    narrow: Vec<u32>,
    wide: Vec<i64>,
    strings: Entries,
    interned: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
    /// All of `strings`, or what was taken from them once they were complete.
    dictionary: Option<Arc<Dictionary>>,
    /// Whether a string was added since the last batch was written.
    has_grown: bool,
}

impl Results {
    pub fn new(ty: LogicalType) -> Self {
        Self {
            ty,
            complete: false,
            has_nulls: false,
            states: Vec::new(),
            narrow: Vec::new(),
            wide: Vec::new(),
            strings: Entries::default(),
            interned: HashTable::new(),
            hasher: Default::default(),
            dictionary: None,
            has_grown: false,
        }
    }

    /// Makes the results of `code_count` codes, and of NULL, unknown.
    pub fn reset(&mut self, code_count: usize) -> Result<(), EvalError> {
        self.states.clear();
        resize(&mut self.states, code_count + 1)?;
        if self.is_wide() {
            resize(&mut self.wide, code_count + 1)?;
        } else if self.ty != LogicalType::Bool {
            resize(&mut self.narrow, code_count + 1)?;
        }
        self.strings.clear();
        self.interned.clear();
        (self.complete, self.has_nulls, self.dictionary) = (false, false, None);
        Ok(())
    }

    pub fn string_bytes(&self) -> usize {
        self.strings.bytes.len()
    }

    pub fn null_slot(&self) -> usize {
        self.states.len() - 1
    }

    fn is_wide(&self) -> bool {
        self.ty.is_word() && self.ty.word_range().1 > i32::MAX.into()
    }

    #[inline]
    pub fn slot(&self, input: Codes<'_>, row: usize) -> usize {
        if input.nulls.contains(row) { self.null_slot() } else { input.codes[row] as usize }
    }

    /// Declares every result known, as `value` if it is a condition's, and that of NULL to be NULL.
    pub fn fill(&mut self, value: bool) {
        let null_slot = self.null_slot();
        self.states.fill(if value { KNOWN | TRUE } else { KNOWN });
        self.states[null_slot] = KNOWN | NULL;
        self.complete = true;
    }

    pub fn set_truth(&mut self, code: u32, value: bool) {
        self.states[code as usize] = if value { KNOWN | TRUE } else { KNOWN };
    }

    /// The 32-bit results of the codes.
    pub fn narrow_mut(&mut self) -> &mut [u32] {
        let null_slot = self.null_slot();
        &mut self.narrow[..null_slot]
    }

    /// Stores the first `count` rows of `values`, or of `truth` for a condition, except for the `undecided`.
    pub fn store(
        &mut self,
        (truth, values): (Truth, &Vector),
        count: usize,
        undecided: Bitmap,
        slot_of: impl Fn(usize) -> usize,
    ) -> Result<(), EvalError> {
        let (null_slot, states) = (self.null_slot(), &mut self.states[..]);
        (0..count).for_each(|row| states[slot_of(row)] = KNOWN);
        truth.passed.iter().for_each(|row| states[slot_of(row)] = KNOWN | TRUE);
        truth.unknown.iter().for_each(|row| states[slot_of(row)] = KNOWN | NULL);
        undecided.iter().for_each(|row| states[slot_of(row)] = 0);
        self.has_nulls |= truth.unknown.iter().any(|row| slot_of(row) != null_slot);
        if self.ty == LogicalType::Bool {
            return Ok(());
        }
        let (mut scratch, mut latest, is_wide) = (Entries::default(), None, self.is_wide());
        for row in (Bitmap::first(count) - undecided - truth.unknown).iter() {
            match values.value(row, &mut scratch)? {
                // Sorted entries tend to give runs of the same result.
                Value::Bytes(bytes) => {
                    self.narrow[slot_of(row)] = match latest {
                        Some(index) if self.strings.get(index as usize) == bytes => index,
                        _ => *latest.insert(self.intern(bytes)?),
                    }
                }
                Value::Word(word) if is_wide => self.wide[slot_of(row)] = word,
                Value::Word(word) => self.narrow[slot_of(row)] = word as u32,
                Value::Null => unreachable!("NULL results were left out"),
            }
        }
        Ok(())
    }

    fn intern(&mut self, bytes: &[u8]) -> Result<u32, EvalError> {
        // Half the hash is kept with the index, so that the table grows without reading the strings again.
        let spread = |half: u32| u64::from(half) << 32 | u64::from(half);
        let half = self.hasher.hash_one(bytes) as u32;
        let is_same =
            |&(other, index): &(u32, u32)| other == half && self.strings.get(index as usize) == bytes;
        match self.interned.entry(spread(half), is_same, |&(half, _)| spread(half)) {
            Entry::Occupied(entry) => Ok(entry.get().1),
            Entry::Vacant(entry) => {
                let index = self.strings.len() as u32;
                self.strings.push(bytes)?;
                entry.insert((half, index));
                (self.dictionary, self.has_grown) = (None, true);
                Ok(index)
            }
        }
    }

    /// To be called when every code has been tried.
    pub fn finish(&mut self, row_count: usize) {
        let (null_state, states) = self.states.split_last().expect("there is a slot for NULL");
        self.complete = states.iter().fold(KNOWN, |all, state| all & state) != 0;
        if self.complete && *null_state != 0 && !self.strings.is_empty() && !self.ty.is_numeric() {
            self.dictionary = Some(Dictionary::decoded(std::mem::take(&mut self.strings), row_count));
        }
    }

    pub fn unknown_rows(&self, input: Codes<'_>, rows: &Bitmap) -> Bitmap {
        let doubtful = if self.complete { *rows & *input.nulls } else { *rows };
        doubtful - self.rows_with(KNOWN, input, &doubtful)
    }

    pub fn null_rows(&self, input: Codes<'_>, rows: &Bitmap) -> Bitmap {
        self.rows_with(NULL, input, &if self.has_nulls { *rows } else { *rows & *input.nulls })
    }

    pub fn true_rows(&self, input: Codes<'_>, rows: &Bitmap) -> Bitmap {
        self.rows_with(TRUE, input, rows)
    }

    fn rows_with(&self, bit: u8, input: Codes<'_>, rows: &Bitmap) -> Bitmap {
        let with_bit = kernels::look_up_flag(input.codes, &self.states, bit, &(*rows - *input.nulls));
        if self.states[self.null_slot()] & bit != 0 { with_bit | (*rows & *input.nulls) } else { with_bit }
    }

    /// Starts `out` with the results of `rows`, which are known and not NULL, and which are a sample of
    /// `row_count` rows.
    pub fn write(
        &mut self,
        input: Codes<'_>,
        rows: &Bitmap,
        row_count: usize,
        out: &mut Vector,
    ) -> Result<(), EvalError> {
        let is_stable = !std::mem::take(&mut self.has_grown) && !self.strings.is_empty();
        if is_stable
            && self.dictionary.is_none()
            && !self.ty.is_numeric()
            && self.string_bytes() <= MAX_COPIED_BYTES
        {
            self.dictionary = Some(Dictionary::decoded(self.strings.clone(), row_count));
        }
        if let Some(dictionary) = &self.dictionary {
            gather(&self.narrow, input, rows, out.start_codes(dictionary), |code| code);
        } else if self.is_wide() {
            gather(&self.wide, input, rows, out.start_words(), |word| word);
        } else if self.ty.is_word() {
            gather(&self.narrow, input, rows, out.start_words(), |half| (half as i32).into());
        } else {
            out.start_bytes();
            for row in rows.iter() {
                out.set_bytes(row, self.strings.get(self.narrow[self.slot(input, row)] as usize))?;
            }
        }
        if self.ty.is_numeric() {
            out.narrow_numerics(rows);
        }
        Ok(())
    }
}

fn resize<T: Clone + Default>(slots: &mut Vec<T>, count: usize) -> Result<(), EvalError> {
    slots.try_reserve(count.saturating_sub(slots.len()))?;
    slots.resize(count, T::default());
    Ok(())
}

#[inline(never)]
fn gather<S: Copy, T>(
    slots: &[S],
    input: Codes<'_>,
    rows: &Bitmap,
    out: &mut [T; BATCH_ROWS],
    convert: impl Fn(S) -> T,
) {
    let (codes, Some(null_slot)) = (input.codes, slots.len().checked_sub(1)) else { return };
    kernels::for_rows_or_blocks(rows, |row| out[row] = convert(slots[null_slot.min(codes[row] as usize)]));
    (*rows & *input.nulls).iter().for_each(|row| out[row] = convert(slots[null_slot]));
}
