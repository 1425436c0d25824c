use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a send does to a destination that is at its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Overflow {
    /// The send fails with [`Error::LimitReached`](crate::Error::LimitReached).
    #[default]
    Refuse,
    /// The oldest messages that no consumer holds are dropped.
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
    /// The rejection that moves a message to the dead-letter queue: by default the seventh.
    pub max_failures: Option<u32>,
    /// How long a message rests after its first rejection. It doubles with each one after. Zero by default.
    pub backoff: Duration,
    /// The longest rest: ten minutes by default.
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

    pub(crate) fn limits(&self, overflow: Overflow) -> bool {
        self.overflow == overflow && (self.max_messages.is_some() || self.max_bytes.is_some())
    }

    pub(crate) fn is_exceeded_by(&self, messages: u64, bytes: u64) -> bool {
        self.max_messages.is_some_and(|most| messages > most)
            || self.max_bytes.is_some_and(|most| bytes > most)
    }

    /// The rest that follows a message's `failures`th rejection.
    pub(crate) fn rest_after(&self, failures: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.max_backoff)
    }
}
