use crate::{MAX_REPORTED_SENDS, MessageId};

/// The result of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The message's id. A delayed message has this one while it waits, and gets another when it falls due.
    pub id: MessageId,
    /// The destination had seen the [duplicate key](crate::Message::with_duplicate_key), so nothing was
    /// stored, and the id is that of the first message with the key.
    pub duplicate: bool,
}

/// The result of [sending a batch](crate::Destination::send_batch).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SentBatch {
    /// The first of each stretch of consecutive ids, and how many it has.
    stretches: Vec<(Sent, u64)>,
    count: u64,
}

impl SentBatch {
    pub(crate) fn push(&mut self, first: Sent, count: u64) {
        let (is_reported, is_new) = (self.count < MAX_REPORTED_SENDS as u64, !first.duplicate);
        self.count += count;
        match self.stretches.last_mut() {
            _ if !is_reported => {}
            Some((last, length)) if is_new && !last.duplicate && last.id.plus(*length) == first.id => {
                *length += count
            }
            _ => self.stretches.push((first, count)),
        }
    }

    pub(crate) fn append(&mut self, later: &Self) {
        let count = self.count + later.count;
        later.stretches.iter().for_each(|(first, count)| self.push(*first, *count));
        self.count = count;
    }

    /// How many messages the batch had, duplicates included.
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether it had none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The result of each message in order, up to [`MAX_REPORTED_SENDS`].
    pub fn iter(&self) -> impl Iterator<Item = Sent> {
        let each = |&(first, count): &(Sent, u64)| {
            (0..count).map(move |index| Sent { id: first.id.plus(index), ..first })
        };
        self.stretches.iter().flat_map(each).take(MAX_REPORTED_SENDS)
    }
}

impl From<SentBatch> for Vec<Sent> {
    fn from(batch: SentBatch) -> Self {
        let mut all = Vec::with_capacity(batch.len().min(MAX_REPORTED_SENDS));
        all.extend(batch.iter());
        all
    }
}
