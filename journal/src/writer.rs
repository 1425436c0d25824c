//! Takes frames from the tail to the disk, and confirms them in order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use stowlog_disk::{Buffer, File, Request, Ring, Step};

use crate::commit::Fate;
use crate::frame::{self, HEADER_BYTES, Link, Stamp};
use crate::gather::Gather;
use crate::journal::Shared;
use crate::pool::Fresh;
use crate::tail::{Driver, Frame, Open};
use crate::{Error, Position, Result, Segment, SegmentId, segment};

pub(crate) const WRITES_IN_FLIGHT: usize = 4;
/// A seal follows this much quiet, so that later damage is not taken for a torn tail (invariant 5).
const SEAL_AFTER: Duration = Duration::from_millis(100);
/// How soon the worker picks up a lone caller's batch if the caller does not wait for it after all.
pub(crate) const LONE_GRACE: Duration = Duration::from_millis(2);
/// A synced write into space that was only allocated also commits file system metadata, which doubles
/// the cost of a small one. So frames up to this size have zeros written well ahead of them.
const SMALL_FRAME_BYTES: usize = 96 << 10;

struct InFlight {
    fate: Arc<Fate>,
    offset: u32,
    bytes: usize,
    batches: usize,
    must_sync: bool,
    started: Duration,
    written: bool,
}

/// Where recovery found the log to end.
pub(crate) struct End {
    pub segment: Arc<Segment>,
    pub link: Link,
    pub sealed: bool,
}

pub(crate) struct Writer {
    ring: Ring,
    segment: Arc<Segment>,
    file: File,
    opening: u64,
    link: Link,
    /// Offsets in the segment: where the next frame goes, and how much is durable and ever written.
    next: u32,
    durable: u32,
    touched: u32,
    in_flight: VecDeque<InFlight>,
    gather: Gather,
    sealed: bool,
    last_write: Duration,
    last_sync: Duration,
    zeros: Buffer,
}

impl Writer {
    pub fn new(ring: Ring, end: End, opening: u64, now: Duration) -> Result<Self> {
        let End { segment, link, sealed } = end;
        let (file, at) = (segment.file()?, segment.end());
        Ok(Self {
            ring,
            segment,
            file,
            opening,
            link,
            next: at,
            durable: at,
            touched: at,
            in_flight: VecDeque::new(),
            gather: Gather::default(),
            sealed,
            last_write: now,
            last_sync: now,
            zeros: Buffer::default(),
        })
    }

    /// One step of the background worker.
    pub fn step(&mut self, shared: &Shared) -> Step {
        if let Some(time) = self.hold_frame(shared) {
            return Step::Sleep(time);
        }
        if self.advance(shared) {
            return Step::Again;
        }
        let now = shared.pool.runtime.elapsed();
        let quiet = now.saturating_sub(self.last_write);
        let mut tail = shared.tail.lock();
        if tail.has_unwritten() {
            return Step::Again;
        }
        tail.driver = Driver::Nobody;
        tail.lone &= quiet < LONE_GRACE;
        let closing = tail.closing;
        if self.sealed || shared.pool.health.cause().is_some() {
            return if closing {
                Step::Done
            } else if tail.lone {
                Step::Sleep(LONE_GRACE)
            } else {
                Step::Idle
            };
        }
        let until_sync = shared.pool.config.sync_period.filter(|_| self.durable < self.next);
        let wait = match until_sync {
            Some(period) => self.last_sync.saturating_add(period).saturating_sub(now),
            None => SEAL_AFTER.saturating_sub(quiet),
        };
        if !closing && !wait.is_zero() {
            return Step::Sleep(if tail.lone { wait.min(LONE_GRACE) } else { wait });
        }
        if until_sync.is_some() {
            drop(tail);
            // A failure has stopped the journal, which the next step sees.
            self.sync(shared).ok();
        } else {
            tail.driver = Driver::Worker;
            tail.open_frame(shared, shared.pool.block_bytes);
            tail.open.as_mut().expect("a frame is open").must_sync = true;
        }
        Step::Again
    }

