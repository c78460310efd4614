//! Reads the parts of files in order, with the crew decoding ahead.

use std::collections::VecDeque;

use pgcolumnar_files::{Batch, Part, Result};

use super::{OrReport, check_interrupts};
use crate::crew::Jobs;

/// A job leaves the rest of its part to the backend once it has decoded this much.
const JOB_BYTES: usize = 32 << 20;

/// Batches, and their part unless it has no more.
type Decoded = (VecDeque<Batch>, Option<Box<dyn Part>>);

pub struct Batches<P> {
    parts: std::iter::Fuse<P>,
    /// `None` if the backend decodes by itself.
    jobs: Option<Jobs<Result<Decoded>>>,
    current: Decoded,
}

impl<P: Iterator<Item = Result<Box<dyn Part>>>> Batches<P> {
    /// For reading all of the parts at once.
    pub fn parallel(parts: P) -> Self {
        Self { jobs: Some(Jobs::new()), ..Self::serial(parts) }
    }

    /// For a reader that may pause, and so must hold no threads.
    pub fn serial(parts: P) -> Self {
        Self { parts: parts.fuse(), jobs: None, current: Decoded::default() }
    }
}

impl<P: Iterator<Item = Result<Box<dyn Part>>>> Iterator for Batches<P> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        loop {
            check_interrupts();
            let (ready, rest) = &mut self.current;
            if let Some(batch) = ready.pop_front().or_else(|| rest.as_mut()?.next_batch().or_report()) {
                return Some(batch);
            }
            *rest = None;
            let Some(jobs) = &mut self.jobs else {
                *rest = Some(self.parts.next()?.or_report());
                continue;
            };
            while !jobs.is_full()
                && let Some(part) = self.parts.next()
            {
                let part = part.or_report();
                jobs.push(move || decode(part));
            }
            self.current = jobs.pop()?.or_report();
        }
    }
}

fn decode(mut part: Box<dyn Part>) -> Result<Decoded> {
    let (mut batches, mut size) = (VecDeque::new(), 0);
    while size < JOB_BYTES {
        let Some(batch) = part.next_batch()? else { return Ok((batches, None)) };
        size +=
            batch.row_count + batch.columns.iter().map(|column| column.values().size_bytes()).sum::<usize>();
        batches.push_back(batch);
    }
    Ok((batches, Some(part)))
}
