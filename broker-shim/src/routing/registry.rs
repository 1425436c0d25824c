//! The destinations that exist, and which of them get a copy of a message.
//!
//! A wildcard subscription to topics reads one topic in the store that is named by the pattern and
//! gets a copy of each matching message. So it keeps their order, covers topics that are first used
//! later, and costs nothing for each topic.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Once, Weak};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use stowlog::{Destination, Queue, Store, Topic};

use super::Refusal;
use super::advisory::Visitor;
use super::dispatch::Dispatch;
use super::inbox::{Note, Seat};
use super::writes::detach;
use crate::policy::policy_for;
use crate::{Address, Config, DestinationPolicy, Kind};

pub enum Stored {
    Queue(Queue, Arc<Dispatch>),
    Topic(Topic),
}

/// A destination as the broker knows it.
pub struct Place {
    pub key: u64,
    pub address: Address,
    /// The address in print, to save formatting it for each message.
    pub label: String,
    /// Whether a client that sends to the label means this destination and nothing else.
    pub is_plain: bool,
    pub stored: Stored,
    /// Locked while a change is announced, so that counts are announced in order.
    pub consumers: Mutex<Vec<Arc<Visitor>>>,
    /// The policy is checked on first use, so that starting takes no longer with many destinations.
    configured: Once,
}

impl Place {
    pub fn destination(&self) -> &Destination {
        match &self.stored {
            Stored::Queue(queue, _) => queue,
            Stored::Topic(topic) => topic,
        }
    }
}

pub type Places = SmallVec<[Arc<Place>; 2]>;

#[derive(Default)]
struct Names {
    places: HashMap<Address, Arc<Place>>,
    /// Pattern topics and the queues of virtual topics, each with the topics that it copies.
    copiers: Vec<(Address, Weak<Place>)>,
    /// The patterns of each subscription that wants to hear of new queues.
    watchers: HashMap<u64, (Arc<Seat>, Vec<Address>)>,
    /// Topics that may have fallen out of use.
    suspects: HashSet<Address>,
}

pub struct Registry {
    store: Store,
    rules: Vec<DestinationPolicy>,
    max_destinations: usize,
    names: RwLock<Names>,
    /// Counts changes to the set of destinations. A route holds until it moves.
    generation: AtomicU64,
    advisory_topics: AtomicUsize,
}

impl Registry {
    pub fn new(store: Store, config: &Config) -> Self {
        let registry = Self {
            store,
            rules: config.destinations.clone(),
            max_destinations: config.limits.destinations,
            names: RwLock::default(),
            generation: AtomicU64::new(0),
            advisory_topics: AtomicUsize::new(0),
        };
        let queues = registry.store.queues().into_iter().map(|queue| Stored::Queue(queue, Arc::default()));
        for stored in queues.chain(registry.store.topics().into_iter().map(Stored::Topic)) {
            registry.insert(&mut registry.names.write(), stored);
        }
        registry
    }

