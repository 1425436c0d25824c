//! The timers: the worker that does what falls due, in small batches through the sequencer like any
//! other writer. It never blocks on a write, so no chore holds up another.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use stowlog_disk::Step;

use super::expiry::Expiry;
use super::retention::Retention;
use super::transactions::Transactions;
use super::{delays, transactions};
use crate::engine::{Core, Need, Status};
use crate::state::OP_BYTES;
use crate::{Completion, Error, Result};

/// The most messages in one batch.
pub(super) const BATCH_MESSAGES: usize = 1024;
const RETRY_AFTER_MS: u64 = 250;
/// Sleeps are no longer than this, since the wall clock may be set meanwhile.
const LONGEST_SLEEP_MS: u64 = 10_000;

/// What a chore has come to.
pub(crate) enum Next {
    /// Ask again once this has been admitted.
    After(Completion<()>),
    /// Ask again at this time.
    At(u64),
    Never,
}

#[derive(Clone, Copy)]
enum Task {
    Finish,
    Deliver,
    /// The index of the timer.
    Rouse(usize),
    Expire,
    DropOldest,
    Retain,
    RemoveOrphans,
}

pub(crate) struct Timers {
    core: Arc<Core>,
    waker: Waker,
    /// Each with the batch that it waits for, and the time before which it rests after a failure.
    chores: [(Task, Option<Completion<()>>, u64); 8],
    finisher: Transactions,
    expiry: Expiry,
    retention: Retention,
}

impl Timers {
    pub fn new(core: Arc<Core>) -> Self {
        let chores = [
            Task::Finish,
            Task::Deliver,
            Task::Rouse(1),
            Task::Rouse(2),
            Task::Expire,
            Task::DropOldest,
            Task::Retain,
            Task::RemoveOrphans,
        ];
        let (waker, chores) = (core.notifiers.timers.waker(), chores.map(|chore| (chore, None, 0)));
        Self {
            core,
            waker,
            chores,
            finisher: Transactions::default(),
            expiry: Expiry::default(),
            retention: Retention::default(),
        }
    }

    /// Carries out the transactions that a crash interrupted, so that nobody sees part of one. What a full
    /// disk has no room for is left to the worker.
    pub fn finish_transactions(&mut self) -> Result<()> {
        while let Next::After(batch) = self.finisher.next(&self.core)? {
            match batch.admission() {
                Err(Error::DiskFull) => break,
                admission => drop(admission?),
            }
        }
        Ok(())
    }

    pub fn step(&mut self) -> Step {
        if self.core.lock().flow.status != Status::Open {
            return Step::Done;
        }
        if self.core.journal.health().is_err() {
            return Step::Idle;
        }
        let now_ms = self.core.runtime.unix_ms();
        match (0..self.chores.len()).filter_map(|chore| self.turn(chore, now_ms)).min() {
            Some(at_ms) if at_ms <= now_ms => Step::Again,
            Some(at_ms) => Step::Sleep(Duration::from_millis((at_ms - now_ms).min(LONGEST_SLEEP_MS))),
            None => Step::Idle,
        }
    }

    /// Gives a chore its turn, and returns the time of its next.
    fn turn(&mut self, at: usize, now_ms: u64) -> Option<u64> {
        let (core, (chore, batch, rest_until_ms)) = (&*self.core, &mut self.chores[at]);
        let Poll::Ready(last) =
            batch.as_mut().map_or(Poll::Ready(Ok(())), |batch| batch.poll_admitted(&self.waker))
        else {
            return None;
        };
        *batch = None;
        if now_ms < *rest_until_ms && *rest_until_ms <= now_ms + RETRY_AFTER_MS {
            return Some(*rest_until_ms);
        }
        let next = last.and_then(|()| match *chore {
            Task::Finish => self.finisher.next(core),
            Task::Deliver => delays::deliver(core, now_ms),
            Task::Rouse(timer) => delays::rouse(core, timer, now_ms),
            Task::Expire => self.expiry.next(core, now_ms),
            Task::DropOldest => Ok(drop_oldest(core)),
            Task::RemoveOrphans => Ok(delays::remove_orphans(core)),
            Task::Retain => self.retention.next(core, now_ms),
        });
        match next {
            Ok(Next::After(submitted)) => {
                *batch = Some(submitted);
                Some(now_ms)
            }
            Ok(Next::At(at_ms)) => Some(at_ms),
            Ok(Next::Never) => None,
            Err(error) => {
                match (*chore, core.notice(error)) {
                    (Task::Finish, Error::DiskFull) => transactions::answer_now(core),
                    (_, error @ Error::Io(_)) => {
                        tracing::warn!("background work has failed, and will be tried again: {error}")
                    }
                    _ => {}
                }
                *rest_until_ms = now_ms + RETRY_AFTER_MS;
                Some(*rest_until_ms)
            }
        }
    }
}

fn drop_oldest(core: &Core) -> Next {
    let Some(&id) = core.lock().flow.overfull.first() else { return Next::Never };
    Next::After(core.submit(None, move |sequencer| {
        sequencer.open(Need::release(BATCH_MESSAGES / 4 * OP_BYTES))?;
        sequencer.flow.overfull.remove(&id);
        if sequencer.state.destinations.contains_key(&id) {
            sequencer.drop_oldest(id)?;
        }
        Ok(())
    }))
}
