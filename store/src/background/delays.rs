//! The timers: delayed messages falling due, and back-offs ending.

use super::timers::{BATCH_MESSAGES, Next};
use crate::engine::{Core, Need, Reading};
use crate::format::keys::{self, Key, Tag};
use crate::format::message::Outgoing;
use crate::state::{Kind, OP_BYTES, Op, State, Viewer, table};
use crate::types::id::{AckStateId, LaneId};
use crate::write::send::due_key;
use crate::{Message, MessageId, Result};

/// When a delayed message is next due, and how often after that.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub due_ms: u64,
    pub repeats: u32,
    pub period_ms: u64,
}

pub(crate) fn repeat_key(id: MessageId) -> Key {
    Tag::Repeat.key().number(id.lane.destination().0).number(id.sequence)
}

impl Schedule {
    /// The schedule that `message` was sent with.
    pub fn first(message: &Message) -> Self {
        let extras = message.envelope.extras.as_deref();
        let (due_ms, repeats, period_ms) =
            extras.map_or((0, 0, 0), |extras| (extras.deliver_at_ms, extras.repeats, extras.period_ms));
        Self { due_ms, repeats, period_ms }
    }

    /// What has become of a first schedule by now.
    pub fn current(self, state: &State, id: MessageId) -> Result<Self> {
        let fired = if self.repeats > 0 { state.table.read(&repeat_key(id))? } else { None };
        Ok(fired.map_or(self, |(due_ms, repeats)| Self { due_ms, repeats, ..self }))
    }
}

/// The keys of a timer that are due, or else when the first will be.
fn due_keys(state: &mut State, timer: usize, now_ms: u64) -> Result<Result<Vec<Key>, Next>> {
    let (from, mut due) = (&state.timers[timer], Vec::new());
    let (end, mut later) = (Key::from(&from[..1]).prefix_end(), None);
    for entry in state.table.range(from, &end).take(BATCH_MESSAGES) {
        let (key, _) = entry?;
        if keys::numbers::<1>(&key)[0] > now_ms {
            later = Some(key);
            break;
        }
        due.push(key);
    }
    // Starting from here next time skips the deletions that are not yet in the tree.
    let first = due.first().or(later.as_ref()).cloned();
    state.timers[timer] = first.unwrap_or_else(|| Key::from(&from[..1]).number(u64::MAX));
    Ok(if due.is_empty() {
        Err(later.map_or(Next::Never, |key| Next::At(keys::numbers::<1>(&key)[0])))
    } else {
        Ok(due)
    })
}

pub(super) fn rouse(core: &Core, timer: usize, now_ms: u64) -> Result<Next> {
    let due = match core.with(|inner| due_keys(&mut inner.state, timer, now_ms))? {
        Ok(due) => due,
        Err(next) => return Ok(next),
    };
    Ok(Next::After(core.submit(None, move |sequencer| {
        sequencer.open(Need::release(due.len() * OP_BYTES))?;
        for [at_ms, lane, cursor, sequence] in due.iter().map(|key| keys::numbers(key)) {
            sequencer.emit(&Op::Rouse {
                track: AckStateId { lane: LaneId(lane), cursor },
                sequence,
                at_ms,
            })?;
        }
        Ok(())
    })))
}

