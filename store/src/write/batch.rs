//! Encodes a batch of messages as runs, outside any lock, in buffers that are used again.

use bytes::Bytes;
use stowlog_disk::{Buffer, SlabPool};
use stowlog_journal::{ENTRY_HEADER_BYTES, MAX_RUN_ENTRIES, encode_entry};

use crate::format::outgoing::{Content, Outgoing, plain_prefix};
use crate::format::run::Sizes;
use crate::types::message::Envelope;

pub(crate) struct BatchEncoder<'a> {
    buffers: &'a SlabPool,
    /// The run that is being filled: its entries so far, their sizes, and what they share.
    buffer: Buffer,
    used: usize,
    sizes: Sizes,
    envelope: Envelope,
}

impl<'a> BatchEncoder<'a> {
    pub fn new(buffers: &'a SlabPool) -> Self {
        Self { buffers, buffer: Buffer::default(), used: 0, sizes: Sizes::NONE, envelope: Envelope::PLAIN }
    }

    /// Whether a message can be part of a longer run. Any other is a run of its own.
    #[inline]
    pub fn takes(&self, envelope: &Envelope, headers: &[u8], body: &[u8]) -> bool {
        plain_prefix(envelope, headers).is_some() && entry_bytes(headers, body) <= self.buffers.slab_bytes()
    }

    /// Adds a message that it [takes](Self::takes). Returns the run before, if the message starts a new one.
    #[inline]
    pub fn push(&mut self, envelope: &Envelope, headers: &[u8], body: &[u8]) -> Option<Outgoing> {
        let bytes = entry_bytes(headers, body);
        let has_room = self.used + bytes <= self.buffer.len() && self.sizes.count() < MAX_RUN_ENTRIES as u64;
        let finished = if has_room && self.envelope == *envelope { None } else { self.start_run(envelope) };
        let prefix = plain_prefix(envelope, headers).unwrap_or_default();
        encode_entry(&mut self.buffer[self.used..][..bytes], [&prefix, headers, body]);
        self.used += bytes;
        self.sizes.push((headers.len() + body.len()) as u32);
        finished
    }

    fn start_run(&mut self, envelope: &Envelope) -> Option<Outgoing> {
        let finished = self.finish_run();
        if self.buffer.is_empty() {
            self.buffer = self.buffers.take();
        }
        self.envelope = envelope.clone();
        finished
    }

    /// The run that is being filled, if it has a message.
    pub fn finish_run(&mut self) -> Option<Outgoing> {
        let (used, sizes) = (std::mem::take(&mut self.used), std::mem::replace(&mut self.sizes, Sizes::NONE));
        // A short run is copied, so that it does not hold a whole buffer while it waits to be written.
        let entries = match used {
            0 => return None,
            _ if used < self.buffer.len() / 4 => Bytes::copy_from_slice(&self.buffer[..used]),
            _ => std::mem::take(&mut self.buffer).freeze().slice(..used),
        };
        Some(Outgoing { envelope: self.envelope.clone(), sizes, content: Content::Entries(entries) })
    }
}

#[inline]
fn entry_bytes(headers: &[u8], body: &[u8]) -> usize {
    ENTRY_HEADER_BYTES + size_of::<u16>() + headers.len() + body.len()
}
