//! Checks the segments that the checkpoint lists, and the index against them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stowlog_index::Snapshot;
use stowlog_journal::salvage::Part;

use super::base::note;
use super::context::{Context, runs_in};
use super::lanes::unlocated;
use super::replay::Replayed;
use crate::checkpoint::aliases_of;
use crate::format::directory::INDEX_FILE;
use crate::format::keys::Tag;
use crate::format::locations::{self, Entry};
use crate::format::message::StoredMessage;
use crate::format::run::{Run, first_ending_after};
use crate::state::Table;
use crate::types::id::LaneId;
use crate::{Damage, DamagedMessage, Error, Result};

/// Past this many lanes, the entries that have been read are forgotten.
const MAX_CACHED_LANES: usize = 4096;

/// The damaged segments, each with the runs that the index has in it.
type Suspects = BTreeMap<u64, (Part, Vec<(LaneId, Run)>)>;

/// Returns the live messages that are damaged.
pub(super) fn check(context: &Context<'_>, replayed: &mut Replayed) -> Result<Vec<DamagedMessage>> {
    let mut index = replayed.base.index.clone().map(Lookup::new);
    let (mut suspects, mut agrees) = (Suspects::new(), true);
    context.read(&replayed.base.listed, |image| {
        let (part, mut bytes, mut is_damaged) = (*image.part(), 0, false);
        context.examine(image, false, |piece, damage| {
            is_damaged |= damage.is_some();
            for (lane, run, is_intact) in runs_in(part.id.number, &piece) {
                match (&mut index, &damage) {
                    (Some(index), _) => bytes += index.indexed_bytes(lane, run),
                    (None, Some(damage)) if !is_intact => replayed.damaged.push((lane, run, damage.clone())),
                    (None, _) => {}
                }
            }
            Ok(())
        })?;
        suspects.extend(is_damaged.then_some((part.id.number, (part, Vec::new()))));
        agrees &= is_damaged || index.as_ref().is_none_or(|index| index.live_bytes(part.id.number) == bytes);
        Ok(())
    })?;
    match index.map(|index| compare(replayed, &index, &mut suspects)) {
        None => {}
        Some(Ok(true)) if agrees => {}
        Some(Ok(_) | Err(Error::IndexDamaged(_))) => {
            note(context, INDEX_FILE, 0, "the index does not match the journal")
        }
        Some(Err(error)) => return Err(error),
    }
    for (part, runs) in suspects.values().filter(|(_, runs)| !runs.is_empty()) {
        check_each_message(context, replayed, *part, runs)?;
    }

    let (state, mut messages) = (replayed.state(), Vec::new());
    for (lane, run, damage) in &replayed.damaged {
        let aliases = aliases_of(state.table(), run)?.into_iter().map(|(alias, run)| (alias.id.lane, run));
        for (lane, run) in aliases.chain([(*lane, run.clone())]) {
            if state.liveness(lane).next(run.sequences())?.is_some() {
                let (destination, id, damage) = (
                    state.address_to_report(lane),
                    run.id(lane),
                    Damage { offset: run.offset.into(), ..damage.clone() },
                );
                messages.push(DamagedMessage { destination, id, damage });
            }
        }
    }
    messages.sort_by_key(|message| message.id);
    messages.dedup_by_key(|message| message.id);
    Ok(messages)
}

/// The index says where each message of a damaged segment is, so one is found even if its record's key is lost.
fn check_each_message(
    context: &Context<'_>,
    replayed: &mut Replayed,
    part: Part,
    runs: &[(LaneId, Run)],
) -> Result<()> {
    context.inventory.read(&[part], |image| {
        for (lane, whole) in runs {
            let is_intact = |run: &Run| {
                image
                    .get(run.location())
                    .is_some_and(|bytes| StoredMessage::new(*lane, run, bytes, 0).is_intact())
            };
            let mut from = whole.sequence;
            for run in whole.messages().filter(|run| !is_intact(run)) {
                replayed
                    .located
                    .entry(part.id.number)
                    .or_default()
                    .extend(whole.part(from..run.sequence).map(|run| (*lane, run)));
                from = run.end();
                let damage = context.inventory.damage(part.id, run.offset, "its record is not intact");
                replayed.damaged.push((*lane, run, damage));
            }
            replayed
                .located
                .entry(part.id.number)
                .or_default()
                .extend(whole.part(from..whole.end()).map(|run| (*lane, run)));
        }
        Ok(())
    })
}

