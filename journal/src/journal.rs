//! The handle that writers share.

use std::fmt::Display;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use bytes::Bytes;
use stowlog_disk::sync::Mutex;
use stowlog_disk::{Disk, Event, Notifier, Runtime, Step, Worker};

use crate::commit::Fate;
use crate::head::{Contents, Head};
use crate::recent::Recent;
use crate::tail::{Driver, Tail};
use crate::writer::Writer;
use crate::{
    Batch, Callbacks, Class, Commit, Config, Error, Found, Location, MAX_BATCH_BYTES, Pool, Position, Record,
    Recovery, Result, Segment, Value,
};

pub(crate) struct Shared {
    pub this: Weak<Shared>,
    pub pool: Arc<Pool>,
    pub head: Mutex<Head>,
    pub tail: Mutex<Tail>,
    pub writer: Mutex<Writer>,
    pub recent: Mutex<Recent>,
    pub callbacks: Arc<Callbacks>,
    /// Wakes the writer's worker.
    pub notifier: Notifier,
    pub stopped: Event,
}

impl Shared {
    pub fn step(&self) -> Step {
        let mut tail = self.tail.lock();
        match tail.driver {
            // The caller rings if it leaves work behind, but the seal is still this worker's to time.
            Driver::Caller => return Step::Sleep(crate::writer::LONE_GRACE),
            Driver::Nobody | Driver::Worker => tail.driver = Driver::Worker,
        }
        drop(tail);
        self.writer.lock().step(self)
    }

    pub fn wake_writer(&self) {
        let mut tail = self.tail.lock();
        if tail.driver == Driver::Nobody && tail.has_unwritten() {
            tail.hand_to_worker();
            drop(tail);
            self.notifier.notify();
        }
    }

    /// Writes what is pending on the calling thread if the worker has not been asked to, which saves
    /// a lone writer two hops between threads.
    pub fn write_if_alone(&self, fate: &Arc<Fate>) {
        let mut tail = self.tail.lock();
        let alone = tail.newest.as_ref().is_some_and(|(newest, alone)| *alone && Arc::ptr_eq(newest, fate));
        if tail.driver != Driver::Nobody || !tail.has_unwritten() {
            tail.lone = alone && tail.driver != Driver::Nobody;
            return;
        }
        tail.driver = Driver::Caller;
        drop(tail);
        let mut writer = self.writer.lock();
        writer.advance(self);
        let busy = writer.is_busy();
        drop(writer);
        let mut tail = self.tail.lock();
        tail.driver = Driver::Nobody;
        // Unless callers are taken to be alone, the worker may be asleep with no alarm set for the seal.
        if busy || tail.has_unwritten() || !tail.lone || tail.closing {
            tail.hand_to_worker();
            drop(tail);
            self.notifier.notify();
        }
    }
}

/// Counters of a running journal.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    /// The bytes of frames taken since opening, padding included.
    pub appended_bytes: u64,
    /// How many of them are not yet confirmed.
    pub unconfirmed_bytes: u64,
}

/// An open journal. Dropping it closes it.
pub struct Journal {
    pub(crate) shared: Arc<Shared>,
    workers: Mutex<Vec<Worker>>,
}

impl Journal {
    /// Opens or creates the journal on `disk`, and calls `replay` with the key and value of each record
    /// since the last [checkpoint](Self::checkpoint). [`Recovery`] takes the same steps one by one.
    pub fn open(
        disk: Disk,
        runtime: Runtime,
        config: Config,
        mut replay: impl FnMut(&[u8], &[u8]),
    ) -> Result<Self> {
        let mut recovery = Recovery::begin(disk, runtime, config)?;
        recovery.replay(|found| match found {
            Found::Record(record, _) => {
                replay(record.key(), record.value());
                Ok(())
            }
            Found::DamagedValue(_, _, damage) | Found::Gap(damage) => Err(Error::Corrupt(damage)),
        })?;
        recovery.finish()
    }

    pub(crate) fn start(shared: Arc<Shared>) -> Result<Self> {
        let journal = Self { shared, workers: Mutex::default() };
        let (shared, pool) = (journal.shared.clone(), journal.shared.pool.clone());
        if !pool.config.read_only {
            let (runtime, writer_notifier, pool_notifier) =
                (pool.runtime.clone(), shared.notifier.clone(), pool.notifier.clone());
            let mut workers = journal.workers.lock();
            workers.push(runtime.spawn("stowlog-writer", &writer_notifier, move || shared.step())?);
            workers.push(runtime.spawn("stowlog-spares", &pool_notifier, move || pool.step())?);
        }
        Ok(journal)
    }

    /// Appends one batch of `(key, value)` records, blocking first while too much is in flight.
    pub fn append(&self, records: &[(&[u8], &[u8])]) -> Result<Commit> {
        if records.iter().any(|(key, _)| key.len() > Record::MAX_KEY_BYTES) {
            return Err(Error::TooLarge);
        }
        let bytes = records.iter().map(|(key, value)| Record::size(key.len(), value.len())).sum();
        let checksums: Vec<_> = records.iter().map(|(_, value)| Value::checksum(&[value])).collect();
        let mut batch = self.block_on(|waker| self.poll_batch(bytes, Class::Growth, waker))?;
        for ((key, value), checksum) in records.iter().zip(checksums) {
            batch.push(key, Value::with_checksum(&[value], checksum));
        }
        Ok(batch.commit())
    }

