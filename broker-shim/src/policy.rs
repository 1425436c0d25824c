//! Turns the configured rules into the store's policy for one destination.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use stowlog::{Overflow, Policy};

use crate::size::deserialize_optional_size;
use crate::{Address, Kind};

const DEAD_LETTER_QUEUE: &str = "ActiveMQ.DLQ";

/// One `[[destination]]` table of the configuration file. What it leaves out stays as it was.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DestinationPolicy {
    #[serde(rename = "match")]
    pattern: Address,
    max_messages: Option<u64>,
    #[serde(default, deserialize_with = "deserialize_optional_size")]
    max_bytes: Option<u64>,
    when_full: Option<WhenFull>,
    /// Zero means never.
    dead_letter_after: Option<u32>,
    #[serde(default, with = "humantime_serde")]
    backoff: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    max_backoff: Option<Duration>,
    #[serde(default, deserialize_with = "queue_name")]
    dead_letter_queue: Option<String>,
    dead_letter_expired: Option<bool>,
    duplicate_window: Option<u32>,
    #[serde(default, with = "humantime_serde")]
    retain_for: Option<Duration>,
    #[serde(default, deserialize_with = "deserialize_optional_size")]
    retain_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum WhenFull {
    Refuse,
    DropOldest,
}

fn queue_name<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let address = Address::deserialize(input)?;
    if address.kind != Kind::Queue || address.is_pattern() || address.is_temporary() {
        return Err(de::Error::custom("expected the name of one queue"));
    }
    Ok(Some(address.name))
}

/// The queues that dead letters can go to.
pub(crate) fn dead_letter_queues(rules: &[DestinationPolicy]) -> Vec<Address> {
    let names = rules.iter().filter_map(|rule| rule.dead_letter_queue.as_deref()).chain([DEAD_LETTER_QUEUE]);
    BTreeSet::from_iter(names).into_iter().map(|name| Address::new(Kind::Queue, name)).collect()
}

/// The policy that the broker gives `address`: ActiveMQ's conventions, then each rule that matches.
pub(crate) fn policy_for(rules: &[DestinationPolicy], address: &Address) -> Policy {
    let mut policy = Policy {
        dead_letter_queue: DEAD_LETTER_QUEUE.into(),
        dead_letter_expired: !address.is_temporary(),
        ..Policy::default()
    };
    for rule in rules.iter().filter(|rule| rule.pattern.covers(address)) {
        policy = Policy {
            max_messages: rule.max_messages.or(policy.max_messages),
            max_bytes: rule.max_bytes.or(policy.max_bytes),
            overflow: match rule.when_full {
                Some(WhenFull::Refuse) => Overflow::Refuse,
                Some(WhenFull::DropOldest) => Overflow::DropOldest,
                None => policy.overflow,
            },
            max_failures: rule.dead_letter_after.map_or(policy.max_failures, |n| (n > 0).then_some(n)),
            backoff: rule.backoff.unwrap_or(policy.backoff),
            max_backoff: rule.max_backoff.unwrap_or(policy.max_backoff),
            dead_letter_queue: rule.dead_letter_queue.clone().unwrap_or(policy.dead_letter_queue),
            dead_letter_expired: rule.dead_letter_expired.unwrap_or(policy.dead_letter_expired),
            duplicate_window: rule.duplicate_window.unwrap_or(policy.duplicate_window),
            retain_for: rule.retain_for.or(policy.retain_for),
            retain_bytes: rule.retain_bytes.or(policy.retain_bytes),
        };
    }
    // A dead letter has nowhere further to go.
    if address.kind == Kind::Queue && address.name == policy.dead_letter_queue {
        (policy.max_failures, policy.dead_letter_expired) = (None, false);
    }
    policy
}
