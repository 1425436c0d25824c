//! Lists and cancels the messages that wait for their time.

use std::time::{Duration, SystemTime};

use crate::background::{Schedule, repeat_key};
use crate::engine::{Need, Reading};
use crate::state::{OP_BYTES, Op, State, Viewer};
use crate::types::id::{AckStateId, CursorId};
use crate::types::time::from_unix_ms;
use crate::write::send::due_key;
use crate::{Browser, Completion, Destination, Error, Message, MessageId, Result};

/// A message that has yet to enter its destination.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delayed {
    /// The id that its send returned, which [`Destination::cancel`] takes.
    pub id: MessageId,
    /// When it is next due.
    pub due: SystemTime,
    /// How many more times it comes after that.
    pub repeats: u32,
    /// The time between those.
    pub period: Duration,
    /// The message as it will be delivered.
    pub message: Message,
}

impl Destination {
    fn delayed_cursor(&self, state: &State) -> Result<Option<CursorId>> {
        Ok(state.destination(self.id)?.delayed.map(|queue| queue.own_cursor()))
    }

    /// How many delayed messages are waiting.
    pub fn delayed_count(&self) -> Result<u64> {
        self.store.running.with(|inner| {
            let waiting = self.delayed_cursor(&inner.state)?.map(|id| inner.state.cursor(id)).transpose()?;
            Ok(waiting.map_or(0, |(queue, cursor)| queue.backlog(cursor).0))
        })
    }

    /// The delayed messages, in the order that they were sent.
    pub fn delayed(&self) -> impl Iterator<Item = Result<Delayed>> + 'static {
        let (store, cursor) =
            (self.store.clone(), self.store.running.with(|inner| self.delayed_cursor(&inner.state)));
        let (mut browser, failure) = match cursor {
            Ok(cursor) => (cursor.map(|cursor| Browser::new(&store, cursor)), None),
            Err(error) => (None, Some(Err(error))),
        };
        failure.into_iter().chain(std::iter::from_fn(move || browser.as_mut()?.next_as_stored()).map(
            move |stored| {
                let (id, message) = stored?;
                let schedule =
                    store.running.with(|inner| Schedule::first(&message).current(&inner.state, id))?;
                let (due, period) =
                    (from_unix_ms(schedule.due_ms), Duration::from_millis(schedule.period_ms));
                Ok(Delayed { id, due, repeats: schedule.repeats, period, message: message.arrived() })
            },
        ))
    }

    /// Removes a delayed message, with its repeats. The result says whether it was still waiting.
    pub fn cancel(&self, id: MessageId) -> Completion<bool> {
        let (core, mut reading) = (&self.store.running, Reading::default());
        let found = core.with(|inner| {
            let cursor = self.delayed_cursor(&inner.state)?;
            let place = cursor
                .map(|cursor| inner.state.find_message(cursor, Viewer::Browser, id))
                .transpose()?
                .flatten();
            place.inspect(|place| reading.add_under_lock(core, inner, id.lane, *place));
            Ok(cursor.zip(place))
        });
        let (found, schedule) = match found.map(|found| (found, reading.message(core))) {
            Ok((found, Ok(message))) => (found, message.as_ref().map(Schedule::first)),
            // Its timer finds nothing when it goes off.
            Ok((found, Err(Error::Damaged(_)))) => (found, None),
            Ok((_, Err(error))) | Err(error) => return Completion::refused(error),
        };
        core.submit(None, move |sequencer| {
            let Some((track, place)) = found.map(|(cursor, place)| (AckStateId::new(cursor, id.lane), place))
            else {
                return Ok(false);
            };
            if !sequencer.state.shows(track, Viewer::Browser, id.sequence)? {
                return Ok(false);
            }
            let current = schedule.map(|schedule| schedule.current(sequencer.state, id)).transpose()?;
            sequencer.open(Need::release(3 * OP_BYTES))?;
            sequencer.emit(&Op::Ack { track, sequence: id.sequence, size: place.size })?;
            current
                .map(|current| sequencer.emit(&Op::Delete { key: &due_key(current.due_ms, id) }))
                .transpose()?;
            if schedule.is_none_or(|schedule| schedule.repeats > 0) {
                sequencer.emit(&Op::Delete { key: &repeat_key(id) })?;
            }
            Ok(true)
        })
    }
}
