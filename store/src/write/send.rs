//! Puts a message into a destination: duplicates, delays, last values and limits.

use std::collections::BTreeSet;

use crate::engine::{Halt, Need, Sequencer};
use crate::format::keys::{Key, Tag, duplicate_key};
use crate::format::message::Outgoing;
use crate::state::{Destination, Kind, OP_BYTES, Op, Place, Viewer, last_value_key};
use crate::types::id::{AckStateId, DestinationId, LaneId};
use crate::{Address, Error, MAX_KEY_BYTES, Message, MessageId, Overflow, Result};

/// A send drops this many of the oldest messages itself, beyond two for each cursor. The timers drops the rest.
const DROPS_WITH_A_SEND: usize = 32;

const MAX_DROPS: usize = 2048;

/// The result of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The message's id. A delayed message has this one while it waits, and gets another when it falls due.
    pub id: MessageId,
    /// The destination had seen the [duplicate key](Message::with_duplicate_key), so nothing was stored,
    /// and the id is that of the first message with the key.
    pub duplicate: bool,
}

pub(crate) fn due_key(at_ms: u64, id: MessageId) -> Key {
    Tag::Due.key().number(at_ms).number(id.lane.0).number(id.sequence)
}

fn lane_for(id: DestinationId, destination: &Destination, message: &Message) -> LaneId {
    LaneId::new(id, message.priority(), !message.is_persistent() || destination.keeps_nothing())
}

