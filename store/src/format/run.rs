//! A run: consecutive messages of one lane that lie end to end in one record. It holds all that is known
//! of them without reading them, and any part of a run is a run too.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stowlog_journal::Location;

use crate::types::id::{DestinationId, LaneId};
use crate::{DeadLetter, MessageId};

/// No real counter comes near this, and sums stay in range below it.
const MAX_NUMBER: u64 = u64::MAX / 2;

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeadLetter")]
pub(super) struct StoredDeadLetter {
    origin: String,
    from_topic: bool,
    subscription: Option<String>,
    failures: u32,
    reason: String,
}

/// What sets the messages of a run apart from ordinary ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Note {
    /// They wait in a hidden queue, for their time or for a commit, to enter `destination` with these settings.
    Waiting { destination: DestinationId, priority: u8, expires_ms: u64 },
    /// Each body is an encoded step of a transaction.
    Steps,
    /// They have been moved to a dead-letter queue.
    Dead(#[serde(with = "StoredDeadLetter")] DeadLetter),
}

impl Note {
    /// The bytes of the text in it.
    pub fn text_bytes(&self) -> usize {
        let Self::Dead(dead) = self else { return 0 };
        dead.origin.len() + dead.reason.len() + dead.subscription.as_ref().map_or(0, String::len)
    }
}

/// What the messages of a run have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shared {
    pub timestamp_ms: u64,
    /// Zero for never.
    pub expires_ms: u64,
    /// What each message takes on the disk beyond its size.
    pub overhead: u32,
    pub persistent: bool,
    pub note: Option<Arc<Note>>,
    /// The run is one whole record of format 1, which alone knows the timestamp and the persistence.
    #[serde(skip)]
    pub is_format_1: bool,
}

/// The [size](crate::Message::size) of each message of a run.
#[derive(Clone, Debug)]
pub(crate) enum Sizes {
    Equal {
        size: u32,
        count: u32,
    },
    /// The running totals.
    Varied(Vec<u32>),
}

impl Sizes {
    pub const NONE: Self = Self::Equal { size: 0, count: 0 };

    #[inline]
    pub fn one(size: u32) -> Self {
        Self::Equal { size, count: 1 }
    }

    #[inline]
    pub fn count(&self) -> u64 {
        match self {
            Self::Equal { count, .. } => (*count).into(),
            Self::Varied(totals) => totals.len() as u64,
        }
    }

    /// The sum of the first `count`.
    #[inline]
    pub fn before(&self, count: u64) -> u64 {
        match self {
            Self::Equal { size, .. } => u64::from(*size) * count,
            Self::Varied(totals) => count.checked_sub(1).map_or(0, |last| totals[last as usize].into()),
        }
    }

    #[inline]
    pub fn total(&self) -> u64 {
        self.before(self.count())
    }

    #[inline]
    pub fn get(&self, index: u64) -> u32 {
        (self.before(index + 1) - self.before(index)) as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..self.count()).map(|index| self.get(index))
    }

    #[inline]
    pub fn push(&mut self, next: u32) {
        match self {
            Self::Equal { size, count } if *count == 0 || *size == next => {
                (*size, *count) = (next, *count + 1)
            }
            Self::Equal { size, count } => {
                let totals = (1..=*count).map(|count| size.saturating_mul(count));
                *self =
                    Self::Varied(totals.chain([size.saturating_mul(*count).saturating_add(next)]).collect());
            }
            Self::Varied(totals) => {
                totals.push(totals.last().map_or(next, |total| total.saturating_add(next)))
            }
        }
    }

    #[inline]
    fn part(&self, start: u64, end: u64) -> Self {
        match self {
            Self::Varied(totals) if end - start > 1 => {
                let skipped = self.before(start) as u32;
                Self::Varied(
                    totals[start as usize..end as usize].iter().map(|total| total - skipped).collect(),
                )
            }
            _ => Self::Equal { size: self.get(start), count: (end - start) as u32 },
        }
    }
}