pub(super) fn deliver(core: &Core, now_ms: u64) -> Result<Next> {
    let (mut reading, mut found, mut stale) = (Reading::default(), Vec::new(), Vec::new());
    let idle = core.with(|inner| {
        let due = match due_keys(&mut inner.state, 0, now_ms)? {
            Ok(due) => due,
            Err(next) => return Ok(Some(next)),
        };
        for key in due {
            let [_, lane, sequence] = keys::numbers(&key);
            let track = AckStateId::new(LaneId(lane).destination().own_cursor(), LaneId(lane));
            let waiting = inner.state.shows(track, Viewer::Browser, sequence)?;
            match inner.state.place(track.lane, sequence)?.filter(|_| waiting) {
                Some(_) if reading.bytes() >= core.tuning.transaction_bytes / 2 => break,
                Some(place) => {
                    reading.add_under_lock(core, inner, track.lane, place);
                    found.push((key, track, place));
                }
                None => stale.push(key),
            }
        }
        Ok(None)
    })?;
    if let Some(next) = idle {
        return Ok(next);
    }
    let mut due = Vec::new();
    for ((key, track, place), read) in found.into_iter().zip(reading.messages(core)?) {
        match read {
            Ok((message, _)) => due.push((
                key,
                track,
                place,
                Schedule::first(&message),
                Outgoing::new(message.arrived(), None),
            )),
            // It has been reported. It stays among the delayed messages until it is cancelled.
            Err(_) => stale.push(key),
        }
    }
    Ok(Next::After(core.submit(None, move |sequencer| {
        let (mut need, mut ready) = (Need::release(stale.len() * OP_BYTES), Vec::new());
        for (key, track, place, schedule, outgoing) in &due {
            let kind = sequencer.state.destinations.get(&track.lane.destination()).map(|queue| &queue.kind);
            if let (Some(&Kind::Delayed { target }), true) =
                (kind, sequencer.state.shows(*track, Viewer::Browser, place.sequence)?)
            {
                need += sequencer.need_to_send(target, outgoing)?;
                need += Need::release(3 * OP_BYTES);
                ready.push((
                    key,
                    *track,
                    place,
                    schedule.current(sequencer.state, place.id(track.lane))?,
                    schedule.repeats > 0,
                    target,
                    outgoing,
                ));
            }
        }
        sequencer.open(need)?;
        stale.iter().try_for_each(|key| sequencer.emit(&Op::Delete { key }))?;
        for &(key, track, place, schedule, repeating, target, outgoing) in &ready {
            let id = place.id(track.lane);
            sequencer.send(target, outgoing)?;
            sequencer.emit(&Op::Delete { key })?;
            if let Some(repeats) = schedule.repeats.checked_sub(1) {
                let next_ms = schedule.due_ms.saturating_add(schedule.period_ms).min(u64::MAX / 2);
                sequencer.emit(&Op::Put { key: &due_key(next_ms, id), value: &[] })?;
                sequencer
                    .emit(&Op::Put { key: &repeat_key(id), value: &table::encode(&(next_ms, repeats)) })?;
                continue;
            }
            sequencer.emit(&Op::Ack { track, sequence: place.sequence, size: place.size })?;
            if repeating {
                sequencer.emit(&Op::Delete { key: &repeat_key(id) })?;
            }
        }
        Ok(ready.iter().try_for_each(|due| sequencer.drop_oldest(due.5))?)
    })))
}

/// Removes the timers of deleted destinations, which might otherwise take room for years.
pub(super) fn remove_orphans(core: &Core) -> Next {
    if !core.lock().state.counters.has_orphaned_timers {
        return Next::Never;
    }
    Next::After(core.submit(None, |sequencer| {
        let state = &*sequencer.state;
        let timers =
            state.table.range(&state.orphans_from, &Tag::Due.key().prefix_end()).take(BATCH_MESSAGES);
        let mut timers = timers.map(|entry| entry.map(|(key, _)| key)).collect::<Result<Vec<_>>>()?;
        let last = timers.last().cloned();
        timers.retain(|key| {
            !state.destinations.contains_key(&LaneId(keys::numbers::<2>(key)[1]).destination())
        });
        sequencer.open(Need::release(timers.len() * OP_BYTES))?;
        timers.iter().try_for_each(|key| sequencer.emit(&Op::Delete { key }))?;
        match last {
            Some(last) => sequencer.state.orphans_from = last.bytes(&[0]),
            None => sequencer.state.counters.has_orphaned_timers = false,
        }
        Ok(())
    }))
}
