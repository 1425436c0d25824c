use std::ops::Deref;
use std::sync::Arc;

use crate::api::cursor::Subscription;
use crate::engine::{Halt, Need, Sequencer};
use crate::state::{OP_BYTES, Op, State};
use crate::types::id::{CursorId, DestinationId};
use crate::types::limits::check_name;
use crate::{Completion, Cursor, Destination, Error, MAX_NOTE_BYTES, Result};

/// A destination whose messages go to every subscription. It keeps one copy of each, until the last
/// subscription has acknowledged it. [`send`](Destination::send) and the rest come from [`Destination`].
///
/// A topic with no subscriptions stores nothing, and one with only temporary ones skips the journal.
#[derive(Clone, Debug)]
pub struct Topic {
    destination: Destination,
}

fn subscribe(
    sequencer: &mut Sequencer<'_>,
    topic: DestinationId,
    name: &str,
    note: &str,
) -> Result<CursorId, Halt> {
    let number = sequencer.state.destination(topic)?.subscriptions.get(name).copied();
    let id = CursorId { destination: topic, number: number.unwrap_or(sequencer.state.counters.last_id + 1) };
    if number.is_none() {
        let bytes = OP_BYTES + name.len() + note.len();
        if name.is_empty() {
            sequencer.open_at_once(bytes)?
        } else {
            sequencer.open(Need::growth(bytes))?
        }
        sequencer.emit(&Op::Subscribe { id, name, note })?;
    }
    Ok(id)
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
        if let Err(error) = check_name(name).and(Error::check_length("the note", note.len(), MAX_NOTE_BYTES))
        {
            return Completion::refused(error);
        }
        let (topic, name, note) = (self.clone(), name.to_owned(), note.to_owned());
        self.store.running.submit(None, move |sequencer| {
            let id = subscribe(sequencer, topic.id, &name, &note)?;
            Ok(topic.durable(sequencer.state, id.number))
        })
    }

    /// Creates a subscription that ends when its last cursor and consumer are dropped, or the store closes.
    /// Its backlog pages to the disk like any other.
    pub fn subscribe_temporary(&self) -> Result<Cursor> {
        let (id, _) = self.store.running.run_now(|sequencer| subscribe(sequencer, self.id, "", ""))?;
        let subscription =
            Subscription { name: "".into(), note: "".into(), ends: Some((self.store.clone(), id)) };
        Ok(Cursor::new(self.destination.clone(), id, Some(Arc::new(subscription))))
    }

    /// The durable subscription with this name, if there is one.
    pub fn subscription(&self, name: &str) -> Option<Cursor> {
        let state = &self.store.running.lock().state;
        Some(self.durable(state, *state.destination(self.id).ok()?.subscriptions.get(name)?))
    }

    /// All the durable subscriptions, by name.
    pub fn subscriptions(&self) -> Vec<Cursor> {
        let state = &self.store.running.lock().state;
        let numbers = state.destination(self.id).into_iter().flat_map(|topic| topic.subscriptions.values());
        numbers.map(|number| self.durable(state, *number)).collect()
    }

    /// How many subscriptions there are, durable and temporary.
    pub fn subscriber_count(&self) -> usize {
        self.store
            .running
            .lock()
            .state
            .destination(self.id)
            .map_or(0, |topic| topic.cursors.len() - usize::from(topic.has_retainer()))
    }

    fn durable(&self, state: &State, number: u64) -> Cursor {
        let cursor = &state.destinations[&self.id].cursors[&number];
        let subscription = Subscription { name: cursor.name.clone(), note: cursor.note.clone(), ends: None };
        Cursor::new(
            self.destination.clone(),
            CursorId { destination: self.id, number },
            Some(Arc::new(subscription)),
        )
    }
}

impl Deref for Topic {
    type Target = Destination;

    fn deref(&self) -> &Destination {
        &self.destination
    }
}
