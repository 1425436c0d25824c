//! Walks a cursor's messages in order, for a consumer or a browser.

use std::sync::{Arc, Weak};
use std::task::{Poll, Waker, ready};

use bytes::Bytes;
use stowlog_pager::Extent;

use super::fetch::span;
use super::read_ahead::ReadAhead;
use crate::engine::Core;
use crate::state::{AckState, Lane, Locator, Place, Progress, Table, Viewer};
use crate::types::id::LaneId;
use crate::{MessageId, Result};

/// After looking at this many messages in vain, a poll lets other tasks run.
pub(crate) const STEPS_PER_POLL: usize = 1024;
/// After passing this many expired messages, the lock is let go.
const MAX_EXPIRED_AT_ONCE: usize = 1024;
/// A message that cannot be read in this many attempts counts as damaged.
const MAX_ATTEMPTS: u32 = 4;

/// What a scan looks at.
pub(crate) struct View<'a> {
    pub table: &'a Table,
    pub lanes: &'a [Lane],
    pub tracks: &'a [AckState],
    pub viewer: Viewer,
    pub by_priority: bool,
    /// Messages from this order number on are not to be seen.
    pub below_order: u64,
}

pub(crate) enum Pick {
    Found(LaneId, Place),
    /// Nothing but messages from [`View::below_order`] on.
    Later,
    Nothing,
    /// It has made progress, and should be asked again.
    Again,
}

#[derive(Default)]
struct LaneScan {
    locator: Locator,
    ahead: ReadAhead,
    /// Where the last record was, and the next usually is. An idle reader must not keep it in memory.
    extent: Weak<Extent>,
}

#[derive(Default)]
pub(crate) struct Scan {
    lanes: Vec<(LaneId, LaneScan)>,
    /// The read that is being waited for, kept here so that eviction cannot take it first.
    awaited: Option<Arc<Extent>>,
    failed: Option<(MessageId, u32)>,
}

impl Scan {
    fn lane(&mut self, id: LaneId) -> &mut LaneScan {
        let at = self.lanes.iter().position(|(lane, _)| *lane == id).unwrap_or_else(|| {
            self.lanes.push((id, LaneScan::default()));
            self.lanes.len() - 1
        });
        &mut self.lanes[at].1
    }

    /// The next message beyond `progress`, which is not moved past it.
    pub fn pick(&mut self, core: &Core, view: &View<'_>, progress: &mut Progress) -> Result<Pick> {
        let (mut best, mut expired) = (Pick::Nothing, 0);
        for (lane, track) in view.lanes.iter().zip(view.tracks) {
            if matches!(best, Pick::Found(chosen, _) if view.by_priority && chosen.priority() > lane.id.priority())
            {
                break;
            }
            let progress = progress.lane(lane.id);
            let place = loop {
                let sequence = match progress.revisit.first() {
                    Some(&sequence) if track.shows(view.table, view.viewer, sequence)? => sequence,
                    Some(&sequence) => {
                        progress.pass(sequence);
                        continue;
                    }
                    None => {
                        let found = track.next(view.table, view.viewer, progress.next, lane.end)?;
                        progress.next = found.unwrap_or(lane.end);
                        let Some(sequence) = found else { break None };
                        sequence
                    }
                };
                let place = self.lane(lane.id).locator.expect(view.table, lane, sequence)?;
                if place.expires_ms == 0 || !place.has_expired(core.runtime.unix_ms()) {
                    break Some(place);
                }
                progress.pass(sequence);
                expired += 1;
                if expired == MAX_EXPIRED_AT_ONCE {
                    return Ok(Pick::Again);
                }
            };
            best = match (place, best) {
                (Some(place), Pick::Nothing) if place.order >= view.below_order => Pick::Later,
                (Some(place), Pick::Found(chosen, older)) if older.order < place.order => {
                    Pick::Found(chosen, older)
                }
                (Some(place), _) if place.order < view.below_order => Pick::Found(lane.id, place),
                (_, best) => best,
            };
        }
        if matches!(best, Pick::Nothing) {
            *self = Self::default();
        }
        Ok(best)
    }

    /// The record of a message if it is in memory, and whether to [read on](Scan::read_on) after it.
    pub fn bytes(&mut self, core: &Core, lane: LaneId, place: &Place) -> Option<(Bytes, bool)> {
        let span = span(place.location);
        let covers = |extent: &Arc<Extent>| extent.covers(&span);
        let bytes = if let Some(extent) = self.lane(lane).extent.upgrade().filter(covers) {
            extent.get(&span)?.ok()?
        } else if let Some(bytes) = core.in_memory(place.location) {
            self.awaited = None;
            return Some((bytes, false));
        } else {
            let extent = self.awaited.clone().filter(covers).or_else(|| core.reads.find(&span))?;
            let bytes = extent.get(&span)?.ok()?;
            self.lane(lane).extent = Arc::downgrade(&extent);
            bytes
        };
        self.awaited = None;
        Some((bytes, self.lane(lane).ahead.is_triggered_by(place.sequence)))
    }

    /// Starts the next window of read-ahead. The lock must not be held.
    pub fn read_on(&mut self, core: &Core, lane: LaneId, place: &Place) {
        // The reader meets any failure itself when it gets that far.
        self.lane(lane).ahead.advance(core, lane, place).ok();
    }

    /// Brings into memory a record that [`Scan::bytes`] lacked. Ready when it is worth picking again,
    /// with the cause if the message is to count as damaged. The lock must not be held.
    pub fn poll_fetch(
        &mut self,
        core: &Core,
        lane: LaneId,
        place: &Place,
        waker: &Waker,
    ) -> Poll<Result<Option<&'static str>>> {
        let (span, id) = (span(place.location), place.id(lane));
        let failures = self.failed.filter(|(failed, _)| *failed == id).map_or(0, |(_, count)| count);
        self.awaited = match self
            .awaited
            .take()
            .filter(|extent| extent.covers(&span))
            .or_else(|| core.reads.find(&span))
        {
            Some(extent) => Some(extent),
            None if failures == 0 => self.lane(lane).ahead.miss(core, lane, place)?,
            // The fault may have been in a neighbour's blocks.
            None => core.source(span.file).map(|source| {
                let mut reads = Vec::new();
                core.reads.plan(&mut reads, &span);
                core.reads.read(reads.remove(0), source)
            }),
        };
        let cause = match &self.awaited {
            Some(extent) => {
                ready!(extent.poll(waker));
                match extent.get(&span) {
                    Some(Err(error)) => {
                        tracing::warn!("a read has failed: {error}");
                        "it cannot be read"
                    }
                    _ => return Poll::Ready(Ok(None)),
                }
            }
            // Compaction may just have moved it.
            None => "its file is missing",
        };
        (self.awaited, self.failed) = (None, Some((id, failures + 1)));
        Poll::Ready(Ok((failures + 1 >= MAX_ATTEMPTS).then_some(cause)))
    }
}
