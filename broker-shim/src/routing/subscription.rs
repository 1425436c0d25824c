//! One subscription: its feeds, and the messages that its client has yet to acknowledge.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stowlog::{Cursor, Lease, MessageId};

use super::advisory::{self, Advisory, Visitor};
use super::durable::DurableName;
use super::feed::Feed;
use super::inbox::{Inbox, Note, Seat};
use super::registry::{Place, Stored};
use super::rota::Rota;
use super::{Hub, Refusal};
use crate::selector::Selector;
use crate::{Address, Kind};

/// ActiveMQ's default for queues.
const QUEUE_PREFETCH: usize = 1000;
/// ActiveMQ's maximum, and its default for topics.
const MAX_PREFETCH: usize = 32_767;

#[derive(Clone, Copy, PartialEq)]
pub enum AckMode {
    /// Acknowledged once written to the client.
    Auto,
    /// An acknowledgement covers all earlier messages too.
    Cumulative,
    Individual,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Accepted,
    Rejected,
}

/// What a client asks of a subscription.
pub struct Request<'a> {
    pub id: &'a str,
    pub destination: &'a str,
    pub ack: AckMode,
    pub selector: Option<&'a str>,
    pub prefetch: Option<usize>,
    pub durable: Option<DurableName<'a>>,
    pub priority: i8,
    pub is_exclusive: bool,
    pub is_browser: bool,
    pub no_local: bool,
    /// End when there is nothing to deliver.
    pub until_empty: bool,
    /// Deliver no more than this many messages.
    pub max_messages: Option<usize>,
}

/// A delivered message that awaits its acknowledgement.
pub struct Held {
    pub lease: Lease,
    /// Whether it is from a cursor that ends with the subscription.
    pub is_transient: bool,
    /// Its place among the subscription's deliveries.
    number: u64,
    /// False once an acknowledgement has returned its credit and been rolled back.
    has_credit: bool,
}

pub struct Subscription {
    pub id: String,
    pub destination: String,
    pub ack: AckMode,
    pub durable_name: Option<String>,
    pub seat: Arc<Seat>,
    pub is_browser: bool,
    pub no_local: bool,
    /// Whether it ends when it runs dry, as a browser does.
    pub ends: bool,
    pub is_watching: bool,
    /// By the keys of their destinations.
    pub feeds: FxHashMap<u64, Feed>,
    pub rota: Rota,
    /// Durable feeds that the store has yet to confirm.
    pub awaited_feeds: usize,
    held: VecDeque<Held>,
    delivered: u64,
    /// Credit that acknowledgements may still return.
    credit_left: usize,
}

impl Subscription {
    pub fn new(
        key: u64,
        inbox: Arc<Inbox>,
        request: &Request,
        addresses: &[Address],
    ) -> Result<Self, Refusal> {
        let has_queue = addresses.iter().any(|address| address.kind == Kind::Queue);
        let prefetch = request.prefetch.unwrap_or(if has_queue { QUEUE_PREFETCH } else { MAX_PREFETCH });
        let total = request.max_messages.unwrap_or(usize::MAX);
        let credit =
            if request.ack == AckMode::Auto { total } else { prefetch.clamp(1, MAX_PREFETCH).min(total) };
        let selector =
            request.selector.filter(|text| !text.trim().is_empty()).map(Selector::parse).transpose()?;
        let (priority, is_exclusive) = (request.priority, request.is_exclusive);
        let seat = Seat {
            key,
            selector,
            priority,
            is_exclusive,
            inbox,
            credit: credit.into(),
            is_closed: false.into(),
        };
        Ok(Self {
            id: request.id.into(),
            destination: request.destination.into(),
            ack: request.ack,
            durable_name: request.durable.map(|name| name.text().into()),
            seat: Arc::new(seat),
            is_browser: request.is_browser,
            no_local: request.no_local,
            ends: request.is_browser || request.until_empty,
            is_watching: false,
            feeds: FxHashMap::default(),
            rota: Rota::default(),
            awaited_feeds: 0,
            held: VecDeque::new(),
            delivered: 0,
            credit_left: total - credit,
        })
    }

    /// How much text the client gave to define it, which its memory grows with.
    pub fn text_bytes(&self) -> usize {
        self.id.len()
            + self.destination.len()
            + self.seat.selector.as_ref().map_or(0, |selector| selector.text().len())
    }

