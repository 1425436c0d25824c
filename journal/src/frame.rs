//! A frame: one group commit of whole batches, padded with zeros to the disk's block (invariant 2).
//!
//! ```text
//! 0          4      12       16             20                 24        28        36         48
//! | checksum | salt | offset | record_bytes | records_checksum | durable | opening | previous | records
//! ```
//!
//! `checksum` covers the rest of the header, so a length is checked before it is trusted.
//! `records_checksum` covers each record's checksum, lengths and key. A frame that passes both, but
//! holds a record that fails its own, has therefore lost that record's value and nothing else.

use crate::checksum::{crc32c, crc32c_append};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Record;

/// Names one frame for its successor, so that a stale frame beyond a hole never joins the log
/// (invariant 4). The first frame of a segment has the default link.
#[derive(Clone, Copy, Default, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Link {
    opening: U64,
    checksum: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    checksum: U32,
    salt: U64,
    offset: U32,
    record_bytes: U32,
    records_checksum: U32,
    durable: U32,
    opening: U64,
    pub previous: Link,
}

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 48);

/// What ties a frame to its place in the log.
#[derive(Default)]
pub(crate) struct Stamp {
    pub salt: u64,
    pub offset: u32,
    /// The segment was durable up to here when the frame was written (invariant 5).
    pub durable: u32,
    pub opening: u64,
    pub previous: Link,
}

/// Completes the frame whose header and records take the first `used` bytes of `frame`.
pub(crate) fn seal(frame: &mut [u8], used: usize, stamp: Stamp) -> Link {
    frame[used..].fill(0);
    let records = &frame[HEADER_BYTES..used];
    let mut header = Header {
        checksum: U32::ZERO,
        salt: stamp.salt.into(),
        offset: stamp.offset.into(),
        record_bytes: (records.len() as u32).into(),
        records_checksum: records_checksum(records).expect("a frame holds whole records").into(),
        durable: stamp.durable.into(),
        opening: stamp.opening.into(),
        previous: stamp.previous,
    };
    header.checksum = header.own_checksum().into();
    frame[..HEADER_BYTES].copy_from_slice(header.as_bytes());
    header.link()
}

/// `None` unless `records` is exactly a run of whole records.
fn records_checksum(records: &[u8]) -> Option<u32> {
    // Prefixes are a few bytes each, and the CRC is several times quicker over a gathered run of them.
    let mut gathered = [0; 2048];
    let (mut checksum, mut filled, mut covered) = (0, 0, 0);
    for record in Record::sequence(records) {
        let prefix = record.prefix();
        if filled + prefix.len() > gathered.len() {
            checksum = crc32c_append(checksum, &gathered[..filled]);
            filled = 0;
        }
        gathered[filled..][..prefix.len()].copy_from_slice(prefix);
        filled += prefix.len();
        covered += record.as_bytes().len();
    }
    (covered == records.len()).then(|| crc32c_append(checksum, &gathered[..filled]))
}

impl Header {
    /// The header at the start of `block`, if it was written for this use of the file and this offset
    /// (invariant 3).
    pub fn parse(block: &[u8], salt: u64, offset: u32) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(block).ok()?;
        let belongs = header.salt == salt && header.offset == offset;
        (belongs && header.is_intact()).then_some(header)
    }

    pub fn salt(&self) -> u64 {
        self.salt.get()
    }

    pub fn is_intact(&self) -> bool {
        self.checksum == self.own_checksum()
    }

    fn own_checksum(&self) -> u32 {
        crc32c(&self.as_bytes()[size_of::<U32>()..])
    }

    /// The length of the header and the records, without padding.
    pub fn used_bytes(&self) -> usize {
        HEADER_BYTES + self.record_bytes.get() as usize
    }

    pub fn covers(&self, records: &[u8]) -> bool {
        records_checksum(records) == Some(self.records_checksum.get())
    }

    pub fn durable(&self) -> u32 {
        self.durable.get()
    }

    pub fn link(&self) -> Link {
        Link { opening: self.opening, checksum: self.checksum }
    }
}
