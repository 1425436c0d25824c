//! Keeps consumed messages for a time or a size.
//!
//! A hidden cursor, the retainer, keeps them alive. Once every other cursor has passed a message, this chore
//! has the retainer hold it, and notes the time. It later acknowledges them in the order of those notes.

use std::collections::{BTreeMap, BTreeSet};

use super::timers::Next;
use crate::deliver::walk::{Selection, sequences};
use crate::engine::{Core, Halt, Need, Sequencer};
use crate::format::keys::{self, Key, Tag};
use crate::state::bits::{CHUNK, Chunk};
use crate::state::{OP_BYTES, Op, State, table};
use crate::types::id::{AckStateId, CursorId, DestinationId, LaneId};
use crate::types::time::millis;
use crate::{Error, Result};

/// The time between passes, and so the precision of the notes.
const INTERVAL_MS: u64 = 1000;
const CHUNKS_PER_TURN: usize = 256;
/// The most that a note takes, with its key.
const NOTE_BYTES: usize = OP_BYTES + 256;

fn retainer(destination: DestinationId) -> CursorId {
    CursorId { destination, number: CursorId::RETAINER }
}

fn notes_key(destination: DestinationId) -> Key {
    Tag::Retained.key().number(destination.0)
}

#[derive(Default)]
struct LaneSearch {
    /// All that is below this has been noted.
    settled: u64,
    /// In a pass: how far it has got, and what `settled` will be after it.
    pass: Option<(u64, u64)>,
}

/// One batch: some messages of one chunk, and the note that lists them.
enum Work {
    Note(AckStateId, u64, Chunk),
    Trim(Key, AckStateId, u64, Chunk),
}

#[derive(Default)]
pub(crate) struct Retention {
    /// The destinations that the current pass has yet to finish, each with the lanes that it has finished.
    pass: BTreeMap<DestinationId, usize>,
    last_pass_ms: u64,
    /// When the oldest note of a destination runs out.
    alarms: BTreeSet<(u64, DestinationId)>,
    lanes: BTreeMap<LaneId, LaneSearch>,
}

impl Retention {
    pub fn next(&mut self, core: &Core, now_ms: u64) -> Result<Next> {
        let work = core.with(|inner| {
            if self.pass.is_empty()
                && let Some(wait) = self.begin_pass(&mut inner.state, now_ms)
            {
                return Ok(Err(wait));
            }
            Ok(self.search(&inner.state, now_ms)?.ok_or(Next::At(now_ms)))
        })?;
        Ok(work.map_or_else(
            |next| next,
            |work| Next::After(core.submit(None, move |sequencer| work.plan(sequencer, now_ms))),
        ))
    }

    /// Returns how long to wait, if it is not time for one.
    fn begin_pass(&mut self, state: &mut State, now_ms: u64) -> Option<Next> {
        let due_ms =
            if state.consumed.is_empty() { self.alarms.first().map(|(at_ms, _)| *at_ms) } else { Some(0) };
        match due_ms.map(|due_ms| due_ms.max(self.last_pass_ms.min(now_ms) + INTERVAL_MS)) {
            None => return Some(Next::Never),
            Some(at_ms) if at_ms > now_ms => return Some(Next::At(at_ms)),
            Some(_) => self.last_pass_ms = now_ms,
        }
        let later = self.alarms.split_off(&(now_ms + 1, DestinationId(0)));
        let due = std::mem::replace(&mut self.alarms, later).into_iter().map(|(_, id)| id);
        self.pass = due.chain(std::mem::take(&mut state.consumed)).map(|id| (id, 0)).collect();
        None
    }

