//! Gets records back from wherever they are: the journal's newest frames, the spill area or the disk.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use stowlog_journal::{Commit, Damage, Location};
use stowlog_pager::{Source, Span, Spill};

use crate::engine::{Core, Inner};
use crate::format::message::{self as codec, Decoded};
use crate::state::Place;
use crate::types::id::LaneId;
use crate::{DamagedMessage, Error, Message, Result};

pub(crate) fn span(location: Location) -> Span {
    Span { file: location.segment, range: location.offset..location.offset.saturating_add(location.bytes) }
}

impl Core {
    pub fn in_memory(&self, location: Location) -> Option<Bytes> {
        match location.segment >= Spill::FIRST_UNIT {
            true => self.spill.get(&span(location)),
            false => self.journal.recent(location),
        }
    }

    /// The segment or spill file with this number, which stays as it is while the source is held.
    pub fn source(&self, file: u64) -> Option<Source> {
        if file >= Spill::FIRST_UNIT {
            return self.spill.source(file);
        }
        let segment = self.journal.pool().get(file)?;
        Some(Arc::new(move || segment.file().map_err(io::Error::other)))
    }

    /// The message in one of [`Reading::records`], or the report of its damage. The lock must not be held.
    pub fn decode(&self, (lane, place, bytes): (LaneId, Place, Option<Bytes>)) -> Result<Decoded> {
        let decoded = bytes
            .ok_or("its file is missing or cut short")
            .and_then(|bytes| codec::decode(lane, &place, &bytes));
        decoded.map_err(|cause| self.damaged(lane, &place, cause)).inspect_err(|error| self.report(error))
    }

    /// Describes a message that cannot be read. The lock must not be held.
    pub fn damaged(&self, lane: LaneId, place: &Place, cause: &'static str) -> Error {
        let Location { segment, offset, .. } = place.location;
        let name = match self.journal.pool().get(segment) {
            Some(segment) => segment.file_name(),
            None if segment >= Spill::FIRST_UNIT => Spill::file_name(segment),
            None => stowlog_journal::DIRECTORY.into(),
        };
        let destination = self.lock().state.address_of(lane);
        let damage = Damage { path: self.disk.path(&name), offset: offset.into(), cause };
        Error::Damaged(Arc::new(DamagedMessage { destination, id: place.id(lane), damage }))
    }
}

/// Records to be read together, by a caller who can block. They are chosen under the lock, which keeps
/// their files from being reused, and read without it.
#[derive(Default)]
pub(crate) struct Reading {
    /// Each with its bytes, or else the number of the read that will bring them.
    wanted: Vec<(LaneId, Place, Result<Bytes, usize>)>,
    reads: Vec<Span>,
    sources: BTreeMap<u64, Option<Source>>,
    /// Some of the records may not have been written until this resolves.
    after: Option<Commit>,
    bytes: usize,
}

impl Reading {
    /// About how much memory the records will take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn len(&self) -> usize {
        self.wanted.len()
    }

    /// Adds a record that may not have been written yet.
    pub fn add_under_lock(&mut self, core: &Core, inner: &mut Inner, lane: LaneId, place: Place) {
        if place.order >= inner.flow.visible_below(inner.state.counters.next_order) {
            self.after = inner.flow.last_commit.clone();
        }
        self.add(core, lane, place);
    }

    pub fn add(&mut self, core: &Core, lane: LaneId, place: Place) {
        let span = span(place.location);
        let cached = || core.reads.find(&span)?.get(&span)?.ok();
        let bytes = core.in_memory(place.location).or_else(cached).ok_or_else(|| {
            self.sources.entry(span.file).or_insert_with(|| core.source(span.file));
            self.bytes += core.reads.plan(&mut self.reads, &span);
            self.reads.len() - 1
        });
        self.bytes += bytes.as_ref().map_or(0, Bytes::len);
        self.wanted.push((lane, place, bytes));
    }

    /// The bytes of each record, in the order that they were added, unchecked. `None` if its file is gone.
    pub fn records(self, core: &Core) -> Result<Vec<(LaneId, Place, Option<Bytes>)>> {
        self.after.map(Commit::wait).transpose()?;
        let start = |span: Span| self.sources[&span.file].clone().map(|source| core.reads.read(span, source));
        let extents: Vec<_> = self.reads.into_iter().map(start).collect();
        let finish = |(lane, place, bytes): (LaneId, Place, Result<Bytes, usize>)| {
            let bytes = match bytes.map_err(|read| &extents[read]) {
                Ok(bytes) => Some(bytes),
                Err(None) => None,
                Err(Some(extent)) => {
                    let wait = || {
                        core.block_on(|waker| extent.poll(waker));
                        extent.get(&span(place.location)).expect("the read has ended")
                    };
                    match extent.get(&span(place.location)).unwrap_or_else(wait) {
                        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
                        result => Some(result.map_err(Error::Io)?),
                    }
                }
            };
            Ok((lane, place, bytes))
        };
        self.wanted.into_iter().map(finish).collect()
    }

    /// Each message, or the report of its damage. A failed read fails the whole.
    pub fn messages(self, core: &Core) -> Result<Vec<Result<Decoded>>> {
        Ok(self.records(core)?.into_iter().map(|record| core.decode(record)).collect())
    }

    /// The one message that was added, if any was.
    pub fn message(self, core: &Core) -> Result<Option<Message>> {
        self.messages(core)?.pop().map(|read| read.map(|(message, _)| message)).transpose()
    }
}
