//! Replays the journal from the checkpoint, and carries on past whatever is lost.

use std::collections::BTreeMap;

use stowlog_journal::DIRECTORY;
use stowlog_journal::salvage::{Image, Part, Piece};

use super::base::Base;
use super::context::{Context, logged_in, runs_in};
use super::lenient::{Lenient, Trust};
use crate::format::op::Op;
use crate::format::record::Logged;
use crate::format::run::Run;
use crate::state::{ApplyError, State};
use crate::types::id::LaneId;
use crate::{Damage, Result};

/// The state at the end of the journal, as near as it can be told.
pub(super) struct Replayed {
    pub base: Base,
    pub lenient: Lenient,
    /// Each lane that the checkpoint had, with its end then.
    pub indexed_lanes: Vec<(LaneId, u64)>,
    /// The segments that were replayed, whole and with their ends.
    pub tail: Vec<Part>,
    /// The other files that may hold a message, newest first. There are none unless the list is in doubt.
    pub orphans: Vec<Part>,
    /// The messages that are known to have been there, and fail their checksums.
    pub damaged: Vec<(LaneId, Run, Damage)>,
    /// The intact runs that the index has in each damaged segment.
    pub located: BTreeMap<u64, Vec<(LaneId, Run)>>,
    pub lost_writes: Vec<Damage>,
    /// The messages before this order number may have lost their acknowledgements.
    pub doubtful_below: u64,
}

impl Replayed {
    pub fn state(&self) -> &State {
        &self.lenient.state
    }

    pub fn replay(context: &Context<'_>, base: Base, state: State) -> Result<Self> {
        let (start, is_reconstructed) = (base.start, base.is_reconstructed);
        let (chain, has_head) = (context.inventory.chain(start)?, context.inventory.checkpoint().is_some());
        let lanes = state.destinations().flat_map(|(_, destination)| &destination.lanes);
        let (tail, orphans, damaged, located, lost_writes) = Default::default();
        let mut this = Self {
            indexed_lanes: lanes.map(|lane| (lane.id, lane.end)).collect(),
            lenient: Lenient::new(state, is_reconstructed),
            doubtful_below: 0,
            base,
            tail,
            orphans,
            damaged,
            located,
            lost_writes,
        };
        let needs_orphans = is_reconstructed || !has_head || !chain.breaks.is_empty();
        let mut orphans = if needs_orphans { context.inventory.orphans()? } else { Vec::new() };
        orphans.retain(|orphan| chain.parts.iter().all(|part| part.id.slot != orphan.part.id.slot));
        orphans.retain(|orphan| orphan.is_replayed || orphan.has_keys);
        this.orphans = orphans.iter().rev().map(|orphan| orphan.part).collect();
        let (older, unplaced): (Vec<_>, Vec<_>) =
            orphans.into_iter().partition(|orphan| orphan.is_replayed && orphan.part.id.number != 0);

        let whole_journal = |cause| Damage { path: context.disk.path(DIRECTORY), offset: 0, cause };
        if is_reconstructed {
            this.lose(whole_journal("the last checkpoint is lost"));
            let before_start = chain.parts.first().and_then(|part| Some(Part::up_to((part.id, part.from?))));
            let older: Vec<_> = older.iter().map(|orphan| orphan.part).chain(before_start).collect();
            context.read(&older, |image| this.glean(image))?;
        }
        if chain.parts.is_empty() {
            this.lose(whole_journal("there is no segment to replay"));
        }
        // Without the position of the checkpoint, an op may be older than the state that it meets.
        let trust = if is_reconstructed && !has_head { Trust::MayBeStale } else { Trust::InOrder };
        context.read(&chain.parts, |image| {
            let id = image.part().id;
            if chain.breaks.contains(&id.number) && !is_reconstructed {
                let damage = context.inventory.previous(id).err();
                let damage = damage
                    .unwrap_or_else(|| context.inventory.damage(id, 0, "the chain of segments is broken"));
                context.note(damage.clone());
                this.lose(damage);
            }
            let end = context
                .examine(image, true, |piece, damage| this.take(context, image, piece, damage, trust))?;
            this.tail.push(Part::up_to((id, end)));
            Ok(())
        })?;
        // These come last, so that no purge is applied to messages that were sent after it.
        for orphan in unplaced.iter().filter(|orphan| is_reconstructed || orphan.is_replayed) {
            context.read(&[orphan.part], |image| this.glean(image))?;
            if !is_reconstructed {
                this.lose(context.inventory.damage(
                    orphan.part.id,
                    0,
                    "the segment's place in the chain is lost",
                ));
            }
        }
        if is_reconstructed {
            this.doubtful_below = u64::MAX;
        }
        this.lenient.apply(&Op::Boot { order: 0 }, Trust::InOrder)?;
        Ok(this)
    }