    /// How long the open frame is still to [gather](crate::gather) batches, if it is.
    fn hold_frame(&mut self, shared: &Shared) -> Option<Duration> {
        let now = shared.pool.runtime.elapsed();
        let mut tail = shared.tail.lock();
        let gathered = if self.is_busy() || tail.closing { usize::MAX } else { tail.gathered_batches() };
        let (batches, time) = self.gather.hold(gathered, now).unzip();
        tail.awaited_batches = batches;
        time
    }

    /// Starts what can be started, and waits for one write. Returns false if there was nothing to do.
    pub fn advance(&mut self, shared: &Shared) -> bool {
        // A waker is someone else's code. If it panics, those who wait are told, and not left to hang.
        let advanced = catch_unwind(AssertUnwindSafe(|| self.try_advance(shared)));
        advanced.unwrap_or_else(|_| Err(Error::Stopped("the writer has panicked".into()))).unwrap_or_else(
            |error| {
                shared.pool.health.stop(&error);
                self.fail_all(shared);
                false
            },
        )
    }

    pub fn is_busy(&self) -> bool {
        !self.in_flight.is_empty()
    }

    fn try_advance(&mut self, shared: &Shared) -> Result<bool> {
        shared.pool.health.check()?;
        while self.ring.room() > 0 {
            let idle = self.in_flight.is_empty();
            let mut tail = shared.tail.lock();
            let Some(frame) = tail.next_frame(idle) else { break };
            let alone = idle && tail.closed.is_empty();
            drop(tail);
            let (offset, data) = self.prepare(shared, frame, idle)?;
            let sync = shared.pool.config.sync_period.is_none();
            if alone {
                // With nothing to overlap, a plain system call is quicker than the ring.
                shared.pool.health.guard(|| self.file.write_at(&data, offset.into(), sync))?;
                return self.finish(shared, offset);
            }
            self.ring.push(
                offset.into(),
                Request::Write { file: self.file.clone(), offset: offset.into(), data, sync },
            );
            self.ring.start();
        }
        let Some(done) = self.ring.wait() else { return Ok(false) };
        shared.pool.health.guard(|| done.result.map(drop))?;
        self.finish(shared, done.token as u32)
    }

    fn prepare(&mut self, shared: &Shared, frame: Frame, idle: bool) -> Result<(u32, Bytes)> {
        let Frame { mut buffer, open, begins } = frame;
        let offset = if begins.is_some() { shared.pool.block_bytes as u32 } else { self.next };
        let Open { batches, must_sync, .. } = open;
        let started = shared.pool.runtime.elapsed();
        let (fate, bytes) = (open.fate.clone(), buffer.len());
        self.in_flight.push_back(InFlight {
            fate,
            offset,
            bytes,
            batches,
            must_sync,
            started,
            written: false,
        });
        if let Some(fresh) = begins {
            self.begin_segment(shared, fresh)?;
            shared.pool.note_start(shared.pool.runtime.elapsed() - started);
        }
        let SegmentId { salt, number, .. } = self.segment.id();
        let stamp = Stamp { salt, offset, durable: self.durable, opening: self.opening, previous: self.link };
        self.link = frame::seal(&mut buffer, open.used, stamp);
        self.sealed = open.used == HEADER_BYTES && open.batches == 0 && self.durable == offset;
        self.next = offset + buffer.len() as u32;
        let data = buffer.freeze();
        shared.recent.lock().push(Position { segment: number, offset }, data.clone());
        open.fate.set_readable();
        if idle && !self.sealed && data.len() <= SMALL_FRAME_BYTES && self.next > self.touched {
            self.write_zeros_ahead(shared)?;
        }
        Ok((offset, data))
    }

