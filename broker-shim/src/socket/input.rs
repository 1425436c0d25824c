//! Bytes that have been read and not yet understood.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::AsyncReadExt;

use super::budget::Reservation;
use super::{ALLOWANCE_BYTES, Budget, Socket, WORKING_BYTES, borrow_buffer, return_buffer};

/// What came of trying to read.
#[derive(PartialEq)]
pub(crate) enum Filled {
    More,
    /// The socket will wake the task when it has more.
    Nothing,
    /// The buffer must grow first, and the budget does not allow it yet.
    NoMemory,
    End,
}

pub(crate) struct Input {
    bytes: Vec<u8>,
    /// The length of the unfinished frame, if it is known.
    expected_bytes: Option<usize>,
    max_frame_bytes: usize,
    pub reservation: Reservation,
}

impl Input {
    pub fn new(budget: Arc<Budget>, max_frame_bytes: usize) -> Self {
        Self {
            bytes: Vec::new(),
            expected_bytes: None,
            max_frame_bytes,
            reservation: Reservation::new(budget),
        }
    }

    pub fn fill(&mut self, socket: &mut dyn Socket, context: &mut Context) -> io::Result<Filled> {
        if !self.make_room() {
            return Ok(Filled::NoMemory);
        }
        Ok(match pin!(socket.read_buf(&mut self.bytes)).poll(context)? {
            Poll::Pending => Filled::Nothing,
            Poll::Ready(0) => Filled::End,
            Poll::Ready(count) => {
                self.reservation.moved_bytes += count;
                Filled::More
            }
        })
    }

    /// A frame that states its length gets all its memory at once, so that several large ones cannot
    /// each hold a part and wait for the rest.
    fn make_room(&mut self) -> bool {
        let (length, capacity) = (self.bytes.len(), self.bytes.capacity());
        let wanted = match self.expected_bytes {
            Some(expected) if expected > WORKING_BYTES => expected,
            _ if length < WORKING_BYTES && !self.reservation.budget.is_exceeded() => {
                borrow_buffer(&mut self.bytes);
                return true;
            }
            _ if length < capacity => capacity,
            _ => (2 * length).min(self.max_frame_bytes).max(ALLOWANCE_BYTES),
        };
        let has_room = wanted <= capacity.max(ALLOWANCE_BYTES) || self.reservation.try_grow(wanted);
        if has_room {
            self.bytes.reserve_exact(wanted - length);
        }
        has_room
    }

    /// Lets `parse` take bytes off the front. It returns the length of the unfinished frame if it
    /// knows it, and is given a function that makes an owned body of part of the buffer.
    pub fn consume<E>(
        &mut self,
        parse: impl FnOnce(&mut &[u8], &dyn Fn(&[u8]) -> Bytes) -> Result<Option<usize>, E>,
    ) -> Result<(), E> {
        if self.bytes.len() > WORKING_BYTES && self.expected_bytes == Some(self.bytes.len()) {
            // The buffer holds one large frame and nothing else, so the body can have it.
            let whole = Bytes::from(std::mem::take(&mut self.bytes));
            self.expected_bytes = parse(&mut &whole[..], &|body| whole.slice_ref(body))?;
        } else {
            let mut rest = &self.bytes[..];
            self.expected_bytes = parse(&mut rest, &Bytes::copy_from_slice)?;
            self.bytes.drain(..self.bytes.len() - rest.len());
        }
        Ok(())
    }

    /// Frees the memory that an idle connection does not need.
    pub fn shrink(&mut self) {
        let is_reserved =
            self.expected_bytes.is_some_and(|bytes| bytes > WORKING_BYTES && bytes <= self.bytes.capacity());
        if !is_reserved {
            return_buffer(&mut self.bytes);
        }
        self.reservation.set(self.bytes.capacity());
    }

    pub fn discard(&mut self) {
        (self.bytes, self.expected_bytes) = (Vec::new(), None);
        self.reservation.set(0);
    }
}
