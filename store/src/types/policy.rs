use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a send does when there is no room for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Overflow {
    /// The send fails with [`Error::LimitReached`](crate::Error::LimitReached), or on a full disk with
    /// [`Error::DiskFull`](crate::Error::DiskFull).
    #[default]
    Refuse,
    /// Messages that no consumer holds are dropped: the lowest priority first, and the oldest within it.
    DropOldest,
}

/// How a destination treats its messages. It is stored with the destination.
///
/// A topic's limits apply to the backlog of each subscription. Messages that the store has already
/// accepted, such as a delayed one falling due or a dead letter, are never refused.
///
/// A later release may add fields, so end a literal with `..Policy::default()`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The most unacknowledged messages. There is no limit by default.
    pub max_messages: Option<u64>,
    /// The most bytes of headers and bodies in them. There is no limit by default.
    pub max_bytes: Option<u64>,
    /// What happens at either limit.
    pub overflow: Overflow,
    /// What happens when the disk, or [`Options::max_disk`](crate::Options::max_disk), has no room for a
    /// send. With [`Overflow::DropOldest`] the destination drops its own messages to make room, and refuses
    /// the send only when it has none left to drop.
    pub when_disk_full: Overflow,
    /// The rejection that moves a message to the dead-letter queue: by default the seventh.
    pub max_failures: Option<u32>,
    /// How long a message waits after its first rejection. It doubles with each one after. Zero by default.
    pub backoff: Duration,
    /// The longest back-off: ten minutes by default.
    pub max_backoff: Duration,
    /// The queue that takes dead letters: `DLQ` by default. It is created when it is first needed.
    pub dead_letter_queue: String,
    /// Whether an expired message becomes a dead letter. By default it is dropped.
    pub dead_letter_expired: bool,
    /// How many of the latest duplicate keys are remembered: 100,000 by default.
    pub duplicate_window: u32,
    /// Keeps each message for this long after it is consumed, for [replay](crate::Destination::replay). That
    /// covers the messages sent from then on, purged and dead-lettered ones too, until they expire.
    pub retain_for: Option<Duration>,
    /// Keeps the most lately consumed messages, up to this many bytes of headers and bodies. With
    /// `retain_for` too, a message goes at the first limit. With neither, the default, none is kept.
    pub retain_bytes: Option<u64>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_messages: None,
            max_bytes: None,
            overflow: Overflow::Refuse,
            when_disk_full: Overflow::Refuse,
            max_failures: Some(7),
            backoff: Duration::ZERO,
            max_backoff: Duration::from_secs(600),
            dead_letter_queue: "DLQ".into(),
            dead_letter_expired: false,
            duplicate_window: 100_000,
            retain_for: None,
            retain_bytes: None,
        }
    }
}

impl Policy {
    pub(crate) fn retains(&self) -> bool {
        self.retain_for.is_some() || self.retain_bytes.is_some()
    }

    #[inline]
    pub(crate) fn has_limit(&self) -> bool {
        self.max_messages.is_some() || self.max_bytes.is_some()
    }

    pub(crate) fn limits(&self, overflow: Overflow) -> bool {
        self.overflow == overflow && self.has_limit()
    }

    /// Whether a message's `failures`th rejection makes it a dead letter.
    pub(crate) fn is_last_failure(&self, failures: u32) -> bool {
        self.max_failures.is_some_and(|most| failures >= most)
    }

    pub(crate) fn is_exceeded_by(&self, messages: u64, bytes: u64) -> bool {
        self.max_messages.is_some_and(|most| messages > most)
            || self.max_bytes.is_some_and(|most| bytes > most)
    }

    /// The back-off that follows a message's `failures`th rejection.
    pub(crate) fn backoff_after(&self, failures: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max_backoff)
    }
}
