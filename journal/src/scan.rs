//! Reads the frames of a segment back, and tells a torn tail from damage (invariant 5).
//!
//! | at this offset                          | a later mark says it was durable | outcome             |
//! |-----------------------------------------|----------------------------------|---------------------|
//! | a whole frame                           | either                           | its records         |
//! | a whole frame with another predecessor  | no                               | the end of the log  |
//! | a frame with a damaged value            | no                               | the end of the log  |
//! | anything else                           | no                               | the end of the log  |
//! | a frame with a damaged value            | yes                              | that value is lost  |
//! | anything else                           | yes                              | a gap               |
//!
//! A frame with a block that cannot be read counts as durable, with or without a mark.

use std::collections::BTreeSet;

use stowlog_disk::{Buffer, File};

use crate::frame::{HEADER_BYTES, Header, Link};
use crate::{Damage, Error, Location, Pool, Record, Result, Segment};

/// What a scan comes upon.
#[derive(Debug)]
pub enum Found<'a> {
    /// An intact record.
    Record(Record<'a>, Location),
    /// A record that had been durable, whose key is intact and whose value is not.
    DamagedValue(Record<'a>, Location, Damage),
    /// Frames that had been durable, of which nothing can be read.
    Gap(Damage),
}

/// What is known of a segment before it is scanned.
pub(crate) struct Bounds {
    pub from: u32,
    /// Everything before this had been durable.
    pub durable: u32,
    /// No frame ends beyond this.
    pub limit: u32,
    /// Whether each frame must name the one before it.
    pub linked: bool,
}

/// Where the frames of a segment end.
pub(crate) struct Scanned {
    pub end: u32,
    pub link: Link,
    /// The last frame is empty, and marks all before it as durable.
    pub sealed: bool,
}

/// Reads segments from front to back, in large reads.
pub struct Scanner {
    block_bytes: usize,
    read_bytes: usize,
    window: Buffer,
    /// The part of the file that the window holds.
    held: std::ops::Range<usize>,
    /// The offsets of the blocks of this segment that have been read as zeros.
    unreadable: BTreeSet<u64>,
}

impl Scanner {
    /// A scanner for the segments of `pool`.
    pub fn new(pool: &Pool) -> Self {
        let (block_bytes, read_bytes) = (pool.directory.block_bytes, pool.directory.config.slab_bytes);
        Self { block_bytes, read_bytes, window: Buffer::default(), held: 0..0, unreadable: BTreeSet::new() }
    }

    /// Visits what lies before `end` in a segment that is known to be durable up to there.
    pub fn scan<E: From<Error>>(
        &mut self,
        segment: &Segment,
        end: u32,
        visit: impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let bounds = Bounds { from: self.block_bytes as u32, durable: end, limit: end, linked: false };
        self.scan_within(segment, bounds, visit).map(drop)
    }

    pub(crate) fn scan_within<E: From<Error>>(
        &mut self,
        segment: &Segment,
        bounds: Bounds,
        mut visit: impl FnMut(Found<'_>) -> Result<(), E>,
    ) -> Result<Scanned, E> {
        let (id, file) = (segment.id(), segment.file()?);
        let whole_blocks = |bytes: u64| bytes as usize / self.block_bytes * self.block_bytes;
        let source = Source { limit: whole_blocks(file.len().min(bounds.limit.into())), salt: id.salt, file };
        let (mut durable, mut searched) = (bounds.durable, bounds.durable >= bounds.limit);
        let mut scanned = Scanned { end: bounds.from, link: Link::default(), sealed: true };
        // The first frame is either first in its segment or known to be durable, so it needs no link.
        let mut linked = false;
        (self.held, self.unreadable) = (0..0, BTreeSet::new());
        while scanned.end < bounds.limit {
            let at = scanned.end;
            let frame =
                self.frame(&source, at)?.filter(|(header, _)| !linked || header.previous == scanned.link);
            let whole =
                frame.is_some_and(|(_, records)| Record::sequence(records).all(|record| record.is_intact()));
            let header = frame.map(|(header, _)| header);
            if !whole && at >= durable && !self.is_unreadable(&source, at)? {
                if !std::mem::replace(&mut searched, true) {
                    durable = durable.max(self.highest_mark(&source, at)?);
                }
                if at >= durable {
                    break;
                }
            }
            let Some(header) = header else {
                visit(Found::Gap(segment.damage(at, "a frame that had been durable is damaged")))?;
                scanned.end = self.next_header(&source, at)?.map_or(bounds.limit, |(offset, _)| offset);
                linked = false;
                continue;
            };
            let mut offset = at + HEADER_BYTES as u32;
            for record in Record::sequence(&self.read(&source, at, header.used_bytes())?[HEADER_BYTES..]) {
                let location = Location { segment: id.number, offset, bytes: record.as_bytes().len() as u32 };
                visit(match whole || record.is_intact() {
                    true => Found::Record(record, location),
                    false => {
                        Found::DamagedValue(record, location, segment.damage(offset, "a record is damaged"))
                    }
                })?;
                offset += location.bytes;
            }
            let sealed = header.used_bytes() == HEADER_BYTES && header.durable() == at;
            let end = offset.next_multiple_of(self.block_bytes as u32);
            scanned = Scanned { end, link: header.link(), sealed };
            linked = bounds.linked;
        }
        Ok(scanned)
    }

    /// Whether a block of what may be a frame at `at` cannot be read. That is never taken for the end of the log.
    fn is_unreadable(&mut self, source: &Source, at: u32) -> Result<bool> {
        let bytes = self.header(source, at)?.map_or(HEADER_BYTES, |header| header.used_bytes());
        Ok(self.unreadable.range(u64::from(at)..u64::from(at) + bytes as u64).next().is_some())
    }

    /// The frame at `at` and its records, if all but perhaps their values is intact.
    fn frame(&mut self, source: &Source, at: u32) -> Result<Option<(Header, &[u8])>> {
        let Some(header) = self.header(source, at)? else { return Ok(None) };
        let records = &self.read(source, at, header.used_bytes())?[HEADER_BYTES..];
        Ok(header.covers(records).then_some((header, records)))
    }

    fn header(&mut self, source: &Source, at: u32) -> Result<Option<Header>> {
        let room = source.limit.saturating_sub(at as usize);
        if room == 0 || !(at as usize).is_multiple_of(self.block_bytes) {
            return Ok(None);
        }
        let block = self.read(source, at, HEADER_BYTES)?;
        Ok(Header::parse(block, source.salt, at).filter(|header| header.used_bytes() <= room))
    }

    fn next_header(&mut self, source: &Source, after: u32) -> Result<Option<(u32, Header)>> {
        for at in (after as usize..source.limit).step_by(self.block_bytes).skip(1) {
            if let Some(header) = self.header(source, at as u32)? {
                return Ok(Some((at as u32, header)));
            }
        }
        Ok(None)
    }

    fn highest_mark(&mut self, source: &Source, mut after: u32) -> Result<u32> {
        let mut mark = 0;
        while let Some((at, header)) = self.next_header(source, after)? {
            (after, mark) = (at, mark.max(header.durable().min(at)));
        }
        Ok(mark)
    }

    /// `bytes` of the file from the block at `at`.
    fn read(&mut self, source: &Source, at: u32, bytes: usize) -> Result<&[u8]> {
        let at = at as usize;
        if at < self.held.start || at + bytes > self.held.end {
            let length = bytes.next_multiple_of(self.block_bytes).max(self.read_bytes).min(source.limit - at);
            if self.window.len() < length || self.window.len() > length.max(self.read_bytes) {
                (self.window, self.held) = (Buffer::zeroed(length.max(self.read_bytes)), 0..0);
            }
            let kept = if self.held.contains(&at) { self.held.end - at } else { 0 };
            if kept > 0 {
                self.window.copy_within(at - self.held.start..self.held.len(), 0);
            }
            self.held = 0..0;
            self.unreadable
                .extend(source.file.read_around_errors(&mut self.window[kept..length], (at + kept) as u64)?);
            self.held = at..at + length;
        }
        Ok(&self.window[at - self.held.start..][..bytes])
    }
}

struct Source {
    file: File,
    salt: u64,
    limit: usize,
}
