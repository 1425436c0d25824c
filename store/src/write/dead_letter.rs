//! Turns a message into a dead letter, for a rejection or an expiry.

use crate::engine::{Need, Sequencer};
use crate::format::message::Outgoing;
use crate::state::{Kind, OP_BYTES, Op, Place, State};
use crate::types::id::{AckStateId, LaneId};
use crate::{Address, DeadLetter, Error, Event, Message, Result};

/// A message on its way to a dead-letter queue.
pub(crate) struct DeadLettering {
    pub track: AckStateId,
    pub place: Place,
    origin: Address,
    queue: String,
    letter: DeadLetter,
}

impl DeadLettering {
    /// `None` where there is nowhere to go: the message is in its own dead-letter queue.
    pub fn new(
        state: &State,
        track: AckStateId,
        place: Place,
        failures: u32,
        reason: &str,
    ) -> Result<Option<Self>> {
        let (destination, cursor) = state.cursor(track.cursor())?;
        let (origin, queue) =
            (destination.address().ok_or(Error::Deleted)?, &destination.policy().dead_letter_queue);
        let letter = DeadLetter {
            origin: origin.name().into(),
            from_topic: origin.topic,
            subscription: Some(cursor.name.to_string()).filter(|name| !name.is_empty()),
            failures,
            reason: reason.into(),
        };
        Ok((origin.topic || origin.name() != queue).then(|| Self {
            track,
            place,
            origin: origin.clone(),
            queue: queue.clone(),
            letter,
        }))
    }

    /// The dead letter, which neither expires nor replaces another.
    pub fn letter(&self, mut message: Message) -> Outgoing {
        (message.envelope.expires_ms, message.envelope.extras) = (0, None);
        Outgoing::new(message.with_dead_letter(Some(self.letter.clone())), None)
    }

    pub fn need(&self, letter: &Outgoing) -> Need {
        Need {
            spills: !letter.message.is_persistent(),
            ..Need::growth(letter.record_bytes() + 2 * OP_BYTES + self.queue.len())
        }
    }
}

impl Sequencer<'_> {
    /// Moves a message to its dead-letter queue, whatever that queue's limits, within [`DeadLettering::need`].
    pub fn dead_letter(&mut self, dead_lettering: &DeadLettering, letter: &Outgoing) -> Result<()> {
        let queue = match self.state.find(&dead_lettering.queue, false) {
            Some(queue) => queue,
            None => self.create(Kind::Named(Address {
                name: dead_lettering.queue.as_str().into(),
                topic: false,
                temporary: false,
            }))?,
        };
        let DeadLettering { track, place, .. } = *dead_lettering;
        self.append(
            LaneId::new(queue, letter.message.priority(), !letter.message.is_persistent()),
            letter,
            0,
        )?;
        self.emit(&Op::Ack { track, sequence: place.sequence, size: place.size })?;
        if self.state.destination(queue)?.policy.is_some() {
            self.flow.overfull.insert(queue);
            self.state.has_timer_work = true;
        }
        let (destination, reason) = (&dead_lettering.origin, &dead_lettering.letter.reason);
        self.announce(|| Event::DeadLettered {
            destination: destination.clone(),
            id: place.id(track.lane),
            reason: reason.clone(),
        });
        Ok(())
    }
}
