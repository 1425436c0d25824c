//! Keeps the disk one window ahead of a reader: large reads where a lane is dense, and many small ones
//! at once where it is scattered.

use std::sync::Arc;

use stowlog_pager::{Extent, Span, Spill};

use super::fetch::span;
use crate::Result;
use crate::engine::Core;
use crate::state::{Place, locations};
use crate::types::id::LaneId;

/// A new reader may want only one message, so its window starts small, and doubles as it is used.
const FIRST_WINDOW_BYTES: usize = 32 << 10;
const MAX_PLACES: usize = 8192;
const MAX_READS: usize = 128;

/// One reader's window on one lane.
#[derive(Default)]
pub(crate) struct ReadAhead {
    window_bytes: usize,
    /// Reads have been started for the sequences below this.
    planned_end: u64,
    /// Reaching this sequence starts the next window.
    trigger: u64,
}

impl ReadAhead {
    pub fn is_triggered_by(&self, sequence: u64) -> bool {
        sequence >= self.trigger
    }

    /// The reader has got to `place`, in the cache, and needs the next window.
    pub fn advance(&mut self, core: &Core, lane: LaneId, place: &Place) -> Result<()> {
        self.window_bytes = self.doubled_window(core);
        self.start(core, lane, place, self.planned_end.max(place.sequence + 1), Vec::new()).map(drop)
    }

    /// The reader has missed the cache at `place`. Returns the read that covers it, unless its file is gone.
    pub fn miss(&mut self, core: &Core, lane: LaneId, place: &Place) -> Result<Option<Arc<Extent>>> {
        // If it had been read ahead, it was evicted unused, and readers are asking for more than fits.
        // If not, the window fell short, as it does of a message larger than itself.
        self.window_bytes = match place.sequence < self.planned_end {
            true => self.window_bytes / 4,
            false => self.doubled_window(core),
        };
        let mut reads = Vec::new();
        core.reads.plan(&mut reads, &span(place.location));
        let first = self.start(core, lane, place, place.sequence + 1, reads)?;
        Ok(first.filter(|extent| extent.covers(&span(place.location))))
    }

    fn doubled_window(&self, core: &Core) -> usize {
        (2 * self.window_bytes).min(core.reads.capacity_bytes() / 3).max(FIRST_WINDOW_BYTES)
    }

    /// Starts `reads`, and a window from `from` on. Returns the first read.
    fn start(
        &mut self,
        core: &Core,
        lane: LaneId,
        at: &Place,
        from: u64,
        mut reads: Vec<Span>,
    ) -> Result<Option<Arc<Extent>>> {
        let count = (self.window_bytes / at.location.bytes.max(1) as usize).min(MAX_PLACES);
        let (mut bytes, mut covered) = (0, None::<Arc<Extent>>);
        (self.trigger, self.planned_end) = (from, from);
        for place in upcoming(core, lane, from, count)? {
            let span = span(place.location);
            if bytes + span.range.len() > self.window_bytes || reads.len() == MAX_READS {
                break;
            }
            self.planned_end = place.sequence + 1;
            let planned = reads.last().is_some_and(|last| {
                last.file == span.file
                    && last.range.contains(&span.range.start)
                    && span.range.end <= last.range.end
            });
            if planned {
                continue;
            }
            if !covered.as_ref().is_some_and(|extent| extent.covers(&span)) {
                // The newest messages are in memory, and so are all that follow them.
                let in_memory = match span.file >= Spill::FIRST_UNIT {
                    true => core.spill.holds(span.file),
                    false => core.journal.recent(place.location).is_some(),
                };
                if in_memory {
                    break;
                }
                covered = core.reads.find(&span);
            }
            bytes += if covered.is_some() { span.range.len() } else { core.reads.plan(&mut reads, &span) };
        }
        let start = |span: Span| core.source(span.file).map(|source| core.reads.read_ahead(span, source));
        Ok(reads.into_iter().map(start).fold(None, |first, extent| first.or(Some(extent))).flatten())
    }
}

/// About `count` places from `from` on. The index is read without the lock, which it may be slow under.
fn upcoming(core: &Core, lane: LaneId, from: u64, count: usize) -> Result<Vec<Place>> {
    let mut inner = core.lock();
    let next_order = inner.state.counters.next_order;
    let visible = inner.flow.visible_below(next_order);
    let destination = inner.state.destination(lane.destination())?;
    let Some(found) = destination.lane_index(lane).map(|at| &destination.lanes[at]) else {
        return Ok(Vec::new());
    };
    if from >= found.indexed_end() {
        return Ok(found
            .unindexed(from)
            .take_while(|place| place.order < visible)
            .take(count)
            .copied()
            .collect());
    }
    let tree = inner.state.table.tree().clone();
    drop(inner);
    locations::read(&tree, lane, from, count)
}
