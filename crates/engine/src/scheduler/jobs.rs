//! Pipelines whose tasks need nothing more from the calling thread once they are made.

use std::sync::Mutex;

use super::{Feeder, Task, Worker, lock, run};
use crate::batch::new_vectors;
use crate::error::Result;
use crate::expr;
use crate::operator::{Consumer, Context, Sink};
use crate::vector::Vector;

/// Does some independent jobs, each given with its weight, on as many threads as they are worth.
pub(crate) fn for_each<J: Send>(
    context: &mut Context<'_>,
    jobs: Vec<(J, usize)>,
    work: &(dyn Fn(J) -> Result<()> + Sync),
) -> Result<()> {
    let (jobs, weights): (Vec<_>, Vec<_>) =
        jobs.into_iter().map(|(job, weight)| (Mutex::new(Some(job)), weight)).unzip();
    run_indexed(context, weights, &|index| lock(&jobs[index]).take().map_or(Ok(()), work))
}

type IndexedWork<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// Tasks cannot borrow, so they only name the jobs.
fn run_indexed(context: &mut Context<'_>, weights: Vec<usize>, work: IndexedWork<'_>) -> Result<()> {
    /// An index and a weight.
    type Job = (usize, usize);

    impl Task for Job {
        fn weight(&self) -> usize {
            self.1
        }
    }

    impl Feeder<Job> for std::iter::Enumerate<std::vec::IntoIter<usize>> {
        fn next(&mut self, _: &mut Context<'_>) -> Result<Option<Job>> {
            Ok(Iterator::next(self))
        }
    }

    struct JobWorker<'a>(IndexedWork<'a>);

    impl Worker<Job> for JobWorker<'_> {
        fn work(&mut self, (index, _): Job, _: &dyn expr::Host) -> Result<Option<Job>> {
            self.0(index).map(|()| None)
        }

        fn finish(&mut self) -> Result<()> {
            Ok(())
        }
    }

    run(context, &mut weights.into_iter().enumerate(), &|| Ok(JobWorker(work)))
}

type NextTask<'a, T> = &'a mut dyn FnMut(&mut Context<'_>) -> Result<Option<T>>;
/// Writes a task's next batch, and returns its row count.
type ReadBatch<'a, T> = &'a (dyn Fn(&mut T, &mut [Vector]) -> Result<Option<usize>> + Sync);

/// Pushes the batches of every task into a sink.
pub(crate) fn drain_tasks<T: Task>(
    context: &mut Context<'_>,
    sink: &dyn Sink,
    column_count: usize,
    next: NextTask<'_, T>,
    read: ReadBatch<'_, T>,
) -> Result<()> {
    let new_worker =
        || Ok(BatchWorker { read, vectors: new_vectors(column_count), consumer: sink.consumer()? });
    run(context, &mut BatchFeeder { next, sink }, &new_worker)
}

struct BatchFeeder<'a, T> {
    next: NextTask<'a, T>,
    sink: &'a dyn Sink,
}

impl<T> Feeder<T> for BatchFeeder<'_, T> {
    fn next(&mut self, context: &mut Context<'_>) -> Result<Option<T>> {
        self.sink.maintain(context);
        (self.next)(context)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self.sink)
    }
}

struct BatchWorker<'a, T> {
    read: ReadBatch<'a, T>,
    vectors: Vec<Vector>,
    consumer: Box<dyn Consumer + 'a>,
}

impl<T> Worker<T> for BatchWorker<'_, T> {
    fn work(&mut self, mut task: T, host: &dyn expr::Host) -> Result<Option<T>> {
        while let Some(row_count) = (self.read)(&mut task, &mut self.vectors)? {
            host.check_stop()?;
            self.consumer.push(&self.vectors, row_count, host)?;
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<()> {
        self.consumer.finish()
    }
}
