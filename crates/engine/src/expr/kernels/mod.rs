//! The loops that compute functions and comparisons.

mod arithmetic;
pub mod calendar;
mod cast;
mod compare;
mod interval;
mod json;
pub mod key;
mod loops;
mod numeric;
mod text;
mod time;
mod wide;

pub(super) use compare::{ValueSet, compare};
pub(super) use loops::{blend, expand_bits, for_rows_or_blocks, look_up_flag, nonzero};

pub(super) use numeric::merge as merge_numerics;

use super::Function;
use crate::vector::{BATCH_ROWS, Bitmap, EvalError, LogicalType, Vector};

type Words = [i64; BATCH_ROWS];

/// The rows that a kernel declined.
type Outcome = Result<Bitmap, EvalError>;

pub(super) struct Call<'a> {
    pub ty: LogicalType,
    pub types: &'a [LogicalType],
    /// None has the form `Dictionary`.
    pub args: &'a [&'a Vector],
    /// In none of these is an argument NULL.
    pub rows: &'a Bitmap,
}

impl Call<'_> {
    pub const MAX_ARGS: usize = 3;

    /// The words of the first and the last argument, which may be the same.
    fn words(&self) -> [&Words; 2] {
        [self.args[0].words(), self.args[self.args.len() - 1].words()]
    }

    /// Starts `out` and sets each row to the bytes that `compute` returns.
    fn map_to_bytes<B: AsRef<[u8]>>(
        &self,
        out: &mut Vector,
        mut compute: impl FnMut(usize) -> Option<B>,
    ) -> Outcome {
        out.start_bytes();
        let mut declined = Bitmap::EMPTY;
        for row in self.rows.iter() {
            match compute(row) {
                Some(bytes) => out.set_bytes(row, bytes.as_ref())?,
                None => declined.insert(row),
            }
        }
        Ok(declined)
    }

    /// Starts `out` and has `write` append each row's bytes, which are at most `size` of them.
    fn write_bytes(
        &self,
        out: &mut Vector,
        size: impl Fn(usize) -> usize,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Option<()>,
    ) -> Outcome {
        /// PostgreSQL knows best what to say of a result that nears its limit.
        const MAX_SIZE: usize = 256 << 20;
        out.start_bytes();
        let mut declined = Bitmap::EMPTY;
        for row in self.rows.iter() {
            let size = size(row);
            if size > MAX_SIZE || out.write_bytes(row, size, |bytes| write(row, bytes))?.is_none() {
                declined.insert(row);
            }
        }
        Ok(declined)
    }
}

/// Starts `out`, and sets the rows that it does not decline.
pub(super) fn apply(function: &Function, call: &Call<'_>, out: &mut Vector) -> Outcome {
    if call.rows.is_empty() {
        out.start_values(call.ty);
        return Ok(Bitmap::EMPTY);
    }
    match function {
        Function::Text(function, encoding) => text::apply(function, *encoding, call, out),
        Function::Time(function, zone) => time::apply(*function, zone.as_deref(), call, out),
        Function::Cast => cast::apply(call, out),
        Function::ToKey => key::to_key(call, out),
        Function::Rank(ranks) => Ok(loops::map_rows(call.rows, out.start_words(), |row| {
            let word = call.args[0].words()[row];
            ranks.binary_search_by_key(&word, |&(word, _)| word).ok().map(|index| ranks[index].1)
        })),
        Function::Pair => {
            let [first, second] = call.words();
            call.map_to_bytes(out, |row| Some::<[u8; 16]>(zerocopy::transmute!([first[row], second[row]])))
        }
        Function::FromKey => key::from_key(call, out),
        _ if call.ty.is_numeric() && call.types[0].is_float() => Ok(cast::round_float(function, call, out)),
        _ if call.ty.is_numeric() => numeric::apply(function, call, out),
        _ if call.ty.is_float() => Ok(arithmetic::float(function, call, out.start_words())),
        _ => Ok(arithmetic::integer(function, call, out.start_words())),
    }
}
