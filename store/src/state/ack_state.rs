//! One cursor's progress through one lane.
//!
//! Every message from the frontier on is unacknowledged, and so are the holes below it. Acknowledging
//! in order only moves the frontier, and the holes take room in proportion to what is still live.

use serde::{Deserialize, Serialize};

use super::bits::{CHUNK, Chunk, SparseSet, StoredSet};
use super::table::Table;
use crate::Result;
use crate::format::keys::{Key, Tag};
use crate::types::id::AckStateId;

/// Which messages of a lane a cursor has yet to acknowledge.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Unacked {
    pub id: AckStateId,
    pub frontier: u64,
    pub holes: u64,
}

impl Unacked {
    fn holes(&self) -> StoredSet {
        StoredSet { tag: Tag::Holes, track: self.id, count: self.holes }
    }

    /// It includes the sequences that the lane has yet to reach.
    pub fn chunk(&self, table: &Table, index: u64) -> Result<Chunk> {
        let ahead = Chunk::of_range(index, self.frontier..u64::MAX);
        Ok(if index * CHUNK < self.frontier { ahead.union(self.holes().chunk(table, index)?) } else { ahead })
    }

    pub fn contains(&self, table: &Table, sequence: u64) -> Result<bool> {
        Ok(sequence >= self.frontier || self.holes().contains(table, sequence)?)
    }

    /// A sequence from `from` on, with no unacknowledged message between `from` and it.
    pub fn skip_acknowledged(&self, table: &Table, from: u64) -> Result<u64> {
        let first =
            if self.holes > 0 { self.holes().chunks(table, from / CHUNK).next().transpose()? } else { None };
        Ok(first.map_or(self.frontier, |(index, _)| index * CHUNK).max(from))
    }
}

/// Who is looking for a message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Viewer {
    /// Sees only what can be delivered now.
    Consumer,
    /// Also sees what is backing off: all that may be dropped.
    Cleanup,
    /// Also sees what consumers hold, but not what a transaction holds.
    Browser,
}

/// The bound, written ahead of deliveries, below which a message may have reached a consumer. It costs
/// one small record for thousands of deliveries, and tells which messages to flag after a crash.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub written: u64,
    /// `written` is durable once this order number is visible. Until then `durable` holds.
    #[serde(skip)]
    pub order: u64,
    #[serde(skip)]
    pub durable: u64,
    /// What `written` was at opening.
    #[serde(skip)]
    pub inherited: u64,
    /// Past the highest sequence that has been delivered.
    #[serde(skip)]
    pub delivered: u64,
}

impl Mark {
    /// The sequences below this may be delivered, now that the order numbers below `visible` are.
    pub fn allowed(&self, visible: u64) -> u64 {
        if self.order < visible { self.written } else { self.durable.min(self.written) }
    }

