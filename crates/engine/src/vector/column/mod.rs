//! One column of one batch.
//!
//! A vector does not know which of its rows are in use: a [`Bitmap`] travels beside it. Rows outside that
//! selection, and NULL rows, hold arbitrary words and codes. Buffers are kept from batch to batch.

mod copying;
mod numerics;

use std::sync::Arc;

use pgcolumnar_format::numeric;

use self::numerics::narrow_decimal;
pub use self::numerics::{LOW_BASE, LOW_DIGITS, word_power_of_ten};
use super::{BATCH_ROWS, Bitmap, Dictionary, Entries, EvalError, LogicalType, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Words,
    /// Finite `numeric` values of one display scale: each is its word divided by 10 to that power.
    Decimal {
        scale: u8,
    },
    /// As `Decimal`, but some rows are displayed with fewer decimals: see [`Vector::display_scales`].
    Mixed {
        scale: u8,
    },
    /// As `Mixed`, with a second word for each row: see [`Vector::lows`]. Only kernels meet this form, and
    /// callers of [`crate::expr::Evaluator::evaluate_wide`].
    Wide {
        scale: u8,
    },
    Bytes,
    /// Codes into a [`Dictionary`] of byte strings.
    Dictionary,
}

/// Aligned so that no SIMD load straddles two cache lines.
#[repr(align(64))]
struct Aligned<T>([T; BATCH_ROWS]);

#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    end: u32,
}

/// An array of a batch's length that is allocated when it is first written.
struct Lane<T>(Option<Box<Aligned<T>>>);

impl<T: Copy + Default> Lane<T> {
    #[inline]
    fn get(&self) -> &[T; BATCH_ROWS] {
        &self.0.as_ref().expect("the vector has another form").0
    }

    #[inline]
    fn get_mut(&mut self) -> &mut [T; BATCH_ROWS] {
        &mut self.0.get_or_insert_with(Self::allocate).0
    }

    #[cold]
    fn allocate() -> Box<Aligned<T>> {
        Box::new(Aligned([T::default(); BATCH_ROWS]))
    }
}

pub struct Vector {
    form: Form,
    constant: bool,
    nulls: Bitmap,
    words: Lane<i64>,
    lows: Lane<i64>,
    scales: Lane<u8>,
    codes: Lane<u32>,
    spans: Lane<Span>,
    /// The bytes that `spans` point into.
    heap: Entries,
    dictionary: Option<Arc<Dictionary>>,
}

impl Default for Vector {
    fn default() -> Self {
        Self {
            form: Form::Words,
            constant: false,
            nulls: Bitmap::EMPTY,
            words: Lane(None),
            lows: Lane(None),
            scales: Lane(None),
            codes: Lane(None),
            spans: Lane(None),
            heap: Entries::default(),
            dictionary: None,
        }
    }
}

/// Reading.
impl Vector {
    #[inline]
    pub fn form(&self) -> Form {
        self.form
    }

    /// Whether every row is known to be the same. All rows are filled in even so: heeding this is optional.
    #[inline]
    pub fn is_constant(&self) -> bool {
        self.constant
    }

    #[inline]
    pub fn nulls(&self) -> &Bitmap {
        &self.nulls
    }

    /// For the forms `Words`, `Decimal`, `Mixed` and `Wide`.
    #[inline]
    pub fn words(&self) -> &[i64; BATCH_ROWS] {
        self.words.get()
    }

    /// For the form `Dictionary`.
    #[inline]
    pub fn codes(&self) -> &[u32; BATCH_ROWS] {
        self.codes.get()
    }

    /// Set exactly when the form is `Dictionary`.
    #[inline]
    pub fn dictionary(&self) -> Option<&Arc<Dictionary>> {
        self.dictionary.as_ref()
    }

    /// For the form `Bytes`.
    #[inline]
    pub fn bytes(&self, row: usize) -> &[u8] {
        debug_assert_eq!(self.form, Form::Bytes);
        let span = self.spans.get()[row];
        &self.heap.bytes[span.start as usize..span.end as usize]
    }

    /// About what it takes, without its dictionary.
    pub fn size_bytes(&self) -> usize {
        size_of::<[i64; BATCH_ROWS]>() + self.heap.bytes.capacity()
    }

    /// For the form `Bytes`: the strings of rows 0, 1, 2 and so on, if `fill_bytes` laid them end to end.
    pub fn contiguous(&self) -> Option<&Entries> {
        (self.heap.offsets.len() > 1).then_some(&self.heap)
    }

    /// One row in its stored form, whatever the vector's.
    #[inline]
    pub fn value<'a>(&'a self, row: usize, scratch: &'a mut Entries) -> Result<Value<'a>, EvalError> {
        if self.nulls.contains(row) {
            return Ok(Value::Null);
        }
        Ok(match (self.form, &self.dictionary) {
            (_, Some(dictionary)) => Value::Bytes(dictionary.entry(self.codes()[row], scratch)?),
            (Form::Words, _) => Value::Word(self.words()[row]),
            (Form::Decimal { .. } | Form::Mixed { .. } | Form::Wide { .. }, _) => {
                let (digits, scale) = self.decimal(row);
                scratch.clear();
                numeric::write(digits, scale.into(), &mut scratch.bytes);
                Value::Bytes(&scratch.bytes)
            }
            _ => Value::Bytes(self.bytes(row)),
        })
    }
}

