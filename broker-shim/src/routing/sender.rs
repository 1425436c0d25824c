//! Works out which destinations get a copy of what a session sends, and remembers the answer.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use smallvec::{SmallVec, smallvec};
use stowlog::Message;

use super::advisory::{Advisory, Visitor};
use super::registry::{Place, Stored};
use super::{Hub, Letter, Refusal, Temporaries};
use crate::users::{Identity, Right};
use crate::{Address, Kind};

const MAX_CACHED_ROUTES: usize = 32;
const MAX_CACHED_NAME_BYTES: usize = 1024;
/// The most destinations that one connection is announced as a producer for.
const MAX_ANNOUNCED: usize = 1000;

/// One name in a destination header, and where its messages go.
struct Leg {
    address: Address,
    /// Weak, so that a remembered route keeps no unused topic alive.
    places: SmallVec<[Weak<Place>; 2]>,
    advises_if_unheard: bool,
}

struct Route {
    legs: SmallVec<[Leg; 1]>,
    creates_topics: bool,
}

pub type Copies = SmallVec<[(Arc<Place>, Message); 1]>;

pub struct Sender {
    hub: Arc<Hub>,
    visitor: Arc<Visitor>,
    identity: Identity,
    routes: HashMap<String, Arc<Route>>,
    generation: u64,
    announced: HashSet<Address>,
    /// Reused, so that looking up a queue allocates nothing.
    sought: Address,
}

impl Sender {
    pub fn new(hub: Arc<Hub>, visitor: Arc<Visitor>, identity: Identity) -> Self {
        let (routes, announced, sought) = (HashMap::new(), HashSet::new(), Address::new(Kind::Queue, ""));
        Self { hub, visitor, identity, routes, generation: 0, announced, sought }
    }

    /// A topic that nobody hears is not created, unless the message `is_for_later`, when somebody may.
    pub fn copies(
        &mut self,
        temporaries: &mut Temporaries,
        destination: &str,
        letter: Letter,
        is_for_later: bool,
    ) -> Result<Copies, Refusal> {
        if let Some(place) = self.plain_queue(destination) {
            let copy = letter.copy_for(&place, &place.address);
            return Ok(smallvec![(place, copy)]);
        }
        let route = self.route(temporaries, destination, is_for_later)?;
        let mut targets = SmallVec::<[(Arc<Place>, &Address); 2]>::new();
        for leg in &route.legs {
            let first = targets.len();
            targets.extend(leg.places.iter().filter_map(|place| Some((place.upgrade()?, &leg.address))));
            if targets.len() - first < leg.places.len() {
                // A destination went away just now, so the route is out of date.
                self.routes.clear();
                return self.copies(temporaries, destination, letter, is_for_later);
            }
            if leg.advises_if_unheard
                && !targets[first..].iter().any(|(place, _)| is_heard(place, &leg.address))
            {
                self.hub.advise(&leg.address, Advisory::NoConsumer);
            }
        }
        let letters = std::iter::repeat_n(letter, targets.len());
        let copies = targets.into_iter().zip(letters).map(|((place, sent_to), letter)| {
            let copy = letter.copy_for(&place, sent_to);
            (place, copy)
        });
        Ok(copies.collect())
    }

    /// One existing queue, of which no advisory is due, needs no route. That keeps a session as quick
    /// when it writes to more queues than it can remember routes for.
    fn plain_queue(&mut self, destination: &str) -> Option<Arc<Place>> {
        let (name, registry) = (destination.strip_prefix("/queue/")?, &self.hub.registry);
        if registry.has_advisory_topics() || name.len() > MAX_CACHED_NAME_BYTES {
            return None;
        }
        name.clone_into(&mut self.sought.name);
        registry
            .find(&self.sought)
            .filter(|place| place.is_plain && self.identity.may(Right::Send, &place.address))
    }

    /// The addresses that `destination` names, if this session may send to them.
    pub fn addresses(
        &mut self,
        temporaries: &mut Temporaries,
        destination: &str,
    ) -> Result<Vec<Address>, Refusal> {
        Ok(self.route(temporaries, destination, false)?.legs.iter().map(|leg| leg.address.clone()).collect())
    }

    fn route(
        &mut self,
        temporaries: &mut Temporaries,
        destination: &str,
        creates_topics: bool,
    ) -> Result<Arc<Route>, Refusal> {
        let generation = self.hub.registry.generation();
        if self.generation != generation || self.routes.len() > MAX_CACHED_ROUTES {
            self.routes.clear();
            self.generation = generation;
        }
        if let Some(route) =
            self.routes.get(destination).filter(|route| route.creates_topics || !creates_topics)
        {
            return Ok(route.clone());
        }
        let addresses = temporaries.parse(&self.hub, destination)?;
        for address in &addresses {
            if address.is_pattern() {
                return Err(Refusal::Invalid("a message cannot be sent to a wildcard"));
            }
            if address.is_advisory() || !(address.is_temporary() || self.identity.may(Right::Send, address)) {
                return Err(Refusal::Forbidden { action: "send to", address: address.clone() });
            }
        }
        if let [only] = &addresses[..]
            && only.is_temporary()
            && self.hub.registry.find(only).is_none()
        {
            return Err(Refusal::Departed(only.clone()));
        }
        let legs = addresses.into_iter().map(|address| self.leg(address, creates_topics));
        let route = Arc::new(Route { legs: legs.collect::<Result<_, _>>()?, creates_topics });
        if destination.len() <= MAX_CACHED_NAME_BYTES {
            self.routes.insert(destination.into(), route.clone());
        }
        Ok(route)
    }

    fn leg(&mut self, address: Address, creates_topics: bool) -> Result<Leg, Refusal> {
        let registry = &self.hub.registry;
        let mut places =
            if address.kind == Kind::Topic { registry.copiers(&address) } else { SmallVec::new() };
        places.extend(if address.is_temporary() {
            Some(registry.find(&address).ok_or_else(|| Refusal::unknown("temporary destination", &address))?)
        } else if address.kind == Kind::Queue || creates_topics {
            Some(self.hub.open(&address)?)
        } else {
            registry.find(&address)
        });
        let advises_if_unheard = Advisory::NoConsumer.is_heard(registry, &address);
        if registry.has_advisory_topics()
            && self.announced.len() < MAX_ANNOUNCED
            && self.announced.insert(address.clone())
        {
            self.count_producer(&address, true);
        }
        Ok(Leg { address, places: places.iter().map(Arc::downgrade).collect(), advises_if_unheard })
    }

    fn count_producer(&self, address: &Address, started: bool) {
        let mut producers = self.hub.producers.lock();
        let before = producers.remove(address).unwrap_or(0);
        let count = if started { before + 1 } else { before - 1 };
        producers.extend((count > 0).then(|| (address.clone(), count)));
        self.hub.advise(address, Advisory::Producer { visitor: &self.visitor, started, count });
    }

    pub fn close(&mut self) {
        for address in std::mem::take(&mut self.announced) {
            self.count_producer(&address, false);
        }
    }
}

fn is_heard(place: &Place, sent_to: &Address) -> bool {
    match &place.stored {
        Stored::Queue(..) => sent_to.kind == Kind::Topic || !place.consumers.lock().is_empty(),
        Stored::Topic(topic) => topic.subscriber_count() > 0,
    }
}
