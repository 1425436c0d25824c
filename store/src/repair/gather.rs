//! Finds an intact copy of each live message. A sound segment stays where it is, and the messages of any
//! other are copied out of it.

use std::collections::{BTreeMap, BTreeSet};

use stowlog_index::{Snapshot, Tree, Version};
use stowlog_journal::salvage::{Image, Part, Piece};
use stowlog_journal::{Record, SegmentId, SideLog};

use super::context::{Context, message_in, ops_in};
use super::replay::Replayed;
use crate::Result;
use crate::background::Schedule;
use crate::checkpoint::places::Places;
use crate::format::keys::Key;
use crate::format::message::{self as codec, Step};
use crate::state::{Kind, Liveness, Place, State, locations};
use crate::types::id::LaneId;
use crate::write::send::due_key;

pub(super) struct Gathered {
    places: Tree,
    /// The segments that stay, with their ends.
    pub kept: Vec<(SegmentId, u32)>,
    /// The lane, the cursor and the sequence of each message that a transaction's surviving steps hold.
    pub holds: BTreeSet<(LaneId, u64, u64)>,
    /// The timers of the delayed messages.
    pub timers: Vec<Key>,
}

impl Gathered {
    /// Without `copies`, nothing is written.
    pub fn gather(
        context: &Context<'_>,
        replayed: &Replayed,
        mut copies: Option<&mut SideLog>,
    ) -> Result<Self> {
        let (kept, holds, timers) = Default::default();
        let mut this = Self { places: context.scratch_tree("places")?, kept, holds, timers };
        // The segment that replay starts in may be listed too, with an earlier end.
        let needed = replayed.base.listed.iter().chain(&replayed.tail);
        let needed: BTreeMap<_, _> = needed.map(|part| (part.id.number, *part)).collect();
        let needed: Vec<Part> = needed.into_values().collect();
        let orphans =
            replayed.orphans.iter().filter(|orphan| needed.iter().all(|part| part.id.slot != orphan.id.slot));
        for (parts, may_stay) in [(&needed, true), (&orphans.copied().collect(), false)] {
            context.read(parts, |image| {
                let may_stay = may_stay && context.inventory.previous(image.part().id).is_ok();
                this.take(replayed.state(), image, may_stay, copies.as_deref_mut())
            })?;
        }
        Ok(this)
    }

    /// Where the messages were found.
    pub fn places(&self) -> Snapshot {
        self.places.snapshot()
    }

    fn take(
        &mut self,
        state: &State,
        image: &Image,
        mut stays: bool,
        mut copies: Option<&mut SideLog>,
    ) -> Result<()> {
        let (id, earlier, mut found) = (image.part().id, self.places(), Vec::new());
        let end = image.walk(false, |piece| -> Result<()> {
            stays &= matches!(piece, Piece::Record(..));
            let messages =
                ops_in(id.number, &piece).filter_map(|(record, at)| Some((message_in(record, at)?, record)));
            found.extend(messages);
            Ok(())
        })?;
        found.sort_by_key(|((lane, place), _)| (*lane, place.sequence));
        found.dedup_by_key(|((lane, place), _)| (*lane, place.sequence));

        let mut living = Vec::new();
        for run in found.chunk_by(|a, b| a.0.0 == b.0.0) {
            let (lane, mut places) = (run[0].0.0, Vec::new());
            let Some(owner) = state.destinations.get(&lane.destination()) else { continue };
            let (lane_end, tracks) =
                (owner.lane_index(lane).map_or(0, |at| owner.lanes[at].end), state.tracks_of(lane));
            let mut liveness = Liveness::new(&state.table, &tracks);
            for &((_, place), record) in run.iter().filter(|((_, place), _)| place.sequence < lane_end) {
                let is_found = || -> Result<bool> {
                    let next = locations::read(&earlier, lane, place.sequence, 1)?;
                    Ok(next.first().is_some_and(|next| next.sequence == place.sequence))
                };
                if !liveness.is_live(place.sequence)? || !stays && is_found()? {
                    continue;
                }
                if let Some(copies) = copies.as_mut().filter(|_| !stays) {
                    copies.copy(record)?;
                }
                if owner.address().is_none() {
                    self.note_hidden(state, &owner.kind, lane, &place, record)?;
                }
                places.push(place);
            }
            living.extend((!places.is_empty()).then_some((lane, places)));
        }
        if !living.is_empty() {
            self.kept.extend(stays.then_some((id, end)));
            let mut places = Places::new(self.places.begin());
            living.iter().try_for_each(|(lane, found)| places.merge(*lane, found))?;
            places.index.commit(Version::default())?;
        }
        Ok(())
    }

    /// Timers and holds follow from the messages in hidden queues, so none outlives its message or lacks one.
    fn note_hidden(
        &mut self,
        state: &State,
        kind: &Kind,
        lane: LaneId,
        place: &Place,
        record: Record<'_>,
    ) -> Result<()> {
        match (kind, codec::decode(lane, place, record.as_bytes())) {
            (Kind::Delayed { .. }, Ok((message, _))) => {
                let first = Schedule::first(&message);
                let due_ms = first.current(state, place.id(lane))?.due_ms;
                self.timers.push(due_key(due_ms, place.id(lane)));
            }
            (Kind::Staging(_), Ok((_, Some(Step::Ack { track, sequence, .. })))) => {
                self.holds.insert((track.lane, track.cursor, sequence));
            }
            _ => {}
        }
        Ok(())
    }
}
