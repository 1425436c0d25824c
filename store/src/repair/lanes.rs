//! Compares the locations that a tree has for a lane with the messages that its cursors still want.

use std::ops::Range;

use stowlog_index::Snapshot;

use crate::Result;
use crate::format::locations;
use crate::format::run::Run;
use crate::state::State;
use crate::types::id::LaneId;

/// Visits the runs of a lane in order.
pub(super) fn for_runs(
    tree: &Snapshot,
    lane: LaneId,
    mut visit: impl FnMut(&Run) -> Result<()>,
) -> Result<()> {
    locations::read(tree, lane, 0).try_for_each(|runs| runs?.iter().try_for_each(&mut visit))
}

/// The parts of `within` that have no location in `tree`, in order.
pub(super) fn gaps(tree: &Snapshot, lane: LaneId, mut within: Range<u64>) -> Result<Vec<Range<u64>>> {
    let (mut gaps, mut entries) = (Vec::new(), locations::read(tree, lane, within.start));
    while !within.is_empty()
        && let Some(runs) = entries.next()
    {
        for run in runs? {
            gaps.extend(Some(within.start..run.sequence.min(within.end)).filter(|gap| !gap.is_empty()));
            within.start = within.start.max(run.end());
        }
    }
    gaps.extend(Some(within).filter(|gap| !gap.is_empty()));
    Ok(gaps)
}

/// The live sequences below `end` that have no location in `tree`, in order.
pub(super) fn unlocated(state: &State, tree: &Snapshot, lane: LaneId, end: u64) -> Result<Vec<Range<u64>>> {
    let (mut liveness, mut missing) = (state.liveness(lane), Vec::new());
    for mut gap in gaps(tree, lane, 0..end)? {
        while let Some(live) = liveness.next(gap.clone())? {
            gap.start = live.end;
            missing.push(live);
        }
    }
    Ok(missing)
}
