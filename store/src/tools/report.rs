//! What [`Store::report`](crate::Store::report) finds.

use serde::{Deserialize, Serialize};

/// What a store holds, and for whom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoreReport {
    /// When the report was begun, in milliseconds since the Unix epoch.
    pub time_ms: u64,
    /// The queues and then the topics, each by name.
    pub destinations: Vec<DestinationReport>,
    /// The prepared transactions, oldest first.
    pub in_doubt: Vec<InDoubt>,
    /// What the files are taken up by.
    pub disk: DiskReport,
}

/// The unacknowledged messages of a queue or a subscription. All of it is exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backlog {
    /// How many there are: a queue's depth, or a subscriber's lag.
    pub messages: u64,
    /// The bytes of their headers and bodies.
    pub bytes: u64,
    /// The timestamp of the first to arrive, in milliseconds since the Unix epoch.
    pub oldest_ms: Option<u64>,
    /// The open consumers.
    pub consumers: u64,
    /// How many messages those have.
    pub in_flight: u64,
}

/// A queue or a topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DestinationReport {
    /// Its name.
    pub name: String,
    /// Whether it is a topic.
    pub topic: bool,
    /// Whether it will be gone when the store is next opened.
    pub temporary: bool,
    /// Whether its consumers are given nothing for now.
    #[serde(default)]
    pub paused: bool,
    /// What has happened to its messages since the store was opened.
    #[serde(default)]
    pub counters: crate::Counters,
    /// A topic has the longest lag and the oldest message of its subscribers, and all their consumers.
    #[serde(flatten)]
    pub backlog: Backlog,
    /// The delayed messages that have yet to enter it.
    pub delayed: u64,
    /// An estimate of the room that its messages take in the journal, delayed and retained ones included.
    pub live_bytes: u64,
    /// An estimate of how much of that is consumed, and kept only for replay.
    pub retained_bytes: u64,
    /// An estimate, from a sample, of the garbage in the segments that its messages keep from being reused.
    pub reclaimable_bytes: u64,
    /// A topic's subscriptions, by name.
    pub subscribers: Vec<SubscriberReport>,
}

/// A subscription to a topic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SubscriberReport {
    /// Its name, which is empty if it is temporary.
    pub name: String,
    /// Its lag.
    #[serde(flatten)]
    pub backlog: Backlog,
    /// An estimate of the room that its lag takes in the journal. Subscribers share one copy.
    pub live_bytes: u64,
    /// An estimate of how much of that no other subscriber needs, which removing this one would free.
    pub exclusive_bytes: u64,
    /// As [`DestinationReport::reclaimable_bytes`].
    pub reclaimable_bytes: u64,
}

/// A transaction that has been prepared, and awaits its coordinator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InDoubt {
    /// The id that it was prepared under, in hexadecimal.
    pub xid: String,
    /// The messages that it sends.
    pub sends: u64,
    /// Its acknowledgements and changes of metadata.
    pub other_steps: u64,
    /// An estimate of the room that it takes in the journal.
    pub live_bytes: u64,
}

/// The parts of a store's files. The total is exact, and the line between live and reclaimable is an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DiskReport {
    /// The length of all the files, which is the sum of the other fields.
    pub total_bytes: u64,
    /// Messages that are still needed.
    pub live_bytes: u64,
    /// All else that is written in the journal: consumed messages, acknowledgements, padding and snapshots.
    pub reclaimable_bytes: u64,
    /// Room that is allocated for future writes, and belongs to no destination.
    pub spare_bytes: u64,
    /// The index.
    pub index_bytes: u64,
    /// Non-persistent messages that have left memory.
    pub spill_bytes: u64,
}
