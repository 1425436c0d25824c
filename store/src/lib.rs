//! A storage engine for message persistence: durable queues and topics that lose no confirmed message,
//! run at the speed of the disk, and hold any backlog in fixed memory.
//!
//! ```
//! # let directory = tempfile::tempdir().unwrap();
//! let store = stowlog::Store::open(&directory)?;
//! let jobs = store.queue("jobs")?;
//!
//! jobs.send("resize photo 7").wait()?; // on the disk when this returns
//!
//! let job = jobs.consumer().recv()?;
//! assert_eq!(job.body(), "resize photo 7");
//! job.ack().wait()?; // without this, the job is delivered again
//! # Ok::<(), stowlog::Error>(())
//! ```
//!
//! Start at [`Store`]. Every write returns a [`Completion`], which can be awaited under any runtime,
//! waited for, or given a callback. Handles are cheap to clone and to share between threads.

mod browser;
mod check;
mod chores;
mod codec;
mod completion;
mod consumer;
mod cursor;
mod delayed;
mod delivery;
mod destination;
mod directory;
mod engine;
mod error;
mod event;
#[cfg(test)]
mod fixture_is_complete;
mod id;
mod intent;
mod limits;
mod message;
mod open;
mod options;
mod policy;
mod prepared;
mod queue;
mod running;
mod state;
mod store;
mod time;
mod tools;
mod topic;
mod transaction;
mod upkeep;
mod walk;

pub use browser::{Browser, Stored};
pub use bytes::Bytes;
pub use check::{Loss, Repair, Repeat, Verification};
pub use completion::Completion;
pub use consumer::{Consumer, Verdict};
pub use cursor::{Cursor, CursorStats};
pub use delayed::Delayed;
pub use delivery::{Delivery, Lease};
pub use destination::Destination;
pub use engine::Sent;
pub use error::{Damage, DamagedMessage, Error, Result};
pub use event::Event;
pub use id::{Address, MessageId};
pub use intent::Intent;
pub use limits::{
    MAX_KEY_BYTES, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, MAX_NOTE_BYTES, MAX_PRIORITY, MAX_REPORTED_SENDS,
};
pub use message::{DeadLetter, Message};
#[doc(hidden)]
pub use options::Tuning;
pub use options::{Durability, Options};
pub use policy::{Overflow, Policy};
pub use prepared::{Heuristic, Prepared};
pub use queue::Queue;
pub use store::{Store, StoreStats};
pub use stowlog_disk::IoMode;
pub use tools::{
    Backlog, BackupStats, DestinationReport, DiskReport, InDoubt, RecordInfo, StoreReport, SubscriberReport,
    TransferStats,
};
pub use topic::Topic;
pub use transaction::Transaction;
