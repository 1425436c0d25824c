//! A record: a short key that says what it is, and a value.
//!
//! ```text
//! 0          4             8           9
//! | checksum | value_bytes | key_bytes | key | value |
//! ```
//!
//! The checksum is the CRC32C of the value, then of the two lengths and the key. It leaves out the
//! position, so a record can be copied verbatim, and it starts with the value, so that most of it is
//! computed before the writer takes a lock.

use crate::checksum::crc32c_append;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    checksum: U32,
    value_bytes: U32,
    key_bytes: u8,
}

const HEADER_BYTES: usize = size_of::<Header>();
const CHECKSUM_BYTES: usize = size_of::<U32>();
const _: () = assert!(HEADER_BYTES == 9);

/// The value of a record to be written, in pieces, with its checksum.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    parts: &'a [&'a [u8]],
    checksum: u32,
}

impl<'a> Value<'a> {
    /// The concatenation of `parts`.
    pub fn new(parts: &'a [&'a [u8]]) -> Self {
        Self { parts, checksum: Self::checksum(parts) }
    }

    /// The checksum that [`Value::with_checksum`] needs, for computing ahead of a lock.
    pub fn checksum(parts: &[&[u8]]) -> u32 {
        parts.iter().filter(|part| !part.is_empty()).fold(0, |sum, part| crc32c_append(sum, part))
    }

    /// The concatenation of `parts`, whose [`Value::checksum`] is known.
    pub fn with_checksum(parts: &'a [&'a [u8]], checksum: u32) -> Self {
        Self { parts, checksum }
    }

    /// The length of the value.
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }
}

/// A record in a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    bytes: &'a [u8],
    value_at: usize,
}

impl<'a> Record<'a> {
    /// The longest key.
    pub const MAX_KEY_BYTES: usize = u8::MAX as usize;

    /// The room that a record takes.
    pub const fn size(key_bytes: usize, value_bytes: usize) -> usize {
        HEADER_BYTES + key_bytes + value_bytes
    }

    /// Fills `into`, which is exactly [`Record::size`] long.
    pub fn encode(into: &mut [u8], key: &[u8], value: Value<'_>) {
        let (prefix, mut rest) = into.split_at_mut(HEADER_BYTES + key.len());
        let header = Header {
            checksum: U32::ZERO,
            value_bytes: u32::try_from(rest.len()).expect("a value fits a batch").into(),
            key_bytes: u8::try_from(key.len()).expect("a key is within its limit"),
        };
        prefix[..HEADER_BYTES].copy_from_slice(header.as_bytes());
        prefix[HEADER_BYTES..].copy_from_slice(key);
        let checksum = crc32c_append(value.checksum, &prefix[CHECKSUM_BYTES..]);
        prefix[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_le_bytes());
        for part in value.parts {
            let (filled, after) = rest.split_at_mut(part.len());
            filled.copy_from_slice(part);
            rest = after;
        }
        assert!(rest.is_empty(), "the value fills its record");
    }

    /// The record at the start of `bytes`, if its lengths fit. It is not yet known to be intact.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = Header::ref_from_prefix(bytes).ok()?;
        let value_at = HEADER_BYTES + usize::from(header.key_bytes);
        let end = value_at.checked_add(header.value_bytes.get() as usize)?;
        Some(Self { bytes: bytes.get(..end)?, value_at })
    }

    /// The key and the start of the value, from the first `bytes` of a record. Nothing is checked.
    pub fn peek(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        rest.split_at_checked(header.key_bytes.into())
    }

    /// The records that lie end to end in `bytes`, up to the first whose lengths do not fit.
    pub fn sequence(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = Self::parse(bytes)?;
            bytes = &bytes[record.bytes.len()..];
            Some(record)
        })
    }

    /// Whether the record matches its checksum.
    pub fn is_intact(&self) -> bool {
        let (stored, covered) = self.prefix().split_at(CHECKSUM_BYTES);
        stored == crc32c_append(Value::checksum(&[self.value()]), covered).to_le_bytes()
    }

    /// The key.
    pub fn key(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..self.value_at]
    }

    /// The value.
    pub fn value(&self) -> &'a [u8] {
        &self.bytes[self.value_at..]
    }

    /// The whole record, as it is stored.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// All but the value: the part that the frame's checksum covers too.
    pub(crate) fn prefix(&self) -> &'a [u8] {
        &self.bytes[..self.value_at]
    }
}
