use std::ops::Deref;
use std::sync::Arc;

use crate::deliver::Taken;
use crate::engine::Core;
use crate::format::message::StoredMessage;
use crate::format::op::Span;
use crate::state::Viewer;
use crate::types::id::AckStateId;
use crate::write::Rejection;
use crate::{Completion, Message, MessageId, Result};

/// A message that a consumer has received, and that no other gets meanwhile. It reads as a [`Message`].
///
/// Dropping it unacknowledged gives the message back, to be delivered again in its old place.
#[derive(Debug)]
#[must_use = "a message that is not acknowledged is delivered again"]
pub struct Delivery {
    message: Message,
    lease: Lease,
    redelivered: bool,
    failures: u32,
}

/// A [`Delivery`] without its message: the right to acknowledge or reject it. It does not keep the store open.
#[must_use = "a message that is not acknowledged is delivered again"]
pub struct Lease {
    pub(crate) core: Arc<Core>,
    cursor: u64,
    id: MessageId,
    size: u32,
    /// Whether dropping it gives the message back.
    active: bool,
}

impl Delivery {
    /// One of the messages of `taken`, whose lease it takes over.
    #[inline]
    pub(crate) fn new(core: &Arc<Core>, cursor: u64, taken: &Taken, stored: StoredMessage<'_>) -> Self {
        let lease = Lease::new(core.clone(), cursor, stored.id(), stored.size());
        Self {
            message: stored.decode().0.arrived(),
            lease,
            redelivered: taken.redelivered,
            failures: taken.failures,
        }
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.lease.id
    }

    /// Whether a consumer may have had this message before. It is never false if one did. After a crash
    /// it is also true of some messages just beyond the last that was delivered.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// How often the message has been [rejected](Self::reject).
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Removes the message for good.
    pub fn ack(self) -> Completion<()> {
        self.lease.ack()
    }

    /// Gives the message back, and counts a failure. It then waits for its destination's back-off, or at
    /// the [limit](crate::Policy::max_failures) moves to the dead-letter queue with `reason`.
    pub fn reject(self, reason: &str) -> Completion<()> {
        self.lease.reject_with(reason, Some(self.message))
    }

    /// Parts the message from the lease, so that a body can be dropped before it is acknowledged.
    pub fn into_parts(self) -> (Message, Lease) {
        (self.message, self.lease)
    }
}

impl Lease {
    #[inline]
    pub(crate) fn new(core: Arc<Core>, cursor: u64, id: MessageId, size: u32) -> Self {
        Self { core, cursor, id, size, active: true }
    }

    #[inline]
    pub(crate) fn at(&self) -> AckStateId {
        AckStateId { lane: self.id.lane, cursor: self.cursor }
    }

    pub(crate) fn size(&self) -> u32 {
        self.size
    }

    /// Notes that someone else will acknowledge the message or give it back, and returns what names it.
    #[inline]
    pub(crate) fn settle(&mut self) -> (AckStateId, Span) {
        self.active = false;
        (self.at(), Span::one(self.id.sequence, self.size))
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Removes the message for good, even if a prepared transaction has acknowledged it by its id. If it has been
    /// removed meanwhile, as by a purge, that succeeds too.
    #[inline]
    pub fn ack(mut self) -> Completion<()> {
        let (at, _) = self.settle();
        self.core.acknowledge_lease(at, self.id.sequence, self.size)
    }

    /// As [`Delivery::reject`]. To dead-letter a message that has skipped the journal, it blocks to read it back.
    pub fn reject(self, reason: &str) -> Completion<()> {
        match self.read_if_last_failure() {
            Ok(message) => self.reject_with(reason, message),
            Err(error) => Completion::refused(error),
        }
    }

    fn reject_with(mut self, reason: &str, message: Option<Message>) -> Completion<()> {
        let (at, span) = self.settle();
        let message = message.filter(|_| at.lane.is_volatile());
        self.core.reject_leased(vec![Rejection { at, sequence: span.first, message }], reason)
    }

    /// The message, if a rejection now would have to copy it to the dead-letter queue.
    fn read_if_last_failure(&self) -> Result<Option<Message>> {
        let is_last = self.id.lane.is_volatile()
            && self.core.inspect(|inner| {
                let Some((_, acks)) = inner.state.ack_state(self.at()) else { return Ok(false) };
                let failures = acks.failures(inner.state.table(), self.id.sequence)?.saturating_add(1);
                Ok(inner.state.destination(self.id.lane.destination())?.policy().is_last_failure(failures))
            })?;
        if is_last { self.core.read_message(self.at().cursor(), Viewer::Browser, self.id) } else { Ok(None) }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if self.active {
            self.core.give_back([(self.at(), self.id.sequence..self.id.sequence + 1)]);
        }
    }
}

impl Deref for Delivery {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl From<Delivery> for Lease {
    fn from(delivery: Delivery) -> Self {
        delivery.lease
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lease").field(&self.id).finish()
    }
}
