//! All of a session's subscriptions, and the loop that moves their messages to the front end.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::Context;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use stowlog::{Error, Lease, Message, MessageId};

use super::advisory::Visitor;
use super::feed::Turn;
use super::inbox::{Dealt, Inbox, Note, wire_bytes};
use super::registry::Place;
use super::subscription::{AckMode, Held, Subscription};
use super::{Hub, Refusal};
use crate::users::{Identity, Right};

/// How long feeds get turns before the session's task lets others run. It is a time, since what a turn
/// costs depends on the selector, and on how many messages that passes over.
const TIME_PER_POLL: Duration = Duration::from_millis(1);
/// The most that a session's ids, destinations and selectors may add up to.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// What an idle session may keep of its lists' capacity.
const IDLE_NOTES: usize = 32;

/// How an acknowledgement names a subscription.
#[derive(Clone, Copy)]
pub enum Handle<'a> {
    Key(u64),
    Id(&'a str),
    Any,
}

/// A message on its way to a client.
pub struct Parcel<'a> {
    pub subscription: &'a str,
    /// What acknowledgements name the subscription by, if they are expected.
    pub ack_key: Option<u64>,
    pub place: &'a Place,
    pub id: MessageId,
    pub message: &'a Message,
    pub redelivered: bool,
    pub starts_group: bool,
}

pub enum Outgoing<'a> {
    /// With a lease if the front end must acknowledge it once it is written.
    Message(Parcel<'a>, Option<Lease>),
    /// A browser or the like has had all there is.
    End { subscription: &'a str, destination: &'a str },
}

pub struct Subscriptions {
    hub: Arc<Hub>,
    visitor: Arc<Visitor>,
    identity: Identity,
    pub inbox: Arc<Inbox>,
    by_key: FxHashMap<u64, Subscription>,
    keys: HashMap<String, u64>,
    /// Feeds that may have something, as the keys of a subscription and a destination.
    ready: VecDeque<(u64, u64)>,
    notes: Vec<(u64, Note)>,
    feeds: usize,
    /// The messages that await acknowledgement, over all the subscriptions.
    held: usize,
    no_local: usize,
    text_bytes: usize,
}

