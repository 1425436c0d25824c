use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use stowlog_disk::Event;

use crate::journal::Shared;
use crate::{Error, Result};

/// The fate of one frame, which all its batches share.
pub(crate) struct Fate {
    journal: Weak<Shared>,
    /// The frame's records can be read back, though they may not be durable yet.
    readable: Event,
    done: Event,
    failure: OnceLock<Error>,
}

impl Fate {
    pub fn new(journal: Weak<Shared>) -> Arc<Self> {
        Arc::new(Self {
            journal,
            readable: Event::default(),
            done: Event::default(),
            failure: OnceLock::new(),
        })
    }

    pub fn set_readable(&self) {
        self.readable.set();
    }

    pub fn confirm(&self) {
        self.done.set();
    }

    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.readable.set();
        self.done.set();
    }

    pub fn is_done(&self) -> bool {
        self.done.is_set()
    }

    fn outcome(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

/// Resolves when a batch and all before it are durable (invariant 1). Await it, [`wait`](Self::wait)
/// for it or give it a [callback](Self::on_done). Dropping it does not cancel the write.
#[must_use = "a batch is not known to be durable until its commit resolves"]
pub struct Commit {
    fate: Arc<Fate>,
    /// The background writer was left asleep, because this caller is expected to wait and do the
    /// write itself. Any other use of the commit must wake it.
    owes_wake: bool,
}

impl Commit {
    pub(crate) fn new(fate: Arc<Fate>, owes_wake: bool) -> Self {
        Self { fate, owes_wake }
    }

    /// Blocks until the outcome is known. A lone writer does the write on its own thread.
    pub fn wait(mut self) -> Result<()> {
        self.owes_wake = false;
        if !self.fate.is_done() {
            let journal = self.fate.journal.upgrade().ok_or(Error::Closed)?;
            journal.write_if_alone(&self.fate);
            journal.pool.runtime.wait(&self.fate.done);
        }
        self.fate.outcome()
    }

    /// Calls `callback` with the outcome, on the journal's callback thread, in the order of these calls.
    pub fn on_done(mut self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.wake_writer();
        match self.fate.journal.upgrade() {
            Some(journal) => {
                journal.callbacks.keep_pace();
                journal.callbacks.push(async move { callback(self.await) });
            }
            None => callback(self.wait()),
        }
    }

    /// The outcome, if it is known.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.fate.is_done().then(|| self.fate.outcome())
    }

    /// Ready once the batch's records can be read back, which may be before they are durable.
    pub fn poll_readable(&self, waker: &Waker) -> Poll<Result<()>> {
        self.fate.readable.poll(waker).map(|()| self.fate.outcome())
    }

    /// Ready once the outcome is known.
    pub fn poll_done(&self, waker: &Waker) -> Poll<Result<()>> {
        self.fate.done.poll(waker).map(|()| self.fate.outcome())
    }

    /// Whether the batch's records can be read back.
    pub fn is_readable(&self) -> bool {
        self.fate.readable.is_set() && self.fate.failure.get().is_none()
    }

    /// Whether both batches are in one frame, and so share their fate.
    pub fn is_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.fate, &other.fate)
    }

    fn wake_writer(&mut self) {
        if std::mem::take(&mut self.owes_wake)
            && let Some(journal) = self.fate.journal.upgrade()
        {
            journal.wake_writer();
        }
    }
}

impl Clone for Commit {
    fn clone(&self) -> Self {
        Self::new(self.fate.clone(), false)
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
