//! What operators need: seeing inside a store, copying it, and moving its data.

mod backup;
mod export;
mod import;
mod line;
mod load;
mod parse;
mod pipeline;
mod records;
mod replay;
mod report;
mod survey;

pub use stowlog_journal::BackupStats;

pub use self::line::TransferStats;
pub use self::records::RecordInfo;
pub use self::report::{Backlog, DestinationReport, DiskReport, InDoubt, StoreReport, SubscriberReport};
