//! What operators need: seeing inside a store, copying it, and moving its data.

mod backup;
mod peek;
mod report;
mod survey;

pub use stowlog_journal::BackupStats;

pub use self::report::{Backlog, DestinationReport, DiskReport, InDoubt, StoreReport, SubscriberReport};
