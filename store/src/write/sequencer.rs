//! The one place where the state changes.
//!
//! A write is a *plan*: a function that checks the state, [opens](Sequencer::open) a batch, and emits
//! ops. Up to the opening it may refuse or be told to wait, and then nothing has happened, and it can be
//! run again. Each op after it is journaled and applied at once, so later plans see pending state.

use std::task::{Poll, Waker};

use stowlog_journal::{Batch, Class, Commit, Location, Record, Value};
use stowlog_pager::Span;

use crate::engine::{Core, Flow, Inner, Watch};
use crate::format::message::Outgoing;
use crate::state::{ApplyError, OP_BYTES, Op, State, table};
use crate::types::id::{AckStateId, LaneId};
use crate::{Error, Event, MessageId, Result};

/// Why a plan ended early.
pub(crate) enum Halt {
    /// There is no room yet. The waker will be woken when there may be.
    Wait,
    Fail(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Fail(error.into())
    }
}

/// The most that a plan will write.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub journal_bytes: usize,
    pub spills: bool,
    pub class: Class,
}

impl Need {
    pub const NOTHING: Self = Self::release(0);

    /// Room for ops that a full disk must not refuse.
    pub const fn release(journal_bytes: usize) -> Self {
        Self { journal_bytes, spills: false, class: Class::Release }
    }

    pub const fn growth(journal_bytes: usize) -> Self {
        Self { journal_bytes, spills: false, class: Class::Growth }
    }

    /// Room for one small op about a message in `lane`.
    pub fn op_in(lane: LaneId) -> Self {
        Self::release(if lane.is_volatile() { 0 } else { OP_BYTES })
    }

    /// Room for one message in `lane`.
    pub fn message(lane: LaneId, outgoing: &Outgoing) -> Self {
        if lane.is_volatile() {
            Self { spills: true, ..Self::NOTHING }
        } else {
            Self::growth(outgoing.record_bytes())
        }
    }
}

impl std::ops::AddAssign for Need {
    fn add_assign(&mut self, other: Self) {
        self.journal_bytes += other.journal_bytes;
        self.spills |= other.spills;
        self.class = self.class.max(other.class);
    }
}

pub(crate) struct Sequencer<'a> {
    pub core: &'a Core,
    pub state: &'a mut State,
    pub flow: &'a mut Flow,
    waker: &'a Waker,
    batch: Option<Batch<'a>>,
    opened: bool,
    wrote: bool,
    first_order: u64,
    /// How many wakers were waiting to be woken before this plan.
    earlier_wakers: usize,
    events: Vec<Event>,
}

impl<'a> Sequencer<'a> {
    pub(super) fn new(core: &'a Core, inner: &'a mut Inner, waker: &'a Waker) -> Self {
        let Inner { state, flow } = inner;
        let (first_order, earlier_wakers) = (state.counters.next_order, state.wake.len());
        let (batch, events) = (None, Vec::new());
        Self {
            core,
            state,
            flow,
            waker,
            batch,
            opened: false,
            wrote: false,
            first_order,
            earlier_wakers,
            events,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.opened
    }

    /// Reserves what the plan needs. From here on the plan must not refuse.
    pub fn open(&mut self, need: Need) -> Result<(), Halt> {
        let (core, pace) = (self.core, &self.flow.pace);
        let grows = need.class == Class::Growth || need.spills;
        if grows && (pace.index_is_short || pace.stalled) {
            return Err(Error::DiskFull.into());
        }
        // A checkpoint that is stuck for room is waiting for releases, so they cannot wait for it.
        if need.class != Class::Maintenance
            && !pace.stalled
            && pace.is_too_far_behind(self.state, &core.tuning)
        {
            return Err(Halt::Wait);
        }
        if need.spills && core.spill.is_crowded() {
            core.notifiers.admission.notify();
            return Err(self.flow.spill_refusal.clone().map_or(Halt::Wait, Halt::Fail));
        }
        if need.journal_bytes > 0 {
            let Poll::Ready(batch) = core.journal.poll_batch(need.journal_bytes, need.class, self.waker)
            else {
                return Err(Halt::Wait);
            };
            self.flow.pace.release_is_starved = batch.is_err() && need.class == Class::Release;
            self.batch = Some(batch?);
        }
        self.opened = true;
        Ok(())
    }

    /// Opens a batch for a small new thing whose caller is blocked, and so cannot wait for a checkpoint.
    /// It takes next to no journal, so it is refused only when the index is running out of room.
    pub fn open_at_once(&mut self, journal_bytes: usize) -> Result<(), Halt> {
        if self.flow.pace.index_is_short || self.flow.pace.stalled {
            return Err(Error::DiskFull.into());
        }
        self.open(Need { journal_bytes, spills: false, class: Class::Maintenance })
    }

    /// Opens a batch for one op, and emits it.
    pub fn write(&mut self, class: Class, op: &Op<'_>) -> Result<(), Halt> {
        let journal_bytes = if op.is_volatile() { 0 } else { Record::size(0, table::encode(op).len()) };
        self.open(Need { journal_bytes, spills: false, class })?;
        Ok(self.emit(op)?)
    }

    /// The whole plan of acknowledging a message that is known to be there.
    pub fn acknowledge(&mut self, track: AckStateId, sequence: u64, size: u32) -> Result<(), Halt> {
        self.open(Need::op_in(track.lane))?;
        Ok(self.emit(&Op::Ack { track, sequence, size })?)
    }

    /// How much of the room that was asked for is left.
    pub fn room(&self) -> usize {
        self.batch.as_ref().map_or(0, Batch::room)
    }

    /// Makes the batch durable before it is confirmed, even where syncs are periodic.
    pub fn must_sync(&mut self) {
        self.batch().must_sync();
    }

    fn batch(&mut self) -> &mut Batch<'a> {
        self.wrote = true;
        self.batch.as_mut().expect("a plan asks for room before it writes to the journal")
    }

