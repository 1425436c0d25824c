//! Checks and decodes the messages of a run that has been read.

use bytes::Bytes;
use stowlog_journal::{ENTRY_HEADER_BYTES, entry_is_intact};

use super::format1;
use super::outgoing::{Extra, HAS_EXTRAS, Step};
use super::run::{Note, Run};
use crate::types::id::LaneId;
use crate::types::message::{Envelope, Extras};
use crate::{MAX_PRIORITY, Message, MessageId};

pub(crate) const BAD_CHECKSUM: &str = "it does not match its checksum";

/// One message of a run, in the buffer that the run was read into.
#[derive(Clone, Copy)]
pub(crate) struct StoredMessage<'a> {
    lane: LaneId,
    run: &'a Run,
    index: u64,
    bytes: &'a [u8],
}

/// The messages of `run`, which takes exactly `bytes`.
#[inline]
pub(crate) fn messages<'a>(
    lane: LaneId,
    run: &'a Run,
    bytes: &'a [u8],
) -> impl ExactSizeIterator<Item = StoredMessage<'a>> {
    (0..run.count() as u32).map(move |index| StoredMessage::new(lane, run, bytes, index.into()))
}

impl<'a> StoredMessage<'a> {
    #[inline]
    pub fn new(lane: LaneId, run: &'a Run, bytes: &'a [u8], index: u64) -> Self {
        let bytes = &bytes[run.stored_bytes(index) as usize..run.stored_bytes(index + 1) as usize];
        Self { lane, run, index, bytes }
    }

    #[inline]
    pub fn id(&self) -> MessageId {
        self.run.id(self.lane).plus(self.index)
    }

    #[inline]
    pub fn size(&self) -> u32 {
        (self.bytes.len() - self.run.shared.overhead as usize) as u32
    }

    /// Whether it matches its checksum, and is the message that the index places here.
    #[inline]
    pub fn is_intact(&self) -> bool {
        let order = self.run.stored_order + self.index;
        match self.run.shared.is_format_1 {
            false => entry_is_intact(order, self.bytes),
            true => format1::is_intact(order, self.bytes),
        }
    }

    /// The encoded headers and the body. They come last in either format.
    #[inline]
    pub fn content(&self) -> (&'a [u8], &'a [u8]) {
        let (prefix, content) = self.bytes.split_at(self.run.shared.overhead as usize);
        let header_bytes = match prefix.get(ENTRY_HEADER_BYTES..) {
            Some(&[low, high]) => u16::from_le_bytes([low, high]).into(),
            _ => self.long_form().map_or(0, |(_, header_bytes, _)| header_bytes),
        };
        content.split_at(header_bytes.min(content.len()))
    }

    /// The envelope, the length of the headers and the step, of a message with more than the short prefix.
    #[cold]
    fn long_form(&self) -> Option<(Envelope, usize, Option<Step>)> {
        if self.run.shared.is_format_1 {
            return format1::envelope(self.bytes);
        }
        let prefix = self.bytes.get(ENTRY_HEADER_BYTES..)?.strip_prefix(&HAS_EXTRAS.to_le_bytes())?;
        let (header_bytes, list): (_, Vec<Extra<'_>>) = postcard::from_bytes(prefix).ok()?;
        let mut extras = (!list.is_empty()).then(Box::<Extras>::default);
        extras
            .iter_mut()
            .zip([list])
            .for_each(|(extras, list)| list.into_iter().for_each(|one| one.set(extras)));
        Some((Envelope { extras, ..envelope(self.lane, self.run) }, header_bytes, None))
    }

    /// The message with all its settings, and the step of a transaction that it stands for. It must be intact.
    /// The message is a copy, so that holding on to it pins none of the store's buffers.
    #[inline]
    pub fn decode(&self) -> (Message, Option<Step>) {
        self.decode_with(Bytes::copy_from_slice)
    }

    /// As [`StoredMessage::decode`], with the body that `keep` makes.
    #[inline]
    pub fn decode_with(&self, keep: impl FnOnce(&[u8]) -> Bytes) -> (Message, Option<Step>) {
        let is_long = self.run.shared.overhead as usize != ENTRY_HEADER_BYTES + size_of::<u16>();
        let long_form = is_long.then(|| self.long_form()).flatten();
        let (mut envelope, _, mut step) =
            long_form.unwrap_or_else(|| (envelope(self.lane, self.run), 0, None));
        let (headers, body) = self.content();
        match self.run.shared.note.as_deref() {
            None => {}
            Some(&Note::Waiting { destination, .. }) => step = Some(Step::Send { destination }),
            Some(Note::Steps) => step = postcard::from_bytes(body).ok(),
            // A dead letter neither expires nor replaces another.
            Some(Note::Dead(dead)) => {
                let extras = Extras { dead_letter: Some(dead.clone()), ..Extras::default() };
                (envelope.expires_ms, envelope.extras) = (0, Some(Box::new(extras)));
            }
        }
        (Message { envelope, headers: headers.to_vec(), body: keep(body) }, step)
    }
}

/// The settings that the messages of a run of `lane` share.
#[inline]
pub(crate) fn envelope(lane: LaneId, run: &Run) -> Envelope {
    let (priority, expires_ms) = match run.shared.note.as_deref() {
        Some(&Note::Waiting { priority, expires_ms, .. }) => (priority, expires_ms),
        _ => (lane.priority(), run.shared.expires_ms),
    };
    let (persistent, timestamp_ms) = (run.shared.persistent, run.shared.timestamp_ms);
    Envelope { priority: priority.min(MAX_PRIORITY), persistent, timestamp_ms, expires_ms, extras: None }
}
