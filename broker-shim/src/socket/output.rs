//! Bytes on their way to a socket. Small things are gathered into one write, and large bodies are not copied.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use super::budget::Reservation;
use super::{Budget, Socket, Transport, borrow_buffer, return_buffer, websocket};

/// Deliveries stop when this much is waiting.
const BATCH_BYTES: usize = 96 << 10;
/// A body this large is written from where it is.
const LARGE_BODY_BYTES: usize = 16 << 10;
/// A client that leaves this much of small frames unread is not listened to until it catches up.
const FULL_BYTES: usize = 192 << 10;
/// A body below this size may be a slice of one of the store's much larger buffers.
const SHARED_BODY_BYTES: usize = 1 << 20;
const SLICES_PER_WRITE: usize = 16;

pub(crate) struct Output {
    transport: Transport,
    /// Large bodies, and whatever came before each. They go ahead of `tail`.
    pieces: VecDeque<Bytes>,
    piece_bytes: usize,
    /// How much of the first piece has been written. That memory is freed only with the rest of it.
    spent_bytes: usize,
    tail: Vec<u8>,
    written: u64,
    /// TLS buffers what it is given, so this can trail `written`.
    flushed: u64,
    is_held_back: bool,
    pub reservation: Reservation,
}

impl Output {
    pub fn new(budget: Arc<Budget>, transport: Transport) -> Self {
        let (pieces, piece_bytes, spent_bytes, tail, written, flushed, is_held_back) = Default::default();
        let reservation = Reservation::new(budget);
        Self {
            transport,
            pieces,
            piece_bytes,
            spent_bytes,
            tail,
            written,
            flushed,
            is_held_back,
            reservation,
        }
    }

    /// Appends bytes that need no framing.
    pub fn push_raw(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    /// Appends one frame, which `write` writes.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.begin(write, &[]);
    }

    /// Appends one frame: what `write` writes, then the body, and then `end`.
    pub fn push_with_body(&mut self, write: impl FnOnce(&mut Vec<u8>), body: &Bytes, end: &[u8]) {
        self.begin(write, &[body, end]);
        if body.len() < LARGE_BODY_BYTES {
            self.tail.extend_from_slice(body);
        } else {
            self.piece_bytes += self.tail.len() + body.len();
            self.pieces.extend([Bytes::copy_from_slice(&self.tail), body.clone()]);
            self.tail.clear();
            self.count_memory();
        }
        self.tail.extend_from_slice(end);
    }

    fn begin(&mut self, write: impl FnOnce(&mut Vec<u8>), rest: &[&[u8]]) {
        borrow_buffer(&mut self.tail);
        let start = self.tail.len();
        write(&mut self.tail);
        if self.transport == Transport::WebSocket {
            websocket::insert_header(&mut self.tail, start, rest);
        }
    }

    /// How many bytes have ever been queued.
    pub fn queued(&self) -> u64 {
        self.written + self.waiting_bytes() as u64
    }

    /// How many of them the operating system has taken.
    pub fn flushed(&self) -> u64 {
        self.flushed
    }

    pub fn is_empty(&self) -> bool {
        self.queued() == self.flushed
    }

    pub fn is_full(&self) -> bool {
        self.tail.len() >= FULL_BYTES
    }

    /// How much may be added in deliveries.
    pub fn room_bytes(&mut self) -> usize {
        let is_exceeded = self.reservation.budget.is_exceeded();
        self.is_held_back = is_exceeded && self.is_empty();
        if is_exceeded { 0 } else { BATCH_BYTES.saturating_sub(self.waiting_bytes()) }
    }

    /// Whether it last had no room only because of what other connections hold.
    pub fn is_held_back(&self) -> bool {
        self.is_held_back
    }

    fn waiting_bytes(&self) -> usize {
        self.piece_bytes + self.tail.len()
    }

    /// Writes until it is empty or the socket is full, and says whether anything went.
    pub fn write(&mut self, socket: &mut dyn Socket, context: &mut Context) -> io::Result<bool> {
        let before = (self.written, self.flushed);
        while self.waiting_bytes() > 0 {
            let all = self.pieces.iter().map(|piece| &piece[..]).chain([&self.tail[..]]);
            let slices: SmallVec<[_; SLICES_PER_WRITE]> =
                all.take(SLICES_PER_WRITE).map(IoSlice::new).collect();
            let polled = match &slices[..] {
                [only] => Pin::new(&mut *socket).poll_write(context, only)?,
                several => Pin::new(&mut *socket).poll_write_vectored(context, several)?,
            };
            drop(slices);
            match polled {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => self.advance(count),
                Poll::Pending => break,
            }
        }
        if self.flushed < self.written && Pin::new(socket).poll_flush(context)?.is_ready() {
            self.flushed = self.written;
        }
        Ok(before != (self.written, self.flushed))
    }

    fn advance(&mut self, mut count: usize) {
        self.written += count as u64;
        self.reservation.moved_bytes += count;
        while let Some(piece) = self.pieces.front_mut() {
            let taken = count.min(piece.len());
            piece.advance(taken);
            (count, self.piece_bytes) = (count - taken, self.piece_bytes - taken);
            if !piece.is_empty() {
                self.spent_bytes += taken;
                return;
            }
            self.pieces.pop_front();
            self.spent_bytes = 0;
        }
        self.tail.drain(..count);
    }

    /// Frees the memory that an idle connection does not need.
    pub fn shrink(&mut self) {
        for piece in
            self.pieces.iter_mut().filter(|piece| piece.len() < SHARED_BODY_BYTES && !piece.is_unique())
        {
            *piece = Bytes::copy_from_slice(piece);
        }
        return_buffer(&mut self.tail);
        self.count_memory();
    }

    fn count_memory(&mut self) {
        self.reservation.set(self.spent_bytes + self.piece_bytes + self.tail.capacity());
    }
}
