use std::ops::Deref;
use std::sync::Arc;

use super::cursor::Subscription;
use crate::state::{Selection, State};
use crate::types::id::CursorId;
use crate::types::limits::check_name;
use crate::{Browser, Completion, Cursor, CursorStats, Destination, Error, MAX_NOTE_BYTES, Result};

/// A destination whose messages go to every subscription. It keeps one copy of each, until the last
/// subscription has acknowledged it. [`send`](Destination::send) and the rest come from [`Destination`].
///
/// A topic with no subscriptions stores nothing, and one with only temporary ones skips the journal.
#[derive(Clone, Debug)]
pub struct Topic {
    destination: Destination,
}

impl Topic {
    pub(crate) fn new(destination: Destination) -> Self {
        Self { destination }
    }

    /// Opens or creates a durable subscription. A new one gets what is sent from now on.
    pub fn subscribe(&self, name: &str) -> Completion<Cursor> {
        self.subscribe_with(name, "")
    }

    /// As [`Topic::subscribe`], and keeps `note`, such as a selector, with a new subscription. One that
    /// exists keeps its old note.
    pub fn subscribe_with(&self, name: &str, note: &str) -> Completion<Cursor> {
        self.subscribe_durably(name, note, false)
    }

    /// As [`Topic::subscribe_with`], but a new subscription starts with every message that another has yet to
    /// acknowledge.
    pub fn subscribe_retroactively(&self, name: &str, note: &str) -> Completion<Cursor> {
        self.subscribe_durably(name, note, true)
    }

    fn subscribe_durably(&self, name: &str, note: &str, inherits: bool) -> Completion<Cursor> {
        if let Err(error) = check_name(name).and(Error::check_length("the note", note.len(), MAX_NOTE_BYTES))
        {
            return Completion::refused(error);
        }
        let (topic, name, note) = (self.clone(), name.to_owned(), note.to_owned());
        self.store.core().submit(None, move |sequencer| {
            let id = sequencer.subscribe(topic.id, &name, &note, inherits)?;
            Ok(topic.durable(sequencer.state(), id.number)?)
        })
    }

    /// Creates a subscription that ends when its last cursor and consumer are dropped, or the store closes.
    /// Its backlog pages to the disk like any other.
    pub fn subscribe_temporary(&self) -> Result<Cursor> {
        let (id, _) = self.store.core().run_now(|sequencer| sequencer.subscribe(self.id, "", "", false))?;
        let subscription =
            Subscription { name: "".into(), note: "".into(), ends: Some((self.store.clone(), id)) };
        Ok(Cursor::new(self.destination.clone(), id, Some(Arc::new(subscription))))
    }

    /// The durable subscription with this name, if there is one.
    pub fn subscription(&self, name: &str) -> Option<Cursor> {
        self.store.core().after_removal(|inner| {
            let number = *inner.state.destination(self.id).ok()?.subscriptions.get(name)?;
            self.durable(&inner.state, number).ok().map(|cursor| (cursor.id, cursor))
        })
    }

    /// All the durable subscriptions, by name.
    pub fn subscriptions(&self) -> Vec<Cursor> {
        self.store.core().peek(|inner| {
            let numbers =
                inner.state.destination(self.id).into_iter().flat_map(|topic| topic.subscriptions.values());
            numbers.filter_map(|number| self.durable(&inner.state, *number).ok()).collect()
        })
    }

    /// How many subscriptions there are, durable and temporary.
    pub fn subscriber_count(&self) -> usize {
        let count =
            |topic: &crate::state::Destination| topic.cursors.len() - usize::from(topic.has_retainer());
        self.store.core().peek(|inner| inner.state.destination(self.id).map_or(0, count))
    }

    /// Reads, once each, the messages that any subscription has yet to acknowledge, even if a transaction holds them.
    pub fn browse(&self) -> Browser {
        Browser::new(&self.store, self.id, Selection::Subscribed)
    }

    /// The exact number and bytes of the messages that any subscription has yet to acknowledge. The other
    /// counts are the sums of the subscriptions'. It takes time for each message that has been passed over.
    pub fn stats(&self) -> Result<CursorStats> {
        self.store.core().inspect(|inner| {
            let topic = inner.state.destination(self.id)?;
            let mut stats =
                CursorStats { next_order: inner.state.counters().next_order, ..CursorStats::default() };
            for at in 0..topic.lanes.len() {
                let (messages, bytes) = inner.state.subscribed_backlog(topic, at)?;
                (stats.messages, stats.bytes) = (stats.messages + messages, stats.bytes + bytes);
            }
            for (number, cursor) in topic.readers() {
                let (consumers, in_flight) = inner.dispatch.load(CursorId { destination: self.id, number });
                (stats.consumers, stats.in_flight) =
                    (stats.consumers + consumers, stats.in_flight + in_flight);
                stats.held += cursor.held();
            }
            Ok(stats)
        })
    }

    fn durable(&self, state: &State, number: u64) -> Result<Cursor> {
        let id = CursorId { destination: self.id, number };
        let (_, cursor) = state.cursor(id)?;
        let subscription = Subscription { name: cursor.name.clone(), note: cursor.note.clone(), ends: None };
        Ok(Cursor::new(self.destination.clone(), id, Some(Arc::new(subscription))))
    }
}

impl Deref for Topic {
    type Target = Destination;

    fn deref(&self) -> &Destination {
        &self.destination
    }
}
