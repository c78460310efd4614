//! The host as each thread of a pipeline sees it.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use super::shared::{INTERRUPT_INTERVAL, Shared};
use crate::batch::{compact, expand, new_vectors};
use crate::expr::{self, HostCall};
use crate::operator::{Context, Sink};
use crate::vector::{Bitmap, EvalError, Vector};

/// A helper's call of the host. It owns copies of the arguments, so either side may give up at any time.
pub struct Call {
    call: HostCall,
    arguments: Vec<Vector>,
    row_count: usize,
    reply: mpsc::Sender<Result<Vector, EvalError>>,
}

impl Call {
    pub fn answer(self, host: &dyn expr::Host) {
        let mut result = Vector::default();
        let arguments: Vec<_> = self.arguments.iter().collect();
        let outcome = host.call(self.call, &arguments, &Bitmap::first(self.row_count), &mut result);
        // The helper is gone only if the pipeline has failed already.
        self.reply.send(outcome.map(|()| result)).ok();
    }
}

/// The host as the calling thread's own consumers see it.
pub(crate) struct LocalHost<'a, 'b> {
    context: RefCell<&'a mut Context<'b>>,
    sink: Option<&'a dyn Sink>,
    /// Called between batches, to serve the helpers.
    attend: &'a dyn Fn(&LocalHost<'_, '_>),
}

impl<'a, 'b> LocalHost<'a, 'b> {
    pub fn new(context: &'a mut Context<'b>, sink: Option<&'a dyn Sink>) -> Self {
        Self { context: RefCell::new(context), sink, attend: &|_| {} }
    }

    pub(super) fn attending(self, attend: &'a dyn Fn(&LocalHost<'_, '_>)) -> Self {
        Self { attend, ..self }
    }

    pub(super) fn maintain(&self) {
        if let Some(sink) = self.sink {
            sink.maintain(&mut self.context.borrow_mut());
        }
    }
}

impl expr::Host for LocalHost<'_, '_> {
    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> Result<(), EvalError> {
        self.context.borrow().host.call(call, args, rows, out)
    }

    fn check_stop(&self) -> Result<(), EvalError> {
        (self.attend)(self);
        self.context.borrow().host.check_stop()
    }

    fn maintain_sink(&self) -> Result<(), EvalError> {
        self.maintain();
        Ok(())
    }
}

/// The host as a helper sees it: each call waits for the calling thread.
pub struct RemoteHost<'a, T> {
    shared: &'a Shared<T>,
    call_count: Cell<usize>,
}

impl<'a, T> RemoteHost<'a, T> {
    pub fn new(shared: &'a Shared<T>) -> Self {
        Self { shared, call_count: Cell::new(0) }
    }

    /// How many calls it has made since it was last asked.
    pub fn take_call_count(&self) -> usize {
        self.call_count.take()
    }
}

impl<T> expr::Host for RemoteHost<'_, T> {
    fn check_stop(&self) -> Result<(), EvalError> {
        if self.shared.has_failed.load(Relaxed) { Err(EvalError::Stopped) } else { Ok(()) }
    }

    fn maintain_sink(&self) -> Result<(), EvalError> {
        let shared = self.shared;
        shared.change(|_| shared.wants_maintenance.store(true, Relaxed));
        let mut state = shared.lock();
        while shared.wants_maintenance.load(Relaxed) && state.error.is_none() {
            state = shared.wait(state);
        }
        self.check_stop()
    }

    fn call(
        &self,
        call: HostCall,
        args: &[&Vector],
        rows: &Bitmap,
        out: &mut Vector,
    ) -> Result<(), EvalError> {
        self.call_count.set(self.call_count.get() + 1);
        let mut arguments = new_vectors(args.len());
        args.iter().zip(&mut arguments).try_for_each(|(from, into)| compact(from, rows, into))?;
        let (reply, answer) = mpsc::channel();
        self.shared
            .change(|state| state.calls.push_back(Call { call, arguments, row_count: rows.count(), reply }));
        loop {
            match answer.recv_timeout(INTERRUPT_INTERVAL) {
                Ok(result) => return expand(&result?, rows, out),
                Err(mpsc::RecvTimeoutError::Timeout) if self.shared.lock().error.is_none() => {}
                Err(_) => return Err(EvalError::Stopped),
            }
        }
    }
}

/// Stops an evaluation that turns out to need the host.
pub struct NoHost;

impl expr::Host for NoHost {
    fn call(&self, _: HostCall, _: &[&Vector], _: &Bitmap, _: &mut Vector) -> Result<(), EvalError> {
        Err(EvalError::Stopped)
    }
}
