//! Goes through a destination's messages whichever cursors they await, in the order that they arrived.

use std::collections::BTreeMap;
use std::vec::IntoIter;

use bytes::Bytes;

use crate::Result;
use crate::engine::{Core, Reading};
use crate::state::bits::{CHUNK, Chunk};
use crate::state::{Destination, Locator, Place, Table};
use crate::types::id::{CursorId, DestinationId, LaneId};

const MESSAGES_PER_BATCH: usize = 4096;

/// Which messages to visit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Selection {
    /// All that any cursor keeps.
    All,
    /// Those that only retention keeps.
    Consumed,
}

/// The sequences in a chunk, in order.
pub(crate) fn sequences(index: u64, chunk: Chunk) -> impl Iterator<Item = u64> {
    (index * CHUNK..).take(CHUNK as usize).filter(move |sequence| chunk.contains(*sequence))
}

impl Selection {
    /// The chunk of lane number `at` in which the next selected message from `from` on might be, if there is
    /// one, with its index.
    pub fn chunk(
        self,
        table: &Table,
        owner: &Destination,
        at: usize,
        from: u64,
    ) -> Result<Option<(u64, Chunk)>> {
        let includes = |number: u64| self == Self::All || number == CursorId::RETAINER;
        let tracks =
            || owner.cursors.iter().map(|(number, cursor)| (includes(*number), cursor.tracks[at].unacked));
        let (end, mut first) = (owner.lanes[at].end, u64::MAX);
        for (_, unacked) in tracks().filter(|(included, _)| *included) {
            first = first.min(unacked.skip_acknowledged(table, from)?);
        }
        if first >= end {
            return Ok(None);
        }
        let (index, mut wanted) = (first / CHUNK, Chunk::EMPTY);
        let mut unwanted = Chunk::of_range(index, 0..first).union(Chunk::of_range(index, end..u64::MAX));
        for (included, unacked) in tracks() {
            let set = if included { &mut wanted } else { &mut unwanted };
            *set = set.union(unacked.chunk(table, index)?);
        }
        Ok(Some((index, wanted.without(unwanted))))
    }
}

#[derive(Default)]
struct LaneWalk {
    next: u64,
    /// It is good only while the lock is held.
    chunk: Option<(u64, Chunk)>,
    locator: Locator,
}

impl LaneWalk {
    fn head(
        &mut self,
        selection: Selection,
        table: &Table,
        owner: &Destination,
        at: usize,
    ) -> Result<Option<Place>> {
        loop {
            if self.chunk.is_none_or(|(index, _)| index != self.next / CHUNK) {
                self.chunk = selection.chunk(table, owner, at, self.next)?;
            }
            let Some((index, chunk)) = &self.chunk else { return Ok(None) };
            let end = (index + 1) * CHUNK;
            let start = if *chunk == Chunk::EMPTY { end } else { self.next.max(index * CHUNK) };
            self.next = (start..end).find(|sequence| chunk.contains(*sequence)).unwrap_or(end);
            if self.next < end {
                return self.locator.expect(table, &owner.lanes[at], self.next).map(Some);
            }
        }
    }
}

pub(crate) struct Walk {
    destination: DestinationId,
    selection: Selection,
    /// What is sent once the walk has begun is left out.
    below_order: u64,
    lanes: BTreeMap<LaneId, LaneWalk>,
}

/// Records for [`Core::decode`], each with what was noted of it.
pub(crate) type Visited<T> = std::iter::Zip<IntoIter<(LaneId, Place, Option<Bytes>)>, IntoIter<T>>;

impl Walk {
    pub fn new(core: &Core, destination: DestinationId, selection: Selection) -> Self {
        Self {
            destination,
            selection,
            below_order: core.lock().state.counters.next_order,
            lanes: BTreeMap::new(),
        }
    }

    /// The next few messages, or `None` at the end. `note` is called for each under the lock, with the
    /// number of its lane.
    pub fn batch<T>(
        &mut self,
        core: &Core,
        mut note: impl FnMut(&Table, &Destination, usize, &Place) -> Result<T>,
    ) -> Result<Option<Visited<T>>> {
        let (mut reading, mut notes) = (Reading::default(), Vec::new());
        core.with(|inner| {
            let (table, owner) = (&inner.state.table, inner.state.destination(self.destination)?);
            let mut lanes = Vec::new();
            for (at, lane) in owner.lanes.iter().enumerate() {
                let mut walk = LaneWalk { chunk: None, ..self.lanes.remove(&lane.id).unwrap_or_default() };
                lanes.push((walk.head(self.selection, table, owner, at)?, walk));
            }
            let (mut picked, mut bytes) = (Vec::new(), 0);
            while picked.len() < MESSAGES_PER_BATCH && bytes < core.tuning.transaction_bytes / 4 {
                let heads = lanes.iter().enumerate().filter_map(|(at, (head, _))| Some((at, head.as_ref()?)));
                let oldest = heads.min_by_key(|(_, place)| place.order);
                let Some((at, &place)) = oldest.filter(|(_, place)| place.order < self.below_order) else {
                    break;
                };
                notes.push(note(table, owner, at, &place)?);
                picked.push((owner.lanes[at].id, place));
                bytes += place.location.bytes as usize;
                let (head, walk) = &mut lanes[at];
                walk.next += 1;
                *head = walk.head(self.selection, table, owner, at)?;
            }
            self.lanes
                .extend(owner.lanes.iter().map(|lane| lane.id).zip(lanes.into_iter().map(|(_, walk)| walk)));
            picked.into_iter().for_each(|(lane, place)| reading.add_under_lock(core, inner, lane, place));
            Ok(())
        })?;
        Ok(if notes.is_empty() { None } else { Some(reading.records(core)?.into_iter().zip(notes)) })
    }
}
