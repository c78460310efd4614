//! Evaluation once per dictionary entry, for an expression that reads a single column.
//!
//! Results are remembered for as long as the column's dictionary stays the same. If the query will meet many
//! of the entries, all are evaluated in one speculative sweep, which never calls the host. Any other entry
//! is evaluated when a selected row first uses it.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::node::{Context, Node, Truth};
use super::{Comparison, Encoding, Expr, Function, Operator, TextFunction, kernels};
use crate::vector::{
    BATCH_ROWS, Bitmap, Dictionary, Entries, EvalError, LogicalType, PushEntry, Scalar, Value, Vector,
};

/// Decoding an entry on its own costs several times its share of a sweep.
const ENTRIES_PER_ROW_TO_SWEEP: usize = 4;
/// Remembered strings are dropped when they pass this size.
const MAX_RESULT_BYTES: usize = 32 << 20;
/// With more values than this, decoding the entries beats searching for each value.
const MAX_LOOKUPS: usize = 64;

/// The bits of an entry's state.
const KNOWN: u8 = 1;
const NULL: u8 = 2;
const TRUE: u8 = 4;

/// An expression that a compressed dictionary answers without being decoded.
enum Shortcut {
    Length { characters: bool },
    Among { values: Arc<[Scalar]>, found: bool },
}

impl Shortcut {
    fn of(expr: &Expr) -> Option<Self> {
        let column = expr.args.first().filter(|arg| arg.as_column().is_some())?;
        let among = |values, found| column.ty.has_bitwise_equality().then_some(Self::Among { values, found });
        match &expr.op {
            Operator::Call(Function::Text(TextFunction::Length, encoding), _) => {
                Some(Self::Length { characters: *encoding == Encoding::Utf8 })
            }
            Operator::Compare(comparison, _) if comparison.is_equality() => {
                let value = expr.args[1].as_constant().filter(|&value| *value != Scalar::Null)?;
                among([value.clone()].into(), *comparison == Comparison::Equal)
            }
            Operator::In(values) if values.len() <= MAX_LOOKUPS => among(Arc::clone(values), true),
            _ => None,
        }
    }
}

pub(super) struct Memo {
    column: usize,
    shortcut: Option<Shortcut>,
    may_sweep: bool,
    dictionary_id: u64,
    swept: bool,
    /// Whether every entry, NULL aside, is known.
    complete: bool,
    /// Whether any entry gives NULL.
    has_nulls: bool,
    selected_rows: usize,
    /// By code, with one more at the end for the rows that are NULL.
    states: Vec<u8>,
    /// By code: the result if it has 32 bits, or its index in `strings`. Look-ups are random, so size counts.
    narrow: Vec<u32>,
    /// By code: the result if it has 64 bits.
    wide: Vec<i64>,
    strings: Entries,
    interned: HashTable<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
    /// `strings`, once they are complete.
    derived: Option<Arc<Dictionary>>,
    entries: Vector,
}

impl Memo {
    /// A memo for `expr`, if it reads one column's bytes and its parts would not do better on their own.
    pub fn new(expr: &Expr) -> Option<Box<Self>> {
        let shortcut = Shortcut::of(expr);
        if shortcut.is_none() && (expr.args.is_empty() || !decodes(expr) || expr.is_volatile()) {
            return None;
        }
        let [column] = expr.columns()[..] else { return None };
        Some(Box::new(Self {
            column,
            shortcut,
            may_sweep: !expr.needs_host(),
            dictionary_id: 0,
            swept: false,
            complete: false,
            has_nulls: false,
            selected_rows: 0,
            states: Vec::new(),
            narrow: Vec::new(),
            wide: Vec::new(),
            strings: Entries::default(),
            interned: HashTable::new(),
            hasher: Default::default(),
            derived: None,
            entries: Vector::default(),
        }))
    }

    pub fn applies(&self, context: &Context<'_>) -> bool {
        context.columns[self.column].dictionary().is_some()
    }

    pub fn test(
        &mut self,
        node: &mut Node,
        context: &Context<'_>,
        rows: &Bitmap,
    ) -> Result<Truth, EvalError> {
        let unknown = self.prepare(node, context, rows)?;
        Ok(Truth { passed: self.rows_with(TRUE, &context.columns[self.column], rows), unknown })
    }

    pub fn run(&mut self, node: &mut Node, context: &Context<'_>, rows: &Bitmap) -> Result<(), EvalError> {
        if node.ty == LogicalType::Bool {
            return self.test(node, context, rows).map(|truth| truth.write(&mut node.out));
        }
        let nulls = self.prepare(node, context, rows)?;
        let (input, present) = (&context.columns[self.column], *rows - nulls);
        if let Some(derived) = &self.derived {
            gather(&self.narrow, input, &present, node.out.start_codes(derived), |code| code);
        } else if is_wide(node.ty) {
            gather(&self.wide, input, &present, node.out.start_words(), |word| word);
        } else if node.ty.is_word() {
            gather(&self.narrow, input, &present, node.out.start_words(), |half| (half as i32).into());
        } else {
            node.out.start_bytes();
            for row in present.iter() {
                node.out.set_bytes(row, self.strings.get(self.narrow[self.slot(input, row)] as usize))?;
            }
        }
        *node.out.nulls_mut() = nulls;
        if node.ty.is_numeric() {
            node.out.narrow_numerics(rows);
        }
        Ok(())
    }

