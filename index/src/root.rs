//! The record that makes a state current.
//!
//! There are two sides, written in turn. Each holds two copies of its root, so that rot in one copy is
//! not mistaken for a torn commit.

use std::sync::Arc;

use stowlog_disk::{BLOCK_BYTES, Buffer, File};
use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::file::PageFile;
use crate::link::{LEAF, Link, MAX_LEVEL};
use crate::space::{Bitmap, MAX_GROUPS, PageSet, ROOT_PAGES, bitmap_page};
use crate::{Damage, Error, Result};

const MAGIC: [u8; 8] = *b"stowtree";
const FORMAT: u32 = 1;
const COPIES: u32 = ROOT_PAGES / 2;
/// Offsets within a page are 16 bits wide.
const MAX_PAGE_BYTES: usize = 64 * 1024;

/// The caller's name for a commit, by which it can be opened again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version {
    /// Whose tree this is, so that a file from elsewhere is not accepted.
    pub owner: u128,
    /// Which of the owner's commits this is.
    pub generation: u64,
}

/// Which copy of a group's bitmap is current.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BitmapLink {
    pub checksum: U32,
    pub side: u8,
}

/// The first three fields, and what the checksum covers, are the same in every format.
#[derive(Clone, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Root {
    /// Of the rest of the record.
    checksum: U32,
    magic: [u8; 8],
    format: U32,
    page_bytes: U32,
    /// Counts commits. Zero in a blank root, which holds no version.
    sequence: U64,
    owner: U128,
    generation: U64,
    /// All zeros when the tree is empty.
    top: Link,
    groups: U16,
    padding: [u8; 25],
    bitmaps: [BitmapLink; MAX_GROUPS],
}

const _: () = assert!(size_of::<Root>() == BLOCK_BYTES);

impl Root {
    pub fn blank(page_bytes: usize) -> Self {
        let page_bytes = U32::new(page_bytes as u32);
        Self { magic: MAGIC, format: FORMAT.into(), page_bytes, ..Self::new_zeroed() }.sealed()
    }

    pub fn successor(&self, version: Version, top: Option<Link>, bitmaps: &[BitmapLink]) -> Self {
        let mut next = Self {
            sequence: self.sequence().saturating_add(1).into(),
            owner: version.owner.into(),
            generation: version.generation.into(),
            top: top.unwrap_or_else(Link::new_zeroed),
            groups: U16::new(bitmaps.len() as u16),
            ..Self::blank(self.page_bytes())
        };
        next.bitmaps[..bitmaps.len()].copy_from_slice(bitmaps);
        next.sealed()
    }

    fn sealed(mut self) -> Self {
        self.checksum = self.computed_checksum();
        self
    }

    fn computed_checksum(&self) -> U32 {
        crc32c::crc32c(&self.as_bytes()[size_of::<U32>()..]).into()
    }

    pub fn page_bytes(&self) -> usize {
        self.page_bytes.get() as usize
    }

    pub fn sequence(&self) -> u64 {
        self.sequence.get()
    }

    pub fn version(&self) -> Option<Version> {
        (self.sequence() > 0).then(|| Version { owner: self.owner.get(), generation: self.generation.get() })
    }

    pub fn top(&self) -> Option<Link> {
        (self.top.pages != U32::ZERO).then_some(self.top)
    }

    pub fn bitmaps(&self) -> &[BitmapLink] {
        &self.bitmaps[..self.groups.get().into()]
    }

    /// Fills one side. The caller syncs.
    pub fn write(&self, file: &File, side: u8) -> std::io::Result<()> {
        let mut buffer = Buffer::zeroed(COPIES as usize * self.page_bytes());
        for copy in buffer.chunks_mut(self.page_bytes()) {
            copy[..BLOCK_BYTES].copy_from_slice(self.as_bytes());
        }
        file.write_at(&buffer, u64::from(side) * buffer.len() as u64, false)
    }

    /// Every intact copy of a root, with its side. Release 0.1 made pages as large as the file system's blocks.
    pub fn read_all(file: &File) -> Result<Vec<(u8, Self)>> {
        for page_bytes in (BLOCK_BYTES.ilog2()..=MAX_PAGE_BYTES.ilog2()).map(|bits| 1 << bits) {
            let roots = Self::read_with(file, page_bytes)?;
            if !roots.is_empty() {
                return Ok(roots);
            }
        }
        Ok(Vec::new())
    }

    fn read_with(file: &File, page_bytes: usize) -> Result<Vec<(u8, Self)>> {
        let (mut roots, mut buffer) = (Vec::new(), Buffer::zeroed(BLOCK_BYTES));
        for page in 0..ROOT_PAGES {
            let offset = u64::from(page) * page_bytes as u64;
            if offset + BLOCK_BYTES as u64 > file.len() {
                break;
            }
            file.read_around_errors(&mut buffer, offset)?;
            let Ok(root) = Self::read_from_bytes(&buffer) else { continue };
            if root.magic != MAGIC || root.checksum != root.computed_checksum() {
                continue;
            }
            let path = file.path().to_owned();
            if root.format.get() != FORMAT {
                return Err(Error::UnknownFormat { path, version: root.format.get() });
            }
            if let Some(cause) = root.fault() {
                return Err(Error::Damaged { path, offset, cause });
            }
            roots.extend((root.page_bytes() == page_bytes).then_some(((page / COPIES) as u8, root)));
        }
        Ok(roots)
    }

    fn fault(&self) -> Option<Damage> {
        if !(BLOCK_BYTES..=MAX_PAGE_BYTES).contains(&self.page_bytes())
            || !self.page_bytes().is_power_of_two()
        {
            return Some(Damage::PageSize);
        }
        let sound = usize::from(self.groups.get()) <= MAX_GROUPS
            && self.top().is_none_or(|top| (LEAF..=MAX_LEVEL).contains(&top.level));
        (!sound).then_some(Damage::Malformed)
    }

    /// Reads the set of pages that this root reaches.
    pub fn read_used(&self, file: &PageFile) -> Result<PageSet> {
        let mut used = PageSet::default();
        for (group, link) in self.bitmaps().iter().enumerate() {
            let page = file.read(bitmap_page(group, link.side), link.checksum.get())?;
            let mut bitmap = Bitmap::new_zeroed();
            bitmap.as_mut_bytes().copy_from_slice(&page[..BLOCK_BYTES]);
            used.groups.push(Arc::new(bitmap.map(u64::from_le)));
        }
        if used.end() > file.pages() {
            return Err(file.damaged(file.pages(), Damage::Truncated));
        }
        // With each link's count checked in turn, this bounds any walk by the size of the file.
        match self.top() {
            Some(top) if top.pages.get() > used.end() || top.highest.get() >= used.end() => {
                Err(file.damaged(top.page.get(), Damage::Allocation))
            }
            _ => Ok(used),
        }
    }
}
