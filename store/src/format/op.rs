//! The records of the journal. Each is one change to the state, decided beforehand, so that applying
//! it needs no clock, no message and no judgement.

use serde::{Deserialize, Serialize};
use stowlog_journal::Record;

use super::keys;
use crate::state::{Kind, Phase};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::{MessageId, Policy};

/// The most that an op without names, keys or a policy takes.
const MAX_FIXED_BYTES: usize = 64;
/// The room to ask for, for such an op.
pub(crate) const OP_BYTES: usize = Record::size(MAX_FIXED_BYTES, 0);

/// An op is its record's key, in postcard, and only an [`Op::Append`] has a value. One too long for a
/// key is its record's value instead, under an empty key. The order of the variants is part of the format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(crate) enum Op<'a> {
    /// The value is the message, in which the envelope takes `envelope_bytes`.
    Append {
        id: MessageId,
        expires_ms: u64,
        envelope_bytes: u32,
    },
    Ack {
        track: AckStateId,
        sequence: u64,
        size: u32,
    },
    /// Acknowledges for every cursor that no transaction holds the message for.
    Remove {
        lane: LaneId,
        sequence: u64,
        size: u32,
    },
    Hold {
        track: AckStateId,
        sequence: u64,
        size: u32,
    },
    Release {
        track: AckStateId,
        sequence: u64,
        size: u32,
    },
    /// The message rests until the given time, unless that is zero.
    Reject {
        track: AckStateId,
        sequence: u64,
        failures: u32,
        until_ms: u64,
    },
    Rouse {
        track: AckStateId,
        sequence: u64,
        at_ms: u64,
    },
    Mark {
        track: AckStateId,
        mark: u64,
    },
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    /// Adds a duplicate key to its destination's window.
    Remember {
        key: &'a str,
        id: MessageId,
        destination: DestinationId,
    },
    SetLastValue {
        key: &'a str,
        id: MessageId,
    },
    Create {
        id: DestinationId,
        kind: Kind,
    },
    Configure {
        id: DestinationId,
        policy: Box<Policy>,
    },
    Advance {
        id: DestinationId,
        phase: Phase,
    },
    Destroy {
        id: DestinationId,
    },
    /// A subscription without a name is temporary.
    Subscribe {
        id: CursorId,
        name: &'a str,
        note: &'a str,
    },
    Unsubscribe {
        id: CursorId,
    },
    Purge {
        id: CursorId,
    },
    /// The store has been opened. What was temporary goes, and order numbers jump to `order`.
    Boot {
        order: u64,
    },
}

impl<'a> Op<'a> {
    pub fn from_record(record: Record<'a>) -> Option<Self> {
        postcard::from_bytes(if record.key().is_empty() { record.value() } else { record.key() }).ok()
    }

    /// Whether it concerns only messages that skip the journal, and so skips it too.
    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Append { id, .. } | Self::SetLastValue { id, .. } => id.lane.is_volatile(),
            Self::Remove { lane, .. } => lane.is_volatile(),
            Self::Ack { track, .. }
            | Self::Hold { track, .. }
            | Self::Release { track, .. }
            | Self::Reject { track, .. }
            | Self::Rouse { track, .. }
            | Self::Mark { track, .. } => track.lane.is_volatile(),
            Self::Put { key, .. } | Self::Delete { key } => keys::is_volatile(key),
            _ => false,
        }
    }
}
