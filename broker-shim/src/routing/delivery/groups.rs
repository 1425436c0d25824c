//! Which consumer owns each message group of a queue, in bounded memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use stowlog::Message;

/// Groups beyond this many share owners by bucket. That costs balance, but never order.
const MAX_GROUPS: usize = 16_384;
const BUCKETS: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Group(u64),
    Bucket(u64),
}

/// A hash of a group's name.
#[derive(Clone, Copy)]
pub struct Group(u64);

impl Group {
    pub fn of(message: &Message) -> Option<Self> {
        let name = message.header("JMSXGroupID")?;
        Some(Group(BuildHasherDefault::<DefaultHasher>::new().hash_one(name)))
    }

    pub fn is_closed_by(message: &Message) -> bool {
        message.header("JMSXGroupSeq").is_some_and(|number| number.trim().starts_with('-'))
    }
}

/// Owners are known by the keys of their subscribers.
#[derive(Default)]
pub struct Groups {
    owners: HashMap<Slot, u64>,
    /// Whether any consumer has passed over another's message since they last started again.
    has_skipped: bool,
}

impl Groups {
    pub fn owner(&self, group: Group) -> Option<u64> {
        self.owners
            .get(&Slot::Group(group.0))
            .or_else(|| self.owners.get(&Slot::Bucket(group.0 % BUCKETS)))
            .copied()
    }

    /// Whether `subscriber` must leave a message of this group for its owner.
    pub fn must_skip(&mut self, group: Group, subscriber: u64) -> bool {
        let is_anothers = self.owner(group).is_some_and(|owner| owner != subscriber);
        self.has_skipped |= is_anothers;
        is_anothers
    }

    pub fn assign(&mut self, group: Group, subscriber: u64) {
        let has_room = self.owners.len() < MAX_GROUPS;
        self.owners.insert(
            if has_room { Slot::Group(group.0) } else { Slot::Bucket(group.0 % BUCKETS) },
            subscriber,
        );
    }

    /// Frees one group, and says whether consumers must look again at what they skipped.
    pub fn close(&mut self, group: Group) -> bool {
        self.owners.remove(&Slot::Group(group.0)).is_some() && std::mem::take(&mut self.has_skipped)
    }

    /// Frees the groups of some owners, and says the same.
    pub fn release(&mut self, is_released: impl Fn(u64) -> bool) -> bool {
        let before = self.owners.len();
        self.owners.retain(|_, owner| !is_released(*owner));
        self.owners.len() < before && std::mem::take(&mut self.has_skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_keep_their_owners_past_the_limit_in_bounded_memory() {
        let (mut groups, count) = (Groups::default(), 3 * MAX_GROUPS as u64);
        let mut owner_of = |number| {
            if groups.owner(Group(number)).is_none() {
                groups.assign(Group(number), number % 7);
            }
            groups.owner(Group(number))
        };
        let owners: Vec<_> = (0..count).map(&mut owner_of).collect();
        assert!((0..count).map(owner_of).eq(owners));
        assert!(groups.owners.len() <= MAX_GROUPS + BUCKETS as usize);
    }
}
