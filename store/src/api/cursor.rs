use std::sync::Arc;

use stowlog_journal::Class;

use crate::engine::Reading;
use crate::state::{Op, Viewer};
use crate::types::id::{AckStateId, CursorId};
use crate::{Browser, Completion, Consumer, Destination, Error, Message, MessageId, Result, Store, Stored};

/// A move or a copy commits after this many messages, or when its transaction is half full.
const MESSAGES_PER_STEP: u64 = 4096;

/// A durable position in a destination: a queue's only one, or one subscription to a topic. It knows
/// which messages are still to be acknowledged, and consumers share them out.
#[derive(Clone)]
pub struct Cursor {
    destination: Destination,
    pub(crate) id: CursorId,
    subscription: Option<Arc<Subscription>>,
}

pub(crate) struct Subscription {
    pub name: Arc<str>,
    pub note: Arc<str>,
    /// Set for a temporary subscription, which ends with its last handle.
    pub ends: Option<(Store, CursorId)>,
}

/// The backlog of a cursor. It counts the writes that have been submitted, durable yet or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CursorStats {
    /// The unacknowledged messages, those in flight and those held among them.
    pub messages: u64,
    /// The sum of their [sizes](Message::size).
    pub bytes: u64,
    /// How many of them consumers have.
    pub in_flight: u64,
    /// How many of them large or prepared transactions have acknowledged.
    pub held: u64,
    /// The open consumers.
    pub consumers: usize,
}

fn unsubscribe(store: &Store, id: CursorId) -> Completion<()> {
    store.running.submit(None, move |sequencer| {
        sequencer.state.cursor(id)?;
        sequencer.write(Class::Release, &Op::Unsubscribe { id })
    })
}

impl Cursor {
    pub(crate) fn new(
        destination: Destination,
        id: CursorId,
        subscription: Option<Arc<Subscription>>,
    ) -> Self {
        Self { destination, id, subscription }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.destination.store
    }

    /// The queue or the topic.
    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    /// The name of a durable subscription. It is empty for anything else.
    pub fn name(&self) -> &str {
        self.subscription.as_ref().map_or("", |subscription| &subscription.name)
    }

    /// What was given to [`Topic::subscribe_with`](crate::Topic::subscribe_with).
    pub fn note(&self) -> &str {
        self.subscription.as_ref().map_or("", |subscription| &subscription.note)
    }

    /// A new consumer, which competes with the cursor's others.
    pub fn consumer(&self) -> Consumer {
        Consumer::new(self.clone())
    }

    /// Reads the messages that are here now, without consuming them.
    pub fn browse(&self) -> Browser {
        Browser::new(self.store(), self.id)
    }

    /// The exact depth and bytes, in constant time.
    pub fn stats(&self) -> Result<CursorStats> {
        self.store().running.with(|inner| {
            let (destination, cursor) = inner.state.cursor(self.id)?;
            let (messages, bytes) = destination.backlog(cursor);
            let in_flight = cursor.tracks.iter().map(|track| track.leased.len()).sum();
            let held = cursor.tracks.iter().map(|track| track.held).sum();
            Ok(CursorStats { messages, bytes, in_flight, held, consumers: cursor.consumers.len() })
        })
    }

    /// The message with this id, unless it has been acknowledged or a transaction holds it.
    pub fn get(&self, id: MessageId) -> Result<Option<Stored>> {
        let (core, mut reading) = (&self.store().running, Reading::default());
        core.with(|inner| {
            inner.state.cursor(self.id)?;
            let place = inner.state.find_message(self.id, Viewer::Browser, id)?;
            place.inspect(|place| reading.add_under_lock(core, inner, id.lane, *place));
            Ok(())
        })?;
        Ok(reading.message(core)?.map(|message| Stored::new(id, message)))
    }

    /// Acknowledges a message by its id, whoever has it. It does nothing where [`Cursor::get`] would find nothing.
    pub fn ack(&self, id: MessageId) -> Completion<()> {
        let cursor = self.id;
        self.store().running.submit(None, move |sequencer| {
            sequencer.state.cursor(cursor)?;
            let Some(place) = sequencer.state.find_message(cursor, Viewer::Browser, id)? else {
                return Ok(());
            };
            sequencer.acknowledge(AckStateId::new(cursor, id.lane), id.sequence, place.size)
        })
    }

