use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::engine::{Need, Report};
use crate::open::running::Running;
use crate::types::limits::check_name;
use crate::write::transaction::metadata_key;
use crate::{Address, Completion, Destination, Error, Options, Queue, Result, Topic, Transaction};

/// An open directory of queues and topics.
///
/// It closes when it and every handle made from it have been dropped, after finishing the writes that
/// were submitted.
#[derive(Clone)]
pub struct Store {
    pub(crate) running: Arc<Running>,
}

/// The size and the counters of a store.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StoreStats {
    /// The length of all the files, which is what [`Options::max_disk`] limits. It counts some that no other
    /// field does, such as a freed segment that a reader still holds, and what a repair has set aside.
    pub disk_bytes: u64,
    /// The bytes of the live messages on the disk, as of the last checkpoint.
    pub live_bytes: u64,
    /// The length of the segment files in use.
    pub journal_bytes: u64,
    /// The length of the spare segment files, the reserves for a full disk among them.
    pub spare_bytes: u64,
    /// The length of the index's file.
    pub index_bytes: u64,
    /// The length of the spill files.
    pub spill_bytes: u64,
    /// What has been added to the journal since opening, padding included.
    pub appended_bytes: u64,
    /// How much of that is not yet confirmed.
    pub unconfirmed_bytes: u64,
    /// What compaction has copied since opening.
    pub compacted_bytes: u64,
    /// The checkpoints since opening.
    pub checkpoints: u64,
    /// How often a damaged message has been met since opening.
    pub damaged_messages: u64,
}

