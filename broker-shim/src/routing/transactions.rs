//! A session's open transactions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::registry::Place;
use super::sender::Copies;
use super::subscription::{Held, Outcome};
use super::writes::{Write, Writes};
use super::{Hub, Refusal};

/// Sends move to disk as a transaction grows, but each acknowledgement stays in memory.
const MAX_ACKNOWLEDGEMENTS: usize = 200_000;
const MAX_NAME_BYTES: usize = 1024;
/// Once all sessions' open transactions keep this much in memory, one that grows moves to the disk.
const MAX_MEMORY_BYTES: usize = 32 << 20;
/// About what a send costs in memory beyond its headers and body.
const SEND_BYTES: usize = 256;

/// One transaction's part of what all keep in memory.
struct Share {
    bytes: usize,
    total_bytes: Arc<AtomicUsize>,
}

impl Share {
    fn give_up(&mut self) {
        self.total_bytes.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.give_up();
    }
}

struct Open {
    sends: stowlog::Transaction,
    share: Share,
    /// Keeps its topics from being removed as unused.
    places: FxHashMap<u64, Arc<Place>>,
    /// Each with the key of its subscription.
    settled: Vec<(u64, Held, Outcome)>,
}

impl Open {
    fn count(&mut self, message_bytes: usize) -> Result<(), Refusal> {
        let bytes = SEND_BYTES + message_bytes;
        self.share.bytes += bytes;
        if self.share.total_bytes.fetch_add(bytes, Relaxed) + bytes > MAX_MEMORY_BYTES {
            self.share.give_up();
            self.sends.spill()?;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Transactions {
    open: HashMap<String, Open>,
    acknowledgements: usize,
}

impl Transactions {
    pub fn begin(&mut self, hub: &Hub, name: &str) -> Result<(), Refusal> {
        let limit = hub.limits.transactions;
        Refusal::unless_below(self.open.len(), limit, "open transactions on a connection")?;
        Refusal::unless_below(name.len(), MAX_NAME_BYTES, "bytes in a transaction's name")?;
        if self.open.contains_key(name) {
            return Err(Refusal::in_use("transaction name", name));
        }
        let share = Share { bytes: 0, total_bytes: hub.transaction_bytes.clone() };
        let open =
            Open { sends: hub.store.transaction(), share, places: FxHashMap::default(), settled: Vec::new() };
        self.open.insert(name.into(), open);
        Ok(())
    }

    pub fn send(&mut self, name: &str, copies: Copies) -> Result<(), Refusal> {
        let open = self.find(name)?;
        for (place, message) in copies {
            let bytes = message.size();
            open.sends.send(place.destination(), message)?;
            open.count(bytes)?;
            open.places.insert(place.key, place);
        }
        Ok(())
    }

    /// Lets `add` put in about `bytes` of whatever it likes.
    pub fn extend(
        &mut self,
        name: &str,
        bytes: usize,
        add: impl FnOnce(&mut stowlog::Transaction) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let open = self.find(name)?;
        add(&mut open.sends)?;
        open.count(bytes)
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
