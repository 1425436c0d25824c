use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Core, DeadLettering, Halt, Need, Reading, Sequencer};
use crate::format::message::Outgoing;
use crate::state::{Op, State, Viewer};
use crate::types::id::{AckStateId, CursorId};
use crate::types::time::millis;
use crate::{Completion, Error, MAX_KEY_BYTES, Message, MessageId, Result};

const REST_ON_A_FULL_DISK: Duration = Duration::from_secs(5);

/// A message that a consumer has received, and that no other gets meanwhile. It reads as a [`Message`].
///
/// Dropping it unacknowledged gives the message back, to be delivered again in its old place.
#[derive(Debug)]
#[must_use = "a message that is not acknowledged is delivered again"]
pub struct Delivery {
    pub(crate) message: Message,
    pub(crate) lease: Lease,
    pub(crate) redelivered: bool,
    pub(crate) failures: u32,
}

/// A [`Delivery`] without its message: the right to acknowledge or reject it. It does not keep the store open.
#[must_use = "a message that is not acknowledged is delivered again"]
pub struct Lease {
    pub(crate) core: Arc<Core>,
    cursor: u64,
    id: MessageId,
    size: u32,
    /// Whether dropping it gives the message back.
    active: bool,
}

impl Delivery {
    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.lease.id
    }

    /// Whether a consumer may have had this message before. It is never false if one did. After a crash
    /// it is also true of some messages just beyond the last that was delivered.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// How often the message has been [rejected](Self::reject).
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Removes the message for good.
    pub fn ack(self) -> Completion<()> {
        self.lease.ack()
    }

    /// Gives the message back, and counts a failure. It then rests for its destination's back-off, or at
    /// the [limit](crate::Policy::max_failures) moves to the dead-letter queue with `reason`. While the
    /// disk has no room for a dead letter, it rests for five seconds instead.
    pub fn reject(self, reason: &str) -> Completion<()> {
        self.lease.reject_message(reason, Some(self.message))
    }

    /// Parts the message from the lease, so that a body can be dropped before it is acknowledged.
    pub fn into_parts(self) -> (Message, Lease) {
        (self.message, self.lease)
    }
}

impl Lease {
    pub(crate) fn new(core: Arc<Core>, cursor: u64, id: MessageId, size: u32) -> Self {
        Self { core, cursor, id, size, active: true }
    }

    fn track(&self) -> AckStateId {
        AckStateId { lane: self.id.lane, cursor: self.cursor }
    }

    pub(crate) fn cursor(&self) -> CursorId {
        self.track().cursor()
    }

    /// Notes that the message has been acknowledged, so that there is nothing to give back.
    pub(crate) fn settle(&mut self) {
        self.active = false;
    }

    /// Gives the message back while the lock is held.
    pub(crate) fn end_under_lock(&mut self, state: &mut State) {
        state.give_back(self.track(), self.id.sequence);
        self.settle();
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Removes the message for good. If it has been removed meanwhile, as by a purge, that succeeds too.
    pub fn ack(mut self) -> Completion<()> {
        self.core.clone().submit(None, move |sequencer| {
            let lease = &mut self;
            if sequencer.state.shows(lease.track(), Viewer::Browser, lease.id.sequence)? {
                sequencer.acknowledge(lease.track(), lease.id.sequence, lease.size)?;
                lease.settle();
            }
            Ok(())
        })
    }

    /// As [`Delivery::reject`]. The rejection that dead-letters the message has to read it back first.
    pub fn reject(self, reason: &str) -> Completion<()> {
        self.reject_message(reason, None)
    }

    fn reject_message(mut self, reason: &str, message: Option<Message>) -> Completion<()> {
        let cut = (0..=MAX_KEY_BYTES.min(reason.len())).rfind(|at| reason.is_char_boundary(*at)).unwrap_or(0);
        let dead_lettering = match self.dead_lettering(&reason[..cut], message) {
            Ok(dead_lettering) => dead_lettering,
            Err(error) => return Completion::refused(error),
        };
        let bytes = dead_lettering.as_ref().map(|(_, letter)| letter.message.size());
        self.core.clone().submit(bytes, move |sequencer| {
            let lease = &mut self;
            lease.plan_rejection(sequencer, dead_lettering.as_ref())
        })
    }

    /// The dead letter, if this rejection is the last that the policy allows.
    fn dead_lettering(
        &self,
        reason: &str,
        message: Option<Message>,
    ) -> Result<Option<(DeadLettering, Outgoing)>> {
        let (core, mut reading) = (&*self.core, Reading::default());
        let dead_lettering = core.with(|inner| {
            let (state, sequence) = (&mut inner.state, self.id.sequence);
            let Some((_, track)) = state.track(self.track()) else { return Ok(None) };
            let failures = track.failures(&state.table, sequence)?.saturating_add(1);
            if state
                .destination(self.id.lane.destination())?
                .policy()
                .max_failures
                .is_none_or(|most| failures < most)
            {
                return Ok(None);
            }
            let Some(place) = state.find_message(self.cursor(), Viewer::Browser, self.id)? else {
                return Ok(None);
            };
            if message.is_none() {
                reading.add_under_lock(core, inner, self.id.lane, place);
            }
            DeadLettering::new(&inner.state, self.track(), place, failures, reason)
        })?;
        let Some(dead_lettering) = dead_lettering else { return Ok(None) };
        let letter = message
            .map_or_else(|| reading.message(core), |message| Ok(Some(message)))?
            .map(|message| dead_lettering.letter(message));
        Ok(letter.map(|letter| (dead_lettering, letter)))
    }

    fn plan_rejection(
        &mut self,
        sequencer: &mut Sequencer<'_>,
        dead_lettering: Option<&(DeadLettering, Outgoing)>,
    ) -> Result<(), Halt> {
        let (track, sequence, state) = (self.track(), self.id.sequence, &*sequencer.state);
        let Some((_, found)) = state.track(track) else { return Ok(()) };
        if !found.shows(&state.table, Viewer::Browser, sequence)? {
            return Ok(());
        }
        let failures = found.failures(&state.table, sequence)?.saturating_add(1);
        let mut rest = state.destination(track.lane.destination())?.policy().rest_after(failures);
        if let Some((dead_lettering, letter)) = dead_lettering {
            match sequencer.open(dead_lettering.need(letter)) {
                // It steps aside instead, so that those behind it can be consumed and make room.
                Err(Halt::Fail(Error::DiskFull)) => rest = rest.max(REST_ON_A_FULL_DISK),
                opened => {
                    opened?;
                    sequencer.dead_letter(dead_lettering, letter)?;
                    self.settle();
                    return Ok(());
                }
            }
        }
        let until_ms = if rest.is_zero() { 0 } else { self.core.runtime.unix_ms() + millis(rest) };
        sequencer.open(Need::op_in(track.lane))?;
        sequencer.emit(&Op::Reject { track, sequence, failures, until_ms })?;
        self.settle();
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.active {
            self.core.lock().state.give_back(self.track(), self.id.sequence);
        }
    }
}

impl Deref for Delivery {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

impl From<Delivery> for Lease {
    fn from(delivery: Delivery) -> Self {
        delivery.lease
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Lease").field(&self.id).finish()
    }
}
