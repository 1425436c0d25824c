//! What verifying and repairing have found.

use std::fmt;
use std::path::PathBuf;

use crate::{Address, Damage, DamagedMessage, MessageId};

/// The result of [`Options::verify`](crate::Options::verify). It prints as one line for each finding.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// How much of the journal and the index was read and checked.
    pub checked_bytes: u64,
    /// Every damaged place, by file and offset.
    pub damage: Vec<Damage>,
    /// The unacknowledged messages that are known to lie in those places.
    pub damaged_messages: Vec<DamagedMessage>,
}

impl Verification {
    /// Whether no damage was found.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty()
    }
}

/// The result of [`Options::repair`](crate::Options::repair). It prints as one line for each finding.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Repair {
    /// What was wrong.
    pub found: Verification,
    /// How many unacknowledged messages have been salvaged. It is zero if there was nothing to repair.
    pub kept_messages: u64,
    /// The messages that are known to be gone.
    pub lost: Vec<Loss>,
    /// Places that held changes of which no trace may be left: sends that `lost` cannot count,
    /// acknowledgements, or parts of transactions.
    pub lost_writes: Vec<Damage>,
    /// The messages whose acknowledgements may have been among those. They are flagged as redelivered.
    pub repeats: Vec<Repeat>,
    /// The queues, topics and subscriptions whose names were lost, under the names that they have now.
    pub renamed: Vec<String>,
    /// Where the damaged files and this report have been copied to, unless nothing was changed.
    pub originals: Option<PathBuf>,
}

/// The messages that one destination has lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// Where they had been sent.
    pub destination: Address,
    /// How many they are.
    pub messages: u64,
    /// The ids of those whose ids are still known.
    pub ids: Vec<MessageId>,
}

/// The messages that one queue or subscription may deliver again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repeat {
    /// The queue or the topic.
    pub destination: Address,
    /// The subscription, in a topic.
    pub subscription: Option<String>,
    /// How many they are, at most. They are its oldest.
    pub messages: u64,
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.damage.iter().try_for_each(|damage| writeln!(f, "damaged: {damage}"))?;
        self.damaged_messages.iter().try_for_each(|message| writeln!(f, "{message}"))
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.found.damage.iter().try_for_each(|damage| writeln!(f, "damaged: {damage}"))?;
        for Loss { destination, messages, ids } in &self.lost {
            writeln!(f, "lost from {destination}: {messages}")?;
            ids.iter().try_for_each(|id| writeln!(f, "  {id}"))?;
        }
        for Damage { path, offset, .. } in &self.lost_writes {
            writeln!(
                f,
                "other sends and acknowledgements may be lost: {} at offset {offset}",
                path.display()
            )?;
        }
        for Repeat { destination, subscription, messages } in &self.repeats {
            let subscription = subscription.as_ref().map(|name| format!(" to {name:?}")).unwrap_or_default();
            writeln!(f, "may be delivered again from {destination}{subscription}: up to {messages}")?;
        }
        self.renamed.iter().try_for_each(|name| writeln!(f, "has lost its name, and is now {name:?}"))
    }
}
