//! Which consumer owns each message group of a queue, in bounded memory.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use stowlog::{Message, MessageId};

/// Groups beyond this many share owners by bucket. That costs balance, but never order.
const MAX_GROUPS: usize = 16_384;
const BUCKETS: u64 = 1024;
/// Ending a group may make readers look again at this many messages that they have skipped.
const MAX_RESCAN: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Slot {
    Group(u64),
    Bucket(u64),
}

/// A hash of a group's name.
#[derive(Clone, Copy, PartialEq)]
pub struct Group(u64);

impl Group {
    pub fn of(message: &Message) -> Option<Self> {
        let name = message.header("JMSXGroupID")?;
        Some(Group(BuildHasherDefault::<DefaultHasher>::new().hash_one(name)))
    }

    fn is_ended_by(message: &Message) -> bool {
        message.header("JMSXGroupSeq").is_some_and(|number| number.trim().starts_with('-'))
    }
}

struct Assignment {
    /// The key of its subscription.
    owner: u64,
    /// The latest of its messages that a reader has left for the owner.
    last_skipped: Option<MessageId>,
    /// Whether one of those is not selected by the owner, and so waits for the group to end.
    has_unselected: bool,
    /// Whether the group has ended, and begins again with the same owner.
    has_ended: bool,
}

#[derive(Default)]
pub struct Groups {
    assignments: HashMap<Slot, Assignment>,
    by_owner: BTreeSet<(u64, Slot)>,
    /// The owners that a message has been left for.
    awaited: BTreeSet<u64>,
    /// How many messages readers have left for their owners since they last restarted.
    skipped: usize,
    /// Counts the times that readers have had to restart from the head of the queue.
    pub restarts: u64,
}

impl Groups {
    fn slot(&self, group: Group) -> Option<Slot> {
        [Slot::Group(group.0), Slot::Bucket(group.0 % BUCKETS)]
            .into_iter()
            .find(|slot| self.assignments.contains_key(slot))
    }

    pub fn owner(&self, group: Group) -> Option<u64> {
        self.slot(group).map(|slot| self.assignments[&slot].owner)
    }

    /// Records that a reader has left a message for `owner`, which gets the group if it has none yet.
    pub fn skip(&mut self, group: Group, owner: u64, id: MessageId, is_selected: bool) {
        let assignment = self.assignment(group, owner);
        assignment.last_skipped = assignment.last_skipped.max(Some(id));
        assignment.has_unselected |= !is_selected;
        self.awaited.insert(owner);
        self.skipped += 1;
    }

    /// Records a delivery, and says whether it starts the group for its consumer.
    pub fn deliver(&mut self, group: Group, owner: u64, id: MessageId, message: &Message) -> bool {
        let is_first = std::mem::take(&mut self.assignment(group, owner).has_ended);
        if Group::is_ended_by(message) {
            self.end(group, id);
        }
        is_first
    }

    fn assignment(&mut self, group: Group, owner: u64) -> &mut Assignment {
        let has_room = self.assignments.len() < MAX_GROUPS;
        let free = if has_room { Slot::Group(group.0) } else { Slot::Bucket(group.0 % BUCKETS) };
        let slot = self.slot(group).unwrap_or(free);
        self.assignments.entry(slot).or_insert_with(|| {
            self.by_owner.insert((owner, slot));
            Assignment { owner, last_skipped: None, has_unselected: false, has_ended: true }
        })
    }

    /// If readers have skipped later messages of the group, only a restart lets another consumer have those in
    /// order. Where that would be slow, the group goes to the same consumer again.
    fn end(&mut self, group: Group, last: MessageId) {
        let slot = Slot::Group(group.0);
        let Some(assignment) = self.assignments.get_mut(&slot) else { return };
        let needs_restart = assignment.has_unselected || assignment.last_skipped > Some(last);
        if needs_restart && !assignment.has_unselected && self.skipped > MAX_RESCAN {
            assignment.has_ended = true;
            return;
        }
        self.by_owner.remove(&(assignment.owner, slot));
        self.assignments.remove(&slot);
        if needs_restart {
            self.restart();
        }
    }

    /// Frees the groups of a consumer.
    pub fn release(&mut self, owner: u64) {
        while let Some(&entry) =
            self.by_owner.range((owner, Slot::Group(0))..).next().filter(|entry| entry.0 == owner)
        {
            self.by_owner.remove(&entry);
            self.assignments.remove(&entry.1);
        }
        if self.awaited.contains(&owner) {
            self.restart();
        }
    }

    pub fn release_all(&mut self) {
        *self = Self { restarts: self.restarts + u64::from(self.skipped > 0), ..Self::default() };
    }

    fn restart(&mut self) {
        (self.restarts, self.skipped) = (self.restarts + 1, 0);
        self.awaited.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(order: u64) -> MessageId {
        MessageId::from_parts([order, 0, order])
    }

    #[test]
    fn groups_keep_their_owners_past_the_limit_in_bounded_memory() {
        let (mut groups, count) = (Groups::default(), 3 * MAX_GROUPS as u64);
        let mut owner_of = |number| groups.assignment(Group(number), number % 7).owner;
        let owners: Vec<_> = (0..count).map(&mut owner_of).collect();
        assert!((0..count).map(owner_of).eq(owners));
        assert!(groups.assignments.len() <= MAX_GROUPS + BUCKETS as usize);
    }

    #[test]
    fn ending_a_group_never_rescans_the_backlog_of_another() {
        let (mut groups, end) = (Groups::default(), Message::from("").with_header("JMSXGroupSeq", "-1"));
        (0..10_000).for_each(|order| groups.skip(Group(0), 1, id(order), true));
        groups.skip(Group(1), 2, id(10_000), true);
        groups.deliver(Group(1), 2, id(10_000), &end);
        assert_eq!(groups.owner(Group(1)), None);
        groups.skip(Group(2), 2, id(10_002), true);
        groups.deliver(Group(2), 2, id(10_001), &end);
        assert_eq!((groups.owner(Group(2)), groups.restarts), (Some(2), 0));
        assert!(groups.deliver(Group(2), 2, id(10_002), &Message::from("")));
    }
}
