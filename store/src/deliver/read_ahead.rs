//! Keeps the disk one window ahead of a reader: large reads where a lane is dense, and many small ones
//! at once where it is scattered.

use std::sync::Arc;

use stowlog_pager::{Extent, Span, Spill};

use super::fetch::span;
use crate::Result;
use crate::engine::Core;
use crate::format::locations;
use crate::format::run::Run;
use crate::types::id::LaneId;

/// A new reader may want only one message, so its window starts small, and doubles as it is used.
const FIRST_WINDOW_BYTES: usize = 32 << 10;
const MAX_RUNS: usize = 4096;
const MAX_READS: usize = 128;

/// One reader's window on one lane.
#[derive(Default)]
pub(super) struct ReadAhead {
    window_bytes: usize,
    /// Reads have been started for the sequences below this.
    planned_end: u64,
    /// Reaching this sequence starts the next window.
    trigger: u64,
}

impl ReadAhead {
    #[inline]
    pub fn is_triggered_before(&self, end: u64) -> bool {
        end > self.trigger
    }

    /// The reader has found all before `end` in the cache, and needs the next window.
    pub fn advance(&mut self, core: &Core, lane: LaneId, end: u64) -> Result<()> {
        self.window_bytes = self.doubled_window(core);
        self.start(core, lane, self.planned_end.max(end), Vec::new()).map(drop)
    }

    /// The reader has missed the cache at `run`. Returns the read that covers it, unless its file is gone.
    pub fn miss(&mut self, core: &Core, lane: LaneId, run: &Run) -> Result<Option<Arc<Extent>>> {
        // If it had been read ahead, it was evicted unused, and readers are asking for more than fits.
        // If not, the window fell short, as it does of a message larger than itself.
        self.window_bytes =
            if run.end() <= self.planned_end { self.window_bytes / 4 } else { self.doubled_window(core) };
        let mut reads = Vec::new();
        core.reads.plan(&mut reads, &span(run.location()));
        let first = self.start(core, lane, run.end(), reads)?;
        Ok(first.filter(|extent| extent.covers(&span(run.location()))))
    }

    fn doubled_window(&self, core: &Core) -> usize {
        (2 * self.window_bytes).min(core.reads.capacity_bytes() / 3).max(FIRST_WINDOW_BYTES)
    }

    /// Starts `reads`, and a window from `from` on. Returns the first read.
    fn start(
        &mut self,
        core: &Core,
        lane: LaneId,
        from: u64,
        mut reads: Vec<Span>,
    ) -> Result<Option<Arc<Extent>>> {
        let (mut bytes, mut covered) = (0, None::<Arc<Extent>>);
        (self.trigger, self.planned_end) = (from, from);
        for run in upcoming(core, lane, from, self.window_bytes as u64)? {
            // The window ends between runs, so that one read holds all of a batch, unless one run would fill it.
            let count = if bytes == 0 { run.count_within(self.window_bytes as u64) } else { run.count() };
            let Some(run) = run.part(run.sequence..run.sequence + count) else { break };
            let span = span(run.location());
            if bytes > 0 && bytes + span.range.len() > self.window_bytes || reads.len() == MAX_READS {
                break;
            }
            self.planned_end = run.end();
            let holds = |last: &Span| {
                last.file == span.file
                    && last.range.start <= span.range.start
                    && span.range.end <= last.range.end
            };
            if reads.last().is_some_and(holds) {
                continue;
            }
            if !covered.as_ref().is_some_and(|extent| extent.covers(&span)) {
                let in_memory = match span.file >= Spill::FIRST_UNIT {
                    true => core.spill.holds(span.file),
                    false => core.journal.recent(run.location()).is_some(),
                };
                // The newest messages are in memory, and so are all that were sent after them.
                match in_memory {
                    true if run.stored_order == run.order => break,
                    true => continue,
                    false => covered = core.reads.find(&span),
                }
            }
            bytes += if covered.is_some() { span.range.len() } else { core.reads.plan(&mut reads, &span) };
        }
        let start = |span: Span| core.source(span.file).map(|source| core.reads.read_ahead(span, source));
        Ok(reads.into_iter().map(start).fold(None, |first, extent| first.or(Some(extent))).flatten())
    }
}

/// The runs from `from` on, until they fill `bytes`. The index is read without the lock.
fn upcoming(core: &Core, lane: LaneId, from: u64, bytes: u64) -> Result<Vec<Run>> {
    let (mut runs, mut filled) = (Vec::new(), 0);
    let mut add = |run: &Run| {
        runs.extend(run.part(from..u64::MAX).inspect(|run| filled += run.stored_bytes(run.count())));
        filled < bytes && runs.len() < MAX_RUNS
    };
    let mut inner = core.lock();
    let visible = inner.visible_below();
    let Some(found) = inner.state.destination(lane.destination())?.lane(lane) else { return Ok(Vec::new()) };
    if from >= found.indexed_end() {
        found.unindexed(from).take_while(|run| run.order < visible).all(add);
        return Ok(runs);
    }
    let tree = inner.state.table().tree().clone();
    drop(inner);
    for entry in locations::read(&tree, lane, from) {
        if !entry?.iter().all(&mut add) {
            break;
        }
    }
    Ok(runs)
}
