use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use stowlog_disk::sync::Mutex;
use stowlog_disk::{Event, Notifier, Runtime, Step, Worker};

use crate::Result;

/// Past this many, [`Callbacks::keep_pace`] waits for them to run.
const MAX_QUEUED: usize = 32 * 1024;

type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    /// Set when the worker next takes the jobs.
    taken: Option<Arc<Event>>,
    closing: bool,
    closed: bool,
}

/// Runs completion callbacks in order on a thread of their own, so that one that is slow, panics or
/// writes again never holds up the disk.
pub struct Callbacks {
    runtime: Runtime,
    notifier: Notifier,
    queue: Mutex<Queue>,
    worker: Mutex<Option<Worker>>,
}

impl Callbacks {
    pub(crate) fn start(runtime: &Runtime) -> Result<Arc<Self>> {
        let (notifier, queue, worker) = Default::default();
        let this = Arc::new(Self { runtime: runtime.clone(), notifier, queue, worker });
        let (callbacks, waker, mut running) = (this.clone(), this.notifier.waker(), VecDeque::new());
        let step = move || callbacks.step(&mut running, &waker);
        *this.worker.lock() = Some(runtime.spawn("stowlog-callback", &this.notifier, step)?);
        Ok(this)
    }

    /// Runs `job` to its end after all earlier ones. Once the journal is closed, it runs here and now.
    pub fn push(&self, job: impl Future<Output = ()> + Send + 'static) {
        let job = Box::pin(job);
        let mut queue = self.queue.lock();
        if queue.closed {
            drop(queue);
            self.runtime.block_on(job, None);
        } else {
            queue.jobs.push_back(job);
            if queue.jobs.len() == 1 {
                drop(queue);
                self.notifier.notify();
            }
        }
    }

    /// Blocks while too many callbacks are queued, unless called from one.
    pub fn keep_pace(&self) {
        let mut queue = self.queue.lock();
        if queue.jobs.len() >= MAX_QUEUED && self.worker.lock().as_ref().is_some_and(|w| !w.is_current()) {
            let taken = queue.taken.get_or_insert_default().clone();
            drop(queue);
            self.runtime.wait(&taken);
        }
    }

    fn step(&self, running: &mut VecDeque<Job>, waker: &Waker) -> Step {
        if running.is_empty() {
            let mut queue = self.queue.lock();
            std::mem::swap(running, &mut queue.jobs);
            queue.taken.take().inspect(|taken| taken.set());
            if running.is_empty() {
                queue.closed = queue.closing;
                return if queue.closed { Step::Done } else { Step::Idle };
            }
        }
        while let Some(job) = running.front_mut() {
            match catch_unwind(AssertUnwindSafe(|| job.as_mut().poll(&mut Context::from_waker(waker)))) {
                Ok(poll) if poll.is_pending() => return Step::Idle,
                Ok(_) => {}
                Err(_) => tracing::error!("a completion callback panicked"),
            }
            running.pop_front();
        }
        Step::Again
    }

    /// Runs what is queued, and ends the thread.
    pub(crate) fn close(&self) {
        self.queue.lock().closing = true;
        self.notifier.notify();
        let worker = self.worker.lock().take();
        worker.into_iter().for_each(Worker::join);
    }
}
