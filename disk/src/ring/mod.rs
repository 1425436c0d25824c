//! Requests that run while the caller does something else.

mod inline;
mod pool;

use std::collections::VecDeque;
use std::{fmt, io};

use bytes::Bytes;

pub(crate) use self::{inline::InlineDriver, pool::ThreadPool};
use crate::backend::Driver;
use crate::file::Direction;
use crate::{Buffer, Disk, File};

/// One operation for a [`Ring`]. It owns its memory, which so stays alive and unchanged until it completes.
#[derive(Debug)]
pub enum Request {
    /// As [`File::read_at`].
    Read {
        /// The file to read.
        file: File,
        /// Where to start.
        offset: u64,
        /// Filled, and returned in [`Done`].
        buffer: Buffer,
    },
    /// As [`File::write_at`].
    Write {
        /// The file to write.
        file: File,
        /// Where to start.
        offset: u64,
        /// Block-aligned bytes, from [`Buffer::freeze`].
        data: Bytes,
        /// Whether this write is durable when it completes.
        sync: bool,
    },
}

impl Request {
    pub(crate) fn file(&self) -> &File {
        let (Self::Read { file, .. } | Self::Write { file, .. }) = self;
        file
    }

    /// The direction, offset and length.
    pub(crate) fn transfer(&self) -> (Direction, u64, usize) {
        match self {
            Self::Read { offset, buffer, .. } => (Direction::Read, *offset, buffer.len()),
            Self::Write { offset, data, .. } => (Direction::Write, *offset, data.len()),
        }
    }

    /// Carries the request out on the calling thread.
    pub(crate) fn run(self, token: u64) -> Done {
        let result = match self {
            Self::Read { file, offset, mut buffer } => {
                file.read_at(&mut buffer, offset).map(|()| Some(buffer))
            }
            Self::Write { file, offset, data, sync } => file.write_at(&data, offset, sync).map(|()| None),
        };
        Done { token, result }
    }

    /// The completion of a request that a driver carried out itself.
    pub(crate) fn finish(self, token: u64, result: io::Result<()>) -> Done {
        let result = match (result, self) {
            (Ok(()), Self::Read { buffer, .. }) => Ok(Some(buffer)),
            (Ok(()), _) => Ok(None),
            (Err(error), request) => Err(request.explain(error)),
        };
        Done { token, result }
    }

    pub(crate) fn explain(&self, error: io::Error) -> io::Error {
        let (direction, offset, _) = self.transfer();
        direction.explain(self.file(), offset, error)
    }
}

/// The completion of one [`Request`].
#[derive(Debug)]
pub struct Done {
    /// The token that the request was pushed with.
    pub token: u64,
    /// The outcome, which holds the buffer if it was a read.
    pub result: io::Result<Option<Buffer>>,
}

/// A bounded set of requests in flight, which complete in any order.
///
/// A ring may move between threads, but a thread should not exit while requests that it started are in
/// flight. Short and interrupted transfers are continued inside. Dropping it waits for what is in flight.
pub struct Ring {
    driver: Box<dyn Driver>,
    /// Requests that were settled without reaching the driver.
    settled: VecDeque<Done>,
    depth: usize,
    in_flight: usize,
    /// Keeps the directory locked for as long as this ring can write to it.
    disk: Disk,
}

impl Ring {
    /// The greatest depth. [`Disk::ring`] lowers a larger one to this.
    pub const MAX_DEPTH: usize = 4096;

    pub(crate) fn new(driver: Box<dyn Driver>, depth: usize, disk: Disk) -> Self {
        Self { driver, settled: VecDeque::new(), depth, in_flight: 0, disk }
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
            result => self.settled.push_back(request.finish(token, result)),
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
        let done = match self.settled.pop_front() {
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
        write!(f, "Ring({} of {} in flight on {:?})", self.in_flight, self.depth, self.disk)
    }
}