    #[inline]
    fn slot(&self, input: &Vector, row: usize) -> usize {
        if input.nulls().contains(row) { self.states.len() - 1 } else { input.codes()[row] as usize }
    }

    /// The rows whose entries have this bit in their state.
    fn rows_with(&self, bit: u8, input: &Vector, rows: &Bitmap) -> Bitmap {
        let with_bit = kernels::look_up_flag(input.codes(), &self.states, bit, &(*rows - *input.nulls()));
        if self.states[self.states.len() - 1] & bit != 0 {
            with_bit | (*rows & *input.nulls())
        } else {
            with_bit
        }
    }

    /// Evaluates the entries that `rows` need, and returns the rows whose result is NULL.
    fn prepare(
        &mut self,
        node: &mut Node,
        context: &Context<'_>,
        rows: &Bitmap,
    ) -> Result<Bitmap, EvalError> {
        let input = &context.columns[self.column];
        let dictionary = input.dictionary().expect("the memo applies");
        if dictionary.id() != self.dictionary_id {
            self.forget(dictionary, node.ty)?;
            (self.dictionary_id, self.swept, self.selected_rows) = (dictionary.id(), false, 0);
            self.take_shortcut(dictionary)?;
        }
        if self.may_sweep && !self.swept {
            let selected = rows.count();
            self.selected_rows += selected;
            let expected = dictionary.row_count() * selected / context.scanned_rows.max(selected);
            if expected.max(self.selected_rows) * ENTRIES_PER_ROW_TO_SWEEP >= dictionary.len() {
                self.sweep(node, dictionary)?;
            }
        }
        if self.strings.bytes.len() > MAX_RESULT_BYTES {
            self.forget(dictionary, node.ty)?;
        }
        let doubtful = if self.complete { *rows & *input.nulls() } else { *rows };
        let mut undecided = doubtful - self.rows_with(KNOWN, input, &doubtful);
        if !undecided.is_empty() {
            self.evaluate_used(node, context, &undecided)?;
            undecided -= self.rows_with(KNOWN, input, &undecided);
            if let Err(noted) = context.host {
                noted.set(noted.get() | undecided);
            }
        }
        Ok(self.rows_with(NULL, input, &if self.has_nulls { *rows } else { *rows & *input.nulls() })
            | undecided)
    }

    fn forget(&mut self, dictionary: &Dictionary, ty: LogicalType) -> Result<(), EvalError> {
        let slot_count = dictionary.len() + 1;
        self.states.clear();
        resize(&mut self.states, slot_count)?;
        if is_wide(ty) {
            resize(&mut self.wide, slot_count)?;
        } else if ty != LogicalType::Bool {
            resize(&mut self.narrow, slot_count)?;
        }
        self.strings.clear();
        self.interned.clear();
        (self.complete, self.has_nulls, self.derived) = (false, false, None);
        Ok(())
    }

    fn take_shortcut(&mut self, dictionary: &Dictionary) -> Result<(), EvalError> {
        let (Some(shortcut), Some(source)) = (&self.shortcut, dictionary.source()) else { return Ok(()) };
        match shortcut {
            Shortcut::Length { characters } => {
                source.lengths(*characters, &mut self.narrow[..dictionary.len()])?;
                self.states.fill(KNOWN);
            }
            // Each search of an unsorted dictionary decodes it.
            Shortcut::Among { values, .. } if values.len() > 1 && !source.is_sorted() => return Ok(()),
            Shortcut::Among { values, found } => {
                self.states.fill(if *found { KNOWN } else { KNOWN | TRUE });
                for value in values.iter() {
                    if let Scalar::Bytes(bytes) = value
                        && let Some(code) = source.find(bytes)?
                    {
                        self.states[code as usize] = if *found { KNOWN | TRUE } else { KNOWN };
                    }
                }
            }
        }
        self.states[dictionary.len()] = KNOWN | NULL;
        (self.swept, self.complete) = (true, true);
        Ok(())
    }

