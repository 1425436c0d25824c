//! One logged-in client, as any front end sees it.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Context, Poll};

use stowlog::{Lease, MessageId, Transaction};

use super::advisory::{self, Visitor};
use super::cron::{self, Timetable};
use super::durable::{Durable, DurableName};
use super::sender::Sender;
use super::subscription::{Outcome, Request, Subscription};
use super::subscriptions::{Handle, Outgoing, Subscriptions};
use super::transactions::Transactions;
use super::writes::{Write, Writes};
use super::{Hub, Letter, Refusal, SENDER_HEADER, Temporaries};
use crate::users::{Identity, Right};
use crate::{Address, Kind};

const MAX_CLIENT_ID_BYTES: usize = 1024;

pub struct Session {
    hub: Arc<Hub>,
    identity: Identity,
    visitor: Arc<Visitor>,
    sender: Sender,
    subscriptions: Subscriptions,
    temporaries: Temporaries,
    transactions: Transactions,
    pub writes: Writes,
    is_closed: bool,
}

impl Session {
    pub fn open(hub: Arc<Hub>, identity: Identity, client_id: Option<&str>) -> Result<Self, Refusal> {
        Refusal::unless_below(client_id.map_or(0, str::len), MAX_CLIENT_ID_BYTES, "bytes in a client-id")?;
        let visitor = Arc::new(Visitor {
            connection_id: uuid::Uuid::new_v4().to_string(),
            client_id: client_id.map(String::from),
            user: identity.name().map(String::from),
        });
        match hub.visitors.lock().entry(visitor.unique_name().into()) {
            Entry::Occupied(taken) => return Err(Refusal::in_use("client-id", taken.key())),
            Entry::Vacant(free) => free.insert(visitor.clone()),
        };
        advisory::publish_connection(&hub.registry, &visitor, true);
        Ok(Self {
            sender: Sender::new(hub.clone(), visitor.clone(), identity.clone()),
            subscriptions: Subscriptions::new(hub.clone(), visitor.clone(), identity.clone()),
            temporaries: Temporaries::default(),
            transactions: Transactions::default(),
            writes: Writes::new(&hub.relay),
            is_closed: false,
            hub,
            identity,
            visitor,
        })
    }

    pub fn id(&self) -> &str {
        &self.visitor.connection_id
    }

    /// How other clients must name `destination`, if it is one of this client's temporary ones.
    pub fn public_name(&mut self, destination: &str) -> Result<Option<String>, Refusal> {
        Ok(self.temporaries.own(&self.hub, destination)?.map(Address::to_string))
    }

    /// All copies of a message are stored, or none.
    pub fn send(
        &mut self,
        destination: &str,
        mut letter: Letter,
        transaction: Option<&str>,
    ) -> Result<(), Refusal> {
        if self.subscriptions.has_no_local() {
            letter.message = letter.message.with_header(SENDER_HEADER, &self.visitor.connection_id);
        }
        let is_for_later = letter.is_delayed || transaction.is_some();
        let mut copies = self.sender.copies(&mut self.temporaries, destination, letter, is_for_later)?;
        if let Some(name) = transaction {
            return self.transactions.send(name, copies);
        }
        if copies.len() > 1 {
            let mut all = self.hub.store.transaction();
            copies.into_iter().try_for_each(|(place, message)| all.send(place.destination(), message))?;
            return self.writes.push(Write::Commit(all.commit()));
        }
        let Some((place, message)) = copies.pop() else { return Ok(()) };
        self.writes.push(Write::Send(place.destination().send(message)))
    }

    /// Has the message sent at the times of a cron entry, until the job is removed.
    pub fn add_job(
        &mut self,
        destination: &str,
        letter: Letter,
        timetable: Timetable,
        transaction: Option<&str>,
    ) -> Result<(), Refusal> {
        let (addresses, hub) = (self.sender.addresses(&mut self.temporaries, destination)?, self.hub.clone());
        self.transact(transaction, letter.message.size(), |all| {
            cron::add(&hub, all, &addresses, letter, timetable)
        })
    }

    pub fn remove_job(&mut self, id: &str, transaction: Option<&str>) -> Result<(), Refusal> {
        let (hub, identity) = (self.hub.clone(), self.identity.clone());
        self.transact(transaction, id.len(), |all| cron::remove(&hub, all, &identity, id))
    }

    /// Adds to the client's transaction of this name, or else to one that is committed at once.
    fn transact(
        &mut self,
        name: Option<&str>,
        bytes: usize,
        add: impl FnOnce(&mut Transaction) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if let Some(name) = name {
            return self.transactions.extend(name, bytes, add);
        }
        let mut all = self.hub.store.transaction();
        add(&mut all)?;
        self.writes.push(Write::Commit(all.commit()))
    }