    pub fn is_ahead(&self) -> bool {
        self.written > self.delivered
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AckState {
    pub unacked: Unacked,
    /// The sizes of all the lane's messages that this cursor has passed or never saw.
    pub passed_bytes: u64,
    pub held: u64,
    pub held_bytes: u64,
    resting: u64,
    /// How many messages have a count of failures.
    failed: u64,
    pub mark: Mark,
    #[serde(skip)]
    pub leased: SparseSet,
    #[serde(skip)]
    given_back: SparseSet,
}

impl AckState {
    pub fn new(id: AckStateId, frontier: u64, passed_bytes: u64) -> Self {
        let (mark, leased, given_back) = Default::default();
        let unacked = Unacked { id, frontier, holes: 0 };
        Self {
            unacked,
            passed_bytes,
            held: 0,
            held_bytes: 0,
            resting: 0,
            failed: 0,
            mark,
            leased,
            given_back,
        }
    }

    pub fn id(&self) -> AckStateId {
        self.unacked.id
    }

    /// How many messages are unacknowledged in a lane that ends at `end`.
    pub fn depth(&self, end: u64) -> u64 {
        self.unacked.holes + end.saturating_sub(self.unacked.frontier)
    }

    pub fn held(&self) -> StoredSet {
        StoredSet { tag: Tag::Held, track: self.id(), count: self.held }
    }

    fn resting(&self) -> StoredSet {
        StoredSet { tag: Tag::Resting, track: self.id(), count: self.resting }
    }

    fn failures_key(&self, sequence: u64) -> Key {
        Tag::Failures.track(self.id()).number(sequence)
    }

    /// The first message in `from..end` that `viewer` sees.
    pub fn next(&self, table: &Table, viewer: Viewer, from: u64, end: u64) -> Result<Option<u64>> {
        let mut at = if self.unacked.holes == 0 { from.max(self.unacked.frontier) } else { from };
        let is_plain = at >= self.unacked.frontier && self.held == 0 && self.resting == 0;
        if is_plain && !self.leased.contains(at) {
            return Ok((at < end).then_some(at));
        }
        while at < end {
            let index = at / CHUNK;
            let mut chunk = self.unacked.chunk(table, index)?;
            if chunk == Chunk::EMPTY {
                at = self.unacked.skip_acknowledged(table, (index + 1) * CHUNK)?;
                continue;
            }
            chunk = chunk.without(self.held().chunk(table, index)?);
            if viewer == Viewer::Consumer {
                chunk = chunk.without(self.resting().chunk(table, index)?);
            }
            while at < end && at / CHUNK == index {
                let mut word = chunk.0[(at % CHUNK / 64) as usize] >> (at % 64);
                if word != 0 && viewer != Viewer::Browser {
                    word &= !(self.leased.word(at / 64) >> (at % 64));
                }
                if word != 0 {
                    return Ok(Some(at + u64::from(word.trailing_zeros())).filter(|found| *found < end));
                }
                at = (at / 64 + 1) * 64;
            }
        }
        Ok(None)
    }

    /// Whether `viewer` sees this message, which the lane must have reached.
    pub fn shows(&self, table: &Table, viewer: Viewer, sequence: u64) -> Result<bool> {
        let present = self.unacked.contains(table, sequence)? && !self.held().contains(table, sequence)?;
        Ok(present
            && (viewer == Viewer::Browser || !self.leased.contains(sequence))
            && (viewer != Viewer::Consumer || !self.resting().contains(table, sequence)?))
    }

    pub fn is_held(&self, table: &Table, sequence: u64) -> Result<bool> {
        self.held().contains(table, sequence)
    }

    pub fn failures(&self, table: &Table, sequence: u64) -> Result<u32> {
        Ok(if self.failed == 0 { 0 } else { table.read(&self.failures_key(sequence))?.unwrap_or(0) })
    }

    /// Whether a consumer may have had this message before.
    pub fn was_delivered(&self, sequence: u64) -> bool {
        sequence < self.mark.inherited || self.given_back.contains(sequence)
    }

    pub fn lease(&mut self, sequence: u64) {
        self.leased.insert(sequence);
        self.mark.delivered = self.mark.delivered.max(sequence + 1);
    }

    /// Ends a lease without an acknowledgement. Returns whether there was one.
    pub fn give_back(&mut self, sequence: u64) -> bool {
        let leased = self.leased.remove(sequence);
        if leased {
            self.given_back.insert(sequence);
        }
        leased
    }

    /// Returns whether the message was unacknowledged.
    pub fn acknowledge(&mut self, table: &mut Table, sequence: u64, size: u32) -> Result<bool> {
        if sequence >= self.unacked.frontier {
            self.unacked.holes = self.unacked.holes().insert(table, self.unacked.frontier..sequence)?;
            self.unacked.frontier = sequence + 1;
        } else if self.unacked.holes().remove(table, sequence)? {
            self.unacked.holes -= 1;
        } else {
            return Ok(false);
        }
        self.passed_bytes += u64::from(size);
        self.release(table, sequence, size)?;
        self.rouse(table, sequence)?;
        if self.failures(table, sequence)? > 0 {
            table.delete(&self.failures_key(sequence));
            self.failed -= 1;
        }
        self.leased.remove(sequence);
        self.given_back.remove(sequence);
        Ok(true)
    }

    pub fn hold(&mut self, table: &mut Table, sequence: u64, size: u32) -> Result<()> {
        self.held = self.held().insert(table, sequence..sequence + 1)?;
        self.held_bytes += u64::from(size);
        Ok(())
    }

    /// Ends a transaction's hold. Returns whether there was one.
    pub fn release(&mut self, table: &mut Table, sequence: u64, size: u32) -> Result<bool> {
        let held = self.held > 0 && self.held().remove(table, sequence)?;
        if held {
            self.held -= 1;
            self.held_bytes = self.held_bytes.saturating_sub(size.into());
            if sequence < self.mark.delivered {
                self.given_back.insert(sequence);
            }
        }
        Ok(held)
    }

    pub fn reject(&mut self, table: &mut Table, sequence: u64, failures: u32, rest: bool) -> Result<()> {
        self.failed += u64::from(self.failures(table, sequence)? == 0);
        table.write(&self.failures_key(sequence), &failures.max(1));
        if rest && !self.resting().contains(table, sequence)? {
            self.resting = self.resting().insert(table, sequence..sequence + 1)?;
        }
        self.give_back(sequence);
        Ok(())
    }

    /// Ends a back-off. Returns whether there was one.
    pub fn rouse(&mut self, table: &mut Table, sequence: u64) -> Result<bool> {
        let resting = self.resting > 0 && self.resting().remove(table, sequence)?;
        self.resting -= u64::from(resting);
        Ok(resting)
    }

    /// Acknowledges all that no transaction holds, in a lane that has taken `total_bytes` up to `end`.
    pub fn purge(&mut self, table: &mut Table, end: u64, total_bytes: u64) -> Result<()> {
        let held = self.held().chunks(table, 0).collect::<Result<Vec<_>>>()?;
        let mut failures = Vec::new();
        for (index, chunk) in held.iter().filter(|_| self.failed > 0) {
            for sequence in (index * CHUNK..(index + 1) * CHUNK).filter(|sequence| chunk.contains(*sequence))
            {
                failures.extend(
                    Some((sequence, self.failures(table, sequence)?)).filter(|(_, count)| *count > 0),
                );
            }
        }
        self.clear_all_but_holds(table);
        failures.iter().for_each(|(sequence, count)| table.write(&self.failures_key(*sequence), count));
        held.into_iter().for_each(|(index, chunk)| self.unacked.holes().store(table, index, chunk));
        let (held, held_bytes, mark) = (self.held, self.held_bytes, self.mark);
        *self = Self {
            held,
            held_bytes,
            mark,
            ..Self::new(self.id(), end, total_bytes.saturating_sub(held_bytes))
        };
        (self.unacked.holes, self.failed) = (held, failures.len() as u64);
        Ok(())
    }

    fn clear_all_but_holds(&self, table: &mut Table) {
        self.unacked.holes().clear(table);
        self.resting().clear(table);
        if self.failed > 0 {
            table.clear(Tag::Failures.track(self.id()));
        }
    }

    pub fn clear(&self, table: &mut Table) {
        self.clear_all_but_holds(table);
        self.held().clear(table);
    }
}