    fn sweep(&mut self, node: &mut Node, dictionary: &Dictionary) -> Result<(), EvalError> {
        self.swept = true;
        let null_slot = dictionary.len();
        for first in (0..=null_slot).step_by(BATCH_ROWS) {
            if self.strings.bytes.len() > MAX_RESULT_BYTES {
                return Ok(());
            }
            let slots = first..(first + BATCH_ROWS).min(null_slot + 1);
            let codes = first as u32..slots.end.min(null_slot) as u32;
            self.entries.fill_bytes(|entries| dictionary.append(codes, entries))?;
            if slots.contains(&null_slot) {
                self.entries.nulls_mut().insert(null_slot - first);
            }
            self.evaluate_entries(node, None, slots.len(), |position| first + position)?;
        }
        self.complete = self.states[..null_slot].iter().fold(KNOWN, |all, state| all & state) != 0;
        if self.complete && self.states[null_slot] != 0 && !node.ty.is_word() && !node.ty.is_numeric() {
            self.derived =
                Some(Dictionary::decoded(std::mem::take(&mut self.strings), dictionary.row_count()));
        }
        Ok(())
    }

    fn evaluate_used(
        &mut self,
        node: &mut Node,
        context: &Context<'_>,
        rows: &Bitmap,
    ) -> Result<(), EvalError> {
        let input = &context.columns[self.column];
        let dictionary = input.dictionary().expect("the memo applies");
        let mut slots: Vec<u32> = rows.iter().map(|row| self.slot(input, row) as u32).collect();
        slots.sort_unstable();
        slots.dedup();
        let codes = slots.strip_suffix(&[dictionary.len() as u32]).unwrap_or(&slots);
        self.entries.fill_bytes(|entries| dictionary.gather(codes, entries))?;
        if codes.len() < slots.len() {
            self.entries.nulls_mut().insert(codes.len());
        }
        self.evaluate_entries(node, context.host.ok(), slots.len(), |position| slots[position] as usize)
    }

    /// Evaluates the first `count` rows of `self.entries`. Without a host, some may stay unknown.
    fn evaluate_entries(
        &mut self,
        node: &mut Node,
        host: Option<&dyn super::Host>,
        count: usize,
        slot_of: impl Fn(usize) -> usize,
    ) -> Result<(), EvalError> {
        let (rows, undecided) = (Bitmap::first(count), Cell::default());
        let entries = Some(&self.entries);
        let context = Context { columns: &[], entries, host: host.ok_or(&undecided), scanned_rows: count };
        let truth = if node.ty == LogicalType::Bool {
            node.test(&context, &rows)?
        } else {
            node.run(&context, &rows)?;
            Truth { passed: Bitmap::EMPTY, unknown: rows & *node.out.nulls() }
        };
        let decided = rows - undecided.get();
        self.has_nulls |= !((truth.unknown & decided) - *self.entries.nulls()).is_empty();
        let states = &mut self.states[..];
        (0..count).for_each(|position| states[slot_of(position)] = KNOWN);
        truth.passed.iter().for_each(|position| states[slot_of(position)] = KNOWN | TRUE);
        truth.unknown.iter().for_each(|position| states[slot_of(position)] = KNOWN | NULL);
        undecided.get().iter().for_each(|position| states[slot_of(position)] = 0);
        if node.ty == LogicalType::Bool {
            return Ok(());
        }
        let (mut scratch, mut latest) = (Entries::default(), None);
        for position in (decided - truth.unknown).iter() {
            match node.out.value(position, &mut scratch)? {
                // Sorted entries tend to give runs of the same result.
                Value::Bytes(bytes) => {
                    self.narrow[slot_of(position)] = match latest {
                        Some(index) if self.strings.get(index as usize) == bytes => index,
                        _ => *latest.insert(self.intern(bytes)?),
                    }
                }
                Value::Word(word) if is_wide(node.ty) => self.wide[slot_of(position)] = word,
                Value::Word(word) => self.narrow[slot_of(position)] = word as u32,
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
                Ok(index)
            }
        }
    }
}

fn is_wide(ty: LogicalType) -> bool {
    ty.is_word() && ty.word_range().1 > i32::MAX.into()
}

fn resize<T: Clone + Default>(slots: &mut Vec<T>, count: usize) -> Result<(), EvalError> {
    slots.try_reserve(count.saturating_sub(slots.len()))?;
    slots.resize(count, T::default());
    Ok(())
}

#[inline(never)]
fn gather<S: Copy, T>(
    slots: &[S],
    input: &Vector,
    rows: &Bitmap,
    out: &mut [T; BATCH_ROWS],
    convert: impl Fn(S) -> T,
) {
    let (codes, Some(null_slot)) = (input.codes(), slots.len().checked_sub(1)) else { return };
    kernels::for_rows_or_blocks(rows, |row| out[row] = convert(slots[null_slot.min(codes[row] as usize)]));
    (*rows & *input.nulls()).iter().for_each(|row| out[row] = convert(slots[null_slot]));
}

/// Whether evaluating `expr` needs the bytes of a column's values.
fn decodes(expr: &Expr) -> bool {
    match expr.op {
        Operator::Column(_) => !expr.ty.is_word(),
        Operator::IsNull if expr.args[0].as_column().is_some() => false,
        _ => Shortcut::of(expr).is_none() && expr.args.iter().any(decodes),
    }
}
