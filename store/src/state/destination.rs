use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::{AckState, Lane};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::{Address, Policy};

/// Past this many messages to revisit, a consumer goes back and scans again.
const MAX_REVISITS: usize = 4096;

/// Where a transaction that has moved to the disk stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(crate) enum Phase {
    Open,
    Prepared { xid: Vec<u8> },
    Committed,
    RolledBack,
}

impl Phase {
    pub fn xid(&self) -> Option<&[u8]> {
        if let Self::Prepared { xid } = self { Some(xid) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(crate) enum Kind {
    /// A queue or a topic.
    Named(Address),
    /// The hidden queue in which a destination's delayed messages wait.
    Delayed { target: DestinationId },
    /// The hidden queue in which the steps of a large or prepared transaction wait.
    Staging(Phase),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Destination {
    pub kind: Kind,
    pub policy: Option<Arc<Policy>>,
    /// Highest priority first. Each cursor has a track for each, in the same order.
    #[serde(serialize_with = "durable_lanes")]
    pub lanes: Vec<Lane>,
    pub delayed: Option<DestinationId>,
    /// The counters of the duplicate keys that are remembered.
    pub duplicates: std::ops::Range<u64>,
    pub has_last_values: bool,
    #[serde(skip)]
    pub cursors: BTreeMap<u64, Box<Cursor>>,
    /// The durable subscriptions.
    #[serde(skip)]
    pub subscriptions: BTreeMap<Arc<str>, u64>,
    /// The consumers that found nothing, by their number.
    #[serde(skip)]
    pub sleepers: BTreeMap<u64, Waker>,
    #[serde(skip)]
    pub dirty: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// Empty unless it is a durable subscription.
    pub name: Arc<str>,
    pub note: Arc<str>,
    pub temporary: bool,
    #[serde(serialize_with = "durable_tracks")]
    pub tracks: Vec<AckState>,
    #[serde(skip)]
    pub consumers: Vec<Progress>,
    #[serde(skip)]
    pub dirty: bool,
}

fn durable_lanes<S: serde::Serializer>(lanes: &[Lane], serializer: S) -> Result<S::Ok, S::Error> {
    lanes.iter().filter(|lane| !lane.id.is_volatile()).collect::<Vec<_>>().serialize(serializer)
}

fn durable_tracks<S: serde::Serializer>(tracks: &[AckState], serializer: S) -> Result<S::Ok, S::Error> {
    tracks.iter().filter(|track| !track.id().lane.is_volatile()).collect::<Vec<_>>().serialize(serializer)
}

/// How far one consumer has looked. What it has passed is offered to it again only when given back.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub consumer: u64,
    lanes: Vec<LaneProgress>,
}

#[derive(Clone)]
pub(crate) struct LaneProgress {
    lane: LaneId,
    pub next: u64,
    pub revisit: BTreeSet<u64>,
}

impl Progress {
    pub fn new(consumer: u64) -> Self {
        Self { consumer, lanes: Vec::new() }
    }

    /// Consumers are listed in the order of their numbers.
    pub fn find(all: &mut [Self], consumer: u64) -> Option<&mut Self> {
        all.binary_search_by_key(&consumer, |progress| progress.consumer).ok().map(|at| &mut all[at])
    }

    pub fn lane(&mut self, lane: LaneId) -> &mut LaneProgress {
        let at = self.lanes.iter().position(|progress| progress.lane == lane).unwrap_or_else(|| {
            self.lanes.push(LaneProgress { lane, next: 0, revisit: BTreeSet::new() });
            self.lanes.len() - 1
        });
        &mut self.lanes[at]
    }
}

impl LaneProgress {
    pub fn pass(&mut self, sequence: u64) {
        // The consumer may have been sent back while it was looking at this message.
        if !self.revisit.remove(&sequence) && self.next == sequence {
            self.next += 1;
        }
    }

    fn offer_again(&mut self, sequence: u64) {
        if sequence < self.next {
            self.revisit.insert(sequence);
        }
        if self.revisit.len() > MAX_REVISITS {
            self.next = std::mem::take(&mut self.revisit).pop_first().expect("there are revisits");
        }
    }
}

impl Destination {
    pub fn new(kind: Kind) -> Self {
        let (lanes, cursors, subscriptions, sleepers) = Default::default();
        let (policy, delayed, duplicates) = (None, None, 0..0);
        Self {
            kind,
            policy,
            lanes,
            delayed,
            duplicates,
            has_last_values: false,
            cursors,
            subscriptions,
            sleepers,
            dirty: false,
        }
    }

    pub fn address(&self) -> Option<&Address> {
        match &self.kind {
            Kind::Named(address) => Some(address),
            Kind::Delayed { .. } | Kind::Staging(_) => None,
        }
    }

    pub fn is_topic(&self) -> bool {
        self.address().is_some_and(Address::is_topic)
    }

    pub fn policy(&self) -> &Policy {
        static DEFAULT: std::sync::LazyLock<Policy> = std::sync::LazyLock::new(Policy::default);
        self.policy.as_deref().unwrap_or(&DEFAULT)
    }

    /// Whether nothing that is sent here could be wanted after a restart.
    pub fn keeps_nothing(&self) -> bool {
        self.address()
            .is_some_and(|address| address.temporary || address.topic && self.subscriptions.is_empty())
    }

    /// The cursors that can have consumers, which is all but the retainer.
    pub fn readers(&self) -> impl Iterator<Item = (&u64, &Cursor)> {
        self.cursors
            .iter()
            .filter(|(number, _)| **number != CursorId::RETAINER)
            .map(|(number, cursor)| (number, &**cursor))
    }

    pub fn has_retainer(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.retains())
    }

    pub fn lane_index(&self, id: LaneId) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.id == id)
    }

