//! Checks the segments that the checkpoint lists, and the index against them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stowlog_index::Snapshot;
use stowlog_journal::salvage::{Part, Piece};

use super::base::note;
use super::context::{Context, message_in, ops_in};
use super::lanes::unplaced;
use super::replay::Replayed;
use crate::checkpoint::places::Entry;
use crate::format::directory::INDEX_FILE;
use crate::format::keys::Tag;
use crate::state::{Liveness, Place, Table, locations};
use crate::types::id::LaneId;
use crate::{Damage, DamagedMessage, Error, Result};

/// Past this many lanes, the entries that have been read are forgotten.
const MAX_CACHED_LANES: usize = 4096;

/// What a segment that lacks some of the index's messages does hold.
struct Short {
    part: Part,
    /// The offsets of the messages that are there, in order.
    offsets: Vec<u32>,
    is_damaged: bool,
}

/// Returns the live messages that are damaged.
pub(super) fn check(context: &Context<'_>, replayed: &mut Replayed) -> Result<Vec<DamagedMessage>> {
    let mut damaged = std::mem::take(&mut replayed.damaged);
    let mut index = replayed.base.index.clone().map(Lookup::new);
    let mut short = BTreeMap::new();
    context.read(&replayed.base.listed, |image| {
        let (part, mut offsets, mut bytes, mut is_damaged) = (*image.part(), Vec::new(), 0, false);
        context.examine(image, false, |piece, damage| {
            is_damaged |= damage.is_some();
            let mut count = |record, location| {
                if let Some((index, (lane, place))) = index.as_mut().zip(message_in(record, location))
                    && index.has(lane, &place)
                {
                    offsets.push(location.offset);
                    bytes += location.bytes;
                }
            };
            match (&piece, damage) {
                (&Piece::Record(record, location), _) => count(record, location),
                (&Piece::DamagedValue(record, location), Some(damage)) if replayed.base.index.is_none() => {
                    damaged.extend(message_in(record, location).map(|(lane, place)| (lane, place, damage)));
                }
                _ => ops_in(part.id.number, &piece).for_each(|(record, location)| count(record, location)),
            }
            Ok(())
        })?;
        if index.as_ref().is_some_and(|index| index.live_bytes(part.id.number) != u64::from(bytes)) {
            short.insert(part.id.number, Short { part, offsets, is_damaged });
        }
        Ok(())
    })?;
    match index.map(|index| compare(context, replayed, &index, &short, &mut damaged)) {
        None | Some(Ok(true)) => {}
        Some(Ok(false) | Err(Error::IndexDamaged(_))) => {
            note(context, INDEX_FILE, 0, "the index does not match the journal")
        }
        Some(Err(error)) => return Err(error),
    }

    let (state, mut messages) = (replayed.state(), Vec::new());
    for (lane, place, damage) in damaged {
        if Liveness::new(&state.table, &state.tracks_of(lane)).is_live(place.sequence)? {
            messages.push(DamagedMessage { destination: state.address_of(lane), id: place.id(lane), damage });
        }
    }
    messages.sort_unstable_by_key(|message| message.id);
    Ok(messages)
}

/// Adds to `damaged` the messages that damaged segments lack. Returns whether the index is right otherwise.
fn compare(
    context: &Context<'_>,
    replayed: &Replayed,
    index: &Lookup,
    short: &BTreeMap<u64, Short>,
    damaged: &mut Vec<(LaneId, Place, Damage)>,
) -> Result<bool> {
    let (tree, mut placed_bytes) = (index.table.tree(), FxHashMap::<u64, u64>::default());
    for entry in tree.range(&Tag::Locations.key(), Some(&Tag::LastLocations.key().prefix_end())) {
        let Entry { lane, places, .. } =
            entry.map_err(Error::from).and_then(|(key, value)| Entry::decode(&key, &value))?;
        for place in places {
            let (segment, offset) = (place.location.segment, place.location.offset);
            *placed_bytes.entry(segment).or_default() += u64::from(place.location.bytes);
            if let Some(short) = short
                .get(&segment)
                .filter(|short| short.is_damaged && short.offsets.binary_search(&offset).is_err())
            {
                damaged.push((
                    lane,
                    place,
                    context.inventory.damage(short.part.id, offset, "its record is not intact"),
                ));
            }
        }
    }
    let mut agrees = short.values().all(|short| short.is_damaged);
    for number in replayed.base.listed.iter().map(|part| part.id.number) {
        agrees &= placed_bytes.remove(&number).unwrap_or(0) == index.live_bytes(number);
    }
    // Where writes are lost, a cursor may have been made up that wants messages long gone.
    for &(lane, end) in replayed.indexed_lanes.iter().filter(|_| replayed.lost_writes.is_empty()) {
        agrees &= unplaced(replayed.state(), tree, lane, end)?.is_empty();
    }
    Ok(agrees && placed_bytes.is_empty())
}

/// Looks messages up in the index, quickly where those of each lane come in order. An entry that makes no
/// sense counts as empty here, and [`compare`] reports it.
struct Lookup {
    table: Table,
    /// The sequence that each lane was last read from, and the places from there on.
    lanes: FxHashMap<LaneId, (u64, Vec<Place>)>,
}

impl Lookup {
    fn new(tree: Snapshot) -> Self {
        Self { table: Table::new(tree), lanes: FxHashMap::default() }
    }

    fn live_bytes(&self, segment: u64) -> u64 {
        self.table.read::<u32>(&Tag::LiveBytes.key().number(segment)).ok().flatten().unwrap_or(0).into()
    }

    fn has(&mut self, lane: LaneId, place: &Place) -> bool {
        if self.lanes.len() > MAX_CACHED_LANES {
            self.lanes.clear();
        }
        let (from, places) = self.lanes.entry(lane).or_insert((u64::MAX, Vec::new()));
        if place.sequence < *from || places.last().is_some_and(|last| last.sequence < place.sequence) {
            (*from, *places) = (
                place.sequence,
                locations::read(self.table.tree(), lane, place.sequence, 1).unwrap_or_default(),
            );
        }
        let dense = places.get(place.sequence.wrapping_sub(*from) as usize) == Some(place);
        dense
            || places
                .binary_search_by_key(&place.sequence, |found| found.sequence)
                .is_ok_and(|at| places[at] == *place)
    }
}
