//! Values of any [`Shape`], column-wise.

use std::ops::Range;

use pgcolumnar_format::{ColumnBuffer, Value, memory};

use crate::error::{Error, Result};
use crate::types::Shape;

/// The most elements of lists in one batch of rows. A few bytes of a file can claim billions.
pub const MOST_ELEMENTS: usize = 1 << 26;

/// A struct's fields have a row for each of its rows, also for those that are NULL.
#[derive(Debug)]
pub enum Array<L = ColumnBuffer> {
    Scalar(L),
    /// Also a map. A row's elements end at its entry of `ends`.
    List {
        is_null: Vec<bool>,
        ends: Vec<u32>,
        elements: Box<Array<L>>,
    },
    Struct {
        is_null: Vec<bool>,
        fields: Vec<Array<L>>,
    },
}

impl<L> Array<L> {
    pub fn new<T: Copy>(shape: &Shape<T>, new_leaf: &mut dyn FnMut(T) -> L) -> Self {
        match shape {
            Shape::Scalar(scalar) => Self::Scalar(new_leaf(*scalar)),
            Shape::List(element) | Shape::Map(element) => Self::List {
                is_null: Vec::new(),
                ends: Vec::new(),
                elements: Box::new(Self::new(element, new_leaf)),
            },
            Shape::Struct(fields) => Self::Struct {
                is_null: Vec::new(),
                fields: fields.iter().map(|(_, field)| Self::new(field, new_leaf)).collect(),
            },
        }
    }

    pub fn leaves(&self) -> Vec<&L> {
        match self {
            Self::Scalar(leaf) => vec![leaf],
            Self::List { elements, .. } => elements.leaves(),
            Self::Struct { fields, .. } => fields.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// Adds a row to a list or a struct, whose `count` elements or whose fields the caller adds.
    pub fn push_nested(&mut self, is_row_null: bool, count: usize) -> Result<()> {
        let (Self::List { is_null, .. } | Self::Struct { is_null, .. }) = self else {
            unreachable!("the array is nested")
        };
        memory::push(is_null, is_row_null)?;
        if let Self::List { ends, .. } = self {
            let end = count.saturating_add(ends.last().map_or(0, |&end| end as usize));
            if end > MOST_ELEMENTS {
                return Err(Error::too_large("a batch of lists"));
            }
            memory::push(ends, end as u32)?;
        }
        Ok(())
    }
}

impl Array {
    pub fn row_count(&self) -> usize {
        match self {
            Self::Scalar(values) => values.len(),
            Self::List { is_null, .. } | Self::Struct { is_null, .. } => is_null.len(),
        }
    }

    pub fn is_null(&self, row: usize) -> bool {
        match self {
            Self::Scalar(values) => values.is_null(row),
            Self::List { is_null, .. } | Self::Struct { is_null, .. } => is_null[row],
        }
    }

    pub fn push_null(&mut self) -> Result<()> {
        match self {
            Self::Scalar(values) => return Ok(values.push(Value::Null)?),
            Self::Struct { fields, .. } => fields.iter_mut().try_for_each(Self::push_null)?,
            Self::List { .. } => {}
        }
        self.push_nested(true, 0)
    }
}

pub fn elements_of(ends: &[u32], row: usize) -> Range<usize> {
    row.checked_sub(1).map_or(0, |previous| ends[previous] as usize)..ends[row] as usize
}
