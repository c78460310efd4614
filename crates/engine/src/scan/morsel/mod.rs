//! One piece of a scan's input as a task: the rows still in the running, and the bytes read for them so far.

mod column;
mod group;

use std::collections::VecDeque;

pub use self::column::{Column, Stored};
pub use self::group::Group;
use super::is_worth_decoding;
use super::packed::Packed;
use super::prune::Verdict;
use super::summary::Correction;
use crate::error::Result;
use crate::expr::Expr;
use crate::host::{Rows, Stripe};
use crate::operator::Summary;
use crate::scheduler::Task;

pub struct Morsel {
    /// Counts the scan's pieces.
    pub serial: usize,
    pub is_stripe: bool,
    row_count: usize,
    group_row_count: usize,
    /// Those that still have selected rows.
    pub groups: Vec<Group>,
    pub columns: Vec<Column>,
    /// Filters on stored values that the feeder has left to a worker, whose chunks have been read.
    pub packed_steps: Vec<(Packed, Step)>,
    /// The conditions that remain to be evaluated on decoded values.
    pub steps: VecDeque<Step>,
    /// Whether all that remains has been read, or only what the first step needs.
    pub is_loaded: bool,
    /// The last one applied.
    pub threshold: Option<Expr>,
    /// What stands for the groups that need not be read.
    pub summaries: Vec<Summary>,
    pub correction: Option<Correction>,
    /// Not yet counted in the scan's statistics.
    pub summarized_row_count: usize,
    /// Set once the rows have gone to the sink.
    pub output_row_count: Option<usize>,
}

pub struct Step {
    pub condition: usize,
    /// For each group of the stripe, or empty if nothing is known.
    pub verdicts: Vec<Verdict>,
}

impl Step {
    pub fn applies_to(&self, group: &Group) -> bool {
        self.verdicts.get(group.index) != Some(&Verdict::Always)
    }
}

impl Morsel {
    pub fn new(
        serial: usize,
        row_count: usize,
        group_row_count: usize,
        columns: Vec<Column>,
        is_stripe: bool,
    ) -> Self {
        let group = |(index, start): (usize, usize)| Group {
            index,
            rows: start..row_count.min(start + group_row_count),
            selection: Vec::new(),
        };
        Self {
            serial,
            is_stripe,
            row_count,
            group_row_count,
            groups: (0..row_count).step_by(group_row_count).enumerate().map(group).collect(),
            columns,
            packed_steps: Vec::new(),
            steps: VecDeque::new(),
            is_loaded: !is_stripe,
            threshold: None,
            summaries: Vec::new(),
            correction: None,
            summarized_row_count: 0,
            output_row_count: None,
        }
    }

    pub fn of_stripe(serial: usize, stripe: &dyn Stripe, column_count: usize) -> Self {
        let columns = std::iter::repeat_with(Column::default).take(column_count).collect();
        Self::new(serial, stripe.row_count(), stripe.group_row_count().max(1), columns, true)
    }

    /// Leaves out the rows whose bits are set.
    pub fn hide(&mut self, hidden: &[u64]) {
        self.groups.iter_mut().for_each(|group| group.hide(hidden));
        self.groups.retain(Group::is_live);
    }

    pub fn of_rows(serial: usize, rows: Rows) -> Self {
        let columns = rows.columns.into_iter().map(Column::Plain).collect();
        Self::new(serial, rows.row_count, rows.row_count.max(1), columns, false)
    }

    pub fn group_count(&self) -> usize {
        self.row_count.div_ceil(self.group_row_count)
    }

    pub fn selected_count(&self) -> usize {
        self.groups.iter().map(Group::selected_count).sum()
    }

    /// Frees what has been read of the other columns.
    pub fn keep_only(&mut self, columns: &[usize]) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            if !matches!(column, Column::Unopened) && !columns.contains(&index) {
                *column = Column::Unopened;
            }
        }
    }

    /// Roughly what its stored and plain columns hold.
    pub fn size_bytes(&self) -> usize {
        let size_bytes = |column: &Column| match column {
            Column::Stored(stored) => stored.size_bytes(),
            Column::Plain(buffer) => buffer.size_bytes(),
            _ => 0,
        };
        self.columns.iter().map(size_bytes).sum()
    }

    pub fn stored(&self, column: usize) -> &Stored {
        let Column::Stored(stored) = &self.columns[column] else { unreachable!("the column has a head") };
        stored
    }

    /// Applies a filter whose chunks have been read.
    pub fn filter_packed(&mut self, packed: &Packed, step: &Step) -> Result<()> {
        let mut groups = std::mem::take(&mut self.groups);
        for group in groups.iter_mut().filter(|group| step.applies_to(group)) {
            group.fill_selection();
            let mut selection = std::mem::take(&mut group.selection);
            packed.filter(self, group, &mut selection)?;
            group.selection = selection;
        }
        groups.retain(Group::is_live);
        self.groups = groups;
        Ok(())
    }

    /// Prepares the columns for a pass over the selected rows.
    pub fn open(&mut self, columns: &[usize]) -> Result<()> {
        let row_count = self.selected_count();
        self.groups.iter_mut().for_each(Group::fill_selection);
        for &column in columns {
            if let Column::Stored(stored) = &mut self.columns[column] {
                stored.open_dictionary(row_count)?;
            }
        }
        Ok(())
    }

    /// Decodes the open dictionaries of which the selected rows will use much.
    pub fn decode_dictionaries(&self, columns: &[usize]) -> Result<()> {
        for &column in columns {
            if let Column::Stored(stored) = &self.columns[column]
                && let Some(dictionary) = &stored.dictionary
                && is_worth_decoding(dictionary.len(), dictionary.row_count())
            {
                dictionary.entries()?;
            }
        }
        Ok(())
    }
}

impl Task for Morsel {
    fn weight(&self) -> usize {
        // Even a few rows of a group cost a part of decoding it.
        let row_count: usize =
            self.groups.iter().map(|group| group.selected_count().max(group.rows.len() / 16)).sum();
        let column_weight = |column: &Column| match column {
            Column::Unopened => 0,
            Column::Stored(stored) if stored.dictionary_bytes.is_some() => row_count * 4,
            Column::Foreign(_) => row_count * 2,
            _ => row_count / 2,
        };
        self.columns.iter().map(column_weight).sum()
    }
}
