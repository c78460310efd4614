//! One execution of a plan.

use crate::batch::Batch;
use crate::error::Result;
use crate::host::Host;
use crate::operator::{self, Context, Operator, QueryState};
use crate::plan::{Options, Plan};
use crate::rewrite::rewrite;
use crate::statistics::Statistics;

pub struct Query {
    root: Box<dyn Operator>,
    state: QueryState,
}

impl Query {
    pub fn new(plan: Plan, options: Options) -> Result<Self> {
        let mut state = QueryState {
            options,
            statistics: Statistics::default(),
            resources: None,
            is_serial: false,
            join_bytes: 0,
        };
        let root = operator::build(rewrite(plan), &mut state);
        Ok(Self { root, state })
    }

    /// The next rows of the result. Helper threads run only during this call. After an error, or if the
    /// host unwinds, the query can only be dropped.
    pub fn next_batch(&mut self, host: &mut dyn Host) -> Result<Option<Batch>> {
        self.root.pull(&mut Context { host, state: &mut self.state })
    }

    pub fn statistics(&self) -> &Statistics {
        &self.state.statistics
    }
}
