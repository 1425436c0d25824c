//! The state machine. It has no clock, no random numbers and no writes of its own: it reads the index
//! through a snapshot, and one [`State::apply`] serves both live writes and replay.

mod ack_state;
mod apply;
pub(crate) mod bits;
mod destination;
mod freeze;
mod lane;
mod last_values;
pub(crate) mod locations;
pub(crate) mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::ack_state::{AckState, Unacked, Viewer};
pub(crate) use self::apply::ApplyError;
pub(crate) use self::destination::{Cursor, Destination, Kind, Phase, Progress};
pub(crate) use self::freeze::{Frozen, Liveness};
pub(crate) use self::lane::{Lane, Sweep};
pub(crate) use self::last_values::last_value_key;
pub(crate) use self::locations::{Locator, Place};
pub(crate) use self::table::Table;
use crate::format::keys::{self, Key, Tag};
pub(crate) use crate::format::op::{OP_BYTES, Op};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::{Address, Error, MessageId, Result};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    /// The last number given to a destination or a cursor.
    pub last_id: u64,
    pub next_order: u64,
    /// Some timers may belong to delayed messages whose destination has been deleted.
    pub has_orphaned_timers: bool,
}

/// What has changed since the last freeze, apart from the table.
#[derive(Default)]
struct Dirty {
    destinations: Vec<DestinationId>,
    cursors: Vec<CursorId>,
    sweeps: BTreeMap<LaneId, Sweep>,
    /// About what it takes in memory, and so also a measure of the time to replay it.
    bytes: usize,
    /// When the first of the fresh messages expires.
    first_expiry_ms: Option<u64>,
}

pub(crate) struct State {
    pub table: Table,
    pub counters: Counters,
    pub destinations: FxHashMap<DestinationId, Destination>,
    /// The queues, then the topics.
    names: [HashMap<Arc<str>, DestinationId>; 2],
    /// The transactions that have moved to the disk.
    pub stagings: BTreeSet<DestinationId>,
    /// The ids of those that are prepared.
    pub xids: BTreeSet<Vec<u8>>,
    /// No key of a timer lies below these: for delays, then for back-offs and volatile back-offs.
    pub timers: [Key; 3],
    /// How far the search for orphaned timers has got.
    pub orphans_from: Key,
    /// Counts the ops that can make disk space reclaimable.
    pub releases: u64,
    /// Consumers that have something new to look at.
    pub wake: Vec<Waker>,
    /// Set when there is new timed or staged work.
    pub has_timer_work: bool,
    /// The destinations that retain consumed messages, and may have new ones.
    pub consumed: BTreeSet<DestinationId>,
    pub locator: Locator,
    dirty: Dirty,
    /// The memory of the last checkpoint's places, and the lane that was given that of the one before.
    spare_places: Vec<Place>,
    spare_lent_to: Option<LaneId>,
}

impl State {
    /// The state at the checkpoint that `table` holds.
    pub fn load(table: Table) -> Result<Self> {
        let mut state = Self {
            counters: table.read(&Tag::Counters.key())?.unwrap_or_default(),
            destinations: FxHashMap::default(),
            names: Default::default(),
            stagings: BTreeSet::new(),
            xids: BTreeSet::new(),
            timers: [Tag::Due.key(), Tag::Rouse.key(), Tag::Rouse.volatile_key()],
            orphans_from: Tag::Due.key(),
            releases: 0,
            wake: Vec::new(),
            has_timer_work: false,
            consumed: BTreeSet::new(),
            locator: Locator::default(),
            dirty: Dirty::default(),
            spare_places: Vec::new(),
            spare_lent_to: None,
            table: Table::new(table.tree().clone()),
        };
        for entry in table.with_prefix(&Tag::Destination.key()) {
            let (key, value) = entry?;
            state.insert_destination(DestinationId(keys::numbers::<1>(&key)[0]), table::decode(&value)?);
        }
        for entry in table.with_prefix(&Tag::Cursor.key()) {
            let (key, value) = entry?;
            let ([destination, number], cursor) = (keys::numbers(&key), table::decode::<Cursor>(&value)?);
            let lanes = || cursor.tracks.iter().map(|track| track.id().lane);
            let owner = state.destinations.get_mut(&DestinationId(destination));
            let owner = owner.filter(|owner| owner.lanes.iter().map(|lane| lane.id).eq(lanes()));
            owner
                .ok_or_else(|| Error::bad_index("a cursor does not fit its destination"))?
                .insert_cursor(number, cursor);
        }
        Ok(state)
    }

    fn insert_destination(&mut self, id: DestinationId, destination: Destination) {
        match &destination.kind {
            Kind::Named(address) => {
                self.names[usize::from(address.topic)].insert(address.name.clone(), id);
            }
            Kind::Staging(phase) => {
                self.stagings.insert(id);
                self.xids.extend(phase.xid().map(Vec::from));
            }
            Kind::Delayed { .. } => {}
        }
        self.consumed.extend(destination.has_retainer().then_some(id));
        self.destinations.insert(id, destination);
    }

    pub fn find(&self, name: &str, topic: bool) -> Option<DestinationId> {
        self.names[usize::from(topic)].get(name).copied()
    }

