//! What all sessions share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use stowlog::{Event, Store};
use tokio::sync::Notify;

use super::Refusal;
use super::advisory::{self, Advisory, Visitor};
use super::durable::TopicsByName;
use super::registry::{Place, Registry};
use super::relay::Relay;
use crate::{Address, Config, Kind, Limits};

pub struct Hub {
    pub store: Store,
    pub limits: Limits,
    pub registry: Registry,
    /// The open sessions, by their unique names.
    pub(super) visitors: Mutex<HashMap<String, Arc<Visitor>>>,
    /// How many connections have been announced as sending to each destination.
    pub(super) producers: Mutex<HashMap<Address, usize>>,
    /// About how much the open transactions keep in memory.
    pub(super) transaction_bytes: Arc<AtomicUsize>,
    pub(super) durables: TopicsByName,
    pub(super) relay: Arc<Relay>,
    /// Tells the task that fires cron jobs that their queue exists.
    pub(super) has_jobs: Notify,
    last_key: AtomicU64,
}

impl Hub {
    pub fn new(store: Store, config: &Config) -> Self {
        Self {
            registry: Registry::new(store.clone(), config),
            store,
            limits: config.limits.clone(),
            visitors: Mutex::default(),
            producers: Mutex::default(),
            transaction_bytes: Arc::default(),
            durables: TopicsByName::default(),
            relay: Relay::new(),
            has_jobs: Notify::new(),
            last_key: AtomicU64::new(0),
        }
    }

    pub(super) fn new_key(&self) -> u64 {
        self.last_key.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Finds a destination, or creates and announces it.
    pub fn open(&self, address: &Address) -> Result<Arc<Place>, Refusal> {
        let (place, is_new) = self.registry.open(address)?;
        if is_new {
            self.advise(address, Advisory::Destination { exists: true });
        }
        Ok(place)
    }

    /// Deletes a destination with its messages, and announces that.
    pub fn delete(&self, address: &Address) {
        self.registry.delete(address);
        self.advise(address, Advisory::Destination { exists: false });
    }

    /// Removes the topics that have fallen out of use.
    pub fn sweep(&self) {
        for address in self.registry.sweep() {
            self.advise(&address, Advisory::Destination { exists: false });
        }
    }

    /// Passes on what the store did of its own accord.
    pub fn observe(&self, event: Event) {
        match event {
            Event::Expired { destination, id, .. } => {
                self.advise(&address_of(&destination), Advisory::Expired(id))
            }
            Event::DeadLettered { destination, id, reason, .. } => {
                let origin = address_of(&destination);
                // The store creates dead-letter queues, which need a policy and may match a wildcard.
                if let Some(Ok(policy)) =
                    self.registry.find(&origin).map(|place| place.destination().policy())
                    && let Err(error) = self.open(&Address::new(Kind::Queue, policy.dead_letter_queue))
                {
                    tracing::warn!(%error, "cannot open a dead-letter queue");
                }
                self.advise(&origin, Advisory::DeadLettered(id, &reason));
            }
            _ => {}
        }
    }

    pub(super) fn advise(&self, about: &Address, advisory: Advisory) {
        if self.registry.has_advisory_topics() && about.is_announced() {
            advisory::publish(&self.registry, about, advisory);
        }
    }
}

fn address_of(destination: &stowlog::Address) -> Address {
    Address::new(if destination.is_topic() { Kind::Topic } else { Kind::Queue }, destination.name())
}
