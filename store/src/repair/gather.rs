//! Finds an intact copy of each live message. A sound segment stays where it is, and the messages of any
//! other are copied out of it.

use std::collections::{BTreeMap, BTreeSet};

use stowlog_index::{Snapshot, Tree, Version};
use stowlog_journal::salvage::{Image, Part, Piece};
use stowlog_journal::{SegmentId, SideLog};

use super::context::{Context, runs_in};
use super::lanes::gaps;
use super::replay::Replayed;
use crate::Result;
use crate::checkpoint::{LocationWriter, aliases_of};
use crate::format::catalog::Kind;
use crate::format::keys::{Key, due_key};
use crate::format::message::messages;
use crate::format::outgoing::Step;
use crate::format::record::copy_run;
use crate::format::run::Run;
use crate::state::State;
use crate::types::id::LaneId;
use crate::write::Schedule;

pub(super) struct Gathered {
    locations: Tree,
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
        let mut this = Self { locations: context.scratch_tree("locations")?, kept, holds, timers };
        // The segment that replay starts in may be listed too, with an earlier end.
        let needed = replayed.base.listed.iter().chain(&replayed.tail);
        let needed: BTreeMap<_, _> = needed.map(|part| (part.id.number, *part)).collect();
        let needed: Vec<Part> = needed.into_values().collect();
        let orphans =
            replayed.orphans.iter().filter(|orphan| needed.iter().all(|part| part.id.slot != orphan.id.slot));
        for (parts, may_stay) in [(&needed, true), (&orphans.copied().collect(), false)] {
            context.read(parts, |image| {
                let may_stay = may_stay && context.inventory.previous(image.part().id).is_ok();
                this.take(replayed, image, may_stay, copies.as_deref_mut())
            })?;
        }
        Ok(this)
    }

    /// Where the messages were found, and the aliases of those that have been moved.
    pub fn locations(&self) -> Snapshot {
        self.locations.snapshot()
    }

    fn take(
        &mut self,
        replayed: &Replayed,
        image: &Image,
        mut stays: bool,
        mut copies: Option<&mut SideLog>,
    ) -> Result<()> {
        let (state, id, earlier) = (replayed.state(), image.part().id, self.locations());
        let (mut stored, mut found) =
            (replayed.located.get(&id.number).cloned().unwrap_or_default(), Vec::new());
        let end = image.walk(false, |piece| -> Result<()> {
            stays &= matches!(piece, Piece::Record(..));
            let intact = runs_in(id.number, &piece).into_iter().filter(|(_, _, is_intact)| *is_intact);
            stored.extend(intact.map(|(lane, run, _)| (lane, run)));
            Ok(())
        })?;
        for (lane, run) in stored {
            found.extend(
                aliases_of(state.table(), &run)?.into_iter().map(|(alias, run)| (alias.id.lane, run)),
            );
            found.push((lane, run));
        }
        found.sort_by_key(|(lane, run)| (*lane, run.sequence));

        let mut living = Vec::new();
        for runs in found.chunk_by(|a, b| a.0 == b.0) {
            let (lane, mut live, mut from) = (runs[0].0, Vec::new(), 0);
            let (Ok(owner), Some(lane_end)) =
                (state.destination(lane.destination()), state.lane(lane).map(|lane| lane.end))
            else {
                continue;
            };
            let mut liveness = state.liveness(lane);
            for (_, run) in runs {
                let fresh = from.max(run.sequence)..run.end().min(lane_end);
                from = from.max(fresh.end);
                let wanted = if stays { vec![fresh] } else { gaps(&earlier, lane, fresh)? };
                wanted
                    .into_iter()
                    .filter_map(|gap| run.part(gap))
                    .try_for_each(|run| liveness.live_parts(&run, &mut live))?;
            }
            for run in &live {
                let bytes = image.get(run.location()).expect("an intact run lies within its file");
                if let Some(copies) = copies.as_mut().filter(|_| !stays) {
                    copy_run(copies, lane, run, bytes)?;
                }
                if owner.address().is_none() {
                    self.note_hidden(state, &owner.kind, lane, run, bytes)?;
                }
            }
            living.extend((!live.is_empty()).then_some((lane, live)));
        }
        if !living.is_empty() {
            self.kept.extend(stays.then_some((id, end)));
            let mut locations = LocationWriter::new(self.locations.begin(), 0);
            living.iter().try_for_each(|(lane, runs)| locations.merge(*lane, runs))?;
            locations.finish()?.0.commit(Version::default())?;
        }
        Ok(())
    }

    /// Timers and holds follow from the messages in hidden queues, so none outlives its message or lacks one.
    fn note_hidden(
        &mut self,
        state: &State,
        kind: &Kind,
        lane: LaneId,
        run: &Run,
        bytes: &[u8],
    ) -> Result<()> {
        for stored in messages(lane, run, bytes) {
            match (kind, stored.decode()) {
                (Kind::Delayed { .. }, (message, _)) => {
                    let due_ms = Schedule::of(&message.envelope, state, stored.id())?.due_ms;
                    self.timers.push(due_key(due_ms, stored.id()));
                }
                (Kind::Staging(_), (_, Some(Step::Ack { at, sequence, .. }))) => {
                    self.holds.insert((at.lane, at.cursor, sequence));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