impl PartialEq for Sizes {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    /// Those of the first message. Each later one has the next of both.
    pub sequence: u64,
    pub order: u64,
    /// The order number that the first message was written under, which its checksum is tied to. It is not
    /// `order` once the message has been moved.
    pub stored_order: u64,
    /// Where the first message starts: the number of a segment or a spill unit, and the offset in it.
    pub segment: u64,
    pub offset: u32,
    pub shared: Shared,
    pub sizes: Sizes,
}

impl Run {
    #[inline]
    pub fn count(&self) -> u64 {
        self.sizes.count()
    }

    /// The sequence after the last.
    #[inline]
    pub fn end(&self) -> u64 {
        self.sequence + self.count()
    }

    #[inline]
    pub fn sequences(&self) -> Range<u64> {
        self.sequence..self.end()
    }

    /// The id of the first message.
    #[inline]
    pub fn id(&self, lane: LaneId) -> MessageId {
        MessageId { order: self.order, lane, sequence: self.sequence }
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.shared.expires_ms != 0 && self.shared.expires_ms <= now_ms
    }

    /// What the first `count` messages take on the disk.
    #[inline]
    pub fn stored_bytes(&self, count: u64) -> u64 {
        self.sizes.before(count) + count * u64::from(self.shared.overhead)
    }

    #[inline]
    pub fn location(&self) -> Location {
        Location { segment: self.segment, offset: self.offset, bytes: self.stored_bytes(self.count()) as u32 }
    }

    /// The run as the last part of `record`.
    #[inline]
    pub fn ending_with(self, record: Location) -> Self {
        Self { segment: record.segment, offset: record.offset + record.bytes - self.location().bytes, ..self }
    }

    /// How many of the first messages have sizes that add up to at most `bytes`.
    #[inline]
    pub fn count_within(&self, bytes: u64) -> u64 {
        match &self.sizes {
            _ if self.sizes.total() <= bytes => self.count(),
            Sizes::Equal { size, .. } => bytes / u64::from(*size),
            Sizes::Varied(totals) => totals.partition_point(|total| u64::from(*total) <= bytes) as u64,
        }
    }

    /// Its first `count` messages, and at least one.
    #[inline]
    pub fn first(self, count: u64) -> Self {
        if count >= self.count() { self } else { Self { sizes: self.sizes.part(0, count.max(1)), ..self } }
    }

    /// As many of its first messages as `bytes` hold, and at least one.
    #[inline]
    pub fn first_within(self, bytes: u64) -> Self {
        let count = self.count_within(bytes);
        self.first(count)
    }

    /// As few of its first messages as have sizes of `bytes` in all, and at least `count`.
    pub fn first_with(self, count: u64, bytes: u64) -> Self {
        let count = count.max(bytes.checked_sub(1).map_or(0, |fewer| self.count_within(fewer) + 1));
        self.first(count)
    }

    /// Those of its messages that are among `sequences`, if any are.
    #[inline]
    pub fn part(&self, sequences: Range<u64>) -> Option<Self> {
        let (first, end) = (sequences.start.max(self.sequence), sequences.end.min(self.end()));
        (first < end).then(|| {
            let skipped = first - self.sequence;
            Self {
                sequence: first,
                order: self.order + skipped,
                stored_order: self.stored_order + skipped,
                segment: self.segment,
                offset: self.offset + self.stored_bytes(skipped) as u32,
                shared: self.shared.clone(),
                sizes: self.sizes.part(skipped, end - self.sequence),
            }
        })
    }

    /// Each message as a run of its own.
    pub fn messages(&self) -> impl Iterator<Item = Self> {
        self.sequences().filter_map(|sequence| self.part(sequence..sequence + 1))
    }

    /// Whether a run that has been decoded is one that the store could have written, so that no sum of its
    /// numbers overflows.
    pub fn is_plausible(&self) -> bool {
        (1..=stowlog_journal::MAX_RUN_ENTRIES as u64).contains(&self.count())
            && self.sequence.max(self.order).max(self.stored_order) < MAX_NUMBER
            && u64::from(self.offset) + self.stored_bytes(self.count()) <= u32::MAX.into()
    }
}

/// The position of the first of `runs`, which are in order, that ends after `sequence`.
#[inline]
pub(crate) fn first_ending_after(runs: &[Run], sequence: u64) -> usize {
    runs.partition_point(|run| run.end() <= sequence)
}
