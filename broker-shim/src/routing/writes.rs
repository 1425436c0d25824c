//! A session's writes that the store has not yet confirmed, oldest first.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use stowlog::{Completion, Lease, Sent, Store};

use super::error::Result;
use super::notifier::{CommitNotifier, Listener};

/// A session with this many unconfirmed writes takes no more requests.
const MAX_WRITES: usize = 4096;
/// What an idle session may keep of its list's capacity.
const IDLE_WRITES: usize = 64;

type Task = Pin<Box<dyn Future<Output = stowlog::Result<()>> + Send>>;

#[derive(Clone)]
pub enum Outcome {
    Accepted,
    /// With the reason, which a dead letter keeps.
    Rejected(Arc<str>),
}

pub enum Write {
    Send(Completion<Sent>),
    Commit(Completion<Vec<Sent>>),
    Change(Completion<()>),
    Task(Task),
    /// It starts once the earlier writes have finished, and the session takes no request until it has.
    Blocking(Pin<Box<dyn Future<Output = Result<()>> + Send>>),
}

impl Write {
    fn poll(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let polled = match self {
            Write::Send(completion) => Pin::new(completion).poll(context).map_ok(drop),
            Write::Commit(completion) => Pin::new(completion).poll(context).map_ok(drop),
            Write::Change(completion) => Pin::new(completion).poll(context).map(|result| match result {
                // The message went with its subscription, so there is nothing to acknowledge.
                Err(stowlog::Error::Deleted) => Ok(()),
                result => result,
            }),
            Write::Task(task) => task.as_mut().poll(context),
            Write::Blocking(work) => return work.as_mut().poll(context),
        };
        polled.map_err(Into::into)
    }

    fn is_done(&self) -> bool {
        match self {
            Write::Send(completion) => completion.is_done(),
            Write::Commit(completion) => completion.is_done(),
            Write::Change(completion) => completion.is_done(),
            Write::Task(_) | Write::Blocking(_) => false,
        }
    }
}

/// Lets a write go on with nobody waiting. Polling it first means that dropping it never blocks.
pub fn detach<T>(mut completion: Completion<T>) {
    if let Poll::Ready(Err(error)) = Pin::new(&mut completion).poll(&mut Context::from_waker(Waker::noop())) {
        tracing::debug!(%error, "the store refused a background write");
    }
}

pub struct Writes {
    waiting: VecDeque<Write>,
    finished: u64,
    listener: Listener,
    store_has_room: Option<Task>,
    /// How many writes had begun when the store was last found to have room.
    admitted: u64,
    /// No request is taken until this many writes have finished.
    blocked_until: u64,
}

impl Writes {
    pub fn new(notifier: &Arc<CommitNotifier>) -> Self {
        let listener = Listener::new(notifier);
        Self {
            waiting: VecDeque::new(),
            finished: 0,
            listener,
            store_has_room: None,
            admitted: 0,
            blocked_until: 0,
        }
    }

    /// How many writes have begun. A request is confirmed when `finished` reaches the count just after it.
    pub fn started(&self) -> u64 {
        self.finished + self.waiting.len() as u64
    }

    pub fn finished(&self) -> u64 {
        self.finished
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WRITES
    }

    /// Reports a refused write at once, so that no later request overtakes it.
    pub fn push(&mut self, mut write: Write) -> Result<()> {
        if write.is_done()
            && let Poll::Ready(result) = write.poll(&mut Context::from_waker(Waker::noop()))
        {
            return result;
        }
        self.waiting.push_back(write);
        Ok(())
    }

    /// Has `work` run on a thread that may block.
    pub fn push_blocking(&mut self, work: impl FnOnce() -> Result<()> + Send + 'static) {
        let outcome =
            async { tokio::task::spawn_blocking(work).await.unwrap_or(Err(stowlog::Error::Closed.into())) };
        self.waiting.push_back(Write::Blocking(Box::pin(outcome)));
        self.blocked_until = self.started();
    }

    pub fn is_blocked(&self) -> bool {
        self.finished < self.blocked_until
    }

    pub fn settle(&mut self, lease: Lease, outcome: Outcome) -> Result<()> {
        self.push(Write::Change(match outcome {
            Outcome::Accepted => lease.ack(),
            Outcome::Rejected(reason) => lease.reject(&reason),
        }))
    }

    /// Ready once all writes have finished, or when the oldest fails. That one does not count as finished.
    pub fn poll(&mut self, context: &mut Context) -> Poll<Result<()>> {
        while let Some(oldest) = self.waiting.front_mut() {
            let waker =
                if oldest.is_done() { context.waker() } else { self.listener.instead_of(context.waker()) };
            let result = ready!(oldest.poll(&mut Context::from_waker(waker)));
            self.waiting.pop_front();
            result.inspect_err(|_| self.abandon())?;
            self.finished += 1;
        }
        self.waiting.shrink_to(IDLE_WRITES);
        Poll::Ready(Ok(()))
    }

    /// If a single send or commit is waiting, blocks while this thread writes it, which saves two
    /// hops between threads.
    pub fn finish_lone_write(&mut self) -> Result<()> {
        if self.waiting.len() == 1 && matches!(self.waiting[0], Write::Send(_) | Write::Commit(_)) {
            match self.waiting.pop_front() {
                Some(Write::Send(completion)) => drop(completion.wait()?),
                Some(Write::Commit(completion)) => drop(completion.wait()?),
                _ => {}
            }
            self.finished += 1;
        }
        Ok(())
    }

    /// Ready when more requests may be taken. After a pending result, `poll` must be called too.
    pub fn poll_room(&mut self, store: &Store, in_transaction: bool, context: &mut Context) -> Poll<()> {
        if self.is_full() || self.is_blocked() {
            return Poll::Pending;
        }
        // Only a session with writes in flight waits for the store, so that a busy one does not slow the others.
        if in_transaction || self.finished.max(self.admitted) < self.started() {
            // If the store has stopped, the next write says so.
            let _ = ready!(
                Pin::new(self.store_has_room.get_or_insert_with(|| Box::pin(store.ready()))).poll(context)
            );
        }
        (self.store_has_room, self.admitted) = (None, self.started());
        Poll::Ready(())
    }

    fn abandon(&mut self) {
        for mut write in self.waiting.drain(..).filter(|write| !matches!(write, Write::Blocking(_))) {
            let _ = write.poll(&mut Context::from_waker(Waker::noop()));
        }
    }
}

impl Drop for Writes {
    fn drop(&mut self) {
        self.abandon();
    }
}