    pub fn destination(&self, id: DestinationId) -> Result<&Destination> {
        // `ok_or` would make and drop an error for every message.
        let Some(destination) = self.destinations.get(&id) else { return Err(Error::Deleted) };
        Ok(destination)
    }

    pub fn cursor(&self, id: CursorId) -> Result<(&Destination, &Cursor)> {
        let destination = self.destination(id.destination)?;
        Ok((destination, destination.cursors.get(&id.number).ok_or(Error::Deleted)?))
    }

    pub fn track(&self, id: AckStateId) -> Option<(&Lane, &AckState)> {
        let (destination, cursor) = self.cursor(id.cursor()).ok()?;
        let at = destination.lane_index(id.lane)?;
        Some((&destination.lanes[at], &cursor.tracks[at]))
    }

    /// For changes that are not durable, such as the list of consumers.
    pub fn cursor_mut(&mut self, id: CursorId) -> Option<&mut Cursor> {
        Some(self.destinations.get_mut(&id.destination)?.cursors.get_mut(&id.number)?)
    }

    pub fn progress(&mut self, id: CursorId, consumer: u64) -> Option<&mut Progress> {
        Progress::find(&mut self.cursor_mut(id)?.consumers, consumer)
    }

    /// For changes that are not durable, such as leases.
    pub fn track_mut(&mut self, id: AckStateId) -> Option<&mut AckState> {
        let destination = self.destinations.get_mut(&id.lane.destination())?;
        let at = destination.lane_index(id.lane)?;
        Some(&mut destination.cursors.get_mut(&id.cursor)?.tracks[at])
    }

    /// Whether the message exists, and `viewer` would see it on this track.
    pub fn shows(&self, id: AckStateId, viewer: Viewer, sequence: u64) -> Result<bool> {
        let track = self.track(id).filter(|(lane, _)| sequence < lane.end);
        track.map_or(Ok(false), |(_, track)| track.shows(&self.table, viewer, sequence))
    }

    /// Whether a transaction holds the message.
    pub fn is_held(&self, id: AckStateId, sequence: u64) -> Result<bool> {
        self.track(id).map_or(Ok(false), |(_, track)| track.is_held(&self.table, sequence))
    }

    /// The place of a message, which may have been acknowledged since the last checkpoint.
    pub fn place(&mut self, lane: LaneId, sequence: u64) -> Result<Option<Place>> {
        let destination = self.destinations.get(&lane.destination());
        let lane =
            destination.and_then(|destination| Some(&destination.lanes[destination.lane_index(lane)?]));
        lane.map_or(Ok(None), |lane| self.locator.find(&self.table, lane, sequence))
    }

    /// The place of the message with this id, if `viewer` would see it at `cursor`.
    pub fn find_message(&mut self, cursor: CursorId, viewer: Viewer, id: MessageId) -> Result<Option<Place>> {
        let ours = id.lane.destination() == cursor.destination;
        if !ours || !self.shows(AckStateId::new(cursor, id.lane), viewer, id.sequence)? {
            return Ok(None);
        }
        Ok(self.place(id.lane, id.sequence)?.filter(|place| place.order == id.order))
    }

    /// The destination to name in a report about a message of `lane`.
    pub fn address_of(&self, lane: LaneId) -> Address {
        let kind = |id| self.destinations.get(&id).map(|destination| &destination.kind);
        let owner = match kind(lane.destination()) {
            Some(Kind::Delayed { target }) => kind(*target),
            other => other,
        };
        match owner {
            Some(Kind::Named(address)) => address.clone(),
            Some(_) => Address { name: "(a transaction)".into(), topic: false, temporary: false },
            None => Address { name: "(deleted)".into(), topic: false, temporary: false },
        }
    }

    pub fn phase(&self, id: DestinationId) -> Option<&Phase> {
        match &self.destinations.get(&id)?.kind {
            Kind::Staging(phase) => Some(phase),
            Kind::Named(_) | Kind::Delayed { .. } => None,
        }
    }

    /// Ends a lease without an acknowledgement.
    pub fn give_back(&mut self, track: AckStateId, sequence: u64) {
        if self.track_mut(track).is_some_and(|track| track.give_back(sequence)) {
            self.offer_again(track, sequence);
        }
    }

    fn offer_again(&mut self, track: AckStateId, sequence: u64) {
        if let Some(destination) = self.destinations.get_mut(&track.lane.destination()) {
            destination.offer_again(track, sequence, &mut self.wake);
        }
    }

    /// Uses up an order number on something that is not stored.
    pub fn take_order(&mut self) -> u64 {
        // Checkpoints must keep up with the counter, for the jump at opening to clear it.
        self.dirty.bytes += 1;
        self.counters.next_order += 1;
        self.counters.next_order - 1
    }

    pub fn dirty_bytes(&self) -> usize {
        self.dirty.bytes + self.table.dirty_bytes()
    }

    /// When the first message expires that no checkpoint has yet been given.
    pub fn first_fresh_expiry_ms(&self) -> Option<u64> {
        self.dirty.first_expiry_ms
    }
}
