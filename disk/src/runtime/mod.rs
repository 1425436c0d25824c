//! Time, randomness and background work: real, or simulated from a seed.

mod scheduler;
mod signal;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io};

pub(crate) use self::scheduler::Scheduler;
pub use self::signal::{Event, Notifier, Step};
use crate::sync::thread::{self, JoinHandle};

/// The source of time, random numbers and background threads.
#[derive(Clone)]
pub struct Runtime(Kind);

#[derive(Clone)]
enum Kind {
    System { started: Instant },
    Simulated(Arc<Scheduler>),
}

impl Runtime {
    /// The operating system's clocks, random numbers and threads.
    pub fn system() -> Runtime {
        Runtime(Kind::System { started: Instant::now() })
    }

    pub(crate) fn simulated(scheduler: Arc<Scheduler>) -> Runtime {
        Runtime(Kind::Simulated(scheduler))
    }

    /// The wall clock, in milliseconds since 1970.
    pub fn unix_ms(&self) -> u64 {
        match &self.0 {
            Kind::System { .. } => SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64),
            Kind::Simulated(scheduler) => scheduler.unix_ms(),
        }
    }

    /// The time since this runtime began. It never goes back.
    pub fn elapsed(&self) -> Duration {
        match &self.0 {
            // The model checker's schedules replay only if time stands still.
            Kind::System { .. } if cfg!(shuttle) => Duration::ZERO,
            Kind::System { started } => started.elapsed(),
            Kind::Simulated(scheduler) => scheduler.now(),
        }
    }

    /// A random number. On the system runtime it is unpredictable, and costs a system call.
    pub fn random(&self) -> u64 {
        match &self.0 {
            Kind::System { .. } => getrandom::u64().expect("the system supplies random numbers"),
            Kind::Simulated(scheduler) => scheduler.random(),
        }
    }

    /// Starts a worker that calls `step` until it returns [`Step::Done`]. A notifier serves one worker.
    pub fn spawn(
        &self,
        name: &str,
        notifier: &Notifier,
        mut step: impl FnMut() -> Step + Send + 'static,
    ) -> io::Result<Worker> {
        let notifier = notifier.clone();
        if let Kind::Simulated(scheduler) = &self.0 {
            return Ok(Worker(Running::Simulated(
                scheduler.clone(),
                scheduler.spawn(notifier, Box::new(step)),
            )));
        }
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            loop {
                notifier.clear();
                match step() {
                    Step::Again => {}
                    Step::Sleep(time) => notifier.sleep(Instant::now().checked_add(time)),
                    Step::Idle => notifier.sleep(None),
                    Step::Done => return,
                }
            }
        })?;
        Ok(Worker(Running::Thread(thread)))
    }

    /// Blocks until `future` is ready, or returns `None` after `timeout`. It polls at least once.
    pub fn block_on<F: Future>(&self, future: F, timeout: Option<Duration>) -> Option<F::Output> {
        let mut future = pin!(future);
        let notifier = Notifier::default();
        let waker = notifier.waker();
        let deadline = timeout.and_then(|timeout| self.elapsed().checked_add(timeout));
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            if deadline.is_some_and(|deadline| self.elapsed() >= deadline) {
                return None;
            }
            match &self.0 {
                Kind::System { started } => {
                    notifier.sleep(deadline.and_then(|time| started.checked_add(time)))
                }
                Kind::Simulated(scheduler) => scheduler.block(deadline, || notifier.is_notified())?,
            }
            notifier.clear();
        }
    }

    /// Blocks until `event` is set.
    pub fn wait(&self, event: &Event) {
        match &self.0 {
            Kind::System { .. } => event.block(),
            Kind::Simulated(_) => _ = self.block_on(poll_fn(|context| event.poll(context.waker())), None),
        }
    }

    /// Lets a simulation run other workers here, so hold no lock that they need. Otherwise does nothing.
    #[inline]
    pub fn yield_point(&self) {
        if let Kind::Simulated(scheduler) = &self.0 {
            scheduler.interleave();
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::System { .. } => "Runtime(system)",
            Kind::Simulated(_) => "Runtime(simulated)",
        })
    }
}

/// A background worker. Dropping this leaves it running.
pub struct Worker(Running);

enum Running {
    Thread(JoinHandle<()>),
    Simulated(Arc<Scheduler>, u64),
}

impl Worker {
    /// Waits for the worker to end. Called by the worker itself, it returns at once.
    pub fn join(self) {
        match self.0 {
            _ if self.is_current() => {}
            // The panic hook has already reported a worker that panicked.
            Running::Thread(thread) => _ = thread.join(),
            Running::Simulated(scheduler, id) => scheduler.join(id),
        }
    }

    /// Whether the caller is this worker.
    pub fn is_current(&self) -> bool {
        match &self.0 {
            Running::Thread(thread) => thread.thread().id() == thread::current().id(),
            Running::Simulated(scheduler, id) => scheduler.current() == Some(*id),
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
