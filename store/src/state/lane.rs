use std::ops::Range;
use std::sync::Arc;

use crate::format::run::{Run, first_ending_after};
use crate::types::id::LaneId;

/// Acknowledgements this close together are swept as one range.
const SWEEP_GAP: u64 = 256;

/// A destination's messages of one priority, numbered without gaps.
#[derive(Clone)]
pub(crate) struct Lane {
    pub id: LaneId,
    /// The next sequence.
    pub end: u64,
    /// The sizes of all the messages that it has ever taken.
    pub total_bytes: u64,
    /// The last runs, which the index lacks: those that a checkpoint is writing, then newer ones.
    pub(super) frozen: Option<Arc<Vec<Run>>>,
    pub(super) fresh: Vec<Run>,
}

impl Lane {
    pub fn new(id: LaneId, end: u64, total_bytes: u64) -> Self {
        Self { id, end, total_bytes, frozen: None, fresh: Vec::new() }
    }

    fn frozen(&self) -> &[Run] {
        self.frozen.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The last run, unless a checkpoint has been given it.
    #[inline]
    pub fn last_run(&self) -> Option<&Run> {
        self.fresh.last()
    }

    /// The messages from here on have not been given to any checkpoint.
    #[inline]
    pub(super) fn fresh_start(&self) -> u64 {
        self.fresh.first().map_or(self.end, |run| run.sequence)
    }

    /// The messages below this are only in the index.
    #[inline]
    pub fn indexed_end(&self) -> u64 {
        self.frozen().first().map_or_else(|| self.fresh_start(), |run| run.sequence)
    }

    /// The runs that the index lacks and that end after `sequence`.
    #[inline]
    pub fn unindexed(&self, sequence: u64) -> impl Iterator<Item = &Run> {
        [self.frozen(), &self.fresh]
            .into_iter()
            .flat_map(move |runs| &runs[first_ending_after(runs, sequence)..])
    }

    /// The runs that the index lacks, among which `sequence` is.
    #[inline]
    pub(super) fn unindexed_around(&self, sequence: u64) -> &[Run] {
        if sequence >= self.fresh_start() { &self.fresh } else { self.frozen() }
    }
}

/// The sequences of a lane among which messages may have been acknowledged since they were indexed.
#[derive(Clone, Default)]
pub(super) struct Sweep(Vec<Range<u64>>);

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
