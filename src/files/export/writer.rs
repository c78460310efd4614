//! Has the crew encode row groups, a job for each column, and writes them in order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use pgcolumnar_files::export::{Encoded, Group, Layout, Output};
use pgrx::pg_sys;

use crate::crew::Jobs;
use crate::files::{OrReport, check_interrupts};

/// Columns differ so much in their work that the threads need many to choose from.
const LEAST_JOBS_AHEAD: usize = 64;

pub struct Writer {
    layout: Arc<Layout>,
    output: Output,
    jobs: Jobs<pgcolumnar_files::Result<Encoded>>,
    /// Those that have jobs, and the finished columns of the first.
    groups: VecDeque<Arc<Group>>,
    columns: Vec<Encoded>,
    row_count: usize,
}

thread_local! {
    /// The unfinished files of the exports so far that may still be running.
    static STAGED: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// FATAL does not unwind, so no `Output` is dropped.
extern "C-unwind" fn remove_staged(_code: c_int, _argument: pg_sys::Datum) {
    STAGED.take().iter().for_each(|path| Output::remove(path));
}

impl Writer {
    pub fn new(path: &Path, layout: Layout, is_folder: bool) -> Self {
        static WATCH_EXIT: Once = Once::new();
        // SAFETY: the callback takes no argument, and the library is never unloaded.
        WATCH_EXIT.call_once(|| unsafe { pg_sys::on_proc_exit(Some(remove_staged), pg_sys::Datum::null()) });
        let layout = Arc::new(layout);
        let output = Output::create(path, layout.clone(), is_folder).or_report();
        STAGED.with_borrow_mut(|staged| {
            staged.retain(|path| path.exists());
            staged.push(output.staging_path().to_owned());
        });
        Self { layout, output, jobs: Jobs::new(), groups: VecDeque::new(), columns: Vec::new(), row_count: 0 }
    }

    pub fn add(&mut self, groups: Vec<Group>) {
        for group in groups.into_iter().map(Arc::new) {
            self.groups.push_back(group.clone());
            for column in 0..self.layout.column_count() {
                while self.jobs.is_full() && (self.jobs.len() >= LEAST_JOBS_AHEAD || self.groups.len() > 2) {
                    self.collect();
                }
                let (layout, group) = (self.layout.clone(), group.clone());
                self.jobs.push(move || layout.encode(column, &group));
            }
        }
    }

    /// Waits for the oldest job. False if there is none.
    fn collect(&mut self) -> bool {
        check_interrupts();
        let Some(column) = self.jobs.pop() else { return false };
        self.columns.push(column.or_report());
        if let Some(group) = self.groups.pop_front_if(|_| self.columns.len() == self.layout.column_count()) {
            self.output.write(&group, std::mem::take(&mut self.columns)).or_report();
            self.row_count += group.row_count;
        }
        true
    }

    pub fn finish(mut self) -> i64 {
        while self.collect() {}
        self.output.commit().or_report();
        self.row_count as i64
    }
}