impl Store {
    /// Opens or creates the store in `directory`, with the default [`Options`].
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(directory)
    }

    /// Opens a new store that lives in memory, for tests.
    pub fn in_memory() -> Result<Self> {
        Options::new().in_memory()
    }

    pub(crate) fn new(running: Running) -> Self {
        Self { running: Arc::new(running) }
    }

    /// Opens or creates a queue. The name is any text of 1 to [`MAX_NAME_BYTES`](crate::MAX_NAME_BYTES) bytes.
    ///
    /// It does not wait for the disk. A new queue is durable by the time any later write is.
    pub fn queue(&self, name: &str) -> Result<Queue> {
        self.find_or_create(name, false, false).map(Queue::new)
    }

    /// Opens or creates a topic, as [`Store::queue`] does a queue.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        self.find_or_create(name, true, false).map(Topic::new)
    }

    /// Opens a queue, or creates one that is gone, with its messages, when the store is next opened.
    pub fn temporary_queue(&self, name: &str) -> Result<Queue> {
        self.find_or_create(name, false, true).map(Queue::new)
    }

    /// Opens a topic, or creates one that is gone, with its messages, when the store is next opened.
    pub fn temporary_topic(&self, name: &str) -> Result<Topic> {
        self.find_or_create(name, true, true).map(Topic::new)
    }

    /// The queue with this name, if there is one.
    pub fn find_queue(&self, name: &str) -> Option<Queue> {
        self.find(name, false).map(Queue::new)
    }

    /// The topic with this name, if there is one.
    pub fn find_topic(&self, name: &str) -> Option<Topic> {
        self.find(name, true).map(Topic::new)
    }

    /// All the queues, by name.
    pub fn queues(&self) -> Vec<Queue> {
        self.list(false).map(Queue::new).collect()
    }

    /// All the topics, by name.
    pub fn topics(&self) -> Vec<Topic> {
        self.list(true).map(Topic::new).collect()
    }

    fn find(&self, name: &str, topic: bool) -> Option<Destination> {
        let inner = self.running.lock();
        let id = inner.state.find(name, topic)?;
        Some(Destination::new(self, id, inner.state.destinations[&id].address()?.clone()))
    }

    fn find_or_create(&self, name: &str, topic: bool, temporary: bool) -> Result<Destination> {
        check_name(name)?;
        if let Some(found) = self.find(name, topic) {
            return Ok(found);
        }
        let address = Address { name: name.into(), topic, temporary };
        let ((id, address), _) = self.running.run_now(|sequencer| sequencer.find_or_create(&address))?;
        Ok(Destination::new(self, id, address))
    }

    fn list(&self, topic: bool) -> impl Iterator<Item = Destination> {
        let inner = self.running.lock();
        let named =
            inner.state.destinations.iter().filter_map(|(id, found)| Some((*id, found.address()?.clone())));
        let mut named: Vec<_> = named.filter(|(_, address)| address.topic == topic).collect();
        drop(inner);
        named.sort_unstable_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        named.into_iter().map(|(id, address)| Destination::new(self, id, address))
    }

    /// Begins a transaction. It costs nothing until it is used.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.clone())
    }

    /// The value that [`Transaction::put_metadata`] last gave `key`.
    pub fn metadata(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.running
            .with(|inner| Ok(inner.state.table.get(&metadata_key(key.as_ref()))?.map(|value| value.to_vec())))
    }

    /// The keys of metadata that start with `prefix`, in order, with their values.
    pub fn metadata_with_prefix(
        &self,
        prefix: impl AsRef<[u8]>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + 'static {
        let (store, first) = (self.clone(), metadata_key(prefix.as_ref()));
        let (end, mut next) = (first.prefix_end(), Some(first));
        std::iter::from_fn(move || {
            let from = next.take()?;
            let entry = store.running.with(|inner| {
                let entry = inner.state.table.range(&from, &end).next().transpose()?;
                next = entry.as_ref().map(|(key, _)| key.clone().bytes(&[0]));
                Ok(entry.map(|(key, value)| (key[1..].to_vec(), value.to_vec())))
            });
            entry.transpose()
        })
    }

    /// Resolves once everything submitted before it is synced, under [`Durability::Periodic`](crate::Durability) too.
    pub fn flush(&self) -> Completion<()> {
        self.running.submit(None, |sequencer| {
            if matches!(sequencer.flow.durability, crate::Durability::Periodic(_)) {
                sequencer.open(Need::release(1))?;
                sequencer.must_sync();
            }
            Ok(())
        })
    }

    /// Resolves once the writes submitted before it are no longer queued for room. Await it before
    /// taking more from a socket, and the disk sets the pace.
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + Unpin + 'static {
        let mut turn = self.running.submit(None, |_| Ok(()));
        std::future::poll_fn(move |context| turn.poll_admitted(context.waker()))
    }

    /// Checkpoints, and reclaims all the space that is worth reclaiming now. The store does so by itself,
    /// but only once garbage rivals the live data.
    pub fn compact(&self) -> Completion<()> {
        let core = &self.running;
        core.journal.pool().stop_large_segments();
        let (slot, completion) = core.promise(false);
        let asked = core.submit(None, move |sequencer| {
            sequencer.flow.pace.compactors.push(slot.clone());
            sequencer.core.notifiers.checkpointer.notify();
            Ok(())
        });
        asked.admission().map_or_else(Completion::refused, |_| completion)
    }

    /// How the disk is reached, such as `io_uring, direct I/O`.
    pub fn io_path(&self) -> String {
        self.running.disk.describe()
    }

    /// The size and the counters.
    pub fn stats(&self) -> StoreStats {
        let core = &self.running;
        let Report { checkpoints, compacted_bytes, live_bytes, index_bytes, .. } = core.lock().flow.report;
        let ((journal_bytes, spare_bytes), journal) = (core.journal.pool().bytes(), core.journal.stats());
        StoreStats {
            disk_bytes: core.disk.used_bytes().unwrap_or(journal_bytes + spare_bytes + index_bytes),
            live_bytes,
            journal_bytes,
            spare_bytes,
            index_bytes,
            spill_bytes: core.spill.files().into_iter().map(|(_, bytes)| u64::from(bytes)).sum(),
            appended_bytes: journal.appended_bytes,
            unconfirmed_bytes: journal.unconfirmed_bytes,
            compacted_bytes,
            checkpoints,
            damaged_messages: core.damaged_messages.load(Ordering::Relaxed),
        }
    }

    /// An error if the store has stopped or been closed.
    pub fn health(&self) -> Result<()> {
        self.running.with(|_| Ok(()))
    }

    /// Calls `callback` with the cause if a failure stops the open store, or has done so, even one of a
    /// write that nobody waits for. It runs on the thread that runs callbacks.
    pub fn on_stop(&self, callback: impl FnOnce(Error) + Send + 'static) {
        self.running.lock().flow.on_stop.push(Box::new(callback));
        self.running.notifiers.admission.notify();
    }

    /// Finishes the writes that were submitted, and releases the directory. Every handle then returns
    /// [`Error::Closed`].
    pub fn close(&self) -> Result<()> {
        self.running.close()
    }

    pub(crate) fn check_owns(&self, other: &Store) -> Result<()> {
        if Arc::ptr_eq(&self.running, &other.running) {
            Ok(())
        } else {
            Err(Error::Invalid("the handle belongs to another store"))
        }
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.running.disk.path("")).finish()
    }
}
