//! The running form of a plan.
//!
//! An operator is used in one of two ways. Below an aggregation or a top-N, which need every row, it is
//! *drained*: all threads push its rows, in any order, into a [`Sink`]. Elsewhere it is *pulled*, a batch at a
//! time and in order, and raises no error for a row that was not asked for.

mod build;
mod ranked_rows;
mod sequence;
mod top_n;
mod transform;

pub(crate) use build::{build, with_columns_of};

use crate::batch::Batch;
use crate::error::Result;
use crate::expr::{self, Expr};
use crate::host::{Host, Resources};
use crate::join::JoinFilter;
use crate::plan::Options;
use crate::scheduler::LocalHost;
use crate::statistics::Statistics;
use crate::vector::{Scalar, Vector};

/// What a query keeps between calls, beside its operators.
pub(crate) struct QueryState {
    pub options: Options,
    pub statistics: Statistics,
    pub resources: Option<Resources>,
    /// Volatile functions must see rows in order.
    pub is_serial: bool,
    /// The memory that the tables of joins hold just now.
    pub join_bytes: usize,
}

pub(crate) struct Context<'a> {
    pub host: &'a mut dyn Host,
    pub state: &'a mut QueryState,
}

impl Context<'_> {
    pub fn resources(&mut self) -> Resources {
        let resources = *self.state.resources.get_or_insert_with(|| self.host.acquire_resources());
        Resources { helper_count: if self.state.is_serial { 0 } else { resources.helper_count }, ..resources }
    }

    /// The resources, with at least this much memory if the host can spare it.
    pub fn resources_for(&mut self, needed_bytes: usize) -> Resources {
        if self.resources().memory_bytes < needed_bytes
            && let Some(granted_bytes) = self.host.grow_memory(needed_bytes)
            && let Some(resources) = &mut self.state.resources
        {
            resources.memory_bytes = granted_bytes;
        }
        self.resources()
    }
}

pub(crate) trait Operator {
    fn pull(&mut self, context: &mut Context<'_>) -> Result<Option<Batch>>;

    fn drain(&mut self, context: &mut Context<'_>, sink: &dyn Sink) -> Result<()> {
        let mut consumer = sink.consumer()?;
        while let Some(batch) = self.pull(context)? {
            consumer.push(&batch.columns, batch.row_count, &LocalHost::new(context, Some(sink)))?;
            sink.maintain(context);
        }
        consumer.finish()
    }

    /// Tells the operator, before it has started, which of its rows a join has a use for.
    fn restrict(&mut self, _filter: &JoinFilter) {}
}

pub(crate) trait Sink: Sync {
    /// One thread's share of the sink.
    fn consumer(&self) -> Result<Box<dyn Consumer + '_>>;

    /// Called on the calling thread between tasks, for whatever needs the host.
    fn maintain(&self, _context: &mut Context<'_>) {}

    /// A condition that cannot fail and that every further row of use meets. It only ever gets stricter.
    fn threshold(&self) -> Option<Expr> {
        None
    }

    /// The column whose least values, or greatest if the flag is set, the sink would like to see first.
    fn preferred_order(&self) -> Option<(usize, bool)> {
        None
    }

    /// What [`Consumer::absorb`] must know of which columns, if the sink can do without the rows themselves.
    fn summary_needs(&self) -> Option<Vec<(usize, Need)>> {
        None
    }
}

pub(crate) trait Consumer {
    fn push(&mut self, columns: &[Vector], row_count: usize, host: &dyn expr::Host) -> Result<()>;

    fn absorb(&mut self, _summary: &Summary) -> Result<()> {
        unreachable!("the sink named no summary needs")
    }

    fn finish(&mut self) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    NullCount,
    Sum,
    Bounds,
}

/// Stands for a number of rows.
pub(crate) struct Summary {
    pub row_count: usize,
    /// One for each of the sink's needs.
    pub facts: Vec<Fact>,
}

pub(crate) enum Fact {
    NullCount(usize),
    Sum {
        digits: i128,
        scale: u16,
    },
    /// The least and the greatest value, both NULL if there is none.
    Bounds([Scalar; 2]),
}
