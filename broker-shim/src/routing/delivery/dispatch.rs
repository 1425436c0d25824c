//! Shares one cursor's messages among its consumers.
//!
//! There is no dispatcher task. Whichever consumer is awake takes a message from the store and dispatches
//! it to the one whose turn it is, which may be itself. It dispatches only to consumers with its own
//! selector, since any other might not yet have seen an earlier message that it wants.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use stowlog::Delivery;

use super::groups::{Group, Groups};
use super::inbox::{Dispatched, Notice, Subscriber};
use crate::routing::naming::Destination;

/// It stays locked from taking a message until that is dispatched, so each consumer gets its share in order.
pub type SharedDispatcher = Arc<Mutex<Dispatcher>>;

/// The dispatcher of each queue that has consumers, by the queue's key.
#[derive(Default)]
pub struct Dispatchers(Mutex<FxHashMap<u64, SharedDispatcher>>);

impl Dispatchers {
    pub fn get(&self, queue: &Destination) -> SharedDispatcher {
        self.0.lock().entry(queue.key).or_default().clone()
    }

    /// Forgets a queue's dispatcher if no feed has it any more.
    pub fn release(&self, key: u64) {
        let mut all = self.0.lock();
        if all.get(&key).is_some_and(|dispatcher| Arc::strong_count(dispatcher) == 1) {
            all.remove(&key);
        }
    }
}

struct Member {
    subscriber: Arc<Subscriber>,
    waker: Waker,
}

#[derive(Default)]
pub struct Dispatcher {
    /// By priority, and then with the one that has waited longest first.
    members: Vec<Member>,
    exclusive: Option<u64>,
    /// Made by the first grouped message. Until then consumers need no filter for groups.
    pub groups: Option<Arc<Mutex<Groups>>>,
    /// Moves when consumers must start again from the head of the queue, with a new filter.
    pub round: u64,
}

impl Dispatcher {
    pub fn join(&mut self, subscriber: Arc<Subscriber>, waker: Waker) {
        if subscriber.is_exclusive && self.exclusive.is_none() {
            self.exclusive = Some(subscriber.key);
            self.release_groups(|_| true);
        }
        self.enqueue(Member { subscriber, waker });
    }

    /// The subscriber must have given its messages back already, or later ones would overtake them.
    pub fn leave(&mut self, key: u64) {
        self.members.retain(|member| member.subscriber.key != key);
        self.release_groups(|owner| owner == key);
        if self.exclusive == Some(key) {
            let candidates = self
                .members
                .iter()
                .map(|member| &member.subscriber)
                .filter(|subscriber| subscriber.is_exclusive);
            self.exclusive = candidates
                .min_by_key(|subscriber| (!subscriber.priority, subscriber.key))
                .map(|subscriber| subscriber.key);
            self.wake_all();
        }
    }

    pub fn may_take(&self, subscriber: &Subscriber) -> bool {
        self.exclusive.is_none_or(|key| key == subscriber.key)
    }

    /// Dispatches a message that `taker` has spent a credit on. The credit returns if another gets it.
    pub fn dispatch(&mut self, taker: &Subscriber, delivery: Delivery, target: &Arc<Destination>) {
        let group = Group::of(&delivery).filter(|_| !target.stored().is_topic());
        let closes_group = group.is_some() && Group::is_closed_by(&delivery);
        let is_owned = group.is_some_and(|group| self.groups().owner(group).is_some());
        let starts_group = group.is_some() && !is_owned;
        let notice = Notice::Dispatched(Dispatched { delivery, target: target.clone(), starts_group });
        let receiver = if is_owned || self.exclusive.is_some() || self.members.len() == 1 {
            taker.notify(notice);
            taker.key
        } else {
            self.give_in_turn(taker, notice)
        };
        let Some(group) = group else { return };
        if starts_group {
            self.groups().assign(group, receiver);
        }
        if closes_group && self.groups().close(group) {
            self.start_again();
        }
    }

    fn give_in_turn(&mut self, taker: &Subscriber, mut notice: Notice) -> u64 {
        for (position, Member { subscriber, .. }) in self.members.iter().enumerate() {
            if subscriber.key == taker.key {
                taker.notify(notice);
                return self.send_to_back(position);
            }
            if subscriber.has_credit() && subscriber.selector == taker.selector {
                let Some(refused) = subscriber.offer(notice) else {
                    taker.add_credit(1);
                    return self.send_to_back(position);
                };
                notice = refused;
            }
        }
        unreachable!("a taker is a member")
    }

    fn send_to_back(&mut self, position: usize) -> u64 {
        let member = self.members.remove(position);
        let key = member.subscriber.key;
        self.enqueue(member);
        key
    }

    fn enqueue(&mut self, member: Member) {
        let position =
            self.members.partition_point(|other| other.subscriber.priority >= member.subscriber.priority);
        self.members.insert(position, member);
    }

    fn groups(&mut self) -> MutexGuard<'_, Groups> {
        self.round += u64::from(self.groups.is_none());
        self.groups.get_or_insert_default().lock()
    }

    fn release_groups(&mut self, is_released: impl Fn(u64) -> bool) {
        if self.groups.as_ref().is_some_and(|groups| groups.lock().release(is_released)) {
            self.start_again();
        }
    }

    fn start_again(&mut self) {
        self.round += 1;
        self.wake_all();
    }

    fn wake_all(&self) {
        self.members.iter().for_each(|member| member.waker.wake_by_ref());
    }
}