    /// Ready with room for `bytes` of records. Pending while too much is in flight or a segment is
    /// being made, and then `waker` is woken when it is worth asking again.
    pub fn poll_batch(&self, bytes: usize, class: Class, waker: &Waker) -> Poll<Result<Batch<'_>>> {
        self.poll_room(bytes, class, false, waker)
    }

    /// Starts a new frame, and returns its position. Once the commit has resolved, everything before
    /// it is synced, and the position can be given to [`Journal::checkpoint`].
    pub fn poll_cut(&self, waker: &Waker) -> Poll<Result<(Position, Commit)>> {
        self.poll_room(0, Class::Maintenance, true, waker).map_ok(|mut batch| {
            batch.must_sync();
            (batch.frame_position(), batch.commit())
        })
    }

    /// Waits for [`Journal::poll_cut`] and its commit.
    pub fn cut(&self) -> Result<Position> {
        let (position, commit) = self.block_on(|waker| self.poll_cut(waker))?;
        commit.wait().map(|()| position)
    }

    fn block_on<T>(&self, mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
        let future = poll_fn(|context| poll(context.waker()));
        self.shared.pool.runtime.block_on(future, None).expect("there is no time-out")
    }

    fn poll_room(&self, bytes: usize, class: Class, cut: bool, waker: &Waker) -> Poll<Result<Batch<'_>>> {
        let shared = &*self.shared;
        if bytes > MAX_BATCH_BYTES {
            return Poll::Ready(Err(Error::TooLarge));
        }
        if shared.pool.config.read_only {
            return Poll::Ready(Err(Error::ReadOnly));
        }
        let mut tail = shared.tail.lock();
        shared.pool.health.check()?;
        if tail.closing {
            return Poll::Ready(Err(Error::Closed));
        }
        if cut {
            tail.close_frame();
        }
        match tail.poll_room(shared, bytes, class, waker) {
            Poll::Ready(Ok(())) => Poll::Ready(Ok(Batch::new(shared, tail, bytes))),
            Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
            Poll::Pending => Poll::Pending,
        }
    }

    /// Durably moves the start of replay to `start`, and records `anchor`, of at most 2 KiB, with it.
    /// Returns the numbers of the segments that replay no longer needs, for the caller to [retire](Pool::retire).
    pub fn checkpoint(&self, start: Position, anchor: &[u8]) -> Result<Vec<u64>> {
        let pool = &self.shared.pool;
        let change = |head: &mut Contents| (head.start, head.anchor) = (start, anchor.to_vec());
        self.shared.head.lock().update(&pool.health, change)?;
        let mut tail = self.shared.tail.lock();
        let passed = tail.chain.partition_point(|segment| segment.id().number < start.segment);
        Ok(tail.chain.drain(..passed).map(|segment| segment.id().number).collect())
    }

    /// The record at `location`, if it is among the newest and so still in memory.
    pub fn recent(&self, location: Location) -> Option<Bytes> {
        self.shared.recent.lock().get(location)
    }

    /// The segments that recovery would replay, oldest first.
    pub fn chain(&self) -> Vec<Arc<Segment>> {
        self.shared.tail.lock().chain.iter().cloned().collect()
    }

    /// All the segments.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.shared.pool
    }

    /// The thread that runs callbacks.
    pub fn callbacks(&self) -> &Arc<Callbacks> {
        &self.shared.callbacks
    }

    /// The current counters.
    pub fn stats(&self) -> Stats {
        let tail = self.shared.tail.lock();
        Stats { appended_bytes: tail.total_bytes, unconfirmed_bytes: tail.unconfirmed_bytes as u64 }
    }

    /// An error if the journal has stopped.
    pub fn health(&self) -> Result<()> {
        self.shared.pool.health.check()
    }

    /// Ready once the journal has stopped, and has failed all that was pending.
    pub fn poll_stopped(&self, waker: &Waker) -> Poll<()> {
        self.shared.stopped.poll(waker)
    }

    /// Stops the journal as a failed write would, because something that depends on it has failed.
    pub fn stop(&self, cause: &dyn Display) -> Error {
        self.shared.pool.health.stop(cause)
    }

    /// Writes what is pending, seals the log, releases the directory and runs the last callbacks.
    pub fn close(&self) -> Result<()> {
        self.shared.tail.lock().closing = true;
        self.shared.notifier.notify();
        self.shared.pool.close();
        let mut workers = self.workers.lock();
        workers.drain(..).for_each(Worker::join);
        self.shared.pool.release_directory();
        drop(workers);
        self.shared.callbacks.close();
        self.health()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // A failure has been logged, and has reached every commit that it affects.
        self.close().ok();
    }
}
