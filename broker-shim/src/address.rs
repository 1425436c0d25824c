//! Names of queues and topics, and the wildcards that match them.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// The longest name of a destination or a pattern.
const MAX_NAME_BYTES: usize = 512;
/// Topics under this name carry the broker's own announcements.
pub(crate) const ADVISORY_PREFIX: &str = "ActiveMQ.Advisory.";
/// Temporary destinations are stored under this name, which clients cannot otherwise use.
pub(crate) const TEMPORARY_PREFIX: &str = "stowlog.temporary.";
/// Headers and queues with this prefix are the broker's own. Clients neither make nor see them.
pub(crate) const PRIVATE_PREFIX: &str = "stowlog.private.";
const VIRTUAL_TOPIC_PREFIX: &str = "VirtualTopic.";

/// Whether each message goes to one consumer or to every subscriber.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Each message goes to one consumer.
    Queue,
    /// Each message goes to every subscriber.
    Topic,
}

/// A queue or a topic, or a pattern of them: `/queue/orders`, `/topic/prices.*.eur`, `/queue/jobs.>`.
///
/// In a pattern, `*` stands for one dot-separated segment, and a final `>` for any number of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    /// Queue or topic.
    pub kind: Kind,
    /// The name without its prefix.
    pub name: String,
}

/// The text does not name a destination.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text:?} is not a destination: {reason}")]
pub struct AddressError {
    text: String,
    reason: &'static str,
}

impl Address {
    pub(crate) fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into() }
    }

    /// Whether the name has a wildcard in it.
    pub fn is_pattern(&self) -> bool {
        self.name.split('.').any(|segment| matches!(segment, "*" | ">"))
    }

    pub(crate) fn is_advisory(&self) -> bool {
        self.kind == Kind::Topic && self.name.starts_with(ADVISORY_PREFIX)
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.name.starts_with(TEMPORARY_PREFIX)
    }

    pub(crate) fn is_private(&self) -> bool {
        self.name.starts_with(PRIVATE_PREFIX)
    }

    /// Whether advisories tell of it.
    pub(crate) fn is_announced(&self) -> bool {
        !self.is_advisory() && !self.is_private()
    }

    pub(crate) fn is_virtual_topic(&self) -> bool {
        self.kind == Kind::Topic && self.name.starts_with(VIRTUAL_TOPIC_PREFIX)
    }

    /// The virtual topics that feed this queue, if it is named `Consumer.GROUP.VirtualTopic.NAME`.
    pub(crate) fn virtual_source(&self) -> Option<Address> {
        let (group, topic) = self.name.strip_prefix("Consumer.")?.split_once('.')?;
        let is_fed = self.kind == Kind::Queue && group != "*" && topic.starts_with(VIRTUAL_TOPIC_PREFIX);
        is_fed.then(|| Address::new(Kind::Topic, topic))
    }

    /// Whether everything that `other` names is also named by this. No wildcard reaches a temporary
    /// destination, and only one that starts with `ActiveMQ.Advisory.` reaches an advisory topic.
    pub fn covers(&self, other: &Address) -> bool {
        let is_hidden = other.is_temporary() || other.is_private();
        if self.kind != other.kind || is_hidden || self.is_advisory() != other.is_advisory() {
            return false;
        }
        let (mut ours, mut theirs) = (self.name.split('.'), other.name.split('.'));
        loop {
            match (ours.next(), theirs.next()) {
                (Some(">"), _) | (None, None) => return true,
                (Some("*"), Some(segment)) if segment != ">" => {}
                (Some(a), Some(b)) if a == b => {}
                _ => return false,
            }
        }
    }
}

/// Each prefix, its kind, and whether it names a temporary destination. The first of a sort is printed.
const PREFIXES: [(&str, Kind, bool); 6] = [
    ("/queue/", Kind::Queue, false),
    ("/topic/", Kind::Topic, false),
    ("/remote-temp-queue/", Kind::Queue, true),
    ("/remote-temp-topic/", Kind::Topic, true),
    ("queue://", Kind::Queue, false),
    ("topic://", Kind::Topic, false),
];

impl FromStr for Address {
    type Err = AddressError;

    /// A name without a prefix is a queue.
    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let (name, kind, temporary) = PREFIXES
            .iter()
            .find_map(|&(prefix, kind, temporary)| Some((text.strip_prefix(prefix)?, kind, temporary)))
            .unwrap_or((text, Kind::Queue, false));
        let reason = if name.is_empty() {
            "the name is empty"
        } else if name.len() > MAX_NAME_BYTES {
            "the name is longer than 512 bytes"
        } else if name.contains(|character: char| character.is_control() || character == ',') {
            "a name has no commas or control characters"
        } else if name.rsplit('.').skip(1).any(|segment| segment == ">") {
            "`>` may only be the last segment"
        } else if name.starts_with(PRIVATE_PREFIX) {
            "the name is reserved for the broker"
        } else if name.starts_with(TEMPORARY_PREFIX) != temporary {
            "temporary destinations are named by the broker"
        } else {
            return Ok(Address::new(kind, name));
        };
        Err(AddressError { text: text.chars().take(100).collect(), reason })
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sort = (self.kind, self.is_temporary());
        let prefix = PREFIXES.iter().find(|entry| (entry.1, entry.2) == sort).map_or("", |entry| entry.0);
        write!(out, "{prefix}{}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(pattern: &str, other: &str) -> bool {
        pattern.parse::<Address>().unwrap().covers(&other.parse().unwrap())
    }

    #[test]
    fn a_pattern_covers_names_and_narrower_patterns() {
        for (pattern, other) in
            [("a.>", "a"), ("a.>", "a.*.c"), ("a.>", "a.>"), ("*.b", "a.b"), ("a.*", "a.*")]
        {
            assert!(covers(pattern, other), "{pattern} {other}");
        }
        for (pattern, other) in
            [("a.*", "a"), ("a.*", "a.>"), ("a.b", "a.*"), ("a*", "ab"), (">", "/topic/a")]
        {
            assert!(!covers(pattern, other), "{pattern} {other}");
        }
    }

    #[test]
    fn wildcards_stop_at_advisories_and_temporary_destinations() {
        assert!(!covers("/topic/>", "/topic/ActiveMQ.Advisory.Connection"));
        assert!(!covers("/topic/>", "/topic/ActiveMQ.Advisory.>"));
        assert!(covers("/topic/ActiveMQ.Advisory.>", "/topic/ActiveMQ.Advisory.Connection"));
        assert!(!covers("/queue/>", "/remote-temp-queue/stowlog.temporary.1"));
    }

    #[test]
    fn bad_names_are_refused() {
        for text in
            ["", "/queue/", "a.>.b", "a\nb", "a,b", "/queue/stowlog.temporary.1", "/remote-temp-queue/a"]
        {
            assert!(text.parse::<Address>().is_err(), "{text:?}");
        }
    }
}