    /// Takes the pass one step further.
    fn search(&mut self, state: &State, now_ms: u64) -> Result<Option<Work>> {
        let Some(mut entry) = self.pass.first_entry() else { return Ok(None) };
        let (id, table) = (*entry.key(), &state.table);
        let Ok((owner, cursor)) = state.cursor(retainer(id)) else {
            entry.remove();
            self.lanes.retain(|lane, _| lane.destination() != id);
            return Ok(None);
        };
        let oldest = table.with_prefix(&notes_key(id)).next().transpose()?;
        let lifetime_ms = owner.policy().retain_for.map(millis);
        let ends_ms = oldest.as_ref().zip(lifetime_ms).map(|((key, _), ms)| keys::numbers::<2>(key)[1] + ms);
        if let Some((key, value)) =
            oldest.filter(|_| ends_ms.is_some_and(|at| at <= now_ms) || is_over_size(state, id))
        {
            let [_, _, lane, first] = keys::numbers(&key);
            let track = AckStateId::new(retainer(id), LaneId(lane));
            return Ok(Some(Work::Trim(key, track, first / CHUNK, Chunk(table::decode(&value)?))));
        }
        let at = *entry.get();
        let Some(track) = cursor.tracks.get(at) else {
            entry.remove();
            self.alarms.extend(ends_ms.map(|at_ms| (at_ms, id)));
            return Ok(None);
        };
        let lane = self.lanes.entry(track.id().lane).or_default();
        if lane.pass.is_none() {
            let mut floor = owner.lanes[at].end;
            for (_, reader) in owner.readers() {
                floor = floor.min(reader.tracks[at].unacked.skip_acknowledged(table, 0)?);
            }
            lane.pass = Some((lane.settled, floor));
        }
        let (from, floor) = lane.pass.as_mut().expect("the pass has reached the lane");
        for _ in 0..CHUNKS_PER_TURN {
            let Some((index, consumed)) = Selection::Consumed.chunk(table, owner, at, *from)? else {
                *lane = LaneSearch { settled: *floor, pass: None };
                *entry.get_mut() += 1;
                break;
            };
            // The chunk is looked at again after its note, which a full disk may refuse.
            let new = consumed.without(track.held().chunk(table, index)?);
            if new != Chunk::EMPTY {
                *from = (*from).max(sequences(index, new).next().unwrap_or_default());
                return Ok(Some(Work::Note(track.id(), index, new)));
            }
            *from = (index + 1) * CHUNK;
        }
        Ok(None)
    }
}

fn is_over_size(state: &State, id: DestinationId) -> bool {
    state.cursor(retainer(id)).is_ok_and(|(owner, cursor)| {
        let bytes = cursor.tracks.iter().map(|track| track.held_bytes).sum::<u64>();
        owner.policy().retain_bytes.is_some_and(|most| bytes > most)
    })
}

impl Work {
    fn plan(&self, sequencer: &mut Sequencer<'_>, now_ms: u64) -> Result<(), Halt> {
        let (&Self::Note(track, index, chunk) | &Self::Trim(_, track, index, chunk)) = self;
        let (state, id, mut messages) = (&mut *sequencer.state, track.lane.destination(), Vec::new());
        let lifetime_ms = state.cursor(track.cursor())?.0.policy().retain_for.map(millis);
        for sequence in sequences(index, chunk) {
            let Some((_, found)) = state.track(track) else { break };
            if found.unacked.contains(&state.table, sequence)? {
                let place = state.place(track.lane, sequence)?;
                messages.push((
                    sequence,
                    place.ok_or_else(|| Error::bad_index("it has no location for a retained message"))?.size,
                ));
            }
        }
        sequencer.open(Need::release(messages.len() * OP_BYTES + NOTE_BYTES))?;
        match self {
            Self::Note(..) => {
                let Some(&(first, _)) = messages.first() else { return Ok(()) };
                for (sequence, size) in messages {
                    sequencer.emit(&Op::Hold { track, sequence, size })?;
                }
                let key = notes_key(id).number(now_ms).number(track.lane.0).number(first);
                Ok(sequencer.emit(&Op::Put { key: &key, value: &table::encode(&chunk.0) })?)
            }
            Self::Trim(key, ..) => {
                let is_old = lifetime_ms.is_some_and(|ms| keys::numbers::<2>(key)[1] + ms <= now_ms);
                for (sequence, size) in messages {
                    if !is_old && !is_over_size(sequencer.state, id) {
                        return Ok(());
                    }
                    sequencer.emit(&Op::Ack { track, sequence, size })?;
                }
                Ok(sequencer.emit(&Op::Delete { key })?)
            }
        }
    }
}
