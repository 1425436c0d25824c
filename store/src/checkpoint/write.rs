//! Writes frozen state out, in the order of invariant 9: cold copies, snapshot, pages, root, head.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use stowlog_journal::{Position, SideLog};
use stowlog_pager::Spill;

use super::compaction::{COLD_CLASS, Compaction};
use super::places::Places;
use super::snapshot::{Change, SnapshotWriter};
use super::{Anchor, LastCheckpoint};
use crate::Result;
use crate::engine::Core;
use crate::format::keys::Tag;
use crate::state::{Frozen, Liveness, table};
use crate::types::id::LaneId;

/// One checkpoint sweeps no more entries than this beyond what its acknowledgements touched, so that a
/// purge of any depth holds up no writer.
const PURGED_ENTRIES_PER_CHECKPOINT: usize = 8192;

impl LastCheckpoint {
    /// Makes `frozen`, the state at the durable position `at`, the start of recovery. Returns the numbers of
    /// the segments and spill units to free once readers have the new tree. After an error nothing has changed.
    pub(crate) fn checkpoint(
        &mut self,
        core: &Core,
        frozen: &Frozen,
        at: Position,
        compaction: Option<&mut Compaction>,
    ) -> Result<Vec<u64>> {
        let (pool, index_bytes) = (core.journal.pool(), self.tree.stats().used_bytes);
        let mut places = Places::new(self.tree.begin());
        frozen.changes.cleared.iter().try_for_each(|(from, to)| places.index.delete_range(from, to))?;
        let keys = frozen.changes.keys.iter().map(|(key, value)| (&key[..], value.as_deref()));
        places.index.apply_sorted(keys, |tree| {
            let before = core.lock().state.table.preview(tree);
            drop(before);
            core.runtime.yield_point();
        })?;
        let unswept = write_places(&mut places, frozen, &self.unswept)?;
        core.runtime.yield_point();

        let mut written: Vec<_> = core
            .journal
            .chain()
            .into_iter()
            .filter(|segment| segment.id().number <= at.segment)
            .map(|segment| {
                let end = if segment.id().number == at.segment { at.offset } else { segment.end() };
                (segment, end)
            })
            .collect();
        let (mut cold_number, mut cold) = (self.anchor.cold, None);
        if let Some(compaction) = compaction {
            let resume =
                cold_number.and_then(|number| Some((pool.get(number)?, self.usage.0.get(&number)?.end)));
            let log = cold.insert(SideLog::new(pool, resume)?.with_class(COLD_CLASS));
            compaction.step(core, &mut places, log)?;
            let filled = log.sync()?;
            cold_number = filled.last().map(|(segment, _)| segment.id().number);
            written.extend(filled);
            core.runtime.yield_point();
        }

        let Places { mut index, tally, .. } = places;
        let revision = self.usage.revise(tally, &written, core.tuning.budget.slab_bytes as u32)?;
        let listing = self.usage.write(&revision, &mut index)?;
        index.put(&Tag::Start.key(), &table::encode(&at))?;
        let rewrite = core.lock().flow.pace.snapshot_is_damaged;
        let (snapshot, chain) =
            match self.chain.as_ref().filter(|chain| !rewrite && !chain.is_outgrown(pool, index_bytes)) {
                Some(chain) => SnapshotWriter::extend(pool, chain, changes(frozen).chain(listing))?,
                None => SnapshotWriter::rebase(pool, &mut index)?,
            };
        core.runtime.yield_point();

        let is_listed =
            |number: u64| revision.get(&number).map_or(self.usage.0.contains_key(&number), Option::is_some);
        let cold_number = cold_number.filter(|number| is_listed(*number));
        let anchor =
            Anchor { generation: self.anchor.generation + 1, snapshot: Some(chain.end()), cold: cold_number };
        index.commit(anchor.version(self.owner)).map_err(|error| match error.into() {
            crate::Error::DiskFull => crate::Error::DiskFull,
            error => core.stop(error),
        })?;
        core.runtime.yield_point();

        // From here on the head may name these segments, whether or not its write is seen to succeed.
        cold.into_iter().chain([snapshot]).for_each(SideLog::keep);
        let replayed = core.journal.checkpoint(at, &table::encode(&anchor))?;

        let kept: BTreeSet<_> = chain.segments.iter().map(|(segment, _)| segment.id().number).collect();
        let old_snapshot =
            self.chain.iter().flat_map(|old| &old.segments).map(|(segment, _)| segment.id().number);
        let passed = revision
            .keys()
            .chain(&replayed)
            .copied()
            .filter(|number| *number != at.segment && !is_listed(*number));
        let freed = passed.chain(old_snapshot.filter(|number| !kept.contains(number))).collect();
        core.lock().flow.pace.snapshot_is_damaged &= !rewrite;
        self.usage.apply(&revision);
        (self.anchor, self.chain, self.unswept) = (anchor, Some(chain), unswept);
        Ok(freed)
    }

    /// Frees what a checkpoint has returned, and the spill units in `closed_units` that hold nothing live.
    pub(crate) fn free(&self, core: &Core, freed: Vec<u64>, closed_units: Range<u64>) {
        let unused = closed_units.clone().filter(|unit| !self.usage.0.contains_key(unit));
        for number in freed.into_iter().chain(unused) {
            if number < Spill::FIRST_UNIT {
                core.journal.pool().retire(number);
            } else if number < closed_units.end {
                core.spill.discard(number);
            }
        }
    }
}

fn changes(frozen: &Frozen) -> impl Iterator<Item = Change<'_>> {
    let cleared = frozen.changes.cleared.iter().map(|(from, to)| Change::Clear { from, to });
    cleared.chain(frozen.changes.keys.iter().map(|(key, value)| match value {
        Some(value) => Change::Put { key: Cow::Borrowed(key), value: Cow::Borrowed(value) },
        None => Change::Delete { key: Cow::Borrowed(key) },
    }))
}

/// Removes the places of the dead and adds those of the living. Returns what is left to sweep.
fn write_places(
    places: &mut Places<'_>,
    frozen: &Frozen,
    was_unswept: &BTreeMap<LaneId, Range<u64>>,
) -> Result<BTreeMap<LaneId, Range<u64>>> {
    let (mut unswept, mut budget) = (BTreeMap::new(), PURGED_ENTRIES_PER_CHECKPOINT + frozen.bytes / 64);
    let mut live_places = Vec::new();
    for (&id, lane) in &frozen.lanes {
        let mut live = Liveness::new(&frozen.table, &lane.tracks);
        for range in &lane.sweep {
            let left = places.sweep(id, range.clone(), &mut live, &mut budget)?;
            if !left.is_empty() {
                unswept.entry(id).or_insert(left.clone()).end = left.end;
            }
        }
        match unswept.get(&id) {
            Some(left) => places.index.put(&Tag::Unswept.lane(id), &table::encode(left))?,
            None if was_unswept.contains_key(&id) => places.index.delete(&Tag::Unswept.lane(id))?,
            None => {}
        }
        for fresh in lane.fresh.chunks(4096) {
            fresh.clone_into(&mut live_places);
            live.retain(&mut live_places)?;
            places.append(id, &live_places)?;
        }
    }
    Ok(unswept)
}