    /// Starts reading a destination. A topic is read through `durable`, or else a cursor of its own.
    pub fn attach(
        &mut self,
        hub: &Hub,
        visitor: &Arc<Visitor>,
        place: Arc<Place>,
        durable: Option<Cursor>,
    ) -> Result<(), Refusal> {
        if self.feeds.contains_key(&place.key) {
            return Ok(());
        }
        let feed = match &place.stored {
            Stored::Queue(queue, _) if self.is_browser => {
                Feed::browsing(&self.seat, place.clone(), queue.browse())
            }
            Stored::Queue(queue, dispatch) => {
                Feed::consuming(&self.seat, place.clone(), queue.cursor().clone(), dispatch.clone(), None)
            }
            Stored::Topic(topic) => {
                let cursor = durable.map_or_else(|| topic.subscribe_temporary(), Ok)?;
                if place.address.is_advisory() && self.durable_name.is_none() {
                    advisory::replay(hub, &place, self.seat.key);
                }
                let muted_sender = self.no_local.then(|| visitor.connection_id.clone());
                Feed::consuming(&self.seat, place.clone(), cursor, Arc::default(), muted_sender)
            }
        };
        count_consumer(hub, visitor, &feed, true);
        self.feeds.insert(place.key, feed);
        Ok(())
    }

    pub fn detach(&mut self, hub: &Hub, visitor: &Arc<Visitor>, place_key: u64) {
        if let Some(feed) = self.feeds.remove(&place_key) {
            count_consumer(hub, visitor, &feed, false);
            hub.registry.suspect(&feed.place.address);
        }
    }

    /// Has the client told that the subscription is over, if it is.
    pub fn end_if_dry(&self) {
        if self.ends && self.feeds.is_empty() && self.awaited_feeds == 0 {
            self.seat.tell(Note::End);
        }
    }

    /// One at a time, so that an acknowledgement costs the same however many feeds are stalled.
    pub fn resume_a_feed(&mut self) {
        if self.seat.has_credit()
            && let Some(place_key) = self.rota.next_for_credit()
        {
            self.seat.tell(Note::Ready(place_key));
        }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn hold(&mut self, lease: Lease, from: &Place) {
        let is_transient = from.address.kind == Kind::Topic && self.durable_name.is_none();
        self.delivered += 1;
        self.held.push_back(Held { lease, is_transient, number: self.delivered, has_credit: true });
    }

    /// Hands over the messages that an acknowledgement of `id` covers, and makes room for as many.
    pub fn release(&mut self, id: MessageId) -> Option<impl ExactSizeIterator<Item = Held> + '_> {
        let last = self.held.iter().position(|held| held.lease.id() == id)?;
        let first = if self.ack == AckMode::Cumulative { 0 } else { last };
        let credit =
            self.held.range(first..=last).filter(|held| held.has_credit).count().min(self.credit_left);
        self.credit_left -= credit;
        self.seat.add_credit(credit);
        self.resume_a_feed();
        Some(self.held.drain(first..=last))
    }

    /// Takes back messages whose acknowledgement was rolled back. As in ActiveMQ the client still
    /// holds them, and may acknowledge them again.
    pub fn restore(&mut self, messages: Vec<Held>) {
        self.held.extend(messages.into_iter().map(|held| Held { has_credit: false, ..held }));
        self.held.make_contiguous().sort_by_key(|held| held.number);
    }

    /// Gives back what is held, in order, and only then lets other consumers take this one's place.
    pub fn close(mut self, hub: &Hub, visitor: &Arc<Visitor>) {
        if self.is_watching {
            hub.registry.unwatch(&self.seat);
        }
        let uncollected = self.seat.close();
        self.held.clear();
        drop(uncollected);
        for place_key in self.feeds.keys().copied().collect::<Vec<_>>() {
            self.detach(hub, visitor, place_key);
        }
    }
}

fn count_consumer(hub: &Hub, visitor: &Arc<Visitor>, feed: &Feed, started: bool) {
    if !feed.is_browsing() {
        let mut consumers = feed.place.consumers.lock();
        if started {
            consumers.push(visitor.clone());
        } else if let Some(position) = consumers.iter().position(|other| Arc::ptr_eq(other, visitor)) {
            consumers.swap_remove(position);
        }
        hub.advise(&feed.place.address, Advisory::Consumer { visitor, started, count: consumers.len() });
    }
}