    pub fn add_lane(&mut self, id: LaneId, first: u64) -> usize {
        let at = self.lanes.partition_point(|lane| lane.id > id);
        self.lanes.reserve_exact(1);
        self.lanes.insert(at, Lane::new(id, first));
        for (number, cursor) in &mut self.cursors {
            cursor.tracks.reserve_exact(1);
            cursor.tracks.insert(at, AckState::new(AckStateId { lane: id, cursor: *number }, first, 0));
        }
        at
    }

    pub fn add_cursor(&mut self, id: CursorId, name: &str, note: &str, temporary: bool) {
        let start = |lane: &Lane| AckState::new(AckStateId::new(id, lane.id), lane.end, lane.total_bytes);
        let tracks = self.lanes.iter().map(start).collect();
        let cursor = Cursor {
            name: name.into(),
            note: note.into(),
            temporary,
            tracks,
            consumers: Vec::new(),
            dirty: false,
        };
        self.insert_cursor(id.number, cursor);
    }

    pub fn insert_cursor(&mut self, number: u64, cursor: Cursor) {
        if !cursor.name.is_empty() {
            self.subscriptions.insert(cursor.name.clone(), number);
        }
        self.cursors.insert(number, Box::new(cursor));
    }

    /// The unacknowledged messages of a cursor, and their bytes.
    pub fn backlog(&self, cursor: &Cursor) -> (u64, u64) {
        self.lanes.iter().zip(&cursor.tracks).fold((0, 0), |(messages, bytes), (lane, track)| {
            (messages + track.depth(lane.end), bytes + lane.total_bytes.saturating_sub(track.passed_bytes))
        })
    }

    /// Puts a message back before the consumers of its cursor, and collects those to be woken.
    pub fn offer_again(&mut self, track: AckStateId, sequence: u64, wake: &mut Vec<Waker>) {
        for progress in
            self.cursors.get_mut(&track.cursor).into_iter().flat_map(|cursor| &mut cursor.consumers)
        {
            progress.lane(track.lane).offer_again(sequence);
            wake.extend(self.sleepers.remove(&progress.consumer));
        }
    }
}
