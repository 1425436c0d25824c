use std::collections::VecDeque;

use bytes::Bytes;
use stowlog_disk::slice_ahead;

use crate::{Location, Position};

/// The newest frames, in the very buffers that they were written from, so that a reader who keeps up
/// never touches the disk.
#[derive(Default)]
pub(crate) struct Recent {
    frames: VecDeque<(Position, Bytes)>,
    bytes: usize,
    /// The frame of the last record that was found, which usually holds the next.
    hint: usize,
}

impl Recent {
    pub fn push(&mut self, at: Position, frame: Bytes) {
        self.bytes += frame.len();
        self.frames.push_back((at, frame));
    }

    /// Forgets the oldest frames beyond `keep_bytes`, but none from `written` on: they are nowhere else.
    pub fn trim(&mut self, keep_bytes: usize, written: Position) {
        while self.bytes > keep_bytes && self.frames.front().is_some_and(|(at, _)| *at < written) {
            self.bytes -= self.frames.pop_front().map_or(0, |(_, frame)| frame.len());
        }
    }

    pub fn get(&mut self, location: Location) -> Option<Bytes> {
        let wanted = Position { segment: location.segment, offset: location.offset };
        if wanted < self.frames.front()?.0 {
            return None;
        }
        let within = |index: usize| {
            let (at, frame) = self.frames.get(index).filter(|(at, _)| at.segment == wanted.segment)?;
            let start = wanted.offset.checked_sub(at.offset)? as usize;
            let end = start + location.bytes as usize;
            (end <= frame.len()).then(|| (index, slice_ahead(frame, start..end)))
        };
        let searched = || within(self.frames.partition_point(|(at, _)| *at <= wanted) - 1);
        let (index, record) = within(self.hint).or_else(searched)?;
        self.hint = index;
        Some(record)
    }
}
