//! Takes a segment in memory apart, and finds the intact records in a damaged frame.

use stowlog_disk::Buffer;
use zerocopy::FromBytes;

use crate::frame::{HEADER_BYTES, Header};
use crate::names::file_name;
use crate::{Location, Record, SegmentId};

/// Two random salts differ in about 32 bits, so one this close to the segment's is that salt, damaged.
const MAX_DAMAGED_SALT_BITS: u32 = 8;

/// A stretch of one segment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    /// The segment.
    pub id: SegmentId,
    /// Where the stretch starts, if not at the first frame. A frame there had been durable.
    pub from: Option<u32>,
    /// Where it ends, if anything says so.
    pub end: Option<u32>,
}

impl Part {
    /// All the frames of a segment up to `end`.
    pub fn up_to((id, end): (SegmentId, u32)) -> Self {
        Self { id, from: None, end: Some(end) }
    }

    /// The file's name below the disk's root.
    pub fn file_name(&self) -> String {
        file_name(self.id.slot)
    }
}

/// What a segment is made of, where it had been durable. A torn tail is no part of it.
#[derive(Debug)]
pub enum Piece<'a> {
    /// An intact record.
    Record(Record<'a>, Location),
    /// A record whose key is intact and whose value is not.
    DamagedValue(Record<'a>, Location),
    /// A damaged frame header, all of whose records follow.
    DamagedHeader(u32),
    /// A stretch in which records have been lost. [`find_intact`] finds those that are left.
    DamagedRange {
        /// Where it starts.
        offset: u32,
        /// It is short or empty where the file is.
        bytes: &'a [u8],
        /// It was written in this use of the file. Otherwise its records may be from an earlier one.
        is_current: bool,
    },
}

/// A [`Part`] that has been read.
pub struct Image {
    pub(super) part: Part,
    pub(super) end: Option<u32>,
    pub(super) bytes: Buffer,
    /// The last block that could not be read.
    pub(super) unreadable: Option<u32>,
    pub(super) block_bytes: usize,
}

impl Image {
    /// What was asked for.
    pub fn part(&self) -> &Part {
        &self.part
    }

    /// The bytes at `location`, unless the file ends before they do.
    pub fn get(&self, location: Location) -> Option<&[u8]> {
        self.bytes.get(location.offset as usize..)?.get(..location.bytes as usize)
    }

    /// Visits the pieces in order, and returns where they end. With `linked`, each frame must name the one
    /// before it, as those that are replayed do.
    pub fn walk<'a, E>(
        &'a self,
        linked: bool,
        mut visit: impl FnMut(Piece<'a>) -> Result<(), E>,
    ) -> Result<u32, E> {
        let limit = self.end.map_or(self.bytes.len(), |end| end as usize);
        let (mut at, mut link, mut durable) =
            (self.part.from.map_or(self.block_bytes, |from| from as usize), None, None);
        while at < limit {
            let header = self.header(at).filter(|header| link.is_none_or(|link| header.previous == link));
            let records =
                header.map_or(&[][..], |header| &self.bytes[at..][HEADER_BYTES..header.used_bytes()]);
            let covered = header.is_some_and(|header| header.covers(records));
            let whole = covered && Record::sequence(records).all(|record| record.is_intact());
            if !whole && at >= *durable.get_or_insert_with(|| self.durable_end(at)) {
                break;
            }
            link = header.filter(|_| linked).map(|header| header.link());
            let Some(header) = header else {
                let next = self.headers_after(at).next().map_or(limit, |(next, _)| next);
                self.walk_headless(at, next, &mut visit)?;
                at = next;
                continue;
            };
            if covered {
                for (record, location) in self.locate(at, records) {
                    visit(match whole || record.is_intact() {
                        true => Piece::Record(record, location),
                        false => Piece::DamagedValue(record, location),
                    })?;
                }
            } else {
                let offset = (at + HEADER_BYTES) as u32;
                visit(Piece::DamagedRange { offset, bytes: records, is_current: true })?;
            }
            at += header.used_bytes().next_multiple_of(self.block_bytes);
        }
        Ok(at as u32)
    }

    /// Visits what lies between a damaged header and the next intact one.
    fn walk_headless<'a, E>(
        &'a self,
        at: usize,
        next: usize,
        visit: &mut impl FnMut(Piece<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut bytes, mut offset) =
            (self.bytes.get(at..next.min(self.bytes.len())).unwrap_or_default(), at);
        if let Ok((header, rest)) = Header::read_from_prefix(bytes)
            && (header.salt() ^ self.part.id.salt).count_ones() <= MAX_DAMAGED_SALT_BITS
            && !header.is_intact()
        {
            let intact = Record::sequence(rest).take_while(Record::is_intact);
            let (records, after) = rest.split_at(intact.map(|record| record.as_bytes().len()).sum());
            let used = HEADER_BYTES + records.len();
            let whole = (header.used_bytes() == used || header.covers(records))
                && at + used.next_multiple_of(self.block_bytes) == next;
            if whole {
                visit(Piece::DamagedHeader(at as u32))?;
            }
            self.locate(at, records)
                .try_for_each(|(record, location)| visit(Piece::Record(record, location)))?;
            if whole {
                return Ok(());
            }
            (bytes, offset) = (after, at + used);
        }
        visit(Piece::DamagedRange { offset: offset as u32, bytes, is_current: false })
    }

    fn locate<'a>(&self, frame: usize, records: &'a [u8]) -> impl Iterator<Item = (Record<'a>, Location)> {
        let (segment, mut next) = (self.part.id.number, (frame + HEADER_BYTES) as u32);
        Record::sequence(records).map(move |record| {
            let location = Location { segment, offset: next, bytes: record.as_bytes().len() as u32 };
            next += location.bytes;
            (record, location)
        })
    }

    fn header(&self, at: usize) -> Option<Header> {
        let rest = self.bytes.get(at..).filter(|_| at.is_multiple_of(self.block_bytes))?;
        Header::parse(rest, self.part.id.salt, at as u32).filter(|header| header.used_bytes() <= rest.len())
    }

    fn headers_after(&self, at: usize) -> impl Iterator<Item = (usize, Header)> {
        (at..self.bytes.len()).step_by(self.block_bytes).skip(1).filter_map(|at| Some((at, self.header(at)?)))
    }

    /// How far the segment had been durable. A block that cannot be read is never the end of the log.
    fn durable_end(&self, at: usize) -> usize {
        let marks = self.headers_after(at).map(|(at, header)| header.durable().min(at as u32));
        let known = self.part.from.into_iter().chain(self.unreadable).map(|offset| offset.saturating_add(1));
        self.end.or_else(|| marks.chain(known).max()).unwrap_or(0) as usize
    }
}

