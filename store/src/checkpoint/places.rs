//! Changes the entries that say where messages are, and with them the times of expiry and the tally of
//! live bytes, which follow from them.

use std::ops::Range;

use stowlog_index::Transaction;

use super::usage::Tally;
use crate::Result;
use crate::format::keys::{Key, Tag};
use crate::state::locations::{self, LAST, PLACES_PER_ENTRY};
use crate::state::{Liveness, Place};
use crate::types::id::LaneId;

#[derive(Clone)]
pub(crate) struct Entry {
    pub lane: LaneId,
    pub bound: u64,
    pub places: Vec<Place>,
}

impl Entry {
    pub fn decode(key: &[u8], value: &[u8]) -> Result<Self> {
        let ((lane, bound), mut places) = (locations::parse_key(key), Vec::with_capacity(PLACES_PER_ENTRY));
        locations::decode(value, &mut places).map(|()| Self { lane, bound, places })
    }
}

fn expiry_key(lane: LaneId, bound: u64, places: &[Place]) -> Option<Key> {
    let first_ms = places.iter().map(|place| place.expires_ms).filter(|expires_ms| *expires_ms != 0).min()?;
    Some(Tag::Expiry.key_for(lane).number(first_ms).number(lane.0).number(bound))
}

pub(crate) struct Places<'a> {
    pub index: Transaction<'a>,
    pub tally: Tally,
    scratch: Vec<u8>,
}

impl<'a> Places<'a> {
    pub fn new(index: Transaction<'a>) -> Self {
        Self { index, tally: Tally::default(), scratch: Vec::new() }
    }

    fn last_entry(&mut self, lane: LaneId) -> Result<Entry> {
        let key = locations::key(lane, LAST);
        Entry::decode(&key, &self.index.get(&key)?.unwrap_or_default())
    }

    /// The entry that holds `sequence`, or would.
    fn entry(&mut self, lane: LaneId, sequence: u64) -> Result<Entry> {
        match self.index.seek(&locations::key(lane, sequence))? {
            Some((key, value)) if key.starts_with(&Tag::Locations.lane(lane)) => Entry::decode(&key, &value),
            _ => self.last_entry(lane),
        }
    }

    /// Puts `places` in the stead of those of `old`, in as many entries as they need.
    pub fn replace(&mut self, old: &Entry, mut places: &[Place]) -> Result<()> {
        self.tally.count(&old.places, -1);
        self.tally.count(places, 1);
        while places.len() > PLACES_PER_ENTRY {
            let (full, rest) = places.split_at(PLACES_PER_ENTRY);
            self.write(old.lane, full[PLACES_PER_ENTRY - 1].sequence, &[], full)?;
            places = rest;
        }
        self.write(old.lane, old.bound, &old.places, places)
    }

    fn write(&mut self, lane: LaneId, bound: u64, old: &[Place], new: &[Place]) -> Result<()> {
        let key = locations::key(lane, bound);
        self.scratch = locations::encode(new, std::mem::take(&mut self.scratch));
        if new.is_empty() {
            self.index.delete(&key)?
        } else {
            self.index.put(&key, &self.scratch)?
        }
        let (was, is) = (expiry_key(lane, bound, old), expiry_key(lane, bound, new));
        if was != is {
            was.map(|key| self.index.delete(&key)).transpose()?;
            is.map(|key| self.index.put(&key, &[])).transpose()?;
        }
        Ok(())
    }

    /// Adds places that come after all that the lane has.
    pub fn append(&mut self, lane: LaneId, places: &[Place]) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let last = self.last_entry(lane)?;
        self.replace(&last, &[&last.places, places].concat())
    }

    /// Adds places, in order of sequence, wherever they belong. One that the lane has already is left out.
    pub fn merge(&mut self, lane: LaneId, mut places: &[Place]) -> Result<()> {
        while let Some(first) = places.first() {
            let entry = self.entry(lane, first.sequence)?;
            let (inside, beyond) =
                places.split_at(places.partition_point(|place| place.sequence <= entry.bound));
            let mut merged = [&entry.places, inside].concat();
            merged.sort_by_key(|place| place.sequence);
            merged.dedup_by_key(|place| place.sequence);
            self.replace(&entry, &merged)?;
            places = beyond;
        }
        Ok(())
    }

    /// Removes the dead places in `range`, looking at no more than `budget` entries. Returns what is left of it.
    pub fn sweep(
        &mut self,
        lane: LaneId,
        mut range: Range<u64>,
        live: &mut Liveness<'_>,
        budget: &mut usize,
    ) -> Result<Range<u64>> {
        while !range.is_empty() && *budget > 0 {
            let entry = self.entry(lane, range.start)?;
            let mut places = entry.places.clone();
            live.retain(&mut places)?;
            if places.len() < entry.places.len() {
                self.replace(&entry, &places)?;
            }
            range.start = entry.bound.saturating_add(1);
            *budget -= 1;
        }
        Ok(range)
    }
}