    /// Acknowledges every message but those that a transaction holds, and returns how many that was.
    /// It writes a few bytes, whatever the depth. Delayed messages go on waiting.
    pub fn purge(&self) -> Completion<u64> {
        let id = self.id;
        self.store().running.submit(None, move |sequencer| {
            let (destination, cursor) = sequencer.state.cursor(id)?;
            let count =
                destination.backlog(cursor).0 - cursor.tracks.iter().map(|track| track.held).sum::<u64>();
            sequencer.write(Class::Release, &Op::Purge { id }).map(|()| count)
        })
    }

    /// Ends a subscription, and frees the messages that only it was keeping.
    pub fn unsubscribe(&self) -> Completion<()> {
        match self.subscription {
            Some(_) => unsubscribe(self.store(), self.id),
            None => Completion::refused(Error::Invalid(
                "a queue's cursor is not a subscription; delete the queue",
            )),
        }
    }

    /// Moves messages to `target`, in order, and returns how many. `choose` is given each message that
    /// is here now and that no consumer has, and returns what to send in its place, or `None` to leave it.
    ///
    /// It blocks, and works in small transactions: after a failure or a crash, each message is in one
    /// place or the other. A damaged message is reported, and stays.
    pub fn move_to(
        &self,
        target: &Destination,
        mut choose: impl FnMut(Stored) -> Option<Message>,
    ) -> Result<u64> {
        self.move_each(self.browse(), |stored| Some((target.clone(), choose(stored)?)))
    }

    /// As [`Cursor::move_to`], for just these messages of the cursor's, and `choose` says where each goes.
    pub fn move_each(
        &self,
        messages: impl Iterator<Item = Result<Stored>>,
        choose: impl FnMut(Stored) -> Option<(Destination, Message)>,
    ) -> Result<u64> {
        self.transfer(messages, true, choose)
    }

    /// As [`Cursor::move_to`], but the messages stay here too.
    pub fn copy_to(
        &self,
        target: &Destination,
        mut choose: impl FnMut(Stored) -> Option<Message>,
    ) -> Result<u64> {
        self.transfer(self.browse(), false, |stored| Some((target.clone(), choose(stored)?)))
    }

    fn transfer(
        &self,
        messages: impl Iterator<Item = Result<Stored>>,
        remove: bool,
        mut choose: impl FnMut(Stored) -> Option<(Destination, Message)>,
    ) -> Result<u64> {
        let (store, mut count) = (self.store(), 0);
        let (mut step, mut bytes, mut previous) = (store.transaction(), 0, None::<Completion<_>>);
        for stored in messages.filter(|stored| !matches!(stored, Err(Error::Damaged(_)))) {
            let (id, chosen) = stored.map(|stored| (stored.id(), choose(stored)))?;
            let Some((target, message)) = chosen else { continue };
            if remove {
                let Some(lease) = self.lease(id)? else { continue };
                step.ack(lease)?;
            }
            bytes += message.size() + crate::api::transaction::ACTION_BYTES * 2;
            step.send(&target, message)?;
            count += 1;
            if count % MESSAGES_PER_STEP == 0 || bytes >= store.running.tuning.transaction_bytes / 2 {
                // The next step is read while this one is written, but not submitted until it has succeeded.
                previous.take().map(Completion::wait).transpose()?;
                (previous, bytes) = (Some(std::mem::replace(&mut step, store.transaction()).commit()), 0);
            }
        }
        previous.map(Completion::wait).transpose()?;
        step.commit().wait().map(|_| count)
    }

    /// Takes a message from the consumers without delivering it.
    fn lease(&self, id: MessageId) -> Result<Option<crate::Lease>> {
        let (core, track) = (&self.store().running.core, AckStateId::new(self.id, id.lane));
        core.with(|inner| {
            let place = inner.state.find_message(self.id, Viewer::Consumer, id)?;
            let taken = place.zip(inner.state.track_mut(track)).map(|(place, found)| {
                found.leased.insert(id.sequence);
                place.size
            });
            Ok(taken.map(|size| crate::Lease::new(core.clone(), self.id.number, id, size)))
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // If this is refused, the next opening ends the subscription.
        drop(self.ends.as_ref().map(|(store, id)| unsubscribe(store, *id)));
    }
}

impl std::fmt::Debug for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cursor").field("destination", &self.destination).field("name", &self.name()).finish()
    }
}
