use std::sync::Arc;

use crate::{Address, DamagedMessage, MessageId};

/// Something that the store did by itself. See [`Options::on_event`](crate::Options::on_event).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message expired, and has been dropped or dead-lettered.
    Expired {
        /// Where it was.
        destination: Address,
        /// The id that it had there.
        id: MessageId,
    },
    /// A message has moved to a dead-letter queue.
    DeadLettered {
        /// Where it was.
        destination: Address,
        /// The id that it had there.
        id: MessageId,
        /// As in [`DeadLetter::reason`](crate::DeadLetter::reason).
        reason: String,
    },
    /// A message could not be read back.
    Damaged(Arc<DamagedMessage>),
    /// Opening has got this far with rebuilding the index. It comes on the opening thread.
    Rebuilding {
        /// The bytes of the journal that have been read.
        done_bytes: u64,
        /// The bytes to be read in all.
        total_bytes: u64,
    },
}

pub(crate) type EventHandler = Arc<dyn Fn(Event) + Send + Sync>;
