//! Compares the places that a tree has for a lane with the messages that its cursors still want.

use std::ops::Range;

use stowlog_index::Snapshot;

use crate::Result;
use crate::state::bits::CHUNK;
use crate::state::{Liveness, Place, State, Unacked, locations};
use crate::types::id::LaneId;

/// Visits the places of a lane in order, some at a time.
pub(super) fn for_places(
    tree: &Snapshot,
    lane: LaneId,
    mut visit: impl FnMut(&[Place]) -> Result<()>,
) -> Result<()> {
    let mut from = 0;
    loop {
        let places = locations::read(tree, lane, from, CHUNK as usize)?;
        visit(&places)?;
        match places.last().and_then(|last| last.sequence.checked_add(1)) {
            Some(next) if next > from && next != locations::LAST => from = next,
            _ => return Ok(()),
        }
    }
}

/// The live sequences below `end` that have no place in `tree`, in order.
pub(super) fn unplaced(state: &State, tree: &Snapshot, lane: LaneId, end: u64) -> Result<Vec<Range<u64>>> {
    let (table, tracks) = (&state.table, state.tracks_of(lane));
    let frontier = tracks.iter().map(|track| track.frontier).min().unwrap_or(end);
    let (mut liveness, mut runs) = (Liveness::new(table, &tracks), Vec::<Range<u64>>::new());
    let mut add = |run: Range<u64>| match runs.last_mut() {
        Some(last) if last.end == run.start => last.end = run.end,
        _ => runs.extend(Some(run).filter(|run| !run.is_empty())),
    };
    let mut search = |gap: Range<u64>| -> Result<()> {
        let (mut at, below) = (gap.start, gap.end.min(frontier));
        while at < below {
            if at.is_multiple_of(CHUNK) {
                let nearer =
                    |next: u64, track: &Unacked| track.skip_acknowledged(table, at).map(|own| own.min(next));
                at = tracks.iter().try_fold(below, nearer)?;
            }
            if at < below && liveness.is_live(at)? {
                add(at..at + 1);
            }
            at = at.saturating_add(1);
        }
        if gap.start.max(frontier) < gap.end {
            add(gap.start.max(frontier)..gap.end);
        }
        Ok(())
    };
    let mut next = 0;
    for_places(tree, lane, |places| {
        for place in places.iter().filter(|place| place.sequence < end) {
            search(next..place.sequence)?;
            next = next.max(place.sequence + 1);
        }
        Ok(())
    })?;
    search(next..end)?;
    Ok(runs)
}
