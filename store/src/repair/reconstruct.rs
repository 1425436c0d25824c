//! The last resort, where neither the index nor the snapshot is whole: a state made of scraps.

use std::collections::BTreeMap;

use stowlog_index::{Tree, Version};
use stowlog_journal::salvage::Part;

use super::base::apply;
use super::context::Context;
use crate::Result;
use crate::format::catalog::Kind;
use crate::format::encoding::{decode, encode};
use crate::format::keys::{self, Key, Tag};
use crate::format::rows::{CountersRow, CursorRow, DestinationRow};
use crate::state::{AckState, Destination, Lane, State, Table};
use crate::types::id::{AckStateId, CursorId, DestinationId};

/// Lays every scrap of a snapshot that can be found over the older ones, and makes the result consistent.
pub(super) fn reconstruct(context: &Context<'_>, known: Vec<Part>, tree: &mut Tree) -> Result<State> {
    let orphans =
        context.inventory.orphans()?.into_iter().filter(|orphan| !orphan.is_replayed && !orphan.has_keys);
    let is_before = |part: &Part| known.first().is_none_or(|first| part.id.number < first.id.number);
    // A snapshot whose first segment has been found needs nothing older.
    let is_rooted = known.first().is_some_and(|first| context.inventory.previous(first.id) == Ok(None));
    let mut parts: Vec<_> =
        orphans.map(|orphan| orphan.part).filter(|part| !is_rooted && is_before(part)).collect();
    parts.extend(known);
    let mut transaction = tree.begin();
    context.read(&parts, |image| {
        image.walk(false, |piece| apply(&piece, &mut transaction).map(drop)).map(drop)
    })?;
    transaction.commit(Version::default())?;

    let found = Table::new(tree.snapshot());
    let mut destinations = BTreeMap::new();
    for entry in found.with_prefix(&Tag::Destination.key()) {
        let (key, value) = entry?;
        let id = DestinationId(keys::numbers::<1>(&key)[0]);
        destinations.extend(
            DestinationRow::decode(&value)
                .ok()
                .map(|found| (id, Destination::from(DestinationRow { delayed: None, ..found }))),
        );
    }
    for id in destinations.keys().copied().collect::<Vec<_>>() {
        if let Kind::Delayed { target } = destinations[&id].kind {
            match destinations.get_mut(&target).filter(|owner| owner.address().is_some()) {
                Some(owner) => owner.delayed = Some(id),
                None => drop(destinations.remove(&id)),
            }
        }
    }
    for entry in found.with_prefix(&Tag::Cursor.key()) {
        let (key, value) = entry?;
        let [destination, number] = keys::numbers(&key);
        let owner = destinations.get_mut(&DestinationId(destination));
        owner
            .into_iter()
            .zip(decode::<CursorRow>(&value).ok())
            .for_each(|(owner, cursor)| owner.insert_cursor(number, cursor.into()));
    }

    let mut transaction = tree.begin();
    transaction.delete_range(&Tag::Destination.key(), &Tag::Failures.key().prefix_end())?;
    transaction.delete_range(&Tag::Segment.key(), &Tag::Alias.key())?;
    transaction.delete_range(&Tag::Alias.key().prefix_end(), &Key::from(&[u8::MAX][..]))?;
    if found.read::<CountersRow>(&Tag::Counters.key()).is_err() {
        transaction.delete(&Tag::Counters.key())?;
    }
    for (id, mut destination) in destinations {
        forget_doubtful_acknowledgements(id, &mut destination);
        for (key, value) in catalog_entries(id, &destination) {
            transaction.put(&key, &value)?;
        }
    }
    transaction.commit(Version::default())?;
    State::load(Table::new(tree.snapshot()))
}

/// A cursor with no holes has acknowledged all below its frontier, however old the record of it is.
fn forget_doubtful_acknowledgements(id: DestinationId, destination: &mut Destination) {
    destination.lanes.retain(|lane| lane.id.destination() == id);
    let implied =
        [(!destination.is_topic()).then_some(id.0), destination.has_retainer().then_some(CursorId::RETAINER)];
    for number in implied.into_iter().flatten() {
        if !destination.cursors.contains_key(&number) {
            destination.add_cursor(CursorId { destination: id, number }, "", "", false);
            destination.cursors.entry(number).and_modify(|cursor| cursor.lanes.clear());
        }
    }
    for (&number, cursor) in &mut destination.cursors {
        let restart = |lane: &Lane| {
            let id = AckStateId { lane: lane.id, cursor: number };
            let old = cursor.lanes.iter().find(|old| old.id == id && old.holes == 0);
            AckState::new(id, old.map_or(0, |old| old.frontier), 0)
        };
        cursor.lanes = destination.lanes.iter().map(restart).collect();
    }
}

/// The table's entries for a destination and its cursors.
pub(super) fn catalog_entries(
    id: DestinationId,
    destination: &Destination,
) -> impl Iterator<Item = (Key, Vec<u8>)> {
    let cursors = destination.cursors.iter().map(move |(number, cursor)| {
        (keys::cursor_key(CursorId { destination: id, number: *number }), encode(&cursor.row()).into_vec())
    });
    cursors.chain([(keys::destination_key(id), destination.row().encode().as_ref().to_vec())])
}
