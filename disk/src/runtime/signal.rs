//! The two ways in which threads wake each other.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::primitives::atomic::AtomicU8;
use crate::sync::thread::{self, Thread};
use crate::sync::{Mutex, Once};

const AWAKE: u8 = 0;
const NOTIFIED: u8 = 1;
const ASLEEP: u8 = 2;

/// What a worker wants after one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// To step again at once.
    Again,
    /// To step again after this long, or when its notifier fires.
    Sleep(Duration),
    /// To step again when its notifier fires.
    Idle,
    /// To end.
    Done,
}

/// Wakes one worker. A notification during a step makes it step again.
#[derive(Clone, Debug, Default)]
pub struct Notifier(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    state: AtomicU8,
    sleeper: Mutex<Option<Thread>>,
}

impl Wake for Inner {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    #[inline]
    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(NOTIFIED, AcqRel) == ASLEEP {
            // Cloned, so that the woken thread never finds the lock held.
            let sleeper = self.sleeper.lock().clone();
            sleeper.inspect(Thread::unpark);
        }
    }
}

impl Notifier {
    /// Wakes the worker. This is one atomic operation if it is awake or was already notified.
    #[inline]
    pub fn notify(&self) {
        self.0.wake_by_ref();
    }

    /// A waker that fires this notifier.
    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    pub(crate) fn is_notified(&self) -> bool {
        self.0.state.load(Acquire) == NOTIFIED
    }

    /// Forgets earlier notifications. Whatever was done before them is visible afterwards.
    pub(crate) fn clear(&self) {
        self.0.state.swap(AWAKE, AcqRel);
    }

    /// Parks until the deadline, or until the notifier has fired since it was last cleared.
    pub(crate) fn sleep(&self, deadline: Option<Instant>) {
        *self.0.sleeper.lock() = Some(thread::current());
        let _ = self.0.state.compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire);
        // A timer would hide a lost wake-up from the model checker.
        let deadline = deadline.filter(|_| !cfg!(shuttle));
        while !self.is_notified() {
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                None => thread::park(),
                Some(left) if left.is_zero() => return,
                Some(left) => thread::park_timeout(left),
            }
        }
    }
}

/// Something that happens once, and that any number of threads and tasks can wait for.
#[derive(Debug)]
pub struct Event {
    /// Blocked threads share this one futex, so one system call wakes them all.
    happened: Once,
    wakers: Mutex<Vec<Waker>>,
}

impl Default for Event {
    fn default() -> Self {
        Self { happened: Once::new(), wakers: Mutex::default() }
    }
}

impl Event {
    /// Wakes all who wait, now or later.
    pub fn set(&self) {
        self.happened.call_once(|| ());
        let wakers = mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether it has happened.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.happened.is_completed()
    }

    /// Ready if it has happened. Otherwise `waker` is woken when it does.
    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        if self.is_set() {
            return Poll::Ready(());
        }
        let mut wakers = self.wakers.lock();
        if self.is_set() {
            return Poll::Ready(());
        }
        if !wakers.last().is_some_and(|last| last.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Poll::Pending
    }

    pub(crate) fn block(&self) {
        self.happened.wait();
    }
}