impl Subscriptions {
    pub fn new(hub: Arc<Hub>, visitor: Arc<Visitor>, identity: Identity) -> Self {
        let (inbox, by_key, keys, ready, notes) = Default::default();
        Self {
            hub,
            visitor,
            identity,
            inbox,
            by_key,
            keys,
            ready,
            notes,
            feeds: 0,
            held: 0,
            no_local: 0,
            text_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Whether more room would move more messages.
    pub fn wants_room(&self) -> bool {
        !self.ready.is_empty() && self.may_hold_more()
    }

    fn may_hold_more(&self) -> bool {
        self.held < self.hub.limits.unacknowledged
    }

    pub fn has_no_local(&self) -> bool {
        self.no_local > 0
    }

    pub fn durable_named(&self, name: &str) -> Option<&str> {
        let mut all = self.by_key.values();
        all.find(|subscription| subscription.durable_name.as_deref() == Some(name)).map(|found| &*found.id)
    }

    pub fn insert(&mut self, subscription: Subscription) -> Result<&mut Subscription, Refusal> {
        Refusal::unless_below(
            self.keys.len(),
            self.hub.limits.subscriptions,
            "subscriptions on a connection",
        )?;
        if self.keys.contains_key(&subscription.id) {
            return Err(Refusal::in_use("subscription id", &subscription.id));
        }
        let text_bytes = self.text_bytes + subscription.text_bytes();
        Refusal::unless_below(text_bytes, MAX_TEXT_BYTES, "bytes in a connection's subscriptions")?;
        self.text_bytes = text_bytes;
        self.no_local += usize::from(subscription.no_local);
        self.keys.insert(subscription.id.clone(), subscription.seat.key);
        Ok(self.by_key.entry(subscription.seat.key).or_insert(subscription))
    }

    /// Starts one of a subscription's feeds. A wildcard leaves out the queues that the user may not read.
    pub fn attach(
        &mut self,
        key: u64,
        place: Arc<Place>,
        durable: Option<stowlog::Cursor>,
    ) -> Result<(), Refusal> {
        let Some(subscription) = self.by_key.get_mut(&key) else { return Ok(()) };
        if place.address.is_temporary() || self.identity.may(Right::Receive, &place.address) {
            let limit = self.hub.limits.subscriptions + self.hub.limits.destinations;
            Refusal::unless_below(self.feeds, limit, "destinations read by a connection")?;
            let before = subscription.feeds.len();
            subscription.awaited_feeds -= usize::from(durable.is_some());
            subscription.attach(&self.hub, &self.visitor, place, durable)?;
            self.feeds += subscription.feeds.len() - before;
        }
        Ok(())
    }

    pub fn end_if_dry(&self, key: u64) {
        self.by_key.get(&key).into_iter().for_each(Subscription::end_if_dry);
    }

    pub fn remove(&mut self, id: &str) -> Result<(), Refusal> {
        let subscription = self.keys.remove(id).and_then(|key| self.by_key.remove(&key));
        let subscription = subscription.ok_or_else(|| Refusal::unknown("subscription", id))?;
        self.text_bytes -= subscription.text_bytes();
        self.no_local -= usize::from(subscription.no_local);
        self.feeds -= subscription.feeds.len();
        self.held -= subscription.held();
        subscription.close(&self.hub, &self.visitor);
        Ok(())
    }

    pub fn clear(&mut self) {
        for id in self.keys.keys().cloned().collect::<Vec<_>>() {
            let _ = self.remove(&id);
        }
    }

    /// Passes `settle` each message that an acknowledgement covers, with its subscription's key.
    pub fn release(
        &mut self,
        handle: Handle,
        id: MessageId,
        mut settle: impl FnMut(u64, Held) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut release = |subscription: &mut Subscription| {
            let key = subscription.seat.key;
            let mut covered = subscription.release(id)?;
            self.held -= covered.len();
            Some(covered.try_for_each(|held| settle(key, held)))
        };
        let named = match handle {
            Handle::Key(key) => self.by_key.get_mut(&key),
            Handle::Id(name) => self.keys.get(name).and_then(|key| self.by_key.get_mut(key)),
            Handle::Any => match self.by_key.values_mut().find_map(&mut release) {
                Some(result) => return result,
                None => self.by_key.values_mut().find(|subscription| subscription.is_browser),
            },
        };
        // Clients acknowledge what they browse, though it means nothing.
        named
            .and_then(
                |subscription| if subscription.is_browser { Some(Ok(())) } else { release(subscription) },
            )
            .unwrap_or_else(|| Err(Refusal::unknown("unacknowledged message", id)))
    }

    pub fn restore(&mut self, key: u64, messages: Vec<Held>) {
        if let Some(subscription) = self.by_key.get_mut(&key) {
            self.held += messages.len();
            subscription.restore(messages);
        }
    }

    /// Passes `emit` about `room_bytes` of messages at most. What was already dealt comes regardless.
    pub fn poll(
        &mut self,
        context: &mut Context,
        mut room_bytes: usize,
        emit: &mut impl FnMut(Outgoing),
    ) -> Result<(), Refusal> {
        let mut notes = std::mem::take(&mut self.notes);
        let mut deadline = None;
        loop {
            if !self.may_hold_more() {
                room_bytes = 0;
            }
            self.inbox.collect(&mut notes, room_bytes, context.waker());
            if notes.is_empty() && (room_bytes == 0 || self.ready.is_empty()) {
                notes.shrink_to(IDLE_NOTES);
                self.notes = notes;
                return Ok(());
            }
            let now = Instant::now();
            if notes.is_empty() && now >= *deadline.get_or_insert(now + TIME_PER_POLL) {
                break;
            }
            if notes.is_empty()
                && let Some((key, place_key)) = self.ready.pop_front()
            {
                self.inbox.stay_awake();
                self.give_turn(key, place_key, &mut room_bytes, emit)?;
            }
            for (key, note) in notes.drain(..) {
                self.read_note(key, note, &mut room_bytes, emit)?;
            }
        }
        crate::make_way(context);
        Ok(())
    }

    fn read_note(
        &mut self,
        key: u64,
        note: Note,
        room_bytes: &mut usize,
        emit: &mut impl FnMut(Outgoing),
    ) -> Result<(), Refusal> {
        let Some(subscription) = self.by_key.get_mut(&key) else { return Ok(()) };
        match note {
            Note::Dealt(Dealt { delivery, place, starts_group }) => {
                *room_bytes = room_bytes.saturating_sub(wire_bytes(&delivery));
                let (id, redelivered) = (delivery.id(), delivery.redelivered());
                let (message, lease) = delivery.into_parts();
                let ack_key = (subscription.ack != AckMode::Auto).then_some(key);
                self.held += usize::from(ack_key.is_some());
                let mut lease = Some(lease);
                lease
                    .take_if(|_| ack_key.is_some())
                    .into_iter()
                    .for_each(|lease| subscription.hold(lease, &place));
                let (subscription, place, message) = (&*subscription.id, &*place, &message);
                let parcel = Parcel { subscription, ack_key, place, id, message, redelivered, starts_group };
                emit(Outgoing::Message(parcel, lease));
            }
            Note::Ready(place_key) => self.ready.push_back((key, place_key)),
            Note::Attach(place, durable) => self.attach(key, place, durable)?,
            Note::End => {
                emit(Outgoing::End {
                    subscription: &subscription.id,
                    destination: &subscription.destination,
                });
            }
        }
        Ok(())
    }

    fn give_turn(
        &mut self,
        key: u64,
        place_key: u64,
        room_bytes: &mut usize,
        emit: &mut impl FnMut(Outgoing),
    ) -> Result<(), Refusal> {
        let Some(subscription) = self.by_key.get_mut(&key) else { return Ok(()) };
        let Some(feed) = subscription.feeds.get_mut(&place_key) else { return Ok(()) };
        if !subscription.rota.admit(place_key, subscription.seat.has_credit()) {
            return Ok(());
        }
        let ack_key = (subscription.ack != AckMode::Auto).then_some(key);
        let (messages, turn) = feed.take_turn(*room_bytes, subscription.ends, |message, place| {
            *room_bytes = room_bytes.saturating_sub(wire_bytes(message));
            let (subscription, id) = (&*subscription.id, message.id());
            let parcel =
                Parcel { subscription, ack_key, place, id, message, redelivered: false, starts_group: false };
            emit(Outgoing::Message(parcel, None));
        });
        if let Some(next) = subscription.rota.end_turn(place_key, messages, matches!(turn, Ok(Turn::Busy))) {
            subscription.seat.tell(Note::Ready(next));
        }
        subscription.resume_a_feed();
        match turn {
            Ok(Turn::Busy | Turn::Idle) => return Ok(()),
            Ok(Turn::Finished) => {}
            Err(Error::Deleted) if subscription.is_watching => {}
            Err(error) => return Err(error.into()),
        }
        self.feeds -= 1;
        subscription.detach(&self.hub, &self.visitor, place_key);
        subscription.end_if_dry();
        Ok(())
    }
}
