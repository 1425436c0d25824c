//! Which of a subscription's feeds may read now. A wildcard over thousands of backlogs reads a few at
//! a time, since each one that reads has blocks of its own in memory.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

const MAX_ACTIVE_FEEDS: usize = 32;
/// After this many messages a feed makes way, if another is waiting.
const MESSAGES_PER_ACTIVATION: usize = 256;

/// Feeds are known by the keys of their destinations.
#[derive(Default)]
pub struct RoundRobin {
    /// Each with the messages that it has handled since it became active.
    active: FxHashMap<u64, usize>,
    short_of_credit: VecDeque<u64>,
    waiting: VecDeque<u64>,
}

impl RoundRobin {
    /// Whether a feed that may have something gets a turn now. If not, it is handed back later.
    pub fn admit(&mut self, feed: u64, has_credit: bool) -> bool {
        if self.active.len() == MAX_ACTIVE_FEEDS && !self.active.contains_key(&feed) {
            self.waiting.push_back(feed);
            return false;
        }
        self.active.entry(feed).or_default();
        if !has_credit {
            self.short_of_credit.push_back(feed);
        }
        has_credit
    }

    /// Records a turn, and returns the feed that takes this one's place, if any does.
    pub fn end_turn(&mut self, feed: u64, messages: usize, has_more: bool) -> Option<u64> {
        let handled = self.active.get_mut(&feed)?;
        *handled += messages;
        if has_more && (*handled < MESSAGES_PER_ACTIVATION || self.waiting.is_empty()) {
            return None;
        }
        self.active.remove(&feed);
        let next = self.waiting.pop_front()?;
        self.active.insert(next, 0);
        Some(next)
    }

    /// The feed that has waited longest for credit.
    pub fn next_for_credit(&mut self) -> Option<u64> {
        self.short_of_credit.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_feed_gets_the_place_of_one_that_is_empty_or_has_had_its_share() {
        let (mut round_robin, extra) = (RoundRobin::default(), MAX_ACTIVE_FEEDS as u64);
        assert!((0..extra + 2).all(|feed| round_robin.admit(feed, true) == (feed < extra)));
        assert_eq!(round_robin.end_turn(0, MESSAGES_PER_ACTIVATION - 1, true), None);
        assert_eq!(round_robin.end_turn(0, 1, true), Some(extra));
        assert!(!round_robin.admit(0, true) && round_robin.admit(extra, true));
        assert_eq!(round_robin.end_turn(1, 0, false), Some(extra + 1));
        assert_eq!(round_robin.end_turn(2, 0, false), Some(0));
    }
}