    fn lose(&mut self, damage: Damage) {
        self.lost_writes.push(damage);
        self.doubtful_below = self.state().counters().next_order;
    }

    /// Takes from a file what holds true however old it is.
    fn glean(&mut self, image: &Image) -> Result<()> {
        let mut apply = |logged: Logged<'_>| self.lenient.replay(&logged, Trust::MayBeStale);
        image.walk(false, |piece| logged_in(0, &piece).try_for_each(&mut apply)).map(drop)
    }

    fn take(
        &mut self,
        context: &Context<'_>,
        image: &Image,
        piece: Piece<'_>,
        damage: Option<Damage>,
        trust: Trust,
    ) -> Result<()> {
        let id = image.part().id;
        let mut found = logged_in(id.number, &piece).peekable();
        if let Some(damage) = &damage {
            let damaged = runs_in(id.number, &piece).into_iter().filter(|(_, _, is_intact)| !is_intact);
            self.damaged.extend(damaged.map(|(lane, run, _)| (lane, run, damage.clone())));
        }
        let offset = match (&piece, damage) {
            (&Piece::Record(_, location), _) => location.offset,
            (&Piece::DamagedValue(_, location), _) if found.peek().is_some() => location.offset,
            (Piece::DamagedHeader(_), _) | (_, None) => return Ok(()),
            (_, Some(damage)) => {
                let is_current = matches!(piece, Piece::DamagedRange { is_current: true, .. });
                let trust = if is_current { trust } else { Trust::MayBeStale };
                found.try_for_each(|logged| self.lenient.replay(&logged, trust))?;
                self.lose(damage);
                return Ok(());
            }
        };
        let logged = found.next();
        if self.lost_writes.is_empty() {
            if logged.as_ref().map_or(Ok(false), |logged| self.apply_strictly(logged))? {
                return Ok(());
            }
            let damage =
                context.inventory.damage(id, offset, "a record does not follow from those before it");
            context.note(damage.clone());
            self.lose(damage);
        }
        logged.map_or(Ok(()), |logged| self.lenient.replay(&logged, trust))
    }

    /// As opening does. Returns whether the record fitted.
    fn apply_strictly(&mut self, logged: &Logged<'_>) -> Result<bool> {
        let state = &mut self.lenient.state;
        let applied = match logged {
            _ if logged.is_volatile() => return Ok(false),
            Logged::Append { lane, run, .. } => state.append(*lane, run.clone()),
            // A state that comes from the snapshot has no locations to move, so a move only leaves its alias.
            Logged::Op(Op::Move { to, .. }) => {
                let follows = state.lane(to.id.lane).is_none_or(|lane| lane.end == to.id.sequence);
                if !follows || state.destination(to.id.lane.destination()).is_err() {
                    return Ok(false);
                }
                self.lenient.replay(logged, Trust::InOrder).map_err(ApplyError::from)
            }
            Logged::Op(op) => state.apply(op),
        };
        match applied {
            Ok(()) => self.lenient.settle(),
            Err(ApplyError::Inconsistent) => return Ok(false),
            Err(ApplyError::Failed(error)) => return Err(error),
        }
        Ok(true)
    }
}
