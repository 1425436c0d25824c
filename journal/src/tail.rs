//! The end of the log, in memory: the frame that is being filled, and those waiting for the writer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use stowlog_disk::{Buffer, SlabPool};

use crate::commit::Fate;
use crate::frame::HEADER_BYTES;
use crate::journal::Shared;
use crate::pool::Fresh;
use crate::{Class, Position, Result, Segment};

/// Who is bound to write what is pending.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Driver {
    Nobody,
    Worker,
    /// A caller that is waiting for its own commit.
    Caller,
}

/// The frame that takes new batches. It lies at the start of [`Tail::slab`].
pub(crate) struct Open {
    pub used: usize,
    pub batches: usize,
    pub fate: Arc<Fate>,
    /// Sync before confirming, even where syncs are periodic.
    pub must_sync: bool,
}

pub(crate) struct Frame {
    pub buffer: Buffer,
    pub open: Open,
    /// The segment that this frame begins.
    pub begins: Option<Fresh>,
}

pub(crate) struct Tail {
    /// The segments from the start of replay on. New frames go to the last.
    pub chain: VecDeque<Arc<Segment>>,
    /// Where the open frame starts, or the next will.
    pub position: Position,
    begins: Option<Fresh>,
    slabs: SlabPool,
    pub slab: Buffer,
    pub open: Option<Open>,
    pub closed: VecDeque<Frame>,
    /// The padded length of the frames that are closed but not confirmed.
    pub unconfirmed_bytes: usize,
    /// The padded length of all the frames closed since opening.
    pub total_bytes: u64,
    /// Woken when frames are confirmed.
    pub waiters: Vec<Waker>,
    pub driver: Driver,
    /// The newest frame, and whether it holds a single batch that nothing was ahead of.
    pub newest: Option<(Arc<Fate>, bool)>,
    /// The last write came from a caller that waited for it alone, so the next probably will too.
    pub lone: bool,
    /// The worker is holding the open frame, until it has this many batches.
    pub awaited_batches: Option<usize>,
    pub closing: bool,
    reserves_checked: bool,
    block_bytes: usize,
}

impl Tail {
    pub fn new(
        chain: VecDeque<Arc<Segment>>,
        position: Position,
        slabs: SlabPool,
        block_bytes: usize,
    ) -> Self {
        Self {
            chain,
            position,
            begins: None,
            slabs,
            slab: Buffer::default(),
            open: None,
            closed: VecDeque::new(),
            unconfirmed_bytes: 0,
            total_bytes: 0,
            waiters: Vec::new(),
            driver: Driver::Nobody,
            newest: None,
            lone: false,
            awaited_batches: None,
            closing: false,
            reserves_checked: false,
            block_bytes,
        }
    }

    /// What is left of the segment. Its last block is kept for a seal, which so never needs a new one.
    fn segment_room(&self) -> usize {
        let segment = self.chain.back().expect("the chain is never empty");
        (segment.id().bytes as usize).saturating_sub(self.position.offset as usize + self.block_bytes)
    }

    pub fn has_unwritten(&self) -> bool {
        self.open.is_some() || !self.closed.is_empty()
    }

    /// Ready once the open frame has room for `bytes` more.
    pub fn poll_room(
        &mut self,
        shared: &Shared,
        bytes: usize,
        class: Class,
        waker: &Waker,
    ) -> Poll<Result<()>> {
        let frame_limit = self.slabs.slab_bytes() / 2;
        let room = frame_limit.min(self.slab.len()).min(self.segment_room());
        if self.open.as_ref().is_some_and(|open| open.used + bytes <= room) {
            return self.poll_reserves(shared, class, waker);
        }
        let saturated = self.open.is_some();
        self.close_frame();
        self.reserves_checked = false;
        let window_is_full = self.unconfirmed_bytes + bytes > shared.pool.config.window_bytes;
        if class == Class::Growth && self.unconfirmed_bytes > 0 && window_is_full {
            if !self.waiters.iter().any(|waiter| waiter.will_wake(waker)) {
                self.waiters.push(waker.clone());
            }
            // The frame in the way may hold only a batch that was abandoned, which asked nobody to write it.
            if self.driver == Driver::Nobody {
                self.hand_to_worker();
                shared.notifier.notify();
            }
            return Poll::Pending;
        }
        let needed = (HEADER_BYTES + bytes).next_multiple_of(self.block_bytes);
        // A checkpoint moves out of a large segment once the rush is over, so that it can be freed.
        let length = self.chain.back().map_or(0, |segment| segment.id().bytes);
        let moves_out = bytes == 0 && class == Class::Maintenance && shared.pool.is_too_large_now(length);
        if moves_out || needed > self.segment_room() {
            let fresh = ready!(shared.pool.poll_take(class, needed + 2 * self.block_bytes, waker))?;
            self.position = Position { segment: fresh.segment.id().number, offset: self.block_bytes as u32 };
            self.chain.push_back(fresh.segment.clone());
            self.begins = Some(fresh);
        } else {
            ready!(self.poll_reserves(shared, class, waker))?;
        }
        // Under full load, the scrap at the end of a slab is not worth a write of its own.
        let wanted = if saturated { needed.max(frame_limit / 4) } else { needed };
        self.open_frame(shared, wanted);
        Poll::Ready(Ok(()))
    }

    /// New data must not land in a segment that came out of the reserves. Once a frame is often enough.
    fn poll_reserves(&mut self, shared: &Shared, class: Class, waker: &Waker) -> Poll<Result<()>> {
        if class == Class::Growth && !self.reserves_checked {
            ready!(shared.pool.poll_reserves(waker))?;
            self.reserves_checked = true;
        }
        Poll::Ready(Ok(()))
    }

    pub fn open_frame(&mut self, shared: &Shared, bytes: usize) {
        if self.slab.len() < bytes {
            self.slab =
                if bytes > self.slabs.slab_bytes() { Buffer::zeroed(bytes) } else { self.slabs.take() };
        }
        let fate = Fate::new(shared.this.clone());
        self.open = Some(Open { used: HEADER_BYTES, batches: 0, fate: fate.clone(), must_sync: false });
        self.newest = Some((fate, self.unconfirmed_bytes == 0));
    }

    pub fn close_frame(&mut self) {
        let Some(open) = self.open.take() else { return };
        let buffer = self.slab.split_to(open.used.next_multiple_of(self.block_bytes));
        self.position.offset += buffer.len() as u32;
        self.unconfirmed_bytes += buffer.len();
        self.total_bytes += buffer.len() as u64;
        self.closed.push_back(Frame { buffer, open, begins: self.begins.take() });
    }

    /// How many batches wait in the open frame. A full frame counts as more than anyone waits for.
    pub fn gathered_batches(&self) -> usize {
        if self.closed.is_empty() { self.open.as_ref().map_or(0, |open| open.batches) } else { usize::MAX }
    }

    /// The next frame to write. While others are in flight the open frame goes on gathering, and a
    /// new segment waits, because its header vouches for the whole of the one before.
    pub fn next_frame(&mut self, disk_is_idle: bool) -> Option<Frame> {
        if disk_is_idle && self.closed.is_empty() {
            self.close_frame();
        }
        self.closed.front().filter(|frame| disk_is_idle || frame.begins.is_none())?;
        self.closed.pop_front()
    }

    /// The caller must notify the worker.
    pub fn hand_to_worker(&mut self) {
        self.driver = Driver::Worker;
        self.lone = false;
    }
}
