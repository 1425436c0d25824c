//! Makes each cursor again from the messages that were found, so that every count is exact whatever was lost.

use std::ops::Range;

use super::gather::Gathered;
use super::lanes::for_places;
use crate::Result;
use crate::format::keys::Tag;
use crate::state::bits::StoredSet;
use crate::state::{AckState, Liveness, Place, Table};
use crate::types::id::LaneId;

/// What is left of one lane.
pub(super) struct Recounted {
    pub messages: u64,
    pub bytes: u64,
    /// Each new track, and how many of its messages may have been acknowledged before.
    pub tracks: Vec<(AckState, u64)>,
}

pub(super) struct Recount<'a> {
    pub gathered: &'a Gathered,
    pub old_table: &'a Table,
    /// Takes the sets and the counts of failures of the new tracks.
    pub new_table: &'a mut Table,
    pub doubtful_below: u64,
}

impl Recount<'_> {
    pub fn lane<'t>(
        &mut self,
        lane: LaneId,
        end: u64,
        old: impl Iterator<Item = &'t AckState>,
    ) -> Result<Recounted> {
        let (mut messages, mut bytes) = (0, 0);
        for_places(&self.gathered.places(), lane, |places| {
            messages += places.len() as u64;
            bytes += places.iter().map(|place| u64::from(place.size)).sum::<u64>();
            Ok(())
        })?;
        let tracks = old.map(|old| self.track(old, end, bytes)).collect::<Result<_>>()?;
        Ok(Recounted { messages, bytes, tracks })
    }

    fn track(&mut self, old: &AckState, end: u64, lane_bytes: u64) -> Result<(AckState, u64)> {
        let (id, unacked) = (old.id(), [old.unacked]);
        let (mut new, mut liveness) =
            (AckState::new(id, end, lane_bytes), Liveness::new(self.old_table, &unacked));
        let (mut run, mut doubtful) = (0..0, 0);
        new.mark.written = old.mark.written.min(end);
        for_places(&self.gathered.places(), id.lane, |places| {
            for &Place { sequence, order, size, .. } in places {
                if !liveness.is_live(sequence)? {
                    continue;
                }
                if sequence != run.end {
                    self.add_holes(&mut new, std::mem::replace(&mut run, sequence..sequence))?;
                }
                run.end += 1;
                new.passed_bytes -= u64::from(size);
                if order < self.doubtful_below {
                    (new.mark.written, doubtful) = (new.mark.written.max(run.end), doubtful + 1);
                }
                if self.gathered.holds.contains(&(id.lane, id.cursor, sequence)) {
                    new.hold(self.new_table, sequence, size)?;
                }
                match old.failures(self.old_table, sequence)? {
                    0 => {}
                    failures => new.reject(self.new_table, sequence, failures, false)?,
                }
            }
            Ok(())
        })?;
        if run.end == end {
            new.unacked.frontier = run.start;
        } else {
            self.add_holes(&mut new, run)?;
        }
        Ok((new, doubtful))
    }

    fn add_holes(&mut self, track: &mut AckState, run: Range<u64>) -> Result<()> {
        let holes = StoredSet { tag: Tag::Holes, track: track.id(), count: track.unacked.holes };
        track.unacked.holes = holes.insert(self.new_table, run)?;
        Ok(())
    }
}