    pub fn subscribe(&mut self, request: &Request) -> Result<(), Refusal> {
        let addresses = self.temporaries.parse(&self.hub, request.destination)?;
        addresses.iter().try_for_each(|address| self.check_subscription(request, address))?;
        let key = self.hub.new_key();
        let client_id = self.visitor.client_id.as_deref();
        let durable = request
            .durable
            .map(|name| Durable::new(&self.hub, &self.identity, client_id, name))
            .transpose()?;
        let fixed_selector = durable.as_ref().and_then(|durable| durable.fixed_selector(&addresses));
        let request = &Request { selector: fixed_selector.as_deref().or(request.selector), ..*request };
        let subscription = Subscription::new(key, self.subscriptions.inbox.clone(), request, &addresses)?;
        let subscription = self.subscriptions.insert(subscription)?;
        if let Some(durable) = durable {
            subscription.awaited_feeds = addresses.len();
            return durable.resume(&subscription.seat, &addresses, &mut self.writes);
        }
        let mut places = Vec::new();
        for address in &addresses {
            if address.virtual_source().is_some() {
                // The queue collects messages from now on, so it must outlast a crash before it is confirmed.
                places.push(self.hub.open(address)?);
                self.writes.push(Write::Change(self.hub.store.flush()))?;
            } else if address.kind == Kind::Queue && address.is_pattern() {
                places.extend(self.hub.registry.watch(&subscription.seat, address));
                subscription.is_watching = true;
                if subscription.ends {
                    self.hub.registry.unwatch(&subscription.seat);
                }
            } else {
                places.push(self.hub.open(address)?);
            }
        }
        places.into_iter().try_for_each(|place| self.subscriptions.attach(key, place, None))?;
        self.subscriptions.end_if_dry(key);
        Ok(())
    }

    fn check_subscription(&self, request: &Request, address: &Address) -> Result<(), Refusal> {
        let is_allowed = match address.is_temporary() {
            true => self.temporaries.owns(address),
            false => self.identity.may(Right::Receive, address),
        };
        if !is_allowed {
            return Err(Refusal::Forbidden { action: "receive from", address: address.clone() });
        }
        if request.is_browser && address.kind == Kind::Topic {
            return Err(Refusal::Invalid("only a queue can be browsed"));
        }
        let Some(name) = request.durable.map(DurableName::text) else { return Ok(()) };
        if address.kind == Kind::Queue || address.is_temporary() {
            return Err(Refusal::Invalid("only a permanent topic can have a durable subscription"));
        }
        match self.subscriptions.durable_named(name) {
            Some(_) => Err(Refusal::in_use("durable subscription", name)),
            None => Ok(()),
        }
    }

    /// A durable subscription goes on collecting messages.
    pub fn unsubscribe(&mut self, id: &str) -> Result<(), Refusal> {
        self.subscriptions.remove(id)
    }

    /// Deletes a durable subscription with its backlog.
    pub fn remove_durable(&mut self, name: &str) -> Result<(), Refusal> {
        let active = self.subscriptions.durable_named(name).map(String::from);
        active.iter().try_for_each(|id| self.subscriptions.remove(id))?;
        let durable = Durable::new(
            &self.hub,
            &self.identity,
            self.visitor.client_id.as_deref(),
            DurableName::Own(name),
        )?;
        let existed = durable.remove(&mut self.writes)?;
        if existed { Ok(()) } else { Err(Refusal::unknown("durable subscription", name)) }
    }

    pub fn settle(
        &mut self,
        subscription: Handle,
        id: MessageId,
        outcome: Outcome,
        transaction: Option<&str>,
    ) -> Result<(), Refusal> {
        self.subscriptions.release(subscription, id, |key, held| match transaction {
            Some(name) => self.transactions.settle(name, key, held, outcome),
            None => self.writes.settle(held.lease, outcome),
        })
    }

    /// Acknowledges a message that the front end has written to a client that does not do so itself.
    pub fn settle_written(&mut self, lease: Lease) -> Result<(), Refusal> {
        self.writes.settle(lease, Outcome::Accepted)
    }

    pub fn begin(&mut self, name: &str) -> Result<(), Refusal> {
        self.transactions.begin(&self.hub, name)
    }

    pub fn commit(&mut self, name: &str) -> Result<(), Refusal> {
        self.transactions.commit(name, &mut self.writes)
    }

    pub fn abort(&mut self, name: &str) -> Result<(), Refusal> {
        self.transactions
            .abort(name)?
            .into_iter()
            .for_each(|(key, held)| self.subscriptions.restore(key, held));
        Ok(())
    }

    /// Ready when the session can take more requests.
    pub fn poll_room(&mut self, context: &mut Context) -> Poll<()> {
        self.writes.poll_room(&self.hub.store, !self.transactions.is_empty(), context)
    }

    /// Passes `emit` what is due to the client, up to about `room_bytes`.
    pub fn poll_deliveries(
        &mut self,
        context: &mut Context,
        room_bytes: usize,
        mut emit: impl FnMut(Outgoing, &Temporaries),
    ) -> Result<(), Refusal> {
        if self.subscriptions.is_empty() {
            return Ok(());
        }
        let room_bytes = if self.writes.is_full() { 0 } else { room_bytes };
        self.subscriptions.poll(context, room_bytes, &mut |outgoing| emit(outgoing, &self.temporaries))
    }

    /// Whether more room would bring more deliveries.
    pub fn wants_room(&self) -> bool {
        !self.subscriptions.is_empty() && self.subscriptions.wants_room() && !self.writes.is_full()
    }

    /// Gives up all that the client held. Its writes carry on, and can still be polled.
    pub fn close(&mut self) {
        if std::mem::replace(&mut self.is_closed, true) {
            return;
        }
        for name in self.transactions.names() {
            let _ = self.abort(&name);
        }
        self.subscriptions.clear();
        self.temporaries.delete_all(&self.hub);
        self.sender.close();
        self.hub.visitors.lock().remove(self.visitor.unique_name());
        advisory::publish_connection(&self.hub.registry, &self.visitor, false);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}
