//! Removes expired messages. Readers pass them by anyway, so this only has to be soon, not exact.
//!
//! The index keys each entry of places by the first expiry in it, so a pass looks at nothing else.

use super::timers::{BATCH_MESSAGES, Next};
use crate::engine::{Core, DeadLettering, Halt, Inner, Need, Reading};
use crate::format::keys::{self, Key, Tag};
use crate::state::{OP_BYTES, Op, Place, Viewer, locations};
use crate::types::id::{AckStateId, LaneId};
use crate::{Error, Event, Result};

/// The time between passes. An entry stays due until a checkpoint rewrites it, or while a consumer holds
/// its expired message.
const INTERVAL_MS: u64 = 250;
const ENTRIES_PER_BATCH: usize = 64;

#[derive(Default)]
pub(super) struct Expiry {
    /// The next key in each part of the index that the current pass has yet to finish.
    remaining: Vec<Key>,
    last_pass_ms: u64,
    /// The entries in which the last pass found nothing to do. The next waits a millisecond for each, which bounds the
    /// cost of a great many that stay due.
    entries_seen: u64,
}

#[derive(Default)]
struct Batch {
    dropped: Vec<(AckStateId, Place)>,
    buried: Vec<DeadLettering>,
    reading: Reading,
}

impl Expiry {
    pub fn next(&mut self, core: &Core, now_ms: u64) -> Result<Next> {
        let tree = core.with(|inner| Ok(inner.state.table.tree().clone()))?;
        let first_from = |from: &Key| {
            tree.seek(from).map(|entry| entry.map(|(key, _)| key).filter(|key| key.first() == from.first()))
        };
        if self.remaining.is_empty() {
            let parts = [Tag::Expiry.key(), Tag::Expiry.volatile_key()];
            let first = [first_from(&parts[0])?, first_from(&parts[1])?]
                .into_iter()
                .flatten()
                .map(|key| keys::numbers::<1>(&key)[0])
                .min();
            match first.map(|first_ms| {
                first_ms.max(self.last_pass_ms.min(now_ms) + INTERVAL_MS.max(self.entries_seen))
            }) {
                None => return Ok(Next::Never),
                Some(at_ms) if at_ms > now_ms => return Ok(Next::At(at_ms)),
                Some(_) => (self.remaining, self.entries_seen) = (parts.into(), 0),
            }
        }
        self.last_pass_ms = now_ms;
        let mut batch = Batch::default();
        for _ in 0..ENTRIES_PER_BATCH {
            let Some(from) = self.remaining.last_mut() else { break };
            let Some(key) = first_from(from)?.filter(|key| keys::numbers::<1>(key)[0] <= now_ms) else {
                self.remaining.pop();
                continue;
            };
            let ([_, lane, bound], mut places) = (keys::numbers(&key), Vec::new());
            locations::decode(
                &tree.get(&locations::key(LaneId(lane), bound))?.unwrap_or_default(),
                &mut places,
            )?;
            places.retain(|place| place.has_expired(now_ms));
            let before = batch.dropped.len() + batch.buried.len();
            let finished = core.with(|inner| batch.add(core, inner, LaneId(lane), &places))?;
            self.entries_seen += u64::from(finished && batch.dropped.len() + batch.buried.len() == before);
            *from = Key::from(&key[..]).bytes(if finished { &[0] } else { &[] });
            if !finished {
                break;
            }
        }
        batch.submit(core, now_ms)
    }
}

impl Batch {
    /// Returns whether there was room for all of `expired`.
    fn add(&mut self, core: &Core, inner: &mut Inner, lane: LaneId, expired: &[Place]) -> Result<bool> {
        let Ok(destination) = inner.state.destination(lane.destination()) else { return Ok(true) };
        let buries = destination.policy().dead_letter_expired;
        let cursors: Vec<_> =
            destination.cursors.iter().map(|(number, cursor)| (*number, cursor.temporary)).collect();
        for (cursor, temporary) in cursors {
            let track = AckStateId { lane, cursor };
            for &Place { sequence, .. } in expired {
                if !inner.state.shows(track, Viewer::Cleanup, sequence)? {
                    continue;
                }
                if self.dropped.len() + self.buried.len() >= BATCH_MESSAGES
                    || self.reading.bytes() >= core.tuning.transaction_bytes / 2
                {
                    return Ok(false);
                }
                // Compaction may have moved it since the tree was taken.
                let Some(place) = inner.state.place(lane, sequence)? else { continue };
                let failures = inner
                    .state
                    .track(track)
                    .map_or(Ok(0), |(_, track)| track.failures(&inner.state.table, sequence))?;
                match if buries && !temporary && !track.cursor().retains() {
                    DeadLettering::new(&inner.state, track, place, failures, "expired")?
                } else {
                    None
                } {
                    Some(dead_lettering) => {
                        self.reading.add_under_lock(core, inner, lane, place);
                        self.buried.push(dead_lettering);
                    }
                    None => self.dropped.push((track, place)),
                }
            }
        }
        Ok(true)
    }

    fn submit(self, core: &Core, now_ms: u64) -> Result<Next> {
        let Self { dropped, buried, reading } = self;
        let mut expired: Vec<_> = dropped.into_iter().map(|(track, place)| (track, place, None)).collect();
        for (dead_lettering, read) in buried.into_iter().zip(reading.messages(core)?) {
            // A damaged one has been reported, and has nothing to keep.
            let letter = read.ok().map(|(message, _)| dead_lettering.letter(message));
            expired.push((
                dead_lettering.track,
                dead_lettering.place,
                letter.map(|letter| (dead_lettering, letter)),
            ));
        }
        expired.sort_by_key(|(_, _, dead_lettering)| dead_lettering.is_some());
        if expired.is_empty() {
            return Ok(Next::At(now_ms));
        }
        Ok(Next::After(core.submit(None, move |sequencer| {
            let mut need = Need::NOTHING;
            for (track, _, dead_lettering) in &expired {
                need += dead_lettering
                    .as_ref()
                    .map_or(Need::op_in(track.lane), |(dead_lettering, letter)| dead_lettering.need(letter));
            }
            // Dropping makes room, so it does not wait for the room that dead letters need.
            let drops = expired.iter().filter(|(_, _, dead_lettering)| dead_lettering.is_none()).count();
            let count = match sequencer.open(need) {
                Err(Halt::Fail(Error::DiskFull)) if drops > 0 => {
                    sequencer.open(Need::release(drops * OP_BYTES)).map(|()| drops)
                }
                opened => opened.map(|()| expired.len()),
            }?;
            for &(track, place, ref dead_lettering) in &expired[..count] {
                if !sequencer.state.shows(track, Viewer::Cleanup, place.sequence)? {
                    continue;
                }
                if let Some(destination) =
                    sequencer.state.destination(track.lane.destination())?.address().cloned()
                    && !track.cursor().retains()
                {
                    sequencer.announce(|| Event::Expired { destination, id: place.id(track.lane) });
                }
                match dead_lettering {
                    Some((dead_lettering, letter)) => sequencer.dead_letter(dead_lettering, letter)?,
                    None => sequencer.emit(&Op::Ack { track, sequence: place.sequence, size: place.size })?,
                }
            }
            Ok(())
        })))
    }
}
