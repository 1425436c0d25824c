use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use stowlog_disk::Event;

use crate::{Callbacks, Error, Result};

/// What a commit needs from its journal. It is a trait so that the write path can sit above commits.
pub(crate) trait Flush: Send + Sync {
    /// Asks the background writer to write what is pending.
    fn wake_writer(&self);
    /// Blocks until the frame is done, writing it on this thread if nobody else is about to.
    fn wait(&self, status: &Arc<Status>);
    fn callbacks(&self) -> &Callbacks;
}

/// The commit status of one frame, which all its batches share.
pub(crate) struct Status {
    journal: Weak<dyn Flush>,
    /// The frame's records can be read back, though they may not be durable yet.
    pub readable: Event,
    pub done: Event,
    failure: OnceLock<Error>,
}

impl Status {
    pub fn new(journal: Weak<dyn Flush>) -> Arc<Self> {
        let (readable, done, failure) = Default::default();
        Arc::new(Self { journal, readable, done, failure })
    }

    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.readable.set();
        self.done.set();
    }

    fn outcome(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

/// Resolves when a batch and all before it are durable (invariant 1). Await it, [`wait`](Self::wait)
/// for it or give it a [callback](Self::on_done). Dropping it does not cancel the write.
#[must_use = "a batch is not known to be durable until its commit resolves"]
pub struct Commit {
    status: Arc<Status>,
    /// The background writer was left asleep, because this caller is expected to wait and do the
    /// write itself. Any other use of the commit must wake it.
    must_wake: bool,
}

impl Commit {
    pub(crate) fn new(status: Arc<Status>, must_wake: bool) -> Self {
        Self { status, must_wake }
    }

    /// Blocks until the outcome is known. A lone writer does the write on its own thread.
    pub fn wait(mut self) -> Result<()> {
        self.must_wake = false;
        if !self.status.done.is_set() {
            self.status.journal.upgrade().ok_or(Error::Closed)?.wait(&self.status);
        }
        self.status.outcome()
    }

    /// Calls `callback` with the outcome, on the journal's callback thread, in the order of these calls.
    pub fn on_done(mut self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.wake_writer();
        match self.status.journal.upgrade() {
            Some(journal) => {
                journal.callbacks().keep_pace();
                journal.callbacks().push(async move { callback(self.await) });
            }
            None => callback(self.wait()),
        }
    }

    /// The outcome, if it is known.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.status.done.is_set().then(|| self.status.outcome())
    }

    /// Ready once the batch's records can be read back, which may be before they are durable.
    pub fn poll_readable(&self, waker: &Waker) -> Poll<Result<()>> {
        self.status.readable.poll(waker).map(|()| self.status.outcome())
    }

    /// Ready once the outcome is known.
    pub fn poll_done(&self, waker: &Waker) -> Poll<Result<()>> {
        self.status.done.poll(waker).map(|()| self.status.outcome())
    }

    /// Whether the batch's records can be read back.
    pub fn is_readable(&self) -> bool {
        self.status.readable.is_set() && self.status.failure.get().is_none()
    }

    /// Whether both batches are in one frame, and so succeed or fail together.
    pub fn is_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.status, &other.status)
    }

    fn wake_writer(&mut self) {
        if std::mem::take(&mut self.must_wake)
            && let Some(journal) = self.status.journal.upgrade()
        {
            journal.wake_writer();
        }
    }
}

impl Clone for Commit {
    fn clone(&self) -> Self {
        Self::new(self.status.clone(), false)
    }
}

impl Future for Commit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.wake_writer();
        self.poll_done(context.waker())
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        self.wake_writer();
    }
}
