//! A block that holds one small, rarely written structure: a copy of the head, or a segment's header.
//!
//! ```text
//! 0       8         12           16         20
//! | magic | version | body_bytes | checksum | body, in postcard | zeros |
//! ```
//!
//! These twenty bytes keep their meaning in every format version, so that a newer file is told from
//! a damaged one.

use std::path::Path;

use crate::checksum::{crc32c, crc32c_append};
use serde::Serialize;
use serde::de::DeserializeOwned;
use stowlog_disk::Buffer;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Error, Result};

/// The version that is written. Format 1 differs only in its records, which are told apart one by one.
const FORMAT_VERSION: u32 = 2;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    body_bytes: U32,
    checksum: U32,
}

const _: () = assert!(size_of::<Header>() == 20);

impl Header {
    fn checksum_with(&self, body: &[u8]) -> u32 {
        crc32c_append(crc32c(&self.as_bytes()[..16]), body)
    }
}

pub(crate) fn encode(magic: [u8; 8], content: &impl Serialize, block_bytes: usize) -> Result<Buffer> {
    let mut block = Buffer::zeroed(block_bytes);
    let (front, rest) = block.split_at_mut(size_of::<Header>());
    let body = postcard::to_slice(content, rest).map_err(|_| Error::TooLarge)?;
    let body_bytes = (body.len() as u32).into();
    let mut header = Header { magic, version: FORMAT_VERSION.into(), body_bytes, checksum: U32::ZERO };
    header.checksum = header.checksum_with(body).into();
    front.copy_from_slice(header.as_bytes());
    Ok(block)
}

/// `Ok(None)` if the block is damaged, or holds something else.
pub(crate) fn decode<T: DeserializeOwned>(magic: [u8; 8], block: &[u8], path: &Path) -> Result<Option<T>> {
    let Ok((header, rest)) = Header::ref_from_prefix(block) else { return Ok(None) };
    let Some(body) = rest.get(..header.body_bytes.get() as usize) else { return Ok(None) };
    if header.magic != magic || header.checksum != header.checksum_with(body) {
        return Ok(None);
    }
    match header.version.get() {
        1..=FORMAT_VERSION => Ok(postcard::from_bytes(body).ok()),
        version => Err(Error::UnknownFormat { path: path.into(), version }),
    }
}

/// Whether `block` states the version that is written now.
pub(crate) fn is_current(block: &[u8]) -> bool {
    Header::ref_from_prefix(block).is_ok_and(|(header, _)| header.version == FORMAT_VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_is_refused_by_name_and_a_flipped_version_is_damage() {
        let mut block = encode(*b"12345678", &7u8, 4096).unwrap();
        block[8] = 9;
        assert!(decode::<u8>(*b"12345678", &block, Path::new("f")).unwrap().is_none());

        let (header, body) = Header::mut_from_prefix(&mut block).unwrap();
        header.checksum = header.checksum_with(&body[..1]).into();
        let error = decode::<u8>(*b"12345678", &block, Path::new("f")).unwrap_err();
        assert_eq!(error.to_string(), "f has format version 9, which this build cannot read");
    }
}
