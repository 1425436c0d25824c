//! Applies ops to a state that has missed some, by supplying what each op shows to have happened.

use std::collections::BTreeSet;

use crate::format::catalog::Kind;
use crate::format::keys::alias_key;
use crate::format::op::Op;
use crate::format::record::Logged;
use crate::format::rows::CountersRow;
use crate::state::{AckState, ApplyError, State};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::{Address, MessageId, Result};

/// An op that skips more of a lane than this is nonsense. Each thousand skipped takes an entry in memory.
const MAX_SKIPPED_SEQUENCES: u64 = if cfg!(fuzzing) { 1 << 16 } else { 1 << 32 };
/// No real counter comes near this, and sums stay in range below it.
const MAX_NUMBER: u64 = 1 << 58;

/// What is known of when an op was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    InOrder,
    /// It may be left over from an earlier use of its file. Only ops that stay true for ever are applied.
    MayBeStale,
}

pub(super) struct Lenient {
    pub state: State,
    /// The names that had to be made up.
    pub renamed: Vec<String>,
    /// The state is known to hold every message, destination and cursor up to these.
    settled: CountersRow,
    /// The later destinations and cursors that have been deleted.
    deleted: BTreeSet<u64>,
    is_reconstructed: bool,
}

impl Lenient {
    pub fn new(state: State, is_reconstructed: bool) -> Self {
        let settled = if is_reconstructed { CountersRow::default() } else { *state.counters() };
        Self { state, renamed: Vec::new(), settled, deleted: BTreeSet::new(), is_reconstructed }
    }

    /// Notes that nothing has been missed so far.
    pub fn settle(&mut self) {
        self.settled = *self.state.counters();
    }

    pub fn replay(&mut self, logged: &Logged<'_>, trust: Trust) -> Result<()> {
        match logged {
            _ if logged.is_volatile() => Ok(()),
            Logged::Append { lane, run, .. } => self.add_messages(run.id(*lane), run.count()).map(drop),
            Logged::Op(op) => self.apply(op, trust),
        }
    }

    /// Makes room in their lane for messages that start with `first`. Returns whether they are new to the state.
    fn add_messages(&mut self, first: MessageId, count: u64) -> Result<bool> {
        let (destination, end_order) = (first.lane.destination(), first.order.saturating_add(count));
        if count == 0 || !(self.settled.next_order + 1..MAX_NUMBER).contains(&end_order) {
            return Ok(false);
        }
        self.counters().next_order = self.counters().next_order.max(end_order);
        self.supply(destination, false)?;
        // A topic stores nothing unless it has a subscription.
        if !self.is_reconstructed
            && self.state.destination(destination).is_ok_and(|topic| topic.cursors.is_empty())
        {
            self.supply_cursor(CursorId { destination, number: self.state.counters().last_id + 1 })?;
        }
        Ok(self.reach(first.lane, first.sequence.saturating_add(count - 1)))
    }

    fn counters(&mut self) -> &mut CountersRow {
        self.state.parts_for_repair().1
    }

    pub fn apply(&mut self, op: &Op<'_>, trust: Trust) -> Result<()> {
        match *op {
            Op::Move { ref to, .. } => {
                let is_new = self.add_messages(to.id, to.count)?;
                if is_new {
                    self.state.parts_for_repair().0.write(&alias_key(to.stored_order, to.id), to);
                }
            }
            Op::Ack { at, span } => {
                if self.supply_cursor(at.cursor())? {
                    self.restart(at, span.first);
                }
                if span.count <= MAX_SKIPPED_SEQUENCES
                    && self.reach(at.lane, span.sequences().end.saturating_sub(1))
                {
                    self.try_apply(op)?;
                }
            }
            Op::Remove { lane, sequence, .. } if self.reach(lane, sequence) => self.try_apply(op)?,
            Op::Create { id, ref kind } => self.create(id, kind)?,
            Op::Subscribe { id, name, .. } if !id.retains() => self.subscribe(id, name, op)?,
            Op::Destroy { id: DestinationId(number) } | Op::Unsubscribe { id: CursorId { number, .. } }
                if number != CursorId::RETAINER =>
            {
                self.deleted.insert(number);
                self.try_apply(op)?;
            }
            Op::Boot { order } if trust == Trust::MayBeStale => {
                self.counters().next_order = self.counters().next_order.max(order.min(MAX_NUMBER));
            }
            _ if trust == Trust::InOrder => self.try_apply(op)?,
            _ => {}
        }
        Ok(())
    }

