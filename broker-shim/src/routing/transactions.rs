//! A session's open transactions.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use stowlog::{Message, Transaction};

use super::delivery::Unacked;
use super::error::{RequestError, Result, check_limit};
use super::naming::{Destination, Hub};
use super::writes::{Outcome, Write, Writes};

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
    sends: Transaction,
    share: Share,
    /// Keeps its topics from being removed as unused.
    targets: FxHashMap<u64, Arc<Destination>>,
    /// Each with the key of its subscription.
    settled: Vec<(u64, Unacked, Outcome)>,
}

#[derive(Default)]
pub struct Transactions {
    open: HashMap<String, Open>,
    pub acknowledgements: usize,
}

impl Transactions {
    pub fn begin(&mut self, hub: &Hub, total_bytes: &Arc<AtomicUsize>, name: &str) -> Result<()> {
        let limit = hub.limits().transactions;
        check_limit(self.open.len(), limit, "open transactions on a connection")?;
        check_limit(name.len(), MAX_NAME_BYTES, "bytes in a transaction's name")?;
        if self.open.contains_key(name) {
            return Err(RequestError::in_use("transaction name", name));
        }
        let share = Share { bytes: 0, total_bytes: total_bytes.clone() };
        let open = Open {
            sends: hub.store.transaction(),
            share,
            targets: FxHashMap::default(),
            settled: Vec::new(),
        };
        self.open.insert(name.into(), open);
        Ok(())
    }

    pub fn send(&mut self, name: &str, target: &Arc<Destination>, message: Message) -> Result<()> {
        self.find(name)?.targets.entry(target.key).or_insert_with(|| target.clone());
        self.extend(name, message.size(), |sends| Ok(sends.send(target.stored(), message)?))
    }

    /// Lets `add` change the transaction, and counts `bytes` of memory for that.
    pub fn extend(
        &mut self,
        name: &str,
        bytes: usize,
        add: impl FnOnce(&mut Transaction) -> Result<()>,
    ) -> Result<()> {
        let open = self.find(name)?;
        add(&mut open.sends)?;
        let bytes = SEND_BYTES + bytes;
        open.share.bytes += bytes;
        if open.share.total_bytes.fetch_add(bytes, Relaxed) + bytes > MAX_MEMORY_BYTES {
            open.share.give_up();
            open.sends.spill()?;
        }
        Ok(())
    }

    pub fn settle(&mut self, name: &str, key: u64, held: Unacked, outcome: Outcome) -> Result<()> {
        let what = "uncommitted acknowledgements on a connection";
        check_limit(self.acknowledgements, MAX_ACKNOWLEDGEMENTS, what)?;
        self.find(name)?.settled.push((key, held, outcome));
        self.acknowledgements += 1;
        Ok(())
    }

    /// Rejections are written after the commit: if a crash loses one, its message is just delivered again.
    /// So are acknowledgements to a non-durable subscription, which may have ended and would fail the commit.
    pub fn commit(&mut self, name: &str, writes: &mut Writes) -> Result<()> {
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
    pub fn abort(&mut self, name: &str) -> Result<FxHashMap<u64, Vec<Unacked>>> {
        let mut messages = FxHashMap::<_, Vec<_>>::default();
        for (key, held, _) in self.take(name)?.settled {
            messages.entry(key).or_default().push(held);
        }
        Ok(messages)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn any_name(&self) -> Option<String> {
        self.open.keys().next().cloned()
    }

    fn find(&mut self, name: &str) -> Result<&mut Open> {
        self.open.get_mut(name).ok_or_else(|| RequestError::unknown("transaction", name))
    }

    fn take(&mut self, name: &str) -> Result<Open> {
        let open = self.open.remove(name).ok_or_else(|| RequestError::unknown("transaction", name))?;
        self.acknowledgements -= open.settled.len();
        Ok(open)
    }
}
