use serde::{Deserialize, Serialize};

/// The backlog of a cursor. It counts the writes that have been submitted, durable yet or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CursorStats {
    /// The unacknowledged messages, those in flight and those held among them.
    pub messages: u64,
    /// The sum of their [sizes](crate::Message::size).
    pub bytes: u64,
    /// How many of them consumers have.
    pub in_flight: u64,
    /// How many of them large or prepared transactions have acknowledged.
    pub held: u64,
    /// The open consumers.
    pub consumers: usize,
    /// Each counted message has an [order number](crate::MessageId::order) below this, and each later one
    /// will not.
    pub next_order: u64,
}

/// The size and the counters of a store.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StoreStats {
    /// The length of all the files, which is what [`Options::max_disk`](crate::Options::max_disk) limits. It counts some that no other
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

/// What has happened to a destination's messages since the store was opened. A topic counts each
/// subscription's copy, except in `sent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counters {
    /// The messages that have entered it. A delayed one counts when it falls due.
    pub sent: u64,
    /// Those that have been acknowledged.
    pub acknowledged: u64,
    /// The deliveries that were flagged as redelivered.
    pub redelivered: u64,
    /// Those that have moved to a dead-letter queue.
    pub dead_lettered: u64,
    /// Those that have expired, whether they were dropped or dead-lettered.
    pub expired: u64,
    /// Those that were dropped to make room, at a limit or on a full disk.
    pub dropped: u64,
}
