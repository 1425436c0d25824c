//! Which of a lane's messages a reader sees.

use std::ops::Range;

use super::ack_state::AckState;
use super::destination::Destination;
use super::sets::{CHUNK, Chunk, SparseSet};
use super::table::Table;
use crate::Result;
use crate::types::id::CursorId;

/// Who is looking at a cursor's messages. Each sees all that the one before does.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Viewer {
    /// Sees only what can be delivered now.
    Consumer,
    /// Also sees what is backing off: all that may be dropped or expired.
    Cleanup,
    /// Also sees what consumers hold.
    Browser,
    /// Also sees what a transaction holds: all that is unacknowledged.
    All,
}

/// One cursor's messages in one lane, as a viewer sees them.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub table: &'a Table,
    pub acks: &'a AckState,
    /// Where the lane ends.
    pub end: u64,
    pub viewer: Viewer,
    /// The messages that consumers hold. It is empty for a viewer who sees those.
    pub leased: &'a SparseSet,
}

impl View<'_> {
    /// Whether every message from `sequence` on is seen, which is the usual case at the head of a queue.
    #[inline]
    fn shows_all_from(&self, sequence: u64) -> bool {
        sequence >= self.acks.frontier
            && (self.acks.held == 0 || self.viewer == Viewer::All)
            && (self.acks.backing_off == 0 || self.viewer != Viewer::Consumer)
            && self.leased.is_below(sequence)
    }

    /// The first stretch of messages in `within` that are seen. The next may follow it at once.
    #[inline]
    pub fn next(&self, within: Range<u64>) -> Result<Option<Range<u64>>> {
        let from = if self.acks.holes == 0 { within.start.max(self.acks.frontier) } else { within.start };
        let within = from..within.end.min(self.end);
        match within.is_empty() || self.shows_all_from(from) {
            true => Ok(Some(within).filter(|range| !range.is_empty())),
            false => self.search(within),
        }
    }

    fn search(&self, mut within: Range<u64>) -> Result<Option<Range<u64>>> {
        let (table, unacked) = (self.table, self.acks.unacked());
        while !within.is_empty() {
            let index = within.start / CHUNK;
            let mut chunk = unacked.chunk(table, index)?;
            if chunk == Chunk::EMPTY && (index + 1) * CHUNK < within.end {
                within.start = unacked.skip_acknowledged(table, (index + 1) * CHUNK)?;
                continue;
            }
            chunk = chunk.without(self.leased.chunk(index));
            if self.viewer < Viewer::All {
                chunk = chunk.without(self.acks.held_set().chunk(table, index)?);
            }
            if self.viewer == Viewer::Consumer {
                chunk = chunk.without(self.acks.backing_off_set().chunk(table, index)?);
            }
            if let Some(found) = chunk.ranges(index, within.clone()).next() {
                return Ok(Some(found));
            }
            within.start = (index + 1) * CHUNK;
        }
        Ok(None)
    }

    #[inline]
    pub fn shows(&self, sequence: u64) -> Result<bool> {
        let (table, acks) = (self.table, self.acks);
        Ok(sequence < self.end
            && acks.unacked().contains(table, sequence)?
            && !self.leased.contains(sequence)
            && (self.viewer == Viewer::All || !acks.is_held(table, sequence)?)
            && (self.viewer != Viewer::Consumer || !acks.backing_off_set().contains(table, sequence)?))
    }

    #[inline]
    pub fn shows_all(&self, mut range: Range<u64>) -> Result<bool> {
        if range.end - range.start == 1 {
            return self.shows(range.start);
        }
        while let Some(seen) = self.next(range.clone())?.filter(|seen| seen.start == range.start) {
            range.start = seen.end;
        }
        Ok(range.is_empty())
    }
}

/// Messages of a destination that are read without being consumed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Selection {
    /// Those of the cursor with this number that no transaction holds.
    Cursor(u64),
    /// Those that any subscription has yet to acknowledge.
    Subscribed,
    /// Those that only retention keeps.
    Consumed,
    /// All that any cursor keeps.
    All,
}

impl Selection {
    /// The first stretch of selected messages from `from` on, in lane number `at` of `owner`.
    pub fn next(
        self,
        table: &Table,
        owner: &Destination,
        at: usize,
        mut from: u64,
    ) -> Result<Option<Range<u64>>> {
        if let Self::Cursor(number) = self {
            let (acks, end) = (&owner.cursor(number)?.lanes[at], owner.lanes[at].end);
            return View { table, acks, end, viewer: Viewer::Browser, leased: SparseSet::empty() }
                .next(from..end);
        }
        while let Some((index, chunk)) = self.chunk(table, owner, at, from)? {
            match chunk.ranges(index, 0..u64::MAX).next() {
                None => from = (index + 1) * CHUNK,
                found => return Ok(found),
            }
        }
        Ok(None)
    }

    /// The chunk, with its number, in which the next selected message from `from` on might be.
    pub fn chunk(
        self,
        table: &Table,
        owner: &Destination,
        at: usize,
        from: u64,
    ) -> Result<Option<(u64, Chunk)>> {
        let includes = |number: u64| match self {
            Self::Cursor(own) => number == own,
            Self::Subscribed => number != CursorId::RETAINER,
            Self::Consumed => number == CursorId::RETAINER,
            Self::All => true,
        };
        let cursors =
            || owner.cursors.iter().map(|(number, cursor)| (includes(*number), cursor.lanes[at].unacked()));
        let (end, mut first) = (owner.lanes[at].end, u64::MAX);
        for (_, unacked) in cursors().filter(|(included, _)| *included) {
            first = first.min(unacked.skip_acknowledged(table, from)?);
        }
        if first >= end {
            return Ok(None);
        }
        let (index, mut wanted) = (first / CHUNK, Chunk::EMPTY);
        let mut unwanted = Chunk::of_range(index, 0..first).union(Chunk::of_range(index, end..u64::MAX));
        for (included, unacked) in cursors().filter(|(included, _)| *included || self == Self::Consumed) {
            let set = if included { &mut wanted } else { &mut unwanted };
            *set = set.union(unacked.chunk(table, index)?);
        }
        Ok(Some((index, wanted.without(unwanted))))
    }
}