impl Sequencer<'_> {
    /// The whole plan of a single send.
    pub fn send_one(&mut self, to: DestinationId, outgoing: &Outgoing) -> Result<Sent, Halt> {
        let (destination, message) = (self.state.destination(to)?, &outgoing.message);
        if destination.policy.is_none()
            && message.envelope.extras.is_none()
            && !destination.cursors.is_empty()
        {
            // Most sends have no limit, key or delay to look into.
            let lane = lane_for(to, destination, message);
            self.open(Need::message(lane, outgoing))?;
            return Ok(Sent {
                id: self.append(lane, outgoing, message.envelope.expires_ms)?,
                duplicate: false,
            });
        }
        self.check_limits(to, [message])?;
        let mut need = self.need_to_send(to, outgoing)?;
        need += self.need_to_drop(to)?;
        self.open(need)?;
        let sent = self.send(to, outgoing)?;
        self.drop_oldest(to)?;
        Ok(sent)
    }

    /// Refuses messages that would take a destination past a limit that refuses.
    pub fn check_limits<'m>(
        &mut self,
        to: DestinationId,
        messages: impl IntoIterator<Item = &'m Message>,
    ) -> Result<()> {
        let Some(policy) = self
            .state
            .destination(to)?
            .policy
            .as_ref()
            .filter(|policy| policy.limits(Overflow::Refuse))
            .cloned()
        else {
            return Ok(());
        };
        let (mut added, mut added_bytes, mut keys) = (0, 0, BTreeSet::new());
        for message in messages {
            if self.first_with_key(to, message)?.is_some() {
                continue;
            }
            let key = message.last_value_key().filter(|key| message.due_ms().is_none() && keys.insert(*key));
            let replaced =
                key.map(|key| self.last_values(to, key)).transpose()?.and_then(|mut found| found.pop());
            added += u64::from(replaced.is_none());
            added_bytes +=
                (message.size() as u64).saturating_sub(replaced.map_or(0, |(_, place)| place.size.into()));
        }
        if (added, added_bytes) == (0, 0) {
            return Ok(());
        }
        for (count, bytes) in self.flow.staged.values().filter_map(|staged| staged.get(&to)) {
            (added, added_bytes) = (added + count, added_bytes + bytes);
        }
        let destination = self.state.destination(to)?;
        let mut backlogs = destination.readers().map(|(_, cursor)| destination.backlog(cursor));
        let exceeded =
            backlogs.any(|(count, bytes)| policy.is_exceeded_by(count + added, bytes + added_bytes));
        destination
            .address()
            .filter(|_| exceeded)
            .map_or(Ok(()), |address| Err(Error::LimitReached(address.clone())))
    }

    pub fn need_to_send(&self, to: DestinationId, outgoing: &Outgoing) -> Result<Need> {
        let (destination, message) = (self.state.destination(to)?, &outgoing.message);
        let mut need = match message.due_ms() {
            Some(_) => Need::growth(outgoing.record_bytes() + 2 * OP_BYTES),
            None if destination.readers().next().is_none() => Need::NOTHING,
            None => Need::message(lane_for(to, destination, message), outgoing),
        };
        if message.duplicate_key().is_some() {
            need += Need::growth(OP_BYTES + MAX_KEY_BYTES);
        }
        if message.last_value_key().is_some() {
            need += Need::release(3 * OP_BYTES + MAX_KEY_BYTES);
        }
        Ok(need)
    }

    /// Room for [`Sequencer::drop_oldest`] to keep up with a send.
    pub fn need_to_drop(&self, from: DestinationId) -> Result<Need> {
        let destination = self.state.destination(from)?;
        let drops = destination.policy.as_ref().is_some_and(|policy| policy.limits(Overflow::DropOldest));
        Ok(Need::release(
            usize::from(drops)
                * (DROPS_WITH_A_SEND + 2 * destination.cursors.len()).min(MAX_DROPS)
                * OP_BYTES,
        ))
    }

    fn first_with_key(&self, to: DestinationId, message: &Message) -> Result<Option<MessageId>> {
        let Some(key) = message.duplicate_key() else { return Ok(None) };
        self.state.table.read(&duplicate_key(to, key.as_bytes()))
    }

    /// Stores a message, within the room of [`Sequencer::need_to_send`].
    pub fn send(&mut self, to: DestinationId, outgoing: &Outgoing) -> Result<Sent> {
        let message = &outgoing.message;
        if let Some(id) = self.first_with_key(to, message)? {
            return Ok(Sent { id, duplicate: true });
        }
        let destination = self.state.destination(to)?;
        let lane = lane_for(to, destination, message);
        let id = if let Some(at_ms) = message.due_ms() {
            self.delay(to, outgoing, at_ms)?
        } else if destination.readers().next().is_none() {
            MessageId { order: self.state.take_order(), lane, sequence: 0 }
        } else if let Some(key) = message.last_value_key() {
            for (lane, Place { sequence, size, .. }) in self.last_values(to, key)? {
                self.emit(&Op::Remove { lane, sequence, size })?;
            }
            let id = self.append(lane, outgoing, message.envelope.expires_ms)?;
            self.emit(&Op::SetLastValue { key, id }).map(|()| id)?
        } else {
            self.append(lane, outgoing, message.envelope.expires_ms)?
        };
        if let Some(key) = message.duplicate_key() {
            self.emit(&Op::Remember { key, id, destination: to })?;
        }
        Ok(Sent { id, duplicate: false })
    }

    fn delay(&mut self, target: DestinationId, outgoing: &Outgoing, at_ms: u64) -> Result<MessageId> {
        let queue = match self.state.destination(target)?.delayed {
            Some(queue) => queue,
            None => self.create(Kind::Delayed { target })?,
        };
        let id = self.append(LaneId::new(queue, 0, false), outgoing, 0)?;
        self.emit(&Op::Put { key: &due_key(at_ms, id), value: &[] }).map(|()| id)
    }

    /// The messages that a new one with this key replaces.
    fn last_values(&mut self, from: DestinationId, key: &str) -> Result<Vec<(LaneId, Place)>> {
        let mut found = Vec::new();
        for volatile in [false, true] {
            if !self.state.destination(from)?.lanes.iter().any(|lane| lane.id.is_volatile() == volatile) {
                continue;
            }
            let key = last_value_key(LaneId::new(from, 0, volatile), key.as_bytes());
            let Some(MessageId { lane, sequence, .. }) = self.state.table.read(&key)? else { continue };
            let own = self.state.track(AckStateId::new(from.own_cursor(), lane));
            if own.map_or(Ok(true), |(_, track)| track.shows(&self.state.table, Viewer::Cleanup, sequence))?
                && let Some(place) = self.state.place(lane, sequence)?
            {
                found.push((lane, place));
            }
        }
        Ok(found)
    }

    /// Brings a destination that drops its oldest back within its limits, as far as the batch has room.
    /// It comes last in a plan, since it takes whatever room is left.
    pub fn drop_oldest(&mut self, from: DestinationId) -> Result<()> {
        let destination = self.state.destination(from)?;
        let Some(policy) = destination.policy.as_ref().filter(|policy| policy.limits(Overflow::DropOldest))
        else {
            return Ok(());
        };
        let (policy, cursors) =
            (policy.clone(), destination.readers().map(|(number, _)| *number).collect::<Vec<_>>());
        for cursor in cursors {
            loop {
                let destination = self.state.destination(from)?;
                let (messages, bytes) = destination.backlog(&destination.cursors[&cursor]);
                if !policy.is_exceeded_by(messages, bytes) {
                    break;
                }
                let Some((track, place)) = self.oldest(from, cursor)? else { break };
                if self.room() < OP_BYTES {
                    self.flow.overfull.insert(from);
                    self.state.has_timer_work = true;
                    return Ok(());
                }
                self.emit(&Op::Ack { track, sequence: place.sequence, size: place.size })?;
            }
        }
        Ok(())
    }

    fn oldest(&mut self, of: DestinationId, cursor: u64) -> Result<Option<(AckStateId, Place)>> {
        let state = &mut *self.state;
        let (destination, mut oldest) = (&state.destinations[&of], None::<(AckStateId, Place)>);
        for (lane, track) in destination.lanes.iter().zip(&destination.cursors[&cursor].tracks) {
            if let Some(sequence) = track.next(&state.table, Viewer::Cleanup, 0, lane.end)? {
                let place = state.locator.expect(&state.table, lane, sequence)?;
                if oldest.is_none_or(|(_, older)| place.order < older.order) {
                    oldest = Some((track.id(), place));
                }
            }
        }
        Ok(oldest)
    }

    pub fn create(&mut self, kind: Kind) -> Result<DestinationId> {
        let id = DestinationId(self.state.counters.last_id + 1);
        self.emit(&Op::Create { id, kind }).map(|()| id)
    }

    /// The whole plan of opening a queue or a topic.
    pub fn find_or_create(&mut self, address: &Address) -> Result<(DestinationId, Address), Halt> {
        if let Some(id) = self.state.find(&address.name, address.topic) {
            return Ok((id, self.state.destination(id)?.address().unwrap_or(address).clone()));
        }
        self.open_at_once(OP_BYTES + address.name.len())?;
        Ok((self.create(Kind::Named(address.clone()))?, address.clone()))
    }
}
