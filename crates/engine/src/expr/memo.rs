//! Evaluation once per distinct value, for an expression that depends on a single dictionary or [`Pivot`].
//!
//! Results are remembered for as long as the codes keep their meaning. If the query will meet many of a
//! dictionary's entries, all are evaluated in one speculative sweep, which never calls the host. Any other
//! value is evaluated when a selected row first uses it.

use std::cell::Cell;
use std::sync::Arc;

use super::node::{Context, Node, Truth};
use super::pivot::{Pivot, WINDOW_SIZE, Window};
use super::results::{Codes, Results};
use super::{Comparison, Encoding, Expr, Function, Host, Operator, TextFunction};
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, EvalError, LogicalType, Scalar, Vector};

/// Decoding an entry on its own costs several times its share of a sweep.
const ENTRIES_PER_ROW_TO_SWEEP: usize = 4;
/// `LIKE` adds little to the cost of a sweep.
const ENTRIES_PER_ROW_TO_SEARCH: usize = 16;
/// Remembered strings are dropped when they pass this size.
const MAX_RESULT_BYTES: usize = 32 << 20;
/// With more values than this, decoding the entries beats searching for each value.
const MAX_LOOKUPS: usize = 64;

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

enum Source {
    Column { index: usize, shortcut: Option<Shortcut>, may_sweep: bool },
    Pivot(Box<Pivot>),
}

/// What the codes stand for.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Dictionary { id: u64 },
    Words(Window),
}

pub(super) struct Memo {
    source: Source,
    cache: Cache,
}

struct Cache {
    meaning: Option<Meaning>,
    results: Results,
    swept: bool,
    entries_per_row_to_sweep: usize,
    /// Since the dictionary changed; for a pivot, in all.
    selected_rows: usize,
    evaluated_count: usize,
    values: Vector,
}

impl Memo {
    /// A memo for `expr` if one may pay, and what to evaluate in place of `expr` if that is different.
    pub fn new(expr: &Expr) -> Result<(Option<Box<Self>>, Option<Expr>), EvalError> {
        let shortcut = Shortcut::of(expr);
        let is_worthwhile =
            shortcut.is_some() || !expr.args.is_empty() && decodes(expr) && !expr.is_volatile();
        let (source, body) = if is_worthwhile && let [index] = expr.columns()[..] {
            (Source::Column { index, shortcut, may_sweep: !expr.needs_host() }, None)
        } else if let Some((pivot, body)) = Pivot::split(expr) {
            (Source::Pivot(Box::new(Pivot::new(pivot)?)), Some(body))
        } else {
            return Ok((None, None));
        };
        let (results, values) = (Results::new(expr.ty), Vector::default());
        let is_search = expr.any(&mut |part| matches!(part.op, Operator::Like(_)))
            && !expr.any(&mut |part| matches!(part.op, Operator::Call(..)));
        let entries_per_row_to_sweep =
            if is_search { ENTRIES_PER_ROW_TO_SEARCH } else { ENTRIES_PER_ROW_TO_SWEEP };
        let cache = Cache {
            meaning: None,
            results,
            swept: false,
            entries_per_row_to_sweep,
            selected_rows: 0,
            evaluated_count: 0,
            values,
        };
        Ok((Some(Box::new(Self { source, cache })), body))
    }

    /// Returns the outcome if `node` is a condition, and otherwise leaves its values in it.
    pub fn evaluate(
        &mut self,
        node: &mut Node,
        context: &Context<'_>,
        rows: &Bitmap,
    ) -> Result<Truth, EvalError> {
        let cache = &mut self.cache;
        match &mut self.source {
            Source::Column { index, shortcut, may_sweep } => {
                let column = &context.columns[*index];
                let Some(dictionary) = column.dictionary() else { return node.evaluate(context, rows) };
                if cache.adopt(Meaning::Dictionary { id: dictionary.id() }, dictionary.len())? {
                    cache.selected_rows = 0;
                    cache.swept = cache.take_shortcut(shortcut.as_ref(), dictionary)? || !*may_sweep;
                }
                if !cache.swept && cache.expects_many(dictionary, rows.count(), context.scanned_rows) {
                    cache.sweep(node, dictionary)?;
                }
                let input = Codes { codes: column.codes(), nulls: column.nulls() };
                let decode =
                    |codes: &[u32], out: &mut Vector| out.fill_bytes(|into| dictionary.gather(codes, into));
                cache.answer(node, context, (input, rows), dictionary.row_count(), &decode)
            }
            Source::Pivot(pivot) => {
                pivot.node.run(context, rows)?;
                let seldom_repeats = cache.evaluated_count > WINDOW_SIZE + cache.selected_rows / 4;
                if seldom_repeats || !pivot.encode(context, rows) {
                    return node
                        .evaluate(&Context { entries: Some(pivot.node.result(context)), ..*context }, rows);
                }
                cache.adopt(Meaning::Words(pivot.window), WINDOW_SIZE)?;
                cache.selected_rows += rows.count();
                let input = Codes { codes: &pivot.codes, nulls: pivot.node.result(context).nulls() };
                let decode = |codes: &[u32], out: &mut Vector| {
                    pivot.window.decode(codes, out);
                    Ok(())
                };
                cache.answer(node, context, (input, rows), cache.selected_rows, &decode)
            }
        }
    }
}

