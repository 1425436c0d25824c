//! Messages that are ready to be written. All that takes time has been done, outside any lock.
//!
//! A message is the payload of one entry of a run. What it shares with the run is not repeated in it.
//!
//! ```text
//! | header_bytes: u16 | headers | body |
//! | 0xffff | header_bytes and extras, in postcard | headers | body |
//! ```

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use stowlog_journal::{ENTRY_HEADER_BYTES, Entries};

use super::encoding::encode;
use super::op::{OP_BYTES, Span};
use super::run::{Run, Sizes, StoredDeadLetter};
use crate::types::id::{AckStateId, DestinationId, LaneId};
use crate::types::message::{Envelope, Extras};
use crate::{DeadLetter, Message};

/// In the place of the headers' length, it says that the longer form follows.
pub(super) const HAS_EXTRAS: u16 = u16::MAX;
/// What a message in the shorter form takes beyond its size.
pub(crate) const PLAIN_OVERHEAD: u32 = (ENTRY_HEADER_BYTES + size_of::<u16>()) as u32;

/// What a message in a transaction's hidden queue stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Send { destination: DestinationId },
    Ack { at: AckStateId, sequence: u64, size: u32 },
    Metadata { key: Vec<u8>, value: Option<Vec<u8>> },
}

/// One of the settings that few messages have.
#[derive(Serialize, Deserialize)]
pub(super) enum Extra<'a> {
    DeliverAt(u64),
    Repeat { period_ms: u64, repeats: u32 },
    DuplicateKey(&'a str),
    LastValueKey(&'a str),
    Dead(#[serde(with = "StoredDeadLetter")] DeadLetter),
}

impl<'a> Extra<'a> {
    fn all_of(extras: &'a Extras) -> impl Iterator<Item = Self> {
        let Extras {
            delay_ms: _,
            deliver_at_ms,
            period_ms,
            repeats,
            duplicate_key,
            last_value_key,
            dead_letter,
        } = extras;
        let all = [
            (*deliver_at_ms != 0).then_some(Self::DeliverAt(*deliver_at_ms)),
            ((*period_ms, *repeats) != (0, 0))
                .then_some(Self::Repeat { period_ms: *period_ms, repeats: *repeats }),
            duplicate_key.as_deref().map(Self::DuplicateKey),
            last_value_key.as_deref().map(Self::LastValueKey),
            dead_letter.clone().map(Self::Dead),
        ];
        all.into_iter().flatten()
    }

    pub fn set(self, extras: &mut Extras) {
        match self {
            Self::DeliverAt(at_ms) => extras.deliver_at_ms = at_ms,
            Self::Repeat { period_ms, repeats } => (extras.period_ms, extras.repeats) = (period_ms, repeats),
            Self::DuplicateKey(key) => extras.duplicate_key = Some(key.into()),
            Self::LastValueKey(key) => extras.last_value_key = Some(key.into()),
            Self::Dead(dead) => extras.dead_letter = Some(dead),
        }
    }
}

/// The prefix of a message in the shorter form, if that can hold it.
#[inline]
pub(crate) fn plain_prefix(envelope: &Envelope, headers: &[u8]) -> Option<[u8; 2]> {
    let header_bytes = u16::try_from(headers.len()).ok().filter(|bytes| *bytes != HAS_EXTRAS)?;
    envelope.extras.is_none().then_some(header_bytes.to_le_bytes())
}

pub(crate) enum Content {
    /// One message, in the pieces of its payload.
    Message { prefix: SmallVec<[u8; 16]>, headers: Vec<u8>, body: Bytes },
    /// The encoded entries of messages in the shorter form.
    Entries(Bytes),
    /// Messages that are in the journal already, as part of this run of this lane. They are moved, not copied.
    Stored { lane: LaneId, sequence: u64, stored_order: u64 },
}

/// Messages that will be one run. Only a run of one has extras in its envelope.
pub(crate) struct Outgoing {
    pub envelope: Envelope,
    pub sizes: Sizes,
    pub content: Content,
}

impl Outgoing {
    #[inline]
    pub fn new(Message { envelope, headers, body }: Message) -> Self {
        let prefix = match plain_prefix(&envelope, &headers) {
            Some(prefix) => SmallVec::from_slice(&prefix),
            None => long_prefix(&envelope, &headers),
        };
        let sizes = Sizes::one((headers.len() + body.len()) as u32);
        Self { envelope, sizes, content: Content::Message { prefix, headers, body } }
    }

    pub fn step(step: &Step) -> Self {
        Self::new(Message::new(encode(step).into_vec()))
    }

    /// The messages of `run`, to be moved out of `lane` as `envelope` says.
    pub fn stored(lane: LaneId, run: &Run, envelope: Envelope) -> Self {
        let content = Content::Stored { lane, sequence: run.sequence, stored_order: run.stored_order };
        Self { envelope, sizes: run.sizes.clone(), content }
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.content, Content::Stored { .. })
    }

    /// The messages as a span that starts at `first`.
    pub fn span(&self, first: u64) -> Span {
        Span { first, count: self.sizes.count(), bytes: self.sizes.total() }
    }

    #[inline]
    pub fn overhead(&self) -> u32 {
        match &self.content {
            Content::Message { prefix, .. } => (ENTRY_HEADER_BYTES + prefix.len()) as u32,
            Content::Entries(_) | Content::Stored { .. } => PLAIN_OVERHEAD,
        }
    }

    /// The room in the journal to ask for.
    #[inline]
    pub fn record_bytes(&self) -> usize {
        OP_BYTES + self.entries().map_or(0, |entries| entries.bytes())
    }

    /// What there is to write, which is nothing for a move.
    #[inline]
    pub fn entries(&self) -> Option<Entries<'_>> {
        match &self.content {
            Content::Message { prefix, headers, body } => Some(Entries::One([prefix, headers, body])),
            Content::Entries(bytes) => Some(Entries::Encoded { bytes, count: self.sizes.count() as usize }),
            Content::Stored { .. } => None,
        }
    }
}

#[cold]
fn long_prefix(envelope: &Envelope, headers: &[u8]) -> SmallVec<[u8; 16]> {
    let extras: Vec<_> = envelope.extras.as_deref().into_iter().flat_map(Extra::all_of).collect();
    SmallVec::from_slice(&encode(&(HAS_EXTRAS.to_le_bytes(), headers.len(), extras)))
}
