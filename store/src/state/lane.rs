use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stowlog_disk::prefetch;

use super::locations::Place;
use crate::types::id::LaneId;

/// Deaths this close together are swept as one range.
const SWEEP_GAP: u64 = 256;
const PREFETCH_PLACES: usize = 8;

/// An ordered run of messages, numbered without gaps.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lane {
    pub id: LaneId,
    /// The next sequence.
    pub end: u64,
    /// The sizes of all the messages that it has ever taken.
    pub total_bytes: u64,
    /// The last places, which the index lacks: those that a checkpoint is writing, then newer ones.
    #[serde(skip)]
    pub frozen: Option<Arc<Vec<Place>>>,
    #[serde(skip)]
    pub fresh: Vec<Place>,
}

impl Lane {
    pub fn new(id: LaneId, first: u64) -> Self {
        Self { id, end: first, total_bytes: 0, frozen: None, fresh: Vec::new() }
    }

    pub fn push(&mut self, place: Place) {
        self.fresh.push(place);
        prefetch(self.fresh.spare_capacity_mut().get(PREFETCH_PLACES..=PREFETCH_PLACES).unwrap_or_default());
    }

    fn frozen(&self) -> &[Place] {
        self.frozen.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The places from here on have not been given to any checkpoint.
    pub fn fresh_start(&self) -> u64 {
        self.end - self.fresh.len() as u64
    }

    /// The places below this are only in the index.
    pub fn indexed_end(&self) -> u64 {
        self.fresh_start() - self.frozen().len() as u64
    }

    /// The places that the index lacks, from `sequence` on.
    pub fn unindexed(&self, sequence: u64) -> impl Iterator<Item = &Place> {
        let skip = |start: u64| usize::try_from(sequence.saturating_sub(start)).unwrap_or(usize::MAX);
        let frozen = self.frozen().get(skip(self.indexed_end())..).unwrap_or_default();
        frozen.iter().chain(self.fresh.get(skip(self.fresh_start())..).unwrap_or_default())
    }
}

/// The sequences of a lane among which messages may have died since their places were indexed.
#[derive(Clone, Default)]
pub(crate) struct Sweep(Vec<Range<u64>>);

impl Sweep {
    pub fn add(&mut self, range: Range<u64>) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if range.start <= last.end + SWEEP_GAP && last.start <= range.end + SWEEP_GAP => {
                *last = last.start.min(range.start)..last.end.max(range.end);
            }
            _ => self.0.push(range),
        }
    }

    /// The ranges in order, and apart.
    pub fn into_ranges(mut self) -> Vec<Range<u64>> {
        self.0.sort_unstable_by_key(|range| range.start);
        let mut merged = Self::default();
        self.0.into_iter().for_each(|range| merged.add(range));
        merged.0
    }
}
