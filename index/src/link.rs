//! How one page refers to another.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The level of a page that holds a piece of a long value.
pub const OVERFLOW: u8 = 0;
/// The level of a leaf. Branches are above it.
pub const LEAF: u8 = 1;
/// Bounds recursion on a forged file. A real tree stays far below it.
pub const MAX_LEVEL: u8 = 64;

pub const LINK_BYTES: usize = 17;
const _: () = assert!(size_of::<Link>() == LINK_BYTES);

/// Names a page and holds its checksum (invariant 1).
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Link {
    pub page: U32,
    pub checksum: U32,
    /// The highest page in the subtree, which leads relocation straight to the end of the file.
    pub highest: U32,
    /// The pages in the subtree, so that a plain leaf is freed unread. Zero marks a dirty page.
    pub pages: U32,
    pub level: u8,
}

impl Link {
    /// A link to a page that exists only in a transaction's memory. It never reaches the disk.
    pub fn dirty(slot: usize, level: u8) -> Self {
        Self { page: U32::new(slot as u32), checksum: U32::ZERO, highest: U32::ZERO, pages: U32::ZERO, level }
    }

    /// A link to a stored page with these links in it.
    pub fn stored(page: u32, checksum: u32, level: u8, children: impl Iterator<Item = Link>) -> Self {
        let (highest, pages) = children.fold((page, 1u32), |(highest, pages), child| {
            (highest.max(child.highest.get()), pages.saturating_add(child.pages.get()))
        });
        Self {
            page: page.into(),
            checksum: checksum.into(),
            highest: highest.into(),
            pages: pages.into(),
            level,
        }
    }

    /// The link at the start of `bytes`.
    pub fn read(bytes: &[u8]) -> Self {
        Self::read_from_prefix(bytes).expect("a checked cell holds whole links").0
    }

    pub fn dirty_slot(self) -> Option<usize> {
        (self.pages == U32::ZERO).then_some(self.page.get() as usize)
    }
}

/// Covers the page's number too, so that a page written to the wrong place cannot pass.
pub fn checksum(page: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(page, bytes)
}