    pub fn emit(&mut self, op: &Op<'_>) -> Result<()> {
        if !op.is_volatile() {
            let encoded = table::encode(op);
            match encoded.len() <= Record::MAX_KEY_BYTES {
                true => self.batch().push(&encoded, Value::new(&[])),
                false => self.batch().push(&[], Value::new(&[&encoded])),
            };
        }
        self.apply(op, Location::default(), 0)
    }

    /// Adds a message to the end of `lane`, which is created if need be.
    pub fn append(&mut self, lane: LaneId, outgoing: &Outgoing, expires_ms: u64) -> Result<MessageId> {
        let (destination, order) =
            (self.state.destination(lane.destination())?, self.state.counters.next_order);
        // A volatile lane starts afresh at each opening. Starting from here, its sequences never repeat.
        let first = if lane.is_volatile() { order } else { 0 };
        let id = MessageId {
            order,
            lane,
            sequence: destination.lane_index(lane).map_or(first, |at| destination.lanes[at].end),
        };
        let op = Op::Append { id, expires_ms, envelope_bytes: outgoing.envelope_bytes() as u32 };
        let mut key = [0; OP_BYTES];
        let key = &*postcard::to_slice(&op, &mut key).expect("an append is small");
        let value_bytes = outgoing.envelope_bytes() + outgoing.message.size();
        let location = outgoing.with_value(|value| match lane.is_volatile() {
            true => self
                .core
                .spill_record(Record::size(key.len(), value_bytes), |room| Record::encode(room, key, value)),
            false => self.batch().push(key, value),
        });
        self.apply(&op, location, value_bytes).map(|()| id)
    }

    fn apply(&mut self, op: &Op<'_>, location: Location, value_bytes: usize) -> Result<()> {
        assert!(self.opened, "a plan opens before it changes anything");
        self.state.apply(op, location, value_bytes).map_err(ApplyError::into_error)
    }

    /// Announces `event` once the batch is durable.
    pub fn announce(&mut self, event: impl FnOnce() -> Event) {
        if self.core.on_event.is_some() {
            self.events.push(event());
        }
    }

    /// Hands the batch to the journal, and returns the commit that the plan's result waits for.
    pub(super) fn finish(self) -> Commit {
        let Self { core, state, flow, batch, wrote, first_order, earlier_wakers, events, .. } = self;
        let commit = match batch.filter(|_| wrote) {
            Some(batch) => {
                flow.pace.end_bytes = flow.pace.replayed_bytes + batch.journal_bytes();
                flow.pace.segment_bytes = batch.segment_bytes();
                let commit = batch.commit();
                if flow.last_commit.as_ref().is_none_or(|last| !last.is_with(&commit)) {
                    flow.last_commit = Some(commit.clone());
                }
                if state.counters.next_order != first_order {
                    flow.hide_until(first_order, &commit);
                }
                commit
            }
            None => flow.last_commit.clone().expect("opening has written a batch"),
        };
        if state.counters.next_order != first_order && state.wake.len() > earlier_wakers {
            let sleepers = state.wake.split_off(earlier_wakers);
            state.wake.extend(
                sleepers.into_iter().filter(|waker| flow.wake_when_visible(&commit, waker).is_ready()),
            );
        }
        if let Some(handler) = core.on_event.as_ref().filter(|_| !events.is_empty()) {
            let (handler, commit) = (handler.clone(), commit.clone());
            core.journal.callbacks().push(async move {
                if commit.await.is_ok() {
                    events.into_iter().for_each(|event| handler(event));
                }
            });
        }
        let alarm = match flow.pace.watch {
            Watch::Nothing => false,
            Watch::AnyChange => state.dirty_bytes() > 0,
            Watch::Due(expiry) => {
                flow.pace.checkpoint_is_due(state, &core.tuning) || expiry != state.first_fresh_expiry_ms()
            }
        };
        if alarm {
            flow.pace.watch = Watch::Nothing;
            core.notifiers.checkpointer.notify();
        }
        commit
    }
}

impl Core {
    /// Adds a record to the spill area, and has the clerk look when that starts a new unit.
    pub fn spill_record(&self, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Location {
        let (Span { file, range }, is_first) = self.spill.append(bytes, fill);
        if is_first {
            self.notifiers.admission.notify();
        }
        Location { segment: file, offset: range.start, bytes: range.len() as u32 }
    }
}