    /// Leaves the policies of existing destinations as they are, for use without their configuration.
    pub fn keep_policies(&self) {
        self.places().iter().for_each(|place| place.configured.call_once(|| {}));
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn has_advisory_topics(&self) -> bool {
        self.advisory_topics.load(Ordering::Acquire) > 0
    }

    pub fn places(&self) -> Vec<Arc<Place>> {
        self.names.read().places.values().cloned().collect()
    }

    pub fn find(&self, address: &Address) -> Option<Arc<Place>> {
        self.names.read().places.get(address).map(|place| self.configured(place))
    }

    /// Finds or creates a destination, and says whether it is new.
    pub fn open(&self, address: &Address) -> Result<(Arc<Place>, bool), Refusal> {
        if let Some(place) = self.find(address) {
            return Ok((place, false));
        }
        let mut names = self.names.write();
        if let Some(place) = names.places.get(address) {
            return Ok((self.configured(place), false));
        }
        Refusal::unless_below(names.places.len(), self.max_destinations, "destinations")?;
        let name = address.name.as_str();
        let stored = match (address.kind, address.is_temporary()) {
            (Kind::Queue, false) => Stored::Queue(self.store.queue(name)?, Arc::default()),
            (Kind::Queue, true) => Stored::Queue(self.store.temporary_queue(name)?, Arc::default()),
            (Kind::Topic, false) => Stored::Topic(self.store.topic(name)?),
            (Kind::Topic, true) => Stored::Topic(self.store.temporary_topic(name)?),
        };
        let place = self.configured(&self.insert(&mut names, stored));
        for (seat, patterns) in names.watchers.values() {
            if patterns.iter().any(|pattern| pattern.covers(address)) {
                seat.tell(Note::Attach(place.clone(), None));
            }
        }
        Ok((place, true))
    }

    /// The pattern topics and virtual topics' queues that get a copy of what is sent to `topic`.
    pub fn copiers(&self, topic: &Address) -> Places {
        let (names, is_virtual) = (self.names.read(), topic.is_virtual_topic());
        let matching = names.copiers.iter().filter(|(pattern, _)| pattern.covers(topic));
        (matching.filter_map(|(_, place)| place.upgrade()))
            .filter(|place| is_virtual || place.address.kind == Kind::Topic)
            .map(|place| self.configured(&place))
            .collect()
    }

    /// The queues that match now. Until `unwatch`, the seat is told of each one that is created.
    pub fn watch(&self, seat: &Arc<Seat>, pattern: &Address) -> Vec<Arc<Place>> {
        let mut names = self.names.write();
        names.watchers.entry(seat.key).or_insert_with(|| (seat.clone(), Vec::new())).1.push(pattern.clone());
        let matching = names.places.values().filter(|place| pattern.covers(&place.address));
        matching.map(|place| self.configured(place)).collect()
    }

    pub fn unwatch(&self, seat: &Seat) {
        self.names.write().watchers.remove(&seat.key);
    }

    /// Has the next sweep look at this destination, if it is a topic.
    pub fn suspect(&self, address: &Address) {
        if address.kind == Kind::Topic && !address.is_temporary() {
            self.names.write().suspects.insert(address.clone());
        }
    }

    /// Deletes the suspected topics that nobody uses, and returns their addresses.
    pub fn sweep(&self) -> Vec<Address> {
        let suspects = std::mem::take(&mut self.names.write().suspects);
        suspects.into_iter().filter(|address| self.delete_if_unused(address)).collect()
    }

    fn delete_if_unused(&self, address: &Address) -> bool {
        let mut names = self.names.write();
        let Some(place) = names.places.get(address) else { return false };
        let is_held = Arc::strong_count(place) > 1;
        let Stored::Topic(topic) = &place.stored else { return false };
        // Waiting for this lock could deadlock with an advisory, which holds it and reads the names.
        let has_consumers = place.consumers.try_lock().is_some_and(|consumers| !consumers.is_empty());
        // Whoever ends one of these uses raises the suspicion again.
        if has_consumers || !topic.subscriptions().is_empty() {
            return false;
        }
        let has_delayed = topic.delayed_count().is_ok_and(|count| count > 0);
        if !is_held && !has_delayed && topic.subscriber_count() == 0 {
            // Unwrapping it shuts out a sender that is just now following a cached route to it.
            match names.places.remove(address).map(Arc::try_unwrap) {
                Some(Ok(place)) => {
                    self.erase(&mut names, &place);
                    return true;
                }
                Some(Err(place)) => drop(names.places.insert(address.clone(), place)),
                None => {}
            }
        }
        names.suspects.insert(address.clone());
        false
    }

    /// Deletes a destination with its messages, whoever is using it.
    pub fn delete(&self, address: &Address) {
        let mut names = self.names.write();
        if let Some(place) = names.places.remove(address) {
            self.erase(&mut names, &place);
        }
    }

    fn insert(&self, names: &mut Names, stored: Stored) -> Arc<Place> {
        let address = match &stored {
            Stored::Queue(queue, _) => Address::new(Kind::Queue, queue.name()),
            Stored::Topic(topic) => Address::new(Kind::Topic, topic.name()),
        };
        let (key, label) = (self.generation.fetch_add(1, Ordering::AcqRel), address.to_string());
        let (consumers, configured) = (Mutex::default(), Once::new());
        let is_plain = label.parse().is_ok_and(|parsed: Address| parsed == address)
            && !(address.is_pattern() || address.is_temporary() || label.contains('?'));
        let place =
            Arc::new(Place { key, address: address.clone(), label, is_plain, stored, consumers, configured });
        if let Some(topics) = copied_topics(&address) {
            names.copiers.push((topics, Arc::downgrade(&place)));
        }
        if address.kind == Kind::Topic && !address.is_temporary() {
            names.suspects.insert(address.clone());
        }
        self.advisory_topics.fetch_add(address.is_advisory().into(), Ordering::AcqRel);
        names.places.insert(address, place.clone());
        place
    }

    fn erase(&self, names: &mut Names, place: &Place) {
        if copied_topics(&place.address).is_some() {
            names
                .copiers
                .retain(|(_, copier)| copier.upgrade().is_some_and(|copier| copier.key != place.key));
        }
        self.advisory_topics.fetch_sub(place.address.is_advisory().into(), Ordering::AcqRel);
        self.generation.fetch_add(1, Ordering::AcqRel);
        detach(place.destination().delete());
    }

    fn configured(&self, place: &Arc<Place>) -> Arc<Place> {
        let policy = || policy_for(&self.rules, &place.address);
        place.configured.call_once(|| detach(place.destination().set_policy(policy())));
        place.clone()
    }
}

fn copied_topics(address: &Address) -> Option<Address> {
    match address.kind {
        Kind::Queue => address.virtual_source(),
        Kind::Topic => address.is_pattern().then(|| address.clone()),
    }
}
