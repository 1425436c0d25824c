//! Bytes that have been read and not yet understood.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::AsyncReadExt;

use super::budget::Reservation;
use super::websocket::Unframer;
use super::{ALLOWANCE_BYTES, Budget, Socket, Transport, WORKING_BYTES, borrow_buffer, return_buffer};

/// What came of trying to read.
#[derive(PartialEq)]
pub(crate) enum Filled {
    More,
    /// The socket will wake the task when it has more.
    Nothing,
    /// The buffer must grow first, and the budget does not allow it yet.
    NoMemory,
    End,
    /// The client has closed its WebSocket.
    CloseFrame,
}

pub(crate) struct Input {
    bytes: Vec<u8>,
    /// The length of the unfinished frame, if it is known.
    expected_bytes: Option<usize>,
    pub max_frame_bytes: usize,
    unframer: Option<Box<Unframer>>,
    pub reservation: Reservation,
    /// The memory of a large frame that has just been consumed, and whose body lives on until it is written.
    pub consumed: Option<Reservation>,
}

impl Input {
    pub fn new(budget: Arc<Budget>, transport: Transport) -> Self {
        let (unframer, reservation) =
            ((transport == Transport::WebSocket).then(Box::default), Reservation::new(budget));
        Self {
            bytes: Vec::new(),
            expected_bytes: None,
            max_frame_bytes: ALLOWANCE_BYTES,
            unframer,
            reservation,
            consumed: None,
        }
    }

    /// The answer that a WebSocket ping is owed.
    pub fn take_pong(&mut self) -> Option<Vec<u8>> {
        self.unframer.as_mut()?.pong.take()
    }

    pub fn fill(&mut self, socket: &mut dyn Socket, context: &mut Context) -> io::Result<Filled> {
        if self.unframer.as_ref().is_some_and(|unframer| unframer.is_closed) {
            return Ok(Filled::CloseFrame);
        }
        if !self.make_room() {
            return Ok(Filled::NoMemory);
        }
        let read = pin!(socket.read_buf(&mut self.bytes)).poll(context)?;
        Ok(match read {
            Poll::Pending => Filled::Nothing,
            Poll::Ready(0) => Filled::End,
            Poll::Ready(count) => {
                self.reservation.moved_bytes += count;
                if let Some(unframer) = &mut self.unframer {
                    let start = self.bytes.len() - count;
                    unframer.unframe(&mut self.bytes, start)?;
                }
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
            _ => (2 * length).min(self.max_frame_bytes).max(ALLOWANCE_BYTES).max(length + 1),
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
            self.consumed = Some(self.reservation.split_off());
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
