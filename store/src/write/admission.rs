//! Runs plans in the order that they were submitted: at once where there is room, and else from a queue.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::engine::completion::{Admission, Slot};
use crate::engine::{Core, Flow, Halt, Inner, Sequencer, Status};
use crate::{Completion, Error, Result};

/// The lock is released after this many plans from the queue, so that consumers get a turn.
const PLANS_AT_ONCE: usize = 256;
const CHECKPOINTS_AWAITED: u64 = 4;
const PLANS_HELPED: usize = 16;
/// About what a waiting plan takes in memory, apart from its messages.
const PLAN_BYTES: usize = 512;

type Attempt = Box<dyn FnMut(&Core, &mut Inner, &Waker) -> Poll<()> + Send>;

/// A plan in the queue. It is dropped with no lock held, since it may own leases and handles.
pub(crate) struct Waiting {
    attempt: Attempt,
    bytes: usize,
}

/// How long a plan that finds the disk full waits for maintenance before it is refused.
struct FullDiskWait {
    /// It waits until all that this many releases freed has been reclaimed.
    releases: u64,
    /// A release waits for this checkpoint too. Where the reserve has run low, it is a checkpoint that
    /// starts the next segment, and frees the one that releases have filled (invariant 10).
    checkpoint: Option<u64>,
}

impl FullDiskWait {
    fn new(inner: &Inner) -> Self {
        Self { releases: inner.state.releases, checkpoint: None }
    }

    fn lasts(&mut self, flow: &mut Flow) -> bool {
        let (done, is_release) = (flow.report.checkpoints, std::mem::take(&mut flow.pace.release_is_starved));
        is_release && !flow.pace.stalled && done < *self.checkpoint.get_or_insert(done + CHECKPOINTS_AWAITED)
            || flow.pace.reclaimed.is_none_or(|reclaimed| reclaimed < self.releases)
    }
}

impl Core {
    /// Submits a plan that holds `message_bytes` of new messages.
    pub fn submit<T: Send + 'static>(
        &self,
        message_bytes: Option<usize>,
        mut plan: impl FnMut(&mut Sequencer<'_>) -> Result<T, Halt> + Send + 'static,
    ) -> Completion<T> {
        let mut finished = Vec::new();
        let mut inner = self.lock();
        if inner.flow.status != Status::Open {
            return Completion::refused(Error::Closed);
        }
        // A caller who admits more than it adds soon finds the queue empty again, which is far cheaper.
        let is_next = inner.flow.waiting.is_empty()
            || self.admit_into(&mut inner, &mut finished, PLANS_HELPED, &self.admission_waker)
                == Poll::Ready(false);
        let mut patience = FullDiskWait::new(&inner);
        if is_next
            && let Poll::Ready(admission) =
                self.attempt(&mut inner, &mut plan, &self.admission_waker, &mut patience)
        {
            drop(inner);
            return Completion::admitted(admission);
        }
        let crowded =
            message_bytes.is_some() && inner.flow.waiting_bytes > self.tuning.budget.window_bytes / 2;
        let (slot, completion) = self.promise(crowded);
        let deliver = move |admission, inner: &mut Inner| inner.state.wake.push(slot.fill(admission));
        self.enqueue(&mut inner, message_bytes.unwrap_or(0), plan, deliver);
        completion
    }

