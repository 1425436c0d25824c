//! A session's open transactions.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stowlog::Store;

use super::Refusal;
use super::registry::Place;
use super::sender::Copies;
use super::subscription::{Held, Outcome};
use super::writes::{Write, Writes};

/// Sends move to disk as a transaction grows, but each acknowledgement stays in memory.
const MAX_ACKNOWLEDGEMENTS: usize = 200_000;
const MAX_NAME_BYTES: usize = 1024;

struct Open {
    sends: stowlog::Transaction,
    /// Keeps its topics from being removed as unused.
    places: FxHashMap<u64, Arc<Place>>,
    /// Each with the key of its subscription.
    settled: Vec<(u64, Held, Outcome)>,
}

#[derive(Default)]
pub struct Transactions {
    open: HashMap<String, Open>,
    acknowledgements: usize,
}

impl Transactions {
    pub fn begin(&mut self, store: &Store, name: &str, limit: usize) -> Result<(), Refusal> {
        Refusal::unless_below(self.open.len(), limit, "open transactions on a connection")?;
        Refusal::unless_below(name.len(), MAX_NAME_BYTES, "bytes in a transaction's name")?;
        if self.open.contains_key(name) {
            return Err(Refusal::in_use("transaction name", name));
        }
        let open = Open { sends: store.transaction(), places: FxHashMap::default(), settled: Vec::new() };
        self.open.insert(name.into(), open);
        Ok(())
    }

    pub fn send(&mut self, name: &str, copies: Copies) -> Result<(), Refusal> {
        let open = self.find(name)?;
        for (place, message) in copies {
            open.sends.send(place.destination(), message)?;
            open.places.insert(place.key, place);
        }
        Ok(())
    }

    pub fn named(&mut self, name: &str) -> Result<&mut stowlog::Transaction, Refusal> {
        Ok(&mut self.find(name)?.sends)
    }

    pub fn settle(&mut self, name: &str, key: u64, held: Held, outcome: Outcome) -> Result<(), Refusal> {
        let what = "uncommitted acknowledgements on a connection";
        Refusal::unless_below(self.acknowledgements, MAX_ACKNOWLEDGEMENTS, what)?;
        self.find(name)?.settled.push((key, held, outcome));
        self.acknowledgements += 1;
        Ok(())
    }

    /// Rejections follow the commit: if a crash loses one, its message is just delivered again. So do
    /// acknowledgements that no crash would keep, whose subscription may have gone by now.
    pub fn commit(&mut self, name: &str, writes: &mut Writes) -> Result<(), Refusal> {
        let (mut open, mut later) = (self.take(name)?, Vec::new());
        for (_, held, outcome) in open.settled {
            match outcome {
                Outcome::Accepted if !held.is_transient => open.sends.ack(held.lease)?,
                _ => later.push((held.lease, outcome)),
            }
        }
        writes.push(Write::Commit(open.sends.commit()))?;
        later.into_iter().try_for_each(|(lease, outcome)| writes.settle(lease, outcome))
    }

    /// Returns the messages that it had settled, by the keys of their subscriptions.
    pub fn abort(&mut self, name: &str) -> Result<FxHashMap<u64, Vec<Held>>, Refusal> {
        let mut messages = FxHashMap::<_, Vec<_>>::default();
        for (key, held, _) in self.take(name)?.settled {
            messages.entry(key).or_default().push(held);
        }
        Ok(messages)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn names(&self) -> Vec<String> {
        self.open.keys().cloned().collect()
    }

    fn find(&mut self, name: &str) -> Result<&mut Open, Refusal> {
        self.open.get_mut(name).ok_or_else(|| Refusal::unknown("transaction", name))
    }

    fn take(&mut self, name: &str) -> Result<Open, Refusal> {
        let open = self.open.remove(name).ok_or_else(|| Refusal::unknown("transaction", name))?;
        self.acknowledgements -= open.settled.len();
        Ok(open)
    }
}
