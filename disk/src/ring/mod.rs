//! Requests that run while the caller does something else.

mod pool;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

pub(crate) use self::pool::ThreadPool;
use crate::backend::{Driver, Volume};
use crate::{Done, Request};

/// A bounded set of requests in flight, which complete in any order.
///
/// A ring may move between threads, but a thread should not exit while requests that it started are in
/// operation. Short and interrupted transfers are continued inside. Dropping it waits for what is in flight.
pub struct Ring {
    driver: Box<dyn Driver>,
    /// Requests that were finished without reaching the driver.
    finished: VecDeque<Done>,
    depth: usize,
    in_flight: usize,
    /// Keeps the directory locked for as long as this ring can write to it.
    _volume: Arc<dyn Volume>,
}

impl Ring {
    /// The greatest depth. [`Disk::ring`](crate::Disk::ring) lowers a larger one to this.
    pub const MAX_DEPTH: usize = 4096;

    pub(crate) fn new(driver: Box<dyn Driver>, depth: usize, volume: Arc<dyn Volume>) -> Self {
        Self { driver, finished: VecDeque::new(), depth, in_flight: 0, _volume: volume }
    }

    /// How many more requests may be pushed.
    pub fn room(&self) -> usize {
        self.depth - self.in_flight
    }

    /// How many requests have been pushed and not yet returned as [`Done`].
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Adds a request, which starts no later than the next `start`, `wait` or `poll`.
    ///
    /// # Panics
    /// If there is no [`room`](Self::room).
    pub fn push(&mut self, token: u64, request: Request) {
        assert!(self.room() > 0, "the ring is full");
        let (direction, offset, bytes) = request.transfer();
        match request.file().check(direction, offset, bytes) {
            Ok(()) if bytes > 0 => self.driver.push(token, request),
            result => self.finished.push_back(request.finish(token, result)),
        }
        self.in_flight += 1;
    }

    /// Starts the pushed requests, without waiting for them. A failure to start arrives as a [`Done`].
    pub fn start(&mut self) {
        self.driver.start();
    }

    /// Waits for the next completion. `None` means that nothing is in flight.
    pub fn wait(&mut self) -> Option<Done> {
        self.reap(true)
    }

    /// The next completion, if one is ready.
    pub fn poll(&mut self) -> Option<Done> {
        self.reap(false)
    }

    fn reap(&mut self, block: bool) -> Option<Done> {
        if self.in_flight == 0 {
            return None;
        }
        let done = match self.finished.pop_front() {
            Some(done) => {
                self.start();
                done
            }
            None => self.driver.reap(block)?,
        };
        self.in_flight -= 1;
        Some(done)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        while self.wait().is_some() {}
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ring({} of {} in flight)", self.in_flight, self.depth)
    }
}
