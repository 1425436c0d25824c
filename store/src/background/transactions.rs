//! Carries out the steps of decided transactions, a batch of each in turn. Each batch also removes its
//! steps from the hidden queue, so after a crash the work goes on where it had got to.

use super::timers::{BATCH_MESSAGES, Next};
use crate::engine::{Core, Halt, Inner, Need, Reading, Sent, Sequencer, Status};
use crate::format::message::{Outgoing, Step};
use crate::state::{OP_BYTES, Op, Phase, Place, Viewer};
use crate::types::id::{AckStateId, DestinationId};
use crate::write::transaction::{lane_of, need_for_metadata};
use crate::{Error, MAX_REPORTED_SENDS, Result};

#[derive(Default)]
pub(super) struct Transactions {
    last: Option<DestinationId>,
}

/// The next steps of one transaction.
struct Batch {
    staging: DestinationId,
    committed: bool,
    /// These are the last.
    is_final: bool,
    track: AckStateId,
    /// A step that is damaged has been reported, and is `None`.
    steps: Vec<(Place, Option<(Step, Outgoing)>)>,
}

impl Transactions {
    pub fn next(&mut self, core: &Core) -> Result<Next> {
        let mut reading = Reading::default();
        let Some(mut batch) = core.with(|inner| self.choose(core, inner, &mut reading))? else {
            return Ok(Next::Never);
        };
        for ((_, step), read) in batch.steps.iter_mut().zip(reading.messages(core)?) {
            *step = read.ok().and_then(|(message, step)| Some((step?, Outgoing::new(message, None))));
        }
        let (staging, is_final) = (batch.staging, batch.is_final);
        let (slot, completion) = core.promise(false);
        let mut inner = core.lock();
        if inner.flow.status != Status::Open {
            return Err(Error::Closed);
        }
        core.enqueue(
            &mut inner,
            0,
            move |sequencer| batch.plan(sequencer),
            move |admission, inner| {
                if let (Ok((sent, commit)), Some(finishing)) =
                    (&admission, inner.flow.finishing.get_mut(&staging))
                {
                    finishing.sent.extend(sent.iter().take(MAX_REPORTED_SENDS - finishing.sent.len()));
                    finishing.commit = commit.clone();
                    if is_final {
                        inner.state.wake.extend(
                            inner.flow.finishing.remove(&staging).map(|finishing| finishing.resolve()),
                        );
                    }
                }
                inner.state.wake.push(slot.fill(admission.map(|(_, commit)| ((), commit))));
            },
        );
        Ok(Next::After(completion))
    }

    fn choose(&mut self, core: &Core, inner: &mut Inner, reading: &mut Reading) -> Result<Option<Batch>> {
        let state = &inner.state;
        let decided = || {
            state
                .stagings
                .iter()
                .copied()
                .filter(|id| matches!(state.phase(*id), Some(Phase::Committed | Phase::RolledBack)))
        };
        let Some(staging) = decided().find(|id| Some(*id) > self.last).or_else(|| decided().next()) else {
            return Ok(None);
        };
        self.last = Some(staging);
        let committed = state.phase(staging) == Some(&Phase::Committed);
        let [others, sends] =
            [false, true].map(|sends| AckStateId::new(staging.own_cursor(), lane_of(staging, sends)));
        let depth = |id: AckStateId| state.track(id).map_or(0, |(lane, track)| track.depth(lane.end));
        // The acknowledgements go first, since they need no room and may make some.
        let (track, left) = match (depth(others), if committed { depth(sends) } else { 0 }) {
            (0, left) if committed => (sends, left),
            (first, then) => (others, first + then),
        };
        let (mut steps, mut from) = (Vec::new(), 0);
        while reading.len() < BATCH_MESSAGES && reading.bytes() < core.tuning.transaction_bytes / 2 {
            let state = &mut inner.state;
            let next = state
                .track(track)
                .map(|(lane, found)| found.next(&state.table, Viewer::Browser, from, lane.end));
            let Some(sequence) = next.transpose()?.flatten() else { break };
            let place = state
                .place(track.lane, sequence)?
                .ok_or_else(|| Error::bad_index("it has no location for a staged step"))?;
            reading.add_under_lock(core, inner, track.lane, place);
            steps.push((place, None));
            from = sequence + 1;
        }
        Ok(Some(Batch { staging, committed, is_final: steps.len() as u64 == left, track, steps }))
    }
}

impl Batch {
    fn plan(&self, sequencer: &mut Sequencer<'_>) -> Result<Vec<Sent>, Halt> {
        let steps = || self.steps.iter().filter_map(|(_, step)| step.as_ref());
        let (mut need, mut sent, mut targets) =
            (Need::release((self.steps.len() + 1) * OP_BYTES), Vec::new(), Vec::new());
        for (step, outgoing) in steps() {
            need += match step {
                Step::Send { destination } => {
                    sequencer.need_to_send(*destination, outgoing).unwrap_or(Need::NOTHING)
                }
                Step::Ack { track, .. } => Need::op_in(track.lane),
                Step::Metadata { key, value } => need_for_metadata(key, value.as_deref()),
            };
        }
        sequencer.open(need)?;
        // What has been deleted since the step was staged is left out.
        for (step, outgoing) in steps() {
            match *step {
                Step::Send { destination } if sequencer.state.destinations.contains_key(&destination) => {
                    sent.push(sequencer.send(destination, outgoing)?);
                    targets.push(destination);
                }
                Step::Ack { track, sequence, size } if sequencer.state.is_held(track, sequence)? => {
                    sequencer.emit(&if self.committed {
                        Op::Ack { track, sequence, size }
                    } else {
                        Op::Release { track, sequence, size }
                    })?;
                }
                Step::Metadata { ref key, ref value } if self.committed => {
                    sequencer.set_metadata(key, value.as_deref())?
                }
                Step::Send { .. } | Step::Ack { .. } | Step::Metadata { .. } => {}
            }
        }
        if self.is_final {
            sequencer.flow.staged.remove(&self.staging);
            sequencer.emit(&Op::Destroy { id: self.staging })?;
        } else {
            for (place, _) in &self.steps {
                sequencer.emit(&Op::Ack { track: self.track, sequence: place.sequence, size: place.size })?;
            }
        }
        targets.dedup();
        targets.into_iter().try_for_each(|target| sequencer.drop_oldest(target))?;
        Ok(sent)
    }
}

/// Tells those who wait that their transactions are decided, though there is no room to finish them yet.
pub(super) fn answer_now(core: &Core) {
    let Inner { state, flow } = &mut *core.lock();
    state.wake.extend(std::mem::take(&mut flow.finishing).into_values().map(|finishing| finishing.resolve()));
}