    fn write_zeros_ahead(&mut self, shared: &Shared) -> Result<()> {
        if self.zeros.is_empty() {
            self.zeros = Buffer::zeroed(shared.pool.config.slab_bytes / 4);
        }
        let bytes = self.zeros.len().min(self.segment.id().bytes.saturating_sub(self.next) as usize);
        self.touched = self.next + bytes as u32;
        match bytes {
            0 => Ok(()),
            _ => {
                shared.pool.health.guard(|| self.file.write_at(&self.zeros[..bytes], self.next.into(), false))
            }
        }
    }

    /// The old segment is durable, then the new header, then the head that names it (invariant 3).
    fn begin_segment(&mut self, shared: &Shared, fresh: Fresh) -> Result<()> {
        let (pool, id) = (&shared.pool, fresh.segment.id());
        if self.durable < self.next {
            self.sync(shared)?;
        }
        if fresh.grown {
            pool.health.guard(|| fresh.file.sync())?;
        }
        let previous = Some((self.segment.id(), self.next));
        let header = segment::header_block(pool.journal_id, id, previous, pool.block_bytes)?;
        pool.health.guard(|| fresh.file.write_at(&header, 0, true))?;
        shared.head.lock().update(&pool.health, |head| head.newest = id)?;
        self.durable = header.len() as u32;
        self.touched = if fresh.written { id.bytes } else { 0 };
        (self.segment, self.file, self.link) = (fresh.segment, fresh.file, Link::default());
        Ok(())
    }

    /// Makes durable the frames that have been written without a gap.
    fn sync(&mut self, shared: &Shared) -> Result<()> {
        shared.pool.health.guard(|| self.file.sync())?;
        self.durable = self.segment.end();
        self.last_sync = shared.pool.runtime.elapsed();
        Ok(())
    }

    /// Notes that the frame at `offset` is written, and confirms the gap-free prefix (invariant 1).
    fn finish(&mut self, shared: &Shared, offset: u32) -> Result<bool> {
        self.in_flight
            .iter_mut()
            .filter(|frame| frame.offset == offset)
            .for_each(|frame| frame.written = true);
        self.last_write = shared.pool.runtime.elapsed();
        while let Some(frame) = self.in_flight.front().filter(|frame| frame.written) {
            let InFlight { offset, bytes, batches, started, .. } = *frame;
            let end = offset + bytes as u32;
            self.segment.set_end(end);
            match shared.pool.config.sync_period {
                None => self.durable = end,
                Some(period)
                    if frame.must_sync || self.last_write >= self.last_sync.saturating_add(period) =>
                {
                    self.sync(shared)?
                }
                Some(_) => {}
            }
            let written = Position { segment: self.segment.id().number, offset: end };
            shared.recent.lock().trim(shared.pool.config.recent_bytes, written);
            let mut tail = shared.tail.lock();
            tail.unconfirmed_bytes -= bytes;
            let (waiters, behind) = (std::mem::take(&mut tail.waiters), tail.gathered_batches());
            drop(tail);
            self.gather.expect(batches, behind, self.last_write, self.last_write - started);
            self.in_flight.pop_front().inspect(|frame| frame.fate.confirm());
            waiters.into_iter().for_each(Waker::wake);
        }
        Ok(true)
    }

    fn fail_all(&mut self, shared: &Shared) {
        while self.ring.wait().is_some() {}
        let mut tail = shared.tail.lock();
        tail.close_frame();
        let (closed, waiters) = (std::mem::take(&mut tail.closed), std::mem::take(&mut tail.waiters));
        drop(tail);
        let cause = shared.pool.health.cause().expect("the journal has stopped");
        let in_flight = self.in_flight.drain(..).map(|frame| frame.fate);
        for fate in in_flight.chain(closed.into_iter().map(|frame| frame.open.fate)) {
            fate.fail(Error::OutcomeUnknown(cause.clone()));
        }
        waiters.into_iter().for_each(Waker::wake);
        shared.stopped.set();
        shared.pool.notifier.notify();
    }
}
