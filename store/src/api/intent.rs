//! Lists what a prepared transaction will do.

use crate::engine::Reading;
use crate::format::message::Step;
use crate::state::{State, Viewer};
use crate::types::id::AckStateId;
use crate::write::transaction::lane_of;
use crate::{Address, Message, MessageId, Prepared, Result};

/// A send or an acknowledgement that a [`Prepared`] transaction carries out if it is committed.
#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    /// A message will enter a destination.
    Send {
        /// Where it goes.
        destination: Address,
        /// The message.
        message: Message,
    },
    /// A message is held, and will be acknowledged.
    Ack {
        /// Where it is.
        destination: Address,
        /// The [name](crate::Cursor::name) of the cursor, which is empty for a queue.
        subscription: String,
        /// Its id.
        id: MessageId,
    },
}

impl Prepared {
    /// Its sends in order, and then its acknowledgements, read from the disk one at a time. Like a commit,
    /// it leaves out those whose destination or subscription has been deleted.
    pub fn intents(&self) -> impl Iterator<Item = Result<Intent>> + 'static {
        let this = self.clone();
        [true, false].into_iter().flat_map(move |sends| {
            let track = AckStateId::new(this.id.own_cursor(), lane_of(this.id, sends));
            let (this, mut from) = (this.clone(), Some(0));
            std::iter::from_fn(move || this.next_intent(track, &mut from).transpose())
        })
    }

    /// `from` is the sequence to go on from, and `None` after the end or a failure.
    fn next_intent(&self, track: AckStateId, from: &mut Option<u64>) -> Result<Option<Intent>> {
        let core = &self.store.running;
        while let Some(first) = from.take() {
            let mut reading = Reading::default();
            let next = core.with(|inner| {
                let state = &mut inner.state;
                let Some((lane, found)) = state.track(track) else { return Ok(None) };
                let Some(sequence) = found.next(&state.table, Viewer::Browser, first, lane.end)? else {
                    return Ok(None);
                };
                let place = state.place(track.lane, sequence)?;
                place.inspect(|place| reading.add_under_lock(core, inner, track.lane, *place));
                Ok(Some(sequence + 1))
            })?;
            let read = reading.messages(core)?.pop().transpose()?;
            let intent = match read {
                Some((message, Some(step))) => {
                    core.with(|inner| describe(&mut inner.state, &step, message))?
                }
                _ => None,
            };
            *from = next;
            if intent.is_some() {
                return Ok(intent);
            }
        }
        Ok(None)
    }
}

fn describe(state: &mut State, step: &Step, message: Message) -> Result<Option<Intent>> {
    Ok(match *step {
        Step::Send { destination } => {
            let address = state.destinations.get(&destination).and_then(|found| found.address());
            address.map(|address| Intent::Send { destination: address.clone(), message })
        }
        Step::Ack { track, sequence, .. } => {
            let Ok((owner, cursor)) = state.cursor(track.cursor()) else { return Ok(None) };
            let (address, subscription) = (owner.address().cloned(), cursor.name.to_string());
            let held = address.zip(state.place(track.lane, sequence)?);
            held.map(|(destination, place)| Intent::Ack {
                destination,
                subscription,
                id: place.id(track.lane),
            })
        }
        Step::Metadata { .. } => None,
    })
}
