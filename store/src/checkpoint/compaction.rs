//! Copies the live messages out of sparse segments, into cold ones.
//!
//! It finds them by walking the index, a little at each checkpoint, so it reads nothing that is dead and
//! writes in lane order. It starts only when garbage rivals the live data, which pays for the walk.

use std::collections::BTreeSet;

use stowlog_journal::{Class, SideLog};
use stowlog_pager::Spill;

use super::places::{Entry, Places};
use super::usage::{Usage, Use};
use crate::Result;
use crate::engine::{Core, Reading};
use crate::format::keys::{Key, Tag};
use crate::format::message as codec;

/// One step looks at no more entries than this.
const ENTRIES_PER_STEP: usize = 4096;
/// One step reads no more than this many segments' worth.
const SEGMENTS_READ_PER_STEP: usize = 2;

/// Copies leave the last two spares, without which no checkpoint could start a segment or a snapshot.
pub(crate) const COLD_CLASS: Class = Class::Release;

/// How hard to look for something to reclaim.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Urgency {
    /// Only when garbage has grown to three quarters of the live data.
    Routine,
    /// Whenever a segment can be gained.
    Eager,
}

pub(crate) struct Compaction {
    victims: BTreeSet<u64>,
    /// The parts of the index that are yet to be walked, last first, each with its next key.
    remaining: Vec<Key>,
    /// The segments given up on, because they hold a message that cannot be copied.
    pub spared: BTreeSet<u64>,
    pub copied_bytes: u64,
    /// The segments that it has filled.
    filled: BTreeSet<u64>,
}

impl Compaction {
    /// Chooses among the segments that `is_closed` accepts, if enough can be gained by copying at most `room` bytes.
    pub fn choose(
        core: &Core,
        usage: &Usage,
        urgency: Urgency,
        room: u64,
        is_closed: impl Fn(u64) -> bool,
    ) -> Option<Self> {
        let (pool, live) = (core.journal.pool(), usage.live_bytes());
        let segment_bytes = u64::from(pool.segment_bytes());
        let closed = || usage.0.iter().filter(|(number, _)| is_closed(**number));
        let garbage: u64 =
            closed().map(|(_, used)| u64::from(used.bytes.saturating_sub(used.live_bytes))).sum();
        if urgency == Urgency::Routine && garbage <= live / 4 * 3 + 2 * segment_bytes {
            return None;
        }
        // Room that was left because the next message did not fit would be left again.
        let percent = |used: &Use, of: u32| u64::from(used.live_bytes) * 100 / u64::from(of.max(1));
        let dense = if urgency == Urgency::Eager { 80 } else { 60 };
        let mut sparse: Vec<_> = closed()
            .filter(|(_, used)| {
                // What compaction has packed would pack no better, until some of it has died.
                let repacks = percent(used, used.packed_bytes) < 80
                    || used.packed_bytes == 0
                    || percent(used, used.bytes) < 25;
                repacks && (percent(used, used.end) < dense || percent(used, used.bytes) < 40)
            })
            .collect();
        sparse.sort_by_key(|(_, used)| percent(used, used.bytes));
        let most = (live / 8).max(4 * segment_bytes).min(room);
        let (mut victims, mut copied, mut freed) = (BTreeSet::new(), 0, 0);
        for (number, used) in sparse {
            if copied + u64::from(used.live_bytes) <= most {
                victims.insert(*number);
                (copied, freed) = (copied + u64::from(used.live_bytes), freed + u64::from(used.bytes));
            }
        }
        let tags = [Tag::LastLocations, Tag::Locations];
        let remaining = tags.map(Tag::volatile_key).into_iter().chain(tags.map(Tag::key)).collect();
        (freed >= copied + segment_bytes / 2).then_some(Self {
            victims,
            remaining,
            spared: BTreeSet::new(),
            filled: BTreeSet::new(),
            copied_bytes: 0,
        })
    }

    /// Notes how full it has left the segments that its last step copied to.
    pub fn mark_packed(&mut self, usage: &mut Usage) {
        for number in std::mem::take(&mut self.filled) {
            usage.0.entry(number).and_modify(|used| used.packed_bytes = used.live_bytes);
        }
    }

    /// What it has yet to copy.
    pub fn remaining_bytes(&self, usage: &Usage) -> u64 {
        self.victims
            .iter()
            .filter_map(|number| usage.0.get(number))
            .map(|used| u64::from(used.live_bytes))
            .sum()
    }

    pub fn is_done(&self, usage: &Usage) -> bool {
        self.remaining.is_empty() || !self.victims.iter().any(|number| usage.0.contains_key(number))
    }

    pub fn step(&mut self, core: &Core, places: &mut Places<'_>, cold: &mut SideLog) -> Result<()> {
        let most_bytes = SEGMENTS_READ_PER_STEP * core.journal.pool().segment_bytes() as usize;
        let (mut entries, mut reading, mut read_bytes) = (Vec::new(), Reading::default(), 0);
        for _ in 0..ENTRIES_PER_STEP {
            let Some(from) = self.remaining.last_mut().filter(|_| read_bytes < most_bytes) else { break };
            let Some((key, value)) = places.index.seek(from)?.filter(|(key, _)| key.first() == from.first())
            else {
                self.remaining.pop();
                continue;
            };
            let entry = Entry::decode(&key, &value)?;
            let mut moving =
                entry.places.iter().filter(|place| self.victims.contains(&place.location.segment)).peekable();
            let (lane, wanted) = (entry.lane, moving.peek().is_some());
            while let Some(place) = moving.next_if(|_| reading.bytes() < core.tuning.budget.read_bytes / 4) {
                reading.add(core, lane, *place);
            }
            // An entry with more to move than can be read at once is come back to.
            let unfinished = moving.peek().is_some();
            *from = Key::from(&key[..]).bytes(if unfinished { &[] } else { &[0] });
            entries.extend(wanted.then_some(entry));
            if unfinished {
                read_bytes += reading.bytes();
                self.copy(core, places, cold, std::mem::take(&mut entries), std::mem::take(&mut reading))?;
            }
        }
        self.copy(core, places, cold, entries, reading)
    }

    fn copy(
        &mut self,
        core: &Core,
        places: &mut Places<'_>,
        cold: &mut SideLog,
        entries: Vec<Entry>,
        reading: Reading,
    ) -> Result<()> {
        let mut records = reading.records(core)?.into_iter().peekable();
        for entry in entries {
            let mut moved = entry.places.clone();
            for place in &mut moved {
                let Some((lane, _, bytes)) =
                    records.next_if(|(lane, read, _)| (*lane, read) == (entry.lane, place))
                else {
                    continue;
                };
                let record = bytes.as_ref().ok_or("its file is missing or cut short");
                place.location = match record.and_then(|bytes| codec::verify(lane, place, bytes)) {
                    Ok(record) if place.location.segment < Spill::FIRST_UNIT => cold.copy(record)?,
                    Ok(record) => core.spill_record(record.as_bytes().len(), |room| {
                        room.copy_from_slice(record.as_bytes())
                    }),
                    Err(cause) => {
                        // A spilled message that has died since the freeze is dropped from memory unwritten.
                        if bytes.is_some() || !lane.is_volatile() {
                            core.report(&core.damaged(lane, place, cause));
                        }
                        self.spared.insert(place.location.segment);
                        self.victims.remove(&place.location.segment);
                        continue;
                    }
                };
                self.copied_bytes += u64::from(place.location.bytes);
                self.filled.insert(place.location.segment);
            }
            places.replace(&entry, &moved)?;
        }
        Ok(())
    }
}