/// The intact records in a [damaged range](Piece::DamagedRange), with their offsets in it. Only those that are
/// `plausible` are checked, which keeps the search quick.
pub fn find_intact(
    bytes: &[u8],
    plausible: impl Fn(&Record<'_>) -> bool,
) -> impl Iterator<Item = (u32, Record<'_>)> {
    let intact = move |at: usize| {
        let whole = Record::parse(&bytes[at..]).filter(|record| plausible(record) && record.is_intact());
        whole.or_else(|| Record::salvage_run(&bytes[at..], &plausible))
    };
    let (mut at, mut in_step) = (0, true);
    std::iter::from_fn(move || {
        while at < bytes.len() {
            // No record has a header of zeros, so padding is passed over at once.
            let zeros = bytes[at..].iter().position(|byte| *byte != 0)?;
            if zeros >= Record::size(0, 0) {
                (at, in_step) = (at + zeros + 1 - Record::size(0, 0), false);
            }
            let start = at;
            if let Some(record) = intact(start) {
                (at, in_step) = (start + record.as_bytes().len(), true);
                return Some((start as u32, record));
            }
            // Stepping over a record whose lengths hold keeps the search out of its body, which may be
            // shaped like records.
            let after = Record::parse(&bytes[start..]).map(|record| start + record.as_bytes().len());
            let after = after.filter(|after| in_step && (*after == bytes.len() || intact(*after).is_some()));
            (at, in_step) = (after.unwrap_or(start + 1), after.is_some());
        }
        None
    })
}
