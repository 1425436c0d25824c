//! The two keys that tie a message to its last-value key, which go when every cursor has passed it.

use std::ops::Range;

use super::machine::State;
use crate::format::keys::{self, Tag, last_value_key};
use crate::types::id::{AckStateId, CursorId, LaneId};
use crate::{MessageId, Result};

impl State {
    pub(super) fn set_last_value(&mut self, key: &str, id: MessageId) {
        self.table.write(&last_value_key(id.lane, key.as_bytes()), &id);
        self.table.put(&Tag::LastValueOf.lane(id.lane).number(id.sequence), key.as_bytes());
    }

    /// Drops the keys of a message that `by` has passed, if it has any and no other cursor keeps it.
    fn forget_last_value(&mut self, by: AckStateId, sequence: u64) -> Result<()> {
        let (lane, of_message) = (by.lane, Tag::LastValueOf.lane(by.lane).number(sequence));
        let Some(by_key) = self.table.get(&of_message)?.map(|key| last_value_key(lane, &key)) else {
            return Ok(());
        };
        let destination = self.destination(lane.destination())?;
        let Some(at) = destination.lane_index(lane) else { return Ok(()) };
        // Subscribers tend to acknowledge in turn, so the next one is the likeliest to have it still.
        for (_, cursor) in
            destination.cursors.range(by.cursor..).chain(destination.cursors.range(..by.cursor))
        {
            if cursor.lanes[at].unacked().contains(&self.table, sequence)? {
                return Ok(());
            }
        }
        self.table.delete(&of_message);
        if self
            .table
            .read::<MessageId>(&by_key)?
            .is_some_and(|last| (last.lane, last.sequence) == (lane, sequence))
        {
            self.table.delete(&by_key);
        }
        Ok(())
    }

    /// Drops the keys that nobody needs, now that `by` has passed all of each lane from a sequence on.
    pub(super) fn forget_last_values(&mut self, by: CursorId, passed: Vec<(LaneId, u64)>) -> Result<()> {
        let destination = self.destination(by.destination)?;
        if !destination.has_last_values {
            return Ok(());
        }
        let is_empty = destination.is_empty();
        for (lane, from) in passed {
            if is_empty {
                self.table.clear(last_value_key(lane, &[]));
                self.table.clear(Tag::LastValueOf.lane(lane));
            } else {
                self.forget_last_values_in(AckStateId::new(by, lane), from..u64::MAX)?;
            }
        }
        Ok(())
    }

    /// Drops the keys that nobody needs, now that `by` has passed the messages in `range`.
    pub(super) fn forget_last_values_in(&mut self, by: AckStateId, range: Range<u64>) -> Result<()> {
        if range.end - range.start == 1 {
            return self.forget_last_value(by, range.start);
        }
        let [from, to] =
            [range.start, range.end].map(|sequence| Tag::LastValueOf.lane(by.lane).number(sequence));
        let keyed =
            self.table.range(&from, &to).map(|entry| entry.map(|(key, _)| keys::numbers::<2>(&key)[1]));
        keyed
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .try_for_each(|sequence| self.forget_last_value(by, sequence))
    }
}