/// Adds to `suspects` the runs that the index has in them. Returns whether the index agrees with itself.
fn compare(replayed: &Replayed, index: &Lookup, suspects: &mut Suspects) -> Result<bool> {
    let (tree, mut located_bytes) = (index.table.tree(), FxHashMap::<u64, u64>::default());
    for entry in tree.range(&Tag::Locations.key(), Some(&Tag::LastLocations.key().prefix_end())) {
        let Entry { lane, runs, .. } =
            entry.map_err(Error::from).and_then(|(key, value)| Entry::decode(&key, &value))?;
        for run in runs {
            *located_bytes.entry(run.segment).or_default() += u64::from(run.location().bytes);
            suspects.entry(run.segment).and_modify(|(_, runs)| runs.push((lane, run)));
        }
    }
    let mut agrees = true;
    for number in replayed.base.listed.iter().map(|part| part.id.number) {
        agrees &= located_bytes.remove(&number).unwrap_or(0) == index.live_bytes(number);
    }
    // Where writes are lost, a cursor may have been made up that wants messages long gone.
    for &(lane, end) in replayed.indexed_lanes.iter().filter(|_| replayed.lost_writes.is_empty()) {
        agrees &= unlocated(replayed.state(), tree, lane, end)?.is_empty();
    }
    Ok(agrees && located_bytes.is_empty())
}

/// Looks messages up in the index, quickly where those of each lane come in order. An entry that makes no
/// sense counts as empty here, and [`compare`] reports it.
struct Lookup {
    table: Table,
    has_aliases: bool,
    /// The sequence that each lane was last read from, and the runs from there on.
    lanes: FxHashMap<LaneId, (u64, Vec<Run>)>,
}

impl Lookup {
    fn new(tree: Snapshot) -> Self {
        let table = Table::new(tree);
        let has_aliases = table.with_prefix(&Tag::Alias.key()).next().is_some();
        Self { table, has_aliases, lanes: FxHashMap::default() }
    }

    fn live_bytes(&self, segment: u64) -> u64 {
        self.table.read(&Tag::LiveBytes.key().number(segment)).ok().flatten().unwrap_or(0)
    }

    /// How many of a stored run's bytes the index points at, once for each lane that has them.
    fn indexed_bytes(&mut self, lane: LaneId, run: Run) -> u64 {
        let aliases =
            if self.has_aliases { aliases_of(&self.table, &run).unwrap_or_default() } else { Vec::new() };
        let moved: u64 = aliases.iter().map(|(alias, run)| self.matching_bytes(alias.id.lane, run)).sum();
        moved + self.matching_bytes(lane, &run)
    }

    fn matching_bytes(&mut self, lane: LaneId, stored: &Run) -> u64 {
        if self.lanes.len() > MAX_CACHED_LANES {
            self.lanes.clear();
        }
        let (from, runs) = self.lanes.entry(lane).or_insert((u64::MAX, Vec::new()));
        let (mut next, mut bytes) = (stored.sequence, 0);
        while next < stored.end() {
            if next < *from || runs.last().is_some_and(|last| last.end() <= next) {
                (*from, *runs) =
                    (next, locations::read_first(self.table.tree(), lane, next).unwrap_or_default());
            }
            let Some(indexed) = runs.get(first_ending_after(runs, next)) else { break };
            let (ours, theirs) =
                (indexed.part(next..stored.end()), stored.part(next.max(indexed.sequence)..indexed.end()));
            let facts = |run: &Run| (run.location(), run.order, run.stored_order, run.shared.expires_ms);
            let same = ours
                .zip(theirs)
                .filter(|(ours, theirs)| facts(ours) == facts(theirs) && ours.sizes == theirs.sizes);
            bytes += same.map_or(0, |(run, _)| u64::from(run.location().bytes));
            next = indexed.end();
        }
        bytes
    }
}
