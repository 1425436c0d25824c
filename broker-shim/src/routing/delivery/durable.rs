//! Durable subscriptions, which the store keeps under the name `CLIENT-ID:NAME`.

use std::sync::Arc;

use stowlog::Cursor;

use super::inbox::{Notice, Subscriber};
use super::note::Note;
use super::owner::Owner;
use crate::routing::error::{RequestError, Result, check_limit};
use crate::routing::naming::Handle;
use crate::routing::writes::{Write, Writes};
use crate::selector::Selector;
use crate::users::Right;
use crate::{Address, Kind};

const MAX_SUBSCRIBERS_PER_TOPIC: usize = 10_000;

#[derive(Clone, Copy)]
pub enum DurableName<'a> {
    /// A name among those of the session's client id.
    Own(&'a str),
    /// A name as the store has it. Tools use this to read a subscription without redefining it.
    Stored(&'a str),
}

impl<'a> DurableName<'a> {
    pub fn text(self) -> &'a str {
        let (DurableName::Own(name) | DurableName::Stored(name)) = self;
        name
    }
}

fn topic_of(cursor: &Cursor) -> Address {
    Address::new(Kind::Topic, cursor.destination().name())
}

pub struct Durable {
    owner: Owner,
    name: String,
    may_redefine: bool,
}

impl Durable {
    pub fn new(owner: Owner, name: DurableName) -> Result<Self> {
        let DurableName::Own(name) = name else {
            return Ok(Self { owner, name: name.text().into(), may_redefine: false });
        };
        let no_id = RequestError::Invalid("a durable subscription needs a client-id");
        let client_id = owner.client.client_id.as_ref().ok_or(no_id)?;
        // Escaping keeps one client from spelling another's name.
        let name = format!("{}:{name}", client_id.replace('%', "%25").replace(':', "%3A"));
        Ok(Self { owner, name, may_redefine: true })
    }

    fn cursor_on(&self, topic: &Address) -> Option<Cursor> {
        self.owner.hub.store.find_topic(&topic.name)?.subscription(&self.name)
    }

    /// The selector that it was made with, unless the client may redefine it.
    pub fn fixed_selector(&self, topics: &[Address]) -> Option<String> {
        let cursor = topics.iter().filter(|_| !self.may_redefine).find_map(|topic| self.cursor_on(topic))?;
        Some(Note::parse(cursor.note()).and_then(|note| note.selector).unwrap_or_default().into())
    }

    /// Resumes the subscription. As in JMS, it starts afresh if its topics or its selector have changed.
    /// The subscriber is told of each topic's cursor once the store has confirmed it.
    pub fn resume(
        &self,
        subscriber: &Arc<Subscriber>,
        topics: &[Address],
        writes: &mut Writes,
    ) -> Result<()> {
        let mut labels: Vec<_> = topics.iter().map(Address::to_string).collect();
        labels.sort();
        let selector = subscriber.selector.as_ref().map(Selector::text);
        let note = Note { topics: &labels.join(","), selector }.to_string();
        // One made through the library has no note.
        let is_unchanged = |cursor: Cursor| cursor.note() == note || cursor.note().is_empty();
        let is_new = !topics.iter().any(|topic| self.cursor_on(topic).is_some_and(is_unchanged));
        if is_new && self.may_redefine {
            self.remove(writes)?;
        }
        for address in topics {
            let (target, subscriber, hub) =
                (self.owner.hub.open(address)?, subscriber.clone(), self.owner.hub.clone());
            let Handle::Topic(topic) = &target.handle else {
                return Err(RequestError::Invalid("only a topic can have a durable subscription"));
            };
            if is_new {
                check_limit(topic.subscriber_count(), MAX_SUBSCRIBERS_PER_TOPIC, "subscribers to a topic")?;
            }
            let cursor = topic.subscribe_with(&self.name, &note);
            let pruners = self.owner.pruners.clone();
            writes.push(Write::Task(Box::pin(async move {
                let cursor = cursor.await.inspect_err(|_| hub.registry.sweep_later(&target.address))?;
                // The client may have left by now, and then no feed will ever close.
                pruners.start(&target, &cursor);
                subscriber.notify(Notice::Attach(target, Some(cursor)));
                Ok(())
            })))?;
        }
        Ok(())
    }

    /// Deletes the subscription with its backlog, and says whether there was one.
    pub fn remove(&self, writes: &mut Writes) -> Result<bool> {
        let cursors = self.owner.hub.store.subscriptions_named(&self.name);
        if let Some(address) =
            cursors.iter().map(topic_of).find(|topic| !self.owner.identity.may(Right::Receive, topic))
        {
            return Err(RequestError::Forbidden { action: "remove a subscription to", address });
        }
        for cursor in &cursors {
            let (removed, address, hub) = (cursor.unsubscribe(), topic_of(cursor), self.owner.hub.clone());
            writes.push(Write::Task(Box::pin(async move {
                Ok(removed.await.map(|()| hub.registry.sweep_later(&address))?)
            })))?;
        }
        Ok(!cursors.is_empty())
    }
}
