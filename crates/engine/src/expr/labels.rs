//! Keeps the strings that `CASE` and its kin choose among as codes, so that grouping need not hash them.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Expr, Operator, kernels};
use crate::vector::{BATCH_ROWS, Bitmap, Dictionary, Entries, EvalError, Form, Scalar, Vector};

/// The dictionary of constants serves every row of the query, which may be taken for this many.
const LABELLED_ROWS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Labels {
    /// Of the constant results, for the batches in which no other is chosen.
    own: Option<Arc<Dictionary>>,
    /// What is known of the constants' codes in the dictionary with this id.
    dictionary_id: u64,
    codes: HashMap<Vec<u8>, Option<u32>>,
}

impl Labels {
    pub fn new(expr: &Expr) -> Result<Self, EvalError> {
        if expr.op != Operator::Case || expr.ty.is_word() || expr.ty.is_numeric() {
            return Ok(Self::default());
        }
        let constants = expr.args.iter().filter_map(Expr::as_constant);
        let mut labels: Vec<_> = constants
            .filter_map(|value| if let Scalar::Bytes(bytes) = value { Some(bytes) } else { None })
            .collect();
        labels.sort_unstable();
        labels.dedup();
        let mut entries = Entries::default();
        labels.into_iter().try_for_each(|label| entries.push(label))?;
        Ok(Self {
            own: (!entries.is_empty()).then(|| Dictionary::decoded(entries, LABELLED_ROWS)),
            ..Self::default()
        })
    }

    /// Starts `out` with the given rows of several vectors as codes, if one dictionary has all their values.
    pub fn merge<'a>(
        &mut self,
        parts: impl Iterator<Item = (&'a Vector, Bitmap)> + Clone,
        out: &mut Vector,
    ) -> Result<bool, EvalError> {
        let Some(dictionary) = parts.clone().find_map(|(from, _)| from.dictionary()).or(self.own.as_ref())
        else {
            return Ok(false);
        };
        if self.dictionary_id != dictionary.id() {
            self.dictionary_id = dictionary.id();
            self.codes.clear();
        }
        let codes = out.start_codes(dictionary);
        for (from, rows) in parts {
            if from.dictionary().is_some_and(|other| other.id() == dictionary.id()) {
                kernels::blend(from.codes(), &rows, codes);
                continue;
            }
            if from.form() != Form::Bytes || !from.is_constant() {
                return Ok(false);
            }
            let label = from.bytes(0);
            if !self.codes.contains_key(label) {
                // A column that is constant for a batch could add a label in each.
                if self.codes.len() >= BATCH_ROWS {
                    self.codes.clear();
                }
                self.codes.insert(label.to_vec(), dictionary.find(label)?);
            }
            let Some(code) = self.codes[label] else { return Ok(false) };
            kernels::blend(&[code; BATCH_ROWS], &rows, codes);
        }
        Ok(true)
    }
}