    /// An op that still does not fit concerns something that is gone.
    fn try_apply(&mut self, op: &Op<'_>) -> Result<()> {
        match self.state.apply(op) {
            Ok(()) | Err(ApplyError::Inconsistent) => Ok(()),
            Err(ApplyError::Failed(error)) => Err(error),
        }
    }

    /// Whether a destination or a cursor with this number, which the state lacks, may have been missed.
    fn may_be_missed(&self, number: u64) -> bool {
        number > self.settled.last_id && number < MAX_NUMBER && !self.deleted.contains(&number)
    }

    fn create(&mut self, id: DestinationId, kind: &Kind) -> Result<()> {
        if self.state.destination(id).is_ok() || !self.may_be_missed(id.0) {
            return Ok(());
        }
        match kind {
            Kind::Delayed { target } => self.supply(*target, false)?,
            // Of two with one name, the older had been deleted.
            Kind::Named(address) => match self.state.find(&address.name, address.topic) {
                Some(other) if other > id => return self.apply(&Op::Destroy { id }, Trust::InOrder),
                Some(other) => self.apply(&Op::Destroy { id: other }, Trust::InOrder)?,
                None => {}
            },
            Kind::Staging(_) => {}
        }
        let last_id = std::mem::replace(&mut self.counters().last_id, id.0 - 1);
        self.try_apply(&Op::Create { id, kind: kind.clone() })?;
        self.counters().last_id = last_id.max(id.0);
        Ok(())
    }

    fn subscribe(&mut self, id: CursorId, name: &str, op: &Op<'_>) -> Result<()> {
        if self.state.cursor(id).is_ok() || !self.may_be_missed(id.number) {
            return Ok(());
        }
        self.supply(id.destination, true)?;
        let Ok(topic) = self.state.destination(id.destination) else { return Ok(()) };
        let lanes: Vec<_> = topic.lanes.iter().map(|lane| lane.id).collect();
        match topic.subscriptions.get(name).copied() {
            Some(number) if number > id.number => return self.apply(&Op::Unsubscribe { id }, Trust::InOrder),
            Some(number) => self.apply(&Op::Unsubscribe { id: CursorId { number, ..id } }, Trust::InOrder)?,
            None => {}
        }
        self.try_apply(op)?;
        if self.is_reconstructed {
            // The lanes may be longer already than they were when it began.
            lanes.into_iter().for_each(|lane| self.restart(AckStateId::new(id, lane), 0));
        }
        Ok(())
    }

    fn restart(&mut self, id: AckStateId, frontier: u64) {
        let owner = self.state.parts_for_repair().2.get_mut(&id.lane.destination());
        let acks = owner
            .and_then(|owner| owner.cursors.get_mut(&id.cursor)?.lanes.iter_mut().find(|acks| acks.id == id));
        if let Some(acks) = acks.filter(|acks| frontier < acks.frontier) {
            *acks = AckState::new(id, frontier, 0);
        }
    }

    fn make_up_name(&mut self, number: u64) -> String {
        self.renamed.push(format!("recovered-{number}"));
        format!("recovered-{number}")
    }

    /// Makes a queue or a topic whose creation was missed.
    fn supply(&mut self, id: DestinationId, topic: bool) -> Result<()> {
        if self.state.destination(id).is_ok() || !self.may_be_missed(id.0) {
            return Ok(());
        }
        let name = self.make_up_name(id.0).into();
        self.create(id, &Kind::Named(Address { name, topic, temporary: false }))
    }

    /// Makes a subscription whose creation was missed, and returns whether it was.
    fn supply_cursor(&mut self, id: CursorId) -> Result<bool> {
        let is_topic = self.state.destination(id.destination).is_ok_and(|destination| destination.is_topic());
        if !is_topic || self.state.cursor(id).is_ok() || !self.may_be_missed(id.number) {
            return Ok(false);
        }
        let name = &self.make_up_name(id.number);
        self.subscribe(id, name, &Op::Subscribe { id, name, note: "" }).map(|()| true)
    }

    /// Makes a lane long enough to have `sequence`, and returns whether it could.
    fn reach(&mut self, id: LaneId, sequence: u64) -> bool {
        let Some(destination) = self.state.parts_for_repair().2.get_mut(&id.destination()) else {
            return false;
        };
        let at = destination.lane_index(id).unwrap_or_else(|| destination.add_lane(id, 0));
        let lane = &mut destination.lanes[at];
        let is_near = sequence.saturating_sub(lane.end) <= MAX_SKIPPED_SEQUENCES && sequence < MAX_NUMBER;
        if is_near {
            lane.end = lane.end.max(sequence + 1);
        }
        is_near
    }
}