/// Writing. Each `start_` method begins a new batch, without NULLs.
impl Vector {
    #[inline]
    fn start(&mut self, form: Form) {
        self.form = form;
        self.constant = false;
        self.nulls = Bitmap::EMPTY;
        self.dictionary = None;
    }

    #[inline]
    pub fn start_words(&mut self) -> &mut [i64; BATCH_ROWS] {
        self.start(Form::Words);
        self.words.get_mut()
    }

    #[inline]
    pub fn start_decimal(&mut self, scale: u8) -> &mut [i64; BATCH_ROWS] {
        self.start(Form::Decimal { scale });
        self.words.get_mut()
    }

    #[inline]
    pub fn start_codes(&mut self, dictionary: &Arc<Dictionary>) -> &mut [u32; BATCH_ROWS] {
        let kept = self.dictionary.take().filter(|old| Arc::ptr_eq(old, dictionary));
        self.start(Form::Dictionary);
        self.dictionary = kept.or_else(|| Some(Arc::clone(dictionary)));
        self.codes.get_mut()
    }

    /// Every row starts as the empty string.
    pub fn start_bytes(&mut self) {
        self.start(Form::Bytes);
        self.heap.clear();
        self.spans.get_mut().fill(Span::default());
    }

    /// Starts the form that takes any value of the type through [`Self::set`].
    pub fn start_values(&mut self, ty: LogicalType) {
        if ty.is_word() {
            self.start_words();
        } else {
            self.start_bytes();
        }
    }

    /// Starts the form `Bytes`, with the entries that `fill` appends as rows 0, 1, 2 and so on.
    pub fn fill_bytes(
        &mut self,
        fill: impl FnOnce(&mut Entries) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        self.start_bytes();
        fill(&mut self.heap)?;
        let mut start = 0;
        for (span, &end) in self.spans.get_mut().iter_mut().zip(&self.heap.offsets[1..]) {
            *span = Span { start, end };
            start = end;
        }
        Ok(())
    }

    /// Makes every row `value`.
    pub fn fill_constant(&mut self, ty: LogicalType, value: Value<'_>) -> Result<(), EvalError> {
        match value {
            Value::Null => {
                self.start_values(ty);
                self.nulls = Bitmap::FULL;
            }
            Value::Word(word) => self.start_words().fill(word),
            Value::Bytes(bytes) => match ty.is_numeric().then(|| narrow_decimal(bytes)).flatten() {
                Some((word, scale)) => self.start_decimal(scale).fill(word),
                None => {
                    self.start_bytes();
                    self.set_bytes(0, bytes)?;
                    let spans = self.spans.get_mut();
                    let span = spans[0];
                    spans.fill(span);
                }
            },
        }
        self.constant = true;
        Ok(())
    }

    #[inline]
    pub fn nulls_mut(&mut self) -> &mut Bitmap {
        &mut self.nulls
    }

    #[inline]
    pub fn words_mut(&mut self) -> &mut [i64; BATCH_ROWS] {
        self.words.get_mut()
    }

    /// For the form `Bytes`. Rows may be set in any order.
    #[inline]
    pub fn set_bytes(&mut self, row: usize, bytes: &[u8]) -> Result<(), EvalError> {
        self.write_bytes(row, bytes.len(), |heap| heap.extend_from_slice(bytes))
    }

    /// Sets a row to what `write` appends, for which `capacity` bytes are reserved.
    #[inline]
    pub fn write_bytes<R>(
        &mut self,
        row: usize,
        capacity: usize,
        write: impl FnOnce(&mut Vec<u8>) -> R,
    ) -> Result<R, EvalError> {
        let start = self.heap.bytes.len() as u32;
        self.heap.offsets.truncate(1);
        self.heap.bytes.try_reserve(capacity)?;
        let result = write(&mut self.heap.bytes);
        let end = u32::try_from(self.heap.bytes.len()).map_err(|_| EvalError::OutOfMemory)?;
        self.spans.get_mut()[row] = Span { start, end };
        Ok(result)
    }

    /// After [`Self::start_values`].
    #[inline]
    pub fn set(&mut self, row: usize, value: Value<'_>) -> Result<(), EvalError> {
        self.nulls.remove(row);
        match value {
            Value::Null => self.nulls.insert(row),
            Value::Word(word) => self.words.get_mut()[row] = word,
            Value::Bytes(bytes) => self.set_bytes(row, bytes)?,
        }
        Ok(())
    }

    /// For the form `Bytes`: sets a row to the payload of `digits / 10^scale`.
    #[inline]
    pub fn set_numeric(&mut self, row: usize, digits: i128, scale: u16) -> Result<(), EvalError> {
        self.write_bytes(row, 32, |heap| numeric::write(digits, scale, heap))
    }
}
