use stowlog_disk::sync::MutexGuard;
use stowlog_disk::{Notifier, prefetch};

use crate::tail::{Flusher, Tail};
use crate::{Commit, Location, Position, Record, Value};

/// How far ahead of the records their room is fetched into the cache.
const PREFETCH_BYTES: usize = 2048;

/// Room at the end of the journal for records that become durable together. Other writers wait while
/// it is held. Dropping it discards its records.
pub struct Batch<'a> {
    writer: &'a Notifier,
    pub(crate) tail: MutexGuard<'a, Tail>,
    /// Offsets in the open frame.
    at: usize,
    limit: usize,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(writer: &'a Notifier, tail: MutexGuard<'a, Tail>, bytes: usize) -> Self {
        let at = tail.open.as_ref().expect("a frame is open").used;
        Self { writer, tail, at, limit: at + bytes }
    }

    /// Adds a record, and returns where it will be.
    ///
    /// # Panics
    /// If the key is longer than [`Record::MAX_KEY_BYTES`], or the batch outgrows the room it asked for.
    pub fn push(&mut self, key: &[u8], value: Value<'_>) -> Location {
        let (start, bytes) = (self.at, Record::size(key.len(), value.bytes()));
        assert!(start + bytes <= self.limit, "a batch stays within the room that it asked for");
        Record::encode(&mut self.tail.slab[start..start + bytes], key, value);
        self.at += bytes;
        let Position { segment, offset } = self.tail.position;
        Location { segment, offset: offset + start as u32, bytes: bytes as u32 }
    }

    /// How much of the room is left.
    pub fn room(&self) -> usize {
        self.limit - self.at
    }

    /// How many bytes of frames the journal has taken since it was opened.
    pub fn journal_bytes(&self) -> u64 {
        self.tail.total_bytes + self.at as u64
    }

    /// The length of the segment that it is in.
    pub fn segment_bytes(&self) -> u32 {
        self.tail.chain.back().map_or(0, |segment| segment.id().bytes)
    }

    /// Syncs before confirming, even if the journal's syncs are periodic.
    pub fn must_sync(&mut self) {
        self.tail.open.as_mut().expect("a frame is open").must_sync = true;
    }

    /// Hands the records to the writer.
    pub fn commit(mut self) -> Commit {
        let tail = &mut *self.tail;
        let open = tail.open.as_mut().expect("a frame is open");
        let bytes = (self.at - std::mem::replace(&mut open.used, self.at)).min(PREFETCH_BYTES);
        let ahead = self.at + PREFETCH_BYTES;
        prefetch(tail.slab.get(ahead - bytes..ahead).unwrap_or_default());
        open.batches += 1;
        let first = open.batches == 1;
        let status = open.status.clone();
        if let Some((_, alone)) = &mut tail.newest {
            *alone &= first;
        }
        let is_last = tail.awaited_batches.is_some_and(|awaited| tail.gathered_batches() >= awaited);
        if is_last {
            (tail.awaited_batches, tail.flusher) = (None, Flusher::Nobody);
        }
        if tail.flusher != Flusher::Nobody {
            return Commit::new(status, false);
        }
        if (is_last || tail.lone && first) && tail.closed.is_empty() {
            return Commit::new(status, true);
        }
        tail.hand_to_worker();
        drop(self.tail);
        self.writer.notify();
        Commit::new(status, false)
    }
}
