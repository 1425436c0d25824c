//! A message as the value of a record: an envelope in postcard, then the headers, then the body.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use stowlog_journal::{Record, Value};

use crate::state::{OP_BYTES, Op, Place, table};
use crate::types::id::{AckStateId, DestinationId, LaneId};
use crate::types::message::{Envelope, Extras};
use crate::{Error, MAX_KEY_BYTES, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, MAX_PRIORITY, Message, Result};

/// What a message in a transaction's hidden queue stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Send { destination: DestinationId },
    Ack { track: AckStateId, sequence: u64, size: u32 },
    Metadata { key: Vec<u8>, value: Option<Vec<u8>> },
}

pub(crate) type Decoded = (Message, Option<Step>);

/// A message that is ready to be written. All that takes time has been done, outside any lock.
pub(crate) struct Outgoing {
    pub message: Message,
    envelope: SmallVec<[u8; 64]>,
    checksum: u32,
}

impl Message {
    /// Checks a message that a user sends, and fixes its times.
    pub(crate) fn stamped(mut self, now_ms: u64) -> Result<Self> {
        Error::check_length("the message", self.size(), MAX_MESSAGE_BYTES)?;
        if self.envelope.priority > MAX_PRIORITY {
            return Err(Error::Invalid("a priority is from 0 to 9"));
        }
        if self.envelope.timestamp_ms == 0 {
            self.envelope.timestamp_ms = now_ms;
        }
        let Some(extras) = &mut self.envelope.extras else { return Ok(self) };
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        Error::check_length("the duplicate key", length(&extras.duplicate_key), MAX_KEY_BYTES)?;
        Error::check_length("the last-value key", length(&extras.last_value_key), MAX_KEY_BYTES)?;
        if let Some(dead) = &extras.dead_letter {
            let longest = dead.origin.len().max(dead.reason.len()).max(length(&dead.subscription));
            Error::check_length("a dead letter's origin or reason", longest, MAX_NAME_BYTES)?;
        }
        let at_ms = extras.deliver_at_ms.max(now_ms + std::mem::take(&mut extras.delay_ms));
        extras.deliver_at_ms = if at_ms > now_ms || extras.repeats > 0 { at_ms } else { 0 };
        self.envelope.persistent |= extras.duplicate_key.is_some();
        Ok(self)
    }

    /// When it is to enter its destination, if not at once.
    pub(crate) fn due_ms(&self) -> Option<u64> {
        self.envelope.extras.as_ref().map(|extras| extras.deliver_at_ms).filter(|at_ms| *at_ms != 0)
    }

    /// The message without the settings that have done their work once it is in its destination, and
    /// that must not act again if it is forwarded.
    pub(crate) fn arrived(self) -> Self {
        if self.envelope.extras.is_none() {
            return self;
        }
        self.with_extras(|extras| {
            let Extras { last_value_key, dead_letter, .. } = std::mem::take(extras);
            *extras = Extras { last_value_key, dead_letter, ..Extras::default() };
        })
    }
}

impl Outgoing {
    pub fn new(message: Message, step: Option<&Step>) -> Self {
        let envelope = table::encode(&(&message.envelope, message.headers.len(), step));
        let checksum = Value::checksum(&[&envelope, &message.headers, &message.body]);
        Self { message, envelope, checksum }
    }

    pub fn envelope_bytes(&self) -> usize {
        self.envelope.len()
    }

    /// The room to ask for.
    pub fn record_bytes(&self) -> usize {
        OP_BYTES + self.envelope.len() + self.message.size()
    }

    pub fn with_value<T>(&self, write: impl FnOnce(Value<'_>) -> T) -> T {
        write(Value::with_checksum(
            &[&self.envelope, &self.message.headers, &self.message.body],
            self.checksum,
        ))
    }
}

/// The record in `bytes`, if it is intact and is the message that the index places there.
pub(crate) fn verify<'a>(lane: LaneId, place: &Place, bytes: &'a [u8]) -> Result<Record<'a>, &'static str> {
    let record =
        Record::parse(bytes).filter(|record| record.as_bytes().len() == bytes.len() && record.is_intact());
    let record = record.ok_or("the record does not match its checksum")?;
    match Op::from_record(record) {
        Some(Op::Append { id, .. }) if id == place.id(lane) => Ok(record),
        _ => Err("another record is in its place"),
    }
}

/// The message is a copy, so that holding on to it pins none of the store's buffers.
pub(crate) fn decode(lane: LaneId, place: &Place, bytes: &[u8]) -> Result<Decoded, &'static str> {
    const MALFORMED: &str = "the message cannot be decoded";
    let value = verify(lane, place, bytes)?.value();
    let ((envelope, header_bytes, step), rest): ((Envelope, usize, _), _) =
        postcard::take_from_bytes(value).map_err(|_| MALFORMED)?;
    let (headers, body) =
        rest.split_at_checked(header_bytes).filter(|_| envelope.priority <= MAX_PRIORITY).ok_or(MALFORMED)?;
    Ok((Message { envelope, headers: headers.to_vec(), body: Bytes::copy_from_slice(body) }, step))
}
