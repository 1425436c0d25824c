//! What is on its way: writes that wait for room, writes that wait for the disk, and the checkpoints
//! that have to keep up with them. None of it is durable.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use stowlog_journal::{Commit, SegmentId};

use crate::api::options::Tuning;
use crate::engine::completion::Slot;
use crate::state::State;
use crate::types::id::DestinationId;
use crate::write::admission::Waiting;
use crate::write::transaction::Finishing;
use crate::{Durability, Error};

const MANY_LANES: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Status {
    #[default]
    Open,
    /// Users are refused, while what they asked for is finished.
    Closing,
    Closed,
}

/// What the sleeping checkpointer wants to be woken for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Watch {
    #[default]
    Nothing,
    AnyChange,
    /// A checkpoint falling due, or an expiry earlier than this one.
    Due(Option<u64>),
}

/// How far the checkpoints are behind, and what they have found out about the room on the disk.
#[derive(Default)]
pub(crate) struct Pacing {
    /// Bytes of the journal, counted from where replay started: at its end, at the last freeze, and at
    /// the last checkpoint to be finished.
    pub replayed_bytes: u64,
    pub end_bytes: u64,
    pub frozen_at_bytes: u64,
    pub finished_at_bytes: u64,
    /// The dirty bytes that the running checkpoint has taken.
    pub frozen_bytes: usize,
    /// A checkpoint starts at this many dirty bytes, which the reserves have room for.
    pub dirty_limit: usize,
    /// How many lanes the last checkpoint had to change.
    pub frozen_lanes: usize,
    /// The length of the segment being written.
    pub segment_bytes: u32,
    pub watch: Watch,
    /// A write has found the disk full.
    pub reclaim_wanted: bool,
    /// The last batch that the journal refused was a release.
    pub release_is_starved: bool,
    /// All the space that this many releases made reclaimable has been reclaimed.
    pub reclaimed: Option<u64>,
    /// The last checkpoint found no room.
    pub stalled: bool,
    /// The index's reserve could not be allocated.
    pub index_is_short: bool,
    /// The next checkpoint must write the snapshot afresh.
    pub snapshot_is_damaged: bool,
    /// Callers of `Store::compact`.
    pub compactors: Vec<Arc<Slot<()>>>,
}

impl Pacing {
    /// A journal with large segments is being written quickly for its disk, which checkpoints would slow. And
    /// a checkpoint costs something for each lane, which many lanes must spread over more messages.
    fn checkpoint_bytes(&self, tuning: &Tuning) -> u64 {
        let has_large_segments =
            self.segment_bytes > tuning.segment_bytes && self.segment_bytes == tuning.large_segment_bytes;
        tuning.checkpoint_bytes.saturating_mul(if has_large_segments || self.frozen_lanes >= MANY_LANES {
            4
        } else {
            1
        })
    }

    pub fn checkpoint_is_due(&self, state: &State, tuning: &Tuning) -> bool {
        self.end_bytes.saturating_sub(self.frozen_at_bytes) >= self.checkpoint_bytes(tuning)
            || state.dirty_bytes() >= self.dirty_limit
    }

    /// Holding writers back here bounds both memory and the time to restart.
    pub fn is_too_far_behind(&self, state: &State, tuning: &Tuning) -> bool {
        self.end_bytes.saturating_sub(self.finished_at_bytes) / 2 >= self.checkpoint_bytes(tuning)
            || (self.frozen_bytes + state.dirty_bytes()) / 2 >= self.dirty_limit
    }
}

/// Counters that the checkpointer publishes after each checkpoint.
#[derive(Clone, Copy, Default)]
pub(crate) struct Report {
    pub checkpoints: u64,
    pub compacted_bytes: u64,
    pub live_bytes: u64,
    pub index_bytes: u64,
    /// The snapshot's last segment, and its end.
    pub snapshot: Option<(SegmentId, u32)>,
}

#[derive(Default)]
pub(crate) struct Flow {
    pub status: Status,
    pub durability: Durability,
    pub waiting: VecDeque<Waiting>,
    pub waiting_bytes: usize,
    /// The newest batch. Nothing is answered before it is durable, since the answer may rest on it.
    pub last_commit: Option<Commit>,
    /// The frames that may not be durable yet, each with the first order number given out in it.
    unconfirmed: VecDeque<(u64, Commit)>,
    pub pace: Pacing,
    pub report: Report,
    /// Why the last spill file could not be written.
    pub spill_refusal: Option<Error>,
    pub finishing: BTreeMap<DestinationId, Finishing>,
    /// The messages and bytes that transactions staged since opening will add to destinations that refuse.
    pub staged: BTreeMap<DestinationId, BTreeMap<DestinationId, (u64, u64)>>,
    /// The destinations that have yet to drop their oldest messages.
    pub overfull: BTreeSet<DestinationId>,
    pub last_consumer: u64,
    pub on_stop: Vec<Box<dyn FnOnce(Error) + Send>>,
}

impl Flow {
    pub fn new(durability: Durability, replayed_bytes: u64) -> Self {
        Self {
            durability,
            pace: Pacing { replayed_bytes, end_bytes: replayed_bytes, ..Pacing::default() },
            ..Self::default()
        }
    }

    /// Notes that the messages from `first_order` on are not to be seen before `commit`.
    pub fn hide_until(&mut self, first_order: u64, commit: &Commit) {
        if self.unconfirmed.back().is_none_or(|(_, last)| !last.is_with(commit)) {
            self.visible_below(first_order);
            self.unconfirmed.push_back((first_order, commit.clone()));
        }
    }

    /// The messages whose order number is below this may be delivered.
    pub fn visible_below(&mut self, next_order: u64) -> u64 {
        let early = self.durability == Durability::ConcurrentDispatch;
        while let Some((first_order, commit)) = self.unconfirmed.front() {
            let visible = if early { commit.is_readable() } else { matches!(commit.outcome(), Some(Ok(()))) };
            if !visible {
                return *first_order;
            }
            self.unconfirmed.pop_front();
        }
        next_order
    }

    /// Wakes `waker` when the messages of `commit` become visible, which may be now.
    pub fn wake_when_visible(&self, commit: &Commit, waker: &Waker) -> Poll<()> {
        let early = self.durability == Durability::ConcurrentDispatch;
        if early { commit.poll_readable(waker) } else { commit.poll_done(waker) }.map(drop)
    }

    /// Ready if more has become visible since [`Flow::visible_below`] was last asked.
    pub fn poll_visible(&self, waker: &Waker) -> Poll<()> {
        self.unconfirmed.front().map_or(Poll::Ready(()), |(_, commit)| self.wake_when_visible(commit, waker))
    }
}
