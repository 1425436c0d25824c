//! Hands the state at one position to a checkpoint, while writers carry on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use stowlog_index::Snapshot;

use super::bits::{CHUNK, Chunk};
use super::table::Changes;
use super::{Dirty, Place, State, Sweep, Table, Unacked};
use crate::Result;
use crate::format::keys::Tag;
use crate::types::id::LaneId;

/// Everything that a checkpoint writes, as it was at the freeze.
pub(crate) struct Frozen {
    pub changes: Arc<Changes>,
    pub table: Table,
    pub lanes: BTreeMap<LaneId, FrozenLane>,
    pub bytes: usize,
    dirty: Dirty,
}

#[derive(Default)]
pub(crate) struct FrozenLane {
    pub fresh: Arc<Vec<Place>>,
    pub sweep: Vec<Range<u64>>,
    /// One for each cursor. A lane that has been deleted has none.
    pub tracks: Vec<Unacked>,
}

/// Tells which messages of a lane some cursor has yet to acknowledge. It is quickest asked in order.
pub(crate) struct Liveness<'a> {
    table: &'a Table,
    tracks: &'a [Unacked],
    chunk: Option<(u64, Chunk)>,
}

impl<'a> Liveness<'a> {
    pub fn new(table: &'a Table, tracks: &'a [Unacked]) -> Self {
        Self { table, tracks, chunk: None }
    }

    pub fn is_live(&mut self, sequence: u64) -> Result<bool> {
        let index = sequence / CHUNK;
        if self.chunk.as_ref().is_none_or(|(cached, _)| *cached != index) {
            let add =
                |live: Chunk, track: &Unacked| track.chunk(self.table, index).map(|chunk| live.union(chunk));
            self.chunk = Some((index, self.tracks.iter().try_fold(Chunk::EMPTY, add)?));
        }
        Ok(self.chunk.as_ref().is_some_and(|(_, chunk)| chunk.contains(sequence)))
    }

    pub fn retain(&mut self, places: &mut Vec<Place>) -> Result<()> {
        let mut outcome = Ok(());
        places.retain(|place| {
            self.is_live(place.sequence).map_err(|error| outcome = Err(error)).unwrap_or(true)
        });
        outcome
    }
}

impl State {
    /// What each cursor has yet to acknowledge in a lane.
    pub fn tracks_of(&self, lane: LaneId) -> Vec<Unacked> {
        let Some(destination) = self.destinations.get(&lane.destination()) else { return Vec::new() };
        let Some(at) = destination.lane_index(lane) else { return Vec::new() };
        destination.cursors.values().map(|cursor| cursor.tracks[at].unacked).collect()
    }

    /// `unswept` is what earlier checkpoints have left to sweep.
    pub fn freeze(&mut self, unswept: &BTreeMap<LaneId, Range<u64>>) -> Frozen {
        let bytes = self.dirty_bytes();
        let dirty = std::mem::take(&mut self.dirty);
        let mut lanes = BTreeMap::<_, FrozenLane>::new();
        self.table.write(&Tag::Counters.key(), &self.counters);
        // A lane that was given the spare vector and has gone quiet gives it up.
        let lent = self
            .spare_lent_to
            .take()
            .and_then(|id| Some((id, self.destinations.get_mut(&id.destination())?)));
        lent.into_iter().for_each(|(id, owner)| {
            owner
                .lanes
                .iter_mut()
                .filter(|lane| lane.id == id && lane.fresh.is_empty())
                .for_each(|lane| lane.fresh = Vec::new())
        });
        for id in &dirty.destinations {
            let Some(destination) = self.destinations.get_mut(id) else { continue };
            destination.dirty = false;
            self.table.write(&Tag::Destination.key().number(id.0), destination);
            for lane in destination.lanes.iter_mut().filter(|lane| !lane.fresh.is_empty()) {
                // A lane that takes most of the traffic gets a vector that has grown already.
                let mut next = Vec::new();
                if self.spare_lent_to.is_none() && lane.fresh.len() > self.spare_places.capacity() / 4 {
                    (next, self.spare_lent_to) = (std::mem::take(&mut self.spare_places), Some(lane.id));
                }
                let fresh = lane.frozen.insert(Arc::new(std::mem::replace(&mut lane.fresh, next)));
                lanes.entry(lane.id).or_default().fresh = fresh.clone();
            }
        }
        for id in &dirty.cursors {
            let destination = self.destinations.get_mut(&id.destination);
            let Some(cursor) = destination.and_then(|owner| owner.cursors.get_mut(&id.number)) else {
                continue;
            };
            cursor.dirty = false;
            self.table.write(&Tag::Cursor.key().number(id.destination.0).number(id.number), cursor);
        }
        let mut sweeps = dirty.sweeps.clone();
        unswept.iter().for_each(|(lane, range)| sweeps.entry(*lane).or_default().add(range.clone()));
        sweeps
            .into_iter()
            .for_each(|(lane, sweep)| lanes.entry(lane).or_default().sweep = sweep.into_ranges());
        lanes.iter_mut().for_each(|(id, lane)| lane.tracks = self.tracks_of(*id));
        let (changes, table) = self.table.freeze();
        Frozen { changes, table, lanes, bytes, dirty }
    }

    /// Takes back what a checkpoint could not write, for the next to write.
    pub fn thaw(&mut self, frozen: Frozen) {
        let Frozen { dirty, lanes, changes, table, .. } = frozen;
        let ids: Vec<_> = lanes.into_keys().collect();
        drop((changes, table));
        self.table.thaw();
        for id in ids {
            let Some(destination) = self.destinations.get_mut(&id.destination()) else { continue };
            for lane in &mut destination.lanes {
                if let Some(older) = lane.frozen.take() {
                    let newer = std::mem::replace(&mut lane.fresh, Arc::unwrap_or_clone(older));
                    lane.fresh.extend(newer);
                }
            }
            if !std::mem::replace(&mut destination.dirty, true) {
                self.dirty.destinations.push(id.destination());
            }
        }
        for (lane, sweep) in dirty.sweeps {
            let merged: &mut Sweep = self.dirty.sweeps.entry(lane).or_default();
            sweep.into_ranges().into_iter().for_each(|range| merged.add(range));
        }
        self.dirty.bytes += dirty.bytes;
        self.dirty.first_expiry_ms =
            [self.dirty.first_expiry_ms, dirty.first_expiry_ms].into_iter().flatten().min();
    }

    /// Switches to the tree that a checkpoint has written `frozen` to.
    pub fn publish(&mut self, frozen: &mut Frozen, tree: Snapshot) {
        self.table.publish(tree);
        for id in frozen.lanes.keys() {
            let lanes =
                self.destinations.get_mut(&id.destination()).into_iter().flat_map(|owner| &mut owner.lanes);
            lanes.for_each(|lane| lane.frozen = None);
        }
        let largest = frozen.lanes.values_mut().max_by_key(|lane| lane.fresh.len());
        self.spare_places =
            largest.and_then(|lane| Arc::into_inner(std::mem::take(&mut lane.fresh))).unwrap_or_default();
        self.spare_places.clear();
    }
}
