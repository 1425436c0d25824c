//! Where the messages of a lane are. The index packs them many to an entry, each as its differences
//! from the one before, under a key that is at or above their sequences and below the next entry's.
//!
//! The last entry of a lane, which each checkpoint adds to, is kept apart with those of the other
//! lanes. Ten thousand busy lanes then dirty a few shared pages, and not ten thousand of their own.

use stowlog_index::Snapshot;
use stowlog_journal::Location;

use crate::format::keys::{self, Key, Tag};
use crate::types::id::LaneId;
use crate::{Error, MessageId, Result};

/// Keeps an entry well within a page.
pub(crate) const PLACES_PER_ENTRY: usize = 96;

/// What is known of a message without reading it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Place {
    pub sequence: u64,
    pub order: u64,
    /// Zero for never.
    pub expires_ms: u64,
    pub location: Location,
    /// As [`Message::size`](crate::Message::size).
    pub size: u32,
}

impl Place {
    pub fn id(&self, lane: LaneId) -> MessageId {
        MessageId { order: self.order, lane, sequence: self.sequence }
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.expires_ms != 0 && self.expires_ms <= now_ms
    }

    fn fields(&self) -> [u64; 7] {
        let Location { segment, offset, bytes } = self.location;
        let overhead = bytes.wrapping_sub(self.size);
        [
            self.sequence,
            self.order,
            self.expires_ms,
            segment,
            offset.into(),
            self.size.into(),
            overhead.into(),
        ]
    }

    fn from_fields([sequence, order, expires_ms, segment, offset, size, overhead]: [u64; 7]) -> Self {
        let location = Location { segment, offset: offset as u32, bytes: size.wrapping_add(overhead) as u32 };
        Self { sequence, order, expires_ms, location, size: size as u32 }
    }

    /// The fields of a like message that lies straight after this one.
    fn successor(&self) -> [u64; 7] {
        let location =
            Location { offset: self.location.offset.wrapping_add(self.location.bytes), ..self.location };
        Self { sequence: self.sequence.wrapping_add(1), order: self.order.wrapping_add(1), location, ..*self }
            .fields()
    }
}

/// Each place is a byte that says which fields are not as expected, then the error in each of those.
pub(crate) fn encode(places: &[Place], mut into: Vec<u8>) -> Vec<u8> {
    into.clear();
    let mut expected = [0; 7];
    for place in places {
        let flags_at = into.len();
        into.push(0);
        for (bit, (actual, expected)) in place.fields().into_iter().zip(expected).enumerate() {
            if actual != expected {
                into[flags_at] |= 1 << bit;
                into = postcard::to_extend(&(actual.wrapping_sub(expected) as i64), into)
                    .expect("a number encodes");
            }
        }
        expected = place.successor();
    }
    into
}

/// Adds the places in an entry to `into`.
pub(crate) fn decode(mut value: &[u8], into: &mut Vec<Place>) -> Result<()> {
    let mut fields = [0u64; 7];
    while let Some((flags, rest)) = value.split_first() {
        value = rest;
        for (_, field) in fields.iter_mut().enumerate().filter(|(bit, _)| flags >> bit & 1 == 1) {
            let bad = |_| Error::bad_index("a list of locations cannot be decoded");
            let (error, rest) = postcard::take_from_bytes::<i64>(value).map_err(bad)?;
            (*field, value) = (field.wrapping_add_signed(error), rest);
        }
        let place = Place::from_fields(fields);
        fields = place.successor();
        into.push(place);
    }
    Ok(())
}

/// The bound of a lane's last entry.
pub(crate) const LAST: u64 = u64::MAX;

pub(crate) fn key(lane: LaneId, bound: u64) -> Key {
    if bound == LAST { Tag::LastLocations } else { Tag::Locations }.lane(lane).number(bound)
}

/// The lane and the bound in the key of an entry.
pub(crate) fn parse_key(key: &[u8]) -> (LaneId, u64) {
    let [lane, bound] = keys::numbers(key);
    (LaneId(lane), bound)
}

/// At least `count` of the indexed places of `lane` from `sequence` on, unless there are fewer.
pub(crate) fn read(tree: &Snapshot, lane: LaneId, sequence: u64, count: usize) -> Result<Vec<Place>> {
    let mut places = Vec::with_capacity(count + PLACES_PER_ENTRY);
    let earlier = tree.range(&key(lane, sequence), Some(&Tag::Locations.lane(lane).prefix_end()));
    let last = std::iter::once_with(|| tree.get(&key(lane, LAST)).transpose()).flatten();
    for value in earlier.map(|entry| entry.map(|(_, value)| value)).chain(last) {
        decode(&value?, &mut places)?;
        places.drain(..places.partition_point(|place| place.sequence < sequence));
        if places.len() >= count {
            break;
        }
    }
    Ok(places)
}

/// A sequence that parts the live messages of `lane` into those before `order`, and the rest.
pub(crate) fn seek(tree: &Snapshot, lane: &super::Lane, order: u64) -> Result<u64> {
    let (mut low, mut high) = (0, lane.end);
    while low < high {
        let middle = low + (high - low) / 2;
        let indexed =
            if middle < lane.indexed_end() { read(tree, lane.id, middle, 1)?.first().copied() } else { None };
        match indexed.or_else(|| lane.unindexed(middle).next().copied()) {
            Some(place) if place.order < order => low = place.sequence.max(middle) + 1,
            _ => high = middle,
        }
    }
    Ok(low)
}

/// Finds messages, and remembers the last entry that it read, since the next is usually there too.
#[derive(Default)]
pub(crate) struct Locator {
    read_from: Option<(u64, LaneId)>,
    places: Vec<Place>,
}

impl Locator {
    pub fn find(&mut self, table: &super::Table, lane: &super::Lane, sequence: u64) -> Result<Option<Place>> {
        if sequence >= lane.indexed_end() {
            return Ok(lane.unindexed(sequence).next().copied());
        }
        let search = |places: &[Place]| {
            let guess = sequence.wrapping_sub(places.first()?.sequence) as usize;
            let dense = places.get(guess).filter(|place| place.sequence == sequence);
            dense
                .or_else(|| places.get(places.binary_search_by_key(&sequence, |place| place.sequence).ok()?))
                .copied()
        };
        let source = Some((table.generation(), lane.id));
        if let Some(place) = search(&self.places).filter(|_| self.read_from == source) {
            return Ok(Some(place));
        }
        (self.places, self.read_from) = (read(table.tree(), lane.id, sequence, 1)?, source);
        Ok(search(&self.places))
    }

    /// For a message that some cursor has yet to acknowledge, which therefore has a place.
    pub fn expect(&mut self, table: &super::Table, lane: &super::Lane, sequence: u64) -> Result<Place> {
        self.find(table, lane, sequence)?
            .ok_or_else(|| Error::bad_index("it has no location for a live message"))
    }
}
