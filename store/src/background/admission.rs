//! The worker that makes room and lets waiting writes in.

use std::task::Poll;
use std::time::Duration;

use stowlog_disk::Step;
use stowlog_journal::Record;

use crate::Result;
use crate::engine::{Core, Inner, Status};
use crate::state::{Liveness, Op, State};

const RETRY_SPILL_AFTER: Duration = Duration::from_millis(200);

pub(crate) fn step(core: &Core) -> Step {
    if core.lock().flow.status == Status::Closed {
        return Step::Done;
    }
    let stopped = core.journal.poll_stopped(&core.admission_waker).is_ready();
    let spilled = if stopped { Ok(false) } else { spill_one_unit(core) };
    let mut inner = core.lock();
    inner.flow.spill_refusal = spilled.clone().err();
    if stopped {
        release_everyone(&mut inner);
        core.notifiers.checkpointer.notify();
    }
    let on_stop = if stopped { std::mem::take(&mut inner.flow.on_stop) } else { Vec::new() };
    drop(inner);
    for callback in on_stop {
        let cause = core.journal.health().expect_err("the journal has stopped").into();
        core.journal.callbacks().push(async move { callback(cause) });
    }
    match (core.admit(&core.admission_waker), spilled) {
        (Poll::Ready(true), _) | (_, Ok(true)) => Step::Again,
        (_, Ok(false)) => Step::Idle,
        (_, Err(_)) => Step::Sleep(RETRY_SPILL_AFTER),
    }
}

/// Wakes all who wait for something that a stopped or closing store will never do.
pub(crate) fn release_everyone(inner: &mut Inner) {
    let Inner { state, flow } = inner;
    for destination in state.destinations.values_mut() {
        state.wake.extend(std::mem::take(&mut destination.sleepers).into_values());
    }
    state.wake.extend(std::mem::take(&mut flow.finishing).into_values().map(|finishing| finishing.resolve()));
}

/// Returns whether a unit has left memory.
fn spill_one_unit(core: &Core) -> Result<bool> {
    let Some((unit, records)) = core.spill.next_to_leave() else { return Ok(false) };
    let live = holds_a_live_message(&core.lock().state, &records);
    match live.map_err(|error| core.notice(error))? {
        true => core.spill.write_out(unit)?,
        false => core.spill.discard(unit),
    }
    Ok(true)
}

fn holds_a_live_message(state: &State, records: &[u8]) -> Result<bool> {
    let mut ids = Record::sequence(records)
        .filter_map(|record| match Op::from_record(record)? {
            Op::Append { id, .. } => Some(id),
            _ => None,
        })
        .peekable();
    while let Some(lane) = ids.peek().map(|id| id.lane) {
        let tracks = state.tracks_of(lane);
        let mut liveness = Liveness::new(&state.table, &tracks);
        while let Some(id) = ids.next_if(|id| id.lane == lane) {
            if liveness.is_live(id.sequence)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
