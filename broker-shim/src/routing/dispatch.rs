//! Shares one cursor's messages among its consumers.
//!
//! There is no dispatcher task. Whichever consumer is awake takes a message from the store and deals
//! it to the one whose turn it is, which may be itself. It deals only to consumers with its own
//! selector, since any other might not yet have seen an earlier message that it wants.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use stowlog::Delivery;

use super::groups::{Group, Groups};
use super::inbox::{Dealt, Note, Seat};
use super::registry::Place;

#[derive(Default)]
pub struct Dispatch(Mutex<Table>);

impl Dispatch {
    /// Held from taking a message until it is dealt, so that each consumer gets its share in order.
    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock()
    }
}

struct Member {
    seat: Arc<Seat>,
    waker: Waker,
}

#[derive(Default)]
pub struct Table {
    /// By priority, and then with the one that has waited longest first.
    members: Vec<Member>,
    exclusive: Option<u64>,
    /// Made by the first grouped message. Until then consumers need no filter for groups.
    pub groups: Option<Arc<Mutex<Groups>>>,
    /// Moves when consumers must start again from the head of the queue, with a new filter.
    pub round: u64,
}

impl Table {
    pub fn join(&mut self, seat: Arc<Seat>, waker: Waker) {
        if seat.is_exclusive && self.exclusive.is_none() {
            self.exclusive = Some(seat.key);
            self.release_groups(|_| true);
        }
        self.enqueue(Member { seat, waker });
    }

    /// The seat must have given its messages back already, or later ones would overtake them.
    pub fn leave(&mut self, key: u64) {
        self.members.retain(|member| member.seat.key != key);
        self.release_groups(|owner| owner == key);
        if self.exclusive == Some(key) {
            let candidates = self.members.iter().map(|member| &member.seat).filter(|seat| seat.is_exclusive);
            self.exclusive = candidates.min_by_key(|seat| (!seat.priority, seat.key)).map(|seat| seat.key);
            self.wake_all();
        }
    }

    pub fn may_take(&self, seat: &Seat) -> bool {
        self.exclusive.is_none_or(|key| key == seat.key)
    }

    /// Deals a message that `taker` has spent a credit on. The credit returns if another gets it.
    pub fn deal(&mut self, taker: &Seat, delivery: Delivery, place: &Arc<Place>) {
        let group = Group::of(&delivery).filter(|_| !place.destination().is_topic());
        let closes_group = group.is_some() && Group::is_closed_by(&delivery);
        let is_owned = group.is_some_and(|group| self.groups().owner(group).is_some());
        let starts_group = group.is_some() && !is_owned;
        let note = Note::Dealt(Dealt { delivery, place: place.clone(), starts_group });
        let receiver = if is_owned || self.exclusive.is_some() || self.members.len() == 1 {
            taker.tell(note);
            taker.key
        } else {
            self.give_in_turn(taker, note)
        };
        let Some(group) = group else { return };
        if starts_group {
            self.groups().assign(group, receiver);
        }
        if closes_group && self.groups().close(group) {
            self.start_again();
        }
    }

    fn give_in_turn(&mut self, taker: &Seat, mut note: Note) -> u64 {
        for (position, Member { seat, .. }) in self.members.iter().enumerate() {
            if seat.key == taker.key {
                taker.tell(note);
                return self.send_to_back(position);
            }
            if seat.has_credit() && seat.selector == taker.selector {
                let Some(refused) = seat.offer(note) else {
                    taker.add_credit(1);
                    return self.send_to_back(position);
                };
                note = refused;
            }
        }
        unreachable!("a taker is a member")
    }

    fn send_to_back(&mut self, position: usize) -> u64 {
        let member = self.members.remove(position);
        let key = member.seat.key;
        self.enqueue(member);
        key
    }

    fn enqueue(&mut self, member: Member) {
        let position = self.members.partition_point(|other| other.seat.priority >= member.seat.priority);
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
