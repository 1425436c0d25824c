//! Hands the state at one position to a checkpoint, while writers carry on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use stowlog_index::Snapshot;

use super::ack_state::Unacked;
use super::machine::{Dirty, State};
use super::table::{Changes, Table};
use crate::format::keys::{self, Tag};
use crate::format::run::Run;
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
    pub fresh: Arc<Vec<Run>>,
    pub sweep: Vec<Range<u64>>,
    /// One for each cursor. A lane that has been deleted has none.
    pub unacked: Vec<Unacked>,
}

impl State {
    /// `unswept` is what earlier checkpoints have left to sweep.
    pub fn freeze(&mut self, unswept: &BTreeMap<LaneId, Range<u64>>) -> Frozen {
        let bytes = self.dirty_bytes();
        let dirty = std::mem::take(&mut self.dirty);
        let mut lanes = BTreeMap::<_, FrozenLane>::new();
        self.table.write(&Tag::Counters.key(), &self.counters);
        for id in &dirty.destinations {
            let Some(destination) = self.destinations.get_mut(id) else { continue };
            destination.dirty = false;
            self.table.put(&keys::destination_key(*id), destination.row().encode().as_ref());
            for lane in destination.lanes.iter_mut().filter(|lane| !lane.fresh.is_empty()) {
                let fresh = lane.frozen.insert(Arc::new(std::mem::take(&mut lane.fresh)));
                lanes.entry(lane.id).or_default().fresh = fresh.clone();
            }
        }
        for id in &dirty.cursors {
            let destination = self.destinations.get_mut(&id.destination);
            let Some(cursor) = destination.and_then(|owner| owner.cursors.get_mut(&id.number)) else {
                continue;
            };
            cursor.dirty = false;
            self.table.write(&keys::cursor_key(*id), &cursor.row());
        }
        let mut sweeps = dirty.sweeps.clone();
        unswept.iter().for_each(|(lane, range)| sweeps.entry(*lane).or_default().add(range.clone()));
        sweeps
            .into_iter()
            .for_each(|(lane, sweep)| lanes.entry(lane).or_default().sweep = sweep.into_ranges());
        lanes.iter_mut().for_each(|(id, lane)| lane.unacked = self.unacked_in(*id));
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
            let merged = self.dirty.sweeps.entry(lane).or_default();
            sweep.into_ranges().into_iter().for_each(|range| merged.add(range));
        }
        self.dirty.bytes += dirty.bytes;
        self.dirty.first_expiry_ms =
            [self.dirty.first_expiry_ms, dirty.first_expiry_ms].into_iter().flatten().min();
    }

    /// Reads from a tree that a checkpoint is writing. Returns the one before, to be dropped with no lock held.
    pub fn preview(&mut self, tree: Snapshot) -> Option<Snapshot> {
        self.table.preview(tree)
    }

    /// Switches to the tree that a checkpoint has written `frozen` to.
    pub fn publish(&mut self, frozen: &Frozen, tree: Snapshot) {
        self.table.publish(tree);
        for id in frozen.lanes.keys() {
            let lanes =
                self.destinations.get_mut(&id.destination()).into_iter().flat_map(|owner| &mut owner.lanes);
            lanes.for_each(|lane| lane.frozen = None);
        }
    }
}