    /// A completion, and the slot that its admission is to be put in.
    pub fn promise<T: Send + 'static>(&self, crowded: bool) -> (Arc<Slot<T>>, Completion<T>) {
        let slot = Slot::new(&self.runtime, self.journal.callbacks());
        (slot.clone(), Completion::waiting(slot, crowded))
    }

    /// Queues a plan, whose admission is given to `deliver` under the lock.
    pub fn enqueue<T>(
        &self,
        inner: &mut Inner,
        message_bytes: usize,
        mut plan: impl FnMut(&mut Sequencer<'_>) -> Result<T, Halt> + Send + 'static,
        deliver: impl FnOnce(Admission<T>, &mut Inner) + Send + 'static,
    ) {
        let (mut patience, mut deliver, bytes) =
            (FullDiskWait::new(inner), Some(deliver), PLAN_BYTES + message_bytes);
        let attempt = move |core: &Core, inner: &mut Inner, waker: &Waker| {
            let admission = core.attempt(inner, &mut plan, waker, &mut patience);
            admission.map(|admission| deliver.take().expect("a plan is admitted once")(admission, inner))
        };
        if inner.flow.waiting.is_empty() {
            self.notifiers.admission.notify();
        }
        inner.flow.waiting_bytes += bytes;
        inner.flow.waiting.push_back(Waiting { attempt: Box::new(attempt), bytes });
    }

    /// Runs a plan of the maintenance class ahead of the queue, without waiting for the disk.
    pub fn run_now<T>(&self, mut plan: impl FnMut(&mut Sequencer<'_>) -> Result<T, Halt>) -> Admission<T> {
        self.block_on(|waker| {
            let mut inner = self.lock();
            if inner.flow.status == Status::Closed {
                return Poll::Ready(Err(Error::Closed));
            }
            self.attempt_once(&mut inner, &mut plan, waker)
        })
    }

    pub fn block_on<T>(&self, mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
        self.runtime.block_on(poll_fn(|context| poll(context.waker())), None).expect("there is no time-out")
    }

    /// Runs a few plans from the queue. Ready with whether any are left, or pending if the next must wait.
    pub fn admit(&self, waker: &Waker) -> Poll<bool> {
        let mut finished = Vec::new();
        let mut inner = self.lock();
        self.admit_into(&mut inner, &mut finished, PLANS_AT_ONCE, waker)
    }

    fn admit_into(
        &self,
        inner: &mut Inner,
        finished: &mut Vec<Waiting>,
        most: usize,
        waker: &Waker,
    ) -> Poll<bool> {
        while finished.len() < most
            && let Some(mut waiting) = inner.flow.waiting.pop_front()
        {
            if (waiting.attempt)(self, inner, waker).is_pending() {
                inner.flow.waiting.push_front(waiting);
                return Poll::Pending;
            }
            inner.flow.waiting_bytes -= waiting.bytes;
            finished.push(waiting);
        }
        if inner.flow.waiting.is_empty() {
            inner.flow.waiting.shrink_to(PLANS_AT_ONCE);
        }
        Poll::Ready(!inner.flow.waiting.is_empty())
    }

    fn attempt<T>(
        &self,
        inner: &mut Inner,
        plan: &mut impl FnMut(&mut Sequencer<'_>) -> Result<T, Halt>,
        waker: &Waker,
        patience: &mut FullDiskWait,
    ) -> Poll<Admission<T>> {
        match self.attempt_once(inner, plan, waker) {
            Poll::Ready(Err(Error::DiskFull)) if patience.lasts(&mut inner.flow) => {
                inner.flow.pace.reclaim_wanted = true;
                self.notifiers.checkpointer.notify();
                Poll::Pending
            }
            admission => admission,
        }
    }

    fn attempt_once<T>(
        &self,
        inner: &mut Inner,
        plan: &mut impl FnMut(&mut Sequencer<'_>) -> Result<T, Halt>,
        waker: &Waker,
    ) -> Poll<Admission<T>> {
        self.journal.health()?;
        if self.read_only {
            return Poll::Ready(Err(Error::ReadOnly));
        }
        let mut sequencer = Sequencer::new(self, inner, waker);
        Poll::Ready(match plan(&mut sequencer) {
            Ok(value) => Ok((value, sequencer.finish())),
            Err(Halt::Wait) => return Poll::Pending,
            // The batch is dropped unwritten, but the state has taken part of it.
            Err(Halt::Fail(error)) if sequencer.is_open() => Err(self.stop(error)),
            Err(Halt::Fail(error)) => Err(self.notice(error)),
        })
    }
}
