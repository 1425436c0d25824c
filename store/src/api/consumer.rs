use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::deliver::receiver::Receiver;
use crate::{Cursor, Delivery, Message, MessageId, Result};

/// What a consumer's filter makes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Deliver it, unless another consumer takes it first.
    Take,
    /// Leave it for other consumers. This one is not offered it again until it has been given back, or
    /// the consumer is [rewound](Consumer::rewind).
    Skip,
    /// Acknowledge it unseen, as a subscriber does with what it has no interest in.
    Discard,
}

/// Receives the messages of a queue or a subscription. Each goes to one consumer at a time.
///
/// A message is taken only by the call that returns it, so an idle consumer keeps nothing from the others.
/// [`Error::Damaged`](crate::Error::Damaged) costs that one message: receive again for the next.
pub struct Consumer {
    cursor: Cursor,
    receiver: Receiver,
}

impl Consumer {
    pub(crate) fn new(cursor: Cursor) -> Self {
        Self { receiver: Receiver::join(&cursor.store().running, cursor.id), cursor }
    }

    /// Has `filter` judge each message, once, however deep it lies. It runs with no lock held.
    #[must_use]
    pub fn with_filter(self, mut filter: impl FnMut(&Message) -> Verdict + Send + 'static) -> Self {
        self.with_id_filter(move |_, message| filter(message))
    }

    /// As [`Consumer::with_filter`], for a filter that also needs the message's id.
    #[must_use]
    pub fn with_id_filter(
        mut self,
        filter: impl FnMut(MessageId, &Message) -> Verdict + Send + 'static,
    ) -> Self {
        self.receiver.filter = Some(Box::new(filter));
        self
    }

    /// Offers the filter again what it has skipped.
    pub fn rewind(&mut self) {
        self.receiver.rewind(&self.cursor.store().running);
    }

    /// Blocks until there is a message.
    pub fn recv(&mut self) -> Result<Delivery> {
        self.block(true, None).map(|delivery| delivery.expect("it waits until there is a message"))
    }

    /// Blocks until there is a message, or for `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        self.block(true, Some(timeout))
    }

    /// The next message, if there is one now. It waits for the disk, but not for a sender.
    pub fn try_recv(&mut self) -> Result<Option<Delivery>> {
        self.block(false, None)
    }

    /// Waits until there is a message, under any runtime. Dropping the future loses nothing.
    pub async fn recv_async(&mut self) -> Result<Delivery> {
        poll_fn(|context| self.poll_recv(context)).await
    }

    /// As [`Consumer::recv_async`], for those who write their own futures.
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Delivery>> {
        self.poll_next(context.waker(), true)
            .map_ok(|delivery| delivery.expect("it waits until there is a message"))
    }

    /// As [`Consumer::try_recv`], without blocking the thread for the disk.
    pub fn poll_try_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Delivery>>> {
        self.poll_next(context.waker(), false)
    }

    fn block(&mut self, wait: bool, timeout: Option<Duration>) -> Result<Option<Delivery>> {
        // A message that is there already needs nothing to sleep on.
        if let Poll::Ready(Some(outcome)) = self.poll_next(Waker::noop(), false).map(Result::transpose) {
            return outcome.map(Some);
        }
        let runtime = self.cursor.store().running.runtime.clone();
        runtime
            .block_on(poll_fn(|context| self.poll_next(context.waker(), wait)), timeout)
            .unwrap_or(Ok(None))
    }

    fn poll_next(&mut self, waker: &Waker, wait: bool) -> Poll<Result<Option<Delivery>>> {
        self.receiver.poll_next(&self.cursor.store().running.core, waker, wait)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.receiver.leave(&self.cursor.store().running);
    }
}

impl std::fmt::Debug for Consumer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Consumer").field(&self.cursor).finish()
    }
}
