//! Finds the segments to replay, across lost links, and tells what the other files were.

use zerocopy::FromBytes;

use super::inventory::read_start;
use super::{Inventory, Part};
use crate::frame::{HEADER_BYTES, Header};
use crate::names::file_name;
use crate::{Position, Record, Result, SegmentId, staging};

/// A file, identified from its own contents. It may have been free.
#[derive(Clone, Copy, Debug)]
pub struct Orphan {
    /// The whole of it. Its number is zero if its header is lost.
    pub part: Part,
    /// It is from the log that is replayed, and not from a [`SideLog`](crate::SideLog).
    pub is_replayed: bool,
    /// Its first record has a key, or cannot be found.
    pub has_keys: bool,
}

/// The segments from the start of replay on.
#[derive(Debug, Default)]
pub struct Chain {
    /// Oldest first.
    pub parts: Vec<Part>,
    /// The numbers of the segments before which others may be missing.
    pub breaks: Vec<u64>,
}

impl Inventory {
    /// The chain from `start`, or as much of it as can be found.
    pub fn chain(&self, start: Position) -> Result<Chain> {
        let (mut orphans, mut parts, mut breaks) = (None, Vec::new(), Vec::new());
        let mut newest_below = |bound: u64| -> Result<Option<Part>> {
            let orphans = match &mut orphans {
                Some(orphans) => orphans,
                none => none.insert(self.orphans()?),
            };
            let replayed = orphans.iter().filter(|orphan| orphan.is_replayed).map(|orphan| orphan.part);
            Ok(replayed.rev().find(|part| (start.segment.max(1)..bound).contains(&part.id.number)))
        };
        let mut next = match &self.head {
            Some(head) => Some(Part { id: head.newest, from: None, end: None }),
            None => newest_below(u64::MAX)?,
        };
        // With no known start, the chain ends where its files have been freed, which is not damage.
        let is_wanted = |id: SegmentId| match self.files.get(&id.slot) {
            _ if start.segment > 0 => id.number >= start.segment,
            file => file.is_some_and(|(_, header)| header.as_ref().is_none_or(|header| header.id == id)),
        };
        while let Some(part) = next {
            let number = part.id.number;
            parts.push(Part { from: Some(start.offset).filter(|_| number == start.segment), ..part });
            next = match self.previous(part.id) {
                _ if number <= start.segment.max(1) => None,
                Ok(Some(before)) if is_wanted(before.0) => Some(Part::up_to(before)),
                _ => {
                    let before = newest_below(number)?;
                    breaks
                        .extend(before.is_none_or(|before| before.id.number + 1 < number).then_some(number));
                    before
                }
            };
        }
        parts.reverse();
        Ok(Chain { parts, breaks })
    }

    /// The journal's files, in the order of their numbers.
    pub fn orphans(&self) -> Result<Vec<Orphan>> {
        let mut orphans = Vec::new();
        for (&slot, (bytes, header)) in &self.files {
            let file = staging::open(&self.disk, &file_name(slot))?;
            let known = match header {
                Some(header) if header.journal_id != self.journal_id || header.id.slot != slot => continue,
                header => header.as_ref().map(|header| header.id),
            };
            let id = |salt| known.unwrap_or(SegmentId { number: 0, slot, salt, bytes: *bytes as u32 });
            let first_frame = |most_bytes: usize| {
                let (image, _) = read_start(&file, most_bytes, self.block_bytes);
                (0..image.len()).step_by(self.block_bytes).skip(1).find_map(|at| {
                    let id = id(Header::read_from_prefix(&image[at..]).ok()?.0.salt());
                    let frame = Header::parse(&image[at..], id.salt, at as u32)?;
                    let has_keys = Record::has_key(&image[at + HEADER_BYTES..]);
                    Some((id, frame.durable() != 0, has_keys))
                })
            };
            // A file in which no frame is left may still hold records.
            let found = first_frame(2 * self.block_bytes).or_else(|| first_frame(u32::MAX as usize));
            let (id, is_replayed, has_keys) = found.unwrap_or((id(0), false, true));
            // A side log has no marks of durability, so all of its file is searched.
            let part = Part { id, from: None, end: (!is_replayed).then_some(id.bytes) };
            orphans.push(Orphan { part, is_replayed, has_keys });
        }
        orphans.sort_by_key(|orphan| orphan.part.id.number);
        Ok(orphans)
    }
}