/// Starts a vector with the values of some codes.
type Decode<'a> = &'a dyn Fn(&[u32], &mut Vector) -> Result<(), EvalError>;

impl Cache {
    /// Returns whether the meaning is new.
    fn adopt(&mut self, meaning: Meaning, code_count: usize) -> Result<bool, EvalError> {
        let is_new = self.meaning.replace(meaning) != Some(meaning);
        if is_new {
            self.results.reset(code_count)?;
        }
        Ok(is_new)
    }

    /// Returns whether that settled every entry.
    fn take_shortcut(
        &mut self,
        shortcut: Option<&Shortcut>,
        dictionary: &Dictionary,
    ) -> Result<bool, EvalError> {
        let (Some(shortcut), Some(source)) = (shortcut, dictionary.source()) else { return Ok(false) };
        match shortcut {
            Shortcut::Length { characters } => {
                source.lengths(*characters, self.results.narrow_mut())?;
                self.results.fill(false);
            }
            // Each search of an unsorted dictionary decodes it.
            Shortcut::Among { values, .. } if values.len() > 1 && !source.is_sorted() => return Ok(false),
            Shortcut::Among { values, found } => {
                self.results.fill(!found);
                for value in values.iter() {
                    if let Scalar::Bytes(bytes) = value
                        && let Some(code) = source.find(bytes)?
                    {
                        self.results.set_truth(code, *found);
                    }
                }
            }
        }
        Ok(true)
    }

    fn expects_many(&mut self, dictionary: &Dictionary, selected: usize, scanned: usize) -> bool {
        self.selected_rows += selected;
        let expected = dictionary.row_count() * selected / scanned.max(selected);
        expected.max(self.selected_rows) * self.entries_per_row_to_sweep >= dictionary.len()
    }

    fn sweep(&mut self, node: &mut Node, dictionary: &Dictionary) -> Result<(), EvalError> {
        self.swept = true;
        let null_slot = dictionary.len();
        for first in (0..=null_slot).step_by(BATCH_ROWS) {
            if self.results.string_bytes() > MAX_RESULT_BYTES {
                return Ok(());
            }
            let slots = first..(first + BATCH_ROWS).min(null_slot + 1);
            let codes = first as u32..slots.end.min(null_slot) as u32;
            self.values.fill_bytes(|entries| dictionary.append(codes, entries))?;
            if slots.contains(&null_slot) {
                self.values.nulls_mut().insert(null_slot - first);
            }
            self.evaluate_values(node, None, slots.len(), |position| first + position)?;
        }
        self.results.finish(dictionary.row_count());
        Ok(())
    }

    fn answer(
        &mut self,
        node: &mut Node,
        context: &Context<'_>,
        (input, rows): (Codes<'_>, &Bitmap),
        row_count: usize,
        decode: Decode<'_>,
    ) -> Result<Truth, EvalError> {
        if self.results.string_bytes() > MAX_RESULT_BYTES {
            self.results.reset(self.results.null_slot())?;
        }
        let mut undecided = self.results.unknown_rows(input, rows);
        if !undecided.is_empty() {
            let mut slots: Vec<u32> =
                undecided.iter().map(|row| self.results.slot(input, row) as u32).collect();
            slots.sort_unstable();
            slots.dedup();
            let codes = slots.strip_suffix(&[self.results.null_slot() as u32]).unwrap_or(&slots);
            decode(codes, &mut self.values)?;
            if codes.len() < slots.len() {
                self.values.nulls_mut().insert(codes.len());
            }
            self.evaluate_values(node, context.host.ok(), slots.len(), |position| slots[position] as usize)?;
            undecided = self.results.unknown_rows(input, &undecided);
            if let Err(noted) = context.host {
                noted.set(noted.get() | undecided);
            }
        }
        let unknown = self.results.null_rows(input, rows) | undecided;
        if node.ty == LogicalType::Bool {
            return Ok(Truth { passed: self.results.true_rows(input, rows), unknown });
        }
        self.results.write(input, &(*rows - unknown), row_count, &mut node.out)?;
        *node.out.nulls_mut() = unknown;
        Ok(Truth { passed: Bitmap::EMPTY, unknown })
    }

    /// Evaluates the first `count` rows of `self.values`. Without a host, some may stay unknown.
    fn evaluate_values(
        &mut self,
        node: &mut Node,
        host: Option<&dyn Host>,
        count: usize,
        slot_of: impl Fn(usize) -> usize,
    ) -> Result<(), EvalError> {
        let undecided = Cell::default();
        let (entries, host) = (Some(&self.values), host.ok_or(&undecided));
        let truth = node
            .evaluate(&Context { columns: &[], entries, host, scanned_rows: count }, &Bitmap::first(count))?;
        self.evaluated_count += count;
        self.results.store((truth, &node.out), count, undecided.get(), slot_of)
    }
}

/// Whether evaluating `expr` needs the bytes of a column that may come as a dictionary.
fn decodes(expr: &Expr) -> bool {
    match expr.op {
        Operator::Column(_) => !expr.ty.is_word() && !expr.ty.is_numeric(),
        Operator::IsNull if expr.args[0].as_column().is_some() => false,
        _ => Shortcut::of(expr).is_none() && expr.args.iter().any(decodes),
    }
}
